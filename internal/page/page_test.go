package page_test

import (
	"crypto/sha256"
	"encoding/base64"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/mcpmount/mcpmount/internal/page"
)

func TestPolicyAllowsThePagesStyle(t *testing.T) {
	w := httptest.NewRecorder()
	page.NewTemplates(`{{define "hello"}}{{template "head" "Hello"}}<p>{{.}}{{end}}`).Write(w, http.StatusGone, "hello", "<b>")
	_, rest, _ := strings.Cut(w.Body.String(), "<style>")
	style, body, _ := strings.Cut(rest, "</style>")
	sum := sha256.Sum256([]byte(style))
	if policy := w.Header().Get("Content-Security-Policy"); style == "" || !strings.Contains(policy, "'sha256-"+base64.StdEncoding.EncodeToString(sum[:])+"'") {
		t.Errorf("the policy %q does not allow the style %q", policy, style)
	}
	if w.Code != http.StatusGone || body != "<p>&lt;b&gt;" {
		t.Errorf("got %d and %q", w.Code, body)
	}
}

func TestAppsOwnPageIsProtected(t *testing.T) {
	w := httptest.NewRecorder()
	w.Header().Set("Access-Control-Allow-Origin", "*")
	w.Header().Set("Content-Security-Policy", "img-src 'self'")
	page.Protect(w.Header())
	buffer := page.NewBuffer(w)
	_, _ = io.WriteString(buffer, "ours")
	buffer.WriteHeader(http.StatusTeapot) // too late, as in net/http
	if w.Body.Len() > 0 {
		t.Fatal("the page was written before Send")
	}
	buffer.Send(w)
	if w.Code != http.StatusOK || w.Body.String() != "ours" {
		t.Errorf("got %d and %q", w.Code, w.Body)
	}
	for name, want := range map[string][]string{
		"Access-Control-Allow-Origin": nil,
		"Content-Security-Policy":     {"img-src 'self'", "frame-ancestors 'none'"},
		"X-Frame-Options":             {"DENY"},
		"Referrer-Policy":             {"same-origin"},
		"Cache-Control":               {"no-store"},
	} {
		if got := w.Header().Values(name); !slices.Equal(got, want) {
			t.Errorf("%s is %q, want %q", name, got, want)
		}
	}
}
