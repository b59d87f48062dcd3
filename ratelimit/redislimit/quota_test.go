package redislimit_test

import (
	"context"
	"crypto/sha256"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/ratelimit/redislimit"
	"github.com/mcpmount/mcpmount/reqctx"
)

// atNoon is a zone in which no day ends during a test.
var atNoon = time.FixedZone("noon", (12-time.Now().UTC().Hour())*3600)

func quota(name string, size int) ratelimit.Quota {
	return ratelimit.Quota{Name: name, Period: ratelimit.Daily, Location: atNoon, Size: func(context.Context) (int, error) { return size, nil }}
}

func plan(size int) ratelimit.QuotasConfig {
	return ratelimit.QuotasConfig{Quotas: []ratelimit.Quota{quota("plan", size)}, StoreTimeout: time.Minute}
}

func quotaStore(t *testing.T, client redis.UniversalClient) *redislimit.Store {
	t.Helper()
	store, err := redislimit.New(redislimit.Config{Client: client, Name: t.Name()})
	if err != nil {
		t.Fatal(err)
	}
	return store
}

// A replica has quotas in front of a handler that runs every tool but "missing".
type replica struct {
	*ratelimit.Quotas
	handler http.Handler
	log     *testkit.Buffer
}

// newReplica keeps the counts on client, or in memory if that is nil.
func newReplica(t *testing.T, cfg ratelimit.QuotasConfig, client redis.UniversalClient) (r replica) {
	t.Helper()
	if cfg.Logger, r.log = testkit.Log(); client != nil {
		cfg.Store = quotaStore(t, client)
	}
	var err error
	if r.Quotas, err = ratelimit.NewQuotas(cfg); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = r.Shutdown(context.Background()) })
	r.handler = testkit.Chain(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if call, _ := reqctx.CallFrom(r.Context()); call.Name == "missing" {
			http.NotFound(w, r)
		}
	}), testkit.HeaderLogin(), r.Middleware)
	return r
}

func (r replica) call(user, tool string) testkit.Reply {
	return testkit.Post(r.handler, testkit.Call(tool), "X-User", user)
}

func (r replica) used(t *testing.T, quota, user string) int {
	t.Helper()
	units, _, err := r.UsedBy(t.Context(), quota, ratelimit.Account{Principal: reqctx.Principal{Issuer: "test", Subject: user}, Key: "all"})
	if err != nil {
		t.Fatal(err)
	}
	return units
}

// sharedPlan has a quota for each caller, and one for them all.
func sharedPlan(each, all int) ratelimit.QuotasConfig {
	cfg, together := plan(each), quota("all", all)
	together.Key = func(context.Context) (string, error) { return "all", nil }
	cfg.Quotas, cfg.Costs = append(cfg.Quotas, together), map[string]int{"3": 3, "10": 10, "missing": 2}
	return cfg
}

func TestQuotasContract(t *testing.T) {
	testkit.OnEveryRedis(t, func(t *testing.T, client redis.UniversalClient) {
		t.Run("the answers are those of memory", func(t *testing.T) {
			cfg := sharedPlan(40, 140)
			cfg.MaxKeys, cfg.Quotas = 4, append(cfg.Quotas, quota("counted", ratelimit.Unlimited))
			memory, random, seen := newReplica(t, cfg, nil), rand.New(rand.NewPCG(1, 2)), map[int]int{}
			for i := range 150 {
				restarted := newReplica(t, cfg, client)
				user, tool := fmt.Sprint("user", random.IntN(6)), []string{"1", "3", "10", "missing"}[random.IntN(4)]
				got, want := restarted.call(user, tool), memory.call(user, tool)
				if seen[got.Status]++; got.Status != want.Status || got.Body != want.Body || restarted.used(t, "counted", user) != memory.used(t, "counted", user) {
					t.Fatalf("call %d: got %v, want %v", i, got, want)
				}
			}
			if len(seen) != 4 {
				t.Errorf("the statuses were %v, want 200, 404, 429 and 503", seen)
			}
		})
		t.Run("64 callers on 8 replicas", func(t *testing.T) { crowd(t, client) })
	})
}

// crowd has callers with mixed costs use up their own quotas and one that they share.
func crowd(t *testing.T, client redis.UniversalClient) {
	const callers, each, all = 64, 30, 1501
	var replicas [8]replica
	for i := range replicas {
		replicas[i] = newReplica(t, sharedPlan(each, all), client)
	}
	var total atomic.Int64
	var spent [callers]int
	var cheapestRefused [callers]int // that would have fitted the caller's own quota
	var wg sync.WaitGroup
	for caller := range callers {
		wg.Go(func() {
			random := rand.New(rand.NewPCG(7, uint64(caller)))
			cheapestRefused[caller] = all
			for range 16 {
				cost := []int{1, 3, 10}[random.IntN(3)]
				switch reply := replicas[random.IntN(len(replicas))].call(fmt.Sprint(caller), fmt.Sprint(cost)); {
				case reply.Status == http.StatusOK:
					spent[caller] += cost
					total.Add(int64(cost))
				case reply.Status != http.StatusTooManyRequests:
					t.Errorf("got %v", reply)
				case spent[caller]+cost <= each:
					cheapestRefused[caller] = min(cheapestRefused[caller], cost)
				}
			}
		})
	}
	wg.Wait()
	used := replicas[0].used(t, "all", "")
	if used != int(total.Load()) || used > all || used < all-10 {
		t.Errorf("calls of %d units ran, and %d of %d are used", total.Load(), used, all)
	}
	for caller := range callers {
		if own := replicas[1].used(t, "plan", fmt.Sprint(caller)); own != spent[caller] || own > each {
			t.Errorf("caller %d ran calls of %d units, and has used %d of %d", caller, spent[caller], own, each)
		}
		if cost := cheapestRefused[caller]; used+cost <= all { // counts only rise, so it fitted then too
			t.Errorf("caller %d was refused a cost of %d that fits", caller, cost)
		}
	}
}

func TestAChargeOrARefundThatIsSentTwiceCountsOnce(t *testing.T) {
	server := testkit.StartRedis(t)
	t.Run("a reply is lost", func(t *testing.T) {
		proxy := server.Proxy(t)
		r := newReplica(t, plan(3), proxy.Client)
		for _, status := range []int{200, 200, 200, 429} {
			proxy.LoseNextReply()
			r.call("ann", "search").Want(t, status)
		}
		if used := r.used(t, "plan", "ann"); used != 3 || proxy.Lost.Load() != 4 {
			t.Errorf("%d used, with %d replies lost", used, proxy.Lost.Load())
		}
	})
	t.Run("copies arrive late", func(t *testing.T) {
		client := server.Client()
		var copies []func()
		r := newReplica(t, plan(3), &testkit.ScriptClient{UniversalClient: client, Run: func(ctx context.Context, script string, keys []string, args []any) *redis.Cmd {
			copies = append(copies, func() { client.Eval(t.Context(), script, keys, args...) })
			return client.Eval(ctx, script, keys, args...)
		}})
		r.call("ann", "search").Want(t, 200)
		r.call("ann", "missing").Want(t, 404)
		for i, send := range copies {
			if send(); r.used(t, "plan", "ann") != 1 {
				t.Fatalf("copy %d changed the count", i)
			}
		}
	})
}

func TestAChargeThatTimesOutIsGivenBack(t *testing.T) {
	for name, chargeIsFirst := range map[string]bool{"it was applied": true, "its refund overtakes it": false} {
		t.Run(name, func(t *testing.T) {
			client := testkit.StartRedis(t).Client()
			refunded, charged := make(chan struct{}), make(chan struct{})
			cfg := plan(9)
			cfg.StoreTimeout = 200 * time.Millisecond
			var once sync.Once
			r := newReplica(t, cfg, &testkit.ScriptClient{UniversalClient: client, Run: func(_ context.Context, script string, keys []string, args []any) *redis.Cmd {
				isCharge := strings.Contains(script, "HLEN")
				if isCharge && !chargeIsFirst {
					<-refunded
				} else if !isCharge && chargeIsFirst {
					<-charged
				}
				reply := client.Eval(t.Context(), script, keys, args...)
				if isCharge {
					close(charged)
					<-refunded
				} else {
					once.Do(func() { close(refunded) })
				}
				return reply
			}})
			r.call("ann", "search").WantRefusal(t, 503, -31503, "7", "Try again")
			testkit.Eventually(t, "both have arrived", func() bool { return isClosed(charged) && isClosed(refunded) })
			want(t, "used", newReplica(t, plan(9), client).used(t, "plan", "ann"), 0)
		})
	}
}

func isClosed(c chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

func TestQuotasWhileRedisStalls(t *testing.T) {
	for allow, status := range map[bool]int{false: 503, true: 200} {
		t.Run(fmt.Sprint("InsecureAllowWhileStoreDown=", allow), func(t *testing.T) {
			server := testkit.StartRedis(t)
			patient, cfg := newReplica(t, plan(9), server.Client()), plan(9)
			cfg.StoreTimeout, cfg.InsecureAllowWhileStoreDown, cfg.Costs = 300*time.Millisecond, allow, map[string]int{"help": 0}
			r := newReplica(t, cfg, server.Client())
			patient.call("ann", "search").Want(t, 200)

			resume := server.Stall()
			r.call("ann", "missing").Want(t, max(status, 404))
			r.call("bob", "search").Want(t, status)
			r.call("bob", "help").Want(t, 200)
			testkit.Post(r.handler, testkit.Initialize, "X-User", "bob").Want(t, 200)
			resume()

			testkit.Eventually(t, "the store is back", func() bool {
				r.call("cat", "missing")
				return strings.Contains(r.log.String(), "the store is back")
			})
			testkit.Eventually(t, "only the call that ran is charged", func() bool { return patient.used(t, "plan", "ann") == 1 })
		})
	}
}

func TestQuotasSurviveAFailover(t *testing.T) {
	sentinel := testkit.StartSentinel(t)
	r := newReplica(t, plan(2), sentinel.Client)
	r.call("ann", "search").Want(t, 200)
	sentinel.FailOver()
	r.call("ann", "search").Want(t, 200)
	r.call("ann", "search").Want(t, 429)
}

func TestAnEndpointKeepsItsQuotasInTheRateLimitsStore(t *testing.T) {
	client, quotas := testkit.StartRedis(t).Client(), plan(1)
	for _, status := range []int{200, 429} {
		endpoint, err := handlers.NewEndpoint(new(testkit.Counter), handlers.EndpointConfig{
			URL: "http://localhost/mcp", Logger: testkit.Quiet,
			Identify: func(*http.Request) (reqctx.Principal, error) {
				return reqctx.Principal{Issuer: "test", Subject: "ann"}, nil
			},
			RateLimit: ratelimit.Config{Store: quotaStore(t, client)}, Quotas: &quotas,
		})
		if err != nil || quotas.Store != nil {
			t.Fatalf("got %v, and the app's configuration has the Store %v", err, quotas.Store)
		}
		testkit.Post(endpoint, testkit.Call("search")).Want(t, status)
		_ = endpoint.Shutdown(t.Context())
	}

	// Replicas of other versions share these keys, so their form must not change.
	prefix := "mcpmount:quota:v1:{" + t.Name() + "}:"
	table, digest := prefix+"used:plan:"+time.Now().In(atNoon).Format(time.DateOnly), sha256.Sum256([]byte("i\x04tests\x03annk\x00"))
	if got := client.HGetAll(t.Context(), table).Val(); len(got) != 1 || got[string(digest[:16])] != "1" {
		t.Errorf("%s holds %q", table, got)
	}
	keys := client.Keys(t.Context(), prefix+"*").Val()
	want(t, "a table and two receipts", len(keys), 3)
	for _, key := range keys {
		least, most := 9*time.Minute, 10*time.Minute
		if key == table {
			least, most = 11*time.Hour+50*time.Minute, 13*time.Hour
		}
		if ttl := client.TTL(t.Context(), key).Val(); ttl < least || ttl > most {
			t.Errorf("%s expires in %v", key, ttl)
		}
	}
}
