package authserver

import (
	"net/http"
	"strings"
)

// A WaitingClient is a client whose sign-in waits for the user to log in to the app.
type WaitingClient struct {
	// Name and Destination are as they will be on the consent page. The client
	// chose them: see [Consent].
	Name, Destination string
}

// WaitingClient lets the app's login page say who is waiting. r is the request
// for that page, and returnTo is what [AppLogin.PageURL] was given. It reports
// false if returnTo leads to another page, or its client cannot be found now.
func (s *Server) WaitingClient(r *http.Request, returnTo string) (WaitingClient, bool) {
	if !s.made() {
		return WaitingClient{}, false
	}
	query, ok := strings.CutPrefix(returnTo, s.localURL(authorizePath)+"?")
	if !ok {
		return WaitingClient{}, false
	}
	_, a, _, err := s.identifyRequest(r, query)
	if err != nil {
		return WaitingClient{}, false
	}
	name, _ := destination(a.RedirectURI)
	return WaitingClient{Name: a.ClientName, Destination: name}, true
}
