package approval_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/mcpmount/mcpmount/internal/testkit/approvalkit"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/reqctx"
)

// A world keeps its own account of what users have seen and allowed, and of what the tool
// has asked for. It learns nothing from the Gate but the links and the text of the pages.
type world struct {
	t  *testing.T
	mu sync.Mutex
	// allowed holds the links that were allowed, by the user, client and order on their page.
	allowed map[string]map[string]bool
	runs    map[string]int
	states  map[string]string // the unused requestStates, and the call of each
	issued  []string
	links   []string
	rounds  int
	random  *rand.Rand
}

func (w *world) pick(n int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.random.IntN(n)
}

// recent returns one of the last items of a list, or "".
func (w *world) recent(list *[]string) string {
	back := w.pick(3)
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(*list) <= back {
		return ""
	}
	return (*list)[len(*list)-1-back]
}

func (w *world) tool(rw http.ResponseWriter, r *http.Request) {
	if w.pick(8) == 0 {
		refuseAsAQuota(rw, r)
		return
	}
	var body struct {
		Params struct {
			Arguments    struct{ Order json.Number }
			RequestState string
		}
	}
	_ = json.NewDecoder(r.Body).Decode(&body)
	who, _ := reqctx.PrincipalFrom(r.Context())
	call, asks := fmt.Sprint(who.Subject, " ", who.ClientID, " ", body.Params.Arguments.Order), w.pick(2) == 0

	w.mu.Lock()
	defer w.mu.Unlock()
	if state := body.Params.RequestState; state != "" {
		if w.rounds++; w.states[state] != call {
			w.t.Errorf("%s went on with a state that is used or not its own", call)
		}
		delete(w.states, state)
	} else if w.runs[call]++; w.runs[call] > len(w.allowed[call]) {
		w.t.Errorf("%s has run %d times on %d approvals", call, w.runs[call], len(w.allowed[call]))
	}
	result := `{"content":[]}`
	if asks {
		state := fmt.Sprint("s", len(w.issued))
		w.issued, w.states[state], result = append(w.issued, state), call, asksForReason(state)
	}
	fmt.Fprintf(rw, `{"jsonrpc":"2.0","id":7,"result":%s}`, result)
}

func between(text, before, after string) string {
	_, text, _ = strings.Cut(text, before)
	text, _, _ = strings.Cut(text, after)
	return text
}

func (w *world) step(a *app) {
	user := []string{"ann", "ann", "ann", "bob"}[w.pick(4)]
	switch n := w.pick(40); {
	case n == 0:
		time.Sleep(time.Duration(w.pick(12)) * time.Minute)
	case n < 12:
		link, browser, decision := w.recent(&w.links), a.browser(user), []string{"allow", "allow", "allow", "allow", "deny"}[w.pick(5)]
		page := browser.Do(http.MethodGet, link, "").Body
		if order := between(page, `<pre dir="ltr">`, "<"); order != "" && decision == "allow" {
			call := fmt.Sprint(user, " ", between(page, `<dd id="client"><bdi>`, "<"), " ", order)
			w.mu.Lock()
			if w.allowed[call] == nil {
				w.allowed[call] = map[string]bool{}
			}
			w.allowed[call][link] = true
			w.mu.Unlock()
		}
		for range 1 + w.pick(2) {
			approvalkit.Submit(browser, link, approvalkit.Ticket(page), decision)
		}
	default:
		params := fmt.Sprintf([]string{`"arguments":{"order":%d,"why":"x"}`, `"arguments":{ "why":"\u0078", "order":%d}`}[w.pick(2)], 1<<53+w.pick(2))
		params += []string{"", "", "," + accepted, `,"requestState":"` + w.recent(&w.issued) + `"`}[w.pick(4)]
		answer := a.send(params, "X-User", user, "X-Client", []string{"one", "one", "one", "two"}[w.pick(4)])
		if strings.Contains(answer.Body, site) {
			w.mu.Lock()
			w.links = append(w.links, site+between(answer.Body, site, `\n`))
			w.mu.Unlock()
		}
	}
}

// Four actors call, retry and answer at once, on two replicas whose store is slow and
// sometimes fails, even after it has written.
func TestEachRunHasItsOwnApproval(t *testing.T) {
	runs, rounds := 0, 0
	for seed := range uint64(15) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := &world{
					t: t, random: rand.New(rand.NewPCG(seed, 0)),
					allowed: map[string]map[string]bool{}, runs: map[string]int{}, states: map[string]string{},
				}
				a := newApp(t, nil)
				b := newApp(t, func(c *approval.Config) { c.Store = a.store })
				a.handle, b.handle = w.tool, w.tool
				a.store.beforePut = func(r authserver.Record) error {
					time.Sleep(time.Duration(w.pick(1e9)))
					switch w.pick(40) {
					case 0:
						return errDown
					case 1:
						_ = a.store.Store.Put(t.Context(), r)
						return errDown
					}
					return nil
				}
				var wg sync.WaitGroup
				for i := range 4 {
					wg.Go(func() {
						time.Sleep(time.Duration(i)) // no two actors wake together, so a seed always gives the same order
						for range 80 {
							time.Sleep(time.Duration(w.pick(1e9)))
							w.step([]*app{a, b}[w.pick(2)])
						}
					})
				}
				wg.Wait()
				for _, n := range w.runs {
					runs += n
				}
				rounds += w.rounds
			})
		})
	}
	if t.Logf("%d runs and %d further rounds", runs, rounds); runs < 150 || rounds < 20 {
		t.Error("that is too few to show anything")
	}
}
