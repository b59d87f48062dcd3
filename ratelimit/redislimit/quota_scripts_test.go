package redislimit_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/ratelimit"
)

// chargeOf takes one unit from an allowance of one, in a table that lasts for lifetime.
func chargeOf(id string, lifetime time.Duration) ratelimit.QuotaCharge {
	counter := ratelimit.QuotaCounter{Table: "today", Size: 1, MaxKeys: 1, Expiry: time.Now().Add(lifetime)}
	return ratelimit.QuotaCharge{ID: id, Cost: 1, Counters: []ratelimit.QuotaCounter{counter}}
}

func mustCharge(t *testing.T, store ratelimit.QuotaStore, charges ...ratelimit.QuotaCharge) {
	t.Helper()
	for _, charge := range charges {
		if _, err := store.ChargeQuotas(t.Context(), charge); err != nil {
			t.Fatal(err)
		}
	}
}

// A charge whose reply is lost is refunded, though it may not have fitted.
func TestARefundOfARefusedChargeGivesNothingBack(t *testing.T) {
	store, refused := quotaStore(t, testkit.StartRedis(t).Client()), chargeOf("refused", time.Hour)
	mustCharge(t, store, chargeOf("fits", time.Hour), refused)
	if err := store.RefundQuotas(t.Context(), refused); err != nil {
		t.Fatal(err)
	}
	if used, err := store.ReadQuotas(t.Context(), refused.Counters); err != nil || !slices.Equal(used, []int{1}) {
		t.Errorf("got %v and %v, want 1 unit used", used, err)
	}
}

func TestARefundedCallerLeavesRoomInAFullTable(t *testing.T) {
	for name, client := range map[string]redis.UniversalClient{"memory": nil, "Redis": testkit.StartRedis(t).Client()} {
		t.Run(name, func(t *testing.T) {
			cfg := plan(9)
			cfg.MaxKeys = 1
			r := newReplica(t, cfg, client)
			r.call("ann", "missing").Want(t, http.StatusNotFound)
			r.call("bob", "search").Want(t, http.StatusOK)
			r.call("ann", "search").Want(t, http.StatusServiceUnavailable)
		})
	}
}

// lifetimeOf returns how long the only key that matches pattern will last.
func lifetimeOf(t *testing.T, client redis.UniversalClient, pattern string) time.Duration {
	t.Helper()
	keys, err := client.Keys(t.Context(), pattern).Result()
	if err != nil || len(keys) != 1 {
		t.Fatalf("%s matches %q: %v", pattern, keys, err)
	}
	return client.PTTL(t.Context(), keys[0]).Val()
}

func TestAQuotaTableLastsUntilItsLatestExpiry(t *testing.T) {
	client := testkit.StartRedis(t).Client()
	store := quotaStore(t, client)
	for _, lifetime := range []time.Duration{time.Hour, 9 * time.Hour, 2 * time.Hour} {
		charge := chargeOf(lifetime.String(), lifetime)
		charge.Counters[0].Size = 3
		mustCharge(t, store, charge)
	}
	if got := lifetimeOf(t, client, "*used:*"); got.Round(time.Hour) != 9*time.Hour {
		t.Errorf("the table lasts %v, want 9 hours", got)
	}
}

func TestTheReceiptOfARefundExpires(t *testing.T) {
	client := testkit.StartRedis(t).Client()
	if err := quotaStore(t, client).RefundQuotas(t.Context(), chargeOf("late", time.Hour)); err != nil {
		t.Fatal(err)
	}
	if got := lifetimeOf(t, client, "*receipt:*"); got <= 0 || got > ratelimit.RefundWindow {
		t.Errorf("the receipt lasts %v, want up to %v", got, ratelimit.RefundWindow)
	}
}
