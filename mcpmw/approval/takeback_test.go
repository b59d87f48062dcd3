package approval_test

import (
	"context"
	"net/http"
	"strings"
	"testing"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/approvalkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/reqctx/reqctxtest"
)

// An openPage is a link that ann has open in her browser.
type openPage struct {
	browser      *authkit.Agent
	link, ticket string
}

func (a *app) open(link string) *openPage {
	b := a.browser("ann")
	return &openPage{b, link, approvalkit.Ticket(b.Get(link).Body)}
}

func (p *openPage) press(decision string) *authkit.Reply {
	return approvalkit.Submit(p.browser, p.link, p.ticket, decision)
}

func TestAnAppsRefusalMayFollowARunAndSpendsTheApproval(t *testing.T) {
	a := newApp(t, nil)
	a.allow(`{}`)
	a.handle = func(w http.ResponseWriter, r *http.Request) {
		if _, ok := mcpmw.ReadCall(w, r); ok {
			mcpmw.Refuse(w, r, mcpmw.Refusal{Status: http.StatusBadGateway, Piece: "quota"})
		}
	}
	a.refund(`{}`).Want(t, http.StatusBadGateway)
	a.refund(`{}`).link()
}

func TestTakingBackStopsACallThatHasNotFinished(t *testing.T) {
	t.Run("while its tool waits for input", func(t *testing.T) {
		a := newApp(t, nil)
		page := a.open(a.refund(`{}`).link())
		page.press("allow")
		a.result = asksForReason("s1")
		a.refund(`{}`)
		page.press("deny")
		a.send(reason + `,"requestState":"s1"`).has("has denied")
		a.wantRuns(1)
	})
	t.Run("while a quota refuses it", func(t *testing.T) {
		a := newApp(t, nil)
		page := a.open(a.refund(`{}`).link())
		page.press("allow")
		a.handle = func(w http.ResponseWriter, r *http.Request) {
			page.press("deny")
			refuseAsAQuota(w, r)
		}
		a.refund(`{}`).Want(t, http.StatusTooManyRequests)
		a.handle = nil
		a.refund(`{}`).has("has denied")
	})
}

func TestADenialAfterTheRunIsReportedAsTooLate(t *testing.T) {
	var last approval.Answer
	a := newApp(t, func(c *approval.Config) {
		c.OnAnswer = func(_ context.Context, answer approval.Answer) { last = answer }
	})
	page := a.open(a.refund(`{}`).link())
	page.press("allow")
	a.refund(`{}`).wantRun()
	if page.press("deny"); last.Allowed || !last.TooLate {
		t.Errorf("got %+v", last)
	}
}

func TestAUserCanLetADeniedCallAskAgain(t *testing.T) {
	a := newApp(t, nil)
	page := a.open(a.refund(`{}`).link())
	page.press("reset") // there is no denial yet
	wantText(t, page.browser.Get(page.link).Body, "Allow once")
	page.press("deny")
	wantText(t, page.press("allow").Body, "already denied")
	a.refund(`{}`).has("has denied")
	page.press("reset")
	if a.refund(`{}`).link() == page.link {
		t.Error("the old link came back")
	}
	a.wantRuns(0)
}

// A browser shows an error of its own for an answer to a form that it may not keep.
func TestAnAnswerThatIsNotTakenSaysSoAndSurvivesBack(t *testing.T) {
	for want, change := range map[string]func(*openPage){
		"signed out":      func(p *openPage) { p.browser.LogIn("") },
		"another account": func(p *openPage) { p.browser.LogIn("bob") },
		"another browser": func(p *openPage) { p.ticket = "stale" },
	} {
		a := newApp(t, nil)
		page := a.open(a.refund(`{"secret":1}`).link())
		change(page)
		got := page.press("allow")
		if wantText(t, got.Body, want, "<a "); got.Header.Get("Cache-Control") != "private, max-age=0" || strings.Contains(got.Body, "secret") {
			t.Errorf("%s: got %v %s", want, got.Header, got.Body)
		}
		a.refund(`{"secret":1}`).link()
	}
}

func TestALinkWorksOnlyAtItsTenantsHost(t *testing.T) {
	a := newApp(t, func(c *approval.Config) { c.URL = "https://{tenant}.shop.example/approve" })
	ctx := reqctxtest.WithPrincipal(reqctxtest.WithTenant(t.Context(), reqctx.Tenant{Name: "acme"}), reqctx.Principal{Issuer: "test", Subject: "ann"})
	link := reply{t, testkit.Serve(a.gate.Middleware(a), request(``).WithContext(ctx))}.link()
	for host, want := range map[string]int{"acme": http.StatusOK, "other": http.StatusNotFound} {
		if got := authkit.NewAgent(t, a.gate, "https://"+host+".shop.example", "ann").Get(strings.Replace(link, "acme", host, 1)); got.Status != want {
			t.Errorf("at %s: got %d", host, got.Status)
		}
	}
}

func TestAWorkspaceBehindTheGateIsRefused(t *testing.T) {
	workspaces, err := reqctx.NewWorkspaces(reqctx.WorkspacesConfig{Logger: testkit.Quiet})
	if err != nil {
		t.Fatal(err)
	}
	a := newApp(t, nil, workspaces.Middleware)
	a.allow(`{}`)
	a.refund(`{}`, "X-MCP-Workspace-ID", "live").Want(t, http.StatusInternalServerError)
}

func TestTheAppsSentenceKeepsItsTypographyAndReachesOnAnswer(t *testing.T) {
	const sentence = "⚠\uFE0F Refunds 1\u202F250\u00A0€\u202E"
	var got approval.Answer
	a := newApp(t, func(c *approval.Config) {
		c.Tools["refund"] = approval.Rule{Describe: func(context.Context, reqctx.Principal, reqctx.Call) (string, error) { return sentence, nil }}
		c.OnAnswer = func(_ context.Context, answer approval.Answer) { got = answer }
	})
	page := a.open(a.refund(`{"n": 1}`).link())
	wantText(t, page.browser.Get(page.link).Body, `⚠ Refunds 1 250 €\u{202E}`)
	if page.press("allow"); got.Arguments != `{"n":1}` || got.Description != sentence {
		t.Errorf("got %+v", got)
	}
}
