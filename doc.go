// Package mcpmount puts a production endpoint for the Model Context Protocol inside
// the web app that you already run. It is a set of independent
// func(http.Handler) http.Handler pieces that wrap any MCP handler, in any router.
// This package holds only this overview.
//
// # Where to start
//
// Call [github.com/mcpmount/mcpmount/handlers.NewEndpoint]. It puts the pieces in
// the right order, with safe defaults:
//
//	ep, err := handlers.NewEndpoint(gosdk.Handler(server, nil), handlers.EndpointConfig{
//		URL:   "https://shop.example/mcp",
//		OAuth: &oauth.Config{Issuer: "https://login.example"},
//	})
//	if err != nil {
//		return err
//	}
//	return ep.Mount(router)
//
// In a tool, [github.com/mcpmount/mcpmount/reqctx.PrincipalFrom] says who is calling.
// The file docs/getting-started.md goes from an empty directory to a first call.
//
// # The packages, by task
//
//   - Serve a go-sdk server: [github.com/mcpmount/mcpmount/handlers/gosdk].
//   - Accept your issuer's tokens, and call other services as the user: [github.com/mcpmount/mcpmount/oauth].
//   - Let users sign in with your app's own login: [github.com/mcpmount/mcpmount/oauth/authserver].
//   - Say who may call what, and write a piece of your own: [github.com/mcpmount/mcpmount/mcpmw].
//   - Make a dangerous call wait for its user: [github.com/mcpmount/mcpmount/mcpmw/approval].
//   - Serve many tenants, and read a request's caller: [github.com/mcpmount/mcpmount/reqctx].
//   - Limit calls, and sell quotas: [github.com/mcpmount/mcpmount/ratelimit].
//   - Cap and expire sessions: [github.com/mcpmount/mcpmount/sessions].
//   - Test with a fake issuer: [github.com/mcpmount/mcpmount/oauth/oauthtest].
//   - Find out why a client cannot connect: [github.com/mcpmount/mcpmount/cmd/mcpdoctor].
package mcpmount
