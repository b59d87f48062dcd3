// Package shoptest gives the shop's tests a database and a client.
package shoptest

import (
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/seed"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/store"
)

// Data is the shop with few orders and reviews, since the race detector slows
// a pure-Go SQLite many times over.
func Data() seed.Data { return seed.Generate(800, 400) }

// The database is seeded once for a test program, and copied for each test.
var (
	once  sync.Once
	image []byte
)

// File returns the path of a shop that is the test's own.
func File(t testing.TB) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "shop.db")
	once.Do(func() {
		db, err := store.Open(t.Context(), path, Data)
		Must(t, err)
		Must(t, db.Close())
		image, err = os.ReadFile(path)
		Must(t, err)
	})
	Must(t, os.WriteFile(path, image, 0o600))
	return path
}

// Open opens a shop that is the test's own.
func Open(t testing.TB) *store.DB {
	t.Helper()
	db, err := store.Open(t.Context(), File(t), Data)
	Must(t, err)
	t.Cleanup(func() { Must(t, db.Close()) })
	return db
}

// Anyone accepts every caller.
func Anyone(context.Context) bool { return true }

// Must stops the test at an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// SQL runs a test's own query, and returns its rows as lines of values with | between.
func SQL(t testing.TB, db *store.DB, query string, args ...any) []string {
	t.Helper()
	rows, err := db.Writer().QueryContext(t.Context(), query, args...)
	Must(t, err)
	defer rows.Close()
	columns, err := rows.Columns()
	Must(t, err)
	var lines []string
	for rows.Next() {
		values, places := make([]string, len(columns)), make([]any, len(columns))
		for i := range places {
			places[i] = &values[i]
		}
		Must(t, rows.Scan(places...))
		lines = append(lines, strings.Join(values, "|"))
	}
	Must(t, rows.Err())
	return lines
}

// Connect connects a client to server in memory.
func Connect(t testing.TB, server *mcp.Server) *mcp.ClientSession {
	t.Helper()
	near, far := mcp.NewInMemoryTransports()
	_, err := server.Connect(t.Context(), far, nil)
	Must(t, err)
	session, err := mcp.NewClient(&mcp.Implementation{Name: "test"}, nil).Connect(t.Context(), near, nil)
	Must(t, err)
	t.Cleanup(func() { _ = session.Close() })
	return session
}

// Call calls a tool with arguments in JSON, and decodes its answer.
func Call[T any](t testing.TB, session *mcp.ClientSession, tool, arguments string) (answer T) {
	t.Helper()
	text, failed := call(t, session, tool, arguments)
	if failed {
		t.Fatalf("%s %s failed: %s", tool, arguments, text)
	}
	Must(t, json.Unmarshal([]byte(text), &answer))
	return answer
}

// Refused checks that a call gets a tool error with these words in it.
func Refused(t testing.TB, session *mcp.ClientSession, tool, arguments, words string) {
	t.Helper()
	if text, failed := call(t, session, tool, arguments); !failed || !strings.Contains(text, words) {
		t.Errorf("%s %.200s\n got: %.600s\nwant: a tool error with %q", tool, arguments, text, words)
	}
}

func call(t testing.TB, session *mcp.ClientSession, tool, arguments string) (text string, failed bool) {
	t.Helper()
	result, err := session.CallTool(t.Context(), &mcp.CallToolParams{Name: tool, Arguments: json.RawMessage(arguments)})
	Must(t, err)
	for _, content := range result.Content {
		if c, ok := content.(*mcp.TextContent); ok {
			text += c.Text
		}
	}
	return text, result.IsError
}
