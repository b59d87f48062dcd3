package handlers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/netip"
	"net/url"
	"slices"
	"strings"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/route"
	"github.com/mcpmount/mcpmount/internal/tenanturl"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/sessions"
)

// EndpointConfig configures an [Endpoint]. It needs URL and exactly one of
// OAuth, Identify and InsecureNoAuth. Every other field has a safe default.
type EndpointConfig struct {
	// URL is the endpoint's address as clients know it, such as
	// "https://shop.example/mcp". It gives the path to mount, the Host and Origin
	// to allow, and the audience that tokens must name.
	URL string
	// Tenants serves many customers, each at a URL of its own. URL then has {tenant}
	// in its path or its host: "https://saas.example/t/{tenant}/mcp".
	Tenants *reqctx.TenantsConfig

	// OAuth authenticates by bearer tokens. Its Resource is URL.
	OAuth *oauth.Config
	// Identify authenticates by the app's own login, as in [reqctx.Identify].
	// An anonymous caller gets in only if there is a Policy.
	Identify func(*http.Request) (reqctx.Principal, error)
	// InsecureNoAuth lets in everyone who can reach the endpoint, as anonymous.
	InsecureNoAuth bool

	// Policy says who may do what. With none, whoever gets in may do everything.
	Policy *mcpmw.Policy
	// ChallengeInResult is that of [mcpmw.AuthorizerConfig].
	ChallengeInResult func(*http.Request) bool
	// Catalog keeps the handler's lists. It is used only by a Policy's rules by
	// annotation, and if its ServeLists is set.
	Catalog mcpmw.CatalogConfig
	// Workspaces reads the workspace headers, which are otherwise ignored.
	Workspaces *reqctx.WorkspacesConfig

	// Guard allows further hosts and web pages, beside URL's own origin.
	Guard mcpmw.GuardConfig
	// MaxBytes is the largest body. The default is 4 MiB.
	MaxBytes int64
	// Budget bounds the bodies and the calls in flight.
	Budget mcpmw.BudgetConfig
	// RateLimit bounds each caller's calls.
	RateLimit ratelimit.Config
	// Quotas allows each tenant or caller so many tool calls in a day or a month.
	// Its Store defaults to that of RateLimit.
	Quotas *ratelimit.QuotasConfig
	// Tasks binds each task to its caller. Its MaxOpen defaults to RateLimit.MaxInFlight.
	Tasks mcpmw.TasksConfig
	// Sessions bounds and expires sessions.
	Sessions sessions.Config
	// Streams keeps long responses alive.
	Streams mcpmw.StreamsConfig
	// Timeout gives each call a deadline.
	Timeout mcpmw.TimeoutConfig
	// Results caps and rewrites the results of tools, which otherwise pass unread.
	Results *mcpmw.ResultsConfig

	// Middleware is the app's own, the first outermost. It runs once the caller
	// and the workspace are known and the limits are met, and before the policy.
	Middleware []func(http.Handler) http.Handler
	// Inner is the app's own too, and runs once the policy has allowed a request and
	// its session is known. It is the place for package approval.
	Inner []func(http.Handler) http.Handler
	// Outer is the app's own too, but runs ahead of every piece, and so sees
	// unauthenticated and refused requests. It is the place for otelmcp. A request
	// that it turns down has no audit event.
	Outer []func(http.Handler) http.Handler
	// Observe is told of every request. The default is [mcpmw.AuditLog] to Logger.
	Observe func(context.Context, mcpmw.Event)
	// AuditArguments lists, for each tool, the arguments that go into its events,
	// as in [mcpmw.ObserverConfig]. With none listed, no argument is recorded.
	AuditArguments map[string][]string
	// ClientAddr returns a request's address, for each piece that has no such
	// function of its own. The default is the connection's address, so an app
	// behind a proxy must set it.
	ClientAddr func(*http.Request) netip.Addr
	// Logger is for each piece that has none of its own. The default is
	// [slog.Default].
	Logger *slog.Logger
}

// A publicURL is the endpoint's URL, taken apart. It may have {tenant} in it.
type publicURL struct {
	text, path string
	origin     string // empty with tenants, where the guard allows each its own
}

// publicURL parses cfg.URL. An error does not quote it, since it may hold a password.
func (cfg *EndpointConfig) publicURL() (publicURL, error) {
	text := strings.TrimSpace(cfg.URL)
	if cfg.Tenants != nil {
		template, err := tenanturl.Parse(text)
		if err != nil {
			return publicURL{text: "https://example.invalid/{tenant}"}, err
		}
		return publicURL{text: text, path: template.Path}, nil
	}
	standIn := publicURL{text: "https://example.invalid"} // so that the pieces report only their own faults
	u, err := parseURL(text)
	switch {
	case tenanturl.Has(text):
		return standIn, errors.New("has the placeholder {tenant}, and Tenants is not set; set it, or give one real URL")
	case err != nil:
		return standIn, fmt.Errorf("%w; give the one address that clients use, such as https://shop.example/mcp", err)
	case u.User != nil || u.RawQuery != "" || u.ForceQuery || u.Fragment != "":
		return standIn, errors.New("has a user, a query or a fragment; give only a scheme, a host and a path")
	}
	if err := route.Check(u.Path); err != nil {
		return standIn, fmt.Errorf("%w; give a plain path such as /mcp", err)
	}
	return publicURL{u.String(), u.Path, u.Scheme + "://" + u.Host}, nil
}

// check adds the faults that no piece's own configuration shows.
func (cfg *EndpointConfig) check(f *faults.List) {
	ways := len(slices.DeleteFunc([]bool{cfg.OAuth != nil, cfg.Identify != nil, cfg.InsecureNoAuth}, func(set bool) bool { return !set }))
	f.AddIf(ways == 0, "OAuth", "is not set, so nothing authenticates callers; set OAuth or Identify, or InsecureNoAuth to let everyone in")
	f.AddIf(ways > 1, "OAuth", "more than one of OAuth, Identify and InsecureNoAuth is set; keep one")
	if o := cfg.OAuth; o != nil {
		f.AddIf(o.Resource != "" && !strings.EqualFold(strings.TrimSuffix(o.Resource, "/"), strings.TrimSuffix(cfg.URL, "/")),
			"OAuth.Resource", "differs from URL, so clients would reject the metadata; leave it empty")
		f.AddIf(o.AllowAnonymous && cfg.Policy == nil,
			"Policy", "is not set, so OAuth.AllowAnonymous would open every tool to everyone; set a policy with Public rules")
	}
	f.AddIf(cfg.Tenants != nil && cfg.Tenants.URL != "" && cfg.Tenants.URL != cfg.URL, "Tenants.URL", "differs from URL; leave it empty")
	byTenant := func(l ratelimit.Limit) bool { return l.By&ratelimit.ByTenant != 0 }
	f.AddIf(cfg.Tenants == nil && (cfg.RateLimit.By&ratelimit.ByTenant != 0 || slices.ContainsFunc(cfg.RateLimit.Limits, byTenant)),
		"Tenants", "is not set, and RateLimit counts ByTenant; set it, or count in another way")
	f.AddIf(cfg.ChallengeInResult != nil && cfg.Policy == nil, "ChallengeInResult", "does nothing without a Policy; set one")
	f.AddIf(cfg.Catalog.ServeLists && cfg.Workspaces != nil && !cfg.Catalog.SameInEveryWorkspace, "Catalog.SameInEveryWorkspace",
		"is not set, so ServeLists could show one workspace's list in another; set it if the lists do not depend on the workspace, or turn ServeLists off")
	cfg.checkQuotas(f)
	f.NotNegative("MaxBytes", cfg.MaxBytes)
	noNil := func(field string, list []middleware) {
		for i, m := range list {
			f.AddIf(m == nil, fmt.Sprintf("%s[%d]", field, i), "is nil; remove it")
		}
	}
	noNil("Middleware", cfg.Middleware)
	noNil("Inner", cfg.Inner)
	noNil("Outer", cfg.Outer)
}

// share hands the endpoint's URL, ClientAddr and Logger to the pieces'
// configurations, without changing those that the caller still holds.
func (cfg *EndpointConfig) share(public publicURL) {
	addrs := []*func(*http.Request) netip.Addr{&cfg.RateLimit.ClientAddr, &cfg.Sessions.ClientAddr}
	// The other pieces log only during a request, where Recover lends them Logger.
	cfg.RateLimit.Logger, cfg.Sessions.Logger = cmp.Or(cfg.RateLimit.Logger, cfg.Logger), cmp.Or(cfg.Sessions.Logger, cfg.Logger)
	cfg.Tasks.MaxOpen, cfg.Tasks.Logger = cmp.Or(cfg.Tasks.MaxOpen, max(cfg.RateLimit.MaxInFlight, 0)), cmp.Or(cfg.Tasks.Logger, cfg.Logger)
	if public.origin != "" {
		cfg.Guard.Origins = append(slices.Clip(cfg.Guard.Origins), public.origin)
	}
	if cfg.Tenants != nil {
		cfg.Tenants = new(*cfg.Tenants)
		cfg.Tenants.URL, cfg.Tenants.Logger = public.text, cmp.Or(cfg.Tenants.Logger, cfg.Logger)
		addrs = append(addrs, &cfg.Tenants.ClientAddr)
	}
	if cfg.OAuth != nil {
		cfg.OAuth = new(*cfg.OAuth)
		cfg.OAuth.Resource, cfg.OAuth.Logger = public.text, cmp.Or(cfg.OAuth.Logger, cfg.Logger)
		addrs = append(addrs, &cfg.OAuth.ClientAddr)
	}
	cfg.shareWithQuotas()
	for _, addr := range addrs {
		if *addr == nil {
			*addr = cfg.ClientAddr
		}
	}
	if cfg.Observe == nil {
		cfg.Observe = mcpmw.AuditLog(cfg.Logger)
	}
}

// identify returns the middleware for cfg.Identify. With no policy to say what
// is public, nothing is.
func (cfg *EndpointConfig) identify() middleware {
	who := cfg.Identify
	if cfg.Policy != nil {
		return reqctx.Identify(who)
	}
	return reqctx.Identify(func(r *http.Request) (reqctx.Principal, error) {
		p, err := who(r)
		if errors.Is(err, reqctx.ErrAnonymous) {
			err = fmt.Errorf("%w: an anonymous caller needs a Policy with Public rules", reqctx.ErrUnauthenticated)
		}
		return p, err
	})
}

// parseURL parses the URL of an endpoint. An error does not quote it, since it
// may hold a password.
func parseURL(text string) (*url.URL, error) {
	if address.HasPlaceholder(text) {
		return nil, errors.New("has a wildcard or a placeholder")
	}
	u, err := url.Parse(text)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" {
		return nil, errors.New("is not an http or https URL")
	}
	return u, nil
}
