package release_test

import (
	"encoding/json"
	"testing"

	"github.com/mcpmount/mcpmount/internal/testkit"
)

// Go gives an app the highest version that any go.mod in its graph requires, also
// of a module that the app does not link through that one.
func TestAnAppKeepsItsOwnVersions(t *testing.T) {
	pinned := map[string]string{
		"github.com/go-chi/chi/v5":     "v5.2.1",
		"github.com/redis/go-redis/v9": "v9.7.3",
		"go.opentelemetry.io/otel":     "v1.35.0",
	}
	f := folder{t, t.TempDir(), []string{"GOWORK=off", "GOFLAGS=-buildvcs=false"}}
	f.run("go", "mod", "init", "example.com/app")
	f.run("go", "mod", "edit", "-replace", module+"="+testkit.Root())
	imports := ""
	for path, version := range pinned {
		f.run("go", "mod", "edit", "-require", path+"@"+version)
		imports += "import _ \"" + path + "\"\n"
	}
	f.write("main.go", "package main\n"+imports+`import "`+module+`/mcpmw"`+"\nfunc main() { _ = mcpmw.Policy{} }\n")
	f.run("go", "mod", "tidy")
	for path, want := range pinned {
		if got := f.run("go", "list", "-m", "-f", "{{.Version}}", path); got != want {
			t.Errorf("importing mcpmw raises %s from %s to %s", path, want, got)
		}
	}
	if !t.Failed() {
		f.run("go", "build", ".")
	}
}

// A module that this go.mod did not list would stay at its oldest version in .ci/newest.
func TestThisModuleListsEachDependencyOfTheLibrary(t *testing.T) {
	requirements := func(dir string) map[string]bool {
		var file struct {
			Require []struct {
				Path     string
				Indirect bool
			}
		}
		if err := json.Unmarshal([]byte(folder{T: t, dir: dir}.run("go", "mod", "edit", "-json")), &file); err != nil || len(file.Require) == 0 {
			t.Fatalf("the requirements in %s: %v, %v", dir, file.Require, err)
		}
		direct := make(map[string]bool)
		for _, r := range file.Require {
			direct[r.Path] = !r.Indirect
		}
		return direct
	}
	here := requirements(".")
	for path, direct := range requirements(testkit.Root()) {
		if _, listed := here[path]; direct && !listed {
			t.Errorf("internal/interop/go.mod lacks %s; use it in a test there, and require its newest version", path)
		}
	}
}
