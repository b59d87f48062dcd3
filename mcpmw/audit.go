package mcpmw

import (
	"cmp"
	"context"
	"encoding/json"
	"log/slog"

	"github.com/mcpmount/mcpmount/internal/message"
)

// AuditLog returns a function for an [Observer] that writes each event to log as
// one record at level Info, leaving out the fields that are empty. If log is
// nil, it writes to [slog.Default].
func AuditLog(log *slog.Logger) func(context.Context, Event) {
	return func(ctx context.Context, e Event) {
		log := cmp.Or(log, slog.Default())
		if !log.Enabled(ctx, slog.LevelInfo) {
			return
		}
		attrs := make([]slog.Attr, 0, 21)
		for _, field := range [...][2]string{
			{"outcome", string(e.Outcome)}, {"piece", e.Piece}, {"reason", e.Reason},
			{"method", e.Method}, {"name", e.Name}, {"request_id", e.RequestID},
			{"tenant", e.Tenant}, {"issuer", e.Issuer}, {"subject", e.Subject}, {"client_id", e.ClientID},
			{"workspace_root", e.WorkspaceRoot}, {"workspace_id", e.WorkspaceID},
			{"era", string(e.Era)}, {"http_method", e.HTTPMethod},
		} {
			if field[1] != "" {
				attrs = append(attrs, slog.String(field[0], field[1]))
			}
		}
		if e.ClientAddr.IsValid() {
			attrs = append(attrs, slog.String("client_addr", message.Clip(e.ClientAddr.String())))
		}
		if e.Arguments != "" {
			attrs = append(attrs, slog.Any("arguments", json.RawMessage(e.Arguments)))
		}
		if e.attrs != nil { // in a group, so that none can pass for one of the event's own fields
			attrs = append(attrs, slog.GroupAttrs("app", *e.attrs...))
		}
		attrs = append(attrs, slog.Int("status", e.Status))
		if e.Code != 0 {
			attrs = append(attrs, slog.Int("code", e.Code))
		}
		attrs = append(attrs, slog.Duration("duration", e.Duration),
			slog.Int64("request_bytes", e.RequestBytes), slog.Int64("response_bytes", e.ResponseBytes))
		log.LogAttrs(ctx, slog.LevelInfo, "mcp request", attrs...)
	}
}
