package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/modelcontextprotocol/go-sdk/mcp"

	"github.com/mcpmount/mcpmount/oauth"
	"github.com/mcpmount/mcpmount/reqctx"
)

func (a *app) newServer() *mcp.Server {
	readOnly := &mcp.ToolAnnotations{ReadOnlyHint: true}
	server := mcp.NewServer(&mcp.Implementation{Name: "saas", Version: "1.0.0"}, nil)
	mcp.AddTool(server, &mcp.Tool{Name: "whoami", Description: "Says who is calling, and for which tenant. It costs 1 unit.", Annotations: readOnly}, whoami)
	mcp.AddTool(server, &mcp.Tool{Name: "report", Description: "Reports on the tenant's account. It costs 10 units.", Annotations: readOnly}, a.report)
	mcp.AddTool(server, &mcp.Tool{Name: "orders", Description: "Lists the user's orders. It costs 1 unit.", Annotations: readOnly}, a.orders)
	return server
}

type identity struct {
	Tenant  string `json:"tenant"`
	Subject string `json:"subject"`
}

func whoami(ctx context.Context, _ *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, identity, error) {
	tenant, _ := reqctx.TenantFrom(ctx)
	who, _ := reqctx.PrincipalFrom(ctx)
	return nil, identity{tenant.Name, who.Subject}, nil
}

type account struct {
	Tenant      string `json:"tenant"`
	Plan        string `json:"plan"`
	UnitsPerDay int    `json:"units_per_day"`
}

func (a *app) report(ctx context.Context, _ *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, account, error) {
	tenant, _ := reqctx.TenantFrom(ctx)
	t, _ := a.tenants.find(tenant.Name)
	units, err := a.allowance(ctx)
	return nil, account{tenant.Name, t.Plan, units}, err
}

// orders calls the API as the user. It never sees the user's own token.
func (a *app) orders(ctx context.Context, _ *mcp.CallToolRequest, _ struct{}) (*mcp.CallToolResult, any, error) {
	if a.clientSecret == "" {
		return nil, nil, errors.New("this server was started without SAAS_CLIENT_SECRET, so it cannot call the orders API")
	}
	client, err := oauth.Client(ctx, "orders")
	if err != nil {
		return nil, nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, strings.TrimSuffix(a.api, "/")+"/orders", nil)
	if err != nil {
		return nil, nil, err
	}
	resp, err := client.Do(req)
	if err != nil {
		return nil, nil, err
	}
	defer resp.Body.Close()
	if resp.StatusCode != http.StatusOK {
		return nil, nil, fmt.Errorf("the orders API answered %s", resp.Status)
	}
	body, err := io.ReadAll(http.MaxBytesReader(nil, resp.Body, 1<<20))
	return &mcp.CallToolResult{Content: []mcp.Content{&mcp.TextContent{Text: string(body)}}}, nil, err
}

// mountAPI stands in for the company's own API. It takes only tokens for "orders".
func (a *app) mountAPI(mux *http.ServeMux) error {
	auth, err := oauth.New(oauth.Config{Resource: a.base + "/orders", JWT: []oauth.JWT{{Issuer: a.issuer, Audiences: []string{"orders"}}}})
	if err != nil {
		return fmt.Errorf("check -issuer and -addr: %w", err)
	}
	type order struct {
		Customer string `json:"customer"`
		Item     string `json:"item"`
	}
	mux.Handle("GET /orders", auth.Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		who, _ := reqctx.PrincipalFrom(r.Context())
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode([]order{{who.Subject, "an anvil"}, {who.Subject, "rocket skates"}})
	})))
	return nil
}
