package oauth

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/oauthex"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/tenanturl"
)

// Check reads the metadata of each advertised issuer as a client would, and reports
// all that would keep one from signing in with only the endpoint's URL. Call it in
// a test, or once the app is listening. It changes nothing.
//
// If the issuer runs package authserver, Check also reports a Resource or a scope
// that it does not offer. Other issuers need not list theirs. scopes are those that
// the app demands beyond the Config's, as in a policy or [RequireScopes]. With a ctx
// from [reqctx.Tenants.Context], Check reads the issuer of that tenant.
func (a *Authenticator) Check(ctx context.Context, scopes ...string) error {
	if a.isZero() {
		return errNotMade
	}
	described, client := a.metadata, a.client
	if tenant, _ := a.tenantOf(exchange.From(ctx)); tenant != nil {
		var err error
		if described, err = a.tenants.metadataOf(tenant); err != nil {
			return fmt.Errorf("oauth: %w", err)
		}
		if a.tenants.ownIssuer(tenant) != "" {
			client = a.tenants.client
		}
	}
	var resource oauthex.ProtectedResourceMetadata
	_ = json.Unmarshal(described.configured.document, &resource) // with no document, no issuer is advertised
	var all []error
	for _, issuer := range resource.AuthorizationServers {
		for _, fault := range append(a.checkIssuer(ctx, client, issuer, &resource, scopes), checkEntraScopes(issuer, &resource)) {
			if fault != nil {
				all = append(all, fmt.Errorf("oauth: the issuer %s: %w", issuer, fault))
			}
		}
	}
	return errors.Join(all...)
}

// issuerMetadata is what a client needs of an issuer's metadata to begin.
type issuerMetadata struct {
	Issuer           string   `json:"issuer"`
	ChallengeMethods []string `json:"code_challenge_methods_supported"`
	Registration     string   `json:"registration_endpoint"`
	ClientDocuments  bool     `json:"client_id_metadata_document_supported"`
	Scopes           []string `json:"scopes_supported"`
	Resources        []string `json:"protected_resources"`
	WithTenants      []string `json:"mcpmount_resources"` // package authserver's Resources, if one has {tenant}
	// Authserver is set by package authserver, whose Scopes and Resources are complete.
	Authserver bool `json:"mcpmount_authserver"`
}

func (a *Authenticator) checkIssuer(ctx context.Context, client *issuerClient, issuer string, resource *oauthex.ProtectedResourceMetadata, demanded []string) (faults []error) {
	m, err := client.readMetadata(ctx, issuer)
	if err != nil {
		return []error{fmt.Errorf("its metadata cannot be read; check Issuer or AdvertisedIssuers: %w", err)}
	}
	if m.Issuer != issuer {
		faults = append(faults, fmt.Errorf("its metadata names the issuer %q, so clients reject it; write Issuer exactly so", message.Clip(m.Issuer)))
	}
	if !slices.Contains(m.ChallengeMethods, "S256") {
		faults = append(faults, errors.New("its metadata does not list S256 in code_challenge_methods_supported, so some clients will not sign in; "+
			"turn PKCE on there, or put package authserver in front of it"))
	}
	if m.Registration == "" && !m.ClientDocuments {
		faults = append(faults, errors.New("it offers clients no way to register, so each needs an id that was set up beforehand; "+
			"turn on dynamic registration or client documents there, or put package authserver in front of it"))
	}
	if !m.Authserver {
		return faults
	}
	asked, offered := resource.Resource, slices.Concat(m.Resources, m.WithTenants)
	if a.tenants != nil {
		asked = a.tenants.template.URL("tenant")
	}
	if !tenanturl.Among(asked, offered) {
		faults = append(faults, fmt.Errorf("it issues tokens for %q and not for %s, so every sign-in ends in invalid_target; "+
			"make authserver.Config.Resource the endpoint's URL", message.Clip(strings.Join(offered, " ")), asked))
	}
	if len(resource.AuthorizationServers) > 1 || a.trustsOtherThan(issuer) {
		demanded = nil // they may be meant for another issuer's tokens
	}
	return append(faults, a.checkOffered(m.Scopes, demanded)...)
}

func (a *Authenticator) trustsOtherThan(issuer string) bool {
	for name := range a.jwts {
		if name != issuer {
			return true
		}
	}
	return len(a.introspectors) > 0
}

// checkOffered reports each scope in use that is neither offered nor implied by one
// that is. A demanded scope may also be one that only an API key has.
func (a *Authenticator) checkOffered(offered, demanded []string) (faults []error) {
	known := slices.Concat(offered, a.hierarchy.expand(&exchange.Principal{Scopes: offered}))
	challenge := a.metadata.configured.challenge
	check := func(where string, scopes []string) {
		for _, scope := range scopes {
			if !slices.Contains(known, scope) && !slices.Contains(known, challenge.Advertise(scope)) {
				known = append(known, scope) // so that it is reported once
				faults = append(faults, fmt.Errorf("it does not offer the scope %q, which %s, so nobody who signs in can get it; "+
					"use one of %q, or add it to authserver.Config.Scopes", scope, where, message.Clip(strings.Join(offered, " "))))
			}
		}
	}
	check("is in RequiredScopes", challenge.Required)
	check("is in AdvertisedScopes", challenge.Starter)
	for _, key := range a.apiKeys {
		known = slices.Concat(known, key.Scopes, key.Implied)
	}
	check("a rule demands", demanded)
	return faults
}

// readMetadata tries the locations in the order that MCP gives clients.
func (c *issuerClient) readMetadata(ctx context.Context, issuer string) (m issuerMetadata, failures error) {
	locations := metadataLocations(issuer)
	for _, at := range append(locations[1:], locations[0]) {
		text, err := c.get(ctx, at)
		if err == nil && (json.Unmarshal(text, &m) != nil || m.Issuer == "") {
			err = fmt.Errorf("%s is not a JSON object with an issuer's metadata", at)
		}
		if err == nil {
			return m, nil
		}
		failures = errors.Join(failures, err)
	}
	return m, failures
}

// checkEntraScopes reports a scope that Entra would not grant together with the
// resource that MCP clients send.
func checkEntraScopes(issuer string, resource *oauthex.ProtectedResourceMetadata) error {
	u, _ := url.Parse(issuer) // New has checked it
	if host := strings.ToLower(u.Hostname()); !strings.HasPrefix(host, "login.microsoftonline.") && !strings.HasSuffix(host, ".ciamlogin.com") {
		return nil
	}
	prefix := strings.TrimSuffix(resource.Resource, "/") + "/"
	for _, scope := range resource.ScopesSupported {
		if !strings.HasPrefix(scope, prefix) && !slices.Contains([]string{"openid", "profile", "email"}, scope) {
			return fmt.Errorf("the scope %q does not start with the endpoint's URL, so Entra answers AADSTS9010010; "+
				"make that URL an Application ID URI, and set ScopePrefix to %q", scope, prefix)
		}
	}
	return nil
}
