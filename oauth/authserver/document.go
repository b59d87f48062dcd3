package authserver

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/public"
)

const (
	maxDocument      = 5 << 10
	maxDocuments     = 1000
	maxFetches       = 32 // at once
	fetchesPerMinute = 30 // for one address
	fetchTimeout     = 5 * time.Second

	minDocumentAge     = time.Minute
	defaultDocumentAge = 10 * time.Minute
	maxDocumentAge     = 24 * time.Hour
)

// documents fetches and caches the clients whose id is the URL of their metadata
// (draft-ietf-oauth-client-id-metadata-document).
type documents struct {
	schemes   []string
	withKeys  bool                         // Config.PrivateKeyJWT
	transport http.RoundTripper            // not a Client, which would follow redirects
	proxied   map[string]http.RoundTripper // in place of transport, by origin
	fetching  sharedCall[*client]
	slots     chan struct{}
	throttle  *throttle

	mu    sync.Mutex
	cache map[string]cachedClient
	// refused has the clients whose document was withdrawn or not valid when it was
	// last read. It is apart from cache, so that bad ids cannot push out good ones.
	refused map[string]*refusal
}

type cachedClient struct {
	client  *client
	expires time.Time
}

func newDocuments(cfg *Config, f *faults.List) *documents {
	return &documents{
		schemes:   cfg.RedirectSchemes,
		withKeys:  cfg.PrivateKeyJWT,
		fetching:  sharedCall[*client]{waiters: cfg.newCallLimit("the fetch of a client's document", fetchTimeout+time.Second, "the server")},
		transport: public.Transport(public.System()),
		proxied:   proxiedOrigins(cfg, f),
		slots:     make(chan struct{}, maxFetches),
		throttle:  newThrottle(fetchesPerMinute, time.Minute),
		cache:     make(map[string]cachedClient),
		refused:   make(map[string]*refusal),
	}
}

func (d *documents) client(ctx context.Context, id string, from throttleKey) (*client, error) {
	if c := d.cached(id); c != nil {
		return c, nil
	}
	u, err := parseDocumentURL(id)
	if err != nil {
		return nil, refuse("invalid_client", "The client_id "+err.Error()+".")
	}
	return d.fetching.do(ctx, id, func(ctx context.Context) (*client, error) {
		c, err := d.fetchWithinLimits(ctx, id, u, from)
		return c, d.keepRefusal(id, err)
	})
}

// keepRefusal records the outcome of a fetch, and returns the error to answer with.
// A definite refusal stands until a fetch succeeds. Otherwise a withdrawn client
// could get back in by using up its fetches, which counts as an outage.
func (d *documents) keepRefusal(id string, err error) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	switch e, isRefusal := errors.AsType[*refusal](err); {
	case err == nil:
		delete(d.refused, id)
	case isRefusal && !e.documentOutage:
		delete(d.refused, id) // an id that is already there needs no room
		makeRoom(d.refused, maxDocuments)
		d.refused[strings.Clone(id)] = e // id may be part of a much longer request
	case d.refused[id] != nil:
		return d.refused[id]
	}
	return err
}

func (d *documents) fetchWithinLimits(ctx context.Context, id string, u *url.URL, from throttleKey) (*client, error) {
	if wait := d.throttle.charge(from, 1); wait > 0 {
		return nil, documentOutage(tooMany("This address has asked for too many client documents. Try again later.", wait).
			becausef("%v has caused %d fetches in a minute; behind a proxy, set Config.ClientAddr", from.from, fetchesPerMinute))
	}
	select {
	case d.slots <- struct{}{}:
		defer func() { <-d.slots }()
	default:
		return nil, documentOutage(unavailable("The server is fetching too many client documents. Try again shortly.").
			becausef("%d fetches are under way", maxFetches))
	}
	ctx, cancel := context.WithTimeout(ctx, fetchTimeout)
	defer cancel()
	return d.fetch(ctx, id, u)
}

// parseDocumentURL parses a client id. Its error completes the sentence "The client_id ...".
func parseDocumentURL(id string) (*url.URL, error) {
	if !strings.HasPrefix(id, "https://") {
		return nil, errors.New("is a URL, but not an https one")
	}
	if err := checkRedirectURI(id, nil); err != nil {
		return nil, err
	}
	u, err := url.Parse(id)
	if err != nil || u.Path == "" || u.Path == "/" {
		return nil, errors.New("has no path")
	}
	if segments := strings.Split(u.Path, "/"); slices.Contains(segments, ".") || slices.Contains(segments, "..") {
		return nil, errors.New("has a dot segment")
	}
	return u, nil
}

func documentOutage(e *refusal) *refusal {
	e.documentOutage = true
	return e
}

// get asks for JSON at a URL that anyone may have chosen. It follows no redirect.
func (d *documents) get(ctx context.Context, url string) (*http.Response, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	req.Header.Set("User-Agent", "mcpmount-authserver")
	return cmp.Or(d.proxied[address.Origin(req.URL)], d.transport).RoundTrip(req)
}

// fetch tells an outage from a document that is withdrawn or not valid. A site's
// protection against bots is an outage: it answers 403, a redirect, or a page.
func (d *documents) fetch(ctx context.Context, id string, u *url.URL) (*client, error) {
	outage := func(e *refusal, err error) error {
		return documentOutage(e.becausef("fetching from %s: %s; if this server cannot reach that host, set Config.DocumentProxy and DocumentProxyHosts, "+
			"or list the client in Config.Clients, or set Config.DisableClientDocuments so that clients register instead", message.Clip(u.Host), message.Clip(err.Error())))
	}
	tryLater := unavailable("The client's metadata document cannot be fetched now. Try again shortly.")
	resp, err := d.get(ctx, id)
	if errors.Is(err, public.ErrNoAddress) {
		return nil, outage(refuse("invalid_client", "The client_id names a host that has no public address."), err)
	} else if err != nil {
		return nil, outage(tryLater, err)
	}
	defer resp.Body.Close()
	if status := resp.StatusCode; status != http.StatusOK {
		refused := refuse("invalid_client", fmt.Sprintf("The client's metadata document answers with status %d, not 200.", status))
		switch {
		case status == http.StatusNotFound || status == http.StatusGone:
			return nil, refused
		case status >= 500 || status == http.StatusTooManyRequests || status == http.StatusRequestTimeout:
			refused = tryLater
		}
		return nil, outage(refused, fmt.Errorf("status %d", status))
	}
	body, err := io.ReadAll(io.LimitReader(resp.Body, maxDocument+1))
	if err != nil {
		return nil, outage(tryLater, err)
	}
	if jsontext.Value(trimBOM(body)).Kind() != '{' {
		return nil, outage(refuse("invalid_client", "The client's metadata document is not a JSON object."), errors.New("the answer is not JSON"))
	}
	doc, err := parseDocument(id, body)
	if err != nil {
		return nil, refuse("invalid_client", "The client's metadata document "+err.Error()+".")
	}
	c, refused := doc.client(id, d.schemes)
	if refused != nil {
		return nil, refuse("invalid_client", "The client's metadata document cannot be used. "+refused.text).
			because(errors.Join(fmt.Errorf("its redirect_uris are %s", message.Clip(urlsForLog(doc.RedirectURIs...))), refused.cause))
	}
	c.host = strings.ToLower(u.Host)
	if err := doc.setAuth(c, d.withKeys); err != nil {
		return nil, err
	}
	d.addToCache(c, cacheLifetime(resp.Header))
	return c, nil
}

// A document is the metadata that a client publishes at the URL that is its id.
type document struct {
	clientMetadata
	ID          string     `json:"client_id"`
	AuthMethods stringList `json:"token_endpoint_auth_methods_supported"`
	Secret      string     `json:"client_secret"`
	// These are read later, so that a flaw in one does not stop a client that needs no keys.
	JWKS    jsontext.Value `json:"jwks"`
	JWKSURI jsontext.Value `json:"jwks_uri"`
}

// parseDocument reads the document of client id. Its error completes the sentence "The document ...".
func parseDocument(id string, body []byte) (*document, error) {
	var doc document
	var inline struct {
		JWKS struct {
			Keys []struct {
				Private   string `json:"d"`
				Symmetric string `json:"k"`
			} `json:"keys"`
		} `json:"jwks"`
	}
	switch {
	case len(body) > maxDocument:
		return nil, errors.New("is over 5 KiB")
	case json.Unmarshal(trimBOM(body), &doc) != nil || json.Unmarshal(trimBOM(body), &inline) != nil:
		return nil, errors.New("is not a JSON object of client metadata")
	case doc.ID != id:
		return nil, errors.New("has a client_id that is not exactly its own URL")
	case doc.Secret != "" || strings.HasPrefix(doc.AuthMethod, "client_secret_"):
		return nil, errors.New("uses a shared secret, which a public document cannot keep")
	}
	for _, key := range inline.JWKS.Keys {
		if key.Private != "" || key.Symmetric != "" {
			return nil, errors.New("holds a private key")
		}
	}
	return &doc, nil
}

func (doc *document) offers(method string) bool {
	return doc.AuthMethod == method || slices.Contains(doc.AuthMethods, method)
}

// setAuth gives c the ways to authenticate that both its document and the server offer.
func (doc *document) setAuth(c *client, withKeys bool) error {
	public := doc.offers(authNone) || doc.AuthMethod == "" && len(doc.AuthMethods) == 0
	if withKeys && doc.offers(authKey) {
		var keys []byte
		var jwksURL string
		if doc.JWKS.Kind() == '{' {
			keys = doc.JWKS
		}
		_ = json.Unmarshal(doc.JWKSURI, &jwksURL) // what is not text counts as absent
		c.keys, c.keysOptional = newKeySource(keys, jwksURL), public
	}
	switch {
	case public:
	case c.keys == nil:
		return refuse("invalid_client", "The client's metadata document offers no authentication method that this server has for it, such as none.").
			becausef("the only other one is private_key_jwt, which Config.PrivateKeyJWT switches on")
	case c.keys.fault != nil:
		return refuse("invalid_client", "The client's metadata document needs either a jwks with a signing key, or an https jwks_uri.").because(c.keys.fault)
	}
	return nil
}

// cacheLifetime returns how long to keep a document: what its headers say, within bounds.
func cacheLifetime(h http.Header) time.Duration {
	age := defaultDocumentAge
	if expires := h.Get("Expires"); expires != "" {
		at, _ := http.ParseTime(expires) // a value that is not a date counts as already expired
		age = max(time.Until(at), 0)
	}
	seconds := func(text string) time.Duration {
		n, _ := strconv.ParseUint(strings.Trim(text, `"`), 10, 31) // 0 if it is not a number, and the maximum if it overflows
		return time.Duration(n) * time.Second
	}
	for directive := range strings.SplitSeq(strings.ToLower(strings.Join(h.Values("Cache-Control"), ",")), ",") {
		switch name, value, _ := strings.Cut(strings.TrimSpace(directive), "="); name {
		case "no-store", "no-cache":
			return minDocumentAge
		case "max-age":
			age = seconds(value) - seconds(h.Get("Age"))
		}
	}
	return min(max(age, minDocumentAge), maxDocumentAge)
}

func (d *documents) cached(id string) *client {
	d.mu.Lock()
	defer d.mu.Unlock()
	if entry := d.cache[id]; entry.expires.After(time.Now()) {
		return entry.client
	}
	return nil
}

func (d *documents) addToCache(c *client, age time.Duration) {
	d.mu.Lock()
	defer d.mu.Unlock()
	makeRoom(d.cache, maxDocuments)
	d.cache[c.ID] = cachedClient{c, time.Now().Add(age)}
}

// makeRoom drops a random entry of a cache that is full.
func makeRoom[K comparable, V any](cache map[K]V, limit int) {
	if len(cache) < limit {
		return
	}
	for key := range cache {
		delete(cache, key)
		return
	}
}
