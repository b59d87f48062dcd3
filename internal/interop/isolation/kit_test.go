// Package isolation_test shows that no caller reaches another's work, behind real
// MCP handlers.
package isolation_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	mcpgo "github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/reqctx"
)

// A job is one run of the tool. It goes on until it is released or cancelled.
type job struct {
	secret  string
	asks    bool // It waits for the answer to an elicitation, and not for its release.
	release func()

	released           context.Context
	started, cancelled atomic.Bool
	answer             atomic.Value
}

func (j *job) result() string { return "result of " + j.secret }

// jobs is the tool behind both SDKs. Its one argument is a job's secret.
type jobs struct {
	t        *testing.T
	bySecret sync.Map
	count    int
	running  atomic.Int64
}

// add prepares a job, whose secret has its owner's name in it.
func (js *jobs) add(owner *caller) *job {
	js.count++
	j := &job{secret: fmt.Sprintf("secret/%s/%d.", owner.name, js.count)}
	j.released, j.release = context.WithCancel(js.t.Context())
	js.bySecret.Store(j.secret, j)
	return j
}

func (js *jobs) run(ctx context.Context, secret string, elicit func() (any, error)) (string, error) {
	found, _ := js.bySecret.Load(secret)
	j, ok := found.(*job)
	if !ok {
		return "", errors.New("no such job")
	}
	j.started.Store(true)
	js.running.Add(1)
	defer js.running.Add(-1)
	if j.asks {
		answer, err := elicit()
		j.answer.Store(fmt.Sprint(answer))
		j.cancelled.Store(err != nil)
		return j.result(), err
	}
	select {
	case <-j.released.Done():
		return j.result(), nil
	case <-ctx.Done():
		j.cancelled.Store(true)
		return "", ctx.Err()
	}
}

var form = map[string]any{"type": "object", "properties": map[string]any{"text": map[string]any{"type": "string"}}}

// mcpGo serves the tool with mcp-go, as a call or as a task. A call reports
// progress first, so that its response is a stream.
func (js *jobs) mcpGo(opts ...server.StreamableHTTPOption) http.Handler {
	return js.mcpGoWith(new(server.Hooks), opts...)
}

func (js *jobs) mcpGoWith(hooks *server.Hooks, opts ...server.StreamableHTTPOption) http.Handler {
	s := server.NewMCPServer("test", "1", server.WithHooks(hooks), server.WithElicitation(),
		server.WithToolCapabilities(true), server.WithTaskCapabilities(true, true, true))
	s.AddTool(mcpgo.NewTool("work", mcpgo.WithTaskSupport(mcpgo.TaskSupportOptional)),
		func(ctx context.Context, req mcpgo.CallToolRequest) (*mcpgo.CallToolResult, error) {
			secret := req.GetString("secret", "")
			if req.Params.Task == nil {
				_ = s.SendNotificationToClient(ctx, "notifications/progress", map[string]any{"progressToken": 1, "progress": 1, "message": secret})
			}
			text, err := js.run(ctx, secret, func() (any, error) {
				got, err := s.RequestElicitation(ctx, mcpgo.ElicitationRequest{Params: mcpgo.ElicitationParams{Message: secret, RequestedSchema: form}})
				if err != nil {
					return nil, err
				}
				return got.Content, nil
			})
			return mcpgo.NewToolResultText(text), err
		})
	h := server.NewStreamableHTTPServer(s, append(opts, server.WithStreamableHTTPLogger(testkit.Quiet))...)
	js.t.Cleanup(func() { _ = h.Shutdown(context.Background()) })
	return h
}

// goSDK serves the tool with go-sdk, which has no tasks.
func (js *jobs) goSDK(opts *gosdk.Options) http.Handler {
	type arguments struct {
		Secret string `json:"secret"`
	}
	s := testkit.NewServer()
	mcp.AddTool(s, &mcp.Tool{Name: "work"}, func(ctx context.Context, req *mcp.CallToolRequest, in arguments) (*mcp.CallToolResult, any, error) {
		_ = req.Session.NotifyProgress(ctx, &mcp.ProgressNotificationParams{ProgressToken: 1, Progress: 1, Message: in.Secret})
		text, err := js.run(ctx, in.Secret, func() (any, error) {
			got, err := req.Session.Elicit(ctx, &mcp.ElicitParams{Message: in.Secret, RequestedSchema: form})
			if err != nil {
				return nil, err
			}
			return got.Content, nil
		})
		return testkit.TextResult(text), nil, err
	})
	return gosdk.Handler(s, opts)
}

// inBubble runs test on synctest's clock, where [caller.start] can wait until the
// server has done all that it will.
func inBubble(t *testing.T, test func(*testing.T, *jobs)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, &jobs{t: t}) })
}

// newEndpoint wraps h. Unless cfg has a policy, the tool is public and no method
// has a rule.
func newEndpoint(t *testing.T, h http.Handler, cfg handlers.EndpointConfig) *handlers.Endpoint {
	t.Helper()
	cfg.URL = "http://localhost/mcp"
	if cfg.Logger == nil {
		cfg.Logger = testkit.Quiet
	}
	if cfg.Policy == nil {
		cfg.Policy = &mcpmw.Policy{Tools: mcpmw.Rules{"work": {Public: true}}}
	}
	cfg.Identify = func(r *http.Request) (reqctx.Principal, error) {
		user, client, _ := strings.Cut(r.Header.Get("X-User"), "@")
		if user == "" {
			return reqctx.Principal{}, reqctx.ErrAnonymous
		}
		return reqctx.Principal{Issuer: "test", Subject: user, ClientID: client, Roles: strings.Fields(r.Header.Get("X-Roles"))}, nil
	}
	ep, err := handlers.NewEndpoint(h, cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if err := ep.Shutdown(context.Background()); err != nil {
			t.Error(err)
		}
	})
	return ep
}

// A caller writes requests by hand, so that it can put any id in them.
type caller struct {
	t *testing.T
	h http.Handler
	// name is "user" or "user@client". One that starts with "anonymous" is not signed in.
	name, roles  string
	era, session string
	// path and token are set for a caller in a tenant.
	path, token string
}

// connect returns a caller who has done the handshake that its era has.
func connect(t *testing.T, h http.Handler, name, era string) *caller {
	t.Helper()
	c := &caller{t: t, h: h, name: name, era: era}
	c.initialize()
	return c
}

func (c *caller) anonymous() bool { return strings.HasPrefix(c.name, "anonymous") }

func (c *caller) initialize() {
	c.t.Helper()
	if c.session = ""; c.era == testkit.StatelessEra {
		return
	}
	hello := fmt.Sprintf(`"protocolVersion":%q,"capabilities":{"elicitation":{}},"clientInfo":{"name":"test","version":"1"}`, c.era)
	c.session = c.do(c.rpc(0, "initialize", "", hello)).Want(c.t, http.StatusOK).Header.Get("Mcp-Session-Id")
	c.do(c.rpc(notification, "notifications/initialized", "", "")).Want(c.t, http.StatusAccepted)
}

func (c *caller) request(method, body string, header ...string) *http.Request {
	r := testkit.NewRequest(method, body, append(header, "Mcp-Protocol-Version", c.era, "X-Roles", c.roles)...)
	if !c.anonymous() {
		r.Header.Set("X-User", c.name)
	}
	if c.path != "" {
		r.URL, _ = url.Parse(c.path)
	}
	if c.token != "" {
		r.Header.Set("Authorization", "Bearer "+c.token)
	}
	if c.session != "" {
		r.Header.Set("Mcp-Session-Id", c.session)
	}
	return r
}

// notification is the id of a message that has none.
const notification = -1

// rpc returns a request whose params have these members. The stateless era
// repeats the method and the name in headers.
func (c *caller) rpc(id int, method, name, members string) *http.Request {
	var header []string
	if c.era == testkit.StatelessEra {
		members = strings.TrimPrefix(members+`,"_meta":{"io.modelcontextprotocol/protocolVersion":"`+c.era+`",`+
			`"io.modelcontextprotocol/clientInfo":{"name":"test","version":"1"},"io.modelcontextprotocol/clientCapabilities":{}}`, ",")
		if header = []string{"Mcp-Method", method}; name != "" {
			header = append(header, "Mcp-Name", name)
		}
	}
	body := fmt.Sprintf(`"jsonrpc":"2.0","method":%q,"params":{%s}`, method, members)
	if id != notification {
		body += fmt.Sprintf(`,"id":%d`, id)
	}
	return c.request(http.MethodPost, "{"+body+"}", header...)
}

func (c *caller) call(id int, j *job) *http.Request {
	return c.rpc(id, "tools/call", "work", fmt.Sprintf(`"name":"work","arguments":{"secret":%q}`, j.secret))
}

func (c *caller) callAsTask(id int, j *job) *http.Request {
	return c.rpc(id, "tools/call", "work", fmt.Sprintf(`"name":"work","arguments":{"secret":%q},"task":{}`, j.secret))
}

func (c *caller) aboutTask(id int, method, task string) *http.Request {
	return c.rpc(id, method, task, fmt.Sprintf(`"taskId":%q`, task))
}

func (c *caller) cancellation(id int) *http.Request {
	return c.rpc(notification, "notifications/cancelled", "", fmt.Sprintf(`"requestId":%d`, id))
}

func (c *caller) resumption(event string) *http.Request {
	return c.request(http.MethodGet, "", "Last-Event-ID", event)
}

// do sends r and waits for the whole response.
func (c *caller) do(r *http.Request) testkit.Reply { return testkit.Serve(c.h, r) }

// ask sends a request about a task and waits for the whole response.
func (c *caller) ask(method, task string) testkit.Reply { return c.do(c.aboutTask(7, method, task)) }

var (
	taskIDs  = regexp.MustCompile(`"taskId":"([^"]+)"`)
	eventIDs = regexp.MustCompile(`(?m)^id: (.+)$`)
)

// find returns the first group of each match.
func find(pattern *regexp.Regexp, text string) (found []string) {
	for _, match := range pattern.FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

// startTask starts j as a task and returns its id.
func (c *caller) startTask(j *job) string {
	c.t.Helper()
	reply := c.do(c.callAsTask(7, j)).Want(c.t, http.StatusOK)
	ids := find(taskIDs, reply.Body)
	if ids == nil {
		c.t.Fatalf("%s started no task: %s", c.name, reply.Body)
	}
	return ids[0]
}

// A response is one that may still be coming.
type response struct {
	testkit.Buffer
	header http.Header
	status atomic.Int64
	hangUp func()
}

func (r *response) Header() http.Header    { return r.header }
func (r *response) Flush()                 { r.WriteHeader(http.StatusOK) }
func (r *response) WriteHeader(status int) { r.status.CompareAndSwap(0, int64(status)) }

func (r *response) Write(p []byte) (int, error) {
	r.WriteHeader(http.StatusOK)
	return r.Buffer.Write(p)
}

// start sends r and returns when the server has come to rest. It needs [inBubble].
func (c *caller) start(r *http.Request) *response {
	ctx, cancel := context.WithCancel(c.t.Context())
	w := &response{header: http.Header{}, hangUp: cancel}
	go func() {
		defer cancel()
		c.h.ServeHTTP(w, r.WithContext(ctx))
	}()
	synctest.Wait()
	return w
}

// finish lets j end, and returns when the server has come to rest. It needs [inBubble].
func (j *job) finish() {
	j.release()
	synctest.Wait()
}

func wantText(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Fatalf("got %q, want %q in it", got, want)
	}
}

func wantNoSuchTask(t *testing.T, reply testkit.Reply) {
	t.Helper()
	reply.WantRefusal(t, http.StatusBadRequest, -32602, "7", "no task with this id")
}
