package oauth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/netip"

	"golang.org/x/oauth2"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
)

// The reasons for which a tool gets no token for a [Target]. The error that wraps one
// has words for the model, so a tool can return it as it is. The cause is in the log.
var (
	// ErrExchangeRefused means that this caller cannot have the token. Asking again will not help.
	ErrExchangeRefused = errors.New("oauth: the token for another service was refused")
	// ErrConsentRequired means that the user must first allow access to the service, or sign in more strongly.
	ErrConsentRequired = errors.New("oauth: the token for another service needs the user's consent")
	// ErrIssuerUnavailable means that the issuer gave no usable answer, and may do so later.
	ErrIssuerUnavailable = errors.New("oauth: the issuer is unavailable")
)

// Client returns a client that calls one of [Config.Downstream] as the caller of the
// current request. It gets a token when it first needs one, so [ErrExchangeRefused],
// [ErrConsentRequired] and [ErrIssuerUnavailable] can come from its requests too.
//
// It sends nothing to any origin but the target's, and returns a redirect to another
// as the response. A request with no context of its own ends with ctx.
func Client(ctx context.Context, target string) (*http.Client, error) {
	source, err := newTokenSource(ctx, target)
	if err != nil {
		return nil, err
	}
	return &http.Client{
		Transport: source,
		CheckRedirect: func(next *http.Request, via []*http.Request) error {
			if address.Origin(next.URL) != source.target.origin || len(via) >= 10 {
				return http.ErrUseLastResponse
			}
			return nil
		},
	}, nil
}

// TokenSource is [Client] for a library that adds the token by itself, such as gRPC.
// It is then up to the tool to send the token nowhere but to the target.
func TokenSource(ctx context.Context, target string) (oauth2.TokenSource, error) {
	source, err := newTokenSource(ctx, target)
	if err != nil {
		return nil, err
	}
	return source, nil
}

// A signIn is what a request has shown, kept for as long as its calls may run.
type signIn struct {
	auth   *Authenticator
	token  string
	caller *exchange.Caller
	tenant *exchange.Tenant // may be nil
	from   netip.Addr
}

// keepSignIn leaves s for x's tools. Behind a function, no printing of a context,
// a client or a token source can show the token.
func keepSignIn(x *exchange.Exchange, s signIn) { x.SignIn = func() any { return &s } }

// A tokenSource gives one caller's tokens for one target.
type tokenSource struct {
	ctx    context.Context
	signIn func() *signIn
	target *target
}

func newTokenSource(ctx context.Context, name string) (*tokenSource, error) {
	x := exchange.Current(ctx)
	switch {
	case x == nil:
		return nil, errors.New("oauth: the context is not that of a request to the endpoint; pass the tool's own")
	case x.Caller() == nil:
		return nil, &downstreamError{ErrExchangeRefused, "This needs a user. Sign in and try again.", nil}
	case x.SignIn == nil:
		return nil, &downstreamError{ErrExchangeRefused, fmt.Sprintf("This server cannot call %s for you, since its oauth.Config.Downstream is not set "+
			"or you did not sign in over HTTP with a token. Tell its operator.", message.Clip(name)), nil}
	}
	s, _ := x.SignIn().(*signIn)
	t := s.auth.targets[name]
	if t == nil {
		return nil, fmt.Errorf("oauth: Config.Downstream has no target named %q", message.Clip(name))
	}
	return &tokenSource{ctx, func() *signIn { return s }, t}, nil
}

func (s *tokenSource) Token() (*oauth2.Token, error) {
	got, err := s.target.token(s.ctx, s.signIn())
	if err != nil {
		return nil, err
	}
	return &oauth2.Token{AccessToken: got.text, TokenType: "Bearer", Expiry: got.until}, nil
}

func (s *tokenSource) RoundTrip(r *http.Request) (*http.Response, error) {
	ctx := r.Context()
	if ctx == context.Background() {
		ctx = s.ctx
	}
	got, err := s.tokenFor(ctx, r)
	if err != nil {
		if r.Body != nil {
			_ = r.Body.Close() // as a RoundTripper must
		}
		return nil, err
	}
	r = r.Clone(ctx)
	r.Header.Set("Authorization", "Bearer "+got.text)
	resp, err := s.target.transport.RoundTrip(r)
	if err == nil && resp.StatusCode == http.StatusUnauthorized { // it may have been revoked
		s.target.tokens.remove(s.signIn().key(), got)
	}
	return resp, err
}

func (s *tokenSource) tokenFor(ctx context.Context, r *http.Request) (*heldToken, error) {
	if address.Origin(r.URL) != s.target.origin {
		return nil, fmt.Errorf("oauth: the client for %s sends requests only to %s", s.target.name, s.target.origin)
	}
	return s.target.token(ctx, s.signIn())
}

// A downstreamError keeps the words for the model apart from the cause for the log.
type downstreamError struct {
	kind  error
	words string
	cause error // may be nil
}

func (e *downstreamError) Error() string { return e.words }
func (e *downstreamError) Unwrap() error { return e.kind }
