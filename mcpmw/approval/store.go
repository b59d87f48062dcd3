package approval

import (
	"context"
	"crypto/aes"
	"crypto/cipher"
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base32"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/mcpmount/mcpmount/oauth/authserver"
)

// A store keeps two kinds of record. Each user has one ledger, so that every change
// to an approval, and the check of the user's limit, is one atomic Put. Each link has
// a sealed request, which holds what the page shows.
type store struct {
	records           authserver.Store
	timeout           time.Duration
	ledgers, requests string // the kinds
}

func newStore(cfg *Config) *store {
	return &store{cfg.Store, cfg.StoreTimeout, "v1 approval-ledger " + cfg.URL, "v1 approval-request " + cfg.URL}
}

// limit returns the context for a step in the store. A caller who hangs up does not
// end it, since nobody would then know whether a write had happened.
func (s *store) limit(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), s.timeout)
}

// ledgerMargin keeps a ledger beyond its last entry, so that its versions do not start
// again at 1 under a replica that is about to write it.
const ledgerMargin = time.Minute

// update reads a ledger and calls change, which reports whether to write it. If
// another request has written it meanwhile, update starts again.
func (s *store) update(ctx context.Context, id string, change func(*ledger) bool) error {
	ctx, cancel := s.limit(ctx)
	defer cancel()
	for ctx.Err() == nil {
		var l ledger
		record, err := s.records.Get(ctx, s.ledgers, id)
		if err == nil {
			err = json.Unmarshal([]byte(record.Data), &l)
		}
		if err != nil && !errors.Is(err, authserver.ErrNotFound) {
			return fmt.Errorf("reading a user's approvals: %w", err)
		}
		l.dropExpired()
		if !change(&l) {
			return nil
		}
		data, _ := json.Marshal(l) // it holds only our own digests, numbers and times
		last := slices.MaxFunc(l.Entries, func(a, b entry) int { return a.Expires.Compare(b.Expires) })
		err = s.records.Put(ctx, authserver.Record{
			Kind: s.ledgers, ID: id, Version: record.Version + 1, Data: string(data), Expires: last.Expires.Add(ledgerMargin),
		})
		if err == nil {
			return nil
		} else if !errors.Is(err, authserver.ErrConflict) {
			return fmt.Errorf("writing a user's approvals: %w", err)
		}
	}
	return fmt.Errorf("writing a user's approvals within Config.StoreTimeout: %w", ctx.Err())
}

// entry returns an entry of a ledger, or the zero entry if it has none with this id.
func (s *store) entry(ctx context.Context, ledgerID, id string) (found entry, err error) {
	err = s.update(ctx, ledgerID, func(l *ledger) bool {
		if e := l.byID(id); e != nil {
			found = *e
		}
		return false
	})
	return found, err
}

// A link is what the page's URL holds.
type link struct{ tenant, secret string }

// A request is a call as the page knows it.
type request struct {
	Ledger string `json:"ledger"`
	Entry  string `json:"entry"`
	// FormKey signs the form. Unlike the link, no client ever has it.
	FormKey string `json:"form_key"`
	// User is a digest of the caller's issuer and subject.
	User     string `json:"user"`
	ClientID string `json:"client_id"`
	Tool     string `json:"tool"`
	// Details is nil once the user has answered.
	Details *details `json:"details,omitzero"`
}

type details struct {
	Arguments   string   `json:"arguments"`
	Description string   `json:"description,omitzero"`
	ClientName  string   `json:"client_name,omitzero"`
	TenantName  string   `json:"tenant_name,omitzero"`
	Workspace   []string `json:"workspace,omitzero"`
	Repeat      bool     `json:"repeat,omitzero"`
}

// The versions of a request's record. Each can be written once, so a retry that is
// late cannot bring the arguments back.
const (
	versionAsked    = 1
	versionAnswered = 2
)

// putRequest writes a version of a request, unless it has been written. The request is
// encrypted with a key that only the link gives, since a store frees an expired
// record only in due course, and its backups never do.
func (s *store) putRequest(ctx context.Context, l link, q *request, version int64, expires time.Time) error {
	ctx, cancel := s.limit(ctx)
	defer cancel()
	plain, _ := json.Marshal(q, jsontext.AllowInvalidUTF8(true)) // strings always marshal
	data, _ := json.Marshal(l.cipher().Seal(nil, nil, plain, nil))
	err := s.records.Put(ctx, authserver.Record{Kind: s.requests, ID: l.recordID(), Version: version, Data: string(data), Expires: expires})
	if err != nil && !errors.Is(err, authserver.ErrConflict) {
		return fmt.Errorf("writing a request for approval: %w", err)
	}
	return nil
}

// getRequest returns a link's request, or nil if it has none.
func (s *store) getRequest(ctx context.Context, l link) (*request, error) {
	ctx, cancel := s.limit(ctx)
	defer cancel()
	record, err := s.records.Get(ctx, s.requests, l.recordID())
	if errors.Is(err, authserver.ErrNotFound) {
		return nil, nil
	}
	var data []byte
	q := new(request)
	if err == nil {
		err = json.Unmarshal([]byte(record.Data), &data)
	}
	if err == nil {
		data, err = l.cipher().Open(nil, nil, data, nil)
	}
	if err == nil {
		err = json.Unmarshal(data, q)
	}
	if err != nil {
		return nil, fmt.Errorf("reading a request for approval: %w", err)
	}
	return q, nil
}

func (l link) recordID() string { return digest("record", l.tenant, l.secret) }

func (l link) cipher() cipher.AEAD {
	block, _ := aes.NewCipher(sum("key", l.tenant, l.secret)) // a sum has the length of a key
	aead, _ := cipher.NewGCMWithRandomNonce(block)
	return aead
}

// sum returns an HMAC of parts, which it keeps apart whatever they hold. key is a
// secret, or else a word that says what the sum is for.
func sum(key string, parts ...string) []byte {
	h := hmac.New(sha256.New, []byte(key))
	for _, part := range parts {
		h.Write([]byte(strconv.Itoa(len(part)) + ":" + part))
	}
	return h.Sum(nil)
}

// digest is [sum] as text. It is in base32, which survives a model's Markdown and
// a terminal's idea of where a link ends.
func digest(key string, parts ...string) string {
	return base32.StdEncoding.EncodeToString(sum(key, parts...)[:20])
}
