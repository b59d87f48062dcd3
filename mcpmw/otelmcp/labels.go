package otelmcp

import (
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/attribute"

	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/pattern"
	"github.com/mcpmount/mcpmount/mcpmw"
)

// other stands for any value outside of a label's fixed set.
const other = "_OTHER"

// labels returns the bounded attributes that are known before the answer.
func (op *operation) labels(m *message.Message) []attribute.KeyValue {
	attrs := append(make([]attribute.KeyValue, 0, 12), keyMethod.String(methodLabel(m.Method)))
	if m.Method == message.MethodCallTool {
		attrs = append(attrs, keyOperation.String("execute_tool"))
	}
	switch version := message.Header(op.request.Header, message.HeaderVersion); version {
	case "2025-03-26", "2025-06-18", "2025-11-25", message.StatelessVersion:
		attrs = append(attrs, keyMCPVersion.String(version))
	}
	switch {
	case op.x.Local:
		return append(attrs, keyTransport.String("pipe"))
	case op.request.ProtoMajor == 1:
		attrs = append(attrs, keyTransport.String("tcp"), keyProtocolVersion.String("1."+strconv.Itoa(min(op.request.ProtoMinor, 1))))
	case op.request.ProtoMajor == 2:
		attrs = append(attrs, keyTransport.String("tcp"), keyProtocolVersion.String("2"))
	}
	return append(attrs, keyProtocol.String("http"))
}

// methodLabel returns method if MCP lets a client send it, and otherwise "_OTHER".
func methodLabel(method string) string {
	if slices.Contains([]string{
		message.MethodCallTool, message.MethodListTools, message.MethodGetPrompt, message.MethodListPrompts,
		message.MethodReadResource, message.MethodListResources, message.MethodListTemplates,
		message.MethodSubscribe, message.MethodUnsubscribe, message.MethodListen, message.MethodComplete,
		message.MethodInitialize, message.MethodDiscover, message.MethodPing, message.MethodSetLevel,
		message.MethodInitialized, message.MethodCancelled, "notifications/progress", "notifications/roots/list_changed",
		"tasks/get", "tasks/result", "tasks/update", "tasks/cancel", "tasks/list", "notifications/tasks/status",
	}, method) {
		return method
	}
	return other
}

// nameKey returns the attribute for what m names, or "" if it has none.
func nameKey(m *message.Message) attribute.Key {
	switch m.Method {
	case message.MethodCallTool:
		return keyTool
	case message.MethodGetPrompt:
		return keyPrompt
	}
	return ""
}

// hasResult reports whether a request with this outcome got a result that is no
// tool error. A request for input and the start of a task are such results.
func hasResult(outcome mcpmw.Outcome) bool {
	return outcome == mcpmw.OutcomeOK || outcome == mcpmw.OutcomeInputRequired || outcome == mcpmw.OutcomeTaskStarted
}

// outcomeLabels returns the labels that say how a request ended, and whether the
// conventions count that as an error of the server's.
func (t *Telemetry) outcomeLabels(e mcpmw.Event) (attrs []attribute.KeyValue, failed bool) {
	if hasResult(e.Outcome) {
		return nil, false
	}
	errorType := string(e.Outcome)
	switch {
	case e.Outcome == mcpmw.OutcomeRefused:
		// An app's own piece could put a caller's text in either.
		t.refusals.learn(e.Piece)
		t.refusals.learn(e.Reason)
		attrs = append(attrs, attribute.String("mcpmount.refusal.piece", t.refusals.label(e.Piece)),
			attribute.String("mcpmount.refusal.reason", t.refusals.label(e.Reason)))
	case e.Outcome == mcpmw.OutcomeProtocolError && e.Code == 0:
		errorType = strconv.Itoa(e.Status)
	}
	if e.Code != 0 {
		// A tool may pass on the code with which a client failed an elicitation.
		if errorType = other; e.Outcome == mcpmw.OutcomeRefused || isDefinedCode(e.Code) {
			errorType = strconv.Itoa(e.Code)
		}
		attrs = append(attrs, keyStatusCode.String(errorType))
	}
	if isCallersFault(e.Code) {
		return attrs, false
	}
	return append(attrs, keyErrorType.String(errorType)), true
}

// isCallersFault reports whether code is one that the conventions exclude from a
// server's errors: a parse error, an invalid request, an unknown method, invalid
// params or an unknown resource.
func isCallersFault(code int) bool {
	return slices.Contains([]int{-32700, -32600, -32601, -32602, -32002}, code)
}

// isDefinedCode reports whether JSON-RPC or a revision of MCP defines code.
func isDefinedCode(code int) bool {
	return isCallersFault(code) || slices.Contains([]int{-32603, -32020, -32021, -32022, -32042}, code)
}

// maxLearned bounds the learned names, for a server that accepts any name.
const maxLearned = 500

// A nameSet holds a bounded number of names that may be labels.
type nameSet struct {
	known    sync.Map
	learned  atomic.Int64
	patterns pattern.Names[string] // each holds its own text
}

// list adds an entry of [Config.Names].
func (s *nameSet) list(entry string) {
	if !strings.HasSuffix(entry, "*") || s.patterns.Add(entry, entry) != nil {
		s.known.Store(message.Clip(entry), nil)
	}
}

func (s *nameSet) label(name string) string {
	name = message.Clip(name)
	if _, ok := s.known.Load(name); ok {
		return name
	}
	if text, ok := s.patterns.Find(name); ok {
		return text
	}
	return other
}

func (s *nameSet) learn(name string) {
	if _, known := s.known.Load(message.Clip(name)); known || s.learned.Add(1) > maxLearned {
		return
	}
	if _, raced := s.known.LoadOrStore(message.Clip(name), nil); raced {
		s.learned.Add(-1)
	}
}
