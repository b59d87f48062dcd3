package handlers

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/inproc"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/ratelimit"
)

// Check finds what [NewEndpoint] cannot without asking others. It reports an issuer
// at which a client could not sign in, each rule, limit, cost, timeout or audited
// tool that covers nothing which the handler lists, and each item that no rule covers.
// That includes the rules of an approval gate whose Middleware is in Inner.
// If the issuer runs package authserver, it also reports a scope of the
// [EndpointConfig]'s OAuth or Policy that the issuer does not offer.
//
// Call it in a test, or once the app is listening, and log what it finds: the
// endpoint works all the same. It calls no tool and changes nothing. To check one
// tenant's issuer and server, pass a ctx from [reqctx.Tenants.Context].
func (e *Endpoint) Check(ctx context.Context) error {
	if e == nil || e.chain == nil {
		return errNotMade
	}
	var errs []error
	if e.auth != nil {
		errs = append(errs, e.auth.Check(ctx, e.named.scopes...))
	}
	h := exchange.InTenant(exchange.From(ctx).Tenant(), e.named.handler)
	if e.authorizer != nil {
		errs = append(errs, e.authorizer.CheckAgainst(ctx, h))
	}
	for _, piece := range e.named.pieces {
		errs = append(errs, piece.CheckAgainst(ctx, h))
	}
	errs = append(errs, e.named.costs.CheckAgainst(ctx, h))
	return errors.Join(append(errs, e.named.limits.CheckAgainst(ctx, h), e.named.timeouts.CheckAgainst(ctx, h),
		inproc.CheckToolKeys(ctx, h, faults.In("handlers: EndpointConfig"), e.named.audited))...)
}

// A checker is the handler that a piece of the app's has made, if it names tools, as
// that of an approval gate does.
type checker interface {
	CheckAgainst(context.Context, http.Handler) error
}

// namedTools is a copy of the settings that name tools or scopes, and the handler
// to check the tools against.
type namedTools struct {
	handler  http.Handler
	pieces   []checker
	limits   ratelimit.Config
	costs    ratelimit.QuotasConfig
	timeouts mcpmw.TimeoutConfig
	audited  map[string]string // by field
	scopes   []string
}

func newNamedTools(h http.Handler, cfg *EndpointConfig) namedTools {
	n := namedTools{handler: h, timeouts: mcpmw.TimeoutConfig{Tools: maps.Clone(cfg.Timeout.Tools)}, audited: map[string]string{}}
	for _, limit := range cfg.RateLimit.Limits {
		n.limits.Limits = append(n.limits.Limits, ratelimit.Limit{Tools: slices.Clone(limit.Tools)})
	}
	if cfg.Quotas != nil {
		n.costs.Costs = maps.Clone(cfg.Quotas.Costs)
	}
	for key := range cfg.AuditArguments {
		n.audited[fmt.Sprintf("AuditArguments[%q]", key)] = key
	}
	if cfg.Policy != nil && cfg.Identify == nil { // Identify can give a caller any scope
		n.scopes = demandedScopes(cfg.Policy)
	}
	if cfg.Catalog.AskAs != nil {
		caller, _ := exchange.NewCaller(exchange.Principal(*cfg.Catalog.AskAs)) // NewCatalog has checked it
		n.handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w, r, x := exchange.Begin(w, r)
			x.SetCaller("check", caller) // it refuses only after a piece has acted
			h.ServeHTTP(w, r)
		})
	}
	return n
}

// demandedScopes returns the scopes of p's rules, sorted.
func demandedScopes(p *mcpmw.Policy) (scopes []string) {
	add := func(rule *mcpmw.Rule) {
		if rule != nil && !rule.Disabled {
			scopes = append(scopes, rule.Scopes...)
		}
	}
	add(p.ReadOnlyTools)
	add(p.DestructiveTools)
	for _, rules := range []mcpmw.Rules{p.Tools, p.Prompts, p.Resources, p.Methods} {
		for _, rule := range rules {
			add(&rule)
		}
	}
	slices.Sort(scopes)
	return scopes
}
