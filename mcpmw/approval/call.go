package approval

import (
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/reqctx"
)

// A call is one request for a tool that has a rule.
type call struct {
	*Gate
	w    http.ResponseWriter
	r    *http.Request
	x    *exchange.Exchange
	m    *message.Message
	next http.Handler
	rule Rule

	who       reqctx.Principal
	sent      reqctx.Call // as the app's functions get it
	arguments string      // in canonical form
	workspace []string    // a line for each of its values
	input     message.Input

	ledger string   // the id of the user's
	parts  []string // all that an approval is for
	digest string   // of parts
}

// serve runs the call or answers it, or else returns the refusal to send.
func (c *call) serve() *exchange.Refusal {
	ctx := c.r.Context()
	c.who, _ = reqctx.PrincipalFrom(ctx)
	c.sent, _ = mcpmw.ReadCall(c.w, c.r) // the body has been read and checked
	var err error
	if c.arguments, err = canonical(c.sent); err != nil {
		return hookFailure("", err)
	}
	if c.rule.If != nil {
		if needed, err := c.rule.If(ctx, c.who, c.sent); err != nil {
			return hookFailure("Rule.If", err)
		} else if !needed {
			c.next.ServeHTTP(c.w, c.r)
			return nil
		}
	}
	if c.x.Local || c.who.Subject == "" || c.url == nil {
		return c.serveUnattended()
	}
	if refusal := c.identify(); refusal != nil {
		return refusal
	}
	return c.serveAttended()
}

// canonical returns the same text for arguments that differ only in order, spacing and
// escapes. Numbers stay as they were written: as floats, two ids could be equal.
func canonical(sent reqctx.Call) (string, error) {
	arguments := jsontext.Value("{}")
	if err := sent.DecodeArguments(&arguments); err != nil { // which refuses what parsers read differently
		return "", err
	}
	if arguments.Kind() != '{' {
		return "", fmt.Errorf("%w: they must be an object", reqctx.ErrArguments)
	}
	err := arguments.Format(jsontext.ReorderRawObjects(true))
	return string(arguments), err
}

func (c *call) serveUnattended() *exchange.Refusal {
	cause := errors.New("the caller is anonymous, a machine or on stdio, or there is no page; see Config.Unattended")
	if c.cfg.Unattended != nil {
		approved, err := c.cfg.Unattended(c.r.Context(), c.who, c.sent)
		if err != nil {
			return hookFailure("Config.Unattended", err)
		}
		if approved {
			c.audit("unattended")
			c.next.ServeHTTP(c.w, c.r)
			return nil
		}
		cause = errors.New("Config.Unattended did not approve the call")
	}
	if c.x.Caller() == nil && c.x.Challenge != nil && c.url != nil {
		return c.x.NeedSignIn(piece, nil)
	}
	return &exchange.Refusal{
		Piece: piece, Reason: "no_approver", Status: http.StatusForbidden, Cause: cause,
		Message: "This call needs a person's approval, which it cannot get over this connection. It has not run. Tell the user, and do not try again.",
	}
}

// identify works out which approval the call needs.
func (c *call) identify() *exchange.Refusal {
	if c.m.ID == "" {
		return invalid(message.CodeInvalidRequest, `This call needs approval, so it must have an "id" to be answered under.`)
	}
	var err error
	if c.input, err = message.ReadInput(exchange.UnreadBody(c.r)); err != nil {
		return invalid(message.CodeInvalidParams, fmt.Sprintf("The message is not valid: %v.", err))
	}
	if ws := c.x.Workspace(); ws != nil {
		c.workspace = describeWorkspace(ws)
	}
	workspace := strings.Join(c.workspace, "\n")
	if int64(len(c.m.Name)+len(c.arguments)+len(workspace)) > c.cfg.MaxBytes {
		return &exchange.Refusal{
			Piece: piece, Reason: "too_large_to_approve", Status: http.StatusRequestEntityTooLarge,
			Message: fmt.Sprintf("This call needs the user's approval, and is larger than the %d bytes that can be shown to them. Send less at a time.", c.cfg.MaxBytes),
		}
	}
	tenant := c.x.TenantName()
	if tenant == "" && strings.Contains(c.cfg.URL, tenantMark) {
		return exchange.Misordered(piece, "Config.URL has {tenant}, but the request has no tenant: set EndpointConfig.Tenants, or take it out of the URL")
	}
	c.ledger = digest("ledger", tenant, c.who.Issuer, c.who.Subject)
	c.parts = []string{c.ledger, c.who.ClientID, strings.TrimSuffix(c.r.URL.Path, "/"), workspace, c.m.Name, c.arguments}
	c.digest = digest("call", c.parts...)
	return nil
}

// describeWorkspace returns different lines for any two workspaces.
func describeWorkspace(ws *exchange.Workspace) (lines []string) {
	if ws.ID != "" {
		lines = append(lines, "id: "+quote(ws.ID))
	}
	if ws.Root != "" {
		lines = append(lines, "root: "+quote(ws.Root))
	}
	for _, name := range slices.Sorted(maps.Keys(ws.Values)) {
		lines = append(lines, quote(name)+": "+quote(ws.Values[name]))
	}
	return lines
}

// A finding is what a call has found in its user's ledger.
type finding struct {
	entry   entry // as it was before the call used it; the zero entry if there is none
	isNew   bool
	hold    bool      // this call is the one that may wait for the answer
	repeat  bool      // the same call has run before
	freesAt time.Time // set if the user has no room for another entry
}

func (c *call) serveAttended() *exchange.Refusal {
	found, err := c.consult(true)
	if err == nil && found.hold {
		c.audit(found.entry.ID)
		c.waitForAnswer(found.entry.ID)
		if c.r.Context().Err() != nil { // an approval must not be spent on a client that has left
			return c.tell(c.stillPending(found))
		}
		found, err = c.consult(false)
	}
	if err != nil {
		return exchange.Unavailable(piece, err)
	}
	if found.entry.ID != "" {
		c.audit(found.entry.ID)
	}
	switch found.entry.State {
	case allowed, needsInput:
		return c.run(found.entry)
	case pending:
		return c.ask(found)
	case denied:
		return c.tell(&exchange.Refusal{
			Piece: piece, Reason: "approval_denied", Status: http.StatusForbidden,
			Message: "The user has denied this call, and it will not run. Do not repeat it, or try for the same result in another way. Ask the user what they want.",
		})
	}
	if !found.freesAt.IsZero() {
		return &exchange.Refusal{
			Piece: piece, Reason: "too_many_approvals", Status: http.StatusTooManyRequests, RetryAfter: time.Until(found.freesAt),
			Message: "Too many calls are waiting for the user's approval or have been denied, so this one has not run. Stop, and ask the user what they want.",
			Cause:   fmt.Errorf("the user has Config.MaxOpen, %d, calls that are pending, denied or not yet run", c.cfg.MaxOpen),
		}
	}
	return &exchange.Refusal{
		Piece: piece, Reason: "unexpected_input", Status: http.StatusBadRequest, Code: message.CodeInvalidParams,
		Message: "This call has a requestState or inputResponses that the tool did not ask for, or that have been used or have expired. Call the tool again without them.",
	}
}

// consult finds the call's approval, and in the same write uses it if the call may run,
// or adds one if there is none.
func (c *call) consult(mayHold bool) (found finding, err error) {
	err = c.store.update(c.r.Context(), c.ledger, func(l *ledger) bool {
		found = finding{repeat: l.byCall(c.digest, used, needsInput) != nil}
		e := l.find(func(e *entry) bool { return e.Call == c.digest && e.answeredBy(c.input) })
		if e == nil && c.hasToolInput() && l.byCall(c.digest, denied) == nil {
			return false
		}
		if e == nil {
			e = l.byCall(c.digest, denied, allowed, pending)
		}
		if e == nil {
			if open, first := l.open(); open >= c.cfg.MaxOpen {
				found.freesAt = first
				return false
			}
			found.isNew = true
			found.entry = entry{ID: rand.Text(), Salt: rand.Text(), Call: c.digest, State: pending, Expires: time.Now().Add(c.cfg.TTL)}
			l.put(found.entry)
			return true
		}
		switch found.entry = *e; {
		case e.State == allowed || e.State == needsInput:
			e.State, e.Expires = used, time.Now().Add(c.cfg.TTL)
			return true
		case e.State == pending && mayHold && !e.Held && c.elicited() == "accept":
			e.Held, found.hold = true, true
			return true
		}
		return false
	})
	return found, err
}

// hasToolInput reports whether the call has any input but the answer to our own elicitation.
func (c *call) hasToolInput() bool {
	return c.input.State != "" || len(c.input.Responses) > 1 || len(c.input.Responses) == 1 && c.input.Responses[elicitationKey] == nil
}

func (c *call) audit(id string) { c.x.AddAttrs([]slog.Attr{slog.String(piece, id)}) }

func invalid(code int, text string) *exchange.Refusal {
	return &exchange.Refusal{Piece: piece, Reason: "invalid_message", Status: http.StatusBadRequest, Code: code, Message: text}
}

// hookFailure returns the refusal for an error from the named function of the app's.
func hookFailure(name string, err error) *exchange.Refusal {
	if !errors.Is(err, reqctx.ErrArguments) {
		return exchange.Unavailable(piece, fmt.Errorf("%s: %w", name, err))
	}
	detail := "" // what the app has wrapped the error in is not for the caller
	for ; err != nil; err = errors.Unwrap(err) {
		if rest, ok := strings.CutPrefix(err.Error(), reqctx.ErrArguments.Error()); ok && rest != "" {
			detail = rest
		}
	}
	return &exchange.Refusal{
		Piece: piece, Reason: "invalid_arguments", Status: http.StatusBadRequest, Code: message.CodeInvalidParams,
		Message: "The arguments are not valid" + detail + ".",
	}
}
