package main

import (
	"context"

	"github.com/go-chi/chi/v5"
	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/access"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/web"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/oauth/authserver/sqlstore"
	"github.com/mcpmount/mcpmount/reqctx"
)

// mountIssuer lets the shop's users sign MCP clients in. The signing key and
// the grants live in the shop's database, and last as long as it does.
func (s *shop) mountIssuer(ctx context.Context, router chi.Router, site *web.Site) (*authserver.Server, error) {
	key, err := s.db.Secret(ctx, "signing key", authserver.GenerateKey())
	if err != nil {
		return nil, err
	}
	if s.records, err = sqlstore.Open(ctx, s.db.Writer()); err != nil {
		return nil, err
	}
	var machines []authserver.Machine
	if s.robotSecret != "" {
		machines = []authserver.Machine{{ID: "robot", Secret: s.robotSecret, Roles: []string{"staff"}, Scopes: []string{access.ScopeRead}}}
	}
	issuer, err := authserver.New(authserver.Config{
		Name:     "Hinamogu General Store",
		Issuer:   s.url,
		Resource: s.url + "/mcp",
		Login:    authserver.AppLogin{Subject: site.SignedIn, PageURL: web.LoginURL, SwitchAccountURL: web.LoginURL, User: s.user},
		Scopes: []authserver.Scope{
			{Name: access.ScopeRead, Description: "Read what your role can see in the shop"},
			{Name: access.ScopeWrite, Description: "Add reviews, and make the other changes that your role allows"},
		},
		Machines:        machines,
		RedirectSchemes: []string{"claude", "cursor", "vscode", "vscode-insiders"},
		// With no documents on offer, Claude Code, Codex and Copilot CLI register
		// themselves, and so the shop needs no way out to the internet.
		DisableClientDocuments: !s.clientDocuments,

		AccessTokenTTL:           s.tokenTTL,
		RefreshGrace:             s.refreshGrace,
		InsecureLongRefreshGrace: s.insecureGrace,

		Keys:   [][]byte{key},
		Store:  s.records,
		Logger: s.log,
	})
	if err != nil {
		return nil, err
	}
	site.MountAccount(router, issuer)
	return issuer, issuer.Mount(router)
}

// noteUses lets the page of a user's clients say when each last called.
func noteUses(site *web.Site) mcp.Middleware {
	return func(next mcp.MethodHandler) mcp.MethodHandler {
		return func(ctx context.Context, method string, req mcp.Request) (mcp.Result, error) {
			if who, ok := reqctx.PrincipalFrom(ctx); ok {
				site.NoteUse(who.Subject, who.ClientID)
			}
			return next(ctx, method, req)
		}
	}
}

// user says what a user may give to a client. It is asked again for every token.
func (s *shop) user(_ context.Context, subject string) (authserver.User, error) {
	user, ok := web.FindUser(subject)
	scopes := s.access.Scopes(user.Roles)
	if !ok || len(scopes) == 0 {
		return authserver.User{}, authserver.ErrNoAccess
	}
	return authserver.User{Roles: user.Roles, Scopes: scopes}, nil
}
