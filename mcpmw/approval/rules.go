package approval

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"net/http"
	"slices"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/inproc"
	"github.com/mcpmount/mcpmount/internal/pattern"
	"github.com/mcpmount/mcpmount/reqctx"
)

// Rules holds rules by a tool's exact name, or by a prefix that ends in "*". Only
// the longest match applies, and a tool that has none needs no approval.
type Rules map[string]Rule

// A Rule says which calls of a tool need approval. Under the zero Rule all do.
// An error from [reqctx.Call.DecodeArguments] in one of its functions is a 400. So is any
// other that wraps [reqctx.ErrArguments], whose text the caller is then told.
type Rule struct {
	// Exempt lets every call run, in spite of a shorter key or of DestructiveTools.
	Exempt bool
	// If reports whether this call needs approval.
	If func(ctx context.Context, who reqctx.Principal, call reqctx.Call) (bool, error)
	// Describe returns a sentence for the page, such as "This refunds $250 to Ann."
	// The page shows it as text, above the arguments.
	Describe func(ctx context.Context, who reqctx.Principal, call reqctx.Call) (string, error)
}

// A keyedRule is a Rule, and the key under which it was given.
type keyedRule struct {
	Rule
	key string
}

func (g *Gate) addRules(f *faults.List) {
	check := func(field string, r Rule) {
		f.AddIf(r.Exempt && (r.If != nil || r.Describe != nil), field, "an Exempt rule has no use for If or Describe; remove one or the other")
	}
	g.keys = map[string]string{}
	for _, key := range slices.Sorted(maps.Keys(g.cfg.Tools)) {
		field, rule := fmt.Sprintf("Tools[%q]", key), g.cfg.Tools[key]
		err := cmp.Or(pattern.CheckKey(key), g.rules.Add(key, &keyedRule{rule, key}))
		f.AddIf(err != nil, field, "the key %w", err)
		check(field, rule)
		g.keys[field] = key
	}
	if rule := g.cfg.DestructiveTools; rule != nil {
		check("DestructiveTools", *rule)
		g.destructive = &keyedRule{Rule: *rule}
	}
}

// ruleFor returns the rule of the named tool, or nil if none of its calls needs approval.
func (g *Gate) ruleFor(ctx context.Context, x *exchange.Exchange, tool string) (*keyedRule, *exchange.Refusal) {
	rule, _ := g.rules.Find(tool)
	if g.destructive != nil && (rule == nil || rule.key == "*") {
		if x.ToolKind == nil {
			return nil, exchange.Misordered(piece, "Config.DestructiveTools needs the tools' annotations: put the Gate in EndpointConfig.Inner, or behind mcpmw.Catalog.ProvideAnnotations")
		}
		kind, err := x.ToolKind(ctx, tool)
		if err != nil {
			return nil, exchange.Unavailable(piece, err)
		}
		if kind == exchange.DestructiveTool {
			rule = g.destructive
		}
	}
	if rule == nil || rule.Exempt {
		return nil, nil
	}
	return rule, nil
}

// CheckAgainst reports each key of [Config.Tools] that covers none of h's tools, since
// a mistyped one lets its tool run unasked. h is the MCP handler itself, which is
// asked in-process for its list. Call it in a test, or at start-up.
func (g *Gate) CheckAgainst(ctx context.Context, h http.Handler) error {
	if !g.made() {
		return errNotMade
	}
	return inproc.CheckToolKeys(ctx, h, faults.In(configName), g.keys)
}
