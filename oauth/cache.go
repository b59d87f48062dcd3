package oauth

import (
	"crypto/sha256"
	"maps"
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
)

const defaultCacheSize = 50_000

// A digest is the SHA-256 of a token. The token itself is never kept.
type digest [sha256.Size]byte

func digestOf(token string) digest {
	var chunk [1024]byte // []byte(token) would be copied to the heap
	var sum digest
	h := sha256.New()
	for token != "" {
		n := copy(chunk[:], token)
		h.Write(chunk[:n])
		token = token[n:]
	}
	h.Sum(sum[:0])
	return sum
}

// in returns the digest under which a token is known at a tenant, which may be nil.
// A verdict holds for one tenant, and only while that keeps its issuer.
func (d digest) in(t *exchange.Tenant) digest {
	if t == nil {
		return d
	}
	text := append(make([]byte, 0, 256), d[:]...)
	return sha256.Sum256(append(append(append(text, t.Name...), ' '), t.Issuer...))
}

// at returns the digest under which a token is known at a target.
func (d digest) at(target string) digest { return sha256.Sum256(append(d[:], target...)) }

// A verdict is the outcome of verifying a token. It never changes.
type verdict struct {
	caller *exchange.Caller
	err    error     // why the token is not good, if there is no caller
	until  time.Time // when the token must be verified again
	// keys is the published key set that the signature was checked against, if
	// any, and version is the digest of that set at the time.
	keys    *keySet
	version digest
}

// isCurrent reports whether the verdict can be used without verifying the token again.
func (v *verdict) isCurrent() bool {
	now := time.Now()
	if !now.Before(v.until) {
		return false
	}
	if v.keys == nil {
		return true
	}
	s := v.keys.usableState(now)
	return s != nil && s.version == v.version
}

// A cache holds a bounded number of verdicts by token. It keeps one that is no
// longer current until the room is needed.
type cache struct {
	mu      sync.RWMutex
	entries map[digest]*verdict
	size    int
}

func newCache(size int) *cache {
	return &cache{entries: map[digest]*verdict{}, size: size}
}

func (c *cache) get(sum digest) (*verdict, bool) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	v, ok := c.entries[sum]
	return v, ok
}

func (c *cache) remove(sum digest) {
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.entries, sum)
}

func (c *cache) removeEnded() {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(c.entries, func(_ digest, v *verdict) bool { return !now.Before(v.until) })
}

func (c *cache) put(sum digest, v *verdict) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if _, present := c.entries[sum]; !present && len(c.entries) >= c.size {
		c.evict()
	}
	c.entries[sum] = v
}

// evict drops one verdict of a random sample: that of the token that expired
// first, or else the one that ends first. Keeping an exact order would make every
// hit a write. The sample is large enough to spare a live token while dead ones remain.
func (c *cache) evict() {
	const sample = 32
	var victim digest
	var earliest time.Time
	now, seen, victimExpired := time.Now(), 0, false
	for sum, v := range c.entries {
		ends, expired := v.until, false
		if v.caller != nil && !v.caller.Expiry.IsZero() && !now.Before(v.caller.Expiry) {
			ends, expired = v.caller.Expiry, true
		}
		if seen == 0 || expired && !victimExpired || expired == victimExpired && ends.Before(earliest) {
			victim, earliest, victimExpired = sum, ends, expired
		}
		if seen++; seen == sample {
			break
		}
	}
	delete(c.entries, victim)
}
