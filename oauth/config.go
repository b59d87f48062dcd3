package oauth

import (
	"context"
	"log/slog"
	"net/http"
	"net/netip"
	"slices"
	"time"

	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/reqctx"
)

// Config configures an [Authenticator]. Resource and Issuer are enough for an
// issuer that publishes its metadata and signs JWTs.
//
// A token is checked in one way only, the first that fits: as one of the
// APIKeys; by the JWT or the Introspection entry of the issuer that it names;
// if it is not a JWT, by the Introspection entry whose Prefix it has; or else
// by the Verifier.
type Config struct {
	// Resource is the endpoint's public URL, such as "https://shop.example/mcp".
	// Tokens must name it as their audience, with or without a final slash. Behind
	// [reqctx.Tenants] it has {tenant} in it, and each tenant is a resource of its own.
	Resource string
	// Name is what a client may call the endpoint when it asks its user to sign in.
	Name string
	// Issuer is where clients sign in, spelled exactly as the iss claim of its
	// tokens. Its JWTs are accepted, with keys found by discovery, unless it has
	// an entry in JWT or Introspection, or there is a Verifier.
	Issuer string
	// AdvertisedIssuers are the issuers that the metadata offers to clients,
	// most of which take the first. The default is Issuer. With neither there is
	// no metadata, so no client starts a sign-in.
	AdvertisedIssuers []string

	// JWT lists the issuers whose signed tokens are accepted.
	JWT []JWT
	// Introspection lists the issuers that are asked about their tokens.
	Introspection []Introspection
	// APIKeys are fixed tokens.
	APIKeys []APIKey
	// Verifier checks the tokens that none of the fields above applies to, their audience
	// included. It is asked on every request: its answers are not cached.
	Verifier Verifier
	// TenantIssuers says how the tokens of a tenant's own issuer are checked.
	TenantIssuers TenantIssuers

	// RequiredScopes are the scopes that every signed-in request needs.
	RequiredScopes []string
	// AdvertisedScopes are the scopes that a client asks for at its first
	// sign-in, beside RequiredScopes. A token without them is still accepted.
	AdvertisedScopes []string
	// ImpliedScopes maps a scope to the narrower ones that it includes, and so
	// on down: {"admin": {"write"}, "write": {"read"}}.
	ImpliedScopes map[string][]string
	// ScopePrefix goes before each scope in challenges and metadata, for an
	// issuer that is asked for "api://shop/read" and writes "read" in the token.
	// Everywhere else a scope has the name that tokens give it. It may have {tenant}
	// in it if Resource does.
	ScopePrefix string

	// Roles, if set, gives a verified caller's roles in place of the token's,
	// which are in p. It is called concurrently, for every request, so a change
	// counts at once. Its errors, its deadline and the sharing of one call by
	// concurrent requests are as for a [Verifier]. A tenant's own issuer can write any
	// subject and role, so look at p.Issuer. Without this function its callers have no roles.
	Roles func(ctx context.Context, p reqctx.Principal) ([]string, error)
	// AllowAnonymous lets a request with no token go on with no principal. A bad
	// token is still refused. Put a policy behind it to say what is public.
	AllowAnonymous bool
	// Downstream names the services that tools call as their caller, through [Client].
	Downstream map[string]Target

	// LookupTimeout is how long a request waits for the Verifier, for Roles, for
	// an issuer's keys, for introspection or for an exchange, even if that ignores its context.
	// After it the answer is 503. The default is 10 seconds.
	LookupTimeout time.Duration
	// MaxWaiting is how many requests may wait for each of those, and one address
	// gets at most half. More get 503 at once. A call that outlasts its request
	// counts until it returns. The default is 10,000.
	MaxWaiting int
	// CacheSize is how many verified tokens are remembered. Allow two for each
	// signed-in user. As many again are kept for each of Downstream. The default is 50,000.
	CacheSize int
	// HTTPClient makes the requests to issuers. The default is a client of its
	// own, which follows the environment's proxy settings.
	HTTPClient *http.Client
	// ClientAddr gives the caller's address, for MaxWaiting and [Introspection.MaxFailures].
	// The default is the connection's, which behind a proxy is the proxy's.
	ClientAddr func(*http.Request) netip.Addr
	// Logger is told of refusals and of trouble with an issuer. The default is the
	// endpoint's, or [slog.Default].
	Logger *slog.Logger

	// InsecureKeepToken leaves the Authorization header for the handler. MCP
	// forbids passing that token on to another service: use Downstream for that.
	InsecureKeepToken bool
	// InsecureHTTP allows http URLs beyond loopback. Anyone on the network can
	// then read tokens, and replace an issuer's keys.
	InsecureHTTP bool
}

// A JWT is an issuer whose tokens are checked by their signature.
//
// Its keys come from at most one of JWKSURL, Keys and Secret. With none, they
// are found through its OpenID Connect or RFC 8414 metadata.
type JWT struct {
	// Issuer is the tokens' iss claim. The default is Config.Issuer.
	Issuer string
	// JWKSURL locates the issuer's key set.
	JWKSURL string
	// Keys holds fixed RSA, ECDSA or Ed25519 public keys, as PEM (keys or
	// certificates), a JWK or a JWK set.
	Keys []byte
	// Secret is a shared HMAC key of at least 32 bytes. HS384 needs 48, and HS512 64.
	Secret []byte
	// KeyMaxAge is how long a key may go on working after the issuer has
	// removed it from its key set. The default is 10 minutes, and the least is
	// a second.
	KeyMaxAge time.Duration

	// Audiences are further names of this endpoint, beside Config.Resource.
	Audiences []string
	// AllowedClients, if set, are the only clients whose tokens are accepted. It is
	// for an issuer that gives the same audience to other applications too.
	AllowedClients []string
	// DedicatedClients accepts a token whose audience is absent or empty, if its
	// client is one of these. List only clients that are used for nothing but this
	// endpoint. An ID token always has an audience, so it stays out. Other clients'
	// tokens that name the endpoint are still accepted: see AllowedClients.
	DedicatedClients []string
	// CognitoClients accepts a token with no audience, as Amazon Cognito issues
	// them, if its token_use is "access" and its client_id is one of these.
	// List only app clients that are used for nothing but this endpoint.
	CognitoClients []string
	// AccessTokenClaim names a claim that this issuer puts in every access token and
	// in no ID token. A token must have it, and is then not taken for an ID token.
	// A standard claim of ID tokens, such as azp or email, is a fault.
	AccessTokenClaim string
	// SubjectClaim names the claim that identifies a user for good, which is "sub"
	// by default. A user's token without it is refused.
	SubjectClaim string
	// ScopeClaims names the claims that hold scopes. If it is nil they are
	// "scope" and "scp".
	ScopeClaims []string
	// RoleClaims names the claims that hold roles, with dots for nesting:
	// "realm_access.roles". If it is nil that is "roles"; if empty, there are none.
	RoleClaims []string
	// RequireRFC9068 accepts only tokens of type at+jwt that have all the
	// claims of RFC 9068. Many issuers' tokens do not meet it.
	RequireRFC9068 bool

	// InsecureAllowIDTokens is for an issuer whose access tokens cannot be told from
	// its ID tokens. Whoever gets an ID token for one of the Audiences, from a
	// client's log or a logout URL, can then call the endpoint as its user.
	InsecureAllowIDTokens bool
}

// An Introspection is an issuer that is asked about each token (RFC 7662).
type Introspection struct {
	// Issuer names the issuer. The default is Config.Issuer.
	Issuer string
	// URL is its introspection endpoint. The default is the one in its metadata.
	URL string
	// ClientID and ClientSecret are this server's own credentials there, sent by
	// HTTP Basic authentication.
	ClientID, ClientSecret string
	// Prefix is how the issuer's opaque tokens start. It tells several issuers
	// apart, so that none is shown another's token. The longest match wins.
	Prefix string
	// CacheFor is how long an answer is believed, and so how long a revoked
	// token may go on working. The default is one minute.
	CacheFor time.Duration
	// MaxFailures is how many times a minute one address may have the issuer
	// asked about a token that turns out bad. All addresses together get 25 times
	// as many. A call that the issuer fails to answer does not count. The default is 120.
	MaxFailures int
	// MaxCalls is how many calls about new tokens the issuer gets at once. It gets
	// as many again about tokens that it has approved before. The default is 100.
	MaxCalls int

	// Audiences, ScopeClaims and RoleClaims are as in [JWT].
	Audiences, ScopeClaims, RoleClaims []string
	// AllowedClients and DedicatedClients are as in [JWT]. An answer with no audience
	// must also call the token an access token, in its token_use, typ or token_type.
	// A token_type of Bearer is not enough, since a refresh token may have it too.
	AllowedClients, DedicatedClients []string
	// SubjectClaim is as in [JWT].
	SubjectClaim string

	// InsecureAllowRefreshTokens lets a token_type of Bearer be enough for
	// DedicatedClients. If the issuer says the same of a refresh token, as Okta
	// does, that token then works at the endpoint for the whole of its long life.
	InsecureAllowRefreshTokens bool
}

// An APIKey is a fixed bearer token.
type APIKey struct {
	// Key is the token: at least 16 random characters, as from [crypto/rand.Text].
	Key string
	// Principal is the caller that the key stands for. Its Issuer defaults to "api-key".
	Principal reqctx.Principal
}

func (cfg *Config) hasEntryForIssuer() bool {
	return slices.ContainsFunc(cfg.JWT, func(e JWT) bool { return e.Issuer == "" || e.Issuer == cfg.Issuer }) ||
		slices.ContainsFunc(cfg.Introspection, func(e Introspection) bool { return e.Issuer == "" || e.Issuer == cfg.Issuer })
}

// positive returns a limit, or its default if it is zero.
func positive[T int | time.Duration](f *faults.List, field string, value, byDefault T) T {
	if value < 0 {
		f.Add(field, "%v is negative; leave it zero for %v", value, byDefault)
	}
	if value <= 0 {
		return byDefault
	}
	return value
}
