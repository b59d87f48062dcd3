// Package approval makes chosen tool calls wait for their user.
//
// Such a call does not run. Its answer holds a link to a page of the app, where
// the user, signed in with the app's own login, sees the client, the tool and the
// arguments, and allows or denies the call. When the client repeats an allowed
// call, it runs once. Nothing that a client or a model sends can give the answer.
//
// It works in front of any MCP handler, in both eras, with any client. It cannot
// stop an agent that drives the user's own signed-in browser.
package approval
