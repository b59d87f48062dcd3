package handlers

import (
	"context"
	"crypto"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"net/http/httptrace"
	"strings"
	"sync/atomic"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/pattern"
	"github.com/mcpmount/mcpmount/internal/response"
)

const proxyPiece = "proxy"

// ProxyConfig configures [NewProxy]. Only URL is required.
type ProxyConfig struct {
	// URL is the upstream's MCP endpoint, such as "http://127.0.0.1:3001/mcp". Every
	// request goes to exactly this URL, whatever path and query the caller sent.
	URL string
	// Headers are the request headers to forward beside MCP's own, such as
	// "Accept-Language". A name may end in "*". The caller chooses their values, so
	// list none that the upstream trusts.
	Headers []string

	// Secret or Key signs a JWT that tells the upstream who is calling. It is sent
	// as a bearer token, and lives for a minute. With neither, and for an anonymous
	// caller, the upstream gets no token.
	//
	// Secret is for HS256, and has at least 32 bytes. Key is an RSA, a P-256 or an
	// Ed25519 private key, for RS256, ES256 or EdDSA.
	Secret []byte
	Key    crypto.Signer
	// Issuer and Audience are the JWT's iss and aud. The defaults are "mcpmount"
	// and URL.
	Issuer, Audience string

	// Transport makes the requests. The default connects directly, whatever the
	// environment says of proxies, and gives up on that after 10 seconds.
	Transport http.RoundTripper
	// Logger is told of the upstream's failures. The default is the endpoint's, or
	// [slog.Default].
	Logger *slog.Logger
}

type proxy struct {
	url       string
	headers   pattern.Names[bool] // by name in lower case
	signer    *callerSigner       // nil if the upstream is not told who is calling
	transport http.RoundTripper
	log       *slog.Logger
}

// NewProxy returns an MCP handler that passes requests on to a Streamable HTTP
// server in any language. Give it to [NewEndpoint], and let nothing else reach
// the upstream. It does no network I/O.
//
// Only the headers on a list pass, in either direction, so the upstream sees no
// cookie, token or forged identity of the caller's. If the upstream is down, or
// breaks off, the client gets a JSON-RPC error.
func NewProxy(cfg ProxyConfig) (http.Handler, error) {
	f := faults.In("handlers: ProxyConfig")
	p := &proxy{url: strings.TrimSpace(cfg.URL), transport: cfg.Transport, log: cfg.Logger}
	if u, err := parseURL(p.url); err != nil {
		f.Add("URL", "%w; give the upstream's endpoint, such as http://127.0.0.1:3001/mcp", err)
	} else {
		f.AddIf(u.User != nil, "URL", "has a user name; remove it, and have Transport add the upstream's credentials")
	}
	p.headers, p.signer = forwardedHeaders(f, cfg.Headers), newCallerSigner(f, &cfg)
	if err := f.Err(); err != nil {
		return nil, err
	}
	if p.transport == nil {
		p.transport = &http.Transport{
			DialContext: (&net.Dialer{Timeout: 10 * time.Second}).DialContext, TLSHandshakeTimeout: 10 * time.Second,
			ForceAttemptHTTP2: true, DisableCompression: true, MaxIdleConnsPerHost: 256,
			// Node.js and uvicorn close an idle connection after 5 seconds, and a call
			// that met the close could not safely be sent again.
			IdleConnTimeout: 3 * time.Second,
		}
	}
	return p, nil
}

func (p *proxy) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w, r, x := exchange.Begin(w, r)
	m, refusal := exchange.Read(w, r)
	var out *http.Request
	if refusal == nil {
		out, refusal = p.request(w, r, x, m)
	}
	if refusal != nil {
		exchange.Refuse(w, r, p.log, refusal)
		return
	}
	sent := &response.Tracker{Listening: r.Method == http.MethodGet}
	refusal, mayHaveRun := p.forward(w, out, sent)
	switch {
	case refusal == nil || errors.Is(r.Context().Err(), context.Canceled): // the client has left, or a piece has cut the call
	case isCut(r.Context()): // the piece that set the deadline answers
	case m.Kind == message.KindRequest && mayHaveRun && sent.Open():
		exchange.Record(r, p.log, refusal)
		sent.SendAnswer(w, r, refusal.AppendJSON(nil, m.ID))
	case sent.Status() == 0:
		exchange.Refuse(w, r, p.log, refusal)
	default:
		exchange.Record(r, p.log, refusal)
		if r.Method == http.MethodPost && !x.Local && r.Context().Value(http.ServerContextKey) != nil {
			panic(http.ErrAbortHandler) // or the client would take half of an answer for all of it
		}
	}
}

func isCut(ctx context.Context) bool {
	_, cut := errors.AsType[*exchange.CutError](context.Cause(ctx))
	return cut
}

// request makes the upstream's request from nothing, so that only what is listed passes.
func (p *proxy) request(w http.ResponseWriter, r *http.Request, x *exchange.Exchange, m *message.Message) (*http.Request, *exchange.Refusal) {
	if r.Method != http.MethodPost && r.Method != http.MethodGet && r.Method != http.MethodDelete {
		return nil, exchange.WrongMethod(w, proxyPiece)
	}
	out, _ := http.NewRequestWithContext(r.Context(), r.Method, p.url, nil) // the method and the URL have been checked
	if r.Method == http.MethodPost {
		out.Body, out.ContentLength = r.Body, int64(m.Size)
	}
	for name, values := range r.Header {
		if _, listed := p.headers.Find(strings.ToLower(name)); listed && (m.Stateless || !isMirror(name)) {
			out.Header[name] = values
		}
	}
	if caller := x.Caller(); caller != nil && p.signer != nil {
		token, err := p.signer.sign(caller, x.TenantName(), x.Workspace())
		if err != nil {
			return nil, exchange.Unavailable(proxyPiece, fmt.Errorf("signing the caller's token: %w", err))
		}
		out.Header.Set("Authorization", "Bearer "+token)
	}
	return out, nil
}

// forward sends out, and copies the upstream's response to w as it comes. It
// returns the refusal for a failure, and whether the upstream may have run the call.
func (p *proxy) forward(w http.ResponseWriter, out *http.Request, sent *response.Tracker) (_ *exchange.Refusal, mayHaveRun bool) {
	var connecting atomic.Bool // until there is a connection, nothing has been sent
	resp, err := p.transport.RoundTrip(out.WithContext(httptrace.WithClientTrace(out.Context(), &httptrace.ClientTrace{
		GetConn: func(string) { connecting.Store(true) },
		GotConn: func(httptrace.GotConnInfo) { connecting.Store(false) },
	})))
	if err != nil && connecting.Load() {
		return upstreamDown(err), false
	} else if err != nil {
		return upstreamFailed(err), true
	}
	defer resp.Body.Close()
	isJSON := strings.Contains(resp.Header.Get("Content-Type"), "json")
	switch status := resp.StatusCode; {
	case status == http.StatusUnauthorized: // passed on, it would send the client to sign in again, to no effect
		return upstreamDown(errors.New("the upstream answered 401; check that it accepts ProxyConfig's Secret or Key, Issuer and Audience")), false
	case status == http.StatusSeeOther: // the one redirect that says that the request was carried out
		return upstreamFailed(errors.New("the upstream answered 303; set ProxyConfig.URL to its MCP endpoint exactly")), true
	case status < http.StatusOK || status/100 == 3,
		status == http.StatusNotFound && out.Method == http.MethodPost && out.Header[message.HeaderSession] == nil && !isJSON:
		return upstreamDown(fmt.Errorf("the upstream answered %d; set ProxyConfig.URL to its MCP endpoint exactly", status)), false
	case status >= http.StatusInternalServerError && !isJSON:
		return upstreamFailed(fmt.Errorf("the upstream answered %d, with no JSON-RPC error", status)), true
	}

	for _, name := range returnedHeaders {
		if values := resp.Header[name]; values != nil {
			w.Header()[name] = values
		}
	}
	sent.Header(resp.StatusCode, w.Header())
	w.WriteHeader(resp.StatusCode)
	to := &relay{w: w, sent: sent, flush: response.IsEventStream(resp.Header)}
	_, _ = to.Write(nil) // a stream's header goes out at once
	if _, err := io.Copy(to, resp.Body); err != nil && !to.failed {
		return upstreamFailed(err), true
	}
	return nil, true
}

// A relay writes an upstream's response to the client.
type relay struct {
	w      http.ResponseWriter
	sent   *response.Tracker
	flush  bool
	failed bool // the client has left, or a piece has answered it
}

func (r *relay) Write(p []byte) (int, error) {
	r.sent.Body(p)
	n, err := r.w.Write(p)
	if r.failed = err != nil; r.flush {
		_ = http.NewResponseController(r.w).Flush() // the next write reports a dead connection
	}
	return n, err
}

func upstreamDown(cause error) *exchange.Refusal {
	return &exchange.Refusal{
		Piece: proxyPiece, Reason: "upstream_down", Status: http.StatusBadGateway, RetryAfter: 5 * time.Second, Cause: cause,
		Message: "The server behind this endpoint cannot be reached, so nothing was done. Try again shortly.",
	}
}

func upstreamFailed(cause error) *exchange.Refusal {
	return &exchange.Refusal{
		Piece: proxyPiece, Reason: "upstream_failed", Status: http.StatusBadGateway, Cause: cause,
		Message: "The server behind this endpoint failed before it had answered. Part of the request may have taken effect: check before you try again.",
	}
}
