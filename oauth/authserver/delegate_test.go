package authserver_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"slices"
	"testing"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"
	"github.com/golang-jwt/jwt/v5"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/reqctx"
)

func TestADelegatedTokenSaysWhoActsForWhom(t *testing.T) {
	const billing = "https://billing.internal"
	app := newSaaSApp(t, tenantURL("{tenant}"))
	app.add("acme", "alice")
	alice := app.As(t, "alice")
	access, _ := alice.SignIn("resource", tenantURL("acme"))
	cfg := oauth.Config{Resource: app.Config.Resource, Issuer: authkit.Issuer, Verifier: app.Server}
	cfg.Downstream = map[string]oauth.Target{
		"billing": {URL: "https://billing.internal", Scopes: []string{"read", "write"}, Delegator: app.Server},
	}
	auth, err := oauth.New(cfg)
	if err != nil {
		t.Fatal(err)
	}
	var token string
	r := httptest.NewRequestWithContext(t.Context(), http.MethodGet, tenantURL("acme"), nil)
	r.Header.Set("Authorization", "Bearer "+access)
	tenants, _ := reqctx.NewTenants(app.endpoint)
	testkit.Serve(testkit.Chain(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		source, err := oauth.TokenSource(r.Context(), "billing")
		if err != nil {
			t.Fatal(err)
		}
		got, err := source.Token()
		if err != nil {
			t.Fatal(err)
		}
		token = got.AccessToken
	}), tenants.Middleware, auth.Middleware), r).Want(t, http.StatusOK)

	// The service checks it with another library, and with oauth.
	ctx := oidc.ClientContext(t.Context(), alice.Client)
	verified, err := oidc.NewVerifier(authkit.Issuer, oidc.NewRemoteKeySet(ctx, authkit.Issuer+"/oauth/jwks"),
		&oidc.Config{ClientID: billing, SupportedSigningAlgs: []string{"ES256"}}).Verify(ctx, token)
	if err != nil {
		t.Fatal(err)
	}
	var claims struct {
		Tenant string
		Act    struct{ Sub string }
	}
	if err := verified.Claims(&claims); err != nil || claims.Tenant != "acme" || claims.Act.Sub != tenantURL("acme") || time.Until(verified.Expiry) > 5*time.Minute {
		t.Errorf("got %+v until %v, %v", claims, verified.Expiry, err)
	}
	service, err := oauth.New(oauth.Config{Resource: billing, Issuer: authkit.Issuer, HTTPClient: alice.Client})
	if err != nil {
		t.Fatal(err)
	}
	if who, err := service.Verify(ctx, token); err != nil || who.Subject != "alice" || who.ClientID != authkit.Public || !slices.Equal(who.Scopes, []string{"read"}) {
		t.Errorf("got %+v, %v", who, err)
	}
	if _, err := app.Verify(app.in(t, "acme"), token); !errors.Is(err, oauth.ErrInvalidToken) {
		t.Errorf("the endpoint takes the service's token: %v", err)
	}
}

func TestADelegatedTokenIsNeverWiderThanTheCallers(t *testing.T) {
	app := authkit.NewApp(t)
	ann := reqctx.Principal{Issuer: authkit.Issuer, Subject: "ann", ClientID: "desktop", Scopes: []string{"read"}, Expiry: time.Now().Add(time.Minute)}
	if token, err := app.Delegate(t.Context(), ann, "billing", nil); err != nil || token.Expiry.After(ann.Expiry) {
		t.Errorf("got %v, %v", token, err)
	}
	if _, err := app.Delegate(t.Context(), ann, "billing", []string{"write"}); !errors.Is(err, oauth.ErrConsentRequired) {
		t.Errorf("for a scope that she lacks: %v", err)
	}
	if _, err := app.Delegate(t.Context(), ann, "billing", []string{"wirte"}); !errors.Is(err, oauth.ErrExchangeRefused) {
		t.Errorf("for a scope that does not exist: %v", err)
	}
	if _, err := app.Delegate(t.Context(), ann, authkit.Resource+"/", nil); !errors.Is(err, oauth.ErrExchangeRefused) {
		t.Errorf("for the endpoint itself: %v", err)
	}
	ann.Issuer = "https://customer.example"
	if _, err := app.Delegate(t.Context(), ann, "billing", nil); !errors.Is(err, oauth.ErrExchangeRefused) {
		t.Errorf("for another issuer's ann: %v", err)
	}
}

func TestATenantsIssuerCannotNameOurUsersAtAService(t *testing.T) {
	app := newSaaSApp(t, tenantURL("{tenant}"))
	app.add("acme", "alice")
	app.tenants.Store("corp", reqctx.Tenant{Issuer: corp})
	alice := reqctx.Principal{Issuer: corp, Subject: "alice", ClientID: "robot", Scopes: []string{"write"}}
	token, err := app.Delegate(app.in(t, "corp"), alice, "billing", nil)
	if err != nil {
		t.Fatal(err)
	}
	claims := jwt.MapClaims{}
	if _, _, err := jwt.NewParser().ParseUnverified(token.AccessToken, claims); err != nil ||
		claims["sub"] != corp+"#alice" || claims["client_id"] != corp+"#robot" || claims["tenant"] != "corp" || claims["scope"] != nil {
		t.Errorf("got %v, %v", claims, err)
	}
	if _, err := app.Delegate(app.in(t, "acme"), alice, "billing", nil); !errors.Is(err, oauth.ErrExchangeRefused) {
		t.Errorf("at a tenant whose issuer it is not: %v", err)
	}
}
