package sessions_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/sessions"
)

func bare(server *mcp.Server) http.Handler {
	return mcp.NewStreamableHTTPHandler(func(*http.Request) *mcp.Server { return server }, nil)
}

func TestSessionsAreFreedInsideAnyHandler(t *testing.T) {
	ownAuth := auth.RequireBearerToken(func(context.Context, string, *http.Request) (*auth.TokenInfo, error) {
		return &auth.TokenInfo{UserID: "ann", Expiration: time.Now().Add(time.Hour)}, nil
	}, nil)
	for name, build := range map[string]func(*testing.T, http.Handler, testkit.Middleware) http.Handler{
		"go-sdk with no bridge": func(_ *testing.T, h http.Handler, piece testkit.Middleware) http.Handler {
			return testkit.Chain(h, testkit.HeaderLogin(), piece)
		},
		"go-sdk's own authentication": func(_ *testing.T, h http.Handler, piece testkit.Middleware) http.Handler {
			return testkit.Chain(h, ownAuth, piece)
		},
		"a reverse proxy": func(t *testing.T, h http.Handler, piece testkit.Middleware) http.Handler {
			upstream, _ := url.Parse(testkit.Listen(t, h))
			return piece(httputil.NewSingleHostReverseProxy(upstream))
		},
		"chi's Use": func(_ *testing.T, h http.Handler, piece testkit.Middleware) http.Handler {
			router := chi.NewRouter()
			router.Use(piece)
			router.Handle("/mcp", h)
			return router
		},
		"chi's With in front of a mounted router": func(_ *testing.T, h http.Handler, piece testkit.Middleware) http.Handler {
			router, mounted := chi.NewRouter(), chi.NewRouter()
			mounted.Handle("/mcp", h)
			router.With(piece).Mount("/", mounted)
			return router
		},
		"chi's Use in a sub-router": func(_ *testing.T, h http.Handler, piece testkit.Middleware) http.Handler {
			router := chi.NewRouter()
			router.Route("/mcp", func(r chi.Router) {
				r.Use(piece)
				r.Post("/", func(w http.ResponseWriter, r *http.Request) {
					if r.Method == http.MethodPost {
						h.ServeHTTP(w, r)
					}
				})
				r.Delete("/", h.ServeHTTP)
			})
			return router
		},
	} {
		t.Run(name, func(t *testing.T) {
			log, logged := testkit.Log()
			server, m := testkit.NewServer(), newManager(t, sessions.Config{Logger: log})
			open(t, build(t, bare(server), m.Middleware), "ann", "Authorization", "Bearer token")
			if inHandler(server) != 1 {
				t.Fatal("the handler has no session")
			}
			if err := m.Shutdown(t.Context()); err != nil || inHandler(server) != 0 || logged.String() != "" {
				t.Errorf("%v; %d in the handler; the log: %s", err, inHandler(server), logged)
			}
		})
	}
}

func TestAnEndpointFreesItsSessionsAsItShutsDown(t *testing.T) {
	log, logged := testkit.Log()
	server := testkit.NewServer()
	ep, err := handlers.NewEndpoint(gosdk.Handler(server, nil), handlers.EndpointConfig{
		URL: "https://shop.example/mcp", Logger: log,
		Identify: func(*http.Request) (reqctx.Principal, error) { return reqctx.Principal{Subject: "ann"}, nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	// A public Host on a loopback socket, as behind a local proxy.
	testkit.Connect(t, testkit.Listen(t, ep), testkit.SessionEra, testkit.Sending(nil, "Host", "shop.example"), nil)
	if err := ep.Shutdown(t.Context()); err != nil || inHandler(server) != 0 {
		t.Errorf("%v; %d in the handler; the log: %s", err, inHandler(server), logged)
	}
}

func TestTheDeleteHasItsOwnSessionsRouteAndNoCredentials(t *testing.T) {
	for name, mount := range map[string]func(http.Handler) http.Handler{
		"chi": func(h http.Handler) http.Handler {
			router := chi.NewRouter()
			router.Handle("/t/{tenant}/mcp", h)
			return router
		},
		"ServeMux": func(h http.Handler) http.Handler {
			mux := http.NewServeMux()
			mux.Handle("/t/{tenant}/mcp", h)
			return mux
		},
	} {
		var mu sync.Mutex
		var got, want []string
		m := newManager(t, sessions.Config{})
		h := mount(m.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			seen := fmt.Sprint(r.Host, r.URL.Path, r.PathValue("tenant"), chi.URLParam(r, "tenant"))
			mu.Lock()
			defer mu.Unlock()
			if r.Method == http.MethodDelete {
				got = append(got, seen+r.Header.Get(idHeader)+r.Header.Get("Cookie"))
				return
			}
			w.Header().Set(idHeader, "id-"+r.PathValue("tenant"))
			want = append(want, seen+w.Header().Get(idHeader))
		})))
		for i := range 5 {
			r := httptest.NewRequest(http.MethodPost, fmt.Sprintf("http://shop%d.example/t/tenant%[1]d/mcp", i), strings.NewReader(testkit.Initialize))
			r.Header.Set("Cookie", "secret")
			testkit.Serve(h, r).Want(t, 200)
		}
		err := m.Shutdown(t.Context())
		if slices.Sort(got); err != nil || !slices.Equal(got, want) {
			t.Errorf("%s: %v\ngot  %q\nwant %q", name, err, got, want)
		}
	}
}

func TestTheHandlersAnswerDecidesWhetherASessionGoesOn(t *testing.T) {
	response := `{"jsonrpc":"2.0","id":1,"result":{}}`
	for _, c := range []struct {
		method, body string
		status, left int
	}{
		{http.MethodDelete, "", 405, 1},
		{http.MethodDelete, "", 404, 0},
		{http.MethodPost, ping, 404, 0},
		{http.MethodPost, ping, 500, 1},
		{http.MethodPost, response, 404, 1},
		{http.MethodGet, "", 404, 1},
	} {
		m := newManager(t, sessions.Config{})
		ann := open(t, m.Middleware(new(gullible)), "")
		answering := m.Middleware(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(c.status) }))
		if ann.at(answering).send(c.method, c.body).Want(t, c.status); m.Count() != c.left {
			t.Errorf("%+v: %d sessions are left", c, m.Count())
		}
	}
}

func TestA404FromARouterLeavesNoUncountedSession(t *testing.T) {
	server, m, mux := testkit.NewServer(), newManager(t, sessions.Config{}), http.NewServeMux()
	mux.Handle("/mcp", bare(server))
	ann := open(t, m.Middleware(mux), "")
	r := ann.request(http.MethodPost, ping)
	r.URL.Path = "/mcp/"
	testkit.Serve(ann.h, r).Want(t, 404)
	if err := m.Shutdown(t.Context()); err != nil || inHandler(server) != 0 {
		t.Errorf("%v; %d in the handler", err, inHandler(server))
	}
}

func TestAHandlerThatCannotFreeIsLogged(t *testing.T) {
	log, logged := testkit.Log()
	m, opener := newManager(t, sessions.Config{Logger: log}), new(gullible)
	h := m.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch r.Header.Get(idHeader) {
		case "":
			opener.ServeHTTP(w, r)
		case "session-1":
			panic("a broken handler")
		default:
			w.WriteHeader(http.StatusUnauthorized)
		}
	}))
	for range 3 {
		open(t, h, "")
	}
	err := m.Shutdown(t.Context())
	if text := logged.String(); err != nil || !strings.Contains(text, "a broken handler") || strings.Count(text, "status=401") != 1 {
		t.Errorf("%v; the log: %s", err, text)
	}
}
