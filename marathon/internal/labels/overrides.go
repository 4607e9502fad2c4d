package labels

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// ReadWith is [Reader.Read] with some operators' labels in place of the definition's. It leaves out, and
// reports, any that would let in a client whom the definition keeps out.
func (r Reader) ReadWith(w *workload.Workload, overrides app.Overrides) Result {
	if len(overrides) == 0 {
		return r.Read(w)
	}
	applied, problems := r.admit(w, overrides.Sorted())
	e := r.Read(withLabels(w, applied))
	e.App.Overrides = overrides
	if e.App.Membership == app.InOwnGroup || r.Read(w).App.Membership == app.InOwnGroup {
		e.App.Problems = append(e.App.Problems, problems...)
	}
	for _, o := range applied {
		if at := slices.IndexFunc(e.App.Labels, func(l app.Label) bool { return l.Key == o.Label }); at >= 0 {
			e.App.Labels[at].Override = o.Phrase()
		}
		if o.Label == labelShare && len(e.Specs) > 0 && e.Specs[0].Service.Deployment != nil {
			e.Specs[0].Service.Deployment.SharedAt = o.Since // The ports share one.
		}
	}
	return e
}

func withLabels(w *workload.Workload, overrides []app.Override) *workload.Workload {
	changed := *w
	changed.Labels = make(workload.Settings, len(w.Labels)+len(overrides))
	maps.Copy(changed.Labels, w.Labels)
	for _, o := range overrides {
		changed.Labels[o.Label] = workload.Value(o.Value)
	}
	return &changed
}

// admit returns the overrides that may apply, and a problem for each other.
func (r Reader) admit(w *workload.Workload, overrides []app.Override) (applied []app.Override, problems []app.Problem) {
	r.groups = []string{app.AnyGroup}
	defined := r.Read(w).Specs
	check := func(some []app.Override) error {
		for _, o := range some {
			if err := mayOverride(w, o.Label); err != nil {
				return err
			}
		}
		return keepsRules(r.Read(withLabels(w, some)).Specs, defined)
	}
	if check(overrides) == nil {
		return overrides, nil
	}
	for _, o := range overrides {
		if err := check(append(slices.Clip(applied), o)); err != nil {
			problems = append(problems, app.Problemf(w.ID, app.OverrideIgnored, `%s of "pacer label" is ignored, as %v`, o.Label, err))
		} else {
			applied = append(applied, o)
		}
	}
	return applied, problems
}

// mayOverride refuses the labels whose effect on access cannot be compared.
func mayOverride(w *workload.Workload, key string) error {
	name, _ := splitKey(key)
	spec, isKnown := labelTable[name]
	switch {
	case !isKnown:
		return errors.New("pacer does not know that label: " + suggestKey(key))
	case spec.text != noText:
		return errors.New("it holds configuration text: put it into the definition")
	case name == labelPortGroup && w.Labels[key] != "":
		return errors.New("the definition chooses which load balancers may serve that port: change it there")
	default:
		return nil
	}
}

// keepsRules says how some services are more open than those that the definition has.
func keepsRules(specs, defined []ServiceSpec) error {
	for _, spec := range specs {
		at := slices.IndexFunc(defined, func(other ServiceSpec) bool { return other.Checks.Own == spec.Checks.Own })
		switch {
		case at < 0:
			return fmt.Errorf("it would open port %d, which the definition does not serve: change that instead", spec.Checks.Own)
		case spec.Service.Exposure != app.Closed && !isAsStrict(&spec.Service, &defined[at].Service):
			return fmt.Errorf("it would lift or loosen an access rule of port %d: change the definition instead", spec.Checks.Own)
		}
	}
	return nil
}

func isAsStrict(s, defined *app.Service) bool {
	hasRules := defined.Rules.All.Digest != 0 || defined.ProtectsHosts() || defined.Policies.Restricting() != nil
	// Other hosts and paths would be other ways in, or would leave the neighbours under them uncovered.
	keeps := func(p *policy.Policy) bool { return s.Policies[p.Name].Equal(defined.Policies[p.Name]) }
	hasSamePaths := slices.Equal(routesOf(s, route.Route.IsByHost), routesOf(defined, route.Route.IsByHost)) && keeps(policy.StripPrefix)
	// The apps of a group may give a header different values, but nobody can tell which is the stricter.
	changesHeaders := slices.ContainsFunc([]*policy.Policy{policy.RequestHeaders, policy.ResponseHeaders}, func(p *policy.Policy) bool {
		return defined.Policies.Restricting().Has(p) && !keeps(p)
	})
	opensPort := routesOf(s, route.Route.IsByPort) != nil && routesOf(defined, route.Route.IsByPort) == nil
	endsTLS := routesOf(defined, route.Route.IsPassthrough) != nil && routesOf(s, route.Route.IsPassthrough) == nil
	return s.Enforces(defined) && (hasSamePaths || !hasRules) && !changesHeaders && !opensPort && !endsTLS && protectsTasks(s, defined)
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

// CheckAlone returns the problems that some operators' labels would have in any app.
func CheckAlone(id string, overrides app.Overrides) []app.Problem {
	w := &workload.Workload{
		ID: id, Kind: workload.AppKind, Definition: &workload.Definition{},
		Labels: workload.Settings{labelDeployment: workload.Value(id), labelTargetInstances: "1"},
	}
	var problems []app.Problem
	for _, o := range overrides.Sorted() {
		if err := mayOverride(w, o.Label); err != nil {
			problems = append(problems, app.Problemf(id, app.OverrideIgnored, "%s would be ignored, as %v", o.Label, err))
		}
		_, port := splitKey(o.Label)
		for n := len(w.Definition.Ports); n <= min(max(port, 0), MaxPorts-1); n++ {
			w.Definition.Ports = append(w.Definition.Ports, workload.Port{Service: uint16(standInPort + n)})
			w.Labels[fmt.Sprintf("HAPROXY_%d_VHOST", n)] = workload.Value(fmt.Sprintf("port%d.invalid", n))
		}
	}
	if problems != nil {
		return problems
	}
	return NewReader([]string{app.AnyGroup}, false, nil).Read(withLabels(w, overrides.Sorted())).App.Problems
}

// standInPort begins the service ports that [CheckAlone] makes up. Few apps ask for one that is so high.
const standInPort = 64_000
