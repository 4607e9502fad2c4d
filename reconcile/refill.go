package reconcile

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"time"
)

// refill makes the full pass over a process that is new, or was out of sight. An empty HAProxy has
// nothing to remove, so the guard is asked what it would hold of the process before, and that is put
// back: a restart must not do what a bad list could not.
func (w *worker) refill(ctx context.Context, e evidence) (outcome, error) {
	earlier := maps.Clone(w.guard.holds)
	first, err := w.pass(ctx, nil, e, false)
	if err != nil || w.lost == nil {
		return first, err
	}
	before := w.guard
	before.holds = earlier
	p := diff(w.desired, w.lost, everything(w.desired, w.lost), history{})
	before.filter(time.Now(), e, outcome{full: true, changes: p.changes}, w.desired, w.lost)
	restored := w.restoration(before.holds)
	if len(restored) == 0 {
		return first, nil
	}

	w.guard.holds = before.holds
	session, err := w.target.Connect(ctx)
	if err != nil {
		return outcome{}, err
	}
	if err = w.read(ctx, session, Query{}); err == nil {
		(&applier{view: &w.view, session: session}).apply(ctx, restored)
	}
	if _ = session.Close(); err != nil {
		return outcome{}, err
	}
	// This pass finds them absent from the source, and holds them.
	second, err := w.pass(ctx, nil, e, false)
	second.changes = slices.Concat(first.changes, restored, second.changes)
	return second, err
}

// restoration returns the changes that put held servers into a process that has started without
// them, as the process before it had them. A service that is still wanted has its backend by now.
func (v *view) restoration(holds map[string]map[serverKey]hold) (changes []*change) {
	const reason = "its removal is held, and HAProxy has lost it"
	for _, name := range slices.Sorted(maps.Keys(holds)) {
		from, to := v.lost.bound(name), v.observed.bound(name)
		if from != "" && to == "" && v.desired.services[name] == nil {
			if rebuild := v.rebuild(name, from); rebuild != nil {
				rebuild.Reason, changes, to = reason, append(changes, rebuild), from
			}
		}
		if to == "" {
			continue
		}
		known := cmp.Or(v.lastGood[name], v.desired.services[name])
		for _, spec := range savedServers(v.lost.backends[from], ownedProfile(v.lost.entries[Key{Owners, from}]), known) {
			_, isHeld := holds[name][serverKey{from, spec.Name}]
			if _, exists := v.observed.backends[to].find(spec.Name); isHeld && !exists {
				spec.ID = 0 // Its old one may be taken.
				c := serverChange(OpAddServer, name, to, &spec, reason)
				c.steps = addSteps[[2]bool{spec.Check != nil && v.observed.process.Can.StartChecks, true}]
				changes = append(changes, c)
			}
		}
	}
	return changes
}

// rebuild makes a vanished service's backend and entries again. It is nil if the backend cannot be had.
func (v *view) rebuild(service, backend string) *change {
	o, lost := v.observed, v.lost
	c := &change{
		Operation: Operation{Op: OpAddBackend, Service: service},
		backend:   backend, profile: ownedProfile(lost.entries[Key{Owners, backend}]),
	}
	_, exists := o.backends[backend]
	switch {
	case o.facts == nil:
		return nil
	case c.isOnSpare() && o.isFreeSpare(backend), lost.isDeclared(backend) && o.isDeclared(backend):
	case !exists && c.profile != Profile{} && !c.isOnSpare() && o.facts.dynamic && o.process.Can.AddBackends:
		c.steps = []step{{phase: phaseCreate, verb: AddBackend}, {phase: phasePublish, verb: PublishBackend}}
	default:
		return nil
	}
	when := map[Table]phase{Owners: phaseClaim, Checks: phaseCreate, Allow: phaseAllow, Services: phaseRules}
	keys := append(slices.Clone(lost.keys[service]), Key{Checks, backend})
	slices.SortFunc(keys, compareKeys)
	for _, key := range slices.Compact(keys) {
		value, had := lost.entries[key]
		_, has := o.entries[key]
		if ofOtherBackend := (key.Table == Owners || key.Table == Checks) && key.Name != backend; had && !has && !ofOtherBackend {
			c.steps = append(c.steps, step{cmp.Or(when[key.Table], phaseRoute), AddEntry, key, value})
		}
	}
	return c
}
