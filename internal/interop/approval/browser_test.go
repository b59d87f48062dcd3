package approval_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/mcp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/internal/interop/browser"
	"github.com/mcpmount/mcpmount/internal/interop/offline"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/approvalkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/oauth/authserver/sqlstore"
	"github.com/mcpmount/mcpmount/reqctx"

	_ "github.com/ncruces/go-sqlite3/driver"
)

// signIn starts an app whose authorization server and Gate share an SQLite store, and
// returns go-sdk's client, which alice has connected.
func signIn(t *testing.T) *mcp.ClientSession {
	db := must(sql.Open("sqlite3", "file:"+filepath.Join(t.TempDir(), "app.db")))
	t.Cleanup(func() { _ = db.Close() })
	store, front := must(sqlstore.Open(t.Context(), db)), http.NewServeMux()
	base := testkit.Listen(t, front)
	app := authkit.NewAppAt(t, base, func(c *authserver.Config) { c.Store, c.Keys = store, [][]byte{authserver.GenerateKey()} })

	cfg := approvalkit.Config(base, "refund")
	session := cfg.User
	cfg.Store, cfg.User = store, func(r *http.Request, tenant string) (approval.User, error) {
		user, err := session(r, tenant)
		user.Issuer = base
		return user, err
	}
	cfg.ClientName = func(ctx context.Context, who reqctx.Principal) string {
		return must(app.Grants(ctx, who.Subject))[0].ClientName
	}
	gate := must(approval.New(cfg))
	endpoint := must(handlers.NewEndpoint(refunds(), handlers.EndpointConfig{
		URL: base + "/mcp", OAuth: &oauth.Config{Issuer: base, Verifier: app.Server},
		Inner: []testkit.Middleware{gate.Middleware}, Logger: testkit.Quiet,
	}))
	t.Cleanup(func() { _ = endpoint.Shutdown(context.Background()) })
	if err := errors.Join(endpoint.Mount(app.Mux), gate.Mount(app.Mux)); err != nil {
		t.Fatal(err)
	}
	front.Handle("/", app.Mux)

	alice := authkit.NewAgent(t, nil, base, "alice")
	handler := must(auth.NewAuthorizationCodeHandler(&auth.AuthorizationCodeHandlerConfig{
		DynamicClientRegistrationConfig: &auth.DynamicClientRegistrationConfig{
			Metadata: &oauthex.ClientRegistrationMetadata{ClientName: "Notes for Desktop", RedirectURIs: []string{authkit.Callback}},
		},
		AuthorizationCodeFetcher: func(_ context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
			sent := alice.Decide(alice.Get(args.URL), "allow").Sent
			return &auth.AuthorizationResult{Code: sent.Get("code"), State: sent.Get("state"), Iss: sent.Get("iss")}, nil
		},
	}))
	return testkit.ConnectTo(t, &mcp.StreamableClientTransport{Endpoint: base + "/mcp", OAuthHandler: handler}, testkit.StatelessEra, nil)
}

func TestBrowser(t *testing.T) {
	offline.Require(t)
	ctx, session := browser.Start(t), signIn(t)
	refund := func(arguments string) string {
		return testkit.Text(must(session.CallTool(ctx, &mcp.CallToolParams{Name: "refund", Arguments: json.RawMessage(arguments)})))
	}
	shows := func(name string, words ...string) string {
		t.Helper()
		browser.Screenshot(ctx, t, "approval-"+name)
		text := browser.Get(ctx, t, chromedp.Text("main"))
		wantText(t, text, words...)
		return text
	}
	logIn := func(user string) {
		browser.Do(ctx, t, chromedp.SendKeys("[name=user]", user))
		browser.Follow(ctx, t, "button")
	}
	open := func(arguments string) { browser.Do(ctx, t, chromedp.Navigate(approvalkit.Link(t, refund(arguments)))) }
	back := func() { must(chromedp.RunResponse(ctx, chromedp.Evaluate[chromedp.Void]("history.back()"))) }

	// Bob has alice's link, and then she takes over his browser.
	const first = `{"order":9007199254740993,"to":{"name":"Ann Lee","iban":"DE89 3704"}}`
	open(first)
	logIn("bob")
	if text := shows("stranger", "nothing to approve", "bob"); strings.Contains(text, "refund") || strings.Contains(text, "alice") {
		t.Errorf("bob reads:\n%s", text)
	}
	browser.Follow(ctx, t, "#switch")
	logIn("alice")
	shows("question", "refund", "Notes for Desktop", "alice", "9007199254740993", `"iban": "DE89 3704"`)
	browser.Follow(ctx, t, "button[value=allow]")
	shows("allowed", "You have allowed")
	wantText(t, refund(first), "refund 1")
	wantText(t, refund(first), "needs a new approval")
	browser.Follow(ctx, t, "button[value=deny]")
	shows("run", "it has been run")

	open(`{"order":2}`)
	browser.Follow(ctx, t, "button[value=deny]")
	shows("denied", "You have denied")
	wantText(t, refund(`{"order":2}`), "has denied")

	// The form is open while another tab changes the account.
	open(`{"order":3}`)
	browser.Get(ctx, t, chromedp.Evaluate[string](`document.cookie = "user=bob; path=/"`))
	browser.Follow(ctx, t, "button[value=allow]")
	shows("changed", "Nothing has been allowed", "bob")
	approvalkit.Link(t, refund(`{"order":3}`))
	browser.Follow(ctx, t, "#switch")
	logIn("alice")

	// A double click lands on whatever the next page has in the same place.
	box := browser.Get(ctx, t, chromedp.Evaluate[[]float64](`(r => [r.x + r.width/2, r.y + r.height/2])(document.querySelector("[value=allow]").getBoundingClientRect())`))
	browser.Follow(ctx, t, "button[value=allow]")
	if under := browser.Get(ctx, t, chromedp.Evaluate[string](fmt.Sprintf(`document.elementFromPoint(%f, %f).tagName`, box[0], box[1]))); under == "BUTTON" {
		t.Error("a second click on Allow would take the approval back")
	}
	back()
	shows("back", "You have allowed")
	browser.Follow(ctx, t, "button[value=deny]")
	wantText(t, refund(`{"order":3}`), "has denied")

	hostile := `{"<img src=x onerror=alert(1)>":"safe\u202etxt.exe` + strings.Repeat(" ", 300) + strings.Repeat("W", 300) + `the end"}`
	browser.Do(ctx, t, chromedp.EmulateViewport(360, 740))
	open(hostile)
	shows("phone", "<img src=x", `safe\u{202E}txt.exe␣␣␣`, `Wthe end"`)
	if cut := browser.Get(ctx, t, chromedp.Evaluate[int](`[document.documentElement, ...document.querySelectorAll("h1, h2, pre, dd")]
		.filter(e => e.scrollWidth > e.clientWidth || e !== document.documentElement && e.scrollHeight > e.clientHeight).length`)); cut > 0 {
		t.Errorf("%d parts of the page are cut off", cut)
	}
	browser.Follow(ctx, t, "button[value=allow]")
	wantText(t, refund(hostile), "refund 2")
}
