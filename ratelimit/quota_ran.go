package ratelimit

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
)

// This file says which answers show that a call is not to be charged. Where an
// answer leaves a doubt, the call stays charged.

// The JSON-RPC error codes that only this file tells apart.
const (
	codeMethodNotFound = -32601
	codeNeedsStream    = -31406 // gosdk's, for a tool whose answer has gone to a stream
)

// refusedBeforeRunning reports whether a piece further in made refusal before any
// tool ran. status is that of the response.
func refusedBeforeRunning(refusal *exchange.Refusal, status int, m *message.Message) bool {
	if refusal.Challenge != "" || refusal.Piece == quotaPiece { // these may travel in a result
		return true
	}
	if status != refusal.Status { // a call that was stopped gets its error with a 200
		return false
	}
	switch refusal.Reason {
	case "needs_stream", "signed_in": // a client can bring about either while its tool runs
		return false
	case "unavailable", "upstream_down", "misordered":
		return true
	case "draining": // a call with no id gets the same answer when it is stopped
		return m.Kind == message.KindRequest
	}
	return isClientError(status)
}

// A callError is the JSON-RPC error that answers a tool call.
type callError struct {
	Code    int
	Message string
	Data    json.RawMessage
}

// asksForInput reports whether e asks the user to visit a URL. The code alone is not
// enough: a client can give it to a running tool, in reply to a request, and go-sdk
// and mcp-go pass such a code on without its data.
func (e *callError) asksForInput() bool {
	var data struct{ Elicitations []struct{} }
	return e.Code == message.CodeURLElicitation && json.Unmarshal(e.Data, &data) == nil && len(data.Elicitations) > 0
}

// saysUnknownTool reports whether e says that there is no such tool. The code alone
// is not enough, since a tool that has run may return it too.
func (e *callError) saysUnknownTool(name string) bool {
	return e.Code == message.CodeInvalidParams && slices.Contains([]string{
		"unknown tool " + strconv.Quote(name),                    // go-sdk
		fmt.Sprintf("tool '%s' not found: tool not found", name), // mcp-go
		fmt.Sprintf("Tool %s not found", name),                   // the TypeScript SDK
		"Unknown tool: " + name,                                  // the specification's example
	}, e.Message)
}

// mayFollowRun reports whether e can be the answer of a tool that ran, even with a
// status of 4xx. In the stateless era, go-sdk and mcp-go take the status from the
// code of a tool's own error.
func (e *callError) mayFollowRun(m *message.Message) bool {
	switch e.Code {
	case message.CodeParse, message.CodeInvalidRequest, codeMethodNotFound, message.CodeInvalidParams:
		return m.Stateless
	}
	return e.Code == codeNeedsStream
}

func isClientError(status int) bool {
	return status >= http.StatusBadRequest && status < http.StatusInternalServerError
}

func isJSON(h http.Header) bool {
	return strings.HasPrefix(strings.ToLower(message.Header(h, "Content-Type")), "application/json")
}
