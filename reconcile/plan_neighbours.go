package reconcile

import (
	"fmt"
	"iter"
	"maps"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/internal/entry"
)

// marathon-lb applies some rules of an app to every request under its hosts and paths, whichever
// app the request is for. Such an app covers its neighbours' routes. The planner writes the outcome
// into each covered route, so that no request needs a second lookup.

// acmePath is the one path that escapes a neighbour's redirect, so that certificates can be renewed.
const acmePath = "/.well-known/acme-challenge/"

// mayCover reports whether a service has a rule or a route that can reach its neighbours. It may be nil.
func (s *service) mayCover() bool {
	return s != nil && (s.GuardsHosts || s.HTTP.RedirectToHTTPS || s.restricts() || slices.ContainsFunc(s.Routes, Route.isOnEveryHost))
}

func (s *Service) restricts() bool { return s.Exposure != Open || len(s.Allow) > 0 }

// coversAlike reports whether a change from one service to another leaves all neighbours as they are.
func coversAlike(a, b *service) bool {
	if !a.mayCover() || !b.mayCover() {
		return a.mayCover() == b.mayCover()
	}
	return a.GuardsHosts == b.GuardsHosts && a.HTTP.RedirectToHTTPS == b.HTTP.RedirectToHTTPS && a.Exposure == b.Exposure &&
		a.GuardDigest == b.GuardDigest && a.Rules == b.Rules && a.Priority == b.Priority && a.app == b.app && slices.Equal(a.Allow, b.Allow) && slices.Equal(a.Routes, b.Routes)
}

// broaderKeys yields the key of a host route, and each key that would match all that it does by a
// shorter path or, with withParts, by a suffix or a prefix of its host.
func broaderKeys(key Key, withParts bool) iter.Seq[Key] {
	return func(yield func(Key) bool) {
		// beginnings yields those of a name that are longer than its head.
		beginnings := func(name string, head int) bool {
			for n := head + 1; n <= len(name); n++ {
				if !yield(Key{Hosts, name[:n]}) {
					return false
				}
			}
			return true
		}
		switch slash := strings.IndexByte(key.Name, '/'); {
		case key.Table != Hosts:
		case slash < 0:
			beginnings(key.Name, len(entry.HostSuffix))
		case beginnings(key.Name, slash) && withParts && slash > 0:
			authority := key.Name[:slash]
			if host, _, _ := strings.Cut(authority, ":"); beginnings(entry.HostSuffix+reverse(host), len(entry.HostSuffix)) {
				beginnings(entry.HostPrefix+authority, len(entry.HostPrefix))
			}
		}
	}
}

// keyLengths has room for false hits, but never misses a host key that was added. It spares most of the
// lookups for [broaderKeys], which yields a key for each byte of a route.
type keyLengths [2][256]bool

func (l *keyLengths) of(key Key) *bool {
	return &l[bit(strings.HasPrefix(key.Name, wildcard))][len(key.Name)%256]
}

func (l *keyLengths) add(key Key) {
	if key.Table == Hosts {
		*l.of(key) = true
	}
}

// isBroad reports whether a key shares requests with routes that [broaderKeys] does not lead to it from.
func isBroad(key Key) bool {
	return Route{key: key}.isOnEveryHost() || Route{key: key}.hasKeyPrefix(entry.HostPrefix)
}

func noteBroad(set *map[Key]bool, key Key, exists bool) {
	if !exists {
		delete(*set, key)
	} else if isBroad(key) {
		setIn(set, key, true)
	}
}

// broadKeys returns, in order, the broad keys that any service has or asks for. They are few.
func (p *planner) broadKeys() []Key {
	if p.broad == nil {
		keys := slices.AppendSeq(slices.AppendSeq([]Key{}, maps.Keys(p.desired.broad)), maps.Keys(p.observed.broad))
		keys = slices.DeleteFunc(slices.AppendSeq(keys, maps.Keys(p.standingClaims)), func(key Key) bool { return !isBroad(key) })
		slices.SortFunc(keys, compareKeys)
		p.broad = slices.Compact(keys)
	}
	return p.broad
}

// isUnder reports whether the rules of a broad key apply to a route. One entry cannot treat some of its
// hosts differently, so a prefix covers the whole of a suffix or a wildcard.
func (r Route) isUnder(broad Key) bool {
	if shared := (Route{key: broad}); shared.isOnEveryHost() {
		return !r.isOnEveryHost() && strings.HasPrefix(r.path(), shared.path())
	}
	return r.hasKeyPrefix(entry.HostSuffix) || r.hasKeyPrefix(wildcard+".")
}

// coveringKeys yields the keys whose rules apply to a route.
func (p *planner) coveringKeys(route Route) iter.Seq[Key] {
	return func(yield func(Key) bool) {
		for key := range broaderKeys(route.key, len(p.desired.covering)+len(p.standingClaims) > 0 || p.observed.entries[partsKey] != "") {
			if (*p.desired.lengths.of(key) || *p.observed.lengths.of(key) || len(p.standingClaims) > 0) && !yield(key) {
				return
			}
		}
		for _, key := range p.broadKeys() {
			if route.isUnder(key) && !yield(key) {
				return
			}
		}
	}
}

// servicesUnder returns the services that claim a route which any of some keys may cover or take from.
func (d *desired) servicesUnder(keys map[Key]bool) (names []string) {
	var broad []Key
	withParts := false
	var lengths keyLengths
	for key := range keys {
		lengths.add(key)
		if withParts = withParts || (Route{key: key}).matchesHostPart(); isBroad(key) {
			broad = append(broad, key)
		}
	}
	for key, claims := range d.claims {
		route := Route{key: key}
		isMet := key.Table == Hosts && slices.ContainsFunc(broad, func(other Key) bool {
			return route.isUnder(other) || Route{key: other}.isOnEveryHost() && sharesPaths(route, Route{key: other})
		})
		for broader := range broaderKeys(key, withParts) {
			if isMet = isMet || *lengths.of(broader) && keys[broader]; isMet {
				names = append(names, claims...)
				break
			}
		}
	}
	return names
}

// withoutIdleGuards drops the routes that only guard, if the service has no such rule or serves their
// requests itself.
func (s *Service) withoutIdleGuards() []Route {
	if !slices.ContainsFunc(s.Routes, func(r Route) bool { return r.onlyGuards }) {
		return s.Routes
	}
	served := map[Key]bool{}
	for _, route := range s.Routes {
		served[route.key] = served[route.key] || !route.onlyGuards
	}
	return slices.DeleteFunc(slices.Clone(s.Routes), func(r Route) bool {
		isIdle := !s.GuardsHosts
		for key := range broaderKeys(r.key, false) {
			isIdle = isIdle || served[key]
		}
		return r.onlyGuards && isIdle
	})
}

// addCoveringKeys adds to keys the covering routes that HAProxy still has of a service that no app
// describes. The services below them depend on whether the guard holds it.
func (o *observed) addCoveringKeys(name string, keys *map[Key]bool) {
	options, isRestricted := parseSettings(o.entries[Key{Services, name}])
	covers := isRestricted || options.RedirectToHTTPS || o.bound(name) == "" || o.isDeclared(name)
	for key := range o.keysIn(name, Hosts) {
		if covers || isBroad(key) || routeOf(key, o.entries[key]).rules != (routeRules{}) {
			setIn(keys, key, true)
		}
	}
}

// noteStanding indexes the routes of the services in scope that stay as HAProxy has them.
func (p *planner) noteStanding(scope []string) {
	for _, name := range scope {
		if s := p.inHAProxy(name, p.held[name] != nil); s != nil {
			for _, route := range s.Routes {
				setIn(&p.standingClaims, route.key, append(p.standingClaims[route.key], s))
			}
		}
	}
	p.scope = scope
}

// coverers returns the services that have a route with a key, and whose rules may cover others.
func (p *planner) coverers(key Key) []*service {
	found := slices.Clip(p.standingClaims[key])
	for _, name := range p.desired.covering[key] {
		found = append(found, p.desired.services[name])
	}
	// A service outside the scope that HAProxy has and no app describes is one that is held.
	holder := serviceOf(key, p.observed.entries[key])
	if s := p.desired.services[holder]; holder != "" && (s == nil || s.unreadable || p.hasOldSettings(s)) {
		if _, isInScope := slices.BinarySearch(p.scope, holder); isInScope {
			return found
		}
		standing, isKnown := p.outside[holder]
		if !isKnown {
			standing = p.inHAProxy(holder, true)
			setIn(&p.outside, holder, standing)
		}
		if standing != nil {
			found = append(found, standing)
		}
	}
	return found
}

// cover is what the neighbours do to one route. A field is nil if none does that.
type cover struct {
	// redirect sends plain HTTP to HTTPS, and guard has a rule, such as a password, for the whole route.
	redirect, guard *service
	// shadow restricts its clients, and under marathon-lb would get the route's requests itself.
	shadow *service
}

// shadows reports whether marathon-lb, which takes the first rule that matches and not the longest,
// would turn away clients that another service with a longer path admits.
func (s *service) shadows(other *service) bool {
	if !s.restricts() || s.app == "" || compareRanks(s, other) > 0 || s.GuardsHosts && other.GuardsHosts {
		return false
	}
	return s.Exposure != Open || !slices.Equal(s.Allow, other.Allow)
}

// isItself reports whether another service is the same one, perhaps under its last port.
func (p *planner) isItself(s, other *service) bool {
	return other.Name == s.Name || p.desired.services[other.Name] == nil && appPrefix(other.Name) == appPrefix(s.Name)
}

// escapesGuard reports whether a route's service has the same rules as a neighbour that covers it, and so
// enforces them in its own backend.
func (p *planner) escapesGuard(s *service, route Route, guard *service) bool {
	if guard.GuardDigest == 0 && (guard.app == "" || guard.unreadable) { // Its rule is not known, so the last verdict stands.
		return s.GuardsHosts && routeOf(route.key, p.observed.entries[route.key]).rules.access != closed
	}
	return s.GuardsHosts && s.GuardDigest == guard.GuardDigest
}

func (p *planner) coverOf(s *service, route Route) (c cover) {
	if route.key.Table != Hosts || route.tls {
		return c
	}
	earlier := func(a, b *service) *service {
		if a != nil && a.Name < b.Name {
			return a
		}
		return b
	}
	for key := range p.coveringKeys(route) {
		for _, other := range p.coverers(key) {
			if p.isItself(s, other) {
				continue
			}
			if other.HTTP.RedirectToHTTPS && !s.HTTP.RedirectToHTTPS && route.key.Name[0] != '/' && !strings.Contains(route.key.Name+"/", acmePath) {
				c.redirect = earlier(c.redirect, other)
			}
			if other.GuardsHosts && !p.escapesGuard(s, route, other) {
				c.guard = earlier(c.guard, other)
			}
			if key != route.key && route.key.Name[0] != wildcard[0] && (key.Name[0] != '/' || route.isOnEveryHost()) && other.shadows(s) {
				c.shadow = earlier(c.shadow, other)
			}
		}
	}
	return c
}

// rulesOf returns the rules that a route's entry should hold, and reports those that are not the service's own.
func (p *planner) rulesOf(s *service, route Route) routeRules {
	rules := route.rules // Those of a service that stays as HAProxy has it.
	if route.key.Table != Hosts || route.tls {
		return rules
	}
	if route.onlyGuards {
		return routeRules{access: closed}
	}
	c := p.coverOf(s, route)
	// The service's own redirect is in its settings. Here it is for a path on every host to inherit.
	rules.redirect = rules.redirect || !p.observed.facts.isFormat1() && (c.redirect != nil || s.HTTP.RedirectToHTTPS)
	if s.GuardsHosts {
		rules.access = max(rules.access, guarded)
	}
	switch {
	case c.guard != nil:
		rules.access = closed
		p.report(s.Name, problemf(s.app, RouteCovered,
			"%s answers 503, because under marathon-lb the access rule of %s applies to it: give this app the same _AUTH or template label and declare backend %s, or move it to another host",
			route, c.guard.Name, s.Name))
	case c.shadow != nil:
		rules.access = closed
		p.report(s.Name, problemf(s.app, RouteCovered,
			"%s answers 503, because the broader rule of %s comes first and restricts access: to open it, %s", route, c.shadow.Name,
			s.advice(fmt.Sprint("raise this app's HAPROXY_{n}_BACKEND_WEIGHT above ", c.shadow.Priority), "fix that rule, or make it match less")))
	case c.redirect != nil && s.Exposure != Closed && rules.access != closed:
		p.report(s.Name, problemf(s.app, RouteCovered,
			"%s redirects to HTTPS, because under marathon-lb the redirect of %s applies to it: set HAPROXY_{n}_REDIRECT_TO_HTTPS on this app too, or move it to another host",
			route, c.redirect.Name))
	}
	if rules.access == open && !p.observed.facts.isFormat1() && p.comesFirst(s, route) {
		rules.access = first
	}
	return rules
}
