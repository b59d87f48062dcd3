package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/lookup"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/public"
)

// TenantIssuers configures the issuers that tenants have of their own
// ([reqctx.Tenant.Issuer]). The zero value suits an issuer that publishes its
// metadata at a public address, and signs JWTs for the tenant's URL.
//
// A customer has chosen such an issuer, so its tokens count at that tenant alone,
// and its roles only through [Config.Roles]. One that also has an entry in
// [Config.JWT] or [Config.Introspection] is checked by that entry.
type TenantIssuers struct {
	// JWT holds the rules for their tokens. Its Issuer, JWKSURL, Keys and Secret stay
	// empty, since each issuer's keys are found through its metadata.
	JWT JWT
	// Networks are those that an issuer may be in, beside the public internet.
	// Whoever can set a tenant's issuer can make the server send GET requests there, and
	// with [Target.TenantCredentials] also POST requests.
	Networks []netip.Prefix
	// MaxIssuers is how many issuers' keys are kept. Beyond it, one that has not been
	// used for long is dropped, and fetched again when needed. The default is 10,000.
	MaxIssuers int
	// MaxKeys is how many of an issuer's keys are used. The default is 32. Its
	// metadata and its key set may each have 8 KiB for each key.
	MaxKeys int
	// InsecureHTTPClient makes the requests in place of a client that connects only
	// to public addresses and Networks. It is for a proxy that does the same.
	InsecureHTTPClient *http.Client
}

func (c *TenantIssuers) isZero() bool { return reflect.ValueOf(*c).IsZero() }

// A customer's issuer can sign any number of tokens, of any size and lifetime. These
// bound what one of them holds in the cache. Any other is verified each time.
const (
	maxCachedToken = 4 << 10
	maxVerdictAge  = 5 * time.Minute
)

// maxIssuerIdle is how long an unused issuer's keys are kept.
const maxIssuerIdle = time.Hour

// ownIssuers verifies the tokens of tenants' own issuers. Tenants that have the same
// issuer share its keys, and each issuer has its own fetches and its own wait list.
type ownIssuers struct {
	rules      JWT
	base       claimRules
	client     *issuerClient
	verified   *cache // apart from that of the endpoint's own issuers
	maxIssuers int

	mu      sync.Mutex
	issuers map[string]*ownIssuer
	swept   time.Time
}

type ownIssuer struct {
	*jwtIssuer
	used      time.Time
	exchanger *exchanger // nil until a tool needs it
}

// An exchanger is an issuer's token endpoint, and the exchanges under way there.
type exchanger struct {
	endpoint *issuerEndpoint
	calls    *lookup.Group[digest, *heldToken]
}

func newOwnIssuers(f *faults.List, cfg *Config, base claimRules, limits lookup.Limits) *ownIssuers {
	c := cfg.TenantIssuers
	f.AddIf(c.JWT.Issuer != "" || c.JWT.JWKSURL != "" || c.JWT.Keys != nil || c.JWT.Secret != nil,
		"TenantIssuers.JWT", "it names an issuer or its keys, which differ for each tenant; leave those empty")
	f.AddIf(len(c.JWT.RoleClaims) > 0 && cfg.Roles == nil,
		"TenantIssuers.JWT.RoleClaims", "a customer's issuer can write any role, so none counts by itself; set Roles to map them")
	f.AddIf(c.JWT.KeyMaxAge != 0 && c.JWT.KeyMaxAge < time.Second,
		"TenantIssuers.JWT.KeyMaxAge", "%v would have nearly every request fetch keys; give a second or more", c.JWT.KeyMaxAge)
	f.AddIf(c.InsecureHTTPClient != nil && c.Networks != nil, "TenantIssuers.Networks", "InsecureHTTPClient would ignore them; keep one of the two")
	for i, network := range c.Networks {
		f.AddIf(!network.IsValid(), fmt.Sprintf("TenantIssuers.Networks[%d]", i), `it is not a network; make one with netip.MustParsePrefix("10.1.0.0/16")`)
	}
	if cfg.Roles == nil {
		c.JWT.RoleClaims = []string{}
	}
	base.issuer, c.JWT.Issuer = "each tenant's", ""
	guarded := &http.Client{Transport: public.Transport(public.System(), slices.Clone(c.Networks)...)}
	o := &ownIssuers{
		rules: c.JWT, base: base.with(f, "TenantIssuers.JWT", c.JWT),
		client:     newIssuerClient(cmp.Or(c.InsecureHTTPClient, guarded), cfg.InsecureHTTP, limits),
		verified:   newCache(positive(new(faults.List), "", cfg.CacheSize, defaultCacheSize)),
		maxIssuers: positive(f, "TenantIssuers.MaxIssuers", c.MaxIssuers, 10_000), issuers: map[string]*ownIssuer{},
	}
	o.client.maxKeys = positive(f, "TenantIssuers.MaxKeys", c.MaxKeys, 32)
	o.client.maxResponse = o.client.maxKeys * (8 << 10)
	return o
}

func (o *ownIssuers) checkIssuer(issuer string) error {
	if _, err := parseIdentifier(issuer, o.client.allowHTTP); err != nil {
		return fmt.Errorf("the tenant's Issuer cannot be used: %w", err)
	}
	return nil
}

// verify checks a token whose issuer is the tenant's own.
func (o *ownIssuers) verify(ctx context.Context, t *signedToken, resource string, sum digest, from netip.Addr) (*exchange.Caller, error) {
	issuer, err := o.issuer(t.issuer)
	if err != nil {
		return nil, err
	}
	v, err := issuer.verify(ctx, t, resource, from)
	if errors.Is(err, public.ErrNoAddress) {
		return nil, fmt.Errorf("%w; if you trust the issuer %q, add its address to TenantIssuers.Networks", err, message.Clip(t.issuer))
	} else if err != nil {
		return nil, err
	}
	if latest := time.Now().Add(maxVerdictAge); v.until.After(latest) {
		v.until = latest
	}
	if len(t.Raw) <= maxCachedToken {
		o.verified.put(sum, v)
	}
	return v.caller, nil
}

func (o *ownIssuers) issuer(name string) (*ownIssuer, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.sweep()
	known := o.issuers[name]
	if known == nil {
		if err := o.checkIssuer(name); err != nil {
			return nil, err
		}
		if len(o.issuers) >= o.maxIssuers {
			o.dropOne()
		}
		known = &ownIssuer{jwtIssuer: &jwtIssuer{claimRules: o.base, requireRFC9068: o.rules.RequireRFC9068}}
		known.issuer = name
		where := o.client.newEndpoint(new(faults.List), "", name, "", "", "", "jwks_uri")
		known.published = newKeySet(where, cmp.Or(o.rules.KeyMaxAge, defaultKeyMaxAge), o.base.log)
		o.issuers[name] = known
	}
	known.used = time.Now()
	return known, nil
}

func (o *ownIssuers) exchangerAt(name string) (*exchanger, error) {
	issuer, err := o.issuer(name)
	if err != nil {
		return nil, err
	}
	o.mu.Lock()
	defer o.mu.Unlock()
	if issuer.exchanger == nil {
		issuer.exchanger = &exchanger{
			endpoint: o.client.newEndpoint(new(faults.List), "", name, "", "", "", "token_endpoint"),
			calls:    lookup.InBackground[digest, *heldToken](o.client.ctx, "an exchange at "+name, o.client.limits),
		}
	}
	return issuer.exchanger, nil
}

// sweep now and then forgets what idle tenants have left behind. It needs o.mu.
func (o *ownIssuers) sweep() {
	if time.Since(o.swept) < maxIssuerIdle/4 {
		return
	}
	o.swept = time.Now()
	maps.DeleteFunc(o.issuers, func(_ string, issuer *ownIssuer) bool { return time.Since(issuer.used) >= maxIssuerIdle })
	o.verified.removeEnded() // each holds its issuer's keys
}

// dropOne forgets the issuer of a random sample that has been unused for longest.
func (o *ownIssuers) dropOne() {
	const sample = 16
	var victim *ownIssuer
	seen := 0
	for _, issuer := range o.issuers {
		if victim == nil || issuer.used.Before(victim.used) {
			victim = issuer
		}
		if seen++; seen == sample {
			break
		}
	}
	delete(o.issuers, victim.issuer)
}
