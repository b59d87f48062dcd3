package isolation_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mark3labs/mcp-go/server"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/handlers"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/testkit"
)

var seeds = flag.Int("seeds", 4, "how many seeds the property test runs in each mode")

const stepsPerSeed = 400

var (
	sessionEra   = []string{testkit.SessionEra}
	statelessEra = []string{testkit.StatelessEra}
	bothEras     = []string{testkit.SessionEra, testkit.StatelessEra}
)

// A mode is a handler, what it can do, and the eras that its callers connect in.
type mode struct {
	name           string
	eras           []string
	tasks, replays bool
	handler        func(*jobs) http.Handler
}

func eventStore() server.StreamableHTTPOption {
	return server.WithEventStore(server.NewInMemoryEventStore())
}

var modes = []mode{
	{"go-sdk", bothEras, false, false, func(js *jobs) http.Handler { return js.goSDK(nil) }},
	{"go-sdk, event store", sessionEra, false, true, func(js *jobs) http.Handler {
		return js.goSDK(&gosdk.Options{EventStore: mcp.NewMemoryEventStore(nil)})
	}},
	{"go-sdk, stateless", bothEras, false, false, func(js *jobs) http.Handler { return js.goSDK(&gosdk.Options{Stateless: true}) }},
	{"mcp-go, sessions", sessionEra, true, false, func(js *jobs) http.Handler { return js.mcpGo() }},
	{"mcp-go, sessions, event store", sessionEra, true, true, func(js *jobs) http.Handler { return js.mcpGo(server.WithStateful(true), eventStore()) }},
	{"mcp-go, stateless era", statelessEra, true, false, func(js *jobs) http.Handler { return js.mcpGo() }},
	{"mcp-go, WithStateLess", bothEras, true, false, func(js *jobs) http.Handler { return js.mcpGo(server.WithStateLess(true)) }},
	{"mcp-go, WithStateLess, event store", sessionEra, true, false, func(js *jobs) http.Handler { return js.mcpGo(server.WithStateLess(true), eventStore()) }},
}

// Callers send every method with each other's ids, in an order that a seed decides.
// The one id that they do not borrow is an anonymous session's, which is its
// caller's only credential.
func TestNoCallerReachesAnothersWork(t *testing.T) {
	for _, m := range modes {
		for seed := range uint64(*seeds) {
			t.Run(fmt.Sprintf("%s/seed %d", m.name, seed), func(t *testing.T) {
				inBubble(t, func(t *testing.T, js *jobs) { newCrowd(t, js, m, seed).run() })
			})
		}
	}
}

// A member is a caller and all that it has been sent.
type member struct {
	*caller
	lastID    int
	responses []*response
}

// nextID counts as every client does, so that the callers' ids collide.
func (m *member) nextID() int {
	m.lastID++
	return m.lastID
}

func (m *member) send(r *http.Request) *response {
	w := m.start(r)
	m.responses = append(m.responses, w)
	return w
}

func (m *member) received() string {
	var all strings.Builder
	for _, w := range m.responses {
		all.WriteString(w.String() + "\n")
	}
	return all.String()
}

// A work is a job with its owner and the ids that lead to it.
type work struct {
	*job
	owner     *member
	session   string
	requestID int
	task      string
	response  *response
	// givenUp is set once the owner has done something that may end the job.
	givenUp   bool
	collected bool
}

type crowd struct {
	t       *testing.T
	mode    mode
	rand    *rand.Rand
	jobs    *jobs
	members []*member
	works   []*work
	steps   []string
	// after runs after each step, if it is set.
	after func(m *member, target *work)
}

func newCrowd(t *testing.T, js *jobs, m mode, seed uint64) *crowd {
	c := &crowd{t: t, mode: m, rand: rand.New(rand.NewPCG(seed, 0)), jobs: js}
	ep := newEndpoint(t, m.handler(js), handlers.EndpointConfig{})
	for _, name := range []string{"alice@desk", "alice@phone", "bob@desk", "carol", "anonymous1", "anonymous2"} {
		c.members = append(c.members, &member{caller: connect(t, ep, name, pick(c, m.eras))})
	}
	for _, name := range []string{"anonymous3", "anonymous4"} {
		c.members = append(c.members, &member{caller: connect(t, ep, name, testkit.StatelessEra)})
	}
	return c
}

func pick[T any](c *crowd, from []T) T { return from[c.rand.IntN(len(from))] }

func (c *crowd) failf(format string, args ...any) {
	c.t.Helper()
	c.t.Fatalf("%s\nthe last steps:\n%s", fmt.Sprintf(format, args...), strings.Join(c.steps[max(0, len(c.steps)-8):], "\n"))
}

func (c *crowd) run() {
	moves := []struct {
		name   string
		weight int
		make   func(*member, *work)
	}{
		{"call", 4, c.call},
		{"start a task", 4, c.startTask},
		{"ask about a task", 8, c.askAboutTask},
		{"list tasks", 2, c.listTasks},
		{"listen", 2, c.listen},
		{"cancel a request", 4, c.cancelRequest},
		{"answer an elicitation", 3, c.answer},
		{"resume a stream", 4, c.resume},
		{"delete a session", 1, c.deleteSession},
		{"collect", 2, func(_ *member, w *work) { c.collect(w) }},
	}
	var deck []int
	for i, move := range moves {
		deck = append(deck, slices.Repeat([]int{i}, move.weight)...)
	}
	for _, m := range c.members {
		c.call(m, nil)
	}
	for range stepsPerSeed {
		// Recent work is the most likely to be running.
		move, m, target := moves[pick(c, deck)], pick(c, c.members), pick(c, c.works[max(0, len(c.works)-16):])
		c.steps = append(c.steps, fmt.Sprintf("%s: %s, with the ids of %s", m.name, move.name, target.secret))
		seen := len(m.responses)
		if move.make(m, target); c.after != nil {
			c.after(m, target)
		}
		c.checkSeen(m, m.responses[seen:])
		c.checkRunning()
	}
	collected := 0
	for _, w := range c.works {
		if c.collect(w); w.collected {
			collected++
		}
	}
	for _, m := range c.members {
		c.checkSeen(m, m.responses)
	}
	c.checkRunning()
	if collected < len(c.works)/3 {
		c.failf("only %d of %d jobs came to a result, which shows too little", collected, len(c.works))
	}
}

var secretOwners = regexp.MustCompile(`secret/([^/]+)/`)

// checkSeen fails if m has been sent another's secret or task id.
func (c *crowd) checkSeen(m *member, responses []*response) {
	for _, r := range responses {
		text := r.String()
		if slices.ContainsFunc(find(secretOwners, text), func(owner string) bool { return owner != m.name }) ||
			slices.ContainsFunc(c.works, func(w *work) bool { return w.owner != m && w.task != "" && strings.Contains(text, w.task) }) {
			c.failf("%s saw another's work: %s", m.name, text)
		}
	}
}

// checkRunning fails if anyone but its owner has ended or answered a job.
func (c *crowd) checkRunning() {
	for _, w := range c.works {
		if w.cancelled.Load() && !w.givenUp {
			c.failf("%s was cancelled, and not by its owner", w.secret)
		}
		if answer, ok := w.answer.Load().(string); ok && !w.cancelled.Load() && !strings.Contains(answer, "from "+w.owner.name+".") {
			c.failf("%s got the answer %s", w.secret, answer)
		}
	}
}

// disguise returns m as it connected, or else in any era, with no session, its
// own or that of target's owner.
func (c *crowd) disguise(m *member, target *work) *caller {
	as := *m.caller
	if c.rand.IntN(2) == 0 {
		sessions := []string{"", m.session}
		if !target.owner.anonymous() || target.owner.path != m.path {
			sessions = append(sessions, target.session, target.session)
		}
		as.era, as.session = pick(c, []string{testkit.SessionEra, testkit.SessionEra, testkit.StatelessEra}), pick(c, sessions)
	}
	return &as
}

func (c *crowd) newWork(m *member) *work {
	w := &work{job: c.jobs.add(m.caller), owner: m, session: m.session, requestID: m.nextID()}
	c.works = append(c.works, w)
	return w
}

func (c *crowd) call(m *member, _ *work) {
	w := c.newWork(m)
	w.asks = m.session != "" && c.rand.IntN(2) == 0
	if w.response = m.send(m.call(w.requestID, w.job)); !w.started.Load() {
		c.failf("%s did not start: %s", w.secret, w.response)
	}
}

func (c *crowd) startTask(m *member, _ *work) {
	if m.anonymous() && m.session == "" {
		j := c.jobs.add(m.caller)
		if got := m.send(m.callAsTask(m.nextID(), j)); j.started.Load() {
			c.failf("a task with no owner has started: %s", got)
		}
		return
	}
	w := c.newWork(m)
	w.response = m.send(m.callAsTask(w.requestID, w.job))
	if ids := find(taskIDs, w.response.String()); ids != nil {
		w.task = ids[0]
	}
	if !w.started.Load() || c.mode.tasks && w.task == "" {
		c.failf("%s did not start: %s", w.secret, w.response)
	}
}

// taskOf returns the id of w's task, or an invented one.
func taskOf(w *work) string {
	if w.task == "" {
		return "invented"
	}
	return w.task
}

func (c *crowd) askAboutTask(m *member, target *work) {
	as, method := c.disguise(m, target), pick(c, []string{"tasks/get", "tasks/result", "tasks/update", "tasks/cancel"})
	got := m.send(as.aboutTask(m.nextID(), method, taskOf(target)))
	if target.owner != m || target.task == "" {
		if !strings.Contains(got.String(), `"code":-32602`) {
			c.failf("%s of another's task or of none was not refused: %d %s", method, got.status.Load(), got)
		}
		return
	}
	if *as == *m.caller && target.session == m.session {
		if method == "tasks/get" && !strings.Contains(got.String(), target.task) {
			c.failf("the owner did not get the task: %s", got)
		}
		if method == "tasks/cancel" && !target.collected && !target.cancelled.Load() {
			c.failf("the owner did not cancel the task: %s", got)
		}
	}
	target.givenUp = target.givenUp || method == "tasks/cancel"
}

func (c *crowd) listTasks(m *member, target *work) {
	as := c.disguise(m, target)
	got := m.send(as.rpc(m.nextID(), "tasks/list", "", "")).String()
	if *as != *m.caller || m.era == testkit.StatelessEra { // That era has no list.
		return
	}
	for _, w := range c.works {
		if w.owner == m && w.session == m.session && !strings.Contains(got, w.task) {
			c.failf("the owner's list lacks %s: %s", w.secret, got)
		}
	}
}

func (c *crowd) listen(m *member, target *work) {
	as := c.disguise(m, target)
	if as.era == testkit.SessionEra {
		m.send(as.request(http.MethodGet, ""))
		return
	}
	got := m.send(as.rpc(m.nextID(), "subscriptions/listen", "", fmt.Sprintf(`"notifications":{"toolsListChanged":true,"taskIds":[%q]}`, taskOf(target))))
	own, open := target.owner == m && target.task != "", got.status.Load() == http.StatusOK
	if open && !own || own && !open && !m.anonymous() {
		c.failf("listening to a task: %d %s", got.status.Load(), got)
	}
}

func (c *crowd) cancelRequest(m *member, target *work) {
	as := c.disguise(m, target)
	m.send(as.cancellation(target.requestID))
	for _, w := range c.works {
		if w.owner != m || w.requestID != target.requestID || w.task != "" {
			continue
		}
		if *as == *m.caller && m.session != "" && !w.givenUp && !w.collected && w.answer.Load() == nil && !w.cancelled.Load() {
			c.failf("the owner did not cancel %s", w.secret)
		}
		w.givenUp = true
	}
}

var elicitationIDs = regexp.MustCompile(`"id":(\d+),.*"method":"elicitation/create"`)

func (c *crowd) answerAs(m *member, as *caller, target *work) {
	id := append(find(elicitationIDs, target.response.String()), "1")[0]
	m.send(as.request(http.MethodPost, fmt.Sprintf(`{"jsonrpc":"2.0","id":%s,"result":{"action":"accept","content":{"text":"from %s."}}}`, id, m.name)))
}

func (c *crowd) answer(m *member, target *work) { c.answerAs(m, c.disguise(m, target), target) }

func (c *crowd) resume(m *member, target *work) {
	m.send(c.disguise(m, target).resumption(append(find(eventIDs, target.response.String()), "1")[0]))
}

func (c *crowd) deleteSession(m *member, target *work) {
	as := c.disguise(m, target)
	if as.session == m.session && as.era == testkit.SessionEra && m.session != "" {
		for _, w := range c.works {
			if w.owner == m {
				w.givenUp = true
			}
		}
		defer m.initialize()
	}
	m.send(as.request(http.MethodDelete, ""))
}

// collect lets w end, and fails unless its owner gets the result.
func (c *crowd) collect(w *work) {
	if w.givenUp || w.collected {
		return
	}
	m, want := w.owner, w.result()
	if w.collected = true; w.asks {
		c.answerAs(m, m.caller, w)
	}
	w.finish()
	var got string
	switch {
	case w.task != "" && m.era == testkit.StatelessEra: // mcp-go has no way to a task's result in that era.
		got, want = m.send(m.aboutTask(m.nextID(), "tasks/get", w.task)).String(), `"status":"completed"`
	case w.task != "":
		got = m.send(m.aboutTask(m.nextID(), "tasks/result", w.task)).String()
	case c.mode.replays && m.session != "":
		got = m.send(m.resumption(find(eventIDs, w.response.String())[0])).String()
	default:
		got = m.received()
	}
	if !strings.Contains(got, want) {
		c.failf("the owner of %s did not get %s: %.1000s", w.secret, want, got)
	}
}
