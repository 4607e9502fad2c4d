package plan

import (
	"maps"
	"slices"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/route"
)

// Widen adds to some services all those that they share a route with or have covered, as none of them can be
// planned alone.
func Widen(d *desired.State, o *observed.State, services []string) []string {
	scope, visited := map[string]bool{}, map[route.Match]bool{}
	queue := slices.Clone(services)
	visit := func(m route.Match) {
		claims := d.Claims[m]
		if len(claims) == 1 && !scope[claims[0]] || len(claims) > 1 && !visited[m] {
			visited[m] = true
			queue = append(queue, claims...)
		}
	}
	var covering []route.Match
	for len(queue) > 0 || covering != nil {
		if len(queue) == 0 { // All claims are searched once for all of these.
			queue, covering = d.ServicesUnder(covering), nil
			continue
		}
		name := queue[0]
		queue = queue[1:]
		if scope[name] {
			continue
		}
		scope[name] = true
		for r := range o.RoutesOf(name) {
			visit(r.Match)
		}
		s := d.Services[name]
		if s == nil {
			covering = append(covering, coveringRoutes(o, name)...)
			continue
		}
		for m := range s.ClaimedMatches {
			visit(m)
			if holder, _ := o.Holder(m); holder != "" && holder != name {
				queue = append(queue, holder)
			}
		}
	}
	return slices.Sorted(maps.Keys(scope))
}

// coveringRoutes returns the routes that HAProxy still has of a service that no app describes, if they
// may cover others. The services below them depend on whether the guard holds it.
func coveringRoutes(o *observed.State, name string) (matches []route.Match) {
	options, isRestricted := entry.ParseSettings(o.Entries[haproxy.Services.Key(name)])
	covers := isRestricted || options.RedirectToHTTPS || o.Bound(name) == "" || o.IsDeclared(name)
	for r := range o.RoutesOf(name) {
		meetsOthers := r.Kind() == route.OnEveryHost || r.Kind() == route.OnPrefix
		if r.IsByHost() && (covers || meetsOthers || r.Rules != route.Rules{}) {
			matches = append(matches, r.Match)
		}
	}
	return matches
}
