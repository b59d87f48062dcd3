package reqctx

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"unicode"
	"unicode/utf8"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/internal/results"
	"github.com/mcpmount/mcpmount/internal/wiring"
)

// WorkspacesConfig configures [Workspaces]. The zero value reads a workspace's
// id and refuses every root.
type WorkspacesConfig struct {
	// AllowedRoots are the directories that a request's root may be, or be
	// inside. They must exist. The default is DefaultRoot alone.
	AllowedRoots []string
	// DefaultRoot is the root of a request that names none. It may be empty,
	// and is otherwise inside AllowedRoots.
	DefaultRoot string
	// ContextHeaders are the names to read into [Workspace.Values]: "project-id"
	// for X-MCP-CTX-Project-Id. A name starts with a Latin letter and has only
	// letters, digits, - and _. Other X-MCP-CTX-* headers are ignored.
	ContextHeaders []string
	// Allow reports whether who may use ws. Without it every caller may use
	// every allowed directory and claim any id, which suits only callers who
	// trust each other. An error means that it could not tell, and the answer
	// is 503. It is called concurrently.
	//
	// It is asked about the default root too: a caller who named no workspace
	// and may not use that one goes on with none. It is never asked about an
	// anonymous caller, who may use none.
	Allow func(ctx context.Context, who Principal, ws Workspace) (bool, error)
	// Logger is told of refusals. The default is the endpoint's, or [slog.Default].
	Logger *slog.Logger
}

// Workspaces gives each request the [Workspace] that its headers name. It is
// safe for concurrent use.
type Workspaces struct {
	allowed  allowedRoots
	fallback atomic.Pointer[exchange.Workspace] // of a request with no headers; nil if there is no default root
	values   []workspaceHeader
	allow    func(context.Context, Principal, Workspace) (bool, error)
	log      *slog.Logger
	stale    sync.Once
}

const (
	workspacePiece = "workspace"
	maxHeaderValue = 4096 // Linux's PATH_MAX
)

// A workspaceHeader is a header's key in an [http.Header], and its name in
// [Workspace.Values].
type workspaceHeader struct{ key, name string }

// NewWorkspaces checks cfg and returns its Workspaces.
func NewWorkspaces(cfg WorkspacesConfig) (*Workspaces, error) {
	s := &Workspaces{allow: cfg.Allow, log: cfg.Logger}
	f := faults.In("reqctx: WorkspacesConfig")
	for i, path := range cfg.AllowedRoots {
		if dir, err := realDir(path); err != nil {
			f.Add(fmt.Sprintf("AllowedRoots[%d]", i), "%q cannot be opened: %w; name a directory that exists", path, err)
		} else {
			s.allowed = append(s.allowed, dir)
		}
	}
	if cfg.DefaultRoot != "" {
		dir, err := realDir(cfg.DefaultRoot)
		if err != nil {
			f.Add("DefaultRoot", "%q cannot be opened: %w; name a directory that exists", cfg.DefaultRoot, err)
		} else if f.Err() == nil {
			if len(s.allowed) == 0 {
				s.allowed = allowedRoots{dir}
			}
			if _, err := s.SetDefaultRoot(dir); err != nil {
				f.Add("DefaultRoot", "%q %w; add it to AllowedRoots", cfg.DefaultRoot, errors.Unwrap(err))
			}
		}
	}
	valid := regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_-]*$`)
	for i, name := range cfg.ContextHeaders {
		const prefix = "X-Mcp-Ctx-"
		h := workspaceHeader{http.CanonicalHeaderKey(prefix + name), name}
		switch {
		case !valid.MatchString(name):
			f.Add(fmt.Sprintf("ContextHeaders[%d]", i), "%q is not a name; start with a Latin letter and use only letters, digits, - and _", name)
		case strings.HasPrefix(h.key, prefix+prefix):
			f.Add(fmt.Sprintf("ContextHeaders[%d]", i), "%q is a whole header; give only what follows X-MCP-CTX-", name)
		case slices.ContainsFunc(s.values, func(other workspaceHeader) bool { return other.key == h.key }):
			f.Add(fmt.Sprintf("ContextHeaders[%d]", i), "%q is there twice, since headers ignore letter case; remove one", name)
		}
		s.values = append(s.values, h)
	}
	if err := f.Err(); err != nil {
		return nil, err
	}
	return s, nil
}

// DefaultRoot returns the root of a request that names none, or "".
func (s *Workspaces) DefaultRoot() string { return rootOf(s.fallback.Load()) }

// SetDefaultRoot changes the default root and returns the one before. It holds
// dir to the rules for a header's root, so dir may come from a caller. Requests
// that are under way keep the root that they have.
func (s *Workspaces) SetDefaultRoot(dir string) (previous string, _ error) {
	root, err := s.allowed.admit(dir)
	if err != nil {
		return "", fmt.Errorf("the project root %q %w", message.Clip(dir), err)
	}
	return rootOf(s.fallback.Swap(&exchange.Workspace{Root: root})), nil
}

func rootOf(ws *exchange.Workspace) string {
	if ws == nil {
		return ""
	}
	return ws.Root
}

// ContextHeaders returns a copy of [WorkspacesConfig.ContextHeaders].
func (s *Workspaces) ContextHeaders() []string {
	names := make([]string, len(s.values))
	for i, h := range s.values {
		names[i] = h.name
	}
	return names
}

// Middleware sets the request's workspace, in place of any earlier one, or
// refuses the request. Put it after authentication and before a policy.
//
// Lists and resources may depend on the workspace, so their results are marked
// as private, with no time to live.
func (s *Workspaces) Middleware(next http.Handler) http.Handler {
	wiring.MustBeMade(s != nil, "reqctx.NewWorkspaces")
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := exchange.Begin(w, r)
		if x.StaleOnce == nil {
			x.StaleOnce = &s.stale
		}
		ws, named, refusal := s.read(x, r.Header)
		if x.JudgedBy == "approval" {
			refusal = exchange.Misordered(workspacePiece, "a call was approved before its workspace was known: move the approval gate after the workspaces")
		}
		if refusal == nil && s.allow != nil {
			ws, refusal = s.authorize(r.Context(), x, ws, named)
		}
		var m *message.Message
		if refusal == nil {
			m, refusal = exchange.Read(w, r)
		}
		if refusal != nil {
			exchange.Refuse(w, r, s.log, refusal)
			return
		}
		x.SetWorkspace(ws)
		// No cache keys on a workspace's headers. That goes for a request with
		// none too: its result would be served to one that has them.
		if results.Cacheable(r, m) {
			w, r = results.Private(w, r, results.Piece{Name: workspacePiece, Log: s.log}, true)
		}
		next.ServeHTTP(w, r)
	})
}

// read returns the request's workspace, and whether its headers had a say in it.
func (s *Workspaces) read(x *exchange.Exchange, h http.Header) (_ *exchange.Workspace, named bool, _ *exchange.Refusal) {
	root, refusal := headerText(h, "X-Mcp-Project-Root")
	if refusal != nil {
		return nil, true, refusal
	}
	id, refusal := headerText(h, "X-Mcp-Workspace-Id")
	if refusal != nil {
		return nil, true, refusal
	}
	var values map[string]string
	for _, declared := range s.values {
		value, refusal := headerText(h, declared.key)
		if refusal != nil {
			return nil, true, refusal
		}
		if value != "" {
			if values == nil {
				values = make(map[string]string)
			}
			values[declared.name] = value
		}
	}
	if root == "" && id == "" && values == nil {
		return s.fallback.Load(), false, nil
	}
	if s.allow != nil && x.Caller() == nil { // before a look at the disk could tell a stranger what is there
		return nil, true, x.NeedSignIn(workspacePiece, nil)
	}
	ws := &exchange.Workspace{Root: s.DefaultRoot(), ID: id, Values: values}
	if root != "" {
		var err error
		if ws.Root, err = s.allowed.admit(root); err != nil {
			return nil, true, s.refuseRoot(root, err)
		}
	}
	return ws, true, nil
}

// headerText returns a header's one value. An empty header is an absent one.
func headerText(h http.Header, key string) (text string, _ *exchange.Refusal) {
	for _, value := range h[key] {
		if value = strings.Trim(value, " \t"); value == "" || value == text {
			continue
		}
		if text != "" {
			return "", badHeader(key, "is given twice, with different values")
		}
		text = value
	}
	if len(text) > maxHeaderValue {
		return "", badHeader(key, fmt.Sprintf("is longer than %d bytes", maxHeaderValue))
	}
	if !utf8.ValidString(text) { // JavaScript's fetch sends "é" as one byte, in Latin-1
		runes := make([]rune, len(text))
		for i := range runes {
			runes[i] = rune(text[i])
		}
		text = string(runes)
	}
	if strings.ContainsFunc(text, unicode.IsControl) {
		return "", badHeader(key, "holds a control character")
	}
	return text, nil
}

func badHeader(key, problem string) *exchange.Refusal {
	return &exchange.Refusal{
		Piece: workspacePiece, Reason: "invalid_header", Status: http.StatusBadRequest,
		Message: fmt.Sprintf("The %s header %s.", key, problem),
	}
}

func (s *Workspaces) refuseRoot(root string, why error) *exchange.Refusal {
	f := &exchange.Refusal{
		Piece: workspacePiece, Reason: "root_not_allowed", Status: http.StatusForbidden,
		Cause: fmt.Errorf("the project root %q %w", message.Clip(root), why),
	}
	fix := "Use another, or ask the server's operator to allow it."
	switch {
	case errors.Is(why, errRelative):
		f.Reason, fix = "root_not_absolute", "Send the directory's whole path, with no quotes and no file://."
	case errors.Is(why, errMissing) && s.allow != nil:
		return denied(f.Cause) // which directories exist may be another caller's business
	case errors.Is(why, errMissing):
		f.Reason, fix = "root_missing", "Check the X-MCP-Project-Root header."
	}
	f.Message = fmt.Sprintf("The project root %q %v. %s", message.Clip(root), why, fix)
	return f
}

func denied(cause error) *exchange.Refusal {
	return &exchange.Refusal{
		Piece: workspacePiece, Reason: "workspace_denied", Status: http.StatusForbidden, Cause: cause,
		Message: "This workspace does not exist, or you may not use it. Check its root and its id.",
	}
}

// authorize returns the workspace that the caller goes on with.
func (s *Workspaces) authorize(ctx context.Context, x *exchange.Exchange, ws *exchange.Workspace, named bool) (*exchange.Workspace, *exchange.Refusal) {
	x.JudgedBy = workspacePiece
	caller := x.Caller()
	if ws == nil || caller == nil {
		return nil, nil
	}
	switch ok, err := s.allow(ctx, Principal(caller.Clone()), Workspace(*ws).clone()); {
	case err != nil:
		return nil, exchange.Unavailable(workspacePiece, err)
	case ok:
		return ws, nil
	case named:
		return nil, denied(fmt.Errorf("the Allow hook refused the root %q with the id %q", message.Clip(ws.Root), message.Clip(ws.ID)))
	}
	return nil, nil
}
