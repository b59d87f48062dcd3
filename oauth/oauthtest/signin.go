package oauthtest

import (
	"cmp"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/auth"
	"github.com/modelcontextprotocol/go-sdk/oauthex"
	"golang.org/x/oauth2"
)

// An approval is what an authorization code stands for.
type approval struct {
	token               Token
	redirect, challenge string
}

type oauthError struct {
	Code        string `json:"error"`
	Description string `json:"error_description"`
}

// SignInAs sets who approves the sign-ins that follow. Their tokens are like
// user, but with the client's own id, the scopes that it asked for, and the
// resource that it named, if it did. Do not change user's maps or slices afterwards.
func (i *Issuer) SignInAs(user Token) {
	i.mu.Lock()
	defer i.mu.Unlock()
	i.user = user
}

// Approve acts as the user's browser. It visits the authorization URL that a
// client made, and returns the query that the client's callback would get:
// code, state and iss.
func (i *Issuer) Approve(ctx context.Context, authorizationURL string) (url.Values, error) {
	i.mustBeMade()
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, authorizationURL, nil)
	if err != nil {
		return nil, fmt.Errorf("oauthtest: %w", err)
	}
	callback, err := i.approve(req.URL.Query())
	if err != nil {
		return nil, fmt.Errorf("oauthtest: %w", err)
	}
	return callback.Query(), nil
}

// OAuthHandler returns a handler for the OAuthHandler field of go-sdk's client
// transport, which registers, signs in and steps up at the Issuer by itself.
// client makes its requests, to the endpoint's metadata too, and may be nil.
func (i *Issuer) OAuthHandler(client *http.Client) auth.OAuthHandler {
	i.mustBeMade()
	return must(auth.NewAuthorizationCodeHandler(&auth.AuthorizationCodeHandlerConfig{
		Client: client,
		DynamicClientRegistrationConfig: &auth.DynamicClientRegistrationConfig{
			Metadata: &oauthex.ClientRegistrationMetadata{RedirectURIs: []string{"http://localhost/callback"}},
		},
		AuthorizationCodeFetcher: func(ctx context.Context, args *auth.AuthorizationArgs) (*auth.AuthorizationResult, error) {
			query, err := i.Approve(ctx, args.URL)
			if err != nil {
				return nil, err
			}
			return &auth.AuthorizationResult{Code: query.Get("code"), State: query.Get("state"), Iss: query.Get("iss")}, nil
		},
	}))
}

// serveRegistration gives any client an id (RFC 7591), and keeps no record.
func serveRegistration(w http.ResponseWriter, r *http.Request) {
	var client map[string]any
	if json.NewDecoder(http.MaxBytesReader(w, r.Body, 1<<20)).Decode(&client) != nil || client == nil {
		writeJSON(w, http.StatusBadRequest, oauthError{"invalid_client_metadata", "the body must be a JSON object"})
		return
	}
	client["client_id"], client["token_endpoint_auth_method"] = "client-"+rand.Text(), "none"
	writeJSON(w, http.StatusCreated, client)
}

func (i *Issuer) serveAuthorization(w http.ResponseWriter, r *http.Request) {
	callback, err := i.approve(r.URL.Query())
	if err != nil {
		writeJSON(w, http.StatusBadRequest, oauthError{"invalid_request", err.Error()})
		return
	}
	http.Redirect(w, r, callback.String(), http.StatusFound)
}

// approve grants an authorization request, and returns where to send the user.
func (i *Issuer) approve(request url.Values) (*url.URL, error) {
	callback, err := url.Parse(request.Get("redirect_uri"))
	switch {
	case err != nil || !callback.IsAbs():
		return nil, errors.New("redirect_uri must be an absolute URL")
	case request.Get("response_type") != "code" || request.Get("client_id") == "":
		return nil, errors.New("response_type must be code, and client_id must be set")
	case request.Get("code_challenge_method") != "S256" || request.Get("code_challenge") == "":
		return nil, errors.New("a code_challenge by S256 is required")
	}
	code := rand.Text()
	i.mu.Lock()
	defer i.mu.Unlock()
	token := i.user
	token.ClientID, token.Scopes = request.Get("client_id"), strings.Fields(request.Get("scope"))
	token.Audience = cmp.Or(request.Get("resource"), token.Audience)
	i.codes[code] = approval{token, request.Get("redirect_uri"), request.Get("code_challenge")}

	query := callback.Query()
	query.Set("code", code)
	query.Set("iss", i.URL)
	if request.Has("state") {
		query.Set("state", request.Get("state"))
	}
	callback.RawQuery = query.Encode()
	return callback, nil
}

func (i *Issuer) serveToken(w http.ResponseWriter, r *http.Request) {
	client, secret := r.PostFormValue("client_id"), r.PostFormValue("client_secret")
	if escaped, password, ok := r.BasicAuth(); ok {
		client, _ = url.QueryUnescape(escaped)
		secret = password
	}
	if grant := r.PostFormValue("grant_type"); grant == grantExchange || grant == grantJWTBearer && r.PostForm.Has("requested_token_use") {
		i.serveExchange(w, r.PostForm, client, secret)
		return
	}
	token, refresh, failed := i.redeem(r.PostForm, client)
	if failed != nil {
		writeJSON(w, http.StatusBadRequest, failed)
		return
	}
	writeJSON(w, http.StatusOK, struct {
		AccessToken  string `json:"access_token"`
		TokenType    string `json:"token_type"`
		ExpiresIn    int    `json:"expires_in"`
		Scope        string `json:"scope,omitempty"`
		RefreshToken string `json:"refresh_token,omitempty"`
	}{i.Mint(token), "Bearer", int(token.lifetime().Seconds()), strings.Join(token.Scopes, " "), refresh})
}

// redeem checks a grant, and uses it up.
func (i *Issuer) redeem(form url.Values, client string) (token Token, refresh string, _ *oauthError) {
	if client == "" {
		return Token{}, "", &oauthError{"invalid_client", "client_id is missing"}
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	switch form.Get("grant_type") {
	case "client_credentials":
		return Token{Audience: form.Get("resource"), Subject: client, ClientID: client, Scopes: strings.Fields(form.Get("scope"))}, "", nil
	case "authorization_code":
		approved := i.codes[form.Get("code")]
		delete(i.codes, form.Get("code"))
		if approved.redirect == form.Get("redirect_uri") && approved.challenge == oauth2.S256ChallengeFromVerifier(form.Get("code_verifier")) {
			token = approved.token
		}
	case "refresh_token":
		token = i.refresh[form.Get("refresh_token")]
	default:
		return Token{}, "", &oauthError{"unsupported_grant_type", "use authorization_code, refresh_token or client_credentials"}
	}
	if token.ClientID != client {
		return Token{}, "", &oauthError{"invalid_grant", "the grant is unknown or used, or its client, redirect_uri or code_verifier is wrong"}
	}
	delete(i.refresh, form.Get("refresh_token"))
	token.Audience = cmp.Or(token.Audience, form.Get("resource"))
	refresh = rand.Text()
	i.refresh[refresh] = token
	return token, refresh, nil
}
