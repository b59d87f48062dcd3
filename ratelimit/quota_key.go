package ratelimit

import (
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"sync/atomic"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
)

// keptAfterPeriod is how long a period's counts outlast it, for replicas whose
// clocks are behind.
const keptAfterPeriod = time.Hour

// A quotaRule is a Quota with its defaults filled in.
type quotaRule struct {
	Quota
	maxKeys int
	latest  atomic.Pointer[span]
}

func newQuotaRule(q Quota, maxKeys int) *quotaRule {
	q.Name, q.Location = cmp.Or(q.Name, q.Period.String()), cmp.Or(q.Location, time.UTC)
	if q.By == 0 && q.Key == nil {
		q.By = ByPrincipal
	}
	return &quotaRule{Quota: q, maxKeys: cmp.Or(maxKeys, defaultMaxQuotaKeys)}
}

// spanAt returns the period that holds now.
func (r *quotaRule) spanAt(now time.Time) *span {
	s := r.latest.Load()
	if s == nil || !s.holds(now) {
		s = r.Period.spanFrom(now.In(r.Location))
		r.latest.Store(s)
	}
	return s
}

// A payer is whom a call is charged to.
type payer struct {
	tenant    string
	principal *exchange.Principal // nil for an anonymous caller
	address   string              // of an anonymous caller; empty outside of a call
	stranger  bool                // set for an anonymous caller where others can sign in
}

// counter returns who's counter at the time now, without its Size. own is the value
// of the quota's Key. Replicas of different versions share counts, so neither the
// table's name nor the key's text may change.
func (r *quotaRule) counter(who payer, own string, now time.Time) QuotaCounter {
	period := r.spanAt(now)
	table := append(append(append(make([]byte, 0, 192), r.Name...), ':'), period.date...)
	if who.tenant != "" { // with a table of its own, a tenant cannot fill another's
		digest := sha256.Sum256([]byte(who.tenant))
		table = hex.AppendEncode(append(table, ':'), digest[:len(key{})])
	}

	text := make([]byte, 0, 512)
	part := func(kind byte, s string) {
		text = append(binary.AppendUvarint(append(text, kind), uint64(len(s))), s...)
	}
	switch p := who.principal; {
	case !r.By.readsCaller() && who.stranger: // who must not spend what members have bought
		table = append(table, ":anonymous"...)
	case !r.By.readsCaller():
	case p == nil:
		table = append(table, ":anonymous"...) // addresses are cheap, and must not crowd out those who sign in
		part('a', who.address)
	default:
		part('i', p.Issuer)
		if r.By&ByPrincipal != 0 || p.ClientID == "" {
			part('s', p.Subject)
		}
		if r.By&ByClient != 0 || p.Subject == "" {
			part('c', p.ClientID)
		}
	}
	part('k', own)
	digest := sha256.Sum256(text)
	return QuotaCounter{Table: string(table), Key: key(digest[:]), MaxKeys: r.maxKeys, Expiry: period.end.Add(keptAfterPeriod)}
}

// renews returns the end of c's period, in its quota's location.
func (c *QuotaCounter) renews() time.Time { return c.Expiry.Add(-keptAfterPeriod) }
