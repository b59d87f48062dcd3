package authserver

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash/crc32"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/reqctx"
)

const maxVerified = 10_000

// Verify returns the caller that an access token for [Config.Resource] stands
// for, which makes a Server an [oauth.Verifier]. A token that is not good, or
// whose grant is revoked, is an [oauth.ErrInvalidToken]. Any other error is the store's.
// With [Config.Tenants], the token must be for the tenant in ctx.
//
// It checks a token's signature once, and asks the store about its grant once
// in each [Config.RevocationDelay]. Calls for one grant share that look-up, and
// give it up after [Config.StoreTimeout].
func (s *Server) Verify(ctx context.Context, token string) (reqctx.Principal, error) {
	if !s.made() {
		return reqctx.Principal{}, errNotMade
	}
	resource, err := s.mainResource(ctx)
	if err != nil {
		return reqctx.Principal{}, err
	}
	return verifier{s, resource}.Verify(ctx, token)
}

// VerifierFor is [Server.Verify] for one of [Config.OtherResources].
func (s *Server) VerifierFor(resource string) (oauth.Verifier, error) {
	if !s.made() {
		return nil, errNotMade
	}
	known, ok := s.resource(resource)
	if !ok {
		return nil, fmt.Errorf("authserver: %q is not a resource of this server; add it to Config.OtherResources", resource)
	}
	return verifier{s, known}, nil
}

type verifier struct {
	server   *Server
	resource string
}

func (v verifier) Verify(ctx context.Context, token string) (reqctx.Principal, error) {
	t, err := v.server.verifyForAnyResource(ctx, token)
	if err != nil {
		return reqctx.Principal{}, err
	}
	if t.resource != v.resource {
		return reqctx.Principal{}, fmt.Errorf("%w: it is for %s", oauth.ErrInvalidToken, t.resource)
	}
	p := t.principal
	names, n := slices.Concat(p.Scopes, p.Roles), len(p.Scopes)
	p.Scopes, p.Roles, p.Claims = names[:n:n], names[n:], slices.Clone(p.Claims)
	return p, nil
}

// verifyForAnyResource returns a token that is good for some resource.
func (s *Server) verifyForAnyResource(ctx context.Context, token string) (*verifiedToken, error) {
	var buffer [1024]byte // keeps the copy of a usual token off the heap
	sum := sha256.Sum256(append(buffer[:0], token...))
	now := time.Now()
	known := s.verified.get(sum)
	if known != nil && now.Before(known.until) && known.revocations.Load() == known.revocationsSeen {
		return known, nil
	}

	t := new(verifiedToken)
	var err error
	if known != nil && now.Before(known.principal.Expiry) {
		t.accessToken = known.accessToken
	} else if t.accessToken, err = s.parseAccessToken(token); err != nil {
		return nil, fmt.Errorf("%w: %w", oauth.ErrInvalidToken, err)
	}
	// The counter is read before the store, so that a revocation in between is noticed next time.
	t.revocations = s.verified.counter(t.family)
	t.revocationsSeen = t.revocations.Load()
	if t.isMachine() {
		t.until = t.principal.Expiry
		s.verified.put(sum, t)
		return t, nil
	}
	grant, err := s.lookUpGrant(ctx, t)
	if err == nil && !grant.started.Add(s.cfg.RevocationDelay).After(now) {
		grant, err = s.lookUpGrant(ctx, t) // this request joined a look-up that is too old to trust
	}
	if err != nil {
		return nil, fmt.Errorf("authserver: looking up a token's grant: %w", err)
	}
	if !grant.found {
		return nil, fmt.Errorf("%w: its grant has ended", oauth.ErrInvalidToken)
	}
	t.until = grant.started.Add(min(s.cfg.RevocationDelay, t.principal.Expiry.Sub(grant.started)))
	s.verified.put(sum, t)
	return t, nil
}

// A grantLookup says whether a grant was in the store when a look-up started.
type grantLookup struct {
	found   bool
	started time.Time
}

// lookUpGrant asks the store once for all the requests that wait for t's grant.
// A request that has seen a later revocation does not join an earlier look-up.
func (s *Server) lookUpGrant(ctx context.Context, t *verifiedToken) (grantLookup, error) {
	id := t.family
	return s.grantLookups.do(ctx, id+" "+strconv.FormatUint(t.revocationsSeen, 10), func(ctx context.Context) (grantLookup, error) {
		started := time.Now()
		_, err := s.families.get(ctx, id)
		if errors.Is(err, ErrNotFound) {
			return grantLookup{false, started}, nil
		}
		return grantLookup{true, started}, err
	})
}

// A verifiedToken is a cached result, and never changes. It is trusted until the
// time in until, or until this process counts a revocation that may be its family's.
type verifiedToken struct {
	accessToken
	until           time.Time
	revocations     *atomic.Uint64
	revocationsSeen uint64
}

type verifiedTokens struct {
	mu     sync.RWMutex
	tokens map[[sha256.Size]byte]*verifiedToken

	// Revocations are counted by a hash of the family. That needs no index from
	// families to tokens, and sends only a few other tokens back to the store.
	revocations [256]atomic.Uint64
}

func (v *verifiedTokens) get(sum [sha256.Size]byte) *verifiedToken {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.tokens[sum]
}

func (v *verifiedTokens) put(sum [sha256.Size]byte, t *verifiedToken) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.tokens == nil {
		v.tokens = make(map[[sha256.Size]byte]*verifiedToken)
	}
	if v.tokens[sum] == nil {
		makeRoom(v.tokens, maxVerified)
	}
	v.tokens[sum] = t
}

func (v *verifiedTokens) counter(family string) *atomic.Uint64 {
	return &v.revocations[byte(crc32.ChecksumIEEE([]byte(family)))]
}

// recheck makes the next use of any of a family's tokens ask the store again.
func (v *verifiedTokens) recheck(family string) { v.counter(family).Add(1) }
