package doctor

// A cause is a kind of fault.
type cause struct {
	name string
	// stops is empty for a warning.
	stops []Client
	// tested is set if internal/interop/doctor holds stops to what real clients do.
	tested       bool
	fix, setting string
}

// stopping returns c for a case that stops other clients than usual, or none.
func (c cause) stopping(clients ...Client) cause {
	c.stops, c.tested = clients, false
	return c
}

func (c cause) asWarning() cause { return c.stopping() }

// fixedBy returns c for a case that has a fix of its own, and in no setting of ours.
func (c cause) fixedBy(fix string) cause {
	c.fix, c.setting = fix, ""
	return c
}

// given returns c with the fix for a proxy's password prompt, if r is one.
func (c cause) given(r *reply) cause {
	if r.asksForPassword() {
		return c.fixedBy(basicAuth.fix)
	}
	return c
}

// The way to the endpoint.
var (
	unreachable = cause{
		name: "unreachable", stops: everyClient,
		fix: "Check the host and the port, that the server is running, and that its certificate is valid for that host.",
	}
	privateAddress = cause{
		name: "private_address", stops: hostedClients,
		fix: "Publish only public addresses for this host, or put a tunnel in front.",
	}
	noIPv4 = cause{
		name: "no_ipv4", stops: []Client{claude},
		fix: "Add an A record.",
	}
	oddPort = cause{
		name: "odd_port",
		fix:  "Serve on port 443.",
	}
	plainHTTP = cause{
		name: "plain_http", stops: []Client{claude, chatGPT, goSDK},
		fix: "Serve the endpoint over https.",
	}
	redirected = cause{
		name: "redirect", stops: []Client{claude},
		fix:     "Serve the path with and without a final slash, or give clients the URL that it redirects to.",
		setting: "Endpoint.Mount serves both forms, so look at the proxy and the router.",
	}
	hostRefused = cause{
		name: "host_refused", stops: everyClient, tested: true,
		fix:     "Allow the public host in the server's guard against DNS rebinding, and have the proxy pass it on.",
		setting: "EndpointConfig.URL, or Guard.Origins for a further host.",
	}
	notMCP = cause{
		name: "not_mcp", stops: everyClient,
		fix:     "Check the path, and that the proxy sends it to a running server that speaks Streamable HTTP.",
		setting: "EndpointConfig.URL gives the path.",
	}
	deadUpstream = notMCP.fixedBy("Start the server behind the proxy, or correct the address that the proxy has for it.")
	basicAuth    = cause{
		name: "basic_auth", stops: everyClient,
		fix: "Remove Basic authentication from the endpoint, /.well-known/ and the OAuth paths. In nginx: auth_basic off.",
	}
	noChallenge = cause{
		name: "no_challenge", stops: everyClient,
		fix:     "Answer 401 with a WWW-Authenticate header. Take the endpoint out from behind any login page.",
		setting: "EndpointConfig.OAuth.",
	}
	challengeHeader = cause{
		name: "challenge_header", stops: hostedClients, tested: true,
		fix:     `Send WWW-Authenticate: Bearer resource_metadata="URL", and have the proxy pass it on under that name.`,
		setting: "With OAuth.Issuer set it sends that header, so a proxy in front has removed it.",
	}
	agentBlocked = cause{
		name: "agent_blocked",
		fix:  "Exempt the endpoint, /.well-known/ and the OAuth paths from the CDN's or the firewall's rule against AI bots.",
	}
	corsRefused = cause{
		name: "cors", stops: []Client{webPage},
		fix:     "Answer OPTIONS before authentication, allow the page's origin and headers, and expose WWW-Authenticate.",
		setting: "Guard.Origins.",
	}
	authorizationDropped = cause{
		name: "authorization_dropped", stops: everyClient, tested: true,
		fix: "Have the proxy or the CDN pass the Authorization header on.",
	}
)

// Discovery.
var (
	resourceMetadata = cause{
		name: "resource_metadata", stops: everyClient, tested: true,
		fix:     "Serve /.well-known/oauth-protected-resource and the paths below it as JSON, with no login, and name an authorization server there.",
		setting: "OAuth.Issuer turns it on and Endpoint.Mount serves it, so the proxy must pass those paths on.",
	}
	resourceMismatch = cause{
		name: "resource_mismatch", stops: everyClient, tested: true,
		fix:     "Make resource the very URL that clients are given: scheme, host, port, path and final slash.",
		setting: "EndpointConfig.URL, or oauth.Config.Resource.",
	}
	internalURL = cause{
		name: "internal_url", stops: hostedClients,
		fix:     "Advertise public https URLs. Behind a proxy, tell the server its public URL.",
		setting: "EndpointConfig.URL, OAuth.Issuer and authserver.Config.Issuer.",
	}
	issuerMetadata = cause{
		name: "issuer_metadata", stops: everyClient,
		fix:     "Name the right issuer, and have it serve its metadata (RFC 8414) with no login.",
		setting: "OAuth.Issuer, or OAuth.AdvertisedIssuers.",
	}
	issuerMismatch = cause{
		name: "issuer_mismatch", stops: []Client{codex, tsSDK, goSDK}, tested: true,
		fix:     "Spell the issuer in authorization_servers exactly as its own metadata does.",
		setting: "OAuth.Issuer, or OAuth.AdvertisedIssuers.",
	}
	noPKCE = cause{
		name: "no_pkce", stops: []Client{claude, chatGPT, goSDK}, tested: true,
		fix:     "List S256 in code_challenge_methods_supported, or put an authorization server that does in front.",
		setting: "authserver with an OIDCLogin can stand in front of the provider.",
	}
	noClientID = cause{
		name: "no_client_id", stops: everyClient, tested: true,
		fix:     "Turn on dynamic client registration, or else give each client an id by hand.",
		setting: "authserver.Config.DisableRegistration, or authserver with an OIDCLogin in front of the provider.",
	}
	nullMember = cause{
		name: "null_member", stops: []Client{claudeCode, tsSDK}, tested: true,
		fix: "Leave out a member that has no value.",
	}
	entraScope = cause{
		name: "entra_scope", stops: everyClient,
		fix:     "Make the endpoint's URL an Application ID URI, and advertise each scope as that URL, a slash and its name.",
		setting: "OAuth.ScopePrefix.",
	}
)

// The sign-in.
var (
	tokenEndpoint = cause{
		name: "token_endpoint", stops: []Client{claude},
		fix: `Take a form, and answer within 10 seconds. Refuse a bad code with 400 and JSON such as {"error":"invalid_grant"}.`,
	}
	routeMissing = cause{
		name: "route_missing", stops: everyClient,
		fix:     "Have the proxy pass this path on to a running authorization server, or correct the URL in the issuer's metadata.",
		setting: "authserver's Mount serves the paths under /oauth/.",
	}
	invalidTarget = cause{
		name: "invalid_target", stops: everyClient,
		fix:     "Make the endpoint's URL a resource that the authorization server issues tokens for.",
		setting: "authserver.Config.Resource, or one of OtherResources, must be EndpointConfig.URL.",
	}
	invalidScope = cause{
		name: "invalid_scope", stops: everyClient,
		fix:     "Correct the scope at the endpoint, or have the authorization server offer it to clients.",
		setting: "OAuth.RequiredScopes and AdvertisedScopes, or authserver.Config.Scopes.",
	}
	callbackRefused = cause{
		name:    "callback_refused",
		fix:     "Let clients register this redirect URI, and accept any port on loopback (RFC 8252 section 7.3).",
		setting: "authserver.Config.RedirectSchemes, for an app's own scheme.",
	}
	documentRefused = cause{
		name:    "document_refused",
		fix:     "Let the authorization server fetch and accept this document, or stop advertising client_id_metadata_document_supported.",
		setting: "authserver.Config.DocumentProxy, or DisableClientDocuments.",
	}
	wrongIss = cause{
		name: "wrong_iss", stops: []Client{chatGPT, claudeCode, codex, tsSDK, goSDK},
		fix: "Put the metadata's issuer in the iss of every redirect, or stop advertising authorization_response_iss_parameter_supported.",
	}
	loginFailed = cause{
		name: "login_failed", stops: []Client{goSDK},
		fix: "Mend any fault above. The authorization server's log may say more.",
	}
	wrongAudience = cause{
		name: "wrong_audience", stops: everyClient,
		fix:     "Have the issuer put the endpoint's URL in aud, or have the server accept the audience that it writes.",
		setting: "Audiences, in OAuth.JWT.",
	}
	acceptedAudience = cause{
		name: "other_audience",
		fix:  "Make sure that the server checks the audience, and that no other service has this one.",
	}
	wrongIssuer = cause{
		name: "wrong_issuer", stops: everyClient,
		fix:     "Have the server trust and advertise the issuer exactly as its tokens spell it.",
		setting: "OAuth.Issuer.",
	}
	tokenRefused = cause{
		name: "token_refused", stops: everyClient,
		fix:     "Check that the token is current and has the scopes. The server's log should say why it was refused.",
		setting: `The log's "request refused" record has the cause.`,
	}
)

// The protocol.
var (
	eraRefused = cause{
		name: "era_refused", stops: sessionClients,
		fix:     "Answer initialize as well as server/discover.",
		setting: "gosdk.Handler serves both eras.",
	}
	listFailed = cause{
		name: "list_failed", stops: everyClient,
		fix: "Answer the list of each capability that the server declares.",
	}
	sessionLost = cause{
		name: "session_lost", stops: sessionClients,
		fix:     "Have the balancer route by Mcp-Session-Id, or keep no sessions.",
		setting: "gosdk.Options.Stateless.",
	}
	sessionHeader = cause{
		name: "session_header", stops: sessionClients,
		fix: "Have the proxy pass Mcp-Session-Id on in both directions. In nginx, look for proxy_hide_header and proxy_set_header.",
	}
	noTools = cause{
		name:    "no_tools",
		fix:     "Add the tools before serving, and check that this caller may see them.",
		setting: "EndpointConfig.Policy hides a tool that no rule allows. Endpoint.Check names those that no rule covers.",
	}
	streamBuffered = cause{
		name: "stream_buffered",
		fix:  "Turn off buffering and compression for text/event-stream. In nginx: proxy_buffering off.",
	}
	noSecuritySchemes = cause{
		name: "no_security_schemes",
		fix:  `Give each tool securitySchemes, in its _meta too: [{"type":"noauth"}], [{"type":"oauth2","scopes":[…]}] or both.`,
	}
)
