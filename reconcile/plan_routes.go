package reconcile

import (
	"cmp"
	"net/netip"
	"slices"
)

// planRoutes sets the routes that a service wins, and removes those that nobody does.
func (p *planner) planRoutes(name string, s *service, b placement) {
	o := p.observed
	if o.facts == nil {
		return
	}
	if b.name != "" {
		p.claimRoutes(s, b)
	}
	for _, key := range o.keys[name] {
		if !isRouteTable(key.Table) {
			continue
		}
		route := routeOf(key, o.entries[key])
		if p.winner(key) != nil {
			continue
		}
		when, reason := unroutePhase(s, b), "the service no longer has this route"
		if b.name == "" {
			reason = whyUnplaced(s)
		} else if route.needsHTTP() && b.profile.Mode != HTTP {
			when = phaseRevoke // Before a request can reach a backend that does not speak HTTP.
		}
		p.add(&change{
			Operation: Operation{Op: OpRemoveRoute, Service: name, Route: route.String(), Reason: reason},
			backend:   name, steps: p.deleteStep(when, key), urgent: s != nil,
		})
	}
}

func (p *planner) claimRoutes(s *service, b placement) {
	o := p.observed
	routes := slices.Clone(s.Routes)
	// Of two routes with one key, the encrypted one comes first and stays.
	slices.SortFunc(routes, func(a, b Route) int { return cmp.Or(compareKeys(a.key, b.key), compareBools(b.tls, a.tls)) })
	for _, route := range slices.CompactFunc(routes, func(a, b Route) bool { return a.key == b.key }) {
		if !p.canCarry(s, b, route) {
			p.explainUnusable(s, route)
			continue
		}
		code := RouteClash
		if route.key.Table == Ports {
			code = PortClash
		}
		value, exists := o.entries[route.key]
		holder := serviceOf(route.key, value)
		if exists && holder == "" {
			p.report(s.Name, problemf(s.app, code,
				"%s is taken by an operator's entry in the %s map: delete that entry, or choose another", route, route.key.Table))
			continue
		}
		if winner := p.winner(route.key); winner != s {
			p.report(s.Name, problemf(s.app, code,
				"%s goes to %s of %s and not to %s: choose another, or let HAPROXY_{n}_BACKEND_WEIGHT decide", route, winner.Name, winner.app, s.Name))
			continue
		}

		c := &change{
			Operation: Operation{Op: OpSetRoute, Service: s.Name, Route: route.String(), Reason: "new route"},
			backend:   s.Name, steps: p.setStep(phaseRoute, route.key, routeValue(s.Name, route)),
		}
		switch {
		case len(c.steps) == 0:
			continue
		case holder == s.Name:
			c.Reason, c.urgent = "its use of TLS differs", route.tls
		case exists:
			c.Reason, c.holder = "it led to "+holder, holder
		}
		p.add(c)
	}
}

// canCarry reports whether a route would work if the service won it.
func (p *planner) canCarry(s *service, b placement, route Route) bool {
	if b.name == "" || !p.observed.facts.hasListener(route) || route.needsHTTP() && b.profile.Mode != HTTP {
		return false
	}
	_, isBlocked := p.observed.facts.obstacle(s.app, route)
	return !isBlocked
}

// explainUnusable says nothing of a port or an app id whose listener is off: every app has those,
// and the operator has turned them down.
func (p *planner) explainUnusable(s *service, route Route) {
	facts := p.observed.facts
	if facts.hasListener(route) {
		if problem, isBlocked := facts.obstacle(s.app, route); isBlocked {
			p.report(s.Name, problem)
		}
	} else if route.key.Table == Hosts {
		p.report(s.Name, problemf(s.app, ListenerOff,
			"HAProxy has no listener for %s: set --http-port or --https-port in \"pacer config\" and reload HAProxy once", route))
	}
}

// winner returns the service that should have a route, or nil if none can.
func (p *planner) winner(key Key) *service {
	if winner, isKnown := p.winners[key]; isKnown {
		return winner
	}
	var winner *service
	claims := p.claims[key]
	for _, name := range claims {
		s := p.services[name]
		usable := slices.ContainsFunc(s.Routes, func(r Route) bool { return r.key == key && p.canCarry(s, p.placements[name], r) })
		if usable && (winner == nil || p.compareClaims(s, winner) < 0) {
			winner = s
		}
	}
	if len(claims) > 1 {
		p.winners[key] = winner
	}
	return winner
}

// compareClaims puts the stronger claim first: that of a service with a task to serve, and then that
// of one whose removal is held.
func (p *planner) compareClaims(a, b *service) int {
	servesA, servesB := p.canServe(a), p.canServe(b)
	return cmp.Or(
		compareBools(servesB, servesA),
		compareBools(!servesB && p.held[b.Name] != nil, !servesA && p.held[a.Name] != nil),
		cmp.Compare(b.Priority, a.Priority),
		cmp.Compare(a.app, b.app),
		cmp.Compare(a.Name, b.Name),
	)
}

// canServe reports whether a service has a task to serve. One with no verdict counts if it is served.
func (p *planner) canServe(s *service) bool {
	unknown := map[netip.AddrPort]bool{}
	for task := range s.tasks {
		if task.isFit() {
			return true
		}
		if task.State == Unknown {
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
