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
