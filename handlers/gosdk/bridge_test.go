package gosdk_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/reqctx"
)

type tagKey struct{}

// tag is an app's own middleware: it sets a value only if the header is there.
func tag(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if v := r.Header.Get("X-Tag"); v != "" {
			r = r.WithContext(context.WithValue(r.Context(), tagKey{}, v))
		}
		next.ServeHTTP(w, r)
	})
}

func seen(ctx context.Context) string {
	p, _ := reqctx.PrincipalFrom(ctx)
	return fmt.Sprint(p.Scopes, " ", ctx.Value(tagKey{}))
}

func reporter() *mcp.Server {
	server := testkit.NewServer()
	testkit.AddTool(server, "seen", func(ctx context.Context, _ *mcp.CallToolRequest) (string, error) { return seen(ctx), nil })
	server.AddPrompt(&mcp.Prompt{Name: "seen"}, func(ctx context.Context, _ *mcp.GetPromptRequest) (*mcp.GetPromptResult, error) {
		return &mcp.GetPromptResult{Description: seen(ctx)}, nil
	})
	server.AddResource(&mcp.Resource{Name: "seen", URI: "test://seen"}, func(ctx context.Context, _ *mcp.ReadResourceRequest) (*mcp.ReadResourceResult, error) {
		return &mcp.ReadResourceResult{Contents: []*mcp.ResourceContents{{Text: seen(ctx)}}}, nil
	})
	return server
}

func ownHandler(server *mcp.Server) http.Handler {
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
}

func TestEachCallSeesItsOwnRequest(t *testing.T) {
	check := func(t *testing.T, era string, h http.Handler) {
		url := testkit.Listen(t, testkit.Chain(h, tag, testkit.HeaderLogin()))
		session := testkit.Connect(t, url, era, testkit.Sending(nil, "X-User", "ann", "X-Scopes", "first", "X-Tag", "first"), nil)
		var wg sync.WaitGroup
		for i := range 30 {
			wg.Go(func() {
				own := fmt.Sprint("n", i)
				ctx := testkit.WithHeader(t.Context(), "X-Scopes", own, "X-Tag", own)
				tool, err1 := session.CallTool(ctx, &mcp.CallToolParams{Name: "seen"})
				prompt, err2 := session.GetPrompt(ctx, &mcp.GetPromptParams{Name: "seen"})
				resource, err3 := session.ReadResource(ctx, &mcp.ReadResourceParams{URI: "test://seen"})
				if err1 != nil || err2 != nil || err3 != nil {
					t.Error(err1, err2, err3)
					return
				}
				for _, got := range []string{testkit.Text(tool), prompt.Description, resource.Contents[0].Text} {
					if want := "[" + own + "] " + own; got != want {
						t.Errorf("saw %q, want %q", got, want)
					}
				}
			})
		}
		wg.Wait()
		if got := testkit.MustCall(testkit.WithHeader(t.Context(), "X-Tag", ""), t, session, "seen", nil); got != "[first] <nil>" {
			t.Errorf("a value of the first request showed through: %q", got)
		}
	}
	testkit.Eras(t, func(t *testing.T, era string) { check(t, era, gosdk.Handler(reporter(), nil)) })
	t.Run("no sessions", func(t *testing.T) {
		check(t, testkit.SessionEra, gosdk.Handler(reporter(), &gosdk.Options{Stateless: true}))
	})
	t.Run("bridged twice by hand", func(t *testing.T) {
		server := reporter()
		gosdk.Bridge(server)
		gosdk.Bridge(server)
		check(t, testkit.SessionEra, gosdk.Carry(gosdk.Carry(ownHandler(server))))
	})
}

func TestWithoutTheBridgeAToolSeesNothing(t *testing.T) {
	log, logged := testkit.Log()
	withLog := func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w, r, x := exchange.Begin(w, r)
			x.Log = log
			next.ServeHTTP(w, r)
		})
	}
	url := testkit.Listen(t, testkit.Chain(ownHandler(reporter()), withLog, testkit.HeaderLogin()))
	session := testkit.Connect(t, url, testkit.SessionEra, testkit.Sending(nil, "X-User", "ann", "X-Scopes", "admin"), nil)
	for range 3 {
		if got := testkit.MustCall(testkit.WithHeader(t.Context(), "X-Scopes", "read"), t, session, "seen", nil); got != "[] <nil>" {
			t.Fatalf("the tool saw %q", got)
		}
	}
	if n := strings.Count(logged.String(), "gosdk.Handler"); n != 1 {
		t.Errorf("the fix was logged %d times:\n%s", n, logged)
	}
}

func TestTokenInfo(t *testing.T) {
	server := testkit.NewServer()
	testkit.AddTool(server, "info", func(ctx context.Context, req *mcp.CallToolRequest) (string, error) {
		info := req.Extra.TokenInfo
		if info != auth.TokenInfoFromContext(ctx) {
			return "the two sources differ", nil
		}
		if info == nil {
			return "none", nil
		}
		return fmt.Sprint(info.Scopes, info.Extra), nil
	})
	url := testkit.Listen(t, testkit.HeaderLogin()(gosdk.Handler(server, nil)))
	testkit.Eras(t, func(t *testing.T, era string) {
		session := testkit.Connect(t, url, era, testkit.Sending(nil), nil)
		if got := testkit.MustCall(t.Context(), t, session, "info", nil); got != "none" {
			t.Errorf("an anonymous caller has %q", got)
		}
		ctx := testkit.WithHeader(t.Context(), "X-User", "ann", "X-Scopes", "read")
		if got := testkit.MustCall(ctx, t, session, "info", nil); got != "[read] map[client_id: iss:test sub:ann]" {
			t.Errorf("got %q", got)
		}
	})
}

// A slowTool runs until it is released or cancelled.
type slowTool struct {
	started, release chan struct{}
	ctx              context.Context
}

func newSlowTool(server *mcp.Server) *slowTool {
	s := &slowTool{started: make(chan struct{}), release: make(chan struct{})}
	testkit.AddTool(server, "slow", func(ctx context.Context, _ *mcp.CallToolRequest) (string, error) {
		s.ctx = ctx
		close(s.started)
		select {
		case <-s.release:
		case <-ctx.Done():
		}
		return "", nil
	})
	return s
}

// callAndDisconnect calls the tool, and drops the connection once it runs.
func (s *slowTool) callAndDisconnect(t *testing.T, h http.Handler, path, era string) {
	t.Helper()
	request := func(body string, header ...string) *http.Request {
		r := testkit.NewRequest(http.MethodPost, body, append(header, "X-User", "ann")...)
		r.URL.Path = path
		return r
	}
	call := request(testkit.RPC("tools/call", `{"name":"slow","_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}`),
		"Mcp-Protocol-Version", era, "Mcp-Method", "tools/call", "Mcp-Name", "slow")
	if era == testkit.SessionEra {
		id := testkit.Serve(h, request(testkit.Initialize)).Want(t, 200).Header.Get("Mcp-Session-Id")
		call = request(testkit.Call("slow"), "Mcp-Session-Id", id)
		t.Cleanup(func() {
			end := request("", "Mcp-Session-Id", id)
			end.Method = http.MethodDelete
			testkit.Serve(h, end).Want(t, http.StatusNoContent)
		})
	}
	ctx, disconnect := context.WithCancel(t.Context())
	go testkit.Serve(h, call.WithContext(ctx))
	<-s.started
	synctest.Wait()
	disconnect()
	synctest.Wait()
}

func TestADisconnectCancelsOnlyInTheStatelessEra(t *testing.T) {
	testkit.Eras(t, func(t *testing.T, era string) {
		synctest.Test(t, func(t *testing.T) {
			server := testkit.NewServer()
			tool := newSlowTool(server)
			defer close(tool.release)
			tool.callAndDisconnect(t, gosdk.Handler(server, nil), "/mcp", era)
			if cancelled := tool.ctx.Err() != nil; cancelled != (era == testkit.StatelessEra) {
				t.Errorf("cancelled: %v", cancelled)
			}
		})
	})
}

func TestAToolThatOutlivesItsRequest(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := testkit.NewServer()
		tool := newSlowTool(server)
		var running context.Context
		limit := func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
				defer cancel()
				next.ServeHTTP(w, r.WithContext(ctx))
				running = exchange.From(ctx).Running()
			})
		}
		router := chi.NewRouter()
		router.With(testkit.HeaderLogin(), limit).Handle("/t/{tenant}/mcp", gosdk.Handler(server, nil))
		tool.callAndDisconnect(t, router, "/t/acme/mcp", testkit.SessionEra)

		if p, _ := reqctx.PrincipalFrom(tool.ctx); p.Subject != "ann" {
			t.Errorf("the principal is %+v", p)
		}
		if chi.RouteContext(tool.ctx) != nil {
			t.Error("the tool can still reach chi's pooled route context")
		}
		if running == nil || running.Err() != nil {
			t.Fatal("pieces are not told that the call still runs")
		}
		time.Sleep(time.Minute)
		synctest.Wait()
		if tool.ctx.Err() == nil || running.Err() == nil {
			t.Errorf("after the request's deadline: tool %v, call %v", tool.ctx.Err(), running.Err())
		}
	})
}

func TestURLParametersAreTheCallersOwn(t *testing.T) {
	server := testkit.NewServer()
	testkit.AddTool(server, "tenant", func(ctx context.Context, _ *mcp.CallToolRequest) (string, error) {
		return chi.URLParamFromCtx(ctx, "tenant"), nil
	})
	router := chi.NewRouter()
	router.Handle("/t/{tenant}/mcp", gosdk.Handler(server, nil))
	url := testkit.Listen(t, router)
	sessions := map[string]*mcp.ClientSession{}
	for _, tenant := range []string{"acme", "globex"} {
		sessions[tenant] = testkit.Connect(t, url+"/t/"+tenant+"/mcp", testkit.SessionEra, nil, nil)
	}
	for range 15 {
		for tenant, session := range sessions {
			if got := testkit.MustCall(t.Context(), t, session, "tenant", nil); got != tenant {
				t.Fatalf("%s's tool saw %q", tenant, got)
			}
		}
	}
}

func TestKeptValuesOutliveTheRequest(t *testing.T) {
	type otherKey struct{}
	opts := gosdk.Options{
		Keep: func(kept, request context.Context) context.Context {
			return context.WithValue(kept, localeKey{}, request.Value(localeKey{}))
		},
	}
	for name, handler := range map[string]func(*mcp.Server) http.Handler{
		"Handler": func(server *mcp.Server) http.Handler { return gosdk.Handler(server, &opts) },
		"by hand": func(server *mcp.Server) http.Handler { gosdk.Bridge(server); return opts.Carry(ownHandler(server)) },
	} {
		synctest.Test(t, func(t *testing.T) {
			server, requests := testkit.NewServer(), 0
			tool := newSlowTool(server)
			defer close(tool.release)
			h := handler(server)
			tool.callAndDisconnect(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				requests++
				h.ServeHTTP(w, r.WithContext(context.WithValue(context.WithValue(r.Context(), localeKey{}, requests), otherKey{}, "other")))
			}), "/mcp", testkit.SessionEra)
			if locale, other := tool.ctx.Value(localeKey{}), tool.ctx.Value(otherKey{}); locale != 2 || other != nil {
				t.Errorf("%s: the tool has the locale %v and the other value %v", name, locale, other)
			}
		})
	}
}

type localeKey struct{}
