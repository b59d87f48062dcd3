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
	cancels := says("This cancels a customer's order.")
	gate, err := approval.New(approval.Config{
		Tools: approval.Rules{
			backoffice.Delete:  {Describe: says("This deletes a record from the shop for good.")},
			"cancel_order":     {Describe: cancels},
			backoffice.Execute: {If: cancelsOrder, Describe: cancels},
			backoffice.Update:  {If: cancelsOrder, Describe: cancels},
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

// says gives a call a fixed sentence. The page shows its arguments below that.
func says(sentence string) func(context.Context, reqctx.Principal, reqctx.Call) (string, error) {
	return func(context.Context, reqctx.Principal, reqctx.Call) (string, error) { return sentence, nil }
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
