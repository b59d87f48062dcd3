package exchange

import (
	"context"
	"sync/atomic"

	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/response"
)

// Current is [From], but returns nil for a context that a handler may have kept
// from the request that opened a session. go-sdk runs all of a session's tools
// in such a context, where they would see the first request's caller.
//
// A handler can keep only contexts that derive from the one it was given.
// [Exchange.ForHandler] marks that one, so the contexts further out are safe. If no
// piece has set a mark, only a context that ends with the request is trusted.
func Current(ctx context.Context) *Exchange {
	x, mark := lookUp(ctx)
	switch {
	case x == nil || !x.watch.opened.Load():
		return x
	case mark == nil && x.marked.Load(), mark != nil && mark.hasInner.Load():
		return x
	case ctx.Done() != nil && ctx.Done() == x.Done() && (mark == nil || ctx.Err() == nil):
		return x
	}
	if x.StaleOnce != nil {
		x.StaleOnce.Do(func() {
			x.Logger(nil).Error("mcpmount: reqctx was asked about the request that opened a session, after its answer, " +
				"and reports nothing, since the handler may be using that context for later requests; " +
				"serve a go-sdk server through gosdk.Handler or gosdk.Bridge, and put your own middleware ahead of the sessions piece")
		})
	}
	return nil
}

// A handlerMark is a context from which the handler's own derives.
type handlerMark struct {
	context.Context
	x *Exchange
	// hasInner is set once a mark lies further in, so that the contexts between
	// the two are known to be middleware's.
	hasInner atomic.Bool
}

// markKey finds the innermost mark, or the Exchange if that has none.
type markKey struct{}

func (m *handlerMark) Value(key any) any {
	if key == (markKey{}) {
		return m
	}
	return m.Context.Value(key)
}

// lookUp returns the Exchange in ctx and its innermost mark. Either may be nil.
func lookUp(ctx context.Context) (*Exchange, *handlerMark) {
	switch found := ctx.Value(markKey{}).(type) {
	case *handlerMark:
		return found.x, found
	case *Exchange:
		return found, nil
	}
	return nil, nil
}

// ForHandler returns the context to pass on with a request that may open a
// session. See [Current].
func (x *Exchange) ForHandler(ctx context.Context) context.Context {
	if _, outer := lookUp(ctx); outer != nil {
		outer.hasInner.Store(true)
	}
	x.marked.Store(true)
	return &handlerMark{Context: ctx, x: x}
}

// ForHook returns a context for the app's hook, which no handler will get, and
// which [Current] therefore never takes for a kept one.
func (x *Exchange) ForHook(ctx context.Context) context.Context {
	if !x.watch.opened.Load() {
		return ctx
	}
	mark := &handlerMark{Context: ctx, x: x}
	mark.hasInner.Store(true)
	return mark
}

// sessionWatch notices a response that opens a session. It must do so as the
// header goes out: the session's next request can arrive before this one ends.
type sessionWatch struct {
	response.Writer
	sent             string // the request's own session id
	answered, opened atomic.Bool
}

func (s *sessionWatch) OnHeader(status int) {
	s.answered.Store(true)
	if id := message.Header(s.Header(), message.HeaderSession); id != "" && id != s.sent {
		s.opened.Store(true)
	}
	s.Writer.OnHeader(status)
}

// WithoutValues hides the values of a context, which may be another request's: its
// caller, its server and its router's state.
func WithoutValues(ctx context.Context) context.Context { return withoutValues{ctx} }

type withoutValues struct{ context.Context }

func (withoutValues) Value(any) any { return nil }
