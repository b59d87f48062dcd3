package exchange

import (
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"time"
)

// Principal has the fields of reqctx.Principal, which documents them. Each
// converts to the other, so pieces can share one value that users only copy.
type Principal struct {
	Issuer   string
	Subject  string
	ClientID string
	Scopes   []string
	Implied  []string
	Roles    []string
	Expiry   time.Time
	Claims   json.RawMessage
}

// ID returns p's identity, or "" if it has none. Quoting keeps the parts
// apart, whatever they hold.
func (p *Principal) ID() string {
	switch {
	case p.Subject != "":
		return "user " + strconv.Quote(p.Issuer) + " " + strconv.Quote(p.Subject)
	case p.ClientID != "":
		return "client " + strconv.Quote(p.Issuer) + " " + strconv.Quote(p.ClientID)
	}
	return ""
}

// HasScope reports whether scope was granted, or is implied by one that was.
func (p *Principal) HasScope(scope string) bool {
	return slices.Contains(p.Scopes, scope) || slices.Contains(p.Implied, scope)
}

// Clone returns a copy that shares no memory with p.
func (p *Principal) Clone() Principal {
	c := *p
	c.Scopes = slices.Clone(p.Scopes)
	c.Implied = slices.Clone(p.Implied)
	c.Roles = slices.Clone(p.Roles)
	c.Claims = slices.Clone(p.Claims)
	return c
}

// A Caller is a principal with its keys worked out once. It is shared between
// requests and never changes.
type Caller struct {
	Principal
	Key   string // the identity, within the request's tenant if it has one
	Owner string // Key and the client: what owns a session

	tenant string
	idAt   int // where the identity starts in Key
}

// ErrNoIdentity is the error for a principal that names nobody.
var ErrNoIdentity = errors.New("the principal has neither a Subject nor a ClientID")

// NewCaller makes a Caller from a copy of p.
func NewCaller(p Principal) (*Caller, error) {
	id := p.ID()
	if id == "" {
		return nil, ErrNoIdentity
	}
	owner := id + " " + strconv.Quote(p.ClientID)
	return &Caller{Principal: p.Clone(), Key: owner[:len(id)], Owner: owner}, nil
}

// in returns c with the keys that it has in a tenant, or outside of any. Whatever
// goes by those keys is thereby kept apart by tenant. c may be nil.
func (c *Caller) in(tenant string) *Caller {
	if c == nil || c.tenant == tenant {
		return c
	}
	moved := *c
	moved.tenant, moved.Owner = tenant, c.Owner[c.idAt:]
	if tenant != "" {
		moved.Owner = "tenant " + tenant + " " + moved.Owner // a tenant's name has no space
	}
	moved.idAt = len(moved.Owner) - len(c.Owner[c.idAt:])
	moved.Key = moved.Owner[:moved.idAt+len(c.Key)-c.idAt]
	return &moved
}

func sameIdentity(a, b *Caller) bool {
	return a == b || a != nil && b != nil && a.Key[a.idAt:] == b.Key[b.idAt:]
}

// Workspace has the fields of reqctx.Workspace, as [Principal] does for its twin.
type Workspace struct {
	Root   string
	ID     string
	Values map[string]string
}
