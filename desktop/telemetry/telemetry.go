// Package telemetry counts and traces operations, for Prometheus and OpenTelemetry. Neither gets any of their contents.
package telemetry

import (
	"cmp"
	"context"
	"io"
	"log/slog"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	model "github.com/prometheus/client_model/go"
	"github.com/prometheus/common/expfmt"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"github.com/carrel-vm/carrel/proto"
)

// Telemetry is a server's metrics and tracer.
type Telemetry struct {
	log        *slog.Logger
	registry   *prometheus.Registry
	operations *prometheus.CounterVec
	durations  *prometheus.HistogramVec
	strangers  prometheus.Counter
	tracer     trace.Tracer
	// provider is nil if traces go nowhere.
	provider *sdk.TracerProvider
}

// Open sends traces to endpoint, or else to where OpenTelemetry's own variables say, if they do.
func Open(ctx context.Context, endpoint string, log *slog.Logger) (*Telemetry, error) {
	t := &Telemetry{
		log: log, registry: prometheus.NewRegistry(), tracer: noop.Tracer{},
		operations: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "carrel_operations_total",
			Help: "Operations that have ended.",
		}, []string{"tenant", "op", "door", "decision", "outcome"}),
		durations: prometheus.NewHistogramVec(prometheus.HistogramOpts{
			Name:    "carrel_operation_seconds",
			Help:    "How long operations took.",
			Buckets: prometheus.ExponentialBuckets(0.001, 3, 12),
		}, []string{"tenant", "op"}),
		strangers: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "carrel_unauthorized_total",
			Help: "Requests whose credential was missing or bad.",
		}),
	}
	t.registry.MustRegister(
		t.operations,
		t.durations,
		t.strangers,
		collectors.NewGoCollector(),
		collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}),
	)
	var options []otlptracehttp.Option
	if endpoint != "" {
		base := strings.TrimSuffix(strings.TrimSuffix(endpoint, "/"), "/v1/traces")
		options = append(options, otlptracehttp.WithEndpointURL(base+"/v1/traces"))
	} else if os.Getenv("OTEL_EXPORTER_OTLP_ENDPOINT")+os.Getenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") == "" {
		return t, nil
	}
	exporter, err := otlptracehttp.New(ctx, options...)
	if err != nil {
		return nil, err
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("traces could not be sent", "error", err) }))
	service := cmp.Or(os.Getenv("OTEL_SERVICE_NAME"), "carrel")
	t.provider = sdk.NewTracerProvider(sdk.WithBatcher(exporter),
		sdk.WithResource(resource.NewSchemaless(
			attribute.String("service.name", service),
			attribute.String("service.version", proto.Version),
		)))
	t.tracer = t.provider.Tracer("carrel")
	return t, nil
}

// Close sends the last traces.
func (t *Telemetry) Close() {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Second)
	defer cancel()
	if t != nil && t.provider != nil {
		_ = t.provider.Shutdown(ctx) // The error handler has said why, if they are lost.
	}
}

// Join makes the operations under a context part of a caller's trace. A header that is empty or wrong changes nothing.
func Join(ctx context.Context, traceparent, tracestate string) context.Context {
	headers := propagation.MapCarrier{"traceparent": traceparent, "tracestate": tracestate}
	return propagation.TraceContext{}.Extract(ctx, headers)
}

// Begin starts an operation's span, and gives its entry the trace's id. end reads the entry again.
func (t *Telemetry) Begin(ctx context.Context, entry *proto.Entry) (end func(error)) {
	began := time.Now()
	_, span := t.tracer.Start(ctx, "carrel."+entry.Op, trace.WithSpanKind(trace.SpanKindServer))
	if id := span.SpanContext().TraceID(); id.IsValid() {
		entry.TraceID = id.String()
	}
	return func(err error) {
		entry.Outcome = cmp.Or(string(proto.CodeOf(err)), proto.OutcomeOK)
		t.Count(*entry)
		t.durations.WithLabelValues(entry.Tenant, entry.Op).Observe(time.Since(began).Seconds())
		if span.IsRecording() {
			span.SetAttributes(
				attribute.String("carrel.tenant", entry.Tenant),
				attribute.String("carrel.session", entry.Session),
				attribute.String("carrel.actor", entry.Actor),
				attribute.String("carrel.door", entry.Door),
				attribute.String("carrel.decision", string(entry.Decision)),
				attribute.String("carrel.outcome", entry.Outcome),
				attribute.Int64("carrel.seq", entry.Seq),
			)
		}
		if err != nil {
			span.SetStatus(codes.Error, entry.Outcome)
		}
		span.End()
	}
}

// Count counts and logs an entry that has its outcome.
func (t *Telemetry) Count(e proto.Entry) {
	t.operations.WithLabelValues(e.Tenant, e.Op, e.Door, string(e.Decision), e.Outcome).Inc()
	level := slog.LevelDebug
	if e.Decision == proto.EffectDeny && e.Op != proto.OpEgress {
		level = slog.LevelInfo
	}
	if ctx := context.Background(); t.log.Enabled(ctx, level) {
		t.log.Log(ctx, level, "operation",
			"op", e.Op, "tenant", e.Tenant, "session", e.Session, "actor", e.Actor, "door", e.Door,
			"decision", e.Decision, "outcome", e.Outcome, "seq", e.Seq, "trace_id", e.TraceID)
	}
}

// Stranger counts a request whose credential is no good.
func (t *Telemetry) Stranger() { t.strangers.Inc() }

// Readings gathers figures.
type Readings []Reading

// Add gives a name Carrel's prefix. It takes labels in pairs of a name and a value.
func (r *Readings) Add(name, help string, value int64, labels ...string) {
	reading := Reading{Name: "carrel_" + name, Help: help, Value: float64(value), Labels: map[string]string{}}
	for pair := range slices.Chunk(labels, 2) {
		reading.Labels[pair[0]] = pair[1]
	}
	*r = append(*r, reading)
}

// Reading is a figure that is measured when the metrics are read.
type Reading struct {
	// Name ends in _total if it only grows.
	Name, Help string
	Labels     prometheus.Labels
	Value      float64
}

// Media is the type of what Write writes.
const Media = "text/plain; version=0.0.4; charset=utf-8"

// Write writes the metrics of one tenant, or of proto.EveryTenant and the server.
func (t *Telemetry) Write(w io.Writer, tenant string, readings []Reading) error {
	measured := prometheus.NewRegistry()
	measured.MustRegister(prometheus.CollectorFunc(func(to chan<- prometheus.Metric) {
		for _, r := range readings {
			kind := prometheus.GaugeValue
			if strings.HasSuffix(r.Name, "_total") {
				kind = prometheus.CounterValue
			}
			to <- prometheus.MustNewConstMetric(prometheus.NewDesc(r.Name, r.Help, nil, r.Labels), kind, r.Value)
		}
	}))
	families, err := prometheus.Gatherers{t.registry, measured}.Gather()
	for i := 0; i < len(families) && err == nil; i++ {
		family := families[i]
		family.Metric = slices.DeleteFunc(family.Metric, func(m *model.Metric) bool {
			namesTenant := func(l *model.LabelPair) bool { return l.GetName() == "tenant" && l.GetValue() == tenant }
			return tenant != proto.EveryTenant && !slices.ContainsFunc(m.Label, namesTenant)
		})
		if len(family.Metric) > 0 {
			_, err = expfmt.MetricFamilyToText(w, family)
		}
	}
	return err
}
