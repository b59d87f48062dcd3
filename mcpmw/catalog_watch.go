package mcpmw

import (
	"bytes"
	"net/http"
	"strings"
	"sync"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/inproc"
	"github.com/mcpmount/mcpmount/internal/response"
)

// listenPatience is how long a list waits for the listening stream to open. Some
// handlers send nothing on it until there is a change.
const listenPatience = 250 * time.Millisecond

// listen opens a shelf's listening stream, unless it is open. The channel
// is closed when a list need wait for it no longer. It needs c.mu.
func (c *Catalog) listen(s *shelf) <-chan struct{} {
	if s.listening != nil {
		return s.listening
	}
	opened := make(chan struct{})
	s.listening = opened
	c.asking.Go(func() {
		w := &changeWatch{catalog: c, tenant: s.tenant, onOpen: sync.OnceFunc(func() { close(opened) })}
		began, patience := time.Now(), time.AfterFunc(listenPatience, w.onOpen)
		defer func() {
			_ = recover() // a handler that panics does so for the list too, where it is logged
			patience.Stop()
			w.onOpen()
			c.mu.Lock()
			s.listening = nil // so that the next reading of a list listens again
			c.mu.Unlock()
			if time.Since(began) >= time.Second && w.stream && s.open.Err() == nil { // the handler may have restarted, and does not just refuse to listen
				c.expire(s.tenant)
			}
		}()
		inproc.Listen(s.open, s.handler, c.caller, w.Wrap(new(response.Discard), w))
	})
	return opened
}

func (c *Catalog) watch(w http.ResponseWriter, tenant *exchange.Tenant) http.ResponseWriter {
	watch := &changeWatch{catalog: c, tenant: tenant}
	return watch.Wrap(w, watch)
}

// maxNotice is far above the size of a notification that a list has changed.
const maxNotice = 4 << 10

// A changeWatch drops a shelf's lists when a stream says that one has changed.
type changeWatch struct {
	response.Writer
	catalog *Catalog
	tenant  *exchange.Tenant
	onOpen  func() // may be nil
	stream  bool
	framer  response.Framer
	data    []byte // the start of the current event's
}

func (w *changeWatch) OnHeader(status int) {
	w.stream = response.IsEventStream(w.Header())
	if w.onOpen != nil {
		w.onOpen()
	}
	w.Writer.OnHeader(status)
}

func (w *changeWatch) OnWrite(p []byte) (int, error) {
	for rest := p; w.stream && len(rest) > 0; {
		n, part := w.framer.Next(rest)
		switch {
		case part == response.Value && w.framer.InField("data"):
			w.data = append(w.data, rest[:min(n, maxNotice-len(w.data))]...)
		case part == response.EventEnd:
			if announcesChange(w.data) {
				w.catalog.expire(w.tenant)
			}
			w.data = w.data[:0]
		}
		rest = rest[n:]
	}
	return w.Writer.OnWrite(p)
}

// announcesChange goes by the method, since a caller can put any text in an answer.
func announcesChange(data []byte) bool {
	if !bytes.Contains(data, []byte("list_changed")) {
		return false
	}
	var notice struct {
		Method string `json:"method"`
	}
	return json.Unmarshal(data, &notice) == nil && strings.HasSuffix(notice.Method, "/list_changed")
}
