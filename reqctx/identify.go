package reqctx

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
)

// The errors with which an [Identify] function reports who is not signed in.
var (
	// ErrUnauthenticated refuses the request with a 401.
	ErrUnauthenticated = errors.New("reqctx: not signed in")
	// ErrAnonymous lets the request go on with no principal, for an endpoint
	// whose policy has public rules.
	ErrAnonymous = errors.New("reqctx: anonymous caller")
)

// Identify returns middleware that makes the app's own login the principal,
// in place of any earlier one. It calls who for every request, concurrently.
//
// who returns [ErrUnauthenticated] or [ErrAnonymous], wrapped or not, if the
// caller is not signed in. Any other error means that it could not tell, and
// the answer is 503. A principal must have a Subject or a ClientID.
//
// A browser sends cookies by itself, so put mcpmw's guard in front of a login
// that uses them.
func Identify(who func(*http.Request) (Principal, error)) func(http.Handler) http.Handler {
	if who == nil {
		panic("reqctx: Identify: the function is nil; pass one that says who is calling")
	}
	stale := new(sync.Once)
	return func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w, r, x := exchange.Begin(w, r)
			if !x.Local {
				x.StaleOnce = stale
				if refusal := identify(x, r, who); refusal != nil {
					exchange.Refuse(w, r, nil, refusal)
					return
				}
			}
			next.ServeHTTP(w, r)
		})
	}
}

func identify(x *exchange.Exchange, r *http.Request, who func(*http.Request) (Principal, error)) *exchange.Refusal {
	const piece = "identify"
	p, err := who(r)
	if err == nil && !p.Expiry.IsZero() && !time.Now().Before(p.Expiry) {
		err = fmt.Errorf("%w: the login has expired", ErrUnauthenticated)
	}
	switch {
	case errors.Is(err, ErrUnauthenticated):
		return &exchange.Refusal{
			Piece: piece, Reason: "no_credentials", Status: http.StatusUnauthorized, Cause: err,
			Challenge: new(exchange.Challenge).Header("", nil),
			Message:   "Sign in to use this server.",
		}
	case errors.Is(err, ErrAnonymous):
		return x.SetCaller(piece, nil)
	case err != nil:
		return exchange.Unavailable(piece, err)
	}
	caller, err := exchange.NewCaller(exchange.Principal(p))
	if err != nil {
		return exchange.Unavailable(piece, err)
	}
	return x.Admit(r.Context(), piece, caller)
}
