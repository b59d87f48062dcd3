//go:build unix

package authserver_test

import (
	"encoding/json"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/mcpmount/mcpmount/internal/interop/release"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/oauth/authserver/sqlstore"
)

func mustRun(t *testing.T, dir string, cmd *exec.Cmd) {
	t.Helper()
	cmd.Dir = dir
	if out, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%s: %v\n%s", cmd, err, out)
	}
}

func TestWhatEachReleaseStoredStillWorks(t *testing.T) { release.Each(t, upgradeFrom) }

func upgradeFrom(t *testing.T, source string) {
	pkg := filepath.Join(source, "internal", "interop", "released")
	if err := os.CopyFS(pkg, os.DirFS("testdata/released")); err != nil {
		t.Fatal(err)
	}
	writer, shop := filepath.Join(source, "writer"), filepath.Join(source, "shop")
	mustRun(t, pkg, exec.Command("go", "test", "-vet=off", "-c", "-o", writer))
	mustRun(t, source, exec.Command("go", "build", "-o", shop, "./examples/chi-shop"))

	t.Run("SQLite", func(t *testing.T) { goOnFrom(t, writer, "sqlite3", "file:"+filepath.Join(t.TempDir(), "app.db")) })
	t.Run("PostgreSQL", func(t *testing.T) { goOnFrom(t, writer, "pgx", startPostgres(t)) })
	t.Run("chi-shop", func(t *testing.T) { upgradeShop(t, shop) })
}

// goOnFrom has the release fill a database, and then uses all that its clients held.
func goOnFrom(t *testing.T, writer, driver, source string) {
	file, write := filepath.Join(t.TempDir(), "held.json"), exec.Command(writer)
	write.Env = append(os.Environ(), "DRIVER="+driver, "SOURCE="+source, "HELD="+file)
	mustRun(t, "", write)
	var held map[string]string
	text, readErr := os.ReadFile(file)
	store, openErr := sqlstore.Open(t.Context(), connect(t, driver, source))
	if err := errors.Join(readErr, openErr, json.Unmarshal(text, &held)); err != nil {
		t.Fatal(err)
	}
	upgraded := func(c *authserver.Config) {
		c.Store, c.Keys, c.StoreTimeout = store, [][]byte{[]byte(held["key"])}, time.Minute
	}
	app := authkit.NewApp(t, upgraded)
	client := app.As(t, "")

	if p, err := app.Verify(t.Context(), held["access"]); err != nil || p.Subject != "alice" || !p.HasScope("write") {
		t.Errorf("the access token: %+v, %v", p, err)
	}
	if grants, err := app.Grants(t.Context(), "alice"); err != nil || len(grants) != 2 || grants[1].ClientName != "手帳" || len(grants[1].Scopes) != 2 {
		t.Errorf("the grants: %+v, %v", grants, err)
	}

	// A code, and a consent page that was open during the upgrade.
	form := authkit.Params("ticket", held["ticket"], "decision", "allow")
	for _, code := range []string{held["code"], client.Post("/oauth/consent", form, "Cookie", held["cookies"]).Sent.Get("code")} {
		client.Redeem(code, "code_verifier", "-").Want(t, http.StatusBadRequest, "invalid_request")
		_, refresh := client.Tokens(client.Redeem(code))
		client.Tokens(client.Refresh(refresh))
	}
	if _, refresh := app.As(t, "alice").SignIn("client_id", held["unused client"]); refresh != "" {
		t.Error("a client that registered without the refresh grant got a refresh token")
	}

	// The record does not say whether this client had a secret, so it waits for
	// the client to be known again. A loopback document is never fetched.
	client.Refresh(held["URL refresh"], "client_id", held["URL client"]).Want(t, http.StatusServiceUnavailable, "temporarily_unavailable")
	listed := authkit.NewApp(t, upgraded, func(c *authserver.Config) {
		c.Clients = []authserver.Client{{ID: held["URL client"], RedirectURIs: []string{authkit.Callback}}}
	}).As(t, "")
	listed.Tokens(listed.Refresh(held["URL refresh"], "client_id", held["URL client"]))

	own := []string{"client_id", held["client"], "client_secret", held["secret"], "scope", "read write"}
	client.Refresh(held["refresh"], "client_id", held["client"]).Want(t, http.StatusUnauthorized, "invalid_client")
	if _, next := client.Tokens(client.Refresh(held["previous"], own...)); next != held["refresh"] {
		t.Error("a retry did not get the token that the release gave")
	}
	access, _ := client.Tokens(client.Refresh(held["refresh"], own...))
	client.Refresh(held["older"], own...).Want(t, http.StatusBadRequest, "invalid_grant")
	if _, err := app.Verify(t.Context(), access); !errors.Is(err, oauth.ErrInvalidToken) {
		t.Errorf("after a replay of the release's token: %v", err)
	}
}

// upgradeShop signs in to the released shop, and goes on with today's on the same file.
func upgradeShop(t *testing.T, released string) {
	addr := testkit.FreeAddr(t)
	args := []string{"-addr", addr, "-db", filepath.Join(t.TempDir(), "shop.db")}
	today := testkit.Build(t, "./examples/chi-shop")

	old := testkit.Start(t, exec.Command(released, args...), addr)
	clerk := authkit.NewAgent(t, nil, "http://"+addr, "")
	clerk.Client.Transport = &http.Transport{DisableKeepAlives: true}
	clerk.Post("/login", authkit.Params("username", "clerk", "password", "demo"))
	id := clerk.Register(`{"client_name":"Notes","token_endpoint_auth_method":"none","redirect_uris":["` + authkit.Callback + `"]}`).JSON.ClientID
	own := []string{"client_id", id, "scope", "shop:read"}
	access, refresh := clerk.SignIn(own...)
	old.Kill()

	testkit.Start(t, exec.Command(today, args...), addr)
	refreshed, _ := clerk.Tokens(clerk.Refresh(refresh, own...))
	anew, _ := clerk.SignIn(own...) // with the old login and the old registration
	for _, token := range []string{access, refreshed, anew} {
		clerk.Do(http.MethodPost, "/mcp", testkit.Initialize, "Authorization", "Bearer "+token,
			"Content-Type", "application/json", "Accept", "application/json, text/event-stream").Want(t, http.StatusOK, "")
	}
}
