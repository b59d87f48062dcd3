package oauth_test

import (
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"fmt"
	"net/http"
	"os/exec"
	"strings"
	"testing"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
	"github.com/mcpmount/mcpmount/reqctx"
)

func TestEveryFaultIsReportedAtOnce(t *testing.T) {
	someone := reqctx.Principal{Subject: "ann"}
	public := pemOf("PUBLIC KEY", must(x509.MarshalPKIXPublicKey(rsaKey().Public())))
	small := must(rsa.GenerateKey(rand.Reader, 1024))
	_, err := oauth.New(oauth.Config{
		Resource: "shop.example/mcp", Issuer: "http://login.example",
		AdvertisedIssuers: []string{"https://a.example?x", "https://me:hunter2@a.example", "https://bücher.example", "https://a.example/x "},
		RequiredScopes:    []string{"read write"}, AdvertisedScopes: []string{""}, ScopePrefix: `"`,
		ImpliedScopes: map[string][]string{"é": {"a\n"}}, CacheSize: -1, LookupTimeout: 10, MaxWaiting: -1,
		JWT: []oauth.JWT{
			{JWKSURL: "http://keys.example", KeyMaxAge: 600, Audiences: []string{""}, RoleClaims: []string{"roles "}},
			{Secret: []byte("hunter2")},
			{Issuer: "a", Secret: public},
			{Issuer: "b", Keys: []byte("key.pem")},
			{Issuer: "c", Keys: pemOf("RSA PRIVATE KEY", x509.MarshalPKCS1PrivateKey(rsaKey()))},
			{Issuer: "d", Keys: pemOf("RSA PUBLIC KEY", x509.MarshalPKCS1PublicKey(&small.PublicKey))},
			{Issuer: "e", Keys: public, JWKSURL: "https://keys.example"},
			{Issuer: "f"},
			{Issuer: "g", Keys: []byte(`{"kty":"oct","k":"aHVudGVyMg"}`)},
			{Issuer: "h", Keys: pemOf("CERTIFICATE", []byte("x"))},
		},
		Introspection: []oauth.Introspection{
			{URL: "/introspect", CacheFor: -1, MaxFailures: -1, MaxCalls: -1},
			{ClientID: "a", ClientSecret: "hunter2"},
			{ClientID: "a", ClientSecret: "hunter2", Prefix: "a*"},
		},
		APIKeys: []oauth.APIKey{
			{Key: "hunter2", Principal: someone}, {Key: "hunter2hunter2hunter2\n", Principal: someone},
			{Key: "hunter2hunter2hunter2"}, {Key: "hunter2hunter2hunter2", Principal: someone},
		},
	})
	want := []string{
		"Resource: it is not a URL", "Issuer: it is plain http",
		"AdvertisedIssuers[0]: it has a query", "AdvertisedIssuers[1]: it has a user name",
		"AdvertisedIssuers[2]: its host is not plain ASCII", "AdvertisedIssuers[3]: it is not a URL",
		`RequiredScopes: "read write" is not a scope`, `AdvertisedScopes: "" is not`, "ScopePrefix:",
		`ImpliedScopes: "é"`, `ImpliedScopes["é"]: "a\n"`, "CacheSize: -1 is negative",
		"JWT[0].JWKSURL: it is plain http", "JWT[0].KeyMaxAge: 600ns", "JWT[0].Audiences: a name is empty", "JWT[0].RoleClaims: a name",
		"JWT[1].Issuer: an earlier entry", "JWT[1].Secret: it has 7 bytes", "JWT[2].Secret: it is PEM",
		"JWT[3].Keys: it holds no key", "JWT[4].Keys: it holds a RSA PRIVATE KEY", "JWT[5].Keys: an RSA key has 1024 bits",
		"JWT[6]: it has more than one", "JWT[7].Issuer: with no JWKSURL", "JWT[8].Keys: a key is private, secret", "JWT[9].Keys: its CERTIFICATE is damaged",
		"Introspection[0]: it lacks a ClientID", "Introspection[0].URL: it is not a URL", "Introspection[0].CacheFor:", "Introspection[0].MaxFailures:",
		"LookupTimeout: 10ns is too short", "MaxWaiting: -1 is negative", "Introspection[0].MaxCalls:",
		"Introspection[1].Prefix: an earlier entry", "Introspection[2].Prefix: no bearer token",
		"APIKeys[0].Key: it has 7 characters", "APIKeys[1].Key: it has a character", "APIKeys[2].Principal: it names nobody", "APIKeys[3].Key: an earlier key",
	}
	if err == nil {
		t.Fatal("no error")
	}
	for _, fault := range want {
		if !strings.Contains(err.Error(), "oauth: Config."+fault) {
			t.Errorf("%q is not reported", fault)
		}
	}
	if strings.Count(err.Error(), "\n")+1 != len(want) || strings.Contains(err.Error(), "hunter2") || t.Failed() {
		t.Errorf("got:\n%v", err)
	}
}

func TestWhatAConfigNeeds(t *testing.T) {
	for want, cfg := range map[string]oauth.Config{
		"Issuer: there is no way":                    {Resource: resource},
		"Resource: it is missing":                    {Issuer: issuerURL},
		"JWT[0].Issuer: it is missing":               {Resource: resource, JWT: []oauth.JWT{{JWKSURL: issuerURL}}},
		"Resource: it has a user name or a fragment": {Resource: resource + "#", Issuer: issuerURL},
	} {
		if _, err := oauth.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	build(t, oauth.Config{Resource: "http://LocalHost:8080/mcp", Issuer: "http://[::1]:9000"})
	build(t, oauth.Config{Resource: "http://shop/mcp", Issuer: "http://keycloak:8080/realms/shop", InsecureHTTP: true})
}

func TestNewCopiesItsConfigAndAsksNobody(t *testing.T) {
	issuer, asked := oauthtest.NewIssuerAt(issuerURL), 0
	cfg := oauth.Config{
		RequiredScopes: []string{"read"}, ImpliedScopes: map[string][]string{"admin": {"read"}},
		JWT:        []oauth.JWT{{Audiences: []string{"shop"}}},
		HTTPClient: serving(func(w http.ResponseWriter, r *http.Request) { asked++; issuer.ServeHTTP(w, r) }),
	}
	f := setUpWith(t, issuer, cfg)
	cfg.RequiredScopes[0], cfg.ImpliedScopes["admin"][0], cfg.JWT[0].Audiences[0] = "x", "y", "z"
	if asked != 0 || cfg.HTTPClient.CheckRedirect != nil {
		t.Errorf("New made %d requests, or changed the client", asked)
	}
	f.accepts(issuer.Mint(oauthtest.Token{Audience: "shop", Scopes: []string{"admin"}}))
}

func TestNoMCPServerIsLinked(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", ".", "./oauthtest").Output()
	if deps := string(out); err != nil || strings.Contains(deps, "go-sdk/mcp\n") || strings.Contains(deps, "go-chi") {
		t.Errorf("%v:\n%s", err, deps)
	}
}

func TestAWildcardOrPlaceholderInAURLIsAFault(t *testing.T) {
	secret := []byte(rand.Text() + rand.Text())
	fields := map[string]func(*oauth.Config, string){
		"Resource":             func(c *oauth.Config, u string) { c.Resource = u },
		"Issuer":               func(c *oauth.Config, u string) { c.Issuer = u },
		"AdvertisedIssuers[0]": func(c *oauth.Config, u string) { c.AdvertisedIssuers = []string{u} },
		"JWT[0].Issuer":        func(c *oauth.Config, u string) { c.JWT = []oauth.JWT{{Issuer: u}} },
		"JWT[0].JWKSURL":       func(c *oauth.Config, u string) { c.JWT = []oauth.JWT{{JWKSURL: u}} },
		"Introspection[0].URL": func(c *oauth.Config, u string) {
			c.Introspection = introspecting(oauth.Introspection{URL: u}).Introspection
		},
	}
	for field, set := range fields {
		for _, u := range []string{
			"https://*.saas.example/mcp", "https://{customer}.saas.example/mcp", "https://<tenant>.saas.example/mcp",
			"https://${TENANT}.saas.example/mcp", "https://$TENANT.saas.example/mcp", "https://.saas.example/mcp",
			"https://login.example/{tenantid}/v2.0", "https://saas.example/mcp/*",
		} {
			cfg := oauth.Config{Resource: resource, Issuer: issuerURL}
			set(&cfg, u)
			_, err := oauth.New(cfg)
			if err == nil || !strings.Contains(err.Error(), "Config."+field+":") || strings.Count(err.Error(), "wildcard or a placeholder") != 1 {
				t.Errorf("%s = %s: got %v", field, u, err)
			}
		}
	}
	if _, err := oauth.New(oauth.Config{Resource: resource, JWT: []oauth.JWT{{Issuer: "https://*.example", Secret: secret}}}); err == nil {
		t.Error("a wildcard issuer with a fixed key is accepted")
	}
	build(t, oauth.Config{Resource: "https://my_shop-1.example./mcp", Issuer: issuerURL, JWT: []oauth.JWT{{JWKSURL: issuerURL + "/keys?for=*"}}})
}

func TestAZeroValueFailsWhenItIsWired(t *testing.T) {
	wantPanic := func(words string, wire func()) {
		t.Helper()
		defer func() {
			t.Helper()
			if got := fmt.Sprint(recover()); !strings.Contains(got, words) {
				t.Errorf("the panic is %s, want %q", got, words)
			}
		}()
		wire()
	}
	for _, a := range []*oauth.Authenticator{nil, {}} {
		wantPanic("oauth.New", func() { a.Middleware(describe) })
		wantPanic("oauth.New", func() { a.MetadataHandler() })
		wantPanic("oauth.New", func() { a.MetadataPaths() })
		if _, err := a.Verify(t.Context(), "token"); err == nil || !strings.Contains(err.Error(), "oauth.New") || a.Shutdown(t.Context()) != nil {
			t.Errorf("Verify: %v", err)
		}
	}
	wantPanic("handler to protect is nil", func() { setUp(t, oauth.Config{}).Middleware(nil) })
	wantPanic("handler to protect is nil", func() { oauth.RequireScopes("read")(nil) })

	for _, v := range []oauth.Verifier{oauth.VerifierFunc(nil), (*oauth.Authenticator)(nil), new(oauth.Authenticator)} {
		if _, err := oauth.New(oauth.Config{Verifier: v}); err == nil || !strings.Contains(err.Error(), "Verifier: it is a nil or zero") {
			t.Errorf("%T: got %v", v, err)
		}
		if _, err := v.Verify(t.Context(), "token"); err == nil {
			t.Errorf("%T verifies a token", v)
		}
	}

	for _, issuer := range []*oauthtest.Issuer{nil, {}} {
		wantPanic("NewIssuer", func() { issuer.Client() })
		wantPanic("NewIssuer", func() { issuer.Mint(oauthtest.Token{}) })
		wantPanic("NewIssuer", func() { issuer.MintOpaque(oauthtest.Token{}) })
		testkit.Post(issuer, "").Want(t, 500)
		issuer.Close()
	}
}
