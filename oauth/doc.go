// Package oauth makes an MCP endpoint an OAuth resource server: it verifies
// bearer tokens, checks scopes, challenges clients to sign in or step up, and
// publishes the metadata that tells them where (RFC 6750, RFC 9728).
//
// [New] needs only the URLs of the endpoint and of its issuer. The rest of [Config]
// adds further issuers ([JWT]), opaque tokens ([Introspection]), API keys ([APIKey]) and
// a [Verifier] of the app's own. A tool learns who is calling from reqctx.PrincipalFrom,
// and calls another service as that caller through [Client].
//
// The oauthtest package is a fake issuer for tests. The authserver package
// is a real issuer for an app's own users.
package oauth
