package plan

import (
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// canCheckByConnecting reports whether a check of a backend's server is sure to run, and to do no more
// than connect. An operator's backend may have a request that pacer cannot see.
func (p *planner) canCheckByConnecting(b placement) bool {
	return p.observed.Process.Can.StartChecks && !b.declared && !b.profile.HTTPCheck
}

// checkOf returns the check that an endpoint's server should have, if any.
func (p *planner) checkOf(s *desired.Service, b placement, e *endpoint) *app.Check {
	isDoubted := e.State == app.Unreachable || e.State == app.Suspect
	switch {
	case e.Check != nil && isDoubted && e.Check.Interval > desired.CloseInterval && p.observed.Process.Can.StartChecks:
		// HAProxy cannot be told to check now, so another server must bring a closer check.
		return &app.Check{Interval: desired.CloseInterval, Fall: 2, Port: e.Check.Port, TLS: e.Check.TLS}
	case e.Check != nil || !p.canCheckByConnecting(b):
		return e.Check
	case isDoubted:
		return &app.Check{Interval: desired.CloseInterval, Fall: 2}
	case s.Instances() == 1 && !e.hasCheck:
		return nil
	default:
		return &haproxy.PassiveCheck
	}
}

// checkSuits reports whether a task may be checked. A request that it does not know would take it out.
func (p *planner) checkSuits(s *desired.Service, b placement, e *endpoint) bool {
	request, facts := p.checkRequest(s, b), p.observed.Facts
	switch {
	case e.check == nil:
		return false
	case request != "" && e.settings.Options.HTTP2 && facts == nil:
		return false // Such a configuration would check by HTTP/2, which Marathon does not.
	case facts == nil:
		return !e.mayFailCheck
	default:
		return request == "" || request == requestOf(*e.settings) || p.ownRequest(s, b, e) != ""
	}
}

// ownRequest returns the check request of a task's server, if that is not the backend's and can be set.
func (p *planner) ownRequest(s *desired.Service, b placement, e *endpoint) string {
	o := p.observed
	if !b.profile.HTTPCheck || o.Facts == nil || !o.Process.Can.StartChecks {
		return ""
	}
	if own := requestOf(*e.settings); own != p.checkRequest(s, b) {
		return own
	}
	return ""
}

// serverCheckStep returns the step, if one is needed, after which a server is checked with its task's
// request. An entry is set before the backend's request changes, and goes only after that. Both come
// before a server is added or its check starts, so that a refusal can hold those back.
func (p *planner) serverCheckStep(s *desired.Service, b placement, e *endpoint) []Step {
	if e.Check == nil || !b.profile.HTTPCheck {
		return nil
	}
	key := entry.ServerCheckKey(b.name, e.serverName)
	if request := p.ownRequest(s, b, e); request != "" {
		return p.setStep(PhaseRevoke, key, entry.ServerCheckValue(request, s.Name))
	}
	return p.deleteStep(PhaseEvict, key)
}

const whyCheckStops = "its task does not have the health check that the backend makes"

// stopOutdatedCheck keeps the backend's new request from a server that is being replaced. That serves until its
// successor does, and only the successor gets a request of its own.
func (p *planner) stopOutdatedCheck(s *desired.Service, b placement, e *endpoint) {
	if e.outdated == nil || !e.outdated.CheckRunning || requestOf(*e.settings) == p.checkRequest(s, b) || len(p.checkPathStep(s, b)) == 0 {
		return
	}
	c := serverChange(haproxy.OpStopCheck, s.Name, b.name, &haproxy.ServerSpec{Name: e.outdated.Name, Addr: e.addr}, whyCheckStops)
	c.Steps = []Step{stopCheck}
	p.add(c)
}

// sweepServerChecks removes the check requests of the servers that go, or have gone.
func (p *planner) sweepServerChecks(s *desired.Service, b placement) {
	var staying map[haproxy.Key]bool
	for key := range p.observed.KeysIn(s.Name, haproxy.Checks) {
		backend, server, isOfServer := strings.Cut(key.Name, "/")
		if !isOfServer || entry.IsNoticeKey(key) || entry.IsEjectionKey(key) || key == entry.OriginKey(s.Name) {
			continue
		}
		if staying == nil {
			staying = p.stayingServers(b)
		}
		if !staying[key] {
			p.add(&Change{
				Operation:   haproxy.Operation{Op: haproxy.OpRemoveRules, Service: s.Name, Server: server, Reason: "the server that had this check request is gone"},
				BackendName: backend, Steps: p.deleteStep(PhaseRetire, key), isNote: true,
			})
		}
	}
}

// stayingServers returns the [entry.ServerCheckKey] of each server that the service will have.
func (p *planner) stayingServers(b placement) map[haproxy.Key]bool {
	keys := map[haproxy.Key]bool{}
	for _, e := range p.endpoints {
		if e.needsServer() && e.serverName != "" {
			keys[entry.ServerCheckKey(b.name, e.serverName)] = true
		}
	}
	return keys
}
