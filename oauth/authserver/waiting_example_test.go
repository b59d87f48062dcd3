package authserver_test

import (
	"context"
	"fmt"
	"html"
	"log"
	"net/http"
	"net/http/httptest"
	"net/url"
	"os"

	"github.com/mcpmount/mcpmount/oauth/authserver"
)

func ExampleServer_WaitingClient() {
	loginURL := func(returnTo string) string { return "/login?next=" + url.QueryEscape(returnTo) }
	issuer, err := authserver.New(authserver.Config{
		Issuer: "https://shop.example", Resource: "https://shop.example/mcp",
		Clients: []authserver.Client{{ID: "notes", Name: "Notes", RedirectURIs: []string{"https://notes.example/callback"}}},
		Login: authserver.AppLogin{
			Subject: func(*http.Request) (string, error) { return "", nil },
			PageURL: loginURL, SwitchAccountURL: loginURL,
			User: func(context.Context, string) (authserver.User, error) { return authserver.User{}, nil },
		},
	})
	if err != nil {
		log.Fatal(err)
	}

	// This is in the handler of the app's login page.
	w, r := os.Stdout, httptest.NewRequest(http.MethodGet, loginURL("/oauth/authorize?client_id=notes"), nil)
	if client, ok := issuer.WaitingClient(r, r.FormValue("next")); ok {
		fmt.Fprintf(w, "<p>Sign in to connect %s at %s.", html.EscapeString(client.Name), html.EscapeString(client.Destination))
	}
	// Output: <p>Sign in to connect Notes at notes.example.
}
