package authserver

import (
	"net/http"
	"net/url"
	"slices"

	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
)

const (
	clientAssertionType = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
	explicitClientType  = "client-authentication+jwt"
)

// listsKeys reports whether one of c's Clients or Machines has keys.
func (c *Config) listsKeys() bool {
	return slices.ContainsFunc(c.Clients, func(c Client) bool { return c.Keys != nil || c.JWKSURL != "" }) ||
		slices.ContainsFunc(c.Machines, func(m Machine) bool { return m.Keys != nil || m.JWKSURL != "" })
}

// parseListedKeys returns the keys of one of Config.Clients or Config.Machines, or nil if it has none.
func parseListedKeys(f *faults.List, field, secret string, keys []byte, jwksURL string) *keySource {
	if keys == nil && jwksURL == "" {
		return nil
	}
	f.AddIf(secret != "", field, "it has both a Secret and keys; keep one")
	source := newKeySource(keys, jwksURL)
	f.AddIf(source.fault != nil, field, "%w", source.fault)
	return source
}

// readClientAssertion returns a request's client_assertion, or nil. With the method
// switched off it is ignored, as any unknown parameter is (RFC 6749, 3.2).
func (s *Server) readClientAssertion(form url.Values) (*assertion, error) {
	if !s.cfg.PrivateKeyJWT || form.Get("client_assertion") == "" {
		return nil, nil
	}
	// There is only one type, so a request may leave it out.
	if kind := form.Get("client_assertion_type"); kind != "" && kind != clientAssertionType {
		return nil, refuse("invalid_client", "The client_assertion_type must be "+clientAssertionType+".")
	}
	return clientAssertion.parse(form.Get("client_assertion"), s.cfg.MaxAssertionBytes)
}

// checkClientAssertion checks that c, which has keys, has signed a for this
// server (RFC 7523, 3). The signature comes last, since it may cause a fetch.
func (s *Server) checkClientAssertion(r *http.Request, c *client, a *assertion) error {
	audiences := []string{s.cfg.Issuer}
	switch a.header.Type {
	case explicitClientType:
	case "", "jwt":
		audiences = append(audiences, s.url(tokenPath))
	default: // it was signed for another purpose (RFC 8725, 3.11)
		return a.refuse("must have the typ JWT or "+explicitClientType).becausef("its typ is %q", message.Clip(a.header.Type))
	}
	if a.Issuer != c.ID || a.Subject != c.ID {
		return a.refuse("must have the client_id as both its iss and its sub")
	}
	if err := s.checkAssertion(a, audiences...); err != nil {
		return err
	}
	if c.trusted {
		return s.trustedKeys.verify(r.Context(), a, c.keys, throttleKey{client: c.ID})
	}
	from, err := s.addressKey(r)
	if err != nil {
		return err
	}
	return s.documentKeys.verify(r.Context(), a, c.keys, from)
}
