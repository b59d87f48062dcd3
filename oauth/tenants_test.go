package oauth_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
	"github.com/mcpmount/mcpmount/reqctx"
)

func urlOf(tenant string) string { return "https://saas.example/t/" + tenant + "/mcp" }

// A saas has every tenant, and everyone but "outsider" is a member of each.
type saas struct {
	*fixture
	tenants *reqctx.Tenants
	issuers sync.Map // each tenant's own, by its name
	hosts   sync.Map // their handlers
}

func newSaaS(t *testing.T, cfg oauth.Config) *saas {
	t.Helper()
	s := new(saas)
	if cfg.Resource = urlOf("{tenant}"); cfg.TenantIssuers.Networks == nil {
		cfg.TenantIssuers.InsecureHTTPClient = serving(func(w http.ResponseWriter, r *http.Request) {
			found, _ := s.hosts.Load(r.URL.Host)
			h, _ := found.(http.Handler)
			h.ServeHTTP(w, r)
		})
	}
	s.fixture = setUp(t, cfg)
	s.tenants = must(reqctx.NewTenants(reqctx.TenantsConfig{
		URL: cfg.Resource, Logger: testkit.Quiet,
		Lookup: func(_ context.Context, name string) (reqctx.Tenant, error) {
			issuer, _ := s.issuers.LoadOrStore(name, "")
			return reqctx.Tenant{Issuer: fmt.Sprint(issuer)}, nil
		},
		Member: func(_ context.Context, who reqctx.Principal, _ reqctx.Tenant) (bool, error) {
			return who.Subject != "outsider", nil
		},
	}))
	s.handler = s.tenants.Middleware(s.handler)
	return s
}

// ownIssuer gives tenants a new issuer at host.
func (s *saas) ownIssuer(host string, tenants ...string) *oauthtest.Issuer {
	issuer := oauthtest.NewIssuerAt("https://" + host)
	s.hosts.Store(host, issuer)
	for _, tenant := range tenants {
		s.setIssuer(tenant, issuer.URL)
	}
	return issuer
}

func (s *saas) setIssuer(tenant, issuer string) {
	s.issuers.Store(tenant, issuer)
	s.tenants.Invalidate(tenant)
}

func (s *saas) at(tenant, token string) testkit.Reply {
	r := httptest.NewRequest(http.MethodGet, urlOf(tenant), nil)
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	return testkit.Serve(s.handler, r)
}

func (s *saas) metadata(path string) testkit.Reply {
	return testkit.Serve(s.tenants.Middleware(s.MetadataHandler()), httptest.NewRequest(http.MethodGet, "/.well-known/oauth-protected-resource"+path, nil))
}

func tokenFor(issuer *oauthtest.Issuer, tenant string) string {
	return issuer.Mint(oauthtest.Token{Audience: urlOf(tenant), Subject: "ann", Roles: []string{"admin"}})
}

func TestATokenCountsAtOneTenant(t *testing.T) {
	t.Run("JWT", func(t *testing.T) {
		s := newSaaS(t, oauth.Config{})
		for i := range 500 {
			tenant := fmt.Sprint("t", i)
			token := tokenFor(s.issuer, tenant)
			s.at(tenant, token).Want(t, http.StatusOK)
			s.at("other", token).Want(t, http.StatusUnauthorized) // though it is in the cache by now
		}
		if s.issuer.KeyFetches() != 1 {
			t.Errorf("500 tenants fetched the keys %d times", s.issuer.KeyFetches())
		}
	})
	t.Run("introspection", func(t *testing.T) {
		s := newSaaS(t, introspecting(oauth.Introspection{}))
		token := s.issuer.MintOpaque(oauthtest.Token{Audience: urlOf("acme")})
		for range 2 { // neither verdict stands for the other
			s.at("globex", token).Want(t, http.StatusUnauthorized)
			s.at("acme", token).Want(t, http.StatusOK)
		}
	})
}

func TestEveryKindOfCredentialNeedsAMember(t *testing.T) {
	const key = "0123456789abcdef"
	s := newSaaS(t, oauth.Config{
		JWT:     []oauth.JWT{{}},
		APIKeys: []oauth.APIKey{{Key: key, Principal: reqctx.Principal{Subject: "outsider"}}},
		Verifier: oauth.VerifierFunc(func(context.Context, string) (reqctx.Principal, error) {
			return reqctx.Principal{Subject: "outsider"}, nil
		}),
	})
	outsider := oauthtest.Token{Audience: urlOf("acme"), Subject: "outsider"}
	for _, token := range []string{key, "opaque", s.issuer.Mint(outsider)} {
		s.at("acme", token).WantRefusal(t, http.StatusForbidden, -31403, "", "does not belong")
	}
	s.at("acme", s.ownIssuer("acme.example", "acme").Mint(outsider)).WantRefusal(t, http.StatusForbidden, -31403, "", "does not belong")
}

func TestATenantsOwnIssuerCountsThereAlone(t *testing.T) {
	s := newSaaS(t, oauth.Config{JWT: []oauth.JWT{{}}, Verifier: oauth.VerifierFunc(func(_ context.Context, token string) (reqctx.Principal, error) {
		if token != "opaque" {
			return reqctx.Principal{}, oauth.ErrInvalidToken
		}
		return reqctx.Principal{Subject: "ann"}, nil
	})})
	acme, globex := s.ownIssuer("acme.example", "acme", "acme-eu"), s.ownIssuer("globex.example", "globex")
	token := tokenFor(acme, "acme")
	if got := s.at("acme", token).Want(t, http.StatusOK).Body; !strings.HasSuffix(got, "roles=[]") {
		t.Errorf("a customer's issuer gave %s", got)
	}
	if s.at("acme-eu", tokenFor(acme, "acme-eu")).Want(t, http.StatusOK); acme.KeyFetches() != 1 {
		t.Errorf("two tenants of one issuer fetched its keys %d times", acme.KeyFetches())
	}
	for _, try := range [][2]string{
		{"acme-eu", token}, {"globex", tokenFor(acme, "globex")}, {"shared", tokenFor(acme, "shared")},
		{"acme", tokenFor(globex, "acme")}, {"acme", tokenFor(s.issuer, "acme")}, {"acme", "opaque"},
		{"acme", globex.Mint(oauthtest.Token{Audience: urlOf("acme"), Claims: members{"iss": acme.URL}, Header: members{"kid": nil}})},
	} {
		if got := s.at(try[0], try[1]); got.Status != http.StatusUnauthorized {
			t.Errorf("%s: got %d %s", try[0], got.Status, got.Body)
		}
	}
	s.setIssuer("acme", globex.URL)
	s.at("acme", token).Want(t, http.StatusUnauthorized)
}

func TestACustomersRolesCountAsTheAppMapsThem(t *testing.T) {
	s := newSaaS(t, oauth.Config{Roles: func(ctx context.Context, p reqctx.Principal) ([]string, error) {
		tenant, _ := reqctx.TenantFrom(ctx)
		return []string{tenant.Name + ":" + p.Roles[0]}, nil
	}})
	if got := s.at("acme", tokenFor(s.ownIssuer("acme.example", "acme"), "acme")).Body; !strings.HasSuffix(got, "roles=[acme:admin]") {
		t.Errorf("got %s", got)
	}
}

func TestEachTenantHasItsOwnMetadata(t *testing.T) {
	s := newSaaS(t, oauth.Config{RequiredScopes: []string{"read"}, ScopePrefix: urlOf("{tenant}") + "/"})
	s.ownIssuer("globex.example", "globex")
	for tenant, issuer := range map[string]string{"acme": issuerURL, "globex": "https://globex.example"} {
		want := fmt.Sprintf(`Bearer scope="%s/read", resource_metadata="https://saas.example/.well-known/oauth-protected-resource/t/%s/mcp"`, urlOf(tenant), tenant)
		if got := s.at(tenant, "").Header.Get("WWW-Authenticate"); got != want {
			t.Errorf("got %s\nwant %s", got, want)
		}
		for _, slash := range []string{"", "/"} {
			want := fmt.Sprintf(`{"resource":"%s%s","authorization_servers":[%q],"scopes_supported":["%[1]s/read"]`, urlOf(tenant), slash, issuer)
			if got := s.metadata("/t/" + tenant + "/mcp" + slash).Body; !strings.HasPrefix(got, want) {
				t.Errorf("got %s\nwant %s", got, want)
			}
		}
	}
	for _, typed := range []string{"login.example", "http://login.example", "javascript:alert(1)", "https://ann:secret@login.example"} {
		s.setIssuer("typo", typed)
		s.metadata("/t/typo/mcp").Want(t, http.StatusServiceUnavailable)
		s.at("typo", s.issuer.Mint(oauthtest.Token{Claims: members{"iss": typed}})).Want(t, http.StatusServiceUnavailable)
	}
	if strings.Contains(s.logged.String(), "secret") {
		t.Errorf("the log has a password: %s", s.logged)
	}
}

func TestATenantsIssuerIsFetchedOnlyFromPublicAddresses(t *testing.T) {
	var requests atomic.Int64
	var issuer *oauthtest.Issuer
	issuer = oauthtest.NewIssuerAt(testkit.Listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		requests.Add(1)
		issuer.ServeHTTP(w, r)
	})))
	s := newSaaS(t, oauth.Config{TenantIssuers: oauth.TenantIssuers{Networks: []netip.Prefix{}}})
	s.setIssuer("acme", issuer.URL)
	s.at("acme", tokenFor(issuer, "acme")).Want(t, http.StatusServiceUnavailable)
	if err := s.Check(must(s.tenants.Context(t.Context(), "acme"))); err == nil || requests.Load() != 0 {
		t.Errorf("loopback got %d requests, and Check said %v", requests.Load(), err)
	}
	s.wantLogged("TenantIssuers.Networks")

	s = newSaaS(t, oauth.Config{TenantIssuers: oauth.TenantIssuers{Networks: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}}})
	s.setIssuer("acme", issuer.URL)
	s.at("acme", tokenFor(issuer, "acme")).Want(t, http.StatusOK)
}

func TestOneTenantsSlowIssuerCostsTheOthersNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSaaS(t, oauth.Config{MaxWaiting: 10})
		slow, globex := s.ownIssuer("slow.example", "slow"), s.ownIssuer("globex.example", "globex")
		s.hosts.Store("slow.example", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		wait := atOnce(100, func(int) testkit.Reply { return s.at("slow", tokenFor(slow, "slow")) })
		synctest.Wait()
		began := time.Now()
		s.at("globex", tokenFor(globex, "globex")).Want(t, http.StatusOK)
		if s.at("acme", tokenFor(s.issuer, "acme")).Want(t, http.StatusOK); time.Since(began) > 0 {
			t.Errorf("the others waited for %v", time.Since(began))
		}
		wantStatuses(t, wait(), map[int]int{http.StatusServiceUnavailable: 100})
	})
}

func TestTenantsIssuersAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSaaS(t, oauth.Config{TenantIssuers: oauth.TenantIssuers{MaxIssuers: 2, MaxKeys: 3}})
		issuers := map[string]*oauthtest.Issuer{}
		for tenant := range strings.FieldsSeq("a b a c a b") {
			if issuers[tenant] == nil {
				issuers[tenant] = s.ownIssuer(tenant+".example", tenant)
			}
			s.at(tenant, tokenFor(issuers[tenant], tenant)).Want(t, http.StatusOK)
			time.Sleep(time.Second)
		}
		if a, b := issuers["a"].KeyFetches(), issuers["b"].KeyFetches(); a != 1 || b != 2 {
			t.Errorf("the keys of the issuer in use were fetched %d times, and those of the idle one %d", a, b)
		}

		many := s.ownIssuer("many.example", "many")
		for range 3 {
			many.Rotate()
		}
		s.at("many", tokenFor(many, "many")).Want(t, http.StatusUnauthorized)
		s.wantLogged("TenantIssuers.MaxKeys")
	})
}

func TestATokenWithNoKeyIDIsTriedAgainstFewKeys(t *testing.T) {
	for keys, want := range map[int]int{4: http.StatusOK, 5: http.StatusUnauthorized} {
		s := newSaaS(t, oauth.Config{})
		issuer := s.ownIssuer("acme.example", "acme")
		for range keys - 1 {
			issuer.Rotate()
		}
		s.at("acme", issuer.Mint(oauthtest.Token{Audience: urlOf("acme"), Header: members{"kid": nil}})).Want(t, want)
	}
}

func TestAnIdleTenantsIssuerIsForgotten(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const tenants = 500
		s, issuers := newSaaS(t, oauth.Config{}), make([]*oauthtest.Issuer, tenants)
		for i := range issuers {
			issuers[i] = s.ownIssuer(fmt.Sprint("t", i, ".example"), fmt.Sprint("t", i))
		}
		call := func(i int) { s.at(fmt.Sprint("t", i), tokenFor(issuers[i], fmt.Sprint("t", i))).Want(t, http.StatusOK) }
		heap := func() int64 {
			var m runtime.MemStats
			runtime.GC()
			runtime.GC()
			runtime.ReadMemStats(&m)
			return int64(m.HeapAlloc)
		}
		before := heap()
		for i := range tenants {
			call(i)
		}
		time.Sleep(time.Hour)
		call(0)
		if each := (heap() - before) / tenants; each > 2<<10 {
			t.Errorf("an idle tenant holds %d bytes", each)
		}
		call(1)
	})
}

func TestAResourceAndItsTenantsMustAgree(t *testing.T) {
	s := newSaaS(t, oauth.Config{})
	s.setIssuer("globex", "https://globex.example")
	fixed, elsewhere := setUp(t, oauth.Config{}), setUp(t, oauth.Config{Resource: "https://other.example/{tenant}"})
	for want, h := range map[string]http.Handler{
		"put reqctx.Tenants ahead": elsewhere.handler, "the same as": s.tenants.Middleware(elsewhere.handler), "needs {tenant}": s.tenants.Middleware(fixed.handler),
	} {
		testkit.Serve(h, httptest.NewRequest(http.MethodGet, urlOf("globex"), nil)).Want(t, http.StatusInternalServerError)
		if logged := fixed.logged.String() + elsewhere.logged.String(); !strings.Contains(logged, want) {
			t.Errorf("the log lacks %q: %s", want, logged)
		}
	}
	for want, cfg := range map[string]oauth.Config{
		"TenantIssuers:":                {Resource: resource, Issuer: issuerURL, TenantIssuers: oauth.TenantIssuers{MaxKeys: 1}},
		"ScopePrefix:":                  {Resource: resource, Issuer: issuerURL, ScopePrefix: "api://{tenant}/"},
		"Resource:":                     {Resource: "https://saas.example/t-{tenant}"},
		"TenantIssuers.JWT:":            {Resource: urlOf("{tenant}"), TenantIssuers: oauth.TenantIssuers{JWT: oauth.JWT{JWKSURL: issuerURL}}},
		"TenantIssuers.JWT.RoleClaims:": {Resource: urlOf("{tenant}"), TenantIssuers: oauth.TenantIssuers{JWT: oauth.JWT{RoleClaims: []string{"groups"}}}},
	} {
		if _, err := oauth.New(cfg); err == nil || !strings.Contains(err.Error(), "Config."+want) {
			t.Errorf("want %s, got %v", want, err)
		}
	}
}

// multiTenantEntra is the manual's recipe. app is the application id of the API's registration.
func multiTenantEntra(app string) oauth.Config {
	cfg := oauth.Config{
		ScopePrefix:    "https://saas.example/t/{tenant}/mcp/",
		RequiredScopes: []string{"access_as_user"}, // keeps out the directory's other applications
		TenantIssuers:  oauth.TenantIssuers{JWT: oauth.JWT{Audiences: []string{app}}},
	}
	return cfg
}

// Every directory's tokens have the same audience and the same keys, so only the issuer keeps them apart.
func TestMultiTenantEntra(t *testing.T) {
	const app = "6e74172b-be56-4843-9ff4-e66a39bb12e3"
	s, directories := newSaaS(t, multiTenantEntra(app)), http.NewServeMux()
	s.hosts.Store("login.microsoftonline.test", directories)
	tokens := map[string]string{}
	for _, tenant := range []string{"acme", "globex"} {
		issuer := oauthtest.NewIssuerAt("https://login.microsoftonline.test/" + tenant + "-guid/v2.0")
		issuer.RotateTo(rsaKey())
		directories.Handle("/"+tenant+"-guid/", issuer)
		s.setIssuer(tenant, issuer.URL)
		mint := func(scope any) string {
			return issuer.Mint(oauthtest.Token{Audience: app, Header: members{"typ": "JWT"}, Claims: members{"client_id": nil, "azp": "vscode", "azpacr": "0", "scp": scope}})
		}
		tokens[tenant] = mint("access_as_user")
		s.at(tenant, tokens[tenant]).Want(t, http.StatusOK)
		s.at(tenant, mint(nil)).Want(t, http.StatusForbidden)
	}
	s.at("acme", tokens["globex"]).Want(t, http.StatusUnauthorized)
}
