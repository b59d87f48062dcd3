package ratelimit

import (
	"crypto/sha256"
	"encoding/binary"
	"net/http"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/exchange"
)

// A key stands for whatever a limit counts apart. As a digest it has one size
// whatever a caller sends, names nobody in a Store, and cannot be chosen to
// collide with another's under httprate's faster hash.
type key = [16]byte

// A request is what the keys of one request are made from.
type request struct {
	*http.Request
	x *exchange.Exchange
	// caller is the key under Config.By, which most limits share.
	caller key
}

// key returns req's key under by, an entry of Limit.Tools and the app's own
// value. Replicas of different versions share counts, so the text must not change.
func (l *Limiter) key(req *request, by By, tool, own string) key {
	text := make([]byte, 0, 512)
	part := func(kind byte, s string) {
		text = append(binary.AppendUvarint(append(text, kind), uint64(len(s))), s...)
	}
	who := req.x.Caller()
	if who == nil && by.readsCaller() {
		by = by&ByTool | ByAddress
	}
	if by&ByClient != 0 && who.ClientID == "" {
		by = by&^ByClient | ByPrincipal
	}
	if by&ByPrincipal != 0 {
		part('p', who.Key)
	}
	if by&ByClient != 0 {
		part('i', who.Issuer)
		part('c', who.ClientID)
	}
	if by&ByAddress != 0 {
		part('a', l.address(req))
	}
	if by&ByTool != 0 {
		part('t', tool)
	}
	if tenant := req.x.TenantName(); tenant != "" && by != Everyone {
		part('n', tenant)
		if by&ByAddress == 0 && req.x.IsStranger() { // who must not use up the members' count
			part('x', "")
		}
	}
	part('k', own)
	sum := sha256.Sum256(text)
	return key(sum[:])
}

func (by By) readsCaller() bool { return by&(ByPrincipal|ByClient) != 0 }

// address returns the caller's address, or "" for all who have none.
func (l *Limiter) address(req *request) string {
	if req.x.Local {
		return "local"
	}
	addr := l.clientAddr(req.Request)
	if !addr.IsValid() {
		l.warnNoAddress.Do(func() {
			req.x.Logger(l.log).Warn("mcpmount: a request has no address, so all such requests share their limits; " +
				"have ratelimit's Config.ClientAddr return one")
		})
		return ""
	}
	return address.Group(addr, address.Subnet).String()
}
