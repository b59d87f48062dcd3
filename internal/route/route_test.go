package route_test

import (
	"errors"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/go-chi/chi/v5"

	"github.com/mcpmount/mcpmount/internal/route"
	"github.com/mcpmount/mcpmount/internal/testkit"
)

type router interface {
	route.Router
	http.Handler
}

func says(text string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, text) }
}

// routers runs test on each router, which has an app's catch-all page.
func routers(t *testing.T, test func(*testing.T, router)) {
	t.Run("chi", func(t *testing.T) {
		r := chi.NewRouter()
		r.Get("/*", says("page"))
		test(t, r)
	})
	t.Run("ServeMux", func(t *testing.T) {
		mux := http.NewServeMux()
		mux.Handle("GET /", says("page"))
		test(t, mux)
	})
}

func TestMountServesExactlyThePathWithOrWithoutASlash(t *testing.T) {
	for path, urls := range map[string][]string{
		"/mcp":      {"/mcp", "/mcp/"},
		"/api/mcp/": {"/api/mcp", "/api/mcp/"},
		"/店":        {"/%E5%BA%97", "/%E5%BA%97/"},
		"":          {"/"},
	} {
		routers(t, func(t *testing.T, r router) {
			if err := route.Mount(r, path, says("mcp")); err != nil {
				t.Fatal(err)
			}
			for _, url := range urls {
				for _, method := range []string{http.MethodGet, http.MethodPost, http.MethodDelete, http.MethodOptions} {
					if got := testkit.Serve(r, httptest.NewRequest(method, url, nil)); got.Body != "mcp" {
						t.Errorf("%s %s: %d %q", method, url, got.Status, got.Body)
					}
				}
			}
			below := urls[len(urls)-1] + "more"
			if got := testkit.Serve(r, httptest.NewRequest(http.MethodGet, below, nil)); got.Body != "page" {
				t.Errorf("GET %s: %q, want the app's page", below, got.Body)
			}
		})
	}
}

func TestMountLeavesATakenPathAlone(t *testing.T) {
	routers(t, func(t *testing.T, r router) {
		if err := route.Mount(r, "/mcp", says("first")); err != nil {
			t.Fatal(err)
		}
		if err := route.Mount(r, "/mcp/", says("second")); !errors.Is(err, route.ErrTaken) {
			t.Errorf("got %v, want ErrTaken", err)
		}
		if got := testkit.Post(r, "").Body; got != "first" {
			t.Errorf("the path serves %q", got)
		}
	})
}

func TestMountRefusesWhatARouterWouldMisread(t *testing.T) {
	for path, words := range map[string]string{"/t/{id}": "pattern", "/mcp/*": "pattern", "/my mcp": "space", "/a//b": "empty", "/a/../b": "dot"} {
		if err := route.Mount(http.NewServeMux(), path, says("")); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%s: got %v, want %q", path, err, words)
		}
	}
}
