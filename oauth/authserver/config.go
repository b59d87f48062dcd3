package authserver

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/route"
	"github.com/mcpmount/mcpmount/reqctx"
)

// Config configures a [Server]. Issuer, Resource and Login are required.
type Config struct {
	// Issuer is the server's public URL, usually the app's: "https://shop.example".
	// It may have a path. It must be https, except on loopback. The endpoints are
	// under Issuer + "/oauth/".
	Issuer string
	// Resource is the public URL of the MCP endpoint, and the audience of the
	// tokens that [Server.Verify] accepts. A client that names no resource gets it.
	// With Tenants it has {tenant} in it, and a client must name its tenant's URL.
	Resource string
	// Tenants makes the server issue tokens for each tenant that exists when it is
	// asked. Pass what the endpoint has. A user must be a member, and the Login's
	// functions find the tenant with [reqctx.TenantFrom].
	Tenants *reqctx.TenantsConfig
	// Name is what the pages call the app, such as "Shop". The default is the Issuer's host.
	Name string
	// OtherResources are further endpoints that a client may ask a token for.
	// See [Server.VerifierFor].
	OtherResources []string
	// Login says who the user is: an [AppLogin], [OIDCLogin], [GitHubLogin] or [OAuth2Login].
	Login Login

	// Scopes are the scopes that exist, in the order that the consent page lists them.
	Scopes []Scope
	// DefaultScopes are used for a request that names none of Scopes. The default
	// is the first of them.
	DefaultScopes []string

	// Store keeps grants and registered clients. The default is memory, where a
	// restart signs every client out.
	Store Store
	// Keys are private keys in PEM: P-256, as from [GenerateKey], or RSA of 2048
	// bits or more. The first signs, and all are published and accepted. They are
	// required with a Store. Without one, the default is a new key at each start.
	Keys [][]byte

	// Clients are the clients that the operator has registered.
	Clients []Client
	// Machines are the programs that may get tokens for themselves, with no user.
	Machines []Machine
	// Enterprise lets companies' identity providers sign their people in (ID-JAG).
	// The default is not to.
	Enterprise *Enterprise
	// PrivateKeyJWT lets a client prove who it is with a key that its metadata
	// document names (RFC 7523). Listing a Client or a Machine with keys switches
	// it on too. Hosted clients such as ChatGPT start to use the method once the
	// metadata has it, and their keys must then be within the server's reach.
	PrivateKeyJWT bool
	// MaxAssertionLifetime is how far ahead the exp of an assertion may be, and so
	// how long the Store remembers that it was used. The default is an hour.
	MaxAssertionLifetime time.Duration
	// AssertionsPerMinute is the limit for a machine, or a user and a client. Further
	// requests with an assertion get 429. The default is 300.
	AssertionsPerMinute int
	// MaxAssertionBytes is the size of the largest assertion. The default is 16 KiB.
	// The request that carries it has 64 KiB at most.
	MaxAssertionBytes int
	// MaxKeySetBytes and MaxKeysInSet bound a JWK set that is fetched for a client or
	// an identity provider. The defaults are 64 KiB and 32 keys. The size also bounds
	// the provider's metadata.
	MaxKeySetBytes, MaxKeysInSet int
	// DisableRegistration stops clients from registering themselves (RFC 7591),
	// and shuts out those that have.
	DisableRegistration bool
	// DisableClientDocuments refuses a client whose id is the URL of its metadata
	// document, so that no client can make the server fetch a URL.
	DisableClientDocuments bool
	// DocumentProxy is the URL of an HTTP or SOCKS5 proxy, for a server that has no
	// direct way out to the internet. Only documents on DocumentProxyHosts are
	// fetched through it, since the server cannot check where a proxy connects.
	DocumentProxy string
	// DocumentProxyHosts are exact hosts, such as "claude.ai", with the port if it is not 443.
	DocumentProxyHosts []string
	// RedirectSchemes are the schemes of native apps, such as "cursor", that a
	// redirect URI may have beside https and loopback http.
	RedirectSchemes []string
	// RegistrationsPerHour is the limit for one address. A registration stops
	// counting once a user has approved its client. The default is 200.
	RegistrationsPerHour int
	// MaxUnusedClients caps the self-registered clients that no user has approved
	// yet, each of which is kept for a day. The default is 10,000.
	MaxUnusedClients int

	// AccessTokenTTL is how long a client is told that an access token works, and
	// so how long a change to a user's scopes or roles can take. The token works
	// for 5 to 6 seconds more, to cover its trips to the client and back. The
	// default is 15 minutes. At 5 minutes or less, VS Code refreshes without pause.
	AccessTokenTTL time.Duration
	// RefreshGrace is how long the previous refresh token still works after it was
	// replaced, for a client's second window or an answer that was lost. An older
	// token always ends the grant. A thief who refreshes within this time of the
	// owner is not stopped, so it must be shorter than AccessTokenTTL. The log warns
	// of a grant whose tokens keep coming twice. The default is 5 minutes, or a
	// third of AccessTokenTTL if that is less.
	RefreshGrace time.Duration
	// InsecureLongRefreshGrace allows a RefreshGrace of AccessTokenTTL or more. A
	// stolen refresh token can then be used beside its owner's for as long as the
	// grant lasts, with no need to time it and no warning in the log.
	InsecureLongRefreshGrace bool
	// RefreshesPerMinute is the limit for one grant. Further refreshes get 429, and
	// leave the grant as it is. The default is 300.
	RefreshesPerMinute int
	// RefreshTokenTTL ends a grant that has not been refreshed for so long. The
	// default is 30 days.
	RefreshTokenTTL time.Duration
	// MaxGrantAge ends a grant however much it is used. The default is 90 days,
	// or a day with a login at a provider, such as an [OIDCLogin].
	MaxGrantAge time.Duration
	// RevocationDelay is how long [Server.Verify] may go on accepting a token whose
	// grant another replica has revoked. The default is 5 seconds. The replica
	// that revokes a grant refuses its tokens at once.
	RevocationDelay time.Duration

	// StoreTimeout is how long a request waits for one call to the Store, even if
	// the Store ignores its context. The answer is then 503. The default is 5 seconds.
	StoreTimeout time.Duration
	// HookTimeout is the same for each function in this Config and its Login. One
	// that overruns is left running, and its result is dropped. The default is 5 seconds.
	HookTimeout time.Duration
	// MaxPendingCalls caps the calls that have not yet returned, separately for the
	// Store and for each hook, and the requests that wait for a shared look-up.
	// Further ones get 503 at once. The default is 10,000.
	MaxPendingCalls int

	// ConsentPage writes the consent page in place of the built-in one. The
	// headers against framing and caching are already set. What it writes is sent
	// once it has returned.
	ConsentPage func(http.ResponseWriter, *http.Request, Consent)
	// ClientAddr returns the address that a request's limits are counted by. The
	// default is the peer's, so an app behind a proxy should set it.
	ClientAddr func(*http.Request) netip.Addr
	// Logger is told of grants, revocations and refusals. The default is [slog.Default].
	Logger *slog.Logger
}

// A Scope is something that a user can allow a client to do.
type Scope struct {
	// Name is the scope in requests and tokens: "shop:write".
	Name string
	// Description says it to the user: "Write reviews in your name".
	Description string
}

// withDefaults returns a copy of c with the unset fields filled in. The lists
// that a Server keeps are copied too.
func (c Config) withDefaults() Config {
	const day = 24 * time.Hour
	c.Scopes = slices.Clone(c.Scopes)
	c.DefaultScopes = slices.Clone(c.DefaultScopes)
	if len(c.DefaultScopes) == 0 && len(c.Scopes) > 0 {
		c.DefaultScopes = []string{c.Scopes[0].Name}
	}
	c.RedirectSchemes = slices.Clone(c.RedirectSchemes)
	for i, scheme := range c.RedirectSchemes {
		c.RedirectSchemes[i] = strings.ToLower(scheme)
	}
	if c.Store == nil {
		c.Store = NewMemoryStore()
		if len(c.Keys) == 0 {
			c.Keys = [][]byte{GenerateKey()}
		}
	}
	c.RegistrationsPerHour = cmp.Or(c.RegistrationsPerHour, 200)
	c.PrivateKeyJWT = c.PrivateKeyJWT || c.listsKeys()
	c.MaxAssertionLifetime = cmp.Or(c.MaxAssertionLifetime, time.Hour)
	c.AssertionsPerMinute = cmp.Or(c.AssertionsPerMinute, 300)
	c.MaxAssertionBytes = cmp.Or(c.MaxAssertionBytes, 16<<10)
	c.MaxKeySetBytes = cmp.Or(c.MaxKeySetBytes, 64<<10)
	c.MaxKeysInSet = cmp.Or(c.MaxKeysInSet, 32)
	c.MaxUnusedClients = cmp.Or(c.MaxUnusedClients, 10_000)
	c.AccessTokenTTL = cmp.Or(c.AccessTokenTTL, 15*time.Minute)
	c.RefreshGrace = cmp.Or(c.RefreshGrace, min(5*time.Minute, c.AccessTokenTTL/3))
	c.RefreshesPerMinute = cmp.Or(c.RefreshesPerMinute, 300)
	c.RefreshTokenTTL = cmp.Or(c.RefreshTokenTTL, 30*day)
	c.RevocationDelay = cmp.Or(c.RevocationDelay, 5*time.Second)
	c.StoreTimeout = cmp.Or(c.StoreTimeout, 5*time.Second)
	c.HookTimeout = cmp.Or(c.HookTimeout, 5*time.Second)
	c.MaxPendingCalls = cmp.Or(c.MaxPendingCalls, 10_000)
	switch c.Login.(type) {
	case OIDCLogin, *OIDCLogin, OAuth2Login, *OAuth2Login, GitHubLogin, *GitHubLogin:
		c.MaxGrantAge = cmp.Or(c.MaxGrantAge, day)
	default:
		c.MaxGrantAge = cmp.Or(c.MaxGrantAge, 90*day)
	}
	return c
}

func (c *Config) checkScopes(f *faults.List) {
	var names []string
	for i, scope := range c.Scopes {
		field := fmt.Sprintf("Scopes[%d]", i)
		switch {
		case !exchange.ValidScope(scope.Name):
			f.Add(field, "%q is not a scope's name; use ASCII with no space, quote or backslash", scope.Name)
		case scope.Name == offlineAccess:
			f.Add(field, "%s is built in; leave it out", offlineAccess)
		case slices.Contains(names, scope.Name):
			f.Add(field, "%q is listed twice; remove one", scope.Name)
		case strings.TrimSpace(scope.Description) == "":
			f.Add(field, "%q has no Description; say what it allows, for the consent page", scope.Name)
		}
		names = append(names, scope.Name)
	}
	for i, name := range c.DefaultScopes {
		if !slices.Contains(names, name) {
			f.Add(fmt.Sprintf("DefaultScopes[%d]", i), "%q is not among the Scopes; add it there", name)
		}
	}
}

func (c *Config) checkLimits(f *faults.List) {
	if c.RegistrationsPerHour < 0 {
		f.Add("RegistrationsPerHour", "it is negative; leave it 0 for the default, or set DisableRegistration")
	}
	if c.MaxUnusedClients < 0 {
		f.Add("MaxUnusedClients", "it is negative; leave it 0 for the default, or set DisableRegistration")
	}
	f.AddIf(c.PrivateKeyJWT && c.DisableClientDocuments && !c.listsKeys(), "PrivateKeyJWT",
		"no client could use it; list one with keys, or allow client documents")
	f.Duration("MaxAssertionLifetime", c.MaxAssertionLifetime, time.Second)
	f.NotNegative("AssertionsPerMinute", int64(c.AssertionsPerMinute))
	f.NotNegative("MaxAssertionBytes", int64(c.MaxAssertionBytes))
	f.NotNegative("MaxKeySetBytes", int64(c.MaxKeySetBytes))
	f.NotNegative("MaxKeysInSet", int64(c.MaxKeysInSet))
	f.NotNegative("RevocationDelay", int64(c.RevocationDelay))
	f.NotNegative("MaxPendingCalls", int64(c.MaxPendingCalls))
	f.Duration("StoreTimeout", c.StoreTimeout, time.Millisecond)
	f.Duration("HookTimeout", c.HookTimeout, time.Millisecond)
	atLeast := func(field string, d, least time.Duration, name string) {
		if d < least {
			f.Add(field, "%v is less than %s; make it longer", d, name)
		}
	}
	atLeast("AccessTokenTTL", c.AccessTokenTTL, time.Second, "a second")
	f.NotNegative("RefreshesPerMinute", int64(c.RefreshesPerMinute))
	f.NotNegative("RefreshGrace", int64(c.RefreshGrace))
	f.AddIf(c.AccessTokenTTL > 0 && c.RefreshGrace >= c.AccessTokenTTL && !c.InsecureLongRefreshGrace, "RefreshGrace",
		"%v is not shorter than AccessTokenTTL, so a stolen refresh token could be used unseen; shorten it, or set InsecureLongRefreshGrace", c.RefreshGrace)
	atLeast("RefreshTokenTTL", c.RefreshTokenTTL, c.AccessTokenTTL, "AccessTokenTTL")
	atLeast("MaxGrantAge", c.MaxGrantAge, c.AccessTokenTTL, "AccessTokenTTL")
}

// parsePublicURL parses the URL of an issuer or a resource.
func parsePublicURL(text string) (*url.URL, error) {
	u, err := url.Parse(text)
	switch {
	case text == "":
		return nil, errors.New("it is empty; set it to a URL such as https://shop.example")
	case address.HasPlaceholder(text) && !strings.Contains(text, "@"): // a password must not be quoted
		return nil, fmt.Errorf("%q has a wildcard or a placeholder; give one real URL", text)
	case err != nil || !isVisibleASCII(text) || u.Hostname() == "" || u.Scheme != "https" && u.Scheme != "http":
		return nil, fmt.Errorf("%q is not an absolute URL in ASCII; write it like https://shop.example", text)
	case u.User != nil:
		return nil, errors.New("it has a user name; remove it")
	case !hasPlainHost(u):
		return nil, fmt.Errorf("%q has no valid host and port; name one real host", text)
	case strings.ContainsAny(text, "?#"):
		return nil, fmt.Errorf("%q has a query or a fragment; remove it", text)
	case u.Scheme == "http" && !address.IsLoopback(u.Hostname()):
		return nil, fmt.Errorf("%q would carry tokens in the clear; use https, which only loopback can do without", text)
	}
	if err := route.Check(u.Path); err != nil {
		return nil, fmt.Errorf("%q: %w; choose a plain path", text, err)
	}
	return u, nil
}

// isVisibleASCII reports whether s is one or more characters from ! to ~.
func isVisibleASCII(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool { return r <= ' ' || r > '~' })
}
