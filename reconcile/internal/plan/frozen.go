package plan

import (
	"cmp"
	"iter"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/order"
)

// While the source cannot be read, pacer's view grows old, and HAProxy may have a newer one from another
// pacer. So a plan then sends only the news that HAProxy has yet to get, and leaves the rest as it finds
// it. A restarted HAProxy gets what the last one had.

// isStale reports whether the source cannot be read for a service.
func (p *planner) isStale(s *desired.Service) bool {
	return p.Doubts.IsUnread || p.Doubts.Pods >= desired.PodsFailing && s.Origin.IsPod
}

// hasOldSettings reports whether a service's own routes and rules must yield to those in HAProxy.
func (p *planner) hasOldSettings(s *desired.Service) bool {
	return p.isStale(s) && !p.Memory[s.Name].IsRedefined
}

// isOldAt reports whether all that pacer knows of an address is old, and has long been applied.
func (p *planner) isOldAt(s *desired.Service, addr netip.AddrPort) bool {
	if !p.isStale(s) {
		return false
	}
	d := p.Memory[s.Name]
	server := d.Servers[addr]
	return !d.IsNew && !server.HasNews && server.Hold == nil && server.Kept == nil
}

// asFound returns a service with the routes and rules that HAProxy has, or nil if HAProxy does not have it.
func (p *planner) asFound(s *desired.Service) *desired.Service {
	has := p.lastSeen(s.Name)
	if has == nil {
		return nil
	}
	found := *s
	found.Routes = order.Union(slices.Clip(has.Routes), s.GuardRoutes(), observed.MatchOfRoute)
	found.GuardsHosts = s.GuardsHosts || has.GuardsHosts
	if has.IsUnserved {
		if s.Exposure == app.Open || p.observed.IsDeclared(s.Name) {
			found.Exposure = app.Closed
		}
		return &found
	}
	// The backend may have been written for newer rules.
	if p.observed.NamesRules(s.Name) {
		found.Rules = app.AccessRules{}
	}
	if p.observed.Facts == nil {
		return &found
	}
	found.Policies, found.Origin = has.Policies, has.Origin
	found.CheckPath, found.CheckHost = has.CheckPath, has.CheckHost
	// A declared backend does not tell what the labels asked for. But if this pacer closed it, another has opened it
	// since, unless an old save has.
	lost := p.Memory[s.Name].Lost
	isReopened := s.Exposure == app.Closed && (lost == nil || !lost.IsUnserved)
	if has.Exposure != app.DeclaredOnly || isReopened {
		found.Exposure, found.Profile = has.Exposure, has.Profile
	}
	return &found
}

// lastSeen returns a service as HAProxy has it or, after a restart, as the last process had it. What the new
// process has may be from an old save, so it counts only where it shows that another pacer has been quicker.
func (p *planner) lastSeen(service string) *observed.Service {
	has, lost := p.observed.Service(service), p.Memory[service].Lost
	if has == nil || lost == nil {
		return cmp.Or(has, lost)
	}
	// An operator's reload has brought the id that the service was closed for.
	if lost.IsUnserved && p.observed.NamesRules(service) {
		return has
	}
	// A fill can end between a service's routes and its binding. That is no closing, unless the source asks for one.
	if s := p.desired.Services[service]; lost.IsUnserved && lost.IsFromUnfilled && (s == nil || s.Exposure == app.Open) {
		return has
	}
	seen := *lost.WithRefusalsOf(has)
	if lost.IsFromUnfilled {
		seen.Routes = order.Union(slices.Clip(seen.Routes), has.Routes, observed.MatchOfRoute)
	}
	return &seen
}

// keepOldServers leaves as they are the servers of which pacer has no news, and returns the endpoints with
// any that it has added. Of the servers that a restarted HAProxy begins with, it keeps only what the last had.
func (p *planner) keepOldServers(s *desired.Service, all []*endpoint) []*endpoint {
	if !p.isStale(s) {
		return all
	}
	hadBefore := map[netip.AddrPort]bool{}
	lost := p.Memory[s.Name].Lost
	for i := 0; lost != nil && i < len(lost.Servers); i++ {
		hadBefore[lost.Servers[i].Addr] = true
	}
	for server := range p.knownServers(s.Name) {
		if server.Maint || lost != nil && !hadBefore[server.Addr] || !p.isOldAt(s, server.Addr) {
			continue
		}
		e := p.endpoints[server.Addr]
		// The server of a task that ended long ago has gone. This one is a later task's, which its drains do not cover.
		if e == nil || e.State == app.Ended {
			e = p.keepUnlisted(s, server)
			all = append(all, e)
		}
		e.isEnabled, e.isDisabled = true, false
	}
	return all
}

// frozen returns a service that stays as HAProxy has it, because it is held or its app cannot be
// read, or nil if HAProxy does not have it. Of the source's last word it takes only the tasks and any
// limit on access, so that doubt never opens what has been closed.
func (p *planner) frozen(name string, last *desired.Service) *desired.Service {
	has := p.lastSeen(name)
	if has == nil {
		return nil
	}
	s := *last
	s.Service = has.Service
	s.Priority, s.Exposure = last.Priority, max(has.Exposure, last.Exposure)
	s.GuardsHosts, s.Options, s.NoLabels = has.GuardsHosts || last.GuardsHosts, last.Options, last.NoLabels
	s.GuardDigest, s.Rules = last.GuardDigest, last.Rules
	s.Routes = order.Union(slices.Clip(s.Routes), last.GuardRoutes(), observed.MatchOfRoute)
	s.Policies = s.Policies.Merge(last.Policies.Refusing())
	return &s
}

// inHAProxy returns a service that stays as HAProxy has it, or nil if it does not. That is one that is
// unreadable, has only old settings or, if isHeld, has left the source.
func (p *planner) inHAProxy(name string, isHeld bool) *desired.Service {
	switch s := p.desired.Services[name]; {
	case s == nil && isHeld:
		return p.frozen(name, cmp.Or(p.desired.Foreign[name], p.Memory[name].WithoutTasks()))
	case s != nil && s.Unreadable:
		return p.frozen(name, s)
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
		for _, backend := range p.observed.BackendsOf(service) {
			lists = append(lists, p.observed.Backends[backend].Servers)
		}
		if lost := p.Memory[service].Lost; lost != nil {
			lists = append(lists, lost.Servers)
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
