// Package page holds what the built-in HTML pages share: their look, the headers
// that protect them, and a buffer for a page that the app writes itself.
package page

import (
	"crypto/sha256"
	_ "embed" // for head.html and page.css
	"encoding/base64"
	"html/template"
	"net/http"
	"sync"
)

var (
	//go:embed head.html
	head string
	//go:embed page.css
	style string
)

// Protect sets the headers that every answer to a user's browser needs, whoever
// writes it: no other site may frame it, read it or learn its URL, and no cache
// may keep it. It adds to a Content-Security-Policy that the app has set.
func Protect(h http.Header) {
	h.Del("Access-Control-Allow-Origin") // an app's own CORS must not let other sites read a form
	h.Set("X-Frame-Options", "DENY")
	h.Add("Content-Security-Policy", "frame-ancestors 'none'")
	h.Set("Referrer-Policy", "same-origin")
	h.Set("Cache-Control", "no-store")
	h.Set("X-Content-Type-Options", "nosniff")
}

// KeepInHistory lets the browser keep a page that answers a POST, for its Back
// button alone. After [Protect] it has no copy, and shows an error of its own
// instead. Such a page must hold nothing secret.
func KeepInHistory(h http.Header) { h.Set("Cache-Control", "private, max-age=0") }

// Templates are one package's built-in pages. They are safe for concurrent use.
type Templates struct {
	parsed func() *template.Template
}

// NewTemplates returns the pages that text defines. Each starts with
// {{template "head" "Its title"}}. The text is parsed when the first page is
// written, so a program that shows none does not pay for it.
func NewTemplates(text string) Templates {
	return Templates{sync.OnceValue(func() *template.Template {
		funcs := template.FuncMap{"style": func() template.CSS { return template.CSS(style) }}
		return template.Must(template.New("").Funcs(funcs).Parse(head + text))
	})}
}

// Write answers with the page of this name, which may load and run nothing but
// the shared style sheet. The policy has no form-action, since browsers apply
// that to every redirect after the form as well.
func (t Templates) Write(w http.ResponseWriter, status int, name string, data any) {
	sum := sha256.Sum256([]byte(style))
	w.Header().Set("Content-Security-Policy",
		"default-src 'none'; style-src 'sha256-"+base64.StdEncoding.EncodeToString(sum[:])+"'; base-uri 'none'; frame-ancestors 'none'")
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.WriteHeader(status)
	_ = t.parsed().ExecuteTemplate(w, name, data)
}
