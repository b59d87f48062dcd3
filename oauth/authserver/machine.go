package authserver

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/reqctx"
)

// A Machine is a program that acts for itself, with no user. It gets its tokens
// by the client credentials grant, and its principal has no Subject.
//
// Nothing is stored of its tokens. [Server.Verify] refuses them once the machine
// is no longer listed, and leaves out the scopes and roles that it has lost.
type Machine struct {
	// ID is its client_id, which none of [Config.Clients] may have.
	ID string
	// Secret is 22 or more random characters. A machine has exactly one of Secret,
	// Keys and JWKSURL.
	Secret string
	// Keys are its public keys, for private_key_jwt in place of a Secret: PEM, a
	// JWK or a JWK set.
	Keys []byte
	// JWKSURL is where it publishes them instead: an https URL on a public host.
	JWKSURL string
	// Scopes are those of [Config.Scopes] that it may hold. A token has the ones
	// that the machine asks for, or all of them if it names none.
	Scopes []string
	// Roles go into its tokens, and from there to the principal.
	Roles []string
}

// machineRights are what a listed machine may hold.
type machineRights struct{ scopes, roles []string }

func (c *Config) parseMachine(f *faults.List, field string, given Machine) *client {
	keys := parseListedKeys(f, field, given.Secret, given.Keys, given.JWKSURL)
	f.AddIf(given.Secret == "" && keys == nil, field, "it has no way to prove who it is; set a Secret, Keys or a JWKSURL")
	f.AddIf(len(given.Scopes) == 0 && len(c.Scopes) > 0, field+".Scopes", "it is empty; list the scopes that the machine may hold")
	for i, name := range given.Scopes {
		if !slices.ContainsFunc(c.Scopes, func(scope Scope) bool { return scope.Name == name }) {
			f.Add(fmt.Sprintf("%s.Scopes[%d]", field, i), "%q is not among Config.Scopes; add it there", name)
		}
	}
	return &client{
		ID: given.ID, Name: given.ID, Secret: parseSecret(f, field, given.Secret), trusted: true, keys: keys,
		machine: &machineRights{slices.Clone(given.Scopes), slices.Clone(given.Roles)},
	}
}

// machineToken answers the client credentials grant (RFC 6749, 4.4).
func (s *Server) machineToken(r *http.Request, form url.Values) (*tokenResponse, error) {
	c, err := s.authenticate(r, form, nil)
	if err != nil {
		return nil, err
	}
	if c.machine == nil {
		return nil, refuse("unauthorized_client", "This client may not act for itself. Sign a user in.").becausef("it is not in Config.Machines")
	}
	resource, err := s.readResource(form, s.cfg.Resource)
	if err != nil {
		return nil, err
	}
	scopes, err := s.scopesWithin(form, c.machine.scopes)
	if err != nil {
		return nil, err
	}
	if err := s.admitMachine(r.Context(), c.client, resource, scopes); err != nil {
		return nil, err
	}
	if err := s.spend(r.Context(), c.assertion, throttleKey{client: c.ID}); err != nil {
		return nil, err
	}
	// The client as its own subject is how RFC 9068, 2.2 marks a token with no user.
	return s.newAccessToken(jwt.MapClaims{"sub": c.ID, "client_id": c.ID, "aud": resource}, scopes, c.machine.roles, s.cfg.AccessTokenTTL)
}

// admitMachine refuses a machine that does not belong to the tenant of resource, if that has one.
func (s *Server) admitMachine(ctx context.Context, c *client, resource string, scopes []string) error {
	ctx, err := s.inTenant(ctx, resource)
	if err != nil {
		return err
	}
	err = s.checkMember(ctx, "", c.ID, User{Roles: slices.Clone(c.machine.roles)}, slices.Clone(scopes))
	if _, ok := errors.AsType[*refusal](err); ok {
		return refuse("invalid_target", "This machine does not belong to that tenant.").becausef("Tenants.Member refuses it")
	}
	return err
}

// scopesWithin returns those of the allowed scopes that a form asks for, or all
// of them if it names none.
func (s *Server) scopesWithin(form url.Values, allowed []string) ([]string, error) {
	asked, _ := s.readScopes(form)
	isRequest := func(name string) bool { return name != "openid" && name != offlineAccess }
	if len(asked) == 0 && !slices.ContainsFunc(strings.Fields(strings.Join(form["scope"], " ")), isRequest) { // a mistyped scope must not give them all
		asked = allowed
	}
	scopes := s.commonScopes(asked, allowed)
	if len(scopes) == 0 && len(s.cfg.Scopes) > 0 {
		return nil, refuse("invalid_scope", "The client may hold none of the scopes that it asks for.").
			becausef("it may hold %q", strings.Join(allowed, " "))
	}
	return scopes, nil
}

// limitMachine cuts the principal of a machine's token down to what the machine may hold now.
func (s *Server) limitMachine(p *reqctx.Principal) error {
	c := s.clients[p.ClientID]
	if c == nil || c.machine == nil {
		return errors.New("its machine is not in Config.Machines")
	}
	p.Scopes = s.commonScopes(p.Scopes, c.machine.scopes)
	p.Roles = slices.DeleteFunc(p.Roles, func(role string) bool { return !slices.Contains(c.machine.roles, role) })
	return nil
}
