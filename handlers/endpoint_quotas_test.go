package handlers_test

import (
	"context"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/reqctx"
)

func oneAMonth() handlers.EndpointConfig {
	return handlers.EndpointConfig{
		URL: "http://localhost/mcp", InsecureNoAuth: true, Logger: testkit.Quiet,
		Quotas: &ratelimit.QuotasConfig{Quotas: []ratelimit.Quota{
			{Period: ratelimit.Monthly, Size: func(context.Context) (int, error) { return 1, nil }},
		}},
	}
}

func TestQuotasThatDoNotSuitTheEndpointAreFaults(t *testing.T) {
	cfg := oneAMonth()
	cfg.RateLimit.Store, cfg.Quotas.Quotas[0].By = struct{ ratelimit.Store }{}, ratelimit.ByTenant
	_, err := handlers.NewEndpoint(new(testkit.Counter), cfg)
	for _, words := range []string{"RateLimit.Store cannot keep quotas", "the endpoint has no Tenants"} {
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want the words %q", err, words)
		}
	}
}

func TestQuotasCountAnonymousCallersByTheEndpointsClientAddr(t *testing.T) {
	cfg := oneAMonth()
	cfg.ClientAddr = func(r *http.Request) netip.Addr { return netip.MustParseAddr(r.Header.Get("X-Real-Ip")) }
	endpoint, err := handlers.NewEndpoint(new(testkit.Counter), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer endpoint.Shutdown(t.Context())
	testkit.Post(endpoint, testkit.Call("search"), "X-Real-Ip", "192.0.2.1").Want(t, 200)
	testkit.Post(endpoint, testkit.Call("search"), "X-Real-Ip", "192.0.2.2").Want(t, 200)
	testkit.Post(endpoint, testkit.Call("search"), "X-Real-Ip", "192.0.2.1").Want(t, 429)
}

func TestCheckNamesACostWhoseToolDoesNotExist(t *testing.T) {
	server, cfg := testkit.NewServer(), oneAMonth()
	testkit.AddTool(server, "report", func(context.Context, *mcp.CallToolRequest) (string, error) { return "", nil })
	cfg.Quotas.Costs = map[string]int{"rep*": 2, "reprot": 10}
	endpoint, err := handlers.NewEndpoint(gosdk.Handler(server, nil), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer endpoint.Shutdown(t.Context())
	if err := endpoint.Check(t.Context()); err == nil || !strings.Contains(err.Error(), `Costs["reprot"]`) || strings.Contains(err.Error(), "rep*") {
		t.Errorf("got %v", err)
	}
}

func TestEachTenantHasItsOwnQuotaBehindInner(t *testing.T) {
	cfg := oneAMonth()
	cfg.URL, cfg.InsecureNoAuth, cfg.Quotas.Quotas[0].By = "http://localhost/t/{tenant}/mcp", false, ratelimit.ByTenant
	cfg.Identify = func(r *http.Request) (reqctx.Principal, error) {
		return reqctx.Principal{Issuer: "test", Subject: r.Header.Get("X-User")}, nil
	}
	cfg.Tenants = &reqctx.TenantsConfig{
		Lookup: func(context.Context, string) (reqctx.Tenant, error) { return reqctx.Tenant{}, nil },
		Member: func(context.Context, reqctx.Principal, reqctx.Tenant) (bool, error) { return true, nil },
	}
	cfg.Inner = append(cfg.Inner, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-User") != "waiting" { // it gets a 200 that runs no tool
				next.ServeHTTP(w, r)
			}
		})
	})
	endpoint, err := handlers.NewEndpoint(new(testkit.Counter), cfg)
	if err != nil {
		t.Fatal(err)
	}
	defer endpoint.Shutdown(t.Context())
	for _, call := range []struct {
		tenant, user string
		status       int
	}{{"acme", "waiting", 200}, {"acme", "ann", 200}, {"acme", "bob", 429}, {"globex", "ann", 200}} {
		r := testkit.NewRequest(http.MethodPost, testkit.Call("search"), "X-User", call.user)
		r.URL.Path = "/t/" + call.tenant + "/mcp"
		testkit.Serve(endpoint, r).Want(t, call.status)
	}
	for tenant, used := range map[string]int{"acme": 1, "initech": 0} {
		billing, err := endpoint.Tenants().Context(t.Context(), tenant)
		if err != nil {
			t.Fatal(err)
		}
		if usage, err := endpoint.Quotas().Usage(billing); err != nil || usage[0].Used != used || usage[0].Size != 1 {
			t.Errorf("%s: %v, %v", tenant, usage, err)
		}
	}
}
