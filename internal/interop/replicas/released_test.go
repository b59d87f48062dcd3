package replicas_test

import (
	"encoding/json"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/mcpmount/mcpmount/internal/interop/release"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
)

// A mixedFleet is in the middle of an upgrade. It has no balancer, so that a test
// picks the replica.
type mixedFleet struct {
	*fleet
	programs  map[string]string
	stateless bool
}

// newMixedFleet starts the replica "old" from the given program. The replica "new" is today's.
func newMixedFleet(t *testing.T, released string, stateless bool) mixedFleet {
	f := &fleet{t: t, url: "http://localhost/mcp", issuer: oauthtest.NewIssuer(), redis: testkit.StartRedis(t), replicas: make(map[string]replica)}
	t.Cleanup(f.issuer.Close)
	m := mixedFleet{f, map[string]string{"old": released, "new": os.Args[0]}, stateless}
	m.start("old")
	return m
}

func (f mixedFleet) start(name string) {
	s := settings{Name: name, Addr: testkit.FreeAddr(f.t), URL: f.url, Issuer: f.issuer.URL, Redis: f.redis.Addr, Stateless: f.stateless}
	text, _ := json.Marshal(s)
	cmd := exec.Command(f.programs[name])
	cmd.Env = append(os.Environ(), settingsVariable+"="+string(text))
	if _, err := cmd.StdinPipe(); err != nil {
		f.t.Fatal(err)
	}
	f.replicas[name] = replica{testkit.Start(f.t, cmd, s.Addr), s.Addr}
}

// want sends a message to one replica n times, and returns the session ids issued.
func (f mixedFleet) want(status, n int, name, user, id, body string) (issued []string) {
	f.t.Helper()
	for i := range n {
		got, newID := f.post(testkit.Sending(f.client(user), "Host", "localhost"), "http://"+f.replicas[name].addr+"/mcp", id, body)
		if got != status {
			f.t.Fatalf("%s's request %d of %d to the %s replica got %d, want %d: %s", user, i+1, n, name, got, status, body)
		}
		issued = append(issued, newID)
	}
	return issued
}

func TestAReplicaOfEachReleaseSharesItsCountsWithTodays(t *testing.T) {
	release.Each(t, func(t *testing.T, source string) {
		// The release's own test binary is a replica too, given the same settings.
		released := filepath.Join(t.TempDir(), "released")
		build := exec.CommandContext(t.Context(), "go", "test", "-vet=off", "-c", "-o", released, "./replicas")
		build.Dir = filepath.Join(source, "internal", "interop")
		if out, err := build.CombinedOutput(); err != nil {
			t.Fatalf("%s: %v\n%s", build, err, out)
		}
		t.Run("rate limits", func(t *testing.T) { shareRateLimits(newMixedFleet(t, released, true)) })
		t.Run("sessions", func(t *testing.T) { shareSessionCounts(newMixedFleet(t, released, false)) })
	})
}

func shareRateLimits(f mixedFleet) {
	const ok, limited, some = http.StatusOK, http.StatusTooManyRequests, 7
	call := testkit.Call("scarce")
	f.want(ok, some, "old", "ann", "", call)
	f.want(ok, some, "old", "cat", "", call)
	f.start("new")

	f.want(ok, scarceCalls-some, "new", "ann", "", call)
	f.want(ok, some, "new", "bob", "", call)
	f.want(ok, scarceCalls-some, "old", "bob", "", call)
	for name := range f.replicas {
		f.want(limited, 1, name, "ann", "", call)
		f.want(limited, 1, name, "bob", "", call)
	}

	// The keys that the release wrote still count once it is gone.
	f.replicas["old"].Kill()
	f.want(ok, scarceCalls-some, "new", "cat", "", call)
	f.want(limited, 1, "new", "cat", "", call)
}

// A user at the cap loses their idlest session for each new one, wherever that lives.
func shareSessionCounts(f mixedFleet) {
	const ok = http.StatusOK
	first := f.want(ok, sessionsEach, "old", "ann", "", testkit.Initialize)
	f.start("new")

	holds := func(name string, n int) {
		f.t.Helper()
		testkit.Eventually(f.t, "the "+name+" replica frees what the other has evicted", func() bool { return f.census(name).InHandler == n })
	}
	second := f.want(ok, sessionsEach, "new", "ann", "", testkit.Initialize)
	holds("old", 0)
	f.want(http.StatusNotFound, 1, "old", "ann", first[0], ping)

	third := f.want(ok, 1, "old", "ann", "", testkit.Initialize)
	holds("new", sessionsEach-1)
	f.want(ok, 1, "old", "ann", third[0], ping)
	f.want(ok, 1, "new", "ann", second[sessionsEach-1], ping)
}
