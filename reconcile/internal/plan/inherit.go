package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// This file gives a route the policies of the neighbours that cover it. For one with a setting, such as a password,
// the route names that neighbour as its lender, and HAProxy reads the lender's own entries.

// addedPolicies returns those of a neighbour that cover, and that a service does not enforce itself.
func addedPolicies(s, neighbour *desired.Service) policy.Settings {
	return neighbour.Covering().Only(func(p *policy.Policy) bool { return !keeps(s, neighbour, p) })
}

// keeps reports whether a service's setting of a policy enforces all that another's does.
func keeps(s, other *desired.Service, p *policy.Policy) bool {
	return s.Policies.Enforces(other.Policies.Only(func(each *policy.Policy) bool { return each == p }))
}

// choose finds, among the neighbours that add a policy to a route of a service, the one whose setting applies. A
// route has room for one, so that must enforce all the others, and the service's own.
func (p *planner) choose(c *cover, s *desired.Service, r route.Route, added *policy.Policy, neighbours []*desired.Service) {
	slices.SortFunc(neighbours, func(a, b *desired.Service) int { return strings.Compare(a.Name, b.Name) })
	strictest := neighbours[0]
	for _, other := range neighbours {
		if !keeps(strictest, other, added) {
			strictest = other
		}
	}
	if at := slices.IndexFunc(neighbours, func(other *desired.Service) bool { return !p.hasEntries(other.Name) }); at >= 0 && added.IsLent() {
		strictest = neighbours[at] // It closes the route.
	}
	isUnmet := func(other *desired.Service) bool { return !keeps(strictest, other, added) }
	switch {
	case !added.IsLent() && r.Kind() == route.OnEveryHost, added.SparesChallenges && isChallenge(r): // These escape it.
	case r.Kind() == route.OnEveryHost || isUnmet(s) || slices.ContainsFunc(neighbours, isUnmet):
		c.guard = firstByName(c.guard, strictest)
	default:
		lazy.Set(&c.policies, added, strictest)
	}
}

// frozenLender returns the service that lends a route a policy now, if that stays as HAProxy has it. HAProxy need
// not have the route by which it covers, as the neighbour may have won that.
func (p *planner) frozenLender(m route.Match, lent *policy.Policy) *desired.Service {
	if !lent.IsLent() {
		return nil
	}
	lender := p.observed.RouteAt(m).Rules.Policies.Lender(string(lent.Name))
	if lender == "" {
		return nil
	}
	_, isInScope := slices.BinarySearch(p.scope, lender)
	return p.inHAProxy(lender, p.Held[lender] != nil || !isInScope)
}

// hasEntries reports whether HAProxy has a service's policies, or gets them by this plan.
func (p *planner) hasEntries(service string) bool {
	if b, isPlaced := p.placements[service]; isPlaced {
		return b.name != ""
	}
	return p.observed.Bound(service) != ""
}

// inherit adds a neighbour's policy to the rules of a route.
func (p *planner) inherit(s *desired.Service, r route.Route, rules route.Rules, inherited *policy.Policy, neighbour *desired.Service) route.Rules {
	isClosed, outcome := s.Exposure == app.Closed || rules.Access == route.Closed, inherited.Covers
	isEnforced := p.observed.Facts.Can(inherited) && (!inherited.IsLent() || p.hasEntries(neighbour.Name))
	if inherited.Restricts && !isEnforced {
		rules.Access, outcome = route.Closed, "answers 503"
	}
	switch name := string(inherited.Name); {
	case !inherited.IsLent():
		rules.Policies = rules.Policies.With(name)
	case rules.Access == route.Closed:
	case !p.hasEntries(s.Name): // It answers 503 anyway.
		rules.Access = max(rules.Access, route.First)
	default:
		// A service that stays as HAProxy has it may name an earlier lender.
		earlier := route.LentWord(name, rules.Policies.Lender(name))
		rules.Policies = rules.Policies.Without(earlier).With(route.LentWord(name, neighbour.Name))
	}
	if isClosed {
		return rules
	}
	p.report(s.Name, app.Problemf(s.App, app.RouteCovered,
		"%s %s, because under marathon-lb the rule of %s applies to it: set %s on this app too, or move it to another host", r, outcome, neighbour.Name, inherited.Label))
	return rules
}

// lendsAny reports whether a route's words name a lender.
func lendsAny(words route.Words) bool {
	return slices.ContainsFunc(policy.All(), func(p *policy.Policy) bool { return words.Lender(string(p.Name)) != "" })
}

// handover says when a route may pass from one service's setting to another's. Settings change in [PhaseRules], and
// the route must never admit a client whom it admits neither before the pass nor after.
type handover uint8

// A route with several lent policies takes the last of these that any needs.
const (
	noHandover handover = iota
	beforeSettings
	afterSettings
	closedMeanwhile
)

// handoverOf compares a service's route with what HAProxy has for it.
func (p *planner) handoverOf(s *desired.Service, r, was route.Route) (needed handover) {
	for _, lent := range policy.All() {
		if lent.IsLent() && r.Rules.Access != route.Closed {
			needed = max(needed, p.handoverFor(lent, s, r, was))
		}
	}
	return needed
}

func (p *planner) handoverFor(lent *policy.Policy, s *desired.Service, r, was route.Route) handover {
	o, name := p.observed, string(lent.Name)
	from, to := was.Rules.Policies.Lender(name), r.Rules.Policies.Lender(name)
	// A lender's entries outlast the routes, even if it gives the policy up.
	stays := func(service string) bool {
		next := p.services[service]
		return next == nil || !next.Policies.Has(lent) && service != s.Name || o.PoliciesOf(service)[lent.Name].Equal(next.Policies[lent.Name])
	}
	judge := cmp.Or(to, s.Name)
	switch {
	case to == "" && !s.Policies.Has(lent):
		return noHandover
	case was.Rules.Access == route.Closed:
		return afterSettings
	case from == to:
		return noHandover
	case o.InForce(judge).Has(name) && stays(judge):
		return beforeSettings
	case from != "" && stays(from), from == "" && o.Bound(s.Name) != "" && stays(s.Name):
		return afterSettings
	default:
		return closedMeanwhile
	}
}
