package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"net/netip"
	"net/url"
	"os"
	"slices"
	"strings"
	"time"
)

// The values of -auth.
const (
	authOAuth = "oauth"
	authNone  = "none"
)

// These variables hold secrets, which no flag carries since other users can read flags.
const (
	passwordVariable = "SHOP_PASSWORD"     // the demo users'
	robotVariable    = "SHOP_ROBOT_SECRET" // that of the machine client "robot"
)

type options struct {
	addr, url, auth, issuer  string
	dbPath, accessPath       string
	redisURL, role, password string
	robotSecret              string
	rate, maxSessions        int
	idle                     time.Duration
	tokenTTL, refreshGrace   time.Duration
	logLevel                 slog.Level

	clientDocuments, insecureGrace, approve bool
	stdio, smoke, tools, validate           bool
}

// parseOptions reads the command line. It exits at -h, or at a flag that it does not know.
func parseOptions(args []string) (options, error) {
	var o options
	flags := flag.NewFlagSet(name, flag.ExitOnError)
	flags.StringVar(&o.addr, "addr", "127.0.0.1:4872", "the `address` to listen on; port 0 picks a free one")
	flags.StringVar(&o.url, "url", "", "the shop's public `URL`, such as https://shop.example (default: from -addr)")
	flags.StringVar(&o.auth, "auth", authOAuth, "the `method`: oauth, or none for one local user, on loopback only")
	flags.StringVar(&o.issuer, "issuer", "", "the `URL` of an outside issuer, in place of the shop's own")
	flags.StringVar(&o.dbPath, "db", "", "the SQLite `file` that keeps the data, the signing key and the grants (default: a fresh shop in memory)")
	flags.StringVar(&o.accessPath, "access", "", "the access `file` (default: the built-in one)")
	flags.StringVar(&o.redisURL, "redis", "", "the `URL` of a Redis or Valkey through which replicas share -rate and -max-sessions")
	flags.IntVar(&o.rate, "rate", 600, "the `calls` that each caller may make in a minute")
	flags.IntVar(&o.maxSessions, "max-sessions", 100, "the `number` of sessions that may be open")
	flags.DurationVar(&o.idle, "idle", 30*time.Minute, "how long a session may be idle")
	flags.DurationVar(&o.tokenTTL, "token-ttl", 15*time.Minute, "how long a client is told that an access token works; it works for 5 to 6s more")
	flags.DurationVar(&o.refreshGrace, "refresh-grace", 0, "how long the previous refresh token still works (default: a third of -token-ttl, at most 5m)")
	flags.BoolVar(&o.insecureGrace, "insecure-refresh-grace", false, "allow a -refresh-grace of -token-ttl or more, which hides the use of a stolen refresh token")
	flags.BoolVar(&o.clientDocuments, "client-documents", false, "accept a client whose id is a URL, and fetch that URL from the internet")
	flags.BoolVar(&o.approve, "approve", false, "make a deletion or a cancellation wait until its user allows it on a page of the shop")
	flags.TextVar(&o.logLevel, "log-level", slog.LevelInfo, "the `level`: debug, info, warn or error")
	flags.BoolVar(&o.stdio, "stdio", false, "serve MCP on standard input and output, and open no port")
	flags.StringVar(&o.role, "role", "anonymous", "the `role` of the caller, with -stdio")
	flags.BoolVar(&o.smoke, "smoke", false, "play a client against a fresh shop, and exit")
	flags.BoolVar(&o.tools, "tools", false, "print each tool as a model sees it, and exit")
	flags.BoolVar(&o.validate, "validate", false, "check the access file, and exit")
	if err := flags.Parse(args); err != nil {
		return o, err
	}
	if flags.NArg() > 0 {
		return o, fmt.Errorf("%q is not a flag; name an access file with -access, and see -h for the rest", flags.Arg(0))
	}
	var given, empty []string
	flags.Visit(func(f *flag.Flag) {
		if given = append(given, f.Name); f.Value.String() == "" {
			empty = append(empty, f.Name)
		}
	})
	if empty != nil { // an unset shell variable must not bring the built-in roles or logins
		return o, fmt.Errorf("-%s is empty; give it a value, or leave it out for the default", empty[0])
	}
	if o.dbPath == ":memory:" { // SQLite would give each connection a database of its own
		return o, errors.New("-db takes a file; leave it out for a shop in memory")
	}
	if o.smoke && !slices.Contains(given, "addr") {
		o.addr = "127.0.0.1:0" // so that it can run beside a shop
	}
	if o.smoke && !slices.Contains(given, "log-level") {
		o.logLevel = slog.LevelError
	}
	faults := errors.Join(o.checkMode(given), o.checkLimits(), o.checkIssuerFlags(given), o.settleAddress())
	if faults != nil {
		return o, faults
	}
	return o, o.settleAuth()
}

// checkMode refuses a flag that would be ignored.
func (o *options) checkMode(given []string) error {
	if slices.Contains(given, "role") && !o.stdio {
		return errors.New("-role needs -stdio; over HTTP a caller's role comes from their sign-in")
	}
	for _, mode := range []struct {
		on    bool
		flags []string // its own, and then those that it takes
	}{
		{o.stdio, []string{"stdio", "role", "access", "db", "rate", "approve", "log-level"}},
		{o.smoke, []string{"smoke", "addr", "access", "redis", "rate", "max-sessions", "idle", "log-level"}},
		{o.tools, []string{"tools", "access"}},
		{o.validate, []string{"validate", "access"}},
	} {
		for _, name := range given {
			if mode.on && !slices.Contains(mode.flags, name) {
				return fmt.Errorf("-%s does not go with -%s, which takes: -%s", name, mode.flags[0], strings.Join(mode.flags[1:], ", -"))
			}
		}
	}
	return nil
}

func (o *options) checkLimits() error {
	if o.rate <= 0 || o.maxSessions <= 0 || o.idle <= 0 {
		return errors.New("-rate, -max-sessions and -idle must be more than 0")
	}
	return nil
}

// checkIssuerFlags checks the flags of the shop's own authorization server.
func (o *options) checkIssuerFlags(given []string) error {
	for _, name := range []string{"token-ttl", "refresh-grace", "insecure-refresh-grace", "client-documents", "approve"} {
		if slices.Contains(given, name) && (o.issuer != "" || o.auth == authNone) {
			return fmt.Errorf("-%s is for the shop's own sign-in, so it does not go with -issuer or -auth none", name)
		}
	}
	switch {
	case o.tokenTTL < time.Second || o.tokenTTL > 30*24*time.Hour:
		return errors.New("-token-ttl must be from 1s to 720h")
	case o.refreshGrace < 0:
		return errors.New("-refresh-grace must not be negative")
	case o.refreshGrace >= o.tokenTTL && !o.insecureGrace:
		return errors.New("a -refresh-grace as long as -token-ttl hides the use of a stolen refresh token; shorten it, or add -insecure-refresh-grace")
	}
	return nil
}

// settleAddress leaves url as a bare origin, or empty if it is to come from the listener.
func (o *options) settleAddress() error {
	if _, _, err := net.SplitHostPort(o.addr); err != nil {
		return fmt.Errorf("-addr takes a host and a port, such as 127.0.0.1:4872, and not %q", o.addr)
	}
	if o.url == "" {
		if !o.onLoopback() {
			return fmt.Errorf("-addr %s can be reached from other machines, so -url must give the shop's public https URL", o.addr)
		}
		return nil
	}
	u, err := url.Parse(o.url)
	if err != nil || u.Host == "" || u.User != nil || u.RawQuery != "" || !slices.Contains([]string{"", "/mcp"}, strings.TrimSuffix(u.Path, "/")) {
		return errors.New("-url takes a scheme and a host with no path, such as https://shop.example")
	}
	if u.Scheme != "https" && (u.Scheme != "http" || !isLoopback(u.Hostname())) {
		return errors.New("-url must be https, or http on loopback")
	}
	o.url = u.Scheme + "://" + strings.ToLower(u.Host)
	return nil
}

// settleAuth sets the secrets, if the shop has a login.
func (o *options) settleAuth() error {
	switch {
	case o.auth != authOAuth && o.auth != authNone:
		return fmt.Errorf("-auth takes oauth or none, and not %q", o.auth)
	case o.auth == authNone && o.issuer != "":
		return errors.New("-issuer does not go with -auth none")
	case o.auth == authNone && !o.onLoopback():
		return errors.New("-auth none lets in everyone who can connect, so -addr and -url must be on loopback")
	case o.auth == authNone || o.issuer != "":
		return nil
	case os.Getenv(passwordVariable) == "" && !o.onLoopback():
		return fmt.Errorf("other machines can reach the shop, so set %s to a password of your own for its demo users", passwordVariable)
	}
	if o.robotSecret = strings.TrimSpace(os.Getenv(robotVariable)); o.robotSecret != "" && len(o.robotSecret) < 22 {
		return fmt.Errorf("%s needs 22 or more random characters, as from: openssl rand -hex 16", robotVariable)
	}
	o.password = cmp.Or(os.Getenv(passwordVariable), "demo")
	return nil
}

// onLoopback reports whether the shop is for this machine alone.
func (o *options) onLoopback() bool {
	host, _, _ := net.SplitHostPort(o.addr)
	u, err := url.Parse(o.url)
	return isLoopback(host) && err == nil && (o.url == "" || isLoopback(u.Hostname()))
}

func isLoopback(host string) bool {
	ip, err := netip.ParseAddr(host)
	return strings.EqualFold(host, "localhost") || err == nil && ip.IsLoopback()
}
