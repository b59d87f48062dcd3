package message

import (
	"bytes"
	"errors"
	"slices"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Input is what a call carries beside its arguments when it answers a result that
// asked for input.
type Input struct {
	// State is params.requestState, or empty.
	State string
	// Responses are the members of params.inputResponses.
	Responses map[string]jsontext.Value
	// Present is set if the call has either member, even an empty one.
	Present bool
	// OpensURLs is set if the call's _meta declares URL elicitation.
	OpensURLs bool
}

var inputNames = []string{"requestState", "inputResponses", "_meta"}

// ReadInput returns the Input of a request that has been through [Parse]. Its error
// is fit to show to the caller.
func ReadInput(data []byte) (in Input, err error) {
	s := scan(data)
	defer s.close()
	start, end := s.findParams()
	if start == end {
		return in, nil
	}
	var p members
	s.reset(data[start:end])
	_ = s.object(&p, inputNames, nil) // Parse has checked the syntax
	in.Present = p.values[0] != nil || p.values[1] != nil
	if in.State, err = p.string(inputNames, 0); err != nil {
		return in, err
	}
	responses, err := p.get(inputNames, 1)
	if err != nil {
		return in, err
	}
	if responses != nil && json.Unmarshal(responses, &in.Responses) != nil {
		return in, errResponses
	}
	var meta struct {
		Capabilities struct {
			Elicitation struct {
				URL *struct{} `json:"url"`
			} `json:"elicitation"`
		} `json:"io.modelcontextprotocol/clientCapabilities"`
	}
	in.OpensURLs = json.Unmarshal(p.values[2], &meta) == nil && meta.Capabilities.Elicitation.URL != nil
	return in, nil
}

var errResponses = errors.New(`"inputResponses" must be an object in valid Unicode that has no name twice`)

// WithoutInput returns a copy of a request whose [Input] is Present, less its
// requestState and inputResponses. Every other value keeps its bytes.
func WithoutInput(data []byte) []byte {
	s := scan(data)
	defer s.close()
	start, end := s.findParams()
	s.reset(data[start:end])
	_, _ = s.dec.ReadToken() // Parse has checked the syntax
	var kept [][]byte
	for s.dec.PeekKind() == '"' {
		quoted, _ := s.dec.ReadValue()
		name, _ := unquote(quoted)
		i, _ := match(inputNames[:2], name)
		if value, _ := s.dec.ReadValue(); i < 0 {
			kept = append(kept, slices.Concat(quoted, []byte(":"), value))
		}
	}
	return slices.Concat(data[:start], []byte("{"), bytes.Join(kept, []byte(",")), []byte("}"), data[end:])
}

// findParams returns where the message's params lie, or an empty span if they are no object.
func (s *scanner) findParams() (start, end int) {
	_, _ = s.dec.ReadToken() // Parse has checked the syntax
	for s.dec.PeekKind() == '"' {
		quoted, _ := s.dec.ReadValue()
		name, _ := unquote(quoted)
		if value, _ := s.dec.ReadValue(); string(name) == "params" && value.Kind() == '{' {
			end = int(s.dec.InputOffset())
			return end - len(value), end
		}
	}
	return 0, 0
}
