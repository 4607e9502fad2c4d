package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
)

// endpoint is one address of a service, with the task that speaks for it.
type endpoint struct {
	*app.Task
	service  *desired.Service
	addr     netip.AddrPort
	settings *app.TaskSettings
	// check is the task's own, or one that only connects. It is nil if HAProxy is not to check the server.
	check  *app.Check
	member int
	weight int
	// The address should have a server: in service if isEnabled, or in maintenance if isDisabled.
	isEnabled, isDisabled bool
	// served is the server, if any, by which one of the service's backends sends the address traffic,
	// or did before a restart.
	served *haproxy.Server
	// hasCheck is set if any server at the address, in service or not, has a health check.
	hasCheck bool
	// isLeaving is set if the task is to be killed.
	isLeaving bool
	// isKept is set if the task is not known well enough to change its server.
	isKept bool
	// isOld is as [planner.isOldAt] says.
	isOld bool
	// drains are those that cover the task. If one of them or an ejection has taken it out, outBecause says so.
	drains     []app.Override
	outBecause string
	// keepsSessions is set if a drain has only taken its weight, and ejectedBy if its canary has lost its share.
	keepsSessions bool
	ejectedBy     string
	// hasNewWeight is set if there is news of its weight, so that the server gets that even if it is kept.
	hasNewWeight bool
	// mayFailCheck is set if the backend's check is fixed, and may ask for a path that the task does not have.
	mayFailCheck bool
	// server is the one in the service's own backend that stands for the address, if there is one.
	server *haproxy.Server
	// outdated is one there that has to be replaced, if there is one.
	outdated *haproxy.Server
	// serverName is that of the server or, once one is planned, of the new one.
	serverName string
}

func (e *endpoint) needsServer() bool { return e != nil && (e.isEnabled || e.isDisabled) }

func (e *endpoint) mayReweigh() bool { return !e.isKept || e.hasNewWeight }

// takeOut leaves an endpoint's server in maintenance, if its task may serve again.
func (e *endpoint) takeOut(reason string) {
	if e.isEnabled || e.MayServe() && !e.isLeaving && !e.isOld {
		e.isEnabled, e.isDisabled, e.outBecause = false, true, reason
	}
}

// isSure reports whether the task is known well enough to change its server.
func (e *endpoint) isSure() bool { return !e.isKept && e.State != app.Unknown }

// gatherEndpoints fills p.endpoints, and returns those that should have a server, in order of address.
func (p *planner) gatherEndpoints(s *desired.Service, b placement) []*endpoint {
	all := p.listEndpoints(s)
	p.scaleWeights(all, b)
	hasVerdicts := p.noteServers(s, s.Name)
	for _, old := range p.formerNames(s.Name) {
		hasVerdicts = p.noteServers(s, old) || hasVerdicts
	}
	for _, e := range all {
		e.isEnabled, e.isDisabled = p.shouldServe(e, hasVerdicts), e.State == app.Drained
	}
	all = p.keepWhatAnswers(s, b, p.keepOldServers(s, all))
	for addr, h := range p.Held[s.Name] {
		if addr.IsValid() && p.endpoints[addr] == nil {
			all = append(all, p.addUnlisted(s, h.Server))
		}
		if e := p.endpoints[addr]; e != nil && !e.needsServer() {
			e.isEnabled, e.isKept, e.weight = true, true, h.Server.Weight
		}
	}
	all = p.keepMovedServers(s, all)
	p.applyDrains(s, all)
	p.applyEjections(s, all)

	for _, e := range all {
		e.check = p.checkOf(s, b, e)
	}
	if awaitsSuccessor(all) {
		p.Polled[s.Name] = true
	}
	servers := p.observed.Backends[b.name].Servers
	for i, server := range servers {
		e := p.endpoints[server.Addr]
		switch {
		case e == nil || !server.IsOurs() || !isBetter(server, e.server):
		case p.isOutdated(s, b, e, server):
			e.outdated = &servers[i]
		default:
			e.server, e.serverName = &servers[i], server.Name
		}
	}
	if p.observed.Facts == nil {
		p.compareWithFixedCheck(s, all)
	}
	needed := slices.DeleteFunc(all, func(e *endpoint) bool { return !e.needsServer() })
	slices.SortFunc(needed, func(a, b *endpoint) int { return a.addr.Compare(b.addr) })
	return needed
}

// isBetter chooses between two servers at one address, of which the other may be nil. One whose check
// runs comes first, so that the plan stops that check if it no longer suits the task.
func isBetter(s haproxy.Server, other *haproxy.Server) bool {
	if other == nil || s.Maint != other.Maint {
		return other == nil || other.Maint
	}
	return s.CheckRunning && !other.CheckRunning
}

// listEndpoints fills p.endpoints with those of the service's tasks, and returns them.
func (p *planner) listEndpoints(s *desired.Service) []*endpoint {
	var all, unlocated []*endpoint
	notices := p.observed.NoticesOf(s.Name)
	p.endpoints = make(map[netip.AddrPort]*endpoint, len(s.Tasks))
	for m := range s.Members {
		member := &s.Members[m]
		for i := range member.Tasks {
			task := &member.Tasks[i]
			e := &endpoint{
				Task: task, service: s, addr: p.addressOf(s.Name, task), settings: cmp.Or(task.Settings, &member.Settings),
				member: m, weight: task.Weight, isLeaving: notices.IsLeaving(task, p.Now), drains: p.drainsOf(task),
			}
			e.isOld = p.isOldAt(s, e.addr)
			e.isKept = member.Unreadable || e.isOld
			switch rival := p.endpoints[e.addr]; {
			case !e.addr.IsValid() && e.State == app.Unreachable:
				unlocated = append(unlocated, e)
			case !e.addr.IsValid():
			case rival == nil:
				p.endpoints[e.addr] = e
				all = append(all, e)
			case e.Outranks(rival.Task):
				*rival = *e
			}
		}
	}
	return append(all, p.locateByAgent(s.Name, unlocated)...)
}

// noteServers gives the endpoints what the servers under one of the service's names tell. It reports whether
// HAProxy serves a task that has no verdict, and so has verdicts of its own.
func (p *planner) noteServers(s *desired.Service, name string) (hasVerdicts bool) {
	// Without pacer's maps, maintenance or a weight of 0 is the only trace of a drain.
	mayBeDrained := p.observed.Facts == nil && p.desired.Overrides.Lists[app.DrainOverride] == app.ListAwaited
	for server := range p.knownServers(name) {
		e := p.endpoints[server.Addr]
		if e == nil || name != s.Name && e.State != app.Unknown && e.State != app.Presumed {
			continue
		}
		e.hasCheck = e.hasCheck || server.CheckRunning || server.CheckStopped
		if server.Maint && mayBeDrained && e.served == nil {
			e.drains = []app.Override{{OverrideKey: app.DrainOverride.Key(server.Name)}}
		}
		if server.Maint || p.hasInheritedServer(name, e) {
			continue
		}
		if mayBeDrained {
			e.drains = nil
		}
		if mayBeDrained && server.Weight == 0 && !s.Canary {
			e.drains = []app.Override{{OverrideKey: app.DrainOverride.Key(server.Name), KeepSessions: true}}
		}
		e.served = preferUp(e.served, server)
		hasVerdicts = hasVerdicts || e.State == app.Unknown || e.State == app.Presumed
		e.hasNewWeight = server.Weight == 0 && p.wasDrained(e.Task) != nil
		if (e.isKept || e.Liveness != app.LivenessKnown) && server.Weight != haproxy.UnknownWeight && !e.hasNewWeight {
			e.weight = server.Weight
		}
	}
	return hasVerdicts
}

// shouldServe reports whether an endpoint gets traffic by its task's state. A task whose verdict is
// missing or old does only if it has traffic already, or had until a drain or an ejection.
func (p *planner) shouldServe(e *endpoint, hasVerdicts bool) bool {
	switch {
	case e.State != app.Serving && e.State != app.Presumed && e.State != app.Unknown:
		return false
	case e.served != nil, e.State == app.Serving && !e.isOld, e.State == app.Presumed && !e.isOld && !hasVerdicts:
		return true
	default:
		return e.IsFit() && p.wasDrained(e.Task) != nil || p.isEjected(e)
	}
}

// preferUp returns whichever of two servers at one address is not down. The first may be nil.
func preferUp(first, second *haproxy.Server) *haproxy.Server {
	if first == nil || first.Down {
		return second
	}
	return first
}

// addUnlisted adds the endpoint of a server that no listed task has.
func (p *planner) addUnlisted(s *desired.Service, server *haproxy.ServerSpec) *endpoint {
	task := p.lastTask(s.Name, server.Addr)
	task.Addr = server.Addr
	e := &endpoint{Task: &task, service: s, addr: server.Addr, settings: cmp.Or(task.Settings, haproxy.SettingsIn(server.ID, s.Options)), drains: p.drainsOf(&task)}
	if task.ID == "" {
		e.drains = append(e.drains, p.drainsOfServer(server)...)
	}
	p.endpoints[server.Addr] = e
	return e
}

// keepUnlisted adds the endpoint of a serving server that no listed task has, and that stays as it is.
func (p *planner) keepUnlisted(s *desired.Service, server *haproxy.Server) *endpoint {
	e := p.addUnlisted(s, &haproxy.ServerSpec{Name: server.Name, Addr: server.Addr, ID: server.ID})
	e.served, e.isKept, e.weight = server, true, cmp.Or(max(server.Weight, 0), app.DefaultWeight)
	return e
}

// locateByAgent gives unreachable tasks, whose addresses Marathon no longer lists, the servers that are
// named after their agents and that no other task has. It returns those that got one.
func (p *planner) locateByAgent(service string, unlocated []*endpoint) (located []*endpoint) {
	if len(unlocated) == 0 {
		return nil
	}
	for server := range p.knownServers(service) {
		if server.Maint || p.endpoints[server.Addr] != nil {
			continue
		}
		last := p.lastTask(service, server.Addr).ID
		at := slices.IndexFunc(unlocated, func(e *endpoint) bool {
			return e.Host != "" && server.IsNamedAfter(e.Host) && (last == "" || last == e.ID)
		})
		if at >= 0 {
			e := unlocated[at]
			e.addr, p.endpoints[server.Addr] = server.Addr, e
			located = append(located, e)
			unlocated = slices.Delete(unlocated, at, at+1)
		}
	}
	return located
}

// compareWithFixedCheck sets mayFailCheck in an adopted configuration, whose check's path pacer can neither
// read nor change. The servers tell it: tasks that pass the check have its path. A stopped check
// records that the path has changed, for when the last such task has gone.
func (p *planner) compareWithFixedCheck(s *desired.Service, endpoints []*endpoint) {
	passing, hasChanged := map[string]bool{}, false
	for _, e := range endpoints {
		server := cmp.Or(e.server, e.outdated)
		if server == nil || server.Maint {
			continue
		}
		if server.CheckRunning && !server.Down {
			passing[requestOf(*e.settings)] = true
		}
		hasChanged = hasChanged || server.CheckStopped
	}
	for _, e := range endpoints {
		e.mayFailCheck = (hasChanged || len(passing) > 0) && !passing[requestOf(*e.settings)]
		if e.mayFailCheck && e.Check != nil && e.needsServer() && p.observed.Process.Can.StartChecks {
			p.report(s.Name, app.Problemf(s.App, app.CheckUnsupported,
				"the backend %s may still use the health check of an older version of the app, so only Marathon checks the newer tasks: "+
					"change its \"option httpchk\" before HAProxy next restarts, or start HAProxy from \"pacer config\"", s.Name))
		}
	}
}

// hasInheritedServer reports whether the server of a task that is not known to be fit was made for another task, which
// had the address before it. That server is no sign that this one is fit.
func (p *planner) hasInheritedServer(service string, e *endpoint) bool {
	if e.State == app.Serving {
		return false
	}
	last := p.lastTask(service, e.addr).ID
	return last != "" && last != e.ID
}

// lastTask returns the task that a service last had at an address, or the zero task.
func (p *planner) lastTask(service string, addr netip.AddrPort) app.Task {
	for name, alias := range p.Aliases {
		if task := p.Memory[name].Servers[addr].Task; task.ID != "" && alias == service {
			return task
		}
	}
	return p.Memory[service].Servers[addr].Task
}

// addressOf lets a task whose host did not resolve keep the address that its server has.
func (p *planner) addressOf(service string, task *app.Task) netip.AddrPort {
	addr, port := task.Addr.Addr().Unmap().WithZone(""), task.Addr.Port()
	if port == 0 {
		return netip.AddrPort{}
	}
	if addr.IsValid() {
		return netip.AddrPortFrom(addr, port)
	}
	for server := range p.knownServers(service) {
		if server.Addr.Port() == port && task.Host != "" && server.IsNamedAfter(task.Host) {
			return server.Addr
		}
	}
	return netip.AddrPort{}
}
