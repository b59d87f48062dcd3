// Package shop_test runs the built chi-shop example with a browser, the npm
// clients and Redis.
package shop_test

import (
	"encoding/json"
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mcpmount/mcpmount/internal/interop/offline"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
)

// A shop is the program and a database, which is seeded once for all the tests.
type shop struct{ program, db string }

func TestMain(m *testing.M) { offline.Main(m) }

func TestShop(t *testing.T) {
	t.Setenv("SHOP_PASSWORD", "")
	s := shop{testkit.Build(t, "./examples/chi-shop"), filepath.Join(t.TempDir(), "shop.db")}
	t.Run("pages", s.testPages)
	t.Run("wrong turns", s.testWrongTurns)
	t.Run("contrast", s.testContrast)
	t.Run("the TypeScript SDK on stdio", s.testTypeScript)
	t.Run("the Inspector", s.testInspector)
	t.Run("replicas on Redis", s.testReplicas)
}

// serve starts the shop, and returns its URL.
func (s shop) serve(t *testing.T, args ...string) string {
	t.Helper()
	addr := testkit.FreeAddr(t)
	testkit.Start(t, exec.Command(s.program, append([]string{"-addr", addr, "-db", s.db}, args...)...), addr)
	return "http://" + addr
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func holds(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.2000s", part, text)
		}
	}
}

// initialize opens a session, and returns the status.
func initialize(t *testing.T, url, token string) int {
	t.Helper()
	client := testkit.Sending(nil, "Authorization", "Bearer "+token, "Accept", "application/json, text/event-stream")
	resp, err := client.Post(url+"/mcp", "application/json", strings.NewReader(testkit.Initialize))
	must(t, err)
	defer resp.Body.Close()
	_, err = io.Copy(io.Discard, resp.Body)
	must(t, err)
	return resp.StatusCode
}

func (s shop) testReplicas(t *testing.T) {
	redis, issuer := testkit.StartRedis(t), oauthtest.NewIssuer()
	defer issuer.Close()
	const public = "http://localhost"
	args := []string{"-url", public, "-issuer", issuer.URL, "-redis", redis.URL(), "-rate", "3", "-max-sessions", "1"}
	replicas := []string{s.serve(t, args...), s.serve(t, args...)}
	token := func(user string) string {
		return issuer.Mint(oauthtest.Token{Audience: public + "/mcp", Subject: user, Scopes: []string{"shop:read"}})
	}
	if first, second := initialize(t, replicas[0], token("a")), initialize(t, replicas[1], token("b")); first != http.StatusOK || second != http.StatusServiceUnavailable {
		t.Errorf("with room for one session, the replicas answered %d and %d", first, second)
	}
	// Each replica alone would let three through.
	limited := 0
	for i := range 6 {
		if initialize(t, replicas[i%2], token("c")) == http.StatusTooManyRequests {
			limited++
		}
	}
	if limited < 2 {
		t.Errorf("%d of 6 calls were over a limit of 3", limited)
	}

	redis.Stop()
	if status := initialize(t, replicas[1], token("d")); status != http.StatusOK {
		t.Errorf("without Redis, a replica answered %d", status)
	}
}

// node returns a command that runs another maker's client, with a new home
// folder, no other variable but PATH, and nothing but loopback in reach.
func node(t *testing.T, args ...string) *exec.Cmd {
	t.Helper()
	offline.Require(t)
	cmd := testkit.Node(t, args...)
	cmd.Env = []string{"HOME=" + t.TempDir(), "PATH=" + filepath.Dir(cmd.Path)}
	return cmd
}

func (s shop) testTypeScript(t *testing.T) {
	for role, want := range map[string]string{
		"anonymous": `{"tools":5,"found":9,"orders":"Your role (anonymous) does not have the action \"read\" on customers."}`,
		"staff":     `{"tools":11,"found":9,"orders":"customer0003@example.com"}`,
	} {
		cmd, log := node(t, "shop/stdio.mjs", s.program, "-stdio", "-role", role, "-db", s.db), new(testkit.Buffer)
		cmd.Stderr = log
		got, err := cmd.Output()
		if err != nil || strings.TrimSpace(string(got)) != want {
			t.Errorf("%s: %v\n got: %s\nwant: %s\n%s", role, err, got, want, log)
		}
	}
}

func (s shop) testInspector(t *testing.T) {
	log := new(testkit.Buffer)
	inspect := func(args ...string) string {
		t.Helper()
		cmd := node(t, append([]string{"node_modules/.bin/mcp-inspector", "--cli"}, args...)...)
		cmd.Stderr = log
		out, err := cmd.Output()
		if err != nil {
			t.Fatalf("%v: %v\n%s", args, err, log)
		}
		return string(out)
	}
	url := s.serve(t, "-auth", "none") + "/mcp"
	holds(t, inspect(url, "--method", "tools/call", "--tool-name", "search_products", "--tool-arg", "keyword=フライパン 24cm"), `"total": 9`)

	own := s.serve(t) + "/mcp"
	out, _ := node(t, "node_modules/.bin/mcp-inspector", "--cli", strings.Replace(own, "127.0.0.1", "localhost", 1), "--method", "tools/list").CombinedOutput()
	holds(t, string(out), "Use "+own)

	// --strict fails on a schema that the Inspector rates an error.
	var list struct{ Tools []struct{} }
	must(t, json.Unmarshal([]byte(inspect(s.program, "-stdio", "-role", "admin", "-db", s.db, "--", "--method", "tools/list", "--strict")), &list))
	if len(list.Tools) != 17 {
		t.Errorf("admin is offered %d tools, want 17", len(list.Tools))
	}
	if strings.Contains(strings.ToLower(log.String()), "warning") {
		t.Errorf("the Inspector warns of the schemas:\n%.2000s", log)
	}
}
