package sessions

import (
	"bytes"
	"context"
	"io"
	"net/http"

	"github.com/modelcontextprotocol/go-sdk/auth"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/response"
)

// An origin holds the parts of an initialize request that are needed to send the
// handler a later request for its session: no context, body or credentials.
type origin struct {
	next        http.Handler
	request     *http.Request
	route       route
	caller      *exchange.Caller
	tenant      *exchange.Tenant
	workspace   *exchange.Workspace
	trustedHost string
	userID      string // go-sdk serves a session only to the user who opened it
}

func newOrigin(r *http.Request, x *exchange.Exchange, next http.Handler) *origin {
	// Only a copy of the request keeps the router's path values.
	bare := r.WithContext(context.Background())
	bare.Body, bare.GetBody, bare.ContentLength, bare.TransferEncoding = http.NoBody, nil, 0, nil
	bare.Header, bare.Trailer, bare.Form, bare.PostForm, bare.MultipartForm, bare.TLS = nil, nil, nil, nil, nil, nil
	o := &origin{
		next: next, request: bare.Clone(context.Background()),
		caller: x.Caller(), tenant: x.Tenant(), workspace: x.Workspace(), trustedHost: x.TrustedHost,
	}
	if info := auth.TokenInfoFromContext(r.Context()); info != nil {
		o.userID = info.UserID
	}
	return o
}

// send serves an in-process request of caller's for the session with this id, and
// returns its status. The request is a POST of body, or a DELETE if body is nil.
func (m *Manager) send(ctx context.Context, o *origin, caller *exchange.Caller, id string, body []byte) (status int) {
	method := http.MethodDelete
	if body != nil {
		method = http.MethodPost
	}
	ctx, cancel := context.WithCancel(o.route.restore(ctx, method))
	defer cancel()
	if o.userID != "" && (caller == nil || o.userID != caller.Key) {
		ctx = context.WithValue(ctx, exchange.TokenInfoKey, &auth.TokenInfo{UserID: o.userID})
	}
	r := o.request.WithContext(ctx)
	r.Method, r.Header = method, http.Header{}
	if id != "" {
		r.Header.Set(message.HeaderSession, id)
	}
	if body != nil {
		r.Header.Set("Content-Type", "application/json")
		r.Header.Set("Accept", "application/json, text/event-stream")
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
	}
	answer := new(response.Discard)
	w, r, x := exchange.Begin(answer, r)
	x.Local, x.TrustedHost, x.Log = true, o.trustedHost, m.log()
	x.SetTenant(o.tenant)
	x.SetCaller(piece, caller)
	x.SetWorkspace(o.workspace)
	o.next.ServeHTTP(w, r)
	status, _ = answer.Result()
	return status
}
