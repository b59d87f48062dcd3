package ratelimit

import (
	"fmt"
	"log/slog"
	"math"
	"net/http"
	"net/netip"
	"regexp"
	"time"

	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

const (
	defaultCalls      = 600
	defaultUpkeep     = 6000
	defaultInFlight   = 128
	defaultMaxKeys    = 100_000
	defaultKeyTimeout = 5 * time.Second

	upkeepName   = "upkeep"
	inFlightName = "in-flight"

	invalidBy = "it is not a valid combination; join any of ByPrincipal, ByClient, ByAddress, ByTool and ByTenant, or use Everyone alone"
)

// Config configures a [Limiter]. The zero value allows each caller 600 calls a
// minute, 128 of them at once.
type Config struct {
	// Limits all apply at once. A call that none of them counts falls under the
	// default of 600 a minute.
	Limits []Limit
	// By says whom the default limit, Upkeep, MaxInFlight and a Limit with no By
	// or Key count apart. The default is [ByPrincipal]. With [ByAddress], a
	// Limiter can stand before authentication.
	By By
	// Upkeep is how many requests that are not calls each caller may send in a
	// minute. The default is 6,000, or ten times the rate of the most generous
	// limit if that is more.
	Upkeep int
	// MaxInFlight is how many calls each caller may have running in this process
	// (default 128). As many again may wait up to a second for their turn.
	// Streams from subscriptions/listen have a separate cap of the same size.
	MaxInFlight int
	// MaxKeys is how many callers a limit tells apart (default 100,000), and as
	// many anonymous ones. Nobody's count is dropped to make room: further
	// callers share one count, and the log says so.
	MaxKeys int

	// ClientAddr returns a request's address. The default is that of the
	// connection, so an app behind a proxy must set it. It is called concurrently.
	ClientAddr func(*http.Request) netip.Addr
	// Message returns the text of a 429, or "" for the usual one. limit is a
	// [Limit]'s name, "upkeep" or "in-flight". It is called concurrently. It only
	// makes a text, so it has no deadline and must not wait for anything.
	Message func(limit string, retryAfter time.Duration) string
	// KeyTimeout is the deadline of each call to a [Limit.Key] (default 5 seconds).
	KeyTimeout time.Duration

	// Store shares the counts between replicas. The default is this process's
	// memory, which also stands in while the Store is slow or down.
	Store Store
	// StoreTimeout is how long a request waits for the Store (default 500 ms).
	StoreTimeout time.Duration
	// RequireStore refuses calls with 503 while the Store is down. Upkeep still
	// passes, so sessions and running calls survive.
	RequireStore bool

	// InsecureNoRateLimit lets a caller send any number of requests.
	InsecureNoRateLimit bool
	// InsecureNoInFlightCap lets a caller run any number of calls at once.
	InsecureNoInFlightCap bool

	// Logger is told of refusals, a full table and a Store's outages. The default is
	// the endpoint's, or [slog.Default].
	Logger *slog.Logger
}

// A Limit allows so many calls in a sliding window.
type Limit struct {
	// Calls is how many calls the window holds. It is required.
	Calls int
	// Window is a whole number of seconds. The default is a minute.
	Window time.Duration
	// By says whom the limit counts apart. The default is [Config.By].
	By By
	// Key tells calls apart by something of the app's own, such as a team: on
	// top of By if that is set, and otherwise alone. An error is answered with
	// 503. It is called concurrently, must leave the body unread, and should return
	// when the request's context ends, which is after [Config.KeyTimeout] at most.
	Key func(*http.Request) (string, error)
	// Tools, if set, narrows the limit to calls of these tools. As in a policy,
	// each entry is an exact name, or a prefix that ends in *.
	Tools []string
	// Except names, in the same way, tools that the limit does not count, so that
	// another can allow them more. Where entries of both lists match a tool, the
	// longest decides.
	Except []string
	// Name is the limit's name in the RateLimit headers and in a [Store]: up to
	// 128 letters, digits, '_', '-' and '.'. The default is that of its one tool,
	// or else "calls", with a number added if it is taken.
	Name string
}

// By says what a limit counts apart. Join values with | for a count for each
// combination.
type By uint8

// The ways to tell requests apart.
const (
	// ByPrincipal counts each user or machine, whatever its token or client, and
	// each anonymous caller by its address.
	ByPrincipal By = 1 << iota
	// ByClient counts each OAuth client, all its users together. A caller with no
	// client id is counted as under ByPrincipal.
	ByClient
	// ByAddress counts each IPv4 address, and each IPv6 /64.
	ByAddress
	// ByTool counts each entry of [Limit.Tools]. All names under a pattern share
	// its count, so a caller gains nothing by inventing one.
	ByTool
	// Everyone keeps one count for all. It joins with no other value.
	Everyone
	// ByTenant counts each tenant, all its callers together. Where callers can sign
	// in, the anonymous share a second count. Every other value except Everyone, and a
	// [Limit.Key], already counts within one tenant.
	ByTenant
)

func (by By) valid() bool {
	return by == Everyone || by&^(ByPrincipal|ByClient|ByAddress|ByTool|ByTenant) == 0
}

var validName = regexp.MustCompile(`^[\w.-]{1,128}$`)

func (cfg *Config) check() error {
	f := faults.In("ratelimit: Config")
	f.NotNegative("Upkeep", int64(cfg.Upkeep))
	f.AddIf(cfg.MaxInFlight < 0, "MaxInFlight", "it is negative; leave it 0 for the default, or set InsecureNoInFlightCap")
	f.NotNegative("MaxKeys", int64(cfg.MaxKeys))
	f.NotNegative("StoreTimeout", int64(cfg.StoreTimeout))
	f.Duration("KeyTimeout", cfg.KeyTimeout, time.Millisecond)
	f.AddIf(!cfg.By.valid(), "By", invalidBy)
	f.AddIf(cfg.By&ByTool != 0, "By", "ByTool needs a list of tools; set it on a Limit")
	f.AddIf(wiring.Unusable(cfg.Store), "Store", "it is a nil pointer or a zero value; get it from redislimit.New, or leave it unset")
	f.AddIf(cfg.RequireStore && cfg.Store == nil, "RequireStore", "there is no Store; set one")
	f.AddIf(cfg.InsecureNoRateLimit && (len(cfg.Limits) > 0 || cfg.Upkeep != 0 || cfg.Store != nil),
		"InsecureNoRateLimit", "Limits, Upkeep and Store would be ignored; remove it or them")
	f.AddIf(cfg.InsecureNoInFlightCap && cfg.MaxInFlight != 0, "InsecureNoInFlightCap", "MaxInFlight would be ignored; remove one of them")

	taken := map[string]bool{upkeepName: true, inFlightName: true}
	for i, l := range cfg.Limits {
		at := fmt.Sprintf("Limits[%d].", i)
		l.check(f, at)
		f.AddIf(l.Name != "" && taken[l.Name], at+"Name", "%q is taken; choose another", l.Name)
		taken[l.Name] = true
	}
	return f.Err()
}

func (l *Limit) check(f *faults.List, at string) {
	f.AddIf(l.Calls < 1 || l.Calls > math.MaxInt32, at+"Calls", "%d is out of range; give 1 to %d", l.Calls, math.MaxInt32)
	f.AddIf(l.Window < 0 || l.Window%time.Second != 0, at+"Window", "%v is not a whole number of seconds; give one, such as time.Minute", l.Window)
	f.AddIf(!l.By.valid(), at+"By", invalidBy)
	f.AddIf(l.By&ByTool != 0 && len(l.Tools) == 0, at+"By", "ByTool would give a fresh count to each name that a caller makes up; list the Tools")
	f.AddIf(l.Name != "" && !validName.MatchString(l.Name), at+"Name", "%q does not fit a header; use up to 128 letters, digits, '_', '-' and '.'", l.Name)
	newToolFilter(l, f, at)
}
