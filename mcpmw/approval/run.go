package approval

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"sync/atomic"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/response"
	"github.com/mcpmount/mcpmount/internal/results"
)

// A run is a call that has used an approval, on its way to the handler.
type run struct {
	response.Writer
	call *call
	// spent is the entry as it was before the call used it.
	spent entry
	// answeredByPiece is set if a piece further in answers in the handler's place.
	answeredByPiece atomic.Bool
	sawInputRequest bool
}

func (c *call) run(spent entry) *exchange.Refusal {
	r := c.r
	if spent.State == allowed && c.input.Present { // the tool must start from the beginning, with only what the user saw
		body := message.WithoutInput(exchange.UnreadBody(r))
		r = r.Clone(r.Context())
		r.Body, r.ContentLength = io.NopCloser(bytes.NewReader(body)), int64(len(body))
		r.Header.Del("Content-Length")
		if _, refusal := exchange.Read(c.w, r); refusal != nil {
			return refusal
		}
	}
	u := &run{call: c, spent: spent}
	if c.m.Stateless { // only there does a tool ask for input by its result
		results.Editor{
			By: results.Piece{Name: piece, Log: c.cfg.Logger}, Limit: results.MaxMessage, Edit: u.noteInputRequest, Slow: true, Needless: &u.answeredByPiece,
		}.Serve(c.w, r, u)
	} else {
		u.ServeHTTP(c.w, r)
	}
	return nil
}

func (u *run) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	c := u.call
	c.next.ServeHTTP(u.Wrap(w, u), r)
	if u.refusedBeforeRunning() {
		if err := u.settle(u.spent); err != nil {
			c.x.Logger(c.cfg.Logger).ErrorContext(r.Context(), "mcpmount: an approval was spent on a call that did not run", piece, u.spent.ID, "cause", err)
		}
	}
}

func (u *run) OnHeader(status int) {
	u.answeredByPiece.Store(u.call.x.Refusal() != nil) // a timeout's answer must not be held until the handler returns
	u.Writer.OnHeader(status)
}

// refusedBeforeRunning reports whether a piece further in has refused the call in a way
// that never follows a run. An app's own refusal may, so it spends the approval.
func (u *run) refusedBeforeRunning() bool {
	f := u.call.x.Refusal()
	if f == nil || f.FromApp || u.call.r.Context().Err() != nil {
		return false
	}
	switch f.Piece + " " + f.Reason {
	case "streams draining", "results id_in_use", "results too_many_unanswered", "proxy upstream_down":
		return true
	}
	return f.Piece == "quota"
}

// noteInputRequest lets the call have one more round if its result asks for input. The
// client gets the result only after that has been stored.
func (u *run) noteInputRequest(data []byte) (out []byte, id string, _ error) {
	c := u.call
	asked, ok := results.FindInputRequest(data)
	if !ok || u.sawInputRequest {
		return data, "", nil
	}
	u.sawInputRequest = true

	e := u.spent
	e.State, e.Expires, e.Rounds = needsInput, time.Now().Add(c.cfg.TTL), e.Rounds+1
	e.InputState, e.InputKeys = digest("state", asked.State), nil
	for _, key := range asked.Keys {
		e.InputKeys = append(e.InputKeys, digest("input", key))
	}
	var refusal *exchange.Refusal
	if e.Rounds > c.cfg.MaxRounds {
		refusal = &exchange.Refusal{
			Piece: piece, Reason: "too_many_rounds", Status: http.StatusTooManyRequests,
			Message: "The tool has asked for input more often than one approval allows, and was stopped.",
			Cause:   fmt.Errorf("the tool is over Config.MaxRounds, %d", c.cfg.MaxRounds),
		}
	} else if err := u.settle(e); err != nil {
		refusal = exchange.Unavailable(piece, err)
		refusal.Message = "The tool has asked for input, but the server could not store that, and the call cannot go on."
	} else {
		return data, "", nil
	}
	refusal.Message += " Part of it may have taken effect: check before you try again."
	exchange.Record(c.r, c.cfg.Logger, refusal)
	return refusal.AppendJSON(nil, c.m.ID), "", nil
}

// settle stores e in place of the used entry, or a denial if the user has taken their
// approval back meanwhile.
func (u *run) settle(e entry) error {
	return u.call.store.update(u.call.r.Context(), u.call.ledger, func(l *ledger) bool {
		next := e
		if used := l.byID(e.ID); used != nil && used.TakenBack {
			next.State = denied
		}
		l.put(next)
		return true
	})
}
