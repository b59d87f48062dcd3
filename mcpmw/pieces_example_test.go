package mcpmw_test

import (
	"context"
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"time"

	"github.com/mcpmount/mcpmount/mcpmw"
)

// sendAndPrint sends one request to h as a client would, and prints the answer.
func sendAndPrint(h http.Handler, method, params string) {
	r := httptest.NewRequest(http.MethodPost, "/mcp", strings.NewReader(`{"jsonrpc":"2.0","id":1,"method":"`+method+`","params":`+params+`}`))
	r.Header.Set("Content-Type", "application/json")
	w := httptest.NewRecorder()
	h.ServeHTTP(w, r)
	fmt.Println(w.Code, w.Body)
}

// emptyResult stands for an MCP handler.
var emptyResult = http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
	w.Header().Set("Content-Type", "application/json")
	fmt.Fprint(w, `{"jsonrpc":"2.0","id":1,"result":{}}`)
})

func ExampleObserver() {
	observer, err := mcpmw.NewObserver(mcpmw.ObserverConfig{
		Arguments: map[string][]string{"refund": {"amount"}},
		Report:    func(_ context.Context, e mcpmw.Event) { fmt.Println("audit:", e.Name, e.Arguments, e.Outcome) },
	})
	if err != nil {
		log.Fatal(err)
	}
	timeout, _ := mcpmw.NewTimeout(mcpmw.TimeoutConfig{}) // the observer learns the call from a piece that reads it
	sendAndPrint(observer.Middleware(timeout.Middleware(emptyResult)), "tools/call", `{"name":"refund","arguments":{"amount":5,"card":"4242"}}`)
	// Output:
	// audit: refund {"amount":5} ok
	// 200 {"jsonrpc":"2.0","id":1,"result":{}}
}

func ExampleRecover() {
	h := mcpmw.Recover(nil)(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic("a bug") }))
	sendAndPrint(h, "ping", `{}`)
	// Output:
	// 500 {"jsonrpc":"2.0","id":1,"error":{"code":-32603,"message":"The server hit an internal error. Its log has the details; trying again may not help."}}
}

func ExampleMaxBytes() {
	sendAndPrint(mcpmw.MaxBytes(1024)(emptyResult), "tools/call", `{"name":"`+strings.Repeat("x", 1024)+`"}`)
	// Output:
	// 413 {"jsonrpc":"2.0","id":1,"error":{"code":-31413,"message":"The request is larger than this server's limit of 1024 bytes. Send less at a time."}}
}

func ExampleBudget() {
	budget, err := mcpmw.NewBudget(mcpmw.BudgetConfig{Bytes: 64 << 20, MaxValues: 10_000})
	if err != nil {
		log.Fatal(err)
	}
	sendAndPrint(budget.Middleware(emptyResult), "tools/call", `{"name":"sum","arguments":{"numbers":[`+strings.Repeat("1,", 20_000)+`1]}}`)
	// Output:
	// 413 {"jsonrpc":"2.0","id":1,"error":{"code":-31413,"message":"The request has more than this server's limit of 10000 JSON values, where an object or an array counts as 8. Send less at a time."}}
}

func ExampleTasks() {
	tasks, err := mcpmw.NewTasks(mcpmw.TasksConfig{MaxOpen: 10})
	if err != nil {
		log.Fatal(err)
	}
	sendAndPrint(tasks.Middleware(emptyResult), "tasks/get", `{"taskId":"someone-elses"}`)
	if err := tasks.Shutdown(context.Background()); err != nil {
		log.Fatal(err)
	}
	// Output:
	// 400 {"jsonrpc":"2.0","id":1,"error":{"code":-32602,"message":"You have no task with this id. It may have expired: call the tool again."}}
}

func ExampleStreams() {
	streams, err := mcpmw.NewStreams(mcpmw.StreamsConfig{})
	if err != nil {
		log.Fatal(err)
	}
	h := streams.Middleware(emptyResult)
	sendAndPrint(h, "tools/call", `{"name":"search"}`)
	if err := streams.Shutdown(context.Background()); err != nil { // it waits for the calls in flight
		log.Fatal(err)
	}
	sendAndPrint(h, "tools/call", `{"name":"search"}`)
	// Output:
	// 200 {"jsonrpc":"2.0","id":1,"result":{}}
	// 503 {"jsonrpc":"2.0","id":1,"error":{"code":-31503,"message":"The server is shutting down. Try again shortly."}}
}

func ExampleTimeout() {
	timeout, err := mcpmw.NewTimeout(mcpmw.TimeoutConfig{Tools: map[string]time.Duration{"search": 10 * time.Millisecond}})
	if err != nil {
		log.Fatal(err)
	}
	stuck := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
	sendAndPrint(timeout.Middleware(stuck), "tools/call", `{"name":"search"}`)
	// Output:
	// 200 {"jsonrpc":"2.0","id":1,"error":{"code":-31504,"message":"The call did not finish within 10ms and was stopped. Part of it may have taken effect: check before you try again, and ask for less at a time."}}
}
