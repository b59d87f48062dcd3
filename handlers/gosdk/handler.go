package gosdk

import (
	"context"
	"log/slog"
	"net/http"
	"runtime"
	"sync"
	"weak"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
)

// Options adjusts [Handler]. The zero value is ready to use.
type Options struct {
	// Stateless keeps no sessions, so that any replica can serve any request.
	// Session-era clients still connect, but get no elicitation, sampling or
	// change notifications.
	Stateless bool
	// JSONResponse answers calls with one JSON document in place of a stream,
	// which leaves no room for progress.
	JSONResponse bool
	// EventStore lets session-era clients resume a broken stream.
	EventStore mcp.EventStore
	// Keep copies the app's own context values, such as a locale, that a tool must
	// not lose. A session-era tool runs on when its client disconnects, and from
	// then on its context has only what reqctx reports and what Keep has copied:
	//
	//	Keep: func(kept, request context.Context) context.Context {
	//		return context.WithValue(kept, localeKey{}, request.Value(localeKey{}))
	//	},
	//
	// Every other value turns to nil, because routers give theirs to the next
	// request. For that reason, never keep a router's state, such as a chi.Context.
	// Derive the result from kept, never from request. Keep is called for each
	// request, concurrently.
	Keep func(kept, request context.Context) context.Context
	// OnError turns a handler's error or panic into the text that the model
	// reads. If it is nil or returns "", an error keeps its own text and a panic
	// gets a fixed one. It is not asked about a [*jsonrpc.Error], which a
	// handler returns on purpose, nor about arguments that fail the tool's
	// schema, which the model needs to read. It is called concurrently.
	OnError func(context.Context, Failure) string
	// Logger is told of panics. The default is the endpoint's, or [slog.Default].
	Logger *slog.Logger
}

// Handler serves server to clients of both eras at one URL. opts may be nil.
// It calls [Bridge], so add the server's own receiving middleware first.
//
// A tool that outlives its request loses the app's own context values, unless
// [Options.Keep] names them.
//
// A client that accepts only JSON gets JSON, and so no progress.
//
// The body limit is that of mcpmw.MaxBytes in front, or else 4 MiB. Sessions
// last until a client ends them, which few do: put the sessions package in
// front, as handlers.NewEndpoint does.
func Handler(server *mcp.Server, opts *Options) http.Handler {
	Bridge(server)
	return serve(func(*http.Request) *mcp.Server { return server }, opts)
}

// HandlerFor is [Handler] for an app with several servers, such as one for each plan.
// pick chooses one for each stateless request, and for a session when it opens. It
// finds the tenant and the caller in ctx, and is called concurrently. It may return
// a server that it has just made, or nil to have the request refused with 400.
//
// A session keeps its server when pick changes its mind, and mcpmw's catalog asks for a
// tenant's current one, with no caller. So a tool's name must have the same annotations
// on every server that one tenant can get.
func HandlerFor(pick func(ctx context.Context) *mcp.Server, opts *Options) http.Handler {
	var bridged sync.Map // of weak.Pointer[mcp.Server] to *sync.Once, so that a server can still be freed
	return serve(func(r *http.Request) *mcp.Server {
		server := pick(r.Context())
		if server == nil {
			return nil
		}
		key := weak.Make(server)
		once, known := bridged.Load(key)
		if !known {
			if once, known = bridged.LoadOrStore(key, new(sync.Once)); !known {
				runtime.AddCleanup(server, func(key weak.Pointer[mcp.Server]) { bridged.Delete(key) }, key)
			}
		}
		bridge, _ := once.(*sync.Once)
		bridge.Do(func() { Bridge(server) })
		return server
	}, opts)
}

func serve(pick func(*http.Request) *mcp.Server, opts *Options) http.Handler {
	var o Options
	if opts != nil {
		o = *opts
	}
	transport := func(stateless bool) http.Handler {
		return mcp.NewStreamableHTTPHandler(pick, &mcp.StreamableHTTPOptions{
			Stateless:           stateless,
			JSONResponse:        o.JSONResponse,
			EventStore:          o.EventStore,
			MaxRequestBodyBytes: -1, // applied below, where the request's own limit is known
		})
	}
	stateless, sessionEra := transport(true), transport(o.Stateless)
	return o.Carry(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Body != nil && exchange.Parsed(r) == nil {
			r.Body = http.MaxBytesReader(w, r.Body, exchange.From(r.Context()).BodyLimit())
		}
		if message.IsStateless(r.Header) {
			serveAsAccepted(stateless, w, r, o.Logger)
		} else {
			serveAsAccepted(sessionEra, w, r, o.Logger)
		}
	}))
}
