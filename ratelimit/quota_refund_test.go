package ratelimit_test

import (
	"compress/gzip"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/modelcontextprotocol/go-sdk/jsonrpc"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/sessions"
)

const (
	inputRequired = `"result":{"resultType":"input_required","requestState":"s"}`
	urlRequired   = `"error":{"code":-32042,"message":"Visit.","data":{"elicitations":[{"mode":"url","url":"https://shop.example"}]}}`
)

func rpcError(code int, text string) string {
	return fmt.Sprintf(`"error":{"code":%d,"message":%q}`, code, text)
}

func answerWith(member string) string { return `{"jsonrpc":"2.0","id":7,` + member + "}" }

// callIn calls the tool search as ann, in an era.
func callIn(era string, header ...string) *http.Request {
	body := testkit.Call("search")
	if era == testkit.StatelessEra {
		body = testkit.RPC("tools/call", `{"name":"search","_meta":{"io.modelcontextprotocol/protocolVersion":"`+era+`"}}`)
	}
	return testkit.NewRequest(http.MethodPost, body,
		append(header, "X-User", "ann", "Mcp-Protocol-Version", era, "Mcp-Method", "tools/call", "Mcp-Name", "search")...)
}

// A watchedClient runs onWrite as each part of the body reaches it.
type watchedClient struct {
	*httptest.ResponseRecorder
	onWrite func()
}

func (w watchedClient) Write(p []byte) (int, error) {
	w.onWrite()
	return w.ResponseRecorder.Write(p)
}

func TestWhichAnswersAreGivenBack(t *testing.T) {
	const old, current = testkit.SessionEra, testkit.StatelessEra
	for name, c := range map[string]struct {
		era     string
		status  int
		member  string
		charged int
	}{
		"a result":                        {current, 200, `"result":{"resultType":"complete","content":[]}`, 1},
		"a tool's error":                  {current, 200, `"result":{"isError":true}`, 1},
		"a task":                          {current, 200, `"result":{"resultType":"task","taskId":"a","status":"input_required"}`, 1},
		"a task of the session era":       {old, 200, `"result":{"task":{"taskId":"a","status":"input_required"}}`, 1},
		"a result that repeats arguments": {current, 200, `"result":{"structuredContent":{"resultType":"input_required",` + urlRequired + `}}`, 1},
		"input_required":                  {current, 200, inputRequired, 0},
		"input_required at the end":       {current, 200, `"result":{"requestState":"` + strings.Repeat("s", 70_000) + `","resultType":"input_required"}`, 0},
		"input_required out of its era":   {old, 200, inputRequired, 1},
		"a URL to visit":                  {old, 200, urlRequired, 0},
		"-32042 with no URL":              {old, 200, rpcError(-32042, "Visit."), 1},
		"an unknown tool":                 {old, 200, rpcError(-32602, "Unknown tool: search"), 0},
		"another call's unknown tool":     {old, 200, rpcError(-32602, "Unknown tool: other"), 1},
		"a tool's own -32602":             {current, 400, rpcError(-32602, "no such order"), 1},
		"a tool's own -32601":             {current, 404, rpcError(-32601, "no such thing"), 1},
		"a missing capability":            {current, 400, rpcError(-32021, "Declare elicitation."), 0},
		"a request that is turned away":   {old, 400, rpcError(-32600, "Invalid."), 0},
		"an answer that needs a stream":   {old, 406, rpcError(-31406, "Accept a stream."), 1},
		"a server's error":                {current, 500, rpcError(-32603, "Oops."), 1},
		"an error that is too long":       {old, 400, rpcError(-32600, strings.Repeat("e", 70_000)), 1},
	} {
		for contentType, body := range map[string]string{
			"application/json":  answerWith(c.member),
			"text/event-stream": "data: {\"method\":\"notifications/progress\"}\n\nevent: message\r\ndata: " + answerWith(c.member) + "\r\n\n",
		} {
			for _, step := range []int{1, len(body)} {
				t.Run(fmt.Sprint(name, ", ", contentType, ", by ", step), func(t *testing.T) {
					q, h := metered(t, daily(9), http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
						w.Header().Set("Content-Type", contentType)
						w.WriteHeader(c.status)
						for part := range slices.Chunk([]byte(body), max(step, len(body)/200)) {
							_, _ = w.Write(part)
						}
					}))
					atLastByte := -1
					w := watchedClient{httptest.NewRecorder(), func() { atLastByte, _, _ = q.UsedBy(t.Context(), "daily", user("ann")) }}
					h.ServeHTTP(w, callIn(c.era))
					if wantUsed(t, q, "daily", user("ann"), c.charged); atLastByte != c.charged || w.Body.String() != body {
						t.Errorf("as the client got %.200q, %d was charged", w.Body, atLastByte)
					}
				})
			}
		}
	}
}

func TestWhatHappensFurtherInDecidesTheCharge(t *testing.T) {
	stream := func(events ...string) http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Type", "text/event-stream")
			_, _ = io.WriteString(w, "data: "+strings.Join(events, "\n\ndata: ")+"\n\n")
		}
	}
	refuse := func(status int) http.HandlerFunc {
		return func(w http.ResponseWriter, r *http.Request) {
			mcpmw.Refuse(w, r, mcpmw.Refusal{Piece: "own", Reason: "no", Status: status, Message: "No."})
		}
	}
	drained, _ := mcpmw.NewStreams(mcpmw.StreamsConfig{Logger: testkit.Quiet})
	_ = drained.Shutdown(t.Context())
	usedUp := daily(0)
	usedUp.RefuseInResult = func(*http.Request) bool { return true }
	inner, _ := metered(t, usedUp, mcpHandler)
	unreachable, err := handlers.NewProxy(handlers.ProxyConfig{URL: "http://" + testkit.FreeAddr(t), Logger: testkit.Quiet})
	if err != nil {
		t.Fatal(err)
	}
	for name, c := range map[string]struct {
		handler http.Handler
		charged int
	}{
		"a plain 404":             {http.NotFoundHandler(), 0},
		"a 415 with no body":      {http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusUnsupportedMediaType) }), 0},
		"a plain 502":             {http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusBadGateway) }), 1},
		"no answer":               {mcpHandler, 1},
		"a panic":                 {mcpmw.Recover(testkit.Quiet)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("oops") })), 1},
		"the app's own refusal":   {refuse(422), 0},
		"a server that drains":    {drained.Middleware(mcpHandler), 0},
		"an upstream that's down": {unreachable, 0},
		"a refusal in a result":   {inner.Middleware(mcpHandler), 0},
		"two answers":             {stream(answerWith(urlRequired), answerWith(urlRequired)), 0},
		"the client's own error, passed on": {
			stream(`{"jsonrpc":"2.0","id":1,"method":"elicitation/create"}`, answerWith(urlRequired)), 1,
		},
	} {
		t.Run(name, func(t *testing.T) {
			q, h := metered(t, daily(9), c.handler)
			testkit.Serve(testkit.Chain(mcpHandler, testkit.HeaderLogin(), q.Middleware), callIn(testkit.SessionEra)) // so that a second refund would show
			testkit.Serve(h, callIn(testkit.SessionEra))
			wantUsed(t, q, "daily", user("ann"), 1+c.charged)
		})
	}
}

func TestAnOfferOfCompressionChangesNoCharge(t *testing.T) {
	q, h := metered(t, daily(9), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		var out io.Writer = w
		if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
			w.Header().Set("Content-Encoding", "gzip")
			zipped := gzip.NewWriter(w)
			defer zipped.Close()
			out = zipped
		}
		_, _ = io.WriteString(out, answerWith(inputRequired))
	}))
	testkit.Serve(h, callIn(testkit.StatelessEra, "Accept-Encoding", "gzip")).Want(t, 200)
	wantUsed(t, q, "daily", user("ann"), 0)
}

func TestARefundGoesToThePeriodThatWasCharged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, h := metered(t, daily(9), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Header.Get("X-Slow") != "" {
				time.Sleep(time.Minute)
				http.NotFound(w, r)
			}
		}))
		time.Sleep(24*time.Hour - time.Second)
		go callAs(h, "ann", "search", "X-Slow", "yes")
		time.Sleep(2 * time.Second)
		callAs(h, "ann", "search").Want(t, 200)
		time.Sleep(time.Minute)
		wantUsed(t, q, "daily", user("ann"), 1)
	})
}

// A shop is a go-sdk server behind an endpoint with quotas, where every caller is ann.
type shop struct {
	*handlers.Endpoint
	server *mcp.Server
	client *http.Client
}

func newShop(t *testing.T, quotas ratelimit.QuotasConfig, opts *gosdk.Options) *shop {
	t.Helper()
	s := &shop{server: testkit.NewServer()}
	var err error
	s.Endpoint, err = handlers.NewEndpoint(gosdk.Handler(s.server, opts), handlers.EndpointConfig{
		URL:      "http://localhost/mcp",
		Identify: func(*http.Request) (reqctx.Principal, error) { return user("ann").Principal, nil },
		Policy:   &mcpmw.Policy{Tools: mcpmw.Rules{"*": {}, "secret": {Roles: []string{"staff"}}}},
		Quotas:   &quotas, Timeout: mcpmw.TimeoutConfig{Default: time.Minute}, Logger: testkit.Quiet,
		Results: &mcpmw.ResultsConfig{MaxBytes: 10_000},
	})
	if err != nil {
		t.Fatal(err)
	}
	s.client = testkit.InMemory(t, &http.Server{Handler: s}, false)
	t.Cleanup(func() { _ = s.Shutdown(context.Background()) })
	return s
}

func (s *shop) add(name string, run mcp.ToolHandler) {
	s.server.AddTool(&mcp.Tool{Name: name, InputSchema: map[string]any{"type": "object"}}, run)
}

func (s *shop) connect(t *testing.T, era string, reply func() (*mcp.ElicitResult, error)) *mcp.ClientSession {
	t.Helper()
	return testkit.Connect(t, "http://localhost/mcp", era, s.client, &mcp.ClientOptions{
		ElicitationHandler: func(context.Context, *mcp.ElicitRequest) (*mcp.ElicitResult, error) { return reply() },
	})
}

func accept() (*mcp.ElicitResult, error) { return &mcp.ElicitResult{Action: "accept"}, nil }

// asksFirst is a tool that needs a second round.
func asksFirst(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
	if req.Params.InputResponses == nil {
		return &mcp.CallToolResult{InputRequests: mcp.InputRequestMap{"sure": &mcp.ElicitParams{Message: "Sure?"}}}, nil
	}
	return testkit.TextResult("done"), nil
}

func TestAQuotaOfThreeServesThreeCallsThatAskForInput(t *testing.T) {
	testkit.Eras(t, func(t *testing.T, era string) {
		synctest.Test(t, func(t *testing.T) {
			cfg := daily(3)
			cfg.Costs = map[string]int{"usage": 0}
			s := newShop(t, cfg, nil)
			s.add("order", asksFirst)
			testkit.AddTool(s.server, "usage", func(ctx context.Context, _ *mcp.CallToolRequest) (string, error) {
				usage, err := s.Quotas().Usage(ctx)
				return fmt.Sprint(usage), err
			})
			session := s.connect(t, era, accept)
			for range 3 {
				testkit.MustCall(t.Context(), t, session, "order", nil)
			}
			if _, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "order"}); err == nil || !strings.Contains(err.Error(), "Too Many Requests") {
				t.Fatalf("the fourth call: %v", err)
			}
			if got := testkit.MustCall(t.Context(), t, session, "usage", nil); got != "[{daily 3 3 2000-01-02 00:00:00 +0000 UTC}]" {
				t.Errorf("the usage is %s", got)
			}
			if list, err := s.connect(t, era, accept).ListTools(t.Context(), nil); err != nil || len(list.Tools) != 2 {
				t.Errorf("a new client's list: %v, %v", list, err)
			}
		})
	})
}

func TestGoSDKShowsARefusalThatComesInAResult(t *testing.T) {
	testkit.Eras(t, func(t *testing.T, era string) {
		synctest.Test(t, func(t *testing.T) {
			cfg := daily(1)
			cfg.RefuseInResult = func(*http.Request) bool { return true }
			s := newShop(t, cfg, nil)
			s.add("order", asksFirst)
			session := s.connect(t, era, accept)
			testkit.MustCall(t.Context(), t, session, "order", nil)
			result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "order"})
			if err != nil || !result.IsError || !strings.Contains(testkit.Text(result), "It renews on 2 January 2000") {
				t.Errorf("got %v, %v", result, err)
			}
		})
	})
}

func TestWhatAGoSDKToolIsCharged(t *testing.T) {
	fails := func(err error) mcp.ToolHandler {
		return func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) { return nil, err }
	}
	hangs := func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		<-ctx.Done()
		return nil, ctx.Err()
	}
	for name, c := range map[string]struct {
		tool     mcp.ToolHandler
		patience time.Duration
		charged  int
	}{
		"unknown":       {nil, time.Hour, 0},
		"secret":        {asksFirst, time.Hour, 0},
		"fails":         {fails(errors.New("oops")), time.Hour, 1},
		"invalidParams": {fails(&jsonrpc.Error{Code: jsonrpc.CodeInvalidParams, Message: "no such order"}), time.Hour, 1},
		"timesOut":      {hangs, time.Hour, 1},
		"isLeft":        {hangs, time.Second, 1},
		"panics":        {func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) { panic("oops") }, time.Hour, 1},
		"tooLarge": {func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			return testkit.TextResult(strings.Repeat("x", 20_000)), nil
		}, time.Hour, 1},
	} {
		for _, document := range []bool{false, true} {
			t.Run(fmt.Sprint(name, " JSONResponse=", document), func(t *testing.T) {
				testkit.Eras(t, func(t *testing.T, era string) {
					synctest.Test(t, func(t *testing.T) {
						s := newShop(t, daily(9), &gosdk.Options{JSONResponse: document})
						if c.tool != nil {
							s.add(name, c.tool)
						}
						ctx, cancel := context.WithTimeout(t.Context(), c.patience)
						defer cancel()
						if result, err := s.connect(t, era, accept).CallTool(ctx, &mcp.CallToolParams{Name: name}); err == nil && !result.IsError {
							t.Fatal("the call succeeded")
						}
						time.Sleep(2 * time.Minute)
						wantUsed(t, s.Quotas(), "daily", user("ann"), c.charged)
					})
				})
			})
		}
	}
}

func TestOnlyTheToolsOwnRequestForAURLIsFree(t *testing.T) {
	for _, document := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			visit := mcp.URLElicitationRequiredError([]*mcp.ElicitParams{{Mode: "url", URL: "https://shop.example", ElicitationID: "a"}})
			s := newShop(t, daily(9), &gosdk.Options{JSONResponse: document})
			s.add("link", func(context.Context, *mcp.CallToolRequest) (*mcp.CallToolResult, error) { return nil, visit })
			s.add("order", asksFirst)
			session := s.connect(t, testkit.SessionEra, func() (*mcp.ElicitResult, error) { return nil, visit })
			for charged, tool := range []string{"link", "order"} {
				_, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool})
				if wire, ok := errors.AsType[*jsonrpc.Error](err); !ok || wire.Code != -32042 {
					t.Fatalf("%s: %v", tool, err)
				}
				wantUsed(t, s.Quotas(), "daily", user("ann"), charged)
			}
		})
	}
}

func TestACallThatIsStoppedStaysCharged(t *testing.T) {
	for name, stop := range map[string]func(*shop, *mcp.ClientSession){
		"by a shutdown": func(s *shop, _ *mcp.ClientSession) {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			_ = s.Shutdown(ctx)
		},
		"by the end of its session": func(s *shop, session *mcp.ClientSession) {
			testkit.Serve(s, testkit.NewRequest(http.MethodDelete, "", "Mcp-Session-Id", session.ID()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := newShop(t, daily(9), &gosdk.Options{JSONResponse: true})
				s.add("search", func(ctx context.Context, _ *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
					<-ctx.Done()
					return nil, ctx.Err()
				})
				session := s.connect(t, testkit.SessionEra, accept)
				time.AfterFunc(time.Second, func() { stop(s, session) })
				if _, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: "search"}); err == nil {
					t.Fatal("the call succeeded")
				}
				time.Sleep(2 * time.Minute)
				wantUsed(t, s.Quotas(), "daily", user("ann"), 1)
			})
		})
	}
}

func TestAToolWhoseAnswerNeedsAStreamStaysCharged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newShop(t, daily(9), &gosdk.Options{EventStore: mcp.NewMemoryEventStore(nil)})
		s.add("search", func(_ context.Context, req *mcp.CallToolRequest) (*mcp.CallToolResult, error) {
			req.Extra.CloseSSEStream(mcp.CloseSSEStreamArgs{})
			time.Sleep(time.Second)
			return testkit.TextResult("found"), nil
		})
		session := s.connect(t, testkit.SessionEra, accept)
		testkit.Serve(s, callIn(testkit.SessionEra, "Mcp-Session-Id", session.ID(), "Accept", "application/json")).Want(t, 406)
		time.Sleep(time.Minute)
		wantUsed(t, s.Quotas(), "daily", user("ann"), 1)
	})
}

func TestAnAnonymousCallersToolCanAskForItsUsage(t *testing.T) {
	var q *ratelimit.Quotas
	q, h := metered(t, daily(9), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		usage, err := q.Usage(r.Context())
		if err != nil {
			t.Fatal(err)
		}
		fmt.Fprint(w, usage[0].Used)
	}))
	if got := callAs(h, "", "search").Body + callAs(h, "", "search").Body; got != "12" {
		t.Errorf("the tool saw %s", got)
	}
}

// Each of these gets an answer that a call which never ran could get too.
func TestACallThatIsStoppedAndThenRefusedStaysCharged(t *testing.T) {
	waits := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if w.Header().Set("Mcp-Session-Id", "s"); r.Header.Get("Mcp-Name") != "" {
			<-r.Context().Done()
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = io.WriteString(w, answerWith(`"result":{}`))
	})
	charged := func(t *testing.T, q *ratelimit.Quotas, reply testkit.Reply, status int) {
		t.Helper()
		reply.Want(t, status)
		wantUsed(t, q, "daily", user("ann"), 1)
	}
	for name, test := range map[string]func(*testing.T){
		"its client leaves": func(t *testing.T) {
			q, h := metered(t, daily(9), http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				<-r.Context().Done()
				w.WriteHeader(499)
			}))
			ctx, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			charged(t, q, testkit.Serve(h, callIn(testkit.SessionEra).WithContext(ctx)), 499)
		},
		"its anonymous caller signs in further in": func(t *testing.T) {
			manager, _ := sessions.New(sessions.Config{Logger: testkit.Quiet})
			defer func() { _ = manager.Shutdown(t.Context()) }()
			_, h := metered(t, daily(1), manager.Middleware(waits))
			testkit.Post(h, testkit.Initialize).Want(t, 200)
			time.AfterFunc(time.Second, func() { testkit.Post(h, testkit.RPC("ping", "{}"), "X-User", "ann", "Mcp-Session-Id", "s") })
			callAs(h, "", "search", "Mcp-Session-Id", "s", "Mcp-Name", "search").Want(t, 409)
			callAs(h, "", "search").Want(t, 429)
		},
		"it has no id, and the server shuts down": func(t *testing.T) {
			streams, _ := mcpmw.NewStreams(mcpmw.StreamsConfig{Logger: testkit.Quiet})
			q, h := metered(t, daily(9), streams.Middleware(waits))
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
			defer cancel()
			time.AfterFunc(time.Second, func() { _ = streams.Shutdown(ctx) })
			charged(t, q, testkit.Post(h, `{"jsonrpc":"2.0","method":"tools/call","params":{"name":"search"}}`, "X-User", "ann", "Mcp-Name", "search"), 503)
			time.Sleep(time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) { synctest.Test(t, test) })
	}
}
