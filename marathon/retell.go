package marathon

import (
	"context"
	"time"

	"github.com/pacer/pacer/reconcile"
)

// An event about one task of a known definition tells all that a read would. Such a task goes through
// the same draft as in a read, in a copy of the workload that has no other.

// lastRead is an app as the last read has described it.
type lastRead struct {
	workload workload
	newest   *taskDefinition
	offers   []offer
}

// canRetell reports whether events can be applied to the app with no read.
func (r record) canRetell() bool { return r.last != nil && !r.hangsOnReads() }

// retell judges one task of an app, and returns it as [reconcile.News] has it. It fails if a read must
// decide. The agent's name must have been looked up since launched, for a task that gains traffic.
func (t *translator) retell(key appInstance, before record, changed *task, isNew bool, launched time.Time) (part reconcile.App, ok bool) {
	w := before.last.workload
	w.tasks = []*task{changed}
	d := &draft{app: reconcile.App{ID: w.id, Version: before.version}, record: before, workload: &w, newest: before.last.newest, offers: before.last.offers}
	if changed.Version.IsZero() || d.definitionOf(changed) == nil {
		return part, false
	}
	d.complete(t.throughAgent)
	if isNew {
		d.markUnchecked(changed.StagedAt-1, 0)
	}
	// The stream must not wait for a name.
	impatient, cancel := context.WithCancel(context.Background())
	cancel()
	t.hosts.locate(impatient, &d.app, before.services, launched)
	d.checkUpstreams(t.upstreams)
	if d.app.Recheck || len(d.app.Problems) > 0 {
		return part, false
	}
	return d.app, t.memory.amend(key, d, changed)
}
