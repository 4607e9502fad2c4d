package marathon

import (
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile"
)

// startPatience is how long a new app may take over its first task before it is called down.
const startPatience = 10 * time.Minute

// updateSince says which change of a workload may have cost it tasks. lastRead is the version that
// pacer last saw, or zero.
func updateSince(w *workload, lastRead time.Time) reconcile.Update {
	newest := w.definition
	isOlder := func(t *task) bool { return !t.Version.IsZero() && t.Version.Before(newest.version) }
	switch {
	case len(w.deployments) > 0 && newest.since.Equal(newest.version):
		return reconcile.Restarting
	case w.isSuspended(), !lastRead.IsZero() && lastRead.Before(newest.version), slices.ContainsFunc(w.tasks, isOlder):
		return reconcile.Rescaled
	default:
		return reconcile.NoUpdate
	}
}

// noteNew works out whether the app has just been created or woken. Of the apps in the first list, only
// their deployments can tell that.
func (d *draft) noteNew(isFirstList bool) {
	w := d.workload
	if isFirstList {
		hasOldTask := slices.ContainsFunc(w.tasks, func(t *task) bool { return t.Version.Before(w.definition.since) })
		d.mayBeNew = len(d.offers) > 0 && d.app.Update == reconcile.Restarting && !hasOldTask
		return
	}
	d.isNew = d.record.kind == unknownKind || d.record.absent || d.record.isSuspended
}

// noteCreation settles mayBeNew from the deployments under way.
func (d *draft) noteCreation(running []deploymentJSON) {
	d.isNew = !slices.ContainsFunc(running, func(deployment deploymentJSON) bool {
		return slices.Contains(d.workload.deployments, deployment.ID) && !deployment.creates(d.app.ID)
	})
}

// noteStarting gives a new app its time to start, which ends with the first verdict on a task.
func (d *draft) noteStarting(next *record) {
	for _, service := range d.app.Services {
		for _, t := range service.Tasks {
			if t.State != reconcile.Pending && t.State != reconcile.Unknown && t.State != reconcile.Ended {
				return
			}
		}
	}
	next.startingUntil = d.record.startingUntil
	if d.isNew && !next.isSuspended {
		next.startingUntil = time.Now().Add(startPatience)
	}
	d.app.StartingUntil = next.startingUntil
}
