package authserver

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/reqctx"
)

const (
	idJAGType    = "oauth-id-jag+jwt"
	idJAGProfile = "urn:ietf:params:oauth:grant-profile:id-jag"
)

// Enterprise lets a company's identity provider sign its people in, with no
// consent page. The client brings the provider's assertion, an ID-JAG, and gets an
// access token and no refresh token. The access shows in [Server.Grants].
//
// Both functions are required, and are called concurrently. Each has
// [Config.HookTimeout] to return. Their tenant is the zero value for a resource
// that is not a tenant's.
type Enterprise struct {
	// Providers returns those that the tenant trusts, if any. It is asked before an
	// assertion is verified, and no keys are fetched but theirs. An error is a 503.
	Providers func(ctx context.Context, tenant reqctx.Tenant) ([]IdentityProvider, error)
	// Subject returns the app's own id for the user of a verified assertion, or
	// [ErrNoAccess]. Go by who.Issuer together with who.Subject, never by an email
	// address alone: a provider can write any claim. The Login's User function then
	// says what that user may hold. With a login at a provider, its [Identity] has
	// only the Subject.
	Subject func(ctx context.Context, tenant reqctx.Tenant, who AssertedUser) (string, error)
}

// An IdentityProvider is an issuer of ID-JAGs. With neither JWKSURL nor Keys, its
// keys are found through its metadata. Only public addresses are fetched from.
type IdentityProvider struct {
	// Issuer is spelled exactly as the iss claim of its assertions.
	Issuer string
	// JWKSURL is the https URL of its JWK set.
	JWKSURL string
	// Keys are its public keys, in place of any fetch: PEM, a JWK or a JWK set.
	Keys []byte
}

// An AssertedUser is what a trusted [IdentityProvider] has said of a user.
type AssertedUser struct {
	// Issuer is the provider, and Subject its id for the user.
	Issuer, Subject string
	// ClientID is the client that asks for the token.
	ClientID string
	// Claims is a JSON object with all of the assertion's claims.
	Claims json.RawMessage
}

// enterprise is an Enterprise that has been checked.
type enterprise struct {
	Enterprise
	providersCalls, subjectCalls *callLimit
}

// newEnterprise returns nil if cfg has no Enterprise.
func newEnterprise(cfg *Config, f *faults.List) *enterprise {
	if cfg.Enterprise == nil {
		return nil
	}
	f.AddIf(cfg.Enterprise.Providers == nil, "Enterprise.Providers", "it is nil; return the identity providers that are trusted")
	f.AddIf(cfg.Enterprise.Subject == nil, "Enterprise.Subject", "it is nil; return the app's own id for an asserted user")
	return &enterprise{*cfg.Enterprise, cfg.hookLimit("Enterprise.Providers"), cfg.hookLimit("Enterprise.Subject")}
}

// An idJAG is the assertion of draft-ietf-oauth-identity-assertion-authz-grant.
type idJAG struct {
	*assertion `json:"-"`

	ClientID string     `json:"client_id"`
	Resource stringList `json:"resource"`
	Scope    stringList `json:"scope"` // nil if the provider names none
	// Both of these narrow the grant in a way that an access token here cannot keep.
	Confirmation *jsontext.Value `json:"cnf"`
	Details      *jsontext.Value `json:"authorization_details"`
}

// assertedToken answers the JWT bearer grant (RFC 7523, 2.1) with an ID-JAG.
func (s *Server) assertedToken(r *http.Request, form url.Values) (*tokenResponse, error) {
	if form.Get("assertion") == "" {
		return nil, refuse("invalid_request", "The assertion is missing.")
	}
	c, err := s.authenticate(r, form, nil)
	if err != nil {
		return nil, err
	}
	if c.machine != nil {
		return nil, errMachineForUser
	}
	ctx, jag, resource, err := s.verifiedIDJAG(r.Context(), form, c.ID)
	if err != nil {
		return nil, err
	}
	// Grants shows the host of the RedirectURI as the destination, and the provider's is the one that applies.
	a := &authorization{ClientID: c.ID, ClientName: c.Name, RedirectURI: jag.Issuer, Resource: resource, NoRefresh: true}
	if a.Scopes, err = s.scopesWithin(form, s.assertedScopes(jag)); err != nil {
		return nil, err
	}
	subject, user, err := s.assertedUser(ctx, jag, a)
	if err != nil {
		return nil, err
	}
	// The assertions are spent only now, so that a client can try again after a hook's failure.
	for _, used := range []*assertion{c.assertion, jag.assertion} {
		if err := s.spend(ctx, used, throttleKey{client: c.ID, name: subject}); err != nil {
			return nil, err
		}
	}
	if err := s.retainClient(ctx, c.client, subject); err != nil {
		return nil, err
	}
	// A write is lost to another request of the same client, whose record a further try reads.
	answer, err := s.issueAsserted(ctx, subject, user, a)
	for lost := 0; lost < 4 && errors.Is(err, ErrConflict); lost++ {
		answer, err = s.issueAsserted(ctx, subject, user, a)
	}
	return answer, err
}

// verifiedIDJAG returns a form's ID-JAG if it is good for a client, with the resource
// that it is for and ctx in that resource's tenant. It does not spend the ID-JAG.
func (s *Server) verifiedIDJAG(ctx context.Context, form url.Values, clientID string) (_ context.Context, _ *idJAG, resource string, _ error) {
	jag, err := s.readIDJAG(form.Get("assertion"), clientID)
	if err != nil {
		return nil, nil, "", err
	}
	note(ctx, "provider", urlsForLog(jag.Issuer))
	if resource, err = s.assertedResource(form, jag); err != nil {
		return nil, nil, "", err
	}
	if ctx, err = s.inTenant(ctx, resource); err != nil {
		return nil, nil, "", err
	}
	return ctx, jag, resource, s.checkProvider(ctx, jag)
}

// readIDJAG applies the rules that need neither the app nor a key.
func (s *Server) readIDJAG(text, clientID string) (*idJAG, error) {
	a, err := grantAssertion.parse(text, s.cfg.MaxAssertionBytes)
	if err != nil {
		return nil, err
	}
	jag := &idJAG{assertion: a}
	switch err := jsonv2.Unmarshal(a.payload, jag); {
	case a.header.Type != idJAGType: // a provider signs ID tokens with the same keys
		return nil, a.refuse("must have the typ "+idJAGType).becausef("its typ is %q", message.Clip(a.header.Type))
	case err != nil:
		return nil, a.refuse("has a claim of the wrong type").becausef("%s", message.Clip(err.Error()))
	case jag.ClientID != clientID:
		return nil, a.refuse("must have this client as its client_id").becausef("its client_id is %q", clientForLog(jag.ClientID))
	case a.IssuedAt == 0:
		return nil, a.refuse("has no iat")
	case jag.Confirmation != nil || jag.Details != nil:
		return nil, a.refuse("has a cnf or authorization_details, which this server cannot enforce")
	}
	return jag, s.checkAssertion(a, s.cfg.Issuer)
}

// assertedResource returns the resource that the form asks for, or else the one
// that jag names. If jag names any, it must be among them.
func (s *Server) assertedResource(form url.Values, jag *idJAG) (string, error) {
	if len(form["resource"]) == 0 {
		return s.readResource(url.Values{"resource": jag.Resource}, s.cfg.Resource)
	}
	asked, err := s.readResource(form, s.cfg.Resource)
	isAsked := func(text string) bool { meant, _ := s.resourceMeant(text); return meant == asked }
	if err == nil && len(jag.Resource) > 0 && !slices.ContainsFunc(jag.Resource, isAsked) {
		return "", refuse("invalid_target", "The assertion is for another resource.").becausef("it is for %s", message.Clip(urlsForLog(jag.Resource...)))
	}
	return asked, err
}

// assertedScopes returns the scopes that jag's provider allows.
func (s *Server) assertedScopes(jag *idJAG) []string {
	if jag.Scope == nil {
		return s.cfg.DefaultScopes
	}
	return strings.Fields(strings.Join(jag.Scope, " "))
}

// checkProvider checks that a provider which the tenant in ctx trusts has signed jag.
func (s *Server) checkProvider(ctx context.Context, jag *idJAG) error {
	providers, err := call(ctx, s.enterprise.providersCalls, func(ctx context.Context) ([]IdentityProvider, error) {
		tenant, _ := reqctx.TenantFrom(ctx)
		return s.enterprise.Providers(ctx, tenant)
	})
	if err != nil {
		return fmt.Errorf("Enterprise.Providers: %w", err)
	}
	i := slices.IndexFunc(providers, func(p IdentityProvider) bool { return p.Issuer == jag.Issuer })
	if i < 0 || jag.Issuer == "" {
		return jag.refuse("has an iss that is not trusted for this resource").becausef("Enterprise.Providers has no Issuer that is spelled exactly so")
	}
	source := providers[i].keySource()
	return s.trustedKeys.verify(ctx, jag.assertion, source, throttleKey{name: source.name()})
}

func (p IdentityProvider) keySource() *keySource {
	if p.Keys != nil || p.JWKSURL != "" {
		return newKeySource(p.Keys, p.JWKSURL)
	}
	return &keySource{remoteKeys: remoteKeys{issuer: p.Issuer}, fault: checkKeysURL(p.Issuer)}
}

// assertedUser returns the app's user for a verified jag, and leaves in a the scopes that they may hold.
func (s *Server) assertedUser(ctx context.Context, jag *idJAG, a *authorization) (subject string, user User, err error) {
	subject, err = call(ctx, s.enterprise.subjectCalls, func(ctx context.Context) (string, error) {
		tenant, _ := reqctx.TenantFrom(ctx)
		return s.enterprise.Subject(ctx, tenant, AssertedUser{jag.Issuer, jag.Subject, jag.ClientID, jag.payload})
	})
	if errors.Is(err, ErrNoAccess) || err == nil && subject == "" {
		return "", User{}, jag.refuse("is for someone who has no account here").becausef("Enterprise.Subject has no user for %q", message.Clip(jag.Subject))
	} else if err != nil {
		return "", User{}, fmt.Errorf("Enterprise.Subject: %w", err)
	}
	// The Login must not take another provider's claims for those of its own.
	user, a.Scopes, err = s.allowedScopes(ctx, Identity{Subject: subject, Claims: []byte("{}")}, a)
	if e, ok := errors.AsType[*refusal](err); ok {
		err = refuse("invalid_grant", e.text).because(e.cause)
	}
	return subject, user, err
}

// issueAsserted makes an access token, and keeps its family for as long. A user's
// assertions for one client and resource share a family, so that a client that
// brings many does not push out the user's other grants.
func (s *Server) issueAsserted(ctx context.Context, subject string, user User, a *authorization) (*tokenResponse, error) {
	rows, err := s.families.list(ctx, subject)
	if err != nil {
		return nil, err
	}
	now := time.Now()
	f := &row[family]{id: rand.Text(), owner: subject, data: family{Request: *a, User: Identity{Subject: subject}, Created: now}}
	if i := slices.IndexFunc(rows, func(f *row[family]) bool { return f.data.isAssertedFor(a) }); i >= 0 {
		f = rows[i]
	} else if err := s.makeRoomForFamily(ctx, subject); err != nil {
		return nil, err
	}
	answer, err := s.newAccessToken(userClaims(f, user), a.Scopes, user.Roles, s.cfg.AccessTokenTTL)
	if err != nil {
		return nil, err
	}
	held := f.data.Request.Scopes
	scopes := s.scopeNames(func(name string) bool { return slices.Contains(held, name) || slices.Contains(a.Scopes, name) })
	if !f.expires.Before(answer.expires) && slices.Equal(scopes, held) {
		return answer, nil
	}
	if f.expires.Before(answer.expires) {
		f.expires = answer.expires
	}
	f.data.Request.Scopes, f.data.Refreshed = scopes, now
	if err := s.families.put(ctx, f); err != nil {
		return nil, err
	}
	if f.version == 0 {
		s.log().InfoContext(ctx, "authserver: granted", "subject", subject, "client", clientForLog(a.ClientID), "resource", a.Resource, "scopes", a.Scopes, "provider", a.RedirectURI)
	}
	return answer, nil
}

// isAssertedFor reports whether f came from an assertion, and so has no code, for the same client and resource as a.
func (f *family) isAssertedFor(a *authorization) bool {
	return f.Code == "" && f.Request.ClientID == a.ClientID && f.Request.Resource == a.Resource
}
