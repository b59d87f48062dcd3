package oauth

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/tenanturl"
)

const wellKnown = tenanturl.MetadataPrefix

// A resourceForm is the resource's URL either with or without its final slash. A
// client refuses metadata that does not name the very URL that it called
// (RFC 9728 section 3.3), so each has its own document and challenge.
type resourceForm struct {
	path      string
	document  []byte // nil if there is no issuer to advertise
	challenge exchange.Challenge
}

// metadata is all that an endpoint tells clients about signing in.
type metadata struct{ configured, otherSlash resourceForm }

// newMetadata builds the metadata of resource, which is nil if cfg has none.
func newMetadata(f *faults.List, cfg *Config, resource *url.URL) *metadata {
	challenge := newChallenge(f, cfg)
	return describe(resource, cfg.Name, advertisedIssuers(f, cfg), challenge)
}

func newChallenge(f *faults.List, cfg *Config) exchange.Challenge {
	challenge := exchange.Challenge{
		Required:  checkScopes(f, "RequiredScopes", cfg.RequiredScopes),
		Starter:   checkScopes(f, "AdvertisedScopes", cfg.AdvertisedScopes),
		Optional:  cfg.AllowAnonymous,
		Advertise: advertisedName(cfg.ScopePrefix),
	}
	if cfg.ScopePrefix != "" {
		checkScopes(f, "ScopePrefix", []string{cfg.ScopePrefix})
	}
	return challenge
}

// describe returns the metadata of a resource, which may be nil, whose clients sign in at issuers.
func describe(resource *url.URL, name string, issuers []string, challenge exchange.Challenge) *metadata {
	document := oauthex.ProtectedResourceMetadata{AuthorizationServers: issuers, BearerMethodsSupported: []string{"header"}, ResourceName: name}
	if resource == nil || len(issuers) == 0 {
		return &metadata{resourceForm{challenge: challenge}, resourceForm{challenge: challenge}}
	}
	for _, scope := range slices.Concat(challenge.Starter, challenge.Required) {
		if name := challenge.Advertise(scope); scope != "offline_access" && !slices.Contains(document.ScopesSupported, name) {
			document.ScopesSupported = append(document.ScopesSupported, name)
		}
	}
	form := func(slash string) resourceForm {
		document.Resource = address.Canonical(resource) + slash
		challenge.MetadataURL = address.Origin(resource) + wellKnown + strings.TrimSuffix(resource.EscapedPath(), "/") + slash
		text, _ := json.Marshal(document) // strings always encode
		return resourceForm{strings.TrimSuffix(resource.Path, "/") + slash, text, challenge}
	}
	if strings.HasSuffix(resource.Path, "/") {
		return &metadata{form("/"), form("")}
	}
	return &metadata{form(""), form("/")}
}

func advertisedIssuers(f *faults.List, cfg *Config) []string {
	for i, issuer := range cfg.AdvertisedIssuers {
		if _, err := parseIdentifier(issuer, cfg.InsecureHTTP); err != nil {
			f.Add(fmt.Sprintf("AdvertisedIssuers[%d]", i), "%w", err)
		}
	}
	if len(cfg.AdvertisedIssuers) == 0 && cfg.Issuer != "" {
		return []string{cfg.Issuer}
	}
	return slices.Clone(cfg.AdvertisedIssuers)
}

// challengeFor returns the challenge for the URL that r called.
func (m *metadata) challengeFor(r *http.Request) *exchange.Challenge {
	// A request for an origin has the path "/", however it was spelled.
	if r.URL.Path == m.otherSlash.path && len(m.otherSlash.path) > 1 {
		return &m.otherSlash.challenge
	}
	return &m.configured.challenge
}

// MetadataPaths returns the paths, on the Resource's host, at which to serve
// [Authenticator.MetadataHandler]: those made from the Resource's path, with
// and without a final slash, and last the root form, which some clients ask for
// and only one endpoint of a host can have. It returns none if there is no
// issuer to advertise. If the Resource's path has {tenant}, so do these, and there
// is no root form.
func (a *Authenticator) MetadataPaths() []string {
	a.mustBeMade()
	path := a.metadata.configured.path
	if a.tenants != nil {
		path = a.tenants.template.Path
	} else if a.metadata.configured.document == nil {
		return nil
	}
	other, hadSlash := strings.CutSuffix(path, "/")
	if !hadSlash {
		other += "/"
	}
	paths := slices.DeleteFunc([]string{wellKnown + path, wellKnown + other}, func(p string) bool { return p == wellKnown })
	if tenanturl.Has(path) {
		return paths
	}
	return append(paths, wellKnown)
}

// MetadataHandler serves the protected-resource metadata (RFC 9728) to anyone,
// web pages of any origin included. Mount it outside of authentication. It does
// not need [Authenticator.Middleware] to be in use. If the Resource has {tenant},
// put [reqctx.Tenants.Middleware] around it.
func (a *Authenticator) MetadataHandler() http.Handler {
	a.mustBeMade()
	if a.tenants != nil {
		return http.HandlerFunc(a.serveTenantMetadata)
	}
	return a.metadata
}

func (m *metadata) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	exchange.LimitBodyWait(w, r)
	h := w.Header()
	h.Set("Access-Control-Allow-Origin", "*")
	switch document := m.documentAt(r.URL.Path); {
	case document == nil:
		http.NotFound(w, r)
	case r.Method == http.MethodGet || r.Method == http.MethodHead:
		h.Set("Content-Type", "application/json")
		h.Set("Cache-Control", "public, max-age=300")
		_, _ = w.Write(document)
	case r.Method == http.MethodOptions:
		h.Set("Access-Control-Allow-Methods", "GET, HEAD")
		h.Set("Access-Control-Allow-Headers", "*, Authorization") // the wildcard leaves that one out
		h.Set("Access-Control-Max-Age", "600")
		w.WriteHeader(http.StatusNoContent)
	default:
		h.Set("Allow", "GET, HEAD, OPTIONS")
		http.Error(w, "Use GET to read this metadata.", http.StatusMethodNotAllowed)
	}
}

func (m *metadata) documentAt(path string) []byte {
	switch rest, known := strings.CutPrefix(path, wellKnown); {
	case known && rest == m.otherSlash.path:
		return m.otherSlash.document
	case !known || rest == m.configured.path || rest == "" || rest == "/":
		return m.configured.document
	}
	return nil // another resource's, caught by a router's subtree pattern
}
