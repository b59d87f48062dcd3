package ratelimit

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/response"
)

// maxErrorSize bounds an error that is held to be read. A call whose error is
// longer stays charged.
const maxErrorSize = 64 << 10

// A chargedCall is a tool call and its charge. It reads the answer as it passes, and
// gives the charge back before the client can see that answer and send its next round.
type chargedCall struct {
	response.Writer
	quotas *Quotas
	r      *http.Request
	x      *exchange.Exchange
	m      *message.Message
	charge QuotaCharge

	settled  bool // the charge has been given back, or is known to stay
	tracker  response.Tracker
	stream   bool
	events   response.Splitter
	document []byte // the body so far, if it is not a stream
}

// pay charges the call, or returns its refusal.
func (c *chargedCall) pay() *exchange.Refusal {
	q, ctx := c.quotas, c.r.Context()
	counters, err := q.counters(ctx, c.x)
	if errors.Is(err, errNoTenant) {
		return exchange.Misordered(quotaPiece, err.Error())
	} else if err != nil {
		return exchange.Unavailable(quotaPiece, err)
	}
	c.charge.Counters = counters
	counts, err := q.ledger.charge(ctx, c.x.Logger(q.log), &c.charge)
	switch {
	case err != nil && !q.allowWhileStoreDown:
		c.settle(true) // the store may have added the cost, and failed only to say so
		return exchange.Unavailable(quotaPiece, err)
	case err == nil && !c.charge.fits(counts):
		return q.refusal(ctx, &c.charge, counts)
	}
	return nil
}

// settle decides whether the call is given back. Only the first decision counts.
func (c *chargedCall) settle(giveBack bool) {
	if giveBack && !c.settled {
		c.quotas.ledger.refund(c.r.Context(), c.x.Logger(c.quotas.log), &c.charge)
	}
	c.settled = true
}

func (c *chargedCall) OnHeader(status int) {
	c.tracker.Whole, c.events.Limit, c.stream = true, maxErrorSize, response.IsEventStream(c.Header())
	c.tracker.Header(status, c.Header())
	if refusal := c.x.Refusal(); refusal != nil {
		c.settle(refusedBeforeRunning(refusal, status, c.m))
	} else if c.tracker.Compressed() {
		c.settle(false)
	} else if !c.stream && !isJSON(c.Header()) {
		c.settle(c.turnedAway())
	}
	c.Writer.OnHeader(status)
}

func (c *chargedCall) OnWrite(p []byte) (int, error) {
	if !c.settled {
		c.read(p)
	}
	return c.Writer.OnWrite(p)
}

// read takes the next bytes of the answer, and settles the call once they show enough.
func (c *chargedCall) read(p []byte) {
	c.tracker.Body(p)
	switch answer := c.tracker.Answer(); {
	case answer.InputRequired:
		c.settle(c.m.Stateless && !answer.Task) // the session era has no such result
	case answer.Begun && !answer.Error: // a result, which is never held; its resultType may yet come
	case c.stream:
		if c.events.Write(p, c.readEvent) != nil {
			c.settle(false)
		}
	case len(c.document)+len(p) > maxErrorSize:
		c.settle(false)
	default:
		if c.document = append(c.document, p...); answer.Error {
			c.readError(c.document)
		}
	}
}

func (c *chargedCall) readEvent(event response.Event) error {
	data := event.Data()
	var kind response.Scanner
	kind.Next(data) // it stops only inside a result
	switch {
	case kind.Error:
		c.readError(data)
	case kind.HasMethod && message.HeadID(data) != "":
		// The tool has put a request to the client, whose reply may be any error. A tool
		// that passes that error on has run all the same.
		c.settle(false)
	}
	return nil
}

// readError settles the call by a JSON-RPC error, unless text is only the start of one.
func (c *chargedCall) readError(text []byte) {
	var answer struct{ Error callError }
	if len(text) <= maxErrorSize && json.Unmarshal(text, &answer) == nil {
		e := &answer.Error
		c.settle(e.asksForInput() || e.saysUnknownTool(c.m.Name) || c.turnedAway() && !e.mayFollowRun(c.m))
	}
}

// turnedAway reports whether the status is a 4xx, to a call that has not been cancelled.
func (c *chargedCall) turnedAway() bool {
	return isClientError(c.Status()) && c.r.Context().Err() == nil
}

// finish settles a call whose handler has returned.
func (c *chargedCall) finish() { c.settle(c.turnedAway() && !c.tracker.Answer().Begun) }
