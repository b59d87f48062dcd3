package mcpmw

import (
	"context"
	"net/http"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
)

// A shelf holds the lists of one tenant, or those of no tenant. Catalog.mu guards it.
type shelf struct {
	tenant  *exchange.Tenant
	handler http.Handler // the catalog's, as this tenant sees it
	lists   map[listKey]*keptList
	used    time.Time

	// listening is nil if no stream is open or opening, and closed once it is no longer opening.
	listening chan struct{}
	// open is the context of that stream, which ends when the shelf is dropped.
	open  context.Context
	close context.CancelFunc
}

// tenantOf returns the key of the shelf for x's request. A tenant that the app has
// changed is another pointer, so its lists are read afresh.
func (c *Catalog) tenantOf(x *exchange.Exchange) *exchange.Tenant {
	if c.cfg.SameInEveryTenant {
		return nil
	}
	return x.Tenant()
}

// shelfOf returns a tenant's shelf, which may be new. It needs c.mu.
func (c *Catalog) shelfOf(tenant *exchange.Tenant) *shelf {
	s := c.shelves[tenant]
	if s == nil {
		s = &shelf{tenant: tenant, handler: exchange.InTenant(tenant, c.handler), lists: map[listKey]*keptList{}}
		s.open, s.close = context.WithCancel(c.background)
		if tenant != nil && c.background.Err() == nil {
			c.makeRoom()
			c.used.Store(true)
			c.asking.Go(func() { c.dropWhenIdle(s) })
		}
		c.shelves[tenant] = s
	}
	if tenant != nil {
		s.used = time.Now()
	}
	return s
}

// makeRoom drops the shelf of a random sample that has been unused for longest, if
// there are too many.
func (c *Catalog) makeRoom() {
	const sample = 16
	if len(c.shelves) < c.cfg.MaxTenants {
		return
	}
	var victim *shelf
	seen := 0
	for _, s := range c.shelves {
		if victim == nil || s.used.Before(victim.used) {
			victim = s
		}
		if seen++; seen == sample {
			break
		}
	}
	c.drop(victim)
}

// dropWhenIdle sees to it that a tenant who makes no requests holds nothing.
func (c *Catalog) dropWhenIdle(s *shelf) {
	for wait := c.cfg.MaxAge; ; {
		select {
		case <-s.open.Done():
			return
		case <-time.After(wait):
		}
		c.mu.Lock()
		if wait = c.cfg.MaxAge - time.Since(s.used); wait <= 0 && s.open.Err() == nil {
			c.drop(s)
		}
		c.mu.Unlock()
	}
}

// drop ends s's stream. Its readings go on, since requests may be waiting for them.
func (c *Catalog) drop(s *shelf) {
	s.close()
	delete(c.shelves, s.tenant)
}

// expire makes the next request for each of a tenant's lists ask the handler.
func (c *Catalog) expire(tenant *exchange.Tenant) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.shelves[tenant]; s != nil {
		s.expire()
	}
}

func (s *shelf) expire() {
	for _, l := range s.lists {
		l.expires = time.Time{}
	}
}
