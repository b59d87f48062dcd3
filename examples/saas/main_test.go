package main_test

import (
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
)

type example struct {
	*testkit.Process
	base string
	log  *testkit.Buffer
}

func (e *example) url(tenant string) string { return e.base + "/t/" + tenant + "/mcp" }

// metadata returns the status of a tenant's metadata.
func (e *example) metadata(t *testing.T, tenant string) int {
	resp, err := http.Get(e.base + "/.well-known/oauth-protected-resource/t/" + tenant + "/mcp")
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close()
	return resp.StatusCode
}

func (e *example) signIn(t *testing.T, issuer *oauthtest.Issuer, tenant, era string) *mcp.ClientSession {
	return testkit.ConnectTo(t, &mcp.StreamableClientTransport{Endpoint: e.url(tenant), OAuthHandler: issuer.OAuthHandler(nil)}, era, nil)
}

func newIssuer(t *testing.T) *oauthtest.Issuer {
	issuer := oauthtest.NewIssuer()
	t.Cleanup(issuer.Close)
	issuer.SignInAs(oauthtest.Token{Subject: "ann"})
	return issuer
}

func write(t *testing.T, file, format string, args ...any) {
	t.Helper()
	if err := os.WriteFile(file, fmt.Appendf(nil, format, args...), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestExample(t *testing.T) {
	program := testkit.Build(t, "./examples/saas")
	start := func(t *testing.T, secret string, flags ...string) *example {
		addr, log := testkit.FreeAddr(t), new(testkit.Buffer)
		cmd := exec.Command(program, append(flags, "-addr", addr)...)
		cmd.Env, cmd.Stderr = append(os.Environ(), "SAAS_CLIENT_SECRET="+secret), log
		return &example{testkit.Start(t, cmd, addr), "http://" + addr, log}
	}

	t.Run("the printed commands work as pasted", func(t *testing.T) {
		testkit.Program(t, "curl", "curl")
		e := start(t, "", "-free", "12")
		testkit.Eventually(t, "the commands are printed", func() bool { return strings.Count(e.Output.String(), "}}}}'\n") == 3 })
		commands := strings.Split(e.Output.String(), "\n\n")[1:]
		for i, want := range []string{`"subject":"ann"`, `"plan":"free"`, `\"customer\":\"ann\"`, "429 Too Many Requests"} {
			out, err := exec.CommandContext(t.Context(), testkit.Program(t, "sh", "dash"), "-c", commands[i%3]).Output()
			if err != nil || !strings.Contains(string(out), want) {
				t.Errorf("%s\ngave %v:\n%s\nwant %s", commands[i%3], err, out, want)
			}
		}
	})

	testkit.Eras(t, func(t *testing.T, era string) {
		shared, own, file := newIssuer(t), newIssuer(t), filepath.Join(t.TempDir(), "tenants.json")
		write(t, file, "\ufeff{\r\n"+`"acme": {"plan": "Free", "members": ["ann"]}}`)
		e := start(t, "", "-issuer", shared.URL, "-tenants", file, "-free", "11")
		acme := e.signIn(t, shared, "acme", era)
		testkit.MustCall(t.Context(), t, acme, "report", nil)
		if got := testkit.MustCall(t.Context(), t, acme, "whoami", nil); !strings.Contains(got, `"tenant":"acme"`) {
			t.Errorf("whoami said %s", got)
		}
		callWorks := func() bool {
			_, err := acme.CallTool(t.Context(), &mcp.CallToolParams{Name: "whoami"})
			return err == nil
		}
		if callWorks() || e.metadata(t, "globex") != http.StatusNotFound {
			t.Fatal("a twelfth unit was served, or a tenant that does not exist")
		}
		if _, err := e.signIn(t, shared, "acme", era).ListTools(t.Context(), nil); err != nil {
			t.Errorf("with the quota used up, a new client cannot list: %v", err)
		}

		write(t, file, `{"acme": {"plan": "pro", "members": ["ann"]}, "globex": {"plan": "free", "issuer": %q}}`, own.URL)
		testkit.Eventually(t, "the new tenant has metadata", func() bool { return e.metadata(t, "globex") == http.StatusOK })
		if !callWorks() {
			t.Error("the change of plan did not reach the open session")
		}
		if got := testkit.MustCall(t.Context(), t, e.signIn(t, own, "globex", era), "whoami", nil); !strings.Contains(got, `"tenant":"globex"`) {
			t.Errorf("whoami said %s", got)
		}

		write(t, file, `{"acme": {"plan": "gold"}}`)
		testkit.Eventually(t, "the broken file is named", func() bool { return strings.Contains(e.log.String(), `tenants.json: acme: the plan is \"gold\"`) })
		if !callWorks() {
			t.Error("the broken file took the place of the last good one")
		}
	})

	t.Run("the secret goes to the shared issuer alone", func(t *testing.T) {
		shared, own, file := newIssuer(t), newIssuer(t), filepath.Join(t.TempDir(), "tenants.json")
		write(t, file, `{"acme": {"plan": "free", "members": ["ann"]}, "globex": {"plan": "pro", "issuer": %q}}`, own.URL)
		var calls atomic.Int64
		api := testkit.Listen(t, http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			calls.Add(1)
			_, _ = io.WriteString(w, r.Method+" "+r.URL.Path)
		}))
		e := start(t, "s3cr3t", "-issuer", shared.URL, "-tenants", file, "-api", api+"/")
		if got := testkit.MustCall(t.Context(), t, e.signIn(t, shared, "acme", testkit.StatelessEra), "orders", nil); got != "GET /orders" {
			t.Errorf("the API saw %s", got)
		}
		result, err := e.signIn(t, own, "globex", testkit.StatelessEra).CallTool(t.Context(), &mcp.CallToolParams{Name: "orders"})
		if err != nil || !result.IsError || own.Exchanges() != 0 || shared.Exchanges() != 1 || calls.Load() != 1 {
			t.Errorf("got %v, %v after %d and %d exchanges", result, err, shared.Exchanges(), own.Exchanges())
		}
	})

	t.Run("a broken file stops the start with its cause", func(t *testing.T) {
		for text, want := range map[string]string{
			``: "write JSON such as", `null`: "write JSON such as", `{"acme": {"plan": "free"},}`: "invalid character",
			`{"Acme": {"plan": "free"}}`: "lower-case", `{"acme": {"plan": "free", "member": ["ann"]}}`: `"member"`,
			`{"a": {"plan": "pro"}, "a": {"plan": "free"}}`: "duplicate", `{"acme": {"plan": "pro", "issuer": "http://login.example"}}`: "must be a URL",
			`{"acme": {"plan": "pro", "members": [""]}}`: "is empty",
		} {
			file := filepath.Join(t.TempDir(), "tenants.json")
			write(t, file, "%s", text)
			out, err := exec.CommandContext(t.Context(), program, "-tenants", file, "-addr", "not an address").CombinedOutput()
			if err == nil || !strings.Contains(string(out), file) || !strings.Contains(string(out), want) {
				t.Errorf("%s: got %v: %s", text, err, out)
			}
		}
	})
}
