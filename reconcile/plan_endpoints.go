package reconcile

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/reconcile/internal/shares"
)

// endpoint is one address of a service, with the task that speaks for it.
type endpoint struct {
	*Task
	addr     netip.AddrPort
	settings *TaskSettings
	member   int
	weight   int
	// The address should have a server: in service if isEnabled, or in maintenance if isDisabled.
	isEnabled, isDisabled bool
	// isServed is set if any of the service's backends sends the address traffic, or did before a restart.
	isServed bool
	// isKept is set if the task is not known well enough to change its server.
	isKept bool
	// mayFailCheck is set if the backend's check is fixed, and may ask for a path that the task does not have.
	mayFailCheck bool
	// server is the one in the service's own backend that stands for the address, if there is one.
	server *Server
}

func (e *endpoint) needsServer() bool { return e != nil && (e.isEnabled || e.isDisabled) }

// gatherEndpoints fills p.endpoints, and returns those that should have a server, in order of address.
func (p *planner) gatherEndpoints(s *service, b placement) []*endpoint {
	count := len(p.held[s.Name])
	for _, member := range s.members {
		count += len(member.tasks)
	}
	all := make([]endpoint, 0, count)
	p.endpoints = make(map[netip.AddrPort]*endpoint, count)
	for m := range s.members {
		member := &s.members[m]
		for i := range member.tasks {
			task := &member.tasks[i]
			e := endpoint{
				Task: task, addr: p.addressOf(s.Name, task), settings: cmp.Or(task.Settings, &member.settings),
				member: m, weight: task.Weight, isKept: member.unreadable,
			}
			switch rival := p.endpoints[e.addr]; {
			case !e.addr.IsValid():
			case rival == nil:
				all = append(all, e)
				p.endpoints[e.addr] = &all[len(all)-1]
			case precedence[e.State] > precedence[rival.State]:
				*rival = e
			}
		}
	}

	hasVerdicts := false
	for server := range p.knownServers(s.Name) {
		if e := p.endpoints[server.Addr]; e != nil && !server.Maint && !p.hasInheritedServer(s.Name, e) {
			e.isServed, hasVerdicts = true, hasVerdicts || e.State == Unknown || e.State == Presumed
			if e.isKept && server.Weight != UnknownWeight {
				e.weight = server.Weight
			}
		}
	}
	for i := range all {
		e := &all[i]
		e.isEnabled = e.State == Serving || e.isServed && (e.State == Unknown || e.State == Presumed) || e.State == Presumed && !hasVerdicts
		e.isDisabled = e.State == Drained
	}
	for addr, h := range p.held[s.Name] {
		if addr.IsValid() && p.endpoints[addr] == nil {
			task := p.departedTask(s.Name, addr)
			all = append(all, endpoint{Task: &task, addr: addr, settings: cmp.Or(task.Settings, settingsIn(h.server.ID))})
			p.endpoints[addr] = &all[len(all)-1]
		}
		if e := p.endpoints[addr]; e != nil && !e.needsServer() {
			e.isEnabled, e.isKept, e.weight = true, true, h.server.Weight
		}
	}

	servers := p.observed.backends[b.name].Servers
	for i, server := range servers {
		e := p.endpoints[server.Addr]
		if e != nil && server.isOurs() && (e.server == nil || e.server.Maint && !server.Maint) && !p.isOutdated(s, b, e, server) {
			e.server = &servers[i]
		}
	}
	if p.observed.facts == nil {
		p.compareWithFixedCheck(s, all)
	}
	needed := make([]*endpoint, 0, len(all))
	for i := range all {
		if all[i].needsServer() {
			needed = append(needed, &all[i])
		}
	}
	slices.SortFunc(needed, func(a, b *endpoint) int { return a.addr.Compare(b.addr) })
	return needed
}

// compareWithFixedCheck sets mayFailCheck in an adopted configuration, whose check's path pacer can neither
// read nor change. The servers tell it: tasks that pass the check have its path. A stopped check
// records that the path has changed, for when the last such task has gone.
func (p *planner) compareWithFixedCheck(s *service, endpoints []endpoint) {
	passing, hasChanged := map[string]bool{}, false
	for _, e := range endpoints {
		if e.server == nil || e.server.Maint {
			continue
		}
		if e.server.CheckRunning && !e.server.Down {
			passing[p.requestOf(*e.settings)] = true
		}
		hasChanged = hasChanged || e.server.CheckStopped
	}
	for i := range endpoints {
		e := &endpoints[i]
		e.mayFailCheck = (hasChanged || len(passing) > 0) && !passing[p.requestOf(*e.settings)]
		if e.mayFailCheck && e.Check != nil && e.needsServer() && p.observed.process.Can.StartChecks {
			p.report(s.Name, problemf(s.app, CheckUnsupported,
				"the backend %s may still use the health check of an older version of the app, so only Marathon checks the newer tasks: "+
					"change its \"option httpchk\" before HAProxy next restarts, or start HAProxy from \"pacer config\"", s.Name))
		}
	}
}

// hasInheritedServer reports whether the server of a task with no verdict was made for another task, which
// had the address before it. That server is no sign that this one is fit.
func (p *planner) hasInheritedServer(service string, e *endpoint) bool {
	if e.State != Unknown && e.State != Presumed {
		return false
	}
	last := p.departedTask(service, e.addr).ID
	return last != "" && last != e.ID
}

// departedTask returns the task that a service last had at an address, or the zero task.
func (p *planner) departedTask(service string, addr netip.AddrPort) Task {
	for name, alias := range p.aliases {
		if task, found := p.desired.departed[name].tasks[addr]; found && alias == service {
			return task
		}
	}
	return p.desired.departed[service].tasks[addr]
}

// addressOf lets a task whose host did not resolve keep the address that its server has.
func (p *planner) addressOf(service string, task *Task) netip.AddrPort {
	addr, port := task.Addr.Addr().Unmap().WithZone(""), task.Addr.Port()
	if port == 0 {
		return netip.AddrPort{}
	}
	if addr.IsValid() {
		return netip.AddrPortFrom(addr, port)
	}
	for server := range p.knownServers(service) {
		if server.Addr.Port() == port && task.Host != "" && server.isNamedAfter(task.Host) {
			return server.Addr
		}
	}
	return netip.AddrPort{}
}

// weigh sets the weights of a canary group.
func (p *planner) weigh(s *service, endpoints []*endpoint) {
	if !s.canary {
		return
	}
	byMember := make([][]*endpoint, len(s.members))
	total := 0.0
	for _, e := range endpoints {
		if e.isKept {
			continue
		}
		if e.weight = 0; s.members[e.member].share > 0 {
			if byMember[e.member] = append(byMember[e.member], e); len(byMember[e.member]) == 1 {
				total += s.members[e.member].share
			}
		}
	}
	var parties []shares.Party
	for m, group := range byMember {
		weights := make([]int, len(group))
		for i, e := range group {
			if weights[i] = shares.Free; e.server != nil && e.server.Weight != UnknownWeight {
				weights[i] = e.server.Weight
			}
		}
		if len(group) > 0 {
			parties = append(parties, shares.Party{Share: s.members[m].share / total, Weights: weights})
		}
	}
	if len(parties) > 0 && !shares.Solve(parties) {
		p.report(s.Name, problemf(s.app, ShareInexpressible,
			"weights of 1 to %d cannot give the apps of %s their shares within 1%%, so the nearest weights are used: scale the apps to be closer to their shares", MaxWeight, s.Name))
	}
	for i, group := range slices.DeleteFunc(byMember, func(group []*endpoint) bool { return len(group) == 0 }) {
		for j, e := range group {
			e.weight = parties[i].Weights[j]
		}
	}
}
