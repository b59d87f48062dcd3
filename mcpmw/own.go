package mcpmw

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/reqctx"
)

// ReadCall returns what r asks for, for a piece of your own. It works alone or
// among the other pieces, and reads the body only if none of them has. Pass the
// same r on: the handler then gets the very bytes that were checked.
//
// If the body is too large, too slow or not one valid message, ReadCall refuses
// the request and reports false, and the piece must return. A request that has
// no call, such as a GET or a client's response, gives a Call with no Method.
func ReadCall(w http.ResponseWriter, r *http.Request) (reqctx.Call, bool) {
	m, refusal := exchange.Read(w, r)
	if refusal != nil {
		exchange.Refuse(w, r, nil, refusal)
		return reqctx.CallFrom(context.Background()) // a Call whose DecodeArguments fails, and false
	}
	return callOf(m), true
}

func callOf(m *message.Message) reqctx.Call {
	call := reqctx.Call{Method: m.Method, Name: m.Name, ID: m.ID, Era: reqctx.EraSession, Arguments: m.Arguments}
	if m.Stateless {
		call.Era = reqctx.EraStateless
	}
	return call
}

// A Refusal is how a piece of your own turns a request down. See [Refuse].
type Refusal struct {
	// Status is an HTTP error status. Anything below 400 means 403.
	Status int
	// Piece and Reason say who refused and why, in the log and the audit event,
	// such as "refunds" and "too_much". They become the labels of metrics, so take
	// them from a small fixed set. The defaults are "app" and "refused".
	Piece, Reason string
	// Message tells a person or a model what to do.
	Message string
	// Cause goes to the log, and never to the caller.
	Cause error
	// RetryAfter is sent in a Retry-After header if it is above zero.
	RetryAfter time.Duration
	// Scopes, if set, are those that would let the request through. The client is
	// then challenged to step up, or to sign in if it is anonymous, as the policy
	// would do it, and Status is ignored.
	Scopes []string
}

// Refuse answers r as every piece does: with an HTTP status and a JSON-RPC error
// that repeats the request's id, a record in the log, and the piece and the
// reason in the audit event. Do not use [http.Error]: a plain-text error ends a
// go-sdk client's session. Nothing may have been written to w.
func Refuse(w http.ResponseWriter, r *http.Request, refusal Refusal) {
	w, r, x := exchange.Begin(w, r)
	f := &exchange.Refusal{Status: refusal.Status, Message: "The server has refused this request."}
	switch {
	case len(refusal.Scopes) > 0 && x.Caller() != nil:
		f = x.NeedScopes("", refusal.Scopes)
	case len(refusal.Scopes) > 0:
		f = x.NeedSignIn("", refusal.Scopes)
	case f.Status == http.StatusUnauthorized: // which must carry a challenge (RFC 9110 section 15.5.2)
		c := cmp.Or(x.Challenge, new(exchange.Challenge))
		f.Challenge = c.Header("", slices.Concat(c.Starter, c.Required))
	case f.Status < http.StatusBadRequest || f.Status > 599:
		f.Status = http.StatusForbidden
	}
	f.Piece, f.Reason = cmp.Or(refusal.Piece, "app"), cmp.Or(refusal.Reason, f.Reason, "refused")
	f.Message, f.Cause, f.RetryAfter = cmp.Or(refusal.Message, f.Message), cmp.Or(refusal.Cause, f.Cause), refusal.RetryAfter
	f.FromApp = true
	exchange.Refuse(w, r, nil, f)
}
