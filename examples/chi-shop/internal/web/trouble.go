package web

import (
	"fmt"
	"net/http"
	"runtime/debug"

	"github.com/go-chi/chi/v5"
)

// A messagePage says what went wrong, and links to a way on.
type messagePage struct{ Text, LinkText, Link string }

func toCatalog(text string) messagePage { return messagePage{text, "See all products", "/"} }

func (s *Site) notFound(w http.ResponseWriter, r *http.Request) {
	s.render(w, r, http.StatusNotFound, "message", "Not found", toCatalog("There is no such page."))
}

func (s *Site) wrongMethod(routes chi.Routes) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		for _, method := range []string{http.MethodGet, http.MethodPost} {
			if routes.Match(chi.NewRouteContext(), method, r.URL.Path) {
				w.Header().Add("Allow", method)
			}
		}
		s.render(w, r, http.StatusMethodNotAllowed, "message", "Nothing was done", toCatalog("This address cannot be used in that way. Use the shop's own links and buttons."))
	}
}

func (s *Site) foreignForm(w http.ResponseWriter, r *http.Request) {
	s.render(w, r, http.StatusForbidden, "message", "Nothing was done", toCatalog("That form came from another site."))
}

// fail logs err, and shows a page that needs nothing from the database.
func (s *Site) fail(w http.ResponseWriter, r *http.Request, err error) {
	s.log.ErrorContext(r.Context(), "a page failed", "path", r.URL.Path, "cause", err)
	page := frame{Title: "Something went wrong", Page: toCatalog("The shop could not do this now. Try again shortly.")}
	if err := s.write(w, r, http.StatusInternalServerError, "message", page); err != nil {
		http.Error(w, page.Title, http.StatusInternalServerError)
	}
}

func (s *Site) recoverPanics(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		defer func() {
			if p := recover(); p != nil {
				s.fail(w, r, fmt.Errorf("panic: %v\n%s", p, debug.Stack()))
			}
		}()
		next.ServeHTTP(w, r)
	})
}
