package oauth

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/mcpmount/mcpmount/internal/message"
)

const (
	grantExchange   = "urn:ietf:params:oauth:grant-type:token-exchange"
	grantJWTBearer  = "urn:ietf:params:oauth:grant-type:jwt-bearer"
	accessTokenType = "urn:ietf:params:oauth:token-type:access_token"
	jwtTokenType    = "urn:ietf:params:oauth:token-type:jwt"
)

type credentials struct{ id, secret string }

// exchange trades a caller's token for one of t's. It is written here because
// x/oauth2 reads a refusal's body into its error, and that may quote the token.
func (t *target) exchange(ctx context.Context, at *issuerEndpoint, own credentials, subject string) (string, time.Time, error) {
	req, err := t.exchangeRequest(ctx, at, own, subject)
	if err != nil {
		return "", time.Time{}, err
	}
	asked := time.Now()
	status, body, err := at.client.send(req)
	if err != nil {
		return "", time.Time{}, err
	}
	var answer claims
	if err := answer.UnmarshalJSON(body); err != nil || status != http.StatusOK && !answer.has("error") {
		return "", time.Time{}, fmt.Errorf("%s answered %d, with no OAuth response", req.URL, status)
	}
	if answer.has("error") {
		detail := withoutSecrets(answer.text("error")+": "+answer.text("error_description"), subject, own.secret)
		return "", time.Time{}, t.classify(status, answer, fmt.Errorf("%s answered %d %s", req.URL, status, detail))
	}
	token, kind := answer.text("access_token"), answer.text("issued_token_type")
	switch {
	case !validToken(token) || len(token) > maxToken:
		return "", time.Time{}, fmt.Errorf("%s answered with no usable access_token", req.URL)
	case strings.Contains(token, subject):
		return "", time.Time{}, t.notForCaller(errors.New("the issuer returned the caller's own token, which must not be passed on"))
	case kind != "" && kind != accessTokenType && kind != jwtTokenType, answer.has("token_type") && !strings.EqualFold(answer.text("token_type"), "Bearer"):
		return "", time.Time{}, t.notForCaller(errors.New("the issuer returned something other than a bearer access token"))
	}
	return token, expiryOf(answer, asked), nil
}

func (t *target) exchangeRequest(ctx context.Context, at *issuerEndpoint, own credentials, subject string) (*http.Request, error) {
	tokenURL, err := at.url(ctx)
	if err != nil {
		return nil, err
	}
	form := url.Values{"grant_type": {grantExchange}, "subject_token": {subject}, "subject_token_type": {accessTokenType}, "requested_token_type": {accessTokenType}}
	if t.OnBehalfOf {
		form = url.Values{"grant_type": {grantJWTBearer}, "assertion": {subject}, "requested_token_use": {"on_behalf_of"}}
	}
	for name, value := range map[string]string{"audience": t.Audience, "resource": t.Resource, "scope": strings.Join(t.Scopes, " ")} {
		if value != "" {
			form.Set(name, value)
		}
	}
	inBody := t.SecretInBody || t.OnBehalfOf
	if inBody {
		form.Set("client_id", own.id)
		form.Set("client_secret", own.secret)
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, tokenURL, strings.NewReader(form.Encode()))
	if err != nil {
		return nil, err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	if !inBody {
		req.SetBasicAuth(url.QueryEscape(own.id), url.QueryEscape(own.secret)) // RFC 6749 section 2.3.1
	}
	return req, nil
}

// classify sorts an OAuth error. It returns cause itself for an outage.
func (t *target) classify(status int, answer claims, cause error) error {
	switch code := answer.text("error"); {
	case status >= http.StatusInternalServerError, status == http.StatusTooManyRequests, code == "temporarily_unavailable", code == "server_error":
		return cause
	// Entra says invalid_grant for missing consent, and sends claims for conditional access.
	case slices.Contains([]string{"consent_required", "interaction_required", "login_required"}, code), answer.has("claims"),
		answer.text("suberror") == "consent_required", strings.Contains(answer.text("error_description"), "AADSTS65001"):
		return t.needsConsent(cause)
	case code == "invalid_client", code == "unauthorized_client", code == "unsupported_grant_type":
		return t.notForCaller(cause)
	}
	return t.refused(cause)
}

// expiryOf returns the earlier of what an answer and its token, if that is a JWT, say.
func expiryOf(answer claims, asked time.Time) (expiry time.Time) {
	if seconds, err := strconv.ParseUint(answer.identifier("expires_in"), 10, 31); err == nil { // some issuers quote it
		expiry = asked.Add(time.Duration(seconds) * time.Second)
	}
	if signed, _ := parseJWT(answer.text("access_token")); signed != nil {
		if exp, _ := signed.claims.GetExpirationTime(); exp != nil && (expiry.IsZero() || exp.Before(expiry)) {
			expiry = exp.Time
		}
	}
	return expiry
}

// longWord matches what may be a part of a token or a secret, however it was cut or encoded.
var longWord = regexp.MustCompile(`[\w~+/=%-]{24,}`)

// withoutSecrets returns an issuer's text as it may be logged.
func withoutSecrets(text, token, secret string) string {
	return message.Clip(longWord.ReplaceAllString(strings.NewReplacer(token, "[…]", secret, "[…]").Replace(text), "[…]"))
}
