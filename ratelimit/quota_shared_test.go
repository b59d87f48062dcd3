package ratelimit

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/mcpmount/mcpmount/internal/testkit"
)

// A refundCounter takes refunds only while it is up.
type refundCounter struct {
	QuotaStore
	up       atomic.Bool
	refunded atomic.Int64
}

func (s *refundCounter) RefundQuotas(context.Context, QuotaCharge) error {
	if !s.up.Load() {
		return errors.New("down")
	}
	s.refunded.Add(1)
	return nil
}

func TestTheRefundsThatWaitAreBounded(t *testing.T) {
	for setting, want := range map[int]int64{0: 100_000, 3: 3} {
		synctest.Test(t, func(t *testing.T) {
			store := new(refundCounter)
			log, logged := testkit.Log()
			quotas, err := NewQuotas(QuotasConfig{
				Quotas: []Quota{{Period: Daily, Size: func(context.Context) (int, error) { return 1, nil }}},
				Store:  store, MaxPendingRefunds: setting,
			})
			if err != nil {
				t.Fatal(err)
			}
			for range want + 1 {
				quotas.ledger.refund(t.Context(), log, &QuotaCharge{ID: "a"})
			}
			store.up.Store(true)
			if err := quotas.ledger.shutdown(t.Context()); err != nil {
				t.Fatal(err)
			}
			if gaveUp := strings.Count(logged.String(), "may stay charged"); store.refunded.Load() != want || gaveUp != 1 {
				t.Errorf("%d of %d refunds arrived, and the log says of %d that they were given up", store.refunded.Load(), want, gaveUp)
			}
		})
	}
}
