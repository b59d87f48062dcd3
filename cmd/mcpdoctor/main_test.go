package main

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mcpmount/mcpmount/internal/doctor"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/oauth/oauthtest"
)

func TestTheCommand(t *testing.T) {
	program, hello := testkit.Build(t, "./cmd/mcpdoctor"), testkit.Build(t, "./examples/stdlib-hello")
	// examine runs the command, wants an exit status, and returns standard output.
	examine := func(t *testing.T, status int, env []string, args ...string) string {
		t.Helper()
		cmd, complaints := exec.CommandContext(t.Context(), program, append([]string{"-timeout=1m"}, args...)...), new(testkit.Buffer)
		cmd.Env, cmd.Stderr = append(os.Environ(), append([]string{"MCPDOCTOR_TOKEN="}, env...)...), complaints
		out, _ := cmd.Output()
		if got := cmd.ProcessState.ExitCode(); got != status {
			t.Fatalf("%q exited with %d, want %d:\n%s%s", args, got, status, out, complaints)
		}
		return string(out)
	}
	start := func(t *testing.T, example string, flags ...string) (addr string) {
		addr = testkit.FreeAddr(t)
		cmd := exec.Command(example, append(flags, "-addr", addr)...)
		cmd.Env = append(os.Environ(), "TMPDIR="+t.TempDir()) // a killed program cannot tidy up
		testkit.Start(t, cmd, addr)
		return addr
	}
	wantPassed := func(t *testing.T, out string, names ...string) {
		t.Helper()
		var report doctor.Report
		if err := json.Unmarshal([]byte(out), &report); err != nil {
			t.Fatalf("%v: %s", err, out)
		}
		for _, name := range names {
			if !slices.ContainsFunc(report.Steps, func(s doctor.Step) bool { return s.Name == name && s.Status == "passed" }) {
				t.Errorf("%s did not pass: %s", name, out)
			}
		}
	}

	t.Run("stdlib-hello with a token", func(t *testing.T) {
		issuer := oauthtest.NewIssuer()
		defer issuer.Close()
		addr := start(t, hello, "-issuer", issuer.URL)
		token := issuer.Mint(oauthtest.Token{Audience: "http://" + addr + "/mcp", Scopes: []string{"hello:read"}})
		out := examine(t, 0, []string{"MCPDOCTOR_TOKEN=Bearer " + token}, addr+"/mcp/", "-json")
		if wantPassed(t, out, "Authorization", "Stateless era", "Session era", "Streams"); strings.Contains(out, token) {
			t.Error("the token was printed")
		}
	})

	t.Run("stdlib-hello with a login", func(t *testing.T) {
		browser := filepath.Join(t.TempDir(), "browser")
		if err := os.WriteFile(browser, []byte("#!/bin/sh\n"+testkit.Program(t, "curl", "curl")+` -sL -m 60 "$1"`), 0o700); err != nil {
			t.Fatal(err)
		}
		wantPassed(t, examine(t, 0, []string{"BROWSER=" + browser}, "-login", "-json", start(t, hello)+"/mcp"), "Login", "Session era")
	})

	t.Run("a browser that fails", func(t *testing.T) {
		out := examine(t, 2, []string{"BROWSER=" + testkit.Program(t, "false", "coreutils")}, "-login", start(t, hello)+"/mcp")
		if !strings.Contains(out, "not checked  Login              the browser failed") || !strings.Contains(out, "cannot tell") {
			t.Errorf("got:\n%s", out)
		}
	})

	t.Run("stdlib-hello under a manager", func(t *testing.T) {
		wantPassed(t, examine(t, 0, nil, "-json", start(t, hello, "-managed", "-workspaces", t.TempDir())+"/mcp"), "Stateless era", "Session era")
	})

	t.Run("chi-shop", func(t *testing.T) {
		url := start(t, testkit.Build(t, "./examples/chi-shop")) + "/mcp"
		if out := examine(t, 0, nil, url); !strings.Contains(out, "the issuer does not offer them") {
			t.Fatalf("-register would have the shop fetch client documents from their makers:\n%s", out)
		}
		wantPassed(t, examine(t, 0, nil, "-json", "-register", url), "Issuer metadata", "Token endpoint", "Callbacks", "iss in redirects")
	})

	t.Run("saas at a tenant's URL", func(t *testing.T) {
		issuer := oauthtest.NewIssuer()
		defer issuer.Close()
		url := "http://" + start(t, testkit.Build(t, "./examples/saas"), "-issuer", issuer.URL) + "/t/acme/mcp"
		wantPassed(t, examine(t, 0, nil, "-json", url), "Issuer metadata")
		token := issuer.Mint(oauthtest.Token{Audience: url, Subject: "ann"})
		wantPassed(t, examine(t, 0, []string{"MCPDOCTOR_TOKEN=" + token}, "-json", url), "Authorization", "Stateless era", "Session era", "Streams")
	})

	t.Run("the manual shows the real output", func(t *testing.T) {
		addr := testkit.FreeAddr(t)
		testkit.StartNginx(t, addr, "", `location / { proxy_set_header Authorization ""; proxy_pass http://`+start(t, hello, "-url", "http://"+addr+"/mcp")+"; }")
		manual, err := os.ReadFile(filepath.Join(testkit.Root(), "docs", "troubleshooting.md"))
		if err != nil {
			t.Fatal(err)
		}
		anyPort := func(text string) string { return regexp.MustCompile(`127\.0\.0\.1:\d+`).ReplaceAllString(text, "ADDR") }
		if out := examine(t, 1, nil, addr+"/mcp"); !strings.Contains(anyPort(strings.ReplaceAll(string(manual), "\r", "")), anyPort(out)) {
			t.Errorf("the manual does not have:\n%s", out)
		}
	})

	t.Run("a wrong call", func(t *testing.T) {
		var requests testkit.Counter
		addr := strings.TrimPrefix(testkit.Listen(t, &requests), "http://")
		for _, args := range [][]string{{}, {addr, addr}, {"-unknown", addr}, {"ftp://" + addr}, {"ann:secret@" + addr}, {"-timeout=0", addr}, {"-origin=ftp://x", addr}} {
			examine(t, 2, nil, args...)
		}
		examine(t, 2, []string{"MCPDOCTOR_TOKEN=a"}, "-login", addr)
		examine(t, 2, []string{"MCPDOCTOR_TOKEN=a b"}, addr)
		if requests.Load() != 0 {
			t.Error("a wrong call sent a request")
		}
	})
}

func TestColourIsOnlyOnTheLabel(t *testing.T) {
	var out strings.Builder
	printer{&out, true}.step(doctor.Step{Name: "CORS", Status: doctor.Passed, Summary: "fine"})
	if want := "\x1b[32mok         \x1b[0m  CORS               fine\n"; out.String() != want {
		t.Errorf("got %q", out.String())
	}
}
