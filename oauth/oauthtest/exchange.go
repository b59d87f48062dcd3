package oauthtest

import (
	"cmp"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"
)

const (
	grantExchange   = "urn:ietf:params:oauth:grant-type:token-exchange"
	grantJWTBearer  = "urn:ietf:params:oauth:grant-type:jwt-bearer"
	accessTokenType = "urn:ietf:params:oauth:token-type:access_token"
)

// Exchanges returns how many requests to exchange a token have been answered.
//
// The Issuer exchanges its own tokens by RFC 8693, and as Entra's on-behalf-of grant
// does, for any client that gives some id and secret. The new token is a JWT with the
// same subject and roles, the audience that was asked for, and the client in its act claim.
func (i *Issuer) Exchanges() int { return int(i.exchanges.Load()) }

// RefuseExchanges answers each exchange from now on with an OAuth error, such as
// "invalid_grant" or "consent_required". An empty code ends that.
func (i *Issuer) RefuseExchanges(code string) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.exchangeError = code
}

func (i *Issuer) serveExchange(w http.ResponseWriter, form url.Values, client, secret string) {
	i.exchanges.Add(1)
	subject, audience, scopes := form.Get("subject_token"), cmp.Or(form.Get("audience"), form.Get("resource")), strings.Fields(form.Get("scope"))
	if form.Get("requested_token_use") == "on_behalf_of" { // a scope is AUDIENCE/name, and the token has only the name
		subject = form.Get("assertion")
		for n, scope := range scopes {
			at := strings.LastIndexByte(scope, '/')
			audience, scopes[n] = scope[:max(at, 0)], scope[at+1:]
		}
	}
	i.mu.Lock()
	refusal, claims := i.exchangeError, i.claimsOf(subject)
	i.mu.Unlock()
	switch {
	case client == "" || secret == "":
		writeJSON(w, http.StatusUnauthorized, oauthError{"invalid_client", "an exchange needs a client's id and secret"})
	case refusal != "":
		writeJSON(w, http.StatusBadRequest, oauthError{refusal, "the test has called RefuseExchanges"})
	case claims == nil:
		writeJSON(w, http.StatusBadRequest, oauthError{"invalid_grant", "the token is not this issuer's, or has expired"})
	case audience == "":
		writeJSON(w, http.StatusBadRequest, oauthError{"invalid_target", "name an audience"})
	default:
		token := Token{Audience: audience, ClientID: client, Scopes: scopes, Claims: map[string]any{
			"sub": claims["sub"], "roles": claims["roles"], "act": map[string]string{"sub": client},
		}}
		if claims["sub"] == claims["client_id"] { // a machine stays one
			token.Claims["client_id"] = claims["client_id"]
		}
		if len(scopes) == 0 {
			token.Claims["scope"] = claims["scope"]
		}
		writeJSON(w, http.StatusOK, map[string]any{
			"access_token": i.Mint(token), "issued_token_type": accessTokenType, "token_type": "Bearer", "expires_in": int(token.lifetime().Seconds()),
		})
	}
}

// claimsOf returns the claims of one of the Issuer's tokens that is still good, or nil. It needs i.mu.
func (i *Issuer) claimsOf(token string) map[string]any {
	if claims, known := i.opaque[token]; known {
		if exp, ok := claims["exp"].(int64); ok && exp <= time.Now().Unix() {
			return nil
		}
		return claims
	}
	claims := jwt.MapClaims{}
	if _, err := jwt.ParseWithClaims(token, claims, func(t *jwt.Token) (any, error) {
		if n := slices.IndexFunc(i.keys, func(k signingKey) bool { return k.id == t.Header["kid"] }); n >= 0 {
			return i.keys[n].signer.Public(), nil
		}
		return nil, jwt.ErrTokenUnverifiable
	}); err != nil {
		return nil
	}
	return claims
}
