package doctor

import (
	"context"
	"encoding/json"
	"net/http"
	"net/url"
	"slices"
	"strings"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/tenanturl"
)

// An issuerDocument is an authorization server's metadata (RFC 8414).
type issuerDocument struct {
	Issuer           string   `json:"issuer"`
	Authorization    string   `json:"authorization_endpoint"`
	Token            string   `json:"token_endpoint"`
	Registration     string   `json:"registration_endpoint"`
	ChallengeMethods []string `json:"code_challenge_methods_supported"`
	AuthMethods      []string `json:"token_endpoint_auth_methods_supported"`
	Documents        bool     `json:"client_id_metadata_document_supported"`
	PromisesIss      bool     `json:"authorization_response_iss_parameter_supported"`
	Scopes           []string `json:"scopes_supported"`
	Resources        []string `json:"protected_resources"`
	// WithTenants is our own authorization server's Resources, if one has {tenant}.
	WithTenants []string `json:"mcpmount_resources"`
	// Authserver is set by our own authorization server. Its Scopes and Resources
	// are complete, and how its routes answer is known.
	Authserver bool `json:"mcpmount_authserver"`
	// EntraCloud is a member that only Microsoft Entra ID has, on whichever host.
	EntraCloud string `json:"cloud_instance_name"`

	source *reply
}

// takesDocuments reports whether a client with no secret may use a URL as its id.
func (d *issuerDocument) takesDocuments() bool {
	return d.Documents && slices.Contains(d.AuthMethods, "none")
}

// registrants returns the clients that have no way to an id but to register.
func (d *issuerDocument) registrants() []Client {
	if d.takesDocuments() {
		return []Client{cursor, pythonSDK, tsSDK, goSDK}
	}
	return everyClient
}

// fetchIssuer tries the paths in the order that MCP gives. It returns the first
// document, or else the first reply. issuer must be a web URL.
func (e *exam) fetchIssuer(ctx context.Context, issuer string) (_ *issuerDocument, failed *reply) {
	u, _ := parseWebURL(issuer)
	origin, path := address.Origin(u), strings.TrimSuffix(u.EscapedPath(), "/")
	for _, url := range slices.Compact([]string{
		origin + "/.well-known/oauth-authorization-server" + path,
		origin + "/.well-known/openid-configuration" + path,
		origin + path + "/.well-known/openid-configuration",
	}) {
		doc := issuerDocument{source: e.getJSON(ctx, url)}
		if doc.source.decode(&doc) && doc.Authorization != "" && doc.Token != "" {
			return &doc, nil
		}
		if failed == nil {
			failed = doc.source
		}
	}
	return nil, failed
}

// noSignIn is the outcome of a step that lacks the metadata it needs.
func (e *exam) noSignIn() outcome {
	if e.resource == nil && (e.open() || e.fixedTokens) && !e.unfinished {
		return notChecked("the server offers no sign-in")
	}
	return e.blocked()
}

func (e *exam) checkIssuer(ctx context.Context) outcome {
	if e.resource == nil {
		return e.noSignIn()
	}
	issuer := e.resource.Issuers[0]
	doc, failed := e.fetchIssuer(ctx, issuer)
	if doc == nil {
		return e.find(issuerMetadata.given(failed), failed.evidence(), "The issuer %s has no usable metadata at its OAuth or OpenID paths.", issuer)
	}
	r := doc.source
	e.checkNulls(r, "The issuer's metadata")
	if ev := r.showing("issuer is %s", doc.Issuer); strings.TrimSuffix(doc.Issuer, "/") != strings.TrimSuffix(issuer, "/") {
		mismatch := issuerMismatch
		if own, ok := parseWebURL(doc.Issuer); ok && strings.HasPrefix(r.request.url, address.Origin(own)+"/") {
			mismatch = mismatch.stopping(tsSDK, goSDK) // Codex compares only origins
		}
		e.find(mismatch, ev, "The issuer %s calls itself %s.", issuer, doc.Issuer)
	} else if doc.Issuer != issuer {
		e.find(issuerMismatch.asWarning(), ev, "The issuer's two spellings differ by a final slash, which a strict client refuses.")
	}
	if !slices.Contains(doc.ChallengeMethods, "S256") {
		e.find(noPKCE, r.showing("code_challenge_methods_supported is %q", doc.ChallengeMethods), "The issuer does not advertise PKCE with S256.")
	}
	if doc.Registration == "" && doc.takesDocuments() {
		e.find(noClientID.stopping(doc.registrants()...), r.showing("no registration_endpoint"), "Only a client that has a metadata document can get a client id.")
	} else if doc.Registration == "" {
		e.find(noClientID, r.showing("no registration_endpoint, and no client documents with the method none"), "A client has no way to get a client id.")
	}
	e.checkOffer(doc)
	if doc.EntraCloud != "" {
		e.checkEntraScopes()
	}
	if e.checkAdvertised(ctx, r, "authorization_endpoint", doc.Authorization) && e.checkAdvertised(ctx, r, "token_endpoint", doc.Token) &&
		(doc.Registration == "" || e.checkAdvertised(ctx, r, "registration_endpoint", doc.Registration)) {
		e.issuer = doc
	}
	return passed("names that issuer, PKCE and a way to register")
}

// checkOffer compares what clients ask for with what the issuer lists. Another
// maker's lists may be partial (RFC 9728 section 4, RFC 8414 section 2).
func (e *exam) checkOffer(doc *issuerDocument) {
	member, listed := "protected_resources", doc.Resources
	if doc.WithTenants != nil {
		member, listed = "mcpmount_resources", doc.WithTenants
	}
	if len(listed) > 0 && !tenanturl.Among(e.resource.Resource, listed) {
		if ev := doc.source.showing("%s is %q", member, listed); doc.Authserver {
			e.stopSignIn(invalidTarget, ev, "The issuer gives no tokens for %s, so a sign-in ends in invalid_target.", e.resource.Resource)
		} else {
			e.find(invalidTarget.asWarning(), ev, "The issuer does not list %s among its resources; -register shows whether it refuses it.", e.resource.Resource)
		}
	}
	// A challenge does not say which of its scopes are required, so only a token shows a failure.
	scopes, _ := e.scopes()
	if unknown := doc.lacks(scopes); len(unknown) > 0 {
		e.find(invalidScope.asWarning(), doc.source.showing("scopes_supported is %q", doc.Scopes),
			"The endpoint asks for %q, which the issuer does not offer. If that is required, everyone gets 403; -login shows it.", unknown)
	}
}

// lacks returns those of scopes that the issuer is known not to offer. d may be nil.
func (d *issuerDocument) lacks(scopes []string) []string {
	if d == nil || !d.Authserver {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(scopes), func(scope string) bool { return slices.Contains(d.Scopes, scope) })
}

// scopes returns those that a client asks for, and the reply that names them.
func (e *exam) scopes() ([]string, *reply) {
	if len(e.challenge.scopes) > 0 {
		return e.challenge.scopes, e.anonymous
	}
	return e.resource.Scopes, e.resource.source
}

func (e *exam) checkEntraScopes() {
	scopes, source := e.scopes()
	prefix := strings.TrimSuffix(e.resource.Resource, "/") + "/"
	for _, scope := range scopes {
		if !strings.HasPrefix(scope, prefix) && !slices.Contains([]string{"openid", "profile", "email", "offline_access"}, scope) {
			e.find(entraScope, source.showing("the scopes are %q", scopes), "Entra refuses the scope %s beside the resource %s (AADSTS9010010).", scope, e.resource.Resource)
			return
		}
	}
}

// checkTokenEndpoint redeems a code that was never issued, which changes nothing.
func (e *exam) checkTokenEndpoint(ctx context.Context) outcome {
	if e.issuer == nil {
		return e.noSignIn()
	}
	r := e.send(ctx, request{
		method: http.MethodPost, url: e.issuer.Token, about: "a form with a made-up code",
		header: headers{"Content-Type": "application/x-www-form-urlencoded", "Accept": "application/json"},
		body: url.Values{
			"grant_type": {"authorization_code"}, "code": {"mcpdoctor"}, "client_id": {"mcpdoctor"}, "code_verifier": {codeVerifier},
			"redirect_uri": {"http://127.0.0.1/callback"}, "resource": {e.resource.Resource},
		}.Encode(),
	})
	var refusal struct {
		Error string `json:"error"`
	}
	switch {
	case r.status == http.StatusTooManyRequests:
		return notChecked(rateLimited)
	case r.timedOut():
		return e.find(tokenEndpoint, r.evidence(), "The token endpoint is too slow.")
	case r.missesRoute():
		return e.find(routeMissing, r.evidence(), "The token endpoint cannot be reached.")
	case r.asksForPassword() && r.isHTML(): // OAuth's own Basic challenge comes with JSON
		return e.find(basicAuth, r.evidence("WWW-Authenticate"), "The token endpoint is behind a password prompt.")
	case r.status == http.StatusMethodNotAllowed, r.status == http.StatusUnsupportedMediaType:
		return e.find(tokenEndpoint.stopping(everyClient...), r.evidence(), "The token endpoint does not take a form.")
	case r.status/100 != 4 || json.Unmarshal(r.body, &refusal) != nil || refusal.Error == "":
		return e.find(tokenEndpoint, r.evidence(), "The token endpoint does not refuse a bad code with an OAuth error.")
	}
	return passed("refuses a made-up code with %s", refusal.Error)
}
