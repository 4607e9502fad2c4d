package plan

import (
	"cmp"
	"slices"
	"strconv"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// placement is the backend that a service should be served from. The zero placement is none.
type placement struct {
	name string
	// profile differs from the service's if no better backend was to be had. That of a declared
	// backend is the service's, but for the mode and the balance.
	profile  app.Profile
	declared bool
	// fresh is set if the backend must first be made or claimed.
	fresh bool
	// lacksSpare is set while the profile is one that no spare was found for.
	lacksSpare bool
}

func (p *planner) place(s *desired.Service) placement {
	o := p.observed
	if s.Exposure == app.Closed {
		return placement{}
	}
	if s.DirectFrom != "" && (o.Facts == nil || o.IsDeclared(s.DirectFrom)) {
		p.report(s.Name, app.Problemf(s.App, app.OptionUnsupported,
			"no header or cookie chooses this app, as requests must not go round the rules of the declared backend %s: let pacer make that backend", s.DirectFrom))
		return placement{}
	}
	if o.IsDeclared(s.Name) {
		return p.placeInDeclared(s)
	}
	profile := s.Profile
	if profile.Balance == app.LeastConn && o.LeastConnCrashes {
		profile.Balance = app.RoundRobin
		p.report(s.Name, app.Problemf(s.App, app.LeastConnUnsafe,
			"HAProxy %s can crash when a server is added to a leastconn backend, so %s uses round robin: %s", o.Process.Version, s.Name, haproxy.LeastConnUpgrade))
	}
	p.reportUndeclared(s)
	if s.Exposure == app.DeclaredOnly {
		return placement{}
	}
	if o.Facts == nil {
		p.report(s.Name, app.Problemf(s.App, app.NoBackend,
			"HAProxy has neither a backend %s nor pacer's maps: declare that backend, or start HAProxy from \"pacer config\"", s.Name))
		return placement{}
	}

	if name := p.ownBackend(s.Name, profile); name != "" {
		return placement{name: name, profile: profile}
	}
	if o.Facts.Dynamic && o.Process.Can.AddBackends {
		return placement{name: p.freeName(s.Name), profile: profile, fresh: true}
	}
	if name := p.freeSpare(s.Name, profile); name != "" {
		return placement{name: name, profile: profile, fresh: true}
	}
	return placement{profile: profile, lacksSpare: true}
}

func (p *planner) placeInDeclared(s *desired.Service) placement {
	backend := p.observed.Backends[s.Name]
	b := placement{name: s.Name, profile: s.Profile, declared: true}
	b.profile.Mode = cmp.Or(backend.Mode, s.Profile.Mode)
	// Round robin is what an app gets by saying nothing, so any other choice of the operator's is fine.
	wrongBalance := s.Profile.Balance != app.RoundRobin && backend.Balance != "" && !s.Profile.Balance.IsMetBy(backend.Balance) &&
		(s.Profile.Balance != app.LeastConn || !p.observed.LeastConnCrashes)
	if b.profile.Mode != s.Profile.Mode || wrongBalance {
		p.report(s.Name, app.Problemf(s.App, app.BackendMismatch,
			"the app asks for mode %s and balance %s, but the declared backend %s has mode %s and balance %s: %s",
			s.Profile.Mode, s.Profile.Balance, s.Name, b.profile.Mode, cmp.Or(backend.Balance, "unknown"), s.Advice("change the labels, or the backend", "change the backend")))
	}
	if s.Profile.Sticky && backend.LacksCookie && b.profile.Mode == app.HTTP {
		p.report(s.Name, app.Problemf(s.App, app.BackendMismatch,
			"the app asks for sticky sessions, but the declared backend %s has no cookie: make it \"from pacer-%s\", or give it a cookie line", s.Name, s.Profile))
	}
	b.profile.Balance = cmp.Or(backend.Balance, s.Profile.Balance)
	// Only the socket of HAProxy 3.0 or later can give a new server a cookie. Elsewhere the backend must derive one.
	if process := p.observed.Process; p.observed.Facts == nil && s.Profile.Sticky && (!process.Can.StartChecks || !haproxy.ParseVersion(process.Version).AtLeast(3, 0)) {
		p.report(s.Name, app.Problemf(s.App, app.OptionUnsupported,
			"new tasks of %s get a sticky cookie only if the backend's cookie is \"dynamic\", and marathon-lb's is not: use the socket of HAProxy 3.0 or later, or start HAProxy from \"pacer config\"", s.Name))
	}
	return b
}

// freeName is the service's own name, unless a backend of another profile still has it.
func (p *planner) freeName(service string) string {
	name := service
	for n := 2; ; n++ {
		if _, exists := p.observed.Backends[name]; !exists {
			return name
		}
		name = service + "." + strconv.Itoa(n)
	}
}

// ownBackend returns the backend of a profile that a service has already, or "". The one that serves comes first.
func (p *planner) ownBackend(service string, profile app.Profile) string {
	o := p.observed
	for _, name := range append([]string{o.Bound(service)}, o.BackendsOf(service)...) {
		if _, exists := o.Backends[name]; exists && o.Entries[haproxy.Owners.Key(name)] == entry.OwnerValue(service, profile) {
			return name
		}
	}
	return ""
}

// planBackend makes the service's backend, and binds the service to it with its rules.
func (p *planner) planBackend(s *desired.Service, b placement) {
	o := p.observed
	if b.name == "" || o.Facts == nil {
		return
	}
	bound := o.Bound(s.Name)
	build := &Change{Operation: haproxy.Operation{Op: haproxy.OpAddBackend, Service: s.Name}, BackendName: b.name, Profile: b.profile}
	if b.fresh {
		build.Steps = p.setStep(PhaseClaim, haproxy.Owners.Key(b.name), entry.OwnerValue(s.Name, b.profile))
		if !haproxy.IsSpare(b.name) {
			build.Steps = append(build.Steps, Step{Phase: PhaseCreate, Verb: haproxy.AddBackend})
		}
	}
	if !b.declared && !haproxy.IsSpare(b.name) && (b.fresh || o.Backends[b.name].Unpublished) {
		build.Steps = append(build.Steps, Step{Phase: PhasePublish, Verb: haproxy.PublishBackend})
	}
	// The path is not urgent, since it must wait for the checks that it does not suit to stop.
	path := &Change{
		Operation: haproxy.Operation{Op: haproxy.OpSetRules, Service: s.Name, Reason: "its check's request differs"}, BackendName: b.name, Steps: p.checkPathStep(s, b),
	}

	// Rules go on the backend that serves now, so they do not wait for the next one to fill.
	policies := p.planPolicies(s, p.bindingTo(s, b, cmp.Or(bound, b.name)))
	rules := &Change{
		Operation:   haproxy.Operation{Op: haproxy.OpSetRules, Service: s.Name, Reason: "its policies differ"},
		BackendName: cmp.Or(bound, b.name), Steps: append(policies.steps, policies.sweep...), Urgent: true,
	}
	switch bound {
	case b.name:
		build.Reason = "its backend takes no traffic yet"
	case "":
		build.Reason = "new service, " + b.describe()
		build.Steps, path.Steps, rules.Steps = slices.Concat(build.Steps, path.Steps, policies.steps), nil, policies.sweep
	default:
		build.Reason = "it moves from " + bound + ", " + b.describe()
		build.Steps, path.Steps = slices.Concat(build.Steps, path.Steps), nil
		build.Steps = append(build.Steps, Step{PhaseSwitch, haproxy.SetEntry, haproxy.Bindings.Key(s.Name), p.bindingTo(s, b, b.name)})
	}
	if haproxy.IsSpare(b.name) && bound != b.name {
		build.ExpectedServers = p.expectedServers(s.Name, b.name)
	}
	for _, c := range append([]*Change{build, path, rules}, policies.fills...) {
		if len(c.Steps) > 0 {
			p.add(c)
		}
	}
}

// requestOf returns the [entry.CheckValue] of a task.
func requestOf(settings app.TaskSettings) string {
	return entry.CheckValue(settings.CheckPath, settings.CheckHost)
}

// checkRequest returns what the backend's checks are to request, or "" if they only connect.
func (p *planner) checkRequest(s *desired.Service, b placement) string {
	if !b.profile.HTTPCheck {
		return ""
	}
	return cmp.Or(requestOf(s.OwnSettings()), p.observed.Entries[haproxy.Checks.Key(b.name)], "/")
}

func (p *planner) checkPathStep(s *desired.Service, b placement) []Step {
	if !b.profile.HTTPCheck || p.observed.Facts == nil {
		return nil
	}
	return p.setStep(PhaseCreate, haproxy.Checks.Key(b.name), p.checkRequest(s, b))
}

func (b placement) describe() string {
	switch {
	case b.declared:
		return "in a declared backend"
	case haproxy.IsSpare(b.name):
		return "in a spare backend"
	default:
		return "in a dynamic backend (" + b.profile.String() + ")"
	}
}

// expectedServers names the servers that this plan knows a backend to have, or adds to it.
func (p *planner) expectedServers(service, backend string) map[string]bool {
	names := map[string]bool{}
	for _, server := range p.observed.Backends[backend].Servers {
		names[server.Name] = true
	}
	for _, c := range slices.Backward(p.Changes) {
		if c.Service != service {
			break
		}
		if c.Spec != nil && c.BackendName == backend {
			names[c.Spec.Name] = true
		}
	}
	return names
}

// bindingTo returns the value that binds a service to a backend: its next one, or the one that it leaves.
func (p *planner) bindingTo(s *desired.Service, b placement, backend string) string {
	mode := b.profile.Mode
	if backend != b.name {
		mode = entry.OwnedProfile(p.observed.Entries[haproxy.Owners.Key(backend)]).Mode
	}
	return entry.BindingValue(backend, mode, s.Policies)
}

// planLeftovers removes the backends that a service no longer needs and, if it has no placement, its
// rules. Emptied names the backends that this plan leaves with no server.
func (p *planner) planLeftovers(name string, s *desired.Service, b placement, emptied []string) {
	o := p.observed
	reason, kind := "its servers have moved to "+b.name, LossNone
	if s == nil && (o.Bound(name) != "" || p.Memory[name].Lost != nil || o.IsUnserved(name)) {
		kind = LossService
	}
	if s == nil {
		p.reportIfUnused(name)
	}
	if s == nil && kind == LossNone && p.mayBeAnothersStart(name) {
		return
	}
	var rules []Step
	mustSweep := b.name == "" // The sets go last, as a large one takes a while.
	if b.name == "" {
		reason = whyUnplaced(s)
		when := unroutePhase(s, b)
		// The binding goes first: without it, no route leads to a server.
		rules = p.deleteStep(when, haproxy.Bindings.Key(name))
		for key := range o.KeysIn(name, haproxy.Policies, haproxy.Checks, haproxy.Options) {
			if key.Table != haproxy.Policies {
				when = PhaseRetire // The servers need these if the binding cannot be deleted.
			}
			if isOrigin := s != nil && key == entry.OriginKey(name); !isOrigin && o.Owner(key.Name) == "" {
				rules = append(rules, Step{Phase: when, Verb: haproxy.DeleteEntry, Key: key})
			}
		}
	}

	for _, backend := range emptied {
		steps := p.destroySteps(backend)
		if len(steps) == 0 {
			continue
		}
		// For a service that has simply gone, the rules are part of the backend.
		if s == nil && mustSweep {
			steps = p.appendSweep(slices.Concat(rules, steps), name, nil)
			rules, mustSweep = nil, false
		}
		p.add(&Change{Operation: haproxy.Operation{Op: haproxy.OpRemoveBackend, Service: name, Reason: reason}, BackendName: backend, Steps: steps, Loss: kind})
	}
	if mustSweep {
		rules = p.appendSweep(rules, name, nil)
	}
	if len(rules) > 0 || kind == LossService && o.Bound(name) == "" {
		closes := s != nil && o.Bound(name) != ""
		p.add(&Change{Operation: haproxy.Operation{Op: haproxy.OpRemoveRules, Service: name, Reason: reason, Closes: closes}, BackendName: name, Steps: rules, Loss: kind, Urgent: s != nil})
	}
}

// mayBeAnothersStart reports whether an unbound service's backend and entries may be the start of what a pacer with
// a better view is adding. They stay, since a backend that loses its owner entry passes for an operator's.
func (p *planner) mayBeAnothersStart(service string) bool {
	isInDoubt := p.Doubts.IsUnread || p.Doubts.NoApps
	if !isInDoubt || p.Memory[service].Last != nil {
		return false
	}
	for server := range p.knownServers(service) {
		if server.IsServing() {
			return false // It is the guard's to judge.
		}
	}
	return true
}

// destroySteps is empty for a backend that pacer did not make, or cannot delete.
func (p *planner) destroySteps(backend string) []Step {
	o := p.observed
	_, exists := o.Backends[backend]
	var steps []Step
	switch {
	case o.Owner(backend) == "":
		return nil
	case exists && !haproxy.IsSpare(backend) && !o.Process.Can.AddBackends:
		return nil
	case exists && !haproxy.IsSpare(backend):
		steps = []Step{{Phase: PhaseDestroy, Verb: haproxy.UnpublishBackend}, {Phase: PhaseDestroy, Verb: haproxy.DeleteBackend}}
	}
	return slices.Concat(steps, p.deleteStep(PhaseRelease, haproxy.Checks.Key(backend)), p.deleteStep(PhaseRelease, haproxy.Owners.Key(backend)))
}

func whyUnplaced(s *desired.Service) string {
	switch {
	case s == nil:
		return "no app has this service any more"
	case s.Exposure == app.Open:
		return "the service has no backend"
	default:
		return "its access rules cannot be enforced"
	}
}

// unroutePhase is early for a service that must not be reached.
func unroutePhase(s *desired.Service, b placement) Phase {
	if s != nil && b.name == "" {
		return PhaseRevoke
	}
	return PhaseUnroute
}

// planOrigin keeps a service's entry current. A new service gets it before anything that another pacer could remove.
// The service may be nil, and planned holds the changes of its backend.
func (p *planner) planOrigin(s *desired.Service, planned []*Change) {
	if s == nil || p.observed.Facts == nil {
		return
	}
	key := entry.OriginKey(s.Name)
	steps := p.deleteStep(PhaseClaim, key)
	if value := entry.OriginValue(s.Origin); value != "" {
		steps = p.setStep(PhaseClaim, key, value)
	}
	if len(steps) == 0 {
		return
	}
	if at := slices.IndexFunc(planned, func(c *Change) bool { return c.Op == haproxy.OpAddBackend }); at >= 0 {
		planned[at].Steps = slices.Concat(steps, planned[at].Steps)
		return
	}
	p.add(&Change{Operation: haproxy.Operation{Op: haproxy.OpSetRules, Service: s.Name, Reason: "HAProxy's record of its origin differs"}, BackendName: s.Name, Steps: steps})
}
