// Package browser starts headless Chromium for tests.
package browser

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/mcpmount/mcpmount/internal/testkit"
)

// Start runs Chromium with an empty profile until the test ends, and returns
// the context of its tab, for [chromedp.Do] and [chromedp.Run]. The browser can
// resolve no name but localhost. The context's deadline is a bound on a hang.
func Start(t testing.TB) context.Context {
	t.Helper()
	options := append(chromedp.DefaultExecAllocatorOptions[:],
		chromedp.ExecPath(testkit.Program(t, "chromium", "chromium")),
		chromedp.DisableGPU,
		chromedp.WindowSize(1000, 900),
		chromedp.WSURLReadTimeout(2*time.Minute),
		chromedp.Flag("disable-quic", true),
		chromedp.Flag("disable-component-update", true),
		chromedp.Flag("no-proxy-server", true),
		chromedp.Flag("host-resolver-rules", "MAP * ~NOTFOUND, EXCLUDE localhost, EXCLUDE 127.0.0.1"),
	)
	if os.Geteuid() == 0 {
		options = append(options, chromedp.NoSandbox) // it does not start as root otherwise
	}
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewExecAllocator(ctx, options...)
	t.Cleanup(cancel)
	ctx, cancel = chromedp.NewContext(ctx)
	t.Cleanup(cancel)
	Do(ctx, t, chromedp.Navigate("about:blank"))
	return ctx
}

// Do runs steps in order. A failure stops the test.
func Do(ctx context.Context, t testing.TB, steps ...chromedp.Action[chromedp.Void]) {
	t.Helper()
	if err := chromedp.Do(ctx, steps...); err != nil {
		t.Fatalf("in the browser: %v", err)
	}
}

// Follow clicks each selector in turn, and waits for the page that it leads to.
// A query that overlaps a navigation can wait for ever on the page that is gone.
func Follow(ctx context.Context, t testing.TB, selectors ...string) {
	t.Helper()
	for _, selector := range selectors {
		if _, err := chromedp.RunResponse(ctx, chromedp.Click(selector)); err != nil {
			t.Fatalf("in the browser, following %s: %v", selector, err)
		}
	}
}

// Back presses the Back button, and waits until the page before is shown. It
// polls, since a page that the browser has kept whole fires no load event.
func Back(ctx context.Context, t testing.TB) {
	t.Helper()
	Get(ctx, t, chromedp.Evaluate[bool](`window.leaving = true; addEventListener("pagehide", () => delete window.leaving); history.back(); true`))
	testkit.Eventually(t, "the page before is shown", func() bool {
		shown, err := chromedp.Run(ctx, chromedp.Evaluate[bool](`!window.leaving && document.readyState == "complete"`))
		return err == nil && shown
	})
}

// Get returns the result of an action, such as [chromedp.Text]. A failure stops the test.
func Get[T any](ctx context.Context, t testing.TB, action chromedp.Action[T]) T {
	t.Helper()
	result, err := chromedp.Run(ctx, action)
	if err != nil {
		t.Fatalf("in the browser: %v", err)
	}
	return result
}

// Screenshot saves the page as name.png in the directory that
// MCPMOUNT_SCREENSHOTS names, for a person to look at. If that is unset it does nothing.
func Screenshot(ctx context.Context, t testing.TB, name string) {
	t.Helper()
	dir := os.Getenv("MCPMOUNT_SCREENSHOTS")
	if dir == "" {
		return
	}
	if err := os.WriteFile(filepath.Join(dir, name+".png"), Get(ctx, t, chromedp.FullScreenshot(100)), 0o644); err != nil {
		t.Fatal(err)
	}
}
