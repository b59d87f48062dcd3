package mcpmw

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/pattern"
	"github.com/mcpmount/mcpmount/internal/results"
	"github.com/mcpmount/mcpmount/reqctx"
)

// These bound the lookups and the predicates that one listen can cause.
const (
	maxSubscriptions     = 1000
	maxSubscriptionBytes = 256 << 10
)

// An inquiry puts one caller's request, or one list, to a rulebook.
type inquiry struct {
	ctx  context.Context
	book *rulebook
	who  *exchange.Principal // nil for an anonymous caller
	call reqctx.Call

	catalog *Catalog
	kinds   map[string]exchange.ToolKind // from the catalog, once they are needed

	// tasksBound and tasks are what a Tasks in front has left in the Exchange.
	tasksBound bool
	tasks      map[string]string

	listing  bool              // there is no call for IfCall to judge
	verdicts map[*rule]Verdict // from IfCaller, where it would be asked again
	asked    bool              // a predicate has had a say

	// What the rules so far ask of a caller whom none has refused outright.
	scopes   []string
	signedIn bool
	hidden   bool // a caller who falls short of that is not to see the item
}

// An objection is a refusal that neither signing in nor a scope would lift.
type objection struct {
	reason  string
	message string
	cause   string // for the log
}

func (o *objection) Error() string { return o.cause }

// The reasons for an objection that are the request's form and not its caller.
const (
	reasonURI     = "invalid_uri"
	reasonTooMany = "too_many_subscriptions"
)

// message applies every rule that covers m.
func (q *inquiry) message(m *message.Message) error {
	if m.Kind == message.KindResponse {
		return nil
	}
	if message.IsTaskMethod(m.Method) || m.Method == message.MethodListTasks {
		return q.task(m.Method, m.Name)
	}
	if err := q.method(m.Method, m.Name, needsMethodRule(m)); err != nil {
		return err
	}
	switch m.Method {
	case message.MethodCallTool:
		return q.tool(m.Name)
	case message.MethodGetPrompt:
		return q.prompt(m.Name)
	case message.MethodReadResource, message.MethodSubscribe, message.MethodUnsubscribe:
		return q.resource(m.Name)
	case message.MethodListen:
		return q.subscriptions(m)
	case message.MethodComplete:
		switch m.RefType {
		case "ref/prompt":
			return q.prompt(m.Name)
		case "ref/resource":
			return q.resource(m.Name)
		}
		return uncovered("kind of completion", m.RefType)
	}
	return nil
}

// needsMethodRule reports whether only Policy.Methods can allow m.
func needsMethodRule(m *message.Message) bool {
	switch m.Method {
	case message.MethodCallTool, message.MethodGetPrompt, message.MethodReadResource, message.MethodSubscribe,
		message.MethodUnsubscribe, message.MethodListen, message.MethodComplete,
		message.MethodInitialize, message.MethodDiscover, message.MethodPing, message.MethodSetLevel:
		return false
	}
	notification := m.Kind == message.KindNotification && strings.HasPrefix(m.Method, "notifications/")
	return !notification && !results.IsList(m.Method)
}

// method applies the rule of a method, whose target may be empty.
func (q *inquiry) method(method, target string, needed bool) error {
	r, ok := q.book.methods.Find(method)
	switch {
	case ok && (needed || r.key != "*"):
		return q.apply(r, "method", method, target)
	case needed:
		return uncovered("method", method)
	}
	return nil
}

// task applies the rules for a method about tasks. A caller who can reach only
// its own needs no rule in Methods, but must still be one who may use the tool.
func (q *inquiry) task(method, id string) error {
	if _, ruled := q.book.methods.Find(method); ruled || !q.tasksBound {
		if err := q.method(method, id, true); err != nil {
			return err
		}
	}
	tool, known := q.tasks[id]
	if !known || method == message.MethodCancelTask {
		return nil
	}
	defer func(was bool) { q.listing = was }(q.listing)
	q.listing = true // IfCall has judged the call that started the task
	return q.tool(tool)
}

func (q *inquiry) tool(name string) error {
	r, err := q.book.tool(name, q.kind)
	if err != nil {
		return err
	} else if r == nil {
		return uncovered("tool", name)
	}
	return q.apply(r, "tool", name, name)
}

func (q *inquiry) kind(tool string) (_ exchange.ToolKind, err error) {
	if q.kinds == nil {
		q.kinds, err = q.catalog.toolKinds(q.ctx)
	}
	return q.kinds[tool], err
}

func (q *inquiry) prompt(name string) error {
	r, ok := q.book.prompts.Find(name)
	if !ok {
		return uncovered("prompt", name)
	}
	return q.apply(r, "prompt", name, name)
}

func (q *inquiry) resource(uri string) error {
	rules, err := q.book.resources.Find(uri)
	if err != nil {
		return &objection{reasonURI, fmt.Sprintf("The resource's URI %v. Send it in its plain form.", err), "the URI " + err.Error()}
	}
	if len(rules) == 0 {
		return uncovered("resource", uri)
	}
	decoded := pattern.Decode(uri)
	for _, r := range rules {
		if err := q.apply(r, "resource", decoded, decoded); err != nil {
			return err
		}
	}
	return nil
}

func (q *inquiry) subscriptions(m *message.Message) error {
	size := 0
	for _, uri := range m.URIs {
		size += len(uri)
	}
	if len(m.URIs)+len(m.TaskIDs) > maxSubscriptions || size > maxSubscriptionBytes {
		message := fmt.Sprintf("One request may listen to at most %d resources and tasks, with %d bytes of URIs. Split it up.",
			maxSubscriptions, maxSubscriptionBytes)
		return &objection{reasonTooMany, message, "a listen names too much"}
	}
	q.verdicts = map[*rule]Verdict{}
	for _, uri := range m.URIs {
		if err := q.resource(uri); err != nil {
			return err
		}
	}
	for _, task := range m.TaskIDs { // a task's notifications say what tasks/get does
		if err := q.task(message.MethodGetTask, task); err != nil {
			return err
		}
	}
	return nil
}

// listed reports whether the caller sees item in a list.
func (q *inquiry) listed(item results.Item) (bool, error) {
	q.scopes, q.signedIn, q.hidden, q.asked = nil, false, false, false
	err := q.message(&message.Message{Kind: message.KindRequest, Method: item.Use, Name: item.Name})
	if _, refused := errors.AsType[*objection](err); refused {
		return false, nil
	}
	return err == nil && (q.met() || !q.hidden), err
}

// met reports whether the caller has all that the rules have asked for.
func (q *inquiry) met() bool {
	if q.who == nil {
		return !q.signedIn
	}
	for _, scope := range q.scopes {
		if !q.who.HasScope(scope) {
			return false
		}
	}
	return true
}

// apply holds the caller to r, which has matched name. target is the Name of
// the call that r's predicate is shown.
func (q *inquiry) apply(r *rule, noun, name, target string) error {
	if r.Disabled {
		return &objection{"disabled", mayNot(noun, name), r.place + " is disabled"}
	}
	q.hidden = q.hidden || r.Hidden
	if !r.Public {
		q.require(r.Scopes)
		if q.who == nil {
			// Signing in must not make a list shorter.
			q.hidden = q.hidden || r.Roles != nil || r.IfCaller != nil || r.IfName != nil
			return nil
		}
	}
	if r.Roles != nil && !slices.ContainsFunc(r.Roles, func(role string) bool { return slices.Contains(q.who.Roles, role) }) {
		return &objection{"missing_role", mayNot(noun, name), missingRole(r, q.who.Roles)}
	}
	if r.IfCaller == nil && r.IfName == nil && r.IfCall == nil {
		return nil
	}
	q.asked = true
	v, err := q.ask(r, name, target)
	if err != nil {
		return fmt.Errorf("a predicate of %s: %w", r.place, err)
	}
	if !v.allow {
		if v.message == "" {
			v.message = mayNot(noun, name)
		}
		return &objection{"denied", v.message, "a predicate of " + r.place + " denies it"}
	}
	return nil
}

// ask runs r's predicates until one does not allow, and returns the last verdict.
func (q *inquiry) ask(r *rule, name, target string) (v Verdict, err error) {
	// A list is filtered on whichever goroutine the SDK writes from, where a
	// panic would end the process.
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v\n%s", p, debug.Stack())
		}
	}()
	var who reqctx.Principal
	if q.who != nil {
		who = reqctx.Principal(q.who.Clone())
	}
	v = Allow()
	if r.IfCaller != nil {
		var known bool
		if v, known = q.verdicts[r]; !known {
			if v, err = r.IfCaller(q.ctx, who); err == nil && q.verdicts != nil {
				q.verdicts[r] = v
			}
		}
		q.note(v)
	}
	if r.IfName != nil && v.allow && err == nil {
		v, err = r.IfName(q.ctx, who, name)
		q.note(v)
	}
	if r.IfCall != nil && v.allow && err == nil && !q.listing {
		call := q.call
		call.Name = target
		v, err = r.IfCall(q.ctx, who, call)
		q.note(v)
	}
	return v, err
}

func (q *inquiry) note(v Verdict) {
	if v.signedIn {
		q.require(v.scopes)
	}
}

func (q *inquiry) require(scopes []string) {
	q.signedIn = true
	if q.scopes == nil {
		q.scopes = slices.Clip(scopes) // shared, and so copied by the first append
		return
	}
	for _, scope := range scopes {
		if !slices.Contains(q.scopes, scope) {
			q.scopes = append(q.scopes, scope)
		}
	}
}

func missingRole(r *rule, held []string) string {
	cause := fmt.Sprintf("%s needs a role that the caller lacks, one of %q", r.place, r.Roles)
	if len(held) == 0 {
		return cause + "; the caller has none, so check oauth.Config's RoleClaims or Roles if it should"
	}
	return fmt.Sprintf("%s; the caller has %q", cause, message.Clip(strings.Join(held, ", ")))
}

func uncovered(noun, name string) *objection {
	return &objection{"no_rule", mayNot(noun, name), "no rule covers the " + noun}
}

// mayNot reads the same whatever the reason, and whether or not the thing exists.
func mayNot(noun, name string) string {
	return fmt.Sprintf("The %s %q is not available to you. Do without it, or ask the server's operator for access.", noun, message.Clip(name))
}
