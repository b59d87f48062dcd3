// Package conformance runs the official MCP conformance suite against each
// SDK's own fixture server, bare and then behind the assembled endpoint.
package conformance

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
	"github.com/mcpmount/mcpmount/mcpmw/redistasks"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/ratelimit/redislimit"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/sessions/redisstore"
)

// Features are what an endpoint has beyond its defaults. The zero value is none.
type Features struct {
	// Redis is an address. With one, every optional feature is on but for served lists.
	Redis string
	// ServeLists adds those.
	ServeLists bool
}

// Environ returns the variables that tell [Fixture] of f.
func (f Features) Environ() []string {
	return []string{"CONFORMANCE_REDIS=" + f.Redis, fmt.Sprint("CONFORMANCE_SERVE_LISTS=", f.ServeLists)}
}

// Fixture is [Guarded] for a program whose flags are not ours.
func Fixture(addr string, h http.Handler) http.Handler {
	return Guarded(addr, Features{os.Getenv("CONFORMANCE_REDIS"), os.Getenv("CONFORMANCE_SERVE_LISTS") == "true"}, h)
}

// Guarded returns h behind an endpoint at http://addr/mcp, with authentication,
// a policy, every default and the given features.
//
// The suite cannot sign in, so a request for /mcp is given a token on its way in. One
// for any other path is not.
func Guarded(addr string, f Features, h http.Handler) http.Handler {
	issuer, path := oauthtest.NewIssuerAt("https://login.example"), "/mcp"
	tester := mcpmw.Rules{"*": {Scopes: []string{"use"}, Roles: []string{"tester"}}}
	cfg := handlers.EndpointConfig{
		URL:        "http://" + addr + path,
		OAuth:      &oauth.Config{Issuer: issuer.URL, HTTPClient: issuer.Client(), RequiredScopes: []string{"use"}},
		Policy:     &mcpmw.Policy{Tools: tester, Prompts: tester, Resources: tester, Methods: tester},
		Catalog:    mcpmw.CatalogConfig{ServeLists: f.ServeLists, SameInEveryWorkspace: f.ServeLists},
		Workspaces: new(reqctx.WorkspacesConfig),
		Logger:     slog.New(slog.DiscardHandler),
	}
	token := oauthtest.Token{Scopes: []string{"use"}, Roles: []string{"tester"}}
	if f.Redis != "" {
		switchEverythingOn(&cfg, addr, f.Redis)
		path, token.Subject, token.ClientID = "/t/acme/mcp", "suite", "suite" // a machine
	}
	ep := must(handlers.NewEndpoint(h, cfg))
	token.Audience = "http://" + addr + path
	bearer := "Bearer " + issuer.Mint(token)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/mcp" {
			r.Header.Set("Authorization", bearer)
		}
		r.URL.Path = path
		ep.ServeHTTP(w, r)
	})
}

// switchEverythingOn adds tenants, rules by annotation, approval, quotas, downstream tokens,
// results and Redis, each set so that it has no cause to refuse the suite.
func switchEverythingOn(cfg *handlers.EndpointConfig, addr, redisAddr string) {
	cfg.URL = "http://" + addr + "/t/{tenant}/mcp"
	cfg.Tenants = &reqctx.TenantsConfig{
		Lookup: func(context.Context, string) (reqctx.Tenant, error) { return reqctx.Tenant{}, nil },
		Member: func(context.Context, reqctx.Principal, reqctx.Tenant) (bool, error) { return true, nil },
	}
	cfg.Policy.ReadOnlyTools, cfg.Policy.DestructiveTools = &mcpmw.Rule{}, &mcpmw.Rule{Roles: []string{"tester"}}
	cfg.OAuth.Downstream = map[string]oauth.Target{"api": {URL: "http://" + addr + "/api", ClientID: "id", ClientSecret: "secret"}}
	cfg.Results = &mcpmw.ResultsConfig{Rewrite: func(_ context.Context, result *mcpmw.ToolResult) error {
		return result.ReplaceText(func(text string) string { return strings.ReplaceAll(text, "password", "[hidden]") })
	}}

	// The suite has no user to send to the page, so each call is approved for it.
	gate := must(approval.New(approval.Config{
		DestructiveTools: &approval.Rule{},
		Unattended:       func(context.Context, reqctx.Principal, reqctx.Call) (bool, error) { return true, nil },
		Logger:           cfg.Logger,
	}))
	cfg.Inner = append(cfg.Inner, gate.Middleware)

	client := redis.NewClient(&redis.Options{Addr: redisAddr})
	cfg.RateLimit.Store = must(redislimit.New(redislimit.Config{Client: client}))
	cfg.Sessions.Store = must(redisstore.New(redisstore.Config{Client: client}))
	cfg.Tasks.Store = must(redistasks.New(redistasks.Config{Client: client}))
	const patience = 20 * time.Second // so that a busy machine does not look like an outage
	cfg.Tasks.StoreTimeout = patience
	cfg.Quotas = &ratelimit.QuotasConfig{
		Quotas: []ratelimit.Quota{{
			Period: ratelimit.Daily, By: ratelimit.ByTenant,
			Size: func(context.Context) (int, error) { return 10_000, nil },
		}},
		StoreTimeout: patience,
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
