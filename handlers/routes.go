package handlers

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/mcpmount/mcpmount/internal/route"
	"github.com/mcpmount/mcpmount/internal/tenanturl"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

// Mount adds the endpoint and its metadata to router, the app's root chi.Router
// or [*http.ServeMux]. Each path works with and without a final slash, with no
// redirect. It is an error for the router to have one of them already. For any
// other router, see [Endpoint.Routes].
//
// Some clients look for the metadata only at the root of the host. Of several
// endpoints, the first to be mounted answers there.
func (e *Endpoint) Mount(router interface{ Handle(string, http.Handler) }) error {
	if e == nil || e.chain == nil {
		return errNotMade
	}
	if err := route.Mount(router, e.path, e); err != nil {
		return fmt.Errorf("handlers: %w", err)
	}
	paths := e.bareMetadataPaths()
	for i, path := range paths {
		err := route.Mount(router, path, e.MetadataHandler())
		if atRoot := i > 0 && i == len(paths)-1; err != nil && (!atRoot || !errors.Is(err, route.ErrTaken)) {
			return fmt.Errorf("handlers: %w", err)
		}
	}
	return nil
}

// A Route is one method and one path, as clients send it, and its handler. The path
// is no pattern, except for {tenant}.
// The authorization server's routes have the same type.
type Route = struct {
	Method string
	Path   string
	// Handler serves the route whatever path the request has by then, so it can be
	// mounted elsewhere behind a proxy that strips a prefix.
	Handler http.Handler
}

// Routes returns what [Endpoint.Mount] would add, for a router such as gin or
// echo. With OAuth, each endpoint has the metadata's route at the root of the
// host: of several endpoints, add only the first one's. A path may have {tenant}
// in it, which both of those routers spell :tenant.
func (e *Endpoint) Routes() []Route {
	wiring.MustBeMade(e != nil && e.chain != nil, "handlers.NewEndpoint")
	routes := route.List(e.path, e)
	for _, path := range e.bareMetadataPaths() {
		routes = append(routes, route.List(path, e.MetadataHandler())...)
	}
	for i, listed := range routes {
		if !tenanturl.Has(listed.Path) {
			routes[i].Handler = atPath(listed.Path, listed.Handler)
		}
	}
	return routes
}

// atPath shows h the path that the client sent, whatever a proxy has made of it.
func atPath(path string, h http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path != path {
			r = r.Clone(r.Context())
			r.URL.Path, r.URL.RawPath = path, ""
		}
		h.ServeHTTP(w, r)
	})
}

// bareMetadataPaths returns each of the metadata's paths in one spelling.
func (e *Endpoint) bareMetadataPaths() []string {
	return slices.CompactFunc(e.MetadataPaths(), func(a, b string) bool {
		return strings.TrimSuffix(a, "/") == strings.TrimSuffix(b, "/")
	})
}

// MetadataPaths is [oauth.Authenticator.MetadataPaths], for an app that routes
// by hand. It returns none for an endpoint without OAuth.
func (e *Endpoint) MetadataPaths() []string {
	if e.auth == nil {
		return nil
	}
	return e.auth.MetadataPaths()
}

// MetadataHandler is [oauth.Authenticator.MetadataHandler]. It answers 404 for
// an endpoint without OAuth, since metadata would start a sign-in.
func (e *Endpoint) MetadataHandler() http.Handler {
	if e.auth == nil {
		return http.NotFoundHandler()
	}
	if e.tenants != nil {
		inTenant := e.tenants.Middleware(e.auth.MetadataHandler())
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Access-Control-Allow-Origin", "*") // so that a web page can read a 404 too
			inTenant.ServeHTTP(w, r)
		})
	}
	return e.auth.MetadataHandler()
}
