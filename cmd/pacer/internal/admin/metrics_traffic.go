package admin

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/pacer/pacer/reconcile"
)

// The series of services are many, so their descriptions are made once.
var (
	serviceInfo        = serviceDesc("pacer_service_info", "Always 1, with the service's app and HAProxy's name for its backend.", "app", "proxy")
	serviceServers     = serviceDesc("pacer_service_servers", "The service's servers, by state.", "state")
	serviceConnections = serviceDesc("pacer_service_connections", "Connections that are open to the service.")
	serviceRequests    = serviceDesc("pacer_service_requests_total", "Requests to the service or, in TCP mode, connections.")
	serviceErrors      = serviceDesc("pacer_service_errors_total", "Replies with a 5xx status or, in TCP mode, failed connections.")
)

func serviceDesc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, append([]string{"target", "service"}, labels...), nil)
}

// trafficMetrics are read from the reconciler at each scrape.
type trafficMetrics struct{ Reconciler }

// Describe sends nothing, as the set of series follows the apps.
func (trafficMetrics) Describe(chan<- *prometheus.Desc) {}

func (t trafficMetrics) Collect(metrics chan<- prometheus.Metric) {
	for i, target := range t.Status().Targets {
		for _, s := range t.Traffic(i) {
			put := func(desc *prometheus.Desc, kind prometheus.ValueType, value int64, labels ...string) {
				gaugeSink(metrics).send(desc, kind, float64(value), append([]string{target.Name, s.Service}, labels...)...)
			}
			put(serviceInfo, prometheus.GaugeValue, 1, s.App, s.Backend)
			put(serviceConnections, prometheus.GaugeValue, s.Connections)
			put(serviceRequests, prometheus.CounterValue, s.Requests)
			put(serviceErrors, prometheus.CounterValue, s.Errors)
			for _, state := range reconcile.ServerStates() {
				put(serviceServers, prometheus.GaugeValue, int64(s.Servers.Of(state)), string(state))
			}
		}
	}
}
