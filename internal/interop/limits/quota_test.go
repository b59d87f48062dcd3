package limits_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/mark3labs/mcp-go/client"
	"github.com/mark3labs/mcp-go/client/transport"
	"github.com/mark3labs/mcp-go/mcp"
	"github.com/mark3labs/mcp-go/server"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/internal/interop/mcpgo"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/reqctx"
)

var ann = reqctx.Principal{Issuer: "test", Subject: "ann"}

// meteredMCPGo serves mcp-go's server behind a quota of 3, and returns a function that checks ann's count.
func meteredMCPGo(t *testing.T) (_ *handlers.Endpoint, wantUsed func(after string, want int)) {
	app := server.NewMCPServer("test", "1", server.WithElicitation(), server.WithTaskCapabilities(true, true, true))
	app.AddTool(mcp.NewTool("order"), func(_ context.Context, req mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		if req.Params.InputResponses == nil {
			return server.NewInputRequestBuilder("s").Elicit("sure", mcp.ElicitationParams{Message: "Sure?", RequestedSchema: json.RawMessage(`{"type":"object"}`)}).ToolResult(), nil
		}
		return mcp.NewToolResultText("done"), nil
	})
	app.AddTool(mcp.NewTool("link"), func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return nil, mcp.URLElicitationRequiredError{Elicitations: []mcp.ElicitationParams{{Mode: "url", URL: "https://shop.example", ElicitationID: "a"}}}
	})
	app.AddTool(mcp.NewTool("fail"), func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return nil, errors.New("oops")
	})
	app.AddTool(mcp.NewTool("export", mcp.WithTaskSupport(mcp.TaskSupportOptional)), func(context.Context, mcp.CallToolRequest) (*mcp.CallToolResult, error) {
		return mcp.NewToolResultText("exported"), nil
	})
	endpoint, err := handlers.NewEndpoint(server.NewStreamableHTTPServer(app), handlers.EndpointConfig{
		URL: "http://localhost/mcp", Identify: func(*http.Request) (reqctx.Principal, error) { return ann, nil }, Logger: testkit.Quiet,
		Quotas: &ratelimit.QuotasConfig{Quotas: []ratelimit.Quota{
			{Period: ratelimit.Monthly, Size: func(context.Context) (int, error) { return 3, nil }},
		}},
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = endpoint.Shutdown(context.Background()) })
	return endpoint, func(after string, want int) {
		t.Helper()
		if got, _, err := endpoint.Quotas().UsedBy(t.Context(), "monthly", ratelimit.Account{Principal: ann}); got != want || err != nil {
			t.Errorf("after %s, %d are used (%v), want %d", after, got, err, want)
		}
	}
}

type accepting struct{}

func (accepting) Elicit(context.Context, mcp.ElicitationRequest) (*mcp.ElicitationResult, error) {
	return &mcp.ElicitationResult{ElicitationResponse: mcp.ElicitationResponse{Action: mcp.ElicitationResponseActionAccept, Content: map[string]any{}}}, nil
}

func TestWhatMCPGoIsCharged(t *testing.T) {
	testkit.Eras(t, func(t *testing.T, era string) {
		endpoint, wantUsed := meteredMCPGo(t)
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute) // a bound on a hang
		defer cancel()
		var listens []transport.StreamableHTTPCOption
		if era == testkit.SessionEra { // the server puts its requests on the GET stream
			listens = append(listens, transport.WithContinuousListening()) //nolint:staticcheck // it is deprecated only for the stateless era
		}
		way, err := transport.NewStreamableHTTP(testkit.Listen(t, endpoint), listens...)
		if err != nil {
			t.Fatal(err)
		}
		c := client.NewClient(way, client.WithElicitationHandler(accepting{}))
		defer c.Close()
		if err := c.Start(ctx); err != nil {
			t.Fatal(err)
		}
		hello, err := c.Initialize(ctx, mcp.InitializeRequest{Params: mcp.InitializeParams{ProtocolVersion: era, ClientInfo: mcp.Implementation{Name: "test", Version: "1"}}})
		if err != nil || hello.ProtocolVersion != era {
			t.Fatalf("connecting: %+v, %v", hello, err)
		}
		for _, step := range []struct {
			tool, words string
			used        int
		}{{"missing", "not found", 0}, {"fail", "oops", 1}, {"order", "done", 2}, {"order", "done", 3}, {"order", "is used up. It renews on 1 ", 3}} {
			text, err := mcpgo.Call(ctx, c, step.tool, nil)
			if got := fmt.Sprint(text, err); !strings.Contains(got, step.words) {
				t.Errorf("%s gave %s", step.tool, got)
			}
			wantUsed(step.tool, step.used)
		}
		if _, err := c.ListTools(ctx, mcp.ListToolsRequest{}); err != nil {
			t.Errorf("listing after the refusal: %v", err)
		}
	})
}

func TestAnMCPGoTaskIsChargedOnceAndAURLNotAtAll(t *testing.T) {
	endpoint, wantUsed := meteredMCPGo(t)
	session := testkit.Post(endpoint, testkit.Initialize).Want(t, 200).Header.Get("Mcp-Session-Id")
	post := func(body, words string) string {
		t.Helper()
		reply := testkit.Post(endpoint, body, "Mcp-Session-Id", session, "Mcp-Protocol-Version", testkit.SessionEra)
		if !strings.Contains(reply.Body, words) {
			t.Fatalf("got %v, want the words %s", reply, words)
		}
		return reply.Body
	}
	post(testkit.Call("link"), "-32042")
	wantUsed("a URL to visit", 0)

	task := regexp.MustCompile(`"taskId":"[^"]+"`).FindString(post(testkit.RPC("tools/call", `{"name":"export","task":{}}`), "taskId"))
	post(testkit.RPC("tasks/get", "{"+task+"}"), task)
	post(testkit.RPC("tasks/result", "{"+task+"}"), "exported")
	wantUsed("a task and its polls", 1)
}
