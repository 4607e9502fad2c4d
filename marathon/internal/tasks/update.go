package tasks

import (
	"slices"
	"time"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile"
)

// startPatience is how long a new app may take over its first task before it is called down.
const startPatience = 10 * time.Minute

// updateSince says which change of a workload may have cost it tasks. lastRead is the version that
// pacer last saw, or zero.
func updateSince(w *workload.Workload, lastRead time.Time) reconcile.Update {
	newest := w.Definition
	isOlder := func(t *workload.Task) bool { return !t.Version.IsZero() && t.Version.Before(newest.Version) }
	switch {
	case len(w.Deployments) > 0 && newest.Since.Equal(newest.Version):
		return reconcile.Restarting
	case w.IsSuspended(), !lastRead.IsZero() && lastRead.Before(newest.Version), slices.ContainsFunc(w.Tasks, isOlder):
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
		hasOldTask := slices.ContainsFunc(w.Tasks, func(t *workload.Task) bool { return t.Version.Before(w.Definition.Since) })
		d.mayBeNew = len(d.newest.specs) > 0 && d.app.Update == reconcile.Restarting && !hasOldTask
		return
	}
	d.isNew = d.record.Kind == workload.UnknownKind || d.record.Absent || d.record.isSuspended
}

// noteCreation settles mayBeNew from the deployments under way.
func (d *draft) noteCreation(running []workload.Deployment) {
	d.isNew = !slices.ContainsFunc(running, func(deployment workload.Deployment) bool {
		return slices.Contains(d.workload.Deployments, deployment.ID) && !deployment.Creates(d.app.ID)
	})
}

// noteStarting gives a new app its time to start, which ends with the first verdict on a task.
func (d *draft) noteStarting(next *Record) {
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
