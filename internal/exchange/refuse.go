package exchange

import (
	"errors"
	"log/slog"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/mcpmount/mcpmount/internal/message"
)

// A Refusal is a piece's answer to a request that it does not let through.
// Nothing changes one once it is made, so a constant one can be shared.
type Refusal struct {
	Piece  string // who refused, as users know it: "oauth", "policy"
	Reason string // why, from a small fixed set, fit for a metric's label: "invalid_token"
	Status int
	// Code is the JSON-RPC error code. MCP defines none for HTTP's refusals and
	// reserves -32768 to -32000, so the default is -31000 minus Status.
	Code int
	// Message tells a person or a model what to do.
	Message string
	// Cause goes to the log, never on the wire.
	Cause error

	Challenge  string        // the WWW-Authenticate header
	RetryAfter time.Duration // rounded up to whole seconds
	// ID is the request's id, from a piece that has consumed the body itself.
	ID string
	// FromApp marks a refusal by a piece of the app's own, whatever Piece says.
	FromApp bool
	// NoID leaves the id out and the body unread. go-sdk's client notices a
	// lost session only from a 404 with no id.
	NoID bool
}

// A CutError is a piece's reason for stopping a request that is under way. From
// a body reader it makes [Read] refuse. As the cause of a cancelled context it
// stops even a session-era call, which a mere disconnect does not.
type CutError struct{ Refusal *Refusal }

func (e *CutError) Error() string { return e.Refusal.Message }

// Misordered refuses a request because the pieces are in an unsafe order. The
// fix goes to the log.
func Misordered(piece, fix string) *Refusal {
	return &Refusal{
		Piece: piece, Reason: "misordered", Status: http.StatusInternalServerError, Code: message.CodeInternal,
		Message: "This server is set up wrongly. Its log says how; tell its operator.",
		Cause:   errors.New(fix),
	}
}

// Unavailable refuses a request because a check could not run.
func Unavailable(piece string, cause error) *Refusal {
	return &Refusal{
		Piece: piece, Reason: "unavailable", Status: http.StatusServiceUnavailable, RetryAfter: 5 * time.Second,
		Message: "The server cannot check this request right now. Try again shortly.",
		Cause:   cause,
	}
}

// WrongMethod refuses an HTTP method that MCP does not use.
func WrongMethod(w http.ResponseWriter, piece string) *Refusal {
	w.Header().Set("Allow", "GET, POST, DELETE")
	return &Refusal{
		Piece: piece, Reason: "http_method", Status: http.StatusMethodNotAllowed,
		Message: "MCP does not use this HTTP method. Send messages with POST.",
	}
}

// Refuse answers r with f's status and a JSON-RPC error that repeats the
// request's id: anything else ends a go-sdk client's session. It logs the
// refusal to log, which may be nil.
func Refuse(w http.ResponseWriter, r *http.Request, log *slog.Logger, f *Refusal) {
	Record(r, log, f)
	LimitBodyWait(w, r)
	id := f.ID
	if id == "" && !f.NoID {
		id = findRequestID(r)
	}
	if x := Of(r); x != nil && id != "" {
		x.refusedID.Store(new(id))
	}
	body := f.AppendJSON(nil, id)
	h := w.Header()
	h.Set("Content-Type", "application/json")
	h.Set("Content-Length", strconv.Itoa(len(body)))
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	if f.Challenge != "" {
		h.Set("WWW-Authenticate", f.Challenge)
	}
	if f.RetryAfter > 0 {
		h.Set("Retry-After", strconv.FormatInt(int64((f.RetryAfter+time.Second-1)/time.Second), 10))
	}
	w.WriteHeader(f.Status)
	_, _ = w.Write(body) // a caller who has left needs no answer
}

// Record notes f for the audit event and logs it, without answering. It is for
// a response that has begun. A 5xx is logged as an error, and any other refusal
// as information. log may be nil.
func Record(r *http.Request, log *slog.Logger, f *Refusal) {
	x := Of(r)
	if x != nil {
		x.SetRefusal(f)
		if f.Status == http.StatusUnauthorized && x.outer != nil && x.JudgedBy == "" { // the tool's caller was not accepted here
			x.caller.CompareAndSwap(x.outer.Caller(), nil)
		}
	}
	level := slog.LevelInfo
	if f.Status >= http.StatusInternalServerError {
		level = slog.LevelError
	}
	attrs := append(make([]slog.Attr, 0, 4),
		slog.String("piece", f.Piece), slog.String("reason", f.Reason), slog.Int("status", f.Status))
	if f.Cause != nil {
		attrs = append(attrs, slog.String("cause", f.Cause.Error()))
	}
	x.Logger(log).LogAttrs(r.Context(), level, "mcpmount: request refused", attrs...)
}

// AppendJSON appends f as a JSON-RPC error for the id whose JSON text is
// given. With no id the member is left out, since MCP has no null id.
func (f *Refusal) AppendJSON(dst []byte, id string) []byte {
	code := f.Code
	if code == 0 {
		code = -31000 - f.Status
	}
	dst = append(dst, `{"jsonrpc":"2.0",`...)
	if id != "" {
		dst = append(append(append(dst, `"id":`...), id...), ',')
	}
	dst = strconv.AppendInt(append(dst, `"error":{"code":`...), int64(code), 10)
	// The only error reports invalid UTF-8, which has been replaced by then.
	dst, _ = jsontext.AppendQuote(append(dst, `,"message":`...), f.Message)
	return append(dst, "}}"...)
}
