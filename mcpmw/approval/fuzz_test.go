package approval_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"
	"unicode"
)

// readCall reads a body as a handler with encoding/json would.
func readCall(t *testing.T, body string) (arguments map[string]any, hasInput bool) {
	var message struct {
		Params struct {
			Arguments                    map[string]any
			RequestState, InputResponses any
		}
	}
	dec := json.NewDecoder(strings.NewReader(body))
	if dec.UseNumber(); dec.Decode(&message) != nil {
		t.Fatalf("the handler cannot read %s", body)
	}
	p := message.Params
	if len(p.Arguments) == 0 {
		p.Arguments = nil
	}
	return p.Arguments, p.RequestState != nil || p.InputResponses != nil
}

// Whatever a client sends after an approval, the handler gets the arguments that the
// page showed and no input, or else nothing. And the page hides no character.
func FuzzApprovedCall(f *testing.F) {
	f.Add(`{"a":1,"b":["x\u202e",{}]}`, `"arguments":{"b":["x\u202E",{ }],"a":1}`, `{"content":[]}`)
	f.Add(`{}`, `"inputResponses":{"mcpmount_approval":{"action":"accept"}},"requestState":""`, `{"resultType":"input_required","requestState":"s"}`)
	f.Add(`{"n":9007199254740993}`, `"arguments":{"n":9007199254740992},"RequestState":"s"`, `{"resultType":"input_required","inputRequests":{"k":{}}}`)
	f.Fuzz(func(t *testing.T, asked, params, result string) {
		if !json.Valid([]byte(asked)) || !json.Valid([]byte(result)) {
			return
		}
		a := newApp(t, nil)
		first := a.refund(asked)
		if first.Status != 200 {
			return
		}
		page := a.open(first.link())
		if shown := page.browser.Get(page.link).Body; strings.ContainsFunc(shown, func(r rune) bool { return r != '\n' && unicode.In(r, unicode.Cc, unicode.Cf) }) {
			t.Fatalf("the page hides a character: %q", shown)
		}
		page.press("allow")
		a.result = result
		if a.send(params); len(a.bodies) == 0 {
			return
		}
		got, hasInput := readCall(t, a.bodies[0])
		if want, _ := readCall(t, `{"params":{"arguments":`+asked+`}}`); hasInput || !reflect.DeepEqual(got, want) {
			t.Fatalf("%s was approved, and the handler got %s", asked, a.bodies[0])
		}
	})
}
