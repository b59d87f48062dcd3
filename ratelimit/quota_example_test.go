package ratelimit_test

import (
	"context"
	"fmt"
	"log"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/reqctx/reqctxtest"
)

func ExampleQuotas() {
	plans := &ratelimit.QuotasConfig{
		Quotas: []ratelimit.Quota{{
			Period: ratelimit.Daily,
			By:     ratelimit.ByTenant,
			Size: func(ctx context.Context) (int, error) {
				if tenant, _ := reqctx.TenantFrom(ctx); tenant.Values["plan"] == "pro" {
					return ratelimit.Unlimited, nil
				}
				return 100, nil
			},
		}},
		Costs: map[string]int{"report": 60, "help": 0},
	}
	plans.Logger = slog.New(slog.DiscardHandler)
	quotas, err := ratelimit.NewQuotas(*plans)
	if err != nil {
		log.Fatal(err)
	}
	handler := quotas.Middleware(mcpHandler)

	ctx := context.Background()
	asAcme := reqctxtest.WithTenant(ctx, reqctx.Tenant{Name: "acme"}) // in an app, reqctx.Tenants does this
	for _, tool := range []string{"report", "report", "search", "help"} {
		w := httptest.NewRecorder()
		handler.ServeHTTP(w, httptest.NewRequestWithContext(asAcme, http.MethodPost, "/mcp",
			strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"`+tool+`"}}`)))
		fmt.Println(tool, w.Code)
	}

	units, renews, err := quotas.UsedBy(ctx, "daily", ratelimit.Account{Tenant: "acme"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(units, "units until", renews.Format("15:04 MST"))
	// Output:
	// report 200
	// report 429
	// search 200
	// help 200
	// 61 units until 00:00 UTC
}
