package oauth

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/reqctx"
)

// caller returns the caller that token stands for. tenant is nil unless the
// Resource has {tenant}, and r is nil outside of an HTTP request.
func (a *Authenticator) caller(ctx context.Context, token string, tenant *exchange.Tenant, r *http.Request) (*exchange.Caller, error) {
	if len(token) > maxToken {
		return nil, problemUnreadable.because("The bearer token is longer than %d bytes.", maxToken)
	}
	sum := digestOf(token)
	caller, isKey := a.apiKeys[sum]
	var err error
	if !isKey {
		sum = sum.in(tenant)
		caller, err = a.lookUp(ctx, token, sum, tenant, r)
	}
	switch {
	case err != nil:
		return nil, err
	case caller == nil:
		return a.askVerifier(ctx, token, sum, a.addrOf(r))
	}
	if err := checkExpiry(caller.Expiry); err != nil || a.roles == nil {
		return caller, err
	}
	// The requests of one token have the same caller, from the cache or the API keys.
	return a.rolesCalls.Do(ctx, caller, a.addrOf(r), func(ctx context.Context) (*exchange.Caller, error) {
		return a.withRoles(ctx, caller)
	})
}

// askVerifier runs the Verifier and Roles as one look-up, so that roles are
// shared only together with the principal that they were loaded for.
func (a *Authenticator) askVerifier(ctx context.Context, token string, sum digest, from netip.Addr) (*exchange.Caller, error) {
	caller, err := a.verifierCalls.Do(ctx, sum, from, func(ctx context.Context) (*exchange.Caller, error) {
		p, err := a.verifier.Verify(ctx, token)
		if err != nil {
			return nil, err
		}
		caller, err := newCaller(exchange.Principal(p), a.hierarchy)
		if err = cmp.Or(err, checkExpiry(p.Expiry)); err != nil || a.roles == nil {
			return caller, err
		}
		return a.withRoles(ctx, caller)
	})
	if err != nil {
		return nil, withoutToken(err, token)
	}
	return caller, nil
}

func (a *Authenticator) withRoles(ctx context.Context, caller *exchange.Caller) (*exchange.Caller, error) {
	roles, err := a.roles(ctx, reqctx.Principal(caller.Clone()))
	if err != nil {
		return nil, fmt.Errorf("loading roles: %w", err)
	}
	changed := *caller
	changed.Roles = slices.Clone(roles)
	return &changed, nil
}

func checkExpiry(expiry time.Time) error {
	if !expiry.IsZero() && time.Until(expiry) <= 0 {
		return problemExpired.because("its expiry was at %s", expiry.UTC().Format(time.RFC3339))
	}
	return nil
}

// lookUp chooses the one way in which token is checked. It returns no caller
// and no error for a token that is left to the Verifier.
func (a *Authenticator) lookUp(ctx context.Context, token string, sum digest, tenant *exchange.Tenant, r *http.Request) (*exchange.Caller, error) {
	resource, ownIssuer, verified := a.resource, "", a.verified
	if tenant != nil {
		if resource, ownIssuer = tenant.URL, a.tenants.ownIssuer(tenant); ownIssuer != "" {
			verified = a.tenants.verified
		}
	}
	if v, ok := verified.get(sum); ok && v.isCurrent() {
		return v.caller, nil
	}
	if !validToken(token) {
		return nil, problemUnreadable.because("A bearer token is made of letters, digits and %s, and does not start with =, $ or %%. "+
			"Check this one for spaces, or for a variable that was not filled in.", tokenPunctuation)
	}

	signed, errNotClaimed := (*signedToken)(nil), errNoSuchKey
	if len(a.jwts)+len(a.introspectors) > 0 || ownIssuer != "" {
		signed, errNotClaimed = parseJWT(token)
	}
	switch {
	case ownIssuer == "":
	case signed == nil:
		return nil, errNotClaimed
	case signed.issuer != ownIssuer:
		return nil, problemIssuer.because("it names %q, and the tenant's Issuer is %q; they must match exactly, final slash and all",
			message.Clip(signed.issuer), message.Clip(ownIssuer))
	}
	if signed != nil {
		if issuer, ok := a.jwts[signed.issuer]; ok {
			v, err := issuer.verify(ctx, signed, resource, a.addrOf(r))
			if err != nil {
				return nil, err
			}
			verified.put(sum, v)
			return v.caller, nil
		}
	}
	if in := a.introspectorFor(token, signed); in != nil {
		return in.verify(ctx, token, resource, sum, a.addrOf(r))
	}
	switch {
	case ownIssuer != "":
		return a.tenants.verify(ctx, signed, resource, sum, a.addrOf(r))
	case a.verifier != nil:
		return nil, nil
	case signed != nil:
		return nil, a.unknownIssuer(signed.issuer)
	}
	return nil, errNotClaimed
}

func (a *Authenticator) unknownIssuer(named string) error {
	known := slices.Collect(maps.Keys(a.jwts))
	for _, in := range a.introspectors {
		known = append(known, in.issuer)
	}
	slices.Sort(known)
	for _, issuer := range known { // two issuers may share keys, so the match is exact (RFC 9068 section 4)
		if strings.EqualFold(strings.TrimSuffix(issuer, "/"), strings.TrimSuffix(named, "/")) {
			return problemIssuer.because("it names %q and the configuration %q; they must match exactly, final slash and all", named, issuer)
		}
	}
	return problemIssuer.because("it names %q, and the Issuer settings are %q", message.Clip(named), known)
}

func (a *Authenticator) addrOf(r *http.Request) netip.Addr {
	if r == nil {
		return netip.Addr{}
	}
	if a.clientAddr != nil {
		return a.clientAddr(r)
	}
	return address.Remote(r)
}

func newCaller(p exchange.Principal, h hierarchy) (*exchange.Caller, error) {
	p.Implied = h.expand(&p)
	return exchange.NewCaller(p)
}
