package authserver_test

import (
	"context"
	"errors"
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/oauth/authserver"
)

// link returns the target of the page's link with this id.
func link(t *testing.T, page *authkit.Reply, id string) string {
	t.Helper()
	m := regexp.MustCompile(`<a href="([^"]*)" id="` + id + `"`).FindStringSubmatch(page.Body)
	if m == nil {
		_, body, _ := strings.Cut(page.Body, "<main>")
		t.Fatalf("no link %q in %d %v\n%s", id, page.Status, page.Sent, body)
	}
	return html.UnescapeString(m[1])
}

// wantReturnLink checks that the page can tell the client of an error.
func wantReturnLink(t *testing.T, page *authkit.Reply, code string) {
	t.Helper()
	query, ok := strings.CutPrefix(link(t, page, "return"), authkit.Callback+"?")
	if sent, _ := url.ParseQuery(query); !ok || sent.Get("error") != code || sent.Get("state") != "xyz" || sent.Get("iss") != authkit.Issuer {
		t.Errorf("the client would be sent %s", query)
	}
}

func withSwitchAccount(c *authserver.Config) {
	login, _ := c.Login.(authserver.AppLogin)
	login.SwitchAccountURL = func(returnTo string) string { return "/switch?next=" + url.QueryEscape(returnTo) }
	c.Login = login
}

func TestStaleAllowCanStartAgain(t *testing.T) {
	for name, c := range map[string]struct {
		meanwhile      func(*authkit.Agent)
		subject, scope string
	}{
		"15 minutes":      {func(*authkit.Agent) { time.Sleep(15 * time.Minute) }, "bob", "read"},
		"a day":           {func(*authkit.Agent) { time.Sleep(day) }, "bob", "read"},
		"another account": {func(a *authkit.Agent) { a.LogIn("alice") }, "alice", "read write"}, // all that the client asked for
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				app := authkit.NewApp(t)
				user := app.As(t, "bob")
				page := user.Authorize("scope", "read write")
				c.meanwhile(user)
				stopped := user.Decide(page, "allow")
				stopped.Want(t, 403, "invalid_request")
				wantReturnLink(t, stopped, "invalid_request")

				sent := user.Decide(user.Get(link(t, stopped, "restart")), "allow").Sent
				reply := user.Redeem(sent.Get("code"))
				access, _ := user.Tokens(reply)
				if who := wantValid(t, app, access); who.Subject != c.subject || reply.JSON.Scope != c.scope || sent.Get("state") != "xyz" {
					t.Errorf("%s got %q, with the state %q", who.Subject, reply.JSON.Scope, sent.Get("state"))
				}
			})
		})
	}
}

func TestStartingAgainKeepsTheRefreshChoice(t *testing.T) {
	alice := authkit.NewApp(t).As(t, "alice")
	id := alice.Register(`{"redirect_uris":["` + authkit.Callback + `"],"token_endpoint_auth_method":"none","grant_types":["authorization_code"]}`).JSON.ClientID
	for scope, want := range map[string]bool{"read": false, "read offline_access": true} {
		page := alice.Authorize("client_id", id, "scope", scope)
		alice.LogIn("")
		restart := link(t, alice.Decide(page, "allow"), "restart")
		alice.LogIn("alice")
		if _, refresh := alice.Tokens(alice.Redeem(alice.Decide(alice.Get(restart), "allow").Sent.Get("code"), "client_id", id)); (refresh != "") != want {
			t.Errorf("%q: the refresh token is %q", scope, refresh)
		}
	}
}

func TestLateDenyReachesTheClient(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := authkit.NewApp(t)
		alice := app.As(t, "alice")
		page := alice.Authorize()
		time.Sleep(20 * time.Minute)
		wantSent(t, alice.Decide(page, "deny"), "access_denied")

		// Without the browser's cookie, a redirect would be an open one.
		time.Sleep(day)
		for _, browser := range []*authkit.Agent{alice, app.As(t, "bob")} {
			stopped := browser.Decide(page, "deny")
			stopped.Want(t, 403, "access_denied")
			wantReturnLink(t, stopped, "access_denied")
		}
	})
}

func TestDenyTakesBackAllow(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := authkit.NewApp(t)
		alice := app.As(t, "alice")
		_, otherState := alice.SignIn("state", "abc")
		_, otherScope := alice.SignIn("scope", "read write")
		_, otherBrowser := app.As(t, "alice").SignIn()
		_, refresh := alice.SignIn()
		unused := alice.Code()

		alice.LogIn("bob")
		wantSent(t, alice.Decide(alice.Authorize(), "deny"), "access_denied") // Back loads the page anew
		alice.Refresh(refresh).Want(t, 400, "invalid_grant")
		alice.Redeem(unused).Want(t, 400, "invalid_grant")
		for _, kept := range []string{otherState, otherScope, otherBrowser} {
			alice.Tokens(alice.Refresh(kept))
		}

		page := alice.Authorize()
		_, refresh = alice.Tokens(alice.Redeem(alice.Decide(page, "allow").Sent.Get("code")))
		time.Sleep(day)
		alice.Decide(page, "deny").Want(t, 403, "access_denied") // Back shows the page as it was
		alice.Refresh(refresh).Want(t, 400, "invalid_grant")
	})
}

func TestDenyTakesBackAllowAtAProvider(t *testing.T) {
	u := newUpstream(t)
	_, refresh := u.Tokens(u.Redeem(u.Get(u.consent()).Sent.Get("code")))
	wantSent(t, u.Decide(u.Authorize("scope", "read write"), "deny"), "access_denied")
	u.Refresh(refresh).Want(t, 400, "invalid_grant")
}

func TestBrowserRemembersFiveGrants(t *testing.T) {
	alice := authkit.NewApp(t).As(t, "alice")
	for range 20 {
		alice.Code()
	}
	cookie, err := http.ParseSetCookie(alice.Decide(alice.Authorize(), "allow").Header.Get("Set-Cookie"))
	if err != nil || len(cookie.Value) > 256 || !strings.HasPrefix(cookie.Name, "__Host-") || !cookie.HttpOnly || !cookie.Secure {
		t.Errorf("cookie %v, %v", cookie, err)
	}
}

// A stuckStore cannot delete.
type stuckStore struct{ authserver.Store }

func (stuckStore) Delete(context.Context, string, string) error { return errors.New("read-only") }

func TestDenySaysIfAccessCouldNotBeEnded(t *testing.T) {
	alice := authkit.NewApp(t, func(c *authserver.Config) {
		c.Store, c.Keys = stuckStore{authserver.NewMemoryStore()}, [][]byte{authserver.GenerateKey()}
	}).As(t, "alice")
	alice.SignIn()
	stopped := alice.Decide(alice.Authorize(), "deny")
	stopped.Want(t, 503, "temporarily_unavailable")
	wantText(t, stopped.Body, "You allowed this client before")
	alice.Form(alice.Get(link(t, stopped, "restart")))
}

func TestLateReturnFromAProviderCanStartAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		u := newUpstream(t)
		callback := u.consent()
		time.Sleep(time.Hour)
		stopped := u.Get(callback)
		stopped.Want(t, 403, "invalid_request")
		wantText(t, u.Get(link(t, stopped, "restart")).Body, ">Desktop<", "Write reviews in your name")

		callback = u.consent()
		u.Tokens(u.Redeem(u.Get(callback).Sent.Get("code")))
		wantText(t, u.Get(callback).Body, "already over")
	})
}

func TestSwitchAccount(t *testing.T) {
	app := authkit.NewApp(t, withSwitchAccount)
	for user, status := range map[string]int{"bob": 200, "unwelcome": 403} {
		browser := app.As(t, user)
		page := browser.Authorize("scope", "read write")
		if page.Status != status {
			t.Fatalf("%s got %d", user, page.Status)
		} else if status == 403 {
			wantReturnLink(t, page, "access_denied")
		}
		target, _ := url.Parse(link(t, page, "switch"))
		browser.LogIn("alice")
		if reply := browser.Redeem(browser.Decide(browser.Get(target.Query().Get("next")), "allow").Sent.Get("code")); target.Path != "/switch" || reply.JSON.Scope != "read write" {
			t.Errorf("by way of %s, %s came to %s", target, user, reply.Body)
		}
	}
	if page := authkit.NewApp(t).As(t, "bob").Authorize(); strings.Contains(page.Body, "another account") {
		t.Error("an app with no such page is linked to")
	}
}

func TestPageOfAnUnknownRequestLeadsHome(t *testing.T) {
	alice := authkit.NewApp(t).As(t, "alice")
	for words, page := range map[string]*authkit.Reply{
		"cannot be opened by itself":    alice.Get("/oauth/consent"),
		"not one that this server made": alice.Post("/oauth/consent", authkit.Params("ticket", "old", "decision", "deny")),
	} {
		if wantText(t, page.Body, words); link(t, page, "home") != "/" || strings.Contains(page.Body, authkit.Callback) {
			t.Errorf("%s: %s", words, page.Body)
		}
	}
}

func TestUnknownClientsUserIsToldWhatToDo(t *testing.T) {
	wantText(t, authkit.NewApp(t).As(t, "alice").Authorize("client_id", "unknown").Body, "add it again", "cancel the sign-in there")
}

func TestWaitingClient(t *testing.T) {
	app := authkit.NewApp(t)
	returnTo := app.As(t, "").Authorize().Sent.Get("next")
	r := httptest.NewRequest(http.MethodGet, "/login", nil)
	if got, ok := app.WaitingClient(r, returnTo); !ok || got != (authserver.WaitingClient{Name: "Desktop", Destination: "127.0.0.1:7777"}) {
		t.Errorf("got %+v, %t", got, ok)
	}
	for _, other := range []string{
		"", "/account", "/oauth/authorize?%zz", "/elsewhere" + returnTo,
		strings.Replace(returnTo, authkit.Public, "unknown", 1), strings.Replace(returnTo, "callback", "other", 1),
	} {
		if got, ok := app.WaitingClient(r, other); ok {
			t.Errorf("%+v waits at %q", got, other)
		}
	}
	if _, ok := new(authserver.Server).WaitingClient(r, returnTo); ok {
		t.Error("a client waits at a zero Server")
	}
}
