package together_test

import (
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/approvalkit"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
	"github.com/mcpmount/mcpmount/ratelimit"
)

// BenchmarkSoak has four callers make tenants, use every feature in them and remove them
// again, beside a tenant that stays and names that nobody has. It fails if the heap or
// the goroutines grow. Give it minutes, but fewer than a token's 15: -benchtime 2m.
//
// The caches' bounds are lowered, so that they are reached in the first quarter.
func BenchmarkSoak(b *testing.B) {
	var tenants, refunds atomic.Int64
	p := start(b, func(string) { refunds.Add(1) }, func(cfg *handlers.EndpointConfig) {
		cfg.Tenants.CacheSize, cfg.OAuth.CacheSize, cfg.OAuth.TenantIssuers.MaxIssuers, cfg.Catalog.MaxTenants = 100, 100, 20, 50
		cfg.Sessions.IdleTimeout = 2 * time.Second
		cfg.RateLimit.Limits = []ratelimit.Limit{{Name: "calls", Calls: 1_000_000, Window: 5 * time.Second}}
	})
	p.customers.Store("acme", customer{units: ratelimit.Unlimited})
	transport := &http.Transport{MaxIdleConnsPerHost: 4}
	defer transport.CloseIdleConnections()
	regular := visitor{b: b, product: p, client: &http.Client{Transport: transport}, user: "ann", tenant: "acme", authorization: p.signIn(b, "ann", "acme")}
	away := make(chan visitor, 50)
	for i := range cap(away) {
		away <- visitor{b: b, product: p, client: regular.client, user: fmt.Sprint("user-", i), tenant: fmt.Sprint("old-", i)}
	}

	var heaps, goroutines []float64
	for b.Loop() {
		var callers sync.WaitGroup
		for range 4 {
			callers.Go(func() {
				for start := time.Now(); time.Since(start) < time.Second && !b.Failed(); {
					n := int(tenants.Add(1))
					regular.visit(n)
					regular.newcomer(n)
					old := <-away
					old.comeBack(n)
					away <- old
				}
			})
		}
		callers.Wait()
		var stats runtime.MemStats
		runtime.GC()
		runtime.GC() // pools take two
		runtime.ReadMemStats(&stats)
		heaps, goroutines = append(heaps, float64(stats.HeapAlloc)/(1<<20)), append(goroutines, float64(runtime.NumGoroutine()))
	}

	if b.ReportMetric(float64(tenants.Load()), "new-tenants"); refunds.Load() != 3*tenants.Load() {
		b.Errorf("%d approvals led to %d refunds", 3*tenants.Load(), refunds.Load())
	}
	for unit, samples := range map[string][]float64{"heap-MiB": heaps, "goroutines": goroutines} {
		quarter := max(len(samples)/4, 1)
		early, late := slices.Max(samples[:min(2*quarter, len(samples))]), slices.Max(samples[len(samples)-quarter:])
		b.ReportMetric(early, "early-"+unit)
		if b.ReportMetric(late, "late-"+unit); late > 1.2*early {
			b.Errorf("%s grew from %.1f to %.1f", unit, early, late)
		}
	}
}

// A visitor is a clerk of one tenant.
type visitor struct {
	b *testing.B
	*product
	client                      *http.Client
	user, tenant, authorization string
	bought                      int // units of the quota, over all of the tenant's stays
}

// visitCost is what a visit takes from the quota.
const visitCost = 1 + refundCost

// newcomer makes a tenant with an issuer of its own, which goes when the tenant does.
func (v visitor) newcomer(n int) {
	issuer := oauthtest.NewIssuer()
	defer issuer.Close()
	v.user, v.tenant = "ann", fmt.Sprint("new-", n)
	v.customers.Store(v.tenant, customer{issuer: issuer, pro: n%3 == 0, units: visitCost})
	v.authorization = v.signIn(v.b, v.user, v.tenant)
	v.callStateless(http.StatusOK, "/approve?", "refund", -n)   // nobody answers
	v.callStateless(http.StatusOK, "/approve?", rand.Text(), n) // a tool that is not listed counts as destructive
	v.visitAndLeave(n)
}

// comeBack restores a tenant of the product's own issuer. Its user keeps one token, since
// the authorization server remembers 10,000, which is more than a soak could sign in.
func (v *visitor) comeBack(n int) {
	v.bought += visitCost
	v.customers.Store(v.tenant, customer{units: v.bought})
	v.invalidate()
	if v.authorization == "" {
		v.authorization = v.signIn(v.b, v.user, v.tenant)
	}
	v.visitAndLeave(n)
}

func (v visitor) invalidate() {
	for _, r := range v.replicas {
		r.endpoint.Tenants().Invalidate(v.tenant)
		r.issuer.Tenants().Invalidate(v.tenant)
	}
}

// visitAndLeave uses up a tenant's quota, and removes the tenant.
func (v visitor) visitAndLeave(n int) {
	v.visit(n)
	v.callStateless(http.StatusTooManyRequests, "used up", "invoice", n)

	v.customers.Delete(v.tenant)
	if n%2 == 0 { // the others are left in the caches
		v.invalidate()
		v.callStateless(http.StatusNotFound, "tenant", "invoice", n)
	}
}

// visit opens a session at replica a, which it abandons, and has a refund that it asks for
// there run at replica b.
func (v visitor) visit(n int) {
	header, _ := v.send(http.StatusOK, "serverInfo", testkit.Initialize)
	in := func(status int, words, body string) string {
		_, text := v.send(status, words, body, "Mcp-Session-Id", header.Get("Mcp-Session-Id"))
		return text
	}
	in(http.StatusAccepted, "", `{"jsonrpc":"2.0","method":"notifications/initialized"}`)
	in(http.StatusOK, "refund", testkit.RPC("tools/list", "{}"))
	in(http.StatusOK, "of "+v.tenant+" at a, "+hiddenCard, call("invoice", n, ""))
	asked := in(http.StatusOK, "/approve?", call("refund", n, ""))
	approvalkit.Answer(v.browser(v.b, v.user, "b"), approvalkit.Link(v.b, strings.ReplaceAll(asked, `\u0026`, "&")), "allow")
	v.callStateless(http.StatusOK, "of "+v.tenant+" at b, "+hiddenCard, "refund", n)

	v.send(http.StatusNotFound, "", call("invoice", n, ""), "Mcp-Session-Id", rand.Text())
	v.send(http.StatusUnauthorized, "token", testkit.Initialize, "Authorization", "Bearer "+rand.Text())
	for range 5 {
		v.tenant = strings.ToLower(rand.Text())
		v.send(http.StatusNotFound, "tenant", testkit.Initialize)
	}
}

func call(tool string, number int, more string) string {
	return testkit.RPC("tools/call", fmt.Sprintf(`{"name":%q,"arguments":{"order":%d}%s}`, tool, number, more))
}

func (v visitor) callStateless(status int, words, tool string, number int) {
	const meta = `,"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}`
	v.send(status, words, call(tool, number, meta),
		"Replica", "b", "Mcp-Protocol-Version", testkit.StatelessEra, "Mcp-Method", "tools/call", "Mcp-Name", tool)
}

func (v visitor) send(status int, words, body string, header ...string) (http.Header, string) {
	r := must(http.NewRequestWithContext(v.b.Context(), http.MethodPost, v.url(v.tenant), strings.NewReader(body)))
	r.Header = testkit.NewRequest(http.MethodPost, "", append([]string{"Authorization", v.authorization}, header...)...).Header
	resp, err := v.client.Do(r)
	if err != nil {
		v.b.Error(err)
		return nil, ""
	}
	defer resp.Body.Close()
	got, _ := io.ReadAll(resp.Body)
	if resp.StatusCode != status || !strings.Contains(string(got), words) {
		v.b.Errorf("%s, %.100s: got %d %.300s, want %d with %q", v.tenant, body, resp.StatusCode, got, status, words)
	}
	return resp.Header, string(got)
}
