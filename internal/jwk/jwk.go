// Package jwk reads public keys, from JWKs or PEM, and checks signatures with them.
package jwk

import (
	"bytes"
	"cmp"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/go-jose/go-jose/v4"
	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/golang-jwt/jwt/v5"
)

// A Key checks signatures of only those algorithms that suit it, whatever a
// token asks for. RFC 8725 section 3.1 would have just one, but an RSA key or a
// secret does not say which, unless it is a JWK with an alg.
type Key struct {
	ID         string // "" for a key that matches any key id
	Algorithms []string
	Material   any // the public key or the secret, in the type that golang-jwt needs
}

// The errors of [Verify].
var (
	ErrNoKey     = errors.New("no key has its key id and its algorithm")
	ErrSignature = errors.New("its signature is wrong")
)

// Verify checks that one of the keys with the given id and algorithm made the
// signature of signed. Every key matches an empty id.
func Verify(keys []Key, id, algorithm, signed string, signature []byte) error {
	method := jwt.GetSigningMethod(algorithm)
	if algorithm == "Ed25519" { // RFC 9864's name, which golang-jwt does not know
		method = jwt.SigningMethodEdDSA
	}
	err := ErrNoKey
	for _, k := range keys {
		if k.fits(id, algorithm) {
			if method.Verify(signed, signature, k.Material) == nil {
				return nil
			}
			err = ErrSignature
		}
	}
	return err
}

func (k Key) fits(id, algorithm string) bool {
	return (k.ID == id || k.ID == "" || id == "") && slices.Contains(k.Algorithms, algorithm)
}

// Few returns the first four keys that [Verify] would try. An outsider who chooses the
// keys could otherwise make one wrong signature cost as much as dozens.
func Few(keys []Key, id, algorithm string) (few []Key) {
	for _, k := range keys {
		if len(few) < 4 && k.fits(id, algorithm) {
			few = append(few, k)
		}
	}
	return few
}

// Algorithms returns every algorithm that a public key can have.
func Algorithms() []string {
	return []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA", "Ed25519"}
}

func publicKey(material any) (Key, error) {
	k := Key{Material: material}
	switch public := material.(type) {
	case *rsa.PublicKey:
		if bits := public.N.BitLen(); bits < 2048 || bits > 8192 {
			return Key{}, fmt.Errorf("an RSA key has %d bits; use one of 2048 to 8192", bits)
		}
		k.Algorithms = []string{"RS256", "RS384", "RS512", "PS256", "PS384", "PS512"}
	case *ecdsa.PublicKey:
		k.Algorithms = map[int][]string{256: {"ES256"}, 384: {"ES384"}, 521: {"ES512"}}[public.Params().BitSize]
	case ed25519.PublicKey:
		k.Algorithms = []string{"EdDSA", "Ed25519"}
	}
	if k.Algorithms == nil {
		return Key{}, errNotPublic
	}
	return k, nil
}

// jwkMembers are the members of a JWK that matter here. The certificates beside a
// key are not among them: they add no trust, and go-jose would drop a good key
// for a flaw in one, such as a negative serial number.
type jwkMembers struct {
	Type       string   `json:"kty"`
	ID         string   `json:"kid,omitempty"`
	Algorithm  string   `json:"alg,omitempty"`
	Use        string   `json:"use,omitempty"`
	Operations []string `json:"key_ops,omitempty"`
	Curve      string   `json:"crv,omitempty"`
	N          string   `json:"n,omitempty"`
	E          string   `json:"e,omitempty"`
	X          string   `json:"x,omitempty"`
	Y          string   `json:"y,omitempty"`
	Private    string   `json:"d,omitempty"`
}

// toBase64URL also takes standard and padded base64, which some issuers publish.
var toBase64URL = strings.NewReplacer("+", "-", "/", "_", "=", "")

var errNotPublic = errors.New("a key is private, secret or of another kind; give an RSA, ECDSA or Ed25519 public key")

func parseJWK(text []byte) (Key, error) {
	var members jwkMembers
	err := json.Unmarshal(text, &members)
	if members.Private != "" || members.Type == "oct" {
		return Key{}, errNotPublic
	}
	for _, number := range []*string{&members.N, &members.E, &members.X, &members.Y} {
		*number = toBase64URL.Replace(*number)
	}
	text, _ = json.Marshal(members) // strings always encode
	var jwk jose.JSONWebKey
	if err != nil || jwk.UnmarshalJSON(text) != nil {
		return Key{}, errors.New("a JWK cannot be read; give an RSA, ECDSA or Ed25519 public key")
	}
	k, err := publicKey(jwk.Key)
	if err != nil {
		return Key{}, err
	}
	k.ID = jwk.KeyID
	if _, oneAlgorithm := jwk.Key.(ed25519.PublicKey); jwk.Algorithm != "" && !oneAlgorithm {
		k.Algorithms = slices.DeleteFunc(k.Algorithms, func(name string) bool { return name != jwk.Algorithm })
	}
	if len(k.Algorithms) == 0 || jwk.Use != "" && jwk.Use != "sig" || len(members.Operations) > 0 && !slices.Contains(members.Operations, "verify") {
		return Key{}, errors.New("a JWK is not for signatures; give the signing key")
	}
	return k, nil
}

// ErrNotSet is the error of [ParseSet] for text that is something else.
var ErrNotSet = errors.New(`it is not a JWK set, a JSON object with "keys"`)

// ParseSet returns the usable keys of a JWK set, and the reason for the last key
// that it skipped. One odd key must not spoil a set (RFC 7517 section 5).
func ParseSet(text []byte) (keys []Key, skipped error) {
	var set struct {
		Keys []jsontext.Value `json:"keys"`
	}
	if json.Unmarshal(text, &set) != nil || set.Keys == nil {
		return nil, ErrNotSet
	}
	for _, jwk := range set.Keys {
		if k, err := parseJWK(jwk); err != nil {
			skipped = err
		} else {
			keys = append(keys, k)
		}
	}
	return keys, skipped
}

// Parse reads PEM, a JWK or a JWK set.
func Parse(text []byte) (keys []Key, err error) {
	if text = bytes.TrimSpace(bytes.TrimPrefix(text, []byte("\ufeff"))); bytes.HasPrefix(text, []byte("{")) {
		if keys, err = ParseSet(text); errors.Is(err, ErrNotSet) {
			k, err := parseJWK(text)
			return []Key{k}, err
		}
	} else {
		keys, err = parsePEM(text)
	}
	if len(keys) == 0 {
		return nil, cmp.Or(err, errors.New("it holds no key; give the text of a PEM file, a JWK or a JWK set, with real line ends"))
	}
	return keys, nil
}

func parsePEM(text []byte) ([]Key, error) {
	var keys []Key
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		var material any
		var err error
		switch block.Type {
		case "PUBLIC KEY":
			material, err = x509.ParsePKIXPublicKey(block.Bytes)
		case "RSA PUBLIC KEY":
			material, err = x509.ParsePKCS1PublicKey(block.Bytes)
		case "CERTIFICATE":
			var certificate *x509.Certificate
			if certificate, err = x509.ParseCertificate(block.Bytes); err == nil {
				material = certificate.PublicKey
			}
		default:
			return nil, fmt.Errorf("it holds a %s; give a public key or a certificate", block.Type)
		}
		if err != nil {
			return nil, fmt.Errorf("its %s is damaged (%w); export it again", block.Type, err)
		}
		k, err := publicKey(material)
		if err != nil {
			return nil, err
		}
		keys = append(keys, k)
	}
	return keys, nil
}
