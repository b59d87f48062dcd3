package authserver_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"

	"github.com/go-json-experiment/json"

	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/reqctx"
)

// printCaller sends a form to the token endpoint of cfg's server, and prints whom the token stands for.
func printCaller(cfg authserver.Config, form url.Values) {
	router := http.NewServeMux()
	issuer, err := authserver.New(cfg)
	if err == nil {
		err = issuer.Mount(router)
	}
	if err != nil {
		log.Fatal(err)
	}
	w := httptest.NewRecorder()
	router.ServeHTTP(w, httptest.NewRequest(http.MethodPost, "/oauth/token", strings.NewReader(form.Encode())))
	var answer struct {
		Token string `json:"access_token"`
	}
	_ = json.Unmarshal(w.Body.Bytes(), &answer)
	who, err := issuer.Verify(context.Background(), answer.Token)
	if err != nil {
		log.Fatal(w.Body, err)
	}
	fmt.Printf("user %q, client %q, scopes %v, roles %v\n", who.Subject, who.ClientID, who.Scopes, who.Roles)
}

func ExampleMachine() {
	cfg := authkit.Config("https://shop.example", new(authkit.Users)) // the app's usual Config
	secret := "from the app's secrets, and random"

	cfg.Machines = []authserver.Machine{
		{ID: "robot", Secret: secret, Scopes: []string{"read"}, Roles: []string{"staff"}},
	}

	printCaller(cfg, url.Values{"grant_type": {"client_credentials"}, "client_id": {"robot"}, "client_secret": {secret}})
	// Output: user "", client "robot", scopes [read], roles [staff]
}

// A machine that signs with a private key shares no secret with the server.
func ExampleMachine_privateKey() {
	cfg := authkit.Config("https://shop.example", new(authkit.Users)) // the app's usual Config
	nightly := authkit.NewSigner()
	publicKey := nightly.JWKS

	cfg.Machines = []authserver.Machine{
		{ID: "nightly", Keys: publicKey, Scopes: []string{"read"}}, // PEM, a JWK or a JWK set
		{ID: "partner", JWKSURL: "https://partner.example/jwks.json", Scopes: []string{"read"}},
	}

	printCaller(cfg, url.Values{
		"grant_type":            {"client_credentials"},
		"client_assertion_type": {"urn:ietf:params:oauth:client-assertion-type:jwt-bearer"},
		"client_assertion":      {nightly.ClientAssertion("nightly", nil)},
	})
	// Output: user "", client "nightly", scopes [read], roles []
}

func ExampleEnterprise() {
	cfg := authkit.Config("https://shop.example", new(authkit.Users)) // the app's usual Config
	provider := authkit.NewSigner()
	// These stand for the app's tables. With no tenants, the tenant's name is empty.
	type link struct{ tenant, issuer, subject string }
	providers := map[string][]authserver.IdentityProvider{"": {{Issuer: "https://login.corp.example", Keys: provider.JWKS}}}
	accounts := map[link]string{{"", "https://login.corp.example", "00u1"}: "alice"}

	cfg.Enterprise = &authserver.Enterprise{
		Providers: func(_ context.Context, tenant reqctx.Tenant) ([]authserver.IdentityProvider, error) {
			return providers[tenant.Name], nil // such as {Issuer: "https://login.corp.example"}
		},
		Subject: func(_ context.Context, tenant reqctx.Tenant, who authserver.AssertedUser) (string, error) {
			if user, ok := accounts[link{tenant.Name, who.Issuer, who.Subject}]; ok {
				return user, nil
			}
			return "", authserver.ErrNoAccess
		},
	}

	printCaller(cfg, url.Values{
		"grant_type": {"urn:ietf:params:oauth:grant-type:jwt-bearer"},
		"client_id":  {"desktop"},
		"assertion":  {provider.IDJAG("https://login.corp.example", nil)},
	})
	// Output: user "alice", client "desktop", scopes [read], roles [admin]
}
