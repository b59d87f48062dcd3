package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/lookup"
)

// An introspector asks one issuer about tokens (RFC 7662).
type introspector struct {
	claimRules
	endpoint               *issuerEndpoint
	clientID, clientSecret string
	prefix                 string
	cacheFor               time.Duration
	verified               *cache
	rejected               *cache // a cache of its own, so that bad tokens cannot push out good ones

	// Tokens that the issuer has approved before have a queue of their own, and no
	// budget, so that a flood of invented tokens signs nobody out.
	knownTokens, newTokens callQueue
	budget                 *budget
}

const defaultMaxCalls = 100

// A callQueue bounds the calls to an issuer that run at once, and those that wait.
type callQueue struct {
	*lookup.Group[digest, *exchange.Caller]
	slots chan struct{}
}

func newCallQueue(c *issuerClient, issuer string, maxCalls int) callQueue {
	return callQueue{lookup.InBackground[digest, *exchange.Caller](c.ctx, "introspection at "+issuer, c.limits), make(chan struct{}, maxCalls)}
}

// newIntrospectors returns one introspector for each entry, longest prefix first.
func newIntrospectors(f *faults.List, entries []Introspection, base claimRules, client *issuerClient, verified *cache) []*introspector {
	var all []*introspector
	base.introspected = true
	for i, e := range entries {
		field := fmt.Sprintf("Introspection[%d]", i)
		if e.ClientID == "" || e.ClientSecret == "" {
			f.Add(field, "it lacks a ClientID or a ClientSecret; register this server with the issuer as a client")
		}
		if e.Prefix != "" && !validToken(e.Prefix) {
			f.Add(field+".Prefix", "no bearer token starts with %q; use letters, digits and -._~+/", e.Prefix)
		}
		if slices.ContainsFunc(all, func(in *introspector) bool { return in.prefix == e.Prefix }) {
			f.Add(field+".Prefix", "an earlier entry has %q too; give each issuer the start of its own tokens", e.Prefix)
		}
		issuer, maxCalls := cmp.Or(e.Issuer, base.issuer), positive(f, field+".MaxCalls", e.MaxCalls, defaultMaxCalls)
		base.allowRefreshTokens = e.InsecureAllowRefreshTokens
		all = append(all, &introspector{
			claimRules: base.with(f, field, JWT{
				Issuer: e.Issuer, Audiences: e.Audiences, AllowedClients: e.AllowedClients, DedicatedClients: e.DedicatedClients,
				SubjectClaim: e.SubjectClaim, ScopeClaims: e.ScopeClaims, RoleClaims: e.RoleClaims,
			}),
			endpoint: client.newEndpoint(f, field, e.Issuer, base.issuer, "URL", e.URL, "introspection_endpoint"),
			clientID: e.ClientID, clientSecret: e.ClientSecret, prefix: e.Prefix,
			cacheFor: positive(f, field+".CacheFor", e.CacheFor, time.Minute),
			budget:   &budget{perAddress: positive(f, field+".MaxFailures", e.MaxFailures, 120)},
			verified: verified, rejected: newCache(verified.size),
			knownTokens: newCallQueue(client, issuer, maxCalls), newTokens: newCallQueue(client, issuer, maxCalls),
		})
	}
	slices.SortStableFunc(all, func(a, b *introspector) int { return len(b.prefix) - len(a.prefix) })
	return all
}

// introspectorFor returns the introspector for token, or nil. signed is nil
// unless the token is a JWT, which goes only to the issuer that it names.
func (a *Authenticator) introspectorFor(token string, signed *signedToken) *introspector {
	for _, in := range a.introspectors {
		if signed != nil && signed.issuer == in.issuer || signed == nil && strings.HasPrefix(token, in.prefix) {
			return in
		}
	}
	return nil
}

func (in *introspector) verify(ctx context.Context, token, resource string, sum digest, from netip.Addr) (*exchange.Caller, error) {
	if v := in.remembered(sum); v != nil {
		return v.caller, v.err
	}
	if _, known := in.verified.get(sum); known {
		return in.knownTokens.Do(ctx, sum, from, func(ctx context.Context) (*exchange.Caller, error) {
			return in.askInTurn(ctx, in.knownTokens, token, resource, sum)
		})
	}
	return in.newTokens.Do(ctx, sum, from, func(ctx context.Context) (_ *exchange.Caller, err error) {
		settle, err := in.budget.reserve(ctx, from)
		if err != nil {
			return nil, err
		}
		err = lookup.ErrExited // what settle sees if the app's HTTPClient panics
		defer func() { settle(err) }()
		return in.askInTurn(ctx, in.newTokens, token, resource, sum)
	})
}

// remembered returns the issuer's last verdict on a token if it is current, or else nil.
func (in *introspector) remembered(sum digest) *verdict {
	for _, c := range [...]*cache{in.rejected, in.verified} {
		if v, ok := c.get(sum); ok && v.isCurrent() {
			return v
		}
	}
	return nil
}

// askInTurn waits for a slot in queue, asks the issuer, and remembers the verdict.
func (in *introspector) askInTurn(ctx context.Context, queue callQueue, token, resource string, sum digest) (*exchange.Caller, error) {
	select {
	case queue.slots <- struct{}{}:
		defer func() { <-queue.slots }()
	case <-ctx.Done():
		return nil, ctx.Err()
	}
	if v := in.remembered(sum); v != nil { // another call has ended since this request missed the cache
		return v.caller, v.err
	}
	if queue == in.newTokens {
		if err := in.budget.checkTotal(); err != nil {
			return nil, err
		}
	}
	until := time.Now().Add(in.cacheFor) // counted from the question, since the answer may be that old
	caller, err := in.ask(ctx, token, resource)
	if err == nil {
		if expiry := caller.Expiry; !expiry.IsZero() && expiry.Before(until) {
			until = expiry
		}
		in.verified.put(sum, &verdict{caller: caller, until: until})
	} else if errors.Is(err, ErrInvalidToken) {
		in.rejected.put(sum, &verdict{err: err, until: until})
		in.verified.remove(sum)
	}
	return caller, err
}

func (in *introspector) ask(ctx context.Context, token, resource string) (*exchange.Caller, error) {
	text, err := in.post(ctx, token)
	if err != nil {
		return nil, fmt.Errorf("oauth: asking %s about a token: %w", in.issuer, err)
	}
	var c claims
	if err := c.UnmarshalJSON(text); err != nil {
		return nil, fmt.Errorf("oauth: the answer of %s about a token: %w", in.issuer, err)
	}
	switch c.MapClaims["active"] {
	case true, "true":
	case false, "false":
		return nil, problemUnknown.because("%s says that it is not active; some issuers say so when the ClientID %q is not in a token's audience", in.issuer, in.clientID)
	default:
		return nil, fmt.Errorf(`oauth: %s did not answer with an "active" that is true or false`, in.issuer)
	}
	// The issuer itself has answered, so a final slash cannot mean another one.
	if named := c.text("iss"); c.has("iss") && c.MapClaims["iss"] != "" && strings.TrimSuffix(named, "/") != strings.TrimSuffix(in.issuer, "/") {
		return nil, problemIssuer.because("introspection names %s, and Issuer is %q", c.forLog("iss"), in.issuer)
	}
	// Some issuers repeat the token, as its jti for one. A principal never holds it.
	var repeats []string
	for name := range c.MapClaims {
		if c.text(name) == token {
			repeats = append(repeats, name)
		}
	}
	if repeats != nil {
		c = c.without(repeats)
	}
	if c.MapClaims["exp"] == 0.0 { // the token is active, so this stands for no expiry
		delete(c.MapClaims, "exp")
	}
	p, err := in.check(c, resource, false)
	if err != nil {
		return nil, err
	}
	return in.caller(p, c)
}

func (in *introspector) post(ctx context.Context, token string) ([]byte, error) {
	at, err := in.endpoint.url(ctx)
	if err != nil {
		return nil, err
	}
	form := url.Values{"token": {token}, "token_type_hint": {"access_token"}}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, at, strings.NewReader(form.Encode()))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	req.SetBasicAuth(url.QueryEscape(in.clientID), url.QueryEscape(in.clientSecret)) // RFC 6749 section 2.3.1
	return in.endpoint.client.do(req)
}
