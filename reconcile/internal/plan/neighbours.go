package plan

import (
	"fmt"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// marathon-lb applies some rules of an app to every request under its hosts and paths, whichever
// app the request is for. Such an app covers its neighbours' routes. The planner writes the outcome
// into each covered route, so that no request needs a second lookup.

// noteFrozen indexes the routes of the services in scope that stay as HAProxy has them.
func (p *planner) noteFrozen() {
	p.hostRoutes = route.Union(p.desired.CoveringIndex, &p.observed.HostRoutes)
	for _, name := range p.scope {
		if s := p.inHAProxy(name, p.Held[name] != nil); s != nil {
			p.isAsFound[name] = true
			for _, r := range s.Routes {
				p.frozenClaims[r.Match] = append(p.frozenClaims[r.Match], s)
				p.hostRoutes.Add(r.Match)
			}
		}
	}
}

// coverers returns the services, other than s, that have a route with a match, and whose rules may cover others.
func (p *planner) coverers(m route.Match, s *desired.Service) []*desired.Service {
	found := slices.Clone(p.frozenClaims[m])
	for _, name := range p.desired.Covering[m] {
		found = append(found, p.desired.Services[name])
	}
	if holder := p.holderOutOfScope(m); holder != nil {
		found = append(found, holder)
	}
	// A service under its last port is not its own neighbour.
	return slices.DeleteFunc(found, func(other *desired.Service) bool {
		return other.Name == s.Name || p.desired.Services[other.Name] == nil && app.Prefix(other.Name) == app.Prefix(s.Name)
	})
}

// holderOutOfScope returns the service that a match leads to, if that is not in scope and stays as HAProxy
// has it. Such a one that no app describes is held.
func (p *planner) holderOutOfScope(m route.Match) *desired.Service {
	holder, _ := p.observed.Holder(m)
	s := p.desired.Services[holder]
	isAsDesired := s != nil && !s.Unreadable && !p.hasOldSettings(s)
	if holder == "" || isAsDesired {
		return nil
	}
	if _, isInScope := slices.BinarySearch(p.scope, holder); isInScope {
		return nil
	}
	if _, isKnown := p.outside[holder]; !isKnown {
		p.outside[holder] = p.inHAProxy(holder, true)
	}
	return p.outside[holder]
}

// cover is what the neighbours do to one route. A field is nil if none does that.
type cover struct {
	// policies has, for each that the route inherits, the neighbour that has it.
	policies map[*policy.Policy]*desired.Service
	// guard has a rule for the whole route that pacer cannot enforce there, such as a second password.
	guard *desired.Service
	// earlier restricts its clients, and under marathon-lb would get the route's requests itself.
	earlier *desired.Service
}

// withRules returns the neighbours whose rules the route's requests must meet.
func (c cover) withRules() (neighbours []*desired.Service) {
	if c.guard != nil {
		neighbours = append(neighbours, c.guard)
	}
	for _, p := range policy.All() {
		if p.Restricts && c.policies[p] != nil {
			neighbours = append(neighbours, c.policies[p])
		}
	}
	return neighbours
}

func firstByName(a, b *desired.Service) *desired.Service {
	if a != nil && a.Name < b.Name {
		return a
	}
	return b
}

// refusesFirst reports whether marathon-lb, which takes the first rule that matches and not the longest,
// would have one service turn away clients that another with a longer path admits.
func refusesFirst(s, other *desired.Service) bool {
	comesFirst := s.App != "" && compareRanks(s, other) <= 0
	if !s.Restricts() || !comesFirst || s.GuardsHosts && other.GuardsHosts {
		return false
	}
	staysWithApp := func(p *policy.Policy) bool { return p.RefusesClients && p.Covers == "" }
	own := s.Policies.Only(staysWithApp)
	return s.Exposure != app.Open || own != nil && !own.Equal(other.Policies.Only(staysWithApp))
}

// hasSameGuard reports whether a route's service has the same rules as a neighbour that covers it, and so
// enforces them in its own backend.
func (p *planner) hasSameGuard(s *desired.Service, r route.Route, other *desired.Service) bool {
	if other.GuardDigest == 0 && (other.App == "" || other.Unreadable) { // Its rule is not known, so the last verdict stands.
		return s.ProtectsHosts() && p.observed.RouteAt(r.Match).Rules.Access != route.Closed
	}
	return s.GuardsHosts && s.GuardDigest == other.GuardDigest
}

// coverOf finds the neighbours whose rules apply to one of a service's routes.
func (p *planner) coverOf(s *desired.Service, r route.Route) (c cover) {
	if !r.IsByHost() || r.TLS {
		return c
	}
	isOnEveryHost := r.Kind() == route.OnEveryHost
	namesHost := r.Kind() == route.OnHost || r.Kind() == route.OnHostAndPort
	var adding map[policy.Name][]*desired.Service
	for wider := range p.hostRoutes.Covering(r.Match) {
		// A path on every host that comes before a host's route takes its requests: see [planner.comesFirst].
		mayComeFirst := wider != r.Match && (isOnEveryHost || namesHost && wider.Kind() != route.OnEveryHost)
		for _, other := range p.coverers(wider, s) {
			for name := range addedPolicies(s, other) {
				lazy.Set(&adding, name, append(adding[name], other))
			}
			if other.GuardsHosts && !p.hasSameGuard(s, r, other) {
				c.guard = firstByName(c.guard, other)
			}
			if mayComeFirst && refusesFirst(other, s) {
				c.earlier = firstByName(c.earlier, other)
			}
		}
	}
	for _, lent := range policy.All() {
		if lender := p.frozenLender(r.Match, lent); lender != nil && lender.Name != s.Name && !keeps(s, lender, lent) {
			lazy.Set(&adding, lent.Name, append(adding[lent.Name], lender))
		}
	}
	for name, neighbours := range adding {
		p.choose(&c, s, r, policy.Named(name), neighbours)
	}
	return c
}

// isChallenge reports whether a route is for the challenges by which certificates are renewed. They alone
// escape a neighbour's redirect, or its demand for a client certificate.
func isChallenge(r route.Route) bool {
	if r.IsExact() {
		return strings.Contains(r.Path(), route.ChallengePath)
	}
	return strings.Contains(r.Path()+"/", route.ChallengePath)
}

// rulesOf returns the rules that a route's entry should hold, and reports those that are not the service's own.
func (p *planner) rulesOf(s *desired.Service, r route.Route) route.Rules {
	rules := r.Rules // Those of a service that stays as HAProxy has it.
	if !r.IsByHost() || r.TLS {
		return rules
	}
	if r.OnlyGuards {
		return route.Rules{Access: route.Closed}
	}
	c := p.coverOf(s, r)
	// The service's own policies are in its binding. Here they are for a path on every host to inherit.
	for name := range s.Covering() {
		rules.Policies = rules.Policies.With(string(name))
	}
	if s.GuardsHosts || s.ProtectsHosts() && !p.hasEntries(s.Name) {
		rules.Access = max(rules.Access, route.Guarded)
	}
	switch {
	case c.guard != nil:
		remedy := "give this app the same _AUTH and _USERS"
		if c.guard.GuardsHosts {
			remedy = "give this app the same _AUTH or template label and declare backend " + s.Name
		} else if !keeps(s, c.guard, policy.ClientCA) {
			remedy = "give this app the same _CLIENT_CA"
		}
		rules.Access = route.Closed
		p.report(s.Name, app.Problemf(s.App, app.RouteCovered,
			"%s answers 503, because under marathon-lb the access rule of %s applies to it: %s, or move it to another host",
			r, c.guard.Name, remedy))
	case c.earlier != nil:
		rules.Access = route.Closed
		p.report(s.Name, app.Problemf(s.App, app.RouteCovered,
			"%s answers 503, because the broader rule of %s comes first and restricts access: to open it, %s", r, c.earlier.Name,
			s.Advice(fmt.Sprint("raise this app's HAPROXY_{n}_BACKEND_WEIGHT above ", c.earlier.Priority), "fix that rule, or make it match less")))
	}
	for _, inherited := range policy.All() {
		if neighbour := c.policies[inherited]; neighbour != nil {
			rules = p.inherit(s, r, rules, inherited, neighbour)
		}
	}
	// A path on every host is lent nothing, so it must not take the requests of a route with a password.
	isProtected := s.ProtectsHosts() || lendsAny(rules.Policies)
	if rules.Access == route.Open && (isProtected || p.comesFirst(s, r)) {
		rules.Access = route.First
	}
	return rules
}

// comesFirst reports whether a host's route should keep its requests from the paths on every host, which
// marathon-lb decides by rank. It should if it outranks one that is no longer than its own, or any if it
// restricts access. The entry can keep all of them out or none, so it does not if any has the stronger claim.
func (p *planner) comesFirst(s *desired.Service, r route.Route) bool {
	if r.Kind() == route.OnEveryHost {
		return false
	}
	type rival struct {
		*desired.Service
		path route.Match
	}
	var takers []rival
	isOutranked := false
	for _, path := range p.hostRoutes.SharingPaths(r.Match) {
		takesAll := path.Contains(r.Match)
		for _, other := range p.coverers(path, s) {
			if s.App == "" || other.App == "" { // One is held, and its rank is not known.
				return p.observed.RouteAt(r.Match).Rules.Access == route.First
			}
			// A policy covers whatever the rank, and a longer path's is not in this route's rules.
			addsPolicy := !takesAll && addedPolicies(s, other) != nil
			isStronger := compareRanks(other, s) < 0 || addsPolicy
			isOutranked = isOutranked || isStronger
			if takesAll || s.Restricts() && !isStronger {
				takers = append(takers, rival{other, path})
			}
		}
	}
	if len(takers) == 0 || !isOutranked {
		return len(takers) > 0
	}
	taker := slices.MinFunc(takers, func(a, b rival) int { return compareRanks(a.Service, b.Service) })
	p.report(s.Name, app.Problemf(s.App, app.RouteClash, "%s goes to %s, and takes requests from %s: %s", taker.path, taker.Name, r,
		s.Advice("choose another path, or raise this app's HAPROXY_{n}_BACKEND_WEIGHT above those of the paths on every host", "change the rule of one of the two apps")))
	return false
}
