package ratelimit

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/reqctx"
)

// Usage is where a caller stands under one [Quota].
type Usage struct {
	// Quota is the quota's name.
	Quota string
	// Used is the units charged in this period, those of running calls included.
	// After a change of plan it can be above Size.
	Used int
	// Size is what the quota's Size returned.
	Size int
	// Renews is when the period ends, in the quota's Location.
	Renews time.Time
}

func (q *Quotas) usage(rule int, counter QuotaCounter, used int) Usage {
	return Usage{Quota: q.rules[rule].Name, Used: used, Size: counter.Size, Renews: counter.renews()}
}

// Usage returns where the current request's caller stands under each quota, in
// their order. In a tool, the tool's own cost is included.
//
// Outside a request, a context from [reqctx.Tenants.Context] will do if all the
// quotas count by tenant. Otherwise call [Quotas.UsedBy].
func (q *Quotas) Usage(ctx context.Context) ([]Usage, error) {
	if !q.made() {
		return nil, errQuotasNotMade
	}
	x := exchange.Current(ctx)
	if x == nil {
		return nil, errors.New("ratelimit: Usage needs the context of an MCP request; outside of one, call UsedBy")
	}
	counters, err := q.counters(ctx, x)
	if err != nil {
		return nil, fmt.Errorf("ratelimit: %w", err)
	}
	used, err := q.ledger.read(ctx, counters)
	if err != nil {
		return nil, fmt.Errorf("ratelimit: reading the quotas: %w", err)
	}
	usage := make([]Usage, len(counters))
	for i, counter := range counters {
		usage[i] = q.usage(i, counter, used[i])
	}
	return usage, nil
}

// An Account says whose count [Quotas.UsedBy] reads. What a quota does not count by
// is ignored.
type Account struct {
	// Tenant is the tenant's Name. Every quota of an endpoint with tenants needs it.
	Tenant string
	// Principal is for a quota by principal or by client. Only its Issuer, Subject
	// and ClientID matter.
	Principal reqctx.Principal
	// Key is what the quota's Key returns for this account.
	Key string
}

// UsedBy returns the units that an account has used of the named quota in this
// period, and when the period ends. It needs no request, and calls neither Size nor
// Key, so it suits a billing page.
func (q *Quotas) UsedBy(ctx context.Context, quota string, account Account) (units int, renews time.Time, _ error) {
	if !q.made() {
		return 0, renews, errQuotasNotMade
	}
	at := slices.IndexFunc(q.rules, func(r *quotaRule) bool { return r.Name == quota })
	if at < 0 {
		return 0, renews, fmt.Errorf("ratelimit: no quota is named %q; give a Quota's Name, such as %q", message.Clip(quota), q.rules[0].Name)
	}
	r := q.rules[at]
	switch {
	case r.By&ByTenant != 0 && account.Tenant == "":
		return 0, renews, fmt.Errorf("ratelimit: the quota %q counts by tenant; set Account.Tenant", quota)
	case r.By.readsCaller() && account.Principal.ID() == "":
		return 0, renews, fmt.Errorf("ratelimit: the quota %q counts each caller; give Account.Principal its Issuer, and its Subject or ClientID", quota)
	case r.Key == nil:
		account.Key = ""
	}
	counter := r.counter(payer{tenant: strings.ToLower(account.Tenant), principal: (*exchange.Principal)(&account.Principal)}, account.Key, time.Now())
	used, err := q.ledger.read(ctx, []QuotaCounter{counter})
	if err != nil {
		return 0, renews, fmt.Errorf("ratelimit: reading the quota %q: %w", quota, err)
	}
	return used[0], counter.renews(), nil
}
