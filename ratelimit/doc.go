// Package ratelimit bounds how often a caller may call an MCP endpoint, and how
// many of its calls may run at once. It also holds callers to quotas.
//
// The zero [Config] allows each caller 600 calls a minute, 128 of them at once.
// A caller is the request's principal, or else its address, so a [Limiter] goes
// after authentication. A request is charged to all of its limits or to none.
// One that does not fit gets a 429, whose Retry-After is when it will.
//
// What only keeps a connection alive is upkeep: server/discover, ping,
// subscriptions/listen, notifications, a client's responses, GET and DELETE.
// Refusing those breaks sessions and hangs calls, so they have a roomier limit
// of their own. Every other request is a call.
//
// Counting is by httprate's sliding window, in the process's memory. Package
// redislimit shares the counts between replicas.
//
// # Quotas
//
// A rate limit protects the server, and slides. A [Quota] is what a customer has
// bought: it counts the tool calls that run, by their cost, in a calendar day or
// month, up to a size that a function gives at each call. See [Quotas].
package ratelimit
