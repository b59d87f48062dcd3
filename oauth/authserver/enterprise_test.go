package authserver_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/reqctx"
)

const corp = "https://login.corp.example/staff"

// trusting trusts corp with the signer's keys, or with nil those of its metadata.
// Its users 00u1, 00u2 and 00u3 are alice, bob and someone whom the Login does not know.
func trusting(signer *authkit.Signer) func(*authserver.Config) {
	provider := authserver.IdentityProvider{Issuer: corp}
	if signer != nil {
		provider.Keys = signer.JWKS
	}
	return func(c *authserver.Config) {
		c.Enterprise = &authserver.Enterprise{
			Providers: func(context.Context, reqctx.Tenant) ([]authserver.IdentityProvider, error) {
				return []authserver.IdentityProvider{{Keys: provider.Keys}, provider}, nil // one with no Issuer must match nothing
			},
			Subject: func(_ context.Context, _ reqctx.Tenant, who authserver.AssertedUser) (string, error) {
				if who.Subject == "00u4" {
					return "", authserver.ErrNoAccess
				}
				return map[string]string{"00u1": "alice", "00u2": "bob", "00u3": "gone"}[who.Subject], nil
			},
		}
	}
}

// redeemIDJAG sends the public client's valid request with an assertion, with changes.
func redeemIDJAG(a *authkit.Agent, assertion string, changes ...string) *authkit.Reply {
	a.T.Helper()
	return a.Post("/oauth/token", authkit.Params(append([]string{"grant_type", authkit.JWTBearer, "client_id", authkit.Public, "assertion", assertion}, changes...)...))
}

func TestRulesOfAnIDJAG(t *testing.T) {
	asGrant.checkRules(t, map[string]assertionRule{
		"no resource":               {changes{"resource": nil}, ""},
		"no typ":                    {changes{"typ": nil}, "must have the typ"},
		"an ID token":               {changes{"typ": "JWT"}, "must have the typ"},
		"the token endpoint as aud": {changes{"aud": authkit.Issuer + "/oauth/token"}, "only aud"},
		"iss not exact":             {changes{"iss": corp + "/"}, "not trusted"},
		"no client":                 {changes{"client_id": nil}, "its client_id"},
		"another client":            {changes{"client_id": authkit.Confidential}, "its client_id"},
		"no iat":                    {changes{"iat": nil}, "no iat"},
		"bound to a key":            {changes{"cnf": map[string]string{"jkt": "x"}}, "cannot enforce"},
		"with details":              {changes{"authorization_details": []string{}}, "cannot enforce"},
		"a resource that is no URL": {changes{"resource": 7}, "wrong type"},
		"refused by the app":        {changes{"sub": "00u4"}, "no account"},
		"mapped to nobody":          {changes{"sub": "alice"}, "no account"},
		"refused by the Login":      {changes{"sub": "00u3"}, "may not connect"},
	})
}

func TestIDJAGScopes(t *testing.T) {
	signer := authkit.NewSigner()
	app := authkit.NewApp(t, trusting(signer))
	for _, c := range []struct {
		asserted    changes
		asked, want string
	}{
		{changes{"scope": "write read other"}, "-", "read write"},
		{changes{"scope": "read write"}, "write", "write"},
		{changes{"scope": "read"}, "read write offline_access", "read"},
		{changes{"scope": []string{"write"}}, "-", "write"},
		{changes{"scope": nil}, "read write", "read"},
		{changes{"scope": "read write", "sub": "00u2"}, "-", "read"},
		{changes{"scope": "read"}, "write", "invalid_scope"},
		{changes{"scope": ""}, "-", "invalid_scope"},
		{changes{"scope": "write", "sub": "00u2"}, "-", "invalid_grant"},
	} {
		reply := redeemIDJAG(app.As(t, ""), signer.IDJAG(corp, c.asserted), "scope", c.asked)
		got := reply.JSON.Error
		if got == "" {
			got = strings.Join(wantValid(t, app, reply.JSON.AccessToken).Scopes, " ")
		}
		if got != c.want || reply.JSON.RefreshToken != "" {
			t.Errorf("%v and %q: got %s, want %q", c.asserted, c.asked, reply.Body, c.want)
		}
	}
}

func TestIDJAGResources(t *testing.T) {
	const admin = authkit.Issuer + "/admin"
	signer := authkit.NewSigner()
	app := authkit.NewApp(t, trusting(signer), func(c *authserver.Config) { c.OtherResources = []string{admin} })
	atAdmin, err := app.VerifierFor(admin)
	if err != nil {
		t.Fatal(err)
	}
	redeem := func(asked string, asserted ...string) *authkit.Reply {
		return redeemIDJAG(app.As(t, ""), signer.IDJAG(corp, changes{"resource": asserted}), "resource", asked)
	}
	for _, reply := range []*authkit.Reply{redeem("-", admin), redeem(admin), redeem(admin, authkit.Resource, admin+"/")} {
		if _, err := atAdmin.Verify(t.Context(), reply.JSON.AccessToken); err != nil {
			t.Errorf("%s: %v", reply.Body, err)
		}
	}
	redeem(admin, authkit.Resource).Want(t, 400, "invalid_target")
	redeem("-", authkit.Resource, admin).Want(t, 400, "invalid_target")
	redeem("-", "https://other.example/mcp").Want(t, 400, "invalid_target")
}

func TestClientsOfAnIDJAG(t *testing.T) {
	signer, own := authkit.NewSigner(), authkit.NewSigner()
	app := authkit.NewApp(t, trusting(signer), withMachine("robot", "read"), func(c *authserver.Config) {
		c.Clients = append(c.Clients, authserver.Client{ID: "agent", Keys: own.JWKS})
	})
	publishing(app, document(""))
	agent := app.As(t, "alice")
	as := func(id string, more ...string) *authkit.Reply {
		return redeemIDJAG(agent, signer.IDJAG(corp, changes{"client_id": id}), append([]string{"client_id", id}, more...)...)
	}
	agent.Tokens(as(documentURL))
	agent.Tokens(as(authkit.Confidential, "client_secret", authkit.Secret))
	as(authkit.Confidential).Want(t, 401, "invalid_client")
	as("robot", "client_secret", authkit.Secret).Want(t, 400, "unauthorized_client")
	as(authkit.Public, "client_id", "-").Want(t, 401, "invalid_client")
	as(authkit.Public, "assertion", "-").Want(t, 400, "invalid_request")

	signed := asserting(own.ClientAssertion("agent", nil))
	agent.Tokens(as("agent", signed...))
	as("agent", signed...).Want(t, 401, "invalid_client")
	agent.Authorize("client_id", "agent").Want(t, 400, "unauthorized_client")
}

func TestUserSeesAndRevokesAssertedAccess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		signer := authkit.NewSigner()
		app := authkit.NewApp(t, trusting(signer))
		alice := app.As(t, "alice")
		_, refresh := alice.SignIn("client_id", authkit.Confidential, "client_secret", authkit.Secret, "redirect_uri", authkit.WebCallback)
		first, _ := alice.Tokens(redeemIDJAG(alice, signer.IDJAG(corp, changes{"scope": "write"})))
		var last string
		for range 150 { // more than a user's sign-ins are capped at
			time.Sleep(5 * time.Second)
			last, _ = alice.Tokens(redeemIDJAG(alice, signer.IDJAG(corp, nil)))
		}
		if p := wantValid(t, app, first); p.Subject != "alice" || p.ClientID != authkit.Public || !p.HasRole("admin") {
			t.Errorf("got %+v", p)
		}
		time.Sleep(14 * time.Minute)
		wantValid(t, app, last)
		grants, err := app.Grants(t.Context(), "alice")
		if err != nil || len(grants) != 2 {
			t.Fatalf("%+v, %v", grants, err)
		}
		g := grants[slices.IndexFunc(grants, func(g authserver.Grant) bool { return g.ClientID == authkit.Public })]
		if g.ClientName != "Desktop" || g.Destination != "login.corp.example" || len(g.Scopes) != 2 {
			t.Errorf("got %+v", g)
		}

		if err := app.Revoke(t.Context(), "alice", authkit.Public); err != nil {
			t.Fatal(err)
		}
		anew, _ := alice.Tokens(redeemIDJAG(alice, signer.IDJAG(corp, nil)))
		wantValid(t, app, anew)
		if _, err := app.Verify(t.Context(), last); !errors.Is(err, oauth.ErrInvalidToken) {
			t.Errorf("the revoked token: %v", err)
		}
		var grant struct {
			ID string `json:"sid"`
		}
		if err := wantValid(t, app, anew).DecodeClaims(&grant); err != nil {
			t.Fatal(err)
		}
		alice.Refresh(grant.ID+"..").Want(t, 400, "invalid_grant") // its record has neither a refresh token nor a code
		alice.Redeem(grant.ID+".").Want(t, 400, "invalid_grant")
		alice.Tokens(alice.Refresh(refresh, "client_id", authkit.Confidential, "client_secret", authkit.Secret))
	})
}

func TestIDJAGsOfOneUserAtOnce(t *testing.T) {
	signer := authkit.NewSigner()
	app := authkit.NewApp(t, trusting(signer))
	var all sync.WaitGroup
	for i := range 40 {
		all.Go(func() {
			reply := redeemIDJAG(app.As(t, ""), signer.IDJAG(corp, changes{"scope": []string{"read", "write"}[i%2]}))
			if _, err := app.Verify(t.Context(), reply.JSON.AccessToken); err != nil {
				t.Errorf("%s: %v", reply.Body, err)
			}
		})
	}
	all.Wait()
}

func TestIDJAGSurvivesAFailureOfTheApp(t *testing.T) {
	signer := authkit.NewSigner()
	app := authkit.NewApp(t, trusting(signer))
	agent, assertion := app.As(t, ""), signer.IDJAG(corp, nil)
	app.Users.Set("alice", authserver.User{}, errors.New("the database is down"))
	redeemIDJAG(agent, assertion).Want(t, 503, "temporarily_unavailable")
	app.Users.Set("alice", authserver.User{Scopes: []string{"read"}}, nil)
	agent.Tokens(redeemIDJAG(agent, assertion))
}

func TestOnlyATrustedProvidersKeysAreFetched(t *testing.T) {
	const oidc, rfc8414 = corp + "/.well-known/openid-configuration", "https://login.corp.example/.well-known/oauth-authorization-server/staff"
	signer := authkit.NewSigner()
	for _, c := range []struct {
		at, issuer, keys string
		status           int
	}{
		{oidc, corp, keysURL, 200},
		{rfc8414, corp, keysURL, 200},
		{oidc, "https://other.example", keysURL, 503},
		{oidc, corp, "http://app.example.com/jwks.json", 503},
	} {
		app := authkit.NewApp(t, trusting(nil))
		site := serving(app, map[string]string{c.at: `{"issuer":"` + c.issuer + `","jwks_uri":"` + c.keys + `"}`, c.keys: string(signer.JWKS)})
		redeemIDJAG(app.As(t, ""), signer.IDJAG("https://other.example", nil)).Want(t, 400, "invalid_grant")
		site.wantFetches(t, "for an issuer that is not trusted", 0)
		if reply := redeemIDJAG(app.As(t, ""), signer.IDJAG(corp, nil)); reply.Status != c.status {
			t.Errorf("%+v: %d %s", c, reply.Status, reply.Body)
		}
	}
}

func TestMachinesAndAssertedUsersStayInTheirTenant(t *testing.T) {
	at := func(tenant string) string { return authkit.Issuer + "/t/" + tenant + "/mcp" }
	signer := authkit.NewSigner()
	app := authkit.NewApp(t, trusting(signer), withMachine("robot", "read"), withMachine("alice", "read"), func(c *authserver.Config) {
		c.Resource = at("{tenant}")
		c.Tenants = &reqctx.TenantsConfig{
			Lookup: func(_ context.Context, name string) (reqctx.Tenant, error) {
				if name != "acme" && name != "globex" {
					return reqctx.Tenant{}, reqctx.ErrNoTenant
				}
				return reqctx.Tenant{Name: name}, nil
			},
			Member: func(_ context.Context, who reqctx.Principal, t reqctx.Tenant) (bool, error) {
				return who.Subject == "alice" || who.Subject == "" && who.ClientID == "robot" && t.Name == "acme", nil
			},
		}
		ofAcme := c.Enterprise.Providers
		c.Enterprise.Providers = func(ctx context.Context, tenant reqctx.Tenant) ([]authserver.IdentityProvider, error) {
			if tenant.Name != "acme" {
				return nil, nil
			}
			return ofAcme(ctx, tenant)
		}
	})
	agent := app.As(t, "")
	agent.Tokens(asMachine(agent, "resource", at("acme")))
	for _, change := range [][]string{nil, {"resource", at("globex")}, {"resource", at("nobody")}, {"resource", at("acme"), "client_id", "alice"}} {
		asMachine(agent, change...).Want(t, 400, "invalid_target")
	}

	agent.Tokens(redeemIDJAG(agent, signer.IDJAG(corp, changes{"resource": at("acme")})))
	asGrant.wantRefused(t, "no member", redeemIDJAG(agent, signer.IDJAG(corp, changes{"resource": at("acme"), "sub": "00u2"})), "does not belong")
	asGrant.wantRefused(t, "another tenant's provider", redeemIDJAG(agent, signer.IDJAG(corp, changes{"resource": at("globex")})), "not trusted")
	redeemIDJAG(agent, signer.IDJAG(corp, changes{"resource": at("acme")}), "resource", at("globex")).Want(t, 400, "invalid_target")
	redeemIDJAG(agent, signer.IDJAG(corp, changes{"resource": nil})).Want(t, 400, "invalid_target")
}

func TestAMistypedScopeGivesNone(t *testing.T) {
	provider := authkit.NewSigner()
	agent := authkit.NewApp(t, withMachine("robot", "read", "write"), trusting(provider)).As(t, "")
	asMachine(agent, "scope", "raed").Want(t, http.StatusBadRequest, "invalid_scope")
	redeemIDJAG(agent, provider.IDJAG(corp, changes{"scope": "read write"}), "scope", "raed").Want(t, http.StatusBadRequest, "invalid_scope")
	asMachine(agent, "scope", "openid offline_access").Want(t, http.StatusOK, "")
}

// All the users of a hosted client share its address.
func TestWrongSecretsLockNoAssertedUserOut(t *testing.T) {
	provider := authkit.NewSigner()
	agent := authkit.NewApp(t, trusting(provider)).As(t, "")
	redeem := func(signer *authkit.Signer, secret string) *authkit.Reply {
		return redeemIDJAG(agent, signer.IDJAG(corp, changes{"client_id": authkit.Confidential}), "client_id", authkit.Confidential, "client_secret", secret)
	}
	forger := authkit.NewSigner()
	for range 10 {
		redeem(forger, "wrong")
	}
	if got := redeem(forger, authkit.Secret); got.Status != http.StatusTooManyRequests {
		t.Errorf("a guesser got %d %s", got.Status, got.Body)
	}
	redeem(provider, authkit.Secret).Want(t, http.StatusOK, "")

	var last *authkit.Reply
	for i := range 11 {
		invented := provider.IDJAG(corp, changes{"client_id": authkit.Confidential, "sub": fmt.Sprint("nobody", i)})
		last = redeemIDJAG(agent, invented, "client_id", authkit.Confidential, "client_secret", "wrong")
	}
	if last.Status != http.StatusTooManyRequests {
		t.Errorf("a provider's eleventh guess got %d", last.Status)
	}
}

func TestOneClientDoesNotSpendAnothersAssertions(t *testing.T) {
	provider := authkit.NewSigner()
	agent := authkit.NewApp(t, trusting(provider), func(c *authserver.Config) { c.AssertionsPerMinute = 1 }).As(t, "")
	redeemIDJAG(agent, provider.IDJAG(corp, nil)).Want(t, http.StatusOK, "")
	redeemIDJAG(agent, provider.IDJAG(corp, changes{"client_id": authkit.Confidential}), "client_id", authkit.Confidential, "client_secret", authkit.Secret).Want(t, http.StatusOK, "")
}
