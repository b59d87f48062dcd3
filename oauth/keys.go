package oauth

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/mcpmount/mcpmount/internal/jwk"
	"github.com/mcpmount/mcpmount/internal/message"
)

var errSignature = problemUnknown.because("its signature is wrong")

// checkSignature returns errSignature if a key matches t's id and algorithm but does not verify it.
func checkSignature(keys []jwk.Key, t *signedToken) error {
	switch err := jwk.Verify(keys, t.keyID, t.algorithm, t.Raw[:strings.LastIndexByte(t.Raw, '.')], t.Signature); {
	case errors.Is(err, jwk.ErrNoKey):
		return problemUnknown.because("the issuer has no %s key %q", t.algorithm, message.Clip(t.keyID))
	case err != nil:
		return errSignature
	}
	return nil
}

func secretKey(secret []byte) ([]jwk.Key, error) {
	switch {
	case len(secret) < 32:
		return nil, fmt.Errorf("it has %d bytes; use at least 32 random ones", len(secret))
	case bytes.Contains(secret, []byte("-----BEGIN")):
		return nil, errors.New("it is PEM, and whoever knows a public key could sign with it as a secret; put it in Keys")
	}
	// A secret is at least as long as its hash's output (RFC 7518 section 3.2): 32, 48 or 64 bytes.
	algorithms := []string{"HS256", "HS384", "HS512"}[:min(len(secret), 64)/16-1]
	return []jwk.Key{{Algorithms: algorithms, Material: slices.Clone(secret)}}, nil
}

// trimText removes a byte-order mark and outer white space.
func trimText(text []byte) []byte {
	return bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff")))
}
