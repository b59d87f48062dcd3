package testkit

import (
	"bytes"
	"context"
	"io"
	"net"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"
)

// A LossyProxy stands between a client and a [Redis], and can lose the reply to
// a script that the server has run.
type LossyProxy struct {
	// Client reaches the server through the proxy, with go-redis's default options.
	Client *redis.Client
	// Lost counts the replies that were lost.
	Lost atomic.Int64

	armed atomic.Bool
}

// LoseNextReply makes the proxy close the connection in place of passing on the
// next script's reply, unless that is an error such as NOSCRIPT.
func (p *LossyProxy) LoseNextReply() { p.armed.Store(true) }

// Proxy starts a LossyProxy on loopback, until the test ends.
func (r *Redis) Proxy(t testing.TB) *LossyProxy {
	t.Helper()
	l, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	p := &LossyProxy{Client: redis.NewClient(&redis.Options{Addr: l.Addr().String()})}
	t.Cleanup(func() { _, _ = l.Close(), p.Client.Close() })
	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			go p.relay(conn, r.Addr)
		}
	}()
	return p
}

func (p *LossyProxy) relay(client net.Conn, addr string) {
	defer client.Close()
	server, err := net.Dial("tcp", addr)
	if err != nil {
		return
	}
	var sentScript atomic.Bool
	go func() {
		defer server.Close()
		_, _ = io.Copy(writerFunc(func(b []byte) (int, error) {
			if bytes.Contains(b, []byte("\r\neval")) {
				sentScript.Store(true)
			}
			return server.Write(b)
		}), client)
	}()
	_, _ = io.Copy(writerFunc(func(b []byte) (int, error) {
		if sentScript.Swap(false) && b[0] != '-' && p.armed.Swap(false) {
			p.Lost.Add(1)
			return 0, net.ErrClosed
		}
		return client.Write(b)
	}), server)
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(b []byte) (int, error) { return f(b) }

// A ScriptClient passes each script to Run in place of the server, so that a test
// can change or repeat it.
type ScriptClient struct {
	redis.UniversalClient
	Run func(ctx context.Context, script string, keys []string, args []any) *redis.Cmd
}

// EvalSha reports that the script is not cached, so that go-redis calls Eval.
func (*ScriptClient) EvalSha(context.Context, string, []string, ...any) *redis.Cmd {
	return redis.NewCmdResult(nil, noScriptError{})
}

// noScriptError stands for redis.ErrNoScript, which older versions of go-redis lack.
type noScriptError struct{}

func (noScriptError) Error() string { return "NOSCRIPT No matching script. Please use EVAL." }
func (noScriptError) RedisError()   {}

// Eval calls Run.
func (c *ScriptClient) Eval(ctx context.Context, script string, keys []string, args ...any) *redis.Cmd {
	return c.Run(ctx, script, keys, args)
}
