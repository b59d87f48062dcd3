package authserver_test

import (
	"context"
	"errors"
	"io"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/oauth/authserver"
)

const keysURL = "https://app.example.com/jwks.json"

// These are the members of a document that signs, and of one that also offers none, as ChatGPT's does.
const (
	signs     = `"token_endpoint_auth_method":"private_key_jwt","jwks_uri":"` + keysURL + `",`
	signsOrNo = signs + `"token_endpoint_auth_methods_supported":["none","private_key_jwt"],`
)

func withDocumentKeys(c *authserver.Config) { c.PrivateKeyJWT = true }

// A web serves a body for each URL, in place of the network, and 502 for any other.
type web struct {
	pages   map[string]string
	fetches atomic.Int64 // of anything but the client's document
}

func serving(app *authkit.App, pages map[string]string) *web {
	w := &web{pages: pages}
	authserver.SetTransport(app.Server, w)
	return w
}

func (w *web) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.String() != documentURL {
		w.fetches.Add(1)
	}
	body, ok := w.pages[r.URL.String()]
	return &http.Response{StatusCode: map[bool]int{true: 200, false: 502}[ok], Body: io.NopCloser(strings.NewReader(body))}, nil
}

func (w *web) wantFetches(t *testing.T, when string, want int64) {
	t.Helper()
	if got := w.fetches.Load(); got != want {
		t.Errorf("%s: %d fetches, want %d", when, got, want)
	}
}

func TestRulesOfAClientAssertion(t *testing.T) {
	const tokenURL, explicit = authkit.Issuer + "/oauth/token", "client-authentication+jwt"
	asCredentials.checkRules(t, map[string]assertionRule{
		"no typ":                      {changes{"typ": nil}, ""},
		"no iat":                      {changes{"iat": nil}, ""},
		"the token endpoint as aud":   {changes{"aud": tokenURL}, ""},
		"the explicit typ":            {changes{"typ": "application/" + explicit}, ""},
		"that typ with that endpoint": {changes{"typ": explicit, "aud": tokenURL}, "only aud"},
		"an ID-JAG":                   {changes{"typ": "oauth-id-jag+jwt"}, "must have the typ"},
		"another sub":                 {changes{"sub": "alice"}, "its sub"},
	})

	signer := authkit.NewSigner()
	robot := authkit.NewApp(t, withSigningMachine(signer), withMachine("other", "read")).As(t, "")
	with := func(more ...string) *authkit.Reply {
		return asMachine(robot, asserting(signer.ClientAssertion("robot", nil), more...)...)
	}
	robot.Tokens(with()) // with no client_id
	robot.Tokens(with("client_assertion_type", "-"))
	with("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:saml2-bearer").Want(t, 401, "invalid_client")
	with("client_id", "other").Want(t, 401, "invalid_client")
	with("+client_assertion", "another").Want(t, 400, "invalid_request")
	asMachine(robot).Want(t, 401, "invalid_client") // a secret
	asMachine(robot, asserting(signer.ClientAssertion("other", nil))...).Want(t, 401, "invalid_client")
}

func TestClientThatMustSign(t *testing.T) {
	signer := authkit.NewSigner()
	listed := func(keys []byte, url string) func(*authserver.Config) {
		return func(c *authserver.Config) { c.Clients[0].Keys, c.Clients[0].JWKSURL = keys, url }
	}
	for name, c := range map[string]struct {
		id, members string
		change      func(*authserver.Config)
	}{
		"listed with keys":     {authkit.Public, "", listed(signer.JWKS, "")},
		"listed with a URL":    {authkit.Public, "", listed(nil, keysURL)},
		"a document with keys": {documentURL, `"token_endpoint_auth_method":"private_key_jwt","jwks":` + string(signer.JWKS) + `,`, withDocumentKeys},
		"a document's URL":     {documentURL, signs, withDocumentKeys},
	} {
		t.Run(name, func(t *testing.T) {
			app := authkit.NewApp(t, c.change)
			serving(app, map[string]string{documentURL: document(c.members), keysURL: string(signer.JWKS)})
			alice := app.As(t, "alice")
			signed := func(more ...string) []string { return asserting(signer.ClientAssertion(c.id, nil), more...) }

			code, first := alice.Code("client_id", c.id), signed()
			alice.Redeem(code, "client_id", c.id).Want(t, 401, "invalid_client")
			_, refresh := alice.Tokens(alice.Redeem(code, first...))
			alice.Refresh(refresh, "client_id", "-").Want(t, 401, "invalid_client")
			alice.Refresh(refresh, first...).Want(t, 401, "invalid_client")
			access, _ := alice.Tokens(alice.Refresh(refresh, signed()...))

			alice.Post("/oauth/revoke", authkit.Params("token", access)).Want(t, 401, "invalid_client")
			alice.Post("/oauth/revoke", authkit.Params(append(first, "token", access)...)).Want(t, 401, "invalid_client")
			wantValid(t, app, access)
			alice.Post("/oauth/revoke", authkit.Params(signed("token", access)...)).Want(t, 200, "")
			alice.Refresh(refresh, signed()...).Want(t, 400, "invalid_grant")
		})
	}
}

func TestClientThatMaySign(t *testing.T) {
	signer, shared := authkit.NewSigner(), sharing(authserver.NewMemoryStore(), authserver.GenerateKey())
	pages := map[string]string{documentURL: document(signsOrNo), keysURL: string(signer.JWKS)}
	plain := []string{"client_id", documentURL}
	signed := func() []string { return asserting(signer.ClientAssertion(documentURL, nil), plain...) }

	off := authkit.NewApp(t, shared)
	site, before := serving(off, pages), off.As(t, "alice")
	_, old := before.Tokens(before.Redeem(before.Code(plain...), signed()...))
	site.wantFetches(t, "with the method off", 0)

	app := authkit.NewApp(t, shared, withDocumentKeys)
	serving(app, pages)
	alice := app.As(t, "alice")
	_, unsigned := alice.SignIn(plain...)
	for _, refresh := range []string{old, unsigned} {
		for _, how := range [][]string{plain, signed(), plain} {
			_, refresh = alice.Tokens(alice.Refresh(refresh, how...))
		}
		for _, failed := range []string{"junk", authkit.NewSigner().ClientAssertion(documentURL, changes{"kid": nil}), signer.ClientAssertion(documentURL, changes{"exp": 1})} {
			alice.Refresh(refresh, asserting(failed, plain...)...).Want(t, 401, "invalid_client")
			alice.Refresh(refresh, asserting(failed)...).Want(t, 401, "invalid_client")
		}
	}

	_, refresh := alice.Tokens(alice.Redeem(alice.Code(plain...), signed()...))
	for range 2 {
		alice.Refresh(refresh, plain...).Want(t, 400, "invalid_grant")
		alice.Post("/oauth/revoke", authkit.Params("token", refresh)).Want(t, 401, "invalid_client")
		_, refresh = alice.Tokens(alice.Refresh(refresh, signed()...))
	}
	before.Refresh(refresh, signed()...).Want(t, 400, "invalid_grant") // where the assertion is not checked

	// Without its document, the client's assertions cannot be checked.
	code, cut := alice.Code(plain...), authkit.NewApp(t, shared, withDocumentKeys)
	serving(cut, nil)
	cut.As(t, "").Refresh(refresh, plain...).Want(t, 503, "temporarily_unavailable")
	cut.As(t, "").Refresh(refresh, signed()...).Want(t, 503, "temporarily_unavailable")
	cut.As(t, "").Redeem(code, signed()...).Want(t, 503, "temporarily_unavailable")
	alice.Tokens(alice.Refresh(refresh, signed()...))
}

func TestDocumentWithKeysThatCannotBeUsed(t *testing.T) {
	signer := authkit.NewSigner()
	for _, keys := range []string{
		``, `"jwks":{"keys":[{"kty":"EC"}]},`, `"jwks_uri":"http://app.example.com/jwks.json",`, `"jwks_uri":7,`,
		`"jwks_uri":"` + keysURL + `","jwks":` + string(signer.JWKS) + `,`,
	} {
		app := authkit.NewApp(t, withDocumentKeys)
		pages := map[string]string{documentURL: document(`"token_endpoint_auth_method":"private_key_jwt",` + keys), keysURL: string(signer.JWKS)}
		site, alice := serving(app, pages), app.As(t, "alice")
		alice.Authorize("client_id", documentURL).Want(t, 400, "invalid_client")

		pages[documentURL] = document(`"token_endpoint_auth_methods_supported":["private_key_jwt","none"],` + keys)
		_, refresh := alice.SignIn("client_id", documentURL)
		alice.Refresh(refresh, asserting(signer.ClientAssertion(documentURL, nil))...).Want(t, 401, "invalid_client")
		site.wantFetches(t, keys, 0)
	}
}

func TestGrantsGoOnWhenAClientMovesFromASecretToKeys(t *testing.T) {
	signer, shared := authkit.NewSigner(), sharing(authserver.NewMemoryStore(), authserver.GenerateKey())
	_, refresh := authkit.NewApp(t, shared, func(c *authserver.Config) { c.Clients[0].ID, c.Clients[0].Secret = documentURL, authkit.Secret }).
		As(t, "alice").SignIn("client_id", documentURL, "client_secret", authkit.Secret)

	unlisted := authkit.NewApp(t, shared, withDocumentKeys)
	serving(unlisted, map[string]string{documentURL: document(signs), keysURL: string(signer.JWKS)})
	unlisted.As(t, "").Refresh(refresh, asserting(signer.ClientAssertion(documentURL, nil))...).Want(t, 400, "invalid_grant")

	moved := authkit.NewApp(t, shared, func(c *authserver.Config) { c.Clients[0].ID, c.Clients[0].Keys = documentURL, signer.JWKS }).As(t, "")
	moved.Tokens(moved.Refresh(refresh, asserting(signer.ClientAssertion(documentURL, nil))...))
}

func TestAssertionsWithNoGrantAreNotStored(t *testing.T) {
	signer, store := authkit.NewSigner(), authserver.NewMemoryStore()
	app := authkit.NewApp(t, sharing(store, authserver.GenerateKey()), withDocumentKeys, withMachine("robot", "read"), trusting(authkit.NewSigner()))
	serving(app, map[string]string{documentURL: document(signs), keysURL: string(signer.JWKS)})
	stranger := app.As(t, "")
	signed := func(more ...string) []string { return asserting(signer.ClientAssertion(documentURL, nil), more...) }
	stranger.Refresh("x", signed()...).Want(t, 400, "invalid_grant")
	asMachine(stranger, signed()...).Want(t, 400, "unauthorized_client")
	redeemIDJAG(stranger, signer.IDJAG(corp, changes{"client_id": documentURL}), signed()...).Want(t, 400, "invalid_grant")
	stranger.Post("/oauth/revoke", authkit.Params(signed("token", "x")...)).Want(t, 200, "")
	if records, _ := authserver.MemoryHeld(store); records != 0 {
		t.Errorf("%d records", records)
	}
}

func withPublishingMachine(c *authserver.Config) {
	c.Machines = []authserver.Machine{{ID: "robot", JWKSURL: keysURL, Scopes: []string{"read"}}}
}

func TestPublishedKeysAreCachedAndFollowed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		first, second, app := authkit.NewSigner(), authkit.NewSigner(), authkit.NewApp(t, withPublishingMachine)
		site, robot := serving(app, map[string]string{keysURL: string(first.JWKS)}), app.As(t, "")
		by := func(s *authkit.Signer) *authkit.Reply {
			return asMachine(robot, asserting(s.ClientAssertion("robot", nil))...)
		}
		var all sync.WaitGroup
		for range 20 {
			all.Go(func() { by(first).Want(t, 200, "") })
		}
		all.Wait()
		site.pages[keysURL] = string(second.JWKS)
		for range 20 {
			by(second).Want(t, 503, "temporarily_unavailable")
		}
		site.wantFetches(t, "within 30 seconds", 1)

		time.Sleep(30 * time.Second)
		robot.Tokens(by(second))
		time.Sleep(30 * time.Second)
		by(first).Want(t, 401, "invalid_client")
		time.Sleep(9 * time.Minute)
		robot.Tokens(by(second))
		site.wantFetches(t, "after two unknown keys", 3)

		site.pages[keysURL] = `{"keys":[]}`
		time.Sleep(time.Minute)
		by(second).Want(t, 401, "invalid_client")

		time.Sleep(10 * time.Minute)
		clear(site.pages)
		for range 50 {
			by(second).Want(t, 503, "temporarily_unavailable")
		}
		site.wantFetches(t, "in an outage", 4+30)
	})
}

func TestPublishedKeysAreBounded(t *testing.T) {
	signer := authkit.NewSigner()
	set := string(signer.JWKS)
	key := set[len(`{"keys":[`) : len(set)-len(`]}`)]
	for words, row := range map[string]struct {
		body  string
		raise func(*authserver.Config) // the setting that lets it through, if there is one
	}{
		"over 65536 bytes; if that is right, raise Config.MaxKeySetBytes": {
			set + strings.Repeat(" ", 64<<10), func(c *authserver.Config) { c.MaxKeySetBytes = 65 << 10 },
		},
		"over 32 keys; if that is right, raise Config.MaxKeysInSet": {
			`{"keys":[` + strings.Repeat(key+",", 32) + key + `]}`, func(c *authserver.Config) { c.MaxKeysInSet = 33 },
		},
		"not a JWK set": {"<html>", nil},
	} {
		ask := func(change func(*authserver.Config)) *authkit.Reply {
			app := authkit.NewApp(t, withPublishingMachine, change)
			serving(app, map[string]string{keysURL: row.body})
			return asMachine(app.As(t, ""), asserting(signer.ClientAssertion("robot", nil))...)
		}
		logger, log := testkit.Log()
		ask(func(c *authserver.Config) { c.Logger = logger }).Want(t, 503, "temporarily_unavailable")
		wantText(t, log.String(), words)
		if row.raise != nil {
			ask(row.raise).Want(t, 200, "")
		}
	}
}

func TestKeysAreFetchedOnlyFromPublicAddresses(t *testing.T) {
	signer := authkit.NewSigner()
	logger, log := testkit.Log()
	app := authkit.NewApp(t, withPublishingMachine, trusting(nil), func(c *authserver.Config) { c.Logger = logger })
	authserver.SetNetwork(app.Server, nil,
		func(context.Context, string, string) ([]netip.Addr, error) {
			return []netip.Addr{netip.MustParseAddr("127.0.0.1")}, nil
		},
		func(_ context.Context, _, address string) (net.Conn, error) {
			t.Errorf("dialed %s", address)
			return nil, errors.New("no network")
		})
	asMachine(app.As(t, ""), asserting(signer.ClientAssertion("robot", nil))...).Want(t, 503, "temporarily_unavailable")
	redeemIDJAG(app.As(t, ""), signer.IDJAG(corp, nil)).Want(t, 503, "temporarily_unavailable")
	wantText(t, log.String(), "jwks.json: no public address", "openid-configuration: no public address")
}

func TestFaultsOfKeysAndAssertions(t *testing.T) {
	signer := authkit.NewSigner()
	for words, change := range map[string]func(*authserver.Config){
		"both a Secret and keys": func(c *authserver.Config) { c.Clients[1].Keys = signer.JWKS },
		"both keys and the URL":  func(c *authserver.Config) { c.Clients[0].Keys, c.Clients[0].JWKSURL = signer.JWKS, keysURL },
		"holds a PRIVATE KEY":    func(c *authserver.Config) { c.Clients[0].Keys = signer.PEM },
		"holds no key":           func(c *authserver.Config) { c.Clients[0].Keys = []byte{} },
		"give an https URL":      func(c *authserver.Config) { c.Clients[0].JWKSURL = "http://localhost/jwks.json" },
		"no client could use it": func(c *authserver.Config) { c.PrivateKeyJWT, c.DisableClientDocuments = true, true },
		"MaxAssertionLifetime":   func(c *authserver.Config) { c.MaxAssertionLifetime = 300 },
		"MaxAssertionBytes":      func(c *authserver.Config) { c.MaxAssertionBytes = -1 },
		"MaxKeySetBytes":         func(c *authserver.Config) { c.MaxKeySetBytes = -1 },
		"MaxKeysInSet":           func(c *authserver.Config) { c.MaxKeysInSet = -1 },
		"AssertionsPerMinute":    func(c *authserver.Config) { c.AssertionsPerMinute = -1 },
		"Enterprise.Providers":   func(c *authserver.Config) { c.Enterprise = new(authserver.Enterprise) },
		"Enterprise.Subject":     func(c *authserver.Config) { c.Enterprise = new(authserver.Enterprise) },
	} {
		cfg := authkit.Config(authkit.Issuer, new(authkit.Users))
		change(&cfg)
		if _, err := authserver.New(cfg); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want %q", err, words)
		}
	}
}
