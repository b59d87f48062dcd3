package approval_test

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/approvalkit"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/reqctx/reqctxtest"
)

func TestAllowedCallRunsOnce(t *testing.T) {
	a := newApp(t, nil)
	link := a.refund(`{"order":1}`).link()
	if again := a.refund(`{"order":1}`).link(); again != link {
		t.Errorf("a retry got %s, want %s", again, link)
	}
	if other := newApp(t, nil).refund(`{"order":1}`).link(); other == link {
		t.Error("the link follows from the call")
	}
	a.browser("ann").Do(http.MethodGet, link, "")
	a.refund(`{"order":1}`).link()
	a.wantRuns(0)

	a.answer(link, "allow")
	a.refund(`{"order":1}`).wantRun()
	second := a.refund(`{"order":1}`)
	if second.has("already been run"); second.link() == link {
		t.Error("a second run has the first one's link")
	}
	wantText(t, a.browser("ann").Do(http.MethodGet, second.link(), "").Body, "would run it again")
	a.wantRuns(1)
}

func TestDenialHolds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, nil)
		a.answer(a.refund(`{}`).link(), "deny")
		time.Sleep(9 * time.Minute)
		if text := a.refund(`{}`).text(); !strings.Contains(text, "has denied") || strings.Contains(text, site) {
			t.Errorf("the model reads %q", text)
		}
		time.Sleep(time.Minute)
		a.refund(`{}`).link()
		a.wantRuns(0)
	})
}

func TestApprovalExpires(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, nil)
		link := a.refund(`{}`).link()
		time.Sleep(9 * time.Minute)
		a.answer(link, "allow")
		a.allow(`{"n":2}`)
		time.Sleep(9 * time.Minute)
		a.refund(`{}`).wantRun()
		time.Sleep(time.Minute)
		a.refund(`{"n":2}`).link()
	})
}

func TestApprovalIsForThoseVeryArguments(t *testing.T) {
	for _, tt := range []struct {
		approved, sent string
		runs           bool
	}{
		{`"arguments":{"a":1,"b":{"x":[1,2],"y":"é/"}}`, `"arguments": { "b" : {"y":"\u00e9\/", "x":[1, 2]},"\u0061":1 }`, true},
		{`"arguments":{}`, ``, true},
		{`"arguments":null`, `"arguments":{ }`, true},
		{`"arguments":{"id":9007199254740993}`, `"arguments":{"id":9007199254740992}`, false},
		{`"arguments":{"x":0.10000000000000001}`, `"arguments":{"x":0.1}`, false},
		{`"arguments":{"x":1e400}`, `"arguments":{"x":1e400}`, true},
		{`"arguments":{"id":1}`, `"arguments":{"id":"1"}`, false},
		{`"arguments":{"id":1}`, `"arguments":{"ID":1}`, false},
		{`"arguments":{"ids":[1,2]}`, `"arguments":{"ids":[2,1]}`, false},
		{`"arguments":{"to":"é"}`, `"arguments":{"to":"e\u0301"}`, false},
		{`"arguments":{}`, `"arguments":{"all":null}`, false},
	} {
		a := newApp(t, nil)
		a.answer(a.send(tt.approved).link(), "allow")
		if a.send(tt.sent); (len(a.bodies) == 1) != tt.runs {
			t.Errorf("with %s approved, %s ran %d times", tt.approved, tt.sent, len(a.bodies))
		} else if tt.runs {
			wantText(t, a.bodies[0], tt.sent)
		}
	}
}

func TestUnclearCallsAreRefused(t *testing.T) {
	a := newApp(t, func(c *approval.Config) { c.MaxBytes = 100 })
	for params, words := range map[string]string{
		`"arguments":{"a":1,"a":2}`:            "given twice",
		`"arguments":{"x":[{"id":1,"ID":2}]}`:  "two letter cases",
		`"arguments":{"a":"\ud800"}`:           "valid Unicode",
		"\"arguments\":{\"a\":\"\xff\"}":       "valid Unicode",
		`"arguments":[1]`:                      "must be an object",
		`"RequestState":"x"`:                   "another letter case",
		`"requestState":"","requestState":"x"`: "given twice",
		`"input_responses":{"a":{}}`:           "another letter case",
		`"inputResponses":[1]`:                 "must be an object",
		`"requestState":"x"`:                   "did not ask for",
		`"inputResponses":{"sure":{}}`:         "did not ask for",
	} {
		a.send(params).WantRefusal(t, 400, -32602, "7", words)
	}
	a.refund(`{"a":"`+strings.Repeat("x", 100)+`"}`).WantRefusal(t, 413, -31413, "7", "100 bytes")
	if records, _ := a.store.size(); records > 0 {
		t.Errorf("the store has %d records", records)
	}

	a.allow(`{}`)
	testkit.Post(a.chain, `{"jsonrpc":"2.0","method":"tools/call","params":{"name":"refund"}}`, "X-User", "ann", "X-Client", "desktop").
		WantRefusal(t, 400, -32600, "", `must have an "id"`)
	a.send(`"inputResponses":{"sure":{}}`).Want(t, 400)
	a.wantRuns(0)
	a.refund(`{}`).wantRun()
}

func TestApprovalIsForOneCallerClientTenantAndWorkspace(t *testing.T) {
	type caller struct {
		issuer, subject, client, tenant, path, tool string
		workspace                                   reqctx.Workspace
	}
	a := newApp(t, func(c *approval.Config) { c.Tools["erase"] = approval.Rule{} })
	send := func(c caller) reply {
		ctx := reqctxtest.WithTenant(t.Context(), reqctx.Tenant{Name: c.tenant})
		ctx = reqctxtest.WithPrincipal(ctx, reqctx.Principal{Issuer: c.issuer, Subject: c.subject, ClientID: c.client})
		r := testkit.NewRequest(http.MethodPost, testkit.Call(c.tool)).WithContext(reqctxtest.WithWorkspace(ctx, c.workspace))
		r.URL.Path = c.path
		return reply{t, testkit.Serve(a.gate.Middleware(a), r)}
	}
	ann := caller{"test", "ann", "desktop", "acme", "/mcp", "refund", reqctx.Workspace{ID: "w", Root: t.TempDir(), Values: map[string]string{"Env": "test"}}}
	link := send(ann).link()
	wantText(t, a.browser("ann").Do(http.MethodGet, link, "").Body, ">acme<", "id: &#34;w&#34;", "&#34;Env&#34;: &#34;test&#34;")
	if got := a.browser("ann").Do(http.MethodGet, strings.Replace(link, "=acme", "=other", 1), ""); got.Status != 404 {
		t.Errorf("the link with another tenant gives %d", got.Status)
	}
	a.answer(link, "allow")
	for _, change := range []func(*caller){
		func(c *caller) { c.issuer = "other" },
		func(c *caller) { c.subject = "bob" },
		func(c *caller) { c.client = "other" },
		func(c *caller) { c.tenant = "other" },
		func(c *caller) { c.path = "/admin/mcp" },
		func(c *caller) { c.tool = "erase" },
		func(c *caller) { c.workspace.ID = "other" },
		func(c *caller) { c.workspace.Root = t.TempDir() },
		func(c *caller) { c.workspace.Values = map[string]string{"Env": "live"} },
	} {
		other := ann
		change(&other)
		send(other).link()
	}
	send(ann).wantRun()
	a.wantRuns(1)
}

// together runs n calls that each read the store before any of them writes it.
func together(a *app, n int, call func(i int)) {
	a.store.beforePut = func(authserver.Record) error { time.Sleep(time.Millisecond); return nil }
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() { call(i) })
	}
	wg.Wait()
}

func TestConcurrentRetriesOnReplicasRunOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, nil)
		b := newApp(t, func(c *approval.Config) { c.Store = a.store })
		answers := make([]reply, 20)
		retry := func(i int) { answers[i] = []*app{a, b}[i%2].refund(`{}`) }
		together(a, 20, retry)
		link := answers[0].link()
		for _, answer := range answers {
			if answer.link() != link {
				t.Fatalf("one call has the links %s and %s", link, answer.link())
			}
		}
		browser := a.browser("ann")
		ticket := approvalkit.Ticket(browser.Do(http.MethodGet, link, "").Body)
		browser.Client.Transport = b.browser("").Client.Transport
		approvalkit.Submit(browser, link, ticket, "allow")
		together(a, 20, retry)
		if runs := len(a.bodies) + len(b.bodies); runs != 1 {
			t.Errorf("the call ran %d times", runs)
		}
	})
}

func TestOpenApprovalsAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, func(c *approval.Config) { c.MaxOpen = 3 })
		answers := make([]reply, 30)
		together(a, 30, func(i int) { answers[i] = a.refund(fmt.Sprintf(`{"n":%d}`, i), "X-Client", fmt.Sprint(i)) })
		if records, _ := a.store.size(); records != 1+3 {
			t.Errorf("the store has %d records, want a ledger and 3 requests", records)
		}
		for _, answer := range answers {
			if answer.Status == http.StatusOK {
				a.answer(answer.link(), "deny")
			}
		}
		// A denial frees no place, or a model could go on asking with other words.
		refused := a.refund(`{"please":true}`).WantRefusal(t, 429, -31429, "7", "ask the user")
		if got := refused.Header.Get("Retry-After"); got != "600" {
			t.Errorf("Retry-After is %s", got)
		}
		a.refund(`{}`, "X-User", "bob").link()
		time.Sleep(10 * time.Minute)
		for i := range 300 { // a call that has run takes no place, and the ledger does not grow for ever
			a.allow(fmt.Sprintf(`{"n":%d}`, i))
			a.refund(fmt.Sprintf(`{"n":%d}`, i)).wantRun()
		}
		if ledger := a.store.written[len(a.store.written)-1]; len(ledger.Data) > 25_000 {
			t.Errorf("the ledger has %d bytes", len(ledger.Data))
		}
	})
}

func TestArgumentsDoNotOutlastTheQuestion(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a := newApp(t, nil)
		large := func(n int) string { return fmt.Sprintf(`{"card":"%s%d"}`, strings.Repeat("4242", 5000), n) }
		links := []string{a.refund(large(1)).link(), a.refund(large(2)).link(), a.refund(large(3)).link()}
		a.answer(links[0], "allow")
		a.answer(links[1], "deny")
		if _, bytes := a.store.size(); bytes < 20_000 || bytes > 40_000 {
			t.Errorf("with one call unanswered the store has %d bytes", bytes)
		}
		time.Sleep(10 * time.Minute)
		if _, bytes := a.store.size(); bytes > 2000 {
			t.Errorf("with every call answered or expired the store has %d bytes", bytes)
		}
		for _, r := range a.store.written {
			var plain []byte
			_ = json.Unmarshal([]byte(r.Data), &plain)
			_, secret, _ := strings.Cut(links[2], "id=")
			if text := r.ID + r.Data + string(plain); strings.Contains(text, "42424242") || strings.Contains(text, secret) {
				t.Fatalf("the store could read %.200s", text)
			}
		}
	})
}

func TestRefusalFurtherInSpendsNoApproval(t *testing.T) {
	testkit.Eras(t, func(t *testing.T, era string) {
		streams, _ := mcpmw.NewStreams(mcpmw.StreamsConfig{Logger: testkit.Quiet})
		_ = streams.Shutdown(t.Context())
		var obstacle http.Handler
		a := newApp(t, nil, func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { cmp.Or(obstacle, next).ServeHTTP(w, r) })
		})
		send := func() reply {
			return a.send(`"_meta":{"io.modelcontextprotocol/protocolVersion":"`+era+`"}`, "Mcp-Protocol-Version", era)
		}
		a.answer(send().link(), "allow")
		obstacle = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			refuseAsAQuota(w, r)
		})
		send().Want(t, 429)
		obstacle = streams.Middleware(a)
		send().Want(t, 503)
		obstacle = nil
		send().wantRun()
		send().link()
	})
}

func TestCallThatMayHaveRunSpendsItsApproval(t *testing.T) {
	var hangUp context.CancelFunc
	for name, handle := range map[string]http.HandlerFunc{
		"a timeout": func(http.ResponseWriter, *http.Request) { time.Sleep(6 * time.Minute) },
		"a hang-up": func(w http.ResponseWriter, r *http.Request) { hangUp(); mcpmw.Refuse(w, r, mcpmw.Refusal{}) },
		"a panic":   func(http.ResponseWriter, *http.Request) { panic("oops") },
		"an error":  func(w http.ResponseWriter, _ *http.Request) { http.Error(w, "oops", http.StatusInternalServerError) },
		"a refusal after the body was read": func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.ReadAll(r.Body)
			mcpmw.Refuse(w, r, mcpmw.Refusal{})
		},
		"a compressed answer": func(w http.ResponseWriter, r *http.Request) {
			if got := r.Header.Get("Accept-Encoding"); got != "identity" {
				t.Errorf("the handler was offered %q", got)
			}
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = io.WriteString(w, "\x1f\x8b")
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				timeout, _ := mcpmw.NewTimeout(mcpmw.TimeoutConfig{Logger: testkit.Quiet})
				a := newApp(t, nil, mcpmw.Recover(testkit.Quiet), timeout.Middleware)
				a.allow(`{}`)
				a.handle = handle
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				hangUp = cancel
				testkit.Serve(a.chain, request(``, "Accept-Encoding", "gzip").WithContext(ctx))
				a.handle = nil
				a.refund(`{}`).link()
			})
		})
	}
}

func TestTimeoutOfAnApprovedCallIsNotHeldBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		timeout, _ := mcpmw.NewTimeout(mcpmw.TimeoutConfig{Default: time.Second, Logger: testkit.Quiet})
		a := newApp(t, nil, timeout.Middleware)
		a.allow(`{}`)
		a.handle = func(http.ResponseWriter, *http.Request) { time.Sleep(time.Minute) }
		r := request(``, "Accept", "application/json")
		r.RequestURI = ""
		start := time.Now()
		resp, err := testkit.InMemory(t, &http.Server{Handler: a.chain}, false).Do(r)
		if err != nil {
			t.Fatal(err)
		}
		defer resp.Body.Close()
		if body, _ := io.ReadAll(resp.Body); time.Since(start) != time.Second || !strings.Contains(string(body), "did not finish") {
			t.Errorf("after %v: %s", time.Since(start), body)
		}
		time.Sleep(time.Minute)
	})
}

func TestStoreOutageIs503(t *testing.T) {
	a := newApp(t, nil)
	a.allow(`{}`)
	link := a.refund(`{"n":2}`).link()
	a.store.down.Store(true)
	a.refund(`{}`).WantRefusal(t, 503, -31503, "7", "Try again")
	if page := a.browser("ann").Do(http.MethodGet, link, ""); page.Status != 503 || !strings.Contains(page.Body, "Open the page again") {
		t.Errorf("the page is %d %s", page.Status, page.Body)
	}
	testkit.Post(a.chain, testkit.Call("search")).Want(t, 200)
	a.store.down.Store(false)

	a.store.beforePut = func(authserver.Record) error { return errDown }
	a.refund(`{}`).Want(t, 503)
	a.store.beforePut = func(r authserver.Record) error {
		if strings.Contains(r.Kind, "request") {
			return errDown
		}
		return nil
	}
	a.refund(`{"n":3}`).Want(t, 503)
	a.wantRuns(1)
	a.store.beforePut = nil
	a.allow(`{"n":3}`) // the retry makes up for the write that failed
	a.refund(`{}`).wantRun()
}

func TestRulesChooseTheCalls(t *testing.T) {
	amount := func(call reqctx.Call) (int, error) {
		var args struct {
			Amount int `json:"amount"`
		}
		err := call.DecodeArguments(&args)
		return args.Amount, err
	}
	a := newApp(t, func(c *approval.Config) {
		c.MaxOpen = 3
		c.Tools = approval.Rules{"admin_*": {}, "admin_list": {Exempt: true}, "refund": {
			If: func(_ context.Context, _ reqctx.Principal, call reqctx.Call) (bool, error) {
				n, err := amount(call)
				if n == 13 {
					err = errDown
				}
				return n > 100, err
			},
			Describe: func(_ context.Context, who reqctx.Principal, call reqctx.Call) (string, error) {
				n, _ := amount(call)
				if n > 1000 {
					return "", errDown
				}
				return fmt.Sprintf("%s refunds $%d.", who.Subject, n), nil
			},
		}}
	})
	a.refund(`{"amount":100}`).wantRun()
	a.refund(`{"Amount":500}`).WantRefusal(t, 400, -32602, "7", "spelled differently")
	a.refund(`{"amount":13}`).Want(t, 503)
	for i := range 4 { // a call that gets no page keeps no place
		a.refund(fmt.Sprintf(`{"amount":200%d}`, i)).Want(t, 503)
	}
	wantText(t, a.browser("ann").Do(http.MethodGet, a.refund(`{"amount":101}`).link(), "").Body, "ann refunds $101.")
	reply{t, testkit.Post(a.chain, testkit.Call("admin_erase"), "X-User", "ann")}.link()
	reply{t, testkit.Post(a.chain, testkit.Call("admin_list"), "X-User", "ann")}.wantRun()
	reply{t, testkit.Post(a.chain, testkit.RPC("prompts/get", `{"name":"admin_erase"}`), "X-User", "ann")}.wantRun()
}

func TestCallersWithNoUser(t *testing.T) {
	machine := reqctxtest.WithPrincipal(t.Context(), reqctx.Principal{Issuer: "test", ClientID: "nightly"})
	send := func(ctx context.Context, a *app) testkit.Reply {
		return testkit.Serve(a.gate.Middleware(a), request(``).WithContext(ctx))
	}
	a := newApp(t, nil)
	send(machine, a).WantRefusal(t, 403, -31403, "7", "person's approval")
	send(t.Context(), a).WantRefusal(t, 403, -31403, "7", "person's approval")
	a.wantRuns(0)

	var failure error
	a = newApp(t, func(c *approval.Config) {
		c.Unattended = func(_ context.Context, who reqctx.Principal, _ reqctx.Call) (bool, error) {
			return who.ClientID != "", failure
		}
	})
	send(t.Context(), a).Want(t, 403)
	a.refund(`{}`).link() // a user is still asked
	send(machine, a).Want(t, 200)
	failure = errors.New("no answer")
	send(machine, a).Want(t, 503)
	a.wantRuns(1)
}

func TestAnonymousCallerIsAskedToSignIn(t *testing.T) {
	issuer := oauthtest.NewIssuer()
	defer issuer.Close()
	auth, err := oauth.New(oauth.Config{Resource: "http://localhost/mcp", Issuer: issuer.URL, AllowAnonymous: true})
	if err != nil {
		t.Fatal(err)
	}
	a := newApp(t, nil)
	wantText(t, testkit.Post(auth.Middleware(a.gate.Middleware(a)), testkit.Call("refund")).Want(t, 401).Header.Get("WWW-Authenticate"), "resource_metadata")
	a.wantRuns(0)
}

func TestTaskIsToldByAnError(t *testing.T) {
	a := newApp(t, nil)
	body := testkit.RPC("tools/call", `{"name":"refund","task":{"ttl":1000}}`)
	told := testkit.Post(a.chain, body, "X-User", "ann").WantRefusal(t, 200, -31403, "7", "needs the user's approval")
	a.answer(approvalkit.Link(t, told.Body), "allow")
	a.result = `{"task":{"taskId":"t1","status":"working"}}`
	wantText(t, testkit.Post(a.chain, body, "X-User", "ann").Body, "t1")
	testkit.Post(a.chain, body, "X-User", "ann")
	a.wantRuns(1)
}

func TestAuditTiesAskAnswerAndRun(t *testing.T) {
	var answers []approval.Answer
	log, logged := testkit.Log()
	a := newApp(t, func(c *approval.Config) {
		c.Logger, c.OnAnswer = log, func(_ context.Context, answer approval.Answer) { answers = append(answers, answer) }
	})
	link := a.refund(`{}`).link()
	a.answer(link, "allow")
	a.answer(link, "allow") // a double click
	a.refund(`{}`).wantRun()

	asked, ran := a.events[0], a.events[1]
	id := asked.Attrs()[0].Value.String()
	if asked.Reason != "approval_pending" || asked.Subject != "ann" || ran.Outcome != mcpmw.OutcomeOK || ran.Attrs()[0].String() != "approval="+id {
		t.Errorf("the events are %+v and %+v", asked, ran)
	}
	want := approval.Answer{ID: id, Issuer: "test", Subject: "ann", ClientID: "desktop", Tool: "refund", Arguments: "{}", Allowed: true}
	if len(answers) != 1 || answers[0] != want {
		t.Errorf("the answers are %+v, want %+v", answers, want)
	}
	wantText(t, logged.String(), "approval="+id+" allowed=true too_late=false name=refund")
	if _, secret, _ := strings.Cut(link, "id="); strings.Contains(logged.String(), secret) || a.browser("ann").Do(http.MethodGet, "/approve?id="+id, "").Status != 404 {
		t.Errorf("the log leads to the page: %s", logged)
	}
}

func TestLoginBehindTheGateIsRefused(t *testing.T) {
	a := newApp(t, nil, testkit.HeaderLogin())
	a.allow(`{}`)
	a.refund(`{}`).Want(t, 500)
}

func TestNewReportsEveryFault(t *testing.T) {
	_, err := approval.New(approval.Config{
		URL: "http://shop.example/approve", TTL: 600, MaxOpen: -1,
		Tools: approval.Rules{"a*b": {}, "c": {Exempt: true, If: func(context.Context, reqctx.Principal, reqctx.Call) (bool, error) { return true, nil }}},
	})
	wantText(t, fmt.Sprint(err), "Config.URL", "not https", "Config.User", "Config.LoginURL", "Config.TTL", "Config.MaxOpen", `Tools["a*b"]`, `Tools["c"]`)
	_, err = approval.New(approval.Config{})
	wantText(t, fmt.Sprint(err), "no call would need approval", "URL: it is empty")
	for _, bad := range []string{"/approve", "shop.example/approve", site + "/approve?a=b", site + "/{tenant}/approve"} {
		cfg := approvalkit.Config(site, "refund")
		cfg.URL = bad
		_, err = approval.New(cfg)
		wantText(t, fmt.Sprint(err), "Config.URL")
	}
}
