package mcpmw

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/inproc"
	"github.com/mcpmount/mcpmount/internal/results"
)

// retryAfterFailure is how long a failure to read a list stands for the list.
const retryAfterFailure = time.Second

// A listKey names a list in one revision of MCP, since a handler may write it
// differently in each. An empty version is whichever the handler speaks.
type listKey struct{ version, method string }

// A keptList is one reading of a list. Once ready is closed it never changes.
type keptList struct {
	ready chan struct{}
	// These are guarded by Catalog.mu. A reading that has not begun cannot be stale.
	begun   bool
	expires time.Time

	err       error
	pages     map[string]*results.Page // by cursor
	inSession bool
	kinds     map[string]exchange.ToolKind // by name, in a list of tools
}

var errCatalogStopped = errors.New("the catalog has been shut down")

// list returns a list that was read after the last known change and within MaxAge.
func (c *Catalog) list(ctx context.Context, key listKey) (*keptList, error) {
	x := exchange.From(ctx)
	c.mu.Lock()
	s := c.shelfOf(c.tenantOf(x))
	l := s.lists[key]
	if l == nil || l.begun && !time.Now().Before(l.expires) {
		if c.background.Err() != nil {
			c.mu.Unlock()
			return nil, errCatalogStopped
		}
		// No change may fall between the reading and the listening stream. And however
		// often lists change, one reading runs at a time.
		after := []<-chan struct{}{c.listen(s)}
		if l != nil {
			after = append(after, l.ready)
		}
		l = &keptList{ready: make(chan struct{})}
		s.lists[key] = l
		c.used.Store(true)
		log := x.Logger(c.cfg.Logger)
		c.asking.Go(func() { c.read(s.handler, l, key, after, log) })
	}
	c.mu.Unlock()

	select {
	case <-l.ready:
		return l, l.err
	default:
	}
	ctx, cancel := context.WithTimeout(ctx, c.cfg.Timeout) // the handler may ignore its own deadline
	defer cancel()
	select {
	case <-l.ready:
		return l, l.err
	case <-ctx.Done():
		return nil, fmt.Errorf("waiting for the handler's %s: %w", key.method, context.Cause(ctx))
	}
}

// read fills l from h, once each of after is closed.
func (c *Catalog) read(h http.Handler, l *keptList, key listKey, after []<-chan struct{}, log *slog.Logger) {
	defer func() {
		if p := recover(); p != nil {
			l.err = fmt.Errorf("the handler panicked: %v\n%s", p, debug.Stack())
		}
		if l.err != nil {
			c.keepFor(l, min(retryAfterFailure, c.cfg.MaxAge))
			log.Warn("mcpmount: the catalog could not read a list; if the handler wants a caller, set CatalogConfig.AskAs",
				slog.String("method", key.method), slog.String("version", key.version), slog.String("cause", l.err.Error()))
		}
		close(l.ready)
	}()
	ctx, cancel := context.WithTimeout(c.background, c.cfg.Timeout)
	defer cancel()
	for _, done := range after {
		select {
		case <-done:
		case <-ctx.Done():
		}
	}
	c.keepFor(l, c.cfg.MaxAge)
	list, err := inproc.AskList(ctx, h, c.caller, key.version, key.method)
	if l.err = err; err == nil {
		l.err = l.fill(list, key)
	}
}

func (c *Catalog) keepFor(l *keptList, age time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	l.begun, l.expires = true, time.Now().Add(age)
}

func (l *keptList) fill(list *inproc.List, key listKey) error {
	l.pages, l.inSession, l.kinds = map[string]*results.Page{}, list.InSession, map[string]exchange.ToolKind{}
	for _, raw := range list.Pages {
		page, err := results.NewPage(key.method, raw.Result)
		if err != nil {
			return err
		}
		if key != annotatedTools {
			l.pages[raw.Cursor] = page
			continue
		}
		for _, tool := range page.Items {
			kind := kindOf(tool.Member("annotations"))
			if earlier, twice := l.kinds[tool.Name]; twice && earlier != kind {
				kind = exchange.DestructiveTool
			}
			l.kinds[tool.Name] = kind
		}
	}
	return nil
}
