package mcpmw

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/outage"
	"github.com/mcpmount/mcpmount/internal/results"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

const tasksPiece = "tasks"

// TasksConfig configures [Tasks]. The zero value is ready to use.
type TasksConfig struct {
	// MaxOpen is how many tasks one caller may have running in this process. Zero
	// means 128.
	MaxOpen int
	// MaxOpenBytes caps the cost of the calls that started them, as a [Budget]
	// counts it. One call alone may cost more. Zero means 16 MiB.
	MaxOpenBytes int64
	// Timeout is how long a task may run before it is cancelled. Zero means an hour.
	Timeout time.Duration
	// KeepFor is how long after its start a task can be reached. Zero means 24 hours,
	// or Timeout if that is longer.
	KeepFor time.Duration
	// MaxKept is how many tasks this process remembers for one caller, who loses
	// the oldest that has ended. Zero means 1,000. For all callers it remembers 200
	// times as many, and as many again for the anonymous. Beyond that the oldest of
	// all is forgotten, and is cancelled if it still runs.
	MaxKept int

	// Store tells replicas whose each task is, for a handler whose replicas share
	// their tasks. The default is this process's memory.
	Store TaskStore
	// StoreTimeout is the deadline of each call to Store. Zero means 500 ms.
	StoreTimeout time.Duration

	// InsecureHandlerChecksOwner passes on a request for a task whose owner is not
	// known here, and lets an anonymous caller with no session start one. Set it
	// only for a handler that binds each task to its caller by itself.
	InsecureHandlerChecksOwner bool
	// Logger is told of refusals and outages. The default is the endpoint's, or
	// [slog.Default].
	Logger *slog.Logger
}

// Tasks binds each of a handler's tasks to the caller who started it, and caps and
// expires those that run. It is safe for concurrent use.
//
// An owner is a principal together with its client, or else an anonymous session.
// To everyone else the task does not exist. Anonymous callers with no session
// cannot be told apart, so they have no tasks.
type Tasks struct {
	cfg     TasksConfig
	table   *taskTable
	breaker outage.Breaker
}

// NewTasks checks cfg and returns its Tasks.
func NewTasks(cfg TasksConfig) (*Tasks, error) {
	f := faults.In("mcpmw: TasksConfig")
	f.NotNegative("MaxOpen", int64(cfg.MaxOpen))
	f.NotNegative("MaxOpenBytes", cfg.MaxOpenBytes)
	f.NotNegative("MaxKept", int64(cfg.MaxKept))
	f.Duration("Timeout", cfg.Timeout, time.Millisecond)
	f.Duration("KeepFor", cfg.KeepFor, time.Second)
	f.Duration("StoreTimeout", cfg.StoreTimeout, time.Millisecond)
	f.AddIf(wiring.Unusable(cfg.Store), "Store", "it is a nil pointer or a zero value; get it from redistasks.New, or leave it unset")
	cfg.MaxOpen, cfg.MaxOpenBytes, cfg.MaxKept = cmp.Or(cfg.MaxOpen, 128), cmp.Or(cfg.MaxOpenBytes, 16<<20), cmp.Or(cfg.MaxKept, 1000)
	cfg.Timeout = cmp.Or(cfg.Timeout, min(time.Hour, cmp.Or(cfg.KeepFor, time.Hour)))
	cfg.KeepFor = cmp.Or(cfg.KeepFor, max(24*time.Hour, cfg.Timeout))
	f.AddIf(cfg.KeepFor > 0 && cfg.KeepFor < cfg.Timeout, "KeepFor", "%v is shorter than Timeout, so a running task would be forgotten; give at least %v", cfg.KeepFor, cfg.Timeout)
	if err := f.Err(); err != nil {
		return nil, err
	}
	t := &Tasks{cfg: cfg, breaker: outage.Breaker{Piece: tasksPiece, Timeout: cfg.StoreTimeout, Fallback: "a task is reached only on the replica that started it"}}
	t.table = newTaskTable(&t.cfg)
	return t, nil
}

// Middleware looks after the tasks of next. Put it after authentication, and
// before the policy and the sessions.
func (t *Tasks) Middleware(next http.Handler) http.Handler {
	wiring.MustBeMade(t != nil && t.table != nil, "mcpmw.NewTasks")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		x.JudgedBy, x.TasksBound = tasksPiece, true
		m, refusal := exchange.Read(w, r)
		switch {
		case refusal != nil:
		case m.Method == message.MethodCallTool:
			refusal = t.serveCall(w, r, x, m, next)
		case message.IsTaskMethod(m.Method):
			if refusal = t.checkOwner(r, x, []string{m.Name}); refusal == nil {
				t.serveTask(w, r, m, next)
			}
		case m.Method == message.MethodListTasks, r.Method == http.MethodGet && r.Header[message.HeaderLastEventID] != nil: // which may replay a list
			results.FilterTasks(w, r, next, results.Piece{Name: tasksPiece, Log: t.cfg.Logger}, func(ids []string) (map[string]bool, error) {
				return t.reachable(r, x, ids)
			})
		default:
			if refusal = t.checkOwner(r, x, m.TaskIDs); refusal == nil {
				next.ServeHTTP(w, r)
			}
		}
		if refusal != nil {
			exchange.Refuse(w, r, t.cfg.Logger, refusal)
		}
	})
}

// Shutdown stops the expiry of tasks, and waits until ctx ends for the
// cancellations that are under way. It cancels no task: those are the handler's
// to end or to hand over.
func (t *Tasks) Shutdown(ctx context.Context) error { return t.table.shutdown(ctx) }

// checkOwner refuses a request that names a task which the caller cannot reach,
// and leaves the tools of the others in x.
func (t *Tasks) checkOwner(r *http.Request, x *exchange.Exchange, ids []string) *exchange.Refusal {
	if len(ids) == 0 {
		return nil
	}
	if len(ids) > maxSubscriptions {
		return &exchange.Refusal{
			Piece: tasksPiece, Reason: reasonTooMany, Status: http.StatusBadRequest, Code: message.CodeInvalidParams,
			Message: "One request may listen to at most 1000 tasks. Split it up.",
		}
	}
	records, err := t.lookUp(r, x, ids)
	if err != nil {
		return exchange.Unavailable(tasksPiece, err)
	}
	owners, tools := ownersOf(r, x), map[string]string{}
	for i, record := range records {
		switch {
		case record != nil && owners.include(record.owner):
			tools[ids[i]] = record.tool
		case record != nil:
			return noSuchTask("foreign_task", errors.New("the task is another caller's"))
		case !t.cfg.InsecureHandlerChecksOwner:
			return noSuchTask("unknown_task", errors.New("nobody is known to have started the task; "+
				"if the handler's tasks outlive a process or are shared by replicas, set TasksConfig.Store"))
		}
	}
	x.Tasks = tools
	return nil
}

// noSuchTask reads the same whether or not the task exists. Its status is not
// 404, which a session-era client would take for the end of its session.
func noSuchTask(reason string, cause error) *exchange.Refusal {
	return &exchange.Refusal{
		Piece: tasksPiece, Reason: reason, Status: http.StatusBadRequest, Code: message.CodeInvalidParams, Cause: cause,
		Message: "You have no task with this id. It may have expired: call the tool again.",
	}
}

// reachable returns those of ids that the caller may see in a list.
func (t *Tasks) reachable(r *http.Request, x *exchange.Exchange, ids []string) (map[string]bool, error) {
	records, err := t.lookUp(r, x, ids)
	owners, visible := ownersOf(r, x), map[string]bool{}
	for i, record := range records {
		visible[ids[i]] = record == nil && t.cfg.InsecureHandlerChecksOwner || record != nil && owners.include(record.owner)
	}
	return visible, err
}
