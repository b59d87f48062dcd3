// Package reqctx tells a tool, a rule or a handler what is known about the
// request that it is serving: who is calling ([PrincipalFrom]), for which tenant
// ([TenantFrom]), in which workspace ([WorkspaceFrom]), and for what ([CallFrom]).
//
// The oauth package sets the principal from a bearer token, and [Identify]
// sets it from the app's own login.
//
// A unit test sets them with package reqctxtest. [AddAuditAttrs] adds to the
// request's audit event.
//
// The answers are always about the current request. go-sdk by itself runs a
// session's tools in the context of the session's first request; there these
// functions report nothing, and the log names the fix, which is the gosdk
// package.
package reqctx
