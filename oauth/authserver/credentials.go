package authserver

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
)

var errNoClientOrGrant error = refuse("invalid_grant", "The client_id is missing, and the code or token is not valid. Sign in again.")

// A grantFinder returns the family of the code or token in a request, or
// [ErrNotFound] unless the server really issued it.
type grantFinder func() (*row[family], error)

// A caller is a client that has authenticated in one request.
type caller struct {
	*client
	// assertion is its verified client_assertion, or nil. The endpoint must spend
	// it before it acts.
	assertion *assertion
}

// credentialParams returns the parameters that a client authenticates with, and more.
func credentialParams(more ...string) []string {
	return append(more, "client_id", "client_secret", "client_assertion", "client_assertion_type")
}

// authenticate returns the client that sent a form to the token or the
// revocation endpoint. findGrant is nil for a request that has no code or token.
func (s *Server) authenticate(r *http.Request, form url.Values, findGrant grantFinder) (caller, error) {
	c, err := s.checkCredentials(r, form, findGrant)
	return c, challenged(err)
}

// challenged gives the error invalid_client its status. RFC 6749, 5.2 allows 400
// too, but only 401 makes Claude register again.
func challenged(err error) error {
	if e, ok := errors.AsType[*refusal](err); ok && e.code == "invalid_client" {
		challenge := *e // requests that waited for one fetch share its error
		challenge.status = http.StatusUnauthorized
		return &challenge
	}
	return err
}

func (s *Server) checkCredentials(r *http.Request, form url.Values, findGrant grantFinder) (caller, error) {
	id, secrets, err := s.readCredentials(r, form)
	if err != nil {
		return caller{}, err
	}
	a, unreadable := s.readClientAssertion(form)
	switch {
	case id != "":
	case a != nil:
		id = a.Subject // RFC 7521, 4.2
	case findGrant != nil:
		// A public client may leave its id out of a refresh (RFC 6749, 6). The id is
		// no secret, and a client that has a secret must still send that.
		f, err := findGrant()
		if errors.Is(err, ErrNotFound) {
			return caller{}, errNoClientOrGrant
		} else if err != nil {
			return caller{}, err
		}
		id = f.data.Request.ClientID
	case unreadable != nil:
		return caller{}, unreadable
	}
	note(r.Context(), "client", clientForLog(id))

	c, err := s.findAnyClient(r, id)
	if e, ok := errors.AsType[*refusal](err); ok && e.documentOutage && findGrant != nil {
		c, err = s.clientOfGrant(r, id, findGrant, e, a != nil || unreadable != nil)
	}
	switch {
	case err != nil:
		return caller{}, err
	case c.Secret != "":
		return caller{client: c}, s.checkSecret(r, form, c, secrets, findGrant)
	case c.keys != nil && unreadable != nil:
		return caller{}, unreadable
	case c.keys != nil && a != nil:
		return caller{c, a}, s.checkClientAssertion(r, c, a)
	case c.auth() == byKey:
		return caller{}, refuse("invalid_client", "The client_assertion is missing. This client must use private_key_jwt.")
	case c.trusted && len(secrets) > 0:
		s.log().WarnContext(r.Context(), "authserver: a client sent a secret, which is ignored since it has no Secret in Config.Clients", "client", clientForLog(id))
	}
	return caller{client: c}, nil
}

// continueGrant refuses a caller that has proved less than f was made with, and
// notes in f what its client must prove from now on.
func (c caller) continueGrant(f *family) error {
	listedWithKeys := c.trusted && c.auth() == byKey // the operator may have replaced its secret
	switch made := f.Request.ClientAuth; {
	case made == byKey && c.assertion == nil:
		return refuse("invalid_grant", "The grant was made with private_key_jwt, so it needs a client_assertion. Send one, or sign in again.")
	case made == bySecret && c.auth() != bySecret && !listedWithKeys:
		return refuse("invalid_grant", "The grant was made when the client had a secret. Sign in again.").
			becausef("the client no longer has a Secret in Config.Clients")
	case c.assertion != nil && (made == byKey || !f.redeemed()):
		f.Request.ClientAuth = byKey
	default: // a grant that was made with none stays so, while its client offers none
		f.Request.ClientAuth = c.auth()
	}
	return nil
}

// readCredentials returns a request's client id, and each reading of its secret.
func (s *Server) readCredentials(r *http.Request, form url.Values) (id string, secrets []string, err error) {
	id, inBody := form.Get("client_id"), form.Get("client_secret")
	user, password, ok := r.BasicAuth()
	if !ok {
		return id, form["client_secret"], nil
	}
	// Both parts of Basic are form-encoded first (RFC 6749, 2.3.1), which curl and
	// others do not do. So the id in the body tells where one with a colon ends.
	if rest, found := strings.CutPrefix(user+":"+password, id+":"); found && id != "" {
		user, password = id, rest
	} else if s.clients[user] == nil {
		user = formDecode(user)
	}
	if password != "" {
		secrets = []string{password, formDecode(password)}
	}
	if id != "" && id != user || inBody != "" && password != "" && !slices.Contains(secrets, inBody) {
		return "", nil, refuse("invalid_request", "The client's credentials in the header and in the body differ. Send them in one place.")
	}
	if inBody != "" {
		secrets = form["client_secret"]
	}
	return user, secrets, nil
}

func formDecode(s string) string {
	if decoded, err := url.QueryUnescape(s); err == nil {
		return decoded
	}
	return s
}

// clientOfGrant stands in for a client whose document cannot be read now, so
// that its users are not signed out. That needs a grant that was made with the
// document, and so with no secret. A code that comes with an assertion has to wait,
// since its grant would be one that needs none.
func (s *Server) clientOfGrant(r *http.Request, id string, findGrant grantFinder, outage *refusal, asserted bool) (*client, error) {
	f, err := findGrant()
	switch {
	case errors.Is(err, ErrNotFound) || err == nil && f.data.Request.ClientID != id:
		return nil, outage
	case err != nil:
		return nil, err
	case f.data.Request.ClientAuth != byDocument || asserted && !f.data.redeemed():
		// This is not invalid_client, at which the client would drop its tokens.
		return nil, unavailable("The client's metadata document cannot be fetched now. Try again shortly.").because(outage.cause)
	}
	u, err := parseDocumentURL(id)
	if err != nil {
		return nil, err
	}
	s.log().WarnContext(r.Context(), "authserver: a grant goes on without its client's document", "client", clientForLog(id), "cause", outage.cause)
	return &client{ID: id, host: u.Host}, nil
}

// checkSecret throttles wrong secrets by client and address. All the users of a
// hosted client share its address, so the right secret must still get through.
func (s *Server) checkSecret(r *http.Request, form url.Values, c *client, secrets []string, findGrant grantFinder) error {
	right := slices.ContainsFunc(secrets, c.Secret.matches)
	if right && !c.trusted {
		return nil // this server generated it, so nobody can have guessed it
	}
	guesses := 1
	if right {
		guesses = 0
	}
	key, err := s.addressKey(r)
	if err != nil {
		return err
	}
	key.client = c.ID
	wait := s.wrongSecrets.charge(key, guesses)
	// Past the limit, an answer to the right secret would tell a guesser of a hit.
	// But the holder of a code, a token or an ID-JAG has a count of their own, which
	// is by user, since one user can have any number of those.
	if wait > 0 {
		if holder, err := s.holderOf(r, form, c, findGrant); err != nil {
			return err
		} else if holder != "" {
			wait = s.wrongSecretsByUser.charge(throttleKey{client: c.ID, name: holder}, guesses)
		}
	}
	if wait > 0 {
		return tooMany("Too many wrong secrets have come from this address. Try again later.", wait).
			becausef("%v has sent %d in a minute; behind a proxy, set Config.ClientAddr", key.from, wrongSecretsPerMinute)
	}
	if !right {
		return refuse("invalid_client", "The client's secret is missing or wrong.")
	}
	return nil
}

// holderOf returns the user of a request's valid code or token for c, the provider of
// its valid ID-JAG, or "".
func (s *Server) holderOf(r *http.Request, form url.Values, c *client, findGrant grantFinder) (string, error) {
	switch {
	case findGrant != nil:
		f, err := findGrant()
		if err == nil && f.data.Request.ClientID == c.ID {
			return f.owner, nil
		} else if !errors.Is(err, ErrNotFound) {
			return "", err
		}
	case s.enterprise != nil && grantType(form) == grantAsserted:
		if _, jag, _, err := s.verifiedIDJAG(r.Context(), form, c.ID); err == nil {
			return jag.Issuer, nil // which can make up any number of subjects
		}
	}
	return "", nil
}
