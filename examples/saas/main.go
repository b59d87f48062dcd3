// Command saas serves all of a product's customers at one MCP endpoint. Each tenant has
// its own URL, members or issuer, and a daily allowance that its plan decides.
package main

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"os/signal"
	"strconv"
	"syscall"
	"time"

	"github.com/mcpmount/mcpmount/oauth/oauthtest"
)

var (
	addr        = flag.String("addr", "127.0.0.1:4873", "the `address` to listen on")
	issuerURL   = flag.String("issuer", "", "the `URL` of the issuer that tenants share (default a fake one on loopback)")
	freeUnits   = flag.Int("free", 100, "the `units` that a tenant on the free plan has for a day")
	tenantsFile = flag.String("tenants", "", "a JSON `file` of tenants, which may change while serving (default two built in)")
	apiURL      = flag.String("api", "", "the `URL` of the API that the orders tool calls (default a small one of our own)")
	clientID    = flag.String("client-id", "saas", "this server's `id` at the shared issuer; its secret is in SAAS_CLIENT_SECRET")
)

func main() {
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	if flag.NArg() > 0 || *freeUnits < 0 {
		return errors.New("there are no arguments but flags, and -free is 0 or more: see -help")
	}
	tenants, err := openDirectory(ctx, *tenantsFile)
	if err != nil {
		return err
	}
	listener, err := net.Listen("tcp", *addr)
	if err != nil {
		return err
	}
	defer listener.Close()
	a := app{
		base: baseURL(listener), issuer: *issuerURL, tenants: tenants, freeUnits: *freeUnits,
		api: *apiURL, clientID: *clientID, clientSecret: os.Getenv("SAAS_CLIENT_SECRET"),
	}
	var fake *oauthtest.Issuer
	if a.issuer == "" {
		fake = oauthtest.NewIssuer()
		defer fake.Close()
		a.issuer, a.clientSecret = fake.URL, cmp.Or(a.clientSecret, "the fake issuer takes any secret")
	}

	mux := http.NewServeMux()
	if a.api == "" {
		a.api = a.base
		if err := a.mountAPI(mux); err != nil {
			return err
		}
	}
	endpoint, err := a.newEndpoint()
	if err != nil {
		return err
	}
	if err := endpoint.Mount(mux); err != nil {
		return err
	}
	fmt.Printf("MCP is at %s/t/{tenant}/mcp\n", a.base)
	if fake != nil {
		a.printCommands(fake)
	}

	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	return errors.Join(endpoint.Shutdown(ctx), server.Shutdown(ctx))
}

// baseURL returns the host that -addr names, with the port that it got.
func baseURL(listener net.Listener) string {
	host, _, _ := net.SplitHostPort(*addr)
	bound, _ := listener.Addr().(*net.TCPAddr)
	if bound.IP.IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, strconv.Itoa(bound.Port))
}

// printCommands prints a call of each tool by a member of the first tenant that has one.
func (a *app) printCommands(issuer *oauthtest.Issuer) {
	const command = `
# %s
curl -i '%s' -H 'Authorization: Bearer %s' \
  -H 'Content-Type: application/json' -H 'Accept: application/json, text/event-stream' \
  -H 'MCP-Protocol-Version: 2026-07-28' -H 'Mcp-Method: tools/call' -H 'Mcp-Name: %s' \
  -d '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"%[4]s","arguments":{},"_meta":{"io.modelcontextprotocol/protocolVersion":"2026-07-28","io.modelcontextprotocol/clientCapabilities":{}}}}'
`
	tenant, member, ok := a.tenants.firstMember()
	if !ok {
		return
	}
	url := a.base + "/t/" + tenant + "/mcp"
	issuer.SignInAs(oauthtest.Token{Subject: member})
	token := issuer.Mint(oauthtest.Token{Audience: url, Subject: member, Lifetime: 24 * time.Hour})
	fmt.Printf("A fake issuer at %s signs in anyone who asks, as %q.\n", issuer.URL, member)
	fmt.Printf(command, "This says who is calling, and costs 1.", url, token, "whoami")
	fmt.Printf(command, "This costs 10. Repeat it until the day's allowance is used up.", url, token, "report")
	fmt.Printf(command, "This calls another API as the same user, with a token for that API.", url, token, "orders")
}
