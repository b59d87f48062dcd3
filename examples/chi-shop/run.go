package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/go-chi/chi/v5"

	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/access"
	"github.com/mcpmount/mcpmount/examples/chi-shop/internal/smoke"
	"github.com/mcpmount/mcpmount/handlers"
)

// drainTime is how long calls in flight get to finish at a shutdown.
const drainTime = 10 * time.Second

func exit(err error) {
	if err != nil {
		fmt.Fprintln(os.Stderr, name+": "+strings.ReplaceAll(err.Error(), "\n", "\n"+name+": "))
		os.Exit(1)
	}
}

func run() (err error) {
	o, err := parseOptions(os.Args[1:])
	if err != nil {
		return err
	}
	file, err := access.Load(o.accessPath)
	if err != nil {
		return err
	}
	if o.validate {
		fmt.Println("The access file has no faults. Its roles are:", strings.Join(file.RoleNames(), ", "))
		return nil
	}
	s, err := open(context.Background(), o, file)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, s.close()) }()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	switch {
	case o.tools:
		return s.printTools(ctx)
	case o.stdio:
		return s.serveStdio(ctx)
	case o.smoke:
		return s.serveHTTP(ctx, func(ctx context.Context) error { return smoke.Run(ctx, os.Stdout, s.url, s.password) })
	}
	return s.serveHTTP(ctx, func(ctx context.Context) error {
		s.printWelcome()
		<-ctx.Done()
		stop() // a second interrupt ends the process at once
		return nil
	})
}

// serveHTTP serves the shop until the function while returns, and then drains it.
func (s *shop) serveHTTP(ctx context.Context, while func(context.Context) error) error {
	listener, err := net.Listen("tcp", s.addr)
	if err != nil {
		return fmt.Errorf("%w; choose another address with -addr", err)
	}
	defer listener.Close()
	host, _, _ := net.SplitHostPort(s.addr)
	_, port, _ := net.SplitHostPort(listener.Addr().String())
	if s.addr = net.JoinHostPort(strings.ToLower(host), port); s.url == "" {
		s.url = "http://" + s.addr
	}

	router := chi.NewRouter()
	endpoint, err := s.mount(ctx, router)
	if err != nil {
		return err
	}
	// The endpoint's streams and slow calls outlive WriteTimeout by themselves.
	server := &http.Server{
		Handler: limitBodyWait(s.pointToOwnName(router)), ReadHeaderTimeout: 10 * time.Second, WriteTimeout: 30 * time.Second, IdleTimeout: 2 * time.Minute,
		ErrorLog: slog.NewLogLogger(s.log.Handler(), slog.LevelWarn),
	}
	ctx, cancel := context.WithCancel(ctx)
	served := make(chan error, 1)
	go func() {
		defer cancel()
		served <- server.Serve(listener)
	}()
	go func() { // the shop's own issuer can be read only once it is listening
		if err := endpoint.Check(ctx); err != nil && ctx.Err() == nil {
			s.log.Warn("some clients or rules will not work", "cause", err)
		}
	}()
	err = while(ctx)

	drain, cancelDrain := context.WithTimeout(context.Background(), drainTime)
	defer cancelDrain()
	err = errors.Join(err, endpoint.Shutdown(drain), server.Shutdown(drain))
	if failure := <-served; !errors.Is(failure, http.ErrServerClosed) {
		return errors.Join(err, failure)
	}
	return err
}

// limitBodyWait cuts off a body that never comes. The server's ReadTimeout would
// too, but the endpoint then could not give a large body the time that it needs.
func limitBodyWait(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.ContentLength != 0 {
			_ = http.NewResponseController(w).SetReadDeadline(time.Now().Add(10 * time.Second)) // the server's own writer supports it
		}
		next.ServeHTTP(w, r)
	})
}

// serveStdio serves the very endpoint that HTTP would, as the role's user.
func (s *shop) serveStdio(ctx context.Context) error {
	s.url = "http://localhost" // an endpoint has a URL, though nothing listens here
	endpoint, err := s.mount(ctx, chi.NewRouter())
	if err != nil {
		return err
	}
	s.log.InfoContext(ctx, "serving on stdio", "role", s.role)
	if err = handlers.ServeStdio(ctx, endpoint, handlers.StdioConfig{Principal: s.local}); ctx.Err() != nil {
		err = nil // a signal is how many editors stop a server
	}
	drain, cancel := context.WithTimeout(context.Background(), drainTime)
	defer cancel()
	return errors.Join(err, endpoint.Shutdown(drain))
}
