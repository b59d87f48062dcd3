package otelmcp

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/mcpmount/mcpmount/internal/exchange"
	"github.com/mcpmount/mcpmount/internal/faults"
	"github.com/mcpmount/mcpmount/internal/wiring"
	"github.com/mcpmount/mcpmount/mcpmw"
)

const scope = "github.com/mcpmount/mcpmount/mcpmw/otelmcp"

// Config configures [Telemetry]. The zero value uses the global providers.
type Config struct {
	// TracerProvider and MeterProvider default to OpenTelemetry's global ones.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
	// Propagator reads the HTTP headers. The default is W3C Trace Context and
	// Baggage, which is also what params._meta always holds.
	Propagator propagation.TextMapPropagator
	// Names lists tools and prompts that label the histogram from the start. Any
	// other does so once a call of it has succeeded, and is "_OTHER" until then.
	// With a pattern such as "admin_*", that label is the pattern instead.
	Names []string
	// ReadBody makes the middleware read each message itself, for a handler with
	// no other piece in front that does. It then belongs after authentication.
	ReadBody bool
	// Logger is told of refusals and of a missing ReadBody. The default is the
	// endpoint's, or [slog.Default].
	Logger *slog.Logger
}

// Telemetry makes the spans and the histogram. It is safe for concurrent use.
type Telemetry struct {
	tracer        trace.Tracer
	duration      metric.Float64Histogram
	meta, headers propagation.TextMapPropagator
	names         nameSet // of tools and prompts
	refusals      nameSet // of pieces and reasons
	readBody      bool
	log           *slog.Logger
	warned        sync.Once
}

// New returns the Telemetry for cfg.
func New(cfg Config) (*Telemetry, error) {
	f := faults.In("otelmcp: Config")
	const nilPointer = "it is a nil pointer; give a real one, or leave it unset"
	f.AddIf(wiring.Unusable(cfg.TracerProvider), "TracerProvider", nilPointer)
	f.AddIf(wiring.Unusable(cfg.MeterProvider), "MeterProvider", nilPointer)
	f.AddIf(wiring.Unusable(cfg.Propagator), "Propagator", nilPointer)
	if err := f.Err(); err != nil {
		return nil, err
	}
	meter := cmp.Or(cfg.MeterProvider, otel.GetMeterProvider()).Meter(scope, metric.WithSchemaURL(schemaURL))
	duration, err := meter.Float64Histogram(durationName, metric.WithUnit("s"), metric.WithDescription(durationDescription),
		metric.WithExplicitBucketBoundaries(0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300))
	if err != nil {
		return nil, fmt.Errorf("otelmcp: Config.MeterProvider: making the histogram: %w", err)
	}
	t := &Telemetry{
		tracer:   cmp.Or(cfg.TracerProvider, otel.GetTracerProvider()).Tracer(scope, trace.WithSchemaURL(schemaURL)),
		duration: duration,
		meta:     propagation.NewCompositeTextMapPropagator(propagation.TraceContext{}, propagation.Baggage{}),
		readBody: cfg.ReadBody, log: cfg.Logger,
	}
	t.headers = cmp.Or(cfg.Propagator, t.meta)
	for _, name := range cfg.Names {
		t.names.list(name)
	}
	return t, nil
}

// Middleware records each POST but a client's response. Put it around the whole
// endpoint, so that it sees every refusal: unless [Config.ReadBody] is set, it
// reads no body, and starts the span when a later piece has. It panics if t did
// not come from [New].
func (t *Telemetry) Middleware(next http.Handler) http.Handler {
	wiring.MustBeMade(t != nil && t.tracer != nil, "otelmcp.New")
	observed := mcpmw.Observe(func(ctx context.Context, e mcpmw.Event) {
		if op, ok := ctx.Value(operationKey{}).(*operation); ok {
			op.end(e)
		}
	})(t.reading(next))
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Method != http.MethodPost {
			next.ServeHTTP(w, r)
			return
		}
		w, r, x := exchange.Begin(w, r)
		observed.ServeHTTP(w, r.WithContext(&operation{Context: r.Context(), telemetry: t, x: x, request: r, arrived: time.Now()}))
	})
}

func (t *Telemetry) reading(next http.Handler) http.Handler {
	if !t.readBody {
		return next
	}
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if _, refusal := exchange.Read(w, r); refusal != nil {
			exchange.Refuse(w, r, t.log, refusal)
			return
		}
		next.ServeHTTP(w, r)
	})
}
