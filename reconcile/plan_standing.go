package reconcile

import (
	"cmp"
	"iter"
	"slices"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/order"
)

// standing returns a service that stays as HAProxy has it, because it is held or its app cannot be
// read, or nil if HAProxy does not have it. Of the source's last word it takes only the tasks and any
// limit on access, so that doubt never opens what has been closed.
func (p *planner) standing(name string, last *desired.Service) *desired.Service {
	has := p.observed.Service(name).With(p.memory[name].Lost)
	if has == nil {
		return nil
	}
	s := *last
	s.Service = has.Service
	s.Priority, s.Exposure = last.Priority, max(has.Exposure, last.Exposure)
	s.GuardsHosts, s.Options, s.NoLabels = has.GuardsHosts || last.GuardsHosts, last.Options, last.NoLabels
	s.GuardDigest, s.Rules = last.GuardDigest, last.Rules
	s.Routes = order.Union(slices.Clip(s.Routes), last.GuardRoutes(), observed.MatchOfRoute)
	if len(last.Allow) > 0 {
		s.Allow = last.Allow
	}
	return &s
}

// inHAProxy returns a service that stays as HAProxy has it, or nil if it does not. That is one that is
// unreadable, has only old settings or, if isHeld, has left the source.
func (p *planner) inHAProxy(name string, isHeld bool) *desired.Service {
	switch s := p.desired.Services[name]; {
	case s == nil && isHeld:
		return p.standing(name, cmp.Or(p.desired.Foreign[name], p.memory[name].WithoutTasks()))
	case s != nil && s.Unreadable:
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
		for _, backend := range p.observed.BackendsOf(service) {
			lists = append(lists, p.observed.Backends[backend].Servers)
		}
		if lost := p.memory[service].Lost; lost != nil {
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
