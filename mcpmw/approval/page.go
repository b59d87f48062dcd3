package approval

import (
	"cmp"
	"crypto/hmac"
	"crypto/rand"
	_ "embed" // for page.html
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/page"
)

//go:embed page.html
var pageHTML string

var pages = page.NewTemplates(pageHTML)

// maxForm is far above the size of a ticket and a decision, to leave room for the fields of an app's own page.
const maxForm = 64 << 10

// A visit is one request for the page.
type visit struct {
	*Gate
	w    http.ResponseWriter
	r    *http.Request
	link link
	self string // the page's path and query
	user User
	// request and entry are set only if the link is this user's, and has not expired.
	request *request
	entry   entry
}

// ServeHTTP serves the page, whatever the request's path.
func (g *Gate) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	page.Protect(w.Header())
	if !g.made() || g.url == nil {
		http.Error(w, "approval: there is no page; make the Gate with New, and set Config.URL", http.StatusInternalServerError)
		return
	}
	exchange.LimitBodyWait(w, r)
	query := r.URL.Query()
	v := &visit{Gate: g, w: w, r: r, link: link{message.Clip(query.Get("tenant")), message.Clip(query.Get("id"))}}
	v.self = g.url.EscapedPath() + v.link.query()
	if err := v.serve(); err != nil {
		v.log().ErrorContext(r.Context(), "mcpmount: the approval page failed", "cause", err)
		w.Header().Set("Retry-After", "5")
		pages.Write(v.forBack(), http.StatusServiceUnavailable, "unavailable", v.self)
	}
}

// forBack returns the writer for a page that shows nothing of a call. If it answers a
// form, the browser may keep it, or its Back button would show an error.
func (v *visit) forBack() http.ResponseWriter {
	if v.r.Method == http.MethodPost {
		page.KeepInHistory(v.w.Header())
	}
	return v.w
}

func (v *visit) log() *slog.Logger { return cmp.Or(v.cfg.Logger, slog.Default()) }

func (v *visit) serve() (err error) {
	posted := v.r.Method == http.MethodPost
	if !posted && v.r.Method != http.MethodGet && v.r.Method != http.MethodHead {
		v.w.Header().Set("Allow", "GET, HEAD, POST")
		v.notTaken(http.StatusMethodNotAllowed, "It did not come from the approval page.")
		return nil
	}
	if posted && new(http.CrossOriginProtection).Check(v.r) != nil {
		v.notTaken(http.StatusForbidden, "It did not come from the approval page.")
		return nil
	}
	if !v.atTenantsHost() { // User may go by the host alone, and so by another tenant's session
		pages.Write(v.forBack(), http.StatusNotFound, "elsewhere", nil)
		return nil
	}
	if v.user, err = v.cfg.User(v.r, v.link.tenant); err != nil {
		return fmt.Errorf("Config.User: %w", err)
	}
	if v.user.Subject == "" && posted {
		v.notTaken(http.StatusForbidden, "You have signed out since the page was shown.")
		return nil
	} else if v.user.Subject == "" {
		http.Redirect(v.w, v.r, v.cfg.LoginURL(v.self), http.StatusSeeOther)
		return nil
	}
	if err := v.load(); err != nil {
		return err
	}
	switch {
	case v.request == nil: // the same page for a link that is wrong, expired or someone else's
		pages.Write(v.forBack(), http.StatusNotFound, "missing", v.question())
	case posted:
		return v.submit()
	default:
		v.show()
	}
	return nil
}

func (v *visit) load() error {
	ctx := v.r.Context()
	q, err := v.store.getRequest(ctx, v.link)
	if q == nil {
		return err
	}
	if q.User != digest("user", v.user.Issuer, v.user.Subject) {
		v.log().WarnContext(ctx, "mcpmount: an approval's link was opened by another account; if it was the caller's own, Config.User returns the wrong issuer or subject",
			piece, q.Entry, "issuer", message.Clip(v.user.Issuer), "subject", message.Clip(v.user.Subject))
		return nil
	}
	if v.entry, err = v.store.entry(ctx, q.Ledger, q.Entry); v.entry.ID != "" {
		v.request = q
	}
	return err
}

// atTenantsHost reports whether the request is for the host of the link's tenant, where
// each has one.
func (v *visit) atTenantsHost() bool {
	if !strings.Contains(v.cfg.URL, tenantMark) {
		return true
	}
	want, err := url.Parse(strings.ReplaceAll(v.cfg.URL, tenantMark, v.link.tenant))
	return err == nil && strings.EqualFold(want.Hostname(), (&url.URL{Host: v.r.Host}).Hostname())
}

// show writes the question, or what has become of it.
func (v *visit) show() {
	q := v.question()
	if v.entry.State == pending && v.cfg.Page != nil {
		buffer := page.NewBuffer(v.w)
		buffer.Header().Set("Content-Type", "text/html; charset=utf-8")
		v.cfg.Page(buffer, v.r, q)
		buffer.Send(v.w)
		return
	}
	pages.Write(v.w, http.StatusOK, string(v.entry.State), struct {
		Question
		TimeLeft         string
		Begun, TakenBack bool
	}{q, timeLeft(q.Expires), v.entry.Rounds > 0, v.entry.TakenBack})
}

// notTaken says why an answer has changed nothing, and leads back to the page.
func (v *visit) notTaken(status int, why string) {
	pages.Write(v.forBack(), status, "not taken", struct{ Why, Page string }{why, v.self})
}

func (v *visit) submit() error {
	v.r.Body = http.MaxBytesReader(v.w, v.r.Body, maxForm)
	ticket, d := v.r.PostFormValue("ticket"), decision(v.r.PostFormValue("decision"))
	if browser := v.browserID(); browser == "" || !hmac.Equal([]byte(ticket), []byte(v.ticket(browser))) {
		v.notTaken(http.StatusForbidden, "The form was shown in another browser, or cookies are blocked.")
		return nil
	}
	if d != allow && d != deny && d != reset || len(v.r.PostForm["decision"]) > 1 {
		v.notTaken(http.StatusBadRequest, "It must be either allow or deny.")
		return nil
	}
	before, err := v.answer(d)
	switch {
	case err != nil:
		return err
	case d == allow && before == denied:
		v.notTaken(http.StatusConflict, "You had already denied this call.")
	case d == reset && before == denied:
		pages.Write(v.forBack(), http.StatusOK, "reset", nil)
	default:
		http.Redirect(v.w, v.r, v.self, http.StatusSeeOther) // so that Back and Reload send nothing again
	}
	return nil
}

// answer stores the user's decision if it still counts, and returns the state that it found.
func (v *visit) answer(d decision) (before state, _ error) {
	ctx, q, changed := v.r.Context(), v.request, false
	err := v.store.update(ctx, q.Ledger, func(l *ledger) bool {
		before, changed = "", false
		if e := l.byID(q.Entry); e != nil {
			before = e.State
			changed = e.apply(d, v.cfg.TTL)
		}
		return changed
	})
	if err != nil {
		return "", err
	}
	if changed && d == reset {
		v.log().InfoContext(ctx, "mcpmount: a user has let a denied call ask again", piece, q.Entry)
	} else if changed {
		v.report(d == allow, before == used)
	}
	if q.Details != nil && before != "" && d != reset {
		q.Details = nil
		// What is left lets the page say what has become of the call, whenever within its TTL it runs.
		if err := v.store.putRequest(ctx, v.link, q, versionAnswered, time.Now().Add(2*v.cfg.TTL)); err != nil {
			v.log().ErrorContext(ctx, "mcpmount: an answered call's arguments stay in the store until they expire", piece, q.Entry, "cause", err)
		}
	}
	return before, nil
}

func (v *visit) report(allowed, tooLate bool) {
	q := v.request
	a := Answer{ID: q.Entry, Tenant: v.link.tenant, Issuer: v.user.Issuer, Subject: v.user.Subject, ClientID: q.ClientID, Tool: q.Tool, Allowed: allowed, TooLate: tooLate}
	if q.Details != nil {
		a.Arguments, a.Description = q.Details.Arguments, q.Details.Description
	}
	v.log().InfoContext(v.r.Context(), "mcpmount: approval answered", piece, a.ID, "allowed", a.Allowed, "too_late", a.TooLate, "name", message.Clip(a.Tool),
		"tenant", a.Tenant, "issuer", message.Clip(a.Issuer), "subject", message.Clip(a.Subject), "client_id", message.Clip(a.ClientID))
	if v.cfg.OnAnswer != nil {
		v.cfg.OnAnswer(v.r.Context(), a)
	}
}

// ticket ties the form to a browser, and to the request, which is one user's.
func (v *visit) ticket(browser string) string { return digest(v.request.FormKey, browser) }

// cookieName has the prefix that stops a sibling site from setting the cookie, where
// browsers allow it.
func (v *visit) cookieName() string {
	if v.url.Scheme == "https" {
		return "__Host-mcpmount-approval"
	}
	return "mcpmount-approval"
}

// browserID returns the random value that tells this browser from others, or "".
func (v *visit) browserID() string {
	if cookie, err := v.r.Cookie(v.cookieName()); err == nil {
		return cookie.Value
	}
	return ""
}

// keepBrowserID gives the browser an id. It keeps one that it has, so that a form in
// another tab stays valid.
func (v *visit) keepBrowserID() string {
	id := v.browserID()
	if id == "" {
		id = rand.Text()
		http.SetCookie(v.w, &http.Cookie{
			Name: v.cookieName(), Value: id, Path: "/", Secure: v.url.Scheme == "https", HttpOnly: true, SameSite: http.SameSiteLaxMode,
		})
	}
	return id
}
