// Package route mounts exact paths on chi and on [http.ServeMux], whose
// patterns differ, without importing chi.
package route

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"reflect"
	"strings"
)

// A Router is a chi.Router or an [*http.ServeMux].
type Router interface {
	Handle(pattern string, h http.Handler)
}

// ErrTaken is the error for a path that the router already serves.
var ErrTaken = errors.New("the router already has this route")

// Tenant stands for a tenant's name in a URL. Both routers read it as a wildcard.
const Tenant = "{tenant}"

// The methods of an endpoint. A ServeMux pattern with no method would conflict
// with an app's "GET /".
var methods = []string{http.MethodGet, http.MethodPost, http.MethodDelete, http.MethodOptions}

// Check reports why a URL's decoded path cannot be mounted.
func Check(path string) error {
	if strings.ContainsAny(path, "{}* \t") {
		return errors.New("its path holds a space, {, } or *, which routers read as part of a pattern")
	}
	for _, segment := range strings.Split(strings.TrimSuffix(path, "/"), "/")[1:] {
		if segment == "" || segment == "." || segment == ".." {
			return errors.New("its path has an empty or a dot segment, which clients and routers remove")
		}
	}
	return nil
}

// A Route is the type that the public packages export under this name.
type Route = struct {
	Method  string
	Path    string
	Handler http.Handler
}

// List returns the routes that [Mount] would add, for any other router.
func List(path string, h http.Handler) (routes []Route) {
	bare := strings.TrimSuffix(path, "/")
	for _, method := range methods {
		if bare != "" {
			routes = append(routes, Route{method, bare, h})
		}
		routes = append(routes, Route{method, bare + "/", h})
	}
	return routes
}

// Mount serves h at a URL's decoded path, with and without a final slash.
// Clients add and drop that slash, and a redirect behind a TLS proxy loses them.
func Mount(router Router, path string, h http.Handler) (err error) {
	if err := Check(strings.Replace(path, Tenant, "tenant", 1)); err != nil {
		return fmt.Errorf("mounting %s: %w", path, err)
	}
	defer func() { // both routers report a conflict this way
		if conflict := recover(); conflict != nil {
			err = fmt.Errorf("mounting %s: %w: %v", path, ErrTaken, conflict)
		}
	}()
	bare := strings.TrimSuffix(path, "/")

	if _, isMux := router.(interface {
		Handler(*http.Request) (http.Handler, string)
	}); isMux {
		escaped := strings.Replace((&url.URL{Path: bare}).EscapedPath(), url.PathEscape(Tenant), Tenant, 1)
		for _, method := range methods {
			if bare != "" {
				router.Handle(method+" "+escaped, h)
			}
			router.Handle(method+" "+escaped+"/{$}", h)
		}
		return nil
	}

	if chiHas(router, bare) || chiHas(router, bare+"/") {
		return fmt.Errorf("mounting %s: %w", path, ErrTaken)
	}
	if bare != "" {
		router.Handle(bare, h)
	}
	router.Handle(bare+"/", h)
	return nil
}

// chiHas reports whether router's Routes method lists pattern. chi replaces a
// route silently, and names its own types in every way to ask about one.
func chiHas(router Router, pattern string) bool {
	list := reflect.ValueOf(router).MethodByName("Routes")
	if !list.IsValid() || list.Type().NumIn() != 0 || list.Type().NumOut() != 1 || list.Type().Out(0).Kind() != reflect.Slice {
		return false
	}
	for _, route := range list.Call(nil)[0].Seq2() {
		if route.Kind() == reflect.Struct && route.FieldByName("Pattern").String() == pattern {
			return true
		}
	}
	return false
}
