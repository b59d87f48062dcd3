package authserver

import (
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcpmount/mcpmount/reqctx"
)

const (
	accessTokenType = "at+jwt" // RFC 9068, 2.1
	maxAccessToken  = 8 << 10  // the largest header that common proxies accept
)

// userClaims returns the claims that say whose token it is, for f's user.
func userClaims(f *row[family], user User) jwt.MapClaims {
	claims := jwt.MapClaims{}
	for name, value := range user.Claims {
		if !isReservedClaim(name) {
			claims[name] = value
		}
	}
	claims["sub"], claims["aud"], claims["sid"] = f.owner, f.data.Request.Resource, f.id
	nameUsersClient(claims, f.owner, f.data.Request.ClientID)
	return claims
}

// nameUsersClient adds the client to a user's claims. Verifiers take a token whose
// subject is its client for a machine's (RFC 9068, 5). So if the user is named
// like the client, that goes in a claim that only [Server.Verify] reads.
func nameUsersClient(claims jwt.MapClaims, subject, clientID string) {
	if subject != clientID && subject != clientID+"@clients" { // the second is Auth0's spelling
		claims["client_id"] = clientID
		return
	}
	claims["user_client_id"] = clientID
	for _, synonym := range [...]string{"azp", "cid", "appid"} {
		delete(claims, synonym)
	}
}

// newAccessToken completes and signs claims, and returns the answer that carries them.
func (s *Server) newAccessToken(claims jwt.MapClaims, scopes, roles []string, life time.Duration) (*tokenResponse, error) {
	life, scope := life.Truncate(time.Second), strings.Join(scopes, " ")
	expires := time.Now().Add(life + expiryMargin + time.Second - 1).Truncate(time.Second) // exp has whole seconds
	maps.Copy(claims, jwt.MapClaims{"iss": s.cfg.Issuer, "iat": time.Now().Unix(), "exp": expires.Unix(), "jti": rand.Text()})
	if scope != "" {
		claims["scope"] = scope
	}
	if len(roles) > 0 {
		claims["roles"] = roles
	}
	token, err := s.signAccessToken(claims)
	if err != nil {
		return nil, err
	}
	return &tokenResponse{AccessToken: token, TokenType: "Bearer", ExpiresIn: int64(life / time.Second), Scope: scope, expires: expires}, nil
}

func (s *Server) signAccessToken(claims jwt.MapClaims) (string, error) {
	k := s.keys[0]
	token := jwt.NewWithClaims(k.method, claims)
	token.Header["typ"], token.Header["kid"] = accessTokenType, k.id
	signed, err := token.SignedString(k.private)
	if err != nil {
		return "", fmt.Errorf("signing an access token: %w", err)
	}
	if len(signed) > maxAccessToken {
		return "", fmt.Errorf("an access token would be %d bytes, over 8 KiB; give the User fewer Roles or Claims", len(signed))
	}
	return signed, nil
}

// isReservedClaim reports whether the server sets the claim itself, or it could
// mark a token as a machine's, as idtyp does. It ignores case, as some decoders do.
func isReservedClaim(name string) bool {
	for own := range strings.FieldsSeq("iss sub aud client_id iat nbf exp jti sid scope roles user_client_id idtyp") {
		if strings.EqualFold(name, own) {
			return true
		}
	}
	return false
}

// An accessToken is a token with a valid signature. Its grant may have been revoked.
type accessToken struct {
	principal        reqctx.Principal
	family, resource string
}

// isMachine reports whether t is a machine's token, which has no grant.
func (t *accessToken) isMachine() bool { return t.family == "" }

type accessClaims struct {
	jwt.RegisteredClaims
	ClientID     string   `json:"client_id"`
	UserClientID string   `json:"user_client_id"` // see nameUsersClient
	Family       string   `json:"sid"`
	Scope        string   `json:"scope"`
	Roles        []string `json:"roles"`

	text []byte // all of the claims, as JSON
}

func (c *accessClaims) UnmarshalJSON(text []byte) error {
	type fields accessClaims // without this method
	c.text = slices.Clone(text)
	return json.Unmarshal(text, (*fields)(c))
}

func (s *Server) parseAccessToken(text string) (accessToken, error) {
	if len(text) > maxAccessToken {
		return accessToken{}, errors.New("it is over 8 KiB")
	}
	var claims accessClaims
	_, err := jwt.ParseWithClaims(text, &claims, func(t *jwt.Token) (any, error) {
		id, _ := t.Header["kid"].(string)
		k := s.keys.find(id)
		if k == nil || t.Method != k.method || t.Header["typ"] != accessTokenType {
			return nil, errors.New("it is not an access token that one of Config.Keys has signed")
		}
		return k.private.Public(), nil
	}, jwt.WithIssuer(s.cfg.Issuer), jwt.WithExpirationRequired(), jwt.WithStrictDecoding())
	if errors.Is(err, jwt.ErrTokenMalformed) {
		return accessToken{}, jwt.ErrTokenMalformed // the details can quote the token
	} else if err != nil {
		return accessToken{}, err
	}
	if len(claims.Audience) != 1 {
		return accessToken{}, jwt.ErrTokenInvalidAudience
	}
	t := accessToken{
		principal: reqctx.Principal{
			Issuer: claims.Issuer, Subject: claims.Subject, ClientID: cmp.Or(claims.ClientID, claims.UserClientID),
			Scopes: strings.Fields(claims.Scope), Roles: claims.Roles, Expiry: claims.ExpiresAt.Time, Claims: claims.text,
		},
		family: claims.Family, resource: claims.Audience[0],
	}
	if !t.isMachine() {
		return t, nil
	}
	if claims.Subject != claims.ClientID {
		return accessToken{}, errors.New("it has a user and no grant")
	}
	t.principal.Subject = ""
	return t, s.limitMachine(&t.principal)
}
