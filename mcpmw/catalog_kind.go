package mcpmw

import (
	"context"
	"fmt"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
)

// annotatedTools is the list that rules by annotation rest on.
var annotatedTools = listKey{method: message.MethodListTools}

// kindOf takes annotations that it cannot read for none.
func kindOf(annotations []byte) exchange.ToolKind {
	var hints struct {
		ReadOnly    bool  `json:"readOnlyHint"`
		Destructive *bool `json:"destructiveHint"`
	}
	switch err := json.Unmarshal(annotations, &hints, jsontext.AllowInvalidUTF8(true)); {
	case err != nil:
		return exchange.DestructiveTool
	case hints.ReadOnly:
		return exchange.ReadOnlyTool
	case hints.Destructive != nil && !*hints.Destructive:
		return exchange.AdditiveTool
	}
	return exchange.DestructiveTool
}

// toolKinds returns the kind of each tool that the handler lists.
func (c *Catalog) toolKinds(ctx context.Context) (map[string]exchange.ToolKind, error) {
	l, err := c.list(ctx, annotatedTools)
	if err != nil {
		return nil, fmt.Errorf("reading the annotations of the tools: %w", err)
	}
	return l.kinds, nil
}
