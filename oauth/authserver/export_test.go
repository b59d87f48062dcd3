package authserver

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"net"
	"net/http"
	"net/netip"

	"github.com/mcpmount/mcpmount/internal/public"
)

// SetNetwork makes s fetch client documents through its real guard, but with
// the test's resolver and dialer, so that no test contacts the address it names.
func SetNetwork(s *Server, roots *x509.CertPool,
	lookup func(ctx context.Context, network, host string) ([]netip.Addr, error),
	dial func(ctx context.Context, network, address string) (net.Conn, error),
) {
	transport := public.Transport(public.Network{Lookup: lookup, Dial: dial})
	transport.TLSClientConfig = &tls.Config{RootCAs: roots}
	s.documents.transport = transport
	for _, proxied := range s.documents.proxied {
		if t, ok := proxied.(*http.Transport); ok {
			t.TLSClientConfig = &tls.Config{RootCAs: roots}
		}
	}
}

// SetTransport makes s fetch client documents with no network at all.
func SetTransport(s *Server, transport http.RoundTripper) { s.documents.transport = transport }

// Sizes returns how many entries s's tables in memory hold.
func Sizes(s *Server) (tokens, documents, addresses int) {
	return len(s.verified.tokens), len(s.documents.cache), len(s.registering.counts)
}

// ChargeRegistration counts a registration without making one.
func ChargeRegistration(s *Server, r *http.Request) bool {
	from, err := s.addressKey(r)
	return err == nil && s.registering.charge(from, 1) == 0
}

// MemoryHeld returns how many records and owners a memory store has not freed.
func MemoryHeld(store Store) (records, owners int) {
	m, _ := store.(*memoryStore)
	return len(m.records), len(m.owned)
}

// GitHubURLs returns the site and the API that l would use.
func GitHubURLs(l GitHubLogin) (site, api string) { return l.urls() }
