package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/url"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

type tenant struct {
	Plan    string   `json:"plan"`    // free or pro
	Members []string `json:"members"` // subjects of the shared issuer
	Issuer  string   `json:"issuer"`  // its own, whose users then take the place of Members
}

// A directory holds the tenants, where a real product has its database.
type directory struct {
	current atomic.Pointer[map[string]tenant]
}

// openDirectory reads the file, if one is named, and follows it until ctx ends.
func openDirectory(ctx context.Context, file string) (*directory, error) {
	d := new(directory)
	if file == "" {
		d.current.Store(&map[string]tenant{"acme": {Plan: "free", Members: []string{"ann"}}, "globex": {Plan: "pro", Members: []string{"ann", "bob"}}})
		return d, nil
	}
	if err := d.load(file); err != nil {
		return nil, err
	}
	go func() {
		for reported := ""; ctx.Err() == nil; time.Sleep(500 * time.Millisecond) {
			if err := d.load(file); err == nil {
				reported = ""
			} else if err.Error() != reported {
				reported = err.Error()
				slog.Error("the last good tenants stay in use", "cause", err)
			}
		}
	}()
	return d, nil
}

func (d *directory) load(file string) error {
	data, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	tenants, err := parseTenants(data)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	d.current.Store(&tenants)
	return nil
}

var (
	validName  = regexp.MustCompile(`^[a-z0-9][a-z0-9_.-]{0,62}$`)
	onLoopback = regexp.MustCompile(`^http://(localhost|127[.\d]+|\[::1\])([:/]|$)`)
)

func parseTenants(data []byte) (tenants map[string]tenant, _ error) {
	text, _, err := transform.Bytes(unicode.BOMOverride(transform.Nop), data)
	if err != nil {
		return nil, err
	}
	if err := json.Unmarshal(text, &tenants, json.RejectUnknownMembers(true)); err != nil || tenants == nil {
		return nil, errors.Join(err, errors.New(`write JSON such as {"acme": {"plan": "free", "members": ["ann"]}}`))
	}
	var faults []error
	for _, name := range slices.Sorted(maps.Keys(tenants)) {
		t := tenants[name]
		t.Plan, t.Issuer = strings.ToLower(strings.TrimSpace(t.Plan)), strings.TrimSpace(t.Issuer)
		tenants[name] = t
		issuer, err := url.Parse(t.Issuer)
		switch {
		case !validName.MatchString(name):
			faults = append(faults, fmt.Errorf("%q: a name has up to 63 lower-case letters, digits, '-', '_' and '.'", name))
		case t.Plan != "free" && t.Plan != "pro":
			faults = append(faults, fmt.Errorf("%s: the plan is %q, and must be free or pro", name, t.Plan))
		case slices.Contains(t.Members, ""):
			faults = append(faults, fmt.Errorf("%s: one of the members is empty", name))
		case t.Issuer != "" && (err != nil || issuer.Host == "" || issuer.Scheme != "https" && !onLoopback.MatchString(t.Issuer)):
			faults = append(faults, fmt.Errorf("%s: the issuer must be a URL that starts with https://, or http:// on loopback", name))
		}
	}
	return tenants, errors.Join(faults...)
}

func (d *directory) find(name string) (tenant, bool) {
	t, ok := (*d.current.Load())[name]
	return t, ok
}

// firstMember returns a user of the shared issuer, and their tenant.
func (d *directory) firstMember() (name, member string, ok bool) {
	tenants := *d.current.Load()
	for _, name := range slices.Sorted(maps.Keys(tenants)) {
		if t := tenants[name]; t.Issuer == "" && len(t.Members) > 0 {
			return name, t.Members[0], true
		}
	}
	return "", "", false
}
