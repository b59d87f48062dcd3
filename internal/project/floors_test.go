package project_test

import (
	"os/exec"
	"strings"
	"testing"

	"github.com/mcpmount/mcpmount/internal/testkit"
)

const module = "github.com/mcpmount/mcpmount/"

// floorOf returns a package's floor, as docs/architecture.md lists them.
func floorOf(pkg string) int {
	switch pkg {
	case "pathsafe":
		return 1
	case "reqctx":
		return 2
	case "oauth", "mcpmw", "ratelimit", "sessions":
		return 3
	}
	switch top, _, _ := strings.Cut(pkg, "/"); top {
	case "internal":
		return 1
	case "examples":
		return 5
	}
	return 4
}

// list returns, for each package that users can link, the given list of go list's.
func list(t *testing.T, field string) map[string][]string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .`+field+` " "}}`, "./...")
	cmd.Dir = testkit.Root()
	out, err := cmd.Output()
	if err != nil {
		t.Fatal(err)
	}
	lists := map[string][]string{}
	for line := range strings.Lines(string(out)) {
		words := strings.Fields(line)
		if pkg := strings.TrimPrefix(words[0], module); !strings.HasPrefix(pkg, "internal/testkit") {
			lists[pkg] = words[1:]
		}
	}
	if len(lists["reqctx"]) == 0 {
		t.Fatalf("go list says nothing of reqctx:\n%s", out)
	}
	return lists
}

func TestPackagesImportOnlyFromLowerFloors(t *testing.T) {
	for pkg, imports := range list(t, "Imports") {
		for _, imported := range imports {
			imported, ours := strings.CutPrefix(imported, module)
			internal := strings.HasPrefix(imported, "internal/")
			switch {
			case !ours:
			case strings.HasPrefix(imported, "internal/testkit"):
				t.Errorf("%s imports the test kit", pkg)
			case floorOf(pkg) == 5:
				if internal {
					t.Errorf("%s imports %s, which a user who copies it cannot", pkg, imported)
				}
			case internal, strings.HasPrefix(pkg, imported+"/"), strings.HasPrefix(imported, pkg+"/internal/"):
			case pkg == "mcpmw/approval" && imported == "oauth/authserver": // for Store, which cannot move without breaking the released API
			case floorOf(imported) >= floorOf(pkg):
				t.Errorf("%s, of floor %d, imports %s, of floor %d", pkg, floorOf(pkg), imported, floorOf(imported))
			}
		}
	}
}

func TestTheCoreLinksNothingOptional(t *testing.T) {
	optional := []string{"github.com/go-chi/chi", "go-sdk/mcp", "redis", "sqlite", "opentelemetry"}
	deps := list(t, "Deps")
	for _, pkg := range []string{"pathsafe", "reqctx", "oauth", "mcpmw", "ratelimit", "sessions", "handlers", "oauth/authserver", "oauth/authserver/sqlstore", "mcpmw/approval"} {
		if len(deps[pkg]) == 0 {
			t.Errorf("there is no package %s", pkg)
		}
		for _, dep := range deps[pkg] {
			for _, name := range optional {
				if strings.Contains(dep, name) {
					t.Errorf("%s links %s", pkg, dep)
				}
			}
		}
	}
}
