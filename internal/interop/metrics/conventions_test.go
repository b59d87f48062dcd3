package metrics_test

import (
	"context"
	"slices"
	"testing"

	"github.com/modelcontextprotocol/go-sdk/mcp"
	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	semconv "go.opentelemetry.io/otel/semconv/v1.41.0"
	"go.opentelemetry.io/otel/semconv/v1.41.0/mcpconv"

	"github.com/mcpmount/mcpmount/handlers/gosdk"
	"github.com/mcpmount/mcpmount/internal/testkit"
	"github.com/mcpmount/mcpmount/mcpmw/otelmcp"
)

// otelmcp spells the conventions' names itself, so that it needs no recent OpenTelemetry.
func TestOtelmcpUsesTheNamesOfSemconv(t *testing.T) {
	spans, reader := tracetest.NewSpanRecorder(), sdkmetric.NewManualReader()
	telemetry, err := otelmcp.New(otelmcp.Config{
		TracerProvider: sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans)),
		MeterProvider:  sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), ReadBody: true,
	})
	if err != nil {
		t.Fatal(err)
	}
	server := testkit.NewServer()
	testkit.AddTool(server, "fail", func(context.Context, *mcp.CallToolRequest) (string, error) { return "", context.DeadlineExceeded })
	h := telemetry.Middleware(gosdk.Handler(server, &gosdk.Options{Stateless: true}))
	for _, body := range []string{testkit.Call("fail"), testkit.RPC("prompts/get", `{"name":"greet"}`), testkit.RPC("resources/read", `{"uri":"note:1"}`)} {
		testkit.Post(h, body, "Mcp-Protocol-Version", testkit.SessionEra)
	}

	var got []attribute.KeyValue
	for _, span := range spans.Ended() {
		got = append(got, span.Attributes()...)
		if url := span.InstrumentationScope().SchemaURL; url != semconv.SchemaURL {
			t.Errorf("a span has the schema %s", url)
		}
	}
	for _, want := range []attribute.KeyValue{
		semconv.McpMethodNameToolsCall, semconv.McpProtocolVersion(testkit.SessionEra), semconv.McpResourceURI("note:1"),
		semconv.GenAIOperationNameExecuteTool, semconv.GenAIToolName("fail"), semconv.GenAIPromptName("greet"),
		semconv.NetworkTransportTCP, semconv.NetworkProtocolName("http"), semconv.NetworkProtocolVersion("1.1"),
		semconv.JSONRPCRequestID("7"), semconv.RPCResponseStatusCode("-32602"), semconv.ErrorTypeKey.String("tool_error"),
	} {
		if !slices.Contains(got, want) {
			t.Errorf("no span has %s=%s", want.Key, want.Value.AsString())
		}
	}

	var data metricdata.ResourceMetrics
	if err := reader.Collect(t.Context(), &data); err != nil {
		t.Fatal(err)
	}
	var want mcpconv.ServerOperationDuration
	scope := data.ScopeMetrics[0]
	if m := scope.Metrics[0]; m.Name != want.Name() || m.Unit != want.Unit() || m.Description != want.Description() || scope.Scope.SchemaURL != semconv.SchemaURL {
		t.Errorf("the histogram is %s in %s (%s), of the schema %s", m.Name, m.Unit, m.Description, scope.Scope.SchemaURL)
	}
}
