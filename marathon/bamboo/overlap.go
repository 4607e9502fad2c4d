package bamboo

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile"
)

// Bamboo gives a request to the first rule that matches, in the order of app ids. pacer gives it to
// the most specific route. This file finds the requests for which the two differ.

const (
	// maxRivals bounds the overlaps that are reported for one app, and maxTries the requests tried for it.
	maxRivals = 10
	maxTries  = 10_000
)

// claim is a match of an app's rule.
type claim struct {
	match
	app string
	// isClosed is set if the route answers 503.
	isClosed bool
}

// claims indexes the rules of all apps. Each list is in the order of app ids.
type claims struct {
	// byPath has the claims for a whole host, or with no host those for any, by the request that they begin at.
	byPath map[request][]claim
	// parts are the claims for a part of a host, and everywhere those for any host.
	parts, everywhere []claim
}

// taking returns the claims that take a request.
func (c *claims) taking(r request) (found []claim) {
	for n := range len(r.path) {
		found = append(append(found, c.byPath[request{r.host, r.path[:n+1]}]...), c.byPath[request{"", r.path[:n+1]}]...)
	}
	found = slices.DeleteFunc(found, func(c claim) bool { return !c.takesPath(r.path) })
	for _, part := range c.parts {
		if part.takesHost(r.host) {
			found = append(found, part)
		}
	}
	return found
}

// findOverlaps takes each app's ACL. It returns problems for the apps that get requests which
// Bamboo gives to an earlier one.
func findOverlaps(acls map[string]string) map[string][]reconcile.Problem {
	index, problems := claims{byPath: map[request][]claim{}}, map[string][]reconcile.Problem{}
	byApp, apps := map[string][]claim{}, slices.Sorted(maps.Keys(acls))
	for _, app := range apps {
		t := translate(acls[app])
		for _, m := range t.matches {
			c := claim{m, app, t.isClosed}
			byApp[app] = append(byApp[app], c)
			switch m.hosts {
			case anyHost:
				index.everywhere = append(index.everywhere, c)
				fallthrough
			case wholeHost, hostWithPort:
				index.byPath[request{m.host, m.path}] = append(index.byPath[request{m.host, m.path}], c)
			default:
				index.parts = append(index.parts, c)
			}
		}
	}
	for _, app := range apps {
		if found := index.overlapsOf(app, byApp[app]); found != nil {
			problems[app] = found
		}
	}
	return problems
}

func (c *claims) overlapsOf(app string, own []claim) (problems []reconcile.Problem) {
	rivals, tries := map[string]bool{}, 0
	// try reports whether it is worth going on.
	try := func(r request) bool {
		taking := c.taking(r)
		first := slices.MinFunc(taking, compareApps)
		chosen := slices.MinFunc(taking, func(a, b claim) int {
			if order := compareMatches(a.match, b.match); order != 0 {
				return order
			}
			return compareApps(a, b)
		})
		if chosen.app == app && first.app != app && !rivals[first.app] {
			rivals[first.app] = true
			problems = append(problems, overlapProblem(r, first, chosen, len(rivals) == maxRivals))
		}
		tries++
		return len(rivals) < maxRivals && tries < maxTries
	}
	for _, mine := range own {
		// An exact path may take the first request from a prefix, and leave it the second.
		if !try(request{mine.someHost(), mine.path}) || !mine.isExact && !try(request{mine.someHost(), mine.path + "x"}) {
			break
		}
		if mine.hosts == anyHost {
			continue // Only a shorter path on any host can lose to it, and that request has been tried.
		}
		for _, others := range [][]claim{c.parts, c.everywhere} {
			for i := 0; i < len(others) && others[i].app < app; i++ {
				if r, overlaps := common(mine.match, others[i].match); overlaps && !try(r) {
					return problems
				}
			}
		}
	}
	return problems
}

func compareApps(a, b claim) int { return strings.Compare(a.app, b.app) }

func overlapProblem(r request, first, chosen claim, isLast bool) reconcile.Problem {
	outcome, more := "sends it to "+chosen.app+", whose rule is more specific", ""
	if chosen.isClosed {
		outcome = "answers 503 for " + chosen.app
	}
	if isLast {
		more = ", and perhaps those of further apps"
	}
	return reconcile.Problem{App: chosen.app, Code: RuleOverlap, Message: fmt.Sprintf(
		`Bamboo sends http://%s%s to %s, and pacer %s: if that is not wanted, narrow one of the two rules%s, as with "base_beg HOST/PATH"`,
		r.host, r.path, first.app, outcome, more)}
}
