package release

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/mcpmount/mcpmount/internal/testkit"
)

// Each runs a subtest for each release in .ci/released, with a directory that
// holds that release's source.
func Each(t *testing.T, test func(t *testing.T, source string)) {
	t.Helper()
	git := testkit.Program(t, "git", "git")
	if history, _ := exec.Command(git, "-C", testkit.Root(), "rev-parse", "--is-shallow-repository").Output(); string(history) != "false\n" {
		testkit.Missing(t, "the repository's history", "clone it in full, or run git fetch --unshallow")
	}
	for line := range strings.Lines(run(t, testkit.Program(t, "bash", "bash"), filepath.Join(".ci", "releases"))) {
		number, commit, _ := strings.Cut(strings.TrimSpace(line), " ")
		t.Run("release "+number, func(t *testing.T) {
			archive, source := filepath.Join(t.TempDir(), "source.tar"), t.TempDir()
			run(t, git, "archive", "-o", archive, commit)
			run(t, "tar", "-x", "-f", archive, "-C", source)
			test(t, source)
		})
	}
}

// run runs a command in the checkout, and returns its output.
func run(t *testing.T, name string, args ...string) string {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir, cmd.Stderr = testkit.Root(), os.Stderr
	out, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v", cmd, err)
	}
	return string(out)
}
