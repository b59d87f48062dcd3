package sessions

import (
	"cmp"
	"container/list"
	"crypto/sha256"
	"log/slog"
	"net/http"
	"net/netip"
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/reqctx"
)

// A Session describes a session to the hooks of [Config].
type Session struct {
	// ID is the Mcp-Session-Id, as the handler knows it. Treat it as a secret.
	ID string
	// Principal is the owner, as they were when the session became theirs. It is
	// the zero Principal while the session is anonymous.
	Principal reqctx.Principal
	// Tenant is the name of the tenant that it was opened for, or empty.
	Tenant string
	// Started is when it was opened.
	Started time.Time
}

// LogValue implements [slog.LogValuer], and leaves the ID out.
func (s Session) LogValue() slog.Value {
	owner := cmp.Or(s.Principal.ID(), "anonymous")
	attrs := []slog.Attr{slog.String("owner", owner), slog.Time("started", s.Started)}
	if s.Tenant != "" {
		attrs = append(attrs, slog.String("tenant", s.Tenant))
	}
	return slog.GroupValue(attrs...)
}

// A Reason says why a session ended.
type Reason string

// The reasons for which a session ends.
const (
	ReasonDeleted  Reason = "deleted"  // its client ended it
	ReasonExpired  Reason = "expired"  // it was idle for Config.IdleTimeout
	ReasonEvicted  Reason = "evicted"  // it made room for a newer one of the same caller
	ReasonLost     Reason = "lost"     // the handler no longer knew it
	ReasonShutdown Reason = "shutdown" // the Manager was shut down
)

// A session is an entry of the [table].
type session struct {
	id      string
	key     Digest
	started time.Time
	local   bool // set for an in-process client's session, which has no cap or timeout
	origin  *origin
	// opened is closed once the handler has finished with the initialize request.
	// Only then can a DELETE be sure to find all that the request made.
	opened chan struct{}
	// signingIn lets one principal at a time try to take an anonymous session.
	signingIn     sync.Mutex
	subscriptions subscriptions

	// The table's lock guards the rest.
	caller      *exchange.Caller // nil while anonymous
	holder      holder
	place       *list.Element // its element in the holder's list
	busy        int           // how many requests, streams and running calls it has
	idleSince   time.Time
	timer       *time.Timer
	cancellable map[*visit]struct{}
	reported    bool // set once it has been sent to the Store
}

func (s *session) tenant() string {
	if t := s.origin.tenant; t != nil {
		return t.Name
	}
	return ""
}

func (s *session) describe(caller *exchange.Caller) Session {
	d := Session{ID: s.id, Tenant: s.tenant(), Started: s.started}
	if caller != nil {
		d.Principal = reqctx.Principal(caller.Clone())
	}
	return d
}

// A holder is whom a session counts against: an identity, or else an address.
type holder struct {
	identity string
	address  netip.Addr
}

func (h holder) anonymous() bool { return h.identity == "" }

func (h holder) digest() Digest {
	if h.anonymous() {
		return digest("address " + h.address.String())
	}
	return digest(h.identity)
}

func (m *Manager) holderOf(r *http.Request, caller *exchange.Caller) holder {
	if caller != nil {
		return holder{identity: caller.Key}
	}
	return holder{address: address.Group(m.cfg.ClientAddr(r), address.Subnet)}
}

func digest(text string) Digest {
	sum := sha256.Sum256([]byte(text))
	return Digest(sum[:len(Digest{})])
}
