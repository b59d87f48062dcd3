package exchange

import (
	"context"
	"fmt"
	"net/http"
)

// TenantPiece is the name under which requests are refused for their tenant.
const TenantPiece = "tenant"

// TenantInfo has the fields of reqctx.Tenant, as [Principal] does for its twin.
type TenantInfo struct {
	Name        string
	DisplayName string
	Issuer      string
	Values      map[string]string
}

// A Tenant is shared between requests and never changes. While the app says the
// same of a tenant and it stays cached, the pointer stays the same too.
type Tenant struct {
	TenantInfo
	// URL is the tenant's endpoint, in the form that address.Canonical gives. It is
	// Origin followed by a path.
	URL, Origin string
	// Member reports whether a caller belongs to t. It is nil only in a user's unit test.
	Member func(ctx context.Context, c *Caller, t *Tenant) (bool, error)
}

// Tenant returns the request's tenant, or nil. x may be nil.
func (x *Exchange) Tenant() *Tenant {
	if x == nil {
		return nil
	}
	return x.tenant.Load()
}

// TenantName returns the name of the request's tenant, or "".
func (x *Exchange) TenantName() string {
	if t := x.Tenant(); t != nil {
		return t.Name
	}
	return ""
}

// OwnTenant is [Exchange.Tenant], without one that only came with a tool's context.
func (x *Exchange) OwnTenant() *Tenant {
	if x == nil || !x.ownTenant {
		return nil
	}
	return x.Tenant()
}

// SetTenant sets the request's tenant, which may be nil, and moves the caller
// there. It does not ask whether the caller belongs: see [Exchange.CheckMember].
func (x *Exchange) SetTenant(t *Tenant) {
	was := x.TenantName()
	x.ownTenant = true
	x.tenant.Store(t)
	if x.TenantName() != was {
		x.caller.Store(x.Caller().in(x.TenantName()))
		x.workspace.Store(nil)
		x.SignIn = nil
	}
}

// Admit is [Exchange.SetCaller] for a piece that authenticates. It refuses a caller
// who does not belong to the request's tenant, so no order of pieces can skip that.
func (x *Exchange) Admit(ctx context.Context, piece string, c *Caller) *Refusal {
	if refusal := x.SetCaller(piece, c); refusal != nil {
		return refusal
	}
	return x.CheckMember(ctx)
}

// CheckMember refuses a signed-in caller who does not belong to the request's tenant.
func (x *Exchange) CheckMember(ctx context.Context) *Refusal {
	t, c := x.OwnTenant(), x.Caller()
	if t == nil || c == nil || t.Member == nil {
		return nil
	}
	switch belongs, err := t.Member(ctx, c, t); {
	case err != nil:
		return Unavailable(TenantPiece, fmt.Errorf("TenantsConfig.Member: %w", err))
	case !belongs:
		return &Refusal{
			Piece: TenantPiece, Reason: "not_a_member", Status: http.StatusForbidden,
			Message: fmt.Sprintf("Your account does not belong to %q. Sign in with one that does, or ask its administrator to add you.", t.Name),
		}
	}
	return nil
}

// InTenant returns h as it is asked in-process about a tenant, which may be nil.
func InTenant(t *Tenant, h http.Handler) http.Handler {
	if t == nil {
		return h
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		w, r, x := Begin(w, r)
		x.SetTenant(t)
		h.ServeHTTP(w, r)
	})
}
