package authserver

import (
	"html/template"
	"net/http"

	"github.com/mcpmount/mcpmount/internal/page"
)

// A stoppedPage says why a sign-in has stopped, and offers the ways on. Each is
// a link, so that nothing is granted and nobody is redirected without a click.
type stoppedPage struct {
	AppName, Code, Text string

	RestartURL       string // leads to a new consent page for the same request
	SwitchAccountURL string
	ReturnName       string
	ReturnURL        template.URL // a checked redirect URI; html/template would reject an app's scheme in a string
	HomeURL          string       // the app's front page, for a stale form whose request is not known
}

// stoppedPageFor returns the page for e, which ends a request that is known to be good.
func (s *Server) stoppedPageFor(a *authorization, e *refusal) stoppedPage {
	name, _ := destination(a.RedirectURI)
	p := stoppedPage{ReturnName: name, ReturnURL: template.URL(s.errorURL(a, e))}
	if e.stale || e.retryAfter > 0 {
		p.RestartURL = s.requestURL(a)
	}
	return p
}

// stop logs err and shows it, with links to try a again and to tell its client.
func (s *Server) stop(w http.ResponseWriter, r *http.Request, a *authorization, err error) {
	e := s.logRefusal(r, err)
	s.writeStopped(w, r, e, s.stoppedPageFor(a, e))
}

func (s *Server) writeStopped(w http.ResponseWriter, r *http.Request, e *refusal, p stoppedPage) {
	p.AppName, p.Code, p.Text = s.cfg.Name, e.code, e.text
	if _, hasPages := s.login.(*appLogin); hasPages && e.stale && p.ReturnURL == "" {
		p.HomeURL = "/"
	}
	if r.Method == http.MethodPost {
		page.KeepInHistory(w.Header())
	}
	setRetryAfter(w.Header(), e)
	pages.Write(w, e.status, "stopped", p)
}

// stale refuses a form or a sign-in that a new one would replace.
func stale(why string) *refusal {
	return &refusal{status: http.StatusForbidden, code: "invalid_request", text: why, stale: true}
}

// startAgain is stale for when the request is not known, and only its client can repeat it.
func startAgain(why string) *refusal { return stale(why + " Start again from your client.") }
