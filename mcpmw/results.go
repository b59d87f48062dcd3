package mcpmw

import (
	"bytes"
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"runtime/debug"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/results"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

const (
	resultsPiece = "results"
	// rewriteRoom is how far over the cap a result may be and still be held for
	// the hook, which may shorten it.
	rewriteRoom = 8 << 20
)

// ResultsConfig configures [Results]. Every field is optional.
type ResultsConfig struct {
	// MaxBytes caps the JSON of a result, as Rewrite leaves it. In place of a larger
	// one, the model gets a tool error that tells it to ask for less. Zero means
	// 8 MiB.
	MaxBytes int64
	// Rewrite may change each result, a tool error too, before it is sent. If it
	// returns an error or panics, the result is not sent: the model gets a tool
	// error that says nothing of it, and the cause goes to the log. ctx is the
	// request's. It is called concurrently.
	//
	// It is not shown progress, log messages, requests for input or JSON-RPC errors.
	Rewrite func(ctx context.Context, result *ToolResult) error
	// MaxUnanswered caps the request ids that are remembered for one session: those of
	// running requests, and of any that the client gave up in the last hour. With a Rewrite
	// such an id cannot be used again, since one tool's result could then pass as another's.
	// Zero means 1,000.
	MaxUnanswered int
	// Logger is told of refusals. The default is the endpoint's, or [slog.Default].
	Logger *slog.Logger
}

// Results caps and rewrites the results of tools, from any handler. It covers a
// call's answer, a task's result, and a result on a stream that a client has
// resumed. It holds each message until it is whole, so progress still streams.
// It is safe for concurrent use.
type Results struct {
	maxBytes int
	rewrite  func(context.Context, *ToolResult) error
	log      *slog.Logger
	labels   eventLabels
	ids      *unansweredIDs
}

// NewResults checks cfg and returns its Results.
func NewResults(cfg ResultsConfig) (*Results, error) {
	f := faults.In("mcpmw: ResultsConfig")
	f.AddIf(cfg.MaxBytes < 0 || cfg.MaxBytes > 1<<30, "MaxBytes", "%d is out of range; give up to 1 GiB in bytes, such as 100_000, or 0 for 8 MiB", cfg.MaxBytes)
	f.NotNegative("MaxUnanswered", int64(cfg.MaxUnanswered))
	if err := f.Err(); err != nil {
		return nil, err
	}
	return &Results{
		maxBytes: int(cmp.Or(cfg.MaxBytes, 8<<20)), rewrite: cfg.Rewrite, log: cfg.Logger, labels: eventLabels(rand.Text()),
		ids: &unansweredIDs{limit: cmp.Or(cfg.MaxUnanswered, 1000), bySession: map[digest]map[digest]bool{}},
	}, nil
}

// Middleware checks each tool's result. Put it last, and compress outside of it.
func (s *Results) Middleware(next http.Handler) http.Handler {
	wiring.MustBeMade(s != nil && s.maxBytes > 0, "mcpmw.NewResults")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		m, refusal := exchange.Read(w, r)
		next := next
		if refusal == nil && s.rewrite != nil {
			next, refusal = s.ids.guard(r, m, next)
		}
		if refusal != nil {
			exchange.Refuse(w, r, s.log, refusal)
			return
		}
		c := resultCheck{Results: s, x: x, r: r, m: m}
		switch {
		case m.Method == message.MethodCallTool:
			c.label = newCallLabel(m.Name, m.ID)
		case message.IsTaskMethod(m.Method):
			c.label = newCallLabel(x.Tasks[m.Name], m.ID)
		case r.Method == http.MethodGet:
			c.r, c.label = s.labels.take(r)
		case m.Method != message.MethodListen:
			next.ServeHTTP(w, r)
			return
		}
		c.editor().Serve(w, c.r, next)
	})
}

// A resultCheck looks after the results in the response to one request.
type resultCheck struct {
	*Results
	x *exchange.Exchange
	r *http.Request
	m *message.Message
	// label is nil for a listen, and for a GET that does not resume a call's stream.
	label *callLabel
}

func (c resultCheck) editor() results.Editor {
	e := results.Editor{By: results.Piece{Name: resultsPiece, Log: c.log}, Limit: c.maxBytes + rewriteRoom, Edit: c.edit, Slow: true}
	if c.m.ID != "" && (c.m.Method == message.MethodCallTool || c.m.Method == message.MethodTaskResult) {
		e.TooLarge = func() []byte { return results.Response(c.m.ID, c.withhold(c.tooLarge())) }
	}
	if c.rewrite != nil && c.label != nil && !c.m.Stateless {
		e.EventID = func(id []byte) []byte { return c.labels.add(c.r, c.label, id) }
	}
	return e
}

func (c resultCheck) edit(data []byte) ([]byte, string, error) {
	found, id, err := results.FindToolResult(data, c.m.Method)
	if found == nil {
		return data, id, err
	}
	result := &ToolResult{Tool: c.x.Tasks[found.TaskID], JSON: found.JSON}
	if c.label != nil {
		result.Tool = c.label.tool
	}
	if c.rewrite != nil {
		if err := c.runHook(result, id); err != nil {
			return found.Replace(c.withhold(&exchange.Refusal{
				Piece: resultsPiece, Reason: "rewrite_failed", Status: http.StatusInternalServerError, Cause: err,
				Message: "The tool ran, but the server could not check its result and has not sent it. " +
					"The call may have taken effect: check before you try again.",
			})), id, nil
		}
	}
	switch {
	case len(result.JSON) > c.maxBytes:
		return found.Replace(c.withhold(c.tooLarge())), id, nil
	case bytes.Equal(result.JSON, found.JSON):
		return data, id, nil
	}
	return found.Replace(result.JSON), id, nil
}

// runHook recovers a panic, since an SDK may write from a goroutine of its own.
func (c resultCheck) runHook(result *ToolResult, id string) (err error) {
	// With the tool unknown, a hook that goes by its name would let the result pass.
	if c.r.Method == http.MethodGet && (c.label == nil || !c.label.isFor(id)) {
		return errors.New("a result came on a stream that was not resumed from its call's last event id, so its tool is unknown")
	}
	if result.Tool == "" && c.m.Method != message.MethodCallTool {
		return errors.New("the tool that made a task's result is unknown; put mcpmw.Tasks in front, with a Store if replicas share their tasks")
	}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("ResultsConfig.Rewrite panicked: %v\n%s", p, debug.Stack())
		}
	}()
	original := result.JSON
	result.JSON = bytes.Clone(original) // the handler's buffer is not the hook's to change
	if err := c.rewrite(c.r.Context(), result); err != nil {
		return fmt.Errorf("ResultsConfig.Rewrite: %w", err)
	}
	// A result on one line cannot break out of its event.
	value := (*jsontext.Value)(&result.JSON)
	if !bytes.Equal(result.JSON, original) {
		if *value = value.Clone(); value.Kind() != '{' || value.Compact() != nil {
			return errors.New("ResultsConfig.Rewrite left a result that is not one JSON object")
		}
	}
	return nil
}

func (c resultCheck) tooLarge() *exchange.Refusal {
	return &exchange.Refusal{
		Piece: resultsPiece, Reason: "result_too_large", Status: http.StatusRequestEntityTooLarge,
		Message: fmt.Sprintf("The tool ran, but its result is larger than this server's limit of %d bytes and was not sent. "+
			"Ask for less: narrow the request, or take one page at a time.", c.maxBytes),
	}
}

// withhold records f, and returns the tool error to send in a result's place.
func (c resultCheck) withhold(f *exchange.Refusal) []byte {
	exchange.Record(c.r, c.log, f)
	var meta results.Meta
	if c.m.Method == message.MethodTaskResult {
		meta.RelatedTask.ID = c.m.Name
	}
	return results.ToolError(f.Message, c.m.Stateless, meta)
}
