package shop_test

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/chromedp/cdproto/emulation"
	"github.com/chromedp/chromedp"

	"github.com/mcpmount/mcpmount/internal/interop/browser"
	"github.com/mcpmount/mcpmount/internal/testkit"
)

// inAnotherTab does something in a second tab of the same browser.
func (b tab) inAnotherTab(url string, steps func(tab)) {
	b.Helper()
	ctx, closeTab := chromedp.NewContext(b.ctx)
	defer closeTab()
	other := tab{b.T, ctx}
	other.do(chromedp.Navigate(url))
	steps(other)
}

type rectangle struct {
	Left   float64 `json:"left"`
	Right  float64 `json:"right"`
	Top    float64 `json:"top"`
	Bottom float64 `json:"bottom"`
}

// place returns where an element is in the window.
func (b tab) place(selector string) rectangle {
	b.Helper()
	return browser.Get(b.ctx, b, chromedp.Evaluate[rectangle](fmt.Sprintf(`document.querySelector(%q).getBoundingClientRect().toJSON()`, selector)))
}

func (b tab) wantStatus(shop, token string, want int) {
	b.Helper()
	if got := initialize(b.T, shop, token); got != want {
		b.Errorf("the client got %d, want %d", got, want)
	}
}

// testWrongTurns is one user who presses Back, clicks twice and keeps two tabs.
func (s shop) testWrongTurns(t *testing.T) {
	b, shop := tab{t, browser.Start(t)}, s.serve(t)
	notes := b.register(shop, "Notes")

	t.Log("the header's link during a sign-in, a wrong password, and Back")
	b.open(notes)
	b.follow("header nav a")
	b.sees("waiting", "Notes at 127.0.0.1", "is waiting")
	b.logIn("visitor", "wrong")
	b.logIn("visitor", "demo")
	b.sees("consent-visitor", "Allow Notes to use your account at Hinamogu General Store?", "visitor")
	browser.Back(b.ctx, t)
	b.sees("back-to-login", "Notes at 127.0.0.1", "Password")

	t.Log("the wrong account")
	b.open(notes)
	b.follow("#switch")
	b.sees("switch", "You are signed in as visitor", "is waiting")
	signIn := b.place("#login")
	b.logIn("manager", "demo")
	if allow := b.place("button[value=allow]"); allow.Left < signIn.Right {
		t.Errorf("a double-click on Sign in at %v could land on Allow at %v", signIn, allow)
	}
	b.sees("consent-manager", "Allow Notes", "manager")

	t.Log("another account in another tab, then Allow")
	b.inAnotherTab(shop+"/login", func(other tab) { other.logIn("clerk", "demo") })
	b.follow("button[value=allow]")
	b.sees("stopped", "changed accounts", "Start again")
	b.follow("#restart")
	browser.Back(b.ctx, t)
	b.sees("back-to-stopped", "changed accounts")
	b.follow("#restart")
	b.sees("consent-again", "clerk")

	t.Log("Allow, Back, Deny")
	token := b.allow(notes)
	b.wantStatus(shop, token, http.StatusOK)
	browser.Back(b.ctx, t)
	b.follow("button[value=deny]")
	if answer := b.answer(notes); answer.Get("error") != "access_denied" {
		t.Errorf("the client was told %v", answer)
	}
	b.wantStatus(shop, token, http.StatusUnauthorized)

	t.Log("two clients of one name")
	twin := b.register(shop, "Notes")
	b.open(notes)
	older := b.allow(notes)
	b.open(twin)
	newer := b.allow(twin)
	time.Sleep(time.Second) // the page shows whole seconds
	testkit.MustCall(t.Context(), t, testkit.Connect(t, shop+"/mcp", testkit.StatelessEra, testkit.Sending(nil, "Authorization", "Bearer "+older), nil), "list_tables", nil)
	b.do(chromedp.Navigate(shop + "/account/clients"))
	b.sees("twins", "Last used")
	used := browser.Get(b.ctx, t, chromedp.Evaluate[[]string](`document.body.innerText.match(/Last used .*? UTC/g)`))
	if len(used) != 2 || used[0] >= used[1] {
		t.Errorf("the older client called last, and the page has %q", used)
	}

	t.Log("Revoke after signing out in another tab")
	b.inAnotherTab(shop+"/logout", func(other tab) {
		other.sees("logout", "You are signed in as clerk")
		other.follow("#confirm")
	})
	b.follow("button.danger")
	b.sees("not-revoked", "Nothing was revoked")
	b.logIn("clerk", "demo")

	t.Log("a double-click on Revoke, whose second half lands on the next page")
	at := b.place("button.danger")
	b.follow("button.danger")
	if browser.Get(b.ctx, t, chromedp.Evaluate[bool](`document.querySelector("button.danger") != null`)) {
		t.Error("the next page has a Revoke button, which a window of another size could put under the pointer")
	}
	b.do(chromedp.MouseClickXY((at.Left+at.Right)/2, (at.Top+at.Bottom)/2), chromedp.Sleep(500*time.Millisecond))
	b.sees("double-click", "Revoked: Notes (id …"+twin.ClientID[len(twin.ClientID)-6:]+")", "still connected")
	b.wantStatus(shop, newer, http.StatusUnauthorized)
	b.wantStatus(shop, older, http.StatusOK)
	b.follow("#more")
	b.follow("button.danger")
	b.wantStatus(shop, older, http.StatusUnauthorized)

	b.do(chromedp.Navigate(shop + "/?page=999"))
	b.sees("past-the-end", "ends at page 57")
	b.follow("main a")
	b.sees("last-page", "Page 57 of 57")
	b.do(chromedp.Navigate(shop + "/products/96"))
	b.sees("product-96", "★ 3.2")
}

// faintText lists the text whose contrast is under the 4.5 to 1 of WCAG 2.2, 1.4.3.
const faintText = `(() => {
	const luminance = color => {
		const [r, g, b] = color.match(/[\d.]+/g).map(c => (c /= 255) <= .04045 ? c/12.92 : ((c + .055)/1.055) ** 2.4);
		return .2126*r + .7152*g + .0722*b;
	};
	const background = e => (c => c == "rgba(0, 0, 0, 0)" ? background(e.parentElement) : c)(getComputedStyle(e).backgroundColor);
	const hasText = e => e.checkVisibility() && [...e.childNodes].some(n => n.nodeType == Node.TEXT_NODE && n.data.trim());
	return [...document.body.querySelectorAll("*")].filter(hasText).flatMap(e => {
		const [a, b] = [getComputedStyle(e).color, background(e)].map(c => luminance(c) + .05), ratio = Math.max(a/b, b/a);
		return ratio < 4.5 ? [e.textContent + ": " + ratio.toFixed(1)] : [];
	});
})()`

func (s shop) testContrast(t *testing.T) {
	b, shop := tab{t, browser.Start(t)}, s.serve(t)
	check := func(page string) {
		t.Helper()
		for _, scheme := range []string{"dark", "light"} {
			_, err := chromedp.Call(b.ctx, emulation.SetEmulatedMedia, emulation.SetEmulatedMediaParams{Features: []*emulation.MediaFeature{{Name: "prefers-color-scheme", Value: scheme}}})
			must(t, err)
			if faint := browser.Get(b.ctx, t, chromedp.Evaluate[[]string](faintText)); len(faint) > 0 {
				t.Errorf("%s, %s: %d texts are too faint, such as %s", page, scheme, len(faint), faint[0])
			}
			browser.Screenshot(b.ctx, t, fmt.Sprintf("shop-%s-%s", page, scheme))
		}
	}
	notes := b.register(shop, "Notes")
	b.open(notes)
	b.logIn("visitor", "wrong")
	check("login")
	b.logIn("visitor", "demo")
	check("consent")
	b.allow(notes)
	for page, path := range map[string]string{"catalog": "/", "product": "/products/96", "clients": "/account/clients", "stopped": "/oauth/consent"} {
		b.do(chromedp.Navigate(shop + path))
		check(page)
	}
}
