package handlers

import (
	"cmp"
	"fmt"

	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/ratelimit"
)

// checkQuotas adds the faults of quotas that do not suit the rest of the endpoint.
func (cfg *EndpointConfig) checkQuotas(f *faults.List) {
	if cfg.Quotas == nil {
		return
	}
	_, keepsQuotas := cfg.RateLimit.Store.(ratelimit.QuotaStore)
	f.AddIf(cfg.Quotas.Store == nil && cfg.RateLimit.Store != nil && !keepsQuotas, "Quotas.Store",
		"is not set, and RateLimit.Store cannot keep quotas, so each replica would count for itself; set one, such as from redislimit.New")
	for i, q := range cfg.Quotas.Quotas {
		f.AddIf(q.By&ratelimit.ByTenant != 0 && cfg.Tenants == nil, fmt.Sprintf("Quotas.Quotas[%d].By", i),
			"has ByTenant, and the endpoint has no Tenants; set them, or tell customers apart with Key")
	}
}

// shareWithQuotas hands the endpoint's Logger and the rate limits' Store to a copy
// of the quotas' configuration. The observer lends them ClientAddr.
func (cfg *EndpointConfig) shareWithQuotas() {
	if cfg.Quotas == nil {
		return
	}
	cfg.Quotas = new(*cfg.Quotas)
	cfg.Quotas.Logger = cmp.Or(cfg.Quotas.Logger, cfg.Logger)
	if cfg.Quotas.Store == nil {
		cfg.Quotas.Store, _ = cfg.RateLimit.Store.(ratelimit.QuotaStore)
	}
}
