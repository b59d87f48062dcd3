package exchange

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"sync/atomic"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/message"
)

// An Exchange is what the pieces know about one request. The first piece
// makes it, in one allocation, and it is that request's context from then on.
//
// The plain fields are set on the way in and read by pieces further in. What
// an outer piece or a tool may read later sits behind methods, which are safe
// for concurrent use.
type Exchange struct {
	context.Context

	// Limit is the largest body that [Read] accepts; 0 means [DefaultLimit].
	Limit int64
	// Log is the logger of a piece further out, for pieces that have none.
	Log *slog.Logger
	// ClientAddr is the app's way to a request's address, if a piece further out has one.
	ClientAddr func(*http.Request) netip.Addr
	// TrustedHost is the Host that the host guard accepted, if it ran.
	TrustedHost string
	// Local marks a request from the stdio bridge, which has set the caller.
	Local bool
	// Challenge is set if the caller can sign in, or step up, through OAuth.
	Challenge *Challenge
	// SignIn returns what the oauth piece needs to call other services as the caller.
	// Only that package knows its type. It is nil unless the app has named such services.
	SignIn func() any
	// JudgedBy names a piece that has acted on who the caller is. From then on
	// the caller must not change.
	JudgedBy string
	// TasksBound is set once a piece has seen to it that the request reaches no
	// other caller's task. Tasks then gives the tool of each task that the request
	// names, by the task's id, where that is known.
	TasksBound bool
	Tasks      map[string]string
	// ServesLists is set by a piece that answers requests for lists itself, so that
	// no policy further in would see them.
	ServesLists bool
	// Housekeeping marks a request that a piece has made by itself, to look after
	// a caller's task. Neither the policy nor the sessions have a say in it.
	Housekeeping bool
	// Abort, if set, ends when calls must stop even though their request has
	// already ended.
	Abort context.Context
	// Unsent is left by a piece further in that bounds what callers leave unread, for
	// one further out that sends an answer only after the handler has returned.
	Unsent interface {
		Add(holder string, n int) *Refusal
		Remove(holder string, n int)
	}
	// ToolKind tells what a tool's annotations say of it. It is nil unless a catalog
	// further out provides it, as an endpoint's does for its Inner middleware.
	ToolKind func(ctx context.Context, tool string) (ToolKind, error)
	// StaleOnce limits the log line about a stale context to one for each piece.
	StaleOnce *sync.Once

	caller    atomic.Pointer[Caller]
	tenant    atomic.Pointer[Tenant]
	workspace atomic.Pointer[Workspace]
	message   atomic.Pointer[message.Message]
	refusal   atomic.Pointer[Refusal]
	refusedID atomic.Pointer[string] // the id that a refusal found in a body that was not read
	attrs     atomic.Pointer[[]slog.Attr]
	running   atomic.Pointer[context.Context]
	marked    atomic.Bool // ForHandler has been called

	inEndpoint bool
	identified bool // a piece has said who the caller is, if only that they are anonymous
	ownTenant  bool // the tenant was set for this request, and did not come with a tool's context
	request    http.Request
	body       pendingBody
	watch      sessionWatch
	outer      *Exchange // of the tool that made this request in-process, or nil
}

type exchangeKey struct{}

// Begin returns the request's Exchange, making it if this is the first piece,
// and the writer and request to carry on with.
//
// A tool may give its context to an in-process request of its own. That request
// gets another Exchange, which starts with the tool's caller, tenant and workspace.
func Begin(w http.ResponseWriter, r *http.Request) (http.ResponseWriter, *http.Request, *Exchange) {
	if x := Of(r); x != nil {
		return w, r, x
	}
	x := Derive(r.Context())
	x.request = *r.WithContext(x)
	x.request.Cancel = make(chan struct{}) //nolint:staticcheck // see Of
	if r.Method != http.MethodPost {
		LimitBodyWait(w, r)
		return w, &x.request, x
	}
	if m := Parsed(r); m != nil { // the app's own piece has read it
		x.message.Store(m)
	} else if r.Body != nil {
		x.body.source, x.request.Body = r.Body, &x.body
	}
	x.watch.sent = message.Header(r.Header, message.HeaderSession)
	return x.watch.Wrap(w, &x.watch), &x.request, x
}

// BeginEndpoint is [Begin] for a whole endpoint. A copy of a request that is in an
// endpoint already is a new request, such as middleware makes with Clone.
func BeginEndpoint(w http.ResponseWriter, r *http.Request) (http.ResponseWriter, *http.Request, *Exchange) {
	if x := Of(r); x != nil && x.inEndpoint {
		r = r.WithContext(r.Context())
		r.Cancel = nil //nolint:staticcheck // see Of
	}
	w, r, x := Begin(w, r)
	x.inEndpoint = true
	return w, r, x
}

// Of returns r's own Exchange, or nil if r has not been through [Begin].
//
// It knows the request by its Cancel channel, which a server has no use for and
// which is never closed. Every copy of a request keeps that field, however it is
// rewritten, and no new request has it.
func Of(r *http.Request) *Exchange {
	if x := From(r.Context()); x != nil && r.Cancel != nil && r.Cancel == x.request.Cancel { //nolint:staticcheck // see above
		return x
	}
	return nil
}

// Derive returns an Exchange that has no request yet, and has the caller, the
// tenant and the workspace that ctx has.
func Derive(ctx context.Context) *Exchange {
	x := &Exchange{Context: ctx, outer: Current(ctx)}
	if x.outer != nil {
		x.SignIn = x.outer.SignIn
		x.caller.Store(x.outer.Caller())
		x.tenant.Store(x.outer.Tenant())
		x.workspace.Store(x.outer.Workspace())
	}
	return x
}

// From returns the Exchange in ctx, or nil. It is for pieces; what a tool
// can call goes through [Current].
func From(ctx context.Context) *Exchange {
	x, direct := ctx.(*Exchange)
	if !direct {
		x, _ = ctx.Value(exchangeKey{}).(*Exchange)
	}
	return x
}

// Value implements [context.Context].
func (x *Exchange) Value(key any) any {
	switch key {
	case exchangeKey{}, markKey{}:
		return x
	case TokenInfoKey:
		return x.tokenInfo()
	}
	return x.Context.Value(key)
}

// OwnValue is [Exchange.Value] for this module's values alone. Unlike a
// router's, they stay good after the request has ended.
func (x *Exchange) OwnValue(key any) any {
	if key == (exchangeKey{}) || key == (markKey{}) {
		return x
	}
	return nil
}

// Logger returns own if it is set, else that of a piece further out, else the
// default logger.
func (x *Exchange) Logger(own *slog.Logger) *slog.Logger {
	switch {
	case own != nil:
		return own
	case x != nil && x.Log != nil:
		return x.Log
	}
	return slog.Default()
}

// Caller returns who is calling, or nil for an anonymous caller.
func (x *Exchange) Caller() *Caller { return x.caller.Load() }

// IsStranger reports whether the caller is anonymous where others can sign in.
func (x *Exchange) IsStranger() bool { return x.identified && x.Caller() == nil }

// Holder returns whom a limit counts r against: its caller, or the address of an
// anonymous one.
func (x *Exchange) Holder(r *http.Request) string {
	if c := x.Caller(); c != nil {
		return c.Key
	}
	return address.Group(address.Or(x.ClientAddr)(r), address.Subnet).String()
}

// SetCaller replaces the caller; nil means anonymous. It refuses if a piece
// has already acted on the earlier one, which no order of pieces makes safe.
func (x *Exchange) SetCaller(piece string, c *Caller) *Refusal {
	if x.JudgedBy != "" {
		return Misordered(piece, fmt.Sprintf("%s ran before the caller was known: move it after %s", x.JudgedBy, piece))
	}
	// A tenant or a workspace that came with a tool's context is only that tool's caller's.
	was := x.Caller()
	if x.outer != nil && !sameIdentity(was, c) {
		if !x.ownTenant {
			x.tenant.Store(nil)
		}
		if was != nil {
			x.workspace.CompareAndSwap(x.outer.Workspace(), nil)
		}
	}
	x.SignIn, x.identified = nil, true
	x.caller.Store(c.in(x.TenantName()))
	return nil
}

// Workspace returns the request's workspace, or nil.
func (x *Exchange) Workspace() *Workspace { return x.workspace.Load() }

// SetWorkspace sets the request's workspace, which must not change afterwards.
func (x *Exchange) SetWorkspace(ws *Workspace) { x.workspace.Store(ws) }

// Message returns the message if a piece has read it, else nil.
func (x *Exchange) Message() *message.Message { return x.message.Load() }

// Refusal returns why a piece turned the request down, or nil.
func (x *Exchange) Refusal() *Refusal { return x.refusal.Load() }

// SetRefusal records a refusal that cannot go through [Refuse] because the
// response has begun.
func (x *Exchange) SetRefusal(f *Refusal) { x.refusal.Store(f) }

// Outlive records that the call goes on after its request, until call ends.
// A session-era call does so when its client disconnects.
func (x *Exchange) Outlive(call context.Context) { x.running.Store(&call) }

// Running returns nil if the call ended with its request, and otherwise a
// context that ends with the call. A piece that holds something for a call
// asks after its handler has returned, and lets go in [context.AfterFunc].
func (x *Exchange) Running() context.Context {
	if call := x.running.Load(); call != nil {
		return *call
	}
	return nil
}
