package reqctx

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"strings"
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/lookup"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/tenanturl"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

// TenantsConfig configures [Tenants]. URL, Lookup and Member are required.
type TenantsConfig struct {
	// URL is the endpoint's public URL, with {tenant} as a segment of its path or the
	// first label of its host: "https://saas.example/t/{tenant}/mcp". An endpoint
	// and an authorization server fill it in.
	URL string
	// Lookup returns the tenant that has a name, or [ErrNoTenant]. Any other error
	// means that it could not tell, and the answer is 503. It runs before
	// authentication, so anyone may have chosen the name, though it is always one that
	// [Tenant.Name] allows. Requests share a call, and ctx has none of their values.
	// The result's Name may be left empty. If it is not the given one, the answer is 503.
	Lookup func(ctx context.Context, name string) (Tenant, error)
	// Member reports whether who belongs to t. It is asked for every request of a
	// signed-in caller, whatever the credentials, and never about an anonymous one.
	// Compare who.Issuer as well as who.Subject, since a tenant's own issuer can write
	// any subject. An error is answered with 503. It is called concurrently, and
	// should return when ctx ends.
	Member func(ctx context.Context, who Principal, t Tenant) (bool, error)

	// CacheFor is how long Lookup's answer is believed, and so how long a change can
	// take without [Tenants.Invalidate]. The default is 30 seconds. That a name is
	// unknown is believed for 5 seconds at most.
	CacheFor time.Duration
	// CacheSize is how many tenants are remembered, and as many unknown names apart
	// from them. The default is 50,000.
	CacheSize int
	// LookupTimeout is the deadline of Lookup and of Member. The default is 5 seconds.
	LookupTimeout time.Duration
	// MaxLookups is how many calls to Lookup run at once for new names. As many again
	// may run for tenants that are in the cache, so that invented names cannot hold
	// those up. The default is 16.
	MaxLookups int
	// MaxWaiting is how many requests may wait for each of those two kinds, and one
	// address gets at most half. More get 503 at once. The default is 10,000.
	MaxWaiting int
	// ClientAddr gives a request's address, for MaxWaiting. The default is the
	// connection's, which behind a proxy is the proxy's.
	ClientAddr func(*http.Request) netip.Addr
	// Logger is told of refusals. The default is the endpoint's, or [slog.Default].
	Logger *slog.Logger
}

// Tenants gives each request the [Tenant] that its URL names. The other pieces then
// keep its tokens, sessions, tasks and counts apart from every other tenant's. It
// is safe for concurrent use.
type Tenants struct {
	template   *tenanturl.Template
	cache      *tenantCache
	clientAddr func(*http.Request) netip.Addr
	log        *slog.Logger
	stale      sync.Once
}

// NewTenants checks cfg and returns its Tenants. It looks nothing up.
func NewTenants(cfg TenantsConfig) (*Tenants, error) {
	f := faults.In("reqctx: TenantsConfig")
	template, err := tenanturl.Parse(cfg.URL)
	f.AddIf(err != nil, "URL", "%w", err)
	f.AddIf(cfg.Lookup == nil, "Lookup", "it is nil; return the tenant that has a name, or reqctx.ErrNoTenant")
	f.AddIf(cfg.Member == nil, "Member", "it is nil, so anyone who can sign in could use every tenant; report whether a caller belongs to one")
	f.Duration("CacheFor", cfg.CacheFor, time.Millisecond)
	f.Duration("LookupTimeout", cfg.LookupTimeout, time.Millisecond)
	f.NotNegative("CacheSize", int64(cfg.CacheSize))
	f.NotNegative("MaxLookups", int64(cfg.MaxLookups))
	f.NotNegative("MaxWaiting", int64(cfg.MaxWaiting))
	if err := f.Err(); err != nil {
		return nil, err
	}
	limits := lookup.Limits{Package: "reqctx", Timeout: cmp.Or(cfg.LookupTimeout, 5*time.Second), MaxWaiting: cmp.Or(cfg.MaxWaiting, 10_000)}
	member := func(ctx context.Context, c *exchange.Caller, t *exchange.Tenant) (bool, error) {
		ctx, cancel := context.WithTimeout(ctx, limits.Timeout)
		defer cancel()
		return cfg.Member(ctx, Principal(c.Clone()), copyOf(t))
	}
	load := func(ctx context.Context, name string) (*exchange.Tenant, error) {
		found, err := cfg.Lookup(ctx, name)
		if err != nil {
			return nil, err
		}
		if found.Name != "" && found.Name != name { // two names would split one tenant's counts
			return nil, fmt.Errorf("it returned the tenant %q; a tenant has one name, so return ErrNoTenant for any other", message.Clip(found.Name))
		}
		found.Name, found.Issuer = name, strings.TrimSpace(found.Issuer)
		t := &exchange.Tenant{TenantInfo: exchange.TenantInfo(found), URL: template.URL(name), Member: member}
		t.Values, t.Origin = copyOf(t).Values, template.Origin(t.URL)
		return t, nil
	}
	return &Tenants{template: template, cache: newTenantCache(&cfg, limits, load), clientAddr: address.Or(cfg.ClientAddr), log: cfg.Logger}, nil
}

// Middleware sets the request's tenant, or answers 404 if there is no such tenant.
// Put it ahead of mcpmw's guard and of authentication, which then asks
// [TenantsConfig.Member] about the caller. Put it around the metadata's handler too.
func (s *Tenants) Middleware(next http.Handler) http.Handler {
	wiring.MustBeMade(s != nil && s.cache != nil, "reqctx.NewTenants")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		if x.StaleOnce == nil {
			x.StaleOnce = &s.stale
		}
		if refusal := s.enter(x, r); refusal != nil {
			exchange.Refuse(w, r, s.log, refusal)
			return
		}
		next.ServeHTTP(w, r)
	})
}

func (s *Tenants) enter(x *exchange.Exchange, r *http.Request) *exchange.Refusal {
	if x.JudgedBy != "" {
		return exchange.Misordered(exchange.TenantPiece, x.JudgedBy+" ran before the tenant was known: move Tenants.Middleware ahead of it")
	}
	name := s.template.NameOf(r)
	t, err := s.find(r.Context(), name, s.clientAddr(r))
	if errors.Is(err, ErrNoTenant) {
		return s.unknown(r, name)
	} else if err != nil {
		return exchange.Unavailable(exchange.TenantPiece, err)
	}
	x.SetTenant(t)
	return x.CheckMember(r.Context()) // of a caller who is known already, as on stdio
}

func (s *Tenants) find(ctx context.Context, name string, from netip.Addr) (*exchange.Tenant, error) {
	if !s.template.Valid(name) {
		return nil, ErrNoTenant
	}
	return s.cache.get(ctx, name, from)
}

func (s *Tenants) unknown(r *http.Request, name string) *exchange.Refusal {
	f := &exchange.Refusal{
		Piece: exchange.TenantPiece, Reason: "unknown_tenant", Status: http.StatusNotFound,
		Message: fmt.Sprintf("There is no tenant named %q here. Check the URL.", message.Clip(name)),
	}
	switch lower := strings.ToLower(name); {
	case name == "":
		f.Message = "This URL names no tenant. It should be like " + s.template.URL(tenanturl.Placeholder) + "."
		f.Cause = fmt.Errorf("the request is for %q; a proxy must pass on the part that names the tenant", message.Clip(r.Host+r.URL.EscapedPath()))
	case lower != name && s.template.Valid(lower):
		f.Message = "A tenant's name is in lower case. Try " + s.template.URL(lower) + "."
	}
	return f
}

// Context returns a context in which [TenantFrom] reports the tenant with this
// name, and there is no caller. It is for work outside of the endpoint's requests,
// such as a billing page. If there is no such tenant, the error is [ErrNoTenant].
func (s *Tenants) Context(ctx context.Context, name string) (context.Context, error) {
	t, err := s.find(ctx, name, lookup.AddressIn(ctx))
	if err != nil {
		return nil, err
	}
	x := exchange.Derive(ctx)
	x.SetCaller(exchange.TenantPiece, nil) // it refuses only after a piece has acted
	x.SetTenant(t)
	return x, nil
}

// Invalidate makes the next request for a name look it up again. Call it when a
// tenant has come, changed or gone. It reaches this process only: other replicas
// follow within [TenantsConfig.CacheFor].
func (s *Tenants) Invalidate(name string) { s.cache.invalidate(name) }
