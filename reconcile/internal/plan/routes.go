package plan

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// planRoutes sets the routes that a service wins, and removes those that nobody does.
func (p *planner) planRoutes(name string, s *desired.Service, b placement) {
	o := p.observed
	if o.Facts == nil {
		return
	}
	if s != nil {
		p.claimRoutes(s, b)
	}
	for route := range o.RoutesOf(name) {
		if p.winner(route.Match) != nil {
			continue
		}
		when, reason := PhaseUnroute, "the service no longer has this route"
		if s == nil {
			reason = whyUnplaced(s)
		} else if b.name != "" && route.NeedsHTTP() && b.profile.Mode != app.HTTP {
			when = PhaseRevoke // Before a request can reach a backend that does not speak HTTP.
		}
		p.add(&Change{
			Operation:   haproxy.Operation{Op: haproxy.OpRemoveRoute, Service: name, Route: route.String(), Reason: reason},
			BackendName: name, Steps: p.deleteStep(when, entry.RouteKey(route.Match)), Urgent: s != nil,
		})
	}
}

func (p *planner) claimRoutes(s *desired.Service, b placement) {
	o := p.observed
	routes := slices.Clone(s.Routes)
	// Of two routes with one key, the encrypted one comes first and stays.
	slices.SortFunc(routes, func(a, b route.Route) int {
		return cmp.Or(haproxy.CompareKeys(entry.RouteKey(a.Match), entry.RouteKey(b.Match)), order.Bools(b.TLS, a.TLS), cmp.Compare(a.Scheme, b.Scheme))
	})
	for _, r := range slices.CompactFunc(routes, func(a, b route.Route) bool { return a.Match == b.Match }) {
		if !p.canCarry(s, b, r) {
			p.explainUnusable(s, b, r)
			continue
		}
		code := app.RouteClash
		if r.IsByPort() {
			code = app.PortClash
		}
		holder, exists := o.Holder(r.Match)
		if exists && holder == "" {
			p.report(s.Name, app.Problemf(s.App, code,
				"%s is taken by an entry that was added to the %s map by hand: delete that entry, or choose another route", r, entry.RouteKey(r.Match).Table))
			continue
		}
		winner := p.winner(r.Match)
		if winner != s && p.onlyCovers(s, r.Match) {
			continue // Its rule covers the winner's route.
		}
		if winner != s {
			p.report(s.Name, app.Problemf(s.App, code,
				"%s goes to %s of %s and not to %s: %s", r, winner.Name, winner.App, s.Name,
				s.Advice("change one of the two, or give the app that should have it a higher HAPROXY_{n}_BACKEND_WEIGHT", "change the rule of one of the two apps")))
			continue
		}

		if o.Facts.CannotPassThrough(r) { // It keeps its entry, so that no neighbour gets the requests.
			p.report(s.Name, app.Problemf(s.App, app.ListenerOff,
				"%s is not served, because TLS passthrough is turned off: %s", r, app.HowToUpdate("--no-tls-passthrough=false")))
		}
		r.Rules = p.rulesOf(s, r)
		p.setRoute(s, b, r, holder)
	}
}

// setRoute plans the entry of a route that the service has won. Holder is the service that has it now.
func (p *planner) setRoute(s *desired.Service, b placement, r route.Route, holder string) {
	when, reason, urgent := PhaseRoute, "new route", false
	was := p.observed.RouteAt(r.Match)
	switch {
	case holder == s.Name && was.TLS != r.TLS:
		reason, urgent = "its use of TLS differs", r.TLS
	case holder == s.Name:
		reason, urgent = "its access rules differ", r.IsStricterThan(was)
		switch p.handoverOf(s, r, was) {
		case noHandover:
		case beforeSettings:
			urgent = true
		case afterSettings:
			urgent = false
		case closedMeanwhile:
			p.closeRoute(s, r)
			urgent = false
		}
		if urgent {
			when = PhaseRevoke
		}
	case holder != "":
		reason = "it led to " + holder
	default:
		// A new service claims its routes even if it cannot be made, or a neighbour would get their requests.
		urgent = p.observed.Entries[haproxy.Bindings.Key(s.Name)] == ""
	}
	if b.name == "" && holder != s.Name {
		// After the service has lost its backend, and before a neighbour gets a broader route.
		when, reason = PhaseClaim, "it answers 503, as "+whyUnplaced(s)
	}
	steps := p.setStep(when, entry.RouteKey(r.Match), entry.RouteValue(s.Name, r))
	if r.IsByHostPart() && !p.hasHostParts {
		p.hasHostParts = true
		steps = append(p.setStep(when, entry.PartsKey, "1"), steps...)
	}
	if len(steps) == 0 {
		return
	}
	c := &Change{Operation: haproxy.Operation{Op: haproxy.OpSetRoute, Service: s.Name, Route: r.String(), NewRoute: r, Reason: reason}, BackendName: s.Name, Steps: steps, Urgent: urgent}
	c.Closes = holder == s.Name && r.Rules.Access == route.Closed && was.Rules.Access != route.Closed
	if holder != s.Name {
		c.Holder = holder
	}
	p.add(c)
}

// closeRoute has a route answer 503 from the start of the pass.
func (p *planner) closeRoute(s *desired.Service, r route.Route) {
	r.Rules = route.Rules{Access: route.Closed}
	p.add(&Change{
		Operation:   haproxy.Operation{Op: haproxy.OpSetRoute, Service: s.Name, Route: r.String(), NewRoute: r, Reason: "it answers 503 while its access rules change"},
		BackendName: s.Name, Steps: p.setStep(PhaseRevoke, entry.RouteKey(r.Match), entry.RouteValue(s.Name, r)), Urgent: true,
	})
}

// planHostParts turns off the lookups by a part of the host, once a full pass has found no such route.
func (p *planner) planHostParts() {
	if steps := p.deleteStep(PhaseRelease, entry.PartsKey); steps != nil && !p.hasHostParts {
		p.add(&Change{Operation: haproxy.Operation{Op: haproxy.OpRemoveRules, Reason: "no route matches a part of a host any more"}, Steps: steps})
	}
}

// canCarry reports whether a route would work if the service won it. That of a service with no
// backend works by answering 503, so that its requests never fall to a neighbour.
func (p *planner) canCarry(s *desired.Service, b placement, r route.Route) bool {
	lacksHTTP := b.name != "" && r.NeedsHTTP() && !r.OnlyGuards && b.profile.Mode != app.HTTP
	if lacksHTTP || !p.observed.Facts.HasListener(r) {
		return false
	}
	_, isBlocked := p.observed.Facts.Obstacle(s.App, r)
	return !isBlocked
}

// explainUnusable says nothing of a port or an app id whose listener is off: every app has those,
// and the operator has turned them down. Nor of a port that the operator serves from a declared backend.
func (p *planner) explainUnusable(s *desired.Service, b placement, r route.Route) {
	facts := p.observed.Facts
	_, port := r.Listener()
	hasOwnFrontend := b.declared && r.IsByPort() && facts.IsOwnPort(port)
	if b.name == "" || r.OnlyGuards || hasOwnFrontend {
		return
	}
	if facts.HasListener(r) {
		if problem, isBlocked := facts.Obstacle(s.App, r); isBlocked {
			p.report(s.Name, problem)
		}
	} else if r.IsByHost() {
		p.report(s.Name, app.Problemf(s.App, app.ListenerOff,
			"HAProxy has no listener for %s: %s", r, app.HowToUpdate("--http-port PORT --https-port PORT")))
	}
}

// winner returns the service that should have a route, or nil if none can.
func (p *planner) winner(m route.Match) *desired.Service {
	if winner, isKnown := p.winners[m]; isKnown {
		return winner
	}
	var winner *desired.Service
	claims := p.claims[m]
	for _, c := range claims {
		s := c.service
		isUsable := p.canCarry(s, p.placements[s.Name], *c.route)
		if isUsable && (winner == nil || p.compareClaims(m, s, winner) < 0) {
			winner = s
		}
	}
	if len(claims) > 1 {
		p.winners[m] = winner
	}
	return winner
}

// onlyCovers reports whether a service claims a match just to guard it, or to send plain HTTP to HTTPS.
// Such a claim yields to any other, or it would close the route where the rule allows it.
func (p *planner) onlyCovers(s *desired.Service, m route.Match) bool {
	return !slices.ContainsFunc(p.claims[m], func(c claim) bool {
		return c.service == s && !c.route.OnlyGuards && (c.route.Scheme != route.HTTPOnly || !s.Policies.Has(policy.HTTPSRedirect))
	})
}

// compareClaims puts the stronger claim to a match first: one that does more than cover it, then that of
// a service with a task to serve, and then that of one whose removal is held.
func (p *planner) compareClaims(m route.Match, a, b *desired.Service) int {
	servesA, servesB := p.canServe(a), p.canServe(b)
	return cmp.Or(
		order.Bools(p.onlyCovers(a, m), p.onlyCovers(b, m)),
		order.Bools(servesB, servesA),
		order.Bools(!servesB && p.Held[b.Name] != nil, !servesA && p.Held[a.Name] != nil),
		compareRanks(a, b),
	)
}

// compareRanks puts services in the order of marathon-lb's rules.
func compareRanks(a, b *desired.Service) int {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.App, b.App), cmp.Compare(a.Name, b.Name))
}

// canServe reports whether a service has a task to serve. One with no verdict counts if it is served.
// One that restricts access needs no backend, and a closed one no task, or its requests would fall
// to a rival that restricts nothing.
func (p *planner) canServe(s *desired.Service) bool {
	if s.Exposure == app.Closed {
		return true
	}
	if !s.Restricts() && p.placements[s.Name].name == "" {
		return false
	}
	unknown := map[netip.AddrPort]bool{}
	for task := range s.AllTasks {
		if task.IsFit() {
			return true
		}
		if task.State == app.Unknown {
			unknown[p.addressOf(s.Name, task)] = true
		}
	}
	for server := range p.knownServers(s.Name) {
		if !server.Maint && unknown[server.Addr] {
			return true
		}
	}
	return false
}
