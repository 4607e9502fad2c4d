package plan

import (
	"cmp"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/order"
)

// Marathon's word alone does not empty a service that answers. This file decides which servers stay
// though Marathon does not vouch for their tasks. From the most trusted to the least:
//
//  1. An unreachable task stays while it passes HAProxy's check.
//  2. If no task can take a request, those that are being killed serve on, and so do unreachable ones
//     that HAProxy cannot check.
//  3. If Marathon calls no task healthy, the servers that pass the app's own check in HAProxy stay,
//     whether their tasks are listed as failing or not at all.
//
// Only what was serving is kept, and never at an address that another app has since been given. If that
// leaves nothing, the tasks that were taken out on notice, and still run, are served again.

// keepWhatAnswers applies those rules, and returns the endpoints with any that it has added.
func (p *planner) keepWhatAnswers(s *desired.Service, b placement, all []*endpoint) []*endpoint {
	var lastResort, takenOut []*endpoint
	for _, e := range all {
		isUnreachable := e.State == app.Unreachable && p.mayKeep(s, e.served)
		switch {
		case e.isLeaving && e.isEnabled && e.served == nil:
			e.isEnabled = false
			takenOut = append(takenOut, e)
		case e.isLeaving && (e.isEnabled || isUnreachable):
			e.isEnabled = false
			lastResort = append(lastResort, e)
		case isUnreachable && p.isWatched(b, e):
			p.keep(s, e)
		case isUnreachable:
			lastResort = append(lastResort, e)
		}
	}
	if !slices.ContainsFunc(all, (*endpoint).takesRequests) {
		for _, e := range lastResort {
			p.keep(s, e)
		}
	}
	if !slices.ContainsFunc(all, func(e *endpoint) bool { return e.State == app.Serving && !e.isLeaving && e.takesRequests() }) {
		all = p.keepLastServers(s, b, all)
	}
	if !slices.ContainsFunc(all, (*endpoint).takesRequests) {
		for _, e := range takenOut {
			e.isEnabled = true
		}
	}
	return all
}

// awaitsSuccessor reports whether tasks are leaving, and all that could take over may not have opened their
// ports yet. The leaving ones must serve for just as long as HAProxy finds those ports closed.
func awaitsSuccessor(all []*endpoint) bool {
	hasLeaver, hasUnproven := false, false
	for _, e := range all {
		switch {
		case e.isLeaving:
			hasLeaver = hasLeaver || e.State == app.Serving
		case !e.isEnabled:
		case e.check != nil && *e.check == haproxy.PassiveCheck && (e.served == nil || e.served.CheckRunning && (e.served.Down || !e.served.CheckPassed)):
			hasUnproven = true
		case e.takesRequests():
			return false
		}
	}
	return hasLeaver && hasUnproven
}

// keepLastServers applies the third rule.
func (p *planner) keepLastServers(s *desired.Service, b placement, all []*endpoint) []*endpoint {
	isAnyKept, hasOthers := false, slices.ContainsFunc(all, (*endpoint).takesRequests)
	for _, e := range all {
		if e.State != app.Suspect || e.isLeaving && hasOthers || !p.mayKeep(s, e.served) || !p.runsOwnCheck(s, b, e) {
			continue
		}
		p.keep(s, e)
		isAnyKept = isAnyKept || !e.isLeaving
	}
	if s.MayHaveUnlistedTasks() && (b.profile.HTTPCheck || !s.Profile.HTTPCheck) {
		for server := range p.knownServers(s.Name) {
			if server.Maint || !server.CheckRunning || p.endpoints[server.Addr] != nil {
				continue
			}
			if task := p.lastTask(s.Name, server.Addr); task.State == app.Ended || task.Leaving || !p.mayKeep(s, server) {
				continue
			}
			e := p.keepUnlisted(s, server)
			p.keep(s, e)
			all, isAnyKept = append(all, e), true
		}
	}
	if isAnyKept {
		p.report(s.Name, app.Problemf(s.App, app.LastServersKept,
			"Marathon lists no healthy task for %s, so its last servers stay for as long as they pass the app's check in HAProxy: find out why Marathon disagrees", s.Name))
	}
	return all
}

func (p *planner) keep(s *desired.Service, e *endpoint) {
	e.isEnabled = true
	p.Kept[s.Name] = append(p.Kept[s.Name], desired.KeptServer{Service: s.Name, ServerSpec: &haproxy.ServerSpec{Name: e.served.Name, Addr: e.addr}})
}

// mayKeep reports whether a server, which may be nil, is up and at an address that is still its app's.
func (p *planner) mayKeep(s *desired.Service, server *haproxy.Server) bool {
	return server != nil && !server.Down && !p.isReassigned(s.Name, server.Addr)
}

// isWatched reports whether an unreachable task's server is checked, or can be replaced by one that is.
func (p *planner) isWatched(b placement, e *endpoint) bool {
	isReplaceable := e.served.HasRecord() && p.canAddServers(b)
	return e.served.CheckRunning || e.Check == nil && p.canCheckByConnecting(b) && isReplaceable
}

// runsOwnCheck reports whether HAProxy checks a server as Marathon checks its task.
func (p *planner) runsOwnCheck(s *desired.Service, b placement, e *endpoint) bool {
	request := cmp.Or(p.ownRequest(s, b, e), p.checkRequest(s, b))
	return e.served.CheckRunning && request == requestOf(*e.settings)
}

// takesRequests reports whether HAProxy will send new requests to an endpoint.
func (e *endpoint) takesRequests() bool {
	hasWeight := e.weight > 0
	if e.service.Canary {
		hasWeight = e.service.Members[e.member].Share > 0
	}
	return e.isEnabled && hasWeight && !e.isDown() && !e.isForcedOut()
}

// isDown is false for a server whose check is stopped, since this plan brings that up.
func (e *endpoint) isDown() bool { return e.served != nil && e.served.Down && e.served.CheckRunning }

// isUp reports whether an endpoint could take new clients if it had a weight, and is likely to go on.
func (e *endpoint) isUp() bool { return e.isEnabled && !e.isDown() && !e.isLeaving && !e.keepsSessions }

func (e *endpoint) takesNewClients() bool { return e.isUp() && e.takesRequests() }

type serviceAddress struct {
	service string
	addr    netip.AddrPort
}

// isReassigned reports whether another app has a task at the address of one of a service's servers.
// That takes a look at every task, so the first call answers for all services in scope.
func (p *planner) isReassigned(service string, addr netip.AddrPort) bool {
	if p.reassigned == nil {
		var servers []desired.KeptServer
		for _, name := range p.scope {
			for server := range p.knownServers(name) {
				servers = append(servers, desired.KeptServer{Service: name, ServerSpec: &haproxy.ServerSpec{Name: server.Name, Addr: server.Addr}})
			}
		}
		p.reassigned = map[serviceAddress]bool{}
		for server := range desired.Reassigned(servers, p.desired.Services, p.desired.Apps) {
			p.reassigned[serviceAddress{server.Service, server.Addr}] = true
		}
	}
	return p.reassigned[serviceAddress{service, addr}]
}

// Marathon gives notice of a kill only once, and goes on listing the task as running. So each notice is
// kept in HAProxy's checks map, where a pacer that starts later finds it. The key is SERVICE/notice/TASK,
// and the value is the Unix time at which the notice runs out.

// WhyLeaving is the reason for the removal of a task on notice.
const WhyLeaving = "Marathon is killing it"

// planNotices records the service's new notices, and removes those that have run out or whose tasks have ended.
func (p *planner) planNotices(s *desired.Service) {
	recorded, inForce := p.observed.NoticesOf(s.Name), observed.Notices{}
	for task := range s.AllTasks {
		if task.State == app.Ended || len(recorded) == 0 && task.NoticeEnds.IsZero() {
			continue
		}
		word := app.PlainWord(task.ID)
		ends := slices.MaxFunc([]time.Time{task.NoticeEnds, recorded[word]}, time.Time.Compare)
		if p.Now.Before(ends) {
			inForce[word] = ends
			p.expireAt(s.Name, ends)
		}
	}
	if p.observed.Facts == nil {
		return
	}
	add := func(op haproxy.Op, task, reason string, steps []Step) {
		p.add(&Change{Operation: haproxy.Operation{Op: op, Service: s.Name, Task: task, Reason: reason}, BackendName: s.Name, Steps: steps, isNote: true})
	}
	for _, task := range slices.Sorted(maps.Keys(inForce)) {
		// Another pacer's notice may run out a second sooner or later, which is no difference.
		if !p.Now.Before(recorded[task]) {
			ends := strconv.FormatInt(inForce[task].Unix(), 10)
			add(haproxy.OpAddNotice, task, WhyLeaving, p.setStep(PhaseRetire, haproxy.Checks.Key(s.Name+entry.NoticeInfix+task), ends))
		}
	}
	for _, task := range slices.Sorted(maps.Keys(recorded)) {
		if inForce[task].IsZero() && (!s.Unreadable || !p.Now.Before(recorded[task])) {
			add(haproxy.OpRemoveNotice, task, "the task has ended, or has long outlived its notice", p.deleteStep(PhaseRetire, haproxy.Checks.Key(s.Name+entry.NoticeInfix+task)))
		}
	}
}

// A request that has met a closed port can only try again in the backend that it was sent to. So when
// traffic moves to another backend, for a new profile or a new service port, the old one keeps its servers for a moment.

// RetryWait is well above the second that HAProxy can wait before it tries a request again.
const RetryWait = 1500 * time.Millisecond

// awaitsRetries reports whether a service keeps the servers of a backend that it has left for now.
func (p *planner) awaitsRetries(service string) bool {
	if p.MovedAt == nil {
		return false
	}
	movedAt := order.Earliest(p.MovedAt[service], p.Now)
	until := movedAt.Add(RetryWait)
	if !p.Now.Before(until) {
		return false
	}
	p.Moves[service] = movedAt
	p.expireAt(service, until)
	return true
}

// isServedByAnotherPort reports whether the app of a service that has gone has a task at an address in
// a service with a backend. It looks only if a later pass will come.
func (p *planner) isServedByAnotherPort(gone string, addr netip.AddrPort) bool {
	if p.MovedAt == nil {
		return false
	}
	if p.siblings == nil {
		p.siblingTasks = map[*desired.Service]map[netip.AddrPort]app.Task{}
		p.siblings = make(map[string][]*desired.Service, len(p.desired.Services))
		for name, s := range p.desired.Services {
			p.siblings[app.Prefix(name)] = append(p.siblings[app.Prefix(name)], s)
		}
	}
	for _, s := range p.siblings[app.Prefix(gone)] {
		b, isInScope := p.placements[s.Name]
		if hasBackend := b.name != "" || !isInScope && p.observed.Bound(s.Name) != ""; !hasBackend {
			continue
		}
		if p.siblingTasks[s] == nil {
			p.siblingTasks[s] = s.TasksByAddress()
		}
		if task := p.siblingTasks[s][addr]; task.MayServe() {
			return true
		}
	}
	return false
}

// keepMovedServers leaves a held service the servers whose tasks have moved to another port, as it may
// still have routes. It returns the endpoints with any that it has added.
func (p *planner) keepMovedServers(s *desired.Service, all []*endpoint) []*endpoint {
	if p.desired.Services[s.Name] != nil || p.Held[s.Name] == nil {
		return all
	}
	for server := range p.knownServers(s.Name) {
		if !server.Maint && p.endpoints[server.Addr] == nil && p.isServedByAnotherPort(s.Name, server.Addr) {
			e := p.keepUnlisted(s, server)
			p.keep(s, e)
			all = append(all, e)
		}
	}
	return all
}

// formerNames returns the services in scope that the app of a service no longer has. Their servers tell
// which of its tasks with no verdict were serving before the service port changed.
func (p *planner) formerNames(service string) (names []string) {
	prefix := app.Prefix(service)
	first, _ := slices.BinarySearch(p.scope, prefix)
	for _, name := range p.scope[first:] {
		if !strings.HasPrefix(name, prefix) {
			break
		}
		if app.Prefix(name) == prefix && name != service && p.desired.Services[name] == nil {
			names = append(names, name)
		}
	}
	return names
}
