package plan

import (
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/internal/outlier"
)

// An ejection is decided from the traffic, and comes in the history or in HAProxy's record. Each plan decides anew
// whether the service can do without what it is about.

// closeWatch is how soon a service is planned again if a server that goes down, or comes up, would change the plan.
const closeWatch = 300 * time.Millisecond

func (p *planner) expireAt(service string, at time.Time) {
	p.Expiries[service] = order.Earliest(p.Expiries[service], at)
}

// isEjected reports whether an endpoint's task has an ejection, and so was serving until that. It may have ended.
func (p *planner) isEjected(e *endpoint) bool {
	if len(p.ejections) == 0 {
		return false
	}
	ejection, exists := p.ejections[e.addr.String()]
	return exists && ejection.IsOf(e.Task)
}

// applyEjections takes out what may be spared, and notes in the plan the ejections that are worth remembering.
func (p *planner) applyEjections(s *desired.Service, all []*endpoint) {
	if len(p.ejections) == 0 {
		return
	}
	takers, ejected, kept := map[int]int{}, map[int]int{}, app.Ejections{}
	for _, e := range all {
		if e.takesNewClients() {
			takers[e.member]++
		}
	}
	for _, ejection := range p.ejections.Sorted() {
		var isKept bool
		if ejection.IsOfCanary() {
			ejection.IsInForce, isKept = p.ejectCanary(s, all, ejection)
		} else {
			ejection, isKept = p.ejectTask(s, ejection, takers, ejected)
		}
		if isKept {
			kept[ejection.Subject()] = ejection
		}
	}
	if len(kept) > 0 {
		lazy.Set(&p.Ejections, s.Name, kept)
	}
}

// ejectTask counts, by member, the tasks that could take requests and those of them that are out.
func (p *planner) ejectTask(s *desired.Service, ejection app.Ejection, takers, ejected map[int]int) (_ app.Ejection, isKept bool) {
	ejection.IsInForce = false
	e, forgetAt := p.endpoints[ejection.Address], ejection.Until.Add(outlier.Memory)
	isListed := e != nil && e.ID != "" && e.member < len(s.Members)
	if !p.Now.Before(forgetAt) || isListed && (!ejection.IsOf(e.Task) || s.Members[e.member].NeverEjects()) {
		return ejection, false
	}
	p.expireAt(s.Name, forgetAt)
	if !isListed || !p.Now.Before(ejection.Until) {
		return ejection, true
	}
	p.expireAt(s.Name, ejection.Until)
	ejection.App, ejection.Task = e.appID(), e.ID
	if e.takesNewClients() && ejected[e.member] < outlier.MostEjected(takers[e.member]) {
		ejected[e.member]++
		ejection.IsInForce = true
		e.takeOut(ejection.Phrase())
	}
	const few = 2
	if takers[e.member]-ejected[e.member] <= few {
		p.expireAt(s.Name, p.Now.Add(closeWatch))
	}
	return ejection, true
}

// ejectCanary takes the share from the tasks that run the definition which was judged. Those of a newer one keep it.
func (p *planner) ejectCanary(s *desired.Service, all []*endpoint, ejection app.Ejection) (isInForce, isKept bool) {
	m := s.Member(ejection.App)
	if m == nil || m.Deployment == nil { // It may come back into the group as bad as it was.
		return false, p.desired.Apps[ejection.App] != nil || p.Held[s.Name] != nil
	}
	isRedefined := m.Deployment.DefinedAt.UnixMilli() > max(ejection.DefinedAt.UnixMilli(), 0)
	isJudged := func(e *endpoint) bool {
		return e.appID() == m.App && (!isRedefined || e.IsOutdated) && e.State != app.Ended
	}
	// The operator's clock need not agree with this one, so any other time will do.
	isSharedAgain := !m.Deployment.SharedAt.IsZero() && m.Deployment.SharedAt.UnixMilli() != ejection.SharedAt.UnixMilli()
	isPardoned := !m.Unreadable && (m.NeverEjects() || isSharedAgain)
	if isPardoned || isRedefined && !slices.ContainsFunc(all, isJudged) {
		return false, false
	}
	canTakeOver := func(e *endpoint) bool {
		return !isJudged(e) && e.isUp() && e.ejectedBy == "" && (s.Members[e.member].Share > 0 || s.Members[e.member].IsReserve)
	}
	if !m.IsCanary && !m.Unreadable || !slices.ContainsFunc(all, canTakeOver) {
		return false, true
	}
	for _, e := range all {
		if !isJudged(e) {
			continue
		}
		e.ejectedBy = ejection.Phrase()
		if s.Profile.Sticky { // A weight of 0 would keep its clients.
			e.takeOut(e.ejectedBy)
		}
	}
	return true, true
}

// planEjections records the service's new ejections before they apply, and removes the records that have no more use.
func (p *planner) planEjections(s *desired.Service) {
	if len(p.ejections) == 0 || p.observed.Facts == nil {
		return
	}
	add := func(op haproxy.Op, e app.Ejection, reason string, steps []Step) {
		if len(steps) > 0 {
			operation := haproxy.Operation{Op: op, Service: s.Name, Task: e.Name(), Reason: reason}
			p.add(&Change{Operation: operation, BackendName: s.Name, Steps: steps, Urgent: true})
		}
	}
	for _, e := range p.ejections.Sorted() {
		if kept, isKept := p.Ejections[s.Name][e.Subject()]; isKept {
			add(haproxy.OpAddEjection, kept, kept.Phrase(), p.setStep(PhaseRevoke, entry.EjectionKey(e), entry.EjectionValue(e)))
		} else {
			add(haproxy.OpRemoveEjection, e, "the ejection has ended", p.deleteStep(PhaseRelease, entry.EjectionKey(e)))
		}
	}
}
