package exchange

// A ToolKind is what a tool's annotations say that it does.
type ToolKind uint8

// The kinds of tool.
const (
	DestructiveTool ToolKind = iota // also a tool that has no annotations, or is not listed
	AdditiveTool
	ReadOnlyTool
)
