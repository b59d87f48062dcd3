package mcpmw

import (
	"context"
	"fmt"
	"net/http"
	"slices"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/inproc"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/pattern"
)

// CheckAgainst compares p with what h really lists. It reports each rule that
// covers nothing there, since a mistyped key leaves its item to "*", and each
// item that no rule covers. Call it at start-up or in a test.
//
// h is the MCP handler without middleware, and is asked in-process, by an
// anonymous caller. No handler lists its methods, so a key of Methods is
// reported only if it is nearly the name of one of MCP's own.
func (p Policy) CheckAgainst(ctx context.Context, h http.Handler) error {
	book, err := p.compile()
	if err != nil {
		return err
	}
	return book.checkAgainst(ctx, h)
}

// CheckAgainst is [Policy.CheckAgainst] for the policy that is in force.
func (a *Authorizer) CheckAgainst(ctx context.Context, h http.Handler) error {
	if a.book.Load() == nil {
		return errNoPolicy
	}
	return a.book.Load().checkAgainst(ctx, h)
}

func (b *rulebook) checkAgainst(ctx context.Context, h http.Handler) error {
	offer, err := inproc.Ask(ctx, h, nil)
	if err != nil {
		return fmt.Errorf("mcpmw: asking the handler for its lists: %w", err)
	}
	f := faults.In("mcpmw: Policy")
	checkTools(f, b.keys["Tools"], b, offer.Tools)
	checkNames(f, "Prompts", b.keys["Prompts"], offer.Prompts, func(prompt inproc.Item) bool {
		_, covered := b.prompts.Find(prompt.Name)
		return covered
	})
	checkResources(f, b.keys["Resources"], &b.resources, offer)
	checkMethods(f, b.keys["Methods"])
	return f.Err()
}

const noRuleCovers = "no rule covers %q, so nobody may use it; add one, with Disabled if that is meant"

func checkTools(f *faults.List, keys []string, book *rulebook, tools []inproc.Item) {
	used := map[*rule]bool{}
	checkNames(f, "Tools", keys, tools, func(tool inproc.Item) bool {
		r, _ := book.tool(tool.Name, func(string) (exchange.ToolKind, error) { return kindOf(tool.Annotations), nil })
		used[r] = true
		return r != nil
	})
	r := book.byKind[exchange.ReadOnlyTool]
	f.AddIf(r != nil && !used[r], "ReadOnlyTools", "it covers nothing that the handler lists; give the tools that only read a readOnlyHint, or remove the rule")
}

func checkNames(f *faults.List, section string, keys []string, items []inproc.Item, covered func(inproc.Item) bool) {
	var names []string
	for _, item := range items {
		names = append(names, item.Name)
		f.AddIf(!covered(item), section, noRuleCovers, item.Name)
	}
	for _, key := range keys {
		if key != "*" && !pattern.CoversAny(key, names) {
			addUnusedRule(f, section, key, names)
		}
	}
}

func checkResources(f *faults.List, keys []string, index *pattern.URIs[*rule], offer *inproc.Offer) {
	used := map[string]bool{"*": true}
	var names []string
	for _, item := range slices.Concat(offer.Resources, offer.Templates) {
		name := item.URI + item.URITemplate // it has one of them
		names = append(names, name)
		found, err := index.Find(name)
		if err != nil {
			f.Add("Resources", "the handler lists %q, which %w and so is always refused; rename it", name, err)
			continue
		}
		for _, r := range found {
			used[r.key] = true
		}
		covered := len(found) > 0
		for _, key := range keys { // a rule may cover only some of what a template serves
			if item.URITemplate != "" && (!used[key] || !covered) && pattern.Overlap(key, name) {
				used[key], covered = true, true
			}
		}
		f.AddIf(!covered, "Resources", noRuleCovers, name)
	}
	for _, key := range keys {
		if !used[key] && !pattern.CoversAny(key, names) {
			addUnusedRule(f, "Resources", key, names)
		}
	}
}

func checkMethods(f *faults.List, keys []string) {
	known := []string{
		message.MethodInitialize, message.MethodDiscover, message.MethodPing, message.MethodSetLevel,
		message.MethodListTools, message.MethodListPrompts, message.MethodListResources, message.MethodListTemplates,
		message.MethodCallTool, message.MethodGetPrompt, message.MethodReadResource, message.MethodComplete,
		message.MethodSubscribe, message.MethodUnsubscribe, message.MethodListen,
		message.MethodListTasks, message.MethodGetTask, message.MethodTaskResult, message.MethodUpdateTask, message.MethodCancelTask,
	}
	for _, key := range keys {
		near := pattern.Nearest(key, known)
		f.AddIf(near != "" && !pattern.CoversAny(key, known), fmt.Sprintf("Methods[%q]", key), "MCP has no such method; was it meant for %q?", near)
	}
}

func addUnusedRule(f *faults.List, section, key string, names []string) {
	f.Add(fmt.Sprintf("%s[%q]", section, key), "%w", pattern.Unused(key, names))
}
