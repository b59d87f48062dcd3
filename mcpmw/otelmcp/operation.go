package otelmcp

import (
	"context"
	"encoding/json"
	"net/http"
	"strconv"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/message"
	"github.com/mcpmount/mcpmount/mcpmw"
)

// An operation is a request's context. The span's parent is in the body, which
// must not be read before authentication, so the span starts at the first use
// of the context after some piece has read it, and is dated back to the arrival.
type operation struct {
	context.Context
	telemetry *Telemetry
	x         *exchange.Exchange
	request   *http.Request
	arrived   time.Time

	once    sync.Once
	started context.Context
	span    trace.Span
}

type operationKey struct{}

func (op *operation) Value(key any) any {
	if key == (operationKey{}) {
		return op
	}
	if m := op.x.Message(); m == nil || m.Kind == message.KindResponse {
		return op.Context.Value(key)
	}
	op.once.Do(op.start)
	return op.started.Value(key)
}

// message returns the message, or an empty one if no piece has read it.
func (op *operation) message() *message.Message {
	if m := op.x.Message(); m != nil {
		return m
	}
	return new(message.Message)
}

func (op *operation) start() {
	t, m, ctx := op.telemetry, op.message(), op.Context
	if !trace.SpanContextFromContext(ctx).IsValid() { // else the app's HTTP tracing has read the headers
		ctx = t.headers.Extract(ctx, propagation.HeaderCarrier(op.request.Header))
	}
	var links []trace.Link
	if m.Trace != nil {
		transport := trace.SpanContextFromContext(ctx)
		ctx = t.meta.Extract(ctx, propagation.MapCarrier{
			"traceparent": m.Trace.Parent, "tracestate": m.Trace.State, "baggage": m.Trace.Baggage,
		})
		if transport.IsValid() && !transport.Equal(trace.SpanContextFromContext(ctx)) {
			links = []trace.Link{{SpanContext: transport}}
		}
	}
	attrs := op.labels(m)
	if key := nameKey(m); key != "" {
		attrs = append(attrs, key.String(message.Clip(m.Name)))
	}
	switch m.Method {
	case message.MethodReadResource, message.MethodSubscribe, message.MethodUnsubscribe:
		attrs = append(attrs, keyResource.String(message.Clip(m.Name)))
	}
	if id := m.ID; id != "" {
		_ = json.Unmarshal([]byte(m.ID), &id) // a string loses its quotes, and a number stays as it is
		attrs = append(attrs, keyRequestID.String(message.Clip(id)))
	}
	op.started, op.span = t.tracer.Start(ctx, op.spanName(m), trace.WithSpanKind(trace.SpanKindServer),
		trace.WithTimestamp(op.arrived), trace.WithLinks(links...), trace.WithAttributes(attrs...))
}

// spanName is as bounded as a label, since backends make metrics of it.
func (op *operation) spanName(m *message.Message) string {
	if name := op.telemetry.names.label(m.Name); nameKey(m) != "" && name != other {
		return m.Method + " " + name
	}
	if method := methodLabel(m.Method); method != other {
		return method
	}
	return "MCP"
}

func (op *operation) end(e mcpmw.Event) {
	t, m := op.telemetry, op.message()
	if m.Kind == message.KindResponse {
		return
	}
	if m.Kind == message.KindNone && hasResult(e.Outcome) {
		t.warned.Do(func() {
			op.x.Logger(t.log).WarnContext(op.Context, "mcpmount: otelmcp cannot name its spans or pass them to tools, "+
				"because no piece reads the message; set otelmcp.Config.ReadBody")
		})
	}
	op.once.Do(op.start)
	ended := time.Now()

	labels := op.labels(m)
	if key := nameKey(m); key != "" {
		// Only a result shows that a name is the server's own: some SDKs answer an
		// unknown tool with a tool error, and any notification is accepted.
		if hasResult(e.Outcome) && m.Kind == message.KindRequest {
			t.names.learn(m.Name)
		}
		labels = append(labels, key.String(t.names.label(m.Name)))
		op.span.SetName(op.spanName(m))
	}
	outcome, failed := t.outcomeLabels(e)
	labels = append(labels, outcome...)
	op.span.SetAttributes(outcome...)
	if e.Code != 0 {
		op.span.SetAttributes(keyStatusCode.String(strconv.Itoa(e.Code)))
	}
	if failed {
		op.span.SetStatus(codes.Error, string(e.Outcome))
	}
	t.duration.Record(op.started, ended.Sub(op.arrived).Seconds(), metric.WithAttributeSet(attribute.NewSet(labels...)))
	op.span.End(trace.WithTimestamp(ended))
}
