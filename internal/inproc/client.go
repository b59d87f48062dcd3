package inproc

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"time"

	jsonv2 "github.com/go-json-experiment/json"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
)

// A client holds one conversation with a handler, one request at a time.
type client struct {
	handler          http.Handler
	caller           *exchange.Caller
	remote           bool // if set, the requests are not marked as local
	version, session string
	lastID           int
	received         int // the bytes of all responses so far
}

type request struct {
	JSONRPC string `json:"jsonrpc"`
	ID      int    `json:"id,omitzero"`
	Method  string `json:"method"`
	Params  params `json:"params"`
}

type params struct {
	ProtocolVersion string       `json:"protocolVersion,omitzero"`
	Capabilities    *struct{}    `json:"capabilities,omitzero"`
	ClientInfo      *clientInfo  `json:"clientInfo,omitzero"`
	Cursor          string       `json:"cursor,omitzero"`
	Notifications   *changes     `json:"notifications,omitzero"`
	Meta            *requestMeta `json:"_meta,omitzero"`
}

type clientInfo struct {
	Name    string `json:"name"`
	Version string `json:"version"`
}

type requestMeta struct {
	Version      string   `json:"io.modelcontextprotocol/protocolVersion"`
	Capabilities struct{} `json:"io.modelcontextprotocol/clientCapabilities"`
}

// A refusal is an error status or a JSON-RPC error from the handler.
type refusal struct {
	Code    int    `json:"code"`
	Message string `json:"message"`
	status  int
}

func (f *refusal) Error() string {
	return fmt.Sprintf("the handler answered %d: %s", f.status, message.Clip(f.Message))
}

func (f *refusal) mayMeanWrongEra() bool {
	return f.status <= http.StatusBadRequest || f.status == http.StatusNotFound
}

func (f *refusal) meansEmptyList() bool {
	const methodNotFound = -32601
	return f.status == http.StatusForbidden || f.Code == methodNotFound
}

// call sends a request and decodes its result, or, if result is nil, sends a
// notification.
func (c *client) call(ctx context.Context, method string, p params, result any) (err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("%s: %w", method, err)
		}
	}()
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	header, body := c.encode(method, p, result != nil)
	w := c.serve(ctx, http.MethodPost, header, body)
	c.received += w.size
	c.session = cmp.Or(c.session, w.session)

	answer, err := w.answer()
	switch {
	case err != nil:
		return err
	case result == nil:
		return nil
	case answer == nil && ctx.Err() != nil:
		return context.Cause(ctx)
	case answer == nil:
		return fmt.Errorf("the handler answered %d with no JSON-RPC result; is it an MCP handler?", w.status)
	}
	return jsonv2.Unmarshal(answer, result, lenient)
}

// encode returns the header and the body of a request, or of a notification.
func (c *client) encode(method string, p params, isRequest bool) (http.Header, []byte) {
	req := request{JSONRPC: "2.0", Method: method, Params: p}
	if isRequest {
		c.lastID++
		req.ID = c.lastID
	}
	header := http.Header{"Content-Type": {"application/json"}, "Accept": {"application/json, text/event-stream"}}
	if c.version >= message.StatelessVersion {
		req.Params.Meta = &requestMeta{Version: c.version}
		header.Set(message.HeaderMethod, method)
	}
	body, _ := jsonv2.Marshal(req, lenient) // strings, numbers and bools always marshal
	return header, body
}

// close ends the session, if there is one, even though ctx has ended.
func (c *client) close(ctx context.Context) {
	if c.session != "" {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 5*time.Second)
		defer cancel()
		c.serve(ctx, http.MethodDelete, http.Header{}, nil) // a handler may keep its sessions, and say 405
		c.session = ""
	}
}

func (c *client) serve(ctx context.Context, method string, header http.Header, body []byte) *recorder {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	rec := newRecorder(strconv.Itoa(c.lastID), maxBytes-c.received, cancel)
	defer rec.finish()
	c.serveTo(ctx, rec, method, header, body)
	return rec
}

func (c *client) serveTo(ctx context.Context, w http.ResponseWriter, method string, header http.Header, body []byte) {
	r, _ := http.NewRequestWithContext(exchange.WithoutValues(ctx), method, "http://localhost/mcp", bytes.NewReader(body)) // the method and the URL are valid
	r.Header = header
	if c.version != "" {
		header.Set(message.HeaderVersion, c.version)
	}
	if c.session != "" {
		header.Set(message.HeaderSession, c.session)
	}
	if c.remote {
		r.RequestURI, r.RemoteAddr = r.URL.Path, "192.0.2.1:1" // an address reserved for documentation (RFC 5737)
		c.handler.ServeHTTP(w, r)
		return
	}
	w, r, x := exchange.Begin(w, r)
	x.Local = true
	x.SetCaller("inproc", c.caller) // this cannot fail on a new exchange
	c.handler.ServeHTTP(w, r)
}
