package oauth

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/internal/lookup"
)

var errShutDown = errors.New("oauth: the Authenticator has been shut down")

// An issuerClient sends the requests to issuers. Each serves many callers, so it runs
// in the background, and does not end with the request that caused it.
type issuerClient struct {
	http         http.Client
	ownTransport *http.Transport // nil if the client is the app's
	allowHTTP    bool
	limits       lookup.Limits
	maxResponse  int
	maxKeys      int // 0 for no limit

	ctx     context.Context
	cancel  context.CancelCauseFunc
	mu      sync.Mutex // keeps a job from starting while shutdown begins
	running sync.WaitGroup
}

func newIssuerClient(client *http.Client, allowHTTP bool, limits lookup.Limits) *issuerClient {
	c := &issuerClient{allowHTTP: allowHTTP, limits: limits, maxResponse: 1 << 20}
	c.ctx, c.cancel = context.WithCancelCause(context.Background())
	if client != nil {
		c.http = *client
	} else {
		c.ownTransport = &http.Transport{Proxy: http.ProxyFromEnvironment, MaxIdleConnsPerHost: 2 * defaultMaxCalls, IdleConnTimeout: time.Minute}
		c.http.Transport = c.ownTransport
	}
	c.http.CheckRedirect = func(next *http.Request, via []*http.Request) error {
		if via[0].Method != http.MethodGet || len(via) > 3 { // a POST holds a token, which must not go to another URL
			return http.ErrUseLastResponse
		}
		if _, err := parseURL(next.URL.String(), allowHTTP); err != nil {
			return fmt.Errorf("the issuer redirected to this URL, but %w", err)
		}
		return nil
	}
	return c
}

// begin counts a job that shutdown must wait for, which calls c.running.Done at
// its end. It reports false after shutdown.
func (c *issuerClient) begin() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.ctx.Err() != nil {
		return false
	}
	c.running.Add(1)
	return true
}

// newDownloads returns the look-ups for one document of an issuer. Those who wait for
// it are bounded further out, so the limit here is only for calls that never return.
func newDownloads[V any](c *issuerClient, name string) *lookup.Group[struct{}, V] {
	return lookup.InBackground[struct{}, V](c.ctx, name, lookup.Limits{Package: "oauth", Timeout: c.limits.Timeout, MaxWaiting: 10_000})
}

func (c *issuerClient) shutdown(ctx context.Context) error {
	c.mu.Lock()
	c.cancel(errShutDown)
	c.mu.Unlock()
	ended := make(chan struct{})
	go func() {
		c.running.Wait()
		if c.ownTransport != nil {
			c.ownTransport.CloseIdleConnections()
		}
		close(ended)
	}()
	select {
	case <-ended:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (c *issuerClient) get(ctx context.Context, url string) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return nil, err
	}
	return c.do(req)
}

// do returns the body of a 200. Its errors never quote a body.
func (c *issuerClient) do(req *http.Request) ([]byte, error) {
	status, body, err := c.send(req)
	if status != 0 && status != http.StatusOK {
		return nil, fmt.Errorf("%s answered %d %s", req.URL, status, http.StatusText(status))
	}
	return body, err
}

// send is do for any status, which is 0 if there was no response.
func (c *issuerClient) send(req *http.Request) (status int, _ []byte, _ error) {
	if !c.begin() {
		return 0, nil, errShutDown
	}
	defer c.running.Done()
	req.Header.Set("Accept", "application/json")
	if req.Method == http.MethodGet {
		req.Header.Add("Accept", "application/jwk-set+json")
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return 0, nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, int64(c.maxResponse)+1))
	switch {
	case err != nil:
		return resp.StatusCode, nil, fmt.Errorf("reading %s: %w", req.URL, err)
	case len(body) > c.maxResponse:
		return resp.StatusCode, nil, fmt.Errorf("%s sent more than %d bytes", req.URL, c.maxResponse)
	}
	return resp.StatusCode, trimText(body), nil
}
