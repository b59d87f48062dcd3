package shop_test

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/chromedp/chromedp"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"

	"github.com/mcpmount/mcpmount/internal/interop/browser"
	"github.com/mcpmount/mcpmount/internal/testkit"
)

// A tab is a browser at the shop.
type tab struct {
	*testing.T
	ctx context.Context
}

func (b tab) do(steps ...chromedp.Action[chromedp.Void]) {
	b.Helper()
	browser.Do(b.ctx, b, steps...)
}

func (b tab) follow(selector string) {
	b.Helper()
	browser.Follow(b.ctx, b, selector)
}

// sees checks the page's text, and that the page is no wider than the window.
func (b tab) sees(name string, texts ...string) {
	b.Helper()
	holds(b.T, browser.Get(b.ctx, b, chromedp.Evaluate[string]("document.body.innerText")), texts...)
	if browser.Get(b.ctx, b, chromedp.Evaluate[bool]("document.documentElement.scrollWidth > innerWidth")) {
		b.Errorf("the page %s scrolls sideways", name)
	}
	browser.Screenshot(b.ctx, b, "shop-"+name)
}

func (s shop) testPages(t *testing.T) {
	b, shop := tab{t, browser.Start(t)}, s.serve(t)
	b.do(chromedp.Navigate(shop))
	b.sees("catalog", "Products 1,358", "Page 1 of 57")
	b.do(chromedp.SetValue("input[name=q]", "フライパン　24cm"))
	b.follow("#search")
	b.sees("search", "Products 9", "オルゼリカ フライパン 24cm")
	b.follow(".products a")
	var productID int
	productURL := browser.Get(b.ctx, t, chromedp.Location())
	_, err := fmt.Sscanf(strings.TrimPrefix(productURL, shop), "/products/%d", &productID)
	must(t, err)

	const (
		clientName = "Editor <b>2</b>"
		body       = "焦げつきません。<img src=x onerror=\"document.title='broken'\"> & <b>軽い</b>"
	)
	editor := b.register(shop, clientName)
	b.open(editor)
	b.logIn("clerk", "wrong")
	b.sees("login", "The username or the password is wrong.", clientName)
	b.logIn("clerk", "demo")
	b.sees("consent", clientName, "clerk", "Add reviews")
	token := b.allow(editor)
	session := testkit.Connect(t, shop+"/mcp", testkit.StatelessEra, testkit.Sending(nil, "Authorization", "Bearer "+token), nil)
	testkit.MustCall(t.Context(), t, session, "add_review", map[string]any{"product_id": productID, "customer_id": 1, "rating": 4, "body": body})
	b.do(chromedp.Navigate(productURL))
	b.sees("product", body, "★★★★☆", "Sign out clerk")

	b.follow("a[href='/account/clients']")
	b.sees("clients", clientName, "shop:write")
	b.do(chromedp.EmulateViewport(360, 700))
	b.sees("clients-narrow", "Revoke")
	b.follow("button.danger")
	b.sees("revoked", "Revoked: "+clientName, "No client is connected.")
	if status := initialize(t, shop, token); status != http.StatusUnauthorized {
		t.Errorf("a revoked client got %d", status)
	}
	b.follow("#logout")
	b.sees("catalog-narrow", "Sign in")
}

// A client has registered at the shop, and waits for its user on loopback.
type client struct {
	oauth2.Config
	verifier string
}

func (b tab) register(shop, name string) *client {
	b.Helper()
	callback := testkit.Listen(b, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "Signed in.") })) + "/callback"
	registered, err := oauthex.RegisterClient(b.Context(), shop+"/oauth/register",
		&oauthex.ClientRegistrationMetadata{ClientName: name, RedirectURIs: []string{callback}, TokenEndpointAuthMethod: "none"}, nil)
	must(b.T, err)
	return &client{Config: oauth2.Config{
		ClientID: registered.ClientID, RedirectURL: callback, Scopes: []string{"shop:read", "shop:write"},
		Endpoint: oauth2.Endpoint{AuthURL: shop + "/oauth/authorize", TokenURL: shop + "/oauth/token", AuthStyle: oauth2.AuthStyleInParams},
	}}
}

// open starts a sign-in, as c does when it opens the browser.
func (b tab) open(c *client) {
	b.Helper()
	c.verifier = oauth2.GenerateVerifier()
	b.do(chromedp.Navigate(c.AuthCodeURL("state", oauth2.S256ChallengeOption(c.verifier))))
}

func (b tab) logIn(user, password string) {
	b.Helper()
	b.do(chromedp.SetValue("input[name=username]", user), chromedp.SendKeys("input[name=password]", password))
	b.follow("#login")
}

// answer returns what the browser has brought to c's callback.
func (b tab) answer(c *client) url.Values {
	b.Helper()
	at := browser.Get(b.ctx, b, chromedp.Location())
	query, ok := strings.CutPrefix(at, c.RedirectURL+"?")
	answer, err := url.ParseQuery(query)
	if !ok || err != nil {
		b.Fatalf("the browser is at %s", at)
	}
	return answer
}

// allow answers the consent page, and returns c's token.
func (b tab) allow(c *client) string {
	b.Helper()
	b.follow("button[value=allow]")
	token, err := c.Exchange(b.Context(), b.answer(c).Get("code"), oauth2.VerifierOption(c.verifier))
	must(b.T, err)
	return token.AccessToken
}
