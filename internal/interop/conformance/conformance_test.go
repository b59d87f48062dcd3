package conformance_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/mcpmount/mcpmount/internal/interop/conformance"
	"github.com/mcpmount/mcpmount/internal/testkit"
)

func goTool(t *testing.T, args ...string) string {
	t.Helper()
	out, err := exec.CommandContext(t.Context(), "go", args...).Output()
	if failed, ok := errors.AsType[*exec.ExitError](err); ok {
		t.Fatalf("go %s: %s", strings.Join(args, " "), failed.Stderr)
	} else if err != nil {
		t.Fatal(err)
	}
	return strings.TrimSpace(string(out))
}

// build compiles a fixture as it is, and again with the endpoint inside it. A
// fixture is a main package, so that takes replacing a line in a scratch copy.
func build(t *testing.T, pkg, line, replacement string, imports ...string) (bare, guarded string) {
	t.Helper()
	dir := t.TempDir()
	bare, guarded = filepath.Join(dir, "bare.exe"), filepath.Join(dir, "guarded.exe")
	goTool(t, "build", "-o", bare, pkg)

	source, err := os.ReadFile(filepath.Join(goTool(t, "list", "-f", "{{.Dir}}", pkg), "main.go"))
	if err != nil || !strings.Contains(string(source), line) {
		t.Fatalf("%s does not have the line %s (%v)", pkg, line, err)
	}
	clause := "\npackage main\n"
	for _, path := range append(imports, "internal/interop/conformance") {
		clause += fmt.Sprintf("import %q\n", "github.com/mcpmount/mcpmount/"+path)
	}
	scratch, overlay := filepath.Join(dir, "main.go"), filepath.Join(dir, "overlay.json")
	virtual, _ := filepath.Abs(filepath.Join("fixture", "main.go"))
	mapping, _ := json.Marshal(map[string]map[string]string{"Replace": {virtual: scratch}})
	changed := strings.NewReplacer("\npackage main\n", clause, line, replacement).Replace(string(source))
	if err := errors.Join(os.WriteFile(scratch, []byte(changed), 0o600), os.WriteFile(overlay, mapping, 0o600)); err != nil {
		t.Fatal(err)
	}
	goTool(t, "build", "-overlay", overlay, "-o", guarded, "./fixture")
	return bare, guarded
}

var runStamp = regexp.MustCompile(`-\d{4}-\d\d-\d\dT.*`)

// The suite tests streams with tools/list. A served list is JSON, which MCP allows, so the
// suite then has no stream to test, and says so. listsAreJSON marks that check's name.
const listsAreJSON = " (the lists are JSON)"

// A server is a fixture behind an endpoint.
type server struct {
	url string
	conformance.Features
}

// suite returns how often each check of each scenario passed, and their sum.
func suite(t *testing.T, base, era string) (passed map[string]int, total int) {
	t.Helper()
	dir := t.TempDir()
	out, _ := testkit.Node(t, "node_modules/.bin/conformance", "server", // it fails if any check does, as some do on bare mcp-go
		"--url", base+"/mcp", "--spec-version", era, "--suite", "all", "-o", dir).CombinedOutput()
	reports, _ := filepath.Glob(filepath.Join(dir, "*", "checks.json"))
	if len(reports) == 0 {
		t.Fatalf("the suite wrote no results:\n%s", out)
	}
	passed = map[string]int{}
	for _, report := range reports {
		var checks []struct{ ID, Status, Description, ErrorMessage string }
		if text, err := os.ReadFile(report); err != nil || json.Unmarshal(text, &checks) != nil {
			t.Fatalf("cannot read %s: %v", report, err)
		}
		for _, check := range checks {
			name := runStamp.ReplaceAllString(filepath.Base(filepath.Dir(report)), "") + " " + check.ID
			switch check.Status {
			case "SUCCESS":
				passed[name]++
				total++
			case "INFO":
				if check.ID == "server-sse-streams-functional" && strings.Contains(check.Description, "returned JSON") {
					passed[name+listsAreJSON]++
				}
			case "FAILURE":
				t.Logf("%s failed %s: %.200s", base, name, check.ErrorMessage)
			}
		}
	}
	return passed, total
}

// compare fails if the suite passes a check at bare that it does not at each of guarded.
func compare(t *testing.T, era string, atLeast int, bare string, guarded ...server) {
	t.Helper()
	baseline, total := suite(t, bare, era)
	if total < atLeast {
		t.Errorf("the bare server passed %d checks, want %d", total, atLeast)
	}
	for _, s := range guarded {
		base := s.url
		res, err := http.Post(base+"/without-a-token", "application/json", strings.NewReader(testkit.Initialize))
		if err != nil || res.Body.Close() != nil || res.StatusCode != http.StatusUnauthorized {
			t.Fatalf("the endpoint is not in front: %v, %v", res, err)
		}
		passed, ours := suite(t, base, era)
		t.Logf("passed: %d checks bare, %d behind the endpoint with %+v", total, ours, s.Features)
		for check, n := range baseline {
			if s.ServeLists {
				n -= passed[check+listsAreJSON]
			}
			if passed[check] < n && !strings.HasSuffix(check, listsAreJSON) {
				t.Errorf("%s lost the check %s", base, check)
			}
		}
	}
}

var none conformance.Features

// everything returns all features, for one endpoint. By the end of the test, that endpoint
// must have charged a quota in its Redis.
func everything(t *testing.T, serveLists bool) conformance.Features {
	t.Helper()
	redis := testkit.StartRedis(t)
	client := redis.Client()
	t.Cleanup(func() {
		if keys, err := client.Keys(context.Background(), "mcpmount:quota:*").Result(); len(keys) == 0 {
			t.Errorf("no quota was charged, so the features were not on (%v)", err)
		}
	})
	return conformance.Features{Redis: redis.Addr, ServeLists: serveLists}
}

func TestGoSDK(t *testing.T) {
	testkit.Node(t)
	bare, guarded := build(t, "github.com/modelcontextprotocol/go-sdk/conformance/everything-server",
		"log.Fatal(http.ListenAndServe(*httpAddr, handler))",
		"_ = handler; log.Fatal(http.ListenAndServe(*httpAddr, conformance.Fixture(*httpAddr, gosdk.Handler(server, nil))))", "handlers/gosdk")
	start := func(program string, f conformance.Features, flags ...string) server {
		addr := testkit.FreeAddr(t)
		cmd := exec.Command(program, append(flags, "-http", addr)...)
		cmd.Env = append(os.Environ(), f.Environ()...)
		testkit.Start(t, cmd, addr)
		return server{"http://" + addr, f}
	}
	bothEras, allButLists, all := start(guarded, none), start(guarded, everything(t, false)), start(guarded, everything(t, true))
	testkit.Eras(t, func(t *testing.T, era string) {
		flag := fmt.Sprint("-stateless=", era == testkit.StatelessEra) // by itself, the SDK serves one era
		upstream, _ := url.Parse(start(bare, none, flag).url)
		mux := http.NewServeMux()
		proxied := testkit.Listen(t, mux)
		mux.Handle("/", conformance.Guarded(strings.TrimPrefix(proxied, "http://"), none, httputil.NewSingleHostReverseProxy(upstream)))

		compare(t, era, map[string]int{testkit.SessionEra: 82, testkit.StatelessEra: 153}[era], start(bare, none, flag).url, bothEras, server{url: proxied}, allButLists, all)
	})
}

func TestMCPGo(t *testing.T) {
	testkit.Node(t)
	bare, guarded := build(t, "github.com/mark3labs/mcp-go/examples/conformance",
		"http.ListenAndServe(addr, mux)", "http.ListenAndServe(addr, conformance.Fixture(addr, httpServer))")
	start := func(program string, f conformance.Features) server {
		addr, cmd := testkit.FreeAddr(t), exec.Command(program)
		cmd.Env = slices.Concat(os.Environ(), f.Environ(), []string{"CONFORMANCE_ADDR=" + addr})
		testkit.Start(t, cmd, addr)
		return server{"http://" + addr, f}
	}
	bareURL, plain, all := start(bare, none).url, start(guarded, none), start(guarded, everything(t, true))
	testkit.Eras(t, func(t *testing.T, era string) {
		compare(t, era, map[string]int{testkit.SessionEra: 72, testkit.StatelessEra: 109}[era], bareURL, plain, all)
	})
}
