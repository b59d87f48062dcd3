package oauth

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"golang.org/x/oauth2"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/lookup"
	"github.com/mcpmount/mcpmount/internal/wiring"
	"github.com/mcpmount/mcpmount/reqctx"
)

// A Target is a service that tools call as their caller, through [Client]. By default
// the caller's token is exchanged for the service's at the issuer (RFC 8693), which
// needs URL, ClientID and ClientSecret.
type Target struct {
	// URL is the service's address. Its tokens go to no other origin.
	URL string
	// Audience is the issuer's name for the service. The default is URL, unless
	// Resource is set.
	Audience string
	// Resource names the service in the parameter resource, for an issuer that wants that.
	Resource string
	// Scopes are those to ask for. With none, the issuer decides.
	Scopes []string
	// Transport makes the requests to the service. The default is [http.DefaultTransport].
	Transport http.RoundTripper

	// ClientID and ClientSecret are this server's own credentials at Issuer. They go to
	// no other issuer, and no other issuer's tokens go there.
	ClientID, ClientSecret string
	// SecretInBody sends them in the form, and not by HTTP Basic authentication.
	SecretInBody bool
	// Issuer is the one that exchanges tokens. The default is Config.Issuer.
	Issuer string
	// TokenURL is its token endpoint. The default is the one in its metadata.
	TokenURL string
	// TenantCredentials returns this server's credentials at a tenant's own issuer, or
	// empty ones if it has none there. Without it, such a tenant's callers are refused.
	// A customer chose that issuer: give it no secret that counts anywhere else.
	TenantCredentials func(ctx context.Context, t reqctx.Tenant) (clientID, clientSecret string, err error)
	// OnBehalfOf uses Microsoft Entra's on-behalf-of grant. The Scopes then name the
	// service, as "api://billing/.default" does.
	OnBehalfOf bool

	// Delegator signs the token in this process, in place of an exchange. It is for an
	// endpoint whose issuer is an authserver.Server.
	Delegator Delegator
}

// A Delegator issues tokens with which an endpoint acts for its callers at other services.
type Delegator interface {
	// Delegate returns a token for audience that stands for who, and has no scope beyond
	// scopes, if any are given. Its error wraps [ErrExchangeRefused] or [ErrConsentRequired],
	// and any other is an outage. ctx has the caller's tenant. It is called concurrently.
	Delegate(ctx context.Context, who reqctx.Principal, audience string, scopes []string) (*oauth2.Token, error)
}

// newTargets checks cfg.Downstream.
func newTargets(f *faults.List, cfg *Config, a *Authenticator) map[string]*target {
	targets := make(map[string]*target, len(cfg.Downstream))
	for _, name := range slices.Sorted(maps.Keys(cfg.Downstream)) {
		field, c := fmt.Sprintf("Downstream[%q]", name), cfg.Downstream[name]
		c.check(f, field, cfg, a.tenants != nil)
		t := &target{
			name: name, transport: cmp.Or(c.Transport, http.DefaultTransport), tokens: newHeldTokens(a.verified.size),
			calls: lookup.InBackground[digest, *heldToken](a.client.ctx, "a token for "+name, a.client.limits),
		}
		if u, err := parseURL(c.URL, cfg.InsecureHTTP); err != nil {
			f.Add(field+".URL", "%w", err)
		} else {
			t.origin = address.Origin(u)
		}
		if c.Scopes = checkScopes(f, field+".Scopes", c.Scopes); c.Resource == "" && !c.OnBehalfOf {
			c.Audience = cmp.Or(c.Audience, c.URL)
		}
		if c.ClientID != "" {
			t.endpoint = a.client.newEndpoint(f, field, c.Issuer, cfg.Issuer, "TokenURL", c.TokenURL, "token_endpoint")
		}
		t.Target, targets[name] = c, t
	}
	return targets
}

func (c *Target) check(f *faults.List, field string, cfg *Config, hasTenants bool) {
	f.AddIf(cfg.InsecureKeepToken, field, "InsecureKeepToken hands tools the very token that this keeps from them; remove that")
	if c.Delegator != nil {
		f.AddIf(wiring.Unusable(c.Delegator), field+".Delegator", "it is a nil pointer or a zero value; get it from authserver.New")
		f.AddIf(c.ClientID+c.ClientSecret+c.Issuer+c.TokenURL+c.Resource != "" || c.OnBehalfOf || c.SecretInBody || c.TenantCredentials != nil,
			field+".Delegator", "it needs no exchange; beside it, set only URL, Audience, Scopes and Transport")
		return
	}
	f.AddIf((c.ClientID == "") != (c.ClientSecret == "") || c.ClientID == "" && c.TenantCredentials == nil,
		field, "it lacks a ClientID or a ClientSecret; register this server with the issuer as a client, or set Delegator")
	f.AddIf(c.ClientID != "" && cmp.Or(c.Issuer, cfg.Issuer) == "", field+".Issuer", "it is missing; set it, or Config.Issuer, to the issuer that knows the ClientID")
	f.AddIf(c.TenantCredentials != nil && !hasTenants, field+".TenantCredentials", "it does nothing unless Resource has {tenant} in it; remove it")
	f.AddIf(c.OnBehalfOf && (len(c.Scopes) == 0 || c.Audience+c.Resource != ""),
		field+".OnBehalfOf", `Entra knows the service by its scopes alone; set Scopes, such as "api://billing/.default", and no Audience or Resource`)
}
