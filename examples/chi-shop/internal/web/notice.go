package web

import (
	"net/http"
	"net/url"
	"time"
)

// noticeCookie carries a sentence from a form's handler to the page that it redirects to.
const noticeCookie = "shop_notice"

func (s *Site) leaveNotice(w http.ResponseWriter, text string) {
	s.setCookie(w, noticeCookie, url.QueryEscape(text), time.Minute)
}

// takeNotice returns the sentence that was left for this page, or "". It is shown only once.
func (s *Site) takeNotice(w http.ResponseWriter, r *http.Request) string {
	cookie, err := r.Cookie(noticeCookie)
	if err != nil {
		return ""
	}
	s.setCookie(w, noticeCookie, "", -time.Second)
	text, _ := url.QueryUnescape(cookie.Value) // one that is garbled is no notice
	return text
}
