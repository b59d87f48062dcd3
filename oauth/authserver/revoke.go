package authserver

import (
	"context"
	"errors"
	"net/http"
)

// revokeToken is the endpoint of RFC 7009. Either kind of token ends its whole family.
func (s *Server) revokeToken(w http.ResponseWriter, r *http.Request) error {
	form, err := readForm(w, r, credentialParams("token")...)
	if err != nil {
		return err
	}
	if form.Get("token") == "" {
		return refuse("invalid_request", "The token is missing.")
	}
	findGrant := func() (*row[family], error) { return s.familyOfToken(r.Context(), form.Get("token")) }
	c, err := s.authenticate(r, form, findGrant)
	if errors.Is(err, errNoClientOrGrant) {
		return nil
	} else if err != nil {
		return err
	}
	if c.machine != nil {
		return refuse("unsupported_token_type", "A machine's tokens cannot be revoked. They expire.").becausef("to end them, take the machine out of Config.Machines")
	}
	f, err := findGrant()
	switch {
	case errors.Is(err, ErrNotFound):
		return nil // an unknown token counts as revoked (RFC 7009, 2.2)
	case err != nil:
		return err
	case f.data.Request.ClientID != c.ID:
		return refuse("invalid_grant", "The token is another client's.")
	case f.data.Request.ClientAuth == byKey && c.keys != nil && c.assertion == nil:
		return challenged(refuse("invalid_client", "The grant was made with private_key_jwt, so it needs a client_assertion."))
	}
	if err := s.spend(r.Context(), c.assertion, throttleKey{client: c.ID, name: f.owner}); err != nil {
		return err
	}
	return s.endFamily(r.Context(), f, "the client revoked it")
}

// familyOfToken returns the family that issued an access or a refresh token, or [ErrNotFound].
func (s *Server) familyOfToken(ctx context.Context, token string) (*row[family], error) {
	if access, err := s.parseAccessToken(token); err == nil {
		return s.families.get(ctx, access.family)
	}
	return s.familyOfRefreshToken(ctx, token)
}
