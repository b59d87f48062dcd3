package approval_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
	"github.com/mcpmount/mcpmount/reqctx"
)

// signedIn stands for the app's own session.
func signedIn(*http.Request) string { return "ann" }

func over100(_ context.Context, _ reqctx.Principal, call reqctx.Call) (bool, error) {
	var args struct {
		Amount float64 `json:"amount"`
	}
	err := call.DecodeArguments(&args)
	return args.Amount > 100, err
}

func Example() {
	server := mcp.NewServer(&mcp.Implementation{Name: "shop"}, nil)
	for _, name := range []string{"refund", "delete_record"} {
		mcp.AddTool(server, &mcp.Tool{Name: name}, func(context.Context, *mcp.CallToolRequest, map[string]any) (*mcp.CallToolResult, any, error) {
			return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: "Done."}}}, nil, nil
		})
	}
	mux, handler := http.NewServeMux(), gosdk.Handler(server, &gosdk.Options{Stateless: true, JSONResponse: true})

	gate, err := approval.New(approval.Config{
		URL:   "https://shop.example/approve",
		Tools: approval.Rules{"delete_record": {}, "refund": {If: over100}},
		User: func(r *http.Request, _ string) (approval.User, error) {
			return approval.User{Issuer: "https://shop.example", Subject: signedIn(r)}, nil
		},
		LoginURL: func(returnTo string) string { return "/login?next=" + url.QueryEscape(returnTo) },
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := gate.Mount(mux); err != nil {
		log.Fatal(err)
	}

	endpoint, err := handlers.NewEndpoint(handler, handlers.EndpointConfig{
		URL: "https://shop.example/mcp",
		Identify: func(*http.Request) (reqctx.Principal, error) {
			return reqctx.Principal{Issuer: "https://shop.example", Subject: "ann"}, nil
		},
		Inner:  []func(http.Handler) http.Handler{gate.Middleware},
		Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}
	if err := gate.CheckAgainst(context.Background(), handler); err != nil {
		log.Fatal(err)
	}
	defer endpoint.Shutdown(context.Background())

	for _, amount := range []int{100, 250} {
		body := fmt.Sprintf(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"refund","arguments":{"amount":%d}}}`, amount)
		r, w := httptest.NewRequest(http.MethodPost, "https://shop.example/mcp", strings.NewReader(body)), httptest.NewRecorder()
		r.Header = http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
		endpoint.ServeHTTP(w, r)
		fmt.Println(amount, regexp.MustCompile(`"text":"([^.]*\.)`).FindStringSubmatch(w.Body.String())[1])
	}
	// Output:
	// 100 Done.
	// 250 This call needs the user's approval, and has not run.
}
