package tasks

import (
	"cmp"
	"slices"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile"
)

// A task with no health result has either not been checked yet, or lost its result in a failover. In
// the second case it must keep its server. In the first it must not, for that server is left over from
// an earlier task at the same address. Other tasks can settle it: a leader that still has a result from
// before the task was staged has lost none since.

// resultless is a young task with no health result.
type resultless struct {
	// key is that of its history, and instance its [instanceID].
	key, instance string
	stagedAt      workload.Moment
}

// noteOldestResult keeps the time of the first success that the leader itself has seen. Results of
// checks that Mesos runs say nothing here, since they outlive a leader.
func (r *Reading) noteOldestResult(w *workload.Workload) {
	checks := w.Definition.Checks
	if w.Err != nil || len(checks) == 0 || slices.ContainsFunc(checks, workload.HealthCheck.ByMesos) {
		return
	}
	for _, t := range w.Tasks {
		for _, result := range t.HealthCheckResults {
			if result.FirstSuccess != 0 && w.Definition.Covers(t.Version.Time) {
				r.oldestResult = min(cmp.Or(r.oldestResult, workload.Sometime), result.FirstSuccess)
			}
		}
	}
}

// markUnchecked gives no traffic to the tasks with no result that were staged after oldestResult.
// The last list's, which a failover may have outdated, serves only for tasks that pacer saw start.
func (d *draft) markUnchecked(oldestResult, lastLists workload.Moment) {
	if len(d.resultless) == 0 || d.app.Unreadable {
		return
	}
	instances := map[string]bool{}
	for _, t := range d.resultless {
		past, since := d.record.histories[t.key], oldestResult
		if past.isNew {
			since = cmp.Or(since, lastLists)
		}
		if since != 0 && t.stagedAt > since && t.stagedAt != workload.Sometime {
			past.health = workload.Unchecked
			d.record.histories[t.key], instances[t.instance] = past, true
		}
	}
	for _, service := range d.app.Services {
		for i := range service.Tasks {
			if t := &service.Tasks[i]; t.State == reconcile.Unknown && instances[instanceID(d.app.ID, t.ID)] {
				t.State, t.Reason = notPassedYet.state, notPassedYet.reason
			}
		}
	}
}
