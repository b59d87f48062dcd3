package authserver

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/base32"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/mcpmount/mcpmount/internal/jwk"
	"github.com/mcpmount/mcpmount/internal/message"
)

// clockSkew is how far the clock of an assertion's signer may differ from ours.
const clockSkew = time.Minute

// An assertionKind is a place in a request for a signed JWT (RFC 7521, 4).
type assertionKind struct {
	param string // the parameter that holds it
	code  string // the OAuth error that refuses it
}

var (
	clientAssertion = assertionKind{"client_assertion", "invalid_client"}
	grantAssertion  = assertionKind{"assertion", "invalid_grant"}
)

// refuse returns the refusal whose text completes the sentence "The assertion ...".
func (k assertionKind) refuse(text string) *refusal {
	return refuse(k.code, "The "+k.param+" "+text+".")
}

// An assertion is a JWT that has been read, and not yet verified. Its jku, jwk, x5u
// and x5c are not read: it cannot say which keys are trusted (RFC 8725, 3.10).
type assertion struct {
	assertionKind
	assertionClaims
	header struct {
		Algorithm string     `json:"alg"`
		KeyID     string     `json:"kid"`
		Type      string     `json:"typ"`
		Critical  stringList `json:"crit"`
	}
	payload   []byte // all of the claims, as JSON
	signed    string
	signature []byte
}

// assertionClaims are the claims of RFC 7523, 3. Their times are in seconds, and 0 if absent.
type assertionClaims struct {
	Issuer    string     `json:"iss"`
	Subject   string     `json:"sub"`
	Audience  stringList `json:"aud"`
	ID        string     `json:"jti"`
	Expires   float64    `json:"exp"`
	IssuedAt  float64    `json:"iat"`
	NotBefore float64    `json:"nbf"`
}

// parse reads an assertion. It refuses a member that comes twice, which its
// signer and the app might each read in their own way.
func (k assertionKind) parse(text string, maxBytes int) (*assertion, error) {
	if len(text) > maxBytes {
		return nil, k.refuse(fmt.Sprintf("is over %d bytes", maxBytes)).becausef("it has %d; if that is right, raise Config.MaxAssertionBytes", len(text))
	}
	text = strings.TrimSpace(text)
	parts := strings.Split(text, ".")
	if len(parts) != 3 {
		return nil, k.refuse("is not a signed JWT")
	}
	decode := func(part string) ([]byte, error) {
		return base64.RawURLEncoding.DecodeString(strings.TrimRight(part, "="))
	}
	header, headerErr := decode(parts[0])
	payload, payloadErr := decode(parts[1])
	signature, signatureErr := decode(parts[2])
	if errors.Join(headerErr, payloadErr, signatureErr) != nil || jsontext.Value(payload).Kind() != '{' {
		return nil, k.refuse("is not a signed JWT")
	}
	a := &assertion{assertionKind: k, payload: payload, signed: parts[0] + "." + parts[1], signature: signature}
	if err := errors.Join(json.Unmarshal(header, &a.header), json.Unmarshal(payload, &a.assertionClaims)); err != nil {
		return nil, k.refuse("has a member twice, or one of the wrong type").becausef("%s", message.Clip(err.Error()))
	}
	a.header.Type = strings.TrimPrefix(strings.ToLower(a.header.Type), "application/") // RFC 7515, 4.1.9
	return a, nil
}

// checkAssertion applies the rules that both kinds share, but for the signature
// and the single use. The assertion must be for exactly one of the audiences.
func (s *Server) checkAssertion(a *assertion, audiences ...string) error {
	now, skew := float64(time.Now().UnixMilli())/1000, clockSkew.Seconds()
	isNamed := func(ours string) bool { return strings.TrimSuffix(a.Audience[0], "/") == strings.TrimSuffix(ours, "/") }
	switch {
	case !slices.Contains(jwk.Algorithms(), a.header.Algorithm):
		return a.refuse("must be signed with a private key, by an algorithm such as RS256 or ES256").becausef("its alg is %q", message.Clip(a.header.Algorithm))
	case len(a.header.Critical) > 0: // they may change what it means (RFC 7515, 4.1.11)
		return a.refuse("has critical extensions, and this server knows none")
	case len(a.Audience) != 1 || !slices.ContainsFunc(audiences, isNamed): // another audience could present it here
		return a.refuse("must have this server's issuer as its only aud").
			becausef("its aud is %q, and Config.Issuer is %s", message.Clip(urlsForLog(a.Audience...)), s.cfg.Issuer)
	case a.Subject == "":
		return a.refuse("has no sub")
	case a.ID == "":
		return a.refuse("has no jti")
	case a.Expires == 0:
		return a.refuse("has no exp")
	case a.Expires+skew <= now:
		return a.refuse("has expired")
	case a.Expires-skew > now+s.cfg.MaxAssertionLifetime.Seconds(): // its jti would have to be kept for as long
		return a.refuse(fmt.Sprintf("must have an exp in seconds, at most %v from now", s.cfg.MaxAssertionLifetime)).becausef("that is Config.MaxAssertionLifetime")
	case max(a.IssuedAt, a.NotBefore)-skew > now:
		return a.refuse("has an iat or an nbf that is over a minute ahead. Check the clock")
	}
	return nil
}

func (a *assertion) verify(keys []jwk.Key) error {
	return jwk.Verify(jwk.Few(keys, a.header.KeyID, a.header.Algorithm), a.header.KeyID, a.header.Algorithm, a.signed, a.signature)
}

// A spentAssertion is the record of a jti that has been used. Its id says it all.
type spentAssertion struct{}

// spend uses up a verified assertion, which may be nil. The record counts against
// the user or the machine in by. So it must not be written sooner than they are
// known, or anyone who publishes a document with a key could fill the store.
func (s *Server) spend(ctx context.Context, a *assertion, by throttleKey) error {
	if a == nil {
		return nil
	}
	attempt := rand.Text()
	if wait := s.asserting.chargeFor(by, attempt); wait > 0 {
		return tooMany("Tokens are asked for too often. Use each access token until it expires.", wait).becausef("Config.AssertionsPerMinute is reached")
	}
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %q %q", a.param, a.Issuer, a.ID))
	err := s.spentAssertions.put(ctx, &row[spentAssertion]{
		id: base32.StdEncoding.WithPadding(base32.NoPadding).EncodeToString(sum[:]),
		// The record outlasts the assertion, also for a replica whose clock is behind.
		expires: time.Unix(int64(a.Expires), 0).Add(2 * clockSkew),
	})
	if errors.Is(err, ErrConflict) {
		s.asserting.refund(attempt) // or whoever has seen an assertion could lock its owner out
		return challenged(a.refuse("was used before. Send a new one, with a new jti"))
	}
	return err
}
