package ratelimit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"time"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/outage"
	"github.com/mcpmount/mcpmount/internal/pattern"
	"github.com/mcpmount/mcpmount/internal/results"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

const quotaPiece = "quota"

// Quotas holds callers to what they have bought: so many units of tool calls in a
// calendar day or month. It is safe for concurrent use, and all the handlers that
// it wraps share its counts.
//
// A call is charged before it runs. It is given back if its answer only asks for
// input, or shows that no tool ran. A tool that fails, runs out of time or loses
// its client stays charged. No other request costs anything.
type Quotas struct {
	rules       []*quotaRule
	costs       pattern.Names[int]
	hookTimeout time.Duration

	ledger              ledger
	allowWhileStoreDown bool

	clientAddr func(*http.Request) netip.Addr
	message    func(context.Context, Usage) string
	inResult   func(*http.Request) bool
	log        *slog.Logger
}

// NewQuotas checks cfg and returns its Quotas.
func NewQuotas(cfg QuotasConfig) (*Quotas, error) {
	costs, err := cfg.check()
	if err != nil {
		return nil, err
	}
	q := &Quotas{
		costs: costs, hookTimeout: cmp.Or(cfg.HookTimeout, defaultKeyTimeout),
		ledger: &memoryLedger{tables: map[string]quotaTable{}}, allowWhileStoreDown: cfg.InsecureAllowWhileStoreDown,
		clientAddr: cfg.ClientAddr, message: cfg.Message, inResult: cfg.RefuseInResult, log: cfg.Logger,
	}
	for _, quota := range cfg.Quotas {
		q.rules = append(q.rules, newQuotaRule(quota, cfg.MaxKeys))
	}
	if cfg.Store != nil {
		fallback := "tool calls are refused"
		if cfg.InsecureAllowWhileStoreDown {
			fallback = "tool calls run uncounted"
		}
		q.ledger = newSharedLedger(cfg.Store, cmp.Or(cfg.StoreTimeout, outage.DefaultTimeout), cmp.Or(cfg.MaxPendingRefunds, defaultMaxOwed), fallback)
	}
	return q, nil
}

// Middleware charges each tool call, and refuses one that does not fit with 429.
// Put it after authentication, the policy and the sessions, and ahead of
// mcpmw.Streams. It panics if q did not come from [NewQuotas].
func (q *Quotas) Middleware(next http.Handler) http.Handler {
	wiring.MustBeMade(q.made(), "ratelimit.NewQuotas")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		x.JudgedBy = quotaPiece
		m, refusal := exchange.Read(w, r)
		if refusal != nil {
			exchange.Refuse(w, r, q.log, refusal)
			return
		}
		if m.Method != message.MethodCallTool { // with an id or none, since some handlers run either
			next.ServeHTTP(w, r)
			return
		}
		if x.Caller() == nil {
			r = r.WithContext(context.WithValue(r.Context(), addressKey{}, q.address(r, x)))
		}
		cost, listed := q.costs.Find(m.Name)
		if !listed {
			cost = 1
		}
		if cost == 0 {
			next.ServeHTTP(w, r)
			return
		}
		call := &chargedCall{quotas: q, r: r, x: x, m: m, charge: QuotaCharge{Cost: cost}}
		if refusal := call.pay(); refusal != nil {
			q.refuse(w, r, m, refusal)
			return
		}
		next.ServeHTTP(call.Wrap(w, call), results.Uncompressed(r)) // a compressed answer could not be read
		call.finish()
	})
}

// Shutdown gives the refunds that wait for a [QuotaStore] one more try, and ends
// the goroutine that sends them. Call it once the calls in flight have ended. It
// returns ctx's error if ctx ends first, and may be called more than once.
func (q *Quotas) Shutdown(ctx context.Context) error {
	if !q.made() {
		return errQuotasNotMade
	}
	return q.ledger.shutdown(ctx)
}

var errQuotasNotMade = errors.New("ratelimit: the Quotas is nil or a zero value; make it with NewQuotas, or set EndpointConfig.Quotas")

func (q *Quotas) made() bool { return q != nil && q.ledger != nil }

// addressKey finds an anonymous caller's address, for [Quotas.Usage] in a tool.
type addressKey struct{}

func (q *Quotas) address(r *http.Request, x *exchange.Exchange) string {
	if q.clientAddr == nil {
		return x.Holder(r)
	}
	return address.Group(q.clientAddr(r), address.Subnet).String()
}

var errNoTenant = errors.New("a quota counts ByTenant, and the request has no tenant: put the quotas after reqctx.Tenants")

// counters returns the counters of x's caller, one for each quota.
func (q *Quotas) counters(ctx context.Context, x *exchange.Exchange) ([]QuotaCounter, error) {
	who := payer{tenant: x.TenantName()}
	if caller := x.Caller(); caller != nil {
		who.principal = &caller.Principal
	} else {
		who.address, _ = ctx.Value(addressKey{}).(string)
		who.stranger = who.address != "" && x.IsStranger()
	}
	counters := make([]QuotaCounter, len(q.rules))
	for i, r := range q.rules {
		switch {
		case r.By&ByTenant != 0 && who.tenant == "":
			return nil, errNoTenant
		case r.By.readsCaller() && who.principal == nil && who.address == "":
			return nil, fmt.Errorf("the quota %q counts each caller, and the context has none; outside of a tool's call, ask with UsedBy", r.Name)
		}
		own, err := askHook(ctx, q.hookTimeout, r.Key)
		if err != nil {
			return nil, fmt.Errorf("the Key of the quota %q: %w", r.Name, err)
		}
		size, err := askHook(ctx, q.hookTimeout, r.Size)
		if err == nil && size < 0 {
			err = fmt.Errorf("it returned %d; for no limit, return ratelimit.Unlimited", size)
		}
		if err != nil {
			return nil, fmt.Errorf("the Size of the quota %q: %w", r.Name, err)
		}
		counters[i] = r.counter(who, own, time.Now())
		counters[i].Size = size
	}
	return counters, nil
}

// askHook calls hook with a deadline. A nil hook gives the zero value.
func askHook[T any](ctx context.Context, timeout time.Duration, hook func(context.Context) (T, error)) (value T, _ error) {
	if hook == nil {
		return value, nil
	}
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	return hook(ctx)
}
