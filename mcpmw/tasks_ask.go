package mcpmw

import (
	"bytes"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"runtime/debug"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/response"
)

// askTimeout is how long the handler has to answer a request of our own.
const askTimeout = 5 * time.Second

// A wayToTask is what it takes to ask the handler about a task in its owner's
// name, once the call that started it has ended. It holds no context or credentials.
type wayToTask struct {
	next             http.Handler
	host, path       string
	session, version string
	caller           *exchange.Caller
	tenant           *exchange.Tenant
	workspace        *exchange.Workspace
	trustedHost      string
	local            bool
	log              *slog.Logger
}

func newWayToTask(r *http.Request, x *exchange.Exchange, next http.Handler, log *slog.Logger) *wayToTask {
	return &wayToTask{
		next: next, host: message.Clip(r.Host), path: message.Clip(r.URL.Path),
		session: message.Clip(message.Header(r.Header, message.HeaderSession)), version: message.Clip(message.Header(r.Header, message.HeaderVersion)),
		caller: x.Caller(), tenant: x.Tenant(), workspace: x.Workspace(), trustedHost: x.TrustedHost, local: x.Local, log: log,
	}
}

// endOneFinished asks the handler about a caller's open tasks until it finds one
// that has ended, and reports whether it did. A client need not ask by itself.
func (t *Tasks) endOneFinished(ctx context.Context, holder string) bool {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	for start := time.Now(); ctx.Err() == nil; {
		k, way, id := t.table.nextToAsk(holder, start)
		if k == nil {
			break
		}
		// The handler answers with invalid params for a task that it no longer has.
		if answer := way.ask(ctx, message.MethodGetTask, id); answer.TaskEnded || answer.Code == message.CodeInvalidParams {
			t.table.end(k)
			return true
		}
	}
	return false
}

// cancel stops a task that has run out of time, or that its caller had no room for.
func (w *wayToTask) cancel(ctx context.Context, id string) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	if state := w.ask(ctx, message.MethodGetTask, id); state.TaskEnded || state.Code == message.CodeInvalidParams {
		return
	}
	if answer := w.ask(ctx, message.MethodCancelTask, id); answer.Begun && !answer.Error {
		w.log.InfoContext(ctx, "mcpmount: a task was cancelled, since it was over TasksConfig's Timeout or MaxOpen, or had no owner")
	} else {
		w.log.WarnContext(ctx, "mcpmount: the handler did not cancel a task that is over a limit, so it may still run", slog.Int("code", answer.Code))
	}
}

// ask sends the handler a request about one task. It ends with lifetime, but sees
// none of its values, which may be another request's.
func (w *wayToTask) ask(lifetime context.Context, method, id string) response.Answer {
	defer func() { // a timer's goroutine has no server to recover it
		if p := recover(); p != nil && !isAbort(p) {
			w.log.Error("mcpmount: the handler panicked", slog.String("method", method), slog.String("cause", fmt.Sprint(p)), slog.String("stack", string(debug.Stack())))
		}
	}()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	defer context.AfterFunc(lifetime, cancel)()

	header := http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	if w.version != "" {
		header.Set(message.HeaderVersion, w.version)
	}
	body := fmt.Appendf(nil, `{"jsonrpc":"2.0","id":"mcpmount-%s","method":%q,"params":{"taskId":`, rand.Text(), method)
	body, _ = jsontext.AppendQuote(body, id) // the scanner has checked its UTF-8
	if message.IsStateless(header) {
		header.Set(message.HeaderMethod, method)
		header.Set(message.HeaderName, message.HeaderValue(id))
		body, _ = jsontext.AppendQuote(append(body, `,"_meta":{"io.modelcontextprotocol/protocolVersion":`...), w.version)
		body = append(body, `,"io.modelcontextprotocol/clientCapabilities":{"extensions":{"io.modelcontextprotocol/tasks":{}}}}`...)
	} else if w.session != "" {
		header.Set(message.HeaderSession, w.session)
	}
	r, _ := http.NewRequestWithContext(ctx, http.MethodPost, "/", bytes.NewReader(append(body, "}}"...))) // the method and the URL are valid
	r.URL, r.Host, r.Header = &url.URL{Path: w.path}, w.host, header

	answer := new(response.Discard)
	out, r, x := exchange.Begin(answer, r)
	x.Housekeeping, x.Local, x.TrustedHost, x.Log = true, w.local, w.trustedHost, w.log
	x.SetTenant(w.tenant)
	x.SetCaller(tasksPiece, w.caller) // it refuses only after a piece has acted
	x.SetWorkspace(w.workspace)
	w.next.ServeHTTP(out, r)
	_, got := answer.Result()
	return got
}
