package approval

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/mcpmount/mcpmount/internal/address"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/route"
	"github.com/mcpmount/mcpmount/internal/wiring"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/reqctx"
)

// Config configures a [Gate]. It needs Tools or DestructiveTools, and then URL, User
// and LoginURL, unless Unattended decides every call. Its functions are called
// concurrently, with their request's context and no other deadline. An error from one is a 503.
type Config struct {
	// Tools are the tools whose calls need approval.
	Tools Rules
	// DestructiveTools takes the place of Tools["*"], and of no other key, for tools
	// whose annotations say that they are destructive. A tool that has none, or that
	// the handler does not list, counts as destructive too. A chain that is built by hand needs
	// [mcpmw.Catalog.ProvideAnnotations] in front.
	DestructiveTools *Rule

	// URL is the page's public URL: "https://shop.example/approve". It must be https,
	// except on loopback. Its host may hold "{tenant}", for an app whose tenants each
	// have a host and a session of their own.
	URL string
	// User returns who is signed in to the app in this browser, or the zero User if
	// nobody is. Only the user whose Issuer and Subject are the caller's can see or
	// answer a call. tenant is the name in the link, which anyone can change, or empty.
	User func(r *http.Request, tenant string) (User, error)
	// LoginURL returns the URL of the app's login page. After the login, that page
	// must send the browser on to returnTo, which is a path and a query.
	LoginURL func(returnTo string) string
	// SwitchAccountURL is the same for a page where a user who is signed in can change
	// account. The default is LoginURL.
	SwitchAccountURL func(returnTo string) string
	// ClientName returns the name to show beside the id of a user's client, or "".
	ClientName func(ctx context.Context, who reqctx.Principal) string
	// Page writes the question in place of the built-in page. The headers against
	// framing and caching are already set. What it writes is sent once it has returned.
	Page func(http.ResponseWriter, *http.Request, Question)

	// Unattended decides a call that has no user to send to the page: one on stdio, a
	// machine's, or an anonymous one, for which who is the zero Principal. If it
	// reports true the call runs. Without it such calls are refused.
	Unattended func(ctx context.Context, who reqctx.Principal, call reqctx.Call) (bool, error)

	// Store keeps the approvals, and may be the authorization server's own. Replicas
	// need the same Store and URL, and no keys. The default is memory.
	Store authserver.Store
	// StoreTimeout is the deadline of the context that the Store gets. The default is 5 seconds.
	StoreTimeout time.Duration
	// TTL is how long a user has to answer, and then how long the answer holds. The
	// default is 10 minutes.
	TTL time.Duration
	// Wait is how long a call is held for the user's answer, once its client says
	// that it has opened the link. The default is 30 seconds.
	Wait time.Duration
	// MaxOpen is how many calls of one user may be waiting for an answer, denied, or
	// allowed and not yet run. The default is 20.
	MaxOpen int
	// MaxBytes caps a call's name, arguments and workspace together, since the page
	// shows them whole. The default is 256 KiB.
	MaxBytes int64
	// MaxRounds is how often an approved tool may ask its client for input. The default is 20.
	MaxRounds int

	// OnAnswer is told of each answer on the page, after it has been stored.
	OnAnswer func(context.Context, Answer)
	// Logger is told of answers and refusals. The default is [slog.Default], or the
	// endpoint's for a refused call.
	Logger *slog.Logger
}

// A User is a person who is signed in to the app.
type User struct {
	// Issuer and Subject are those of the [reqctx.Principal] that this user's clients have.
	Issuer, Subject string
	// Name is shown on the page. The default is the subject.
	Name string
}

// An Answer is what a user has said on the page.
type Answer struct {
	// ID is the attribute "approval" in the audit events of the call that asked and of
	// the call that ran. It is no secret, and does not lead to the page.
	ID string
	// Tenant, Issuer and Subject name the user.
	Tenant, Issuer, Subject string
	ClientID, Tool          string
	// Arguments, a JSON object, and Description are what the page showed. They are empty
	// when the user takes an approval back, since they have been erased by then.
	Arguments, Description string
	Allowed                bool
	// TooLate is set for a denial that came after the allowed call had begun to run.
	TooLate bool
}

const tenantMark = route.Tenant

func (c *Config) check(f *faults.List) {
	f.AddIf(len(c.Tools) == 0 && c.DestructiveTools == nil, "Tools", "it is empty, so no call would need approval; name some tools, or set DestructiveTools")
	if c.Unattended == nil || c.URL != "" || c.User != nil || c.LoginURL != nil {
		_, err := parsePageURL(c.URL)
		f.AddIf(err != nil, "URL", `%w; give the page's public URL, such as "https://shop.example/approve"`, err)
		f.AddIf(c.User == nil, "User", "it is nil; give a function that returns who is signed in to the app")
		f.AddIf(c.LoginURL == nil, "LoginURL", "it is nil; give a function that returns the URL of the app's login page")
	}
	f.AddIf(wiring.Unusable(c.Store), "Store", "it is nil or a zero value; make it with its constructor, or leave it out for memory")
	f.Duration("StoreTimeout", c.StoreTimeout, time.Millisecond)
	f.Duration("TTL", c.TTL, time.Second)
	f.Duration("Wait", c.Wait, time.Millisecond)
	f.NotNegative("MaxOpen", int64(c.MaxOpen))
	f.NotNegative("MaxBytes", c.MaxBytes)
	f.NotNegative("MaxRounds", int64(c.MaxRounds))
}

func (c Config) withDefaults() Config {
	if c.Store == nil {
		c.Store = authserver.NewMemoryStore()
	}
	if c.SwitchAccountURL == nil {
		c.SwitchAccountURL = c.LoginURL
	}
	c.StoreTimeout, c.TTL, c.Wait = cmp.Or(c.StoreTimeout, 5*time.Second), cmp.Or(c.TTL, 10*time.Minute), cmp.Or(c.Wait, 30*time.Second)
	c.MaxOpen, c.MaxBytes, c.MaxRounds = cmp.Or(c.MaxOpen, 20), cmp.Or(c.MaxBytes, 256<<10), cmp.Or(c.MaxRounds, 20)
	return c
}

// parsePageURL checks Config.URL. A tenant's place in the host is filled with an example.
func parsePageURL(text string) (*url.URL, error) {
	scheme, rest, _ := strings.Cut(text, "://")
	host, path, _ := strings.Cut(rest, "/")
	u, err := url.Parse(scheme + "://" + strings.ReplaceAll(host, tenantMark, "tenant") + "/" + path)
	switch {
	case text == "":
		return nil, errors.New("it is empty")
	case err != nil || u.Hostname() == "" || u.User != nil || strings.ContainsAny(text, "?#"):
		return nil, fmt.Errorf("%q is not a URL with only a scheme, a host and a path", text)
	case u.Scheme != "https" && (u.Scheme != "http" || !address.IsLoopback(u.Hostname())):
		return nil, fmt.Errorf("%q is not https, and not on loopback", text)
	}
	return u, route.Check(u.Path)
}
