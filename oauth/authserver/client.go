package authserver

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"unicode"

	"github.com/mcpmount/mcpmount/internal/faults"
)

// The ways that a client authenticates, and the grants that it may use.
const (
	authNone  = "none"
	authBasic = "client_secret_basic"
	authPost  = "client_secret_post"
	authKey   = "private_key_jwt"

	grantCode     = "authorization_code"
	grantRefresh  = "refresh_token"
	grantMachine  = "client_credentials"
	grantAsserted = "urn:ietf:params:oauth:grant-type:jwt-bearer"
)

const (
	minSecret             = 22 // 128 bits in base64
	maxName               = 100
	wrongSecretsPerMinute = 10
)

// A Client is a program that the operator registers in advance.
type Client struct {
	// ID is its client_id.
	ID string
	// Name is what the consent page calls it. The default is its ID.
	Name string
	// Secret is empty for a client that cannot keep one, such as a desktop app.
	// Otherwise it is 22 or more random characters.
	Secret string
	// Keys are its public keys, for private_key_jwt in place of a Secret: PEM, a
	// JWK or a JWK set.
	Keys []byte
	// JWKSURL is where it publishes them instead: an https URL on a public host.
	JWKSURL string
	// RedirectURIs are where it may have codes sent. The port of a loopback one is free.
	// A client that signs in only through [Config.Enterprise] needs none.
	RedirectURIs []string
	// InsecureNoPKCE lets this client, which must have a Secret, sign in without
	// PKCE, as Power Platform does. Whoever sees one of its codes can then plant it
	// in their own session with the client, and act as its user (RFC 9700, 4.5).
	InsecureNoPKCE bool
}

// A client comes from Config.Clients, from a registration or from a metadata document.
type client struct {
	ID           string   `json:"id"`
	Name         string   `json:"name"`
	Secret       digest   `json:"secret,omitempty"`
	RedirectURIs []string `json:"redirect_uris"`
	NoRefresh    bool     `json:"no_refresh,omitzero"`

	trusted bool   // true for one of Config.Clients or Config.Machines
	host    string // the host of its metadata document, or empty
	noPKCE  bool
	keys    *keySource // nil unless it may use private_key_jwt
	// keysOptional is set if its document offers the method none too, as ChatGPT's does.
	keysOptional bool
	machine      *machineRights // nil unless it is one of Config.Machines
}

// A clientAuth is how a grant's client authenticates. The grant remembers it, so
// that the client's id cannot later stand for one that needs less.
type clientAuth string

const (
	byIDAlone  clientAuth = "none"
	bySecret   clientAuth = "secret"
	byKey      clientAuth = "key"
	byDocument clientAuth = "document" // its id alone, which is the URL of a document
)

// auth returns the least that c must do to authenticate.
func (c *client) auth() clientAuth {
	switch {
	case c.Secret != "":
		return bySecret
	case c.keys != nil && !c.keysOptional:
		return byKey
	case c.host != "":
		return byDocument
	}
	return byIDAlone
}

// parseClients returns the Clients and the Machines, by id.
func (c *Config) parseClients(f *faults.List) map[string]*client {
	clients := make(map[string]*client)
	add := func(field string, parsed *client) {
		if !isVisibleASCII(parsed.ID) || len(parsed.ID) > maxURL {
			f.Add(field+".ID", "%q is not a client id; use ASCII with no space", parsed.ID)
		} else if clients[parsed.ID] != nil {
			f.Add(field+".ID", "%q is listed twice; remove one", parsed.ID)
		}
		clients[parsed.ID] = parsed
	}
	for i, given := range c.Clients {
		field := fmt.Sprintf("Clients[%d]", i)
		add(field, c.parseClient(f, field, given))
	}
	for i, given := range c.Machines {
		field := fmt.Sprintf("Machines[%d]", i)
		add(field, c.parseMachine(f, field, given))
	}
	if len(clients) == 0 && c.DisableRegistration && c.DisableClientDocuments {
		f.Add("Clients", "it is empty, and no other client can sign in; list one, or allow registration or client documents")
	}
	return clients
}

func (c *Config) parseClient(f *faults.List, field string, given Client) *client {
	if len(given.RedirectURIs) == 0 && c.Enterprise == nil {
		f.Add(field+".RedirectURIs", "it is empty; list where the client takes its codes, or move a client with no user to Machines")
	}
	for i, uri := range given.RedirectURIs {
		if err := checkRedirectURI(uri, c.RedirectSchemes); err != nil {
			f.Add(fmt.Sprintf("%s.RedirectURIs[%d]", field, i), "%q %w; use https, loopback http or one of the RedirectSchemes", uri, err)
		}
	}
	f.AddIf(given.InsecureNoPKCE && given.Secret == "", field+".InsecureNoPKCE", "with no Secret either, whoever sees a code could redeem it; set a Secret")
	return &client{
		ID: given.ID, Name: cmp.Or(given.Name, given.ID), Secret: parseSecret(f, field, given.Secret), RedirectURIs: slices.Clone(given.RedirectURIs),
		trusted: true, noPKCE: given.InsecureNoPKCE, keys: parseListedKeys(f, field, given.Secret, given.Keys, given.JWKSURL),
	}
}

func parseSecret(f *faults.List, field, secret string) digest {
	switch {
	case secret == "":
		return ""
	case len(secret) < minSecret:
		f.Add(field+".Secret", "it is short enough to guess; use %d or more random characters, as from crypto/rand.Text", minSecret)
	case secret != strings.TrimSpace(secret):
		f.Add(field+".Secret", "it starts or ends with a space or a line break; trim it")
	}
	return digestOf(secret)
}

// findClient returns the client with the given id, for a sign-in in a browser.
func (s *Server) findClient(r *http.Request, id string) (*client, error) {
	c, err := s.findAnyClient(r, id)
	if err == nil && len(c.RedirectURIs) == 0 {
		return nil, refuse("unauthorized_client", "This client cannot sign users in through a browser.").becausef("it is listed with no RedirectURIs")
	}
	return c, err
}

// findAnyClient returns the client or the machine with the given id, which r has sent.
func (s *Server) findAnyClient(r *http.Request, id string) (*client, error) {
	switch {
	case id == "":
		return nil, refuse("invalid_client", "The client_id is missing.")
	case s.clients[id] != nil:
		return s.clients[id], nil
	case strings.Contains(id, "://") && !s.cfg.DisableClientDocuments:
		from, err := s.addressKey(r)
		if err != nil {
			return nil, err
		}
		return s.documents.client(r.Context(), id, from)
	case !s.cfg.DisableRegistration:
		registered, err := s.registrations.get(r.Context(), id)
		if err == nil {
			return &registered.data, nil
		} else if !errors.Is(err, ErrNotFound) {
			return nil, err
		}
	}
	why := "it is not in Config.Clients, and has no registration: an unused one expires after a day, and with no Config.Store all end at a restart"
	if strings.Contains(id, "://") {
		why = "it is not in Config.Clients, and Config.DisableClientDocuments is set"
	} else if s.cfg.DisableRegistration {
		why = "it is not in Config.Clients, and Config.DisableRegistration is set"
	}
	return nil, refuse("invalid_client", "This server does not know the client, or no longer does. Remove the server from the client and add it again.").because(errors.New(why))
}

// displayName makes a client's own name one short line, without the invisible
// characters that could reorder the text around it.
func displayName(name string) string {
	name = strings.Map(func(r rune) rune {
		if !unicode.IsGraphic(r) && !unicode.IsSpace(r) {
			return -1
		}
		return r
	}, name)
	name = strings.Join(strings.Fields(name), " ")
	if runes := []rune(name); len(runes) > maxName {
		return string(runes[:maxName-1]) + "…"
	}
	return name
}
