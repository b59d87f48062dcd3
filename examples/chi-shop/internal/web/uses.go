package web

import (
	"sync"
	"time"

	"github.com/mcpmount/mcpmount/oauth/authserver"
)

// maxUses is how many clients' last uses are remembered. When it is reached, all are forgotten.
const maxUses = 10_000

// uses holds when each user's clients last called this process.
type uses struct {
	mu   sync.Mutex
	when map[userClient]time.Time
}

type userClient struct{ user, clientID string }

// NoteUse records that a user's client has just called, for their list of clients.
func (s *Site) NoteUse(user, clientID string) {
	u := &s.uses
	u.mu.Lock()
	defer u.mu.Unlock()
	if u.when == nil || len(u.when) >= maxUses {
		u.when = make(map[userClient]time.Time)
	}
	u.when[userClient{user, clientID}] = time.Now()
}

// last returns a client's last call, or when it last got a token if no later call is known.
func (u *uses) last(user string, grant authserver.Grant) time.Time {
	u.mu.Lock()
	defer u.mu.Unlock()
	if called := u.when[userClient{user, grant.ClientID}]; called.After(grant.Refreshed) {
		return called
	}
	return grant.Refreshed
}
