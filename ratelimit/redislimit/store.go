package redislimit

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"sync"

	"github.com/redis/go-redis/v9"

	"github.com/mcpmount/mcpmount/internal/rediskeys"
	"github.com/mcpmount/mcpmount/internal/wiring"
	"github.com/mcpmount/mcpmount/ratelimit"
)

// Config configures a [Store].
type Config struct {
	// Client is the app's own: for one server, Sentinel or Redis Cluster. It is
	// required, and the app closes it.
	Client redis.UniversalClient
	// Name keeps this endpoint's counts apart from those of others on the same
	// Redis. Its replicas must agree on it. The default is "default".
	Name string
}

// A Store is a [ratelimit.Store] and a [ratelimit.QuotaStore] on Redis. It is safe
// for concurrent use.
//
// One decision may span a caller's count, an address's and everyone's, so in a
// cluster all the keys of one Name are in one slot.
type Store struct {
	mark
	client redis.UniversalClient
	script *redis.Script
	prefix string

	quotaCharge, quotaRefund *redis.Script
	quotaPrefix              string

	slots chan slot // holds the free ones
	mu    sync.Mutex
	open  *batch // the one that new decisions join
}

// mark lets ratelimit.New refuse a Store that did not come from [New].
type mark = wiring.Mark

// New checks cfg and returns its Store. It does not connect.
func New(cfg Config) (*Store, error) {
	prefix, err := rediskeys.Prefix("redislimit", "ratelimit:v1", cfg.Client, cfg.Name)
	if err != nil {
		return nil, err
	}
	quotaPrefix, _ := rediskeys.Prefix("redislimit", "quota:v1", cfg.Client, cfg.Name) // its faults would be the same
	s := &Store{
		mark: wiring.Constructed(), client: cfg.Client, script: redis.NewScript(chargeScript),
		prefix: prefix, slots: make(chan slot, maxSending),
		quotaCharge: redis.NewScript(quotaChargeScript), quotaRefund: redis.NewScript(quotaRefundScript), quotaPrefix: quotaPrefix,
	}
	for range maxSending {
		s.slots <- slot{receipt: prefix + "receipt:" + rand.Text()}
	}
	return s, nil
}

// Charge implements [ratelimit.Store]. Concurrent calls may share a round trip,
// which runs under the ctx of the first.
func (s *Store) Charge(ctx context.Context, counters []ratelimit.Counter) ([]ratelimit.Count, error) {
	b, at, first := s.join(slices.Clone(counters))
	if first {
		s.send(ctx, b)
	}
	select {
	case <-b.done:
	case <-ctx.Done():
		return nil, fmt.Errorf("redislimit: %w", ctx.Err())
	}
	if b.err != nil {
		return nil, fmt.Errorf("redislimit: %w", b.err)
	}
	return slices.Clip(b.counts[at : at+len(counters)]), nil
}
