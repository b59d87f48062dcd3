package authserver_test

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/reqctx"
)

func withMachine(id string, scopes ...string) func(*authserver.Config) {
	return func(c *authserver.Config) {
		c.Machines = append(c.Machines, authserver.Machine{ID: id, Secret: authkit.Secret, Scopes: scopes, Roles: []string{"staff"}})
	}
}

// asMachine sends the robot's valid request for a token, with changes.
func asMachine(a *authkit.Agent, changes ...string) *authkit.Reply {
	a.T.Helper()
	return a.Post("/oauth/token", authkit.Params(append([]string{"grant_type", "client_credentials", "client_id", "robot", "client_secret", authkit.Secret}, changes...)...))
}

// bothPrincipals returns whom a token stands for at the server itself, and at an
// endpoint that knows only the server's public keys.
func bothPrincipals(t *testing.T, app *authkit.App, token string) (own, remote reqctx.Principal) {
	t.Helper()
	keys := app.As(t, "").Get("/oauth/jwks").Body
	auth, err := oauth.New(oauth.Config{Resource: authkit.Resource, Issuer: authkit.Issuer, JWT: []oauth.JWT{{Keys: []byte(keys)}}, Logger: testkit.Quiet})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = auth.Shutdown(context.Background()) })
	h := auth.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { remote, _ = reqctx.PrincipalFrom(r.Context()) }))
	testkit.Post(h, testkit.Call("read"), "Authorization", "Bearer "+token).Want(t, http.StatusOK)
	return wantValid(t, app, token), remote
}

func TestMachineGetsAToken(t *testing.T) {
	app := authkit.NewApp(t, withMachine("robot", "read", "write"))
	robot := app.As(t, "")
	for asked, want := range map[string]string{"-": "read write", "write": "write", "read openid offline_access": "read"} {
		reply := asMachine(robot, "scope", asked, "resource", authkit.Resource)
		access, refresh := robot.Tokens(reply)
		if refresh != "" || reply.JSON.Scope != want || reply.JSON.ExpiresIn != 900 {
			t.Errorf("for %q: %s", asked, reply.Body)
		}
		own, remote := bothPrincipals(t, app, access)
		for _, p := range []reqctx.Principal{own, remote} {
			if p.Subject != "" || p.ClientID != "robot" || strings.Join(p.Scopes, " ") != want || !slices.Equal(p.Roles, []string{"staff"}) {
				t.Errorf("for %q: %+v", asked, p)
			}
		}
	}
}

func TestMachineRefusals(t *testing.T) {
	app := authkit.NewApp(t, withMachine("robot", "read"))
	alice := app.As(t, "alice")
	publishing(app, document(`"grant_types":["authorization_code","client_credentials"],`))
	registered := alice.Register(`{"grant_types":["authorization_code","client_credentials"],"redirect_uris":["` + authkit.Callback + `"]}`).JSON

	asMachine(alice, "client_secret", "wrong").Want(t, 401, "invalid_client")
	asMachine(alice, "client_secret", "-").Want(t, 401, "invalid_client")
	asMachine(alice, "client_id", "-").Want(t, 401, "invalid_client")
	asMachine(alice, "scope", "write").Want(t, 400, "invalid_scope")
	asMachine(alice, "resource", "https://other.example/mcp").Want(t, 400, "invalid_target")
	for _, id := range []string{authkit.Public, authkit.Confidential, documentURL} {
		asMachine(alice, "client_id", id).Want(t, 400, "unauthorized_client")
	}
	asMachine(alice, "client_id", registered.ClientID, "client_secret", registered.ClientSecret).Want(t, 400, "unauthorized_client")
	alice.Authorize("client_id", "robot").Want(t, 400, "unauthorized_client")

	access, _ := alice.Tokens(asMachine(alice))
	alice.Post("/oauth/revoke", authkit.Params("client_id", "robot", "client_secret", authkit.Secret, "token", access)).Want(t, 400, "unsupported_token_type")
	for range 10 {
		asMachine(alice, "client_secret", "wrong")
	}
	asMachine(alice, "client_secret", "wrong").Want(t, 429, "temporarily_unavailable")
}

func TestMachineTokensFollowTheList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		shared := sharing(authserver.NewMemoryStore(), authserver.GenerateKey())
		before := authkit.NewApp(t, shared, withMachine("robot", "read", "write"))
		access, _ := before.As(t, "").Tokens(asMachine(before.As(t, "")))
		wantInvalid := func(when string, app *authkit.App) {
			if p, err := app.Verify(t.Context(), access); !errors.Is(err, oauth.ErrInvalidToken) {
				t.Errorf("%s: %+v, %v", when, p, err)
			}
		}

		demoted := authkit.NewApp(t, shared, withMachine("robot", "read"), func(c *authserver.Config) { c.Machines[0].Roles = nil })
		if p := wantValid(t, demoted, access); !slices.Equal(p.Scopes, []string{"read"}) || len(p.Roles) != 0 {
			t.Errorf("after a demotion: %+v", p)
		}
		wantInvalid("removed", authkit.NewApp(t, shared, withMachine("other", "read")))
		wantInvalid("now a client", authkit.NewApp(t, shared, func(c *authserver.Config) { c.Clients[0].ID = "robot" }))
		wantValid(t, before, access)
		time.Sleep(16 * time.Minute)
		wantInvalid("expired", before)
	})
}

func TestMachineCannotTakeOverAClientsGrants(t *testing.T) {
	shared := sharing(authserver.NewMemoryStore(), authserver.GenerateKey())
	_, refresh := authkit.NewApp(t, shared, func(c *authserver.Config) { c.Clients[0].ID = "robot" }).As(t, "alice").SignIn("client_id", "robot")
	robot := authkit.NewApp(t, shared, withMachine("robot", "read")).As(t, "")
	robot.Refresh(refresh, "client_id", "robot", "client_secret", authkit.Secret).Want(t, 400, "unauthorized_client")
}

func TestMachineAndUserOfOneNameStayApart(t *testing.T) {
	store := authserver.NewMemoryStore()
	app := authkit.NewApp(t, sharing(store, authserver.GenerateKey()), withMachine("alice", "read"))
	alice := app.As(t, "alice")
	users, _ := alice.SignIn()
	var machines string
	for range 150 { // more than a user's sign-ins are capped at
		machines, _ = alice.Tokens(asMachine(alice, "client_id", "alice"))
	}
	if records, _ := authserver.MemoryHeld(store); records != 1 {
		t.Errorf("%d records, want only the user's grant", records)
	}
	user, remoteUser := bothPrincipals(t, app, users)
	machine, remoteMachine := bothPrincipals(t, app, machines)
	if user.ID() == machine.ID() || user.ID() != remoteUser.ID() || machine.ID() != remoteMachine.ID() {
		t.Errorf("the user is %q and %q, and the machine %q and %q", user.ID(), remoteUser.ID(), machine.ID(), remoteMachine.ID())
	}
	if grants, err := app.Grants(t.Context(), "alice"); err != nil || len(grants) != 1 || grants[0].ClientID != authkit.Public {
		t.Errorf("the user's grants: %+v, %v", grants, err)
	}
	if err := app.RevokeAll(t.Context(), "alice"); err != nil {
		t.Fatal(err)
	}
	wantValid(t, app, machines)
}

func TestUserNeverLooksLikeAMachine(t *testing.T) {
	for subject, claims := range map[string]map[string]any{
		authkit.Public:              {"azp": authkit.Public},
		authkit.Public + "@clients": nil,
		"carol":                     {"idtyp": "app", "sid": "", "client_id": "carol"},
	} {
		app := authkit.NewApp(t, withMachine("robot", "read"))
		app.Users.Set(subject, authserver.User{Scopes: []string{"read"}, Claims: claims}, nil)
		access, _ := app.As(t, subject).SignIn()
		if own, remote := bothPrincipals(t, app, access); own.Subject != subject || own.ClientID != authkit.Public || remote.Subject != subject {
			t.Errorf("%s is %+v here and %+v elsewhere", subject, own, remote)
		}
	}
}

// A delegated token has no grant either, and its audience may later become a resource.
func TestUsersDelegatedTokenIsNotAMachines(t *testing.T) {
	const service = "https://api.shop.example"
	shared := sharing(authserver.NewMemoryStore(), authserver.GenerateKey())
	token, err := authkit.NewApp(t, shared).Delegate(t.Context(), reqctx.Principal{Issuer: authkit.Issuer, Subject: "alice", ClientID: "robot"}, service, nil)
	if err != nil {
		t.Fatal(err)
	}
	later := authkit.NewApp(t, shared, withMachine("robot", "read"), func(c *authserver.Config) { c.Resource = service })
	if p, err := later.Verify(t.Context(), token.AccessToken); !errors.Is(err, oauth.ErrInvalidToken) {
		t.Errorf("got %+v, %v", p, err)
	}
}

func TestMachineFaults(t *testing.T) {
	cfg := authkit.Config(authkit.Issuer, new(authkit.Users))
	cfg.Machines = []authserver.Machine{
		{ID: authkit.Public, Secret: "short", Scopes: []string{"reed"}},
		{ID: "a robot"},
	}
	_, err := authserver.New(cfg)
	if err == nil {
		t.Fatal("no fault")
	}
	wantText(t, err.Error(), "Machines[0].ID", "Machines[0].Secret", "Machines[0].Scopes[0]", "Machines[1].ID", "Machines[1].Scopes", "no way to prove")
}
