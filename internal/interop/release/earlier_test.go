package release_test

import (
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mcpmount/mcpmount/internal/interop/release"
	"github.com/mcpmount/mcpmount/internal/testkit"
)

// Each release's examples become an app of their own, with that release's go.mod.
func TestTheExamplesOfEachReleaseRunOnTodaysLibrary(t *testing.T) {
	release.Each(t, func(t *testing.T, source string) {
		const app = "example.com/app"
		f := folder{t, filepath.Join(source, "examples"), []string{"GOWORK=off", "GOFLAGS=-mod=mod -buildvcs=false"}}
		files := os.DirFS(f.dir)
		err := fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(name, ".go") {
				return err
			}
			text, err := fs.ReadFile(files, name)
			f.write(name, strings.ReplaceAll(string(text), `"`+module+"/examples/", `"`+app+"/"))
			return err
		})
		if err != nil {
			t.Fatal(err)
		}
		f.run("cp", "../go.mod", "../go.sum", ".")
		f.run("go", "mod", "edit", "-module", app, "-require", module+"@v0.0.0", "-replace", module+"="+testkit.Root())

		programs := t.TempDir()
		f.run("go", "build", "-o", programs, "./...")
		t.Log(f.run(filepath.Join(programs, "chi-shop"), "-smoke"))
	})
}

func TestTheListOfReleases(t *testing.T) {
	testkit.Program(t, "git", "git")
	f := folder{t, t.TempDir(), []string{
		"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_AUTHOR_NAME=test", "GIT_AUTHOR_EMAIL=test@example.com",
		"GIT_COMMITTER_NAME=test", "GIT_COMMITTER_EMAIL=test@example.com",
	}}
	commit := func(file, text string) string {
		f.write(file, text)
		f.run("git", "add", ".")
		f.run("git", "commit", "-m", "Change "+file)
		return f.run("git", "rev-parse", "HEAD")
	}
	want := func(when, releases string) {
		t.Helper()
		if got := f.run(".ci/releases"); got != releases {
			t.Errorf("%s, got:\n%s\nwant:\n%s", when, got, releases)
		}
	}
	f.run("git", "init", "--initial-branch=main")
	f.run("mkdir", ".ci")
	f.run("cp", filepath.Join(testkit.Root(), ".ci", "releases"), ".ci")
	first := "1 " + commit("code", "one")
	commit(".ci/released", "# A comment.\n\n"+first+"\n")

	f.run("git", "switch", "--create", "work")
	f.write(".ci/released", first+"\n2\n")
	want("before a release is committed", first)
	second := commit("code", "two")
	want("in the release's own commit", first+"\n2 "+second)
	third := commit(".ci/released", "# Another comment.\n"+first+"\n2\n3\n")
	commit("code", "four")
	want("after later changes", first+"\n2 "+second+"\n3 "+third)

	f.run("git", "switch", "main")
	commit("other", "meanwhile")
	f.run("git", "rebase", "main", "work")
	want("after a rebase", first+"\n2 "+f.run("git", "rev-parse", "HEAD~2")+"\n3 "+f.run("git", "rev-parse", "HEAD~1"))

	for list, complaint := range map[string]string{
		first + "\n2 " + second: "is not in the history", // the rebase has replaced it
		first + "\nRelease 2\n": "should be that of release 2",
		"# Nothing.\n":          "lists no release",
	} {
		f.write(".ci/released", list)
		if out, err := exec.Command(filepath.Join(f.dir, ".ci", "releases")).CombinedOutput(); err == nil || !strings.Contains(string(out), complaint) {
			t.Errorf("for %q, got %v: %s", list, err, out)
		}
	}
}
