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
	if s != nil {
		p.claimRoutes(s, b)
	}
	for key := range o.routesOf(name) {
		route := routeOf(key, o.entries[key])
		if p.winner(key) != nil {
			continue
		}
		when, reason := phaseUnroute, "the service no longer has this route"
		if s == nil {
			reason = whyUnplaced(s)
		} else if b.name != "" && route.needsHTTP() && b.profile.Mode != HTTP {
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
	slices.SortFunc(routes, func(a, b Route) int {
		return cmp.Or(compareKeys(a.key, b.key), compareBools(b.tls, a.tls), cmp.Compare(a.scheme, b.scheme))
	})
	for _, route := range slices.CompactFunc(routes, func(a, b Route) bool { return a.key == b.key }) {
		if !p.canCarry(s, b, route) {
			p.explainUnusable(s, b, route)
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
				"%s is taken by an entry that was added to the %s map by hand: delete that entry, or choose another route", route, route.key.Table))
			continue
		}
		winner := p.winner(route.key)
		if winner != s && p.onlyCovers(s, route.key) {
			continue // Its rule covers the winner's route.
		}
		if winner != s {
			p.report(s.Name, problemf(s.app, code,
				"%s goes to %s of %s and not to %s: %s", route, winner.Name, winner.app, s.Name,
				s.advice("change one of the two, or give the app that should have it a higher HAPROXY_{n}_BACKEND_WEIGHT", "change the rule of one of the two apps")))
			continue
		}

		if o.facts.cannotPassThrough(route) { // It keeps its entry, so that no neighbour gets the requests.
			p.report(s.Name, problemf(s.app, ListenerOff,
				"%s is not served, because TLS passthrough is turned off: %s", route, HowToUpdate("--no-tls-passthrough=false")))
		}
		route.rules = p.rulesOf(s, route)
		p.setRoute(s, b, route, holder)
	}
}

// setRoute plans the entry of a route that the service has won. Holder is the service that has it now.
func (p *planner) setRoute(s *service, b placement, route Route, holder string) {
	when, reason, urgent := phaseRoute, "new route", false
	last := p.observed.entries[route.key]
	switch was := routeOf(route.key, last); {
	case holder == s.Name && was.tls != route.tls:
		reason, urgent = "its use of TLS differs", route.tls
	case holder == s.Name:
		reason = "its access rules differ"
		if urgent = route.isStricterThan(was); urgent {
			when = phaseRevoke
		}
	case holder != "":
		reason = "it led to " + holder
	}
	if b.name == "" && holder != s.Name {
		// After the service has lost its backend, and before a neighbour gets a broader route.
		when, reason = phaseClaim, "it answers 503, as "+whyUnplaced(s)
	}
	value := routeValue(s.Name, route)
	if route.rules.access == closed && p.observed.facts.isFormat1() {
		value = closedPrefix + value
	}
	steps := p.setStep(when, route.key, value)
	if route.matchesHostPart() && !p.hasHostParts {
		p.hasHostParts, steps = true, append(p.setStep(when, partsKey, "1"), steps...)
	}
	if len(steps) == 0 {
		return
	}
	c := &change{Operation: Operation{Op: OpSetRoute, Service: s.Name, Route: route.String(), Reason: reason}, backend: s.Name, steps: steps, urgent: urgent}
	c.Closes = holder == s.Name && route.rules.access == closed && routeOf(route.key, last).rules.access != closed
	if holder != s.Name {
		c.holder = holder
	}
	p.add(c)
}

func (r Route) isStricterThan(was Route) bool {
	return r.rules.access > was.rules.access || r.rules.redirect && !was.rules.redirect || r.scheme != anyScheme && r.scheme != was.scheme
}

// planHostParts turns off the lookups by a part of the host, once a full pass has found no such route.
func (p *planner) planHostParts() {
	if steps := p.deleteStep(phaseRelease, partsKey); steps != nil && !p.hasHostParts {
		p.add(&change{Operation: Operation{Op: OpRemoveRules, Reason: "no route matches a part of a host any more"}, steps: steps})
	}
}

// canCarry reports whether a route would work if the service won it. That of a service with no
// backend works by answering 503, so that its requests never fall to a neighbour.
func (p *planner) canCarry(s *service, b placement, route Route) bool {
	if !p.observed.facts.hasListener(route) || b.name != "" && route.needsHTTP() && !route.onlyGuards && b.profile.Mode != HTTP {
		return false
	}
	_, isBlocked := p.observed.facts.obstacle(s.app, route)
	return !isBlocked
}

// explainUnusable says nothing of a port or an app id whose listener is off: every app has those,
// and the operator has turned them down. Nor of a port that the operator serves from a declared backend.
func (p *planner) explainUnusable(s *service, b placement, route Route) {
	facts := p.observed.facts
	if b.name == "" || route.onlyGuards || b.declared && facts.isOwnListener(route) {
		return
	}
	if facts.hasListener(route) {
		if problem, isBlocked := facts.obstacle(s.app, route); isBlocked {
			p.report(s.Name, problem)
		}
	} else if route.key.Table == Hosts {
		p.report(s.Name, problemf(s.app, ListenerOff,
			"HAProxy has no listener for %s: %s", route, HowToUpdate("--http-port PORT --https-port PORT")))
	}
}

// winner returns the service that should have a route, or nil if none can.
func (p *planner) winner(key Key) *service {
	if winner, isKnown := p.winners[key]; isKnown {
		return winner
	}
	var winner *service
	claims := p.claims[key]
	for _, c := range claims {
		s := c.service
		usable := p.canCarry(s, p.placements[s.Name], *c.route)
		if usable && (winner == nil || cmp.Or(compareBools(p.onlyCovers(s, key), p.onlyCovers(winner, key)), p.compareClaims(s, winner)) < 0) {
			winner = s
		}
	}
	if len(claims) > 1 {
		p.winners[key] = winner
	}
	return winner
}

// onlyCovers reports whether a service claims a key just to guard it, or to send plain HTTP to HTTPS.
// Such a claim yields to any other, or it would close the route where the rule allows it.
func (p *planner) onlyCovers(s *service, key Key) bool {
	return !slices.ContainsFunc(p.claims[key], func(c claim) bool {
		return c.service == s && !c.route.onlyGuards && (c.route.scheme != httpOnly || !s.HTTP.RedirectToHTTPS)
	})
}

// compareClaims puts the stronger claim first: that of a service with a task to serve, and then that
// of one whose removal is held.
func (p *planner) compareClaims(a, b *service) int {
	servesA, servesB := p.canServe(a), p.canServe(b)
	return cmp.Or(
		compareBools(servesB, servesA),
		compareBools(!servesB && p.held[b.Name] != nil, !servesA && p.held[a.Name] != nil),
		compareRanks(a, b),
	)
}

// compareRanks puts services in the order of marathon-lb's rules.
func compareRanks(a, b *service) int {
	return cmp.Or(cmp.Compare(b.Priority, a.Priority), cmp.Compare(a.app, b.app), cmp.Compare(a.Name, b.Name))
}

// canServe reports whether a service has a task to serve. One with no verdict counts if it is served.
// One that restricts access needs no backend, and a closed one no task, or its requests would fall
// to a rival that restricts nothing.
func (p *planner) canServe(s *service) bool {
	if s.Exposure == Closed {
		return true
	}
	if !s.restricts() && p.placements[s.Name].name == "" {
		return false
	}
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
