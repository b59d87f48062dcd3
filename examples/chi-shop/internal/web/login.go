package web

import (
	"crypto/sha256"
	"crypto/subtle"
	"net"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/go-chi/httprate"

	"github.com/mcpmount/mcpmount/oauth/authserver"
)

// A User is someone who can sign in.
type User struct {
	Name  string
	Roles []string
}

// Users returns the demo users, who stand in for an app's own.
func Users() []User {
	return []User{{"clerk", nil}, {"manager", []string{"admin"}}, {"visitor", []string{"anonymous"}}}
}

// FindUser returns the user of this name, and whether there is one.
func FindUser(name string) (User, bool) {
	users := Users()
	i := slices.IndexFunc(users, func(u User) bool { return u.Name == name })
	if i < 0 {
		return User{}, false
	}
	return users[i], true
}

const (
	loginPath     = "/login"
	cookieName    = "shop_login"
	loginLifetime = 12 * time.Hour
)

// SignedIn returns the name of the browser's user, or "" if there is none.
func (s *Site) SignedIn(r *http.Request) (string, error) {
	cookies := r.CookiesNamed(cookieName)
	if len(cookies) == 0 || s.password == "" {
		return "", nil
	}
	return s.db.Login(r.Context(), cookies[0].Value)
}

// LoginURL returns the URL of a login page that goes on to next, which is any
// path and query on this site. A user who is signed in can change account there.
func LoginURL(next string) string {
	if next == "" || next == "/" {
		return loginPath
	}
	return loginPath + "?next=" + url.QueryEscape(next)
}

type loginPage struct {
	Username, Next string
	Alert          string
	// Waiting is the client that sent the user here, if one did.
	Waiting *authserver.WaitingClient
}

func (s *Site) showLogin(w http.ResponseWriter, r *http.Request, status int, alert string) {
	page := loginPage{Username: strings.TrimSpace(r.PostFormValue("username")), Next: onSite(r.FormValue("next")), Alert: alert}
	if client, ok := s.issuer.WaitingClient(r, page.Next); ok {
		page.Waiting = &client
	}
	s.render(w, r, status, "login", "Sign in", page)
}

func (s *Site) loginForm(w http.ResponseWriter, r *http.Request) {
	s.showLogin(w, r, http.StatusOK, s.takeNotice(w, r))
}

func (s *Site) limitLogins() func(http.Handler) http.Handler {
	peer := func(r *http.Request) (string, error) {
		host, _, err := net.SplitHostPort(r.RemoteAddr)
		return httprate.CanonicalizeIP(host), err
	}
	return httprate.LimitBy(60, time.Minute, peer, httprate.WithErrorHandler(s.fail), httprate.WithLimitHandler(func(w http.ResponseWriter, r *http.Request) {
		s.showLogin(w, r, http.StatusTooManyRequests, "There have been too many attempts to sign in from your address. Wait a minute, and try again.")
	}))
}

func (s *Site) login(w http.ResponseWriter, r *http.Request) {
	name := strings.ToLower(strings.TrimSpace(r.PostFormValue("username")))
	given, want := sha256.Sum256([]byte(r.PostFormValue("password"))), sha256.Sum256([]byte(s.password))
	if _, known := FindUser(name); subtle.ConstantTimeCompare(given[:], want[:]) != 1 || !known {
		s.showLogin(w, r, http.StatusForbidden, "The username or the password is wrong.")
		return
	}
	token, err := s.db.StartLogin(r.Context(), name, loginLifetime)
	if err == nil {
		err = s.endLogin(r) // the one that it replaces
	}
	if err != nil {
		s.fail(w, r, err)
		return
	}
	s.setCookie(w, cookieName, token, loginLifetime)
	http.Redirect(w, r, onSite(r.FormValue("next")), http.StatusSeeOther)
}

// logoutForm only asks, or a link on any site could sign the user out.
func (s *Site) logoutForm(w http.ResponseWriter, r *http.Request) {
	s.render(w, r, http.StatusOK, "logout", "Sign out", nil)
}

func (s *Site) logout(w http.ResponseWriter, r *http.Request) {
	if err := s.endLogin(r); err != nil {
		s.fail(w, r, err)
		return
	}
	s.setCookie(w, cookieName, "", -time.Second)
	http.Redirect(w, r, onSite(r.PostFormValue("next")), http.StatusSeeOther)
}

func (s *Site) endLogin(r *http.Request) error {
	if cookie, err := r.Cookie(cookieName); err == nil {
		return s.db.EndLogin(r.Context(), cookie.Value)
	}
	return nil
}

func (s *Site) setCookie(w http.ResponseWriter, name, value string, lifetime time.Duration) {
	// Lax, since a client's sign-in arrives by a link from somewhere else.
	http.SetCookie(w, &http.Cookie{
		Name: name, Value: value, Path: "/", MaxAge: int(lifetime.Seconds()),
		HttpOnly: true, Secure: s.secure, SameSite: http.SameSiteLaxMode,
	})
}

// onSite returns next if a browser would take it for a path on this site.
// Browsers read a backslash as a slash, and skip the control characters that
// url.Parse refuses.
func onSite(next string) string {
	path, _, _ := strings.Cut(next, "?")
	if _, err := url.Parse(next); err != nil || !strings.HasPrefix(path, "/") || strings.HasPrefix(path, "//") || strings.Contains(path, `\`) {
		return "/"
	}
	return next
}
