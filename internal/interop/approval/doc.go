// Package approval tests package approval with Chromium, mcp-go and the TypeScript clients.
package approval
