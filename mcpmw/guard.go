package mcpmw

import (
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

// GuardConfig configures a [Guard]. The zero value serves only loopback names,
// and no web page but the server's own.
type GuardConfig struct {
	// Origins lists the server's own public origins, and those of web pages
	// that may call it: "https://shop.example". A request's Origin must be one of
	// them, and its Host must be the host of one, on any port.
	//
	// "https://*.shop.example" stands for its subdomains at any depth, and
	// "http://localhost:*" for any port. An origin with an app's own scheme, such
	// as "chrome-extension://abc", allows no Host.
	Origins []string
	// InsecureAnyHost accepts every Host. A web page can then reach a server on
	// a private network through DNS rebinding, with requests that have no Origin.
	InsecureAnyHost bool
	// InsecureAnyOrigin lets every web page call the server and read its answers.
	InsecureAnyOrigin bool
	// Logger is told of refusals. The default is the endpoint's, or [slog.Default].
	Logger *slog.Logger
}

// A Guard keeps web pages that the server does not trust away from it, and
// lets those that it does trust through CORS. It is safe for concurrent use.
//
// It never believes a forwarding header: a proxy must pass on the public Host,
// or send a loopback one. It allows no cookies across origins, and its CORS
// headers take the place of any that the handler sets. Behind [reqctx.Tenants] it
// also allows the origin of the request's tenant.
type Guard struct {
	origins            []origin
	anyHost, anyOrigin bool
	log                *slog.Logger
}

// NewGuard checks cfg and returns its Guard.
func NewGuard(cfg GuardConfig) (*Guard, error) {
	g := &Guard{anyHost: cfg.InsecureAnyHost, anyOrigin: cfg.InsecureAnyOrigin, log: cfg.Logger}
	f := faults.In("mcpmw: GuardConfig")
	for i, text := range cfg.Origins {
		o, err := parseOriginPattern(text)
		f.AddIf(err != nil, fmt.Sprintf("Origins[%d]", i), "%q %w", text, err)
		g.origins = append(g.origins, o)
	}
	if err := f.Err(); err != nil {
		return nil, err
	}
	return g, nil
}

// Middleware refuses a foreign Host or Origin with 403, and answers preflight
// requests. Put it before authentication, since a preflight has no token, and
// so that a page can read a 401.
func (g *Guard) Middleware(next http.Handler) http.Handler {
	wiring.MustBeMade(g != nil, "mcpmw.NewGuard")
	varyOrigin := []string{"Origin"}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		if x.Local {
			next.ServeHTTP(w, r)
			return
		}
		h := w.Header()
		if vary := h["Vary"]; vary == nil {
			h["Vary"] = varyOrigin
		} else {
			h["Vary"] = append(vary, "Origin")
		}
		if refusal := g.check(r, x.OwnTenant()); refusal != nil {
			exchange.Refuse(w, r, g.log, refusal)
			return
		}
		x.TrustedHost = r.Host
		if from := message.Header(r.Header, "Origin"); from != "" {
			h.Set("Access-Control-Allow-Origin", from)
			if r.Method == http.MethodOptions && r.Header.Get("Access-Control-Request-Method") != "" {
				preflight(w, r)
				return
			}
			h.Add("Access-Control-Expose-Headers",
				"WWW-Authenticate, Mcp-Session-Id, Mcp-Protocol-Version, Retry-After, RateLimit, RateLimit-Policy")
			w = keepCORS(w)
		}
		next.ServeHTTP(w, r)
	})
}

func (g *Guard) check(r *http.Request, tenant *exchange.Tenant) *exchange.Refusal {
	var tenantOrigin origin // allows the tenant's own host and pages, and no other tenant's
	if tenant != nil {
		tenantOrigin, _ = parseOrigin(tenant.Origin)
	}
	name, port := splitHost(r.Host)
	loopback := address.IsLoopback(strings.Trim(name, "[]")) // a name that no attacker's DNS can point anywhere
	if !g.anyHost && !loopback && (name == "" || name != tenantOrigin.name) && !slices.ContainsFunc(g.origins, func(o origin) bool { return o.isWeb() && o.hasName(name) }) {
		return foreign("Host", r.Host, "foreign_host")
	}
	sent := r.Header["Origin"]
	if len(sent) == 0 || g.anyOrigin {
		return nil
	}
	// A proxy may add the header that is there already.
	if from, ok := parseOrigin(sent[0]); ok && !slices.ContainsFunc(sent, func(other string) bool { return other != sent[0] }) {
		own := loopback && from.isWeb() && from == newOrigin(from.scheme, name, port)
		if own || from == tenantOrigin || slices.ContainsFunc(g.origins, from.matches) {
			return nil
		}
	}
	return foreign("Origin", strings.Join(sent, ", "), "foreign_origin")
}

func foreign(header, value, reason string) *exchange.Refusal {
	return &exchange.Refusal{
		Piece: "guard", Reason: reason, Status: http.StatusForbidden, NoID: true,
		Message: fmt.Sprintf("This server does not serve the %s %q. Its operator can add it to the allowed origins.", header, message.Clip(value)),
		Cause:   fmt.Errorf("the %s %q is not among GuardConfig.Origins; add it there if you trust it", header, message.Clip(value)),
	}
}
