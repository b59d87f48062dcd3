package authserver_test

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"reflect"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/internal/wiring"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/reqctx"
)

const day = 24 * time.Hour

func sharing(store authserver.Store, keys ...[]byte) func(*authserver.Config) {
	return func(c *authserver.Config) { c.Store, c.Keys = store, keys }
}

func wantValid(t *testing.T, v oauth.Verifier, token string) reqctx.Principal {
	t.Helper()
	p, err := v.Verify(t.Context(), token)
	if err != nil {
		t.Fatalf("Verify: %v", err)
	}
	return p
}

func wantInvalid(t *testing.T, v oauth.Verifier, token string) {
	t.Helper()
	if p, err := v.Verify(t.Context(), token); !errors.Is(err, oauth.ErrInvalidToken) {
		t.Errorf("Verify: %+v, %v; want ErrInvalidToken", p, err)
	}
}

// wantSent checks that reply sends the browser to the public client with an error.
func wantSent(t *testing.T, reply *authkit.Reply, code string) {
	t.Helper()
	if reply.Status != http.StatusSeeOther || !strings.HasPrefix(reply.Header.Get("Location"), authkit.Callback+"?") ||
		reply.Sent.Get("error") != code || reply.Sent.Has("code") || reply.Sent.Get("state") != "xyz" || reply.Sent.Get("iss") != authkit.Issuer {
		t.Errorf("got %d %q, want a redirect with %s, state and iss", reply.Status, reply.Header.Get("Location"), code)
	}
	if text := reply.Sent.Get("error_description"); !regexp.MustCompile(`^[\x20\x21\x23-\x5B\x5D-\x7E]+$`).MatchString(text) {
		t.Errorf("the description %q is not as RFC 6749 allows", text)
	}
}

func wantText(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func TestMetadata(t *testing.T) {
	reply := authkit.NewApp(t).As(t, "").Get("/.well-known/oauth-authorization-server")
	var got, want map[string]any
	if err := errors.Join(json.Unmarshal([]byte(reply.Body), &got), json.Unmarshal([]byte(`{
		"issuer": "https://shop.example",
		"authorization_endpoint": "https://shop.example/oauth/authorize",
		"token_endpoint": "https://shop.example/oauth/token",
		"registration_endpoint": "https://shop.example/oauth/register",
		"revocation_endpoint": "https://shop.example/oauth/revoke",
		"jwks_uri": "https://shop.example/oauth/jwks",
		"scopes_supported": ["read", "write", "offline_access"],
		"response_types_supported": ["code"],
		"response_modes_supported": ["query"],
		"grant_types_supported": ["authorization_code", "refresh_token"],
		"token_endpoint_auth_methods_supported": ["none", "client_secret_basic", "client_secret_post"],
		"revocation_endpoint_auth_methods_supported": ["none", "client_secret_basic", "client_secret_post"],
		"code_challenge_methods_supported": ["S256"],
		"authorization_response_iss_parameter_supported": true,
		"client_id_metadata_document_supported": true,
		"protected_resources": ["https://shop.example/mcp"],
		"mcpmount_authserver": true
	}`), &want)); err != nil {
		t.Fatal(err)
	}
	if !reflect.DeepEqual(got, want) || reply.Header.Get("Content-Type") != "application/json" {
		t.Errorf("%s: %s", reply.Header.Get("Content-Type"), reply.Body)
	}
}

func TestMount(t *testing.T) {
	type router interface {
		http.Handler
		Handle(string, http.Handler)
	}
	fallback := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "the app's own page") })
	for name, newRouter := range map[string]func() router{
		"chi":      func() router { r := chi.NewRouter(); r.Get("/*", fallback); return r },
		"ServeMux": func() router { r := http.NewServeMux(); r.Handle("GET /", fallback); return r },
	} {
		for path, wellKnown := range map[string]string{"": "", "/": "", "/t/acme": "/t/acme", "/t/acme/": "/t/acme", "/%E5%BA%97": "/%E5%BA%97"} {
			t.Run(name+path, func(t *testing.T) {
				cfg := authkit.Config(authkit.Issuer, new(authkit.Users))
				cfg.Issuer += path
				server, err := authserver.New(cfg)
				if err != nil {
					t.Fatal(err)
				}
				r := newRouter()
				if err := server.Mount(r); err != nil {
					t.Fatal(err)
				}
				alice := authkit.NewAgent(t, r, cfg.Issuer, "alice")
				wantText(t, alice.Get("/.well-known/oauth-authorization-server"+wellKnown).Body,
					`"issuer":"`+cfg.Issuer+`"`, `"token_endpoint":"`+authkit.Issuer+wellKnown+`/oauth/token"`)
				sent := alice.Decide(alice.Authorize(), "allow").Sent
				access, _ := alice.Tokens(alice.Redeem(sent.Get("code")))
				if p := wantValid(t, server, access); p.Issuer != cfg.Issuer || sent.Get("iss") != cfg.Issuer {
					t.Errorf("the issuer is %q in the token and %q in the response", p.Issuer, sent.Get("iss"))
				}
				wantText(t, alice.Get("/products").Body, "the app's own page")
				if err := server.Mount(r); err == nil {
					t.Error("a second Mount replaced the routes")
				}
			})
		}
	}
}

func TestCORS(t *testing.T) {
	app := authkit.NewApp(t)
	a := authkit.NewAgent(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/authorize") { // an app with CORS of its own
			w.Header().Set("Access-Control-Allow-Origin", "https://page.example")
		}
		app.Mux.ServeHTTP(w, r)
	}), authkit.Issuer, "alice")
	for path, method := range map[string]string{
		"/.well-known/oauth-authorization-server": "GET", "/oauth/jwks": "GET", "/oauth/token": "POST", "/oauth/register": "POST", "/oauth/revoke": "POST",
	} {
		preflight := a.Do("OPTIONS", path, "", "Origin", "https://page.example", "Access-Control-Request-Method", method)
		actual := a.Do(method, path, "", "Origin", "https://page.example")
		if h := preflight.Header; preflight.Status != 204 || h.Get("Access-Control-Allow-Origin") != "*" || h.Get("Access-Control-Allow-Methods") != method ||
			!strings.Contains(h.Get("Access-Control-Allow-Headers"), "Authorization") || actual.Header.Get("Access-Control-Allow-Origin") != "*" {
			t.Errorf("%s: %d %v, then %v", path, preflight.Status, h, actual.Header)
		}
	}
	for _, reply := range []*authkit.Reply{a.Authorize(), a.Do("OPTIONS", "/oauth/authorize", ""), a.Do("OPTIONS", "/oauth/consent", "")} {
		if reply.Header.Get("Access-Control-Allow-Origin") != "" {
			t.Errorf("a page offers CORS: %v", reply.Header)
		}
	}
}

func TestWrongMethod(t *testing.T) {
	a := authkit.NewApp(t).As(t, "alice")
	_, ticket := a.Form(a.Authorize())
	for _, path := range []string{"/oauth/token", "/oauth/register", "/oauth/revoke", "/oauth/consent?decision=allow&ticket=" + ticket} {
		reply := a.Get(path)
		if reply.Want(t, 405, "invalid_request"); reply.Header.Get("Allow") != "POST" {
			t.Errorf("%s allows %q", path, reply.Header.Get("Allow"))
		}
	}
}

func TestConfigFaults(t *testing.T) {
	weak, _ := rsa.GenerateKey(rand.Reader, 1024)
	p384, _ := ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	key := authserver.GenerateKey()
	client := func(c authserver.Client) func(*authserver.Config) {
		return func(cfg *authserver.Config) { cfg.Clients = append(cfg.Clients, c) }
	}
	uris := []string{authkit.Callback}
	for _, c := range []struct {
		want   string
		change func(*authserver.Config)
	}{
		{"Issuer: it is empty", func(c *authserver.Config) { c.Issuer = "" }},
		{"not an absolute URL", func(c *authserver.Config) { c.Issuer = "shop.example" }},
		{"use https", func(c *authserver.Config) { c.Issuer = "http://shop.example" }},
		{"use https", func(c *authserver.Config) { c.Issuer = "http://localhost.shop.example" }},
		{"a query or a fragment", func(c *authserver.Config) { c.Issuer += "?" }},
		{"a query or a fragment", func(c *authserver.Config) { c.Resource += "#x" }},
		{"a user name", func(c *authserver.Config) { c.Issuer = "https://me@shop.example" }},
		{"Issuer: \"https://*.saas.example\" has a wildcard", func(c *authserver.Config) { c.Issuer = "https://*.saas.example" }},
		{"a placeholder", func(c *authserver.Config) { c.Resource = "https://{customer}.saas.example/mcp" }},
		{"a placeholder", func(c *authserver.Config) { c.OtherResources = []string{"https://<tenant>.saas.example/mcp"} }},
		{"Login.Issuer: \"https://$HOST\" has a wildcard", func(c *authserver.Config) { c.Login = authserver.OIDCLogin{Issuer: "https://$HOST"} }},
		{"a placeholder", func(c *authserver.Config) { c.Resource = "https://.saas.example/mcp" }},
		{"no valid host", func(c *authserver.Config) { c.Resource = "https://saas.example:99999/mcp" }},
		{"Login: it is nil", func(c *authserver.Config) { c.Login = (*authserver.OIDCLogin)(nil) }},
		{"a wildcard or a placeholder", func(c *authserver.Config) { c.Issuer += "/{tenant}" }},
		{"a plain path", func(c *authserver.Config) { c.Issuer += "/a/../b" }},
		{"Resource: \"http://shop", func(c *authserver.Config) { c.Resource = "http://shop.example/mcp" }},
		{"OtherResources[0]", func(c *authserver.Config) { c.OtherResources = []string{c.Resource + "/"} }},
		{"Login: it is nil", func(c *authserver.Config) { c.Login = nil }},
		{"Login.PageURL", func(c *authserver.Config) { c.Login = authserver.AppLogin{} }},
		{"register https://shop.example/oauth/callback", func(c *authserver.Config) { c.Login = authserver.OIDCLogin{} }},
		{"Login.User", func(c *authserver.Config) {
			c.Login = &authserver.OIDCLogin{Issuer: "https://id.example", ClientID: "x"}
		}},
		{"Login.Identify", func(c *authserver.Config) { c.Login = authserver.OAuth2Login{} }},
		{"Login.TokenURL: \"http://id.example\" would carry", func(c *authserver.Config) { c.Login = authserver.OAuth2Login{TokenURL: "http://id.example"} }},
		{"Login.ClientSecret", func(c *authserver.Config) { c.Login = authserver.GitHubLogin{URL: "https://git.example"} }},
		{"Login.APIURL", func(c *authserver.Config) {
			c.Login = authserver.GitHubLogin{URL: "https://git.example", APIURL: "http://git.example"}
		}},
		{"Scopes[1]: \"a b\"", func(c *authserver.Config) { c.Scopes[1].Name = "a b" }},
		{"listed twice", func(c *authserver.Config) { c.Scopes[1].Name = "read" }},
		{"built in", func(c *authserver.Config) { c.Scopes[1].Name = "offline_access" }},
		{"no Description", func(c *authserver.Config) { c.Scopes[1].Description = " " }},
		{"DefaultScopes[0]", func(c *authserver.Config) { c.DefaultScopes = []string{"admin"} }},
		{"Keys: a Store needs a key", sharing(authserver.NewMemoryStore())},
		{"Keys[0]: it is not PEM", sharing(nil, []byte("key.pem"))},
		{"Keys[1]: it is listed twice", sharing(nil, key, key)},
		{"2048 bits", sharing(nil, encodeKey(t, weak))},
		{"P-256", sharing(nil, encodeKey(t, p384))},
		{"RedirectSchemes[0]: \"javascript\"", func(c *authserver.Config) { c.RedirectSchemes = []string{"JavaScript"} }},
		{"with no colon", func(c *authserver.Config) { c.RedirectSchemes = []string{"cursor://"} }},
		{"Clients[2].ID", client(authserver.Client{RedirectURIs: uris})},
		{"listed twice", client(authserver.Client{ID: authkit.Public, RedirectURIs: uris})},
		{"Clients[2].RedirectURIs: it is empty", client(authserver.Client{ID: "x"})},
		{"Clients[2].RedirectURIs[0]", client(authserver.Client{ID: "x", RedirectURIs: []string{"http://client.example/"}})},
		{"short enough to guess", client(authserver.Client{ID: "x", Secret: "hunter2", RedirectURIs: uris})},
		{"Clients[2].InsecureNoPKCE", client(authserver.Client{ID: "x", InsecureNoPKCE: true, RedirectURIs: uris})},
		{"DocumentProxy: it is not a proxy's URL", func(c *authserver.Config) { c.DocumentProxy = "me:hunter2@proxy.example:3128" }},
		{"DocumentProxy: it is empty", func(c *authserver.Config) { c.DocumentProxyHosts = []string{"app.example.com"} }},
		{"DocumentProxyHosts: it is empty", func(c *authserver.Config) { c.DocumentProxy = "http://proxy.example" }},
		{"DocumentProxyHosts[0]", func(c *authserver.Config) {
			c.DocumentProxy, c.DocumentProxyHosts = "http://proxy.example", []string{"*.example.com"}
		}},
		{"DocumentProxyHosts[0]", func(c *authserver.Config) {
			c.DocumentProxy, c.DocumentProxyHosts = "http://proxy.example", []string{"https://example.com"}
		}},
		{"no effect with DisableClientDocuments", func(c *authserver.Config) { c.DocumentProxy, c.DisableClientDocuments = "http://proxy.example", true }},
		{"RefreshesPerMinute", func(c *authserver.Config) { c.RefreshesPerMinute = -1 }},
		{"a line break", client(authserver.Client{ID: "x", Secret: "hunter2hunter2hunter2hunter2\n", RedirectURIs: uris})},
		{"no other client", func(c *authserver.Config) {
			c.Clients, c.DisableRegistration, c.DisableClientDocuments = nil, true, true
		}},
		{"AccessTokenTTL: 900ns", func(c *authserver.Config) { c.AccessTokenTTL = 900 }},
		{"RefreshTokenTTL", func(c *authserver.Config) { c.RefreshTokenTTL = time.Minute }},
		{"RefreshGrace: it is negative", func(c *authserver.Config) { c.RefreshGrace = -1 }},
		{"set InsecureLongRefreshGrace", func(c *authserver.Config) { c.RefreshGrace = 15 * time.Minute }},
		{"MaxGrantAge", func(c *authserver.Config) { c.MaxGrantAge = -1 }},
		{"RevocationDelay", func(c *authserver.Config) { c.RevocationDelay = -1 }},
		{"RegistrationsPerHour", func(c *authserver.Config) { c.RegistrationsPerHour = -1 }},
		{"StoreTimeout: 5ns", func(c *authserver.Config) { c.StoreTimeout = 5 }},
		{"HookTimeout", func(c *authserver.Config) { c.HookTimeout = -time.Second }},
		{"MaxPendingCalls", func(c *authserver.Config) { c.MaxPendingCalls = -1 }},
		{"MaxUnusedClients", func(c *authserver.Config) { c.MaxUnusedClients = -1 }},
	} {
		cfg := authkit.Config(authkit.Issuer, new(authkit.Users))
		c.change(&cfg)
		if _, err := authserver.New(cfg); err == nil || !strings.Contains(err.Error(), c.want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("got %v, want %q", err, c.want)
		}
	}
	_, err := authserver.New(authserver.Config{})
	wantText(t, fmt.Sprint(err), "authserver: Config.Issuer:", "authserver: Config.Resource:", "authserver: Config.Login:")
}

func TestZeroServerFailsAndNamesNew(t *testing.T) {
	for _, s := range []*authserver.Server{nil, {}} {
		_, verify := s.Verify(t.Context(), "token")
		_, verifierFor := s.VerifierFor(authkit.Resource)
		_, grants := s.Grants(t.Context(), "alice")
		for _, err := range []error{verify, verifierFor, grants, s.Mount(http.NewServeMux()), s.Revoke(t.Context(), "alice", "x"), s.RevokeAll(t.Context(), "alice")} {
			wantText(t, fmt.Sprint(err), "authserver.New")
		}
		func() {
			defer func() { wantText(t, fmt.Sprint(recover()), "authserver.New") }()
			s.Routes()
		}()
		if !wiring.Unusable(s) {
			t.Error("a constructor would take it for a Verifier")
		}
	}
}

func TestConfigIsCopied(t *testing.T) {
	app := authkit.NewApp(t)
	app.Config.Scopes[0].Name = "changed"
	app.Config.Clients[0].RedirectURIs[0] = "https://changed.example/"
	access, _ := app.As(t, "alice").SignIn()
	if p := wantValid(t, app, access); !p.HasScope("read") {
		t.Errorf("scopes %v", p.Scopes)
	}
}

func TestLogNamesTheValueAndTheSetting(t *testing.T) {
	for name, c := range map[string]struct {
		send func(*authkit.Agent)
		want []string
	}{
		"resource": {
			func(a *authkit.Agent) { a.Authorize("resource", "https://other.example/mcp?key=hunter2") },
			[]string{"client=desktop", "resource=https://other.example/mcp?…", "Config.Resource"},
		},
		"scheme": {
			func(a *authkit.Agent) { a.Register(`{"client_name":"Notes","redirect_uris":["notes://cb"]}`) },
			[]string{"client_name=Notes", "redirect_uri=notes://cb", "Config.RedirectSchemes"},
		},
		"redirect": {
			func(a *authkit.Agent) { a.Authorize("redirect_uri", "http://127.0.0.1/other") },
			[]string{"client=desktop", "redirect_uri=http://127.0.0.1/other", "RedirectURIs are " + authkit.Callback},
		},
		"no PKCE": {func(a *authkit.Agent) { a.Authorize("code_challenge", "-") }, []string{"client=desktop", "InsecureNoPKCE"}},
		"scope": {
			func(a *authkit.Agent) { a.Authorize("scope", "write") },
			[]string{"client=desktop", "scope=write", "subject=bob", "Login.User allows"},
		},
		"consent": {func(a *authkit.Agent) { a.Decide(a.Authorize(), "deny") }, []string{"client=desktop", "scope=read", "resource=" + authkit.Resource}},
		"a forgotten client": {
			func(a *authkit.Agent) {
				a.Post("/oauth/token", authkit.Params("refresh_token", "hunter2"), basic("gone", "hunter2")...)
			},
			[]string{"client=gone", "Config.Store"},
		},
		"a long value": {
			func(a *authkit.Agent) { a.Refresh("x", "client_id", "a\nb"+strings.Repeat("c", 60_000)) },
			[]string{`client="a\nbccc`},
		},
	} {
		t.Run(name, func(t *testing.T) {
			logger, log := testkit.Log()
			c.send(authkit.NewApp(t, func(c *authserver.Config) { c.Logger = logger }).As(t, "bob"))
			text := log.String()
			if wantText(t, text, c.want...); strings.Count(text, "\n") != 1 || len(text) > 1000 || strings.Contains(text, "hunter2") {
				t.Errorf("the log has %.2000s", text)
			}
		})
	}
}

func TestLogHoldsNoSecret(t *testing.T) {
	logger, text := testkit.Log()
	app := authkit.NewApp(t, func(c *authserver.Config) { c.Logger = logger })
	a := app.As(t, "alice")
	client := a.Register(`{"redirect_uris":["` + authkit.Callback + `"]}`).JSON
	own := []string{"client_id", client.ClientID, "client_secret", client.ClientSecret}
	code := a.Code("client_id", client.ClientID)
	a.Redeem(code, "client_secret", client.ClientSecret)
	a.Get("/oauth/token?code=" + code)
	access, refresh := a.Tokens(a.Redeem(code, own...))
	a.Refresh(refresh)
	a.Redeem(code, own...)
	_, err := app.Verify(t.Context(), access)

	wantText(t, text.String(), "authserver: granted", "subject=alice", `level=WARN msg="authserver: a code was replayed"`, "authserver: revoked", "error=invalid_grant")
	for secret := range strings.SplitSeq(strings.Join([]string{code, access, refresh, client.ClientSecret, authkit.Verifier}, "."), ".") {
		if strings.Contains(text.String()+err.Error(), secret) {
			t.Errorf("%s is in the log or an error", secret)
		}
	}
}
