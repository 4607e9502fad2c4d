package desired

import (
	"slices"

	"github.com/pacer/pacer/reconcile/route"
)

// This file keeps the indexes of the desired routes, so that a change costs no more than its app.

// put replaces a service, or removes it if next is nil. It returns the rivals for the routes that
// the service had, as one of them may now win.
func (d *State) put(name string, next *Service) (rivals []string) {
	last := d.Services[name]
	if next == nil {
		delete(d.Services, name)
	} else {
		d.Services[name] = next
	}
	if last != nil && next != nil && slices.Equal(last.Routes, next.Routes) {
		return nil
	}
	for m := range last.ClaimedMatches {
		rivals = append(rivals, unlist(d.Claims, m, name)...)
	}
	for m := range next.ClaimedMatches {
		enlist(d.Claims, m, name)
	}
	return rivals
}

// ClaimedMatches yields those that a service, which may be nil, asks for.
func (s *Service) ClaimedMatches(yield func(route.Match) bool) {
	for i := 0; s != nil && i < len(s.Routes); i++ {
		if !yield(s.Routes[i].Match) {
			return
		}
	}
}

// enlist adds a service to a match's list. Lists are replaced, never changed, as a clone shares them.
func enlist(lists map[route.Match][]string, m route.Match, name string) {
	if !slices.Contains(lists[m], name) {
		lists[m] = append(slices.Clip(lists[m]), name)
	}
}

// unlist takes a service off a match's list, and returns the others.
func unlist(lists map[route.Match][]string, m route.Match, name string) []string {
	lists[m] = slices.DeleteFunc(slices.Clone(lists[m]), func(other string) bool { return other == name })
	if len(lists[m]) == 0 {
		delete(lists, m)
	}
	return lists[m]
}

// putCovering replaces a service in the index of covering routes, and returns those of both versions.
func (d *State) putCovering(name string, last, next *Service) []route.Match {
	gone, added := last.coveringMatches(), next.coveringMatches()
	for _, m := range gone {
		if others := unlist(d.Covering, m, name); others == nil {
			d.CoveringIndex.Remove(m)
		}
	}
	for _, m := range added {
		enlist(d.Covering, m, name)
		d.CoveringIndex.Add(m)
	}
	return append(gone, added...)
}

// coveringMatches returns the routes by host of a service that [Service.mayCover].
func (s *Service) coveringMatches() (matches []route.Match) {
	if !s.mayCover() {
		return nil
	}
	for _, r := range s.Routes {
		if r.IsByHost() {
			matches = append(matches, r.Match)
		}
	}
	return matches
}

// mayCover reports whether a service has a rule or a route that can apply to its neighbours. It may be nil.
func (s *Service) mayCover() bool {
	isOnEveryHost := func(r route.Route) bool { return r.Kind() == route.OnEveryHost }
	return s != nil && (s.GuardsHosts || s.Covering() != nil || s.Restricts() || slices.ContainsFunc(s.Routes, isOnEveryHost))
}

// coversAlike reports whether a change from one service to another leaves all neighbours as they are.
func coversAlike(a, b *Service) bool {
	if !a.mayCover() || !b.mayCover() {
		return a.mayCover() == b.mayCover()
	}
	hasSameGuard := a.GuardsHosts == b.GuardsHosts && a.GuardDigest == b.GuardDigest && a.Rules == b.Rules
	hasSameAccess := a.Exposure == b.Exposure && a.Policies.Refusing().Equal(b.Policies.Refusing()) && a.Covering().Equal(b.Covering())
	hasSameRank := a.Priority == b.Priority && a.App == b.App
	return hasSameGuard && hasSameAccess && hasSameRank && slices.Equal(a.Routes, b.Routes)
}

// ServicesUnder returns the services that claim a route which any of some matches may cover or take from.
func (d *State) ServicesUnder(matches []route.Match) (names []string) {
	var index route.Index
	isGiven := make(map[route.Match]bool, len(matches))
	for _, m := range matches {
		index.Add(m)
		isGiven[m] = true
	}
	isUnder := func(m route.Match) bool {
		for wider := range index.Covering(m) {
			if isGiven[wider] {
				return true
			}
		}
		return len(index.SharingPaths(m)) > 0
	}
	for m, claims := range d.Claims {
		if isUnder(m) {
			names = append(names, claims...)
		}
	}
	return names
}
