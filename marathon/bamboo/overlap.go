package bamboo

import (
	"cmp"
	"maps"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/route"
)

// Bamboo gives a request to the first rule that matches, in the order of app ids. pacer gives it to
// the most specific route. This file finds the requests for which the two differ.

const (
	// maxRivals bounds the overlaps that are reported for one app, and maxTries the requests tried for it.
	maxRivals = 10
	maxTries  = 10_000
)

// claim is a route of an app's rule.
type claim struct {
	route.Match
	app string
	// isClosed is set if the route answers 503.
	isClosed bool
}

// claims indexes the rules of all apps. Each list is in the order of app ids.
type claims struct {
	byMatch map[route.Match][]claim
	// parts are the claims for a part of a host, and everywhere those for any host.
	parts, everywhere []claim
}

// taking returns the claims that take a request under Bamboo, where a host's port is a part of its name.
func (c *claims) taking(r route.Request) (found []claim) {
	for kind := route.OnHostAndPort; kind <= route.OnAnyHost; kind++ {
		ignoresPort := kind == route.OnHost || kind == route.OnWildcard || kind == route.OnSuffix
		if ignoresPort && strings.Contains(r.Host, ":") {
			continue
		}
		for wider := range r.Match().Wider(kind) {
			found = append(found, c.byMatch[wider]...)
		}
	}
	return found
}

// findOverlaps takes each app's ACL. It returns problems for the apps that get requests which
// Bamboo gives to an earlier one.
func findOverlaps(acls map[string]string) map[string][]app.Problem {
	index, problems := claims{byMatch: map[route.Match][]claim{}}, map[string][]app.Problem{}
	byApp, ids := map[string][]claim{}, slices.Sorted(maps.Keys(acls))
	for _, id := range ids {
		t := translate(acls[id])
		for _, r := range t.routes {
			c := claim{r.Match, id, t.isClosed}
			byApp[id] = append(byApp[id], c)
			index.byMatch[c.Match] = append(index.byMatch[c.Match], c)
			if c.Kind() == route.OnAnyHost {
				index.everywhere = append(index.everywhere, c)
			} else if c.IsByHostPart() || c.Kind() == route.OnWildcard {
				index.parts = append(index.parts, c)
			}
		}
	}
	for _, id := range ids {
		if found := index.overlapsOf(id, byApp[id]); found != nil {
			problems[id] = found
		}
	}
	return problems
}

func (c *claims) overlapsOf(id string, own []claim) (problems []app.Problem) {
	rivals, tries := map[string]bool{}, 0
	// check reports whether it is worth going on.
	check := func(r route.Request) bool {
		taking := c.taking(r)
		if len(taking) == 0 {
			return true
		}
		first := slices.MinFunc(taking, compareApps)
		chosen := slices.MinFunc(taking, func(a, b claim) int { return cmp.Or(route.Compare(a.Match, b.Match), compareApps(a, b)) })
		if chosen.app == id && first.app != id && !rivals[first.app] {
			rivals[first.app] = true
			problems = append(problems, overlapProblem(r, first, chosen, len(rivals) == maxRivals))
		}
		tries++
		return len(rivals) < maxRivals && tries < maxTries
	}
	for _, mine := range own {
		// An exact path may take the first request from a prefix, and leave it the second.
		first := route.Request{Host: someHost(mine.Match), Path: mine.Path()}
		second := route.Request{Host: first.Host, Path: first.Path + "x"}
		if !check(first) || !mine.IsExact() && !check(second) {
			break
		}
		if mine.Kind() == route.OnAnyHost {
			continue // Only a shorter path on any host can lose to it, and that request has been tried.
		}
		for _, others := range [][]claim{c.parts, c.everywhere} {
			for i := 0; i < len(others) && others[i].app < id; i++ {
				if r, overlaps := common(mine.Match, others[i].Match); overlaps && !check(r) {
					return problems
				}
			}
		}
	}
	return problems
}

// someHost returns a host that a match is for.
func someHost(m route.Match) string {
	switch m.Kind() {
	case route.OnAnyHost:
		return "any.example"
	case route.OnPrefix:
		return m.Host() + "x.example"
	case route.OnSuffix:
		return "x.x" + m.Host()
	default:
		return strings.Replace(m.Host(), "*", "x", 1)
	}
}

// common returns a request that two matches both take, if it finds one.
func common(a, b route.Match) (route.Request, bool) {
	if !a.SharesPaths(b) {
		return route.Request{}, false
	}
	if route.Compare(a, b) > 0 {
		a, b = b, a
	}
	r := route.Request{Host: someHost(a), Path: max(a.Path(), b.Path())}
	// A host of the first need not begin as the second wants, but one can be made to.
	if b.Kind() == route.OnPrefix && !b.Takes(r) {
		r.Host = b.Host() + "x" + strings.TrimPrefix(a.Host(), "*")
	}
	return r, b.Takes(r) && a.Takes(r)
}

func compareApps(a, b claim) int { return strings.Compare(a.app, b.app) }

func overlapProblem(r route.Request, first, chosen claim, isLast bool) app.Problem {
	outcome, more := "sends it to "+chosen.app+", whose rule is more specific", ""
	if chosen.isClosed {
		outcome = "answers 503 for " + chosen.app
	}
	if isLast {
		more = ", and perhaps those of further apps"
	}
	return app.Problemf(chosen.app, RuleOverlap,
		`Bamboo sends http://%s%s to %s, and pacer %s: if that is not wanted, narrow one of the two rules%s, as with "base_beg HOST/PATH"`,
		r.Host, r.Path, first.app, outcome, more)
}
