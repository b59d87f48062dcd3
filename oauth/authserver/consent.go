package authserver

import (
	"cmp"
	"context"
	"crypto/hmac"
	"crypto/rand"
	"encoding/base64"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mcpmount/mcpmount/reqctx"
)

// consentTTL is how long a user has to decide, and then to sign in upstream.
const consentTTL = 15 * time.Minute

// browserCookie holds the random value that tells one browser from others.
const browserCookie = "mcpmount-consent"

// Consent is what a consent page shows. The page needs a form that posts to
// Action, with Ticket in the field "ticket", and "allow" or "deny" in "decision".
//
// The client chose much of this text: write it with [html/template].
type Consent struct {
	// ClientID identifies the client.
	ClientID string
	// ClientName is the client's own claim, unless it is Trusted.
	ClientName string
	// Trusted says that the client is one of [Config.Clients].
	Trusted bool
	// ClientHost is the site that publishes the client's metadata, if one does.
	ClientHost string

	// RedirectURI is where the browser will take the code.
	RedirectURI string
	// Destination is RedirectURI's host, or an app's scheme and its colon. A page
	// must show it: only this tells a real client from one that copied its name.
	Destination string
	// Local says that the destination is on the user's device, where any program
	// can pose as any client. A page should warn of that.
	Local bool

	// User is the user's name. It is empty with a login at a provider, which signs
	// the user in only after they consent.
	User string
	// SwitchAccountURL leads to a login as someone else, and then to a new consent
	// page. It is empty without [AppLogin.SwitchAccountURL].
	SwitchAccountURL string
	// Provider is the host of that provider, or empty with an [AppLogin].
	Provider string

	// AppName is [Config.Name].
	AppName string
	// Tenant is the display name of the tenant that the client will act in, or empty.
	Tenant string
	// Resource is the URL of the endpoint that the client will call.
	Resource string
	// Scopes are what the client will be allowed to do.
	Scopes []Scope
	// Withheld are what it also asked for, but this user may not give.
	Withheld []Scope

	// Action and Ticket are for the form.
	Action, Ticket string
}

// A ticket is the request that a consent page was shown for. It travels in the
// form, signed, and is good only for that user in that browser.
type ticket struct {
	Issuer  string        `json:"issuer"`
	Request authorization `json:"request"`
	Subject string        `json:"subject,omitempty"`
	Browser digest        `json:"browser"`
	Expires time.Time     `json:"expires"`
}

func (s *Server) consentFor(ctx context.Context, c *client, a *authorization) Consent {
	name, loopback := destination(a.RedirectURI)
	tenant, _ := reqctx.TenantFrom(ctx)
	return Consent{
		AppName: s.cfg.Name, Tenant: cmp.Or(tenant.DisplayName, tenant.Name),
		ClientID: c.ID, ClientName: c.Name, Trusted: c.trusted, ClientHost: c.host,
		RedirectURI: a.RedirectURI, Destination: name, Local: loopback || strings.HasSuffix(name, ":"),
		Resource: a.Resource, Scopes: s.describe(a.Scopes),
		Action: s.localURL(consentPath),
	}
}

func (s *Server) showConsent(w http.ResponseWriter, r *http.Request, page Consent, t *ticket) error {
	browser := s.browserID(r) // an existing id is reused, so that a form in another tab stays valid
	if browser == "" {
		browser = rand.Text()
	}
	t.Issuer, t.Browser, t.Expires = s.cfg.Issuer, digestOf(browser), time.Now().Add(consentTTL)
	data, err := json.Marshal(t)
	if err != nil {
		return err
	}
	payload := base64.RawURLEncoding.EncodeToString(data)
	page.Ticket = payload + "." + mac(s.keys[0].ticket, payload)

	s.setCookie(w, browserCookie, browser, 2*consentTTL)
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	return s.writeConsentPage(w, r, page)
}

func (s *Server) setCookie(w http.ResponseWriter, name, value string, life time.Duration) {
	http.SetCookie(w, &http.Cookie{
		Name: s.cookieName(name), Value: value, Path: "/", MaxAge: int(life / time.Second),
		Secure: s.issuer.Scheme == "https", HttpOnly: true, SameSite: http.SameSiteLaxMode,
	})
}

// cookieName adds the prefix that stops a sibling site from setting a cookie,
// where browsers allow it.
func (s *Server) cookieName(name string) string {
	if s.issuer.Scheme == "https" {
		return "__Host-" + name
	}
	return name
}

// browserID returns the random value that tells r's browser from others, or "".
func (s *Server) browserID(r *http.Request) string {
	if cookie, err := r.Cookie(s.cookieName(browserCookie)); err == nil && isRandomText(cookie.Value) {
		return cookie.Value
	}
	return ""
}

// submitConsent handles the POST of the consent form.
func (s *Server) submitConsent(w http.ResponseWriter, r *http.Request) error {
	if err := s.crossOrigin.Check(r); err != nil {
		return startAgain("This form came from another site.").because(err)
	}
	form, err := readForm(w, r, "ticket", "decision")
	if err != nil {
		return err
	}
	t, err := s.openTicket(form.Get("ticket"))
	if err != nil {
		return err
	}
	noteAuthorization(r.Context(), &t.Request)
	switch form.Get("decision") {
	case "allow":
		err = s.allow(w, r, t)
	case "deny":
		err = s.deny(w, r, t)
	default:
		err = refuse("invalid_request", "The decision must be allow or deny.")
	}
	if err != nil {
		s.stop(w, r, &t.Request, err)
	}
	return nil
}

// openTicket returns a ticket that this server signed, of any age and for any browser.
func (s *Server) openTicket(text string) (*ticket, error) {
	payload, signature, _ := strings.Cut(text, ".")
	signed := slices.ContainsFunc(s.keys, func(k *key) bool { return hmac.Equal([]byte(signature), []byte(mac(k.ticket, payload))) })
	data, err := base64.RawURLEncoding.DecodeString(payload)
	t := new(ticket)
	if !signed || err != nil || json.Unmarshal(data, t) != nil || t.Issuer != s.cfg.Issuer {
		return nil, startAgain("This form is not one that this server made.").becausef("every replica needs the same Config.Issuer and Config.Keys")
	}
	return t, nil
}

// checkFresh refuses a ticket that has expired, or was shown in another browser than r's.
func (s *Server) checkFresh(r *http.Request, t *ticket) error {
	switch {
	case !time.Now().Before(t.Expires):
		return stale("This page was open for too long.")
	case !t.Browser.matches(s.browserID(r)):
		return stale("This page was shown in another browser, or cookies are blocked.")
	}
	return nil
}

func (s *Server) allow(w http.ResponseWriter, r *http.Request, t *ticket) error {
	if err := s.checkFresh(r, t); err != nil {
		return err
	}
	return s.login.afterConsent(w, r, t)
}

// deny takes a ticket of any age, since it gives nothing away.
func (s *Server) deny(w http.ResponseWriter, r *http.Request, t *ticket) error {
	if err := s.takeBackAllowed(r, &t.Request); err != nil {
		return unavailable("You allowed this client before, and its access could not be ended now. Start again, and deny it once more.").because(err)
	}
	if !t.Browser.matches(s.browserID(r)) {
		// Anyone can get a ticket for a client of their own, so this takes a click on a link.
		return denied("The client was not allowed.")
	}
	s.redirectError(w, r, &t.Request, denied("The user did not allow it."))
	return nil
}
