package oauthtest

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/go-jose/go-jose/v4"
	"github.com/golang-jwt/jwt/v5"
)

// An Issuer is a fake authorization server. It is safe for concurrent use.
// Make one with [NewIssuer] or [NewIssuerAt].
type Issuer struct {
	// URL is its identifier, for oauth.Config.Issuer. Do not change it.
	URL string

	mux            *http.ServeMux
	server         *httptest.Server
	down           atomic.Bool
	keyFetches     atomic.Int64
	introspections atomic.Int64
	exchanges      atomic.Int64

	mu      sync.Mutex
	keys    []signingKey // the last key signs new tokens
	user    Token
	opaque  map[string]map[string]any
	codes   map[string]approval
	refresh map[string]Token

	exchangeError string
}

type signingKey struct {
	id     string
	method jwt.SigningMethod
	signer crypto.Signer
}

// NewIssuer starts an Issuer on a free loopback port. Close it when done. Like
// [httptest.NewServer], it panics if it cannot listen.
func NewIssuer() *Issuer {
	server := httptest.NewUnstartedServer(nil)
	i := NewIssuerAt("http://" + server.Listener.Addr().String())
	i.server, server.Config.Handler = server, i
	server.Start()
	return i
}

// NewIssuerAt returns an Issuer whose identifier is url, with no listener. Reach it
// through [Issuer.Client], as under testing/synctest, or serve it as a handler.
func NewIssuerAt(url string) *Issuer {
	i := &Issuer{
		URL: url, mux: http.NewServeMux(),
		opaque: map[string]map[string]any{}, codes: map[string]approval{}, refresh: map[string]Token{},
	}
	i.Rotate()
	path := strings.TrimSuffix(httptest.NewRequest(http.MethodGet, url, nil).URL.EscapedPath(), "/")
	i.mux.HandleFunc("GET /.well-known/oauth-authorization-server"+path, i.serveMetadata)
	i.mux.HandleFunc("GET "+path+"/.well-known/openid-configuration", i.serveMetadata)
	i.mux.HandleFunc("GET "+path+"/jwks", i.serveKeys)
	i.mux.HandleFunc("POST "+path+"/register", serveRegistration)
	i.mux.HandleFunc("GET "+path+"/authorize", i.serveAuthorization)
	i.mux.HandleFunc("POST "+path+"/token", i.serveToken)
	i.mux.HandleFunc("POST "+path+"/introspect", i.serveIntrospection)
	return i
}

const notMade = "oauthtest: the Issuer is nil or zero; make one with NewIssuer or NewIssuerAt"

func (i *Issuer) isZero() bool { return i == nil || i.mux == nil }

func (i *Issuer) mustBeMade() {
	if i.isZero() {
		panic(notMade)
	}
}

// Close stops the listener, if there is one.
func (i *Issuer) Close() {
	if i != nil && i.server != nil {
		i.server.Close()
	}
}

// ServeHTTP serves the Issuer's endpoints, to web pages of any origin too.
func (i *Issuer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Access-Control-Allow-Origin", "*")
	switch {
	case i.isZero():
		http.Error(w, notMade, http.StatusInternalServerError)
	case i.down.Load():
		http.Error(w, "The issuer is down.", http.StatusServiceUnavailable)
	case r.Method == http.MethodOptions:
		w.Header().Set("Access-Control-Allow-Headers", "*, Authorization")
		w.WriteHeader(http.StatusNoContent)
	default:
		i.mux.ServeHTTP(w, r)
	}
}

// Client returns a client that hands every request to the Issuer with no
// network, for oauth.Config.HTTPClient.
func (i *Issuer) Client() *http.Client {
	i.mustBeMade()
	return &http.Client{Transport: handlerTransport{i}}
}

type handlerTransport struct{ http.Handler }

func (d handlerTransport) RoundTrip(r *http.Request) (*http.Response, error) {
	if r = r.Clone(r.Context()); r.Body == nil {
		r.Body = http.NoBody
	}
	defer r.Body.Close()
	w := httptest.NewRecorder()
	d.ServeHTTP(w, r)
	return w.Result(), nil
}

// SetDown starts or ends an outage, in which every request gets a 503.
func (i *Issuer) SetDown(down bool) { i.down.Store(down) }

// KeyFetches returns how many times the key set has been served.
func (i *Issuer) KeyFetches() int { return int(i.keyFetches.Load()) }

// Introspections returns how many introspection requests have been answered.
func (i *Issuer) Introspections() int { return int(i.introspections.Load()) }

// Rotate signs with a new ES256 key from now on. Earlier keys stay published
// until [Issuer.RemoveOldKeys].
func (i *Issuer) Rotate() { i.RotateTo(must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))) }

// RotateTo is [Issuer.Rotate] with the given RSA, ECDSA or Ed25519 private key.
// It panics on any other.
func (i *Issuer) RotateTo(key crypto.Signer) {
	var method jwt.SigningMethod
	switch key := key.(type) {
	case *rsa.PrivateKey:
		method = jwt.SigningMethodRS256
	case *ecdsa.PrivateKey:
		method = jwt.GetSigningMethod(fmt.Sprint("ES", min(key.Params().BitSize, 512)))
	case ed25519.PrivateKey:
		method = jwt.SigningMethodEdDSA
	}
	if method == nil {
		panic(fmt.Sprintf("oauthtest: cannot sign a JWT with this %T", key))
	}
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = append(i.keys, signingKey{rand.Text(), method, key})
}

// RemoveOldKeys stops publishing all keys but the newest.
func (i *Issuer) RemoveOldKeys() {
	i.mustBeMade()
	i.mu.Lock()
	defer i.mu.Unlock()
	i.keys = i.keys[len(i.keys)-1:]
}

func (i *Issuer) serveKeys(w http.ResponseWriter, _ *http.Request) {
	i.keyFetches.Add(1)
	var set jose.JSONWebKeySet
	i.mu.Lock()
	for _, k := range i.keys {
		set.Keys = append(set.Keys, jose.JSONWebKey{Key: k.signer.Public(), KeyID: k.id, Algorithm: k.method.Alg(), Use: "sig"})
	}
	i.mu.Unlock()
	writeJSON(w, http.StatusOK, set)
}

func (i *Issuer) serveMetadata(w http.ResponseWriter, _ *http.Request) {
	base := strings.TrimSuffix(i.URL, "/")
	writeJSON(w, http.StatusOK, map[string]any{
		"issuer":                                         i.URL,
		"jwks_uri":                                       base + "/jwks",
		"registration_endpoint":                          base + "/register",
		"authorization_endpoint":                         base + "/authorize",
		"token_endpoint":                                 base + "/token",
		"introspection_endpoint":                         base + "/introspect",
		"response_types_supported":                       []string{"code"},
		"grant_types_supported":                          []string{"authorization_code", "refresh_token", "client_credentials", grantExchange},
		"code_challenge_methods_supported":               []string{"S256"},
		"token_endpoint_auth_methods_supported":          []string{"none", "client_secret_basic", "client_secret_post"},
		"subject_types_supported":                        []string{"public"},
		"id_token_signing_alg_values_supported":          []string{"ES256", "RS256"},
		"authorization_response_iss_parameter_supported": true,
	})
}

func writeJSON(w http.ResponseWriter, status int, body any) {
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.WriteHeader(status)
	_ = json.NewEncoder(w).Encode(body)
}

func must[T any](v T, err error) T {
	if err != nil {
		panic("oauthtest: " + err.Error())
	}
	return v
}
