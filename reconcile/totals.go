package reconcile

import (
	"net/netip"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
)

const keptRates = 40

// add carries a service's totals and rates on from its last read, which may be nil.
func (m *metered) add(last *metered, s *meteredService) {
	if last == nil {
		return
	}
	var more app.Tally
	if m.Backend == last.Backend { // A spare's counters include those of the services that had it before.
		more = m.backend.Since(last.backend.Load)
	}
	seconds := float32(m.at.Sub(last.at).Seconds())
	m.Totals = carry(last.Totals, more, m.Connections, seconds)
	if s.appOf == nil && last.ByApp == nil {
		return
	}
	m.ByApp = map[string]haproxy.Totals{}
	for _, id := range s.Apps {
		before, own, connections := last.ByApp[id], more, m.Connections
		if last.ByApp == nil && id == last.App {
			before = last.Totals
		}
		if len(s.Apps) > 1 {
			own, connections = m.partOf(id, last, s.appOf)
		}
		m.ByApp[id] = carry(before, own, connections, seconds)
	}
}

// partOf returns what an app's servers have carried since the last read, and their open connections.
func (m *metered) partOf(id string, last *metered, appOf map[string]string) (more app.Tally, connections int64) {
	for name, server := range m.backend.Servers {
		if appOf[name] != id {
			continue
		}
		connections += server.Connections
		if m.Backend == last.Backend && last.backend.Servers != nil {
			more = more.Plus(server.Since(last.backend.Servers[name].Load))
		}
	}
	return more, connections
}

func carry(last haproxy.Totals, more app.Tally, connections int64, seconds float32) haproxy.Totals {
	next := haproxy.Totals{Load: haproxy.Load{Connections: connections, Requests: last.Requests + more.Requests, Errors: last.Errors + more.Errors}}
	if next.Requests > 0 {
		rate := haproxy.Rate{Requests: float32(more.Requests) / seconds, Errors: float32(more.Errors) / seconds}
		next.Rates = slices.Concat(last.Rates[max(len(last.Rates)+1-keptRates, 0):], []haproxy.Rate{rate})
	}
	return next
}

// appsOfServers returns the app of each of a backend's servers that has a task, by name.
func appsOfServers(s *desired.Service, backend haproxy.Backend) map[string]string {
	byAddress := map[netip.AddrPort]string{}
	for _, m := range s.Members {
		for _, task := range m.Tasks {
			if task.State != app.Ended || byAddress[task.Addr] == "" {
				byAddress[task.Addr] = m.App
			}
		}
	}
	apps := make(map[string]string, len(backend.Servers))
	for _, server := range backend.Servers {
		apps[server.Name] = byAddress[server.Addr]
	}
	return apps
}
