package clients_test

import (
	"context"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/interop/realclient"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/ratelimit"
)

// Each client is refused with a Retry-After of hours or weeks, and then calls a free tool.
func TestWhatClientsMakeOfAQuotasRefusal(t *testing.T) {
	const shows = "shows the text, and carries on"
	type row struct {
		install  realclient.Installer
		inResult bool
		want     string
	}
	for name, c := range map[string]row{
		"Claude Code":             {realclient.ClaudeCode, false, shows},
		"Codex":                   {realclient.Codex, false, shows},
		"Python SDK":              {realclient.Python("mcp"), false, "hides the text"},
		"FastMCP":                 {realclient.Python("fastmcp"), false, "hides the text"},
		"Python SDK, in a result": {realclient.Python("mcp"), true, shows},
		"FastMCP, in a result":    {realclient.Python("fastmcp"), true, shows},
		"TypeScript client":       {realclient.JavaScript("@modelcontextprotocol/client auto"), false, shows},
		"TypeScript sdk":          {realclient.JavaScript("@modelcontextprotocol/sdk"), false, shows},
		"AI SDK":                  {realclient.JavaScript("@ai-sdk/mcp"), false, shows},
		"LangChain":               {realclient.JavaScript("@langchain/mcp-adapters"), false, shows},
		"mcp-remote":              {realclient.MCPRemote, false, shows},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			desktop := realclient.NewDesktop(t, realclient.NewUser())
			url, refusals := serveUsedUpQuota(t, c.inResult)
			window := open(t, c.install(desktop, url))
			_, refusal := window.Call("report", nil)
			if refusal == nil || refusals.Load() != 1 {
				t.Fatalf("got %v, after %d refusals", refusal, refusals.Load())
			}
			got := "hides the text"
			if strings.Contains(refusal.Error(), "renews on 1 ") {
				got = "shows the text"
			}
			if _, err := window.Call("help", nil); err == nil {
				got += ", and carries on"
			}
			if got != c.want {
				t.Errorf("it %s: %v", got, refusal)
			}
		})
	}
}

// serveUsedUpQuota serves the tool report, which does not fit a monthly quota, and the free tool help.
func serveUsedUpQuota(t *testing.T, inResult bool) (url string, refusals *atomic.Int64) {
	server, listener, refusals := testkit.NewServer(), httptest.NewUnstartedServer(nil), new(atomic.Int64)
	for _, name := range []string{"report", "help"} {
		testkit.AddTool(server, name, func(context.Context, *mcp.CallToolRequest) (string, error) { return "done", nil })
	}
	url = "http://" + listener.Listener.Addr().String() + "/mcp"
	endpoint, err := handlers.NewEndpoint(gosdk.Handler(server, nil), handlers.EndpointConfig{
		URL: url, InsecureNoAuth: true, Logger: testkit.Quiet,
		Quotas: &ratelimit.QuotasConfig{
			Quotas:         []ratelimit.Quota{{Period: ratelimit.Monthly, Size: func(context.Context) (int, error) { return 0, nil }}},
			Costs:          map[string]int{"help": 0},
			RefuseInResult: func(*http.Request) bool { return inResult },
		},
		Observe: func(_ context.Context, e mcpmw.Event) {
			if e.Piece == "quota" {
				refusals.Add(1)
			}
		},
	})
	if err != nil {
		t.Fatal(err)
	}
	mux := http.NewServeMux()
	mux.Handle("/mcp", endpoint)
	listener.Config.Handler = mux
	listener.Start()
	t.Cleanup(func() {
		_ = endpoint.Shutdown(context.Background())
		listener.Close()
	})
	return url, refusals
}
