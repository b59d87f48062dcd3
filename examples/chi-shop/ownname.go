package main

import (
	"fmt"
	"net/http"
	"net/url"
	"strings"
)

// pointToOwnName answers a client that was given localhost for 127.0.0.1, or the
// reverse. It would otherwise start to sign in, and stop with a puzzling error
// of its own, since tokens are for the endpoint's exact URL.
func (s *shop) pointToOwnName(next http.Handler) http.Handler {
	own, err := url.Parse(s.url)
	if err != nil || s.local != nil || !isLoopback(own.Hostname()) {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		asked := url.URL{Host: r.Host}
		otherName := isLoopback(asked.Hostname()) && !strings.EqualFold(asked.Hostname(), own.Hostname()) && asked.Port() == own.Port()
		wouldSignIn := strings.TrimSuffix(r.URL.Path, "/") == "/mcp" && r.Header.Get("Authorization") == "" && r.Method != http.MethodOptions
		if !otherName || !wouldSignIn {
			next.ServeHTTP(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.WriteHeader(http.StatusBadRequest)
		fmt.Fprintf(w, `{"jsonrpc":"2.0","id":null,"error":{"code":-32600,"message":"Use %s/mcp as this server's URL. A sign-in works only under that name."}}`, s.url)
	})
}
