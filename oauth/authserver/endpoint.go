package authserver

import (
	"fmt"
	"net/http"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/page"
)

const (
	maxBody  = 64 << 10
	maxQuery = 8 << 10
)

// An endpoint writes its answer, or returns why it cannot. An error that is
// not a [*refusal] is a failure of the store or of a hook.
type endpoint func(http.ResponseWriter, *http.Request) error

// A refusal is an OAuth error. Its text goes to the client, so it repeats
// nothing of the request, and keeps to the ASCII that error_description allows.
type refusal struct {
	status     int
	code, text string
	retryAfter time.Duration
	cause      error // logged, and never sent to the client
	// documentOutage says that a client's document could not be read, which
	// says nothing about whether the client is still good.
	documentOutage bool
	// stale says that the sign-in could succeed if it were started again.
	stale bool
}

func (e *refusal) Error() string { return e.code + ": " + e.text }

func refuse(code, text string) *refusal {
	return &refusal{status: http.StatusBadRequest, code: code, text: text}
}

func (e *refusal) because(cause error) *refusal {
	e.cause = cause
	return e
}

// becausef is because with a formatted cause, which should name the setting that decides.
func (e *refusal) becausef(format string, args ...any) *refusal {
	return e.because(fmt.Errorf(format, args...))
}

func unavailable(text string) *refusal {
	return &refusal{status: http.StatusServiceUnavailable, code: "temporarily_unavailable", text: text, retryAfter: 5 * time.Second}
}

func tooMany(text string, wait time.Duration) *refusal {
	return &refusal{status: http.StatusTooManyRequests, code: "temporarily_unavailable", text: text, retryAfter: wait}
}

// apiHandler serves an endpoint that programs call. Any web page may call it too,
// since it reads no cookie.
func (s *Server) apiHandler(method string, serve endpoint) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		exchange.LimitBodyWait(w, r)
		h := w.Header()
		h.Set("Access-Control-Allow-Origin", "*")
		if r.Method == http.MethodOptions {
			h.Set("Access-Control-Allow-Methods", method)
			h.Set("Access-Control-Allow-Headers", "Authorization, *") // the wildcard leaves out Authorization
			h.Set("Access-Control-Max-Age", "600")
			w.WriteHeader(http.StatusNoContent)
			return
		}
		h.Set("Access-Control-Expose-Headers", "Retry-After, WWW-Authenticate")
		if e := s.run(w, r, method, serve); e != nil {
			if e.status == http.StatusUnauthorized {
				h.Set("WWW-Authenticate", `Basic realm="OAuth clients"`)
			}
			writeJSON(w, e.status, map[string]string{"error": e.code, "error_description": e.text})
		}
	})
}

// pageHandler serves an endpoint that a user's browser visits.
func (s *Server) pageHandler(method string, serve endpoint) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		exchange.LimitBodyWait(w, r)
		page.Protect(w.Header())
		if e := s.run(w, r, method, serve); e != nil {
			if e.status == http.StatusMethodNotAllowed { // "Use POST" means nothing to a user
				e.text, e.stale = "This address is one step of a sign-in, and cannot be opened by itself. Start again from your client.", true
			}
			s.writeStopped(w, r, e, stoppedPage{})
		}
	})
}

func (s *Server) run(w http.ResponseWriter, r *http.Request, method string, serve endpoint) *refusal {
	h := w.Header()
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	if r.Method != method && (r.Method != http.MethodHead || method != http.MethodGet) {
		h.Set("Allow", method)
		return s.logRefusal(r, &refusal{status: http.StatusMethodNotAllowed, code: "invalid_request", text: "Use " + method + "."})
	}
	r = withNotes(r)
	err := serve(w, r)
	if err == nil {
		return nil
	}
	e := s.logRefusal(r, err)
	setRetryAfter(h, e)
	return e
}

func setRetryAfter(h http.Header, e *refusal) {
	if e.retryAfter > 0 {
		h.Set("Retry-After", strconv.Itoa(int((e.retryAfter+time.Second-1)/time.Second)))
	}
}

func writeJSON[T any](w http.ResponseWriter, status int, body T) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_ = json.MarshalWrite(w, body, json.Deterministic(true))
}
