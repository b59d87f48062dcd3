package oauth

import (
	"net/http"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
)

// A postponedError says that a token was not checked, to spare the issuer, and
// when it can be.
type postponedError struct {
	cause        string
	retryAfter   time.Duration
	callersFault bool // the answer is 429, and otherwise 503
}

func (e *postponedError) Error() string { return "oauth: " + e.cause }

func (e *postponedError) refusal() *exchange.Refusal {
	refusal := exchange.Unavailable(piece, e)
	refusal.RetryAfter = max(e.retryAfter, time.Second)
	if e.callersFault {
		refusal.Status, refusal.Reason = http.StatusTooManyRequests, "too_many_tokens"
		refusal.Message = "Too many tokens that could not be verified have come from your address. Wait a minute and try again."
	}
	return refusal
}
