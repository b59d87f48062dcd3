// Command chi-shop is a small online store on chi, with its own pages and
// login, and an MCP endpoint mounted inside it. Run it with no arguments, or
// see README.md.
package main

import (
	"context"
	"net/http"
	"time"

	"github.com/go-chi/chi/v5"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/access"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/backoffice"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/tools"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/web"
	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/sessions"
)

const name, version = "chi-shop", "1.0.0"

func main() { exit(run()) }

// mcpServer holds the tools, which know nothing of transports, tokens or scopes.
func (s *shop) mcpServer() *mcp.Server {
	server := tools.NewServer(s.db, &mcp.Implementation{Name: name, Version: version}, s.access.ReadsCustomers)
	backoffice.Add(server, s.db, s.access.Offered, s.access.ReadsCustomers)
	return server
}

// mount builds the whole app: the pages that it had, and the endpoint beside them.
func (s *shop) mount(ctx context.Context, router chi.Router) (*handlers.Endpoint, error) {
	site := web.New(s.db, s.url, s.password, s.log)
	site.Mount(router)
	server := s.mcpServer()

	cfg := handlers.EndpointConfig{
		URL:       s.url + "/mcp",
		Policy:    s.access.Policy(),
		RateLimit: ratelimit.Config{Limits: []ratelimit.Limit{{Calls: s.rate}}, Store: s.sharedLimits},
		Sessions:  sessions.Config{Max: s.maxSessions, IdleTimeout: s.idle, Store: s.sharedSessions},
		Streams:   mcpmw.StreamsConfig{MaxListenAge: 12 * time.Hour}, // Copilot CLI takes a listen's end for a sign-out
		Logger:    s.log,
	}
	var issuer *authserver.Server
	switch {
	case s.local != nil: // -stdio, or -auth none
		cfg.Identify = func(*http.Request) (reqctx.Principal, error) { return *s.local, nil }
	case s.issuer != "": // an outside identity provider
		cfg.OAuth = &oauth.Config{Issuer: s.issuer, RequiredScopes: []string{access.ScopeRead}}
	default: // the shop's own users, through its own login page
		var err error
		if issuer, err = s.mountIssuer(ctx, router, site); err != nil {
			return nil, err
		}
		server.AddReceivingMiddleware(noteUses(site))
		cfg.OAuth = &oauth.Config{Issuer: s.url, Verifier: issuer, RequiredScopes: []string{access.ScopeRead}}
	}
	if s.approve {
		gate, err := s.mountApproval(router, site, issuer)
		if err != nil {
			return nil, err
		}
		cfg.Inner = append(cfg.Inner, gate.Middleware)
	}
	endpoint, err := handlers.NewEndpoint(gosdk.Handler(server, &gosdk.Options{OnError: s.hideFailure}), cfg)
	if err != nil {
		return nil, err
	}

	router.Handle("/health", handlers.Health(handlers.HealthConfig{
		Name: name, Version: version, Endpoint: endpoint, Logger: s.log,
		Checks: map[string]func(context.Context) error{"database": s.db.Ping},
	}))
	return endpoint, endpoint.Mount(router)
}
