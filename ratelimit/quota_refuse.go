package ratelimit

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/results"
)

// refusal answers a charge that does not fit. Of the quotas that are used up, it
// names the one that renews last.
func (q *Quotas) refusal(ctx context.Context, c *QuotaCharge, counts []QuotaCount) *exchange.Refusal {
	var last Usage
	for i, count := range counts {
		if u := q.usage(i, c.Counters[i], count.Used); !count.Full && !c.hasRoom(i, count) && u.Renews.After(last.Renews) {
			last = u
		}
	}
	if last.Quota == "" {
		full := q.rules[slices.IndexFunc(counts, func(count QuotaCount) bool { return count.Full })]
		return &exchange.Refusal{
			Piece: quotaPiece, Reason: "too_many_callers", Status: http.StatusServiceUnavailable,
			Message: "This server cannot count any more callers. Tell its operator.",
			Cause:   fmt.Errorf("the quota %q has %d counts in this period; if they are real, raise QuotasConfig.MaxKeys", full.Name, full.maxKeys),
		}
	}
	text := last.explain(c.Cost)
	if q.message != nil {
		text = cmp.Or(q.message(ctx, last), text)
	}
	return &exchange.Refusal{
		Piece: quotaPiece, Reason: "quota_used_up", Status: http.StatusTooManyRequests, RetryAfter: max(time.Until(last.Renews), time.Second),
		Message: text, Cause: fmt.Errorf("over the quota %q", last.Quota),
	}
}

// explain returns the usual text for a call whose cost does not fit.
func (u Usage) explain(cost int) string {
	renews := u.Renews.Format("2 January 2006 at 15:04 MST")
	switch left := u.Size - u.Used; {
	case cost > u.Size:
		return fmt.Sprintf("This tool costs %d, and the quota %q allows only %d. It will not fit when the quota renews on %s either.", cost, u.Quota, u.Size, renews)
	case left > 0:
		return fmt.Sprintf("This tool costs %d, and the quota %q has only %d of %d left. It renews on %s.", cost, u.Quota, left, u.Size, renews)
	}
	return fmt.Sprintf("The quota %q of %d is used up. It renews on %s.", u.Quota, u.Size, renews)
}

// refuse sends f, as a tool's error if the app has asked for that.
func (q *Quotas) refuse(w http.ResponseWriter, r *http.Request, m *message.Message, f *exchange.Refusal) {
	if f.Status != http.StatusTooManyRequests || m.ID == "" || q.inResult == nil || !q.inResult(r) {
		exchange.Refuse(w, r, q.log, f)
		return
	}
	exchange.Record(r, q.log, f)
	w.Header().Set("Content-Type", "application/json")
	w.Header().Set("Cache-Control", "no-store")
	w.Header().Set("X-Content-Type-Options", "nosniff")
	_, _ = w.Write(results.Response(m.ID, results.ToolError(f.Message, m.Stateless, results.Meta{}))) // a caller who has left needs no answer
}
