// Package web serves the shop's HTML pages: the catalog, the login, and the list
// of a user's connected MCP clients.
package web

import (
	"bytes"
	"embed"
	"html/template"
	"log/slog"
	"net/http"
	"strings"

	"github.com/go-chi/chi/v5"
	"github.com/go-chi/chi/v5/middleware"
	"golang.org/x/text/language"
	"golang.org/x/text/message"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/store"
	"github.com/mcpmount/mcpmount/oauth/authserver"
)

//go:embed pages
var files embed.FS

// A Site serves the shop's pages.
type Site struct {
	db    *store.DB
	log   *slog.Logger
	pages *template.Template
	// password is every demo user's.
	password string
	secure   bool

	// issuer is nil if the site has no login.
	issuer *authserver.Server
	uses   uses
}

// New returns the site at baseURL. With an empty password it has no login.
func New(db *store.DB, baseURL, password string, log *slog.Logger) *Site {
	number := func(n int64) string { return message.NewPrinter(language.Japanese).Sprint(n) }
	stars := func(n int64) string { return strings.Repeat("★", int(n)) + strings.Repeat("☆", 5-int(n)) }
	return &Site{
		db: db, log: log, password: password, secure: strings.HasPrefix(baseURL, "https:"),
		pages: template.Must(template.New("").Funcs(template.FuncMap{"number": number, "stars": stars}).ParseFS(files, "pages/*.html")),
	}
}

// Mount adds the public pages to router.
func (s *Site) Mount(router chi.Router) {
	pages := s.forBrowsers(router)
	pages.Get("/", s.catalog)
	pages.Get("/products/{id}", s.product)
	pages.Get("/shop.css", func(w http.ResponseWriter, r *http.Request) { http.ServeFileFS(w, r, files, "pages/shop.css") })
	pages.NotFound(s.notFound)
	pages.MethodNotAllowed(s.wrongMethod(router))
}

// forBrowsers adds the middleware that pages want and an MCP endpoint does not.
func (s *Site) forBrowsers(router chi.Router) chi.Router {
	sameOrigin := http.NewCrossOriginProtection()
	sameOrigin.SetDenyHandler(http.HandlerFunc(s.foreignForm))
	return router.With(
		middleware.SetHeader("Content-Security-Policy", "default-src 'none'; style-src 'self'; img-src data:; base-uri 'none'; frame-ancestors 'none'"),
		middleware.SetHeader("X-Content-Type-Options", "nosniff"),
		middleware.RequestSize(64<<10),
		middleware.Compress(5),
		s.recoverPanics,
		sameOrigin.Handler,
	)
}

// A frame is what surrounds every page.
type frame struct {
	Title string
	User  string
	// SignInURL is empty if there is no login. AfterSignOut is empty for the catalog.
	SignInURL, AfterSignOut string
	Page                    any
}

func (s *Site) render(w http.ResponseWriter, r *http.Request, status int, name, title string, page any) {
	f := frame{Title: title, Page: page}
	// The header must not lose the page that the user is on their way to.
	switch login, atLogin := page.(loginPage); {
	case atLogin:
		f.SignInURL, f.AfterSignOut = LoginURL(login.Next), LoginURL(login.Next)
	case s.password != "" && name != "message" && name != "logout":
		f.SignInURL = LoginURL(r.URL.RequestURI())
	case s.password != "":
		f.SignInURL = loginPath
	}
	var err error
	if f.User, err = s.SignedIn(r); err == nil {
		err = s.write(w, r, status, name, f)
	}
	if err != nil {
		s.fail(w, r, err)
	}
}

// write sends a whole page, or nothing.
func (s *Site) write(w http.ResponseWriter, r *http.Request, status int, name string, f frame) error {
	var html bytes.Buffer
	if err := s.pages.ExecuteTemplate(&html, name+".html", f); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Cache-Control", "no-store")
	if r.Method == http.MethodPost { // a browser does not post again for Back, so it needs a copy
		w.Header().Set("Cache-Control", "private, max-age=0")
	}
	w.WriteHeader(status)
	_, _ = html.WriteTo(w)
	return nil
}
