package reconcile

import (
	"slices"
	"strings"
)

// A path on every host takes requests from the hosts' own routes, where marathon-lb goes by rank. This
// file puts a host's route first where that agrees with marathon-lb, and reports the rest.

func (r Route) isOnEveryHost() bool { return r.hasKeyPrefix("/") }

// path returns the path prefix of a route by host or path.
func (r Route) path() string {
	if slash := strings.IndexByte(r.key.Name, '/'); slash >= 0 {
		return r.key.Name[slash:]
	}
	return "/"
}

// sharesPaths reports whether one of two routes has a path at or below the other's.
func sharesPaths(a, b Route) bool {
	return strings.HasPrefix(a.path(), b.path()) || strings.HasPrefix(b.path(), a.path())
}

// comesFirst reports whether a host's route should keep its requests from the paths on every host. It
// should if it outranks one that is no longer than its own, or any if it restricts access. The entry
// can keep all of them out or none, so it does not if any has the stronger claim.
func (p *planner) comesFirst(s *service, route Route) bool {
	if route.isOnEveryHost() {
		return false
	}
	type rival struct {
		*service
		route Route
	}
	var takers []rival
	isOutranked := false
	for _, key := range p.broadKeys() {
		shared := Route{key: key}
		if !shared.isOnEveryHost() || !sharesPaths(route, shared) {
			continue
		}
		takesAll := strings.HasPrefix(route.path(), shared.path())
		for _, other := range p.coverers(key) {
			if p.isItself(s, other) {
				continue
			}
			if s.app == "" || other.app == "" { // One is held, and its rank is not known.
				return routeOf(route.key, p.observed.entries[route.key]).rules.access == first
			}
			// A redirect applies whatever the rank, and a longer path's is not in this route's rules.
			isStronger := compareRanks(other, s) < 0 || !takesAll && other.HTTP.RedirectToHTTPS && !s.HTTP.RedirectToHTTPS
			if isOutranked = isOutranked || isStronger; takesAll || s.restricts() && !isStronger {
				takers = append(takers, rival{other, shared})
			}
		}
	}
	if len(takers) == 0 || !isOutranked {
		return len(takers) > 0
	}
	taker := slices.MinFunc(takers, func(a, b rival) int { return compareRanks(a.service, b.service) })
	p.report(s.Name, problemf(s.app, RouteClash, "%s goes to %s, and takes requests from %s: %s", taker.route, taker.Name, route,
		s.advice("choose another path, or raise this app's HAPROXY_{n}_BACKEND_WEIGHT above those of the paths on every host", "change the rule of one of the two apps")))
	return false
}
