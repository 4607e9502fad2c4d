package plan

import (
	"fmt"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/route"
)

// This file closes the services whose access rules the running HAProxy would not enforce.

// closeIfUnsafe returns the service, or a closed copy of it. The first reason that applies is reported.
func (p *planner) closeIfUnsafe(s *desired.Service) *desired.Service {
	if s.Exposure == app.Closed {
		return s
	}
	isUnsafe := p.lacksServerOptions(s) || p.lacksTaskAuthority(s) || p.lacksRulesID(s) || p.hasLeftBackend(s) || p.lacksNeighboursRule(s)
	if !isUnsafe {
		return s
	}
	closed := *s
	closed.Exposure = app.Closed
	return &closed
}

func (p *planner) lacksServerOptions(s *desired.Service) bool {
	if p.observed.Process.Can.AddOptions {
		return false
	}
	isNeeded := false
	for settings := range s.LiveSettings {
		isNeeded = isNeeded || settings.NeedsServerOptions()
	}
	if isNeeded {
		p.report(s.Name, app.Problemf(s.App, app.OptionUnsupported,
			"this Data Plane API cannot have the servers of %s use TLS or send a PROXY header, so it is not served: upgrade it and HAProxy to 3.2 or later, or use HAProxy's socket", s.Name))
	}
	return isNeeded
}

// lacksRulesID reports whether a service has a declared backend that was not written for its present rules.
func (p *planner) lacksRulesID(s *desired.Service) bool {
	o := p.observed
	if !o.IsDeclared(s.Name) || o.HasRulesID(&s.Service) {
		return false
	}
	rules, enforcer, replaced := o.RulesFor(&s.Service), "it", ""
	if o.HasOwnFrontend(s.Name) {
		enforcer = "your configuration, without pacer's maps,"
	}
	if id := o.Backends[s.Name].ID; id >= app.FirstRulesID {
		replaced = fmt.Sprintf(` in place of "id %d"`, id)
	}
	p.report(s.Name, app.Problemf(s.App, app.AccessNotEnforced,
		"the declared backend %s does not say that it was written for the app's present access rules, so the port is not served: "+
			`check that %s enforces %s, then give the backend the line "id %d"%s, and reload HAProxy`,
		s.Name, enforcer, rules.Labels, rules.BackendID(s.Name), replaced))
	return true
}

// reportUndeclared reports what waits for a service's declared backend, with the id that this will need.
func (p *planner) reportUndeclared(s *desired.Service) {
	id := p.observed.RulesFor(&s.Service).BackendID(s.Name)
	for _, problem := range s.UnlessDeclared {
		if id != 0 {
			problem.Message += fmt.Sprintf(`, with the line "id %d"`, id)
		}
		p.report(s.Name, problem)
	}
}

// hasLeftBackend reports whether a new service may be an old one under another name, whose declared backend
// has rules that no label shows. A service that is already served is new only if it takes a host of that
// backend, so that an operator can declare a backend for a port that its app has yet to get.
func (p *planner) hasLeftBackend(s *desired.Service) bool {
	o := p.observed
	lost := p.Memory[s.Name].Lost
	isServed := o.Entries[haproxy.Bindings.Key(s.Name)] != "" || lost != nil && !lost.IsUnserved
	if o.Facts == nil || o.IsDeclared(s.Name) {
		return false
	}
	candidates := slices.Clip(o.Declared[app.Prefix(s.Name)])
	for _, m := range s.Members { // An app also gets another name by joining a deployment group.
		candidates = append(candidates, o.Declared[app.App{ID: m.App}.Prefix()]...)
	}
	for _, name := range candidates {
		user := p.desired.Services[name]
		isLeft := user == nil || user.App != s.App && sharesRoute(s, user)
		takesItsHost := func(r route.Route) bool { return r.IsByHost() && o.LeadsTo(r.Match, name) }
		if isLeft && o.IsDeclared(name) && (!isServed || slices.ContainsFunc(s.Routes, takesItsHost)) {
			p.report(s.Name, app.Problemf(s.App, app.BackendLeftBehind,
				"%s is not served, because it would lack any access rules of the backend %s, which was declared for this app: "+
					"give the app its old service port and name, or else declare %s too or delete that backend, and reload HAProxy", s.Name, name, s.Name))
			return true
		}
	}
	return false
}

func sharesRoute(a, b *desired.Service) bool {
	isClaimed := make(map[route.Match]bool, len(a.Routes))
	for _, r := range a.Routes {
		isClaimed[r.Match] = r.IsByHost()
	}
	return slices.ContainsFunc(b.Routes, func(r route.Route) bool { return isClaimed[r.Match] })
}

// reportIfUnused is for a name that no service has. A backend with servers of the operator's own has a use
// without one, and an adopted configuration has a backend for every app that there once was.
func (p *planner) reportIfUnused(name string) {
	o := p.observed
	if o.Facts == nil || !app.IsServiceName(name) || !o.IsDeclared(name) {
		return
	}
	if !slices.ContainsFunc(o.Backends[name].Servers, func(server haproxy.Server) bool { return !server.IsOurs() }) {
		p.report(name, app.Problemf("", app.BackendUnused,
			"no app uses the declared backend %s, so its rules protect nothing, and a new port of its app would not be served: "+
				"name it after the app's present service or delete it, and reload HAProxy", name))
	}
}

// lacksNeighboursRule reports whether a neighbour's rule covers a service in an adopted configuration that
// does not have that rule. With no maps, pacer cannot close or redirect just the route.
func (p *planner) lacksNeighboursRule(s *desired.Service) bool {
	o := p.observed
	if o.Facts != nil || !o.IsDeclared(s.Name) {
		return false
	}
	for _, route := range s.Routes {
		c := p.coverOf(s, route)
		for _, other := range c.withRules() {
			if route.OnlyGuards || other.Exposure != app.Closed && o.HasRulesID(&other.Service) {
				continue
			}
			p.report(s.Name, app.Problemf(s.App, app.RouteCovered,
				"%s is not served, because under marathon-lb an access rule of %s applies to %s, and HAProxy's configuration may lack it: fix the problems of that app first",
				s.Name, other.Name, route))
			return true
		}
	}
	return false
}
