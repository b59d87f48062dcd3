package isolation_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"testing"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/reqctx"
)

// Every tenant has an ann with the same client, and two pairs of tenants share an issuer.
// Callers borrow each other's ids, anonymous sessions included, and go to each other's URLs.
func TestNothingOfOneTenantReachesAnother(t *testing.T) {
	for _, m := range modes {
		for seed := range uint64(max(*seeds/2, 1)) {
			t.Run(fmt.Sprintf("%s/seed %d", m.name, seed), func(t *testing.T) {
				inBubble(t, func(t *testing.T, js *jobs) { runTenants(t, js, m, seed) })
			})
		}
	}
}

func runTenants(t *testing.T, js *jobs, m mode, seed uint64) {
	shared, own := oauthtest.NewIssuerAt("https://login.example"), oauthtest.NewIssuerAt("https://initech.example")
	tenants := []string{"acme", "globex", "initech", "initech-eu"}
	ep, err := handlers.NewEndpoint(m.handler(js), handlers.EndpointConfig{
		URL: "http://localhost/t/{tenant}/mcp", Logger: testkit.Quiet,
		Tenants: &reqctx.TenantsConfig{
			Lookup: func(_ context.Context, name string) (reqctx.Tenant, error) {
				if strings.HasPrefix(strings.ToLower(name), "initech") { // as a database that ignores case would
					return reqctx.Tenant{Issuer: own.URL}, nil
				}
				return reqctx.Tenant{}, nil
			},
			Member: func(context.Context, reqctx.Principal, reqctx.Tenant) (bool, error) { return true, nil },
		},
		OAuth:  &oauth.Config{Issuer: shared.URL, HTTPClient: shared.Client(), AllowAnonymous: true, TenantIssuers: oauth.TenantIssuers{InsecureHTTPClient: own.Client()}},
		Policy: &mcpmw.Policy{Tools: mcpmw.Rules{"work": {Public: true}}},
		Quotas: &ratelimit.QuotasConfig{Quotas: []ratelimit.Quota{{
			Period: ratelimit.Daily, By: ratelimit.ByTenant, Size: func(context.Context) (int, error) { return ratelimit.Unlimited, nil },
		}}},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = ep.Shutdown(context.Background()) })

	c := &crowd{t: t, mode: m, rand: rand.New(rand.NewPCG(seed, 1)), jobs: js}
	pathOf := func(tenant string) string { return "/t/" + tenant + "/mcp" }
	for i, tenant := range tenants {
		for _, user := range []string{"ann", "bob", "anonymous"} {
			who := &caller{t: t, h: ep, name: user + " of " + tenant, era: pick(c, m.eras), path: pathOf(tenant)}
			if !who.anonymous() {
				who.token = []*oauthtest.Issuer{shared, own}[i/2].Mint(oauthtest.Token{Audience: "http://localhost" + who.path, Subject: user})
			}
			who.initialize()
			c.members = append(c.members, &member{caller: who})
		}
	}
	c.after = func(m *member, target *work) {
		as, tenant := c.disguise(m, target), strings.Split(target.owner.path, "/")[2]
		if m.anonymous() {
			return
		}
		spelling := pick(c, []string{tenant, strings.ToUpper(tenant), fmt.Sprintf("%%%x%s", tenant[0], tenant[1:])})
		want := http.StatusUnauthorized
		if as.path = pathOf(spelling); spelling == strings.ToUpper(tenant) {
			want = http.StatusNotFound
		} else if m.path == target.owner.path {
			as.era, as.session = m.era, m.session
			want = http.StatusOK
		}
		if got := m.send(as.rpc(m.nextID(), "tools/list", "", "")); int(got.status.Load()) != want {
			c.failf("%s at %s: got %d %s", m.name, as.path, got.status.Load(), got)
		}
	}
	c.run()

	for _, tenant := range tenants {
		ran := 0
		for _, w := range c.works {
			if w.owner.path == pathOf(tenant) && !w.owner.anonymous() {
				ran++
			}
		}
		if used, _, err := ep.Quotas().UsedBy(t.Context(), "daily", ratelimit.Account{Tenant: tenant}); err != nil || used != ran {
			t.Errorf("%s ran %d jobs and has used %d units: %v", tenant, ran, used, err)
		}
	}
}
