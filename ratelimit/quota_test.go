package ratelimit_test

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
	_ "time/tzdata"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/reqctx/reqctxtest"
)

type quotas = []ratelimit.Quota

func sized(units int) func(context.Context) (int, error) {
	return func(context.Context) (int, error) { return units, nil }
}

func daily(units int) ratelimit.QuotasConfig {
	return ratelimit.QuotasConfig{Quotas: quotas{{Period: ratelimit.Daily, Size: sized(units)}}}
}

// headerTenant gives a request the tenant that its X-Tenant header names.
func headerTenant(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if name := r.Header.Get("X-Tenant"); name != "" {
			r = r.WithContext(reqctxtest.WithTenant(r.Context(), reqctx.Tenant{Name: name}))
		}
		next.ServeHTTP(w, r)
	})
}

// metered puts cfg's quotas, and a login by headers, in front of h.
func metered(t testing.TB, cfg ratelimit.QuotasConfig, h http.Handler) (*ratelimit.Quotas, http.Handler) {
	t.Helper()
	if cfg.Logger == nil {
		cfg.Logger = testkit.Quiet
	}
	q, err := ratelimit.NewQuotas(cfg)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = q.Shutdown(context.Background()) })
	return q, testkit.Chain(h, testkit.HeaderLogin(), headerTenant, q.Middleware)
}

func callAs(h http.Handler, user, tool string, header ...string) testkit.Reply {
	return testkit.Post(h, testkit.Call(tool), append(header, "X-User", user)...)
}

func user(name string) ratelimit.Account {
	return ratelimit.Account{Principal: reqctx.Principal{Issuer: "test", Subject: name}}
}

func wantUsed(t *testing.T, q *ratelimit.Quotas, quota string, account ratelimit.Account, want int) {
	t.Helper()
	if got, _, err := q.UsedBy(t.Context(), quota, account); got != want || err != nil {
		t.Errorf("%s has %d used (%v), want %d", quota, got, err, want)
	}
}

func TestACallTakesItsToolsCost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := daily(15)
		cfg.Costs = map[string]int{"report*": 10, "report_all": 20, "help": 0}
		ran := new(testkit.Counter)
		q, h := metered(t, cfg, ran)
		time.Sleep(6 * time.Hour)

		callAs(h, "ann", "report_sales").Want(t, 200)
		reply := callAs(h, "ann", "report_stock").WantRefusal(t, 429, -31429, "7",
			`This tool costs 10, and the quota "daily" has only 5 of 15 left. It renews on 2 January 2000 at 00:00 UTC.`)
		if got := reply.Header.Get("Retry-After"); got != "64800" {
			t.Errorf("Retry-After is %s, want the 18 hours until midnight", got)
		}
		callAs(h, "bob", "report_all").WantRefusal(t, 429, -31429, "7", "allows only 15")
		for range 5 {
			callAs(h, "ann", "search").Want(t, 200)
		}
		callAs(h, "ann", "search").WantRefusal(t, 429, -31429, "7", `The quota "daily" of 15 is used up.`)
		callAs(h, "ann", "help").Want(t, 200)
		wantUsed(t, q, "daily", user("ann"), 15)
		if ran.Load() != 7 {
			t.Errorf("%d calls ran, want 7", ran.Load())
		}
	})
}

func TestOnlyAToolCallIsCharged(t *testing.T) {
	_, h := metered(t, daily(0), mcpHandler)
	for _, body := range []string{
		testkit.Initialize, testkit.RPC("tools/list", "{}"), testkit.RPC("ping", "{}"), testkit.RPC("prompts/get", `{"name":"search"}`),
		testkit.RPC("tasks/get", `{"taskId":"a"}`), testkit.RPC("tasks/result", `{"taskId":"a"}`), `{"jsonrpc":"2.0","id":1,"result":{}}`,
	} {
		testkit.Post(h, body, "X-User", "ann").Want(t, 200)
	}
	for _, body := range []string{
		`{"jsonrpc":"2.0","method":"tools/call","params":{"name":"search"}}`,
		testkit.RPC("tools/call", `{"name":"search","requestState":"paid","inputResponses":{"a":{"action":"accept"}}}`),
		testkit.RPC("tools/call", `{"name":"search","task":{}}`),
	} {
		testkit.Post(h, body, "X-User", "ann").Want(t, 429)
	}
	testkit.Post(h, "["+testkit.Call("search")+"]", "X-User", "ann").Want(t, 400)
}

func TestQuotasAreChargedAllOrNone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		q, h := metered(t, ratelimit.QuotasConfig{Quotas: quotas{
			{Period: ratelimit.Daily, Size: sized(2)},
			{Period: ratelimit.Monthly, Size: sized(4)},
			{Name: "all", Period: ratelimit.Monthly, Size: sized(ratelimit.Unlimited)},
		}}, mcpHandler)
		for _, refusal := range []string{`"daily" of 2 is used up. It renews on 2 January`, `"monthly" of 4 is used up. It renews on 1 February`} {
			callAs(h, "ann", "search").Want(t, 200)
			callAs(h, "ann", "search").Want(t, 200)
			callAs(h, "ann", "search").WantRefusal(t, 429, -31429, "7", refusal)
			time.Sleep(24 * time.Hour)
		}
		callAs(h, "ann", "search").Want(t, 429)
		wantUsed(t, q, "daily", user("ann"), 0)
		wantUsed(t, q, "monthly", user("ann"), 4)
		wantUsed(t, q, "all", user("ann"), 4)
	})
}

func TestAChangeOfPlanHoldsAtOnceAndKeepsTheCount(t *testing.T) {
	var size atomic.Int64
	cfg := ratelimit.QuotasConfig{
		Quotas: quotas{{Period: ratelimit.Monthly, Size: func(context.Context) (int, error) { return int(size.Load()), nil }}},
		Message: func(ctx context.Context, u ratelimit.Usage) string {
			who, _ := reqctx.PrincipalFrom(ctx)
			return fmt.Sprintf("%s has used %d of %d.", who.Subject, u.Used, u.Size)
		},
	}
	_, h := metered(t, cfg, mcpHandler)
	for _, step := range []struct{ size, fit, used int }{{2, 2, 2}, {5, 3, 5}, {1, 0, 5}} {
		size.Store(int64(step.size))
		for range step.fit {
			callAs(h, "ann", "search").Want(t, 200)
		}
		callAs(h, "ann", "search").WantRefusal(t, 429, -31429, "7", fmt.Sprintf("ann has used %d of %d.", step.used, step.size))
	}
}

func TestAQuotaRenewsAtLocalMidnight(t *testing.T) {
	for _, c := range []struct {
		name, zone string
		period     ratelimit.Period
		now, want  string
	}{
		{"a leap day", "UTC", ratelimit.Monthly, "2028-02-28T23:00:00Z", "2028-03-01T00:00:00Z"},
		{"from the 31st to a short month", "UTC", ratelimit.Monthly, "2027-01-31T12:00:00Z", "2027-02-01T00:00:00Z"},
		{"the longest month", "Europe/Berlin", ratelimit.Monthly, "2027-10-01T00:00:00+02:00", "2027-11-01T00:00:00+01:00"},
		{"the end of a leap year", "America/New_York", ratelimit.Monthly, "2040-12-31T12:00:00-05:00", "2041-01-01T00:00:00-05:00"},
		{"a day of 23 hours", "Europe/Berlin", ratelimit.Daily, "2027-03-28T00:00:00+01:00", "2027-03-29T00:00:00+02:00"},
		{"a day of 25 hours", "Europe/Berlin", ratelimit.Daily, "2027-10-31T00:00:00+02:00", "2027-11-01T00:00:00+01:00"},
		{"midnight is skipped", "America/Sao_Paulo", ratelimit.Daily, "2018-11-03T12:00:00-03:00", "2018-11-04T01:00:00-02:00"},
		{"midnight comes twice", "America/Havana", ratelimit.Daily, "2023-11-04T12:00:00-04:00", "2023-11-05T00:00:00-04:00"},
		{"the last hour comes twice", "America/Sao_Paulo", ratelimit.Daily, "2018-02-17T23:30:00-02:00", "2018-02-18T00:00:00-03:00"},
		{"a day is skipped", "Pacific/Apia", ratelimit.Daily, "2011-12-29T12:00:00-10:00", "2011-12-31T00:00:00+14:00"},
		{"three quarters of an hour", "Asia/Kathmandu", ratelimit.Daily, "2027-06-01T23:59:59+05:45", "2027-06-02T00:00:00+05:45"},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				zone, err := time.LoadLocation(c.zone)
				now, _ := time.Parse(time.RFC3339, c.now)
				if err != nil {
					t.Fatal(err)
				}
				q, h := metered(t, ratelimit.QuotasConfig{Quotas: quotas{{Name: "plan", Period: c.period, Location: zone, Size: sized(1)}}}, mcpHandler)
				time.Sleep(time.Until(now))
				callAs(h, "ann", "search").Want(t, 200)
				_, renews, _ := q.UsedBy(t.Context(), "plan", user("ann"))
				if got := renews.Format(time.RFC3339); got != c.want {
					t.Fatalf("it renews at %s, want %s", got, c.want)
				}
				time.Sleep(time.Until(renews) - time.Nanosecond)
				callAs(h, "ann", "search").Want(t, 429)
				time.Sleep(time.Nanosecond)
				callAs(h, "ann", "search").Want(t, 200)
			})
		})
	}
}

func TestWhomAQuotaCountsApart(t *testing.T) {
	type caller struct{ tenant, user, client string }
	team := func(ctx context.Context) (string, error) {
		who, _ := reqctx.PrincipalFrom(ctx)
		return who.Subject[:1], nil
	}
	first := caller{"acme", "ann", "app"}
	others := []caller{{"acme", "ann", "cli"}, {"acme", "amy", "app"}, {"acme", "bob", "app"}, {"globex", "ann", "app"}}
	for name, c := range map[string]struct {
		quota  ratelimit.Quota
		shares []bool // with first, for each of the others
	}{
		"by default":        {ratelimit.Quota{}, []bool{true, false, false, false}},
		"by tenant":         {ratelimit.Quota{By: ratelimit.ByTenant}, []bool{true, true, true, false}},
		"by client":         {ratelimit.Quota{By: ratelimit.ByClient}, []bool{false, true, true, false}},
		"by both":           {ratelimit.Quota{By: ratelimit.ByClient | ratelimit.ByPrincipal}, []bool{false, false, false, false}},
		"by a key":          {ratelimit.Quota{Key: team}, []bool{true, true, false, false}},
		"by key and client": {ratelimit.Quota{Key: team, By: ratelimit.ByClient}, []bool{false, true, false, false}},
	} {
		t.Run(name, func(t *testing.T) {
			c.quota.Period, c.quota.Size = ratelimit.Monthly, sized(1)
			for i, other := range others {
				q, h := metered(t, ratelimit.QuotasConfig{Quotas: quotas{c.quota}}, mcpHandler)
				callAs(h, first.user, "search", "X-Tenant", first.tenant, "X-Client", first.client).Want(t, 200)
				used := 0
				if c.shares[i] {
					used = 1
				}
				wantUsed(t, q, "monthly", ratelimit.Account{
					Tenant: strings.ToUpper(other.tenant), Principal: reqctx.Principal{Issuer: "test", Subject: other.user, ClientID: other.client}, Key: other.user[:1],
				}, used)
				if got := callAs(h, other.user, "search", "X-Tenant", other.tenant, "X-Client", other.client); (got.Status == 429) != c.shares[i] {
					t.Errorf("%v got %d", other, got.Status)
				}
			}
		})
	}
}

func TestAQuotaByTenantNeedsATenant(t *testing.T) {
	log, logged := testkit.Log()
	_, h := metered(t, ratelimit.QuotasConfig{Quotas: quotas{{Period: ratelimit.Daily, By: ratelimit.ByTenant, Size: sized(9)}}, Logger: log}, mcpHandler)
	if callAs(h, "ann", "search").Want(t, 500); !strings.Contains(logged.String(), "after reqctx.Tenants") {
		t.Errorf("the log: %s", logged)
	}
}

func TestQuotasAheadOfTheLoginAreRefused(t *testing.T) {
	q, _ := metered(t, daily(9), mcpHandler)
	callAs(testkit.Chain(mcpHandler, q.Middleware, testkit.HeaderLogin()), "ann", "search").Want(t, 500)
}

func TestAFullQuotaTableDropsAndSharesNoCount(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		cfg := daily(2)
		cfg.MaxKeys = 2
		q, h := metered(t, cfg, mcpHandler)
		anonymous := func(addr string) testkit.Reply {
			r := testkit.NewRequest(http.MethodPost, testkit.Call("search"))
			r.RemoteAddr = addr
			return testkit.Serve(h, r)
		}
		anonymous("[2001:db8::1]:1").Want(t, 200)
		anonymous("[2001:db8::2]:1").Want(t, 200)
		anonymous("[2001:db8::3]:1").Want(t, 429)
		anonymous("192.0.2.1:1").Want(t, 200)
		anonymous("192.0.2.2:1").Want(t, 503)

		callAs(h, "ann", "search").Want(t, 200)
		callAs(h, "bob", "search").Want(t, 200)
		callAs(h, "cat", "search").WantRefusal(t, 503, -31503, "7", "cannot count any more callers")
		callAs(h, "cat", "search", "X-Tenant", "acme").Want(t, 200)
		callAs(h, "ann", "search").Want(t, 200)
		callAs(h, "ann", "search").Want(t, 429)
		wantUsed(t, q, "daily", user("bob"), 1)

		time.Sleep(24 * time.Hour)
		callAs(h, "cat", "search").Want(t, 200)
	})
}

func TestTheCountsOfPastPeriodsAreFreed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		_, h := metered(t, daily(1), mcpHandler)
		heapAfter := func(days int) int {
			for range days {
				for tenant := range 200 {
					callAs(h, "ann", "search", "X-Tenant", fmt.Sprint("t", tenant)).Want(t, 200)
				}
				time.Sleep(24 * time.Hour)
			}
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			return int(stats.HeapAlloc)
		}
		early := heapAfter(3)
		if grown := heapAfter(40) - early; grown > 512<<10 {
			t.Errorf("40 days have left %d bytes", grown)
		}
		runtime.KeepAlive(h)
	})
}

func TestAHookThatFailsOrHangsIsA503(t *testing.T) {
	hang := func(ctx context.Context) (int, error) { <-ctx.Done(); return 0, ctx.Err() }
	for cause, quota := range map[string]ratelimit.Quota{
		"no plan":                    {Size: func(context.Context) (int, error) { return 9, errors.New("no plan") }},
		"return ratelimit.Unlimited": {Size: sized(-1)},
		"deadline exceeded":          {Size: hang},
		"the Key of":                 {Size: sized(9), Key: func(ctx context.Context) (string, error) { _, err := hang(ctx); return "", err }},
	} {
		synctest.Test(t, func(t *testing.T) {
			quota.Period = ratelimit.Daily
			log, logged := testkit.Log()
			_, h := metered(t, ratelimit.QuotasConfig{Quotas: quotas{quota}, HookTimeout: time.Second, Logger: log}, mcpHandler)
			start := time.Now()
			reply := callAs(h, "ann", "search").Want(t, 503)
			if time.Since(start) > time.Second || strings.Contains(reply.Body, cause) || !strings.Contains(logged.String(), cause) {
				t.Errorf("%s: after %v, the reply %s and the log %s", cause, time.Since(start), reply.Body, logged)
			}
		})
	}
}

func TestAskingForUsageWronglyNamesTheFix(t *testing.T) {
	q, _ := metered(t, ratelimit.QuotasConfig{Quotas: quotas{
		{Period: ratelimit.Daily, Size: sized(1)}, {Period: ratelimit.Monthly, By: ratelimit.ByTenant, Size: sized(1)},
	}}, mcpHandler)
	used := func(q *ratelimit.Quotas, name string) error {
		_, _, err := q.UsedBy(t.Context(), name, ratelimit.Account{})
		return err
	}
	_, outside := q.Usage(t.Context())
	for words, err := range map[string]error{
		"call UsedBy": outside, `such as "daily"`: used(q, "Daily"), "Account.Principal": used(q, "daily"),
		"Account.Tenant": used(q, "monthly"), "NewQuotas": used(nil, "daily"),
	} {
		if err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("got %v, want the words %s", err, words)
		}
	}
}

func TestNewQuotasReportsEveryFault(t *testing.T) {
	_, err := ratelimit.NewQuotas(ratelimit.QuotasConfig{
		Quotas: quotas{
			{Name: "free plan", By: ratelimit.Everyone},
			{Period: ratelimit.Daily, Size: sized(1)}, {Period: ratelimit.Daily, Size: sized(1)},
		},
		Costs: map[string]int{"a*b": 1, "report": -1, "": 1}, MaxKeys: -1, MaxPendingRefunds: -1, HookTimeout: 5, StoreTimeout: -1, InsecureAllowWhileStoreDown: true,
	})
	for _, field := range []string{
		"Quotas[0].Name", "Quotas[0].Period", "Quotas[0].By", "Quotas[0].Size", "Quotas[2].Name", `Costs["a*b"]`, `Costs["report"]`, `Costs[""]`,
		"MaxKeys", "MaxPendingRefunds", "HookTimeout", "StoreTimeout", "InsecureAllowWhileStoreDown",
	} {
		if err == nil || !strings.Contains(err.Error(), "QuotasConfig."+field+": ") {
			t.Errorf("%s is not in: %v", field, err)
		}
	}
	if _, err := ratelimit.NewQuotas(ratelimit.QuotasConfig{}); err == nil {
		t.Error("a configuration with no quota was accepted")
	}
}

func BenchmarkQuotas(b *testing.B) {
	answer := []byte(`{"jsonrpc":"2.0","id":7,"result":{"content":[]}}`)
	tool := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(answer)
	})
	for name, cost := range map[string]int{"a free tool": 0, "a charged tool": 1} {
		b.Run(name, func(b *testing.B) {
			cfg := daily(ratelimit.Unlimited)
			cfg.Costs = map[string]int{"*": cost}
			_, h := metered(b, cfg, tool)
			b.ReportAllocs()
			for b.Loop() {
				callAs(h, "ann", "search")
			}
		})
	}
}
