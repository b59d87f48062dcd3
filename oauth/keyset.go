package oauth

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/mcpmount/mcpmount/internal/jwk"
	"github.com/mcpmount/mcpmount/internal/lookup"
	"github.com/mcpmount/mcpmount/internal/message"
)

const (
	defaultKeyMaxAge = 10 * time.Minute
	// keyCoolDown is the least time between the fetches that tokens with an
	// unknown key can cause.
	keyCoolDown = 30 * time.Second
	// retryDelay is the least time from a failed request for an issuer's keys or
	// metadata to the next.
	retryDelay = 5 * time.Second
	// maxKeyOutage is how long the last good keys serve while fetches fail.
	maxKeyOutage = 24 * time.Hour
)

// A keySet follows the keys that an issuer publishes. Requests drive it, so an
// idle server fetches nothing, and a busy one never waits: it fetches ahead.
type keySet struct {
	source *issuerEndpoint
	maxAge time.Duration
	log    *slog.Logger
	state  atomic.Pointer[keyState]

	downloads *lookup.Group[struct{}, []byte] // gives a fetch its deadline
	waiting   *lookup.WaitList

	mu                  sync.Mutex
	fetching            chan struct{} // closed when the fetch that is under way ends
	lastUnknownKeyFetch time.Time     // when an unknown key last caused a fetch
}

// A keyState is the result of the last fetch. It never changes.
type keyState struct {
	keys    []jwk.Key
	version digest
	skipped error // why a key of the set cannot be used
	err     error // why the last fetch failed

	fetchedAt time.Time // when the fetch of these keys began
	refreshAt time.Time // when to fetch again
	staleAt   time.Time // when requests start to wait for that fetch
	expiresAt time.Time // when keys stop serving, even through an outage
}

func newKeySet(source *issuerEndpoint, maxAge time.Duration, log *slog.Logger) *keySet {
	ks := &keySet{source: source, maxAge: maxAge, log: log}
	name := "the key set of " + source.issuer
	ks.downloads, ks.waiting = newDownloads[[]byte](source.client, name), lookup.NewWaitList(name, source.client.limits)
	ks.state.Store(new(keyState))
	return ks
}

// usableState returns the state if it can be used without waiting, or else nil.
func (ks *keySet) usableState(now time.Time) *keyState {
	s := ks.state.Load()
	if !now.Before(s.refreshAt) {
		ks.fetch(s, false)
	}
	if now.Before(s.staleAt) && now.Before(s.expiresAt) {
		return s
	}
	return nil
}

// verify checks t's signature, and returns the version of the keys that it used.
func (ks *keySet) verify(ctx context.Context, t *signedToken, from netip.Addr) (digest, error) {
	var signatureErr error
	arrived := time.Now()
	s := ks.usableState(arrived)
	if s != nil {
		if signatureErr = ks.checkSignature(s, t); signatureErr == nil {
			return s.version, nil
		}
		ks.fetch(s, true) // the issuer may have a new key
	}
	latest, err := ks.waitForFetch(ctx, from)
	if err != nil {
		return digest{}, err
	}
	if latest.err != nil && !time.Now().Before(latest.expiresAt) {
		return digest{}, latest.err
	}
	if latest != s {
		signatureErr = ks.checkSignature(latest, t)
	}
	// A 401 makes a client sign in again, so it is only for a token that a newer key set could not save.
	fetchedSinceArrival := latest != s && !latest.fetchedAt.Before(arrived)
	switch wrongUnderItsKey := errors.Is(signatureErr, errSignature) && t.keyID != ""; {
	case signatureErr == nil || wrongUnderItsKey:
		return latest.version, signatureErr
	case latest.err != nil:
		return digest{}, latest.err // the key may be in the set that could not be fetched
	case !fetchedSinceArrival && !issuedBefore(t, latest.fetchedAt):
		return digest{}, ks.postponed(t)
	case latest.skipped != nil:
		return digest{}, fmt.Errorf("%w; one of its keys was skipped: %w", signatureErr, latest.skipped)
	}
	return digest{}, signatureErr
}

func (ks *keySet) checkSignature(s *keyState, t *signedToken) error {
	if ks.source.client.maxKeys > 0 { // the issuer is a customer's
		return checkSignature(jwk.Few(s.keys, t.keyID, t.algorithm), t)
	}
	return checkSignature(s.keys, t)
}

// issuedBefore reports whether t says that it is older than a moment, by more
// than clocks differ. A false iat changes only the status of t's own refusal.
func issuedBefore(t *signedToken, moment time.Time) bool {
	issued, _ := t.claims.GetIssuedAt()
	return issued != nil && issued.Add(clockSkew).Before(moment)
}

// postponed returns the error for a token whose key may be newer than the last fetch.
func (ks *keySet) postponed(t *signedToken) error {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	return &postponedError{
		cause: fmt.Sprintf("no known key of %s verifies a token with the key id %q, and such tokens cause one fetch in %v",
			ks.source.issuer, message.Clip(t.keyID), keyCoolDown),
		retryAfter: time.Until(ks.lastUnknownKeyFetch.Add(keyCoolDown)),
	}
}

// waitForFetch waits for the fetch that is under way, if there is one.
func (ks *keySet) waitForFetch(ctx context.Context, from netip.Addr) (*keyState, error) {
	ks.mu.Lock()
	done := ks.fetching
	ks.mu.Unlock()
	if done != nil {
		if err := ks.waiting.Enter(from); err != nil {
			return nil, err
		}
		defer ks.waiting.Leave(from)
		select {
		case <-done:
		case <-ctx.Done():
			return nil, fmt.Errorf("waiting for the issuer's keys: %w", ctx.Err())
		}
	}
	return ks.state.Load(), nil
}

// fetch starts a fetch to replace s, unless one is running, s has been replaced, or it is too soon.
func (ks *keySet) fetch(s *keyState, forUnknownKey bool) {
	ks.mu.Lock()
	defer ks.mu.Unlock()
	if ks.fetching != nil || ks.state.Load() != s {
		return
	}
	if forUnknownKey {
		if s.err != nil || time.Since(ks.lastUnknownKeyFetch) < keyCoolDown {
			return
		}
		ks.lastUnknownKeyFetch = time.Now()
	}
	client := ks.source.client
	if !client.begin() {
		ks.state.Store(&keyState{err: errShutDown})
		return
	}
	done := make(chan struct{})
	ks.fetching = done
	go func() {
		defer client.running.Done()
		next := ks.load(client.ctx, s)
		ks.mu.Lock()
		defer ks.mu.Unlock()
		ks.state.Store(next)
		ks.fetching = nil
		close(done)
	}()
}

func (ks *keySet) load(ctx context.Context, last *keyState) *keyState {
	began, log := time.Now(), cmp.Or(ks.log, slog.Default())
	text, err := ks.downloads.Do(ctx, struct{}{}, netip.Addr{}, ks.source.get)
	if err == nil {
		keys, skipped := jwk.ParseSet(text)
		if most := ks.source.client.maxKeys; most > 0 && len(keys) > most {
			keys, skipped = slices.Clone(keys[:most]), fmt.Errorf("only the first %d are used, which is TenantIssuers.MaxKeys", most)
		}
		if !errors.Is(skipped, jwk.ErrNotSet) {
			if len(keys) == 0 {
				log.Warn("mcpmount: an issuer publishes no key that can be used", "issuer", ks.source.issuer, "cause", skipped)
			}
			return &keyState{
				keys: keys, version: sha256.Sum256(text), skipped: skipped, fetchedAt: began,
				refreshAt: began.Add(ks.maxAge / 2), staleAt: began.Add(ks.maxAge), expiresAt: began.Add(max(maxKeyOutage, ks.maxAge)),
			}
		}
		err = skipped
	}
	next, now := *last, time.Now()
	next.err = fmt.Errorf("oauth: fetching the keys of %s: %w", ks.source.issuer, err)
	next.refreshAt, next.staleAt = now.Add(retryDelay), now.Add(max(ks.maxAge, retryDelay))
	if now.Before(next.expiresAt) { // after that, each refusal logs the error
		log.Warn("mcpmount: an issuer's last good keys stay in use", "cause", next.err, "until", next.expiresAt)
	}
	return &next
}
