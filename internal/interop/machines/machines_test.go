package machines_test

import (
	"bytes"
	"context"
	"encoding/json"
	"net/http"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/auth/extauth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"github.com/mcpmount/mcpmount/internal/interop/offline"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/reqctx"
)

func TestMain(m *testing.M) { offline.Main(m) }

const (
	idToken = "the ID token of 00u1"
	secret  = "s3cr3t+with/odd=chars%41:&more"
)

// startProvider runs a mock of an identity provider, which exchanges one ID token
// for an ID-JAG that says what the client asks for.
func startProvider(t *testing.T) authserver.IdentityProvider {
	mux, signer := http.NewServeMux(), authkit.NewSigner()
	issuer := testkit.Listen(t, mux)
	answer := func(w http.ResponseWriter, members map[string]any) {
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(members)
	}
	mux.HandleFunc("GET /.well-known/oauth-authorization-server", func(w http.ResponseWriter, _ *http.Request) {
		answer(w, map[string]any{
			"issuer": issuer, "authorization_endpoint": issuer + "/authorize", "token_endpoint": issuer + "/token",
			"response_types_supported": []string{"code"}, "code_challenge_methods_supported": []string{"S256"},
		})
	})
	mux.HandleFunc("POST /token", func(w http.ResponseWriter, r *http.Request) {
		if r.FormValue("subject_token") != idToken {
			http.Error(w, "unknown ID token", http.StatusBadRequest)
			return
		}
		answer(w, map[string]any{
			"issued_token_type": oauthex.TokenTypeIDJAG, "token_type": "N_A",
			"access_token": signer.IDJAG(issuer, authkit.Changes{
				"aud": r.FormValue("audience"), "resource": r.FormValue("resource"), "scope": r.FormValue("scope"), "client_id": "agent",
			}),
		})
	})
	return authserver.IdentityProvider{Issuer: issuer, Keys: signer.JWKS}
}

// A world is an app with the machines "robot", which has a secret, and "signer",
// which has a key, and with the client "agent", whose users a provider asserts.
type world struct {
	*authkit.App
	key      *authkit.Signer
	provider string
}

func start(t *testing.T) world {
	offline.Require(t)
	key, provider, scopes := authkit.NewSigner(), startProvider(t), []string{"read", "write"}
	return world{key: key, provider: provider.Issuer, App: authkit.Serve(t, func(c *authserver.Config) {
		c.Machines = []authserver.Machine{{ID: "robot", Secret: secret, Scopes: scopes}, {ID: "signer", Keys: key.JWKS, Scopes: scopes}}
		c.Clients = []authserver.Client{{ID: "agent", Secret: secret}}
		c.Enterprise = &authserver.Enterprise{
			Providers: func(context.Context, reqctx.Tenant) ([]authserver.IdentityProvider, error) {
				return []authserver.IdentityProvider{provider}, nil
			},
			Subject: func(_ context.Context, _ reqctx.Tenant, who authserver.AssertedUser) (string, error) {
				return map[string]string{"00u1": "alice"}[who.Subject], nil
			},
		}
	})}
}

func withSecret(id string) *oauthex.ClientCredentials {
	return &oauthex.ClientCredentials{ClientID: id, ClientSecretAuth: &oauthex.ClientSecretAuth{ClientSecret: secret}}
}

// wantAnswers calls the tools "read" and "write" with go-sdk's client.
func (w world) wantAnswers(t *testing.T, era string, handler auth.OAuthHandler, read, write string) {
	t.Helper()
	session := testkit.ConnectTo(t, &mcp.StreamableClientTransport{Endpoint: w.Config.Resource, OAuthHandler: handler}, era, nil)
	for _, call := range [][2]string{{"read", read}, {"write", write}} {
		if got := testkit.MustCall(t.Context(), t, session, call[0], nil); got != call[1] {
			t.Errorf("%s: got %q, want %q", call[0], got, call[1])
		}
	}
}

func TestGoSDKAsAMachine(t *testing.T) {
	testkit.Eras(t, func(t *testing.T, era string) {
		w := start(t)
		handler, err := extauth.NewClientCredentialsHandler(&extauth.ClientCredentialsHandlerConfig{Credentials: withSecret("robot")})
		if err != nil {
			t.Fatal(err)
		}
		w.wantAnswers(t, era, handler, " [read]", " [read write]")
	})
}

func TestGoSDKWithAnIDJAG(t *testing.T) {
	testkit.Eras(t, func(t *testing.T, era string) {
		w := start(t)
		handler, err := extauth.NewEnterpriseHandler(&extauth.EnterpriseHandlerConfig{
			IdPIssuerURL: w.provider, IdPCredentials: withSecret("agent"),
			MCPAuthServerURL: w.Config.Issuer, MCPResourceURI: w.Config.Resource, MCPCredentials: withSecret("agent"), MCPScopes: []string{"read", "write"},
			IDTokenFetcher: func(context.Context) (*oauth2.Token, error) {
				return new(oauth2.Token).WithExtra(map[string]any{"id_token": idToken}), nil
			},
		})
		if err != nil {
			t.Fatal(err)
		}
		w.wantAnswers(t, era, handler, "alice [read write]", "alice [read write]")
	})
}

// The client's token is spoilt after each call, so it must get a new one for the next.
func TestTypeScriptSDKWithNoBrowser(t *testing.T) {
	for _, c := range []struct{ version, way, client, want string }{
		{"1", "ClientCredentialsProvider", "robot", " [read write]\n [read write]\n"},
		{"1", "PrivateKeyJwtProvider", "signer", " [read write]\n [read write]\n"},
		{"2", "ClientCredentialsProvider", "robot", " [read]\n [read write]\n"},
		{"2", "PrivateKeyJwtProvider", "signer", " [read]\n [read write]\n"},
		{"2", "CrossAppAccessProvider", "agent", "alice [read]\nalice [read write]\n"},
	} {
		t.Run(c.version+"/"+c.way, func(t *testing.T) {
			w := start(t)
			settings, err := json.Marshal(map[string]any{
				"version": c.version, "way": c.way, "endpoint": w.Config.Resource, "provider": w.provider, "tools": []string{"read", "write"},
				"expectedIssuer": w.Config.Issuer, "clientId": c.client, "clientSecret": secret, "privateKey": string(w.key.PEM),
			})
			if err != nil {
				t.Fatal(err)
			}
			var stdout, stderr bytes.Buffer
			cmd := testkit.Node(t, "machines/testdata/client.mjs")
			cmd.Env, cmd.Stdin, cmd.Stdout, cmd.Stderr = []string{"HOME=" + t.TempDir()}, bytes.NewReader(settings), &stdout, &stderr
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			defer time.AfterFunc(2*time.Minute, func() { _ = cmd.Process.Kill() }).Stop()
			if err := cmd.Wait(); err != nil || stdout.String() != c.want {
				t.Errorf("got %q, %v\nwant %q\n%s", &stdout, err, c.want, &stderr)
			}
		})
	}
}
