package main

import (
	"context"
	"net/netip"
	"slices"
	"time"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/reqctx"
)

// proUnits is the pro plan's allowance for a day.
const proUnits = 100_000

type app struct {
	base, issuer string
	tenants      *directory
	freeUnits    int

	api, clientID, clientSecret string
}

func (a *app) newEndpoint() (*handlers.Endpoint, error) {
	auth := &oauth.Config{
		Issuer: a.issuer,
		// Only for trying it out: a real product lets its customers name public addresses alone.
		TenantIssuers: oauth.TenantIssuers{Networks: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8"), netip.MustParsePrefix("::1/128")}},
	}
	if a.clientSecret != "" { // These credentials go to the shared issuer, and never to a tenant's own.
		auth.Downstream = map[string]oauth.Target{
			"orders": {URL: a.api, Audience: "orders", ClientID: a.clientID, ClientSecret: a.clientSecret},
		}
	}
	return handlers.NewEndpoint(gosdk.Handler(a.newServer(), nil), handlers.EndpointConfig{
		URL:     a.base + "/t/{tenant}/mcp",
		OAuth:   auth,
		Tenants: &reqctx.TenantsConfig{Lookup: a.lookUp, Member: a.isMember, CacheFor: 500 * time.Millisecond},
		Quotas: &ratelimit.QuotasConfig{
			Quotas: []ratelimit.Quota{{Period: ratelimit.Daily, By: ratelimit.ByTenant, Size: a.allowance}},
			Costs:  map[string]int{"report": 10},
		},
	})
}

func (a *app) lookUp(_ context.Context, name string) (reqctx.Tenant, error) {
	t, ok := a.tenants.find(name)
	if !ok {
		return reqctx.Tenant{}, reqctx.ErrNoTenant
	}
	return reqctx.Tenant{Name: name, Issuer: t.Issuer}, nil
}

// isMember compares the issuer too, since any issuer can call a user "ann".
func (a *app) isMember(_ context.Context, who reqctx.Principal, tenant reqctx.Tenant) (bool, error) {
	t, _ := a.tenants.find(tenant.Name)
	if t.Issuer != "" {
		return who.Issuer == t.Issuer, nil
	}
	return who.Issuer == a.issuer && slices.Contains(t.Members, who.Subject), nil
}

// allowance is asked at each call, so a change of plan holds at once.
func (a *app) allowance(ctx context.Context) (int, error) {
	tenant, _ := reqctx.TenantFrom(ctx)
	if t, _ := a.tenants.find(tenant.Name); t.Plan == "pro" {
		return max(proUnits, a.freeUnits), nil
	}
	return a.freeUnits, nil
}
