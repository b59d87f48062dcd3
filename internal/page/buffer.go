package page

import (
	"bytes"
	"cmp"
	"maps"
	"net/http"
)

// A Buffer is an [http.ResponseWriter] that holds an app's own page until it is
// whole, so that a function which overruns its time or panics cannot write to a
// response that has been sent.
type Buffer struct {
	bytes.Buffer
	header http.Header
	status int
}

// NewBuffer returns a Buffer that starts with a copy of w's headers.
func NewBuffer(w http.ResponseWriter) *Buffer { return &Buffer{header: w.Header().Clone()} }

// Header returns the headers that Send will write.
func (b *Buffer) Header() http.Header { return b.header }

// WriteHeader keeps the first final status, unless the body has begun.
func (b *Buffer) WriteHeader(status int) {
	if b.status == 0 && b.Len() == 0 && status >= http.StatusOK {
		b.status = status
	}
}

// Flush does nothing. It is there for a page that expects an [http.Flusher].
func (b *Buffer) Flush() {}

// Send writes the page to w. Its headers take the place of w's.
func (b *Buffer) Send(w http.ResponseWriter) {
	clear(w.Header())
	maps.Copy(w.Header(), b.header)
	w.WriteHeader(cmp.Or(b.status, http.StatusOK))
	_, _ = b.WriteTo(w)
}
