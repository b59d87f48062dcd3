package mcpmw

import (
	"container/list"
	"context"
	"slices"
	"sync"
	"time"
)

// A task is one that a caller has started in this process, or is starting. After
// taskTable.open, its fields are guarded by the table's lock.
type task struct {
	taskRecord
	holder    string // whom it counts against
	anonymous bool
	cost      int
	unasked   bool // the handler chose to start it

	id        string     // empty until the handler has named it, and after it has ended
	key       digest     // of the id
	way       *wayToTask // nil once the task has ended
	started   time.Time
	asked     time.Time // when the handler was last asked whether it has ended
	timer     *time.Timer
	inAll     *list.Element // nil until it has an id
	forgotten bool
}

// A taskHolder is the tasks of one caller, oldest first.
type taskHolder struct {
	tasks          []*task
	open, openCost int
}

// A taskTable knows whose each task is, and which still run.
type taskTable struct {
	cfg *TasksConfig

	// background is the context of the cancellations that no request waits for.
	background context.Context
	abort      context.CancelFunc
	cancelling sync.WaitGroup

	mu      sync.Mutex
	byKey   map[digest]*task
	holders map[string]*taskHolder
	// Each list has the tasks in byKey, oldest first. Addresses are cheap, so the
	// anonymous have their own.
	signedIn, anonymous list.List
	tools               map[string]bool // those that have started a task unasked
	closed              bool
}

const (
	// allCallers is how many callers' worth of tasks a table remembers.
	allCallers = 200
	// maxTaskTools bounds taskTable.tools, for a handler that takes any name.
	maxTaskTools = 10_000
)

func newTaskTable(cfg *TasksConfig) *taskTable {
	t := &taskTable{cfg: cfg, byKey: map[digest]*task{}, holders: map[string]*taskHolder{}, tools: map[string]bool{}}
	t.background, t.abort = context.WithCancel(context.Background())
	return t
}

func (t *taskTable) startsTasks(tool string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.tools[tool]
}

// find returns the record of the task whose id has this digest, or nil.
func (t *taskTable) find(key digest) *taskRecord {
	t.mu.Lock()
	defer t.mu.Unlock()
	if k := t.byKey[key]; k != nil && k.owner != (digest{}) {
		return new(k.taskRecord)
	}
	return nil
}

// open counts k as running, and reports whether its caller had room for it. If
// not, k is counted only if it runs already.
func (t *taskTable) open(k *task, running bool) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.holders[k.holder]
	if h == nil {
		h = new(taskHolder)
		t.holders[k.holder] = h
	}
	fits := h.open == 0 || h.open < t.cfg.MaxOpen && int64(h.openCost+k.cost) <= t.cfg.MaxOpenBytes
	if fits || running {
		h.tasks, h.open, h.openCost = append(h.tasks, k), h.open+1, h.openCost+k.cost
		k.started = time.Now()
		k.timer = time.AfterFunc(t.cfg.Timeout, func() { t.onTimer(k) })
	}
	return fits
}

// bind gives k its id, and its owner unless that is nil. An unwanted task is
// cancelled. It returns the keys of the tasks that were forgotten to make room.
// It does nothing, and inTime is false, if k has run out of time already.
func (t *taskTable) bind(k *task, id string, owner *digest, unwanted bool) (forgotten []digest, inTime bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if k.forgotten {
		return nil, false
	}
	if k.unasked && len(t.tools) < maxTaskTools && len(k.tool) <= 256 {
		t.tools[k.tool] = true
	}
	if k.id, k.key = id, digestOf(id); owner != nil {
		k.owner = *owner
	}
	if earlier := t.byKey[k.key]; earlier != nil { // the handler has used the id again
		t.endLocked(earlier)
		t.forget(earlier)
	}
	all := t.listOf(k)
	t.byKey[k.key], k.inAll = k, all.PushBack(k)
	if unwanted {
		t.cancel(k)
	}

	if tasks := t.holders[k.holder].tasks; len(tasks) > t.cfg.MaxKept {
		if i := slices.IndexFunc(tasks, func(old *task) bool { return old.way == nil && old != k }); i >= 0 {
			forgotten = append(forgotten, tasks[i].key)
			t.forget(tasks[i])
		}
	}
	if oldest, _ := all.Front().Value.(*task); (all.Len()-1)/allCallers >= t.cfg.MaxKept {
		forgotten = append(forgotten, oldest.key)
		t.cancel(oldest)
		t.forget(oldest)
	}
	return forgotten, true
}

// end stops counting k as running.
func (t *taskTable) end(k *task) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.endLocked(k)
}

func (t *taskTable) endByKey(key digest) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if k := t.byKey[key]; k != nil {
		t.endLocked(k)
	}
}

// nextToAsk returns the oldest of a caller's open tasks that the handler has not
// been asked about in the last second, or nil.
func (t *taskTable) nextToAsk(holder string, since time.Time) (_ *task, _ *wayToTask, id string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if h := t.holders[holder]; h != nil {
		for _, k := range h.tasks {
			if k.way != nil && k.id != "" && since.Sub(k.asked) >= time.Second {
				k.asked = time.Now()
				return k, k.way, k.id
			}
		}
	}
	return nil, nil, ""
}

// onTimer runs when k has run out of time, and again when it is to be forgotten.
func (t *taskTable) onTimer(k *task) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cancel(k)
	if left := t.cfg.KeepFor - time.Since(k.started); left > 0 && !k.forgotten && !t.closed {
		k.timer.Reset(left)
	} else {
		t.forget(k)
	}
}

func (t *taskTable) shutdown(ctx context.Context) error {
	t.mu.Lock()
	t.closed = true
	for _, h := range t.holders {
		for _, k := range h.tasks {
			k.timer.Stop()
		}
	}
	t.mu.Unlock()
	defer t.abort()
	done := make(chan struct{})
	go func() {
		t.cancelling.Wait()
		close(done)
	}()
	select {
	case <-done:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// The methods below need t.mu.

func (t *taskTable) listOf(k *task) *list.List {
	if k.anonymous {
		return &t.anonymous
	}
	return &t.signedIn
}

// cancel asks the handler to stop k if it is running, and stops counting it.
func (t *taskTable) cancel(k *task) {
	if way, id := k.way, k.id; way != nil && id != "" && !t.closed {
		t.cancelling.Go(func() { way.cancel(t.background, id) })
	}
	t.endLocked(k)
}

func (t *taskTable) endLocked(k *task) {
	if k.way == nil {
		return
	}
	h := t.holders[k.holder]
	k.way, k.id, h.open, h.openCost = nil, "", h.open-1, h.openCost-k.cost
	if k.inAll == nil { // it never had an id, so there is nothing to remember
		t.forget(k)
	}
}

// forget removes k, which has ended.
func (t *taskTable) forget(k *task) {
	if k.forgotten {
		return
	}
	k.forgotten = true
	k.timer.Stop()
	if k.inAll != nil {
		t.listOf(k).Remove(k.inAll)
		delete(t.byKey, k.key)
	}
	h := t.holders[k.holder]
	if h.tasks = slices.DeleteFunc(h.tasks, func(other *task) bool { return other == k }); len(h.tasks) == 0 {
		delete(t.holders, k.holder)
	}
}
