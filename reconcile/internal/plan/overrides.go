package plan

import (
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/cli"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/internal/observed"
)

// OverridesInForce returns the liveness's or, where it is not sure, those that HAProxy has or is yet to get.
// The observed state may be nil.
func OverridesInForce(known app.KnownOverrides, o *observed.State, m memory.Memory, now time.Time) app.Overrides {
	if o == nil || o.Facts == nil {
		return known.Overrides.InForce(now)
	}
	return known.InForce(recordedOverrides(o, m), now)
}

func recordedOverrides(o *observed.State, m memory.Memory) app.Overrides {
	return o.Overrides.With(m[app.GlobalScope].Overrides)
}

// overrideOps are the operations that record each kind, and forget it.
var overrideOps = map[app.OverrideKind]struct{ add, remove haproxy.Op }{
	app.DrainOverride: {haproxy.OpAddDrain, haproxy.OpRemoveDrain},
	app.LabelOverride: {haproxy.OpAddLabel, haproxy.OpRemoveLabel},
	app.BlockOverride: {haproxy.OpAddBlock, haproxy.OpRemoveBlock},
}

// planOverrides records the new overrides before they apply, and forgets the old ones once their effect is undone.
func (p *planner) planOverrides() {
	add := func(op haproxy.Op, o app.Override, reason string, steps []Step) {
		if len(steps) > 0 {
			p.add(&Change{Operation: haproxy.Operation{Op: op, Task: o.Subject(), Reason: reason}, Steps: steps, Urgent: true})
		}
	}
	for _, o := range p.overrides.Sorted() {
		if !o.Until.IsZero() {
			p.expireAt(app.GlobalScope, o.Until)
		}
		p.checkOverride(o)
		key := entry.OverrideKey(o.OverrideKey)
		if p.observed.Facts != nil && cli.CheckWords(key.Name) == nil {
			add(overrideOps[o.Kind].add, o, o.Phrase(), p.setStep(PhaseRevoke, key, entry.OverrideValue(o)))
		}
	}
	for _, o := range p.observed.Overrides.Sorted() {
		if _, isInForce := p.overrides[o.OverrideKey]; !isInForce {
			add(overrideOps[o.Kind].remove, o, "the "+string(o.Kind)+" has ended", p.deleteStep(PhaseRelease, entry.OverrideKey(o.OverrideKey)))
		}
	}
}

// Blocks returns the changes to those alone, which rest on no app.
func Blocks(d *desired.State, o *observed.State, past History) []*Change {
	p := &planner{desired: d, observed: o, History: past, overrides: OverridesInForce(d.Overrides, o, past.Memory, past.Now)}
	p.Problems, p.Expiries = map[string][]app.Problem{}, map[string]time.Time{}
	p.planOverrides()
	return slices.DeleteFunc(p.Changes, func(c *Change) bool { return c.Op != haproxy.OpAddBlock && c.Op != haproxy.OpRemoveBlock })
}

// checkOverride reports one that HAProxy cannot apply, or that only HAProxy still has.
func (p *planner) checkOverride(o app.Override) {
	switch {
	case o.Kind == app.BlockOverride && p.observed.Facts == nil:
		p.report(app.GlobalScope, app.Problemf("", app.OverrideIgnored,
			`HAProxy lacks pacer's maps, so %s is not blocked there: refuse it in your own frontends, or start HAProxy from "pacer config"`, o.Target))
	case p.desired.Overrides.Lists[o.Kind] == app.NoList:
		p.report(app.GlobalScope, app.Problemf("", app.OverrideOrphaned,
			"the %s of %s stays in force, though pacer has no --zk or finds no %[1]ss there: check --zk and its chroot, or store all of them again, since the first to be stored ends the others", o.Kind, o.Subject()))
	}
}
