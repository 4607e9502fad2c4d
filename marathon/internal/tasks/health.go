package tasks

import (
	"cmp"
	"slices"
	"time"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// verdict says whether a task should get traffic, and if not, why.
type verdict struct {
	state  app.TaskState
	reason string
}

var notPassedYet = verdict{app.Pending, "its health check has not passed yet"}

// lifecycleReasons explains each state of a task that does not run.
var lifecycleReasons = map[app.TaskState]string{
	app.Pending:     "it has not started yet",
	app.Ended:       "it has ended",
	app.Unreachable: "its agent is unreachable",
	app.Missing:     "its state is not one that pacer knows",
}

// history is what is remembered of a task, since a new leader has no results to give.
type history struct {
	health    workload.Health
	readiness readiness
	// isNew is set if the task is known never to have passed its checks before pacer first saw it.
	isNew bool
}

// observe adds what Marathon says of a running task's health to its history.
func (h *history) observe(now workload.Health) {
	knowsMore := h.health >= workload.Healthy || h.health == workload.Unchecked && now == workload.Unreported
	if now >= workload.Healthy || !knowsMore {
		h.health = now
	}
	h.isNew = h.isNew || now == workload.NeverPassed || now == workload.Inherited
}

// isSilent reports whether the verdict may change with no event to announce it.
func (h history) isSilent() bool { return h.readiness < assumedReady || h.health == workload.Inherited }

func (h history) verdict(age time.Duration, d *definition) verdict {
	grace, withResult := d.Grace()
	switch {
	case h.health == workload.Failing:
		return verdict{app.Failing, "its health check is failing"}
	case h.readiness == notReady:
		return verdict{app.Pending, "it is not ready yet"}
	case h.health == workload.Inherited, h.health == workload.Unchecked, h.health == workload.NeverPassed && age <= grace:
		return notPassedYet
	case h.health == workload.NeverPassed:
		// Past the grace period a failure would be on record, so the check has only just begun.
		return verdict{app.Unknown, "its health check has not passed yet"}
	case h.readiness == awaitingResult:
		return verdict{app.Unknown, "its readiness check has no result yet"}
	case h.health == workload.Healthy:
		return verdict{state: app.Serving}
	case age > withResult && !h.isNew:
		return verdict{app.Presumed, "its health check has no result, though its grace period is over"}
	default:
		return verdict{app.Unknown, "its health check has no result yet"}
	}
}

// doubt keeps a task from gaining traffic, without taking any away.
func doubt(t *app.Task, reason string) {
	if t.IsFit() {
		t.State, t.Reason = app.Unknown, reason
	}
}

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
			if t := &service.Tasks[i]; t.State == app.Unknown && instances[instanceID(d.app.ID, t.ID)] {
				t.State, t.Reason = notPassedYet.state, notPassedYet.reason
			}
		}
	}
}
