package plan

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/policy"
)

// This file plans the entries of a service's policies, without knowing what they mean. A policy's entries come
// before the binding names it, and go after it has ceased to.

// SmallDifference is the most members that are added to or taken from a set in one go. HAProxy 2.6 can take a
// millisecond for each.
const SmallDifference = 64

// fitCapabilities returns a service without the policies that HAProxy has no rules for, and closed if one of
// them restricts access.
func (p *planner) fitCapabilities(s *desired.Service) *desired.Service {
	for _, name := range s.Policies.Names() {
		asked := policy.Named(name)
		if asked == nil || p.observed.Facts.Can(asked) {
			continue
		}
		restricts := s.Policies.Restricting().Has(asked)
		isEnforced := restricts && p.observed.EnforcesAllRules(&s.Service)
		fitted := *s
		fitted.Policies = s.Policies.Without(asked)
		s = &fitted
		if isEnforced {
			continue
		}
		outcome := "it is ignored"
		if restricts {
			s.Exposure, outcome = app.Closed, "the service is not served"
		}
		why, remedy := "HAProxy's configuration has no rule yet", app.HowToUpdate("")
		if p.observed.Facts.IsBuiltWithout(asked) {
			why, remedy = "this HAProxy lacks Lua or OpenSSL", `use a build that "haproxy -vv" shows with +LUA and +OPENSSL`
		}
		p.report(s.Name, app.Problemf(s.App, app.UpgradeNeeded, "%s has %s, for which %s, so %s: %s", s.Name, asked.Title(), why, outcome, remedy))
	}
	return s
}

// policyPlan is what it takes to give a service its policies.
type policyPlan struct {
	// steps end with the binding, and with the removal of the values that it no longer needs.
	steps []Step
	// fills put large sets into new generations, and switch to them. sweep deletes the generations that have no use.
	fills []*Change
	sweep []Step
}

func (p *planner) planPolicies(s *desired.Service, binding string) (planned policyPlan) {
	o, bindAt := p.observed, PhaseRules
	var wanted []haproxy.Key
	var generations []entry.Generation
	for _, name := range s.Policies.Names() {
		setting := s.Policies[name]
		if setting.Value != "" {
			key := entry.ValueKey(s.Name, name)
			wanted = append(wanted, key)
			planned.steps = append(planned.steps, p.setStep(PhaseRules, key, setting.Value)...)
		}
		if len(setting.Members) == 0 {
			if p.isAsFound[s.Name] { // Another pacer may have switched to a generation that this one has yet to read.
				wanted = append(wanted, entry.SetKey(s.Name, name))
			}
			continue
		}
		generation, steps, fill := p.planSet(s.Name, name, setting.Members)
		wanted, generations = append(wanted, entry.SetKey(s.Name, name)), append(generations, generation)
		planned.steps = append(planned.steps, steps...)
		if fill == nil {
			continue
		}
		planned.fills = append(planned.fills, fill)
		// A service that gets its first list is closed until that is whole.
		if o.Bound(s.Name) != "" && !o.InForce(s.Name).Has(string(name)) && s.Policies.Restricting().Has(policy.Named(name)) {
			bindAt = PhaseClaim
		}
	}
	planned.steps = append(planned.steps, p.setStep(bindAt, haproxy.Bindings.Key(s.Name), binding)...)
	for key := range o.KeysIn(s.Name, haproxy.Policies) {
		if !slices.Contains(wanted, key) {
			// The routes of neighbours that it was lent to have let go of it by then.
			planned.steps = append(planned.steps, p.deleteStep(PhaseUnroute, key)...)
		}
	}
	slices.SortStableFunc(planned.steps, func(a, b Step) int { return cmp.Compare(a.Phase, b.Phase) })
	// A fill must not wait behind a sweep. And a pacer with a newer view may be filling what this one has no use for.
	if planned.fills == nil && !p.isAsFound[s.Name] {
		planned.sweep = p.appendSweep(nil, s.Name, generations)
	}
	return planned
}

// planSet returns the generation that is to have a setting's members, and either a few steps or a fill.
func (p *planner) planSet(service string, name policy.Name, members []string) (_ entry.Generation, steps []Step, fill *Change) {
	o, key := p.observed, entry.SetKey(service, name)
	current, isInForce := o.GenerationOf(service, name), o.InForce(service).Has(string(name))
	missing, extra := p.compareSet(service, current, members)
	// Half of a table's changes could give a request an answer that neither the old table has nor the new.
	isSmall := len(missing)+len(extra) <= SmallDifference && !policy.Setting{Members: members}.IsTable()
	if current != "" && (isSmall || len(missing)+len(extra) == 0) {
		return current, p.editSteps(service, current, members, missing, extra), nil
	}
	next, second := entry.GenerationsFor(service, name, members)
	switch {
	// Another pacer has switched to the same set, and this one has yet to read all of it.
	case isInForce && len(extra) == 0 && (current == next || current == second):
		return current, appendMembers(nil, PhaseRules, haproxy.AddEntry, current, missing), nil
	case isInForce && current == next:
		next = second
	}
	missing, extra = p.compareSet(service, next, members)
	when := PhaseRules
	if len(missing)+len(extra) > SmallDifference {
		when = PhaseFill
	}
	steps = make([]Step, 0, len(missing)+len(extra)+2) // A set can have 80,000 members.
	switchOver := p.setStep(PhaseRules, key, string(next))
	if when == PhaseFill && !isInForce {
		// What is left of an earlier set must not come into force meanwhile.
		steps = append(steps, p.deleteStep(PhaseRevoke, key)...)
		switchOver = []Step{{PhaseRules, haproxy.AddEntry, key, string(next)}}
	}
	steps = appendMembers(steps, when, haproxy.DeleteEntry, next, extra)
	steps = appendMembers(steps, when, haproxy.AddEntry, next, missing)
	steps = append(steps, switchOver...)
	if when == PhaseRules {
		return next, steps, nil
	}
	operation := haproxy.Operation{Op: haproxy.OpSetRules, Service: service, Reason: "its policy " + string(name) + " has a new list"}
	return next, nil, &Change{Operation: operation, BackendName: service, Steps: steps, Urgent: true}
}

// compareSet returns the members that a generation lacks, and those that it should not have.
func (p *planner) compareSet(service string, g entry.Generation, members []string) (missing, extra []string) {
	for has := range p.observed.MembersOf(service, g) {
		for len(members) > 0 && members[0] < has {
			missing, members = append(missing, members[0]), members[1:]
		}
		if len(members) > 0 && members[0] == has {
			members = members[1:]
		} else {
			extra = append(extra, has)
		}
	}
	if missing == nil {
		return members, extra
	}
	return append(missing, members...), extra
}

// editSteps changes a set in place, removals first. Members are prefixes, so one may only replace a wider or a
// narrower one. Then the new one comes first, and what both sets take is taken throughout.
func (p *planner) editSteps(service string, g entry.Generation, members, missing, extra []string) []Step {
	if len(missing)+len(extra) == 0 {
		return nil
	}
	before := policy.Setting{Members: slices.Collect(p.observed.MembersOf(service, g))}
	narrower, added := partition(missing, before.Takes)
	replaced, removed := partition(extra, policy.Setting{Members: members}.Takes)
	steps := appendMembers(nil, PhaseRules, haproxy.AddEntry, g, narrower)
	steps = appendMembers(steps, PhaseRules, haproxy.DeleteEntry, g, removed)
	steps = appendMembers(steps, PhaseRules, haproxy.AddEntry, g, added)
	return appendMembers(steps, PhaseRules, haproxy.DeleteEntry, g, replaced)
}

func partition(members []string, passes func(string) bool) (passed, others []string) {
	for _, member := range members {
		if passes(member) {
			passed = append(passed, member)
		} else {
			others = append(others, member)
		}
	}
	return passed, others
}

func appendMembers(steps []Step, when Phase, verb haproxy.Verb, g entry.Generation, members []string) []Step {
	for _, member := range members {
		key, value := g.Entry(member)
		if verb != haproxy.AddEntry {
			value = ""
		}
		steps = append(steps, Step{when, verb, key, value})
	}
	return steps
}

// appendSweep deletes the members of all but some of a service's generations.
func (p *planner) appendSweep(steps []Step, service string, kept []entry.Generation) []Step {
	keys := p.observed.KeysIn(service, haproxy.Sets)
	isUnused := func(key haproxy.Key) bool {
		return !slices.ContainsFunc(kept, func(g entry.Generation) bool { return strings.HasPrefix(key.Name, string(g)) })
	}
	count := 0
	for key := range keys {
		if isUnused(key) {
			count++
		}
	}
	if count == 0 {
		return steps
	}
	steps = slices.Grow(steps, count) // To grow by steps to 80,000 would hold up other apps.
	for key := range keys {
		if isUnused(key) {
			steps = append(steps, Step{Phase: PhaseRelease, Verb: haproxy.DeleteEntry, Key: key})
		}
	}
	return steps
}

// checkQuietCalls reports a service, which may be nil, whose gRPC calls this HAProxy would cut.
func (p *planner) checkQuietCalls(s *desired.Service) {
	if s != nil && s.Options.HTTP2 && haproxy.ParseVersion(p.observed.Process.Version).CutsQuietStreams() {
		p.report(s.Name, app.Problemf(s.App, app.OptionUnsupported,
			"this HAProxy cuts a quiet gRPC stream of %s at \"timeout client\": upgrade it to 3.0 or later", s.Name))
	}
}
