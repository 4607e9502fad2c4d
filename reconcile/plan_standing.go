package reconcile

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/route"
)

// served is a service as an HAProxy process has it, with the servers that take its traffic.
type served struct {
	app.Service
	servers []haproxy.Server
	// isUnserved is set if it has nothing but routes, which answer 503.
	isUnserved bool
}

// isUnserved reports whether a service has routes, but no entry that leads them on.
func (o *observed) isUnserved(name string) bool {
	for range o.routesOf(name) {
		return o.entries[haproxy.Services.Key(name)] == ""
	}
	return false
}

// served reads a service back from HAProxy's state. It is nil if HAProxy has neither a backend for it
// nor routes that answer 503 in its place.
func (o *observed) served(name string) *served {
	backend := o.bound(name)
	if backend == "" && !o.isUnserved(name) {
		return nil
	}
	s := &served{Service: app.Service{Name: name, Profile: entry.OwnedProfile(o.entries[haproxy.Owners.Key(backend)])}, isUnserved: backend == ""}
	s.Origin = entry.ParseOrigin(o.entries[entry.OriginKey(name)])
	check := o.entries[haproxy.Checks.Key(backend)]
	s.CheckPath, s.CheckHost = entry.Check.Path.Of(check), entry.Check.Host.Of(check)
	if o.isDeclared(backend) {
		// The operator's backend may enforce rules that no other would.
		s.Exposure, s.Profile = app.DeclaredOnly, app.Profile{Mode: o.backends[backend].Mode, Balance: app.RoundRobin, HTTPCheck: s.CheckPath != ""}
	}
	var isRestricted bool
	s.HTTP, isRestricted = entry.ParseSettings(o.entries[haproxy.Services.Key(name)])
	s.Routes = slices.Collect(o.routesOf(name))
	s.GuardsHosts = slices.ContainsFunc(s.Routes, func(r route.Route) bool { return r.Rules.Access == route.Guarded })
	if isRestricted {
		s.Allow = o.allowed(name)
	}
	if isRestricted && len(s.Allow) == 0 || s.isUnserved {
		s.Exposure = app.Closed
	}
	for _, server := range o.backends[backend].Servers {
		if server.IsServing() {
			s.servers = append(s.servers, server)
		}
	}
	return s
}

// with adds the routes and servers that only an earlier process had. Either may be nil.
func (s *served) with(earlier *served) *served {
	if s == nil || earlier == nil {
		return cmp.Or(s, earlier)
	}
	if s.isUnserved && !earlier.isUnserved {
		s.Service, s.isUnserved = earlier.Service, false
		s.Routes = slices.Clone(s.Routes)
	}
	s.Routes = order.Union(s.Routes, earlier.Routes, matchOfRoute)
	s.servers = order.Union(s.servers, earlier.servers, func(s haproxy.Server) netip.AddrPort { return s.Addr })
	return s
}

// lacks returns the servers of a service, which may be nil, that do not serve in this process.
func (o *observed) lacks(s *served) []haproxy.Server {
	if s == nil {
		return nil
	}
	isServed := map[netip.AddrPort]bool{}
	for _, backend := range o.backendsOf(s.Name) {
		for _, server := range o.backends[backend].Servers {
			isServed[server.Addr] = isServed[server.Addr] || server.IsServing()
		}
	}
	return slices.DeleteFunc(slices.Clone(s.servers), func(server haproxy.Server) bool { return isServed[server.Addr] })
}

// standing returns a service that stays as HAProxy has it, because it is held or its app cannot be
// read, or nil if HAProxy does not have it. Of the source's last word it takes only the tasks and any
// limit on access, so that doubt never opens what has been closed.
func (p *planner) standing(name string, last *service) *service {
	has := p.observed.served(name).with(p.memory[name].lost)
	if has == nil {
		return nil
	}
	s := *last
	s.Service = has.Service
	s.Priority, s.Exposure = last.Priority, max(has.Exposure, last.Exposure)
	s.GuardsHosts, s.Options, s.NoLabels = has.GuardsHosts || last.GuardsHosts, last.Options, last.NoLabels
	s.GuardDigest, s.Rules = last.GuardDigest, last.Rules
	s.Routes = order.Union(slices.Clip(s.Routes), last.guardRoutes(), matchOfRoute)
	if len(last.Allow) > 0 {
		s.Allow = last.Allow
	}
	return &s
}

// guardRoutes returns the routes that only guard. HAProxy has no entry for one that has yielded its key.
func (s *service) guardRoutes() []route.Route {
	return slices.DeleteFunc(slices.Clone(s.Routes), func(r route.Route) bool { return !r.OnlyGuards })
}

// inHAProxy returns a service that stays as HAProxy has it, or nil if it does not. That is one that is
// unreadable, has only old settings or, if isHeld, has left the source.
func (p *planner) inHAProxy(name string, isHeld bool) *service {
	switch s := p.desired.services[name]; {
	case s == nil && isHeld:
		return p.standing(name, cmp.Or(p.desired.foreign[name], p.memory[name].withoutTasks()))
	case s != nil && s.unreadable:
		return p.standing(name, s)
	case s != nil && p.hasOldSettings(s):
		return p.asFound(s)
	default:
		return nil
	}
}

// knownServers yields a service's servers, and then those that an earlier process had.
func (p *planner) knownServers(service string) iter.Seq[*haproxy.Server] {
	return func(yield func(*haproxy.Server) bool) {
		var lists [][]haproxy.Server
		for _, backend := range p.observed.backendsOf(service) {
			lists = append(lists, p.observed.backends[backend].Servers)
		}
		if lost := p.memory[service].lost; lost != nil {
			lists = append(lists, lost.servers)
		}
		for _, servers := range lists {
			for i := range servers {
				if servers[i].IsOurs() && !yield(&servers[i]) {
					return
				}
			}
		}
	}
}

func matchOfRoute(r route.Route) route.Match { return r.Match }

// allowed returns the ranges of a service's allow list, with IPv4 mapped into IPv6.
func (o *observed) allowed(service string) (ranges []netip.Prefix) {
	for key := range o.keysIn(service, haproxy.Allow) {
		if prefix, isRange := entry.AllowedRange(key); isRange {
			ranges = append(ranges, prefix)
		}
	}
	return ranges
}
