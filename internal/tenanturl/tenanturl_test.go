package tenanturl_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/mcpmount/mcpmount/internal/tenanturl"
)

func TestATenantsURL(t *testing.T) {
	for text, want := range map[string][2]string{
		"https://saas.example/t/{tenant}/mcp":        {"https://saas.example/t/acme/mcp", "https://saas.example"},
		"HTTPS://SaaS.example:443/{tenant}/":         {"https://saas.example/acme", "https://saas.example"},
		"https://saas.example/tenant/{tenant}/é":     {"https://saas.example/tenant/acme/%C3%A9", "https://saas.example"},
		"https://{tenant}.SaaS.example/mcp/":         {"https://acme.saas.example/mcp", "https://acme.saas.example"},
		"http://{tenant}.localhost:8080":             {"http://acme.localhost:8080", "http://acme.localhost:8080"},
		"https://{tenant}.saas.example:443/tenant/x": {"https://acme.saas.example/tenant/x", "https://acme.saas.example"},
	} {
		template, err := tenanturl.Parse(" " + text + "\n")
		if err != nil {
			t.Fatalf("%s: %v", text, err)
		}
		if got := template.URL("acme"); got != want[0] || template.Origin(got) != want[1] {
			t.Errorf("%s: got %s at %s", text, got, template.Origin(got))
		}
	}
	for _, text := range []string{
		"", "https://saas.example/mcp", "https://{tenant}/mcp", "https://t-{tenant}.saas.example", "https://saas.{tenant}.example", "https://{tenant}.saas.example/{tenant}",
		"https://saas.example/t{tenant}/mcp", "https://saas.example/{tenant}.json", "https://saas.example/{region}/{tenant}", "https://saas.example/mcp?t=/{tenant}",
		"https://saas.example/{tenant}/../x", "/t/{tenant}/mcp", "https://ann:secret@saas.example/{tenant}", "https://{tenant}.*.example", "https:///{tenant}",
	} {
		if _, err := tenanturl.Parse(text); err == nil || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q: got %v", text, err)
		}
	}
}

// A request that is given to a tenant has that tenant's very name in its URL, and
// the tenant's own URL leads back to it.
func FuzzNameOf(f *testing.F) {
	for _, seed := range []string{
		"https://acme.saas.example/t/acme/mcp", "https://ACME.saas.example.:8/t/%61cme/mcp/", "https://a.b.saas.example/t/a%2Fb/mcp", "https://\u212a.saas.example/t/../mcp",
	} {
		f.Add("https://saas.example/t/{tenant}/mcp", seed)
		f.Add("https://{tenant}.saas.example/mcp", seed)
	}
	f.Fuzz(func(t *testing.T, text, target string) {
		template, err := tenanturl.Parse(text)
		u, urlErr := url.Parse(target)
		if err != nil || urlErr != nil {
			return
		}
		name := template.NameOf(&http.Request{Host: u.Host, URL: u})
		if !template.Valid(name) {
			return
		}
		if template.InHost && !strings.HasPrefix(strings.ToLower(u.Host), name+".") || !template.InHost && !strings.Contains("/"+u.Path+"/", "/"+name+"/") {
			t.Fatalf("%s is given to %q", target, name)
		}
		own, err := url.Parse(template.URL(name))
		if err != nil {
			t.Fatal(err)
		}
		if back, ok := template.NameIn(own); !ok || back != name || !strings.HasPrefix(template.URL(name)+"/", template.Origin(template.URL(name))+"/") {
			t.Fatalf("%s leads to %q", own, back)
		}
	})
}
