package mcpmw

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/results"
	"github.com/mcpmount/mcpmount/internal/wiring"
	"github.com/mcpmount/mcpmount/reqctx"
)

const policyPiece = "policy"

// AuthorizerConfig configures an [Authorizer].
type AuthorizerConfig struct {
	// Policy says who may do what. The zero Policy allows no tool, prompt or
	// resource.
	Policy Policy
	// ChallengeInResult picks the requests whose client, like ChatGPT, looks for
	// a challenge in a tool's result and not in a 401 or 403. A tool call that
	// needs a sign-in or a step-up then gets a 200 with a tool error, whose
	// _meta["mcp/www_authenticate"] holds the challenge. In a list, each tool gets
	// the securitySchemes that the policy asks of it. It may be nil.
	ChallengeInResult func(*http.Request) bool
	// Catalog tells what kind each tool is. A policy with ReadOnlyTools or
	// DestructiveTools needs it.
	Catalog *Catalog
	// Logger is told of refusals. The default is the endpoint's, or [slog.Default].
	Logger *slog.Logger
}

// An Authorizer enforces a [Policy] on each request, and shows each caller
// lists of only what they may use. It is safe for concurrent use.
type Authorizer struct {
	book     atomic.Pointer[rulebook]
	catalog  *Catalog
	inResult func(*http.Request) bool
	log      *slog.Logger
}

// NewAuthorizer checks cfg and returns its Authorizer.
func NewAuthorizer(cfg AuthorizerConfig) (*Authorizer, error) {
	if cfg.Catalog != nil && cfg.Catalog.shelves == nil {
		return nil, errors.New("mcpmw: AuthorizerConfig.Catalog: it is a zero value; make it with NewCatalog")
	}
	a := &Authorizer{catalog: cfg.Catalog, inResult: cfg.ChallengeInResult, log: cfg.Logger}
	if err := a.SetPolicy(cfg.Policy); err != nil {
		return nil, err
	}
	if cfg.Catalog != nil {
		cfg.Catalog.hasPolicy.Store(true)
	}
	return a, nil
}

// SetPolicy replaces the policy with a copy of p, unless p has faults. Each
// request is judged by one policy or the other. Calls and subscriptions that
// are under way go on, and clients are not told that their lists have changed.
func (a *Authorizer) SetPolicy(p Policy) error {
	book, err := p.compile()
	if err == nil && book.needsCatalog() && a.catalog == nil {
		err = errors.New("mcpmw: AuthorizerConfig.Catalog: it is not set, and ReadOnlyTools and DestructiveTools need it; make one with NewCatalog")
	}
	if err == nil {
		a.book.Store(book)
	}
	return err
}

// A Denial is the error for a call that the policy does not allow.
type Denial struct {
	// Message is fit to show to the caller.
	Message string
	// SignIn is set if the caller is anonymous, and signing in might help.
	SignIn bool
	// Scopes are all the scopes that the call needs. They are set only with
	// SignIn, or if a scope is all that the caller lacks.
	Scopes []string
}

// Error returns the message.
func (d *Denial) Error() string { return d.Message }

var errNoPolicy = errors.New("mcpmw: the Authorizer has no policy; make it with NewAuthorizer")

// Check decides as the middleware would, without HTTP. It returns nil if who
// may make the call, a [*Denial] if not, and otherwise the error of a predicate or
// of the catalog. The zero Principal is an anonymous caller.
//
// A Call cannot say what kind of thing a completion names, so ask about
// prompts/get or resources/read in its place.
func (a *Authorizer) Check(ctx context.Context, who reqctx.Principal, call reqctx.Call) error {
	if call.Method == "" || call.Method == message.MethodComplete {
		return errors.New("mcpmw: Check needs a Call.Method, such as tools/call, other than completion/complete")
	}
	if a.book.Load() == nil {
		return errNoPolicy
	}
	m := message.Message{Kind: message.KindRequest, Method: call.Method, Name: call.Name}
	if call.ID == "" {
		m.Kind = message.KindNotification
	}
	if call.Method == message.MethodListen && call.Name != "" {
		m.URIs = []string{call.Name}
	}
	q := inquiry{ctx: ctx, book: a.book.Load(), catalog: a.catalog, call: call}
	if who.Subject != "" || who.ClientID != "" {
		q.who = (*exchange.Principal)(&who)
	}
	if err := q.message(&m); err != nil {
		if o, ok := errors.AsType[*objection](err); ok {
			return &Denial{Message: o.message}
		}
		return fmt.Errorf("mcpmw: %w", err)
	}
	switch {
	case q.met():
		return nil
	case q.who == nil:
		return &Denial{Message: "Sign in to do this.", SignIn: true, Scopes: slices.Clone(q.scopes)}
	}
	missing := slices.DeleteFunc(slices.Clone(q.scopes), who.HasScope)
	return &Denial{
		Message: fmt.Sprintf("This needs a permission that you have not granted: %s.", strings.Join(missing, ", ")),
		Scopes:  slices.Clone(q.scopes),
	}
}

// Middleware refuses what the policy does not allow, filters lists, and marks
// as private the lists and reads that depend on the caller. Put it after
// authentication; with none, every caller is anonymous.
func (a *Authorizer) Middleware(next http.Handler) http.Handler {
	wiring.MustBeMade(a != nil && a.book.Load() != nil, "mcpmw.NewAuthorizer")
	piece := results.Piece{Name: policyPiece, Log: a.log}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		if x.JudgedBy = policyPiece; x.Housekeeping {
			next.ServeHTTP(w, r)
			return
		}
		if x.ServesLists {
			exchange.Refuse(w, r, a.log, exchange.Misordered(policyPiece, "the catalog serves lists that the policy has not filtered: move it after the policy"))
			return
		}
		if r.Method != http.MethodPost {
			a.serveBodiless(w, r, next, piece)
			return
		}
		m, refusal := exchange.Read(w, r)
		if refusal != nil {
			exchange.Refuse(w, r, a.log, refusal)
			return
		}
		q := a.inquire(r, x)
		q.call = callOf(m)
		if err := q.message(m); err != nil || !q.met() {
			a.refuse(w, r, m, q.refusal(x, err))
			return
		}
		switch {
		case results.IsList(m.Method):
			results.Filter(w, r, next, piece, a.lister(r, x))
		case m.Method == message.MethodReadResource && (q.who != nil || q.asked):
			// Even under a public rule, a handler may tailor what a principal reads.
			next.ServeHTTP(results.Private(w, r, piece, false))
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// serveBodiless serves a request that has no message to judge, and sees to it
// that the handler cannot find one there either.
func (a *Authorizer) serveBodiless(w http.ResponseWriter, r *http.Request, next http.Handler, piece results.Piece) {
	switch r.Method {
	case http.MethodGet, http.MethodDelete, http.MethodHead, http.MethodOptions:
	default:
		exchange.Refuse(w, r, a.log, exchange.WrongMethod(w, policyPiece))
		return
	}
	r = r.Clone(r.Context())
	r.Body, r.ContentLength, r.TransferEncoding = http.NoBody, 0, nil
	r.Header.Del("Content-Length")
	r.Header.Del("Upgrade") // a WebSocket would carry messages past the policy
	if r.Method != http.MethodGet {
		next.ServeHTTP(w, r)
		return
	}
	// A stream can replay a list, or carry one whose POST has gone.
	results.Filter(w, r, next, piece, a.lister(r, exchange.From(r.Context())))
}

func (a *Authorizer) inquire(r *http.Request, x *exchange.Exchange) inquiry {
	q := inquiry{ctx: r.Context(), book: a.book.Load(), catalog: a.catalog, tasksBound: x.TasksBound, tasks: x.Tasks}
	if caller := x.Caller(); caller != nil {
		q.who = &caller.Principal
	}
	return q
}

// lister judges each list afresh, since a stream can outlast a policy.
func (a *Authorizer) lister(r *http.Request, x *exchange.Exchange) func() results.Keep {
	wantsSchemes := x.Challenge != nil && a.inResult != nil && a.inResult(r)
	return func() results.Keep {
		q := a.inquire(r, x)
		q.listing, q.verdicts = true, map[*rule]Verdict{}
		return func(item results.Item) ([]byte, error) {
			switch listed, err := q.listed(item); {
			case !listed:
				return nil, err
			case wantsSchemes && item.List == message.MethodListTools:
				return q.withSchemes(item, x.Challenge)
			}
			return item.JSON, nil
		}
	}
}
