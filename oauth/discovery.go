package oauth

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"sync/atomic"
	"time"

	"github.com/coreos/go-oidc/v3/oidc"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/lookup"
	"github.com/mcpmount/mcpmount/internal/message"
)

// discoveryMaxAge is how long a URL from an issuer's metadata is used.
const discoveryMaxAge = time.Hour

// An issuerEndpoint is an issuer's key set or introspection endpoint: a fixed
// URL, or the one that its metadata gives.
type issuerEndpoint struct {
	client *issuerClient
	issuer string
	fixed  string
	member string // the metadata's name for the endpoint, such as jwks_uri

	discoveries *lookup.Group[struct{}, string]
	discovered  atomic.Pointer[discovery]
}

// A discovery is the result of reading an issuer's metadata. It never changes.
type discovery struct {
	url       string
	err       error // set if no URL has ever been found
	refreshAt time.Time
}

// newEndpoint checks the Config entry at field. fixed is the value of its urlField, and may be empty.
func (c *issuerClient) newEndpoint(f *faults.List, field, issuer, defaultIssuer, urlField, fixed, member string) *issuerEndpoint {
	if fixed != "" {
		if _, err := parseURL(fixed, c.allowHTTP); err != nil {
			f.Add(field+"."+urlField, "%w", err)
		}
	} else if _, err := parseIdentifier(issuer, c.allowHTTP); err != nil && issuer != "" && !address.HasPlaceholder(issuer) { // claimRules.with reports that
		f.Add(field+".Issuer", "with no %s, metadata is fetched from this URL, but %w", urlField, err)
	}
	e := &issuerEndpoint{client: c, issuer: cmp.Or(issuer, defaultIssuer), fixed: fixed, member: member}
	e.discoveries = newDownloads[string](c, "the metadata of "+e.issuer)
	e.discovered.Store(new(discovery))
	return e
}

func (e *issuerEndpoint) get(ctx context.Context) ([]byte, error) {
	at, err := e.url(ctx)
	if err != nil {
		return nil, err
	}
	return e.client.get(ctx, at)
}

func (e *issuerEndpoint) url(ctx context.Context) (string, error) {
	if e.fixed != "" {
		return e.fixed, nil
	}
	if last := e.discovered.Load(); time.Now().Before(last.refreshAt) {
		return last.url, last.err
	}
	return e.discoveries.Do(ctx, struct{}{}, netip.Addr{}, e.refresh)
}

// refresh reads the metadata again. If that fails, the last URL stays in use.
func (e *issuerEndpoint) refresh(ctx context.Context) (string, error) {
	last := e.discovered.Load()
	if time.Now().Before(last.refreshAt) { // another refresh has just ended
		return last.url, last.err
	}
	if last.url != "" { // so that nobody else waits for this refresh
		e.discovered.Store(&discovery{url: last.url, refreshAt: time.Now().Add(discoveryMaxAge)})
	}
	found, err := e.discover(ctx)
	switch {
	case err == nil:
		e.discovered.Store(&discovery{url: found, refreshAt: time.Now().Add(discoveryMaxAge)})
	case last.url != "":
		return last.url, nil
	default: // a call that ran late must not undo a later one's success
		e.discovered.CompareAndSwap(last, &discovery{err: err, refreshAt: time.Now().Add(retryDelay)})
	}
	return found, err
}

// metadataLocations returns where an issuer's metadata may be: first the location of
// OpenID Connect Discovery, which is all that go-oidc knows, then those of RFC 8414.
func metadataLocations(issuer string) []string {
	u, _ := url.Parse(issuer) // New has checked it
	host, path := u.Scheme+"://"+u.Host, strings.TrimSuffix(u.EscapedPath(), "/")
	return distinct([]string{
		host + path + "/.well-known/openid-configuration",
		host + "/.well-known/oauth-authorization-server" + path,
		host + "/.well-known/openid-configuration" + path,
	})
}

// discover has go-oidc read the issuer's metadata.
func (e *issuerEndpoint) discover(ctx context.Context) (_ string, failures error) {
	for _, at := range metadataLocations(e.issuer) {
		found, err := e.read(ctx, at)
		if err == nil {
			return found, nil
		}
		if failures = errors.Join(failures, err); ctx.Err() != nil {
			break
		}
	}
	return "", failures
}

func (e *issuerEndpoint) read(ctx context.Context, at string) (string, error) {
	text, err := e.client.get(ctx, at)
	if err != nil {
		return "", err
	}
	var document claims
	provider, err := oidc.NewProvider(oidc.ClientContext(ctx, &http.Client{Transport: fetchedBody(text)}), e.issuer)
	if other, ok := errors.AsType[*oidc.IssuerMismatchError](err); ok { // RFC 8414 section 3.3
		return "", fmt.Errorf("%s is for the issuer %q; Issuer must match that exactly", at, message.Clip(other.Discovered))
	} else if err != nil || provider.Claims(&document) != nil {
		return "", fmt.Errorf("%s is not a JSON object with an issuer's metadata", at)
	}
	found := document.text(e.member)
	if _, err := parseURL(found, e.client.allowHTTP); err != nil {
		return "", fmt.Errorf("the %s in %s: %w", e.member, at, err)
	}
	return found, nil
}

// A fetchedBody hands go-oidc a response that our bounded client has fetched.
// go-oidc itself reads a body of any size, and quotes it in its errors.
type fetchedBody []byte

func (b fetchedBody) RoundTrip(*http.Request) (*http.Response, error) {
	return &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(bytes.NewReader(b))}, nil
}
