package feed

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/lazy"
)

// An operator's label applies at once, to the catalog's last word on its app, so it works while the source is
// down. A read follows, for the few labels that bear on which tasks there are or how they are reached.

// AdoptLabels takes in some that HAProxy has recorded. They apply for as long as the liveness is not sure of them.
func (f *Feed) AdoptLabels(recorded app.Overrides) {
	c := f.Catalog
	c.edit(time.Time{}, func(u *desired.Update) { c.putOverrides(u, c.overrides, recorded) })
}

// readRelabelled asks for a read of each app whose labels have changed.
func (f *Feed) readRelabelled() {
	for _, id := range f.Catalog.takeRelabelled() {
		f.Changed(id)
	}
}

// ReadRelabelledOnce does those reads for a feed that does not run. It also waits for any that another caller has begun.
func (f *Feed) ReadRelabelledOnce(ctx context.Context) {
	f.readingOnce.Lock()
	defer f.readingOnce.Unlock()
	for _, id := range f.Catalog.takeRelabelled() {
		read := f.Catalog.Next()
		if a, err := f.settings.Source.App(ctx, id); err == nil { // Otherwise it stays as the catalog has relabelled it.
			f.Catalog.putApp(id, &a, read, time.Time{})
		}
	}
}

func (c *catalog) takeRelabelled() []string {
	c.mu.Lock()
	defer c.mu.Unlock()
	defer clear(c.relabelled)
	return slices.Sorted(maps.Keys(c.relabelled))
}

// expireOverrides ends those whose time is up.
func (c *catalog) expireOverrides(now time.Time) {
	c.mu.Lock()
	expired := c.overrides.Overrides.Only(func(o app.Override) bool { return o.Expired(now) })
	c.mu.Unlock()
	if expired != nil {
		c.edit(now, func(u *desired.Update) { c.putOverrides(u, c.overrides, nil) })
	}
}

// putOverrides takes in what is known of them, and any that HAProxy has recorded.
func (c *catalog) putOverrides(u *desired.Update, known app.KnownOverrides, recorded app.Overrides) {
	last := c.overrides.Overrides
	known.Overrides = known.InForce(last.With(recorded.NewerThan(last)), time.Now())
	if known.Equal(c.overrides) {
		return
	}
	c.overrides, u.Overrides = known, &known
	c.putLabels(u, known.Overrides.LabelsByApp())
	// The progress of a deployment group depends on the drains.
	for name, apps := range c.definedBy {
		if len(apps) > 1 {
			u.Services[name] = nil
		}
	}
}

func (c *catalog) putLabels(u *desired.Update, labels map[string]app.Overrides) {
	last := c.labels
	c.labels = labels
	c.settings.Source.SetLabels(labels)
	for _, id := range slices.Concat(slices.Collect(maps.Keys(last)), slices.Collect(maps.Keys(labels))) {
		if c.apps[id] != nil && !last[id].Equal(labels[id]) {
			c.refresh(u, id)
			lazy.Set(&c.relabelled, id, true)
		}
	}
}

// relabel returns an app under the labels that are in force, whichever it was read with.
func (c *catalog) relabel(a app.App) app.App {
	switch labels := c.labels[a.ID]; {
	case labels.Equal(a.Overrides):
		return a
	case a.Labeller == nil:
		a.Problems = append(slices.Clip(a.Problems), app.Problemf(a.ID, app.OverrideIgnored,
			`this load balancer's routes do not come from labels, so those of "pacer label" have no effect here: lift them`))
		return a
	default:
		return app.Validate(a.Labeller.Relabel(a, labels))
	}
}

// strayLabels reports the labels of apps that the source does not have. It needs the lock.
func (c *catalog) strayLabels() (problems []app.Problem) {
	for id := range c.labels {
		if c.apps[id] == nil && c.listed > 0 {
			problems = append(problems, app.Problemf(id, app.OverrideIgnored,
				`there is no such app, so its labels from "pacer label" have no effect: check its id, and lift them`))
		}
	}
	return problems
}
