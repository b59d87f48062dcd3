package ratelimit_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/ratelimit"
)

// A hangingStore answers no charge, whatever its context says, and takes refunds
// only while it is up.
type hangingStore struct {
	ratelimit.QuotaStore
	end               <-chan struct{}
	up                atomic.Bool
	charges, refunded atomic.Int64
}

func (s *hangingStore) ChargeQuotas(context.Context, ratelimit.QuotaCharge) ([]ratelimit.QuotaCount, error) {
	s.charges.Add(1)
	<-s.end
	return nil, errors.New("down")
}

func (s *hangingStore) RefundQuotas(context.Context, ratelimit.QuotaCharge) error {
	if !s.up.Load() {
		return errors.New("down")
	}
	s.refunded.Add(1)
	return nil
}

func TestARefundWaitsForItsStore(t *testing.T) {
	for name, c := range map[string]struct {
		outage   time.Duration
		shutDown bool
		refunded int64
	}{
		"that comes back":                   {9 * time.Minute, false, 2},
		"that comes back before a shutdown": {time.Minute, true, 2},
		"but not for ever":                  {11 * time.Minute, false, 0},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store, cfg := &hangingStore{end: t.Context().Done()}, daily(9)
				log, logged := testkit.Log()
				cfg.Store, cfg.Logger = store, log
				q, h := metered(t, cfg, mcpHandler)
				for range 2 {
					start := time.Now()
					for range 5 {
						callAs(h, "ann", "search").Want(t, 503)
					}
					if waited := time.Since(start); waited != 500*time.Millisecond {
						t.Errorf("five calls waited %v", waited)
					}
					time.Sleep(2 * time.Second)
				}
				time.Sleep(c.outage)
				if store.up.Store(true); c.shutDown {
					_ = q.Shutdown(t.Context())
				} else {
					time.Sleep(2 * time.Second)
				}
				gaveUp := strings.Contains(logged.String(), "may stay charged")
				if store.charges.Load() != 2 || store.refunded.Load() != c.refunded || gaveUp != (c.refunded == 0) {
					t.Errorf("%d charges, %d refunds, and the log %s", store.charges.Load(), store.refunded.Load(), logged)
				}
			})
		})
	}
}

func TestShutdownGivesUpTheRefundsOfAStoreThatIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := daily(9)
		log, logged := testkit.Log()
		cfg.Store, cfg.Logger = &hangingStore{end: t.Context().Done()}, log
		q, h := metered(t, cfg, mcpHandler)
		callAs(h, "ann", "search").Want(t, 503)
		start := time.Now()
		if err := q.Shutdown(t.Context()); err != nil || time.Since(start) > 2*time.Second || !strings.Contains(logged.String(), "calls=1") {
			t.Errorf("got %v after %v, and the log %s", err, time.Since(start), logged)
		}
	})
}

// A countlessStore answers a charge with no counts and no error.
type countlessStore struct{}

func (countlessStore) ChargeQuotas(context.Context, ratelimit.QuotaCharge) ([]ratelimit.QuotaCount, error) {
	return nil, nil
}

func (countlessStore) RefundQuotas(context.Context, ratelimit.QuotaCharge) error { return nil }

func (countlessStore) ReadQuotas(context.Context, []ratelimit.QuotaCounter) ([]int, error) {
	return nil, nil
}

func TestAStoreThatReturnsTooFewCountsMakesNoCallFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := daily(9)
		log, logged := testkit.Log()
		cfg.Store, cfg.Logger = countlessStore{}, log
		q, h := metered(t, cfg, mcpHandler)
		callAs(h, "ann", "search").Want(t, 503)
		if err := q.Shutdown(t.Context()); err != nil || !strings.Contains(logged.String(), "0 counts for 1 counters") {
			t.Errorf("got %v, and the log %s", err, logged)
		}
	})
}
