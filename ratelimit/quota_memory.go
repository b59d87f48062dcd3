package ratelimit

import (
	"context"
	"log/slog"
	"maps"
	"sync"
	"time"
)

// A ledger is where [Quotas] keeps its counts: in memory, or in a [QuotaStore].
type ledger interface {
	// charge is [QuotaStore.ChargeQuotas]. It may give c an ID. If it fails, the
	// cost may have been added all the same.
	charge(ctx context.Context, log *slog.Logger, c *QuotaCharge) ([]QuotaCount, error)
	// refund undoes a charge that fitted or failed. It is called once at most.
	refund(ctx context.Context, log *slog.Logger, c *QuotaCharge)
	read(ctx context.Context, counters []QuotaCounter) ([]int, error)
	shutdown(ctx context.Context) error
}

// sweepInterval is how often a memoryLedger looks for tables that have expired.
const sweepInterval = 10 * time.Minute

// A memoryLedger keeps the counts of one process.
type memoryLedger struct {
	mu     sync.Mutex
	tables map[string]quotaTable
	swept  time.Time
}

type quotaTable struct {
	used   map[key]int
	expiry time.Time
}

func (m *memoryLedger) charge(_ context.Context, _ *slog.Logger, c *QuotaCharge) ([]QuotaCount, error) {
	counts := make([]QuotaCount, len(c.Counters))
	m.mu.Lock()
	defer m.mu.Unlock()
	if now := time.Now(); now.Sub(m.swept) >= sweepInterval {
		m.swept = now
		maps.DeleteFunc(m.tables, func(_ string, t quotaTable) bool { return now.After(t.expiry) })
	}
	for i, counter := range c.Counters {
		table := m.tables[counter.Table].used
		used, known := table[counter.Key]
		counts[i] = QuotaCount{Used: used, Full: !known && len(table) >= counter.MaxKeys}
	}
	if !c.fits(counts) {
		return counts, nil
	}
	for _, counter := range c.Counters {
		t, found := m.tables[counter.Table]
		if !found {
			t = quotaTable{used: map[key]int{}, expiry: counter.Expiry}
			m.tables[counter.Table] = t
		}
		t.used[counter.Key] += c.Cost
	}
	return counts, nil
}

func (m *memoryLedger) refund(_ context.Context, _ *slog.Logger, c *QuotaCharge) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, counter := range c.Counters {
		if table := m.tables[counter.Table].used; table[counter.Key] > c.Cost {
			table[counter.Key] -= c.Cost
		} else {
			delete(table, counter.Key)
		}
	}
}

func (m *memoryLedger) read(_ context.Context, counters []QuotaCounter) ([]int, error) {
	used := make([]int, len(counters))
	m.mu.Lock()
	defer m.mu.Unlock()
	for i, counter := range counters {
		used[i] = m.tables[counter.Table].used[counter.Key]
	}
	return used, nil
}

func (*memoryLedger) shutdown(context.Context) error { return nil }
