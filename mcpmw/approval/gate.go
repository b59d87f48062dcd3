package approval

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/pattern"
	"github.com/mcpmount/mcpmount/internal/route"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

const (
	piece      = "approval"
	configName = "approval: Config"
)

// A Gate holds back the calls that need approval, and serves the page where their
// users answer. Give each endpoint its own. It is safe for concurrent use, and has
// nothing to shut down.
type Gate struct {
	cfg         Config
	url         *url.URL // nil if there is no page
	rules       pattern.Names[*keyedRule]
	keys        map[string]string // of the rules, by field
	destructive *keyedRule
	store       *store
}

// New checks cfg and returns its Gate. Its error has every fault at once.
func New(cfg Config) (*Gate, error) {
	f := faults.In(configName)
	cfg.check(f)
	g := &Gate{cfg: cfg.withDefaults()}
	g.addRules(f)
	if err := f.Err(); err != nil {
		return nil, err
	}
	g.url, _ = parsePageURL(cfg.URL) // it has been checked, or is empty
	g.store = newStore(&g.cfg)
	return g, nil
}

var errNotMade = errors.New("approval: the Gate is nil or a zero value; make it with New, and check the error")

func (g *Gate) made() bool { return g != nil && g.store != nil }

// Middleware lets a call that needs approval through only once its user has allowed
// it. Put it in an endpoint's Inner. In a chain built by hand, put it after whatever
// sets the caller, the tenant and the workspace, and after the policy.
func (g *Gate) Middleware(next http.Handler) http.Handler {
	wiring.MustBeMade(g.made(), "approval.New")
	return guarded{g, func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		m, refusal := exchange.Read(w, r)
		var rule *keyedRule
		if refusal == nil && m.Method == message.MethodCallTool {
			rule, refusal = g.ruleFor(r.Context(), x, m.Name)
		}
		switch {
		case rule != nil:
			x.JudgedBy = piece
			refusal = (&call{Gate: g, w: w, r: r, x: x, m: m, next: next, rule: rule.Rule}).serve()
		case refusal == nil:
			next.ServeHTTP(w, r)
		}
		if refusal != nil {
			exchange.Refuse(w, r, g.cfg.Logger, refusal)
		}
	}}
}

// guarded is a handler behind a Gate. Its CheckAgainst is how an endpoint's Check
// finds a mistyped rule.
type guarded struct {
	gate *Gate
	http.HandlerFunc
}

func (h guarded) CheckAgainst(ctx context.Context, mcp http.Handler) error {
	return h.gate.CheckAgainst(ctx, mcp)
}

// Mount adds the page to the app's root chi.Router or [*http.ServeMux], at the path
// of [Config.URL]. For any other router, see [Gate.Routes].
//
// The page must see the app's session, but be outside of any middleware that demands
// a CSRF token: its form has a defence of its own.
func (g *Gate) Mount(router interface{ Handle(string, http.Handler) }) error {
	switch {
	case !g.made():
		return errNotMade
	case g.url == nil:
		return errors.New("approval: there is no page to mount; set Config.URL")
	}
	if err := route.Mount(router, g.url.Path, g); err != nil {
		return fmt.Errorf("approval: %w", err)
	}
	return nil
}

// A Route is one method and path of the page. It is the same type as handlers.Route.
type Route = struct {
	Method  string
	Path    string
	Handler http.Handler
}

// Routes returns what [Gate.Mount] would add, for a router such as gin or echo.
func (g *Gate) Routes() []Route {
	wiring.MustBeMade(g.made(), "approval.New")
	if g.url == nil {
		return nil
	}
	return route.List(g.url.Path, g)
}
