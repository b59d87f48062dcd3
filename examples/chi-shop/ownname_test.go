package main_test

import (
	"net/http"
	"strings"
	"testing"

	"github.com/mcpmount/mcpmount/internal/testkit"
)

func TestLocalhostIsToldTheShopsOwnName(t *testing.T) {
	t.Parallel()
	atLocalhost := func(s server) server { return server{s.Process, strings.Replace(s.url, "127.0.0.1", "localhost", 1)} }
	s := serve(t)
	holds(t, atLocalhost(s).post(t, testkit.Initialize).Want(t, http.StatusBadRequest).Body, "Use "+s.url+"/mcp")

	// Whatever needs no sign-in works under either name.
	atLocalhost(s).send(t, http.MethodGet, "/", "").Want(t, http.StatusOK)
	atLocalhost(s).post(t, testkit.Initialize, "Authorization", "Bearer "+s.signIn(t, "clerk").Token.AccessToken).Want(t, http.StatusOK)
	atLocalhost(serve(t, "-auth", "none")).post(t, testkit.Initialize).Want(t, http.StatusOK)
}
