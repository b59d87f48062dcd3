package results

import (
	"maps"
	"slices"

	"github.com/go-json-experiment/json"
)

// An InputRequest is a result that asks the client for input.
type InputRequest struct {
	// State is its requestState, or empty.
	State string
	// Keys are the names of its inputRequests.
	Keys []string
}

// FindInputRequest reports whether a message is a result that asks for input.
func FindInputRequest(data []byte) (InputRequest, bool) {
	envelope, err := readObject(data, span{0, len(data)})
	if err != nil {
		return InputRequest{}, false
	}
	result, err := readObject(data, envelope.members["result"])
	if err != nil || result.text("resultType") != "input_required" {
		return InputRequest{}, false
	}
	requests, _ := readObject(data, result.members["inputRequests"]) // there may be none
	return InputRequest{result.text("requestState"), slices.Sorted(maps.Keys(requests.members))}, true
}

// AskToOpen returns a result that asks a stateless-era client to show its user text
// and a URL. The client's answer comes under key.
func AskToOpen(key, text, url string) []byte {
	type request struct {
		Method string            `json:"method"`
		Params map[string]string `json:"params"`
	}
	out, _ := json.Marshal(struct { // strings always marshal
		Type     string             `json:"resultType"`
		Requests map[string]request `json:"inputRequests"`
	}{"input_required", map[string]request{
		key: {"elicitation/create", map[string]string{"mode": "url", "message": text, "url": url}},
	}}, lenient, json.Deterministic(true))
	return out
}
