package reqctx_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/reqctx"
)

// A saas has the tenants in plans, whose members are the users named after them.
type saas struct {
	*reqctx.Tenants
	handler http.Handler
	plans   sync.Map
	lookups atomic.Int64
	before  func(ctx context.Context, name string) error // runs in Lookup, if set
}

func newSaaS(t *testing.T, cfg reqctx.TenantsConfig) *saas {
	t.Helper()
	s := new(saas)
	s.plans.Store("acme", "free")
	if cfg.URL == "" {
		cfg.URL = "https://saas.example/t/{tenant}/mcp"
	}
	cfg.Logger = testkit.Quiet
	cfg.Lookup = func(ctx context.Context, name string) (reqctx.Tenant, error) {
		s.lookups.Add(1)
		plan, ok := s.plans.Load(name)
		if s.before != nil {
			if err := s.before(ctx, name); err != nil {
				return reqctx.Tenant{}, err
			}
		}
		if !ok {
			return reqctx.Tenant{}, fmt.Errorf("no row: %w", reqctx.ErrNoTenant)
		}
		return reqctx.Tenant{Values: map[string]string{"plan": fmt.Sprint(plan)}}, nil
	}
	cfg.Member = func(ctx context.Context, who reqctx.Principal, t reqctx.Tenant) (bool, error) {
		if who.Subject == "slow" {
			<-ctx.Done()
		}
		return who.Subject == t.Name, ctx.Err()
	}
	var err error
	if s.Tenants, err = reqctx.NewTenants(cfg); err != nil {
		t.Fatal(err)
	}
	s.handler = testkit.Chain(sayTenant, s.Middleware, testkit.HeaderLogin())
	return s
}

var sayTenant = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
	tenant, _ := reqctx.TenantFrom(r.Context())
	_, _ = io.WriteString(w, tenant.Name+" "+tenant.Values["plan"])
	clear(tenant.Values)
})

func get(h http.Handler, target string, header ...string) testkit.Reply {
	r := httptest.NewRequest(http.MethodGet, target, nil)
	for i := 0; i < len(header); i += 2 {
		r.Header.Set(header[i], header[i+1])
	}
	r.RemoteAddr = r.Header.Get("X-Addr") + ":1"
	return testkit.Serve(h, r)
}

func (s *saas) get(name string, header ...string) testkit.Reply {
	return get(s.handler, "/t/"+name+"/mcp", header...)
}

func (s *saas) want(t *testing.T, name, body string) {
	t.Helper()
	if got := s.get(name).Want(t, http.StatusOK).Body; got != body {
		t.Fatalf("got %q, want %q", got, body)
	}
}

func TestANameIsTheSameTenantOrNone(t *testing.T) {
	inPath, inHost := newSaaS(t, reqctx.TenantsConfig{}), newSaaS(t, reqctx.TenantsConfig{URL: "https://{tenant}.saas.example/mcp"})
	for target, want := range map[string]string{
		"/t/acme/mcp": "acme free", "/t/acme/mcp/": "acme free", "/t/%61cme/mcp": "acme free", "/acme/mcp": "acme free",
		"/t/ACME/mcp": "Try https://saas.example/t/acme/mcp.", "/t/acme%20/mcp": "no tenant named", "/t/%2561cme/mcp": "no tenant named",
		"/t/../mcp": "no tenant named", "/t/" + strings.Repeat("a", 64) + "/mcp": "no tenant named",
		"/t%2Facme/mcp": "names no tenant", "/t/acme%2Fmcp": "names no tenant", "/t/public/acme/mcp": "names no tenant", "/t//mcp": "names no tenant",
	} {
		if got := get(inPath.handler, target); !strings.Contains(got.Body, want) || (got.Status == http.StatusNotFound) == (want == "acme free") {
			t.Errorf("%s: got %d %s", target, got.Status, got.Body)
		}
	}
	for host, want := range map[string]int{
		"acme.saas.example": 200, "ACME.SaaS.example.:8443": 200,
		"saas.example": 404, "x.acme.saas.example": 404, "acme.saas.example.evil.example": 404, "acmesaas.example": 404, "127.0.0.1": 404,
	} {
		if got := get(inHost.handler, "https://"+host+"/mcp"); got.Status != want {
			t.Errorf("%s: got %d %s", host, got.Status, got.Body)
		}
	}
	if inPath.lookups.Load() != 1 || inHost.lookups.Load() != 1 {
		t.Errorf("there were %d and %d look-ups, and only acme is a name", inPath.lookups.Load(), inHost.lookups.Load())
	}
}

func TestTenantsComeChangeAndGo(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSaaS(t, reqctx.TenantsConfig{})
		s.want(t, "acme", "acme free")
		s.get("globex").Want(t, http.StatusNotFound)
		s.plans.Store("acme", "pro")
		s.plans.Store("globex", "free")
		s.get("globex").Want(t, http.StatusNotFound)
		time.Sleep(5 * time.Second)
		s.want(t, "globex", "globex free")
		s.want(t, "acme", "acme free")
		time.Sleep(25 * time.Second)
		s.want(t, "acme", "acme pro")

		s.plans.Delete("acme")
		s.Invalidate("acme")
		s.get("acme").Want(t, http.StatusNotFound)
		s.plans.Store("acme", "free")
		s.Invalidate("acme")
		s.want(t, "acme", "acme free")
	})
}

func TestALookupFromBeforeAnInvalidationIsNotKept(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSaaS(t, reqctx.TenantsConfig{})
		s.before = func(context.Context, string) error {
			if s.lookups.Load() == 1 {
				time.Sleep(time.Second)
			}
			return nil
		}
		go s.get("acme")
		synctest.Wait()
		s.plans.Store("acme", "pro")
		s.Invalidate("acme")
		s.want(t, "acme", "acme pro")
		time.Sleep(2 * time.Second)
		s.want(t, "acme", "acme pro")
	})
}

func TestInvalidatingOneNameLeavesOthersCached(t *testing.T) {
	s := newSaaS(t, reqctx.TenantsConfig{})
	s.before = func(context.Context, string) error {
		s.Invalidate(fmt.Sprint("other", s.lookups.Load()))
		return nil
	}
	for range 20 {
		s.want(t, "acme", "acme free")
	}
	if s.lookups.Load() > 10 { // two names share a counter once in 256 times
		t.Errorf("there were %d look-ups", s.lookups.Load())
	}
}

func TestAFailedLookupIs503(t *testing.T) {
	for name, before := range map[string]func(context.Context, string) error{
		"an error": func(context.Context, string) error { return errors.New("the database is down") },
		"a panic":  func(context.Context, string) error { panic("boom") },
		"a stall":  func(context.Context, string) error { time.Sleep(time.Hour); return nil },
	} {
		synctest.Test(t, func(t *testing.T) {
			s, began := newSaaS(t, reqctx.TenantsConfig{}), time.Now()
			s.before = before
			if got := s.get("acme"); got.Status != http.StatusServiceUnavailable || strings.Contains(got.Body, "database") || time.Since(began) > 5*time.Second {
				t.Errorf("%s: got %d %s after %v", name, got.Status, got.Body, time.Since(began))
			}
			time.Sleep(time.Hour)
			synctest.Wait() // for the stalled look-up to end
			s.before = nil
			s.want(t, "acme", "acme free")
		})
	}
}

func TestATenantHasOneName(t *testing.T) {
	tenants, err := reqctx.NewTenants(reqctx.TenantsConfig{
		URL: "https://saas.example/{tenant}", Logger: testkit.Quiet,
		Lookup: func(context.Context, string) (reqctx.Tenant, error) { return reqctx.Tenant{Name: "acme"}, nil },
		Member: func(context.Context, reqctx.Principal, reqctx.Tenant) (bool, error) { return true, nil },
	})
	if err != nil {
		t.Fatal(err)
	}
	get(tenants.Middleware(sayTenant), "/acme").Want(t, http.StatusOK)
	get(tenants.Middleware(sayTenant), "/acme-inc").Want(t, http.StatusServiceUnavailable)
}

func TestInventedNamesCostATenantNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSaaS(t, reqctx.TenantsConfig{CacheFor: time.Second, CacheSize: 10, MaxLookups: 4, MaxWaiting: 200})
		var running, peak atomic.Int64
		s.before = func(_ context.Context, name string) error {
			if name != "acme" {
				peak.Store(max(peak.Load(), running.Add(1)))
				defer running.Add(-1)
				time.Sleep(100 * time.Millisecond)
			}
			return nil
		}
		s.want(t, "acme", "acme free")
		time.Sleep(time.Second) // so that acme needs a look-up too

		var flood sync.WaitGroup
		var turnedAway atomic.Int64
		for i := range 300 {
			flood.Go(func() {
				if s.get(fmt.Sprint("invented", i), "X-Addr", "192.0.2.1").Status == http.StatusServiceUnavailable {
					turnedAway.Add(1)
				}
			})
		}
		synctest.Wait()
		began := time.Now()
		if s.get("acme", "X-Addr", "192.0.2.1").Want(t, http.StatusOK); time.Since(began) > 0 {
			t.Errorf("acme waited for %v", time.Since(began))
		}
		s.get("newcomer", "X-Addr", "192.0.2.2").Want(t, http.StatusNotFound)
		if flood.Wait(); peak.Load() != 4 || turnedAway.Load() != 200 {
			t.Errorf("%d look-ups ran at once, and %d requests were turned away", peak.Load(), turnedAway.Load())
		}
	})
}

func TestLookupsAreSharedAndTheCacheIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSaaS(t, reqctx.TenantsConfig{CacheSize: 10})
		s.before = func(ctx context.Context, _ string) error {
			if _, ok := reqctx.TenantFrom(ctx); ok || ctx.Value(http.ServerContextKey) != nil {
				t.Error("Lookup was given a request's values")
			}
			time.Sleep(time.Millisecond)
			return nil
		}
		var all sync.WaitGroup
		for range 100 {
			all.Go(func() { s.get("acme") })
			all.Go(func() { s.get("nobody") })
		}
		if all.Wait(); s.lookups.Swap(0) != 2 {
			t.Error("requests for one name did not share a look-up")
		}
		for range 2 {
			for i := range 100 {
				s.get(fmt.Sprint("invented", i))
			}
		}
		if got := s.lookups.Swap(0); got < 190 {
			t.Errorf("%d unknown names were remembered, with room for 10", 200-got)
		}
		if s.want(t, "acme", "acme free"); s.lookups.Load() != 0 {
			t.Error("unknown names pushed a tenant out")
		}
	})
}

func TestMemberIsAskedWhateverTheOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newSaaS(t, reqctx.TenantsConfig{})
		for _, h := range []http.Handler{s.handler, testkit.Chain(sayTenant, testkit.HeaderLogin(), s.Middleware)} {
			get(h, "/t/acme/mcp", "X-User", "acme").Want(t, http.StatusOK)
			get(h, "/t/acme/mcp", "X-User", "globex").WantRefusal(t, http.StatusForbidden, -31403, "", `does not belong to "acme"`)
			get(h, "/t/acme/mcp", "X-User", "slow").Want(t, http.StatusServiceUnavailable)
		}
		policy, err := mcpmw.NewAuthorizer(mcpmw.AuthorizerConfig{})
		if err != nil {
			t.Fatal(err)
		}
		get(testkit.Chain(sayTenant, policy.Middleware, s.Middleware), "/t/acme/mcp").Want(t, http.StatusInternalServerError)
	})
}

// A tool may lend its context to a request of its own, for another user.
func TestATenantDoesNotPassToAnotherCaller(t *testing.T) {
	s, inner := newSaaS(t, reqctx.TenantsConfig{}), testkit.Chain(sayTenant, testkit.HeaderLogin())
	outer := testkit.Chain(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		own := httptest.NewRequestWithContext(r.Context(), http.MethodGet, "/", nil)
		own.Header.Set("X-User", r.Header.Get("X-Inner"))
		inner.ServeHTTP(w, own)
	}), s.Middleware, testkit.HeaderLogin())
	for user, want := range map[string]string{"acme": "acme free", "globex": " "} {
		if got := get(outer, "/t/acme/mcp", "X-User", "acme", "X-Inner", user).Body; got != want {
			t.Errorf("%s got %q, want %q", user, got, want)
		}
	}
}

func TestTenantsConfigFaults(t *testing.T) {
	_, err := reqctx.NewTenants(reqctx.TenantsConfig{URL: "https://saas.example/mcp", CacheFor: 30, LookupTimeout: 5, CacheSize: -1, MaxLookups: -1, MaxWaiting: -1})
	for field := range strings.FieldsSeq("URL Lookup Member CacheFor LookupTimeout CacheSize MaxLookups MaxWaiting") {
		if err == nil || !strings.Contains(err.Error(), "TenantsConfig."+field+":") {
			t.Errorf("%s is not named in: %v", field, err)
		}
	}
}

func ExampleTenants() {
	tenants, err := reqctx.NewTenants(reqctx.TenantsConfig{
		URL: "https://{tenant}.saas.example/mcp",
		Lookup: func(_ context.Context, name string) (reqctx.Tenant, error) {
			if name != "acme" {
				return reqctx.Tenant{}, reqctx.ErrNoTenant
			}
			return reqctx.Tenant{DisplayName: "Acme Inc."}, nil
		},
		Member: func(_ context.Context, who reqctx.Principal, t reqctx.Tenant) (bool, error) {
			return who.HasRole("member of " + t.Name), nil
		},
	})
	if err != nil {
		panic(err)
	}
	h := tenants.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		tenant, _ := reqctx.TenantFrom(r.Context())
		fmt.Println("serving", tenant.DisplayName)
	}))
	for _, url := range []string{"https://acme.saas.example/mcp", "https://nobody.saas.example/mcp"} {
		w := httptest.NewRecorder()
		h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, url, nil))
		fmt.Println(w.Code)
	}
	// Output:
	// serving Acme Inc.
	// 200
	// 404
}
