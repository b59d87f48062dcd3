package handlers

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"slices"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/wiring"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/sessions"
)

type (
	middleware = func(http.Handler) http.Handler
	mark       = wiring.Mark // embedded under a name that is not exported
)

// An Endpoint is an MCP handler with all of the pieces around it. It is safe for
// concurrent use. It is only a composition of exported pieces, so whatever it
// does can be done by hand.
type Endpoint struct {
	mark
	chain    http.Handler
	path     string
	maxBytes int64
	log      *slog.Logger
	named    namedTools

	observer   *mcpmw.Observer
	tenants    *reqctx.Tenants
	auth       *oauth.Authenticator
	workspaces *reqctx.Workspaces
	tasks      *mcpmw.Tasks
	catalog    *mcpmw.Catalog
	authorizer *mcpmw.Authorizer
	sessions   *sessions.Manager
	quotas     *ratelimit.Quotas
	streams    *mcpmw.Streams
}

// NewEndpoint checks cfg and wraps h, any MCP handler. Its error has every
// fault at once. It does no network I/O.
func NewEndpoint(h http.Handler, cfg EndpointConfig) (*Endpoint, error) {
	public, err := cfg.publicURL()
	f := faults.In("handlers: EndpointConfig")
	f.AddIf(err != nil, "URL", "%w", err)
	cfg.check(f)
	if h == nil || wiring.Unusable(h) {
		f.Include(errors.New("handlers: NewEndpoint: the handler is nil; pass an MCP handler, such as one from gosdk.Handler"))
		h = http.NotFoundHandler() // so that the pieces report only their own faults
	}
	cfg.share(public)
	e := &Endpoint{mark: wiring.Constructed(), path: public.path, maxBytes: cfg.MaxBytes, log: cfg.Logger}

	// Nothing ahead of authentication parses a body, or spends what signed-in
	// callers share.
	var pieces []middleware
	if len(cfg.Outer) > 0 {
		pieces = append([]middleware{e.begin}, cfg.Outer...)
	}
	add := func(piece interface {
		Middleware(http.Handler) http.Handler
	}, err error) {
		if f.Include(err); err == nil {
			pieces = append(pieces, piece.Middleware)
		}
	}
	e.observer, err = mcpmw.NewObserver(mcpmw.ObserverConfig{Report: cfg.Observe, Arguments: cfg.AuditArguments, ClientAddr: cfg.ClientAddr})
	add(e.observer, err)
	pieces = append(pieces, mcpmw.Recover(cfg.Logger))
	if cfg.Tenants != nil {
		e.tenants, err = reqctx.NewTenants(*cfg.Tenants)
		add(e.tenants, err)
	}
	add(mcpmw.NewGuard(cfg.Guard))
	pieces = append(pieces, mcpmw.MaxBytes(cfg.MaxBytes))
	if cfg.OAuth != nil {
		e.auth, err = oauth.New(*cfg.OAuth)
		add(e.auth, err)
	} else if cfg.Identify != nil {
		pieces = append(pieces, cfg.identify())
	}
	add(mcpmw.NewBudget(cfg.Budget))
	add(ratelimit.New(cfg.RateLimit))
	if cfg.Workspaces != nil {
		e.workspaces, err = reqctx.NewWorkspaces(*cfg.Workspaces)
		add(e.workspaces, err)
	}
	pieces = append(pieces, cfg.Middleware...)
	e.tasks, err = mcpmw.NewTasks(cfg.Tasks)
	add(e.tasks, err)
	e.catalog, err = mcpmw.NewCatalog(h, cfg.Catalog)
	f.Include(err)
	if cfg.Policy != nil {
		e.authorizer, err = mcpmw.NewAuthorizer(mcpmw.AuthorizerConfig{Policy: *cfg.Policy, ChallengeInResult: cfg.ChallengeInResult, Catalog: e.catalog})
		add(e.authorizer, err)
	}
	e.sessions, err = sessions.New(cfg.Sessions)
	add(e.sessions, err)
	if len(cfg.Inner) > 0 {
		pieces = append(append(pieces, e.catalog.ProvideAnnotations), cfg.Inner...)
	}
	if cfg.Quotas != nil {
		e.quotas, err = ratelimit.NewQuotas(*cfg.Quotas)
		add(e.quotas, err)
	}
	e.streams, err = mcpmw.NewStreams(cfg.Streams)
	add(e.streams, err)
	add(mcpmw.NewTimeout(cfg.Timeout))
	if cfg.Results != nil {
		add(mcpmw.NewResults(*cfg.Results))
	}

	if err := f.Err(); err != nil {
		return nil, err
	}
	e.named = newNamedTools(h, &cfg)
	if cfg.Policy != nil || cfg.Catalog.ServeLists || len(cfg.Inner) > 0 {
		pieces = append(pieces, e.catalog.Middleware)
	}
	for _, piece := range slices.Backward(pieces) {
		h = piece(h)
		if own, ok := h.(checker); ok {
			e.named.pieces = append(e.named.pieces, own)
		}
	}
	e.chain = h
	return e, nil
}

// begin lets the app's Outer middleware add to the audit event, and read a call
// and refuse it with the endpoint's limit and logger.
func (e *Endpoint) begin(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		x.Limit, x.Log = cmp.Or(x.Limit, e.maxBytes), cmp.Or(e.log, x.Log)
		next.ServeHTTP(w, r)
	})
}

var errNotMade = errors.New("handlers: the Endpoint is nil or a zero value; make it with NewEndpoint, and check the error")

// ServeHTTP serves MCP, whatever the request's path, unless that must name a tenant.
func (e *Endpoint) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if e == nil || e.chain == nil {
		exchange.Refuse(w, r, nil, exchange.Misordered("endpoint", errNotMade.Error()))
		return
	}
	w, r, _ = exchange.BeginEndpoint(w, r)
	e.chain.ServeHTTP(w, r)
}

// Authorizer returns the piece that enforces the policy, through which to
// replace it or ask it. It is nil if there is no policy.
func (e *Endpoint) Authorizer() *mcpmw.Authorizer { return e.authorizer }

// Catalog returns the keeper of the handler's lists, through which to drop them
// after a change that the handler does not announce.
func (e *Endpoint) Catalog() *mcpmw.Catalog { return e.catalog }

// Tenants returns the piece that looks tenants up, through which to say that one
// has changed. It is nil if the endpoint has none.
func (e *Endpoint) Tenants() *reqctx.Tenants { return e.tenants }

// Workspaces returns the piece that reads the workspace, through which to change
// the default root. It is nil if the endpoint has none.
func (e *Endpoint) Workspaces() *reqctx.Workspaces { return e.workspaces }

// Quotas returns the piece that charges tool calls, through which to ask what has
// been used. It is nil if the endpoint has none.
func (e *Endpoint) Quotas() *ratelimit.Quotas { return e.quotas }

// Shutdown ends the listening streams, answers 503 to new calls, waits for those
// in flight and ends the sessions. If ctx ends first, it cancels what still runs
// and returns ctx's error. It may be called more than once.
//
// Call it before [http.Server.Shutdown], so that a call which waits for its
// user's answer can still get it.
func (e *Endpoint) Shutdown(ctx context.Context) error {
	if e == nil || e.chain == nil {
		return errNotMade
	}
	errs := []error{e.streams.Shutdown(ctx), e.tasks.Shutdown(ctx), e.catalog.Shutdown(ctx), e.sessions.Shutdown(ctx)}
	if e.quotas != nil {
		errs = append(errs, e.quotas.Shutdown(ctx))
	}
	if e.auth != nil {
		errs = append(errs, e.auth.Shutdown(ctx))
	}
	return errors.Join(slices.Compact(errs)...) // each may report ctx's error
}
