package ratelimit

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/inproc"
	"github.com/mcpmount/mcpmount/internal/pattern"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

// Unlimited is the size of a [Quota] that refuses nothing, and still counts.
const Unlimited = math.MaxInt

const defaultMaxQuotaKeys = 1_000_000

// QuotasConfig configures [Quotas]. It needs at least one [Quota].
type QuotasConfig struct {
	// Quotas all apply at once. A call is charged to all of them or to none.
	Quotas []Quota
	// Costs gives the units that a call of each tool takes. As in a policy, a key
	// is an exact name or a prefix that ends in *, and the longest match applies.
	// A tool with no match costs 1. One that costs 0 is never refused.
	Costs map[string]int
	// MaxKeys is how many counts a quota keeps for one tenant in one period
	// (default 1,000,000), and as many for anonymous callers. No count is dropped
	// or shared to make room: further callers get 503.
	MaxKeys int

	// ClientAddr returns an anonymous caller's address. The default is the
	// endpoint's, or that of the connection. It is called concurrently.
	ClientAddr func(*http.Request) netip.Addr
	// Message returns a refusal's text, or "" for the usual one. It is given the
	// quota that the call does not fit, and is called concurrently. It only makes a
	// text, so it has no deadline and must not wait for anything.
	Message func(context.Context, Usage) string
	// RefuseInResult reports whether a call that does not fit gets its refusal as a
	// tool's error, with status 200, in place of the 429. go-sdk's client hides the
	// text of a 429, and the Python SDK's ends its session at one. It is called as
	// Message is.
	RefuseInResult func(*http.Request) bool
	// HookTimeout is the deadline of each call to a [Quota]'s Size or Key (default
	// 5 seconds).
	HookTimeout time.Duration

	// Store shares the counts between replicas, and keeps them over a restart. The
	// default is this process's memory, which does neither.
	Store QuotaStore
	// StoreTimeout is how long a request waits for the Store (default 500 ms).
	StoreTimeout time.Duration
	// MaxPendingRefunds is how many refunds may wait for a Store that is down (default
	// 100,000). A further call that did not run stays charged, and the log says so.
	MaxPendingRefunds int
	// InsecureAllowWhileStoreDown lets calls run uncounted while the Store is slow or down.
	// By default they get 503.
	InsecureAllowWhileStoreDown bool

	// Logger is told of refusals and a Store's outages. The default is the
	// endpoint's, or [slog.Default].
	Logger *slog.Logger
}

// A Quota allows so many units in each calendar day or month.
type Quota struct {
	// Name is the quota's name in a refusal and in a [QuotaStore]: up to 128
	// letters, digits, '_', '-' and '.'. The default is "daily" or "monthly". A
	// quota that is renamed starts from zero.
	Name string
	// Period is [Daily] or [Monthly]. It is required.
	Period Period
	// Location says whose midnight begins a period. The default is UTC.
	Location *time.Location
	// By says whom the quota counts apart: [ByTenant], [ByPrincipal] (the default)
	// or [ByClient], or several of them. Tenants never share a count, whatever it says.
	By By
	// Key tells calls apart by something of the app's own, such as a team: on top
	// of By if that is set, and otherwise alone. It is called as Size is.
	Key func(context.Context) (string, error)
	// Size returns how many units the caller may use in a period, or [Unlimited].
	// It is required. It is asked at each call, so a change of plan holds at once,
	// and keeps the count. Package reqctx finds the tenant and the principal in ctx.
	//
	// An error is answered with 503. Size is called concurrently, and should return
	// when ctx ends, which is after [QuotasConfig.HookTimeout] at most.
	Size func(ctx context.Context) (int, error)
}

// check reports cfg's faults, and returns its Costs as a table.
func (cfg *QuotasConfig) check() (costs pattern.Names[int], _ error) {
	f := faults.In("ratelimit: QuotasConfig")
	f.AddIf(len(cfg.Quotas) == 0, "Quotas", "it is empty; add a Quota with a Period and a Size")
	taken := map[string]bool{}
	for i, q := range cfg.Quotas {
		at, name := fmt.Sprintf("Quotas[%d].", i), cmp.Or(q.Name, q.Period.String())
		q.check(f, at)
		f.AddIf(q.Period.valid() && taken[name], at+"Name", "%q is taken; give each quota a name of its own", name)
		taken[name] = true
	}
	for _, key := range slices.Sorted(maps.Keys(cfg.Costs)) {
		field, cost := fmt.Sprintf("Costs[%q]", key), cfg.Costs[key]
		err := cmp.Or(pattern.CheckKey(key), costs.Add(key, cost))
		f.AddIf(err != nil, field, "the key %w", err)
		f.AddIf(cost < 0 || cost > math.MaxInt32, field, "%d is out of range; give 0 to %d", cost, math.MaxInt32)
	}
	f.NotNegative("MaxKeys", int64(cfg.MaxKeys))
	f.NotNegative("MaxPendingRefunds", int64(cfg.MaxPendingRefunds))
	f.Duration("HookTimeout", cfg.HookTimeout, time.Millisecond)
	f.Duration("StoreTimeout", cfg.StoreTimeout, time.Millisecond)
	f.AddIf(wiring.Unusable(cfg.Store), "Store", "it is a nil pointer or a zero value; get it from redislimit.New, or leave it unset")
	f.AddIf(cfg.InsecureAllowWhileStoreDown && cfg.Store == nil, "InsecureAllowWhileStoreDown", "there is no Store; set one")
	return costs, f.Err()
}

func (q *Quota) check(f *faults.List, at string) {
	f.AddIf(q.Name != "" && !validName.MatchString(q.Name), at+"Name", "%q is not a valid name; use up to 128 letters, digits, '_', '-' and '.'", q.Name)
	f.AddIf(!q.Period.valid(), at+"Period", "it is neither Daily nor Monthly; set one of them")
	f.AddIf(q.By&^(ByTenant|ByPrincipal|ByClient) != 0, at+"By",
		"a quota counts by ByTenant, ByPrincipal or ByClient; for anything else set Key, which may give all callers the same value")
	f.AddIf(q.Size == nil, at+"Size", "it is nil; give a function that returns the caller's units for a period")
}

// CheckAgainst reports each key of Costs that covers none of h's tools, since a
// mistyped one leaves its tool at a cost of 1. It asks h as [Config.CheckAgainst] does.
func (cfg QuotasConfig) CheckAgainst(ctx context.Context, h http.Handler) error {
	keys := map[string]string{}
	for key := range cfg.Costs {
		keys[fmt.Sprintf("Costs[%q]", key)] = key
	}
	return inproc.CheckToolKeys(ctx, h, faults.In("ratelimit: QuotasConfig"), keys)
}
