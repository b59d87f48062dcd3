package authkit

import (
	"crypto/ecdsa"
	"crypto/rand"
	"encoding/base64"
	"encoding/json"
	"maps"
	"time"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"

	"github.com/mcpmount/mcpmount/oauth/authserver"
)

// The names that requests with an assertion use.
const (
	AssertionType = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
	JWTBearer     = "urn:ietf:params:oauth:grant-type:jwt-bearer"
)

// A Signer is a client or an identity provider that has a P-256 key.
type Signer struct {
	// PEM is its private key, and JWKS its public JWK set.
	PEM, JWKS []byte

	id  string
	key *ecdsa.PrivateKey
}

// NewSigner returns a Signer with a new key.
func NewSigner() *Signer {
	s := &Signer{PEM: authserver.GenerateKey(), id: rand.Text()}
	s.key, _ = jwt.ParseECPrivateKeyFromPEM(s.PEM)
	s.JWKS, _ = json.Marshal(jose.JSONWebKeySet{Keys: []jose.JSONWebKey{{Key: s.key.Public(), KeyID: s.id}}})
	return s
}

// Changes alter an assertion. A nil value removes a member. The names typ, kid,
// alg and crit are the header's, and any other is a claim's.
type Changes = map[string]any

// ClientAssertion returns a valid assertion of a client at the usual app, with changes.
func (s *Signer) ClientAssertion(client string, changes Changes) string {
	return s.sign(Changes{"iss": client, "sub": client}, changes)
}

// IDJAG returns a provider's valid assertion that the public client may read at
// the usual app for the provider's user "00u1", with changes.
func (s *Signer) IDJAG(provider string, changes Changes) string {
	return s.sign(Changes{"typ": "oauth-id-jag+jwt", "iss": provider, "sub": "00u1", "client_id": Public, "resource": Resource, "scope": "read"}, changes)
}

// Sign returns the JWT of any header and claims, which need not be JSON.
func (s *Signer) Sign(header, claims string) string {
	encode := base64.RawURLEncoding.EncodeToString
	signed := encode([]byte(header)) + "." + encode([]byte(claims))
	signature, _ := jwt.SigningMethodES256.Sign(signed, s.key) // the key suits the method
	return signed + "." + encode(signature)
}

func (s *Signer) sign(members, changes Changes) string {
	now := time.Now().Unix()
	claims := jwt.MapClaims{"aud": Issuer, "jti": rand.Text(), "iat": now, "exp": now + 300}
	token := jwt.NewWithClaims(jwt.SigningMethodES256, claims)
	token.Header["kid"] = s.id
	maps.Copy(members, changes)
	for name, value := range members {
		part := map[string]any(claims)
		if name == "typ" || name == "kid" || name == "alg" || name == "crit" {
			part = token.Header
		}
		if part[name] = value; value == nil {
			delete(part, name)
		}
	}
	signed, err := token.SignedString(s.key)
	if err != nil {
		panic(err)
	}
	return signed
}
