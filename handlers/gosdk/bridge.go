package gosdk

import (
	"context"
	"errors"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/internal/exchange"
)

// Bridge makes server's tool, prompt and resource handlers run with the
// values of the request that called them, and none of any other request's. It
// also recovers their panics. It works together with [Carry]; [Handler] applies
// both. Bridging a server twice is harmless.
//
// A handler is cancelled at its request's deadline, and in the stateless era
// when the client disconnects. In the session era it runs on after a
// disconnect, as the protocol asks. It then keeps what reqctx reports, and loses
// each of the request's other values that [Options.Keep] does not name.
//
// Receiving middleware that is added after Bridge runs before it, and sees no
// request's values.
func Bridge(server *mcp.Server) {
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			c := takeCarrier(req)
			if c == nil {
				if ctx.Value(bridgedKey{}) == req.GetSession() {
					return next(ctx, method, req) // an outer bridge has done it all
				}
				return guarded(ctx, new(Options), next, method, req) // it came by another transport
			}
			if s, ok := ctx.Value(sdkContextKey{}).(*sdkContext); ok {
				s.seal()
			}
			ctx = &callContext{Context: ctx, carrier: c, session: req.GetSession()}
			if req.GetID().IsValid() { // a notification's request ends at once, and that must not cancel its handler
				if !c.enter() {
					return nil, errors.New("the request ended before the call began; send it again")
				}
				defer c.leave()
				var release func()
				ctx, release = c.withCallLifetime(ctx)
				defer release()
			}
			return guarded(ctx, c.opts, next, method, req)
		}
	})
}

// takeCarrier takes the carrier out of req, and leaves the request's own TokenInfo.
func takeCarrier(req mcp.Request) *carrier {
	extra := req.GetExtra()
	if extra == nil || extra.TokenInfo == nil {
		return nil
	}
	c, ok := extra.TokenInfo.Extra[carrierKey].(*carrier)
	if ok {
		extra.TokenInfo = c.tokenInfo
	}
	return c
}

// A callContext is a handler's context: the SDK's, with the request's values
// behind the SDK's own.
type callContext struct {
	context.Context
	carrier *carrier
	session mcp.Session
}

type bridgedKey struct{}

func (o *callContext) Value(key any) any {
	if key == (bridgedKey{}) {
		return o.session
	}
	if v := o.Context.Value(key); v != nil {
		return v
	}
	return o.carrier.value(key)
}

// withCallLifetime returns a context that ends when the call must stop.
func (c *carrier) withCallLifetime(ctx context.Context) (_ context.Context, release func()) {
	ctx, cancel := context.WithCancelCause(ctx)
	stopRequest := context.AfterFunc(c.request, func() {
		cause := context.Cause(c.request)
		if errors.Is(c.request.Err(), context.DeadlineExceeded) {
			return // the deadline below ends ctx, with DeadlineExceeded and not Canceled
		}
		if _, cut := errors.AsType[*exchange.CutError](cause); cut || c.stateless {
			cancel(cause)
		}
	})
	stopAbort, stopDeadline := func() bool { return false }, func() {}
	if abort := c.exchange.Abort; abort != nil && !c.stateless { // a stateless call ends with its request, which a shutdown cuts
		stopAbort = context.AfterFunc(abort, func() { cancel(context.Cause(abort)) })
	}
	if !c.deadline.IsZero() {
		ctx, stopDeadline = context.WithDeadline(ctx, c.deadline)
	}
	return ctx, func() {
		stopRequest()
		stopAbort()
		stopDeadline()
		cancel(nil)
	}
}
