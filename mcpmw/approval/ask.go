package approval

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/results"
	"github.com/mcpmount/mcpmount/reqctx"
)

const (
	// elicitationKey names our request among a result's inputRequests.
	elicitationKey = "mcpmount_approval"
	// pollInterval is how often a held call looks for an answer, which any replica may have taken.
	pollInterval = 500 * time.Millisecond
)

// ask answers a call whose approval is pending with the link.
func (c *call) ask(found finding) *exchange.Refusal {
	if refusal := c.storeRequest(found); refusal != nil {
		return refusal
	}
	// A client shows an elicitation and repeats the call by itself. It gets one for each
	// approval, so that it cannot go round in circles or nag its user.
	if !found.isNew || !c.m.Stateless || !c.input.OpensURLs || c.input.Responses[elicitationKey] != nil {
		return c.tell(c.stillPending(found))
	}
	exchange.Record(c.r, c.cfg.Logger, c.stillPending(found))
	text := fmt.Sprintf("The call of %s needs your approval. Open this page to see it, and to allow or deny it.", visible(message.Clip(c.m.Name)))
	c.send(results.Response(c.m.ID, results.AskToOpen(elicitationKey, text, c.linkURL(found.entry))))
	return nil
}

// storeRequest stores what the page shows. A retry does so only if the first call failed to.
func (c *call) storeRequest(found finding) *exchange.Refusal {
	ctx, to := c.r.Context(), c.link(found.entry)
	if !found.isNew {
		if q, err := c.store.getRequest(ctx, to); err != nil {
			return exchange.Unavailable(piece, err)
		} else if q != nil {
			return nil
		}
	}
	d := &details{Arguments: c.arguments, Workspace: c.workspace, Repeat: found.repeat}
	if tenant, ok := reqctx.TenantFrom(ctx); ok {
		d.TenantName = cmp.Or(tenant.DisplayName, tenant.Name)
	}
	if c.cfg.ClientName != nil {
		d.ClientName = c.cfg.ClientName(ctx, c.who)
	}
	if c.rule.Describe != nil {
		var err error
		if d.Description, err = c.rule.Describe(ctx, c.who, c.sent); err != nil {
			c.abandon(found)
			return hookFailure("Rule.Describe", err)
		}
	}
	q := &request{
		Ledger: c.ledger, Entry: found.entry.ID, FormKey: rand.Text(), User: digest("user", c.who.Issuer, c.who.Subject),
		ClientID: c.who.ClientID, Tool: c.m.Name, Details: d,
	}
	if err := c.store.putRequest(ctx, to, q, versionAsked, found.entry.Expires); err != nil {
		return exchange.Unavailable(piece, err)
	}
	return nil
}

// abandon frees the place of a pending entry that has no page. If it fails, the entry expires.
func (c *call) abandon(found finding) {
	_ = c.store.update(c.r.Context(), c.ledger, func(l *ledger) bool {
		e := l.byID(found.entry.ID)
		if e == nil || e.State != pending {
			return false
		}
		e.Expires = time.Now()
		return true
	})
}

func (c *call) link(e entry) link { return link{c.x.TenantName(), digest(e.Salt, c.parts...)} }

func (c *call) linkURL(e entry) string {
	to := c.link(e)
	return strings.ReplaceAll(c.cfg.URL, tenantMark, to.tenant) + to.query()
}

func (l link) query() string {
	query := url.Values{"id": {l.secret}}
	if l.tenant != "" {
		query.Set("tenant", l.tenant)
	}
	return "?" + query.Encode()
}

func (c *call) stillPending(found finding) *exchange.Refusal {
	text := "This call needs the user's approval, and has not run. "
	if found.repeat {
		text = "The same call was approved earlier and has already been run. To run it a second time needs a new approval. "
	}
	if action := c.elicited(); action == "decline" || action == "cancel" {
		text += "The user chose not to open the page. Only if they still want the call, show them this link,"
	} else {
		text += "Show the user this link,"
	}
	return &exchange.Refusal{
		Piece: piece, Reason: "approval_pending", Status: http.StatusForbidden,
		Message: text + " and ask them to answer there within " + timeLeft(found.entry.Expires) + ":\n\n" + c.linkURL(found.entry) +
			"\n\nDo not open it yourself. Once the user says that they have allowed the call, repeat it with exactly the same arguments.",
	}
}

func timeLeft(until time.Time) string {
	if left := time.Until(until).Round(time.Minute); left > time.Minute {
		return fmt.Sprintf("%d minutes", left/time.Minute)
	}
	return "a minute"
}

// tell answers with a tool error, which every client shows to its model. A client that
// asked for a task expects no tool's result, and gets a JSON-RPC error.
func (c *call) tell(f *exchange.Refusal) *exchange.Refusal {
	exchange.Record(c.r, c.cfg.Logger, f)
	if c.m.AsksForTask && !c.m.Stateless {
		c.send(f.AppendJSON(nil, c.m.ID))
	} else {
		c.send(results.Response(c.m.ID, results.ToolError(f.Message, c.m.Stateless, results.Meta{})))
	}
	return nil
}

func (c *call) send(answer []byte) {
	h := c.w.Header()
	h.Set("Content-Type", "application/json")
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
	_, _ = c.w.Write(answer) // a caller who has left needs no answer
}

// elicited returns the client's answer to our elicitation, or "". Even "accept" says only
// that the user has agreed to open the link: it is a reason to wait, and approves nothing.
func (c *call) elicited() string {
	var response struct {
		Action string `json:"action"`
	}
	_ = json.Unmarshal(c.input.Responses[elicitationKey], &response) // one that cannot be read is no answer
	return response.Action
}

// waitForAnswer returns once the entry is no longer pending, the store fails, the client
// leaves, or Config.Wait is up.
func (c *call) waitForAnswer(id string) {
	if server, ok := c.r.Context().Value(http.ServerContextKey).(*http.Server); ok && server.WriteTimeout > 0 {
		// Where a wrapper prevents this, the streams piece has a warning for the app.
		_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(c.cfg.Wait + server.WriteTimeout))
	}
	ctx, cancel := context.WithTimeout(c.r.Context(), c.cfg.Wait)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
			return
		case <-time.After(pollInterval):
		}
		if e, err := c.store.entry(ctx, c.ledger, id); err != nil || e.State != pending {
			return
		}
	}
}
