package mcpmw

import (
	"cmp"
	"context"
	"log/slog"
	"math"
	"net/http"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

const (
	// smallBody is the largest cost of a body that never waits for large ones.
	smallBody = 64 << 10
	// tinyBody is the largest body that takes no room.
	tinyBody = 2000

	defaultBudget = 16 << 20
)

// BudgetConfig configures a [Budget]. The zero value is ready to use.
type BudgetConfig struct {
	// Bytes is the total cost of the large bodies that a handler may have at once.
	// Zero means 16 MiB. With the room that is kept beside it for smaller bodies and
	// for those that wait, a full budget takes up to 30 times that in memory.
	// Above 16 MiB, the number of calls that may run at once grows with it.
	Bytes int64
	// Wait is how long a body may wait for room, at most 10 seconds. Zero
	// means 5 seconds.
	Wait time.Duration
	// MaxValues is how many JSON values a body may have. An object or an array
	// counts as 8. Zero means one for each 8 bytes of the largest body, and at least
	// 524,288.
	MaxValues int
	// MaxWaiting caps one caller's requests that are not yet running: calls that wait
	// for their turn, and bodies of over 2,000 bytes that are arriving or waiting for room.
	// Zero means 256. When twice as many wait in all, each caller's cap drops to 4.
	MaxWaiting int
	// Logger is told of refusals. The default is the endpoint's, or [slog.Default].
	Logger *slog.Logger
}

// A Budget bounds the memory that requests take together. It is safe for
// concurrent use.
//
// A body costs its size, and 12 bytes more for each JSON value after the 256th,
// which is what decoding it takes. It counts until its call has ended, unless it
// has at most 2,000 bytes. One caller may use half of the budget, and a body counts
// as no more than that. The anonymous are one caller.
//
// So that a few callers cannot shut the others out, each always has 64 KiB of its
// own. A quarter more is kept for bodies that cost no more than that, and an eighth
// for those of modest cost. Room goes first to the caller who asks for the least.
// While others want room, a body that arrives at less than 256 KiB a second loses its own.
//
// A call takes memory however small its body is, so calls are counted too. Each
// caller may always run 4, and all callers share 512 more. Listens, responses and
// notifications are not counted. Nor is what a tool allocates, its result included.
type Budget struct {
	// calls is the room of the bodies that a handler has, and reserve a little more
	// of it, in small shares.
	calls, reserve *pool
	// small is the room that is kept for bodies that cost at most smallBody.
	small *pool
	// backlog holds the bodies that had to be read before they could wait for that
	// room. They cost only their size.
	backlog *pool
	// listens holds what a subscriptions/listen keeps for as long as its stream.
	listens *pool
	// own and ownListens are the room that each caller always has, so that no number
	// of others can shut out its small requests. The anonymous have it by address.
	own, ownListens *pool

	seats   *seats
	waiting waitingBodies

	wait      time.Duration
	maxValues int
	log       *slog.Logger
}

// NewBudget checks cfg and returns its Budget.
func NewBudget(cfg BudgetConfig) (*Budget, error) {
	f := faults.In("mcpmw: BudgetConfig")
	f.AddIf(cfg.Bytes != 0 && cfg.Bytes < 2*smallBody, "Bytes", "%d is less than 128 KiB; give a size in bytes such as 64<<20, or zero for 16 MiB", cfg.Bytes)
	// A longer wait would use up the time that a body has to arrive.
	f.AddIf(cfg.Wait < 0 || cfg.Wait > 10*time.Second, "Wait", "%v is out of range; give up to 10 seconds, or zero for 5", cfg.Wait)
	f.AddIf(cfg.MaxValues != 0 && cfg.MaxValues < 10_000, "MaxValues", "%d is less than 10,000; give more, or zero for the default", cfg.MaxValues)
	f.NotNegative("MaxWaiting", int64(cfg.MaxWaiting))
	if err := f.Err(); err != nil {
		return nil, err
	}
	size := min(cmp.Or(cfg.Bytes, defaultBudget), 1<<60) // so that four times as much is a number
	return &Budget{
		calls: newPool(size, size/2), reserve: newPool(size/8, size/64), small: newPool(size/4, size/16),
		backlog: newPool(4*size, size/2*7), listens: newPool(size/2, size/4), seats: newSeats(size),
		own: newPool(math.MaxInt64, smallBody), ownListens: newPool(math.MaxInt64, smallBody),
		waiting: waitingBodies{each: cmp.Or(cfg.MaxWaiting, 256), counts: map[string]int{}},
		wait:    cmp.Or(cfg.Wait, 5*time.Second), maxValues: cfg.MaxValues, log: cfg.Logger,
	}, nil
}

// Middleware answers 503 with Retry-After to a request that finds no room.
// Put it after authentication, and before any other piece that reads the body.
func (b *Budget) Middleware(next http.Handler) http.Handler {
	wiring.MustBeMade(b != nil && b.calls != nil, "mcpmw.NewBudget")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		if x.Local {
			next.ServeHTTP(w, r)
			return
		}
		x.JudgedBy = cmp.Or(x.JudgedBy, "mcpmw.Budget")
		if r.Method != http.MethodPost || r.Body == nil {
			next.ServeHTTP(w, r)
			return
		}
		if 0 < r.ContentLength && r.ContentLength <= tinyBody {
			b.serveSeated(w, r, x, next)
			return
		}
		u := &upload{budget: b, x: x, w: w, r: r}
		if c := x.Caller(); c != nil {
			u.caller = c.Key
		}
		defer func() {
			if running := x.Running(); running != nil {
				context.AfterFunc(running, u.release)
			} else {
				u.release()
			}
		}()
		body := r.Body
		m, refusal := u.admit()
		if refusal != nil {
			exchange.Refuse(w, r, b.log, refusal)
			if r.ProtoMajor == 2 {
				_ = body.Close() // or net/http goes on buffering it, up to 1 MiB, until the stream is gone
			}
			return
		}
		if m.Method == message.MethodListen && u.room != nil {
			w = untilAnswered(w, u.room)
		}
		b.serveSeated(w, r, x, next)
	})
}

func (b *Budget) serveSeated(w http.ResponseWriter, r *http.Request, x *exchange.Exchange, next http.Handler) {
	s, refusal := b.seat(w, r, x)
	if refusal != nil {
		exchange.Refuse(w, r, b.log, refusal)
		return
	}
	defer func() { s.releaseAfter(x.Running()) }()
	next.ServeHTTP(w, r)
}

// patience returns how long a request may wait, leaving it time to be read and
// answered within the server's own timeouts.
func (b *Budget) patience(r *http.Request) time.Duration {
	wait := b.wait
	if server, ok := r.Context().Value(http.ServerContextKey).(*http.Server); ok {
		for _, timeout := range [...]time.Duration{server.ReadTimeout, server.WriteTimeout} {
			if timeout > 0 {
				wait = min(wait, timeout/2)
			}
		}
	}
	return wait
}
