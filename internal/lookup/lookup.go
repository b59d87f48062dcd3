// Package lookup runs the calls that requests wait for, such as an app's hook or a
// request to an issuer: shared between requests, with a deadline, and bounded.
package lookup

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime/debug"
	"slices"
	"sync"
	"time"
)

// A Group runs one kind of call that requests wait for, such as the Verifier.
// Concurrent requests with the same key share a call. Each call runs in a
// goroutine of its own, so a request keeps its deadline even if the call ignores
// its context. A call holds its place in the wait list until it really returns,
// which bounds those goroutines.
type Group[K comparable, V any] struct {
	timeout time.Duration
	waiting *WaitList
	// background, if set, is the parent of each call's context, and a call goes on
	// with nobody waiting. Otherwise a call has the values of the request that
	// started it, and is cancelled when the last request stops waiting.
	background context.Context

	mu      sync.Mutex
	running map[K]*call[V]
}

// A call is one run of a look-up. The mutex of its Group guards the fields below cancel.
type call[V any] struct {
	values valueRecorder
	ctx    context.Context // ends when the call returns, or runs out of time
	cancel context.CancelFunc

	waiters  int
	answered bool // the call returned before ctx ended
	value    V
	err      error
}

// InBackground returns a Group whose calls run under background.
func InBackground[K comparable, V any](background context.Context, name string, limits Limits) *Group[K, V] {
	l := ForHook[K, V](name, limits)
	l.background = background
	return l
}

// ForHook returns a Group for a function of the app, which gets a request's values.
func ForHook[K comparable, V any](name string, limits Limits) *Group[K, V] {
	return &Group[K, V]{timeout: limits.Timeout, waiting: NewWaitList(name, limits), running: map[K]*call[V]{}}
}

// Do returns what find does, or the answer of a call for key that is running.
func (l *Group[K, V]) Do(ctx context.Context, key K, from netip.Addr, find func(context.Context) (V, error)) (V, error) {
	var none V
	deadline := time.Now().Add(l.timeout)
	for mayJoin := true; ; mayJoin = false {
		if err := l.waiting.Enter(from); err != nil {
			return none, err
		}
		c, joined := l.joinOrCreate(ctx, key, deadline, mayJoin)
		if !joined {
			go l.run(key, c, from, find) // it takes over this request's place
		}
		select {
		case <-c.ctx.Done():
		case <-ctx.Done():
		}
		answered := l.stopWaiting(c)
		if joined {
			l.waiting.Leave(from)
		}
		switch {
		case answered && (!joined || c.values.alsoHoldFor(ctx)):
			return c.value, c.err
		case ctx.Err() != nil:
			return none, fmt.Errorf("%s: waiting for %s: %w", l.waiting.owner, l.waiting.waitingFor, ctx.Err())
		case !answered && errors.Is(c.ctx.Err(), context.DeadlineExceeded):
			return none, fmt.Errorf("%s: no answer came from %s within the LookupTimeout of %v", l.waiting.owner, l.waiting.waitingFor, l.timeout)
		case !answered:
			return none, context.Cause(c.ctx)
		}
		// The answer was for another request's context, so this one needs a call of its own.
	}
}

func (l *Group[K, V]) joinOrCreate(ctx context.Context, key K, deadline time.Time, mayJoin bool) (_ *call[V], joined bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c := l.running[key]; mayJoin && c != nil && c.ctx.Err() == nil && !c.values.foundAny() {
		c.waiters++
		return c, true
	}
	c := &call[V]{waiters: 1}
	parent := l.background
	if parent == nil {
		c.values.Context = context.WithoutCancel(ctx)
		parent = &c.values
	}
	c.ctx, c.cancel = context.WithDeadline(parent, deadline)
	if mayJoin {
		l.running[key] = c
	}
	return c, false
}

func (l *Group[K, V]) run(key K, c *call[V], from netip.Addr, find func(context.Context) (V, error)) {
	var value V
	err := ErrExited
	defer func() {
		if p := recover(); p != nil { // no server's recovery reaches this goroutine
			err = fmt.Errorf("%s: %s panicked: %v\n%s", l.waiting.owner, l.waiting.waitingFor, p, debug.Stack())
		}
		l.waiting.Leave(from)
		l.mu.Lock()
		defer l.mu.Unlock()
		if l.running[key] == c {
			delete(l.running, key)
		}
		if c.ctx.Err() == nil {
			c.answered, c.value, c.err = true, value, err
		}
		c.cancel()
	}()
	value, err = find(c.ctx)
}

// ErrExited is the error of a call that did not return.
var ErrExited = errors.New("a look-up called runtime.Goexit")

// stopWaiting reports whether the call has answered. If so, its answer no longer changes.
func (l *Group[K, V]) stopWaiting(c *call[V]) (answered bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if c.waiters--; c.waiters == 0 && l.background == nil {
		c.cancel()
	}
	return c.answered
}

// A valueRecorder is a context that notes which values a hook asks for. An answer
// that may depend on a value of one request, such as its tenant, must not go to
// another request, though it has the same token.
type valueRecorder struct {
	context.Context

	mu     sync.Mutex
	found  bool  // the hook has read a value
	absent []any // the keys that it asked for and that had no value
}

func (r *valueRecorder) Value(key any) any {
	value := r.Context.Value(key)
	r.mu.Lock()
	defer r.mu.Unlock()
	if value != nil {
		r.found = true
	} else if !r.found {
		r.absent = append(r.absent, key)
	}
	return value
}

func (r *valueRecorder) foundAny() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.found
}

// alsoHoldFor reports whether the hook would have seen the same values in ctx.
func (r *valueRecorder) alsoHoldFor(ctx context.Context) bool {
	r.mu.Lock()
	found, absent := r.found, r.absent
	r.mu.Unlock()
	return !found && !slices.ContainsFunc(absent, func(key any) bool { return ctx.Value(key) != nil })
}
