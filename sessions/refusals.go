package sessions

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
)

const piece = "sessions"

// The three 404s look the same to a caller. Only the log tells them apart.
var (
	unknownSession = notFound("unknown_session", "the session has ended or was never opened here; "+
		"if there are several replicas, the load balancer must route by Mcp-Session-Id")
	foreignSession = notFound("foreign_session", "the session belongs to another principal or client")
	wrongReplica   = notFound("wrong_replica", "the session lives on another replica")

	repeatedID = &exchange.Refusal{
		Piece: piece, Reason: "repeated_session_id", Status: http.StatusBadRequest,
		Message: "The request has more than one Mcp-Session-Id header. Send one.",
	}
	signedIn = &exchange.Refusal{
		Piece: piece, Reason: "signed_in", Status: http.StatusConflict,
		Message: "The session was signed in to while this anonymous request ran. Send it again, signed in.",
	}
	tenantFull = &exchange.Refusal{
		Piece: piece, Reason: "tenant_full", Status: http.StatusTooManyRequests, RetryAfter: retryWhenFull,
		Message: "Your organization has as many sessions open as this server allows. Close a client, or try again later.",
		Cause:   errors.New("sessions.Config.MaxPerTenant is reached: raise it, or shorten IdleTimeout"),
	}
	shuttingDown = &exchange.Refusal{
		Piece: piece, Reason: "shutting_down", Status: http.StatusServiceUnavailable, RetryAfter: time.Second,
		Message: "The server is shutting down. Connect again shortly.",
	}
	duplicateID = &exchange.Refusal{
		Piece: piece, Reason: "duplicate_session_id", Status: http.StatusInternalServerError, Code: message.CodeInternal,
		Message: "This server is set up wrongly. Its log says how; tell its operator.",
		Cause:   errors.New("the handler issued the id of a session that is still open: make its ids random"),
	}
)

func notFound(reason, cause string) *exchange.Refusal {
	return &exchange.Refusal{
		Piece: piece, Reason: reason, Status: http.StatusNotFound, NoID: true, Cause: errors.New(cause),
		Message: "Session not found. Start a new one: send initialize with no Mcp-Session-Id.",
	}
}

// retryWhenFull is a guess: room appears when some client leaves.
const retryWhenFull = 30 * time.Second

func holderFull(most int) *exchange.Refusal {
	return &exchange.Refusal{
		Piece: piece, Reason: "too_many_sessions", Status: http.StatusTooManyRequests, RetryAfter: retryWhenFull,
		Message: fmt.Sprintf("You have reached the limit of %d sessions, and all are in use. Close a client and try again.", most),
	}
}

func poolFull(h holder) *exchange.Refusal {
	field := "Max, less Reserved for a caller who has several sessions,"
	if h.anonymous() {
		field = "MaxAnonymous"
	}
	return &exchange.Refusal{
		Piece: piece, Reason: "server_full", Status: http.StatusServiceUnavailable, RetryAfter: retryWhenFull,
		Message: "The server has no room for another session. Try again later.",
		Cause:   fmt.Errorf("sessions.Config.%s is reached: raise it, or shorten IdleTimeout", field),
	}
}

func tooManyStreams(most int) *exchange.Refusal {
	return &exchange.Refusal{
		Piece: piece, Reason: "too_many_streams", Status: http.StatusTooManyRequests, RetryAfter: retryWhenFull,
		Message: fmt.Sprintf("You have reached the limit of %d open streams. Close one and try again.", most),
	}
}

func tooManySubscriptions(cfg *Config) *exchange.Refusal {
	return &exchange.Refusal{
		Piece: piece, Reason: "too_many_subscriptions", Status: http.StatusTooManyRequests,
		Message: fmt.Sprintf("A session may have %d subscriptions, whose URIs have %d bytes in all. Unsubscribe from another resource first.",
			cfg.MaxSubscriptions, cfg.MaxSubscriptionBytes),
	}
}

func subscriptionTooLarge(most int64) *exchange.Refusal {
	return &exchange.Refusal{
		Piece: piece, Reason: "subscription_too_large", Status: http.StatusRequestEntityTooLarge,
		Message: fmt.Sprintf("The URI is longer than this server's limit of %d bytes for a session's subscriptions.", most),
	}
}

func initializeTooLarge(most int64) *exchange.Refusal {
	return &exchange.Refusal{
		Piece: piece, Reason: "initialize_too_large", Status: http.StatusRequestEntityTooLarge,
		Message: fmt.Sprintf("The initialize request, with its headers, is larger than this server's limit of %d bytes. Send less in it.", most),
	}
}
