package sessions

import (
	"container/list"
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
)

// A table holds the sessions that live in this process.
type table struct {
	cfg *Config
	// cleanUp is called for each session that ends, with the lock held.
	cleanUp func(s *session, why Reason, hasCalls bool)

	mu       sync.Mutex
	closed   bool
	sessions map[Digest]*session
	byHolder map[holder]*list.List // each holder's sessions, the least recently used first
	pools    map[bool]int          // the number of anonymous (true) and signed-in (false) sessions
	byTenant map[string]int        // the number of signed-in sessions
	streams  map[holder]int
	changed  map[Digest]struct{} // the sessions that changed since the Store was last told
}

func (t *table) init(cfg *Config, cleanUp func(*session, Reason, bool)) {
	*t = table{
		cfg: cfg, cleanUp: cleanUp, sessions: map[Digest]*session{}, byHolder: map[holder]*list.List{},
		pools: map[bool]int{}, byTenant: map[string]int{}, streams: map[holder]int{}, changed: map[Digest]struct{}{},
	}
}

func (t *table) count() int {
	t.mu.Lock()
	defer t.mu.Unlock()
	return len(t.sessions)
}

// A claim asks that a session count against a caller: a new session, or an
// anonymous one whose caller has signed in.
type claim struct {
	session *session
	caller  *exchange.Caller
	holder  holder
	signIn  bool
}

// grant carries out c, within this process's caps unless the Store has
// admitted it already.
func (t *table) grant(c claim, admitted bool) *exchange.Refusal {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := c.session
	switch present := t.sessions[s.key]; {
	case c.signIn && present != s:
		return unknownSession
	case !c.signIn && present != nil:
		return duplicateID
	case t.closed:
		return shuttingDown
	}
	if !s.local {
		victim, refusal := t.findRoom(c.holder, s.tenant(), admitted)
		if refusal != nil {
			if admitted {
				t.markChanged(s) // so that the Store takes it back
			}
			return refusal
		}
		if victim != nil {
			t.remove(victim, ReasonEvicted)
		}
	}
	if c.signIn {
		t.removeFromHolder(s)
		for v := range s.cancellable {
			v.cancelWith(signedIn)
		}
	}
	t.sessions[s.key] = s
	s.caller, s.holder, s.idleSince = c.caller, c.holder, time.Now()
	t.addToHolder(s)
	if !admitted {
		t.markChanged(s)
	}
	return nil
}

// findRoom returns the session, if any, that must be evicted for h to have another
// in a tenant, which may be "". If the Store has admitted it, only the tenant's cap is left.
func (t *table) findRoom(h holder, tenant string, admitted bool) (victim *session, _ *exchange.Refusal) {
	has := t.heldBy(h)
	maxInPool, maxOwn := t.cfg.caps(h, has)
	// Reserved has the same share of a tenant's cap as of the pool.
	fitsTenant := tenant == "" || h.anonymous() || float64(t.byTenant[tenant]) < float64(t.cfg.MaxPerTenant)*float64(maxInPool)/float64(t.cfg.Max)
	if fitsTenant && (admitted || has < maxOwn && t.pools[h.anonymous()] < maxInPool) {
		return nil, nil
	}
	if victim := t.longestIdle(h); victim != nil {
		return victim, nil
	}
	if !fitsTenant {
		return nil, tenantFull
	}
	if has >= maxOwn {
		return nil, holderFull(maxOwn)
	}
	return nil, poolFull(h)
}

// longestIdle returns the session of h's that has been idle for longest, or nil.
func (t *table) longestIdle(h holder) *session {
	if own := t.byHolder[h]; own != nil {
		for e := own.Front(); e != nil; e = e.Next() {
			if s, _ := e.Value.(*session); s.busy == 0 {
				return s
			}
		}
	}
	return nil
}

// countInTenant adds n to the count of s's tenant, if s has one and is signed in.
func (t *table) countInTenant(s *session, n int) {
	if name := s.tenant(); name != "" && !s.holder.anonymous() {
		if t.byTenant[name] += n; t.byTenant[name] == 0 {
			delete(t.byTenant, name)
		}
	}
}

// heldBy returns how many sessions h has in this process.
func (t *table) heldBy(h holder) int {
	if own := t.byHolder[h]; own != nil {
		return own.Len()
	}
	return 0
}

// checkRoom returns the refusal that a new session of h's would get now.
func (t *table) checkRoom(h holder, tenant string) *exchange.Refusal {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.closed {
		return shuttingDown
	}
	if t.cfg.Store != nil {
		return nil // an idle session on another replica may make room
	}
	_, refusal := t.findRoom(h, tenant, false)
	return refusal
}

// addToHolder makes s count against its holder, and starts its idle timer.
func (t *table) addToHolder(s *session) {
	if s.local {
		return
	}
	if t.byHolder[s.holder] == nil {
		t.byHolder[s.holder] = list.New()
	}
	s.place = t.byHolder[s.holder].PushBack(s)
	t.pools[s.holder.anonymous()]++
	t.countInTenant(s, 1)
	s.timer = time.AfterFunc(t.cfg.IdleTimeout, func() { t.expire(s) })
}

// removeFromHolder undoes addToHolder.
func (t *table) removeFromHolder(s *session) {
	if s.local {
		return
	}
	own := t.byHolder[s.holder]
	if own.Remove(s.place); own.Len() == 0 {
		delete(t.byHolder, s.holder)
	}
	t.pools[s.holder.anonymous()]--
	t.countInTenant(s, -1)
	s.timer.Stop()
}

// expire ends s if it has been idle for long enough, and else sets the timer
// again. That spares every request a change to the timer.
func (t *table) expire(s *session) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch left := t.cfg.IdleTimeout - time.Since(s.idleSince); {
	case t.sessions[s.key] != s:
	case s.busy > 0:
		s.timer.Reset(t.cfg.IdleTimeout)
	case left > 0:
		s.timer.Reset(left)
	default:
		t.remove(s, ReasonExpired)
	}
}

// end ends s, unless it has ended already.
func (t *table) end(s *session, why Reason) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.sessions[s.key] == s {
		t.remove(s, why)
	}
}

func (t *table) close() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.closed = true
	for _, s := range t.sessions {
		t.remove(s, ReasonShutdown)
	}
}

func (t *table) remove(s *session, why Reason) {
	delete(t.sessions, s.key)
	t.removeFromHolder(s)
	if s.reported {
		t.markChanged(s)
	} else {
		delete(t.changed, s.key) // or the map would grow during an outage
	}
	calls := s.busy
	for v := range s.cancellable {
		if v.stream {
			calls--
			v.cancelWith(unknownSession)
		}
	}
	t.cleanUp(s, why, calls > 0)
}

// markChanged notes that the Store's record of s is out of date.
func (t *table) markChanged(s *session) {
	if t.cfg.Store != nil && !s.local {
		t.changed[s.key] = struct{}{}
	}
}

// enter counts v as a request in the session with this key, if the session is the
// caller's or anonymous. It reports whether the session is anonymous.
func (t *table) enter(key Digest, v *visit, caller *exchange.Caller, local bool) (anonymous bool, _ *exchange.Refusal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	s := t.sessions[key]
	switch {
	case s == nil:
		return false, unknownSession
	case s.local != local || s.tenant() != v.x.TenantName() || s.caller != nil && (caller == nil || caller.Owner != s.caller.Owner):
		return false, foreignSession
	}
	v.session = s
	if s.busy++; s.busy == 1 {
		t.markChanged(s)
	}
	if v.cancel != nil && (caller == nil || s.caller != nil) {
		if s.cancellable == nil {
			s.cancellable = make(map[*visit]struct{})
		}
		s.cancellable[v] = struct{}{}
	}
	return s.caller == nil, nil
}

// leave undoes enter.
func (t *table) leave(v *visit) {
	now := time.Now()
	t.mu.Lock()
	defer t.mu.Unlock()
	s := v.session
	delete(s.cancellable, v)
	if s.busy--; s.busy == 0 && !s.local && t.sessions[s.key] == s {
		s.idleSince = now
		t.byHolder[s.holder].MoveToBack(s.place)
		t.markChanged(s)
	}
}

// isAnonymous reports whether s is still open and anonymous.
func (t *table) isAnonymous(s *session) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.sessions[s.key] == s && s.caller == nil
}

// openStream counts a stream against h.
func (t *table) openStream(h holder) *exchange.Refusal {
	t.mu.Lock()
	defer t.mu.Unlock()
	open, most := t.streams[h], t.cfg.MaxStreams
	if _, maxOwn := t.cfg.caps(h, 0); most > 0 && open >= most || most == 0 && open/2 >= maxOwn {
		return tooManyStreams(open)
	}
	t.streams[h]++
	return nil
}

func (t *table) closeStream(h holder) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.streams[h]--; t.streams[h] == 0 {
		delete(t.streams, h)
	}
}
