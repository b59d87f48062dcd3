package web

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/mcpmount/mcpmount/oauth/authserver"
)

const clientsPath = "/account/clients"

// MountAccount adds the login, and the page where a user sees and revokes the
// clients that they have approved at issuer.
func (s *Site) MountAccount(router chi.Router, issuer *authserver.Server) {
	s.issuer = issuer
	pages := s.forBrowsers(router)
	pages.Get(loginPath, s.loginForm)
	pages.With(s.limitLogins()).Post(loginPath, s.login)
	pages.Get("/logout", s.logoutForm)
	pages.Post("/logout", s.logout)
	pages.Get(clientsPath, s.clients)
	pages.Post(clientsPath+"/revoke", s.revoke)
}

type clientsPage struct {
	Clients []client
	// Outcome says what became of a Revoke. The page then has no Revoke buttons,
	// since the second half of a double-click would land on the next client's.
	Outcome string
}

type client struct {
	authserver.Grant
	LastUsed time.Time
}

// ShortID returns the end of the client's id, which tells it from others of its name.
func (c client) ShortID() string {
	const enough = 6
	if id := []rune(c.ClientID); len(id) > enough && !strings.Contains(c.ClientID, "/") {
		return "…" + string(id[len(id)-enough:])
	}
	return c.ClientID // a URL differs from others in its middle
}

// Label names the client in a sentence.
func (c client) Label() string { return c.ClientName + " (id " + c.ShortID() + ")" }

func (s *Site) clients(w http.ResponseWriter, r *http.Request) {
	user, err := s.SignedIn(r)
	if err != nil {
		s.fail(w, r, err)
		return
	} else if user == "" {
		http.Redirect(w, r, LoginURL(clientsPath), http.StatusSeeOther)
		return
	}
	grants, err := s.issuer.Grants(r.Context(), user)
	if err != nil {
		s.fail(w, r, err)
		return
	}
	page := clientsPage{Outcome: s.takeNotice(w, r)}
	for _, grant := range grants {
		page.Clients = append(page.Clients, client{grant, s.uses.last(user, grant)})
	}
	s.render(w, r, http.StatusOK, "clients", "Connected clients", page)
}

func (s *Site) revoke(w http.ResponseWriter, r *http.Request) {
	user, err := s.SignedIn(r)
	outcome, next := "Nothing was revoked, since you had been signed out. Sign in, and revoke the client again.", LoginURL(clientsPath)
	if user != "" {
		outcome, err = s.revokeFor(r, user)
		next = clientsPath
	}
	if err != nil {
		s.fail(w, r, err)
		return
	}
	s.leaveNotice(w, outcome)
	http.Redirect(w, r, next, http.StatusSeeOther)
}

// revokeFor revokes the client that r's form names, and says what happened.
func (s *Site) revokeFor(r *http.Request, user string) (outcome string, err error) {
	id, shownTo, label := r.PostFormValue("client_id"), r.PostFormValue("user"), r.PostFormValue("label")
	if shownTo != "" && shownTo != user {
		return fmt.Sprintf("Nothing was revoked. That list was for %.50s, and you are now signed in as %s.", shownTo, user), nil
	}
	grants, err := s.issuer.Grants(r.Context(), user)
	if err == nil {
		err = s.issuer.Revoke(r.Context(), user, id)
	}
	if i := slices.IndexFunc(grants, func(g authserver.Grant) bool { return g.ClientID == id }); i >= 0 {
		label = client{Grant: grants[i]}.Label()
	}
	if label == "" {
		return "Nothing was revoked, since no such client is connected to your account.", err
	}
	return fmt.Sprintf("Revoked: %.200s", label), err // if it was gone already, as after a double-click, the form names it
}
