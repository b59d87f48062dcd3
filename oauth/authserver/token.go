package authserver

import (
	"context"
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

// expiryMargin is how much longer an access token works than its client is told.
// A client counts from when the answer arrives, and may send the token in its
// last moment. Some sign in anew if it is then refused.
const expiryMargin = 5 * time.Second

// earlyRefresh is how long before a token expires VS Code refreshes it.
const earlyRefresh = 5 * time.Minute

var errMachineForUser error = refuse("unauthorized_client", "A machine cannot act for a user. Use the grant_type client_credentials.")

type tokenResponse struct {
	AccessToken  string `json:"access_token"`
	TokenType    string `json:"token_type"`
	ExpiresIn    int64  `json:"expires_in"`
	RefreshToken string `json:"refresh_token,omitempty"`
	Scope        string `json:"scope,omitempty"`

	expires time.Time // when the access token really stops working
}

// token is the token endpoint.
func (s *Server) token(w http.ResponseWriter, r *http.Request) error {
	form, err := readForm(w, r, credentialParams("grant_type", "code", "code_verifier", "redirect_uri", "refresh_token", "assertion")...)
	if err != nil {
		return err
	}
	var answer *tokenResponse
	switch grant := grantType(form); {
	case grant == "":
		err = refuse("invalid_request", "The grant_type is missing. Send the parameters in the body, as a form.")
	case !slices.Contains(s.grantTypes, grant):
		err = refuse("unsupported_grant_type", "The grant_type must be "+strings.Join(s.grantTypes, " or ")+".")
	case grant == grantMachine:
		answer, err = s.machineToken(r, form)
	case grant == grantAsserted:
		answer, err = s.assertedToken(r, form)
	default:
		answer, err = s.familyToken(r, form)
	}
	if err != nil {
		return err
	}
	w.Header().Set("Pragma", "no-cache") // RFC 6749, 5.1
	writeJSON(w, http.StatusOK, answer)
	return nil
}

// grantTypes returns the grants that c switches on.
func (c *Config) grantTypes() []string {
	grants := []string{grantCode, grantRefresh}
	if len(c.Machines) > 0 {
		grants = append(grants, grantMachine)
	}
	if c.Enterprise != nil {
		grants = append(grants, grantAsserted)
	}
	return grants
}

// familyToken answers a request that has a code or a refresh token.
func (s *Server) familyToken(r *http.Request, form url.Values) (*tokenResponse, error) {
	ctx := r.Context()
	param, find, exchange := "code", s.familyOfCode, s.redeemCode
	if grantType(form) == grantRefresh {
		param, find, exchange = "refresh_token", s.familyOfRefreshToken, s.refresh
	}
	if form.Get(param) == "" {
		return nil, refuse("invalid_request", "The "+param+" is missing.")
	}
	findGrant := func() (*row[family], error) { return find(ctx, form.Get(param)) }
	c, err := s.authenticate(r, form, findGrant)
	if err != nil {
		return nil, err
	}
	if c.machine != nil { // its id may once have been that of a client with users
		return nil, errMachineForUser
	}
	unspent := c.assertion
	try := func() (*tokenResponse, error) {
		f, err := findGrant()
		if errors.Is(err, ErrNotFound) || err == nil && f.data.Request.ClientID != c.ID {
			return nil, refuse("invalid_grant", "The "+param+" is unknown, has expired, was revoked, or is another client's. Sign in again.")
		} else if err != nil {
			return nil, err
		}
		note(ctx, "subject", f.owner)
		if err := c.continueGrant(&f.data); err != nil {
			return nil, err
		}
		if err := s.spend(ctx, unspent, throttleKey{client: c.ID, name: f.owner}); err != nil {
			return nil, err
		}
		unspent = nil
		return exchange(ctx, c.client, f, form)
	}
	answer, err := try()
	// A refresh can lose to two writes: the note that the previous token came again,
	// and another request's use of the same token. A further try reads the new
	// record, and treats this request as a replay or a retry if it has become one.
	for lost := 0; lost < 2 && errors.Is(err, ErrConflict); lost++ {
		answer, err = try()
	}
	return answer, err
}

// grantType returns a request's grant_type, or the only one that it can mean.
func grantType(form url.Values) string {
	switch code, refresh := form.Get("code") != "", form.Get("refresh_token") != ""; {
	case form.Get("grant_type") != "" || code == refresh:
		return form.Get("grant_type")
	case code:
		return grantCode
	}
	return grantRefresh
}

// checkResource refuses a token request for any resource but the one that the user agreed to.
func (s *Server) checkResource(form url.Values, f *row[family]) error {
	granted, ok := s.resource(f.data.Request.Resource)
	if !ok {
		return refuse("invalid_grant", "This server no longer issues tokens for the grant's resource.").
			becausef("%s is not Config.Resource, nor one of Config.OtherResources", f.data.Request.Resource)
	}
	f.data.Request.Resource = granted // the operator may have changed its spelling
	asked, err := s.readResource(form, granted)
	if err == nil && asked != granted {
		return refuse("invalid_target", "The grant is for another resource.").becausef("the grant is for %s", granted)
	}
	return err
}

// endReplayed ends a family whose code or token came twice: one of its two
// holders is a thief, and the server cannot tell which.
func (s *Server) endReplayed(ctx context.Context, f *row[family], what string) error {
	s.log().WarnContext(ctx, "authserver: a "+what+" was replayed", "subject", f.owner, "client", clientForLog(f.data.Request.ClientID))
	if err := s.endFamily(ctx, f, "replay"); err != nil {
		return err
	}
	return refuse("invalid_grant", "The "+what+" was used before, so its grant is revoked. Sign in again.").
		becausef("the grant's last use was %v ago; only the previous refresh token may come again, within Config.RefreshGrace (%v)",
			time.Since(f.data.Refreshed).Round(time.Second), s.cfg.RefreshGrace)
}

// issue makes an access token with those of the wanted scopes that f's user may
// still hold, and that is said to last until end at most. It changes nothing if
// the login fails, so the client can try again.
func (s *Server) issue(ctx context.Context, f *row[family], wanted []string, end time.Time) (*tokenResponse, error) {
	life := min(s.cfg.AccessTokenTTL, time.Until(end)).Truncate(time.Second)
	if life <= 0 {
		return nil, refuse("invalid_grant", "The grant has expired. Sign in again.").becausef("Config.MaxGrantAge is %v", s.cfg.MaxGrantAge)
	}
	user, held, err := s.allowedScopes(ctx, f.data.User, &f.data.Request)
	if e, ok := errors.AsType[*refusal](err); ok {
		if err := s.endFamily(ctx, f, "the user has lost access"); err != nil {
			return nil, err
		}
		return nil, refuse("invalid_grant", e.text).because(e.cause)
	} else if err != nil {
		return nil, err
	}
	scopes := s.commonScopes(wanted, held)
	if len(scopes) == 0 && len(wanted) > 0 {
		return nil, refuse("invalid_scope", "The user may no longer hold those scopes.")
	}
	return s.newAccessToken(userClaims(f, user), scopes, user.Roles, life)
}

// grantEnd returns when f ends, however much it is used.
func (s *Server) grantEnd(f *row[family]) time.Time { return f.data.Created.Add(s.cfg.MaxGrantAge) }

// renew writes f, which has just been used, to last for life, and at least as
// long as the access token in answer.
func (s *Server) renew(ctx context.Context, f *row[family], life time.Duration, answer *tokenResponse) error {
	now := time.Now()
	f.data.Refreshed, f.expires = now, now.Add(min(life, s.grantEnd(f).Sub(now)))
	if f.expires.Before(answer.expires) {
		f.expires = answer.expires
	}
	return s.families.put(ctx, f)
}
