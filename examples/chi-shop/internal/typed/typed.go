// Package typed adds plain Go functions to an MCP server as tools.
//
// A tool's schema comes from its argument struct. Besides json and jsonschema,
// a field may have these tags, which the SDK then enforces:
//
//	enum:"a,b"    the allowed texts
//	min:"1"       the least number, length or count of items
//	max:"50"      the greatest
//	default:"20"  the value if it is left out
package typed

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"
)

// An Effect is what a tool does to the shop.
type Effect int

// The effects, which become a tool's hints.
const (
	Reads Effect = iota
	Adds
	Overwrites
)

// A Tool describes a function to a model.
type Tool struct {
	Name, Title, Description string
	Effect                   Effect
}

// Add offers run as a tool. It panics if a tag of In is wrong.
func Add[In, Out any](server *mcp.Server, tool Tool, run func(context.Context, In) (Out, error)) {
	schema := schemaFor[In]()
	mcp.AddTool(server, &mcp.Tool{
		Name: tool.Name, Title: tool.Title, Description: tool.Description, InputSchema: schema, OutputSchema: schemaFor[Out](),
		Annotations: &mcp.ToolAnnotations{
			ReadOnlyHint: tool.Effect == Reads, IdempotentHint: tool.Effect == Reads,
			DestructiveHint: new(tool.Effect == Overwrites), OpenWorldHint: new(false),
		},
	}, func(ctx context.Context, _ *mcp.CallToolRequest, in In) (*mcp.CallToolResult, Out, error) {
		out, err := run(ctx, in)
		return nil, out, err
	})
	server.AddReceivingMiddleware(remind(tool.Name, fmt.Sprintf("%s takes %s.", tool.Name, describe(schema))))
}

// Usage says in words what arguments make an In.
func Usage[In any]() string { return describe(schemaFor[In]()) }

// Decode checks arguments as a tool's would be checked, and returns them as an In.
func Decode[In any](arguments map[string]any) (in In, err error) {
	if err := must(schemaFor[In]().Resolve(nil)).Validate(arguments); err != nil {
		return in, fmt.Errorf("%.500w", err)
	}
	text, err := json.Marshal(arguments)
	if err != nil {
		return in, err
	}
	err = json.Unmarshal(text, &in)
	return in, err
}

// remind adds what a tool takes to the SDK's complaint about its arguments,
// which says only what was wrong.
func remind(tool, usage string) mcp.Middleware {
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			result, err := next(ctx, method, req)
			call, _ := req.GetParams().(*mcp.CallToolParamsRaw)
			failed, _ := result.(*mcp.CallToolResult)
			if call != nil && call.Name == tool && failed != nil && failed.GetError() != nil {
				if complaint := failed.GetError().Error(); strings.HasPrefix(complaint, `validating "arguments"`) {
					failed.Content = []mcp.Content{&mcp.TextContent{Text: fmt.Sprintf("%.500s\n%s", complaint, usage)}}
				}
			}
			return result, err
		}
	}
}
