package lookup

import (
	"context"
	"fmt"
	"net/netip"
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/internal/address"
)

// Limits holds a configuration's LookupTimeout and MaxWaiting.
type Limits struct {
	Package    string // the one that has the settings, as errors name it
	Timeout    time.Duration
	MaxWaiting int
}

// A WaitList bounds the requests that wait for one thing. An address gets a
// place only while it holds fewer than are free, so it leaves half to the others.
type WaitList struct {
	owner, waitingFor string // as errors name them: "oauth" and "the Verifier"

	mu   sync.Mutex
	free int
	held map[netip.Addr]int
}

// NewWaitList returns a list with limits.MaxWaiting places.
func NewWaitList(waitingFor string, limits Limits) *WaitList {
	return &WaitList{owner: limits.Package, waitingFor: waitingFor, free: limits.MaxWaiting}
}

// Enter takes a place for a request from an address, or says why there is none.
func (l *WaitList) Enter(from netip.Addr) error {
	from = address.Group(from, address.Site)
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.held[from] >= l.free {
		return fmt.Errorf("%s: too many requests are waiting for %s, %d of them from this address; "+
			"the limit is MaxWaiting, and behind a proxy set ClientAddr", l.owner, l.waitingFor, l.held[from])
	}
	if l.held == nil {
		l.held = map[netip.Addr]int{}
	}
	l.free--
	l.held[from]++
	return nil
}

// Leave gives a place back.
func (l *WaitList) Leave(from netip.Addr) {
	from = address.Group(from, address.Site)
	l.mu.Lock()
	defer l.mu.Unlock()
	l.free++
	if l.held[from]--; l.held[from] == 0 {
		delete(l.held, from)
	}
}

type addressKey struct{}

// WithAddress returns ctx with the address that a look-up under it counts against, for
// a function that is not given the request.
func WithAddress(ctx context.Context, from netip.Addr) context.Context {
	return context.WithValue(ctx, addressKey{}, from)
}

// AddressIn returns the address from [WithAddress], or the zero Addr.
func AddressIn(ctx context.Context) netip.Addr {
	from, _ := ctx.Value(addressKey{}).(netip.Addr)
	return from
}
