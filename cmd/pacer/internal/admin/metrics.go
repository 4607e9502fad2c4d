package admin

import (
	"strconv"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/zkhealth"
)

// counters are the metrics that grow as things happen.
type counters struct {
	events            prometheus.Counter
	operations, drift *prometheus.CounterVec
	latency, passes   *prometheus.HistogramVec
}

func newCounters(targets []haproxy.Target) counters {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string) *prometheus.HistogramVec {
		buckets := []float64{.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60}
		return prometheus.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, []string{"target"})
	}
	c := counters{
		events:     counter("pacer_events_total", "Changes that Marathon has announced.").WithLabelValues(),
		operations: counter("pacer_operations_total", "Operations on HAProxy, by kind and result.", "target", "op", "result"),
		drift:      counter("pacer_drift_repaired_total", "Operations that repaired a change that something else made in HAProxy.", "target"),
		latency:    histogram("pacer_event_to_applied_seconds", "Time from an event's arrival to its effect in HAProxy."),
		passes:     histogram("pacer_pass_duration_seconds", "Time that a pass took."),
	}
	// A rate misses the first rise of a series that did not begin at zero.
	for _, target := range targets {
		c.drift.WithLabelValues(target.String())
		c.latency.WithLabelValues(target.String())
		c.passes.WithLabelValues(target.String())
	}
	return c
}

func (s *server) registry() *prometheus.Registry {
	registry, c := prometheus.NewRegistry(), s.Recorder.counters
	registry.MustRegister(c.events, c.operations, c.drift, c.latency, c.passes, collector{s},
		collectors.NewGoCollector(), collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	return registry
}

// collector reads the status and the traffic at each scrape.
type collector struct{ server *server }

// Describe sends nothing, as the set of series follows the status and the apps.
func (collector) Describe(chan<- *prometheus.Desc) {}

func (c collector) Collect(metrics chan<- prometheus.Metric) {
	o, out := c.server.overview(), gaugeSink(metrics)
	out.put("pacer_build_info", "Always 1, with pacer's version.", 1, prometheus.Labels{"version": o.Version})
	out.flag("pacer_stuck", "Whether a loop has stopped making progress.", o.Stuck != "", nil)
	out.flag("pacer_doubt", "Whether missing tasks are kept because of ZooKeeper's state.", o.Doubt != "", nil)
	out.flag("pacer_warm_dir_failing", "Whether a warm folder cannot be found or written.", o.WarmDirError != "", nil)

	source := prometheus.Labels{"source": "marathon"}
	out.flag("pacer_source_up", "Whether the last full read of the source worked.", o.Marathon.Error == "" && !o.Marathon.LastSuccess.IsZero(), source)
	out.flag("pacer_source_streaming", "Whether the event stream is connected.", o.Marathon.Streaming, source)
	out.attempts(source, o.Marathon.LastAttempt, o.Marathon.LastSuccess)

	problems := map[app.Code]int{}
	for _, problem := range o.Problems {
		problems[problem.Code]++
	}
	for code, n := range problems {
		out.put("pacer_problems", "Problems that need an operator.", float64(n), prometheus.Labels{"code": string(code)})
	}
	for _, override := range o.Overrides {
		labels := prometheus.Labels{"kind": string(override.Kind), "subject": override.Subject(), "reason": override.Reason}
		out.time("pacer_override_end_timestamp_seconds", "When a drain, a label or a block ends, or 0 if it lasts until it is lifted.", override.Until, labels)
	}
	for i, t := range o.Targets {
		out.target(t)
		out.traffic(t.Name, c.server.Reconciler.Traffic(i))
	}
	if o.ZooKeeper != nil {
		out.zooKeeper(*o.ZooKeeper)
	}
}

type gaugeSink chan<- prometheus.Metric

func (out gaugeSink) target(t Target) {
	labels := prometheus.Labels{"target": t.Name}
	out.flag("pacer_target_up", "Whether HAProxy can be read.", t.Error == "", labels)
	out.flag("pacer_target_ready", "Whether /readyz passes for this HAProxy.", t.Ready, labels)
	out.flag("pacer_target_converged", "Whether HAProxy is filled, with nothing held, failing or still being sent.", t.Converged, labels)
	out.time("pacer_target_last_attempt_timestamp_seconds", "When HAProxy was last compared, or failed to be.", t.LastAttempt, labels)
	out.time("pacer_target_last_success_timestamp_seconds", "When HAProxy was last compared without a failure.", t.LastSuccess, labels)
	out.put("pacer_services_down", "Services that should have a task, and have none that HAProxy would send a request to.", float64(t.DownCount), labels)
	out.flag("pacer_traffic_unreadable", "Whether HAProxy's statistics cannot be read, so that no service counts as down.", t.TrafficError != "", labels)
	out.flag("pacer_reload_pending", "Whether HAProxy's folder has changes that the running process has not loaded.", t.NeedsReload(), labels)
	out.put("pacer_held_operations", "Removals that the guard is holding.", float64(t.HeldCount), labels)
	out.put("pacer_failing_operations", "Operations that failed, and will be tried again.", float64(t.FailedCount), labels)
	out.put("pacer_draining_operations", "Removals that wait for connections to end.", float64(t.DrainingCount), labels)
	for _, e := range t.Ejections {
		ejected := prometheus.Labels{"target": t.Name, "service": e.Service, "app": e.App, "task": e.Task}
		out.put("pacer_ejection_error_ratio", "The part of its requests that an ejected task, or a canary, had failed.", e.Own.Ratio(), ejected)
		out.time("pacer_ejection_end_timestamp_seconds", "When an ejected task is tried again, or 0 for a canary.", e.Until, ejected)
	}
	for _, c := range t.Certificates {
		if c.State == "served" || c.State == "pending" {
			// A label must be UTF-8, and a file's name need not be.
			quoted := strconv.Quote(c.File)
			file := prometheus.Labels{"target": t.Name, "file": quoted[1 : len(quoted)-1]}
			out.time("pacer_certificate_expiry_timestamp_seconds", "When a certificate in use expires.", c.NotAfter, file)
			out.time("pacer_certificate_renew_by_timestamp_seconds", "When a certificate in use begins to count as expiring.", c.RenewBy, file)
		}
	}
	if t.Layout == nil {
		return
	}
	for profile, spares := range t.Layout.Spares {
		labels := prometheus.Labels{"target": t.Name, "profile": profile}
		out.put("pacer_spare_backends", "Spare backends in the configuration.", float64(spares.Total), labels)
		out.put("pacer_spare_backends_free", "Spare backends that no service has.", float64(spares.Free), labels)
	}
}

func (out gaugeSink) attempts(source prometheus.Labels, last, lastGood time.Time) {
	out.time("pacer_source_last_attempt_timestamp_seconds", "When a full read of the source last ended.", last, source)
	out.time("pacer_source_last_success_timestamp_seconds", "When a full read of the source last worked.", lastGood, source)
}

func (out gaugeSink) zooKeeper(zk zkhealth.Status) {
	out.attempts(prometheus.Labels{"source": "zookeeper"}, zk.LastAttempt, zk.LastSuccess)
	for _, verdict := range []zkhealth.Verdict{zkhealth.Yes, zkhealth.No, zkhealth.Unknown} {
		out.flag("pacer_zookeeper_quorum", "1 for the current state of the quorum.", zk.Quorum == verdict, prometheus.Labels{"verdict": string(verdict)})
	}
	for _, member := range zk.Members {
		out.flag("pacer_zookeeper_member_serving", "Whether the member serves reads and writes.", member.State.Serving(), prometheus.Labels{"member": member.Host})
		out.put("pacer_zookeeper_member_state", "Always 1, with what the last probe found.", 1, prometheus.Labels{"member": member.Host, "state": string(member.State)})
	}
}

func (out gaugeSink) put(name, help string, value float64, labels prometheus.Labels) {
	out.send(prometheus.NewDesc(name, help, nil, labels), prometheus.GaugeValue, value)
}

func (out gaugeSink) send(desc *prometheus.Desc, kind prometheus.ValueType, value float64, labels ...string) {
	metric, err := prometheus.NewConstMetric(desc, kind, value, labels...)
	if err != nil {
		metric = prometheus.NewInvalidMetric(desc, err)
	}
	out <- metric
}

func (out gaugeSink) flag(name, help string, isSet bool, labels prometheus.Labels) {
	value := 0.0
	if isSet {
		value = 1
	}
	out.put(name, help, value, labels)
}

// time gives 0 for never.
func (out gaugeSink) time(name, help string, at time.Time, labels prometheus.Labels) {
	out.put(name, help, float64(max(at.UnixMilli(), 0))/1000, labels)
}

// The series of services are many, so their descriptions are made once.
var (
	serviceInfo        = serviceDesc("pacer_service_info", "Always 1, with the service's app and HAProxy's name for its backend.", "app", "proxy")
	serviceServers     = serviceDesc("pacer_service_servers", "The service's servers, by state.", "state")
	serviceConnections = serviceDesc("pacer_service_connections", "Connections that are open to the service.")
	serviceRequests    = serviceDesc("pacer_service_requests_total", "Requests to the service or, in TCP mode, connections.")
	serviceErrors      = serviceDesc("pacer_service_errors_total", "Replies with a 5xx status or, in TCP mode, failed connections.")
	appRequests        = serviceDesc("pacer_app_requests_total", "One app's part of the service's requests.", "app")
	appErrors          = serviceDesc("pacer_app_errors_total", "One app's part of the service's errors.", "app")
)

func serviceDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"target", "service"}, labels...), nil)
}

func (out gaugeSink) traffic(target string, services []haproxy.ServiceTraffic) {
	for _, s := range services {
		put := func(desc *prometheus.Desc, kind prometheus.ValueType, value int64, labels ...string) {
			out.send(desc, kind, float64(value), append([]string{target, s.Service}, labels...)...)
		}
		put(serviceInfo, prometheus.GaugeValue, 1, s.App, s.Backend)
		put(serviceConnections, prometheus.GaugeValue, s.Connections)
		put(serviceRequests, prometheus.CounterValue, s.Requests)
		put(serviceErrors, prometheus.CounterValue, s.Errors)
		byApp := s.ByApp
		if byApp == nil {
			byApp = map[string]haproxy.Totals{s.App: s.Totals}
		}
		for id, own := range byApp {
			put(appRequests, prometheus.CounterValue, own.Requests, id)
			put(appErrors, prometheus.CounterValue, own.Errors, id)
		}
		for _, state := range haproxy.ServerStates() {
			put(serviceServers, prometheus.GaugeValue, int64(*s.Servers.Counter(state)), string(state))
		}
	}
}
