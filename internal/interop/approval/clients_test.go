package approval_test

import (
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	mark3 "github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/interop/mcpgo"
	"github.com/mcpmount/mcpmount/internal/interop/offline"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/approvalkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
	"github.com/mcpmount/mcpmount/reqctx"
)

func TestMain(m *testing.M) { offline.Main(m) }

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantText(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, want := range words {
		if !strings.Contains(text, want) {
			t.Fatalf("%q is not in:\n%.2000s", want, text)
		}
	}
}

// refunds returns a go-sdk handler whose tool "refund" counts its runs.
func refunds() http.Handler {
	var runs atomic.Int64
	s := testkit.NewServer()
	mcp.AddTool(s, &mcp.Tool{Name: "refund"}, func(context.Context, *mcp.CallToolRequest, map[string]any) (*mcp.CallToolResult, any, error) {
		return testkit.TextResult(fmt.Sprint("refund ", runs.Add(1))), nil, nil
	})
	return gosdk.Handler(s, nil)
}

// guard serves h behind a Gate. It returns the endpoint's URL, and the browser of ann,
// who is every caller.
func guard(t *testing.T, h http.Handler) (string, *authkit.Agent) {
	mux := http.NewServeMux()
	base := testkit.Listen(t, mux)
	cfg := approvalkit.Config(base, "refund")
	cfg.Wait = 2 * time.Second
	gate := must(approval.New(cfg))
	endpoint := must(handlers.NewEndpoint(h, handlers.EndpointConfig{
		URL: base + "/mcp", Inner: []testkit.Middleware{gate.Middleware}, Logger: testkit.Quiet,
		Identify: func(*http.Request) (reqctx.Principal, error) {
			return reqctx.Principal{Issuer: "test", Subject: "ann"}, nil
		},
	}))
	t.Cleanup(func() { _ = endpoint.Shutdown(context.Background()) })
	mux.Handle("/mcp", endpoint)
	mux.Handle("/approve", gate)
	return base + "/mcp", authkit.NewAgent(t, nil, base, "ann")
}

func TestTypeScriptClients(t *testing.T) {
	offline.Require(t)
	for library, opensURLs := range map[string]bool{"@modelcontextprotocol/client": true, "@modelcontextprotocol/sdk": false} {
		t.Run(library, func(t *testing.T) {
			url, ann := guard(t, refunds())
			cmd := testkit.Node(t, "approval/client.mjs", library, url)
			cmd.Env, cmd.Stderr = []string{"HOME=" + t.TempDir()}, os.Stderr
			in, out := must(cmd.StdinPipe()), json.NewDecoder(must(cmd.StdoutPipe()))
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			t.Cleanup(func() { _ = cmd.Wait() }) // the end of the test has killed it

			// call returns the result's text, and gives the decision at each link that the client opens.
			opened := 0
			call := func(order int, decision string) string {
				fmt.Fprintf(in, `{"order":%d}`+"\n", order)
				for {
					var line struct{ Open, Text string }
					if err := out.Decode(&line); err != nil {
						t.Fatal(err)
					} else if line.Open == "" {
						return line.Text
					}
					if opened++; decision != "" {
						approvalkit.Answer(ann, line.Open, decision)
					}
				}
			}
			approvalkit.Answer(ann, approvalkit.Link(t, call(1, "")), "allow")
			wantText(t, call(1, ""), "refund 1")
			wantOpened := 0
			if opensURLs {
				wantOpened = 3
				wantText(t, call(2, "deny"), "has denied")
				wantText(t, call(3, "allow"), "refund 2")
			}
			if opened != wantOpened {
				t.Errorf("the client opened %d links, want %d", opened, wantOpened)
			}
		})
	}
}

// An agreeable user accepts whatever is asked.
type agreeable struct{}

func (agreeable) Elicit(context.Context, mark3.ElicitationRequest) (*mark3.ElicitationResult, error) {
	return &mark3.ElicitationResult{ElicitationResponse: mark3.ElicitationResponse{Action: mark3.ElicitationResponseActionAccept}}, nil
}

// In the stateless era the tool asks for input, so an approved call has two rounds.
func TestMCPGo(t *testing.T) {
	offline.Require(t)
	for _, kind := range []string{"direct", "proxy"} {
		t.Run(kind, func(t *testing.T) {
			testkit.Eras(t, func(t *testing.T, era string) {
				var runs atomic.Int64
				s := server.NewMCPServer("shop", "1", server.WithElicitation())
				s.AddTool(mark3.NewTool("refund"), func(_ context.Context, req mark3.CallToolRequest) (*mark3.CallToolResult, error) {
					if era == testkit.StatelessEra && len(req.Params.InputResponses) == 0 {
						why := mark3.ElicitationParams{Message: "Why?", RequestedSchema: map[string]any{"type": "object", "properties": map[string]any{}}}
						return server.NewInputRequestBuilder("asked").Elicit("reason", why).ToolResult(), nil
					}
					return mark3.NewToolResultText(fmt.Sprint("refund ", runs.Add(1), " ", req.Params.RequestState)), nil
				})
				var h http.Handler = server.NewStreamableHTTPServer(s)
				if kind == "proxy" {
					h = must(handlers.NewProxy(handlers.ProxyConfig{URL: testkit.Listen(t, h)}))
				}
				url, ann := guard(t, h)

				c := client.NewClient(must(transport.NewStreamableHTTP(url)), client.WithElicitationHandler(agreeable{}))
				t.Cleanup(func() { _ = c.Close() })
				hello := mark3.InitializeRequest{Params: mark3.InitializeParams{ClientInfo: mark3.Implementation{Name: "mcp-go", Version: "1"}}}
				if era != testkit.StatelessEra {
					hello.Params.ProtocolVersion = era
				}
				if err := c.Start(t.Context()); err != nil {
					t.Fatal(err)
				}
				wantText(t, must(c.Initialize(t.Context(), hello)).ProtocolVersion, era)
				call := func() string {
					text, err := mcpgo.Call(t.Context(), c, "refund", nil)
					return fmt.Sprint(text, " ", err)
				}
				approvalkit.Answer(ann, approvalkit.Link(t, call()), "allow")
				wantText(t, call(), map[string]string{testkit.StatelessEra: "refund 1 asked", testkit.SessionEra: "refund 1"}[era])
				approvalkit.Answer(ann, approvalkit.Link(t, call()), "deny")
				if wantText(t, call(), "has denied"); runs.Load() != 1 {
					t.Errorf("the tool ran %d times", runs.Load())
				}
			})
		})
	}
}
