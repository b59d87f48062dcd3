// Package approvalkit plays the user of an approval page, in tests of any module.
package approvalkit

import (
	"html"
	"net/http"
	"net/url"
	"regexp"
	"testing"

	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/internal/testkit/authkit"
	"github.com/mcpmount/mcpmount/mcpmw/approval"
)

// Config returns the configuration of a page at base + "/approve" that guards the
// named tools. The app's session is the cookie "user", and its users are those of
// [testkit.HeaderLogin].
func Config(base string, tools ...string) approval.Config {
	rules := approval.Rules{}
	for _, tool := range tools {
		rules[tool] = approval.Rule{}
	}
	return approval.Config{
		URL: base + "/approve", Tools: rules, Logger: testkit.Quiet,
		User: func(r *http.Request, _ string) (approval.User, error) {
			if cookie, err := r.Cookie("user"); err == nil {
				return approval.User{Issuer: "test", Subject: cookie.Value}, nil
			}
			return approval.User{}, nil
		},
		LoginURL: func(returnTo string) string { return "/login?next=" + url.QueryEscape(returnTo) },
	}
}

var (
	linkPattern   = regexp.MustCompile(`https?://[\w.:-]+/approve\?[\w=&-]+`)
	ticketPattern = regexp.MustCompile(`name="ticket" value="([^"]+)"`)
)

// Link returns the link in an answer's text. If there is none it stops the test.
func Link(t testing.TB, text string) string {
	t.Helper()
	link := linkPattern.FindString(text)
	if link == "" {
		t.Fatalf("there is no link in %.500q", text)
	}
	return link
}

// Ticket returns the ticket of a page's form, or "".
func Ticket(page string) string {
	if found := ticketPattern.FindStringSubmatch(page); found != nil {
		return html.UnescapeString(found[1])
	}
	return ""
}

// Submit posts the form, with further names and values of headers.
func Submit(browser *authkit.Agent, link, ticket, decision string, header ...string) *authkit.Reply {
	browser.T.Helper()
	form := url.Values{"ticket": {ticket}, "decision": {decision}}
	return browser.Do(http.MethodPost, link, form.Encode(), append(header, "Content-Type", "application/x-www-form-urlencoded")...)
}

// Answer opens the link and sends the decision. If that is not taken it stops the test.
func Answer(browser *authkit.Agent, link, decision string) {
	browser.T.Helper()
	page := browser.Do(http.MethodGet, link, "")
	if reply := Submit(browser, link, Ticket(page.Body), decision); reply.Status != http.StatusSeeOther {
		browser.T.Fatalf("answering at %s: status %d\n%s", link, reply.Status, reply.Body)
	}
}
