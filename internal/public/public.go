// Package public fetches URLs that someone outside has chosen, without letting
// them reach into the server's own network.
package public

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"slices"
	"time"
)

// timeout bounds a dial, and a TLS handshake.
const timeout = 5 * time.Second

// ErrNoAddress is the error for a host that has no public address, or none at all.
var ErrNoAddress = errors.New("no public address")

// A Network resolves and dials hosts. Tests replace both functions.
type Network struct {
	Lookup func(ctx context.Context, network, host string) ([]netip.Addr, error)
	Dial   func(ctx context.Context, network, address string) (net.Conn, error)
}

// System returns the real network.
func System() Network {
	// The timeout leaves time for another address when one never answers.
	return Network{net.DefaultResolver.LookupNetIP, (&net.Dialer{Timeout: 2 * time.Second}).DialContext}
}

// Transport returns a transport for URLs that anyone can choose. It
// connects to the very address that it has checked, so DNS cannot change its
// answer in between, and uses no proxy, which would resolve the name again.
//
// It also connects to the addresses in allowed.
func Transport(n Network, allowed ...netip.Prefix) *http.Transport {
	special := specialUse()
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, timeout) // a Transport lets a dial outlive its request
		defer cancel()
		host, port, err := net.SplitHostPort(address)
		if err != nil {
			return nil, err
		}
		addrs, err := n.Lookup(ctx, "ip", host)
		if dns, ok := errors.AsType[*net.DNSError](err); ok && dns.IsNotFound {
			return nil, fmt.Errorf("%w: %w", ErrNoAddress, err) // the same error as for an internal name, so that callers cannot discover those
		} else if err != nil {
			return nil, err
		}
		err = fmt.Errorf("%w among %v", ErrNoAddress, addrs)
		for _, addr := range addrs {
			addr = addr.Unmap()
			has := func(p netip.Prefix) bool { return p.Contains(addr) }
			if addr.Zone() != "" || slices.ContainsFunc(special, has) && !slices.ContainsFunc(allowed, has) {
				continue
			}
			var conn net.Conn
			if conn, err = n.Dial(ctx, "tcp", net.JoinHostPort(addr.String(), port)); err == nil {
				return conn, nil
			}
		}
		return nil, err
	}
	return Unguarded(dial)
}

// Unguarded returns a transport with the bounds of [Transport], which connects
// wherever dial does.
func Unguarded(dial func(ctx context.Context, network, address string) (net.Conn, error)) *http.Transport {
	return &http.Transport{
		DialContext:            dial,
		DisableKeepAlives:      true,
		TLSHandshakeTimeout:    timeout,
		MaxResponseHeaderBytes: 16 << 10,
	}
}

// specialUse returns the blocks of IANA's special-purpose address registries
// (RFC 6890), multicast, and all of IPv6 that is not global unicast.
func specialUse() []netip.Prefix {
	var prefixes []netip.Prefix
	for _, text := range []string{
		"0.0.0.0/8", "10.0.0.0/8", "100.64.0.0/10", "127.0.0.0/8", "169.254.0.0/16", "172.16.0.0/12",
		"192.0.0.0/24", "192.0.2.0/24", "192.31.196.0/24", "192.52.193.0/24", "192.88.99.0/24", "192.168.0.0/16",
		"192.175.48.0/24", "198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24", "224.0.0.0/3",
		"168.63.129.16/32",             // Azure's host agent, at an address that looks public
		"::/3", "4000::/2", "8000::/1", // all but 2000::/3
		"2001::/23", "2001:db8::/32", "2002::/16", "2620:4f:8000::/48", "3fff::/20",
	} {
		prefixes = append(prefixes, netip.MustParsePrefix(text))
	}
	return prefixes
}
