package authserver

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mcpmount/mcpmount/internal/jwk"
	"github.com/mcpmount/mcpmount/internal/message"
)

const (
	maxKeySets    = 1000
	maxKeySetAge  = 10 * time.Minute
	keySetCooling = 30 * time.Second // the least time between the fetches that assertions with an unknown key cause
)

// A keySource is where the public keys of a client or an identity provider are.
type keySource struct {
	fixed []jwk.Key
	remoteKeys
	fault error // why it cannot be used, or nil
}

// remoteKeys are at a URL, or at the one in an issuer's metadata.
type remoteKeys struct{ url, issuer string }

func (k remoteKeys) name() string { return k.url + " " + k.issuer }

// newKeySource returns the source for the text of keys, or for the URL of a JWK set.
func newKeySource(keys []byte, jwksURL string) *keySource {
	switch {
	case keys != nil && jwksURL != "":
		return &keySource{fault: errors.New("it has both keys and the URL of a JWK set; keep one")}
	case jwksURL != "":
		if err := checkKeysURL(jwksURL); err != nil {
			return &keySource{fault: err}
		}
		return &keySource{remoteKeys: remoteKeys{url: jwksURL}}
	}
	fixed, err := jwk.Parse(keys)
	if err != nil {
		return &keySource{fault: fmt.Errorf("its keys cannot be used: %w", err)}
	}
	return &keySource{fixed: fixed}
}

func checkKeysURL(text string) error {
	if !strings.HasPrefix(text, "https://") || checkRedirectURI(text, nil) != nil {
		return fmt.Errorf("keys cannot be fetched from %q; give an https URL on a public host, or the keys themselves", message.Clip(urlsForLog(text)))
	}
	return nil
}

// keySets fetches and caches JWK sets, from public addresses only. It keeps no
// keys through an outage: those may have been withdrawn.
type keySets struct {
	get      func(ctx context.Context, url string) (*http.Response, error)
	fetching sharedCall[*keySet]
	slots    chan struct{}
	throttle *throttle
	maxBytes int
	maxKeys  int

	mu    sync.Mutex
	cache map[remoteKeys]*keySet
}

// A keySet is the result of one fetch, and never changes.
type keySet struct {
	keys             []jwk.Key
	fetched, expires time.Time
}

func newKeySets(cfg *Config, d *documents) *keySets {
	return &keySets{
		get:      d.get,
		fetching: sharedCall[*keySet]{waiters: cfg.newCallLimit("the fetch of a JWK set", fetchTimeout+time.Second, "the server")},
		slots:    make(chan struct{}, maxFetches),
		throttle: newThrottle(fetchesPerMinute, time.Minute),
		maxBytes: cfg.MaxKeySetBytes,
		maxKeys:  cfg.MaxKeysInSet,
		cache:    make(map[remoteKeys]*keySet),
	}
}

// verify checks a's signature. Any fetch that this needs counts against by.
func (k *keySets) verify(ctx context.Context, a *assertion, source *keySource, by throttleKey) error {
	wrong := func(err error) error {
		if err == nil {
			return nil
		}
		return a.refuse("is not signed with a key of its iss").becausef("%w; its kid is %q, and its alg %s", err, message.Clip(a.header.KeyID), a.header.Algorithm)
	}
	if source.fault != nil {
		return a.refuse("cannot be checked, since its iss has no key that this server can use").because(source.fault)
	}
	if source.fixed != nil {
		return wrong(a.verify(source.fixed))
	}
	if set := k.cached(source.remoteKeys); set != nil {
		err, wait := a.verify(set.keys), keySetCooling-time.Since(set.fetched)
		if wait > 0 && errors.Is(err, jwk.ErrNoKey) { // not a refusal, at which a client would drop its tokens
			e := unavailable("The " + a.param + " names a key that this server has not seen. If the key is new, try again shortly.")
			e.retryAfter = wait
			return e.because(wrong(err))
		}
		if wait > 0 || err == nil {
			return wrong(err)
		}
	}
	set, err := k.fetching.do(ctx, source.name(), func(ctx context.Context) (*keySet, error) {
		return k.fetchWithinLimits(ctx, source.remoteKeys, by)
	})
	if err != nil {
		return unavailable("The keys for the " + a.param + " cannot be fetched now. Try again shortly.").because(err)
	}
	return wrong(a.verify(set.keys))
}

func (k *keySets) cached(where remoteKeys) *keySet {
	k.mu.Lock()
	defer k.mu.Unlock()
	if set := k.cache[where]; set != nil && set.expires.After(time.Now()) {
		return set
	}
	return nil
}

func (k *keySets) fetchWithinLimits(ctx context.Context, where remoteKeys, by throttleKey) (*keySet, error) {
	if set := k.cached(where); set != nil && time.Since(set.fetched) < keySetCooling {
		return set, nil // another request has just fetched it
	}
	if k.throttle.charge(by, 1) > 0 {
		return nil, fmt.Errorf("%d fetches of keys in a minute are the limit for one address, listed client or identity provider", fetchesPerMinute)
	}
	select {
	case k.slots <- struct{}{}:
		defer func() { <-k.slots }()
	default:
		return nil, fmt.Errorf("%d fetches of keys are under way", maxFetches)
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	set, err := k.fetch(ctx, where)
	if err != nil {
		return nil, err
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	delete(k.cache, where) // one that is already there needs no room
	makeRoom(k.cache, maxKeySets)
	k.cache[where] = set
	return set, nil
}

func (k *keySets) fetch(ctx context.Context, where remoteKeys) (_ *keySet, err error) {
	if where.url == "" {
		if where.url, err = k.discover(ctx, where.issuer); err != nil {
			return nil, err
		}
	}
	body, header, err := k.download(ctx, where.url)
	if err != nil {
		return nil, err
	}
	keys, skipped := jwk.ParseSet(body)
	if errors.Is(skipped, jwk.ErrNotSet) {
		return nil, fmt.Errorf("%s is not a JWK set", message.Clip(urlsForLog(where.url)))
	}
	if len(keys) > k.maxKeys {
		return nil, fmt.Errorf("%s has over %d keys; if that is right, raise Config.MaxKeysInSet", message.Clip(urlsForLog(where.url)), k.maxKeys)
	}
	now := time.Now()
	return &keySet{keys, now, now.Add(min(cacheLifetime(header), maxKeySetAge))}, nil
}

// discover returns the jwks_uri of an issuer's metadata, by OpenID Connect or by RFC 8414.
func (k *keySets) discover(ctx context.Context, issuer string) (string, error) {
	base := strings.TrimSuffix(issuer, "/")
	host, _, _ := strings.Cut(strings.TrimPrefix(base, "https://"), "/")
	origin := "https://" + host
	var failed []error
	for _, at := range []string{base + "/.well-known/openid-configuration", origin + "/.well-known/oauth-authorization-server" + strings.TrimPrefix(base, origin)} {
		var m struct {
			Issuer  string `json:"issuer"`
			JWKSURI string `json:"jwks_uri"`
		}
		body, _, err := k.download(ctx, at)
		if err == nil && (json.Unmarshal(body, &m) != nil || m.Issuer != issuer || m.JWKSURI == "") {
			err = fmt.Errorf("%s is not metadata with that very issuer and a jwks_uri", message.Clip(at))
		}
		if err == nil {
			return m.JWKSURI, nil
		}
		failed = append(failed, err)
	}
	return "", errors.Join(failed...)
}

func (k *keySets) download(ctx context.Context, from string) ([]byte, http.Header, error) {
	failed := func(err error) error {
		return fmt.Errorf("fetching %s: %s", message.Clip(urlsForLog(from)), message.Clip(err.Error()))
	}
	if err := checkKeysURL(from); err != nil {
		return nil, nil, err
	}
	resp, err := k.get(ctx, from)
	if err != nil {
		return nil, nil, failed(err)
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, int64(k.maxBytes)))
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case resp.StatusCode != http.StatusOK:
		return nil, nil, failed(fmt.Errorf("status %d", resp.StatusCode))
	case tooLarge:
		return nil, nil, failed(fmt.Errorf("it is over %d bytes; if that is right, raise Config.MaxKeySetBytes", k.maxBytes))
	case err != nil:
		return nil, nil, failed(err)
	}
	return trimBOM(body), resp.Header, nil
}
