package oauth

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/golang-jwt/jwt/v5"

	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/jwk"
	"github.com/mcpmount/mcpmount/internal/message"
)

// A signedToken is a JWT that has been read and not yet verified. Its jku, jwk, x5u
// and x5c are not used: a token cannot say which keys are trusted (RFC 8725 section 3.10).
type signedToken struct {
	*jwt.Token
	claims                   claims
	issuer, algorithm, keyID string
}

// jwtParser takes base64 with or without padding, which some issuers add.
var jwtParser = jwt.NewParser(jwt.WithStrictDecoding(), jwt.WithPaddingAllowed())

// parseJWT leaves the signature to [checkSignature]. golang-jwt's Parse would
// refuse "Ed25519", RFC 9864's name for EdDSA, unless we changed its global registry.
func parseJWT(token string) (*signedToken, error) {
	t := new(signedToken)
	parsed, parts, err := jwtParser.ParseUnverified(token, &t.claims)
	if parsed == nil {
		return nil, problemUnknown.because("it is not a signed JWT; for opaque tokens set Introspection, with a Prefix that fits")
	}
	t.Token, t.issuer = parsed, t.claims.text("iss")
	t.algorithm, _ = t.Header["alg"].(string)
	t.keyID, _ = t.Header["kid"].(string)
	if errors.Is(err, jwt.ErrTokenUnverifiable) && t.algorithm != "" { // golang-jwt does not know the algorithm
		if t.Signature, err = jwtParser.DecodeSegment(parts[2]); t.algorithm == "Ed25519" {
			t.Method = jwt.SigningMethodEdDSA
		}
	}
	if err != nil {
		return nil, problemMalformed.because("%s", message.Clip(err.Error()))
	}
	return t, nil
}

// A jwtIssuer verifies one issuer's JWTs.
type jwtIssuer struct {
	claimRules
	requireRFC9068 bool
	fixed          []jwk.Key
	published      *keySet // nil if the keys are fixed
}

func newJWTIssuers(f *faults.List, entries []JWT, base claimRules, client *issuerClient, log *slog.Logger) map[string]*jwtIssuer {
	issuers := make(map[string]*jwtIssuer, len(entries))
	for i, e := range entries {
		field := fmt.Sprintf("JWT[%d]", i)
		j := &jwtIssuer{claimRules: base.with(f, field, e), requireRFC9068: e.RequireRFC9068}
		if issuers[j.issuer] != nil {
			f.Add(field+".Issuer", "an earlier entry is for %q too; merge the two", j.issuer)
		}
		issuers[j.issuer] = j

		var err error
		switch {
		case e.Keys != nil && e.Secret != nil, e.JWKSURL != "" && (e.Keys != nil || e.Secret != nil):
			f.Add(field, "it has more than one of JWKSURL, Keys and Secret; keep one")
		case e.Secret != nil:
			if j.fixed, err = secretKey(e.Secret); err != nil {
				f.Add(field+".Secret", "%w", err)
			}
		case e.Keys != nil:
			if j.fixed, err = jwk.Parse(e.Keys); err != nil {
				f.Add(field+".Keys", "%w", err)
			}
		default:
			where := client.newEndpoint(f, field, e.Issuer, base.issuer, "JWKSURL", e.JWKSURL, "jwks_uri")
			j.published = newKeySet(where, cmp.Or(e.KeyMaxAge, defaultKeyMaxAge), log)
			if j.published.maxAge < time.Second {
				f.Add(field+".KeyMaxAge", "%v would have nearly every request fetch keys; give a second or more", e.KeyMaxAge)
			}
		}
	}
	return issuers
}

// verify checks the claims before the signature, which costs more and may
// cause a fetch.
func (j *jwtIssuer) verify(ctx context.Context, t *signedToken, resource string, from netip.Addr) (*verdict, error) {
	labelledAccess, err := j.checkForm(t)
	if err != nil {
		return nil, err
	}
	p, err := j.check(t.claims, resource, labelledAccess)
	if err != nil {
		return nil, err
	}
	v := &verdict{until: p.Expiry, keys: j.published}
	if j.published != nil {
		v.version, err = j.published.verify(ctx, t, from)
	} else {
		err = checkSignature(j.fixed, t)
	}
	if err != nil {
		return nil, err
	}
	v.caller, err = j.caller(p, t.claims)
	return v, err
}

// checkForm checks t's header and required claims, and reports whether the header labels t an access token.
func (j *jwtIssuer) checkForm(t *signedToken) (labelledAccess bool, _ error) {
	declared, _ := t.Header["typ"].(string)
	kind := strings.TrimPrefix(strings.ToLower(declared), "application/")
	labelledAccess = kind == "at+jwt" || isAccessLabel(kind)
	critical, isList := t.Header["crit"].([]any) // golang-jwt ignores it
	switch {
	case t.Method == nil || t.Method == jwt.SigningMethodNone:
		return false, problemUnknown.because("its algorithm %q is not allowed", message.Clip(t.algorithm))
	case strings.HasPrefix(t.algorithm, "HS") && j.published != nil: // anyone could sign with a published key
		return false, problemUnknown.because("its algorithm %s needs a shared key; have the issuer sign with a key pair, or set Secret", t.Method.Alg())
	case len(critical) > 0 || !isList && t.Header["crit"] != nil: // they may change what the token means (RFC 7515 section 4.1.11)
		return false, problemMalformed.because("its header has the critical extensions %s", message.Clip(fmt.Sprintf("%q", t.Header["crit"])))
	case j.requireRFC9068 && kind != "at+jwt":
		return false, problemKind.because("its type is %q, and RequireRFC9068 asks for at+jwt", message.Clip(declared))
	case !labelledAccess && !slices.Contains([]string{"", "jwt", "jose", "jws"}, kind): // signed for another purpose (RFC 8725 section 3.11)
		return false, problemKind.because("its type is %q", message.Clip(declared))
	case !t.claims.has("exp"): // it could never be taken back
		return false, problemMalformed.because("it has no exp; have the issuer set one, or use Introspection")
	}
	if j.requireRFC9068 {
		for _, name := range [...]string{"aud", "sub", "client_id", "iat", "jti"} {
			if !t.claims.has(name) {
				return false, problemMalformed.because("it has no %s, which RequireRFC9068 asks for", name)
			}
		}
	}
	return labelledAccess, nil
}
