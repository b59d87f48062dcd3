package handlers

import (
	"bytes"
	"cmp"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
)

// callerTokenTTL has only to cover the way to the upstream, and clocks that differ.
const callerTokenTTL = time.Minute

// A callerSigner makes the JWT that tells an upstream who is calling.
type callerSigner struct {
	method           jwt.SigningMethod
	key              any // as golang-jwt takes it
	issuer, audience string
}

// callerClaims are those of an access token (RFC 9068), and two of our own.
type callerClaims struct {
	jwt.RegisteredClaims
	// CallerIssuer vouched for the caller. A subject or a client id is unique only
	// together with it.
	CallerIssuer string          `json:"caller_iss,omitzero"`
	ClientID     string          `json:"client_id,omitzero"`
	Scope        string          `json:"scope,omitzero"`
	Roles        []string        `json:"roles,omitempty"`
	Tenant       string          `json:"tenant,omitempty"`
	Workspace    *workspaceClaim `json:"workspace,omitzero"`
}

type workspaceClaim struct {
	Root   string            `json:"root,omitzero"`
	ID     string            `json:"id,omitzero"`
	Values map[string]string `json:"values,omitzero"`
}

// newCallerSigner returns nil if cfg has nothing to sign with.
func newCallerSigner(f *faults.List, cfg *ProxyConfig) *callerSigner {
	s := &callerSigner{key: cfg.Key, issuer: cmp.Or(cfg.Issuer, "mcpmount"), audience: cmp.Or(cfg.Audience, strings.TrimSpace(cfg.URL))}
	switch key := cfg.Key.(type) {
	case nil:
		if cfg.Secret == nil {
			f.AddIf(cfg.Issuer != "" || cfg.Audience != "", "Secret", "is not set, so there is no token for Issuer or Audience to go in; set Secret or Key")
			return nil
		}
		f.AddIf(len(cfg.Secret) < 32, "Secret", "has %d bytes, and HS256 needs at least 32 (RFC 7518 section 3.2); make one with: openssl rand -hex 32", len(cfg.Secret))
		s.method, s.key = jwt.SigningMethodHS256, bytes.Clone(cfg.Secret)
	case *rsa.PrivateKey:
		if key != nil && key.N != nil && key.N.BitLen() >= 2048 {
			s.method = jwt.SigningMethodRS256
		}
	case *ecdsa.PrivateKey:
		if key != nil && key.Curve == elliptic.P256() {
			s.method = jwt.SigningMethodES256
		}
	case ed25519.PrivateKey:
		if len(key) == ed25519.PrivateKeySize {
			s.method = jwt.SigningMethodEdDSA
		}
	}
	f.AddIf(s.method == nil, "Key", "cannot sign a JWT; give an *rsa.PrivateKey of at least 2048 bits, an *ecdsa.PrivateKey on P-256, or an ed25519.PrivateKey")
	f.AddIf(cfg.Key != nil && cfg.Secret != nil, "Key", "Secret is set too; keep one")
	return s
}

func (s *callerSigner) sign(caller *exchange.Caller, tenant string, ws *exchange.Workspace) (string, error) {
	now := time.Now()
	// A space in a scope that Identify has given would make two scopes of it.
	scopes := slices.DeleteFunc(slices.Concat(caller.Scopes, caller.Implied), func(scope string) bool { return !exchange.ValidScope(scope) })
	token := jwt.NewWithClaims(s.method, callerClaims{
		RegisteredClaims: jwt.RegisteredClaims{
			Issuer: s.issuer, Audience: jwt.ClaimStrings{s.audience}, Subject: caller.Subject, ID: rand.Text(),
			IssuedAt: jwt.NewNumericDate(now), ExpiresAt: jwt.NewNumericDate(now.Add(callerTokenTTL)),
		},
		CallerIssuer: caller.Issuer, ClientID: caller.ClientID, Scope: strings.Join(scopes, " "), Roles: caller.Roles,
		Tenant: tenant, Workspace: (*workspaceClaim)(ws),
	})
	token.Header["typ"] = "at+jwt"
	return token.SignedString(s.key)
}
