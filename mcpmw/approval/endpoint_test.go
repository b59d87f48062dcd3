package approval_test

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/approvalkit"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/reqctx"
)

// newServer returns a server whose "refund" asks for a reason, and then counts a run.
func newServer(runs *atomic.Int64) *mcp.Server {
	server := testkit.NewServer()
	schema := map[string]any{"type": "object", "properties": map[string]any{}}
	server.AddTool(&mcp.Tool{Name: "refund", InputSchema: schema}, func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if len(req.Params.InputResponses) == 0 {
			return &mcp.CallToolResult{RequestState: "asked", InputRequests: mcp.InputRequestMap{"reason": &mcp.ElicitParams{Message: "Why?", RequestedSchema: schema}}}, nil
		}
		runs.Add(1)
		return testkit.TextResult("refunded after " + req.Params.RequestState), nil
	})
	for name, hints := range map[string]*mcp.ToolAnnotations{"search": {ReadOnlyHint: true}, "add": {DestructiveHint: new(false)}, "erase": nil, "reset": nil} {
		server.AddTool(&mcp.Tool{Name: name, InputSchema: schema, Annotations: hints}, func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return testkit.TextResult("ran"), nil
		})
	}
	return server
}

// serve puts a's Gate in an endpoint in front of h, where every caller is ann, and returns its URL.
func (a *app) serve(h http.Handler) string {
	mux := http.NewServeMux()
	url := testkit.Listen(a.t, mux) + "/mcp"
	endpoint, err := handlers.NewEndpoint(h, handlers.EndpointConfig{
		URL: url, Inner: []testkit.Middleware{a.gate.Middleware}, Logger: testkit.Quiet,
		Identify: func(*http.Request) (reqctx.Principal, error) {
			return reqctx.Principal{Issuer: "test", Subject: "ann"}, nil
		},
	})
	if err != nil {
		a.t.Fatal(err)
	}
	a.t.Cleanup(func() { _ = endpoint.Shutdown(context.Background()) })
	mux.Handle("/mcp", endpoint)
	return url
}

func callText(t *testing.T, session *mcp.ClientSession, tool string) string {
	t.Helper()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool})
	if err != nil {
		t.Fatal(err)
	}
	return testkit.Text(result)
}

func newProxy(t *testing.T, url string) http.Handler {
	proxy, err := handlers.NewProxy(handlers.ProxyConfig{URL: url, Logger: testkit.Quiet})
	if err != nil {
		t.Fatal(err)
	}
	return proxy
}

func TestRealClientAndServer(t *testing.T) {
	for _, kind := range []string{"go-sdk", "proxy"} {
		for _, opensURLs := range []bool{false, true} {
			t.Run(fmt.Sprint(kind, " URLs ", opensURLs), func(t *testing.T) {
				testkit.Eras(t, func(t *testing.T, era string) {
					var runs, opened atomic.Int64
					h := gosdk.Handler(newServer(&runs), nil)
					if kind == "proxy" {
						h = newProxy(t, testkit.Listen(t, h))
					}
					a := newApp(t, func(c *approval.Config) { c.Wait = time.Millisecond })
					can := &mcp.ElicitationCapabilities{Form: &mcp.FormElicitationCapabilities{}}
					if opensURLs {
						can.URL = &mcp.URLElicitationCapabilities{}
					}
					var atOnce atomic.Bool
					session := testkit.Connect(t, a.serve(h), era, nil, &mcp.ClientOptions{
						Capabilities: &mcp.ClientCapabilities{Elicitation: can},
						ElicitationHandler: func(_ context.Context, req *mcp.ElicitRequest) (*mcp.ElicitResult, error) {
							if req.Params.URL != "" {
								if opened.Add(1); atOnce.Load() {
									a.answer(req.Params.URL, "allow")
								}
							}
							return &mcp.ElicitResult{Action: "accept"}, nil
						},
					})
					a.answer(approvalkit.Link(t, callText(t, session, "refund")), "allow")
					wantText(t, callText(t, session, "refund"), "refunded after asked")

					atOnce.Store(true)
					second, want, wantRuns, wantOpened := callText(t, session, "refund"), "needs a new approval", int64(1), int64(0)
					if opensURLs && era == testkit.StatelessEra {
						want, wantRuns, wantOpened = "refunded after asked", 2, 2
					}
					if wantText(t, second, want); runs.Load() != wantRuns || opened.Load() != wantOpened {
						t.Errorf("%d runs and %d links opened, want %d and %d", runs.Load(), opened.Load(), wantRuns, wantOpened)
					}
				})
			})
		}
	}
}

func TestProxyKeepsAnApprovalOnlyIfNothingWasDone(t *testing.T) {
	var status atomic.Int64
	a := newApp(t, nil)
	a.handle = newProxy(t, testkit.Listen(t, http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(int(status.Load())) }))).ServeHTTP
	a.allow(`{}`)
	status.Store(http.StatusUnauthorized)
	a.refund(`{}`).has("nothing was done")
	status.Store(http.StatusInternalServerError)
	a.refund(`{}`).has("may have taken effect")
	a.refund(`{}`).link()
}

func TestQuotaAndApprovalSpendNothingOfEachOther(t *testing.T) {
	for _, inResult := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			quotas, err := ratelimit.NewQuotas(ratelimit.QuotasConfig{
				Quotas:         []ratelimit.Quota{{Period: ratelimit.Daily, Size: func(context.Context) (int, error) { return 1, nil }}},
				RefuseInResult: func(*http.Request) bool { return inResult }, Logger: testkit.Quiet,
			})
			if err != nil {
				t.Fatal(err)
			}
			defer func() { _ = quotas.Shutdown(t.Context()) }()
			a := newApp(t, func(c *approval.Config) { c.TTL = 48 * time.Hour }, quotas.Middleware)
			a.allow(`{"n":1}`)
			a.allow(`{"n":2}`)
			a.refund(`{"n":1}`).wantRun()
			a.refund(`{"n":2}`).has("used up")
			time.Sleep(24 * time.Hour)
			a.refund(`{"n":2}`).wantRun()
		})
	}
}

func TestRulesByAnnotation(t *testing.T) {
	byAnnotation := func(c *approval.Config) {
		c.Tools, c.DestructiveTools = approval.Rules{"reset": {Exempt: true}, "*": {Exempt: true}}, &approval.Rule{}
	}
	a := newApp(t, byAnnotation)
	session := testkit.Connect(t, a.serve(gosdk.Handler(newServer(nil), nil)), testkit.StatelessEra, nil, nil)
	for tool, want := range map[string]string{"search": "ran", "add": "ran", "reset": "ran", "erase": "approval", "unlisted": "approval"} {
		wantText(t, callText(t, session, tool), want)
	}
	a.refund(`{}`).Want(t, 500) // that chain has no catalog

	broken := a.serve(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusInternalServerError) }))
	r := request(``)
	r.RequestURI, r.Host = "", ""
	r.URL, _ = r.URL.Parse(broken)
	resp, err := http.DefaultClient.Do(r)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusServiceUnavailable {
		t.Errorf("with no list of tools: %d", resp.StatusCode)
	}
}

func TestMisspeltToolIsFound(t *testing.T) {
	h := gosdk.Handler(newServer(nil), nil)
	if err := newApp(t, nil).gate.CheckAgainst(t.Context(), h); err != nil {
		t.Error(err)
	}
	a := newApp(t, func(c *approval.Config) { c.Tools["erasse"] = approval.Rule{} })
	wantText(t, fmt.Sprint(a.gate.CheckAgainst(t.Context(), h)), `Tools["erasse"]`, `meant for "erase"`)
}

func TestStdio(t *testing.T) {
	for want, change := range map[string]func(*approval.Config){
		"person's approval": nil,
		"<nil>": func(c *approval.Config) {
			*c = approval.Config{Tools: c.Tools, Unattended: func(context.Context, reqctx.Principal, reqctx.Call) (bool, error) { return true, nil }}
		},
	} {
		server := testkit.NewServer()
		testkit.AddTool(server, "refund", func(context.Context, *mcp.CallToolRequest) (string, error) { return "ran", nil })
		in, toServer := io.Pipe()
		fromServer, out := io.Pipe()
		h := newApp(t, change).gate.Middleware(gosdk.Handler(server, nil))
		go func() {
			_ = handlers.ServeStdio(t.Context(), h, handlers.StdioConfig{In: in, Out: out, Principal: &reqctx.Principal{Issuer: "test", Subject: "ann"}})
		}()
		session := testkit.ConnectTo(t, &mcp.IOTransport{Reader: fromServer, Writer: toServer}, testkit.StatelessEra, nil)
		result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "refund"})
		if wantText(t, fmt.Sprint(err), want); err == nil && testkit.Text(result) != "ran" {
			t.Errorf("got %s", testkit.Text(result))
		}
	}
}

func TestAnEndpointsCheckFindsAMistypedRule(t *testing.T) {
	a := newApp(t, func(c *approval.Config) { c.Tools = approval.Rules{"eraes": {}} })
	ep, err := handlers.NewEndpoint(gosdk.Handler(newServer(nil), nil), handlers.EndpointConfig{
		URL: site + "/mcp", InsecureNoAuth: true, Inner: []testkit.Middleware{a.gate.Middleware},
	})
	if err != nil {
		t.Fatal(err)
	}
	defer ep.Shutdown(t.Context())
	wantText(t, fmt.Sprint(ep.Check(t.Context())), `Tools["eraes"]`)
}

func TestRulesByAnnotationInAChainBuiltByHand(t *testing.T) {
	a, h := newApp(t, func(c *approval.Config) { c.Tools, c.DestructiveTools = nil, &approval.Rule{} }), gosdk.Handler(newServer(nil), nil)
	catalog, err := mcpmw.NewCatalog(h, mcpmw.CatalogConfig{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = catalog.Shutdown(t.Context()) }()
	url := testkit.Listen(t, testkit.Chain(h, testkit.HeaderLogin(), catalog.ProvideAnnotations, a.gate.Middleware))
	session := testkit.Connect(t, url, testkit.StatelessEra, testkit.Sending(nil, "X-User", "ann"), nil)
	wantText(t, callText(t, session, "search"), "ran")
	wantText(t, callText(t, session, "erase"), "approval")
}
