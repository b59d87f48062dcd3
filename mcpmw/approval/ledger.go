package approval

import (
	"slices"
	"time"

	"github.com/mcpmount/mcpmount/internal/message"
)

// A state is how far an approval has come:
//
//	pending → allowed → used ⇄ needsInput
//	   └─────────┴→ denied ←─────┘
type state string

const (
	pending    state = "pending"
	allowed    state = "allowed"
	denied     state = "denied"
	used       state = "used"
	needsInput state = "needs_input" // the tool has asked its client for input
)

// An entry is one approval. It holds no arguments, and not the link.
type entry struct {
	// ID is random, and goes into the audit log.
	ID string `json:"id"`
	// Salt is random and secret. Together with the call itself it gives the link.
	Salt string `json:"salt"`
	// Call is a digest of all that the approval is for.
	Call    string    `json:"call"`
	State   state     `json:"state"`
	Expires time.Time `json:"expires"`
	// Held is set once a call has been held for the answer.
	Held bool `json:"held,omitzero"`
	// TakenBack is set if the user denied the call while it ran. It then runs no more.
	TakenBack bool `json:"taken_back,omitzero"`
	// Rounds counts the tool's requests for input. InputState and InputKeys are digests
	// of the last one's requestState, and of the names of its inputRequests.
	Rounds     int      `json:"rounds,omitzero"`
	InputState string   `json:"input_state,omitzero"`
	InputKeys  []string `json:"input_keys,omitzero"`
}

// answeredBy reports whether in answers the tool's last request for input, and holds
// nothing else.
func (e *entry) answeredBy(in message.Input) bool {
	if e.State != needsInput || e.InputState != digest("state", in.State) {
		return false
	}
	for key := range in.Responses {
		if !slices.Contains(e.InputKeys, digest("input", key)) {
			return false
		}
	}
	// With neither a state nor a response, the tool would start from the beginning.
	return in.State != "" || len(in.Responses) > 0 || len(e.InputKeys) == 0
}

// A ledger holds the approvals of one user, oldest first.
type ledger struct {
	Entries []entry `json:"entries"`
}

// find returns the first entry that matches, or nil.
func (l *ledger) find(match func(*entry) bool) *entry {
	for i := range l.Entries {
		if match(&l.Entries[i]) {
			return &l.Entries[i]
		}
	}
	return nil
}

func (l *ledger) byID(id string) *entry {
	return l.find(func(e *entry) bool { return e.ID == id })
}

// byCall returns an entry for call that is in the first of the states that any is in.
func (l *ledger) byCall(call string, states ...state) *entry {
	for _, s := range states {
		if e := l.find(func(e *entry) bool { return e.Call == call && e.State == s }); e != nil {
			return e
		}
	}
	return nil
}

// open counts the entries that are held against Config.MaxOpen, and says when the
// first of them expires.
func (l *ledger) open() (n int, first time.Time) {
	for _, e := range l.Entries {
		if e.State == used || e.State == needsInput {
			continue
		}
		if n++; first.IsZero() || e.Expires.Before(first) {
			first = e.Expires
		}
	}
	return n, first
}

// maxUsed is how many used entries are kept, so that a page can say that its call has run.
const maxUsed = 100

// put adds e, in place of any entry with its id.
func (l *ledger) put(e entry) {
	l.Entries = append(slices.DeleteFunc(l.Entries, func(old entry) bool { return old.ID == e.ID }), e)
	if open, _ := l.open(); len(l.Entries)-open > maxUsed {
		oldest := slices.IndexFunc(l.Entries, func(e entry) bool { return e.State == used || e.State == needsInput })
		l.Entries = slices.Delete(l.Entries, oldest, oldest+1)
	}
}

func (l *ledger) dropExpired() {
	now := time.Now()
	l.Entries = slices.DeleteFunc(l.Entries, func(e entry) bool { return !e.Expires.After(now) })
}

// A decision is what a user can say on the page.
type decision string

const (
	allow decision = "allow"
	deny  decision = "deny"
	reset decision = "reset" // forgets a denial, so that the call may be asked about again
)

// apply changes e as the user has decided, and reports false if it is too late for that.
func (e *entry) apply(d decision, ttl time.Duration) bool {
	switch {
	case d == allow && e.State == pending:
		e.State, e.Expires = allowed, time.Now().Add(ttl)
	case d == deny && (e.State == pending || e.State == allowed || e.State == needsInput):
		e.State, e.Expires = denied, time.Now().Add(ttl)
	case d == deny && e.State == used && !e.TakenBack:
		e.TakenBack = true
	case d == reset && e.State == denied:
		e.Expires = time.Now()
	default:
		return false
	}
	return true
}
