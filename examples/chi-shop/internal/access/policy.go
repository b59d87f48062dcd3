package access

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/backoffice"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/store"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/tools"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/reqctx"
)

// Policy compiles the file. It has no "*" rule, so a tool that is added to the
// server stays closed until it has a line here.
func (f *File) Policy() *mcpmw.Policy {
	p := &mcpmw.Policy{
		Tools: mcpmw.Rules{
			"list_tables":     f.reads(store.Tables()...),
			"describe_table":  f.reads(store.Tables()...),
			"search_products": f.reads("products", "reviews"),
			"search_reviews":  f.reads("products", "reviews"),
			"customer_orders": f.reads("customers", "orders", "order_items", "products"),
			"sales_summary":   f.reads(store.View),
			"top_products":    f.reads(store.View, "products", "reviews"),
			"add_review":      f.rule(need{addReview, "reviews"}, need{read, "products"}),
		},
		Prompts: mcpmw.Rules{
			"monthly_report":    f.reads(store.View, "products", "reviews"),
			"product_deep_dive": f.reads(store.View, "products", "reviews"),
		},
		Resources: mcpmw.Rules{
			tools.SchemaURI:      f.reads(store.EntityNames()...),
			tools.SampleTemplate: f.reads(store.Tables()...),
		},
	}
	for _, table := range store.Tables() {
		p.Resources[tools.SampleURI(table)] = f.reads(table)
	}
	for _, use := range backoffice.Uses() {
		p.Tools[use.Tool] = f.entityRule(use)
		if use.Operation != "" {
			rule := f.rule(needOf(use))
			rule.Disabled = !slices.Contains(f.OperationTools, use.Operation)
			p.Tools[use.Operation] = rule
		}
	}
	p.Tools[backoffice.Describe] = mcpmw.Rule{
		Scopes:   scopesFor(read),
		Disabled: slices.Contains(f.Off[backoffice.Describe], every),
		IfCaller: f.hasUse(func(backoffice.Use) bool { return true }),
	}
	return p
}

func (f *File) reads(entities ...string) mcpmw.Rule {
	var needs []need
	for _, entity := range entities {
		needs = append(needs, need{read, entity})
	}
	return f.rule(needs...)
}

// rule admits a caller whose roles meet all the needs. The first need decides the scopes.
func (f *File) rule(needs ...need) mcpmw.Rule {
	return mcpmw.Rule{
		Scopes: scopesFor(needs[0].action),
		IfCaller: func(_ context.Context, who reqctx.Principal) (mcpmw.Verdict, error) {
			return f.judge(who, needs...), nil
		},
	}
}

// entityRule returns the rule for the tool like.Tool, which names its entity in an
// argument. It is listed for whoever may use it on something.
func (f *File) entityRule(like backoffice.Use) mcpmw.Rule {
	tool, known := like.Tool, backoffice.Uses()
	return mcpmw.Rule{
		Scopes:   scopesFor(needOf(like).action),
		Disabled: slices.Contains(f.Off[tool], every),
		IfCaller: f.hasUse(func(use backoffice.Use) bool { return use.Tool == tool }),
		IfCall: func(_ context.Context, who reqctx.Principal, call reqctx.Call) (mcpmw.Verdict, error) {
			var args struct {
				Entity    string `json:"entity"`
				Operation string `json:"operation"`
			}
			if err := call.DecodeArguments(&args); err != nil {
				return mcpmw.Verdict{}, err
			}
			use := backoffice.Use{Tool: tool, Entity: args.Entity}
			if tool == backoffice.Execute {
				use.Operation = args.Operation
			}
			switch {
			case !slices.Contains(known, use):
				return mcpmw.Allow(), nil // the call will fail in the tool, whose error lists the valid choices
			case covers(f.Off[tool], use.Entity):
				return mcpmw.Deny(fmt.Sprintf("%s is switched off for %s.", tool, use.Entity)), nil
			}
			return f.judge(who, needOf(use)), nil
		},
	}
}

// hasUse admits a caller who may make at least one of the uses that match.
func (f *File) hasUse(match func(backoffice.Use) bool) func(context.Context, reqctx.Principal) (mcpmw.Verdict, error) {
	uses := slices.DeleteFunc(backoffice.Uses(), func(use backoffice.Use) bool { return !match(use) })
	return func(_ context.Context, who reqctx.Principal) (mcpmw.Verdict, error) {
		if slices.ContainsFunc(uses, func(use backoffice.Use) bool { return f.allows(who, use) }) {
			return mcpmw.Allow(), nil
		}
		return mcpmw.Deny(f.subject(who) + " may not use this tool on any entity."), nil
	}
}

func (f *File) judge(who reqctx.Principal, needs ...need) mcpmw.Verdict {
	for _, n := range needs {
		if !f.may(who.Roles, n) {
			return mcpmw.Deny(fmt.Sprintf("%s does not have the action %q on %s.", f.subject(who), n.action, n.entity))
		}
	}
	return mcpmw.Allow()
}

func (f *File) subject(who reqctx.Principal) string {
	roles := f.held(who.Roles)
	if len(roles) == 0 {
		return "A user with no role"
	}
	return fmt.Sprintf("Your role (%.100s)", strings.Join(roles, ", "))
}

func (f *File) allows(who reqctx.Principal, use backoffice.Use) bool {
	return !covers(f.Off[use.Tool], use.Entity) && f.may(who.Roles, needOf(use))
}

// Offered reports whether the policy lets the current caller make this use,
// after a step-up if need be.
func (f *File) Offered(ctx context.Context, use backoffice.Use) bool {
	who, ok := reqctx.PrincipalFrom(ctx)
	return ok && f.allows(who, use)
}

// ReadsCustomers reports whether the current caller may read customers, and so
// may learn which of them wrote a review or placed an order.
func (f *File) ReadsCustomers(ctx context.Context) bool {
	who, ok := reqctx.PrincipalFrom(ctx)
	return ok && f.may(who.Roles, need{read, "customers"})
}

func scopesFor(action string) []string {
	if action == read {
		return []string{ScopeRead}
	}
	return []string{ScopeRead, ScopeWrite}
}
