package routers_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v4"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/reqctx"
)

func tenantsOnGin(ep *handlers.Endpoint) http.Handler {
	gin.SetMode(gin.TestMode)
	router := gin.New()
	for _, route := range ep.Routes() {
		path := strings.Replace(route.Path, "{tenant}", ":tenant", 1)
		router.Handle(route.Method, path, gin.WrapH(route.Handler))
	}
	return router
}

func tenantsOnEcho(ep *handlers.Endpoint) http.Handler {
	router := echo.New()
	for _, route := range ep.Routes() {
		path := strings.Replace(route.Path, "{tenant}", ":tenant", 1)
		router.Add(route.Method, path, echo.WrapHandler(route.Handler))
	}
	return router
}

func TestTenantsOnGinAndEcho(t *testing.T) {
	const metadata = "/.well-known/oauth-protected-resource"
	for name, mount := range map[string]func(*handlers.Endpoint) http.Handler{"gin": tenantsOnGin, "echo": tenantsOnEcho} {
		for place, at := range map[string]struct{ origin, path string }{
			"path": {"https://saas.example", "/t/{tenant}/mcp"},
			"host": {"https://{tenant}.saas.example", "/mcp"},
		} {
			t.Run(name+"/"+place, func(t *testing.T) {
				router := mount(newTenantsEndpoint(t, at.origin+at.path))
				for _, c := range []struct {
					method, url, tenant string
					status              int
					body                string
				}{
					{http.MethodPost, at.origin + at.path, "acme", http.StatusUnauthorized, ""},
					{http.MethodPost, at.origin + at.path + "/", "acme", http.StatusUnauthorized, ""},
					{http.MethodPost, at.origin + at.path, "nobody", http.StatusNotFound, "jsonrpc"},
					{http.MethodGet, at.origin + metadata + at.path, "acme", http.StatusOK, at.origin + at.path},
				} {
					fill := strings.NewReplacer("{tenant}", c.tenant).Replace
					w := httptest.NewRecorder()
					router.ServeHTTP(w, httptest.NewRequest(c.method, fill(c.url), nil))
					if body, _ := io.ReadAll(w.Body); w.Code != c.status || !strings.Contains(string(body), fill(c.body)) {
						t.Errorf("%s %s: got %d %s, want %d with %q", c.method, fill(c.url), w.Code, body, c.status, fill(c.body))
					}
				}
			})
		}
	}
}

// newTenantsEndpoint has one tenant, acme.
func newTenantsEndpoint(t *testing.T, url string) *handlers.Endpoint {
	t.Helper()
	ep, err := handlers.NewEndpoint(http.NotFoundHandler(), handlers.EndpointConfig{
		URL: url, OAuth: &oauth.Config{Issuer: "https://login.example"}, Logger: testkit.Quiet,
		Tenants: &reqctx.TenantsConfig{
			Lookup: func(_ context.Context, name string) (reqctx.Tenant, error) {
				if name != "acme" {
					return reqctx.Tenant{}, reqctx.ErrNoTenant
				}
				return reqctx.Tenant{}, nil
			},
			Member: func(context.Context, reqctx.Principal, reqctx.Tenant) (bool, error) { return true, nil },
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ep.Shutdown(context.Background()) })
	return ep
}
