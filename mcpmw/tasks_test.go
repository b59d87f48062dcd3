package mcpmw_test

import (
	"compress/gzip"
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/mcpmw/redistasks"
)

// A taskServer is a handler that serves any task to anyone. Each call starts a
// task whose id is the name of the tool. It answers a few bytes at a time.
type taskServer struct {
	// delay is how long a call takes to start its task.
	delay time.Duration

	mu     sync.Mutex
	status map[string]string
}

func (s *taskServer) set(id, status string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.status[id] = status
}

func (s *taskServer) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var m struct {
		ID     json.RawMessage
		Method string
		Params struct{ Name, TaskID string }
	}
	if _ = json.NewDecoder(r.Body).Decode(&m); m.ID == nil {
		w.WriteHeader(http.StatusAccepted)
		return
	}
	if m.Method == "tools/call" {
		time.Sleep(s.delay)
	}
	answering(responseWith(s.result(m.Method, m.Params.Name+m.Params.TaskID)), true).ServeHTTP(w, r)
}

func (s *taskServer) result(method, id string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	state := func(id string) string { return fmt.Sprintf(`{"taskId":%q,"status":%q}`, id, s.status[id]) }
	switch method {
	case "tools/call":
		s.status[id] = "working"
		return `{"task":` + state(id) + `}`
	case "tasks/cancel":
		s.status[id] = "cancelled"
	case "tasks/list":
		var all []string
		for id := range s.status {
			all = append(all, state(id))
		}
		return `{"tasks":[` + strings.Join(all, ",") + `]}`
	}
	return state(id)
}

// A taskRig is a taskServer behind a login and Tasks.
type taskRig struct {
	http.Handler
	t      *testing.T
	server *taskServer
	tasks  *mcpmw.Tasks
	log    *testkit.Buffer
}

func newTaskRig(t *testing.T, cfg mcpmw.TasksConfig, inner ...testkit.Middleware) *taskRig {
	t.Helper()
	g := &taskRig{t: t, server: &taskServer{status: map[string]string{}}}
	cfg.Logger, g.log = testkit.Log()
	var err error
	if g.tasks, err = mcpmw.NewTasks(cfg); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = g.tasks.Shutdown(context.Background()) })
	g.Handler = testkit.Chain(testkit.Chain(g.server, inner...), testkit.HeaderLogin(), g.tasks.Middleware)
	return g
}

// withTasks runs test in a bubble.
func withTasks(t *testing.T, cfg mcpmw.TasksConfig, test func(*testing.T, *taskRig)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, newTaskRig(t, cfg)) })
}

func (g *taskRig) start(user, id string, header ...string) testkit.Reply {
	return testkit.Post(g, testkit.RPC("tools/call", fmt.Sprintf(`{"name":%q,"task":{}}`, id)), append(header, "X-User", user)...)
}

func (g *taskRig) get(user, id string, header ...string) testkit.Reply {
	return testkit.Post(g, testkit.RPC("tasks/get", fmt.Sprintf(`{"taskId":%q}`, id)), append(header, "X-User", user)...)
}

func (g *taskRig) list(user string) testkit.Reply {
	return testkit.Post(g, testkit.RPC("tasks/list", `{}`), "X-User", user)
}

// complete starts a task, ends it, and lets its owner see that.
func (g *taskRig) complete(user, id string) {
	g.t.Helper()
	g.start(user, id).Want(g.t, 200)
	g.server.set(id, "completed")
	g.get(user, id).Want(g.t, 200)
}

func (g *taskRig) wantStatus(id, want string) {
	g.t.Helper()
	synctest.Wait()
	if got := g.server.result("tasks/get", id); !strings.Contains(got, `"status":"`+want+`"`) {
		g.t.Fatalf("the task is %s, want it %s", got, want)
	}
}

func wantNoTask(t *testing.T, r testkit.Reply) testkit.Reply {
	t.Helper()
	return r.WantRefusal(t, 400, -32602, "7", "no task with this id")
}

// A taskMap is a TaskStore that can fail or stall.
type taskMap struct {
	mu      sync.Mutex
	records map[string][]byte
	ttl     time.Duration
	fault   func(context.Context) error
}

func newTaskMap() *taskMap { return &taskMap{records: map[string][]byte{}} }

func (s *taskMap) failWith(fault func(context.Context) error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.fault = fault
}

func (s *taskMap) do(ctx context.Context, f func()) error {
	s.mu.Lock()
	if fault := s.fault; fault != nil {
		s.mu.Unlock()
		return fault(ctx)
	}
	defer s.mu.Unlock()
	f()
	return nil
}

func (s *taskMap) Put(ctx context.Context, key string, record []byte, ttl time.Duration) error {
	return s.do(ctx, func() { s.records[key], s.ttl = record, ttl })
}

func (s *taskMap) Get(ctx context.Context, keys []string) (records [][]byte, _ error) {
	err := s.do(ctx, func() {
		for _, key := range keys {
			records = append(records, s.records[key])
		}
	})
	return records, err
}

func (s *taskMap) Delete(ctx context.Context, key string) error {
	return s.do(ctx, func() { delete(s.records, key) })
}

func TestTasksRefuseAnUnknownTaskAsTheyDoAnothers(t *testing.T) {
	withTasks(t, mcpmw.TasksConfig{}, func(t *testing.T, g *taskRig) {
		g.start("alice", "hers").Want(t, 200)
		g.server.set("unknown", "working")
		if foreign, unknown := wantNoTask(t, g.get("bob", "hers")), wantNoTask(t, g.get("bob", "unknown")); foreign.Body != unknown.Body {
			t.Errorf("the answers differ: %s and %s", foreign.Body, unknown.Body)
		}
		if got := g.list("alice").Body; !strings.Contains(got, "hers") || strings.Contains(got, "unknown") {
			t.Errorf("the list is %s", got)
		}
		if !strings.Contains(g.log.String(), "TasksConfig.Store") {
			t.Errorf("the log does not name the setting: %s", g.log)
		}
	})
}

func TestTasksInsecureHandlerChecksOwner(t *testing.T) {
	withTasks(t, mcpmw.TasksConfig{InsecureHandlerChecksOwner: true}, func(t *testing.T, g *taskRig) {
		g.server.set("unknown", "working")
		g.get("bob", "unknown").Want(t, 200)
		g.start("", "nobodys").Want(t, 200)
		g.get("", "nobodys").Want(t, 200)
		g.wantStatus("nobodys", "working")

		g.start("alice", "hers").Want(t, 200)
		wantNoTask(t, g.get("bob", "hers"))
		if got := g.list("bob").Body; strings.Contains(got, "hers") || !strings.Contains(got, "unknown") {
			t.Errorf("the list is %s", got)
		}
	})
}

func TestTasksOfAnonymousCallers(t *testing.T) {
	withTasks(t, mcpmw.TasksConfig{}, func(t *testing.T, g *taskRig) {
		if r := g.start("", "asked"); r.Status < 400 || !strings.Contains(r.Body, "needs an owner") {
			t.Errorf("with no session: %d %s", r.Status, r.Body)
		}
		testkit.Post(g, testkit.Call("unasked")).Want(t, 200)
		g.wantStatus("unasked", "cancelled")
		wantNoTask(t, g.get("", "unasked"))

		g.start("", "a", "Mcp-Session-Id", "one").Want(t, 200)
		g.get("", "a", "Mcp-Session-Id", "one").Want(t, 200)
		wantNoTask(t, g.get("", "a", "Mcp-Session-Id", "two"))
		// Nothing checks a session id in the stateless era, so it proves nothing there.
		wantNoTask(t, g.get("", "a", "Mcp-Session-Id", "one", "Mcp-Protocol-Version", testkit.StatelessEra))
	})
}

func TestTasksCheckMcpNameAgainstTheTaskID(t *testing.T) {
	withTasks(t, mcpmw.TasksConfig{}, func(t *testing.T, g *taskRig) {
		g.start("alice", "hers").Want(t, 200)
		g.start("bob", "his").Want(t, 200)
		for _, method := range []string{"tasks/get", "tasks/result", "tasks/update", "tasks/cancel"} {
			send := func(name string) testkit.Reply {
				return testkit.Post(g, testkit.RPC(method, `{"taskId":"his"}`), "X-User", "bob", "Mcp-Protocol-Version", testkit.StatelessEra, "Mcp-Name", name)
			}
			send("hers").WantRefusal(t, 400, -32020, "7", "Mcp-Name")
			send("his").Want(t, 200)
		}
	})
}

func TestTasksCheckEveryIDOfAListen(t *testing.T) {
	withTasks(t, mcpmw.TasksConfig{}, func(t *testing.T, g *taskRig) {
		g.start("alice", "hers").Want(t, 200)
		g.start("bob", "his").Want(t, 200)
		listen := func(ids string) testkit.Reply {
			return testkit.Post(g, testkit.RPC("subscriptions/listen", `{"notifications":{"taskIds":[`+ids+`]}}`), "X-User", "bob")
		}
		listen(`"his"`).Want(t, 200)
		wantNoTask(t, listen(`"his","hers"`))
		listen(strings.Repeat(`"his",`, 1000)+`"his"`).WantRefusal(t, 400, -32602, "7", "at most 1000")
	})
}

func TestTasksMaxKeptForgetsTheCallersOldestEndedTask(t *testing.T) {
	store := newTaskMap()
	withTasks(t, mcpmw.TasksConfig{MaxKept: 3, Store: store}, func(t *testing.T, g *taskRig) {
		g.complete("bob", "his")
		g.start("alice", "running").Want(t, 200)
		for _, id := range []string{"first", "second", "third"} {
			g.complete("alice", id)
		}
		wantNoTask(t, g.get("alice", "first"))
		for _, id := range []string{"running", "second", "third"} {
			g.get("alice", id).Want(t, 200)
		}
		g.get("bob", "his").Want(t, 200)
		if len(store.records) != 4 {
			t.Errorf("the store has %d records, want 4", len(store.records))
		}
	})
}

func TestTasksRemember200TimesMaxKeptAndTheAnonymousApart(t *testing.T) {
	withTasks(t, mcpmw.TasksConfig{MaxKept: 1}, func(t *testing.T, g *taskRig) {
		for i := range 200 {
			g.start(fmt.Sprint("user", i), fmt.Sprint("task", i)).Want(t, 200)
		}
		g.start("", "anonymous", "Mcp-Session-Id", "one").Want(t, 200)
		g.get("user0", "task0").Want(t, 200)

		g.start("user200", "task200").Want(t, 200)
		wantNoTask(t, g.get("user0", "task0"))
		g.wantStatus("task0", "cancelled")
		g.get("user1", "task1").Want(t, 200)
	})
}

func TestTasksKeep(t *testing.T) {
	for want, cfg := range map[time.Duration]mcpmw.TasksConfig{
		24 * time.Hour: {},
		48 * time.Hour: {Timeout: 48 * time.Hour},
		time.Minute:    {KeepFor: time.Minute},
	} {
		withTasks(t, cfg, func(t *testing.T, g *taskRig) {
			g.complete("alice", "a")
			time.Sleep(want - time.Second)
			g.get("alice", "a").Want(t, 200)
			time.Sleep(2 * time.Second)
			wantNoTask(t, g.get("alice", "a"))
			g.wantStatus("a", "completed")
		})
	}
}

func TestTasksMaxOpenBytes(t *testing.T) {
	withTasks(t, mcpmw.TasksConfig{MaxOpenBytes: 10_000}, func(t *testing.T, g *taskRig) {
		start := func(user, id string, size int) testkit.Reply {
			return testkit.Post(g, testkit.RPC("tools/call", fmt.Sprintf(`{"name":%q,"task":{},"arguments":{"a":%q}}`, id, strings.Repeat("a", size))), "X-User", user)
		}
		start("alice", "a", 6000).Want(t, 200)
		if r := start("alice", "b", 6000).WantRefusal(t, 429, -31429, "7", "as many tasks"); r.Header.Get("Retry-After") != "1" {
			t.Errorf("Retry-After is %q", r.Header.Get("Retry-After"))
		}
		start("alice", "small", 100).Want(t, 200)
		start("bob", "alone", 20_000).Want(t, 200)

		g.server.set("a", "failed")
		time.Sleep(time.Second)
		start("alice", "b", 6000).Want(t, 200)
	})
}

func TestTasksCancelAnUnaskedTaskOverMaxOpen(t *testing.T) {
	withTasks(t, mcpmw.TasksConfig{MaxOpen: 1}, func(t *testing.T, g *taskRig) {
		for _, id := range []string{"a", "b"} {
			testkit.Post(g, testkit.Call(id), "X-User", "alice").Want(t, 200)
		}
		g.wantStatus("a", "working")
		g.wantStatus("b", "cancelled")
		testkit.Post(g, callAcceptingATask("b"), "X-User", "alice").Want(t, 429)
	})
}

func callAcceptingATask(tool string) string {
	return testkit.RPC("tools/call", `{"name":"`+tool+`","_meta":{"io.modelcontextprotocol/clientCapabilities":{"extensions":{"io.modelcontextprotocol/tasks":{}}}}}`)
}

func TestTasksTurnAwayOnlyAnAnonymousCallThatWouldStartOne(t *testing.T) {
	withTasks(t, mcpmw.TasksConfig{}, func(t *testing.T, g *taskRig) {
		g.start("alice", "asked").Want(t, 200)
		testkit.Post(g, callAcceptingATask("asked")).Want(t, 200)

		testkit.Post(g, callAcceptingATask("unasked"), "X-User", "alice").Want(t, 200)
		testkit.Post(g, callAcceptingATask("unasked")).Want(t, 403)
		testkit.Post(g, strings.Replace(callAcceptingATask("unasked"), "/tasks", `\u002ftasks`, 1)).Want(t, 403)
		for _, meta := range []string{`{"who":"Ren\u00e9"}`, `{"cwd":"/home/me/tasks"}`} {
			testkit.Post(g, testkit.RPC("tools/call", `{"name":"unasked","_meta":`+meta+`}`)).Want(t, 200)
		}
	})
}

type gzipWriter struct {
	http.ResponseWriter
	zipped io.Writer
}

func (w gzipWriter) Write(p []byte) (int, error) { return w.zipped.Write(p) }

func TestTasksBindTheFirstTaskOfAHandlerThatCompresses(t *testing.T) {
	g := newTaskRig(t, mcpmw.TasksConfig{}, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
				w.Header().Set("Content-Encoding", "gzip")
				zipped := gzip.NewWriter(w)
				defer zipped.Close()
				w = gzipWriter{w, zipped}
			}
			next.ServeHTTP(w, r)
		})
	})
	testkit.Post(g, callAcceptingATask("a"), "X-User", "alice", "Accept-Encoding", "gzip").Want(t, 200)
	g.get("alice", "a").Want(t, 200)
}

func TestTasksHoldNoPlaceForANotification(t *testing.T) {
	withTasks(t, mcpmw.TasksConfig{MaxOpen: 1}, func(t *testing.T, g *taskRig) {
		testkit.Post(g, `{"jsonrpc":"2.0","method":"tools/call","params":{"name":"a","task":{}}}`, "X-User", "alice").Want(t, 202)
		g.start("alice", "b").Want(t, 200)
	})
}

func TestTasksCancelATaskWhoseCallOutlastedTheTimeout(t *testing.T) {
	withTasks(t, mcpmw.TasksConfig{Timeout: time.Second}, func(t *testing.T, g *taskRig) {
		g.server.delay = 2 * time.Second
		g.start("alice", "a").Want(t, 200)
		g.wantStatus("a", "cancelled")
		g.get("alice", "a").Want(t, 200)
	})
}

func TestTasksSurviveAHandlerThatPanicsWhenAskedToCancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		g := newTaskRig(t, mcpmw.TasksConfig{}, func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Header.Get("X-User") == "" {
					panic("no header")
				}
				next.ServeHTTP(w, r)
			})
		})
		g.start("alice", "a").Want(t, 200)
		time.Sleep(time.Hour + time.Second)
		if got := g.log.String(); !strings.Contains(got, "the handler panicked") || !strings.Contains(got, "may still run") {
			t.Errorf("the log is %s", got)
		}
	})
}

func TestTasksShutdownCancelsNoTask(t *testing.T) {
	withTasks(t, mcpmw.TasksConfig{}, func(t *testing.T, g *taskRig) {
		g.start("alice", "a").Want(t, 200)
		if err := g.tasks.Shutdown(t.Context()); err != nil {
			t.Fatal(err)
		}
		time.Sleep(2 * time.Hour)
		g.wantStatus("a", "working")
	})
}

func TestTasksWhileTheStoreIsDown(t *testing.T) {
	for name, fault := range map[string]func(context.Context) error{
		"it fails":  func(context.Context) error { return errors.New("refused") },
		"it stalls": func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() },
	} {
		t.Run(name, func(t *testing.T) {
			store := newTaskMap()
			cfg := mcpmw.TasksConfig{Store: store, InsecureHandlerChecksOwner: true}
			withTasks(t, cfg, func(t *testing.T, here *taskRig) {
				there := newTaskRig(t, cfg)
				here.start("alice", "before").Want(t, 200)
				there.server.set("before", "working")

				store.failWith(fault)
				began := time.Now()
				here.start("alice", "during").Want(t, 200)
				here.get("alice", "during").Want(t, 200)
				wantNoTask(t, here.get("bob", "before"))
				// An outage does not make a task's owner unknown.
				there.get("bob", "before").WantRefusal(t, 503, -31503, "7", "Try again")
				there.list("bob").WantRefusal(t, 503, -31503, "7", "Try again")
				if took := time.Since(began); took > time.Second {
					t.Errorf("the requests took %v, want at most one StoreTimeout for each replica", took)
				}

				store.failWith(nil)
				time.Sleep(2 * time.Second)
				there.get("alice", "before").Want(t, 200)
				wantNoTask(t, there.get("bob", "before"))
				wantNoTask(t, here.get("bob", "during"))
				here.get("alice", "during").Want(t, 200)
			})
		})
	}
}

func TestTasksStoreNeitherTheIDNorTheOwner(t *testing.T) {
	store := newTaskMap()
	withTasks(t, mcpmw.TasksConfig{Store: store}, func(t *testing.T, g *taskRig) {
		g.start("alice", "secret").Want(t, 200)
		for key, record := range store.records {
			if strings.Contains(key, "secret") || strings.Contains(key+string(record), "alice") {
				t.Errorf("the store has %q under %q", record, key)
			}
		}
		if len(store.records) != 1 || store.ttl != 24*time.Hour {
			t.Errorf("the store has %d records, for %v", len(store.records), store.ttl)
		}
	})
}

func TestTasksRefuseARecordThatTheyCannotRead(t *testing.T) {
	for name, spoil := range map[string]func([]byte) []byte{
		"another version": func(record []byte) []byte { return slices.Concat([]byte{2}, record[1:]) },
		"cut short":       func(record []byte) []byte { return record[:5] },
		"empty":           func(record []byte) []byte { return record[:0] },
	} {
		t.Run(name, func(t *testing.T) {
			store := newTaskMap()
			withTasks(t, mcpmw.TasksConfig{Store: store}, func(t *testing.T, g *taskRig) {
				g.start("alice", "a").Want(t, 200)
				for key, record := range store.records {
					store.records[key] = spoil(record)
				}
				g.get("alice", "a").Want(t, 503)
				if !strings.Contains(g.log.String(), "not of version 1") {
					t.Errorf("the log is %s", g.log)
				}
				g.complete("bob", "b")
			})
		})
	}
}

func TestTasksConfigFaults(t *testing.T) {
	_, err := mcpmw.NewTasks(mcpmw.TasksConfig{
		MaxOpen: -1, MaxOpenBytes: -1, MaxKept: -1, Timeout: 30, KeepFor: -time.Hour, StoreTimeout: 500, Store: new(redistasks.Store),
	})
	for _, field := range []string{"MaxOpen", "MaxOpenBytes", "MaxKept", "Timeout", "KeepFor", "StoreTimeout", "Store"} {
		wantFaults(t, err, "TasksConfig."+field)
	}
	_, err = mcpmw.NewTasks(mcpmw.TasksConfig{Timeout: time.Hour, KeepFor: time.Minute, Store: (*taskMap)(nil)})
	wantFaults(t, err, "TasksConfig.KeepFor", "TasksConfig.Store")
}

func TestZeroTasksPanicWhenWired(t *testing.T) {
	for _, tasks := range []*mcpmw.Tasks{nil, {}} {
		testkit.WantPanicNaming(t, "mcpmw.NewTasks", func() { tasks.Middleware(new(testkit.Counter)) })
	}
}

// The key is a digest of the task's id. The record is the format, a digest of the owner
// (the user "ann" of the issuer "test", with no client) and the tool.
func TestATaskRecordOfFormat1StillWorks(t *testing.T) {
	store := newTaskMap()
	store.records["7afaa346b4bf92bf9dc21e9ae8098874"], _ = hex.DecodeString("01fdb198cf3aa9a53ac3a9066f9587b219776f726b")
	withTasks(t, mcpmw.TasksConfig{Store: store}, func(t *testing.T, g *taskRig) {
		g.get("ann", "task-1").Want(t, http.StatusOK)
		wantNoTask(t, g.get("bob", "task-1"))
	})
}
