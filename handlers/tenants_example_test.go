package handlers_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"slices"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/reqctx"
)

func ExampleNewEndpoint_tenants() {
	const issuer = "https://login.saas.example"
	customers := map[string]struct {
		plan  string
		users []string
	}{"acme": {"pro", []string{"ann"}}}
	freeServer := mcp.NewServer(&mcp.Implementation{Name: "saas", Version: "1.0.0"}, nil)
	proServer := mcp.NewServer(&mcp.Implementation{Name: "saas pro", Version: "1.0.0"}, nil)

	h := gosdk.HandlerFor(func(ctx context.Context) *mcp.Server {
		if tenant, _ := reqctx.TenantFrom(ctx); tenant.Values["plan"] == "pro" {
			return proServer
		}
		return freeServer
	}, nil)

	tenants := &reqctx.TenantsConfig{
		Lookup: func(_ context.Context, name string) (reqctx.Tenant, error) {
			customer, ok := customers[name] // your database
			if !ok {
				return reqctx.Tenant{}, reqctx.ErrNoTenant
			}
			return reqctx.Tenant{Values: map[string]string{"plan": customer.plan}}, nil
		},
		Member: func(_ context.Context, who reqctx.Principal, t reqctx.Tenant) (bool, error) {
			return who.Issuer == issuer && slices.Contains(customers[t.Name].users, who.Subject), nil
		},
	}
	ep, err := handlers.NewEndpoint(h, handlers.EndpointConfig{
		URL:     "https://saas.example/t/{tenant}/mcp", // or https://{tenant}.saas.example/mcp
		Tenants: tenants,
		OAuth:   &oauth.Config{Issuer: issuer},
	})
	if err != nil {
		log.Fatal(err)
	}
	router := http.NewServeMux()
	if err := ep.Mount(router); err != nil {
		log.Fatal(err)
	}
	defer ep.Shutdown(context.Background())

	for _, tenant := range []string{"acme", "nobody"} {
		w := httptest.NewRecorder()
		router.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "https://saas.example/t/"+tenant+"/mcp", nil))
		fmt.Println(w.Code, w.Header().Values("WWW-Authenticate"))
	}
	// Output:
	// 401 [Bearer resource_metadata="https://saas.example/.well-known/oauth-protected-resource/t/acme/mcp"]
	// 404 []
}
