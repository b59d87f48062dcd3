// Package tenanturl handles an endpoint's URL that has {tenant} in it: it finds
// the tenant that a request or a resource names, and makes a tenant's own URL.
package tenanturl

import (
	"errors"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/route"
)

// Placeholder stands for a tenant's name.
const Placeholder = route.Tenant

// MetadataPrefix goes before an endpoint's path in that of its metadata (RFC 9728 section 3).
const MetadataPrefix = "/.well-known/oauth-protected-resource"

// A Template is a URL whose [Placeholder] is the first label of its host, or one
// segment of its path.
type Template struct {
	// Sample is an ordinary URL with the template's scheme, domain and length of
	// path. The rules for an endpoint's URL are checked against it.
	Sample string
	// InHost says that the placeholder is in the host.
	InHost bool
	// Path is the decoded path as it was written, with the placeholder if it is there.
	Path string

	before, after string // the canonical URL around the name
	origin        string // the Sample's
	domain        string // the host after the name, with its dot and no port
}

// Has reports whether text has the placeholder.
func Has(text string) bool { return strings.Contains(text, Placeholder) }

var errPlace = errors.New("it must have " + Placeholder + " once, as a whole segment of its path or the first label of its host, " +
	"as in https://saas.example/t/{tenant}/mcp or https://{tenant}.saas.example/mcp")

// Parse checks text. An error does not quote it, since it may hold a password.
func Parse(text string) (*Template, error) {
	before, after, found := strings.Cut(strings.TrimSpace(text), Placeholder)
	t := &Template{InHost: strings.HasSuffix(before, "://"), Sample: before + "tenant" + after}
	if t.InHost {
		t.Sample = before + strings.TrimPrefix(after, ".")
	}
	switch {
	case !found, address.HasPlaceholder(t.Sample), t.InHost && !strings.HasPrefix(after, "."),
		!t.InHost && (!strings.HasSuffix(before, "/") || after != "" && after[0] != '/'):
		return nil, errPlace
	}
	u, err := url.Parse(t.Sample)
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" || u.User != nil || strings.ContainsAny(text, "?#") {
		return nil, errors.New("it is not an http or https URL with only a host and a path")
	}
	if err := route.Check(u.Path); err != nil {
		return nil, err
	}
	t.origin = address.Origin(u)
	if t.InHost {
		t.Path, t.domain, t.before = u.Path, "."+strings.ToLower(u.Hostname()), u.Scheme+"://"
		t.after = "." + strings.TrimPrefix(address.Canonical(u), t.before)
		return t, nil
	}
	start, _ := url.Parse(before) // the start of a URL that was parsed
	t.Path = start.Path + Placeholder + u.Path[len(start.Path)+len("tenant"):]
	t.before = address.Canonical(start) + "/"
	t.after = strings.TrimPrefix(address.Canonical(u), t.before+"tenant")
	return t, nil
}

// URL returns a tenant's URL, in the form that [address.Canonical] gives.
func (t *Template) URL(name string) string { return t.before + name + t.after }

// Origin returns the origin of a tenant's URL, which it is given.
func (t *Template) Origin(tenantURL string) string {
	if t.InHost {
		return tenantURL[:len(tenantURL)-len(t.after)+len(t.origin)-len(t.before)+len(".")]
	}
	return t.origin
}

// IsURL reports whether text is what [Template.URL] returns for name.
func (t *Template) IsURL(text, name string) bool {
	rest, ok := strings.CutPrefix(text, t.before)
	return ok && strings.HasPrefix(rest, name) && rest[len(name):] == t.after
}

// NameIn returns the valid name of the tenant whose URL u is, in any spelling. If
// each tenant has a host, its bare origin will do, since some clients send that.
func (t *Template) NameIn(u *url.URL) (string, bool) {
	rest, ok := strings.CutPrefix(address.Canonical(u), t.before)
	name, whole := strings.CutSuffix(rest, t.after)
	if !whole && t.InHost {
		name, whole = strings.CutSuffix(rest, "."+t.origin[len(t.before):])
	}
	return name, ok && whole && t.Valid(name)
}

// NameOf returns what stands in the placeholder's place in a request for an
// endpoint or its metadata, or "". It need not be a valid name. A proxy or a router
// may have removed the start of the path, and may not have changed the Host.
func (t *Template) NameOf(r *http.Request) string {
	if t.InHost {
		host, _, _ := strings.Cut(r.Host, ":")
		if name, ok := strings.CutSuffix(strings.TrimSuffix(lowerASCII(host), "."), t.domain); ok {
			return name
		}
		return ""
	}
	// An escaped slash does not end a segment, so such a path names no tenant.
	if strings.Count(r.URL.Path, "/") != strings.Count(r.URL.EscapedPath(), "/") {
		return ""
	}
	start, end, _ := strings.Cut(strings.TrimSuffix(t.Path, "/"), Placeholder)
	path, ok := strings.CutSuffix(strings.TrimSuffix(strings.TrimPrefix(r.URL.Path, MetadataPrefix), "/"), end)
	at := strings.LastIndexByte(path, '/') + 1
	if !ok || !strings.HasSuffix(start, path[:at]) {
		return ""
	}
	return path[at:]
}

func lowerASCII(s string) string {
	return strings.Map(func(r rune) rune {
		if 'A' <= r && r <= 'Z' {
			return r + 'a' - 'A'
		}
		return r
	}, s)
}

// MaxName is the longest name, which is the longest label of a host.
const MaxName = 63

// Valid reports whether name can be a tenant's. A name has one spelling, so that a
// database which ignores letter case cannot make two tenants of one.
func (t *Template) Valid(name string) bool {
	for i, c := range name {
		if (c < 'a' || c > 'z') && (c < '0' || c > '9') && (i == 0 || c != '-' && c != '_' && (c != '.' || t.InHost)) {
			return false
		}
	}
	return name != "" && len(name) <= MaxName
}

// Among is [address.Among] for a list that may have templates.
func Among(resource string, listed []string) bool {
	asked, err := url.Parse(resource)
	return address.Among(resource, listed) || err == nil && slices.ContainsFunc(listed, func(text string) bool {
		t, err := Parse(text)
		if err != nil {
			return false
		}
		_, ok := t.NameIn(asked)
		return ok
	})
}
