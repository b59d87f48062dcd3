package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/lookup"
	"github.com/mcpmount/mcpmount/reqctx"
)

// renewalMargin is how long before its expiry a token is replaced, so that it does
// not expire on its way. A token that lives under twice as long is replaced halfway.
const renewalMargin = 30 * time.Second

// A target is a Target that has been checked, with the tokens that callers have for it.
type target struct {
	Target
	name, origin string
	transport    http.RoundTripper
	endpoint     *issuerEndpoint // nil without a ClientID
	calls        *lookup.Group[digest, *heldToken]
	tokens       *heldTokens
}

// A heldToken is a token for a target. It never changes.
type heldToken struct {
	text  string
	until time.Time // when to stop using it
}

// key stands for the caller's token, and not for the caller: a user's client with few
// scopes must not get what was issued to one with many.
func (s *signIn) key() digest { return digestOf(s.token).in(s.tenant) }

// token returns a token that stands for s's caller. Concurrent calls share one exchange.
func (t *target) token(ctx context.Context, s *signIn) (*heldToken, error) {
	key := s.key()
	if held := t.tokens.get(key); held != nil {
		return held, nil
	}
	obtain, calls, err := t.wayFor(s)
	if err != nil {
		return nil, t.explain(ctx, s, err)
	}
	held, err := calls.Do(ctx, key.at(t.name), s.from, func(ctx context.Context) (*heldToken, error) {
		if held := t.tokens.get(key); held != nil { // another exchange has just ended
			return held, nil
		}
		asked := time.Now()
		text, expiry, err := obtain(ctx)
		if err != nil {
			return nil, err
		}
		held := &heldToken{text, asked} // with no known expiry, it serves only the calls that are waiting
		if expiry.After(asked) {
			held.until = expiry.Add(-min(renewalMargin, expiry.Sub(asked)/2))
		}
		if own := s.caller.Expiry; !own.IsZero() && own.Before(held.until) {
			held.until = own
		}
		if calls == t.calls || len(text) <= maxCachedToken { // a customer's issuer chooses the size
			t.tokens.put(key, held)
		}
		return held, nil
	})
	if err != nil {
		return nil, t.explain(ctx, s, err)
	}
	return held, nil
}

// An obtainer gets a new token. Its expiry is zero if it is not known.
type obtainer func(context.Context) (token string, expiry time.Time, _ error)

// wayFor returns how s's caller gets a token, and the wait list for it. A tenant's own
// issuer has its own list, so that a slow one keeps no other tenant waiting.
func (t *target) wayFor(s *signIn) (obtainer, *lookup.Group[digest, *heldToken], error) {
	_, isKey := s.auth.apiKeys[digestOf(s.token)]
	switch issuer := s.caller.Issuer; {
	case checkExpiry(s.caller.Expiry) != nil:
		return nil, nil, &downstreamError{ErrExchangeRefused, "Your token expired while this call was running. Call the tool again.", nil}
	case isKey:
		return nil, nil, t.notForCaller(errors.New("an API key cannot be exchanged"))
	case issuer == "":
		return nil, nil, t.notForCaller(errors.New("the caller has no issuer; have the Verifier set Principal.Issuer"))
	case t.Delegator != nil:
		return func(ctx context.Context) (string, time.Time, error) { return t.delegate(ctx, s) }, t.calls, nil
	case t.endpoint != nil && issuer == t.endpoint.issuer:
		return func(ctx context.Context) (string, time.Time, error) {
			return t.exchange(ctx, t.endpoint, credentials{t.ClientID, t.ClientSecret}, s.token)
		}, t.calls, nil
	case t.TenantCredentials == nil || issuer != s.tenant.Issuer:
		return nil, nil, t.notForCaller(fmt.Errorf("the target has no credentials at the caller's issuer, %s", issuer))
	}
	own, err := s.auth.tenants.exchangerAt(s.caller.Issuer)
	if err != nil {
		return nil, nil, err
	}
	return func(ctx context.Context) (string, time.Time, error) {
		ctx = s.within(ctx)
		tenant, _ := reqctx.TenantFrom(ctx)
		id, secret, err := t.TenantCredentials(ctx, tenant)
		if err != nil {
			return "", time.Time{}, fmt.Errorf("TenantCredentials: %w", err)
		} else if id == "" || secret == "" {
			return "", time.Time{}, t.notForCaller(errors.New("TenantCredentials has none for this tenant"))
		}
		return t.exchange(ctx, own.endpoint, credentials{id, secret}, s.token)
	}, own.calls, nil
}

// within returns ctx with the caller's tenant, for a function of the app.
func (s *signIn) within(ctx context.Context) context.Context {
	x := exchange.Derive(ctx)
	x.SetTenant(s.tenant)
	return x
}

func (t *target) delegate(ctx context.Context, s *signIn) (string, time.Time, error) {
	token, err := t.Delegator.Delegate(s.within(ctx), reqctx.Principal(s.caller.Clone()), t.Audience, slices.Clone(t.Scopes))
	switch {
	case errors.Is(err, ErrExchangeRefused):
		return "", time.Time{}, t.notForCaller(err)
	case errors.Is(err, ErrConsentRequired):
		return "", time.Time{}, t.needsConsent(err)
	case err != nil:
		return "", time.Time{}, err
	}
	return token.AccessToken, token.Expiry, nil
}

func (t *target) refused(cause error) error {
	return &downstreamError{ErrExchangeRefused, fmt.Sprintf("The sign-in provider does not let this account use %s. "+
		"Trying again will not help: tell the user to ask their administrator for access.", t.name), cause}
}

func (t *target) notForCaller(cause error) error {
	return &downstreamError{ErrExchangeRefused, fmt.Sprintf("This server is not set up to call %s with your way of signing in. "+
		"Trying again will not help: tell its operator.", t.name), cause}
}

func (t *target) needsConsent(cause error) error {
	return &downstreamError{ErrConsentRequired, fmt.Sprintf("The user has not yet allowed this server to use %s in their name. "+
		"Ask them to sign in again and allow it, or to have their administrator do so, and then try again.", t.name), cause}
}

// explain logs why there is no token, and returns the error for the tool.
func (t *target) explain(ctx context.Context, s *signIn, err error) error {
	e, known := errors.AsType[*downstreamError](err)
	level := slog.LevelWarn
	if !known {
		if ctx.Err() != nil {
			return fmt.Errorf("oauth: waiting for a token for %s: %w", t.name, ctx.Err())
		}
		level = slog.LevelError
		e = &downstreamError{ErrIssuerUnavailable, fmt.Sprintf("The sign-in provider is not answering, so %s cannot be used right now. Try again in a minute.", t.name), err}
	}
	attrs := []slog.Attr{slog.String("target", t.name), slog.String("caller", s.caller.Key), slog.String("cause", cmp.Or(e.cause, e.kind).Error())}
	exchange.From(ctx).Logger(s.auth.log).LogAttrs(ctx, level, "mcpmount: a tool got no token for another service", attrs...)
	return &downstreamError{kind: e.kind, words: e.words}
}

// heldTokens is a bounded cache of one target's tokens.
type heldTokens struct {
	mu     sync.Mutex
	tokens map[digest]*heldToken
	size   int
}

func newHeldTokens(size int) *heldTokens {
	return &heldTokens{tokens: map[digest]*heldToken{}, size: size}
}

// get returns a token that may still be used, or nil.
func (c *heldTokens) get(key digest) *heldToken {
	c.mu.Lock()
	defer c.mu.Unlock()
	if held := c.tokens[key]; held != nil && time.Now().Before(held.until) {
		return held
	}
	return nil
}

// put also looks at a few other tokens. It drops those that have expired, and one
// that has not if there is no room.
func (c *heldTokens) put(key digest, held *heldToken) {
	const sample = 8
	c.mu.Lock()
	defer c.mu.Unlock()
	now, seen := time.Now(), 0
	for other, old := range c.tokens {
		if seen++; !now.Before(old.until) || len(c.tokens) >= c.size && seen >= min(sample, c.size) {
			delete(c.tokens, other)
		}
		if seen == sample {
			break
		}
	}
	c.tokens[key] = held
}

// remove drops held, unless a newer token has taken its place.
func (c *heldTokens) remove(key digest, held *heldToken) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.tokens[key] == held {
		delete(c.tokens, key)
	}
}
