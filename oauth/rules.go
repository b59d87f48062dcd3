package oauth

import (
	"cmp"
	"log/slog"
	"net/url"
	"slices"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
)

// claimRules says which claims of one issuer are accepted, and how they become a principal.
type claimRules struct {
	issuer    string
	hierarchy hierarchy
	log       *slog.Logger
	// introspected is true for an Introspection entry, and false for a JWT entry.
	introspected bool

	audiences          []string
	allowedClients     []string
	dedicatedClients   []string
	cognitoClients     []string
	accessTokenClaim   string
	allowIDTokens      bool
	allowRefreshTokens bool
	subjectClaim       string
	scopeClaims        []string
	roleClaims         []string

	reportedClaims *sync.Map // the paths whose shape the log has been told of
}

// idTokenClaims are those that OpenID Connect and its profiles define for an ID token,
// and nbf. Some issuers put jti in access tokens alone, so it is not among them.
var idTokenClaims = []string{
	"iss", "sub", "aud", "exp", "iat", "nbf", "auth_time", "nonce", "acr", "amr", "azp", "sid", "at_hash", "c_hash", "s_hash", "sub_jwk",
	"name", "given_name", "family_name", "middle_name", "nickname", "preferred_username", "profile", "picture", "website",
	"email", "email_verified", "gender", "birthdate", "zoneinfo", "locale", "phone_number", "phone_number_verified", "address", "updated_at",
}

// with returns r with the settings of the entry at field.
func (r claimRules) with(f *faults.List, field string, e JWT) claimRules {
	f.AddIf(address.HasPlaceholder(e.Issuer) || strings.ContainsAny(e.Issuer, "*{}<>"), field+".Issuer", "%w", errPlaceholder)
	if r.issuer = cmp.Or(e.Issuer, r.issuer); r.issuer == "" {
		f.Add(field+".Issuer", "it is missing; set it, or Config.Issuer, to the iss claim of the tokens")
	}
	r.audiences = checkNames(f, field+".Audiences", e.Audiences)
	r.allowedClients = checkNames(f, field+".AllowedClients", e.AllowedClients)
	f.AddIf(e.AllowedClients != nil && len(e.AllowedClients) == 0, field+".AllowedClients", "it is empty; list a client, or leave it nil to allow all")
	r.dedicatedClients = checkNames(f, field+".DedicatedClients", e.DedicatedClients)
	r.cognitoClients = checkNames(f, field+".CognitoClients", e.CognitoClients)
	r.scopeClaims = checkNames(f, field+".ScopeClaims", e.ScopeClaims, "scope", "scp")
	r.roleClaims = checkNames(f, field+".RoleClaims", e.RoleClaims, "roles")
	r.subjectClaim = cmp.Or(e.SubjectClaim, "sub")
	checkNames(f, field+".SubjectClaim", []string{r.subjectClaim})

	r.accessTokenClaim, r.allowIDTokens = e.AccessTokenClaim, e.InsecureAllowIDTokens
	switch {
	case e.AccessTokenClaim == "":
	case slices.Contains(idTokenClaims, e.AccessTokenClaim):
		f.Add(field+".AccessTokenClaim", "ID tokens have %s too; name a claim that only access tokens have", e.AccessTokenClaim)
	default:
		checkNames(f, field+".AccessTokenClaim", []string{e.AccessTokenClaim})
		f.AddIf(e.InsecureAllowIDTokens, field+".InsecureAllowIDTokens", "AccessTokenClaim tells the two kinds apart; keep only that")
	}
	r.reportedClaims = new(sync.Map)
	return r
}

// checkNames returns a copy of names, or the default if it is nil.
func checkNames(f *faults.List, field string, names []string, byDefault ...string) []string {
	if names == nil {
		return byDefault
	}
	if slices.ContainsFunc(names, func(name string) bool { return name == "" || name != strings.TrimSpace(name) }) {
		f.Add(field, "a name is empty or has space around it; correct it or remove it")
	}
	return slices.Clone(names)
}

// check returns the principal of an acceptable token, without scopes and roles.
// resource is in the form that [address.Canonical] gives. labelledAccess is true if
// the token's header says that it is an access token.
func (r *claimRules) check(c claims, resource string, labelledAccess bool) (p exchange.Principal, err error) {
	p = exchange.Principal{Issuer: r.issuer, ClientID: c.client(), Claims: c.raw}
	labelledByClaim, labelErr := readLabels(c)
	labelledAccess = labelledAccess || labelledByClaim

	audiences, readAll := appendNames(nil, c.MapClaims["aud"], nil)
	forResource := slices.ContainsFunc(audiences, func(a string) bool { return namesResource(a, resource) })
	switch {
	case forResource || slices.ContainsFunc(audiences, func(a string) bool { return slices.Contains(r.audiences, a) }):
	case !readAll || len(distinct(audiences)) > 0:
		return p, problemAudience.because("its audience is %s, which is neither the Resource %q nor among the Audiences; "+
			"if you list an audience that other applications' tokens have too, set AllowedClients as well", c.forLog("aud"), resource)
	default:
		if err := r.checkClientAsAudience(c, p.ClientID, resource); err != nil {
			return p, err
		}
		audiences, forResource = nil, true
	}
	if r.allowedClients != nil && !slices.Contains(r.allowedClients, p.ClientID) {
		return p, problemAudience.because("its client %q is not among the AllowedClients", message.Clip(p.ClientID))
	}

	// An ID token's audience is its client, and it may have no other claim that names the client.
	forClient := slices.Contains(audiences, p.ClientID) || p.ClientID == "" && !forResource
	if err := cmp.Or(labelErr, r.checkNotIDToken(c, labelledAccess, forClient)); err != nil {
		return p, err
	}
	if p.Expiry, err = c.checkLifetime(); err != nil {
		return p, err
	}
	p.Subject, err = r.subject(c, p.ClientID)
	return p, err
}

// checkClientAsAudience judges a token with no audience. That is never an ID
// token, but it may be for any of the issuer's applications.
func (r *claimRules) checkClientAsAudience(c claims, client, resource string) error {
	switch {
	case c.text("token_use") == "access" && slices.Contains(r.cognitoClients, c.text("client_id")):
	case !slices.Contains(r.dedicatedClients, client):
		return r.noAudience(c, client, resource)
	case r.introspected:
		return r.checkNotRefreshToken(c)
	}
	return nil
}

// noAudience suggests DedicatedClients only for an OAuth client. The azp of a Clerk
// session is the page's origin, and listing that would admit every session of the site.
func (r *claimRules) noAudience(c claims, client, resource string) error {
	switch u, err := url.Parse(client); {
	case client == "":
		return problemAudience.because("it has no audience and names no client; have the issuer set the audience %q", resource)
	case !c.has("client_id") && client == c.text("azp") && err == nil && u.Host != "" && strings.Trim(u.Path, "/") == "":
		return problemAudience.because("it has no audience, and its azp %q is a web origin, as in the token of a page's session; "+
			"the caller needs an OAuth access token", message.Clip(client))
	}
	return problemAudience.because("it has no audience; have the issuer set %q, or if its client %q serves only this endpoint, list it in DedicatedClients",
		resource, message.Clip(client))
}

// checkNotRefreshToken judges an introspection answer with no audience. An issuer
// calls a refresh token active too, and Okta gives it the token_type Bearer.
func (r *claimRules) checkNotRefreshToken(c claims) error {
	tokenType := strings.ToLower(c.text("token_type"))
	switch {
	case isAccessLabel(strings.ToLower(c.text("token_use"))), isAccessLabel(strings.ToLower(c.text("typ"))):
		return nil
	case !isAccessLabel(tokenType):
		return problemKind.because("it has no audience and nothing calls it an access token, so it may be a refresh token; have the issuer set an audience or token_use")
	case tokenType == "bearer" && !r.allowRefreshTokens:
		return problemKind.because("it has no audience and only the token_type Bearer, which some issuers give a refresh token too; " +
			"have the issuer set an audience or token_use, or else set InsecureAllowRefreshTokens")
	}
	return nil
}

// readLabels reports whether the issuer's own claims call c an access token. It
// returns an error if they call it anything else, or bind it to a key.
func readLabels(c claims) (access bool, err error) {
	// Taken as a bearer token, a stolen one would work without its key (RFC 9449 section 7.2).
	if key, isObject := c.MapClaims["cnf"].(map[string]any); len(key) > 0 || !isObject && c.has("cnf") || strings.EqualFold(c.text("token_type"), "DPoP") {
		err = problemBound.because("it has a cnf claim or the type DPoP; have the issuer give this client bearer tokens")
	}
	if events, _ := c.MapClaims["events"].(map[string]any); events["http://schemas.openid.net/event/backchannel-logout"] != nil {
		err = problemKind.because("it has the events claim of a logout token")
	}
	access = c.has("azpacr") || c.has("appidacr") // Entra puts these in access tokens alone
	for _, name := range [...]string{"token_use", "token_type", "typ"} {
		switch label := strings.ToLower(c.text(name)); {
		case isAccessLabel(label):
			access = true
		case slices.Contains([]string{"id", "id_token", "refresh", "refresh_token", "offline", "logout"}, label):
			err = problemKind.because("its %s is %q", name, label)
		}
	}
	return access, err
}

func isAccessLabel(label string) bool {
	return label == "access" || label == "access_token" || label == "bearer"
}

// checkNotIDToken refuses what may be an ID token. Clients log those and put them
// in URLs, and no user has agreed that one gives access. Issuers sign both kinds
// with the same keys and have no common way to tell them apart.
func (r *claimRules) checkNotIDToken(c claims, labelledAccess, forClient bool) error {
	switch {
	case r.accessTokenClaim != "" && !c.has(r.accessTokenClaim):
		return problemKind.because("it has no %s, which is the AccessTokenClaim", r.accessTokenClaim)
	case r.accessTokenClaim != "" || labelledAccess || r.allowIDTokens:
		return nil
	}
	advice := "if it is an access token, set AccessTokenClaim, or else InsecureAllowIDTokens"
	if r.introspected {
		advice = "have the issuer answer with a token_type"
	}
	for _, name := range [...]string{"nonce", "at_hash", "c_hash"} {
		if c.has(name) && c.MapClaims[name] != "" {
			return problemKind.because("it has the claim %s, as an ID token does; %s", name, advice)
		}
	}
	if forClient && !c.has("scope") && !c.has("scp") {
		return problemKind.because("it has no scope and names no client but its audience, as an ID token does; %s", advice)
	}
	return nil
}

// subject returns the user, or "" if the client acts for itself. RFC 9068 has
// the client's id as the subject then; Auth0 adds "@clients", and Entra sets idtyp.
func (r *claimRules) subject(c claims, client string) (string, error) {
	isClient := func(sub string) bool { return client != "" && (sub == client || sub == client+"@clients") }
	user, sub := c.identifier(r.subjectClaim), c.identifier("sub")
	switch {
	case client != "" && c.text("idtyp") == "app", isClient(user), user == "" && isClient(sub):
		return "", nil
	case user != "":
		return user, nil
	case c.has(r.subjectClaim) && c.MapClaims[r.subjectClaim] != "":
		return "", problemMalformed.because("its %s, %s, is neither a string nor a number", r.subjectClaim, c.forLog(r.subjectClaim))
	}
	// Without a subject, all the users of one client would share that client's identity.
	for _, name := range [...]string{"sub", "username", "user_name", "preferred_username", "email", "sid"} {
		if c.identifier(name) != "" {
			return "", problemMalformed.because("it has a user's %s and no %s; have the issuer include that, or set SubjectClaim", name, r.subjectClaim)
		}
	}
	if client == "" {
		return "", problemMalformed.because("it names neither a subject nor a client; set SubjectClaim to the claim that names its user")
	}
	return "", nil
}

// caller adds the scopes and roles of a token that is known to be the issuer's.
func (r *claimRules) caller(p exchange.Principal, c claims) (*exchange.Caller, error) {
	for _, scopes := range r.names(c, "ScopeClaims", r.scopeClaims, nil) {
		p.Scopes = slices.AppendSeq(p.Scopes, strings.FieldsSeq(scopes))
	}
	p.Scopes, p.Roles = distinct(p.Scopes), distinct(r.names(c, "RoleClaims", r.roleClaims, rolesInObject))
	return newCaller(p, r.hierarchy)
}

// names collects the claims at paths, and warns once of each that has an unknown shape.
func (r *claimRules) names(c claims, setting string, paths []string, fromObject func(map[string]any) ([]string, bool)) (names []string) {
	for _, path := range paths {
		var readAll bool
		claim := valueAt(c.MapClaims, path)
		if names, readAll = appendNames(names, claim, fromObject); readAll {
			continue
		}
		if _, reported := r.reportedClaims.LoadOrStore(path, true); !reported {
			text, _ := json.Marshal(claim, json.Deterministic(true)) // parsed JSON always encodes
			cmp.Or(r.log, slog.Default()).Warn("mcpmount: a claim has a shape that cannot be read, and that part of it is ignored",
				"issuer", r.issuer, "setting", setting, "claim", path, "value", message.Clip(string(text)))
		}
	}
	return names
}
