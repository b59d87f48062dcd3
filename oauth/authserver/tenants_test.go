package authserver_test

import (
	"context"
	"errors"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/reqctx"
)

func tenantURL(name string) string { return authkit.Issuer + "/t/" + name + "/mcp" }

// A saasApp has the tenants in its map, each with one member in Values.
type saasApp struct {
	*authkit.App
	tenants  sync.Map
	endpoint reqctx.TenantsConfig
}

func newSaaSApp(t *testing.T, resource string) *saasApp {
	app := new(saasApp)
	app.endpoint = reqctx.TenantsConfig{
		URL: resource,
		Lookup: func(_ context.Context, name string) (reqctx.Tenant, error) {
			if name == "down" {
				return reqctx.Tenant{}, errors.New("the database is down")
			}
			found, _ := app.tenants.Load(name)
			if tenant, ok := found.(reqctx.Tenant); ok {
				return tenant, nil
			}
			return reqctx.Tenant{}, reqctx.ErrNoTenant
		},
		Member: func(_ context.Context, who reqctx.Principal, t reqctx.Tenant) (bool, error) {
			return who.Issuer == authkit.Issuer && who.Subject == t.Values["member"], nil
		},
	}
	app.App = authkit.NewApp(t, func(c *authserver.Config) {
		login, _ := c.Login.(authserver.AppLogin)
		login.User = func(ctx context.Context, _ string) (authserver.User, error) {
			tenant, _ := reqctx.TenantFrom(ctx)
			return authserver.User{Scopes: []string{"read", "write"}, Roles: []string{"staff of " + tenant.Name}}, nil
		}
		c.Resource, c.Tenants, c.Login = resource, &app.endpoint, login
	})
	return app
}

func (app *saasApp) add(name, member string) {
	app.tenants.Store(name, reqctx.Tenant{DisplayName: "<" + name + " Inc.>", Values: map[string]string{"member": member}})
}

// in returns the context of a request to a tenant's endpoint.
func (app *saasApp) in(t *testing.T, name string) context.Context {
	t.Helper()
	tenants, err := reqctx.NewTenants(app.endpoint)
	if err != nil {
		t.Fatal(err)
	}
	ctx, err := tenants.Context(t.Context(), name)
	if err != nil {
		t.Fatal(err)
	}
	return ctx
}

func TestTokensForTenantsMadeAtRunTime(t *testing.T) {
	for template, acme := range map[string]string{tenantURL("{tenant}"): tenantURL("acme") + "/", "https://{tenant}.shop.example/mcp": "https://ACME.shop.example"} {
		app := newSaaSApp(t, template)
		app.add("acme", "alice")
		app.add("globex", "alice")
		alice := app.As(t, "alice")
		if page := alice.Authorize("resource", acme); !strings.Contains(page.Body, "&lt;acme Inc.&gt;") {
			t.Errorf("the consent page does not name the tenant: %s", page.Body)
		}
		access, refresh := alice.SignIn("resource", acme)
		if who, err := app.Verify(app.in(t, "acme"), access); err != nil || !who.HasRole("staff of acme") {
			t.Errorf("got %v, %v", who, err)
		}
		if _, err := app.Verify(app.in(t, "globex"), access); !errors.Is(err, oauth.ErrInvalidToken) {
			t.Errorf("at another tenant: %v", err)
		}
		if _, err := app.Verify(t.Context(), access); err == nil {
			t.Error("the token is accepted with no tenant")
		}
		alice.Refresh(refresh, "resource", strings.Replace(template, "{tenant}", "globex", 1)).Want(t, http.StatusBadRequest, "invalid_target")
		if metadata := alice.Get("/.well-known/oauth-authorization-server").Body; strings.Contains(metadata, "protected_resources") {
			t.Errorf("the metadata lists resources: %s", metadata)
		}
	}
}

func TestNoTokenThatATenantWouldRefuse(t *testing.T) {
	app := newSaaSApp(t, tenantURL("{tenant}"))
	app.add("acme", "bob")
	app.tenants.Store("sso", reqctx.Tenant{Issuer: "https://login.example", Values: map[string]string{"member": "alice"}})
	for resource, want := range map[string]string{
		tenantURL("acme"): "does not belong to acme", tenantURL("nobody"): "no such tenant", tenantURL("sso"): "a sign-in of its own", tenantURL("down"): "",
		tenantURL("ACME"): "no tokens for that resource", tenantURL("{tenant}"): "no tokens for that resource", "-": "several tenants",
	} {
		got := app.As(t, "alice").Authorize("resource", resource)
		if strings.Contains(got.Body, `value="allow"`) || got.Sent.Has("code") || !strings.Contains(got.Sent.Get("error_description")+got.Body, want) {
			t.Errorf("%s: got %d %v %s", resource, got.Status, got.Sent, got.Body)
		}
	}
}

func TestAGrantEndsWithItsTenantOrItsMember(t *testing.T) {
	for _, change := range []func(*saasApp){func(app *saasApp) { app.add("acme", "bob") }, func(app *saasApp) { app.tenants.Delete("acme") }} {
		synctest.Test(t, func(t *testing.T) {
			app := newSaaSApp(t, tenantURL("{tenant}"))
			app.add("acme", "alice")
			alice := app.As(t, "alice")
			_, refresh := alice.SignIn("resource", tenantURL("acme"))
			_, refresh = alice.Tokens(alice.Refresh(refresh))
			change(app)
			app.Tenants().Invalidate("acme")
			alice.Refresh(refresh).Want(t, http.StatusBadRequest, "invalid_grant")
		})
	}
}
