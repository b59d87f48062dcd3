package authserver

import (
	"crypto/sha256"
	"encoding/base64"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/tenanturl"
)

// offlineAccess asks for a refresh token. A client gets one anyway, unless it
// has registered without the refresh grant.
const offlineAccess = "offline_access"

// An authorization is a client's request to the authorization endpoint.
type authorization struct {
	ClientID    string   `json:"client_id"`
	ClientName  string   `json:"client_name"`
	RedirectURI string   `json:"redirect_uri"`
	State       []byte   `json:"state,omitempty"` // bytes, since it need not be UTF-8 and must return unchanged
	Challenge   digest   `json:"challenge"`       // empty only with Client.InsecureNoPKCE
	Resource    string   `json:"resource"`
	Scopes      []string `json:"scopes"`

	// These are absent from a record of the first release.
	ClientAuth clientAuth `json:"client_auth,omitempty"`
	Asked      []string   `json:"asked,omitempty"` // Scopes, before those that the user may not give were taken out
	NoRefresh  bool       `json:"no_refresh,omitzero"`
}

// requestURL returns a path and a query that make a's request again. The
// consent pages of one request all have the same, whoever they were shown to.
func (s *Server) requestURL(a *authorization) string {
	scopes := a.Asked
	if len(scopes) == 0 {
		scopes = a.Scopes
	}
	if !a.NoRefresh {
		scopes = append(slices.Clip(scopes), offlineAccess)
	}
	params := url.Values{
		"response_type": {"code"}, "client_id": {a.ClientID}, "redirect_uri": {a.RedirectURI}, "state": {string(a.State)},
		"code_challenge": {string(a.Challenge)}, "code_challenge_method": {"S256"}, "resource": {a.Resource}, "scope": {strings.Join(scopes, " ")},
	}
	return s.localURL(authorizePath) + "?" + tidyParams(params).Encode()
}

// authorize is the authorization endpoint. It stores nothing.
func (s *Server) authorize(w http.ResponseWriter, r *http.Request) error {
	// Until the client and its redirect URI are known good, errors stay on this
	// page (RFC 6749, 4.1.2.1).
	c, a, params, err := s.identifyRequest(r, r.URL.RawQuery)
	if err != nil {
		return err
	}
	if err = s.readAuthorization(params, c, a); err == nil {
		r, err = s.requestInTenant(r, a.Resource)
	}
	if err == nil {
		err = s.login.askConsent(w, r, c, a)
	}
	if err == nil {
		return nil
	}
	// Anyone can register a client. If its errors were redirected without a click,
	// this endpoint would be an open redirector (RFC 9700, 4.11.2).
	if _, loopback := destination(a.RedirectURI); c.trusted || loopback {
		s.redirectError(w, r, a, err)
		return nil
	}
	e := s.logRefusal(r, err)
	stopped := s.stoppedPageFor(a, e)
	if stopped.RestartURL != "" { // a may be only partly read
		stopped.RestartURL = s.localURL(authorizePath) + "?" + params.Encode()
	}
	s.writeStopped(w, r, e, stopped)
	return nil
}

// identifyRequest finds the client and the redirect URI of an authorization request's query.
func (s *Server) identifyRequest(r *http.Request, query string) (*client, *authorization, url.Values, error) {
	if len(query) > maxQuery {
		return nil, nil, nil, &refusal{status: http.StatusRequestURITooLong, code: "invalid_request", text: "The query is over 8 KiB."}
	}
	params, err := parseParams(query)
	if err != nil {
		return nil, nil, nil, err
	}
	noteParams(r.Context(), params)
	if err := checkSingle(params, "client_id", "redirect_uri"); err != nil {
		return nil, nil, nil, err
	}
	c, err := s.findClient(r, params.Get("client_id"))
	if err != nil {
		return nil, nil, nil, err
	}
	a := &authorization{ClientID: c.ID, ClientName: c.Name, ClientAuth: c.auth(), State: []byte(params.Get("state"))}
	a.RedirectURI, err = c.redirectURI(params.Get("redirect_uri"), s.cfg.RedirectSchemes)
	return c, a, params, err
}

// readAuthorization checks the rest of c's request, and adds it to a.
func (s *Server) readAuthorization(params url.Values, c *client, a *authorization) (err error) {
	if err := checkSingle(params, "response_type", "response_mode", "state", "code_challenge", "code_challenge_method"); err != nil {
		return err
	}
	// There is only one type and one mode, so a request may leave them out.
	if kind := params.Get("response_type"); kind != "" && kind != "code" {
		return refuse("unsupported_response_type", "The response_type must be code.")
	}
	if mode := params.Get("response_mode"); mode != "" && mode != "query" {
		return refuse("invalid_request", "The response_mode must be query.")
	}
	if a.Challenge, err = readChallenge(params, c); err != nil {
		return err
	}
	if a.Resource, err = s.readResource(params, s.cfg.Resource); err != nil {
		return err
	}
	var offline bool
	if a.Scopes, offline = s.readScopes(params); len(a.Scopes) == 0 {
		a.Scopes = s.cfg.DefaultScopes
	}
	a.Asked, a.NoRefresh = a.Scopes, c.NoRefresh && !offline
	return nil
}

// readChallenge returns a request's PKCE challenge in unpadded base64url.
// Without PKCE, whoever sees a code could redeem it or plant it in a session of
// their own (RFC 9700, 2.1.1). The method plain shows them the verifier too.
func readChallenge(params url.Values, c *client) (digest, error) {
	challenge, method := params.Get("code_challenge"), params.Get("code_challenge_method")
	if challenge == "" && c.noPKCE {
		return "", nil
	}
	if challenge == "" {
		return "", refuse("invalid_request", "PKCE is required: send a code_challenge.").
			becausef("only one of Config.Clients that has a Secret and InsecureNoPKCE can do without it")
	}
	// A challenge with no method is taken for S256. If it was plain, its verifier will not match.
	if method != "" && !strings.EqualFold(method, "S256") {
		return "", refuse("invalid_request", "The code_challenge_method must be S256.")
	}
	sum, err := base64.RawURLEncoding.DecodeString(strings.NewReplacer("+", "-", "/", "_", "=", "").Replace(challenge))
	if err != nil || len(sum) != sha256.Size {
		return "", refuse("invalid_request", "The code_challenge must be the SHA-256 of the code_verifier, in base64url.")
	}
	return digest(base64.RawURLEncoding.EncodeToString(sum)), nil
}

// readResource returns the one resource that params name (RFC 8707), or else fallback.
func (s *Server) readResource(params url.Values, fallback string) (string, error) {
	named := fallback
	for i, text := range params["resource"] {
		resource, ok := s.resourceMeant(text)
		if !ok { // a client that was misled would hand our token to that other server
			return "", refuse("invalid_target", "This server issues no tokens for that resource. Use the one in the endpoint's metadata.").
				becausef("it is not Config.Resource (%s), nor one of Config.OtherResources", s.cfg.Resource)
		}
		if i > 0 && resource != named {
			return "", refuse("invalid_target", "A token is for one resource. Ask for each separately.")
		}
		named = resource
	}
	if tenanturl.Has(named) {
		return "", refuse("invalid_target", "This server has several tenants. Send the URL of your tenant's endpoint as the resource.")
	}
	return named, nil
}

// resourceMeant returns the only resource that a client can mean by text. Clients
// send the URL that their user typed, with its query, or just its origin.
func (s *Server) resourceMeant(text string) (string, bool) {
	if end := strings.IndexAny(text, "?#"); end >= 0 {
		text = text[:end]
	}
	if resource, ok := s.resource(text); ok {
		return resource, true
	}
	u, err := parsePublicURL(text)
	if err != nil || strings.Trim(u.Path, "/") != "" {
		return "", false
	}
	var onOrigin []string
	for canonical, resource := range s.resources {
		if strings.HasPrefix(canonical, address.Origin(u)+"/") {
			onOrigin = append(onOrigin, resource)
		}
	}
	if len(onOrigin) != 1 {
		return "", false
	}
	return onOrigin[0], true
}

// readScopes returns the configured scopes that params name, and whether they
// name offline_access. Clients add scopes of their own, such as "openid" and
// "claudeai", so unknown ones are ignored (RFC 6749, 3.3).
func (s *Server) readScopes(params url.Values) (known []string, offline bool) {
	asked := make(map[string]bool)
	for word := range strings.FieldsSeq(strings.Join(params["scope"], " ")) {
		if slices.ContainsFunc(s.cfg.Scopes, func(scope Scope) bool { return scope.Name == word }) {
			asked[word] = true
			continue
		}
		for name := range strings.SplitSeq(word, ",") { // as GitHub and Slack write a list
			asked[name] = true
		}
	}
	return s.scopeNames(func(name string) bool { return asked[name] }), asked[offlineAccess]
}

// responseURL returns a's redirect URI with an answer. It names the issuer, so
// that a client cannot take it for another server's (RFC 9207).
func (s *Server) responseURL(a *authorization, answer url.Values) string {
	answer.Set("iss", s.cfg.Issuer)
	if len(a.State) > 0 {
		answer.Set("state", string(a.State))
	}
	return withParams(a.RedirectURI, answer)
}

func (s *Server) errorURL(a *authorization, e *refusal) string {
	return s.responseURL(a, url.Values{"error": {e.code}, "error_description": {e.text}})
}

// redirectError logs err, and sends the browser back to the client with it.
func (s *Server) redirectError(w http.ResponseWriter, r *http.Request, a *authorization, err error) {
	seeOther(w, s.errorURL(a, s.logRefusal(r, err)))
}

// seeOther redirects with 303, since with 307 a browser would repeat its form.
func seeOther(w http.ResponseWriter, location string) {
	w.Header().Set("Location", location)
	w.WriteHeader(http.StatusSeeOther)
}
