package mcpmw

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/wiring"
	"github.com/mcpmount/mcpmount/reqctx"
)

// CatalogConfig configures a [Catalog]. The zero value is ready to use.
type CatalogConfig struct {
	// ServeLists answers requests for lists from the catalog, without the handler.
	// Set it only if the handler lists the same for every caller and client. The
	// policy still decides what each caller is shown.
	ServeLists bool
	// SameInEveryWorkspace states that the lists do not depend on the workspace
	// either. Without it, a request that has one is passed on to the handler.
	SameInEveryWorkspace bool
	// SameInEveryTenant keeps one set of lists for all tenants. Without it the
	// handler is asked for each tenant, since it may serve each a different server.
	SameInEveryTenant bool
	// MaxTenants is how many tenants' lists are kept at once. They are dropped when
	// they have not been read for MaxAge. Zero means 1,000.
	MaxTenants int

	// MaxAge is how long a list is kept, and so the longest that a change can go
	// unnoticed if the handler does not announce it. Zero means a minute.
	MaxAge time.Duration
	// Timeout is how long the handler has for all the pages of a list. Zero means
	// 10 seconds.
	Timeout time.Duration
	// AskAs is the caller that the handler sees when it is asked, for one that lists
	// nothing to the anonymous. The default is anonymous.
	AskAs *reqctx.Principal
	// Logger is told of a list that cannot be read. The default is the endpoint's,
	// or [slog.Default].
	Logger *slog.Logger
}

// A Catalog keeps what a handler lists, for a [Policy]'s rules by annotation and
// to answer requests for lists from memory. It is safe for concurrent use.
//
// It asks the handler in-process when a list is first needed, once however many
// callers wait. From then on it holds one listening stream open in the handler,
// and drops its lists when the handler says that one has changed. Each tenant that
// is in use has its own lists and its own stream.
type Catalog struct {
	cfg     CatalogConfig
	handler http.Handler
	caller  *exchange.Caller

	// background is the context of the requests to the handler.
	background context.Context
	stop       context.CancelFunc
	asking     sync.WaitGroup
	used       atomic.Bool // a list has been asked for
	hasPolicy  atomic.Bool // an Authorizer has been given this catalog

	mu      sync.Mutex
	shelves map[*exchange.Tenant]*shelf // nil is the key of the shelf that is no tenant's
}

// NewCatalog checks cfg and returns the Catalog of h, the MCP handler without
// middleware. It does not ask h anything yet.
func NewCatalog(h http.Handler, cfg CatalogConfig) (*Catalog, error) {
	f := faults.In("mcpmw: CatalogConfig")
	f.Duration("MaxAge", cfg.MaxAge, time.Millisecond)
	f.Duration("Timeout", cfg.Timeout, time.Millisecond)
	f.NotNegative("MaxTenants", int64(cfg.MaxTenants))
	f.AddIf(cfg.SameInEveryWorkspace && !cfg.ServeLists, "SameInEveryWorkspace", "does nothing without ServeLists; set that too")
	if h == nil || wiring.Unusable(h) {
		f.Include(errors.New("mcpmw: NewCatalog: the handler is nil; pass the MCP handler"))
	}
	c := &Catalog{handler: h, shelves: map[*exchange.Tenant]*shelf{}}
	if cfg.AskAs != nil {
		var err error
		c.caller, err = exchange.NewCaller(exchange.Principal(*cfg.AskAs))
		f.AddIf(err != nil, "AskAs", "%w", err)
	}
	if err := f.Err(); err != nil {
		return nil, err
	}
	cfg.MaxAge, cfg.Timeout = cmp.Or(cfg.MaxAge, time.Minute), cmp.Or(cfg.Timeout, 10*time.Second)
	cfg.MaxTenants = cmp.Or(cfg.MaxTenants, 1000)
	c.cfg = cfg
	c.background, c.stop = context.WithCancel(context.Background())
	return c, nil
}

// Invalidate drops the lists, so that the next request for each asks the handler.
// Call it after a change that the handler does not announce.
func (c *Catalog) Invalidate() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.shelves {
		s.expire()
	}
}

// ProvideAnnotations is middleware that lets an approval gate further in choose tools by
// their annotations. Only a chain that is built by hand needs it.
func (c *Catalog) ProvideAnnotations(next http.Handler) http.Handler {
	wiring.MustBeMade(c != nil && c.shelves != nil, "mcpmw.NewCatalog")
	kindOfTool := func(ctx context.Context, tool string) (exchange.ToolKind, error) {
		kinds, err := c.toolKinds(ctx)
		return kinds[tool], err
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		x.ToolKind = kindOfTool
		next.ServeHTTP(w, r)
	})
}

// Middleware serves lists if [CatalogConfig.ServeLists] is set. It also drops the
// lists before a client hears of a change, so that the client's next list is new.
// Put it directly around the handler, behind the policy and the sessions.
func (c *Catalog) Middleware(next http.Handler) http.Handler {
	wiring.MustBeMade(c != nil && c.shelves != nil, "mcpmw.NewCatalog")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !c.cfg.ServeLists && !c.used.Load() {
			next.ServeHTTP(w, r)
			return
		}
		w, r, x := exchange.Begin(w, r)
		x.ServesLists = x.ServesLists || c.cfg.ServeLists
		m, refusal := exchange.Read(w, r)
		if refusal != nil {
			exchange.Refuse(w, r, c.cfg.Logger, refusal)
		} else if !c.serveList(w, r, x, m) {
			next.ServeHTTP(c.watch(w, c.tenantOf(x)), r)
		}
	})
}

// Shutdown ends the catalog's requests to the handler, and waits for them until
// ctx ends. Afterwards no list can be read afresh.
func (c *Catalog) Shutdown(ctx context.Context) error {
	c.mu.Lock()
	c.stop()
	c.mu.Unlock()
	if !c.used.Load() {
		return nil
	}
	done := make(chan struct{})
	go func() {
		c.asking.Wait()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}
