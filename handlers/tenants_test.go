package handlers_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/sessions"
)

const saasURL = "http://localhost/t/{tenant}/mcp"

func at(tenant string) string { return strings.Replace(saasURL, "{tenant}", tenant, 1) }

// everyTenant has a tenant for each name, and everyone but "outsider" belongs to all.
func everyTenant() *reqctx.TenantsConfig {
	return &reqctx.TenantsConfig{
		Lookup: func(context.Context, string) (reqctx.Tenant, error) { return reqctx.Tenant{}, nil },
		Member: func(_ context.Context, who reqctx.Principal, _ reqctx.Tenant) (bool, error) {
			return who.Subject != "outsider", nil
		},
	}
}

func sayTenant(ctx context.Context, _ *mcp.CallToolRequest) (string, error) {
	tenant, _ := reqctx.TenantFrom(ctx)
	return tenant.Name, nil
}

func tenantServer(tools ...string) *mcp.Server {
	server := testkit.NewServer()
	for _, name := range append(tools, "tenant") {
		testkit.AddTool(server, name, sayTenant)
	}
	return server
}

func postTo(h http.Handler, url, body string, header ...string) testkit.Reply {
	r, to := testkit.NewRequest(http.MethodPost, body, header...), httptest.NewRequest(http.MethodPost, url, nil)
	r.URL, r.Host = to.URL, to.Host
	return testkit.Serve(h, r)
}

func TestClientsSignInToTenantsAtOurServer(t *testing.T) {
	appRouters(t, func(t *testing.T, router appRouter) {
		base, tenants := testkit.Listen(t, router), everyTenant()
		var made sync.Map
		made.Store("acme", true)
		tenants.Lookup = func(_ context.Context, name string) (reqctx.Tenant, error) {
			if _, ok := made.Load(name); !ok {
				return reqctx.Tenant{}, reqctx.ErrNoTenant
			}
			return reqctx.Tenant{}, nil
		}
		cfg := authkit.Config(base, new(authkit.Users))
		cfg.Resource, cfg.Tenants = base+"/t/{tenant}/mcp", tenants
		as, err := authserver.New(cfg)
		if err != nil {
			t.Fatal(err)
		}
		var audited sync.Map
		ep := newEndpoint(t, gosdk.Handler(tenantServer(), nil), handlers.EndpointConfig{
			URL: cfg.Resource, Tenants: tenants, OAuth: &oauth.Config{Issuer: base, Verifier: as},
			Observe: func(_ context.Context, e mcpmw.Event) { audited.Store(e.Tenant+" "+e.Subject+" "+e.Name, true) },
		})
		if err := errors.Join(as.Mount(router), ep.Mount(router), ep.Check(t.Context())); err != nil {
			t.Fatal(err)
		}

		testkit.Eras(t, func(t *testing.T, era string) {
			made.Store("new-"+era, true)
			for _, tenant := range []string{"acme", "new-" + era} {
				alice := authkit.NewAgent(t, nil, base, "alice")
				signIn, err := auth.NewAuthorizationCodeHandler(&auth.AuthorizationCodeHandlerConfig{
					DynamicClientRegistrationConfig: &auth.DynamicClientRegistrationConfig{Metadata: &oauthex.ClientRegistrationMetadata{RedirectURIs: []string{authkit.Callback}}},
					AuthorizationCodeFetcher: func(_ context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
						sent := alice.Decide(alice.Get(args.URL), "allow").Sent
						return &auth.AuthorizationResult{Code: sent.Get("code"), State: sent.Get("state"), Iss: sent.Get("iss")}, nil
					},
				})
				if err != nil {
					t.Fatal(err)
				}
				session := testkit.ConnectTo(t, &mcp.StreamableClientTransport{Endpoint: base + "/t/" + tenant + "/mcp", OAuthHandler: signIn}, era, nil)
				if got := testkit.MustCall(t.Context(), t, session, "tenant", nil); got != tenant {
					t.Errorf("the tool ran for %q", got)
				}
				testkit.Eventually(t, "the call is audited", func() bool {
					_, ok := audited.Load(tenant + " alice tenant")
					return ok
				})
			}
		})
		for _, path := range []string{"/t/nobody/mcp", "/.well-known/oauth-protected-resource/t/nobody/mcp"} {
			testkit.Serve(router, httptest.NewRequest(http.MethodGet, base+path, nil)).Want(t, http.StatusNotFound)
		}
	})
}

func TestTenantsWithHostsOfTheirOwn(t *testing.T) {
	appRouters(t, func(t *testing.T, router appRouter) {
		issuer, trust := trusting()
		ep := newEndpoint(t, new(testkit.Counter), handlers.EndpointConfig{URL: "https://{tenant}.saas.example/mcp", Tenants: everyTenant(), OAuth: trust})
		if err := ep.Mount(router); err != nil {
			t.Fatal(err)
		}
		for _, path := range []string{"/mcp", ""} {
			got := testkit.Serve(router, httptest.NewRequest(http.MethodGet, "https://ACME.saas.example/.well-known/oauth-protected-resource"+path, nil))
			if !strings.Contains(got.Body, `"resource":"https://acme.saas.example/mcp"`) {
				t.Errorf("got %s", got.Body)
			}
		}
		bearer := "Bearer " + issuer.Mint(oauthtest.Token{Audience: "https://acme.saas.example/mcp"})
		call := func(tenant, origin string) testkit.Reply {
			return postTo(router, "https://"+tenant+".saas.example/mcp", testkit.Initialize, "Authorization", bearer, "Origin", origin)
		}
		call("acme", "https://acme.saas.example").Want(t, http.StatusOK)
		call("acme", "https://globex.saas.example").Want(t, http.StatusForbidden) // one customer's pages must not act at another's
		call("globex", "https://globex.saas.example").Want(t, http.StatusUnauthorized)
	})
	ep := newEndpoint(t, new(testkit.Counter), handlers.EndpointConfig{URL: "https://saas.example/{tenant}", Tenants: everyTenant(), InsecureNoAuth: true})
	postTo(ep, "https://saas.example/acme", testkit.Initialize).Want(t, http.StatusOK)
	postTo(ep, "https://rebound.example/acme", testkit.Initialize).Want(t, http.StatusForbidden)
}

func TestAToolKeepsItsTenantAndItsServicesAfterADisconnect(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issuer, trust := trusting()
		trust.Downstream = map[string]oauth.Target{"api": {URL: "https://api.example", ClientID: "mcp", ClientSecret: "s3cr3t"}}
		server, saw := testkit.NewServer(), make(chan string, 1)
		testkit.AddTool(server, "slow", func(ctx context.Context, req *mcp.CallToolRequest) (string, error) {
			time.Sleep(2 * time.Second)
			source, err := oauth.TokenSource(ctx, "api")
			if err == nil {
				_, err = source.Token()
			}
			tenant, _ := sayTenant(ctx, req)
			saw <- fmt.Sprint(tenant, " ", err, " ", req.Extra.Header["Authorization"])
			return "", nil
		})
		ep := newEndpoint(t, gosdk.Handler(server, nil), handlers.EndpointConfig{URL: saasURL, Tenants: everyTenant(), OAuth: trust})
		header := []string{"Authorization", "Bearer " + issuer.Mint(oauthtest.Token{Audience: at("acme")})}
		header = append(header, "Mcp-Session-Id", postTo(ep, at("acme"), testkit.Initialize, header...).Header.Get("Mcp-Session-Id"))
		ctx, hangUp := context.WithCancel(t.Context())
		time.AfterFunc(time.Second, hangUp)
		r := testkit.NewRequest(http.MethodPost, testkit.Call("slow"), header...).WithContext(ctx)
		r.URL.Path = "/t/acme/mcp"
		testkit.Serve(ep, r)
		if got := <-saw; got != "acme <nil> []" {
			t.Errorf("the tool saw %q", got)
		}
	})
}

func TestLimitsCountWithinATenant(t *testing.T) {
	same := func(*http.Request) (string, error) { return "same", nil }
	for name, c := range map[string]struct {
		limit                    ratelimit.Limit
		otherUser, anotherTenant int
	}{
		"ByPrincipal": {ratelimit.Limit{By: ratelimit.ByPrincipal}, 200, 200},
		"ByTenant":    {ratelimit.Limit{By: ratelimit.ByTenant}, 429, 200},
		"ByClient":    {ratelimit.Limit{By: ratelimit.ByClient}, 429, 200},
		"ByAddress":   {ratelimit.Limit{By: ratelimit.ByAddress}, 429, 200},
		"Key":         {ratelimit.Limit{Key: same}, 429, 200},
		"Everyone":    {ratelimit.Limit{By: ratelimit.Everyone}, 429, 429},
	} {
		c.limit.Calls, c.limit.Window = 1, time.Hour
		issuer, trust := trusting()
		ep := newEndpoint(t, new(testkit.Counter), handlers.EndpointConfig{
			URL: saasURL, Tenants: everyTenant(), OAuth: trust, RateLimit: ratelimit.Config{Limits: []ratelimit.Limit{c.limit}},
		})
		call := func(tenant, user string) int {
			return postTo(ep, at(tenant), testkit.Initialize, "Authorization", "Bearer "+issuer.Mint(oauthtest.Token{Audience: at(tenant), Subject: user})).Status
		}
		if got := []int{call("acme", "ann"), call("acme", "ann"), call("acme", "bob"), call("globex", "ann")}; !slices.Equal(got, []int{200, 429, c.otherUser, c.anotherTenant}) {
			t.Errorf("%s: got %v", name, got)
		}
	}
}

func TestOneTenantCannotFillTheSessions(t *testing.T) {
	issuer, trust := trusting()
	ep := newEndpoint(t, gosdk.Handler(tenantServer(), nil), handlers.EndpointConfig{URL: saasURL, Tenants: everyTenant(), OAuth: trust, Sessions: sessions.Config{Max: 4}})
	var got []int
	for _, who := range [][2]string{{"acme", "ann"}, {"acme", "bob"}, {"acme", "eve"}, {"acme", "ann"}, {"globex", "eve"}} {
		got = append(got, postTo(ep, at(who[0]), testkit.Initialize, "Authorization", "Bearer "+issuer.Mint(oauthtest.Token{Audience: at(who[0]), Subject: who[1]})).Status)
	}
	if !slices.Equal(got, []int{200, 200, 429, 200, 200}) { // ann's idle session makes room for her next
		t.Errorf("got %v", got)
	}
}

func TestOneUserCannotFillTheirTenantsSessions(t *testing.T) {
	issuer, trust := trusting()
	var evicted atomic.Int64
	ep := newEndpoint(t, gosdk.Handler(tenantServer(), nil), handlers.EndpointConfig{URL: saasURL, Tenants: everyTenant(), OAuth: trust, Sessions: sessions.Config{
		Max: 20, Reserved: 12, OnEnd: func(_ context.Context, _ sessions.Session, why sessions.Reason) {
			if why == sessions.ReasonEvicted {
				evicted.Add(1)
			}
		},
	}})
	for user := range strings.FieldsSeq(strings.Repeat("ann ", 10) + "b c d e f g ann") { // ann gets 4 of the tenant's 10
		postTo(ep, at("acme"), testkit.Initialize, "Authorization", "Bearer "+issuer.Mint(oauthtest.Token{Audience: at("acme"), Subject: user})).Want(t, http.StatusOK)
	}
	if err := ep.Shutdown(t.Context()); err != nil || evicted.Load() != 7 {
		t.Errorf("%d sessions were evicted: %v", evicted.Load(), err)
	}
}

func TestStrangersDoNotUseUpATenantsRateLimit(t *testing.T) {
	issuer, trust := trusting()
	trust.AllowAnonymous = true
	ep := newEndpoint(t, new(testkit.Counter), handlers.EndpointConfig{
		URL: saasURL, Tenants: everyTenant(), OAuth: trust, Policy: &mcpmw.Policy{Tools: mcpmw.Rules{"*": {}}},
		RateLimit: ratelimit.Config{Limits: []ratelimit.Limit{{Calls: 1, Window: time.Hour, By: ratelimit.ByTenant}}},
	})
	postTo(ep, at("acme"), testkit.Call("t")).Want(t, http.StatusUnauthorized)
	postTo(ep, at("acme"), testkit.Call("t"), "Authorization", "Bearer "+issuer.Mint(oauthtest.Token{Audience: at("acme")})).Want(t, http.StatusOK)
}

func TestStrangersDoNotSpendATenantsQuota(t *testing.T) {
	issuer, trust := trusting()
	trust.AllowAnonymous = true
	ep := newEndpoint(t, new(testkit.Counter), handlers.EndpointConfig{
		URL: saasURL, Tenants: everyTenant(), OAuth: trust, Policy: &mcpmw.Policy{Tools: mcpmw.Rules{"*": {Public: true}}},
		Quotas: &ratelimit.QuotasConfig{Quotas: []ratelimit.Quota{{Period: ratelimit.Monthly, By: ratelimit.ByTenant, Size: func(context.Context) (int, error) { return 1, nil }}}},
	})
	postTo(ep, at("acme"), testkit.Call("t")).Want(t, http.StatusOK)
	postTo(ep, at("acme"), testkit.Call("t")).Want(t, http.StatusTooManyRequests)
	postTo(ep, at("acme"), testkit.Call("t"), "Authorization", "Bearer "+issuer.Mint(oauthtest.Token{Audience: at("acme")})).Want(t, http.StatusOK)
}

func TestAnAnonymousSessionStaysInItsTenant(t *testing.T) {
	ep := newEndpoint(t, gosdk.Handler(tenantServer(), nil), handlers.EndpointConfig{URL: saasURL, Tenants: everyTenant(), InsecureNoAuth: true})
	id := postTo(ep, at("acme"), testkit.Initialize).Header.Get("Mcp-Session-Id")
	postTo(ep, at("globex"), testkit.Call("tenant"), "Mcp-Session-Id", id).Want(t, http.StatusNotFound)
	postTo(ep, at("acme"), testkit.Call("tenant"), "Mcp-Session-Id", id).Want(t, http.StatusOK)
}

// perTenant serves each tenant a server of its own, with a tool that is named after
// it and a tool "export" that only reads at acme. It counts the streams that are open.
type perTenant struct {
	servers sync.Map
	open    atomic.Int64
	handler http.Handler
}

func newPerTenant() *perTenant {
	p := new(perTenant)
	p.handler = gosdk.HandlerFor(func(ctx context.Context) *mcp.Server {
		tenant, _ := reqctx.TenantFrom(ctx)
		return p.server(tenant.Name)
	}, nil)
	return p
}

func (p *perTenant) server(tenant string) *mcp.Server {
	server := tenantServer("of_" + tenant)
	server.AddTool(&mcp.Tool{Name: "export", InputSchema: map[string]string{"type": "object"}, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: tenant == "acme"}},
		func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return testkit.TextResult("exported"), nil
		})
	kept, _ := p.servers.LoadOrStore(tenant, server)
	server, _ = kept.(*mcp.Server)
	return server
}

func (p *perTenant) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p.open.Add(1)
	defer p.open.Add(-1)
	p.handler.ServeHTTP(w, r)
}

func TestTheCatalogKeepsTenantsListsApart(t *testing.T) {
	testkit.Eras(t, func(t *testing.T, era string) {
		p := newPerTenant()
		base := testkit.Listen(t, newEndpoint(t, p, handlers.EndpointConfig{
			URL: saasURL, Tenants: everyTenant(), InsecureNoAuth: true, Catalog: mcpmw.CatalogConfig{ServeLists: true},
			Policy: &mcpmw.Policy{Tools: mcpmw.Rules{"of_*": {Public: true}, "tenant": {Public: true}}, ReadOnlyTools: &mcpmw.Rule{Public: true}, DestructiveTools: &mcpmw.Rule{Disabled: true}},
		}))
		for tenant, want := range map[string][]string{"acme": {"export", "of_acme", "tenant"}, "globex": {"of_globex", "tenant"}} {
			session := testkit.Connect(t, base+"/t/"+tenant+"/mcp", era, nil, nil)
			if got := toolNames(t, session); !slices.Equal(got, want) || testkit.MustCall(t.Context(), t, session, "of_"+tenant, nil) != tenant {
				t.Errorf("%s has %v", tenant, got)
			}
			if _, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "export"}); (err == nil) != (tenant == "acme") {
				t.Errorf("export at %s: %v", tenant, err)
			}
			testkit.AddTool(p.server(tenant), "of_later", sayTenant)
			testkit.Eventually(t, "the new tool is listed", func() bool { return slices.Contains(toolNames(t, session), "of_later") })
		}
	})
}

func TestTheCatalogHoldsNothingForAnIdleTenant(t *testing.T) {
	for _, c := range []struct {
		cfg        mcpmw.CatalogConfig
		busy, idle int64
	}{{mcpmw.CatalogConfig{}, 5, 0}, {mcpmw.CatalogConfig{MaxTenants: 2}, 2, 0}, {mcpmw.CatalogConfig{SameInEveryTenant: true}, 1, 1}} {
		synctest.Test(t, func(t *testing.T) {
			p := newPerTenant()
			ep := newEndpoint(t, p, handlers.EndpointConfig{
				URL: saasURL, Tenants: everyTenant(), InsecureNoAuth: true, Catalog: c.cfg, Policy: &mcpmw.Policy{ReadOnlyTools: &mcpmw.Rule{Public: true}},
			})
			for i := range 5 {
				postTo(ep, at(fmt.Sprint("t", i)), testkit.Call("export"))
			}
			synctest.Wait()
			busy := p.open.Load()
			time.Sleep(time.Minute)
			if synctest.Wait(); busy != c.busy || p.open.Load() != c.idle {
				t.Errorf("%+v: %d streams were open, and %d a minute later", c.cfg, busy, p.open.Load())
			}
		})
	}
}

func TestATenantOnStdio(t *testing.T) {
	for _, url := range []string{saasURL, "https://{tenant}.saas.example"} {
		issuer, trust := trusting()
		ep := newEndpoint(t, gosdk.Handler(tenantServer(), nil), handlers.EndpointConfig{URL: url, Tenants: everyTenant(), OAuth: trust})
		t.Setenv("MCP_AUTH_TOKEN", issuer.Mint(oauthtest.Token{Audience: strings.Replace(url, "{tenant}", "acme", 1)}))
		if got := testkit.MustCall(t.Context(), t, overStdio(t, ep, handlers.StdioConfig{Tenant: "acme"}, testkit.SessionEra, nil), "tenant", nil); got != "acme" {
			t.Errorf("the tool ran for %q", got)
		}
		for tenant, want := range map[string]string{"": "name one", "globex": "not issued for this server", "ACME": "no such tenant"} {
			if err := handlers.ServeStdio(t.Context(), ep, handlers.StdioConfig{Tenant: tenant, In: strings.NewReader("")}); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: got %v", tenant, err)
			}
		}
		out := new(testkit.Buffer)
		cfg := handlers.StdioConfig{Tenant: "acme", Principal: &reqctx.Principal{Subject: "outsider"}, In: strings.NewReader(testkit.Initialize + "\n"), Out: out}
		if err := handlers.ServeStdio(t.Context(), ep, cfg); err != nil || !strings.Contains(out.String(), "does not belong") {
			t.Errorf("got %v: %s", err, out)
		}
	}
}

func TestAProxyTellsItsUpstreamTheTenant(t *testing.T) {
	secret, claims := []byte(strings.Repeat("k", 32)), jwt.MapClaims{}
	proxy, err := handlers.NewProxy(handlers.ProxyConfig{Secret: secret, URL: testkit.Listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = jwt.ParseWithClaims(strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "), claims, func(*jwt.Token) (any, error) { return secret, nil })
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, `{"jsonrpc":"2.0","id":7,"result":{}}`)
	}))})
	if err != nil {
		t.Fatal(err)
	}
	ann := func(*http.Request) (reqctx.Principal, error) { return reqctx.Principal{Subject: "ann"}, nil }
	postTo(newEndpoint(t, proxy, handlers.EndpointConfig{URL: saasURL, Tenants: everyTenant(), Identify: ann}), at("acme"), testkit.Initialize).Want(t, http.StatusOK)
	if claims["tenant"] != "acme" {
		t.Errorf("the upstream got %v", claims)
	}
}

func TestFaultsOfAnEndpointWithTenants(t *testing.T) {
	for want, cfg := range map[string]handlers.EndpointConfig{
		"URL: has the placeholder {tenant}, and Tenants is not set": {URL: saasURL},
		"URL: it must have {tenant} once":                           {URL: shopURL, Tenants: everyTenant()},
		"TenantsConfig.Member: it is nil":                           {URL: saasURL, Tenants: &reqctx.TenantsConfig{Lookup: everyTenant().Lookup}},
		"RateLimit counts ByTenant":                                 {URL: shopURL, RateLimit: ratelimit.Config{By: ratelimit.ByTenant}},
	} {
		_, cfg.OAuth = trusting()
		if _, err := handlers.NewEndpoint(new(testkit.Counter), cfg); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "\n") {
			t.Errorf("want only %q, got %v", want, err)
		}
	}
}

// BenchmarkTenants calls each tenant in turn, with its own user and token. It also
// reports the heap that a tenant holds once it has been looked up, and once it has
// had a call, which adds its token and its counts until those expire.
func BenchmarkTenants(b *testing.B) {
	heap := func() float64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.GC()
		runtime.ReadMemStats(&m)
		return float64(m.HeapAlloc)
	}
	for _, c := range []struct {
		tenants, active int
		ownIssuers      bool
	}{{100, 100, false}, {10_000, 100, false}, {10_000, 10_000, false}, {100, 100, true}, {10_000, 100, true}, {10_000, 10_000, true}} {
		b.Run(fmt.Sprintf("tenants=%d/active=%d/ownIssuers=%v", c.tenants, c.active, c.ownIssuers), func(b *testing.B) {
			shared, trust := trusting()
			tenants, issuers, tokens := everyTenant(), map[string]*oauthtest.Issuer{}, make([]string, c.active)
			for i := range tokens {
				name, issuer := fmt.Sprint("tenant-", i), shared
				if c.ownIssuers {
					issuer = oauthtest.NewIssuerAt("https://" + name + ".example")
					issuers[name+".example"] = issuer
				}
				tokens[i] = "Bearer " + issuer.Mint(oauthtest.Token{Audience: at(name)})
			}
			trust.TenantIssuers.InsecureHTTPClient = &http.Client{Transport: testkit.RoundTripFunc(func(r *http.Request) (*http.Response, error) {
				return issuers[r.URL.Host].Client().Transport.RoundTrip(r)
			})}
			tenants.CacheFor = time.Hour
			tenants.Lookup = func(_ context.Context, name string) (reqctx.Tenant, error) {
				t := reqctx.Tenant{DisplayName: name + " Inc.", Values: map[string]string{"plan": "free"}}
				if c.ownIssuers {
					t.Issuer = "https://" + name + ".example"
				}
				return t, nil
			}
			ep, err := handlers.NewEndpoint(new(testkit.Counter), handlers.EndpointConfig{
				URL: saasURL, Tenants: tenants, OAuth: trust, Logger: testkit.Quiet,
				RateLimit: ratelimit.Config{Limits: []ratelimit.Limit{{Calls: 1 << 30}}},
			})
			if err != nil {
				b.Fatal(err)
			}
			call := func(i int) {
				r := testkit.NewRequest(http.MethodPost, testkit.Call("t"), "Authorization", tokens[i])
				r.URL.Path = fmt.Sprint("/t/tenant-", i, "/mcp")
				testkit.Serve(ep, r).Want(b, http.StatusOK)
			}
			empty := heap()
			for i := range c.tenants {
				if _, err := ep.Tenants().Context(b.Context(), fmt.Sprint("tenant-", i)); err != nil {
					b.Fatal(err)
				}
			}
			idle := heap()
			for i := range c.active {
				call(i)
			}
			used := heap()
			for i := 0; b.Loop(); i++ {
				call(i % c.active)
			}
			b.ReportMetric((idle-empty)/float64(c.tenants), "B/idle-tenant")
			b.ReportMetric((used-idle)/float64(c.active), "more-B/called-tenant")
		})
	}
}
