package main_test

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/shoptest"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/smoke"
	"github.com/mcpmount/mcpmount/internal/testkit"
)

// program is the built example, which every test here runs as a user would.
var program string

func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "chi-shop")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	program = filepath.Join(dir, "chi-shop.exe") // Windows needs the ending, and others ignore it
	if out, err := exec.Command("go", "build", "-o", program, ".").CombinedOutput(); err != nil {
		panic(fmt.Sprintf("%v\n%s", err, out))
	}
	_ = os.Unsetenv("SHOP_PASSWORD")
	_ = os.Unsetenv("SHOP_ROBOT_SECRET")
	m.Run()
}

// run runs the program to its end.
func run(t *testing.T, stdin string, args ...string) (stdout, stderr string, code int) {
	t.Helper()
	var out, log strings.Builder
	cmd := exec.CommandContext(t.Context(), program, args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(stdin), &out, &log
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), log.String(), cmd.ProcessState.ExitCode()
}

// A server is a shop that is listening.
type server struct {
	*testkit.Process
	url string
}

// serve starts a small shop of the test's own on a free port, unless args say otherwise.
func serve(t *testing.T, args ...string) server {
	t.Helper()
	cmd := exec.Command(program, append([]string{"-addr", "127.0.0.1:0", "-db", shoptest.File(t)}, args...)...)
	output := new(testkit.Buffer)
	cmd.Stdout, cmd.Stderr = output, output
	shoptest.Must(t, cmd.Start())
	exited := make(chan struct{})
	var exit error
	go func() {
		exit = cmd.Wait()
		close(exited)
	}()
	s := server{Process: &testkit.Process{Cmd: cmd, Output: output, Wait: func() error { <-exited; return exit }}}
	t.Cleanup(s.Kill)
	testkit.Eventually(t, "the shop prints its URL", func() bool {
		select {
		case <-exited:
			t.Fatalf("the shop exited: %s", output)
		default:
		}
		return strings.Contains(output.String(), "Add it with:")
	})
	s.url = regexp.MustCompile(`Shop: +(\S+)`).FindStringSubmatch(output.String())[1]
	return s
}

func (s server) signIn(t *testing.T, user string, scopes ...string) *smoke.Client {
	t.Helper()
	client := smoke.NewClient(s.url+"/mcp", user, "demo")
	shoptest.Must(t, client.SignIn(t.Context(), scopes...))
	return client
}

func (s server) connect(t *testing.T, era, token string) *mcp.ClientSession {
	t.Helper()
	return testkit.Connect(t, s.url+"/mcp", era, testkit.Sending(nil, "Authorization", "Bearer "+token), nil)
}

// post sends one message to the endpoint.
func (s server) post(t *testing.T, body string, header ...string) testkit.Reply {
	t.Helper()
	return s.send(t, http.MethodPost, "/mcp", body,
		append([]string{"Content-Type", "application/json", "Accept", "application/json, text/event-stream"}, header...)...)
}

func (s server) send(t *testing.T, method, path, body string, header ...string) testkit.Reply {
	t.Helper()
	req, err := http.NewRequestWithContext(t.Context(), method, s.url+path, strings.NewReader(body))
	shoptest.Must(t, err)
	req.Close = true
	resp, err := testkit.Sending(nil, header...).Transport.RoundTrip(req)
	shoptest.Must(t, err)
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	shoptest.Must(t, err)
	return testkit.Reply{Status: resp.StatusCode, Header: resp.Header, Body: string(text)}
}

// sessions returns the count of open sessions that /health gives.
func (s server) sessions(t *testing.T) int {
	t.Helper()
	var health struct{ Sessions *int }
	shoptest.Must(t, json.Unmarshal([]byte(s.send(t, http.MethodGet, "/health", "").Want(t, http.StatusOK).Body), &health))
	return *health.Sessions
}

// child runs a small shop of the test's own as go-sdk's child process.
func child(t *testing.T, era string, args ...string) *mcp.ClientSession {
	t.Helper()
	cmd := exec.Command(program, append([]string{"-stdio", "-db", shoptest.File(t)}, args...)...)
	return testkit.ConnectTo(t, &mcp.CommandTransport{Command: cmd}, era, nil)
}

func write(t *testing.T, text string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "access.json")
	shoptest.Must(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

func holds(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("no %q in:\n%.2000s", part, text)
		}
	}
}
