package tasks

import (
	"time"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile"
)

// verdict says whether a task should get traffic, and if not, why.
type verdict struct {
	state  reconcile.TaskState
	reason string
}

var notPassedYet = verdict{reconcile.Pending, "its health check has not passed yet"}

// lifecycleReasons explains each state of a task that does not run.
var lifecycleReasons = map[reconcile.TaskState]string{
	reconcile.Pending:     "it has not started yet",
	reconcile.Ended:       "it has ended",
	reconcile.Unreachable: "its agent is unreachable",
	reconcile.Missing:     "its state is not one that pacer knows",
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
		return verdict{reconcile.Failing, "its health check is failing"}
	case h.readiness == notReady:
		return verdict{reconcile.Pending, "it is not ready yet"}
	case h.health == workload.Inherited, h.health == workload.Unchecked, h.health == workload.NeverPassed && age <= grace:
		return notPassedYet
	case h.health == workload.NeverPassed:
		// Past the grace period a failure would be on record, so the check has only just begun.
		return verdict{reconcile.Unknown, "its health check has not passed yet"}
	case h.readiness == awaitingResult:
		return verdict{reconcile.Unknown, "its readiness check has no result yet"}
	case h.health == workload.Healthy:
		return verdict{state: reconcile.Serving}
	case age > withResult && !h.isNew:
		return verdict{reconcile.Presumed, "its health check has no result, though its grace period is over"}
	default:
		return verdict{reconcile.Unknown, "its health check has no result yet"}
	}
}

// doubt keeps a task from gaining traffic, without taking any away.
func doubt(t *reconcile.Task, reason string) {
	if t.State == reconcile.Serving || t.State == reconcile.Presumed {
		t.State, t.Reason = reconcile.Unknown, reason
	}
}
