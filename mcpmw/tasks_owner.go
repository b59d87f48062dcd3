package mcpmw

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/outage"
)

// A TaskStore keeps small records that replicas share. Package redistasks has one.
// Its methods are called concurrently. An error always means that the store
// failed, and never that a key is absent.
type TaskStore interface {
	// Put sets the record under key, until ttl has passed.
	Put(ctx context.Context, key string, record []byte, ttl time.Duration) error
	// Get returns a record for each key, in their order. An absent one is nil.
	Get(ctx context.Context, keys []string) ([][]byte, error)
	// Delete removes the record under key, if there is one.
	Delete(ctx context.Context, key string) error
}

// A digest stands for a task's id or its owner. It has one size, and gives away
// neither to whoever reads a store.
type digest [16]byte

func digestOf(text string) digest {
	sum := sha256.Sum256([]byte(text))
	return digest(sum[:])
}

func (d digest) storeKey() string { return hex.EncodeToString(d[:]) }

// taskOwners are the owners that a request can speak for. The first owns the
// tasks that it starts.
type taskOwners []digest

// ownersOf trusts the session id, since the sessions piece further in refuses a
// request whose session is not its caller's.
func ownersOf(r *http.Request, x *exchange.Exchange) (owners taskOwners) {
	var inTenant string
	if t := x.Tenant(); t != nil {
		inTenant = "tenant " + t.Name + " "
	}
	if c := x.Caller(); c != nil {
		owners = append(owners, digestOf(c.Owner))
	}
	if id := message.Header(r.Header, message.HeaderSession); id != "" && !message.IsStateless(r.Header) {
		owners = append(owners, digestOf(inTenant+"session "+id)) // a session keeps its tasks when its caller signs in
	}
	if x.Local {
		owners = append(owners, digestOf(inTenant+"this process"))
	}
	return owners
}

func (o taskOwners) include(owner digest) bool { return slices.Contains(o, owner) }

// A taskRecord says whose a task is. In a store it is recordVersion, the owner
// and the tool's name, one after the other.
type taskRecord struct {
	owner digest
	tool  string
}

const recordVersion = 1

func (r *taskRecord) encode() []byte {
	return slices.Concat([]byte{recordVersion}, r.owner[:], []byte(r.tool))
}

func decodeTaskRecord(data []byte) (*taskRecord, error) {
	const head = 1 + len(digest{})
	if len(data) < head || data[0] != recordVersion {
		return nil, fmt.Errorf("a task's record is not of version %d; another release or program has written it", recordVersion)
	}
	return &taskRecord{digest(data[1:]), string(data[head:])}, nil
}

// lookUp returns the record of each id, or nil where none is known. The store has
// the last word, and this process's memory answers for what the store has missed.
func (t *Tasks) lookUp(r *http.Request, x *exchange.Exchange, ids []string) ([]*taskRecord, error) {
	records, keys := make([]*taskRecord, len(ids)), make([]string, len(ids))
	for i, id := range ids {
		key := digestOf(id)
		records[i], keys[i] = t.table.find(key), key.storeKey()
	}
	if t.cfg.Store == nil {
		return records, nil
	}
	stored, err := outage.Call(r.Context(), &t.breaker, x.Logger(t.cfg.Logger), func(ctx context.Context) ([][]byte, error) {
		stored, err := t.cfg.Store.Get(ctx, keys)
		if err == nil && len(stored) != len(keys) {
			err = fmt.Errorf("the store returned %d records for %d keys", len(stored), len(keys))
		}
		return stored, err
	})
	if err != nil && slices.Contains(records, nil) {
		return nil, err
	} else if err != nil {
		return records, nil
	}
	for i, data := range stored {
		if data != nil {
			if records[i], err = decodeTaskRecord(data); err != nil {
				return nil, err
			}
		}
	}
	return records, nil
}

// share tells the store of a new task, and of those that were forgotten to make
// room for it. The breaker logs a failure, and this replica still knows the task.
func (t *Tasks) share(r *http.Request, x *exchange.Exchange, key digest, record taskRecord, forgotten []digest) {
	if t.cfg.Store == nil {
		return
	}
	_, _ = outage.Call(r.Context(), &t.breaker, x.Logger(t.cfg.Logger), func(ctx context.Context) (struct{}, error) {
		err := t.cfg.Store.Put(ctx, key.storeKey(), record.encode(), t.cfg.KeepFor)
		for i := 0; i < len(forgotten) && err == nil; i++ {
			err = t.cfg.Store.Delete(ctx, forgotten[i].storeKey())
		}
		return struct{}{}, err
	})
}
