package authserver

import (
	"context"
	"crypto/rand"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
	"golang.org/x/oauth2"

	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/reqctx"
)

// delegatedTTL is short, since nothing revokes a token at another service.
const delegatedTTL = 5 * time.Minute

// Delegate returns a token with which the endpoint calls another service for who,
// which makes a Server an [oauth.Delegator]. who must be a caller that the endpoint has
// verified, with a token of this Server or of its tenant's own issuer.
//
// The token is a JWT (RFC 9068) that the Server's published keys verify. It has the
// caller's subject, client and roles, the endpoint's URL in act.sub (RFC 8693 section 4.1), and
// the name of the tenant in ctx, if there is one, in tenant. It has those of scopes that
// the caller holds, or all of theirs if none is given. It lasts 5 minutes, and never
// longer than the caller's own token.
//
// A tenant's issuer can write any name and scope. So its caller's subject and client
// start with that issuer and "#", and no scope passes unless it is in scopes.
func (s *Server) Delegate(ctx context.Context, who reqctx.Principal, audience string, scopes []string) (*oauth2.Token, error) {
	if !s.made() {
		return nil, errNotMade
	}
	actor, err := s.mainResource(ctx)
	if err != nil {
		return nil, err
	}
	tenant, hasTenant := reqctx.TenantFrom(ctx)
	held := who.Scopes
	if who.Issuer != s.cfg.Issuer && who.Issuer == tenant.Issuer && tenant.Issuer != "" {
		who, held = qualified(who, s.cfg.Issuer), nil
	}
	if len(scopes) > 0 {
		held = slices.DeleteFunc(slices.Clone(scopes), func(scope string) bool { return !who.HasScope(scope) })
	}
	_, isOurs := s.resource(audience)
	switch {
	case who.Issuer != s.cfg.Issuer || who.ID() == "": // another issuer's "ann" is not ours
		return nil, fmt.Errorf("%w: the caller's issuer is %q, and not this server", oauth.ErrExchangeRefused, who.Issuer)
	case isOurs || audience == "":
		return nil, fmt.Errorf("%w: the audience %q must be another service, and not one of this server's resources", oauth.ErrExchangeRefused, audience)
	case len(held) == 0 && len(scopes) > 0 && (who.Subject == "" || len(s.commonScopes(scopes, scopes)) == 0):
		return nil, fmt.Errorf("%w: no sign-in can give the caller one of the scopes %q; see Config.Scopes and Config.Machines", oauth.ErrExchangeRefused, scopes)
	case len(held) == 0 && len(scopes) > 0:
		return nil, fmt.Errorf("%w: the caller holds none of the scopes %q", oauth.ErrConsentRequired, scopes)
	}

	now := time.Now()
	expires := now.Add(delegatedTTL)
	if !who.Expiry.IsZero() && who.Expiry.Before(expires) {
		expires = who.Expiry
	}
	expires = expires.Truncate(time.Second)
	claims := jwt.MapClaims{
		"iss": s.cfg.Issuer, "aud": audience, "act": map[string]string{"sub": actor}, "iat": now.Unix(), "exp": expires.Unix(), "jti": rand.Text(),
	}
	if who.Subject == "" {
		claims["sub"], claims["client_id"] = who.ClientID, who.ClientID
	} else {
		claims["sub"] = who.Subject
		nameUsersClient(claims, who.Subject, who.ClientID)
	}
	if len(held) > 0 {
		claims["scope"] = strings.Join(held, " ")
	}
	if len(who.Roles) > 0 {
		claims["roles"] = who.Roles
	}
	if hasTenant {
		claims["tenant"] = tenant.Name
	}
	signed, err := s.signAccessToken(claims)
	if err != nil {
		return nil, fmt.Errorf("authserver: %w", err)
	}
	return &oauth2.Token{AccessToken: signed, TokenType: "Bearer", Expiry: expires}, nil
}

// qualified returns another issuer's caller under names that none of ours can be taken for.
func qualified(who reqctx.Principal, issuer string) reqctx.Principal {
	for _, name := range []*string{&who.Subject, &who.ClientID} {
		if *name != "" {
			*name = who.Issuer + "#" + *name
		}
	}
	who.Issuer = issuer
	return who
}
