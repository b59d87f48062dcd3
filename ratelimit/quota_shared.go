package ratelimit

import (
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/internal/outage"
)

// defaultMaxOwed bounds the refunds that wait for a store. Only calls that are under
// way as an outage begins add one, and then one call in each [outage.RetryInterval].
const defaultMaxOwed = 100_000

// A sharedLedger keeps the counts in a [QuotaStore]. It sends a refund that the
// store has not confirmed again, until it does.
type sharedLedger struct {
	store   QuotaStore
	breaker outage.Breaker
	maxOwed int

	stopped context.Context // ends at shutdown
	stop    context.CancelFunc

	mu     sync.Mutex
	owed   []debt        // oldest first
	paying chan struct{} // nil unless payOwed runs, and closed when it returns
}

// A debt is a refund that the store has not confirmed.
type debt struct {
	charge QuotaCharge
	since  time.Time
}

func newSharedLedger(store QuotaStore, timeout time.Duration, maxOwed int, fallback string) *sharedLedger {
	s := &sharedLedger{store: store, maxOwed: maxOwed, breaker: outage.Breaker{Piece: quotaPiece, Timeout: timeout, Fallback: fallback}}
	s.stopped, s.stop = context.WithCancel(context.Background())
	return s
}

func (s *sharedLedger) charge(ctx context.Context, log *slog.Logger, c *QuotaCharge) ([]QuotaCount, error) {
	return outage.Try(ctx, &s.breaker, log, func(ctx context.Context) ([]QuotaCount, error) {
		c.ID = rand.Text()
		return outage.Await(ctx, func(ctx context.Context) ([]QuotaCount, error) {
			counts, err := s.store.ChargeQuotas(ctx, *c)
			return counts, checkLength(len(counts), len(c.Counters), err)
		})
	})
}

func (s *sharedLedger) read(ctx context.Context, counters []QuotaCounter) ([]int, error) {
	// This goes past the breaker, since a store that can be read may still refuse to write.
	ctx, cancel := context.WithTimeout(ctx, s.breaker.Timeout)
	defer cancel()
	return outage.Await(ctx, func(ctx context.Context) ([]int, error) {
		used, err := s.store.ReadQuotas(ctx, counters)
		return used, checkLength(len(used), len(counters), err)
	})
}

func checkLength(counts, counters int, err error) error {
	if err == nil && counts != counters {
		return fmt.Errorf("the store returned %d counts for %d counters", counts, counters)
	}
	return err
}

func (s *sharedLedger) refund(ctx context.Context, log *slog.Logger, c *QuotaCharge) {
	if c.ID == "" { // the store was known to be down, so the charge was never sent
		return
	}
	if _, err := outage.Call(ctx, &s.breaker, log, s.refunder(*c)); err == nil {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.owed) == s.maxOwed || s.stopped.Err() != nil {
		logUnpaid(log, 1)
		return
	}
	s.owed = append(s.owed, debt{*c, time.Now()})
	if s.paying == nil {
		s.paying = make(chan struct{})
		go s.payOwed(log) //nolint:contextcheck // it outlasts the request
	}
}

// refunder returns the call of the store that refunds c.
func (s *sharedLedger) refunder(c QuotaCharge) func(context.Context) (struct{}, error) {
	return func(ctx context.Context) (struct{}, error) { return struct{}{}, s.store.RefundQuotas(ctx, c) }
}

// payOwed sends the refunds that are owed, until none is left.
func (s *sharedLedger) payOwed(log *slog.Logger) {
	for d, found := s.nextDebt(log); found; d, found = s.nextDebt(log) {
		ctx, cancel := context.WithTimeout(s.stopped, s.breaker.Timeout)
		_, err := outage.Await(ctx, s.refunder(d.charge))
		cancel()
		if err == nil {
			s.mu.Lock()
			s.owed = s.owed[1:]
			s.mu.Unlock()
			continue
		}
		select {
		case <-time.After(outage.RetryInterval):
		case <-s.stopped.Done():
		}
	}
}

// nextDebt returns the oldest debt that can still be paid, and gives up those
// before it. If there is none, payOwed must return.
func (s *sharedLedger) nextDebt(log *slog.Logger) (_ debt, found bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first := slices.IndexFunc(s.owed, func(d debt) bool { return time.Since(d.since) < RefundWindow })
	if first < 0 || s.stopped.Err() != nil {
		logUnpaid(log, len(s.owed))
		close(s.paying)
		s.owed, s.paying = nil, nil
		return debt{}, false
	}
	logUnpaid(log, first)
	s.owed = s.owed[first:]
	return s.owed[0], true
}

func logUnpaid(log *slog.Logger, calls int) {
	if calls > 0 {
		log.Warn("mcpmount: the store has not confirmed a refund, so a call that did not run may stay charged to its quota", "calls", calls)
	}
}

// shutdown gives the refunds that are owed the time for one more try.
func (s *sharedLedger) shutdown(ctx context.Context) (err error) {
	s.mu.Lock()
	paying := s.paying
	s.mu.Unlock()
	defer s.stop()
	if paying == nil {
		return nil
	}
	select {
	case <-paying:
	case <-time.After(outage.RetryInterval + s.breaker.Timeout):
	case <-ctx.Done():
		err = ctx.Err()
	}
	s.stop()
	<-paying
	return err
}
