package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/lookup"
	"github.com/mcpmount/mcpmount/reqctx"
)

const piece = "oauth"

// An Authenticator turns bearer tokens into principals. It is safe for
// concurrent use. Only [New] makes one that works: mounting a nil or zero
// Authenticator panics.
type Authenticator struct {
	apiKeys       map[digest]*exchange.Caller
	jwts          map[string]*jwtIssuer
	introspectors []*introspector
	tenants       *tenancy // nil unless the Resource has {tenant}
	verifier      Verifier
	verifierCalls *lookup.Group[digest, *exchange.Caller]

	targets map[string]*target

	required   []string
	hierarchy  hierarchy
	roles      func(context.Context, reqctx.Principal) ([]string, error)
	rolesCalls *lookup.Group[*exchange.Caller, *exchange.Caller]
	anonymous  bool
	keepToken  bool
	clientAddr func(*http.Request) netip.Addr

	resource  string // in the form that address.Canonical gives
	metadata  *metadata
	verified  *cache
	client    *issuerClient
	log       *slog.Logger
	staleOnce sync.Once
}

// New checks cfg and returns its Authenticator. It sends no request to an issuer
// until a token arrives, so an app can start while its issuer is down.
func New(cfg Config) (*Authenticator, error) {
	f := faults.In("oauth: Config")
	template := takeTemplate(f, &cfg)
	if cfg.Verifier == nil {
		if cfg.Issuer != "" && !cfg.hasEntryForIssuer() {
			cfg.JWT = append(slices.Clip(cfg.JWT), JWT{})
		}
		if len(cfg.JWT)+len(cfg.Introspection)+len(cfg.APIKeys) == 0 && template == nil {
			f.Add("Issuer", "there is no way to check a token; set it, or JWT, Introspection, APIKeys or Verifier")
		}
	}
	checkVerifier(f, cfg.Verifier)
	resource := checkURLs(f, &cfg)
	f.Duration("LookupTimeout", cfg.LookupTimeout, time.Millisecond)
	limits := lookup.Limits{Package: "oauth", Timeout: cmp.Or(cfg.LookupTimeout, 10*time.Second), MaxWaiting: positive(f, "MaxWaiting", cfg.MaxWaiting, 10_000)}
	verifierName := "the Verifier"
	if cfg.Roles != nil {
		verifierName = "the Verifier or Roles"
	}
	a := &Authenticator{
		verifierCalls: lookup.ForHook[digest, *exchange.Caller](verifierName, limits),
		rolesCalls:    lookup.ForHook[*exchange.Caller, *exchange.Caller]("Roles", limits),
		verifier:      cfg.Verifier,
		required:      slices.Clone(cfg.RequiredScopes),
		hierarchy:     newHierarchy(f, cfg.ImpliedScopes),
		roles:         cfg.Roles,
		anonymous:     cfg.AllowAnonymous,
		keepToken:     cfg.InsecureKeepToken,
		clientAddr:    cfg.ClientAddr,
		metadata:      newMetadata(f, &cfg, resource),
		verified:      newCache(positive(f, "CacheSize", cfg.CacheSize, defaultCacheSize)),
		client:        newIssuerClient(cfg.HTTPClient, cfg.InsecureHTTP, limits),
		log:           cfg.Logger,
	}
	base := claimRules{issuer: cfg.Issuer, hierarchy: a.hierarchy, log: a.log}
	if resource != nil {
		a.resource = address.Canonical(resource)
	}
	a.apiKeys = newAPIKeys(f, cfg.APIKeys, a.hierarchy)
	a.jwts = newJWTIssuers(f, cfg.JWT, base, a.client, a.log)
	a.introspectors = newIntrospectors(f, cfg.Introspection, base, a.client, a.verified)
	a.tenants = newTenancy(f, &cfg, template, base, limits)
	a.targets = newTargets(f, &cfg, a)
	if err := f.Err(); err != nil {
		return nil, err
	}
	return a, nil
}

var errNotMade = errors.New("oauth: the Authenticator is nil or zero; make one with oauth.New, and check its error")

func (a *Authenticator) isZero() bool { return a == nil || a.metadata == nil }

// mustBeMade stops a program while it builds its routes, and not at its first request.
func (a *Authenticator) mustBeMade() {
	if a.isZero() {
		panic(errNotMade)
	}
}

// checkURLs returns the parsed Resource. It is nil for a Config with no Resource and no issuer.
func checkURLs(f *faults.List, cfg *Config) *url.URL {
	if _, err := parseIdentifier(cfg.Issuer, cfg.InsecureHTTP); err != nil && cfg.Issuer != "" {
		f.Add("Issuer", "%w", err)
	}
	if cfg.Resource == "" && cfg.Issuer == "" && len(cfg.AdvertisedIssuers)+len(cfg.JWT)+len(cfg.Introspection) == 0 {
		return nil
	}
	resource, err := parseIdentifier(cfg.Resource, cfg.InsecureHTTP)
	if err != nil {
		f.Add("Resource", "%w", err)
	}
	return resource
}

// Shutdown ends the requests to issuers that are under way, and waits for
// them until ctx ends. From then on a token that needs one gets a 503.
func (a *Authenticator) Shutdown(ctx context.Context) error {
	if a.isZero() {
		return nil
	}
	if a.tenants != nil {
		return cmp.Or(a.tenants.client.shutdown(ctx), a.client.shutdown(ctx))
	}
	return a.client.shutdown(ctx)
}

// Verify returns the principal that [Authenticator.Middleware] would let in
// for token, which makes an Authenticator a [Verifier]. There is no way to step
// up here, so a token that lacks one of the RequiredScopes is invalid. If the
// Resource has {tenant}, ctx must have a tenant, as from [reqctx.Tenants.Context].
func (a *Authenticator) Verify(ctx context.Context, token string) (reqctx.Principal, error) {
	if a.isZero() {
		return reqctx.Principal{}, errNotMade
	}
	tenant, err := a.tenantOf(exchange.From(ctx))
	if err != nil {
		return reqctx.Principal{}, fmt.Errorf("oauth: %w", err)
	}
	caller, err := a.caller(ctx, bareToken(token), tenant, nil)
	if err != nil {
		return reqctx.Principal{}, err
	}
	if scope := missingScope(caller, a.required); scope != "" {
		return reqctx.Principal{}, fmt.Errorf("%w: it lacks the scope %q", ErrInvalidToken, scope)
	}
	return reqctx.Principal(caller.Clone()), nil
}
