package authserver_test

import (
	"bytes"
	"encoding/base64"
	"net/http"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/oauth/authserver"
)

func TestConsentPage(t *testing.T) {
	alice := authkit.NewApp(t).As(t, "alice")
	alice.SignIn("scope", "read write") // consent is never remembered
	page := alice.Authorize("scope", "read write")
	wantText(t, page.Body, ">Desktop<", ">shop.example<", ">Alice<", ">127.0.0.1:7777<", authkit.Callback, authkit.Resource,
		"See your orders", "Write reviews in your name", "a program on this device", "operator has registered")

	for _, reply := range []*authkit.Reply{page, alice.Authorize("client_id", "unknown")} {
		h := reply.Header
		wantText(t, h.Get("Content-Security-Policy"), "frame-ancestors 'none'", "default-src 'none'")
		if h.Get("X-Frame-Options") != "DENY" || h.Get("Cache-Control") != "no-store" || h.Get("Referrer-Policy") != "same-origin" {
			t.Errorf("headers %v", h)
		}
	}
	cookie, err := http.ParseSetCookie(page.Header.Get("Set-Cookie"))
	if err != nil || !strings.HasPrefix(cookie.Name, "__Host-") || !cookie.Secure || !cookie.HttpOnly || cookie.SameSite != http.SameSiteLaxMode || cookie.Path != "/" {
		t.Errorf("cookie %v, %v", cookie, err)
	}
}

func TestClientNameStaysText(t *testing.T) {
	alice := authkit.NewApp(t).As(t, "alice")
	client := alice.Register(`{"client_name":"<script>x</script>\u202e\u0000 \n \"Bank\"` + strings.Repeat("長", 500) + `",
		"logo_uri":"https://stranger.example/logo.png","client_uri":"https://stranger.example/home","redirect_uris":["https://stranger.example/cb"]}`)
	body := alice.Authorize("client_id", client.JSON.ClientID, "redirect_uri", "-").Body
	wantText(t, body, "&lt;script&gt;x&lt;/script&gt; &#34;Bank&#34;長", "長…<", "Nobody has checked it", "whoever runs <b>stranger.example</b>")
	for _, bad := range []string{"<script", "\u202e", "logo.png", "/home", strings.Repeat("長", 100)} {
		if strings.Contains(body, bad) {
			t.Errorf("the page holds %q", bad)
		}
	}
}

func TestConsentCannotBeForged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := authkit.NewApp(t)
		alice := app.As(t, "alice")
		action, ticket := alice.Form(alice.Authorize())
		allow := func(a *authkit.Agent, ticket string, header ...string) *authkit.Reply {
			return a.Post(action, authkit.Params("ticket", ticket, "decision", "allow"), header...)
		}
		payload, signature, _ := strings.Cut(ticket, ".")
		data, _ := base64.RawURLEncoding.DecodeString(payload)
		widened := base64.RawURLEncoding.EncodeToString(bytes.Replace(data, []byte(`"read"`), []byte(`"write"`), 1))
		elsewhere := app.As(t, "alice")
		elsewhere.Authorize()

		for name, reply := range map[string]*authkit.Reply{
			"no ticket":       allow(alice, "-"),
			"no signature":    allow(alice, payload),
			"changed":         allow(alice, widened+"."+signature),
			"no cookie":       allow(app.As(t, "alice"), ticket),
			"another browser": allow(elsewhere, ticket),
			"another site":    allow(alice, ticket, "Sec-Fetch-Site", "cross-site"),
			"a sibling site":  allow(alice, ticket, "Sec-Fetch-Site", "same-site"),
			"another origin":  allow(alice, ticket, "Origin", "https://stranger.example"),
		} {
			if reply.Status != 403 || reply.Sent != nil {
				t.Errorf("%s: %d %v", name, reply.Status, reply.Sent)
			}
		}
		alice.Post(action, authkit.Params("ticket", ticket)).Want(t, 400, "invalid_request")
		for _, user := range []string{"bob", ""} {
			alice.LogIn(user)
			allow(alice, ticket).Want(t, 403, "invalid_request")
		}

		alice.LogIn("alice")
		alice.Authorize() // in another tab
		time.Sleep(15*time.Minute - time.Second)
		if reply := allow(alice, ticket, "Sec-Fetch-Site", "same-origin", "Origin", authkit.Issuer); !reply.Sent.Has("code") {
			t.Errorf("the real form: %d %s", reply.Status, reply.Body)
		}
		time.Sleep(time.Second)
		allow(alice, ticket).Want(t, 403, "invalid_request")
	})
}

func TestOwnConsentPage(t *testing.T) {
	var shown authserver.Consent
	bob := authkit.NewApp(t, func(c *authserver.Config) {
		c.RedirectSchemes = []string{"MyApp"}
		c.ConsentPage = func(_ http.ResponseWriter, _ *http.Request, c authserver.Consent) { shown = c }
	}).As(t, "bob")
	const uri = "myapp://bank.example/cb"
	id := register(t, bob, uri)
	page := bob.Authorize("client_id", id, "redirect_uri", uri, "scope", "read write")

	want := authserver.Consent{
		ClientID: id, ClientName: "Unnamed client", RedirectURI: uri, Destination: "myapp:", Local: true, User: "bob", Resource: authkit.Resource,
		Scopes:   []authserver.Scope{{Name: "read", Description: "See your orders"}},
		Withheld: []authserver.Scope{{Name: "write", Description: "Write reviews in your name"}},
		Action:   "/oauth/consent", AppName: "shop.example", Ticket: shown.Ticket,
	}
	if !reflect.DeepEqual(shown, want) {
		t.Errorf("got %+v\nwant %+v", shown, want)
	}
	if h := page.Header; h.Get("X-Frame-Options") != "DENY" || h.Get("Content-Security-Policy") != "frame-ancestors 'none'" {
		t.Errorf("headers %v", h)
	}
	reply := bob.Post(shown.Action, authkit.Params("ticket", shown.Ticket, "decision", "allow"))
	wantText(t, reply.Header.Get("Location"), uri+"?code=")
}

func TestAppMiddlewareMayReadTheForm(t *testing.T) {
	app := authkit.NewApp(t)
	access, _ := authkit.NewAgent(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.FormValue("_method")
		app.Mux.ServeHTTP(w, r)
	}), authkit.Issuer, "alice").SignIn()
	wantValid(t, app, access)
}
