package doctor_test

import (
	"context"
	"net/http"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"unicode"

	"github.com/mcpmount/mcpmount/internal/doctor"
	"github.com/mcpmount/mcpmount/internal/testkit"
)

// FuzzAnswer has a healthy site give any answer to one kind of request. The site is
// in memory and has every address, so nothing that an answer names is really dialled.
func FuzzAnswer(f *testing.F) {
	const (
		host       = "127.0.0.1:8080"
		base       = "http://" + host
		jsonType   = "application/json"
		streamType = "text/event-stream"
	)
	hasPath := func(prefix string) func(*http.Request) bool {
		return func(r *http.Request) bool { return strings.HasPrefix(r.URL.Path, prefix) }
	}
	kinds := []struct {
		matches     func(*http.Request) bool
		status      uint16
		name, value string
		body        string
	}{
		{hasPath("/mcp"), 401, "WWW-Authenticate", `Bearer resource_metadata="` + base + resourcePath + `/mcp", scope="read"`, ""},
		{hasPath("/mcp"), 307, "Location", "http://other.example/mcp/", "\x1b[2J"},
		{hasPath(resourcePath), 200, "Content-Type", jsonType, `{"resource":"` + base + `/mcp","authorization_servers":["` + base + `/auth"],"scopes_supported":["read"]}`},
		{hasPath(issuerPath), 200, "Content-Type", jsonType, `{"issuer":"` + base + `/auth","authorization_endpoint":"` + base + `/auth/authorize",` +
			`"token_endpoint":"` + base + `/auth/token","registration_endpoint":"` + base + `/auth/register","code_challenge_methods_supported":["S256"],` +
			`"token_endpoint_auth_methods_supported":["none"],"client_id_metadata_document_supported":true,"authorization_response_iss_parameter_supported":true}`},
		{hasPath("/auth/token"), 400, "Content-Type", jsonType, `{"error":"invalid_grant","error_description":"\u001b[2J"}`},
		{hasPath("/auth/register"), 201, "Content-Type", jsonType, `{"client_id":"a","redirect_uris":["http://127.0.0.1/callback"]}`},
		{hasPath("/auth/authorize"), 302, "Location", "http://127.0.0.1/callback?error=access_denied&iss=" + base, ""},
		{bodyHas(`"server/discover"`), 400, "Content-Type", jsonType, `{"jsonrpc":"2.0","id":1,"error":{"code":-32022,"message":"\u202eNo.","data":{"supported":["2025-11-25"]}}}`},
		{bodyHas(`"initialize"`), 200, "Content-Type", streamType, "data: " + `{"jsonrpc":"2.0","id":1,"result":{"protocolVersion":"2025-11-25","capabilities":{"tools":{}}}}` + "\n\n"},
		{bodyHas(`"tools/list"`), 200, "Content-Type", jsonType, `{"jsonrpc":"2.0","id":1,"result":{"tools":[{"name":"a","inputSchema":{}}],"nextCursor":"b"}}`},
	}
	for i, k := range kinds {
		f.Add(uint8(i), k.status, k.name, k.value, k.body)
	}
	f.Fuzz(func(t *testing.T, kind uint8, status uint16, name, value, body string) {
		if int(kind) >= len(kinds) || status < 200 || status > 599 {
			return
		}
		synctest.Test(t, func(t *testing.T) {
			s := newSite(t, base, nil)
			faulty := testkit.Chain(s, when(kinds[kind].matches, answer(int(status), body, name, value)))
			client := testkit.InMemory(t, &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.Host != host && strings.Contains(r.Header.Get("Authorization"), s.opts.Token) {
					t.Errorf("the token went to %s", r.Host)
				}
				faulty.ServeHTTP(w, r)
			})}, false)
			transport, _ := client.Transport.(*http.Transport)
			s.opts = s.opts.WithNetwork(lookUpAnyHost, transport.DialContext, nil)
			wantPrintable(t, s.examine(t))
		})
	})
}

func lookUpAnyHost(_ context.Context, _, host string) ([]netip.Addr, error) {
	if addr, err := netip.ParseAddr(host); err == nil {
		return []netip.Addr{addr}, nil
	}
	return []netip.Addr{netip.MustParseAddr("203.0.113.7")}, nil
}

func wantPrintable(t *testing.T, report doctor.Report) {
	t.Helper()
	texts := []string{report.URL}
	for _, step := range report.Steps {
		texts = append(texts, step.Summary)
	}
	for _, f := range findings(report) {
		texts = append(texts, f.Problem, f.Sent, f.Got)
	}
	for _, v := range report.Verdicts {
		texts = append(texts, v.Why)
	}
	for _, text := range texts {
		if strings.ContainsFunc(text, func(r rune) bool { return !unicode.IsPrint(r) }) {
			t.Errorf("the report has %q", text)
		}
	}
}
