package approval_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/approvalkit"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
	"github.com/mcpmount/mcpmount/oauth/authserver"
)

const (
	opensURLs = `"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{"elicitation":{"url":{}}}}`
	accepted  = opensURLs + `,"inputResponses":{"mcpmount_approval":{"action":"accept"}}`
	reason    = `"inputResponses":{"reason":{"action":"accept","content":{"text":"broken"}}}`
)

func asksForReason(state string) string {
	return fmt.Sprintf(`{"resultType":"input_required","inputRequests":{"reason":{"method":"elicitation/create"}},"requestState":%q}`, state)
}

func TestNextRoundFollowsOnlyTheResultThatPassed(t *testing.T) {
	a := newApp(t, nil)
	done := a.result
	a.allow(`{}`)
	a.result = asksForReason("s1")
	a.refund(`{}`).has("s1")

	for _, params := range []string{
		reason,
		reason + `,"requestState":"forged"`,
		reason + `,"requestState":"s1","arguments":{"all":true}`,
		`"requestState":"s1","inputResponses":{"reason":{},"sure":{}}`,
	} {
		a.send(params).WantRefusal(t, 400, -32602, "7", "did not ask for")
	}
	a.send(reason+`,"requestState":"s1"`, "X-Client", "other").Want(t, 400)
	a.refund(`{}`).link()
	a.wantRuns(1)

	a.result = done
	a.send(reason + `,"requestState":"s1"`).wantRun()
	wantText(t, a.bodies[1], reason, `"requestState":"s1"`)
	a.send(reason+`,"requestState":"s1"`).Want(t, 400)
	a.wantRuns(2)
}

func TestRoundWithNoState(t *testing.T) {
	a := newApp(t, nil)
	a.allow(`{}`)
	a.result = asksForReason("")
	a.refund(`{}`)
	a.refund(`{}`).link() // which would be a first round again
	a.result = `{"content":[],"structuredContent":{"resultType":"input_required"}}`
	a.send(reason).Want(t, 200)
	a.send(reason).Want(t, 400)
	a.wantRuns(2)
}

func TestRoundsAreBounded(t *testing.T) {
	a := newApp(t, func(c *approval.Config) { c.MaxRounds = 2 })
	a.allow(`{}`)
	a.result = asksForReason("s")
	a.refund(`{}`).has("input_required")
	a.send(`"requestState":"s"`).has("input_required")
	a.send(`"requestState":"s"`).WantRefusal(t, 200, -31429, "7", "more often")
	a.send(`"requestState":"s"`).Want(t, 400)
	a.wantRuns(3)
}

func TestRoundIsStoredBeforeTheClientReadsIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, nil)
		a.allow(`{}`)
		a.store.beforePut = func(authserver.Record) error { time.Sleep(time.Second); return nil }
		a.handle = func(w http.ResponseWriter, r *http.Request) {
			if body, _ := io.ReadAll(r.Body); strings.Contains(string(body), "s1") {
				fmt.Fprintf(w, `{"jsonrpc":"2.0","id":7,"result":%s}`, a.result)
				return
			}
			w.Header().Set("Content-Type", "text/event-stream")
			for range 2 { // a handler that repeats itself gives no second round
				fmt.Fprintf(w, "data: {\"jsonrpc\":\"2.0\",\"id\":7,\"result\":%s}\n\n", asksForReason("s1"))
				_ = http.NewResponseController(w).Flush()
				time.Sleep(time.Minute)
			}
		}
		r := request(``)
		r.RequestURI = ""
		resp, err := testkit.InMemory(t, &http.Server{Handler: a.chain}, false).Do(r)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		_, _ = resp.Body.Read(make([]byte, 1))
		a.send(`"requestState":"s1"`).wantRun()
		_, _ = io.ReadAll(resp.Body)
		a.send(`"requestState":"s1"`).Want(t, 400)
	})
}

func TestRoundThatCannotBeStoredIsAnError(t *testing.T) {
	a := newApp(t, nil)
	a.allow(`{}`)
	a.handle = func(w http.ResponseWriter, _ *http.Request) {
		a.store.down.Store(true)
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":7,"result":%s}`, asksForReason("s1"))
	}
	a.refund(`{}`).WantRefusal(t, 200, -31503, "7", "may have taken effect")
}

func TestAcceptedElicitationApprovesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, nil)
		first := a.send(opensURLs)
		wantText(t, first.Body, `"resultType":"input_required"`, `"mode":"url"`)
		link := approvalkit.Link(t, first.Body)

		start := time.Now()
		for _, params := range []string{accepted, accepted, opensURLs} { // only the first is held, and none is elicited again
			if got := a.send(params).link(); got != link || time.Since(start) != 30*time.Second {
				t.Errorf("after %v the link is %s", time.Since(start), got)
			}
		}
		a.send(strings.Replace(accepted, `"accept"`, `"decline"`, 1)).has("chose not to open")
		a.send(strings.Replace(opensURLs, `"url"`, `"form"`, 1) + `,"arguments":{"n":2}`).link()
		a.wantRuns(0)
	})
}

func TestHeldCallRunsOnceAllowed(t *testing.T) {
	for _, h2 := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			a := newApp(t, nil)
			link := approvalkit.Link(t, a.send(opensURLs).Body)
			time.AfterFunc(20*time.Second, func() { a.answer(link, "allow") })
			r := request(accepted)
			r.RequestURI = ""
			resp, err := testkit.InMemory(t, &http.Server{Handler: a.chain, ReadTimeout: 5 * time.Second, WriteTimeout: 5 * time.Second}, h2).Do(r)
			if err != nil {
				t.Fatal(err)
			}
			defer resp.Body.Close()
			body, _ := io.ReadAll(resp.Body)
			wantText(t, string(body), `"ran"`)
			if want := testkit.RPC("tools/call", `{"name":"refund",`+opensURLs+`}`); a.bodies[0] != want {
				t.Errorf("the tool got\n%s, want\n%s", a.bodies[0], want)
			}
		})
	}
}

func TestClientThatLeavesWhileHeldSpendsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, nil)
		link := approvalkit.Link(t, a.send(opensURLs).Body)
		ctx, hangUp := context.WithCancel(t.Context())
		time.AfterFunc(time.Millisecond, func() { a.answer(link, "allow"); hangUp() })
		testkit.Serve(a.chain, request(accepted).WithContext(ctx))
		a.wantRuns(0)
		a.refund(`{}`).wantRun()
	})
}
