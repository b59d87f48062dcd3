package approval_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/approvalkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/mcpmw"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
	"github.com/mcpmount/mcpmount/oauth/authserver"
)

const site = "https://shop.example"

// An app is a Gate that guards "refund", in front of a handler that keeps what it is sent.
type app struct {
	t     *testing.T
	gate  *approval.Gate
	chain http.Handler
	store *watchedStore
	// result is the handler's next result, and handle, if set, takes the handler's place.
	result string
	handle http.HandlerFunc

	mu     sync.Mutex
	bodies []string
	events []mcpmw.Event
}

func newApp(t *testing.T, change func(*approval.Config), inner ...testkit.Middleware) *app {
	t.Helper()
	a := &app{t: t, store: &watchedStore{Store: authserver.NewMemoryStore()}, result: `{"content":[{"type":"text","text":"ran"}]}`}
	cfg := approvalkit.Config(site, "refund")
	cfg.Store = a.store
	if change != nil {
		change(&cfg)
	}
	var err error
	if a.gate, err = approval.New(cfg); err != nil {
		t.Fatal(err)
	}
	observe := mcpmw.Observe(func(_ context.Context, e mcpmw.Event) {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.events = append(a.events, e)
	})
	a.chain = testkit.Chain(a, append([]testkit.Middleware{observe, testkit.HeaderLogin(), a.gate.Middleware}, inner...)...)
	return a
}

func (a *app) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if a.handle != nil {
		a.handle(w, r)
		return
	}
	body, _ := io.ReadAll(r.Body)
	a.mu.Lock()
	a.bodies = append(a.bodies, string(body))
	a.mu.Unlock()
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprintf(w, `{"jsonrpc":"2.0","id":7,"result":%s}`, a.result)
}

func (a *app) wantRuns(n int) {
	a.t.Helper()
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.bodies) != n {
		a.t.Fatalf("the handler has run %d times, want %d: %.500q", len(a.bodies), n, a.bodies)
	}
}

func (a *app) browser(user string) *authkit.Agent { return authkit.NewAgent(a.t, a.gate, site, user) }

// answer has ann answer at link.
func (a *app) answer(link, decision string) {
	a.t.Helper()
	approvalkit.Answer(a.browser("ann"), link, decision)
}

// allow has ann allow a refund with these arguments.
func (a *app) allow(arguments string) {
	a.t.Helper()
	a.answer(a.refund(arguments).link(), "allow")
}

// request returns ann's stateless-era call of "refund". params are JSON members beside its name.
func request(params string, header ...string) *http.Request {
	if !strings.Contains(params, "_meta") {
		params += `,"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28"}`
	}
	return testkit.NewRequest(http.MethodPost, testkit.RPC("tools/call", `{"name":"refund",`+strings.TrimPrefix(params, ",")+`}`), slices.Concat([]string{
		"X-User", "ann", "X-Client", "desktop", "Mcp-Protocol-Version", testkit.StatelessEra, "Mcp-Method", "tools/call", "Mcp-Name", "refund",
	}, header)...)
}

func (a *app) send(params string, header ...string) reply {
	return reply{a.t, testkit.Serve(a.chain, request(params, header...))}
}

func (a *app) refund(arguments string, header ...string) reply {
	return a.send(`"arguments":`+arguments, header...)
}

type reply struct {
	t *testing.T
	testkit.Reply
}

// text returns what a model would read in a tool error.
func (r reply) text() string {
	r.t.Helper()
	var answer struct {
		Result struct {
			IsError bool
			Content []struct{ Text string }
		}
	}
	if json.Unmarshal([]byte(r.Body), &answer) != nil || r.Status != http.StatusOK || !answer.Result.IsError {
		r.t.Fatalf("got no tool error, but %d %.500s", r.Status, r.Body)
	}
	return answer.Result.Content[0].Text
}

func (r reply) link() string {
	r.t.Helper()
	return approvalkit.Link(r.t, r.text())
}

func (r reply) has(words string) {
	r.t.Helper()
	wantText(r.t, r.Body, words)
}

func (r reply) wantRun() {
	r.t.Helper()
	r.has(`"text":"ran"`)
}

func wantText(t *testing.T, text string, words ...string) {
	t.Helper()
	for _, want := range words {
		if !strings.Contains(text, want) {
			_, main, _ := strings.Cut(text, "<main>")
			t.Fatalf("%q is not in %.300s\n%.2000s", want, text, main)
		}
	}
}

// A watchedStore keeps all that was written to it, and can be made to fail.
type watchedStore struct {
	authserver.Store
	down atomic.Bool
	// beforePut, if set, may delay or fail a write.
	beforePut func(authserver.Record) error

	mu      sync.Mutex
	written []authserver.Record
}

var errDown = errors.New("the database is down")

func (s *watchedStore) Get(ctx context.Context, kind, id string) (authserver.Record, error) {
	if s.down.Load() {
		return authserver.Record{}, errDown
	}
	return s.Store.Get(ctx, kind, id)
}

func (s *watchedStore) Put(ctx context.Context, r authserver.Record) error {
	if s.beforePut != nil {
		if err := s.beforePut(r); err != nil {
			return err
		}
	}
	err := s.Store.Put(ctx, r)
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.written = append(s.written, r)
	}
	return err
}

// size returns how many records that were written are still there, and their bytes.
func (s *watchedStore) size() (records, bytes int) {
	seen := map[string]bool{}
	for _, written := range s.written {
		if r, err := s.Store.Get(context.Background(), written.Kind, written.ID); err == nil && !seen[r.ID] {
			seen[r.ID], records, bytes = true, records+1, bytes+len(r.Data)
		}
	}
	return records, bytes
}

// refuseAsAQuota sends the refusal of a quota that is used up.
func refuseAsAQuota(w http.ResponseWriter, r *http.Request) {
	exchange.Refuse(w, r, testkit.Quiet, &exchange.Refusal{Status: http.StatusTooManyRequests, Piece: "quota", Reason: "quota_used_up"})
}
