package reconcile

import (
	"cmp"
	"slices"
	"strconv"
)

// home is the backend that a service should be served from. The zero home is none.
type home struct {
	name string
	// profile differs from the service's if no better backend was to be had. That of a declared
	// backend is the service's, but for the mode.
	profile  Profile
	declared bool
	// fresh is set if the backend must first be made or claimed.
	fresh bool
}

func (p *planner) findHome(s *service) home {
	o := p.observed
	if s.Exposure == Closed {
		return home{}
	}
	if o.isDeclared(s.Name) {
		return p.declaredHome(s)
	}
	p.report(s.Name, s.UnlessDeclared...)
	if s.Exposure == DeclaredOnly {
		return home{}
	}
	if o.facts == nil {
		p.report(s.Name, problemf(s.app, NoBackend,
			"HAProxy has neither a backend %s nor pacer's maps: declare that backend, or start HAProxy from \"pacer config\"", s.Name))
		return home{}
	}

	bound := o.bound(s.Name)
	for _, name := range append([]string{bound}, o.backendsOf(s.Name)...) {
		if _, exists := o.backends[name]; exists && o.entries[Key{Owners, name}] == ownerValue(s.Name, s.Profile) {
			return home{name: name, profile: s.Profile}
		}
	}
	if o.facts.dynamic && o.process.Can.AddBackends {
		return home{name: p.freeName(s.Name), profile: s.Profile, fresh: true}
	}
	if name := p.freeSpare(s); name != "" {
		return home{name: name, profile: s.Profile, fresh: true}
	}

	if o.facts.dynamic {
		p.report(s.Name, problemf(s.app, NoSpareBackend,
			"%s needs a backend, and only the socket of HAProxy 3.4 or later can make one: run \"pacer config\" again with the right --haproxy-version, or with --dataplane, and reload HAProxy once", s.Name))
	} else {
		p.report(s.Name, problemf(s.app, NoSpareBackend,
			"%s needs a spare backend, and all %d of the profile %s are in use: raise --spare-backends or --spare-profile in \"pacer config\" and reload HAProxy once",
			s.Name, len(o.spares[s.Profile]), s.Profile))
	}
	// The backend that serves now is better than none.
	if profile := ownedProfile(o.entries[Key{Owners, bound}]); profile.Mode == s.Profile.Mode {
		return home{name: bound, profile: profile}
	}
	return home{}
}

func (p *planner) declaredHome(s *service) home {
	backend := p.observed.backends[s.Name]
	h := home{name: s.Name, profile: s.Profile, declared: true}
	h.profile.Mode = cmp.Or(backend.Mode, s.Profile.Mode)
	// Round robin is what an app gets by saying nothing, so any other choice of the operator's is fine.
	wrongBalance := s.Profile.Balance != RoundRobin && backend.Balance != "" && backend.Balance != s.Profile.Balance
	if h.profile.Mode != s.Profile.Mode || wrongBalance {
		p.report(s.Name, problemf(s.app, BackendMismatch,
			"the app asks for mode %s and balance %s, but the declared backend %s has mode %s and balance %s: change the labels, or the backend",
			s.Profile.Mode, s.Profile.Balance, s.Name, h.profile.Mode, cmp.Or(backend.Balance, "unknown")))
	}
	if p.observed.facts == nil && len(s.Allow) > 0 {
		p.report(s.Name, problemf(s.app, AccessNotEnforced,
			"without its maps pacer cannot enforce the allow list of %s: see that the declared backend does, or start HAProxy from \"pacer config\"", s.Name))
	}
	return h
}

// freeName is the service's own name, unless a backend of another profile still has it.
func (p *planner) freeName(service string) string {
	name := service
	for n := 2; ; n++ {
		if _, exists := p.observed.backends[name]; !exists {
			return name
		}
		name = service + "." + strconv.Itoa(n)
	}
}

// freeSpare starts its search at a hash of the name, so that pacers which race for different
// services seldom meet, and those which race for the same one agree.
func (p *planner) freeSpare(s *service) string {
	spares := p.observed.spares[s.Profile]
	start := hashOf(s.Name)
	for i := range spares {
		name := spares[(start+i)%len(spares)]
		if !p.taken[name] && p.observed.isFreeSpare(name) {
			p.taken[name] = true
			return name
		}
	}
	return ""
}

// planHome makes the service's backend, and binds the service to it with its rules.
func (p *planner) planHome(s *service, h home) {
	o := p.observed
	if h.name == "" || o.facts == nil {
		return
	}
	bound := o.bound(s.Name)
	_, isSpare := spareProfile(h.name)
	build := &change{Operation: Operation{Op: OpAddBackend, Service: s.Name}, backend: h.name, profile: h.profile}
	if h.fresh {
		build.steps = p.setStep(phaseClaim, Key{Owners, h.name}, ownerValue(s.Name, h.profile))
		if !isSpare {
			build.steps = append(build.steps, step{phase: phaseCreate, verb: AddBackend})
		}
	}
	if !h.declared && !isSpare && (h.fresh || o.backends[h.name].Unpublished) {
		build.steps = append(build.steps, step{phase: phasePublish, verb: PublishBackend})
	}
	var checkPath []step
	if s.Profile.HTTPCheck && h.profile.HTTPCheck {
		checkPath = p.setStep(phaseCreate, Key{Checks, h.name}, cmp.Or(s.CheckPath, "/"))
	}

	// Rules go on the backend that serves now, so they do not wait for the next one to fill.
	rules := &change{
		Operation: Operation{Op: OpSetRules, Service: s.Name, Reason: "its allow list, HTTP options or check path differ"},
		backend:   cmp.Or(bound, h.name), steps: p.ruleSteps(s, cmp.Or(bound, h.name)), urgent: true,
	}
	switch bound {
	case h.name:
		build.Reason = "its backend is not published"
		rules.steps = slices.Concat(checkPath, rules.steps)
	case "":
		build.Reason = "new service, " + h.describe()
		build.steps, rules.steps = slices.Concat(build.steps, checkPath, rules.steps), nil
	default:
		build.Reason = "it moves from " + bound + ", " + h.describe()
		build.steps = append(slices.Concat(build.steps, checkPath),
			step{phaseSwitch, SetEntry, Key{Services, s.Name}, settingsValue(h.name, &s.Service)})
	}
	if isSpare && bound != h.name {
		build.residents = p.residents(s.Name, h.name)
	}
	for _, c := range []*change{build, rules} {
		if len(c.steps) > 0 {
			p.add(c)
		}
	}
}

func (h home) describe() string {
	_, isSpare := spareProfile(h.name)
	switch {
	case h.declared:
		return "in a declared backend"
	case isSpare:
		return "in a spare backend"
	default:
		return "in a dynamic backend (" + h.profile.String() + ")"
	}
}

// residents names the servers that this plan knows a backend to have, or adds to it.
func (p *planner) residents(service, backend string) map[string]bool {
	names := map[string]bool{}
	for _, server := range p.observed.backends[backend].Servers {
		names[server.Name] = true
	}
	for _, c := range slices.Backward(p.changes) {
		if c.Service != service {
			break
		}
		if c.server != nil && c.backend == backend {
			names[c.server.Name] = true
		}
	}
	return names
}

// ruleSteps admits new clients before it turns the list on, and drops old ones after.
func (p *planner) ruleSteps(s *service, backend string) []step {
	var steps []step
	allowed := allowKeys(s.Name, s.Allow)
	slices.SortFunc(allowed, compareKeys)
	allowed = slices.Compact(allowed)
	for _, key := range allowed {
		steps = append(steps, p.setStep(phaseAllow, key, "1")...)
	}
	steps = append(steps, p.setStep(phaseRules, Key{Services, s.Name}, settingsValue(backend, &s.Service))...)
	for _, key := range p.observed.keys[s.Name] {
		if _, isWanted := slices.BinarySearchFunc(allowed, key, compareKeys); key.Table == Allow && !isWanted {
			steps = append(steps, p.deleteStep(phasePublish, key)...)
		}
	}
	return steps
}

// planLeftovers removes the backends that a service no longer needs and, if it has no home, its
// rules. Emptied names the backends that this plan leaves with no server.
func (p *planner) planLeftovers(name string, s *service, h home, emptied []string) {
	o := p.observed
	reason, strands := "its servers have moved to "+h.name, ""
	var rules []step
	if h.name == "" {
		reason, strands = whyHomeless(s), strandable(name, s)
		when := unroutePhase(s, h)
		// The binding goes first, and takes every way in with it.
		rules = p.deleteStep(when, Key{Services, name})
		for _, key := range o.keys[name] {
			if key.Table == Allow || key.Table == Checks && o.owner(key.Name) == "" {
				rules = append(rules, p.deleteStep(when, key)...)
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
		p.add(&change{Operation: Operation{Op: OpRemoveBackend, Service: name, Reason: reason}, backend: backend, steps: steps, strands: strands})
	}
	if len(rules) > 0 {
		p.add(&change{Operation: Operation{Op: OpRemoveRules, Service: name, Reason: reason}, backend: name, steps: rules, strands: strands, urgent: true})
	}
}

// destroySteps is empty for a backend that pacer did not make, or cannot delete.
func (p *planner) destroySteps(backend string) []step {
	o := p.observed
	_, exists := o.backends[backend]
	_, isSpare := spareProfile(backend)
	var steps []step
	switch {
	case o.owner(backend) == "":
		return nil
	case exists && !isSpare && !o.process.Can.AddBackends:
		return nil
	case exists && !isSpare:
		steps = []step{{phase: phaseDestroy, verb: UnpublishBackend}, {phase: phaseDestroy, verb: DeleteBackend}}
	}
	return slices.Concat(steps, p.deleteStep(phaseRelease, Key{Checks, backend}), p.deleteStep(phaseRelease, Key{Owners, backend}))
}

func whyHomeless(s *service) string {
	switch {
	case s == nil:
		return "no app has this service any more"
	case s.Exposure == Open:
		return "the service has no backend"
	default:
		return "its access rules cannot be enforced"
	}
}

// strandable returns the name of a service that is merely absent, and so may be held whole.
func strandable(name string, s *service) string {
	if s == nil {
		return name
	}
	return ""
}

// unroutePhase is early for a service that must not be reached.
func unroutePhase(s *service, h home) phase {
	if s != nil && h.name == "" {
		return phaseRevoke
	}
	return phaseUnroute
}
