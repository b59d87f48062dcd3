package together_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	_ "github.com/ncruces/go-sqlite3/driver"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/approvalkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
	"github.com/mcpmount/mcpmount/mcpmw/redistasks"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/oauth/authserver/sqlstore"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/ratelimit/redislimit"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/sessions"
	"github.com/mcpmount/mcpmount/sessions/redisstore"
)

const (
	// card is in each answer of the billing service, and must reach no client.
	card, hiddenCard = "4111-1111-1111-1111", "[card]"
	// refundCost is in units of the quota. The other tools cost 1.
	refundCost = 2
	// patience keeps a busy machine from looking like an outage of Redis.
	patience = 20 * time.Second
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// A customer is a tenant, as the product's database has it. All of its issuer's users
// belong to it. Bob may only read, and the others are clerks.
type customer struct {
	issuer *oauthtest.Issuer // its own, or nil for the product's authorization server
	pro    bool              // its server has one more tool
	units  int               // for a month
}

// A product is two replicas, "a" and "b", at one URL. They share Redis, an SQLite file,
// a signing key and the table of customers. The header Replica chooses between them,
// as a balancer's cookie would, so a client's session sticks.
type product struct {
	base, billing string
	replicas      map[string]*replica
	customers     sync.Map // by name
	lists         atomic.Int64
	// onRefund is told of each refund that the billing service makes.
	onRefund func(line string)
}

type replica struct {
	mux      *http.ServeMux
	endpoint *handlers.Endpoint
	issuer   *authserver.Server
}

// start runs a product until the test ends. tune may change each replica's settings.
func start(t testing.TB, onRefund func(string), tune func(*handlers.EndpointConfig)) *product {
	p := &product{replicas: map[string]*replica{}, onRefund: onRefund}
	front, billing := http.NewServeMux(), http.NewServeMux() // they listen first, for their URLs
	redis, file := testkit.StartRedis(t), filepath.Join(t.TempDir(), "app.db")
	p.base, p.billing = testkit.Listen(t, front), testkit.Listen(t, billing)
	key := authserver.GenerateKey()
	for _, name := range []string{"a", "b"} {
		db := must(sql.Open("sqlite3", "file:"+file+"?_pragma=busy_timeout(60000)&_pragma=journal_mode(wal)&_pragma=synchronous(off)"))
		t.Cleanup(func() { _ = db.Close() })
		db.SetMaxOpenConns(1)
		p.replicas[name] = p.newReplica(t, name, redis, must(sqlstore.Open(t.Context(), db)), key, tune)
	}
	front.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		chosen, ok := p.replicas[r.Header.Get("Replica")]
		if !ok {
			chosen = p.replicas["a"]
		}
		chosen.mux.ServeHTTP(w, r)
	})
	auth := must(oauth.New(oauth.Config{Resource: p.billing, Issuer: p.base, CacheSize: 100, Logger: testkit.Quiet}))
	t.Cleanup(func() { _ = auth.Shutdown(context.Background()) })
	billing.Handle("/", auth.Middleware(http.HandlerFunc(p.serveBilling)))
	return p
}

func (p *product) newReplica(t testing.TB, name string, redis *testkit.Redis, store authserver.Store, key []byte, tune func(*handlers.EndpointConfig)) *replica {
	client := redis.Client()
	cfg := handlers.EndpointConfig{
		URL:     p.url("{tenant}"),
		Tenants: &reqctx.TenantsConfig{Lookup: p.lookUp, Member: p.isMember},
		OAuth: &oauth.Config{
			Issuer:        p.base,
			TenantIssuers: oauth.TenantIssuers{Networks: []netip.Prefix{netip.MustParsePrefix("127.0.0.0/8")}},
			Roles: func(_ context.Context, who reqctx.Principal) ([]string, error) {
				if who.Subject == "bob" {
					return nil, nil
				}
				return []string{"clerk"}, nil
			},
		},
		Policy:    &mcpmw.Policy{Tools: mcpmw.Rules{"*": {Roles: []string{"clerk"}}}, ReadOnlyTools: &mcpmw.Rule{}},
		Catalog:   mcpmw.CatalogConfig{ServeLists: true},
		RateLimit: ratelimit.Config{Store: must(redislimit.New(redislimit.Config{Client: client})), RequireStore: true, StoreTimeout: patience},
		Sessions:  sessions.Config{Store: must(redisstore.New(redisstore.Config{Client: client})), RequireStore: true, StoreTimeout: patience},
		Tasks:     mcpmw.TasksConfig{Store: must(redistasks.New(redistasks.Config{Client: client}))},
		Quotas: &ratelimit.QuotasConfig{
			Quotas:       []ratelimit.Quota{{Period: ratelimit.Monthly, By: ratelimit.ByTenant, Size: p.allowance}},
			Costs:        map[string]int{"refund": refundCost},
			StoreTimeout: patience,
		},
		Results: &mcpmw.ResultsConfig{Rewrite: func(_ context.Context, result *mcpmw.ToolResult) error {
			return result.ReplaceText(func(text string) string { return strings.ReplaceAll(text, card, hiddenCard) })
		}},
		Logger: slog.New(slog.NewJSONHandler(io.Discard, nil)),
	}
	if tune != nil {
		tune(&cfg)
	}

	signIn := authkit.Config(p.base, nil)
	login, _ := signIn.Login.(authserver.AppLogin)
	login.User = func(context.Context, string) (authserver.User, error) {
		return authserver.User{Scopes: []string{"read"}}, nil
	}
	signIn.Resource, signIn.Tenants, signIn.Login, signIn.Store, signIn.Keys = cfg.URL, cfg.Tenants, login, store, [][]byte{key}
	issuer := must(authserver.New(signIn))
	cfg.OAuth.Verifier = issuer
	cfg.OAuth.Downstream = map[string]oauth.Target{"billing": {URL: p.billing, Delegator: issuer}}

	ask := approvalkit.Config(p.base)
	ask.DestructiveTools, ask.Store = &approval.Rule{}, store
	ask.User = func(r *http.Request, tenant string) (approval.User, error) {
		subject, err := login.Subject(r)
		return approval.User{Issuer: p.issuerOf(tenant), Subject: subject}, err
	}
	gate := must(approval.New(ask))
	cfg.Inner = []testkit.Middleware{gate.Middleware}

	servers := map[bool]*mcp.Server{false: p.newServer(name, false), true: p.newServer(name, true)}
	endpoint := must(handlers.NewEndpoint(gosdk.HandlerFor(func(ctx context.Context) *mcp.Server {
		tenant, _ := reqctx.TenantFrom(ctx)
		c, _ := p.customer(tenant.Name)
		return servers[c.pro]
	}, nil), cfg))
	t.Cleanup(func() { _ = endpoint.Shutdown(context.Background()) })
	mux := http.NewServeMux()
	if err := errors.Join(issuer.Mount(mux), gate.Mount(mux), endpoint.Mount(mux)); err != nil {
		t.Fatal(err)
	}
	return &replica{mux, endpoint, issuer}
}

func (p *product) newServer(replica string, pro bool) *mcp.Server {
	server := testkit.NewServer()
	server.AddReceivingMiddleware(func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if method == "tools/list" {
				p.lists.Add(1)
			}
			return next(ctx, method, req)
		}
	})
	// Each tool passes its call on to the billing service.
	add := func(name string, readOnly bool) {
		tool := &mcp.Tool{Name: name, Annotations: &mcp.ToolAnnotations{ReadOnlyHint: readOnly}}
		mcp.AddTool(server, tool, func(ctx context.Context, _ *mcp.CallToolRequest, in order) (*mcp.CallToolResult, any, error) {
			client, err := oauth.Client(ctx, "billing")
			if err != nil {
				return nil, nil, err
			}
			resp, err := client.Post(fmt.Sprintf("%s/%s?order=%d&replica=%s", p.billing, name, in.Order, replica), "", nil)
			if err != nil {
				return nil, nil, err
			}
			defer resp.Body.Close()
			text, err := io.ReadAll(resp.Body)
			return testkit.TextResult(string(text)), nil, err
		})
	}
	add("invoice", true)
	add("refund", false)
	if pro {
		add("forecast", true)
	}
	return server
}

type order struct {
	Order int `json:"order"`
}

// serveBilling learns the user and the tenant from its own token alone.
func (p *product) serveBilling(w http.ResponseWriter, r *http.Request) {
	who, _ := reqctx.PrincipalFrom(r.Context())
	var claims struct {
		Tenant string `json:"tenant"`
	}
	if err := who.DecodeClaims(&claims); err != nil {
		http.Error(w, err.Error(), http.StatusBadRequest)
		return
	}
	line := fmt.Sprintf("%s %s for %s of %s at %s", r.URL.Path[1:], r.FormValue("order"), who.Subject, claims.Tenant, r.FormValue("replica"))
	if r.URL.Path == "/refund" {
		p.onRefund(line)
	}
	fmt.Fprint(w, line, ", ", card)
}

func (p *product) url(tenant string) string { return p.base + "/t/" + tenant + "/mcp" }

func (p *product) customer(name string) (customer, bool) {
	stored, _ := p.customers.Load(name)
	c, ok := stored.(customer)
	return c, ok
}

func (p *product) issuerOf(tenant string) string {
	if c, _ := p.customer(tenant); c.issuer != nil {
		return c.issuer.URL
	}
	return p.base
}

func (p *product) lookUp(_ context.Context, name string) (reqctx.Tenant, error) {
	c, ok := p.customer(name)
	switch {
	case !ok:
		return reqctx.Tenant{}, reqctx.ErrNoTenant
	case c.issuer != nil:
		return reqctx.Tenant{Issuer: c.issuer.URL}, nil
	}
	return reqctx.Tenant{}, nil
}

func (p *product) isMember(_ context.Context, who reqctx.Principal, tenant reqctx.Tenant) (bool, error) {
	return who.Issuer == p.issuerOf(tenant.Name), nil
}

func (p *product) allowance(ctx context.Context) (int, error) {
	tenant, _ := reqctx.TenantFrom(ctx)
	c, _ := p.customer(tenant.Name)
	return c.units, nil
}

// signIn returns the Authorization header of a user of a tenant.
func (p *product) signIn(t testing.TB, user, tenant string) string {
	if c, _ := p.customer(tenant); c.issuer != nil {
		return "Bearer " + c.issuer.Mint(oauthtest.Token{Audience: p.url(tenant), Subject: user})
	}
	token, _ := p.browser(t, user, "a").SignIn("resource", p.url(tenant))
	return "Bearer " + token
}

// browser returns that of a user who is logged in, and whose requests go to a replica.
func (p *product) browser(t testing.TB, user, replica string) *authkit.Agent {
	browser := authkit.NewAgent(t, nil, p.base, user)
	browser.Client.Transport = testkit.Sending(nil, "Replica", replica).Transport
	return browser
}
