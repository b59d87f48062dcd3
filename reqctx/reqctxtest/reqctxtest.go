// Package reqctxtest gives a unit test the context that a tool, a rule or a
// piece would get from an endpoint, with no HTTP and no token.
//
// It is for tests. In a server, only authentication should say who is calling.
package reqctxtest

import (
	"context"
	"maps"
	"path/filepath"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/reqctx"
)

// WithPrincipal returns a context in which [reqctx.PrincipalFrom] reports p. A
// request that is made with it starts as p's, until a piece authenticates it.
// It panics if p has neither a Subject nor a ClientID.
func WithPrincipal(ctx context.Context, p reqctx.Principal) context.Context {
	caller, err := exchange.NewCaller(exchange.Principal(p))
	if err != nil {
		panic("reqctxtest: " + err.Error())
	}
	x := exchange.Derive(ctx)
	workspace := x.Workspace()
	x.SetTenant(x.Tenant())           // so that it stays
	x.SetCaller("reqctxtest", caller) // it refuses only after a piece has acted
	x.SetWorkspace(workspace)
	return x
}

// WithTenant returns a context in which [reqctx.TenantFrom] reports t.
func WithTenant(ctx context.Context, t reqctx.Tenant) context.Context {
	t.Values = maps.Clone(t.Values)
	x := exchange.Derive(ctx)
	workspace := x.Workspace()
	x.SetTenant(&exchange.Tenant{TenantInfo: exchange.TenantInfo(t)})
	x.SetWorkspace(workspace)
	return x
}

// WithWorkspace returns a context in which [reqctx.WorkspaceFrom] reports ws. As
// in an endpoint, a Root is made absolute and free of symbolic links, so that
// "testdata" and t.TempDir() both work. It panics if the Root does not exist.
func WithWorkspace(ctx context.Context, ws reqctx.Workspace) context.Context {
	if ws.Root != "" {
		root, err := filepath.Abs(ws.Root)
		if err == nil {
			ws.Root, err = filepath.EvalSymlinks(root)
		}
		if err != nil {
			panic("reqctxtest: the workspace's root: " + err.Error())
		}
	}
	ws.Values = maps.Clone(ws.Values)
	x := exchange.Derive(ctx)
	x.SetWorkspace((*exchange.Workspace)(&ws))
	return x
}
