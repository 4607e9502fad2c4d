package labels

import (
	"errors"
	"maps"
	"slices"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// ReadWith is [Reader.Read] with some operators' labels in place of the definition's. It leaves out, and
// reports, any that would let in a client whom the definition keeps out.
func (r Reader) ReadWith(w *workload.Workload, overrides app.Overrides) Result {
	if len(overrides) == 0 {
		return r.Read(w)
	}
	everywhere := r
	everywhere.groups = []string{app.AnyGroup}
	defined := everywhere.Read(w)
	applied, problems := everywhere.admit(w, defined, overrides.Sorted())
	e := r.Read(withLabels(w, applied))
	e.App.Overrides = overrides
	if e.App.Membership == app.InOwnGroup || r.Read(w).App.Membership == app.InOwnGroup {
		e.App.Problems = append(e.App.Problems, problems...)
	}
	for _, o := range applied {
		if at := slices.IndexFunc(e.App.Labels, func(l app.Label) bool { return l.Key == o.Label }); at >= 0 {
			e.App.Labels[at].Override = o.Phrase()
		}
	}
	if d := e.deployment(); d != nil {
		keepRole(d, defined.deployment(), applied)
	}
	return e
}

// deployment returns the one that all the ports share, if any.
func (e Result) deployment() *app.Deployment {
	if len(e.Specs) == 0 {
		return nil
	}
	return e.Specs[0].Service.Deployment
}

// keepRole leaves an app the place in its group that its definition gives it, if that names a group. So a header or
// a cookie does not make a stable app a canary, and hiding one does not let a canary take over.
func keepRole(d, defined *app.Deployment, applied []app.Override) {
	d.IsByOverride = defined == nil
	at := slices.IndexFunc(applied, func(o app.Override) bool { return o.Label == labelShare })
	if at >= 0 {
		d.SharedAt = applied[at].Since
	}
	if defined != nil {
		d.DefinedShare = defined.Share
	}
	if defined != nil && at < 0 {
		d.Share = defined.Share
	}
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
func (r Reader) admit(w *workload.Workload, defined Result, overrides []app.Override) (applied []app.Override, problems []app.Problem) {
	check := func(some []app.Override) error {
		for _, o := range some {
			if err := mayOverride(w, o); err != nil {
				return err
			}
		}
		return keepsRules(r.Read(withLabels(w, some)), defined)
	}
	if check(overrides) == nil {
		return overrides, nil
	}
	for _, o := range overrides {
		if err := check(append(slices.Clip(applied), o)); err != nil {
			problems = append(problems, cannotApply(w.ID, o, err))
		} else {
			applied = append(applied, o)
		}
	}
	return applied, problems
}

func cannotApply(id string, o app.Override, why error) app.Problem {
	return app.Problemf(id, app.OverrideIgnored, `%s of "pacer label" cannot apply, as %v`, o.Label, why)
}

// mayOverride refuses the labels whose effect cannot be told from the app alone.
func mayOverride(w *workload.Workload, o app.Override) error {
	name, _ := splitKey(o.Label)
	spec, isKnown := labelTable[name]
	switch {
	case !isKnown:
		return errors.New("pacer does not know that label: " + suggestKey(o.Label))
	case spec.text != noText:
		return errors.New("it holds configuration text: put it into the definition")
	case name == labelPortGroup && w.Labels[o.Label] != "":
		return errors.New("the definition chooses which load balancers may serve that port: change it there")
	case name == labelPriority, name == labelStartedAt, name == labelDeployment && deploymentGroup(w) != "":
		return errors.New("it decides which apps' access rules cover which: change it in the definition")
	case name == labelShare && o.Value == "":
		return errors.New("the app would then take over its group: give a number, or lift the label with " + labelShare + "-")
	default:
		return nil
	}
}
