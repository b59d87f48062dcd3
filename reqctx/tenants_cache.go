package reqctx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"hash/maphash"
	"net/netip"
	"reflect"
	"strings"
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/lookup"
)

// maxUnknownAge is the longest that a new tenant can be taken for unknown.
const maxUnknownAge = 5 * time.Second

// A tenantCache stands between unauthenticated requests and the app's Lookup.
// Unknown names have their own table and their own queue, so that no number of
// them pushes out a tenant or keeps it waiting.
type tenantCache struct {
	load                func(context.Context, string) (*exchange.Tenant, error)
	maxAge              time.Duration
	size                int
	refreshes, newNames lookupQueue
	seed                maphash.Seed

	mu             sync.RWMutex
	known, unknown map[string]cachedTenant
	// invalidations are counted by a hash of the name, so that one disturbs few other names.
	invalidations [256]uint64
}

func (c *tenantCache) bucketOf(name string) byte { return byte(maphash.String(c.seed, name)) }

type cachedTenant struct {
	tenant *exchange.Tenant // nil for an unknown name
	until  time.Time
}

// A lookupQueue bounds the calls to Lookup that run at once, and the requests that wait.
type lookupQueue struct {
	calls *lookup.Group[lookupKey, *exchange.Tenant]
	slots chan struct{}
}

// A lookupKey keeps a request from joining a look-up that began before an invalidation.
type lookupKey struct {
	name          string
	invalidations uint64
}

func newTenantCache(cfg *TenantsConfig, limits lookup.Limits, load func(context.Context, string) (*exchange.Tenant, error)) *tenantCache {
	queue := func() lookupQueue {
		return lookupQueue{lookup.ForHook[lookupKey, *exchange.Tenant]("TenantsConfig.Lookup", limits), make(chan struct{}, cmp.Or(cfg.MaxLookups, 16))}
	}
	return &tenantCache{
		load: load, maxAge: cmp.Or(cfg.CacheFor, 30*time.Second), size: cmp.Or(cfg.CacheSize, 50_000),
		seed: maphash.MakeSeed(), refreshes: queue(), newNames: queue(), known: map[string]cachedTenant{}, unknown: map[string]cachedTenant{},
	}
}

func (c *tenantCache) get(ctx context.Context, name string, from netip.Addr) (*exchange.Tenant, error) {
	cached, key := c.peek(name)
	if time.Now().Before(cached.until) {
		return cached.answer()
	}
	queue := c.newNames
	if cached.tenant != nil {
		queue = c.refreshes
	}
	key.name = strings.Clone(name) // or the cache would keep the whole request line
	return queue.calls.Do(exchange.WithoutValues(ctx), key, from, func(ctx context.Context) (*exchange.Tenant, error) {
		select {
		case queue.slots <- struct{}{}:
			defer func() { <-queue.slots }()
		case <-ctx.Done():
			return nil, ctx.Err()
		}
		return c.refresh(ctx, key.name)
	})
}

func (c *tenantCache) peek(name string) (cachedTenant, lookupKey) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	cached, ok := c.known[name]
	if !ok {
		cached = c.unknown[name]
	}
	return cached, lookupKey{name, c.invalidations[c.bucketOf(name)]}
}

func (c cachedTenant) answer() (*exchange.Tenant, error) {
	if c.tenant == nil {
		return nil, ErrNoTenant
	}
	return c.tenant, nil
}

func (c *tenantCache) refresh(ctx context.Context, name string) (*exchange.Tenant, error) {
	last, key := c.peek(name)
	asked := time.Now()
	if asked.Before(last.until) { // another look-up has ended meanwhile
		return last.answer()
	}
	t, err := c.load(ctx, name)
	next, table := cachedTenant{t, asked.Add(c.maxAge)}, c.known
	switch {
	case errors.Is(err, ErrNoTenant):
		next.until, table = asked.Add(min(c.maxAge, maxUnknownAge)), c.unknown
	case err != nil:
		return nil, fmt.Errorf("TenantsConfig.Lookup of %q: %w", name, err)
	case last.tenant != nil && reflect.DeepEqual(last.tenant.TenantInfo, t.TenantInfo):
		next.tenant = last.tenant
	}

	c.mu.Lock()
	defer c.mu.Unlock()
	if c.invalidations[c.bucketOf(name)] == key.invalidations && ctx.Err() == nil { // otherwise the answer may be older than the cache
		delete(c.known, name)
		delete(c.unknown, name)
		for victim := range table { // any one
			if len(table) >= c.size {
				delete(table, victim)
			}
			break
		}
		table[name] = next
	}
	return next.answer()
}

func (c *tenantCache) invalidate(name string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.invalidations[c.bucketOf(name)]++
	delete(c.unknown, name)
	if cached, ok := c.known[name]; ok {
		c.known[name] = cachedTenant{tenant: cached.tenant}
	}
}
