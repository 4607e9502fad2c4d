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
}

func (p *planner) place(s *desired.Service) placement {
	o := p.observed
	if s.Exposure == app.Closed {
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

	bound := o.Bound(s.Name)
	for _, name := range append([]string{bound}, o.BackendsOf(s.Name)...) {
		if _, exists := o.Backends[name]; exists && o.Entries[haproxy.Owners.Key(name)] == entry.OwnerValue(s.Name, profile) {
			return placement{name: name, profile: profile}
		}
	}
	if o.Facts.Dynamic && o.Process.Can.AddBackends {
		return placement{name: p.freeName(s.Name), profile: profile, fresh: true}
	}
	if name := p.freeSpare(s.Name, profile); name != "" {
		return placement{name: name, profile: profile, fresh: true}
	}

	if o.Facts.Dynamic {
		p.report(s.Name, app.Problemf(s.App, app.NoSpareBackend,
			"%s needs a backend, and only the socket of HAProxy 3.4 or later can make one: for an older HAProxy, or the Data Plane API, %s", s.Name, app.HowToUpdate("--spare-backends 256")))
	} else {
		p.report(s.Name, app.Problemf(s.App, app.NoSpareBackend,
			"%s needs a spare backend, and all %d of the profile %s are in use: %s, or raise that profile alone with --spare-profile",
			s.Name, len(o.Spares[profile]), profile, app.HowToUpdate("--spare-backends NUMBER")))
	}
	// The backend that serves now is better than none.
	if present := entry.OwnedProfile(o.Entries[haproxy.Owners.Key(bound)]); present.Mode == profile.Mode {
		return placement{name: bound, profile: present}
	}
	return placement{}
}

func (p *planner) placeInDeclared(s *desired.Service) placement {
	backend := p.observed.Backends[s.Name]
	b := placement{name: s.Name, profile: s.Profile, declared: true}
	b.profile.Mode = cmp.Or(backend.Mode, s.Profile.Mode)
	// Round robin is what an app gets by saying nothing, so any other choice of the operator's is fine.
	wrongBalance := s.Profile.Balance != app.RoundRobin && backend.Balance != "" && backend.Balance != s.Profile.Balance &&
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

// freeSpare starts its search at a hash of the name, so that pacers which race for different
// services seldom meet, and those which race for the same one agree.
func (p *planner) freeSpare(service string, profile app.Profile) string {
	spares := p.observed.Spares[profile]
	start := app.Hash(service)
	for i := range spares {
		name := spares[(start+i)%len(spares)]
		if !p.taken[name] && p.observed.IsFreeSpare(name) {
			p.taken[name] = true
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
	rules := &Change{
		Operation:   haproxy.Operation{Op: haproxy.OpSetRules, Service: s.Name, Reason: "its allow list or HTTP options differ"},
		BackendName: cmp.Or(bound, b.name), Steps: p.ruleSteps(s, p.settingsFor(s, b, cmp.Or(bound, b.name))), Urgent: true,
	}
	switch bound {
	case b.name:
		build.Reason = "its backend takes no traffic yet"
	case "":
		build.Reason = "new service, " + b.describe()
		build.Steps, path.Steps, rules.Steps = slices.Insert(rules.Steps, 0, slices.Concat(build.Steps, path.Steps)...), nil, nil
	default:
		build.Reason = "it moves from " + bound + ", " + b.describe()
		build.Steps, path.Steps = slices.Concat(build.Steps, path.Steps), nil
		build.Steps = append(build.Steps, Step{PhaseSwitch, haproxy.SetEntry, haproxy.Services.Key(s.Name), p.settingsFor(s, b, b.name)})
	}
	if haproxy.IsSpare(b.name) && bound != b.name {
		build.ExpectedServers = p.expectedServers(s.Name, b.name)
	}
	for _, c := range []*Change{build, path, rules} {
		if len(c.Steps) > 0 {
			p.add(c)
		}
	}
}

// requestOf returns the [entry.CheckValue] of a task, as far as the configuration can follow it.
func (p *planner) requestOf(settings app.TaskSettings) string {
	if p.observed.Facts.IsFormat1() {
		return settings.CheckPath
	}
	return entry.CheckValue(settings.CheckPath, settings.CheckHost)
}

// checkRequest returns what the backend's checks are to request, or "" if they only connect.
func (p *planner) checkRequest(s *desired.Service, b placement) string {
	if !b.profile.HTTPCheck {
		return ""
	}
	return cmp.Or(p.requestOf(s.OwnSettings()), p.observed.Entries[haproxy.Checks.Key(b.name)], "/")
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

// settingsFor returns the value that binds a service to a backend: its next one, or the one that it leaves.
func (p *planner) settingsFor(s *desired.Service, b placement, backend string) string {
	mode, value := b.profile.Mode, entry.SettingsValue(backend, &s.Service)
	if backend != b.name {
		mode = entry.OwnedProfile(p.observed.Entries[haproxy.Owners.Key(backend)]).Mode
	}
	if mode != app.HTTP || p.observed.Facts.IsFormat1() {
		return value
	}
	return entry.Shorten(value)
}

// ruleSteps admits new clients before it turns the list on, and drops old ones after. What is left of
// a list that is not in force goes first, or its clients would be admitted again.
func (p *planner) ruleSteps(s *desired.Service, settings string) (steps []Step) {
	allowed := entry.AllowKeys(s.Name, s.Allow)
	slices.SortFunc(allowed, haproxy.CompareKeys)
	allowed = slices.Compact(allowed)
	steps = make([]Step, 0, len(allowed)+1) // A list can have 80,000 keys.
	for _, key := range allowed {
		if _, exists := p.observed.Entries[key]; !exists {
			steps = append(steps, Step{PhaseAllow, haproxy.AddEntry, key, "1"})
		}
	}
	binding, when := haproxy.Services.Key(s.Name), PhasePublish
	if p.observed.Entries[binding] == "" {
		when = PhaseAllow
	}
	for key := range p.observed.KeysIn(s.Name, haproxy.Allow) {
		if _, isAllowed := slices.BinarySearchFunc(allowed, key, haproxy.CompareKeys); !isAllowed {
			steps = append(steps, p.deleteStep(when, key)...)
		}
	}
	steps = append(steps, p.setStep(PhaseRules, binding, settings)...)
	slices.SortStableFunc(steps, func(a, b Step) int { return cmp.Compare(a.Phase, b.Phase) })
	return steps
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
	var rules []Step
	if b.name == "" {
		reason = whyUnplaced(s)
		when := unroutePhase(s, b)
		// The binding goes first: without it, no route leads to a server.
		rules = slices.Grow(p.deleteStep(when, haproxy.Services.Key(name)), o.Keys[name].Len())
		for key := range o.KeysIn(name, haproxy.Allow, haproxy.Checks) {
			if key.Table == haproxy.Checks {
				when = PhaseRetire // The servers need their check requests if the binding cannot be deleted.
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
		if s == nil {
			steps, rules = append(rules, steps...), nil
		}
		p.add(&Change{Operation: haproxy.Operation{Op: haproxy.OpRemoveBackend, Service: name, Reason: reason}, BackendName: backend, Steps: steps, Loss: kind})
	}
	if len(rules) > 0 || kind == LossService && o.Bound(name) == "" {
		closes := s != nil && o.Bound(name) != ""
		p.add(&Change{Operation: haproxy.Operation{Op: haproxy.OpRemoveRules, Service: name, Reason: reason, Closes: closes}, BackendName: name, Steps: rules, Loss: kind, Urgent: s != nil})
	}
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
