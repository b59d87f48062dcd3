package authserver_test

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/oauth/authserver"
)

type changes = authkit.Changes

func withSigningMachine(signer *authkit.Signer) func(*authserver.Config) {
	return func(c *authserver.Config) {
		c.Machines = append(c.Machines, authserver.Machine{ID: "robot", Keys: signer.JWKS, Scopes: []string{"read"}})
	}
}

// asserting returns the changes to a request that make it authenticate with an assertion.
func asserting(assertion string, more ...string) []string {
	return append([]string{"client_id", "-", "client_secret", "-", "client_assertion_type", authkit.AssertionType, "client_assertion", assertion}, more...)
}

// An assertionUse is one of the two places that take an assertion.
type assertionUse struct {
	config func(*authkit.Signer) func(*authserver.Config)
	sign   func(*authkit.Signer, changes) string
	send   func(*authkit.Agent, string) *authkit.Reply
	status int
	code   string
}

var (
	asCredentials = assertionUse{
		withSigningMachine,
		func(s *authkit.Signer, c changes) string { return s.ClientAssertion("robot", c) },
		func(a *authkit.Agent, text string) *authkit.Reply {
			return asMachine(a, asserting(text, "client_id", "robot")...)
		},
		401, "invalid_client",
	}
	asGrant = assertionUse{
		trusting,
		func(s *authkit.Signer, c changes) string { return s.IDJAG(corp, c) },
		func(a *authkit.Agent, text string) *authkit.Reply { return redeemIDJAG(a, text) },
		400, "invalid_grant",
	}
)

func forBothUses(t *testing.T, test func(*testing.T, assertionUse)) {
	for name, use := range map[string]assertionUse{"client_assertion": asCredentials, "ID-JAG": asGrant} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(t, use) }) })
	}
}

// An assertionRule is a change to a valid assertion, and the words that refuse it, or "" if it stays valid.
type assertionRule struct {
	change changes
	words  string
}

func (use assertionUse) wantRefused(t *testing.T, name string, reply *authkit.Reply, words string) {
	t.Helper()
	if reply.Status != use.status || reply.JSON.Error != use.code || !strings.Contains(reply.Body, words) {
		t.Errorf("%s: got %d %s, want %d %s with %q", name, reply.Status, reply.Body, use.status, use.code, words)
	}
}

func (use assertionUse) checkRules(t *testing.T, rules map[string]assertionRule) {
	t.Helper()
	signer := authkit.NewSigner()
	agent := authkit.NewApp(t, use.config(signer)).As(t, "")
	for name, rule := range rules {
		if reply := use.send(agent, use.sign(signer, rule.change)); rule.words != "" {
			use.wantRefused(t, name, reply, rule.words)
		} else if reply.Status != http.StatusOK {
			t.Errorf("%s: got %d %s, want a token", name, reply.Status, reply.Body)
		}
	}
}

func TestRulesOfEveryAssertion(t *testing.T) {
	forBothUses(t, func(t *testing.T, use assertionUse) {
		now := time.Now().Unix()
		use.checkRules(t, map[string]assertionRule{
			"valid":                 {nil, ""},
			"no key id":             {changes{"kid": nil}, ""},
			"a list of one aud":     {changes{"aud": []string{authkit.Issuer}}, ""},
			"aud with a slash":      {changes{"aud": authkit.Issuer + "/"}, ""},
			"a clock behind":        {changes{"exp": now - 59}, ""},
			"a clock ahead":         {changes{"iat": now + 60, "nbf": now + 60, "exp": now + 3660}, ""},
			"a fraction":            {changes{"exp": float64(now) + 0.5}, ""},
			"another key id":        {changes{"kid": "other"}, "not signed with a key"},
			"another algorithm":     {changes{"alg": "ES384"}, "not signed with a key"},
			"the algorithm none":    {changes{"alg": "none"}, "signed with a private key"},
			"a critical extension":  {changes{"crit": []string{"b64"}}, "critical"},
			"an access token":       {changes{"typ": "at+jwt"}, "must have the typ"},
			"no aud":                {changes{"aud": nil}, "only aud"},
			"another aud":           {changes{"aud": "https://other.example"}, "only aud"},
			"the resource as aud":   {changes{"aud": authkit.Resource}, "only aud"},
			"a second aud":          {changes{"aud": []string{authkit.Issuer, "https://other.example"}}, "only aud"},
			"no iss":                {changes{"iss": nil}, " iss "},
			"another iss":           {changes{"iss": "https://other.example"}, " iss "},
			"no sub":                {changes{"sub": nil}, " sub."},
			"no jti":                {changes{"jti": nil}, "no jti"},
			"no exp":                {changes{"exp": nil}, "no exp"},
			"expired":               {changes{"exp": now - 60}, "has expired"},
			"too long-lived":        {changes{"exp": now + 3661}, "at most 1h"},
			"exp in milliseconds":   {changes{"exp": now * 1000}, "exp in seconds"},
			"exp as a word":         {changes{"exp": "soon"}, "wrong type"},
			"not valid yet":         {changes{"nbf": now + 61}, "a minute ahead"},
			"issued in the future":  {changes{"iat": now + 61}, "a minute ahead"},
			"too large to be taken": {changes{"note": strings.Repeat("x", 16<<10)}, "over 16384 bytes"},
		})
	})
}

func TestTheSizeOfAnAssertionCanBeRaised(t *testing.T) {
	forBothUses(t, func(t *testing.T, use assertionUse) {
		signer := authkit.NewSigner()
		agent := authkit.NewApp(t, use.config(signer), func(c *authserver.Config) { c.MaxAssertionBytes = 30_000 }).As(t, "")
		padded := func(size int) string { return use.sign(signer, changes{"note": strings.Repeat("x", size)}) }
		if reply := use.send(agent, padded(20_000)); reply.Status != http.StatusOK {
			t.Errorf("got %d %s, want a token", reply.Status, reply.Body)
		}
		use.wantRefused(t, "a larger one", use.send(agent, padded(30_000)), "over 30000 bytes")
	})
}

func TestAssertionThatItsIssuerDidNotSign(t *testing.T) {
	forBothUses(t, func(t *testing.T, use assertionUse) {
		signer, b64 := authkit.NewSigner(), base64.RawURLEncoding
		agent := authkit.NewApp(t, use.config(signer)).As(t, "")
		one, other := strings.Split(use.sign(signer, nil), "."), strings.Split(use.sign(signer, changes{"alg": "HS256"}), ".")
		shared := hmac.New(sha256.New, signer.JWKS)
		shared.Write([]byte(other[0] + "." + other[1]))
		claims, _ := b64.DecodeString(one[1])
		for name, c := range map[string]struct{ text, words string }{
			"a stranger's key":           {use.sign(authkit.NewSigner(), changes{"kid": nil}), "not signed with a key"},
			"other claims":               {one[0] + "." + other[1] + "." + one[2], "not signed with a key"},
			"no signature":               {one[0] + "." + one[1] + ".", "not signed with a key"},
			"the public key as a secret": {other[0] + "." + other[1] + "." + b64.EncodeToString(shared.Sum(nil)), "signed with a private key"},
			"a claim twice":              {one[0] + "." + b64.EncodeToString(append([]byte(`{"sub":"x",`), claims[1:]...)) + "." + one[2], "a member twice"},
			"not a JWT":                  {"a.b", "not a signed JWT"},
			"not base64":                 {one[0] + ".*." + one[2], "not a signed JWT"},
		} {
			use.wantRefused(t, name, use.send(agent, c.text), c.words)
		}
		agent.Tokens(use.send(agent, strings.Join(one, ".")+"\n")) // none of them has used up its jti
	})
}

func TestAssertionWorksOnceAcrossReplicas(t *testing.T) {
	forBothUses(t, func(t *testing.T, use assertionUse) {
		signer, shared := authkit.NewSigner(), sharing(authserver.NewMemoryStore(), authserver.GenerateKey())
		replicas := []*authkit.App{authkit.NewApp(t, shared, use.config(signer)), authkit.NewApp(t, shared, use.config(signer))}
		text := use.sign(signer, changes{"jti": "1"})
		var tokens atomic.Int64
		var all sync.WaitGroup
		for i := range 20 {
			all.Go(func() {
				if reply := use.send(replicas[i%2].As(t, ""), text); reply.Status == http.StatusOK {
					tokens.Add(1)
				} else {
					use.wantRefused(t, "at once", reply, "used before")
				}
			})
		}
		if all.Wait(); tokens.Load() != 1 {
			t.Errorf("%d tokens", tokens.Load())
		}
		time.Sleep(6*time.Minute - time.Second)
		agent := replicas[0].As(t, "")
		use.wantRefused(t, "in its last second", use.send(agent, text), "used before")
		use.wantRefused(t, "signed anew", use.send(agent, use.sign(signer, changes{"jti": "1"})), "used before")
	})
}

func TestAssertionsCannotFillTheStore(t *testing.T) {
	forBothUses(t, func(t *testing.T, use assertionUse) {
		signer, store := authkit.NewSigner(), authserver.NewMemoryStore()
		agent := authkit.NewApp(t, sharing(store, authserver.GenerateKey()), use.config(signer), func(c *authserver.Config) { c.AssertionsPerMinute = 3 }).As(t, "")
		seen := use.sign(signer, nil)
		for range 10 { // replays do not count against their victim
			use.send(agent, seen)
		}
		for range 2 {
			agent.Tokens(use.send(agent, use.sign(signer, nil)))
		}
		use.send(agent, use.sign(signer, nil)).Want(t, 429, "temporarily_unavailable")
		for range 300 {
			time.Sleep(6 * time.Second)
			use.send(agent, use.sign(signer, nil))
		}
		// A record lasts for 7 minutes here, and is swept within another.
		if records, _ := authserver.MemoryHeld(store); records > 3*9+1 {
			t.Errorf("%d records", records)
		}
	})
}

func TestMetadataHasOnlyWhatIsSwitchedOn(t *testing.T) {
	signer := authkit.NewSigner()
	for name, c := range map[string]struct {
		change func(*authserver.Config)
		want   string
	}{
		"nothing":         {func(*authserver.Config) {}, ""},
		"a machine":       {withMachine("robot", "read"), "client_credentials"},
		"a machine's key": {withSigningMachine(signer), "ES256 client_credentials private_key_jwt"},
		"a client's key":  {func(c *authserver.Config) { c.Clients[0].JWKSURL = keysURL }, "ES256 private_key_jwt"},
		"documents' keys": {withDocumentKeys, "ES256 private_key_jwt"},
		"an enterprise":   {trusting(signer), "urn:ietf:params:oauth:grant-profile:id-jag " + authkit.JWTBearer},
	} {
		agent := authkit.NewApp(t, c.change).As(t, "")
		var m map[string]any
		if err := json.Unmarshal([]byte(agent.Get("/.well-known/oauth-authorization-server").Body), &m); err != nil {
			t.Fatal(err)
		}
		places := map[string]string{
			"client_credentials": "grant_types_supported", authkit.JWTBearer: "grant_types_supported",
			"private_key_jwt": "token_endpoint_auth_methods_supported", "ES256": "token_endpoint_auth_signing_alg_values_supported",
			"urn:ietf:params:oauth:grant-profile:id-jag": "authorization_grant_profiles_supported",
		}
		maps.DeleteFunc(places, func(word, member string) bool { return !strings.Contains(fmt.Sprint(m[member]), word) })
		if got := strings.Join(slices.Sorted(maps.Keys(places)), " "); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
		for _, grant := range []string{"client_credentials", authkit.JWTBearer} {
			if reply := agent.Post("/oauth/token", authkit.Params("grant_type", grant)); (reply.JSON.Error == "unsupported_grant_type") != (places[grant] == "") {
				t.Errorf("%s: %s gets %s", name, grant, reply.Body)
			}
		}
	}
}

// FuzzAssertion has a trusted key sign any header and claims, and sends them and
// any other text to both places.
func FuzzAssertion(f *testing.F) {
	signer := authkit.NewSigner()
	const times = `"aud":"https://shop.example","jti":"1","iat":946684800,"exp":946685000` // synctest starts in 2000
	f.Add(`{"alg":"ES256"}`, `{"iss":"robot","sub":"robot",`+times+`}`, "a.b.c")
	f.Add(`{"alg":"ES256","typ":"oauth-id-jag+jwt"}`, `{"iss":"`+corp+`","sub":"00u1","client_id":"desktop","scope":"read","resource":["https://shop.example/mcp"],`+times+`}`, "e30.e30.")
	f.Add(`{"alg":"HS256","crit":null}`, `{"aud":[],"exp":1e308,"cnf":null}`, "..")
	f.Fuzz(func(t *testing.T, header, claims, text string) {
		synctest.Test(t, func(t *testing.T) {
			app := authkit.NewApp(t, withSigningMachine(signer), trusting(signer))
			agent, signed := app.As(t, ""), signer.Sign(header, claims)
			accepted := 0
			for _, use := range []assertionUse{asCredentials, asGrant, asCredentials, asGrant} {
				if reply := use.send(agent, text); reply.Status < 400 || reply.Status >= 500 {
					t.Errorf("unsigned text gets %d %s", reply.Status, reply.Body)
				}
				if reply := use.send(agent, signed); reply.Status >= 500 {
					t.Errorf("got %d %s", reply.Status, reply.Body)
				} else if reply.Status == http.StatusOK {
					accepted++
					p := wantValid(t, app, reply.JSON.AccessToken)
					if who := p.Subject + " " + p.ClientID; who != " robot" && who != "alice desktop" {
						t.Errorf("the token is for %q", who)
					}
				}
			}
			if accepted > 1 {
				t.Errorf("one assertion gave %d tokens", accepted)
			}
		})
	})
}

func TestARecordOfAUsedAssertionInFormat1StillCounts(t *testing.T) {
	signer, store := authkit.NewSigner(), authserver.NewMemoryStore()
	used := authserver.Record{ // for the jti "1" of the client "robot"
		Kind: "v1 assertion " + authkit.Issuer, ID: "H36LMCWQ57XYZFC7ZKKO5GEZF3FTBQELR75MMZCPXRMLDV425UOQ", Version: 1, Data: "{}", Expires: time.Now().Add(time.Hour),
	}
	if err := store.Put(t.Context(), used); err != nil {
		t.Fatal(err)
	}
	agent := authkit.NewApp(t, sharing(store, authserver.GenerateKey()), func(c *authserver.Config) {
		c.Machines = []authserver.Machine{{ID: "robot", Keys: signer.JWKS, Scopes: []string{"read"}}}
	}).As(t, "")
	for jti, want := range map[string]int{"1": http.StatusUnauthorized, "2": http.StatusOK} {
		form := authkit.Params(asserting(signer.ClientAssertion("robot", changes{"jti": jti}), "grant_type", "client_credentials", "client_id", "robot")...)
		if got := agent.Post("/oauth/token", form); got.Status != want {
			t.Errorf("jti %s: got %d %s", jti, got.Status, got.Body)
		}
	}
}
