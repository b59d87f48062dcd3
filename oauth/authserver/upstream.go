package authserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"time"

	"golang.org/x/oauth2"

	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
)

const (
	signInsPerMinute = 60 // for one address, not counting those that succeed
	maxSignIns       = 10_000
	upstreamTimeout  = 10 * time.Second
	maxUpstreamReply = 1 << 20
)

// An Identity is what a sign-in provider said of a user.
type Identity struct {
	// Subject is the provider's id for the user, and the subject of their tokens here.
	Subject string `json:"subject"`
	// Email is empty unless the provider says that it has verified it.
	Email string `json:"email,omitempty"`
	// Claims is a JSON object. With an [OIDCLogin] it has the claims of the ID
	// token, over those of the provider's UserInfo endpoint.
	Claims json.RawMessage `json:"claims,omitzero"`
}

// A provider is the part of a sign-in that differs between OpenID Connect and plain OAuth 2.
type provider interface {
	// endpoint returns the provider's URLs, and how this server authenticates there.
	endpoint(ctx context.Context) (oauth2.Endpoint, error)
	// authOptions returns what to add to the authorization request.
	authOptions(nonce string) []oauth2.AuthCodeOption
	// identify says whom the provider has issued tokens for.
	identify(ctx context.Context, tokens *oauth2.Token, nonce string) (Identity, error)
}

// An upstream is a login at a provider, by the authorization-code flow with PKCE.
type upstream struct {
	provider provider
	host     string        // the provider's, for the consent page and the log
	issuer   string        // what the provider sends as iss, or empty if that is not known
	oauth    oauth2.Config // without the Endpoint and the RedirectURL
	client   *http.Client
	userHook func(context.Context, Identity) (User, error)

	server   *Server
	calls    *callLimit
	signIns  table[signIn]
	underWay *census
	throttle *throttle
}

// A signIn is an approved request whose user is signing in at the provider. Its id is the OAuth state.
type signIn struct {
	Request authorization `json:"request"`
	Browser digest        `json:"browser"`
}

// bind checks the settings that every provider has, and fills in the rest of u.
func (u *upstream) bind(s *Server, f *faults.List) login {
	f.AddIf(u.oauth.ClientID == "", "Login.ClientID", "it is empty; register %s at the provider, and set the id that it gives", s.url(callbackPath))
	f.AddIf(u.userHook == nil, "Login.User", "it is nil; say who is welcome, and which scopes and roles they may hold")
	u.server, u.oauth.Scopes = s, slices.Clone(u.oauth.Scopes)
	// A step of a sign-in takes several requests, and a Transport may ignore their deadlines.
	u.calls = s.cfg.newCallLimit(u.host, 3*u.client.Timeout, "three times Login.HTTPClient.Timeout")
	u.signIns = newTable[signIn](s, "sign-in")
	u.underWay = newCensus(u.signIns, maxSignIns, &s.cfg)
	u.throttle = newThrottle(signInsPerMinute, time.Minute)
	return u
}

// providerClient returns a copy of client that bounds the time and the size of each answer.
func providerClient(client *http.Client) *http.Client {
	bounded := *cmp.Or(client, http.DefaultClient)
	if bounded.Timeout <= 0 {
		bounded.Timeout = upstreamTimeout
	}
	bounded.Transport = providerTransport{cmp.Or(bounded.Transport, http.DefaultTransport)}
	return &bounded
}

// authStyle says where the provider gets this server's secret. With no AuthStyle,
// x/oauth2 tries both places and so sends a code twice, which makes providers revoke it.
func authStyle(inBody bool) oauth2.AuthStyle {
	if inBody {
		return oauth2.AuthStyleInParams
	}
	return oauth2.AuthStyleInHeader
}

func (u *upstream) user(ctx context.Context, who Identity) (User, error) {
	who.Claims = slices.Clone(who.Claims)
	return u.userHook(ctx, who)
}

func (u *upstream) askConsent(w http.ResponseWriter, r *http.Request, c *client, a *authorization) error {
	page := u.server.consentFor(r.Context(), c, a)
	page.Provider = u.host
	return u.server.showConsent(w, r, page, &ticket{Request: *a})
}

func (u *upstream) afterConsent(w http.ResponseWriter, r *http.Request, t *ticket) error {
	state := rand.Text()
	if location, err := u.start(r, t, state); err != nil {
		u.server.redirectError(w, r, &t.Request, err)
	} else {
		u.rememberRequest(w, state, &t.Request)
		seeOther(w, location)
	}
	return nil
}

// start records a consent, and returns the provider's URL for the sign-in.
func (u *upstream) start(r *http.Request, t *ticket, state string) (string, error) {
	ctx := r.Context()
	from, err := u.server.addressKey(r)
	if err != nil {
		return "", err
	}
	if wait := u.throttle.chargeFor(from, state); wait > 0 {
		return "", tooMany("Too many sign-ins have started from this address. Try again later.", wait).
			becausef("%v has %d unfinished in a minute; behind a proxy, set Config.ClientAddr", from.from, signInsPerMinute)
	}
	cfg, err := call(ctx, u.calls, u.config)
	if err == nil {
		err = u.addSignIn(ctx, state, t)
	}
	if err != nil {
		u.throttle.refund(state)
		return "", err
	}
	verifier, nonce := u.secrets(r, state)
	return cfg.AuthCodeURL(state, append(u.provider.authOptions(nonce), oauth2.S256ChallengeOption(verifier))...), nil
}

func (u *upstream) addSignIn(ctx context.Context, state string, t *ticket) error {
	if room, err := u.underWay.reserve(ctx); err != nil {
		return err
	} else if !room {
		return unavailable("Too many sign-ins are under way. Try again later.")
	}
	err := u.signIns.put(ctx, &row[signIn]{id: state, expires: time.Now().Add(consentTTL), data: signIn{t.Request, t.Browser}})
	if err != nil {
		u.underWay.release()
	}
	return err
}

func (u *upstream) config(ctx context.Context) (cfg oauth2.Config, err error) {
	cfg = u.oauth
	cfg.RedirectURL = u.server.url(callbackPath)
	cfg.Endpoint, err = u.provider.endpoint(ctx)
	return cfg, err
}

// secrets derives a sign-in's PKCE verifier and nonce from the browser's
// cookie, so that the store holds neither.
func (u *upstream) secrets(r *http.Request, state string) (verifier, nonce string) {
	browser := []byte(u.server.browserID(r))
	return mac(browser, "verifier "+state), mac(browser, "nonce "+state)
}

// callback is where the provider sends the browser back to.
func (u *upstream) callback(w http.ResponseWriter, r *http.Request) error {
	params := r.URL.Query()
	state := params.Get("state")
	a, err := u.consumeSignIn(r, state)
	if errors.Is(err, ErrNotFound) || errors.Is(err, ErrConflict) {
		return u.expired(w, r, state)
	} else if err != nil {
		return err
	}
	u.forgetRequest(w, r, state)
	u.underWay.release()
	verifier, nonce := u.secrets(r, state)
	who, err := call(r.Context(), u.calls, func(ctx context.Context) (Identity, error) { return u.redeem(ctx, params, verifier, nonce) })
	if err != nil {
		u.server.redirectError(w, r, a, err)
		return nil
	}
	u.throttle.refund(state)
	u.server.sendCode(w, r, a, who)
	return nil
}

// consumeSignIn returns the request that state names, and makes that state unusable.
func (u *upstream) consumeSignIn(r *http.Request, state string) (*authorization, error) {
	in, err := u.signIns.get(r.Context(), state)
	if err != nil {
		return nil, err
	}
	noteAuthorization(r.Context(), &in.data.Request)
	// Otherwise an attacker could consent to their own client, and send someone
	// else the provider's URL.
	if !in.data.Browser.matches(u.server.browserID(r)) {
		return nil, startAgain("This sign-in was started in another browser, or cookies are blocked.")
	}
	in.expires = time.Unix(0, 0) // of two concurrent writes one fails, while two deletes would both succeed
	return &in.data.Request, u.signIns.put(r.Context(), in)
}

// redeem exchanges the code in the provider's answer, and returns the user.
func (u *upstream) redeem(ctx context.Context, answer url.Values, verifier, nonce string) (Identity, error) {
	switch problem := answer.Get("error"); {
	case u.issuer != "" && answer.Has("iss") && answer.Get("iss") != u.issuer: // RFC 9207, 2.4
		return Identity{}, denied("The answer did not come from the sign-in provider.").
			becausef("its iss is %q, and the Login's issuer is %q", message.Clip(answer.Get("iss")), u.issuer)
	case problem == "access_denied":
		return Identity{}, denied("The user did not sign in.")
	case problem != "":
		return Identity{}, fmt.Errorf("%s answered %q%s", u.host, message.Clip(problem), u.advice(problem))
	}
	ctx = context.WithValue(ctx, oauth2.HTTPClient, u.client) // go-oidc reads this key too
	cfg, err := u.config(ctx)
	if err != nil {
		return Identity{}, err
	}
	tokens, err := cfg.Exchange(ctx, answer.Get("code"), oauth2.VerifierOption(verifier))
	if refused, ok := errors.AsType[*oauth2.RetrieveError](err); ok { // its text can quote the code
		return Identity{}, fmt.Errorf("%s refused the code with status %d and %q%s",
			u.host, refused.Response.StatusCode, message.Clip(refused.ErrorCode), u.advice(refused.ErrorCode))
	} else if err != nil {
		return Identity{}, fmt.Errorf("redeeming a code at %s: %w", u.host, err)
	}
	tokens.TokenType = "Bearer" // x/oauth2 would send the provider's own word, such as "user", as the scheme
	return u.provider.identify(ctx, tokens, nonce)
}

// advice returns what to add to the log for a provider's error code, or "". The
// first code of each pair is GitHub's.
func (u *upstream) advice(code string) string {
	switch code {
	case "incorrect_client_credentials", "invalid_client":
		return "; check Login.ClientID and Login.ClientSecret"
	case "redirect_uri_mismatch", "invalid_redirect_uri":
		return "; the callback URL at the provider must be " + u.server.url(callbackPath)
	}
	return ""
}

// providerTransport limits the size of an answer, since go-oidc reads a body of any
// size. It also asks for JSON, which x/oauth2 does not, and GitHub sends only if asked.
type providerTransport struct{ next http.RoundTripper }

func (t providerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.Header.Get("Accept") == "" && r.Method == http.MethodPost {
		r = r.Clone(r.Context())
		r.Header.Set("Accept", "application/json")
	}
	resp, err := t.next.RoundTrip(r)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxUpstreamReply)
	}
	return resp, err
}
