package approval_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/approvalkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/reqctx/reqctxtest"
)

func TestSomeoneElseWithTheLinkLearnsNothing(t *testing.T) {
	issuer := "test"
	a := newApp(t, func(c *approval.Config) {
		session := c.User
		c.User = func(r *http.Request, tenant string) (approval.User, error) {
			user, err := session(r, tenant)
			user.Issuer = issuer
			return user, err
		}
	})
	link := a.refund(`{"order":1}`).link()
	_, secret, _ := strings.Cut(link, "id=")
	browser := a.browser("ann")
	ticket := approvalkit.Ticket(browser.Do(http.MethodGet, link, "").Body)

	stranger := func() {
		t.Helper()
		page, wrong := browser.Do(http.MethodGet, link, ""), browser.Do(http.MethodGet, "/approve?id=WRONG", "")
		if page.Status != 404 || strings.ReplaceAll(page.Body, secret, "WRONG") != wrong.Body || !reflect.DeepEqual(page.Header, wrong.Header) {
			t.Errorf("the link gives %d, and not what a wrong one gives:\n%s", page.Status, page.Body)
		}
		wantText(t, page.Body, "change account", "/login?next=%2Fapprove%3Fid%3D"+secret)
		if got := approvalkit.Submit(browser, link, ticket, "allow"); got.Status != 404 {
			t.Errorf("the form gives %d", got.Status)
		}
	}
	issuer = "other"
	stranger()
	issuer = "test"
	browser.LogIn("bob")
	stranger()

	got := a.browser("").Do(http.MethodGet, link, "")
	if to := got.Header.Get("Location"); got.Status != 303 || to != "/login?next="+url.QueryEscape("/approve?id="+secret) {
		t.Errorf("signed out: %d to %s", got.Status, to)
	}
	if got := approvalkit.Submit(a.browser(""), link, ticket, "allow"); got.Status != 403 || strings.Contains(got.Body, "refund") {
		t.Errorf("signed out: %d %s", got.Status, got.Body)
	}
	a.refund(`{"order":1}`).link()
}

func TestFormIsBoundToItsCallAndBrowser(t *testing.T) {
	a := newApp(t, nil)
	link, browser, second := a.refund(`{}`).link(), a.browser("ann"), a.browser("ann")
	page := browser.Do(http.MethodGet, link, "")
	ticket := approvalkit.Ticket(page.Body)
	wantText(t, fmt.Sprint(page.Header), "frame-ancestors 'none'", "default-src 'none'", "no-store", "same-origin", "__Host-mcpmount-approval", "HttpOnly; Secure")
	otherTicket := approvalkit.Ticket(browser.Do(http.MethodGet, a.refund(`{"n":2}`).link(), "").Body)
	second.Do(http.MethodGet, link, "")

	for name, got := range map[string]*authkit.Reply{
		"no ticket":          approvalkit.Submit(browser, link, "", "allow"),
		"another call's":     approvalkit.Submit(browser, link, otherTicket, "allow"),
		"another browser":    approvalkit.Submit(second, link, ticket, "allow"),
		"no cookie":          approvalkit.Submit(a.browser("ann"), link, ticket, "allow"),
		"another site":       approvalkit.Submit(browser, link, ticket, "allow", "Sec-Fetch-Site", "same-site"),
		"no decision":        approvalkit.Submit(browser, link, ticket, "yes"),
		"a form in the link": browser.Do(http.MethodPost, link+"&decision=allow&ticket="+ticket, ""),
		"another method":     browser.Do(http.MethodDelete, link, ""),
	} {
		if got.Status < 400 || !strings.Contains(got.Body, "Please answer again") && !strings.Contains(got.Body, "Open the page") {
			t.Errorf("%s: got %d, or no way on:\n%s", name, got.Status, got.Body)
		}
	}
	browser.Do(http.MethodGet, link+"&decision=allow&ticket="+ticket, "")
	a.refund(`{}`).link()
	approvalkit.Submit(browser, link, ticket, "allow")
	a.refund(`{}`).wantRun()
}

func TestAnsweringTwiceOrLate(t *testing.T) {
	for _, tt := range []struct {
		steps, page string
		runs        int
	}{
		{"allow allow call call", "has been run", 1},
		{"allow call allow call", "has been run", 1},
		{"allow call deny", "too late", 1},
		{"allow", "Take it back", 0},
		{"allow deny call", "You have denied", 0},
		{"deny allow call", "for 10 minutes", 0},
		{"wait allow call", "give you a new link", 0},
	} {
		t.Run(tt.steps, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				a := newApp(t, nil)
				link, browser := a.refund(`{}`).link(), a.browser("ann")
				ticket := approvalkit.Ticket(browser.Do(http.MethodGet, link, "").Body)
				for step := range strings.FieldsSeq(tt.steps) {
					switch step {
					case "call":
						a.refund(`{}`)
					case "wait":
						time.Sleep(10 * time.Minute)
					default:
						approvalkit.Submit(browser, link, ticket, step)
					}
				}
				wantText(t, browser.Do(http.MethodGet, link, "").Body, tt.page)
				a.wantRuns(tt.runs)
			})
		})
	}
}

func TestNothingIsHiddenFromThePage(t *testing.T) {
	var shown approval.Question
	a := newApp(t, func(c *approval.Config) {
		c.MaxOpen, c.Tools = 100, approval.Rules{"*": {Describe: func(context.Context, reqctx.Principal, reqctx.Call) (string, error) { return "a\u202eb", nil }}}
		c.ClientName = func(context.Context, reqctx.Principal) string { return "Notes\u200b" }
		c.Page = func(_ http.ResponseWriter, _ *http.Request, q approval.Question) { shown = q }
	})
	long := strings.Repeat("x", 200_000) + " and delete it all"
	for value, want := range map[string]string{
		`"Grüße, 你好 שלום किताब"`:           `"Grüße, 你好 שלום किताब"`,
		`"a\u202egnp.exe\u2066"`:           `"a\u{202E}gnp.exe\u{2066}"`,
		`"\u200b\u200d\u00ad\ufeff\ufe0f"`: `"\u{200B}\u{200D}\u{00AD}\u{FEFF}\u{FE0F}"`,
		`"\u3164\u2800\u00a0\u2028\u3000"`: `"\u{3164}\u{2800}\u{00A0}\u{2028}\u{3000}"`,
		`"\udb40\udc41\u0000\u001b\r"`:     `"\u{E0041}\u{0000}\u{001B}\u{000D}"`,
		`" a b   c\n\n\t␣"`:                `"␣a b␣␣␣c\n\n\t\u{2423}"`,
		`"\\n\", \"b\": \""`:               `"\\n\", \"b\": \""`,
		`"a\u0301\u0301\u0301\u0301"`:      "\"a\u0301\u0301\u0301\\u{0301}\"",
		`9007199254740993`:                 `9007199254740993`,
		`{"b\u200b":[null,{}],"a":[]}`:     "{\n  \"a\": [],\n  \"b\\u{200B}\": [\n    null,\n    {}\n  ]\n}",
		`"` + long + `"`:                   `"` + long + `"`,
	} {
		a.browser("ann").Do(http.MethodGet, a.refund(`{"v":`+value+`}`).link(), "")
		if len(shown.Arguments) != 1 || shown.Arguments[0] != (approval.Argument{Name: "v", Value: want}) {
			t.Errorf("%.80s is shown as %.80s, want %.80s", value, shown.Arguments, want)
		}
	}

	deep := strings.Repeat("[", 900) + strings.Repeat("1,", 1000) + "1" + strings.Repeat("]", 900)
	body := testkit.RPC("tools/call", `{"name":"a\u202e","arguments":{"":`+deep+`,"to\u200b ":1}}`)
	a.browser("ann").Do(http.MethodGet, reply{t, testkit.Post(a.chain, body, "X-User", "ann", "X-Client", "c\u2066\xff")}.link(), "")
	got, _ := json.Marshal([]string{shown.Tool, shown.ClientID, shown.ClientName, shown.Description, shown.Arguments[0].Name, shown.Arguments[1].Name})
	if want := `["a\\u{202E}","c\\u{2066}�","Notes\\u{200B}","a\\u{202E}b","\"\"","to\\u{200B}␣"]`; string(got) != want {
		t.Errorf("the names are %s, want %s", got, want)
	}
	if size := len(shown.Arguments[0].Value); size > 20*len(deep) {
		t.Errorf("%d bytes are shown in %d", len(deep), size)
	}
}

func TestOwnPage(t *testing.T) {
	a := newApp(t, func(c *approval.Config) {
		c.Page = func(w http.ResponseWriter, _ *http.Request, q approval.Question) {
			fmt.Fprintf(w, `ours %s <input name="ticket" value="%s">`, q.Action, q.Ticket)
		}
	})
	link := a.refund(`{}`).link()
	page := a.browser("ann").Do(http.MethodGet, link, "")
	wantText(t, page.Body+fmt.Sprint(page.Header), "ours "+strings.TrimPrefix(link, site), "DENY", "no-store")
	a.answer(link, "allow")
	a.refund(`{}`).wantRun()
}

func TestTenantWithItsOwnHost(t *testing.T) {
	var told string
	a := newApp(t, func(c *approval.Config) {
		c.URL = "https://{tenant}.shop.example/approve"
		c.User = func(_ *http.Request, tenant string) (approval.User, error) {
			told = tenant
			return approval.User{Issuer: "test", Subject: "ann"}, nil
		}
	})
	ctx := reqctxtest.WithTenant(t.Context(), reqctx.Tenant{Name: "acme", DisplayName: "Acme Ltd"})
	ctx = reqctxtest.WithPrincipal(ctx, reqctx.Principal{Issuer: "test", Subject: "ann"})
	link := reply{t, testkit.Serve(a.gate.Middleware(a), request(``).WithContext(ctx))}.link()
	a.refund(`{}`).Want(t, 500) // with no tenant there is no host
	for _, router := range []interface {
		http.Handler
		Handle(string, http.Handler)
	}{http.NewServeMux(), chi.NewRouter()} {
		if err := a.gate.Mount(router); err != nil {
			t.Fatal(err)
		}
		wantText(t, link+authkit.NewAgent(t, router, site, "").Do(http.MethodGet, link, "").Body, "https://acme.shop.example/approve?", "Acme Ltd")
	}
	if told != "acme" {
		t.Errorf("User was told of the tenant %q", told)
	}
}

func TestRoutesServeThePageOnAnyRouter(t *testing.T) {
	a, router := newApp(t, nil), chi.NewRouter()
	for _, r := range a.gate.Routes() {
		router.Method(r.Method, r.Path, r.Handler)
	}
	approvalkit.Answer(authkit.NewAgent(t, router, site, "ann"), a.refund(`{}`).link(), "allow")
	a.refund(`{}`).wantRun()
}
