package reqctx

import (
	"context"
	"errors"
	"maps"

	"github.com/mcpmount/mcpmount/internal/exchange"
)

// A Tenant is one of the app's customers, which has a URL of its own.
type Tenant struct {
	// Name stands for {tenant} in its URL: up to 63 lower-case letters, digits, '-'
	// and '_', and in a path also '.'. Tokens, sessions and counts go by it, so a
	// name must never pass to another customer.
	Name string
	// DisplayName is what a consent page calls it. The default is Name.
	DisplayName string
	// Issuer is the tenant's own issuer, spelled exactly as the iss claim of its
	// tokens. It takes the place of the endpoint's issuers. If it is empty, those apply.
	Issuer string
	// Values is whatever else the app wants to have at hand, such as a plan.
	Values map[string]string
}

// ErrNoTenant is the error for a name that no tenant has.
var ErrNoTenant = errors.New("reqctx: no such tenant")

// TenantFrom returns the tenant of the current request. It reports false if there
// is none. The result is a copy, which is safe to change.
func TenantFrom(ctx context.Context) (Tenant, bool) {
	if t := exchange.Current(ctx).Tenant(); t != nil {
		return copyOf(t), true
	}
	return Tenant{}, false
}

func copyOf(t *exchange.Tenant) Tenant {
	c := Tenant(t.TenantInfo)
	c.Values = maps.Clone(c.Values)
	return c
}
