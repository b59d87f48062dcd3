package authserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
)

// A Login tells a [Server] who the user is. It is an [AppLogin], or a login at
// a provider: an [OIDCLogin], a [GitHubLogin] or an [OAuth2Login].
type Login interface {
	bind(*Server, *faults.List) login
}

// AppLogin signs users in with the app's own session and login page. Its
// functions are called concurrently, and each has [Config.HookTimeout] to return.
// Only SwitchAccountURL may be nil.
type AppLogin struct {
	// Subject returns the id of the user who is signed in to the app in this
	// browser, or "" if nobody is. An id must never pass to another user.
	Subject func(*http.Request) (string, error)
	// PageURL returns the URL of the login page. After the login, that page must
	// send the browser on to returnTo, which is a path and a query on the issuer's host.
	PageURL func(returnTo string) string
	// SwitchAccountURL is like PageURL, for a page where a user who is signed in
	// can sign in as someone else. If it is set, the consent page links to it, and a
	// user who may not connect the client is offered it before the client is told.
	SwitchAccountURL func(returnTo string) string
	// User says what a user may hold now. It is asked for the consent page and
	// again for every token. [ErrNoAccess] ends the grant, and any other error is
	// a 503 that leaves it as it was.
	User func(ctx context.Context, subject string) (User, error)
}

// A User is what the app says of one of its users.
type User struct {
	// Name is shown on the consent page. The default is the subject.
	Name string
	// Scopes are all that this user may give to a client. A token has those of
	// them that the client asked for and the user agreed to.
	Scopes []string
	// Roles go into the token, and from there to the principal.
	Roles []string
	// Claims are further claims for the token, which the client can read. Those
	// that the server sets itself are ignored.
	Claims map[string]any
}

// ErrNoAccess is a login's error for a user who is gone, or may not use MCP clients.
var ErrNoAccess = errors.New("authserver: the user has no access")

// A login is a [Login] that is bound to its server.
type login interface {
	// askConsent shows the consent page for a valid request, or redirects to a login first.
	askConsent(w http.ResponseWriter, r *http.Request, c *client, a *authorization) error
	// afterConsent continues the sign-in once the user has allowed the client.
	afterConsent(w http.ResponseWriter, r *http.Request, t *ticket) error
	// user says what the user of a grant may hold now.
	user(ctx context.Context, who Identity) (User, error)
}

type appLogin struct {
	AppLogin
	server                                     *Server
	subjectCalls, pageURLCalls, switchURLCalls *callLimit
}

func (l AppLogin) bind(s *Server, f *faults.List) login {
	if l.Subject == nil {
		f.Add("Login.Subject", "it is nil; return the signed-in user's id from the app's session")
	}
	if l.PageURL == nil {
		f.Add("Login.PageURL", "it is nil; return the URL of the app's login page")
	}
	if l.User == nil {
		f.Add("Login.User", "it is nil; return the scopes and roles that a user may hold")
	}
	return &appLogin{l, s, s.cfg.hookLimit("Login.Subject"), s.cfg.hookLimit("Login.PageURL"), s.cfg.hookLimit("Login.SwitchAccountURL")}
}

func (l *appLogin) askConsent(w http.ResponseWriter, r *http.Request, c *client, a *authorization) error {
	s := l.server
	subject, err := callWithRequest(r, l.subjectCalls, l.Subject)
	if err != nil {
		return fmt.Errorf("AppLogin.Subject: %w", err)
	}
	params, _ := parseParams(r.URL.RawQuery) // authorize has checked them
	returnTo := s.localURL(authorizePath) + "?" + params.Encode()
	if subject == "" {
		location, err := call(r.Context(), l.pageURLCalls, func(context.Context) (string, error) { return l.PageURL(returnTo), nil })
		if err == nil {
			http.Redirect(w, r, location, http.StatusSeeOther)
		}
		return err
	}
	switchURL, err := l.switchURL(r.Context(), returnTo)
	if err != nil {
		return err
	}
	user, scopes, err := s.allowedScopes(r.Context(), Identity{Subject: subject}, a)
	if e, refused := errors.AsType[*refusal](err); refused && switchURL != "" {
		stopped := s.stoppedPageFor(a, s.logRefusal(r, e))
		stopped.SwitchAccountURL = switchURL
		s.writeStopped(w, r, e, stopped)
		return nil
	}
	if err != nil {
		return err
	}
	page := s.consentFor(r.Context(), c, a)
	page.User, page.SwitchAccountURL = cmp.Or(user.Name, subject), switchURL
	page.Scopes = s.describe(scopes)
	page.Withheld = slices.DeleteFunc(s.describe(a.Scopes), func(scope Scope) bool { return slices.Contains(scopes, scope.Name) })

	shown := ticket{Request: *a, Subject: subject}
	shown.Request.Scopes = scopes
	return s.showConsent(w, r, page, &shown)
}

// switchURL returns the page at which the user can change account, or "" if the app has none.
func (l *appLogin) switchURL(ctx context.Context, returnTo string) (string, error) {
	if l.SwitchAccountURL == nil {
		return "", nil
	}
	return call(ctx, l.switchURLCalls, func(context.Context) (string, error) { return l.SwitchAccountURL(returnTo), nil })
}

func (l *appLogin) afterConsent(w http.ResponseWriter, r *http.Request, t *ticket) error {
	r, err := l.server.requestInTenant(r, t.Request.Resource)
	if err != nil {
		l.server.redirectError(w, r, &t.Request, err)
		return nil
	}
	subject, err := callWithRequest(r, l.subjectCalls, l.Subject)
	if err != nil {
		return fmt.Errorf("AppLogin.Subject: %w", err)
	}
	if subject == "" || subject != t.Subject {
		return stale("You have signed out or changed accounts since this page was shown.")
	}
	l.server.sendCode(w, r, &t.Request, Identity{Subject: subject})
	return nil
}

func (l *appLogin) user(ctx context.Context, who Identity) (User, error) {
	return l.User(ctx, who.Subject)
}

// allowedScopes asks the login about a user, and returns those of a's scopes
// that they may hold. It refuses if that leaves none of them, or if they do not
// belong to the tenant of a's resource.
func (s *Server) allowedScopes(ctx context.Context, who Identity, a *authorization) (User, []string, error) {
	note(ctx, "subject", who.Subject)
	ctx, err := s.inTenant(ctx, a.Resource)
	if err != nil {
		return User{}, nil, err
	}
	user, err := call(ctx, s.userCalls, func(ctx context.Context) (User, error) { return s.login.user(ctx, who) })
	if errors.Is(err, ErrNoAccess) {
		return User{}, nil, denied("This account may not connect clients.").because(err)
	} else if err != nil {
		return User{}, nil, fmt.Errorf("Login.User: %w", err)
	}
	scopes := s.commonScopes(a.Scopes, user.Scopes)
	if len(scopes) == 0 && len(a.Scopes) > 0 {
		return User{}, nil, denied("This account may hold none of the scopes that the client asks for.").
			becausef("Login.User allows the scopes %q", message.Clip(strings.Join(user.Scopes, " ")))
	}
	return user, scopes, s.checkMember(ctx, who.Subject, a.ClientID, user, scopes)
}

func denied(text string) *refusal {
	return &refusal{status: http.StatusForbidden, code: "access_denied", text: text}
}
