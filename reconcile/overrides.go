package reconcile

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/apply"
	"github.com/pacer/pacer/reconcile/internal/plan"
	"github.com/pacer/pacer/reconcile/policy"
)

// OverrideView is an override as it may be shown.
type OverrideView struct {
	app.Override
	// Shown is a label's value. It is nil if that is a secret.
	Shown *string `json:"value,omitempty"`
}

// DescribeOverrides returns some overrides, oldest first. The result is never nil.
func DescribeOverrides(all app.Overrides) []OverrideView {
	views := []OverrideView{}
	for _, o := range all.Sorted() {
		view := OverrideView{Override: o}
		if o.Kind == app.LabelOverride && !policy.IsSecretLabel(o.Label) {
			view.Shown = &o.Value
		}
		views = append(views, view)
	}
	return views
}

// String is the subject, with any value that may be shown.
func (v OverrideView) String() string {
	if v.Shown == nil {
		return v.Subject()
	}
	return v.Subject() + "=" + *v.Shown
}

// overrides returns those that are in force on the worker's HAProxy. Other goroutines need the lock.
func (w *worker) overrides() app.Overrides {
	return plan.OverridesInForce(w.desired.Overrides, w.haproxy.observed, w.memory, time.Now())
}

// sendBlocks stands in for a pass until the apps have been listed, which can take as long as an outage of the source.
func (w *worker) sendBlocks(ctx context.Context) error {
	changes := plan.Blocks(w.desired, w.haproxy.observed, plan.History{Now: time.Now(), Memory: w.memory})
	if len(changes) == 0 {
		return nil
	}
	c, err := w.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	apply.Changes(ctx, c, changes, w.applyOptions(&outcome{}, nil))
	for _, change := range changes {
		err = cmp.Or(err, change.Err)
		logOperations(w.log, []haproxy.Operation{change.Result()})
	}
	return err
}

// errRelabelled means that a pass must start again, once the worker has collected its mail.
var errRelabelled = errors.New("the apps were read without some labels that HAProxy has recorded")

// adoptLabels gives the feed the labels that only HAProxy knows of, as after a start while ZooKeeper is down.
// It reports whether there are any, since a plan made without them would lift them.
func (w *worker) adoptLabels() bool {
	lacking := w.overrides().Of(app.LabelOverride).NewerThan(w.desired.Overrides.Overrides)
	if lacking == nil {
		return false
	}
	w.feed.AdoptLabels(lacking)
	w.markDirty(app.GlobalScope)
	return true
}
