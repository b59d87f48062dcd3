package authserver

import (
	"crypto/hmac"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"
)

// A user who has allowed a request can press Back, and deny it. So that the
// client's access then ends, a cookie names the grants that this browser gave
// last, each signed together with its request. It takes a cookie because a login
// at a provider does not say who is denying, and the app's user may have changed.
const (
	allowedCookie = "mcpmount-allowed"
	maxAllowed    = 5
	allowedTTL    = 7 * 24 * time.Hour
)

// signAllowed returns a family's id, a dot, and a signature of that id and its request.
func (s *Server) signAllowed(k *key, familyID string, a *authorization) string {
	const length = 22 // 132 bits, since the cookie goes with every request to the app
	return familyID + "." + mac(k.ticket, "allowed "+familyID+" "+s.requestURL(a))[:length]
}

// allowedGrants returns what r's browser remembers, the newest first. None of it is verified.
func (s *Server) allowedGrants(r *http.Request) []string {
	cookie, err := r.Cookie(s.cookieName(allowedCookie))
	if err != nil {
		return nil
	}
	grants := strings.Split(cookie.Value, ":")
	return grants[:min(len(grants), maxAllowed)]
}

// rememberAllowed notes in r's browser that a has led to this family.
func (s *Server) rememberAllowed(w http.ResponseWriter, r *http.Request, a *authorization, familyID string) {
	grants := slices.Insert(s.allowedGrants(r), 0, s.signAllowed(s.keys[0], familyID, a))
	s.setCookie(w, allowedCookie, strings.Join(grants[:min(len(grants), maxAllowed)], ":"), allowedTTL)
}

// takeBackAllowed ends the grants that r's browser gave for this very request.
func (s *Server) takeBackAllowed(r *http.Request, a *authorization) error {
	for _, grant := range s.allowedGrants(r) {
		id, _, _ := strings.Cut(grant, ".")
		if !slices.ContainsFunc(s.keys, func(k *key) bool { return hmac.Equal([]byte(grant), []byte(s.signAllowed(k, id, a))) }) {
			continue
		}
		f, err := s.families.get(r.Context(), id)
		if err == nil {
			err = s.endFamily(r.Context(), f, "the user went back and denied it")
		}
		if err != nil && !errors.Is(err, ErrNotFound) {
			return err
		}
	}
	return nil
}
