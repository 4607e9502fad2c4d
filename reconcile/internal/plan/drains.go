package plan

import (
	"maps"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
)

// drainsOfServer finds the drains of an agent by the name of a server whose task is not known.
func (p *planner) drainsOfServer(server *haproxy.ServerSpec) (found []app.Override) {
	if !p.Doubts.HasList {
		return nil
	}
	for _, d := range p.overrides.Of(app.DrainOverride) {
		isAddress := d.Target == server.Addr.Addr().String()
		if !isAddress && strings.EqualFold(haproxy.BareName(server.Name), haproxy.ServerName(d.Target, server.Addr)) {
			found = append(found, d)
		}
	}
	return found
}

func (e *endpoint) isForcedOut() bool {
	return slices.ContainsFunc(e.drains, func(d app.Override) bool { return d.Force })
}

// applyDrains takes out the endpoints that drains cover, be they listed, kept or held. Each app of the service keeps one.
func (p *planner) applyDrains(s *desired.Service, all []*endpoint) {
	if !slices.ContainsFunc(all, func(e *endpoint) bool { return e.drains != nil }) {
		return
	}
	for server := range p.knownServers(s.Name) {
		if e := p.endpoints[server.Addr]; e != nil && e.isKept && !server.Maint {
			e.served = preferUp(e.served, server)
		}
	}
	byApp := map[string][]*endpoint{}
	for _, e := range all {
		byApp[e.appID()] = append(byApp[e.appID()], e)
	}
	for id, endpoints := range byApp {
		for _, d := range drainEndpoints(endpoints) {
			p.report(s.Name, app.Problemf(id, app.LastTaskKept,
				"%s is not drained from %s, which has no other task to serve: start one elsewhere, or drain it with --force", d.Target, s.Name))
		}
	}
}

// drainEndpoints applies the drains of one app's endpoints, and returns those that it refuses: each that
// is not forced and would leave none to take over. They apply oldest first, so that every pacer keeps the same task.
func drainEndpoints(all []*endpoint) (refused []app.Override) {
	covered := map[app.Override][]*endpoint{}
	for _, e := range all {
		for _, d := range e.drains {
			covered[d] = append(covered[d], e)
		}
	}
	left := countTakers(all)
	for _, d := range slices.SortedFunc(maps.Keys(covered), app.CompareOverrides) {
		taken := countTakers(covered[d])
		takesTraffic := slices.ContainsFunc(covered[d], func(e *endpoint) bool { return e.isEnabled && !e.keepsSessions })
		if takesTraffic && taken == left && !d.Force {
			refused = append(refused, d)
			continue
		}
		left -= taken
		for _, e := range covered[d] {
			e.drain(d)
		}
	}
	return refused
}

func countTakers(endpoints []*endpoint) (count int) {
	for _, e := range endpoints {
		if e.canTakeOver() {
			count++
		}
	}
	return count
}

// canTakeOver reports whether an endpoint serves, and is likely to go on. HAProxy's check counts only
// against one that the source does not vouch for, or drains would come and go with each failed check.
func (e *endpoint) canTakeOver() bool {
	isDown := e.served != nil && e.served.Down
	return e.isEnabled && !e.isLeaving && !e.keepsSessions && (e.IsFit() && !e.isKept || !isDown)
}

// drain takes an endpoint out. With a weight of 0, HAProxy sends it only the clients whose cookie names it.
func (e *endpoint) drain(d app.Override) {
	if d.KeepSessions && e.isEnabled {
		e.weight, e.keepsSessions, e.hasNewWeight, e.outBecause = 0, true, true, d.Phrase()
	} else {
		e.takeOut(d.Phrase())
	}
}

// appID returns the app that an endpoint belongs to.
func (e *endpoint) appID() string {
	if e.member < len(e.service.Members) {
		return e.service.Members[e.member].App
	}
	return e.service.App
}

// RefusedDrains counts the drains that would not be applied in full, if HAProxy served an app's fit tasks.
func RefusedDrains(ds app.Overrides, app app.App) (count int) {
	drainsOf := ds.DrainMatcher()
	for _, s := range app.Services {
		var all []*endpoint
		for i := range s.Tasks {
			task := &s.Tasks[i]
			all = append(all, &endpoint{Task: task, isEnabled: task.IsFit(), isLeaving: task.Leaving, drains: drainsOf(task)})
		}
		count += len(drainEndpoints(all))
	}
	return count
}
