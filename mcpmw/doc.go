// Package mcpmw holds the middleware that understands MCP's messages and
// streams. Each piece works alone, around any MCP handler, in any router.
//
// In the order in which a request should meet them:
//
//   - [Observer] reports each request, and [AuditLog] logs it.
//   - [Recover] turns a panic into a JSON-RPC error.
//   - [Guard] checks Host and Origin, and answers CORS.
//   - [MaxBytes] limits the body. Authentication comes next.
//   - [Budget] limits the memory of the bodies in flight. Rate limits and workspaces come next.
//   - [Tasks] binds each task to its caller, and caps and expires them.
//   - [Authorizer] enforces a [Policy] and filters lists. Sessions come next.
//   - [Streams] keeps streams alive, and ends them at shutdown.
//   - [Timeout] gives each call a deadline.
//   - [Results] caps and rewrites the results of tools.
//   - [Catalog] keeps the handler's lists, for rules by annotation and to serve them from memory.
//
// handlers.NewEndpoint assembles all of them. A piece of your own reads a call
// with [ReadCall], and turns it down with [Refuse].
package mcpmw
