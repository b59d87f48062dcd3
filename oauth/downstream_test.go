package oauth_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
	"github.com/mcpmount/mcpmount/reqctx"
)

const billingURL = "https://billing.internal"

// billingAt returns a target whose service takes only issuer's tokens for itself, and says whose they are.
func billingAt(t testing.TB, issuer *oauthtest.Issuer) oauth.Target {
	api := setUpWith(t, issuer, oauth.Config{Resource: billingURL})
	return oauth.Target{URL: billingURL, ClientID: "mcp", ClientSecret: "s3cr3t", Transport: serving(api.handler.ServeHTTP).Transport}
}

func calling(target oauth.Target) oauth.Config {
	return oauth.Config{Downstream: map[string]oauth.Target{"billing": target}}
}

// toolContext returns the context that a tool has in a request with token.
func toolContext(t testing.TB, middleware testkit.Middleware, url, token string) (ctx context.Context) {
	t.Helper()
	r := httptest.NewRequest(http.MethodGet, url, nil)
	if token != "" {
		r.Header.Set("Authorization", "Bearer "+token)
	}
	testkit.Serve(middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { ctx = r.Context() })), r).Want(t, http.StatusOK)
	return ctx
}

func (f *fixture) tool(token string) context.Context {
	return toolContext(f.t, f.Middleware, resource, token)
}

// fetch does what a tool would.
func fetch(ctx context.Context, url string) (string, error) {
	client, err := oauth.Client(ctx, "billing")
	if err != nil {
		return "", err
	}
	resp, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return fmt.Sprint(resp.StatusCode, " ", string(body)), err
}

func wantFetch(ctx context.Context, t *testing.T, want string) {
	t.Helper()
	if got, err := fetch(ctx, billingURL); err != nil || !strings.HasPrefix(got, want) {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

// tokenEndpoint returns a client that reaches issuer, but h in place of its token endpoint.
func tokenEndpoint(issuer *oauthtest.Issuer, h http.HandlerFunc) *http.Client {
	return serving(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/token" {
			h(w, r)
		} else {
			issuer.ServeHTTP(w, r)
		}
	})
}

func TestEachCallerReachesTheServiceAsThemselves(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issuer := oauthtest.NewIssuerAt(issuerURL)
		cfg := calling(billingAt(t, issuer))
		cfg.HTTPClient = tokenEndpoint(issuer, func(w http.ResponseWriter, r *http.Request) {
			time.Sleep(time.Second) // so that the calls overlap
			issuer.ServeHTTP(w, r)
		})
		f := setUpWith(t, issuer, cfg)
		one := f.mint("read")
		if _, err := oauth.Client(f.tool(one), "billing"); err != nil || issuer.Exchanges() != 0 {
			t.Fatalf("before any request there were %d exchanges, and %v", issuer.Exchanges(), err)
		}
		atOnce(100, func(int) (_ testkit.Reply) {
			wantFetch(f.tool(one), t, "200 sub=test-user client=mcp scopes=[read]")
			return
		})()
		if wantFetch(f.tool(one), t, "200"); issuer.Exchanges() != 1 {
			t.Errorf("101 calls on one token caused %d exchanges", issuer.Exchanges())
		}
		atOnce(100, func(i int) (_ testkit.Reply) {
			wantFetch(f.tool(issuer.Mint(oauthtest.Token{Audience: resource, Subject: fmt.Sprint("user", i)})), t, fmt.Sprintf("200 sub=user%d ", i))
			return
		})()
		wantFetch(f.tool(f.mint()), t, "200 sub=test-user client=mcp scopes=[]") // the same user's narrower token
	})
}

func TestTheRequestForAnExchange(t *testing.T) {
	const exchange = "grant_type=urn:ietf:params:oauth:grant-type:token-exchange&requested_token_type=urn:ietf:params:oauth:token-type:access_token"
	const subject = "subject_token=TOKEN&subject_token_type=urn:ietf:params:oauth:token-type:access_token"
	for want, target := range map[string]oauth.Target{
		"mcp:a%2Bb audience=billing&" + exchange + "&scope=x+y&" + subject:                     {Audience: "billing", Scopes: []string{"x", "y"}},
		": client_id=mcp&client_secret=a%2Bb&" + exchange + "&resource=urn:billing&" + subject: {Resource: "urn:billing", SecretInBody: true},
		": assertion=TOKEN&client_id=mcp&client_secret=a%2Bb&grant_type=urn:ietf:params:oauth:grant-type:jwt-bearer&requested_token_use=on_behalf_of" +
			"&scope=api:%2F%2Fbilling%2F.default": {OnBehalfOf: true, Scopes: []string{"api://billing/.default"}},
	} {
		issuer, got := oauthtest.NewIssuerAt(issuerURL), ""
		token := issuer.Mint(oauthtest.Token{Audience: resource})
		target.URL, target.ClientID, target.ClientSecret = billingURL, "mcp", "a+b"
		cfg := calling(target)
		cfg.HTTPClient = tokenEndpoint(issuer, func(w http.ResponseWriter, r *http.Request) {
			issuer.ServeHTTP(w, r)
			id, secret, _ := r.BasicAuth()
			got = id + ":" + secret + " " + strings.NewReplacer(token, "TOKEN", "%3A", ":").Replace(r.PostForm.Encode())
		})
		if _, err := must(oauth.TokenSource(setUpWith(t, issuer, cfg).tool(token), "billing")).Token(); err != nil || got != want {
			t.Errorf("%v\n got %s\nwant %s", err, got, want)
		}
	}
}

func TestATokenIsNotUsedPastItsExpiryOrTheCallers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		issuer := oauthtest.NewIssuerAt(issuerURL)
		f := setUpWith(t, issuer, calling(billingAt(t, issuer)))
		long, short := f.tool(issuer.Mint(oauthtest.Token{Audience: resource, Lifetime: 3 * time.Hour})), f.tool(issuer.Mint(oauthtest.Token{Audience: resource, Lifetime: time.Minute}))
		wantFetch(long, t, "200")
		wantFetch(short, t, "200")
		time.Sleep(59 * time.Minute)
		if _, err := fetch(short, billingURL); !errors.Is(err, oauth.ErrExchangeRefused) || !strings.Contains(err.Error(), "expired") {
			t.Errorf("after the caller's token had expired: %v", err)
		}
		wantFetch(long, t, "200")
		before := issuer.Exchanges()
		time.Sleep(45 * time.Second)
		if wantFetch(long, t, "200"); before != 2 || issuer.Exchanges() != 3 {
			t.Errorf("there were %d exchanges, and then %d", before, issuer.Exchanges())
		}
	})
}

func TestDownstreamTokensAreBounded(t *testing.T) {
	issuer := oauthtest.NewIssuerAt(issuerURL)
	cfg := calling(billingAt(t, issuer))
	cfg.CacheSize = 10
	f := setUpWith(t, issuer, cfg)
	var tools []context.Context
	for range 100 {
		tools = append(tools, f.tool(f.mint()))
	}
	for _, ctx := range append(tools, tools...) {
		wantFetch(ctx, t, "200")
	}
	if issuer.Exchanges() < 190 {
		t.Errorf("%d tokens were kept, with room for 10", 200-issuer.Exchanges())
	}
}

func TestATokenGoesOnlyToItsTargetsOrigin(t *testing.T) {
	var seen []string
	f := setUp(t, calling(oauth.Target{URL: billingURL + "/v1", ClientID: "mcp", ClientSecret: "s3cr3t", Transport: serving(func(w http.ResponseWriter, r *http.Request) {
		seen = append(seen, r.URL.Host+r.URL.Path)
		if to := r.URL.Query().Get("to"); to != "" {
			w.Header().Set("Location", to)
			w.WriteHeader(http.StatusTemporaryRedirect)
		} else if r.URL.Path == "/revoked" {
			w.WriteHeader(http.StatusUnauthorized)
		}
	}).Transport}))
	ctx := f.tool(f.mint())
	for _, other := range []string{"https://evil.example", "https://x.billing.internal", "http://billing.internal", "https://billing.internal:8443", "https://billing.internal@evil.example"} {
		if got, err := fetch(ctx, other); err == nil {
			t.Errorf("%s: got %s", other, got)
		}
		if got, err := fetch(ctx, billingURL+"/?to="+other); got != "307 " {
			t.Errorf("a redirect to %s: got %s, %v", other, got, err)
		}
	}
	if got, err := fetch(ctx, "https://BILLING.internal:443/?to=/moved"); got != "200 " || len(seen) != 7 || !strings.HasSuffix(seen[6], "/moved") {
		t.Errorf("got %s, %v after %q", got, err, seen)
	}
	_, _ = fetch(ctx, billingURL+"/revoked")
	if wantFetch(ctx, t, "200"); f.issuer.Exchanges() != 2 {
		t.Errorf("a token that the service had refused was kept: %d exchanges", f.issuer.Exchanges())
	}
}

// answering returns a tool's context, with an issuer that answers each exchange so.
// TOKEN in body stands for the caller's.
func answering(t testing.TB, status int, body string) (_ context.Context, token string, _ *fixture) {
	issuer := oauthtest.NewIssuerAt(issuerURL)
	token = issuer.Mint(oauthtest.Token{Audience: resource})
	cfg := calling(billingAt(t, issuer))
	cfg.HTTPClient = tokenEndpoint(issuer, func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "https://evil.example/token")
		w.WriteHeader(status)
		_, _ = io.WriteString(w, strings.NewReplacer("TOKEN", token, "PART", token[len(token)-120:len(token)-5]).Replace(body))
	})
	f := setUpWith(t, issuer, cfg)
	return f.tool(token), token, f
}

func TestThreeErrorsThatAToolCanTellApart(t *testing.T) {
	for _, c := range []struct {
		status int
		body   string
		want   error
		words  string
	}{
		{400, `{"error":"invalid_grant","error_description":"s3cr3t is bad, and so is TOKEN"}`, oauth.ErrExchangeRefused, "ask their administrator"},
		{400, `{"error":"invalid_grant","error_description":"PART"}`, oauth.ErrExchangeRefused, "ask their administrator"},
		{403, `{"error":"access_denied"}`, oauth.ErrExchangeRefused, "will not help"},
		{401, `{"error":"invalid_client"}`, oauth.ErrExchangeRefused, "tell its operator"},
		{200, `{"access_token":"TOKEN","token_type":"Bearer"}`, oauth.ErrExchangeRefused, "tell its operator"},
		{200, `{"access_token":"x","token_type":"N_A"}`, oauth.ErrExchangeRefused, "tell its operator"},
		{200, `{"access_token":"x","issued_token_type":"urn:ietf:params:oauth:token-type:refresh_token"}`, oauth.ErrExchangeRefused, "tell its operator"},
		{400, `{"error":"consent_required"}`, oauth.ErrConsentRequired, "sign in again"},
		{400, `{"error":"invalid_grant","error_description":"AADSTS65001: no consent"}`, oauth.ErrConsentRequired, "sign in again"},
		{400, `{"error":"invalid_grant","claims":"{}"}`, oauth.ErrConsentRequired, "sign in again"},
		{503, `{"error":"invalid_grant"}`, oauth.ErrIssuerUnavailable, "Try again"},
		{429, `{"error":"slow_down"}`, oauth.ErrIssuerUnavailable, "Try again"},
		{400, `<h1>TOKEN</h1>`, oauth.ErrIssuerUnavailable, "Try again"},
		{307, ``, oauth.ErrIssuerUnavailable, "Try again"},
		{200, `{"access_token":"a\r\nb"}`, oauth.ErrIssuerUnavailable, "Try again"},
	} {
		ctx, token, f := answering(t, c.status, c.body)
		_, err := fetch(ctx, billingURL)
		for _, kind := range []error{oauth.ErrExchangeRefused, oauth.ErrConsentRequired, oauth.ErrIssuerUnavailable} {
			if errors.Is(err, kind) != errors.Is(c.want, kind) || !strings.Contains(err.Error(), c.words) {
				t.Fatalf("%s: got %v", c.body, err)
			}
		}
		f.wantLogged("got no token")
		client := must(oauth.Client(ctx, "billing"))
		if shown := fmt.Sprintf("%s %#v %+v %+v %#v", f.logged, err, ctx, client.Transport, client); strings.Contains(shown, token[len(token)-60:len(token)-10]) || strings.Contains(shown, "s3cr3t") {
			t.Errorf("%s: a secret shows in %s", c.body, shown)
		}
	}
}

func FuzzExchangeAnswer(f *testing.F) {
	f.Add(true, `{"access_token":"x","token_type":"bearer","expires_in":"3600"}`)
	f.Add(true, `{"access_token":"TOKEN","expires_in":1e99}`)
	f.Add(false, `{"error":"PART","error_description":"TOKEN"}`)
	f.Fuzz(func(t *testing.T, ok bool, body string) {
		ctx, token, fixture := answering(t, map[bool]int{true: 200, false: 400}[ok], body)
		got, err := must(oauth.TokenSource(ctx, "billing")).Token()
		if err == nil && (!ok || strings.Contains(got.AccessToken, token) || got.Expiry.After(time.Now().Add(time.Hour))) {
			t.Fatalf("got %+v", got)
		}
		if strings.Contains(fmt.Sprint(err, fixture.logged), token[len(token)-60:len(token)-10]) {
			t.Fatalf("the token shows in %v or %s", err, fixture.logged)
		}
	})
}

func TestOnlyItsOwnTokensGoToAnIssuer(t *testing.T) {
	const key = "0123456789abcdef"
	issuer := oauthtest.NewIssuerAt(issuerURL)
	cfg := calling(billingAt(t, issuer))
	cfg.AllowAnonymous, cfg.JWT = true, []oauth.JWT{{}}
	cfg.APIKeys = []oauth.APIKey{{Key: key, Principal: reqctx.Principal{Issuer: issuerURL, Subject: "ann"}}}
	cfg.Verifier = oauth.VerifierFunc(func(context.Context, string) (reqctx.Principal, error) {
		return reqctx.Principal{Issuer: "https://other.example", Subject: "ann"}, nil
	})
	f := setUpWith(t, issuer, cfg)
	replaced := toolContext(t, func(h http.Handler) http.Handler {
		return testkit.Chain(h, f.Middleware, reqctx.Identify(func(*http.Request) (reqctx.Principal, error) { return reqctx.Principal{Subject: "bob"}, nil }))
	}, resource, f.mint())
	for _, ctx := range []context.Context{f.tool(key), f.tool("opaque"), f.tool(""), replaced} {
		if _, err := fetch(ctx, billingURL); !errors.Is(err, oauth.ErrExchangeRefused) || issuer.Exchanges() != 0 {
			t.Errorf("got %v after %d exchanges", err, issuer.Exchanges())
		}
	}
	if _, err := oauth.Client(f.tool(f.mint()), "biling"); err == nil || !strings.Contains(err.Error(), `no target named "biling"`) {
		t.Errorf("got %v", err)
	}
}

func TestATenantsOwnIssuerGetsOnlyItsOwnCredentials(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		target := oauth.Target{URL: billingURL, ClientID: "mcp", ClientSecret: "shared secret", Transport: serving(describe).Transport}
		target.TenantCredentials = func(_ context.Context, t reqctx.Tenant) (id, secret string, _ error) {
			if t.Name == "none" {
				return "", "", nil
			}
			return "at-" + t.Name, "own", nil
		}
		cfg := calling(target)
		cfg.MaxWaiting, cfg.JWT = 4, []oauth.JWT{{Audiences: []string{"everywhere"}}}
		s := newSaaS(t, cfg)
		tool := func(tenant, token string) context.Context {
			return toolContext(t, func(h http.Handler) http.Handler { return s.tenants.Middleware(s.Middleware(h)) }, urlOf(tenant), token)
		}
		own, slow := s.ownIssuer("own.example", "acme", "none"), s.ownIssuer("slow.example", "slow")
		var sent atomic.Value
		s.hosts.Store("own.example", http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if id, secret, ok := r.BasicAuth(); ok {
				sent.Store(id + ":" + secret)
			}
			own.ServeHTTP(w, r)
		}))
		tool("slow", tokenFor(slow, "slow"))
		s.hosts.Store("slow.example", http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() }))
		wait := atOnce(20, func(int) (_ testkit.Reply) {
			_, _ = fetch(tool("slow", tokenFor(slow, "slow")), billingURL)
			return
		})
		defer wait()
		synctest.Wait()

		if _, err := fetch(tool("none", tokenFor(own, "none")), billingURL); !errors.Is(err, oauth.ErrExchangeRefused) || sent.Load() != nil {
			t.Errorf("got %v, and the issuer got %v", err, sent.Load())
		}
		if wantFetch(tool("acme", tokenFor(own, "acme")), t, "200"); sent.Load() != "at-acme:own" || s.issuer.Exchanges() != 0 {
			t.Errorf("the tenant's issuer got %v, and the shared one %d exchanges", sent.Load(), s.issuer.Exchanges())
		}
		everywhere := s.issuer.Mint(oauthtest.Token{Audience: "everywhere"})
		wantFetch(tool("a", everywhere), t, "200")
		if wantFetch(tool("b", everywhere), t, "200"); s.issuer.Exchanges() != 2 {
			t.Error("two tenants shared a token for the service")
		}
	})
}

func TestDownstreamFaults(t *testing.T) {
	for want, change := range map[string]func(*oauth.Target){
		`"].URL: it is plain http`: func(c *oauth.Target) { c.URL = "http://billing.internal" },
		`"]: it lacks a ClientID`:  func(c *oauth.Target) { c.ClientSecret = "" },
		`"].OnBehalfOf:`:           func(c *oauth.Target) { c.OnBehalfOf = true },
		`"].TokenURL:`:             func(c *oauth.Target) { c.TokenURL = "/token" },
		`"].Scopes`:                func(c *oauth.Target) { c.Scopes = []string{"a b"} },
		`"].TenantCredentials: it do`: func(c *oauth.Target) {
			c.TenantCredentials = func(context.Context, reqctx.Tenant) (_, _ string, _ error) { return }
		},
	} {
		target := oauth.Target{URL: billingURL, ClientID: "mcp", ClientSecret: "s3cr3t"}
		change(&target)
		cfg := calling(target)
		cfg.Resource, cfg.Issuer = resource, issuerURL
		if _, err := oauth.New(cfg); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("want %s, got %v", want, err)
		}
	}
}

func ExampleClient() {
	issuer := oauthtest.NewIssuer()
	defer issuer.Close()
	billing := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		fmt.Fprint(w, "billing got a token: ", r.Header.Get("Authorization") != "")
	}))
	defer billing.Close()

	auth, err := oauth.New(oauth.Config{
		Resource: "https://shop.example/mcp",
		Issuer:   issuer.URL,
		Downstream: map[string]oauth.Target{
			"billing": {URL: billing.URL, Audience: "billing", ClientID: "shop-mcp", ClientSecret: "s3cr3t"},
		},
	})
	if err != nil {
		panic(err)
	}
	tool := func(ctx context.Context) error {
		client, err := oauth.Client(ctx, "billing")
		if err != nil {
			return err
		}
		resp, err := client.Get(billing.URL + "/invoices")
		if err != nil {
			return err // it has words for the model
		}
		defer resp.Body.Close()
		_, err = io.Copy(os.Stdout, resp.Body)
		return err
	}

	r := httptest.NewRequest(http.MethodGet, "/mcp", nil)
	r.Header.Set("Authorization", "Bearer "+issuer.Mint(oauthtest.Token{Audience: "https://shop.example/mcp"}))
	auth.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		fmt.Println(",", tool(r.Context()), "after", issuer.Exchanges(), "exchange")
	})).ServeHTTP(httptest.NewRecorder(), r)
	// Output: billing got a token: true, <nil> after 1 exchange
}

func TestARequestKeepsAContextOfItsOwn(t *testing.T) {
	f := setUp(t, calling(oauth.Target{URL: billingURL, ClientID: "mcp", ClientSecret: "s3cr3t", Transport: serving(describe).Transport}))
	ctx, hangUp := context.WithCancel(f.tool(f.mint()))
	hangUp()
	resp, err := must(oauth.Client(ctx, "billing")).Do(must(http.NewRequestWithContext(context.WithoutCancel(ctx), http.MethodPost, billingURL, nil)))
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if _, err := fetch(ctx, billingURL); !errors.Is(err, context.Canceled) {
		t.Errorf("a request with no context outlived its tool: %v", err)
	}
}

func TestAMachineReachesTheServiceAsAMachine(t *testing.T) {
	issuer := oauthtest.NewIssuerAt(issuerURL)
	f := setUpWith(t, issuer, calling(billingAt(t, issuer)))
	wantFetch(f.tool(issuer.Mint(oauthtest.Token{Audience: resource, Subject: "robot", ClientID: "robot"})), t, "200 sub= client=robot")
}
