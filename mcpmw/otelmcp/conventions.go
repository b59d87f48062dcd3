package otelmcp

import "go.opentelemetry.io/otel/attribute"

// These names are those of OpenTelemetry's semantic conventions for MCP. They are
// written out because the semconv package that has them would raise the version of
// OpenTelemetry in every app, also in one that does not import otelmcp.
const (
	schemaURL = "https://opentelemetry.io/schemas/1.41.0"

	durationName        = "mcp.server.operation.duration"
	durationDescription = "MCP request or notification duration as observed on the receiver from the time it was received until the result or ack is sent."

	keyErrorType       attribute.Key = "error.type"
	keyOperation       attribute.Key = "gen_ai.operation.name"
	keyPrompt          attribute.Key = "gen_ai.prompt.name"
	keyTool            attribute.Key = "gen_ai.tool.name"
	keyRequestID       attribute.Key = "jsonrpc.request.id"
	keyMethod          attribute.Key = "mcp.method.name"
	keyMCPVersion      attribute.Key = "mcp.protocol.version"
	keyResource        attribute.Key = "mcp.resource.uri"
	keyProtocol        attribute.Key = "network.protocol.name"
	keyProtocolVersion attribute.Key = "network.protocol.version"
	keyTransport       attribute.Key = "network.transport"
	keyStatusCode      attribute.Key = "rpc.response.status_code"
)
