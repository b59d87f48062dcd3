// Package clients_test holds what docs/clients.md says of each client.
package clients_test

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/mcpmount/mcpmount/internal/interop/offline"
	"github.com/mcpmount/mcpmount/internal/interop/realclient"
	"github.com/mcpmount/mcpmount/internal/testkit"
)

const (
	// shortLife is the life that a client is told of, in a test that waits it out.
	shortLife = 4 * time.Second
	// margin is the most that a token works beyond the life that its client is told of.
	margin = 6 * time.Second
)

// A starter gives a client the shop's URL, and returns it signed in and running.
type starter func(*testing.T, *shop) realclient.Window

func onDesktop(install realclient.Installer) starter {
	return func(t *testing.T, s *shop) realclient.Window { return open(t, s.signIn(t, install)) }
}

// together runs subtests all at once. They mostly wait for tokens to expire, and
// t.Parallel would run only as many as there are processors.
func together[Case any](t *testing.T, cases map[string]Case, test func(*testing.T, Case)) {
	var all sync.WaitGroup
	for name, c := range cases {
		all.Go(func() { t.Run(name, func(t *testing.T) { test(t, c) }) })
	}
	all.Wait()
}

const stepsUp, staysRefused = " era; asked for read, read+write; written true", " era; asked for read; written false"

// A tableRow is one client of the table in docs/clients.md.
type tableRow struct {
	start starter
	// afterReview is how things stand once it has tried a call that takes a further scope.
	afterReview string
}

var table = map[string]tableRow{
	"Claude Code":            {onDesktop(realclient.ClaudeCode), "stateless" + staysRefused},
	"Codex":                  {onDesktop(realclient.Codex), "session" + staysRefused},
	"Python SDK":             {onDesktop(realclient.Python("mcp")), "session" + stepsUp},
	"FastMCP":                {onDesktop(realclient.Python("fastmcp")), "session" + stepsUp},
	"go-sdk":                 {goSDK(testkit.StatelessEra), "stateless" + stepsUp},
	"go-sdk on 2025-11-25":   {goSDK(testkit.SessionEra), "session" + stepsUp},
	"mcp-go":                 {mcpGo, "stateless" + staysRefused},
	"TypeScript client":      {onDesktop(realclient.JavaScript("@modelcontextprotocol/client")), "session" + stepsUp},
	"TypeScript client auto": {onDesktop(realclient.JavaScript("@modelcontextprotocol/client auto")), "stateless" + stepsUp},
	"TypeScript sdk":         {onDesktop(realclient.JavaScript("@modelcontextprotocol/sdk")), "session" + staysRefused},
	"AI SDK":                 {onDesktop(realclient.JavaScript("@ai-sdk/mcp")), "stateless" + staysRefused},
	"LangChain":              {onDesktop(realclient.JavaScript("@langchain/mcp-adapters")), "stateless" + stepsUp},
	"Inspector":              {onDesktop(realclient.Inspector), "session" + staysRefused},
	"mcp-remote":             {onDesktop(realclient.MCPRemote), "session" + stepsUp},
}

// Each client searches, rests until its token has expired, and searches again.
func TestClientsSignInAndRefresh(t *testing.T) {
	program := testkit.Build(t, "./examples/chi-shop")
	together(t, table, func(t *testing.T, c tableRow) {
		s := startShop(t, program, "-token-ttl", shortLife.String())
		window := c.start(t, s)
		if err := search(window); err != nil {
			t.Fatal("the first search:", err)
		}

		before, _ := s.refreshed()
		time.Sleep(shortLife + margin)
		err := search(window)
		if after, _ := s.refreshed(); err != nil || after == before || s.asked() != "read" {
			t.Fatalf("after the token's expiry: %v, with %d refreshes, and sign-ins for %s", err, after-before, s.asked())
		}
	})
}

// Each client searches, and then tries to write a review, which takes a further scope.
//
// The tokens have their default life, so that no refresh runs during the step-up.
// mcp-remote would store that refresh's tokens over the new ones, and lose the scope.
func TestClientsStepUp(t *testing.T) {
	program := testkit.Build(t, "./examples/chi-shop")
	together(t, table, func(t *testing.T, c tableRow) {
		s := startShop(t, program)
		window := c.start(t, s)
		if err := search(window); err != nil {
			t.Fatal("the search:", err)
		}

		err := review(window)
		t.Log("the review:", err)
		s.wantScopeRefusal(t)
		if got := fmt.Sprintf("%s era; asked for %s; written %t", s.era(t), s.asked(), err == nil); got != c.afterReview {
			t.Errorf("got  %s\nwant %s", got, c.afterReview)
		}
	})
}

func TestASecondSignInGivesTheFurtherScope(t *testing.T) {
	offline.Require(t)
	program := testkit.Build(t, "./examples/chi-shop")
	type row struct {
		install realclient.Installer
		args    []string
	}
	together(t, map[string]row{
		"Claude Code": {realclient.ClaudeCode, nil}, // it remembers what the refusal asked for
		"Codex":       {realclient.Codex, []string{"--scopes", "shop:read,shop:write"}},
	}, func(t *testing.T, c row) {
		s := startShop(t, program)
		client := s.signIn(t, c.install)
		if review(open(t, client)) == nil {
			t.Fatal("the review was written with the first scope alone")
		}
		s.wantScopeRefusal(t)
		if err := client.SignIn(c.args...); err != nil {
			t.Fatal(err)
		}
		if err := review(open(t, client)); err != nil || s.asked() != "read, read+write" {
			t.Errorf("got %v, after sign-ins for %s", err, s.asked())
		}
	})
}

// The Python SDK refreshes only once its own clock says that the token has
// expired, and takes any 401 for a reason to open the browser. So a token that
// ends a moment before it is said to signs a busy client out.
func TestThePythonSDKStaysSignedInWhileItIsBusy(t *testing.T) {
	offline.Require(t)
	s := startShop(t, testkit.Build(t, "./examples/chi-shop"), "-token-ttl", "2s", "-rate", "6000")
	window := open(t, s.signIn(t, realclient.Python("mcp")))
	testkit.Eventually(t, "the client has refreshed four times", func() bool {
		if err := search(window); err != nil || s.asked() != "read" {
			t.Fatalf("got %v, after sign-ins for %s", err, s.asked())
		}
		refreshes, _ := s.refreshed()
		return refreshes >= 4
	})
}
