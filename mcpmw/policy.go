package mcpmw

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/pattern"
	"github.com/mcpmount/mcpmount/reqctx"
)

// A Policy says who may do what. What no rule covers is denied.
//
// Only these need no rule: initialize, server/discover, ping, logging/setLevel,
// the lists of tools, prompts, resources and templates, notifications, a
// subscriptions/listen that names no resource or task, and a client's responses.
// Behind [Tasks], a caller's own task needs only the rule of its tool.
type Policy struct {
	// Tools covers tools/call, by the tool's name.
	Tools Rules `json:"tools,omitzero"`
	// ReadOnlyTools and DestructiveTools take the place of Tools["*"], and of no
	// other key, for tools whose annotations say so. A tool that has none is
	// destructive, and so is one that the handler does not list. They need a
	// [Catalog], which an endpoint has, and are only as trustworthy as the handler.
	ReadOnlyTools    *Rule `json:"readOnlyTools,omitzero"`
	DestructiveTools *Rule `json:"destructiveTools,omitzero"`
	// Prompts covers prompts/get and completions, by the prompt's name.
	Prompts Rules `json:"prompts,omitzero"`
	// Resources covers reads, subscriptions and completions, by URI. A key may
	// also be a URI template, which covers the template and all that fits it.
	//
	// A URI must pass both as it was sent and as a handler might reduce it, so
	// percent-encoding, letter case, extra slashes or a query get nobody past a
	// rule. A URI with a "." or ".." segment is refused.
	Resources Rules `json:"resources,omitzero"`
	// Methods covers every other method, such as tasks/get, by its name. A key
	// other than "*" also applies to the methods above, beside their own rules.
	Methods Rules `json:"methods,omitzero"`
}

// Rules holds rules by exact name, or by a prefix that ends in "*". Only the
// longest match applies: a rule inherits nothing from "*".
type Rules map[string]Rule

// A Rule says who may use something. A caller must meet all of it. The zero
// Rule admits whoever is signed in.
//
// A caller who lacks only scopes is challenged to step up, and still sees the
// item in lists. Any other denial is final, and leaves the item out of lists.
//
// The predicates run in the order of their fields, after Roles has been met and
// before Scopes is checked, so that one challenge can name every scope. They
// may do I/O, and are called concurrently. An error or a panic is a 503. Only
// under a Public rule is who ever the zero Principal of an anonymous caller.
type Rule struct {
	// Scopes are all needed.
	Scopes []string `json:"scopes,omitzero"`
	// Roles are alternatives: any one will do. An empty list that is not nil is
	// a fault, since it could mean nobody or everybody.
	Roles []string `json:"roles,omitzero"`
	// Public admits anonymous callers too. It excludes Scopes and Roles.
	Public bool `json:"public,omitzero"`
	// Disabled admits nobody, whatever else the rule says.
	Disabled bool `json:"disabled,omitzero"`
	// Hidden leaves the item out of lists even for a caller who has only to sign
	// in or step up.
	Hidden bool `json:"hidden,omitzero"`

	// IfCaller judges the caller. It is asked once for a whole list.
	IfCaller func(ctx context.Context, who reqctx.Principal) (Verdict, error) `json:"-"`
	// IfName judges the caller and the name of what the rule has matched. It is
	// asked for each item of a list. A URI comes percent-decoded.
	IfName func(ctx context.Context, who reqctx.Principal, name string) (Verdict, error) `json:"-"`
	// IfCall judges one call, and has no say in lists. A completion or a
	// subscription comes with its own Method and no Arguments, and a URI
	// percent-decoded. An error from [reqctx.Call.DecodeArguments] is a 400.
	IfCall func(ctx context.Context, who reqctx.Principal, call reqctx.Call) (Verdict, error) `json:"-"`
}

// A Verdict is a predicate's answer: [Allow], [Require] or [Deny]. The zero
// Verdict denies.
type Verdict struct {
	allow, signedIn bool
	scopes          []string
	message         string
}

// Allow raises no objection. The rest of the rule still applies.
func Allow() Verdict { return Verdict{allow: true} }

// Require allows a caller who is signed in and has all the scopes, and
// challenges any other to sign in or step up.
func Require(scopes ...string) Verdict { return Verdict{allow: true, signedIn: true, scopes: scopes} }

// Deny refuses. The caller reads message, or a general one if it is empty.
func Deny(message string) Verdict { return Verdict{message: message} }

// A rulebook is a Policy that has been checked and indexed. It never changes.
type rulebook struct {
	tools, prompts, methods pattern.Names[*rule]
	resources               pattern.URIs[*rule]
	byKind                  [exchange.ReadOnlyTool + 1]*rule
	keys                    map[string][]string // sorted, by the name of their section
}

func (b *rulebook) needsCatalog() bool { return b.byKind != [len(b.byKind)]*rule{} }

// tool returns the rule of the named tool, or nil. It calls kind only if that matters.
func (b *rulebook) tool(name string, kind func(string) (exchange.ToolKind, error)) (*rule, error) {
	r, _ := b.tools.Find(name)
	if r != nil && r.key != "*" || !b.needsCatalog() {
		return r, nil
	}
	k, err := kind(name)
	return cmp.Or(b.byKind[k], r), err
}

type rule struct {
	Rule
	key   string
	place string // as in Policy.Tools["refund"]
}

func (p Policy) compile() (*rulebook, error) {
	b := &rulebook{keys: map[string][]string{}}
	f := faults.In("mcpmw: Policy")
	for _, section := range []struct {
		name  string
		rules Rules
		add   func(string, *rule) error
	}{
		{"Tools", p.Tools, b.tools.Add},
		{"Prompts", p.Prompts, b.prompts.Add},
		{"Resources", p.Resources, b.resources.Add},
		{"Methods", p.Methods, b.methods.Add},
	} {
		b.keys[section.name] = slices.Sorted(maps.Keys(section.rules))
		for _, key := range b.keys[section.name] {
			field := fmt.Sprintf("%s[%q]", section.name, key)
			r := newRule(section.rules[key], key, field)
			err := cmp.Or(pattern.CheckKey(key), section.add(key, r))
			f.AddIf(err != nil, field, "the key %w", err)
			r.check(f, field)
		}
	}
	byKind := func(kind exchange.ToolKind, given *Rule, field string) {
		if given != nil {
			b.byKind[kind] = newRule(*given, "*", field)
			b.byKind[kind].check(f, field)
		}
	}
	byKind(exchange.ReadOnlyTool, p.ReadOnlyTools, "ReadOnlyTools")
	byKind(exchange.DestructiveTool, p.DestructiveTools, "DestructiveTools")
	return b, f.Err()
}

func newRule(given Rule, key, field string) *rule {
	given.Scopes, given.Roles = slices.Clip(slices.Clone(given.Scopes)), slices.Clone(given.Roles)
	return &rule{Rule: given, key: key, place: "Policy." + field}
}

func (r *rule) check(f *faults.List, field string) {
	for _, scope := range r.Scopes {
		f.AddIf(!exchange.ValidScope(scope), field+".Scopes", "%q is not a scope; give each by itself, in printable ASCII with no space or quote", scope)
	}
	f.AddIf(r.Roles != nil && len(r.Roles) == 0, field+".Roles", "the list is empty; leave it out to admit any role, or set Disabled to admit nobody")
	f.AddIf(slices.Contains(r.Roles, ""), field+".Roles", "a role is empty; name it or remove it")
	f.AddIf(r.Public && len(r.Scopes)+len(r.Roles) > 0, field+".Public", "an anonymous caller has no Scopes or Roles; remove those or Public")
}
