package mcpmw

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/pattern"
	"github.com/mcpmount/mcpmount/internal/response"
	"github.com/mcpmount/mcpmount/internal/wiring"
	"github.com/mcpmount/mcpmount/reqctx"
)

// ObserverConfig configures an [Observer].
type ObserverConfig struct {
	// Report is told of each request as it ends. The default is [AuditLog] to
	// [slog.Default].
	//
	// It runs on the request's goroutine, so it must be quick and safe for
	// concurrent use. Its context has the request's values, reqctx's included, and
	// may be cancelled already.
	Report func(context.Context, Event)
	// Arguments lists, for each tool, the names of the arguments that go into
	// [Event.Arguments], on refused calls too. As in a [Policy], a key is an exact
	// name or a prefix that ends in "*", and the longest match applies. With none
	// listed, no argument is recorded. Nor is one of a request that is refused before
	// its body is read, as with a 401.
	Arguments map[string][]string
	// ClientAddr returns a request's address. The default is the connection's, so
	// an app behind a proxy must set it. [Budget], [Streams] and [Tasks] tell anonymous
	// callers apart by it too. It is called concurrently.
	ClientAddr func(*http.Request) netip.Addr
}

// An Observer reports what became of each request. It is safe for concurrent use.
type Observer struct {
	report     func(context.Context, Event)
	arguments  pattern.Names[[]string]
	clientAddr func(*http.Request) netip.Addr
}

// NewObserver checks cfg and returns its Observer.
func NewObserver(cfg ObserverConfig) (*Observer, error) {
	o := &Observer{report: cfg.Report, clientAddr: cfg.ClientAddr}
	if o.report == nil {
		o.report = AuditLog(nil)
	}
	f := faults.In("mcpmw: ObserverConfig")
	for _, tool := range slices.Sorted(maps.Keys(cfg.Arguments)) {
		field, names := fmt.Sprintf("Arguments[%q]", tool), slices.Compact(slices.Sorted(slices.Values(cfg.Arguments[tool])))
		err := cmp.Or(pattern.CheckKey(tool), o.arguments.Add(tool, names))
		f.AddIf(err != nil, field, "the key %w", err)
		for _, name := range names {
			f.AddIf(name == "" || name != strings.TrimSpace(name) || strings.Contains(name, "*"), field,
				"%q is not an argument's name; list each exactly, so that no secret is recorded by chance", name)
		}
	}
	if err := f.Err(); err != nil {
		return nil, err
	}
	return o, nil
}

// Observe returns the middleware of an [Observer] that has only a Report
// function. If report is nil, the middleware does nothing.
func Observe(report func(context.Context, Event)) func(http.Handler) http.Handler {
	if report == nil {
		return func(next http.Handler) http.Handler { return next }
	}
	return (&Observer{report: report}).Middleware
}

// Middleware reports each request once, as it ends. Put it first, so that it
// sees every refusal.
//
// It never reads a body, so it is safe in front of authentication. It learns a
// request's method and arguments from any later piece that does, such as [Timeout].
func (o *Observer) Middleware(next http.Handler) http.Handler {
	wiring.MustBeMade(o != nil && o.report != nil, "mcpmw.NewObserver")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		if o.clientAddr != nil {
			x.ClientAddr = o.clientAddr
		}
		seen := &observation{start: time.Now()}
		seen.tracker.Whole, seen.tracker.Listening = true, r.Method == http.MethodGet
		defer func() {
			e := seen.event(x, r)
			if !x.Local {
				e.ClientAddr = address.Or(x.ClientAddr)(r).Unmap()
			}
			if m := x.Message(); m != nil && m.Method == message.MethodCallTool {
				names, _ := o.arguments.Find(m.Name)
				e.Arguments = listedArguments(m.Arguments, names)
			}
			o.report(x.ForHook(r.Context()), e)
		}()
		next.ServeHTTP(seen.Wrap(w, seen), r)
		seen.returned = true
	})
}

// An observation watches one response.
type observation struct {
	response.Writer
	tracker response.Tracker
	start   time.Time
	sent    int64
	// returned is set once the handler has returned without a panic.
	returned bool
}

func (o *observation) OnHeader(status int) {
	o.tracker.Header(status, o.Header())
	o.Writer.OnHeader(status)
}

func (o *observation) OnWrite(p []byte) (int, error) {
	n, err := o.Writer.OnWrite(p)
	o.sent += int64(n)
	o.tracker.Body(p[:n])
	return n, err
}

func (o *observation) event(x *exchange.Exchange, r *http.Request) Event {
	e := Event{
		Start: o.start, Duration: time.Since(o.start),
		HTTPMethod: message.Clip(r.Method), Era: reqctx.EraSession,
		Tenant: x.TenantName(), Status: o.Status(), Code: o.tracker.Answer().Code,
		RequestBytes: r.ContentLength, ResponseBytes: o.sent,
		RequestID: message.Clip(x.RequestID()), attrs: x.Attrs(),
	}
	if o.returned {
		e.Status = cmp.Or(e.Status, http.StatusOK)
	}
	if message.IsStateless(r.Header) {
		e.Era = reqctx.EraStateless
	}
	if c := x.Caller(); c != nil {
		e.Issuer, e.Subject, e.ClientID = message.Clip(c.Issuer), message.Clip(c.Subject), message.Clip(c.ClientID)
	}
	if ws := x.Workspace(); ws != nil {
		e.WorkspaceRoot, e.WorkspaceID = message.Clip(ws.Root), message.Clip(ws.ID)
	}
	m := x.Message()
	if m != nil {
		e.Method, e.Name, e.RequestBytes = message.Clip(m.Method), message.Clip(m.Name), int64(m.Size)
	}
	if f := x.Refusal(); f != nil {
		e.Outcome, e.Piece, e.Reason = OutcomeRefused, f.Piece, f.Reason
	} else {
		e.Outcome = o.outcome(r, m)
	}
	return e
}

func (o *observation) outcome(r *http.Request, m *message.Message) Outcome {
	answer := o.tracker.Answer()
	wantsAnswer := r.Method == http.MethodPost && o.Status() != http.StatusAccepted
	if m != nil {
		wantsAnswer = m.Kind == message.KindRequest && m.Method != message.MethodListen
	}
	switch {
	case answer.InputRequired || answer.Code == message.CodeURLElicitation:
		return OutcomeInputRequired
	case answer.Error || o.Status() >= http.StatusBadRequest:
		return OutcomeProtocolError
	case answer.ToolError:
		return OutcomeToolError
	case answer.Task && (m == nil || !message.IsTaskMethod(m.Method)):
		return OutcomeTaskStarted
	case wantsAnswer && !answer.Begun && !o.tracker.Compressed(), !o.returned && o.Status() == 0:
		return OutcomeUnanswered
	}
	return OutcomeOK
}
