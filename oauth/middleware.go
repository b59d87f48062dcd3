package oauth

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/mcpmount/mcpmount/internal/exchange"
)

// Middleware verifies each request's bearer token and makes its principal the
// request's, in place of any earlier one. The handler does not see the
// Authorization header. It reads the body only to find the id of a refused request.
//
// A browser's preflight request has no token, so put mcpmw's guard in front.
func (a *Authenticator) Middleware(next http.Handler) http.Handler {
	a.mustBeMade()
	mustHaveHandler(next)
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		var refusal *exchange.Refusal
		if x.Local {
			refusal = a.admitLocal(x)
		} else {
			refusal = a.admit(x, r)
		}
		if refusal != nil {
			exchange.Refuse(w, r, a.log, refusal)
			return
		}
		if _, sent := r.Header["Authorization"]; sent && !a.keepToken {
			if r.Context() != context.Context(x) { // r is not the Exchange's own copy, so it must not be changed
				r = r.WithContext(r.Context())
			}
			r.Header = maps.Clone(r.Header)
			delete(r.Header, "Authorization")
		}
		next.ServeHTTP(w, r)
	})
}

func mustHaveHandler(next http.Handler) {
	if next == nil {
		panic("oauth: the handler to protect is nil")
	}
}

func (a *Authenticator) admit(x *exchange.Exchange, r *http.Request) *exchange.Refusal {
	tenant, err := a.tenantOf(x)
	if err != nil {
		return exchange.Misordered(piece, err.Error())
	}
	if x.StaleOnce = &a.staleOnce; tenant != nil {
		x.Challenge = a.tenants.challengeFor(tenant, r)
	} else {
		x.Challenge = a.metadata.challengeFor(r)
	}
	if refusal := x.SetCaller(piece, nil); refusal != nil {
		return refusal
	}
	token, err := bearerToken(r.Header)
	switch missing, isMissing := errors.AsType[noTokenError](err); {
	case isMissing:
		return needToken(x, string(missing), missing)
	case err != nil:
		return refusalFor(x.Challenge, err)
	case token == "" && a.anonymous:
		return nil
	case token == "" && r.URL.Query().Has("access_token"): // URLs end up in logs and histories
		return needToken(x, "A token in the URL is ignored. Send it in the Authorization header.", errTokenInURL)
	case token == "":
		return needToken(x, "Sign in to use this server, and send the bearer token with every request.", otherScheme(r.Header))
	}
	caller, err := a.caller(r.Context(), token, tenant, r)
	if err != nil {
		return refusalFor(x.Challenge, err)
	}
	if refusal := x.Admit(r.Context(), piece, caller); refusal != nil {
		return refusal
	}
	if len(a.targets) > 0 {
		keepSignIn(x, signIn{a, token, x.Caller(), x.Tenant(), a.addrOf(r)})
	}
	return needScopes(x, piece, a.required)
}

// admitLocal checks the required scopes of a caller that the stdio bridge
// has set. It sets no challenge, since such a caller cannot follow one.
func (a *Authenticator) admitLocal(x *exchange.Exchange) *exchange.Refusal {
	caller := x.Caller()
	if caller == nil && (a.anonymous || len(a.required) == 0) {
		return nil
	}
	if caller != nil {
		if implied := a.hierarchy.expand(&caller.Principal); len(implied) > len(caller.Implied) {
			wider := *caller
			wider.Implied = implied
			if refusal := x.SetCaller(piece, &wider); refusal != nil {
				return refusal
			}
		}
	}
	return needScopes(x, piece, a.required)
}

func needToken(x *exchange.Exchange, message string, cause error) *exchange.Refusal {
	refusal := x.NeedSignIn(piece, nil)
	refusal.Message, refusal.Cause = message, cause
	return refusal
}

// refusalFor maps an error to its answer (RFC 6750 section 3.1).
func refusalFor(c *exchange.Challenge, err error) *exchange.Refusal {
	if postponed, ok := errors.AsType[*postponedError](err); ok {
		return postponed.refusal()
	}
	if !errors.Is(err, ErrInvalidToken) {
		return exchange.Unavailable(piece, err)
	}
	bad := &tokenError{problem: problemUnknown}
	if errors.As(err, &bad) && bad.problem == problemUnreadable {
		return &exchange.Refusal{
			Piece: piece, Reason: "invalid_request", Status: http.StatusBadRequest,
			Challenge: c.Header("invalid_request", nil), Message: bad.detail, Cause: err,
		}
	}
	advice := "Sign in again."
	if c.MetadataURL == "" {
		advice = "Ask this server's operator for a new one."
	}
	return &exchange.Refusal{
		Piece: piece, Reason: "invalid_token", Status: http.StatusUnauthorized, Cause: err,
		Challenge: c.Header("invalid_token", slices.Concat(c.Starter, c.Required)),
		Message:   fmt.Sprintf("The token %s. %s", bad.problem, advice),
	}
}
