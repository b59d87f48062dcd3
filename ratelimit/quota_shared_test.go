package ratelimit

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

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
	synctest.Test(t, func(t *testing.T) {
		store := new(refundCounter)
		log, logged := testkit.Log()
		ledger := newSharedLedger(store, time.Second, "")
		for range maxOwed + 1 {
			ledger.refund(t.Context(), log, &QuotaCharge{ID: "a"})
		}
		store.up.Store(true)
		if err := ledger.shutdown(t.Context()); err != nil {
			t.Fatal(err)
		}
		if gaveUp := strings.Count(logged.String(), "may stay charged"); store.refunded.Load() != maxOwed || gaveUp != 1 {
			t.Errorf("%d refunds arrived, and the log says of %d that they were given up", store.refunded.Load(), gaveUp)
		}
	})
}
