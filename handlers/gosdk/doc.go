// Package gosdk serves a server built with the official Go SDK
// (github.com/modelcontextprotocol/go-sdk) the way that middleware expects a
// handler to behave.
//
// By itself, the SDK's handler serves one era of the protocol, runs a
// session's tools in the context of the session's first request, and lets a
// tool's panic end the process. [Handler] mends all three. [Bridge] and
// [Carry] mend the last two for a handler that you build yourself.
//
// # A tool can lose the app's context values
//
// When a session-era client disconnects, its tool runs on, and the values that
// the app's own middleware has put in the context turn to nil. What reqctx
// reports stays. Name the others that a tool needs, such as a locale, in
// [Options.Keep].
package gosdk
