package handlers_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/sessions"
)

// Each piece is configured through one field, and the others keep their defaults.
func ExampleNewEndpoint_settings() {
	server := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)

	ep, err := handlers.NewEndpoint(gosdk.Handler(server, nil), handlers.EndpointConfig{
		URL:       "https://shop.example/mcp",
		OAuth:     &oauth.Config{Issuer: "https://login.example"},
		RateLimit: ratelimit.Config{MaxInFlight: 16},
		Sessions:  sessions.Config{IdleTimeout: 10 * time.Minute},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer ep.Shutdown(context.Background())

	w := httptest.NewRecorder()
	ep.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "https://shop.example/mcp", nil))
	fmt.Println(w.Code)
	// Output: 401
}

func ExampleNewEndpoint_longCalls() {
	waitForever := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	ep, err := handlers.NewEndpoint(waitForever, handlers.EndpointConfig{
		URL:            "http://localhost/mcp",
		InsecureNoAuth: true,
		Logger:         slog.New(slog.DiscardHandler),
		Observe:        func(_ context.Context, e mcpmw.Event) { fmt.Println(e.Name, e.Reason) },

		Timeout: mcpmw.TimeoutConfig{Tools: map[string]time.Duration{
			"export":  20 * time.Minute,
			"suggest": 200 * time.Millisecond,
		}},

		Tasks: mcpmw.TasksConfig{MaxOpen: 10, Timeout: 6 * time.Hour},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer ep.Shutdown(context.Background())

	body := strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"suggest"}}`)
	ep.ServeHTTP(httptest.NewRecorder(), httptest.NewRequest(http.MethodPost, "http://localhost/mcp", body))
	// Output: suggest deadline
}

// On stdio there is no URL to name the tenant, so the configuration does.
func ExampleServeStdio_tenant() {
	server := mcp.NewServer(&mcp.Implementation{Name: "saas"}, nil)
	ep, err := handlers.NewEndpoint(gosdk.Handler(server, nil), handlers.EndpointConfig{
		URL:   "https://saas.example/t/{tenant}/mcp",
		OAuth: &oauth.Config{Issuer: "https://login.example"},
		Tenants: &reqctx.TenantsConfig{
			Lookup: func(context.Context, string) (reqctx.Tenant, error) { return reqctx.Tenant{}, nil },
			Member: func(_ context.Context, who reqctx.Principal, t reqctx.Tenant) (bool, error) {
				return t.Name == "acme" && who.Issuer == "https://login.example" && who.Subject == "ann", nil
			},
		},
		Observe: func(_ context.Context, e mcpmw.Event) {
			if e.Method == "ping" {
				fmt.Println(e.Tenant, e.Subject, e.Outcome)
			}
		},
	})
	if err != nil {
		log.Fatal(err)
	}
	defer ep.Shutdown(context.Background())

	cfg := handlers.StdioConfig{
		Tenant:    "acme",
		Principal: &reqctx.Principal{Issuer: "https://login.example", Subject: "ann"},
	}

	cfg.In, cfg.Out = strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"ping"}`), new(strings.Builder)
	if err := handlers.ServeStdio(context.Background(), ep, cfg); err != nil {
		fmt.Println(err)
	}
	// Output: acme ann ok
}
