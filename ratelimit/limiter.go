package ratelimit

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/outage"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

const piece = "ratelimit"

// A Limiter holds callers to their limits. It is safe for concurrent use, and
// all the handlers that it wraps share its counts.
type Limiter struct {
	plans          plans
	calls, listens *slots
	by             By
	readsCaller    bool
	needsTenant    bool
	maxKeys        int
	keyTimeout     time.Duration

	memory       memory
	store        Store
	breaker      outage.Breaker
	requireStore bool

	clientAddr    func(*http.Request) netip.Addr
	warnNoAddress sync.Once
	message       func(string, time.Duration) string
	log           *slog.Logger
}

// New checks cfg and returns its Limiter.
func New(cfg Config) (*Limiter, error) {
	if err := cfg.check(); err != nil {
		return nil, err
	}
	cfg.By = cmp.Or(cfg.By, ByPrincipal)
	l := &Limiter{
		plans: newPlans(&cfg), by: cfg.By, maxKeys: cmp.Or(cfg.MaxKeys, defaultMaxKeys),
		store: cfg.Store, requireStore: cfg.RequireStore, keyTimeout: cmp.Or(cfg.KeyTimeout, defaultKeyTimeout),
		breaker:    outage.Breaker{Piece: piece, Timeout: cfg.StoreTimeout, Fallback: "each replica counts for itself"},
		clientAddr: cfg.ClientAddr, message: cfg.Message, log: cfg.Logger,
	}
	l.readsCaller = cfg.By.readsCaller() ||
		slices.ContainsFunc(cfg.Limits, func(l Limit) bool { return l.By.readsCaller() || l.Key != nil })
	l.needsTenant = cfg.By&ByTenant != 0 || slices.ContainsFunc(cfg.Limits, func(l Limit) bool { return l.By&ByTenant != 0 })
	if cfg.RequireStore {
		l.breaker.Fallback = "calls are refused"
	}
	if cfg.ClientAddr == nil {
		l.clientAddr = address.Remote
	}
	if !cfg.InsecureNoInFlightCap {
		size := cmp.Or(cfg.MaxInFlight, defaultInFlight)
		l.calls, l.listens = newSlots(size), newSlots(size)
	}
	return l, nil
}

// Middleware refuses a request that is over a limit with 429, and tells the
// caller where it stands in the RateLimit and RateLimit-Policy headers. Put it
// after authentication, unless all of its counts are by address. It panics if l
// did not come from [New].
func (l *Limiter) Middleware(next http.Handler) http.Handler {
	wiring.MustBeMade(l != nil && l.by != 0, "ratelimit.New")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		if l.readsCaller {
			x.JudgedBy = piece
		}
		if l.needsTenant && x.Tenant() == nil {
			exchange.Refuse(w, r, l.log, exchange.Misordered(piece, "a limit counts ByTenant, and the request has no tenant: put reqctx.Tenants ahead of it"))
			return
		}
		req := request{Request: r, x: x}
		req.caller = l.key(&req, l.by, "", "")

		msg, unreadable := exchange.Read(w, r)
		if unreadable != nil { // charged as a call, or bad bodies would be free
			exchange.Refuse(w, r, l.log, cmp.Or(l.charge(w.Header(), &req, l.plans.calls, l.requireStore), unreadable))
			return
		}
		upkeep := isUpkeep(msg)
		plan, slots := l.plans.calls, l.calls
		switch {
		case msg.Method == message.MethodListen:
			plan, slots = l.plans.upkeep, l.listens
		case upkeep:
			plan, slots = l.plans.upkeep, nil
		case msg.Method == message.MethodCallTool:
			if own, named := l.plans.tools.Find(msg.Name); named {
				plan = own
			}
		}

		if !slots.acquire(r.Context(), req.caller) {
			exchange.Refuse(w, r, l.log, l.tooManyInFlight(slots))
			return
		}
		defer func() { slots.release(x.Running(), req.caller) }()
		if refusal := l.charge(w.Header(), &req, plan, l.requireStore && !upkeep); refusal != nil {
			exchange.Refuse(w, r, l.log, refusal)
			return
		}
		next.ServeHTTP(w, r)
	})
}

// isUpkeep reports whether msg only keeps a connection alive. A call with no id
// is not upkeep, because some handlers run it anyway.
func isUpkeep(msg *message.Message) bool {
	switch msg.Method {
	case message.MethodDiscover, message.MethodPing, message.MethodListen:
		return true
	}
	return msg.Kind == message.KindNone || msg.Kind == message.KindResponse ||
		msg.Kind == message.KindNotification && strings.HasPrefix(msg.Method, "notifications/")
}

// charge counts req under all of p's rules or under none, and writes the headers to h.
func (l *Limiter) charge(h http.Header, req *request, p plan, requireStore bool) *exchange.Refusal {
	if len(p.rules) == 0 {
		return nil
	}
	const countersOnStack = 4
	counters := make([]Counter, 0, countersOnStack)
	for i, r := range p.rules {
		c, err := l.counter(req, r, p.tools[i])
		if err != nil {
			return exchange.Unavailable(piece, err)
		}
		counters = append(counters, c)
	}
	if l.store != nil {
		counts, err := l.chargeStore(req, slices.Clone(counters))
		if err == nil {
			if fits(counters, counts) { // so that an outage starts from what this replica has served
				l.memory.charge(make([]Count, 0, countersOnStack), counters)
			}
			return l.writeHeaders(h, req, p, counts, fits(counters, counts))
		}
		if requireStore {
			return exchange.Unavailable(piece, err)
		}
	}
	counts := l.memory.charge(make([]Count, 0, countersOnStack), counters)
	return l.writeHeaders(h, req, p, counts, fits(counters, counts))
}

func (l *Limiter) counter(req *request, r *rule, tool string) (Counter, error) {
	c := Counter{Table: r.table, Key: req.caller, Calls: r.Calls, Window: r.Window, MaxKeys: l.maxKeys}
	if r.By.readsCaller() && req.x.Caller() == nil {
		c.Table = r.anonymousTable // addresses are cheap, and must not crowd out those who sign in
	}
	if r.Key != nil {
		ctx, cancel := context.WithTimeout(req.Context(), l.keyTimeout)
		defer cancel()
		own, err := r.Key(req.WithContext(ctx))
		if err != nil {
			return c, fmt.Errorf("the Key of the limit %q: %w", r.Name, err)
		}
		c.Key = l.key(req, r.By, tool, own)
	} else if r.By != l.by {
		c.Key = l.key(req, r.By, tool, "")
	}
	return c, nil
}

func (l *Limiter) chargeStore(req *request, counters []Counter) ([]Count, error) {
	return outage.Try(req.Context(), &l.breaker, req.x.Logger(l.log), func(ctx context.Context) ([]Count, error) {
		counts, err := l.store.Charge(ctx, counters)
		if err == nil && len(counts) != len(counters) {
			err = fmt.Errorf("the store returned %d counts for %d counters", len(counts), len(counters))
		}
		return counts, err
	})
}
