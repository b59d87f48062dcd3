package authserver

import (
	"net/http"
	"strings"
	"time"
)

// A sign-in at a provider leaves the store when it expires. So that a user who
// comes back late can start again, their browser keeps its request in a cookie:
// the state, a question mark and the query. It is not signed, since it leads only
// to a consent page, as any link could.
const (
	restartCookie = "mcpmount-restart"
	restartTTL    = 24 * time.Hour
	maxRestart    = 2 << 10 // a longer request is not kept, since the cookie goes to the whole app
)

func (u *upstream) rememberRequest(w http.ResponseWriter, state string, a *authorization) {
	if _, query, _ := strings.Cut(u.server.requestURL(a), "?"); len(query) <= maxRestart {
		u.server.setCookie(w, restartCookie, state+"?"+query, restartTTL)
	}
}

// rememberedQuery returns the query of the request that state belongs to, if r's browser has it.
func (u *upstream) rememberedQuery(r *http.Request, state string) (string, bool) {
	cookie, err := r.Cookie(u.server.cookieName(restartCookie))
	if err != nil {
		return "", false
	}
	return strings.CutPrefix(cookie.Value, state+"?")
}

func (u *upstream) forgetRequest(w http.ResponseWriter, r *http.Request, state string) {
	if _, ok := u.rememberedQuery(r, state); ok {
		u.server.setCookie(w, restartCookie, "", -time.Second)
	}
}

// expired answers a callback whose sign-in is not in the store.
func (u *upstream) expired(w http.ResponseWriter, r *http.Request, state string) error {
	s := u.server
	query, ok := u.rememberedQuery(r, state)
	if !ok {
		return startAgain("This sign-in has expired or is already over.")
	}
	e := s.logRefusal(r, stale("This sign-in took too long."))
	s.writeStopped(w, r, e, stoppedPage{RestartURL: s.localURL(authorizePath) + "?" + query})
	return nil
}
