package main

import (
	"context"
	"net/http"

	"github.com/go-chi/chi/v5"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/backoffice"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/web"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/reqctx"
)

// mountApproval makes a deletion or a cancellation wait until its user has allowed it
// on a page of the shop. issuer is nil on stdio, where nobody can be asked.
func (s *shop) mountApproval(router chi.Router, site *web.Site, issuer *authserver.Server) (*approval.Gate, error) {
	gate, err := approval.New(approval.Config{
		Tools: approval.Rules{
			backoffice.Delete:  {},
			"cancel_order":     {},
			backoffice.Execute: {If: cancelsOrder},
			backoffice.Update:  {If: cancelsOrder},
		},
		URL: s.url + "/approve",
		User: func(r *http.Request, _ string) (approval.User, error) {
			name, err := site.SignedIn(r)
			return approval.User{Issuer: s.url, Subject: name}, err
		},
		LoginURL: web.LoginURL,
		ClientName: func(ctx context.Context, who reqctx.Principal) string {
			grants, _ := issuer.Grants(ctx, who.Subject) // without a name, the page still shows the client's id
			for _, grant := range grants {
				if grant.ClientID == who.ClientID {
					return grant.ClientName
				}
			}
			return ""
		},
		Store:  s.records,
		Logger: s.log,
	})
	if err != nil {
		return nil, err
	}
	return gate, gate.Mount(router)
}

// cancelsOrder finds the general tools' ways to cancel: by the operation, or by the status.
func cancelsOrder(_ context.Context, _ reqctx.Principal, call reqctx.Call) (bool, error) {
	var args struct {
		Operation string `json:"operation"`
		Values    struct {
			Status string `json:"status"`
		} `json:"values"`
	}
	err := call.DecodeArguments(&args)
	return args.Operation == "cancel_order" || args.Values.Status == "cancelled", err
}
