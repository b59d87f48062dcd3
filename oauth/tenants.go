package oauth

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/lookup"
	"github.com/mcpmount/mcpmount/internal/tenanturl"
)

// A tenancy is what an Authenticator needs when each tenant is a resource. It keeps
// nothing for a tenant: its challenge and its metadata are made when asked for.
type tenancy struct {
	*ownIssuers
	template *tenanturl.Template

	sharedIssuer      string
	advertised        []string
	name, scopePrefix string
	challenge         exchange.Challenge
}

// takeTemplate returns the template in cfg.Resource, or nil if there is none. It
// leaves an ordinary URL in its place, for the checks that every Resource gets.
func takeTemplate(f *faults.List, cfg *Config) *tenanturl.Template {
	if !tenanturl.Has(cfg.Resource) {
		f.AddIf(tenanturl.Has(cfg.ScopePrefix), "ScopePrefix", "it has {tenant}, and Resource does not; remove it")
		return nil
	}
	template, err := tenanturl.Parse(cfg.Resource)
	if err != nil {
		f.Add("Resource", "%w", err)
		template, _ = tenanturl.Parse("https://example.invalid/{tenant}") // so that the other faults show
	}
	cfg.Resource = template.Sample
	return template
}

func newTenancy(f *faults.List, cfg *Config, template *tenanturl.Template, base claimRules, limits lookup.Limits) *tenancy {
	if template == nil {
		f.AddIf(!cfg.TenantIssuers.isZero(), "TenantIssuers", "it does nothing unless Resource has {tenant} in it; remove it")
		return nil
	}
	return &tenancy{
		ownIssuers: newOwnIssuers(f, cfg, base, limits), template: template,
		sharedIssuer: cfg.Issuer, advertised: advertisedIssuers(new(faults.List), cfg), name: cfg.Name, scopePrefix: cfg.ScopePrefix,
		challenge: newChallenge(new(faults.List), cfg), // newMetadata reports the faults of both
	}
}

// tenantOf returns the tenant that is the resource of x's request. It returns nil
// if the Resource is the same for all.
func (a *Authenticator) tenantOf(x *exchange.Exchange) (*exchange.Tenant, error) {
	if a.tenants == nil {
		if t := x.OwnTenant(); t != nil && t.Issuer != "" {
			return nil, errors.New("the tenant has an Issuer of its own, which needs {tenant} in oauth.Config.Resource")
		}
		return nil, nil
	}
	switch t := x.OwnTenant(); {
	case t == nil:
		return nil, errors.New("the Resource has {tenant} in it, and the request has no tenant: put reqctx.Tenants ahead of oauth")
	case !a.tenants.template.IsURL(t.URL, t.Name):
		return nil, fmt.Errorf("the tenant's URL is %q: make oauth.Config.Resource the same as reqctx.TenantsConfig.URL", t.URL)
	default:
		return t, nil
	}
}

// ownIssuer returns t's issuer, or "" if t uses the shared one.
func (m *tenancy) ownIssuer(t *exchange.Tenant) string {
	if t.Issuer == m.sharedIssuer {
		return ""
	}
	return t.Issuer
}

func (m *tenancy) baseChallenge(t *exchange.Tenant) exchange.Challenge {
	challenge := m.challenge
	if tenanturl.Has(m.scopePrefix) {
		challenge.Advertise = advertisedName(strings.ReplaceAll(m.scopePrefix, tenanturl.Placeholder, t.Name))
	}
	return challenge
}

// challengeFor returns the challenge for the URL of t's that r called.
func (m *tenancy) challengeFor(t *exchange.Tenant, r *http.Request) *exchange.Challenge {
	challenge := m.baseChallenge(t)
	if len(m.advertised) > 0 || m.ownIssuer(t) != "" {
		path, slash := t.URL[len(t.Origin):], ""
		if path != "" && strings.HasSuffix(r.URL.Path, "/") {
			slash = "/"
		}
		challenge.MetadataURL = t.Origin + wellKnown + path + slash
	}
	return &challenge
}

func (m *tenancy) metadataOf(t *exchange.Tenant) (*metadata, error) {
	issuers := m.advertised
	if own := m.ownIssuer(t); own != "" {
		if err := m.checkIssuer(own); err != nil {
			return nil, err
		}
		issuers = []string{own}
	}
	resource, _ := url.Parse(t.URL) // it was made from a template that has been checked
	if strings.HasSuffix(m.template.Path, "/") {
		resource = resource.JoinPath("/")
	}
	return describe(resource, m.name, issuers, m.baseChallenge(t)), nil
}

func (a *Authenticator) serveTenantMetadata(w http.ResponseWriter, r *http.Request) {
	t, err := a.tenantOf(exchange.Of(r))
	if err != nil {
		exchange.Refuse(w, r, a.log, exchange.Misordered(piece, err.Error()))
		return
	}
	described, err := a.tenants.metadataOf(t)
	if err != nil {
		exchange.Refuse(w, r, a.log, exchange.Unavailable(piece, err))
		return
	}
	described.ServeHTTP(w, r)
}
