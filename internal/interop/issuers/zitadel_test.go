package issuers_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/zitadel/oidc/v3/example/server/exampleop"
	"github.com/zitadel/oidc/v3/example/server/storage"
	"github.com/zitadel/oidc/v3/pkg/client/rs"
	"github.com/zitadel/oidc/v3/pkg/oidc"
	"github.com/zitadel/oidc/v3/pkg/op"
	"golang.org/x/oauth2"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/oauth"
)

// The clients of Zitadel's example provider. Each has the secret zitadelSecret,
// whose characters must be escaped for HTTP Basic authentication.
const (
	desktopClient = "desktop"
	serverClient  = "mcp-server"
	billingClient = "billing"
	zitadelSecret = "s3cret +/:%"
)

// Its two users. It exchanges the tokens of the first alone.
const (
	zitadelAdmin = "test-user@127.0.0.1"
	zitadelGuest = "test-user2"
)

// A zitadel is the example OpenID provider of Zitadel's library.
type zitadel struct {
	issuer    string
	exchanges atomic.Int64
}

// jwtStorage gives the desktop client JWTs, as the recipe for Zitadel asks. The
// example has no setting for that.
type jwtStorage struct{ *storage.Storage }

type jwtClient struct{ op.Client }

func (jwtClient) AccessTokenType() op.AccessTokenType { return op.AccessTokenTypeJWT }

func (s jwtStorage) GetClientByClientID(ctx context.Context, id string) (op.Client, error) {
	client, err := s.Storage.GetClientByClientID(ctx, id)
	if err == nil && id == desktopClient {
		client = jwtClient{client}
	}
	return client, err
}

func startZitadel(t *testing.T, callback string) *zitadel {
	mux := http.NewServeMux()
	z := &zitadel{issuer: testkit.Listen(t, mux)}
	registered := make(map[string]*storage.Client)
	for _, id := range []string{desktopClient, serverClient, billingClient} {
		registered[id] = storage.WebClient(id, zitadelSecret, callback)
	}
	provider := exampleop.SetupServer(z.issuer, jwtStorage{storage.NewStorageWithClients(storage.NewUserStore(z.issuer), registered)}, nil, false)
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if r.PostFormValue("grant_type") == string(oidc.GrantTypeTokenExchange) {
			z.exchanges.Add(1)
		}
		provider.ServeHTTP(w, r)
	})
	return z
}

// signIn goes through the provider's login page, and returns the desktop client's token.
func (z *zitadel) signIn(t *testing.T, callback, user string) string {
	t.Helper()
	client := oauth2.Config{
		ClientID: desktopClient, ClientSecret: zitadelSecret, RedirectURL: callback, Scopes: []string{"openid"},
		Endpoint: oauth2.Endpoint{AuthURL: z.issuer + "/auth", TokenURL: z.issuer + "/oauth/token", AuthStyle: oauth2.AuthStyleInHeader},
	}
	endsAt := func(res *http.Response, err error) url.Values {
		t.Helper()
		check(t, err)
		defer res.Body.Close()
		return res.Request.URL.Query()
	}
	verifier := oauth2.GenerateVerifier()
	page := endsAt(http.Get(client.AuthCodeURL("state", oauth2.S256ChallengeOption(verifier)))) //nolint:bodyclose // endsAt closes it
	form := url.Values{"id": {page.Get("authRequestID")}, "username": {user}, "password": {"verysecure"}}
	back := endsAt(http.PostForm(z.issuer+"/login/username", form)) //nolint:bodyclose // endsAt closes it
	token, err := client.Exchange(t.Context(), back.Get("code"), oauth2.VerifierOption(verifier))
	check(t, err)
	return token.AccessToken
}

// startBilling serves an API that asks the provider about each token, with
// Zitadel's own client, and answers with what it was told.
func (z *zitadel) startBilling(t *testing.T) string {
	server, err := rs.NewResourceServerClientCredentials(t.Context(), z.issuer, billingClient, zitadelSecret)
	check(t, err)
	return testkit.Listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		token, err := rs.Introspect[*oidc.IntrospectionResponse](r.Context(), server, strings.TrimPrefix(r.Header.Get("Authorization"), "Bearer "))
		if err != nil || !token.Active {
			http.Error(w, fmt.Sprint("not for this API: ", err), http.StatusUnauthorized)
			return
		}
		fmt.Fprintf(w, "user %s, client %s, scope %s", token.Subject, token.ClientID, token.Scope)
	}))
}

// fetch returns the status and the text of a page.
func fetch(client *http.Client, url string) (string, error) {
	res, err := client.Get(url)
	if err != nil {
		return "", err
	}
	defer res.Body.Close()
	text, err := io.ReadAll(res.Body)
	return fmt.Sprint(res.StatusCode, " ", string(text)), err
}

func TestAToolExchangesItsCallersTokenAtZitadel(t *testing.T) {
	app := newApp(t)
	callback := app.base + "/callback"
	z := startZitadel(t, callback)
	billing := z.startBilling(t)

	target := func(audience, secret string) oauth.Target {
		return oauth.Target{URL: billing, Audience: audience, Scopes: []string{"openid", "invoices:read"}, ClientID: serverClient, ClientSecret: secret}
	}
	targets := map[string]oauth.Target{
		"billing":        target(billingClient, zitadelSecret),
		"wrong_audience": target("shipping", zitadelSecret),
		"wrong_secret":   target(billingClient, "out of date"),
	}
	server, failures := testkit.NewServer(), make(chan error, 10)
	for name := range targets {
		testkit.AddTool(server, name, func(ctx context.Context, _ *mcp.CallToolRequest) (string, error) {
			client, err := oauth.Client(ctx, name)
			if err != nil {
				return "", err
			}
			text, err := fetch(client, billing)
			if err != nil {
				failures <- err
			}
			return text, err
		})
	}
	logger, logged := testkit.Log()
	endpoint, err := handlers.NewEndpoint(gosdk.Handler(server, nil), handlers.EndpointConfig{
		URL: app.endpoint, Logger: logger,
		OAuth: &oauth.Config{
			Issuer: z.issuer, Downstream: targets,
			JWT: []oauth.JWT{{Audiences: []string{desktopClient}, AllowedClients: []string{desktopClient}, AccessTokenClaim: "jti"}},
		},
	})
	check(t, err)
	t.Cleanup(func() { _ = endpoint.Shutdown(context.Background()) })
	check(t, endpoint.Mount(app.mux))

	as := func(token string) *http.Client { return testkit.Sending(nil, "Authorization", "Bearer "+token) }
	wantFailure := func(t *testing.T, era, token, tool string, want error, cause string) {
		t.Helper()
		before := len(logged.String())
		result, err := testkit.Connect(t, app.endpoint, era, as(token), nil).CallTool(t.Context(), &mcp.CallToolParams{Name: tool})
		check(t, err)
		if !result.IsError || len(failures) != 1 {
			t.Fatalf("%s answered %q", tool, testkit.Text(result))
		}
		if err := <-failures; !errors.Is(err, want) || strings.Contains(testkit.Text(result), cause) {
			t.Errorf("%s failed with %q, want %q without its cause", tool, testkit.Text(result), want)
		}
		if log := logged.String()[before:]; !strings.Contains(log, cause) || strings.Contains(log, token) {
			t.Errorf("the log should have %q and no token:\n%s", cause, log)
		}
	}

	testkit.Eras(t, func(t *testing.T, era string) {
		// The example answers a user whom it turns down with 500, as if it had failed.
		wantFailure(t, era, z.signIn(t, callback, zitadelGuest), "billing", oauth.ErrIssuerUnavailable, "impersonation permission")

		token, before := z.signIn(t, callback, zitadelAdmin), z.exchanges.Load()
		if got, err := fetch(as(token), billing); !strings.HasPrefix(got, "401 ") {
			t.Errorf("the API answered the caller's own token with %q, %v", got, err)
		}
		session := testkit.Connect(t, app.endpoint, era, as(token), nil)
		for range 3 {
			if got, want := testkit.MustCall(t.Context(), t, session, "billing", nil), "200 user id1, client mcp-server, scope openid invoices:read"; got != want {
				t.Errorf("got %q, want %q", got, want)
			}
		}
		if n := z.exchanges.Load() - before; n != 1 {
			t.Errorf("three calls took %d exchanges, want one", n)
		}
		if got := testkit.MustCall(t.Context(), t, session, "wrong_audience", nil); !strings.HasPrefix(got, "401 ") {
			t.Errorf("the API answered another API's token with %q", got)
		}
		wantFailure(t, era, token, "wrong_secret", oauth.ErrExchangeRefused, "invalid_client")
	})
}
