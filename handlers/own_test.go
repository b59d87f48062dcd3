package handlers_test

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/reqctx/reqctxtest"
)

func byHeader(r *http.Request) (reqctx.Principal, error) {
	return reqctx.Principal{Issuer: "test", Subject: r.Header.Get("X-User"), Scopes: strings.Fields(r.Header.Get("X-Scopes"))}, nil
}

func subjectIn(ctx context.Context) string {
	who, _ := reqctx.PrincipalFrom(ctx)
	return who.Subject
}

func TestAToolCallsASecondEndpointAtTheSamePath(t *testing.T) {
	events := make(chan mcpmw.Event, 2)
	cfg := handlers.EndpointConfig{URL: "http://localhost/mcp", Identify: byHeader, Observe: func(_ context.Context, e mcpmw.Event) { events <- e }}
	stateless := &gosdk.Options{Stateless: true, JSONResponse: true}
	second := testkit.NewServer()
	testkit.AddTool(second, "inner", func(ctx context.Context, _ *mcp.CallToolRequest) (string, error) {
		return fmt.Sprint(subjectIn(ctx), " ", auth.TokenInfoFromContext(ctx).Extra["sub"]), nil
	})
	inner, first := newEndpoint(t, gosdk.Handler(second, stateless), cfg), testkit.NewServer()
	testkit.AddTool(first, "outer", func(ctx context.Context, _ *mcp.CallToolRequest) (string, error) {
		reply := testkit.Serve(inner, testkit.NewRequest(http.MethodPost, testkit.Call("inner"), "X-User", "robot").WithContext(ctx))
		return fmt.Sprint(strings.Contains(reply.Body, `"robot robot"`), " as ", subjectIn(ctx)), nil
	})
	if got := testkit.Post(newEndpoint(t, gosdk.Handler(first, stateless), cfg), testkit.Call("outer"), "X-User", "ann").Body; !strings.Contains(got, "true as ann") {
		t.Errorf("got %s", got)
	}
	for _, want := range []string{"inner robot ok", "outer ann ok"} {
		if e := <-events; fmt.Sprint(e.Name, " ", e.Subject, " ", e.Outcome) != want {
			t.Errorf("got %+v, want %s", e, want)
		}
	}
}

func TestMiddlewareThatRewritesARequestKeepsItsExchange(t *testing.T) {
	var event mcpmw.Event
	ep := newEndpoint(t, new(testkit.Counter), handlers.EndpointConfig{
		URL: "http://localhost/mcp", Identify: byHeader, Policy: new(mcpmw.Policy), Observe: func(_ context.Context, e mcpmw.Event) { event = e },
		Middleware: []func(http.Handler) http.Handler{func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				r = r.Clone(r.Context())
				r.RequestURI = "/elsewhere"
				next.ServeHTTP(w, r)
			})
		}},
	})
	if testkit.Post(ep, testkit.Call("t"), "X-User", "ann").Want(t, 403); event.Piece != "policy" {
		t.Errorf("the refusal is not in the event: %+v", event)
	}
}

func TestOnlyTheHandlersContextGoesStaleWhenASessionOpens(t *testing.T) {
	for name, handler := range map[string]func(*mcp.Server) http.Handler{
		"gosdk": func(server *mcp.Server) http.Handler { return gosdk.Handler(server, nil) },
		"bare": func(server *mcp.Server) http.Handler {
			return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
		},
	} {
		t.Run(name, func(t *testing.T) {
			var kept []context.Context
			limited := func(next http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
					defer cancel()
					next.ServeHTTP(w, r.WithContext(ctx))
					kept = append(kept, ctx, context.WithoutCancel(ctx))
				})
			}
			log, logged := testkit.Log()
			ep := newEndpoint(t, handler(whoServer()), handlers.EndpointConfig{
				URL: "http://localhost/mcp", Identify: byHeader, Logger: log,
				Outer: []func(http.Handler) http.Handler{limited}, Middleware: []func(http.Handler) http.Handler{limited},
				Observe: func(ctx context.Context, _ mcpmw.Event) { kept = append(kept, context.WithoutCancel(ctx)) },
			})
			id := testkit.Post(ep, testkit.Initialize, "X-User", "ann").Want(t, 200).Header.Get("Mcp-Session-Id")
			for i, ctx := range kept {
				if subjectIn(ctx) != "ann" {
					t.Errorf("context %d of %d has lost the principal", i, len(kept))
				}
			}
			if strings.Contains(logged.String(), "ERROR") {
				t.Errorf("the log: %s", logged)
			}
			got := testkit.Post(ep, testkit.Call("who"), "X-User", "ann", "Mcp-Session-Id", id).Body
			if strings.Contains(got, "ann") != (name == "gosdk") {
				t.Errorf("the tool said %s", got)
			}
		})
	}
}

func TestAnObserveHookKeepsThePrincipalWithNoOtherPiece(t *testing.T) {
	var hook, handler context.Context
	observe := mcpmw.Observe(func(ctx context.Context, _ mcpmw.Event) { hook = context.WithoutCancel(ctx) })
	testkit.Post(testkit.Chain(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		handler = context.WithoutCancel(r.Context())
		w.Header().Set("Mcp-Session-Id", "new")
		w.WriteHeader(http.StatusOK)
	}), observe, mcpmw.Recover(testkit.Quiet), testkit.HeaderLogin()), testkit.Initialize, "X-User", "ann")
	if subjectIn(hook) != "ann" || subjectIn(handler) != "" {
		t.Errorf("the hook sees %q, and the context that the handler kept %q", subjectIn(hook), subjectIn(handler))
	}
}

func TestOuterMiddlewareAddsToTheEvent(t *testing.T) {
	var event mcpmw.Event
	issuer, trust := trusting()
	ep := newEndpoint(t, new(testkit.Counter), handlers.EndpointConfig{
		URL: "http://localhost/mcp", OAuth: trust, Observe: func(_ context.Context, e mcpmw.Event) { event = e },
		Outer: []func(http.Handler) http.Handler{func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				reqctx.AddAuditAttrs(r.Context(), slog.String("via", issuer.URL))
				next.ServeHTTP(w, r)
			})
		}},
	})
	if testkit.Post(ep, testkit.Call("t")).Want(t, 401); fmt.Sprint(event.Attrs(), event.RequestID) != "[via=https://login.example]7" {
		t.Errorf("got %+v with %v", event, event.Attrs())
	}
}

func TestAURLWithNoOneHostIsAFault(t *testing.T) {
	for _, url := range []string{"https://*.saas.example/mcp", "https://{customer}.saas.example/mcp", "https://$HOST/mcp", "https://.saas.example/mcp", "http://localhost:*/mcp"} {
		_, err := handlers.NewEndpoint(new(testkit.Counter), handlers.EndpointConfig{URL: url, InsecureNoAuth: true})
		_, proxyErr := handlers.NewProxy(handlers.ProxyConfig{URL: url})
		for _, err := range []error{err, proxyErr} {
			if err == nil || !strings.Contains(err.Error(), "URL: has a wildcard or a placeholder") {
				t.Errorf("%s: got %v", url, err)
			}
		}
	}
}

func TestAnEndpointThatWasNotMadeServesNothing(t *testing.T) {
	for _, ep := range []*handlers.Endpoint{nil, {}} {
		if err := ep.Mount(http.NewServeMux()); err == nil || !strings.Contains(err.Error(), "NewEndpoint") {
			t.Errorf("Mount: %v", err)
		}
		w := httptest.NewRecorder()
		if ep.ServeHTTP(w, testkit.NewRequest(http.MethodPost, testkit.Call("t"))); w.Code != 500 {
			t.Errorf("ServeHTTP: %d", w.Code)
		}
	}
}

func TestMiddlewareMayAskASecondEndpoint(t *testing.T) {
	type seen struct{ subject, workspace string }
	var inTool seen
	var events []mcpmw.Event
	observe := func(_ context.Context, e mcpmw.Event) { events = append(events, e) }
	second := newEndpoint(t, http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		workspace, _ := reqctx.WorkspaceFrom(r.Context())
		inTool = seen{subjectIn(r.Context()), workspace.ID}
	}), handlers.EndpointConfig{Observe: observe, Identify: func(r *http.Request) (reqctx.Principal, error) {
		if r.Header.Get("X-Second") == "" {
			return reqctx.Principal{}, reqctx.ErrUnauthenticated
		}
		r.Header.Set("X-User", r.Header.Get("X-Second"))
		return byHeader(r)
	}})
	first := newEndpoint(t, new(testkit.Counter), handlers.EndpointConfig{
		Identify: byHeader, Observe: observe,
		Middleware: []func(http.Handler) http.Handler{func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				clone, body := r.Clone(r.Context()), testkit.Call("inner")
				clone.Body, clone.ContentLength = io.NopCloser(strings.NewReader(body)), int64(len(body))
				testkit.Serve(second, clone)
				next.ServeHTTP(w, r)
			})
		}},
	})
	anns := reqctxtest.WithWorkspace(t.Context(), reqctx.Workspace{ID: "anns"})
	for user, want := range map[string]seen{"ann": {"ann", "anns"}, "bob": {"bob", ""}, "": {}} {
		inTool, events = seen{}, nil
		testkit.Serve(first, testkit.NewRequest("POST", testkit.Call("outer"), "X-User", "ann", "X-Second", user).WithContext(anns)).Want(t, 200)
		if inTool != want || len(events) != 2 || events[0].Subject != user || events[1].Name != "outer" || events[1].Reason != "" {
			t.Errorf("as %q: the tool saw %v, and the events are %+v", user, inTool, events)
		}
	}
}
