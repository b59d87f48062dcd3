package web_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
)

// A user is a browser with cookies, which follows redirects within the site.
type user struct{ *authkit.Agent }

func (s site) as(t *testing.T, name string) user {
	u := user{authkit.NewAgent(t, s, base, "")}
	if name != "" {
		u.logIn(name)
	}
	return u
}

func (u user) logIn(name string) {
	u.Post("/login", authkit.Params("username", name, "password", "demo"))
}

func (u user) page(reply *authkit.Reply) testkit.Reply {
	for reply.Status == http.StatusSeeOther {
		reply = u.Get(reply.Header.Get("Location"))
	}
	return testkit.Reply{Status: reply.Status, Header: reply.Header, Body: reply.Body}
}

func (u user) register(name string) string {
	return u.Register(`{"client_name":"` + name + `","token_endpoint_auth_method":"none","redirect_uris":["` + authkit.Callback + `"]}`).JSON.ClientID
}

func (u user) connectNotes() (id, refresh string) {
	id = u.register("Notes")
	_, refresh = u.SignIn("client_id", id)
	return id, refresh
}

func TestLoginSaysWhoIsWaiting(t *testing.T) {
	u := start(t).as(t, "")
	redirect := u.Authorize("client_id", u.register("<i>Notes"))
	next, login := redirect.Sent.Get("next"), redirect.Header.Get("Location")
	wrong := u.Post("/login", authkit.Params("username", "clerk", "password", "wrong", "next", next))
	for _, page := range []testkit.Reply{u.page(redirect), u.page(wrong)} {
		holds(t, page, "&lt;i&gt;Notes", "at 127.0.0.1:7777", `<a href="`+strings.ReplaceAll(login, "+", "&#43;")+`">Sign in</a>`)
	}
	u.logIn("clerk")
	holds(t, u.page(u.Get(login)), "is waiting", "Continue as clerk")
	holds(t, u.page(u.Post("/logout", authkit.Params("next", login))), "is waiting")

	for next, want := range map[string]string{"/approvals/1?a=b": "/approvals/1?a=b", "https://elsewhere.example": "/"} {
		u.logIn("clerk")
		page := u.page(u.Get("/login?next=" + url.QueryEscape(next)))
		if holds(t, page, `id="continue" href="`+want+`"`); strings.Contains(page.Body, "is waiting") {
			t.Errorf("a client waits at %s", next)
		}
		if got := u.Post("/logout", authkit.Params("next", next)).Header.Get("Location"); got != want {
			t.Errorf("a logout leads to %s, want %s", got, want)
		}
	}
}

func TestChangingAccountEndsTheOldLogin(t *testing.T) {
	s := start(t)
	old, _, _ := strings.Cut(s.post("/login", "username=clerk&password=demo").Header.Get("Set-Cookie"), ";")
	s.post("/login", "username=manager&password=demo", "Cookie", old)
	s.get("/account/clients", old).Want(t, http.StatusSeeOther)
}

func TestRevokeSaysWhatHappened(t *testing.T) {
	u := start(t).as(t, "clerk")
	id, refresh := u.connectNotes()
	u.connectNotes()
	label := "Notes (id …" + id[len(id)-6:] + ")"
	revoke := func(changes ...string) testkit.Reply {
		return u.page(u.Post("/account/clients/revoke", authkit.Params(append([]string{"client_id", id, "user", "clerk", "label", label}, changes...)...)))
	}

	u.Post("/logout", nil)
	holds(t, revoke(), "Nothing was revoked, since you had been signed out", `name="password"`)
	u.logIn("manager")
	holds(t, revoke(), "Nothing was revoked. That list was for clerk, and you are now signed in as manager.")
	holds(t, revoke("user", "-", "label", "-"), "Nothing was revoked, since no such client")
	_, refresh = u.Tokens(u.Refresh(refresh, "client_id", id))

	u.logIn("clerk")
	for _, page := range []testkit.Reply{revoke("label", "-"), revoke()} {
		if holds(t, page, "Revoked: "+label); strings.Contains(page.Body, `class="danger"`) {
			t.Error("a second click could revoke the other client")
		}
	}
	u.Refresh(refresh, "client_id", id).Want(t, http.StatusBadRequest, "invalid_grant")
	if list := u.Get("/account/clients").Body; strings.Count(list, `class="danger"`) != 1 || strings.Contains(list, "Revoked") {
		t.Errorf("the list is then %s", list)
	}
}

func TestClientsShowTheirLastUse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := start(t)
		u := s.as(t, "clerk")
		used, _ := u.connectNotes()
		idle, _ := u.connectNotes()
		time.Sleep(90 * time.Second)
		s.pages.NoteUse("clerk", used)
		s.pages.NoteUse("manager", idle)
		holds(t, u.page(u.Get("/account/clients")),
			"Last used 2000-01-01 00:01:30 UTC · Connected 2000-01-01 00:00 UTC · <span class=\"id\">id …"+used[len(used)-6:],
			"Last used 2000-01-01 00:00:00 UTC · Connected 2000-01-01 00:00 UTC · <span class=\"id\">id …"+idle[len(idle)-6:])
	})
}
