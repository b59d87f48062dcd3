package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"

	"github.com/redis/go-redis/v9"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/access"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/seed"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/store"
	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/oauth/authserver"
	"github.com/mcpmount/mcpmount/ratelimit"
	"github.com/mcpmount/mcpmount/ratelimit/redislimit"
	"github.com/mcpmount/mcpmount/reqctx"
	"github.com/mcpmount/mcpmount/sessions"
	"github.com/mcpmount/mcpmount/sessions/redisstore"
)

// A shop holds the options, and the database, access file and Redis that they name.
type shop struct {
	options
	log    *slog.Logger
	access *access.File
	db     *store.DB
	// local is the principal of every caller when there is no sign-in, and otherwise nil.
	local *reqctx.Principal
	// records keeps grants and approvals in db. It is nil unless the shop signs clients in itself.
	records authserver.Store

	// These are nil without -redis, which leaves the counts in memory.
	redis          *redis.Client
	sharedLimits   ratelimit.Store
	sharedSessions sessions.Store
}

func open(ctx context.Context, o options, file *access.File) (*shop, error) {
	s := &shop{options: o, access: file, log: slog.New(slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: o.logLevel}))}
	if err := errors.Join(s.simulateUser(), s.useRedis()); err != nil {
		return nil, err
	}
	data := seed.Shop
	if o.tools {
		data = func() seed.Data { return seed.Data{} } // the tools are the same with no rows
	}
	var err error
	s.db, err = store.Open(ctx, o.dbPath, data)
	return s, err
}

func (s *shop) simulateUser() error {
	role := s.role
	switch {
	case s.stdio:
	case s.auth != authNone:
		return nil
	case s.access.DefaultRole == "":
		return errors.New("-auth none makes every caller a user of the default role, so the access file needs a default_role")
	default:
		role = s.access.DefaultRole
	}
	user, err := s.access.Simulate(role)
	s.local = &user
	return err
}

// useRedis makes replicas count calls and sessions together.
func (s *shop) useRedis() error {
	if s.redisURL == "" {
		return nil
	}
	options, err := redis.ParseURL(s.redisURL)
	if err != nil { // the error is not shown, since it may quote a password
		return errors.New("-redis takes a URL such as redis://127.0.0.1:6379/0 or rediss://user:password@host:6380")
	}
	s.redis = redis.NewClient(options)
	if s.sharedLimits, err = redislimit.New(redislimit.Config{Client: s.redis, Name: name}); err != nil {
		return err
	}
	s.sharedSessions, err = redisstore.New(redisstore.Config{Client: s.redis, Name: name})
	return err
}

func (s *shop) close() error {
	if s.redis != nil {
		return errors.Join(s.db.Close(), s.redis.Close())
	}
	return s.db.Close()
}

// hideFailure sends the database's errors to the log and not to the model.
// Every other error of a tool's is meant for the model, and keeps its text.
func (s *shop) hideFailure(ctx context.Context, f gosdk.Failure) string {
	if !errors.Is(f.Err, store.ErrDatabase) {
		return ""
	}
	if ctx.Err() == nil {
		s.log.ErrorContext(ctx, fmt.Sprintf("a %s failed", f.Kind), "name", f.Name, "cause", f.Err)
	}
	return "The shop's database could not answer. Try again shortly."
}
