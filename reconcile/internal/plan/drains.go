package plan

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/cli"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/order"
)

// DrainsInForce returns the liveness's drains or, if it cannot read them, those that HAProxy has or is yet to get.
func DrainsInForce(known app.KnownDrains, o *observed.State, m memory.Memory, now time.Time) app.Drains {
	if !known.IsStale || o.Facts == nil {
		return known.Drains.InForce(now)
	}
	drains := o.Drains.With(m[app.GlobalScope].Drains)
	for target, d := range drains {
		if own := known.Drains[target]; entry.DrainValue(own) == entry.DrainValue(d) && own.Target != "" {
			drains[target] = own // HAProxy does not have the reason.
		}
	}
	return drains.InForce(now)
}

// planDrains records the new drains before they apply, and forgets the old ones once their tasks serve again.
func (p *planner) planDrains() {
	for _, d := range p.drains {
		if !d.Until.IsZero() {
			p.Expiries[app.GlobalScope] = order.Earliest(p.Expiries[app.GlobalScope], d.Until)
		}
	}
	if p.observed.Facts == nil {
		return
	}
	add := func(op haproxy.Op, target, reason string, steps []Step) {
		if len(steps) > 0 {
			p.add(&Change{Operation: haproxy.Operation{Op: op, Task: target, Reason: reason}, Steps: steps, Urgent: true})
		}
	}
	for _, d := range p.drains.Sorted() {
		if cli.CheckWords(d.Target) == nil {
			add(haproxy.OpAddDrain, d.Target, d.Phrase(), p.setStep(PhaseRevoke, haproxy.Checks.Key(entry.DrainPrefix+d.Target), entry.DrainValue(d)))
		}
	}
	for _, target := range slices.Sorted(maps.Keys(p.observed.Drains)) {
		if _, isInForce := p.drains[target]; !isInForce {
			add(haproxy.OpRemoveDrain, target, "the drain has ended", p.deleteStep(PhaseRelease, haproxy.Checks.Key(entry.DrainPrefix+target)))
		}
	}
}

// drainsOfServer finds the drains of an agent by the name of a server whose task is not known.
func (p *planner) drainsOfServer(server *haproxy.ServerSpec) (found []app.Drain) {
	if !p.Doubts.HasList {
		return nil
	}
	for target, d := range p.drains {
		isAddress := target == server.Addr.Addr().String()
		if !isAddress && strings.EqualFold(haproxy.BareName(server.Name), haproxy.ServerName(target, server.Addr)) {
			found = append(found, d)
		}
	}
	return found
}

func (e *endpoint) isForcedOut() bool {
	return slices.ContainsFunc(e.drains, func(d app.Drain) bool { return d.Force })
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
func drainEndpoints(all []*endpoint) (refused []app.Drain) {
	covered := map[app.Drain][]*endpoint{}
	for _, e := range all {
		for _, d := range e.drains {
			covered[d] = append(covered[d], e)
		}
	}
	left := countTakers(all)
	for _, d := range slices.SortedFunc(maps.Keys(covered), app.CompareDrains) {
		taken := countTakers(covered[d])
		takesTraffic := slices.ContainsFunc(covered[d], func(e *endpoint) bool { return e.isEnabled })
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
	return e.isEnabled && !e.isLeaving && (e.IsFit() && !e.isKept || !isDown)
}

// drain takes an endpoint out. Its server stays in maintenance if its task may serve again.
func (e *endpoint) drain(d app.Drain) {
	if e.isEnabled || e.MayServe() && !e.isLeaving && !e.isOld {
		e.isEnabled, e.isDisabled, e.drainedBy = false, true, d.Phrase()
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
func RefusedDrains(ds app.Drains, app app.App) (count int) {
	drainsOf := ds.Matcher()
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
