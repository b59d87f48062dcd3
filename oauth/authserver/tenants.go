package authserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/go-json-experiment/json"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/lookup"
	"github.com/mcpmount/mcpmount/internal/tenanturl"
	"github.com/mcpmount/mcpmount/reqctx"
)

// tenants are the resources of a Config.Resource that has {tenant}.
type tenants struct {
	*reqctx.Tenants
	template    *tenanturl.Template
	memberCalls *callLimit
}

// newTenants returns nil if cfg has no tenants, or has a fault in them.
func newTenants(cfg *Config, f *faults.List) *tenants {
	if cfg.Tenants == nil {
		f.AddIf(tenanturl.Has(cfg.Resource), "Tenants", "it is nil, and Resource has {tenant} in it; pass the endpoint's TenantsConfig")
		return nil
	}
	template, err := tenanturl.Parse(cfg.Resource)
	if err == nil {
		_, err = parsePublicURL(template.Sample)
	}
	if err != nil {
		f.Add("Resource", "%w", err)
		return nil
	}
	own := *cfg.Tenants
	f.AddIf(own.URL != "" && own.URL != cfg.Resource, "Tenants.URL", "it differs from Resource; leave it empty")
	own.URL, own.Logger = cfg.Resource, cmp.Or(own.Logger, cfg.Logger)
	found, err := reqctx.NewTenants(own)
	f.Include(err)
	return &tenants{found, template, cfg.hookLimit("Tenants.Member")}
}

// Tenants returns the Server's own cache of tenants, through which to say that one has
// changed. It is nil without [Config.Tenants].
func (s *Server) Tenants() *reqctx.Tenants {
	if s.tenants == nil {
		return nil
	}
	return s.tenants.Tenants
}

// tenantNamedBy returns the name of the tenant, which need not exist, that has this URL.
func (s *Server) tenantNamedBy(resource string) (string, bool) {
	if s.tenants == nil {
		return "", false
	}
	u, err := url.Parse(resource)
	if err != nil || u.User != nil || u.RawQuery != "" || u.Fragment != "" || s.resources[address.Canonical(u)] != "" {
		return "", false
	}
	return s.tenants.template.NameIn(u)
}

// inTenant returns ctx with the tenant whose URL resource is, or as it is for any
// other resource. It refuses a tenant that is gone, or that signs in elsewhere.
func (s *Server) inTenant(ctx context.Context, resource string) (context.Context, error) {
	name, ok := s.tenantNamedBy(resource)
	if !ok {
		return ctx, nil
	}
	note(ctx, "tenant", name)
	within, err := s.tenants.Context(ctx, name)
	if errors.Is(err, reqctx.ErrNoTenant) {
		return ctx, refuse("invalid_target", "There is no such tenant. Check the endpoint's URL.")
	} else if err != nil {
		return ctx, err
	}
	if issuer := exchange.From(within).Tenant().Issuer; issuer != "" && issuer != s.cfg.Issuer {
		return ctx, refuse("invalid_target", "This tenant has a sign-in of its own. Use the one in the endpoint's metadata.")
	}
	return within, nil
}

// requestInTenant is [Server.inTenant] for the hooks that take a request.
func (s *Server) requestInTenant(r *http.Request, resource string) (*http.Request, error) {
	if s.tenants == nil {
		return r, nil
	}
	key, err := s.addressKey(r)
	if err != nil {
		return r, err
	}
	ctx, err := s.inTenant(lookup.WithAddress(r.Context(), key.from), resource)
	return r.WithContext(ctx), err
}

// checkMember refuses a token that the tenant in ctx, if there is one, would not let
// in. ctx is from [Server.inTenant]. subject is empty for a machine.
func (s *Server) checkMember(ctx context.Context, subject, clientID string, user User, scopes []string) error {
	t := exchange.From(ctx).OwnTenant()
	if s.tenants == nil || t == nil {
		return nil
	}
	p := exchange.Principal{Issuer: s.cfg.Issuer, Subject: subject, ClientID: clientID, Scopes: scopes, Roles: user.Roles}
	p.Claims, _ = json.Marshal(user.Claims) // a claim that does not encode fails when the token is signed
	caller, err := exchange.NewCaller(p)
	if err != nil {
		return err
	}
	belongs, err := call(ctx, s.tenants.memberCalls, func(ctx context.Context) (bool, error) { return t.Member(ctx, caller, t) })
	switch {
	case err != nil:
		return fmt.Errorf("Tenants.Member: %w", err)
	case !belongs:
		return denied("This account does not belong to " + t.Name + ".")
	}
	return nil
}

// mainResource returns Config.Resource, for the tenant in ctx if there are tenants.
func (s *Server) mainResource(ctx context.Context) (string, error) {
	if s.tenants == nil {
		return s.cfg.Resource, nil
	}
	t := exchange.From(ctx).Tenant()
	if t == nil || !s.tenants.template.IsURL(t.URL, t.Name) {
		return "", errors.New("authserver: the request has no tenant of Config.Resource; give the endpoint the same URL and Tenants")
	}
	return t.URL, nil
}
