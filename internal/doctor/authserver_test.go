package doctor_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/doctor"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/reqctx"
)

// authserverSite serves an endpoint at /mcp that requires scope, and an authserver
// that offers "read" for the resource at path. Its options only read.
func authserverSite(t *testing.T, path, scope string, faults ...fault) *site {
	t.Helper()
	mux := http.NewServeMux()
	base := testkit.Listen(t, testkit.Chain(mux, faults...))
	issuer, err := authserver.New(authserver.Config{
		Issuer: base, Resource: base + path, Logger: testkit.Quiet, DisableClientDocuments: true,
		Scopes: []authserver.Scope{{Name: "read", Description: "Read"}}, RedirectSchemes: []string{"cursor"},
		Login: authserver.AppLogin{
			Subject: func(*http.Request) (string, error) { return "ann", nil },
			PageURL: func(string) string { return "/login" },
			User: func(context.Context, string) (authserver.User, error) {
				return authserver.User{Scopes: []string{"read"}}, nil
			},
		},
	})
	check(t, err)
	endpoint, err := handlers.NewEndpoint(gosdk.Handler(newServer(t), nil), handlers.EndpointConfig{
		URL: base + "/mcp", Logger: testkit.Quiet, OAuth: &oauth.Config{Issuer: base, Verifier: issuer, RequiredScopes: []string{scope}},
	})
	check(t, err)
	t.Cleanup(func() { _ = endpoint.Shutdown(context.Background()) })
	check(t, issuer.Mount(mux))
	check(t, endpoint.Mount(mux))
	return &site{url: base + "/mcp", opts: doctor.Options{Timeout: time.Minute}}
}

func TestFaultsOfAuthserverShowInARead(t *testing.T) {
	missing := answer(http.StatusNotFound, "")
	for name, test := range map[string]struct {
		site         *site
		cause, stops string
	}{
		"another resource":      {authserverSite(t, "/api/mcp", "read"), "invalid_target", everyone},
		"a mistyped scope":      {authserverSite(t, "/mcp", "raed"), "invalid_scope", nobody},
		"no registration route": {authserverSite(t, "/mcp", "read", at("/oauth/register", missing)), "route_missing", everyone},
		"no sign-in route":      {authserverSite(t, "/mcp", "read", at("/oauth/authorize", missing)), "route_missing", everyone},
	} {
		t.Run(name, func(t *testing.T) {
			wantOnly(t, test.site.examine(t), test.cause, test.stops)
			test.site.opts.Register = true
			wantOnly(t, test.site.examine(t), test.cause, test.stops)
		})
	}
}

func TestARegistrationRouteThatNginxDoesNotPassOn(t *testing.T) {
	addr := testkit.FreeAddr(t)
	upstream := newSite(t, "http://"+addr, nil)
	front := testkit.Listen(t, testkit.Chain(upstream, edit(issuerPath, func(doc object) {
		doc["mcpmount_authserver"], doc["scopes_supported"] = true, []string{"read"}
	})))
	testkit.StartNginx(t, addr, "", "location / { proxy_pass "+front+"; } location /auth/register { }")
	upstream.opts.Register = false
	wantOnly(t, upstream.examine(t), "route_missing", everyone)
}

func TestAuthserverBehindARouterThatPassesNoGET(t *testing.T) {
	wantHealthy(t, authserverSite(t, "/mcp/", "read", when(func(r *http.Request) bool {
		return r.Method == http.MethodGet && r.URL.Path == "/oauth/register"
	}, answer(http.StatusNotFound, ""))).examine(t))
}

func TestATokenShowsThatAScopeWhichIsNotOfferedIsRequired(t *testing.T) {
	s := localSite(t, func(cfg *handlers.EndpointConfig) { cfg.OAuth.RequiredScopes = []string{"raed"} },
		edit(issuerPath, func(doc object) { doc["mcpmount_authserver"], doc["scopes_supported"] = true, []string{"read"} }))
	for _, v := range s.examine(t).Verdicts {
		if v.Connects != doctor.No || !strings.Contains(v.Why, "raed") {
			t.Errorf("got %+v", v)
		}
	}
}

func TestAnotherIssuerMayLeaveScopesOut(t *testing.T) {
	wantHealthy(t, localSite(t, nil, set(issuerPath, "scopes_supported", []string{"openid"})).examine(t))
}

func TestAResourceWithTenantsThatIsNotTheEndpoints(t *testing.T) {
	for resource, agrees := range map[string]bool{"/t/{tenant}/mcp": true, "/tenants/{tenant}/mcp": false} {
		mux := http.NewServeMux()
		base := testkit.Listen(t, mux)
		cfg := authkit.Config(base, new(authkit.Users))
		cfg.Resource, cfg.Tenants = base+resource, &reqctx.TenantsConfig{
			Lookup: func(context.Context, string) (reqctx.Tenant, error) { return reqctx.Tenant{}, nil },
			Member: func(context.Context, reqctx.Principal, reqctx.Tenant) (bool, error) { return true, nil },
		}
		issuer, err := authserver.New(cfg)
		check(t, err)
		endpoint, err := handlers.NewEndpoint(new(testkit.Counter), handlers.EndpointConfig{
			URL: base + "/t/{tenant}/mcp", Tenants: cfg.Tenants, OAuth: &oauth.Config{Issuer: base, Verifier: issuer}, Logger: testkit.Quiet,
		})
		check(t, err)
		t.Cleanup(func() { _ = endpoint.Shutdown(context.Background()) })
		check(t, errors.Join(issuer.Mount(mux), endpoint.Mount(mux)))
		if err := endpoint.Check(t.Context()); (err == nil) != agrees {
			t.Errorf("%s: Check said %v", resource, err)
		}
		if !agrees {
			wantOnly(t, (&site{url: base + "/t/acme/mcp", opts: doctor.Options{Timeout: time.Minute}}).examine(t), "invalid_target", everyone)
		}
	}
}
