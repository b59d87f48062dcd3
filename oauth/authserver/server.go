package authserver

import (
	"cmp"
	"fmt"
	"log/slog"
	"maps"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/jwk"
	"github.com/mcpmount/mcpmount/internal/tenanturl"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

// These are the endpoints' paths, relative to the issuer.
const (
	authorizePath = "/oauth/authorize"
	consentPath   = "/oauth/consent"
	callbackPath  = "/oauth/callback"
	tokenPath     = "/oauth/token"
	registerPath  = "/oauth/register"
	revokePath    = "/oauth/revoke"
	keysPath      = "/oauth/jwks"
)

// mark lets a constructor that is given a zero Server refuse it.
type mark = wiring.Mark

// A Server issues tokens to MCP clients for an app's users, and verifies them.
// It is safe for concurrent use, and has nothing to shut down. Make one with
// [New]: a zero Server cannot be mounted, and accepts no token.
type Server struct {
	mark

	cfg       Config
	issuer    *url.URL
	basePath  string            // the issuer's decoded path, with no final slash
	resources map[string]string // as configured, by address.Canonical
	tenants   *tenants          // nil without Config.Tenants
	keys      keyring
	login     login
	clients   map[string]*client // from Config.Clients and Config.Machines, by id
	documents *documents
	paths     []servedPath

	grantTypes []string    // those that are switched on
	enterprise *enterprise // nil without Config.Enterprise
	// The keys that strangers' documents name are kept apart, so that they cannot crowd out the others.
	documentKeys, trustedKeys *keySets
	spentAssertions           table[spentAssertion]
	asserting                 *throttle

	families      table[family]
	registrations table[client]
	unusedClients *census
	verified      verifiedTokens
	grantLookups  sharedCall[grantLookup]

	storeCalls, userCalls, pageCalls, addrCalls *callLimit

	registering        *throttle
	approvalChecks     *throttle
	wrongSecrets       *throttle
	wrongSecretsByUser *throttle
	refreshing         *throttle
	crossOrigin        http.CrossOriginProtection
}

// New checks cfg and returns its Server. It reaches neither the network nor
// the store.
func New(cfg Config) (*Server, error) {
	cfg = cfg.withDefaults()
	s := &Server{
		mark:               wiring.Constructed(),
		cfg:                cfg,
		resources:          make(map[string]string),
		grantLookups:       sharedCall[grantLookup]{waiters: cfg.storeLimit()},
		storeCalls:         cfg.storeLimit(),
		userCalls:          cfg.hookLimit("Login.User"),
		pageCalls:          cfg.hookLimit("Config.ConsentPage"),
		addrCalls:          cfg.hookLimit("Config.ClientAddr"),
		registering:        newThrottle(cfg.RegistrationsPerHour, time.Hour),
		approvalChecks:     newThrottle(1, approvalCheckInterval),
		wrongSecrets:       newThrottle(wrongSecretsPerMinute, time.Minute),
		wrongSecretsByUser: newThrottle(wrongSecretsPerMinute, time.Minute),
		refreshing:         &throttle{limit: cfg.RefreshesPerMinute, window: time.Minute, lenient: true},
	}
	s.families, s.registrations = newTable[family](s, "family"), newTable[client](s, "client")
	s.unusedClients = newCensus(s.registrations, cfg.MaxUnusedClients, &cfg)
	f := faults.In("authserver: Config")
	var err error
	if s.issuer, err = parsePublicURL(cfg.Issuer); err != nil {
		f.Add("Issuer", "%w", err)
	} else {
		s.cfg.Name = cmp.Or(cfg.Name, s.issuer.Host)
		s.basePath = strings.TrimSuffix(s.issuer.Path, "/")
		// Without this, a browser that sends no Sec-Fetch-Site is refused behind a proxy that changes Host.
		if err := s.crossOrigin.AddTrustedOrigin(s.issuer.Scheme + "://" + s.issuer.Host); err != nil {
			f.Add("Issuer", "%w", err)
		}
	}
	if s.tenants = newTenants(&cfg, f); cfg.Tenants == nil && !tenanturl.Has(cfg.Resource) {
		s.addResource(f, "Resource", cfg.Resource)
	}
	for i, resource := range cfg.OtherResources {
		s.addResource(f, fmt.Sprintf("OtherResources[%d]", i), resource)
	}
	f.AddIf(wiring.Unusable(cfg.Store), "Store", "it is a nil pointer or a zero value; get it from sqlstore.Open, or leave it unset")
	if cfg.Login == nil || wiring.Unusable(cfg.Login) {
		f.Add("Login", "it is nil; set an AppLogin, an OIDCLogin, a GitHubLogin or an OAuth2Login")
	} else {
		s.login = cfg.Login.bind(s, f)
	}
	cfg.checkScopes(f)
	s.keys = parseKeys(cfg.Keys, f)
	s.documents = newDocuments(&cfg, f)
	s.documentKeys, s.trustedKeys = newKeySets(&cfg, s.documents), newKeySets(&cfg, s.documents)
	s.spentAssertions = newTable[spentAssertion](s, "assertion")
	s.asserting = &throttle{limit: cfg.AssertionsPerMinute, window: time.Minute, lenient: true}
	s.enterprise = newEnterprise(&cfg, f)
	checkSchemes(cfg.RedirectSchemes, f)
	s.clients = cfg.parseClients(f)
	s.grantTypes = cfg.grantTypes()
	cfg.checkLimits(f)
	if err := f.Err(); err != nil {
		return nil, err
	}
	if s.paths, err = s.servedPaths(); err != nil {
		return nil, fmt.Errorf("authserver: %w", err)
	}
	if cfg.AccessTokenTTL <= earlyRefresh {
		s.log().Warn("authserver: with a Config.AccessTokenTTL of 5 minutes or less, VS Code refreshes without pause; make it longer", "ttl", cfg.AccessTokenTTL)
	}
	s.cfg.Keys, s.cfg.Clients, s.cfg.Machines, s.cfg.OtherResources = nil, nil, nil, nil // parsed by now, and the caller may change them
	return s, nil
}

func (s *Server) addResource(f *faults.List, field, resource string) {
	u, err := parsePublicURL(resource)
	if err != nil {
		f.Add(field, "%w", err)
		return
	}
	if other, taken := s.resources[address.Canonical(u)]; taken {
		f.Add(field, "%q is the same as %q; remove one", resource, other)
	}
	s.resources[address.Canonical(u)] = resource
}

// resource returns the configured spelling of the resource that text names.
func (s *Server) resource(text string) (string, bool) {
	if name, ok := s.tenantNamedBy(text); ok {
		return s.tenants.template.URL(name), true
	}
	u, err := parsePublicURL(text)
	if err != nil {
		return "", false
	}
	resource, ok := s.resources[address.Canonical(u)]
	return resource, ok
}

// metadata is the document of RFC 8414.
type metadata struct {
	Issuer                   string   `json:"issuer"`
	AuthorizationEndpoint    string   `json:"authorization_endpoint"`
	TokenEndpoint            string   `json:"token_endpoint"`
	RegistrationEndpoint     string   `json:"registration_endpoint,omitempty"`
	RevocationEndpoint       string   `json:"revocation_endpoint"`
	JWKSURI                  string   `json:"jwks_uri"`
	Scopes                   []string `json:"scopes_supported"`
	ResponseTypes            []string `json:"response_types_supported"`
	ResponseModes            []string `json:"response_modes_supported"`
	GrantTypes               []string `json:"grant_types_supported"`
	GrantProfiles            []string `json:"authorization_grant_profiles_supported,omitempty"`
	TokenAuthMethods         []string `json:"token_endpoint_auth_methods_supported"`
	RevocationAuthMethods    []string `json:"revocation_endpoint_auth_methods_supported"`
	TokenAuthAlgorithms      []string `json:"token_endpoint_auth_signing_alg_values_supported,omitempty"`
	RevocationAuthAlgorithms []string `json:"revocation_endpoint_auth_signing_alg_values_supported,omitempty"`
	ChallengeMethods         []string `json:"code_challenge_methods_supported"`
	IssParameter             bool     `json:"authorization_response_iss_parameter_supported"`
	ClientDocuments          bool     `json:"client_id_metadata_document_supported"`
	Resources                []string `json:"protected_resources,omitempty"` // RFC 9728, 4
	// WithTenants takes the place of Resources, in which a template is no valid URL.
	WithTenants []string `json:"mcpmount_resources,omitempty"`
	// Authserver tells Authenticator.Check and mcpdoctor that Scopes and Resources
	// are complete, which the RFCs do not promise of other servers.
	Authserver bool `json:"mcpmount_authserver"`
}

func (s *Server) metadata() metadata {
	authMethods := []string{authNone, authBasic, authPost}
	var algorithms []string
	if s.cfg.PrivateKeyJWT {
		authMethods, algorithms = append(authMethods, authKey), jwk.Algorithms()
	}
	m := metadata{
		Issuer:                   s.cfg.Issuer,
		AuthorizationEndpoint:    s.url(authorizePath),
		TokenEndpoint:            s.url(tokenPath),
		RevocationEndpoint:       s.url(revokePath),
		JWKSURI:                  s.url(keysPath),
		Scopes:                   append(s.scopeNames(func(string) bool { return true }), offlineAccess),
		ResponseTypes:            []string{"code"},
		ResponseModes:            []string{"query"},
		GrantTypes:               s.grantTypes,
		TokenAuthMethods:         authMethods,
		RevocationAuthMethods:    authMethods,
		TokenAuthAlgorithms:      algorithms,
		RevocationAuthAlgorithms: algorithms,
		ChallengeMethods:         []string{"S256"},
		IssParameter:             true,
		ClientDocuments:          !s.cfg.DisableClientDocuments,
		Resources:                slices.Sorted(maps.Values(s.resources)),
		Authserver:               true,
	}
	if s.tenants != nil { // customers' names are not for anyone to read, and a part would mislead
		m.Resources, m.WithTenants = nil, slices.Concat(m.Resources, []string{s.cfg.Resource})
	}
	if s.enterprise != nil {
		m.GrantProfiles = []string{idJAGProfile}
	}
	if !s.cfg.DisableRegistration {
		m.RegistrationEndpoint = s.url(registerPath)
	}
	return m
}

func publish(document []byte) endpoint {
	return func(w http.ResponseWriter, _ *http.Request) error {
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "public, max-age=300")
		_, _ = w.Write(document)
		return nil
	}
}

// url returns the public URL of an endpoint.
func (s *Server) url(path string) string { return strings.TrimSuffix(s.cfg.Issuer, "/") + path }

// localURL is url without the scheme and the host.
func (s *Server) localURL(path string) string {
	return strings.TrimSuffix(s.issuer.EscapedPath(), "/") + path
}

// scopeNames returns the names that keep accepts, in the configured order.
func (s *Server) scopeNames(keep func(name string) bool) []string {
	var names []string
	for _, scope := range s.cfg.Scopes {
		if keep(scope.Name) {
			names = append(names, scope.Name)
		}
	}
	return names
}

// commonScopes returns the configured scopes that are in both a and b.
func (s *Server) commonScopes(a, b []string) []string {
	return s.scopeNames(func(name string) bool { return slices.Contains(a, name) && slices.Contains(b, name) })
}

// describe returns the named scopes with their descriptions.
func (s *Server) describe(names []string) []Scope {
	return slices.DeleteFunc(slices.Clone(s.cfg.Scopes), func(scope Scope) bool { return !slices.Contains(names, scope.Name) })
}

func (s *Server) log() *slog.Logger { return cmp.Or(s.cfg.Logger, slog.Default()) }
