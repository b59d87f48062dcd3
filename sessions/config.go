package sessions

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/netip"
	"time"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

const (
	defaultMax = 100_000
	// fewSessions is how many sessions a principal may take from [Config.Reserved].
	fewSessions = 3
)

// Config configures a [Manager]. The zero value is ready to use.
type Config struct {
	// IdleTimeout ends a session that has had no request, stream or running call
	// for this long. The default is 30 minutes.
	IdleTimeout time.Duration

	// Max caps the sessions of all signed-in callers. At the cap a caller's own
	// longest-idle session makes room. If they have none, the answer is 503: nobody
	// else's session is taken. The default is 100,000.
	Max int
	// Reserved is how much of Max is kept for principals who have fewer than three
	// sessions on this replica, so that a few who leave many open cannot lock the
	// rest out. The default is 60,000, or none if Max is set.
	Reserved int
	// MaxPerPrincipal caps one identity's sessions, over all of its clients. At
	// the cap its own longest-idle session makes room; if none is idle, the
	// answer is 429. The default is 100.
	MaxPerPrincipal int
	// MaxPerTenant caps the sessions of one tenant's signed-in callers on this replica,
	// since a tenant's own issuer can make any number of them. At the cap a caller's own
	// longest-idle session makes room, or else the answer is 429. Reserved keeps the same
	// share of it as of Max. The default is half of Max.
	MaxPerTenant int
	// MaxAnonymous is Max for anonymous callers, who have a pool of their own so
	// that they cannot lock anyone else out. The default is Max if that is set,
	// and otherwise 10,000.
	MaxAnonymous int
	// MaxPerAddress is MaxPerPrincipal for the anonymous callers at one IPv4
	// address or in one IPv6 /64. The default is MaxPerPrincipal.
	MaxPerAddress int
	// MaxStreams caps the GET streams that one principal or address has open on
	// this replica. The default is twice the caller's cap on sessions.
	MaxStreams int
	// MaxInitializeBytes caps an initialize request, URL and headers included,
	// since a handler keeps it for as long as the session. The default is 64 KiB.
	MaxInitializeBytes int64
	// MaxSubscriptions caps the resources that one session has subscribed to with
	// resources/subscribe. Unsubscribing makes room. The default is 1,000.
	MaxSubscriptions int
	// MaxSubscriptionBytes caps the total length of those subscriptions' URIs and
	// request ids, which a handler keeps. The default is 128 KiB.
	MaxSubscriptionBytes int64

	// InsecureForwardSessionless passes on a GET, a DELETE, a cancellation or a
	// client's response that names no session. Set it only for a handler that knows
	// whose stream or call each refers to: mcp-go takes them all for one caller's.
	InsecureForwardSessionless bool

	// ClientAddr returns an anonymous caller's address. The default is the
	// connection's: forwarding headers are never believed, so an app behind a
	// proxy must set this. Callers with no valid address count as one.
	ClientAddr func(*http.Request) netip.Addr

	// OnStart is called once for each session, with the context of its
	// initialize request and before the client learns of it.
	OnStart func(context.Context, Session)
	// OnEnd is called once for each session that OnStart was called for, on a
	// goroutine that [Manager.Shutdown] waits for. Both run concurrently.
	OnEnd func(context.Context, Session, Reason)
	// HookTimeout is the deadline in the context of OnStart and of OnEnd, which
	// should return when that ends. The default is 30 seconds.
	HookTimeout time.Duration

	// Store makes the caps hold across replicas. The default is this process's
	// memory.
	Store Store
	// StoreTimeout is the deadline of each call to Store. The default is 500 ms.
	StoreTimeout time.Duration
	// Lease is how long the sessions of a replica that has died go on counting
	// in Store. A replica reports there 15 times in each Lease. The default is
	// 15 seconds, and the least is 1 second.
	Lease time.Duration
	// RequireStore refuses new sessions with 503 while Store fails. By default each
	// replica then applies the caps to its own. Open sessions go on either way.
	RequireStore bool

	// Logger is told of refusals and outages. The default is the endpoint's, or
	// [slog.Default].
	Logger *slog.Logger
}

// check reports all of c's faults.
func (c *Config) check() error {
	f := faults.In("sessions: Config")
	f.Duration("IdleTimeout", c.IdleTimeout, time.Millisecond)
	f.NotNegative("Max", int64(c.Max))
	f.NotNegative("Reserved", int64(c.Reserved))
	f.AddIf(c.Reserved > 0 && c.Reserved >= cmp.Or(c.Max, defaultMax), "Reserved", "it is all of Max or more; make it smaller, or raise Max")
	f.NotNegative("MaxPerPrincipal", int64(c.MaxPerPrincipal))
	f.NotNegative("MaxPerTenant", int64(c.MaxPerTenant))
	f.NotNegative("MaxAnonymous", int64(c.MaxAnonymous))
	f.NotNegative("MaxPerAddress", int64(c.MaxPerAddress))
	f.NotNegative("MaxStreams", int64(c.MaxStreams))
	f.NotNegative("MaxInitializeBytes", c.MaxInitializeBytes)
	f.NotNegative("MaxSubscriptions", int64(c.MaxSubscriptions))
	f.NotNegative("MaxSubscriptionBytes", c.MaxSubscriptionBytes)
	f.Duration("HookTimeout", c.HookTimeout, time.Millisecond)
	f.Duration("StoreTimeout", c.StoreTimeout, time.Millisecond)
	f.Duration("Lease", c.Lease, time.Second)
	f.AddIf(wiring.Unusable(c.Store), "Store", "it is a nil pointer or a zero value; get it from redisstore.New, or leave it unset")
	f.AddIf(c.RequireStore && c.Store == nil, "RequireStore", "there is no Store; set one, or leave this false")
	return f.Err()
}

func (c *Config) fillDefaults() {
	c.IdleTimeout = cmp.Or(c.IdleTimeout, 30*time.Minute)
	c.MaxAnonymous = cmp.Or(c.MaxAnonymous, c.Max, 10_000)
	if c.Max == 0 {
		c.Max, c.Reserved = defaultMax, cmp.Or(c.Reserved, 20_000*fewSessions)
	}
	c.MaxPerPrincipal = cmp.Or(c.MaxPerPrincipal, 100)
	c.MaxPerTenant = cmp.Or(c.MaxPerTenant, (c.Max+1)/2)
	c.MaxPerAddress = cmp.Or(c.MaxPerAddress, c.MaxPerPrincipal)
	c.MaxInitializeBytes = cmp.Or(c.MaxInitializeBytes, 64<<10)
	c.MaxSubscriptions = cmp.Or(c.MaxSubscriptions, 1000)
	c.MaxSubscriptionBytes = cmp.Or(c.MaxSubscriptionBytes, 128<<10)
	c.HookTimeout = cmp.Or(c.HookTimeout, 30*time.Second)
	c.Lease = cmp.Or(c.Lease, 15*time.Second)
	if c.ClientAddr == nil {
		c.ClientAddr = address.Remote
	}
}

// caps returns the caps on the sessions of h's pool and of h itself, for an h that
// has so many sessions already.
func (c *Config) caps(h holder, has int) (pool, own int) {
	switch {
	case h.anonymous():
		return c.MaxAnonymous, c.MaxPerAddress
	case has >= fewSessions:
		return c.Max - c.Reserved, c.MaxPerPrincipal
	}
	return c.Max, c.MaxPerPrincipal
}
