package mcpmw

import (
	"log/slog"
	"net/netip"
	"slices"
	"time"

	"github.com/mcpmount/mcpmount/reqctx"
)

// An Outcome says how a request ended, which its HTTP status seldom does.
type Outcome string

// The outcomes.
const (
	// OutcomeOK is a result, an accepted message, or a listening stream's end.
	OutcomeOK Outcome = "ok"
	// OutcomeInputRequired is a call that only asked the client for input. If the
	// client repeats it with the answer, that is another request.
	OutcomeInputRequired Outcome = "input_required"
	// OutcomeTaskStarted is a call that only started a task, whose result the
	// client fetches with another request.
	OutcomeTaskStarted Outcome = "task_started"
	// OutcomeToolError is a tool's result that has isError set.
	OutcomeToolError Outcome = "tool_error"
	// OutcomeProtocolError is the handler's own JSON-RPC or HTTP error.
	OutcomeProtocolError Outcome = "protocol_error"
	// OutcomeRefused is a request that a piece turned down or cut short.
	OutcomeRefused Outcome = "refused"
	// OutcomeUnanswered is a request that ended with no answer, usually because
	// the client cancelled it or left.
	OutcomeUnanswered Outcome = "unanswered"
)

// An Event describes one request that has ended. It holds no token, session id
// or result, and only the arguments that the app has listed. Text that a caller
// chose is cut to 256 bytes, but is otherwise as it was sent: do not make a
// metric's label of it.
type Event struct {
	Start    time.Time
	Duration time.Duration

	// Issuer, Subject and ClientID name the principal. They are empty for a
	// caller who is anonymous, or was refused before being known.
	Issuer, Subject, ClientID string
	// Tenant is the name of the tenant, if there is one.
	Tenant string
	// ClientAddr is the caller's address. It is the zero Addr where there is none,
	// as on stdio.
	ClientAddr netip.Addr
	// WorkspaceRoot and WorkspaceID name the workspace, if there is one.
	WorkspaceRoot, WorkspaceID string

	// HTTPMethod is POST for a message, and GET for a session's listening stream.
	HTTPMethod string
	// Method and Name are those of [reqctx.Call]. They are empty if no piece
	// read the body, as none does for a caller who fails authentication.
	Method, Name string
	Era          reqctx.Era
	// RequestID is the JSON text of the request's JSON-RPC id, such as 7 or "a"
	// with its quotes. It is empty if there is none, or it could not be read.
	RequestID string
	// Arguments is a JSON object with those of a tool's arguments that
	// [ObserverConfig.Arguments] lists, or empty if the call has none of them.
	Arguments string

	// Status is the HTTP status, or 0 if the handler panicked before sending one.
	Status  int
	Outcome Outcome
	// Code is the code of the JSON-RPC error that was sent, or 0.
	Code int
	// Piece and Reason say who refused and why, such as "oauth" and
	// "invalid_token". Both come from small fixed sets.
	Piece, Reason string

	// RequestBytes is the body's size as read or else as declared, and -1 if it
	// was neither. ResponseBytes is counted before any compression further out.
	RequestBytes, ResponseBytes int64

	attrs *[]slog.Attr // a pointer, so that events can be compared
}

// Attrs returns a copy of what the app's pieces and tools have added with
// [reqctx.AddAuditAttrs].
func (e Event) Attrs() []slog.Attr {
	if e.attrs == nil {
		return nil
	}
	return slices.Clone(*e.attrs)
}
