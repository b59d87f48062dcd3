// Package authserver lets an app's own users sign MCP clients in. It is a
// narrow OAuth 2.1 authorization server that lives inside the app: a client
// that is given only the endpoint's URL finds the server, registers, sends the
// user through the app's login and a consent page, and gets its tokens.
//
// [New] makes a [Server]. [Server.Mount] adds its routes to chi or to a
// [net/http.ServeMux], and [Server.Routes] lists them for other routers. The
// Server is also the oauth.Verifier of the endpoint that it issues tokens for.
// Users come from the app ([AppLogin]) or from a provider ([OIDCLogin],
// [GitHubLogin], [OAuth2Login]). Grants and clients are kept in a [Store]:
// memory, or the app's database through package sqlstore.
//
// It offers the authorization-code grant with PKCE, and the refresh grant. On
// request it also gives tokens to a [Machine], takes a signed assertion in place
// of a client's secret, and lets an [Enterprise] sign its people in. It
// keeps no passwords and issues no ID tokens.
package authserver
