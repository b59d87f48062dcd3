package sessions

import (
	"context"
	"log/slog"
	"net/http"
	"strings"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/response"
)

// maxHeld is the most of an initialize response that is held back. An error is
// far shorter, so a longer response counts as a success.
const maxHeld = 8 << 10

// open serves an initialize request.
func (m *Manager) open(w http.ResponseWriter, r *http.Request, x *exchange.Exchange, msg *message.Message, next http.Handler) *exchange.Refusal {
	if int64(max(msg.Size+headSize(r), msg.ValuesCost())) > m.cfg.MaxInitializeBytes {
		return initializeTooLarge(m.cfg.MaxInitializeBytes)
	}
	o := &opening{m: m, r: r, x: x, origin: newOrigin(r, x, next), opened: make(chan struct{})}
	if !x.Local {
		o.holder = m.holderOf(r, x.Caller())
		if refusal := m.table.checkRoom(o.holder, x.TenantName()); refusal != nil {
			return refusal
		}
	}
	if x.Log != nil {
		m.endpointLog.Store(x.Log)
	}
	defer func() { // this also runs after a panic
		o.origin.route.stop()
		close(o.opened)
		if o.Status() == 0 {
			o.id = issuedID(w, r)
		}
		if o.id != "" && !o.counted {
			m.freeUncounted(o.id, o.origin)
		}
		o.r, o.held = nil, nil // a handler may keep the writer
	}()
	tapped := o.Wrap(w, o)
	next.ServeHTTP(tapped, r.WithContext(o.origin.route.watch(x.ForHandler(r.Context()))))
	tapped.WriteHeader(http.StatusOK)
	if o.holding {
		_ = o.sendHeld() // a caller who has left needs no answer
	}
	return nil
}

func headSize(r *http.Request) int {
	size := len(r.Host) + len(r.URL.Path) + len(r.URL.RawQuery)
	for name, values := range r.Header {
		for _, value := range values {
			size += len(name) + len(value)
		}
	}
	return size
}

// An opening watches the response to an initialize request. Handlers issue an id
// even when initialize fails, so a response with an id is held back until its first
// message shows whether it succeeded. Only a success is counted, or may evict.
type opening struct {
	response.Writer
	m      *Manager
	r      *http.Request
	x      *exchange.Exchange
	holder holder
	origin *origin
	opened chan struct{}

	id      string
	held    []byte
	tracker response.Tracker // reads the held bytes
	holding bool
	flush   bool // set if the handler flushed while the response was held
	counted bool
	refused bool
}

func (o *opening) OnHeader(status int) {
	o.id = strings.Clone(issuedID(o, o.r))
	if o.holding = o.id != "" && status < http.StatusMultipleChoices; o.holding {
		o.tracker.Whole = true
		o.tracker.Header(status, o.Header())
		return
	}
	if o.id != "" {
		o.Header().Del(message.HeaderSession)
	}
	o.Writer.OnHeader(status)
}

func (o *opening) OnWrite(p []byte) (int, error) {
	switch {
	case o.refused:
		return len(p), nil
	case !o.holding:
		return o.Writer.OnWrite(p)
	}
	o.held = append(o.held, p...)
	if o.tracker.Body(p); o.tracker.HasMessage() || len(o.held) > maxHeld {
		return len(p), o.sendHeld()
	}
	return len(p), nil
}

func (o *opening) OnFlush() error {
	if o.holding || o.refused {
		o.flush = true
		return nil
	}
	return o.Writer.OnFlush()
}

// sendHeld sends what was held back, or a refusal in its place.
func (o *opening) sendHeld() error {
	o.holding = false
	if o.tracker.Answer().Error {
		o.Header().Del(message.HeaderSession)
	} else if refusal := o.start(); refusal != nil {
		o.refused = true
		refuseInstead(o.Unwrap(), o.r, o.m.cfg.Logger, refusal)
		return nil
	}
	o.Writer.OnHeader(o.Status())
	if _, err := o.Writer.OnWrite(o.held); err != nil || !o.flush {
		return err
	}
	return o.Writer.OnFlush()
}

func (o *opening) start() *exchange.Refusal {
	caller := o.x.Caller()
	s := &session{id: o.id, key: digest(o.id), started: time.Now(), local: o.x.Local, origin: o.origin, opened: o.opened}
	if refusal := o.m.claim(claim{session: s, caller: caller, holder: o.holder}); refusal != nil {
		return refusal
	}
	o.counted = true
	if hook := o.m.cfg.OnStart; hook != nil {
		ctx, cancel := context.WithTimeout(o.r.Context(), o.m.cfg.HookTimeout)
		defer cancel()
		hook(ctx, s.describe(caller))
	}
	return nil
}

// refuseInstead refuses a request for which the handler has set headers.
func refuseInstead(w http.ResponseWriter, r *http.Request, log *slog.Logger, f *exchange.Refusal) {
	w.Header().Del(message.HeaderSession)
	w.Header().Del("Content-Encoding")
	exchange.Refuse(w, r, log, f)
}
