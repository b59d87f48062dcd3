package authserver

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strings"
	"time"
)

const (
	codeTTL = 5 * time.Minute
	// maxFamilies caps a user's sign-ins. The least recently used makes room.
	maxFamilies = 100
)

// A family is one consent and every token that descends from it. It is a single
// record, so each step from code to token to token is one atomic write.
type family struct {
	Request   authorization `json:"request"`
	User      Identity      `json:"user"`
	Created   time.Time     `json:"created"`
	Code      digest        `json:"code"`
	Refresh   refreshState  `json:"refresh,omitzero"`
	Refreshed time.Time     `json:"refreshed,omitzero"` // zero until the code is redeemed
}

func (f *family) redeemed() bool { return !f.Refreshed.IsZero() }

// sendCode finishes an authorization that the user has agreed to, by sending the
// browser to the client with a code.
func (s *Server) sendCode(w http.ResponseWriter, r *http.Request, a *authorization, who Identity) {
	code, err := s.startFamily(r.Context(), *a, who)
	if err != nil {
		s.redirectError(w, r, a, err)
		return
	}
	familyID, _, _ := strings.Cut(code, ".")
	s.rememberAllowed(w, r, a, familyID)
	seeOther(w, s.responseURL(a, url.Values{"code": {code}}))
}

func (s *Server) startFamily(ctx context.Context, a authorization, who Identity) (code string, err error) {
	if _, a.Scopes, err = s.allowedScopes(ctx, who, &a); err != nil {
		return "", err
	}
	if err := s.makeRoomForFamily(ctx, who.Subject); err != nil {
		return "", err
	}
	a.State = nil
	id, secret, now := rand.Text(), rand.Text(), time.Now()
	err = s.families.put(ctx, &row[family]{
		id: id, owner: who.Subject, expires: now.Add(min(codeTTL, s.cfg.MaxGrantAge)),
		data: family{Request: a, User: who, Created: now, Code: digestOf(secret)},
	})
	if err != nil {
		return "", err
	}
	s.log().InfoContext(ctx, "authserver: granted", "subject", who.Subject, "client", clientForLog(a.ClientID), "resource", a.Resource, "scopes", a.Scopes, "refresh", !a.NoRefresh)
	return id + "." + secret, nil
}

func (s *Server) makeRoomForFamily(ctx context.Context, subject string) error {
	rows, err := s.families.list(ctx, subject)
	if err != nil || len(rows) < maxFamilies {
		return err
	}
	lastUse := func(f *row[family]) time.Time { return cmp.Or(f.data.Refreshed, f.data.Created) }
	slices.SortFunc(rows, func(a, b *row[family]) int { return lastUse(b).Compare(lastUse(a)) })
	for _, f := range rows[maxFamilies-1:] {
		if err := s.endFamily(ctx, f, "the user has too many sign-ins"); err != nil {
			return err
		}
	}
	return nil
}

// endFamily revokes all of a family's tokens. It goes on if the caller hangs up,
// or a thief could replay a token and hang up to keep the grant alive.
func (s *Server) endFamily(ctx context.Context, f *row[family], why string) error {
	ctx = context.WithoutCancel(ctx)
	defer s.verified.recheck(f.id) // a delete that reports an error may still have taken effect
	if err := s.families.delete(ctx, f.id); err != nil {
		return err
	}
	s.log().InfoContext(ctx, "authserver: revoked", "subject", f.owner, "client", clientForLog(f.data.Request.ClientID), "why", why)
	return nil
}

// A Grant is all that a user has allowed one client, over however many sign-ins.
type Grant struct {
	// ClientID is what [Server.Revoke] takes.
	ClientID string
	// ClientName and Destination are as on the newest consent page. The client
	// chose them: see [Consent]. For an ID-JAG, Destination is the identity provider's host.
	ClientName, Destination string
	// Resources are the endpoints that it may call.
	Resources []string
	// Scopes are what the user agreed to.
	Scopes []Scope
	// Created is when the user first agreed, and Refreshed when the client last got a token.
	Created, Refreshed time.Time
}

// Grants lists the clients that can act for a user, the newest first.
func (s *Server) Grants(ctx context.Context, subject string) ([]Grant, error) {
	if !s.made() {
		return nil, errNotMade
	}
	rows, err := s.families.list(ctx, subject)
	if err != nil {
		return nil, fmt.Errorf("authserver: listing grants: %w", err)
	}
	slices.SortFunc(rows, func(a, b *row[family]) int {
		return cmp.Or(b.data.Created.Compare(a.data.Created), cmp.Compare(a.id, b.id))
	})
	var grants []Grant
	scopes := make(map[string][]string)
	for _, f := range rows {
		if !f.data.redeemed() {
			continue
		}
		a := f.data.Request
		i := slices.IndexFunc(grants, func(g Grant) bool { return g.ClientID == a.ClientID })
		if i < 0 {
			name, _ := destination(a.RedirectURI)
			i, grants = len(grants), append(grants, Grant{ClientID: a.ClientID, ClientName: a.ClientName, Destination: name})
		}
		g := &grants[i]
		g.Created = f.data.Created
		if f.data.Refreshed.After(g.Refreshed) {
			g.Refreshed = f.data.Refreshed
		}
		if !slices.Contains(g.Resources, a.Resource) {
			g.Resources = append(g.Resources, a.Resource)
		}
		scopes[a.ClientID] = append(scopes[a.ClientID], a.Scopes...)
		g.Scopes = s.describe(scopes[a.ClientID])
	}
	return grants, nil
}

// Revoke ends all that a user has allowed a client, if anything. Its codes and
// refresh tokens stop at once. So do its access tokens at this Server, and at
// other replicas within [Config.RevocationDelay].
func (s *Server) Revoke(ctx context.Context, subject, clientID string) error {
	return s.revoke(ctx, subject, func(id string) bool { return id == clientID })
}

// RevokeAll is [Server.Revoke] for every client of a user, as after a change of password.
func (s *Server) RevokeAll(ctx context.Context, subject string) error {
	return s.revoke(ctx, subject, func(string) bool { return true })
}

func (s *Server) revoke(ctx context.Context, subject string, match func(clientID string) bool) error {
	if !s.made() {
		return errNotMade
	}
	rows, err := s.families.list(ctx, subject)
	if err != nil {
		return fmt.Errorf("authserver: revoking: %w", err)
	}
	for _, f := range rows {
		if !match(f.data.Request.ClientID) {
			continue
		}
		if err := s.endFamily(ctx, f, "the app revoked it"); err != nil {
			return fmt.Errorf("authserver: revoking: %w", err)
		}
	}
	return nil
}
