package ratelimit

import (
	"context"
	"time"
)

// RefundWindow is how long a [QuotaStore] remembers a charge, and so how long a
// call may take and still be given back.
const RefundWindow = 10 * time.Minute

// A QuotaStore keeps the counts of [Quotas] for all replicas. Package redislimit
// has one.
//
// Its methods are called concurrently, and must not change their arguments. A
// counter that was never charged is at zero: an error means that the store failed.
type QuotaStore interface {
	// ChargeQuotas returns the counts as it finds them, in the counters' order. If
	// none is Full, and each has room for the cost within its Size, it adds the cost
	// to them all, and otherwise to none. All of that is one atomic step.
	//
	// Within [RefundWindow], a charge that comes again changes nothing, and gets
	// the same counts.
	ChargeQuotas(ctx context.Context, charge QuotaCharge) ([]QuotaCount, error)
	// RefundQuotas takes the cost off the counters again, if the charge was added
	// to them within [RefundWindow] and has not been refunded.
	//
	// It is also called for a charge that returned an error, which may yet be on
	// its way. That charge must then add nothing when it arrives.
	RefundQuotas(ctx context.Context, charge QuotaCharge) error
	// ReadQuotas returns the units that each counter has used.
	ReadQuotas(ctx context.Context, counters []QuotaCounter) ([]int, error)
}

// A QuotaCharge is what one call takes from the quotas.
type QuotaCharge struct {
	// ID is random, and new for each call.
	ID string
	// Cost is at least 1.
	Cost int
	// Counters has one counter for each quota.
	Counters []QuotaCounter
}

// A QuotaCounter identifies one count under one quota.
type QuotaCounter struct {
	// Table names the quota, the period and the tenant. No two counters of one
	// charge share a table.
	Table string
	// Key is a digest of what the quota counts apart.
	Key [16]byte
	// Size is how many units the count may reach.
	Size int
	// MaxKeys bounds the table's keys that have a count above zero.
	MaxKeys int
	// Expiry is when the table may be dropped, some time after its period has ended.
	Expiry time.Time
}

// A QuotaCount is the state of a [QuotaCounter].
type QuotaCount struct {
	// Used is the units that have been charged.
	Used int
	// Full says that the key has no count, and that its table has MaxKeys others.
	Full bool
}

// hasRoom reports whether the counter at index i, found at count, can take the cost.
func (c *QuotaCharge) hasRoom(i int, count QuotaCount) bool {
	return !count.Full && c.Cost <= c.Counters[i].Size-count.Used
}

func (c *QuotaCharge) fits(counts []QuotaCount) bool {
	for i, count := range counts {
		if !c.hasRoom(i, count) {
			return false
		}
	}
	return true
}
