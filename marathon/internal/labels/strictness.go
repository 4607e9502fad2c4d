package labels

import (
	"fmt"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// keepsRules says how an app is more open under some overrides than as defined, or how they break it.
func keepsRules(e, defined Result) error {
	for _, spec := range e.Specs {
		if defined.serviceAt(spec.Checks.Own) == nil {
			return fmt.Errorf("it would open port %d, which the definition does not serve: change that instead", spec.Checks.Own)
		}
	}
	for _, spec := range defined.Specs {
		port, was := spec.Checks.Own, &spec.Service
		switch s := e.serviceAt(port); {
		case coversOthers(was) && (s == nil || !isInAllGroupsOf(s, was)):
			return fmt.Errorf("the access rules of port %d would then cease to cover other apps: use maintenance, or change the definition", port)
		case s == nil || s.Exposure == app.Closed && was.Exposure == app.Closed:
		case s.Exposure == app.Closed:
			return fmt.Errorf("port %d would answer no client%s", port, newProblem(e, defined))
		case !isAsStrict(s, was):
			return fmt.Errorf("it would lift or loosen an access rule of port %d: change the definition instead", port)
		}
	}
	return nil
}

func (e Result) serviceAt(port int) *app.Service {
	if at := slices.IndexFunc(e.Specs, func(spec ServiceSpec) bool { return spec.Checks.Own == port }); at >= 0 {
		return &e.Specs[at].Service
	}
	return nil
}

// newProblem returns the first that the definition lacks, to end a sentence with.
func newProblem(e, defined Result) string {
	for _, problem := range e.App.Problems {
		if !slices.Contains(defined.App.Problems, problem) {
			return ": " + problem.Message
		}
	}
	return ""
}

// coversOthers reports whether a service's rules can hold for its neighbours, or for the apps of its deployment group.
func coversOthers(s *app.Service) bool {
	hasNeighbours := routesOf(s, route.Route.IsByHost) != nil && (s.Restricts() || s.ProtectsHosts() || s.Covering() != nil)
	return hasNeighbours || s.Deployment != nil && hasRules(s)
}

func isInAllGroupsOf(s, defined *app.Service) bool {
	own := s.Origin.GroupWords()
	return !slices.ContainsFunc(defined.Origin.GroupWords(), func(group string) bool { return !slices.Contains(own, group) })
}

func hasRules(s *app.Service) bool {
	return s.Rules.All.Digest != 0 || s.ProtectsHosts() || s.Policies.Restricting() != nil
}

func isAsStrict(s, defined *app.Service) bool {
	keeps := func(p *policy.Policy) bool {
		return s.Policies.Has(p) == defined.Policies.Has(p) && s.Policies[p.Name].Equal(defined.Policies[p.Name])
	}
	// Other hosts and paths would be other ways in, or would leave the neighbours under them uncovered.
	hasSamePaths := slices.Equal(routesOf(s, route.Route.IsByHost), routesOf(defined, route.Route.IsByHost)) && keeps(policy.StripPrefix)
	// The apps of a group may give a header different values, but nobody can tell which is the stricter.
	changesHeaders := slices.ContainsFunc([]*policy.Policy{policy.RequestHeaders, policy.ResponseHeaders}, func(p *policy.Policy) bool {
		return defined.Policies.Restricting().Has(p) && !keeps(p)
	})
	// These are rules for browsers. A list of origins may only go.
	trustsMore := defined.Policies.Has(policy.HSTS) && !keeps(policy.HSTS) || defined.Policies.Has(policy.CORS) && s.Policies.Has(policy.CORS) && !keeps(policy.CORS)
	opensPort := routesOf(s, route.Route.IsByPort) != nil && routesOf(defined, route.Route.IsByPort) == nil
	endsTLS := routesOf(defined, route.Route.IsPassthrough) != nil && routesOf(s, route.Route.IsPassthrough) == nil
	return s.Enforces(defined) && (hasSamePaths || !hasRules(defined)) && !changesHeaders && !trustsMore && !opensPort && !endsTLS && protectsTasks(s, defined)
}

// protectsTasks reports whether the connections to the tasks keep the definition's TLS and PROXY header.
func protectsTasks(s, defined *app.Service) bool {
	hasTLS := s.TLSToTasks || !defined.TLSToTasks
	verifies := defined.Options.Identity.Authority == "" || s.Options.Identity == defined.Options.Identity
	return hasTLS && verifies && (s.Options.SendProxy != 0 || defined.Options.SendProxy == 0)
}

func routesOf(s *app.Service, isOfKind func(route.Route) bool) (routes []route.Route) {
	for _, r := range s.Routes {
		if isOfKind(r) {
			routes = append(routes, r)
		}
	}
	return routes
}
