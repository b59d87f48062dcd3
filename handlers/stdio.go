package handlers

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/stdio"
	"github.com/mcpmount/mcpmount/internal/wiring"
	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/reqctx"
)

const tokenVariable = "MCP_AUTH_TOKEN"

// StdioConfig configures [ServeStdio]. Set Principal or Verifier. For an
// [Endpoint] with OAuth, set neither to verify the token as the endpoint would.
type StdioConfig struct {
	// Principal is the caller of every request.
	Principal *reqctx.Principal
	// Verifier makes the caller from the token in MCP_AUTH_TOKEN. It is asked at
	// the start and for every message.
	Verifier oauth.Verifier
	// VerifyTimeout is the deadline of each call to Verifier. The default is 30 seconds.
	VerifyTimeout time.Duration
	// Tenant names the tenant of every request. An endpoint with Tenants needs it, and
	// the caller must be a member.
	Tenant string

	// In and Out are [os.Stdin] and [os.Stdout] if they are nil.
	In  io.Reader
	Out io.Writer
	// MaxBytes is the longest line. The default is an endpoint's own limit on a
	// body, or else 4 MiB.
	MaxBytes int64
	// Path is the path of the requests, for a handler that routes. The default
	// is an endpoint's own, or else /mcp.
	Path string
	// Logger must not write to Out. The default is an endpoint's own, or else
	// [slog.Default], which writes to standard error.
	Logger *slog.Logger
}

// ServeStdio serves h, any MCP handler with its middleware, to a client on
// standard input and output. Each line becomes a request in this process, and
// no port is opened. mcpmount's authentication and host guard let these requests
// through, and every other piece treats them as it would over HTTP.
//
// At the end of the input it answers the calls in flight and returns nil. If ctx
// ends or the output fails, it cancels them and returns the cause; a read of the
// input may then still be waiting.
func ServeStdio(ctx context.Context, h http.Handler, cfg StdioConfig) error {
	if h == nil || wiring.Unusable(h) {
		return errors.New("handlers: ServeStdio: the handler is nil or a zero value; pass an MCP handler, such as one from NewEndpoint")
	}
	observe := func(next http.Handler) http.Handler { return next }
	var tenants *reqctx.Tenants
	if e, ok := h.(*Endpoint); ok {
		tenants = e.tenants
		observe = e.observer.Middleware
		cfg.MaxBytes, cfg.Path, cfg.Logger = cmp.Or(cfg.MaxBytes, e.maxBytes), cmp.Or(cfg.Path, e.path), cmp.Or(cfg.Logger, e.log)
		if cfg.Principal == nil && cfg.Verifier == nil && e.auth != nil {
			cfg.Verifier = e.auth
		}
	}
	f := faults.In("handlers: StdioConfig")
	f.AddIf(tenants != nil && cfg.Tenant == "", "Tenant", "it is empty, and the endpoint has tenants; name one")
	f.AddIf(tenants == nil && cfg.Tenant != "", "Tenant", "the handler is not an Endpoint with Tenants; remove it")
	f.NotNegative("MaxBytes", cfg.MaxBytes)
	f.Duration("VerifyTimeout", cfg.VerifyTimeout, time.Millisecond)
	f.AddIf(wiring.Unusable(cfg.Verifier), "Verifier", "it is a nil pointer; get one from oauth.New")
	f.AddIf(cfg.Principal == nil && cfg.Verifier == nil, "Principal", "neither it nor Verifier is set, so the caller is unknown; set one of Principal and Verifier")
	f.AddIf(cfg.Principal != nil && cfg.Verifier != nil, "Principal", "Verifier is set too; set one of Principal and Verifier")
	if err := f.Err(); err != nil {
		return err
	}
	principal, err := cfg.principal()
	if err != nil {
		return err
	}
	if tenants != nil {
		if h, principal, err = asTenant(ctx, tenants, cfg.Tenant, h, principal); err != nil {
			return fmt.Errorf("handlers: StdioConfig.Tenant %q: %w", cfg.Tenant, err)
		}
	}
	if _, err := stdioCaller(ctx, principal); err != nil {
		return fmt.Errorf("handlers: the caller on stdio is not accepted: %w", err)
	}
	err = stdio.Serve(ctx, stdio.Config{
		Handler: h, Observe: observe, Path: cmp.Or(cfg.Path, "/mcp"),
		In: cmp.Or[io.Reader](cfg.In, os.Stdin), Out: cmp.Or[io.Writer](cfg.Out, os.Stdout),
		MaxLine: int(cmp.Or(cfg.MaxBytes, exchange.DefaultLimit)), Log: cmp.Or(cfg.Logger, slog.Default()),
		Caller: func(ctx context.Context) (*exchange.Caller, *exchange.Refusal) {
			caller, err := stdioCaller(ctx, principal)
			return caller, stdioRefusal(err)
		},
	})
	if err != nil {
		return fmt.Errorf("handlers: serving stdio: %w", err)
	}
	return nil
}

type principalSource func(context.Context) (reqctx.Principal, error)

func (cfg StdioConfig) principal() (principalSource, error) {
	if cfg.Principal != nil {
		p := reqctx.Principal((*exchange.Principal)(cfg.Principal).Clone())
		return func(context.Context) (reqctx.Principal, error) { return p, nil }, nil
	}
	// People paste a token with a line ending, or with its header's scheme.
	token := strings.TrimSpace(os.Getenv(tokenVariable))
	if scheme, rest, ok := strings.Cut(token, " "); ok && strings.EqualFold(scheme, "Bearer") {
		token = strings.TrimSpace(rest)
	}
	if token == "" {
		return nil, errors.New("handlers: " + tokenVariable + " is not set; put an access token in it")
	}
	return func(ctx context.Context) (reqctx.Principal, error) {
		ctx, cancel := context.WithTimeout(ctx, cmp.Or(cfg.VerifyTimeout, 30*time.Second))
		defer cancel()
		p, err := cfg.Verifier.Verify(ctx, token)
		if err != nil {
			err = fmt.Errorf("verifying %s: %w", tokenVariable, err)
		}
		return p, err
	}, nil
}

// asTenant sends h's requests to a tenant's URL, and verifies the caller for that tenant.
func asTenant(ctx context.Context, tenants *reqctx.Tenants, name string, h http.Handler, principal principalSource) (http.Handler, principalSource, error) {
	within, err := tenants.Context(ctx, name)
	if err != nil {
		return nil, nil, err
	}
	at, _ := url.Parse(exchange.From(within).Tenant().URL) // NewEndpoint has checked it
	atURL := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.Host, r.URL = at.Host, &url.URL{Path: cmp.Or(at.Path, "/")}
		h.ServeHTTP(w, r)
	})
	return atURL, func(ctx context.Context) (reqctx.Principal, error) {
		ctx, err := tenants.Context(ctx, name)
		if err != nil {
			return reqctx.Principal{}, err
		}
		return principal(ctx)
	}, nil
}

func stdioCaller(ctx context.Context, principal principalSource) (*exchange.Caller, error) {
	p, err := principal(ctx)
	if err != nil {
		return nil, err
	}
	if !p.Expiry.IsZero() && !time.Now().Before(p.Expiry) {
		return nil, fmt.Errorf("%w: it has expired", oauth.ErrInvalidToken)
	}
	return exchange.NewCaller(exchange.Principal(p))
}

func stdioRefusal(err error) *exchange.Refusal {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, oauth.ErrInvalidToken):
		return &exchange.Refusal{
			Piece: "stdio", Reason: "invalid_token", Status: http.StatusUnauthorized, Cause: err,
			Message: "The credentials have expired or been revoked. Start the server again with a new " + tokenVariable + ".",
		}
	}
	return exchange.Unavailable("stdio", err)
}
