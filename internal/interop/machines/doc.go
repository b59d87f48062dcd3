// Package machines tests the authorization server's grants that need no
// browser, with the clients of go-sdk and of the TypeScript SDK.
package machines
