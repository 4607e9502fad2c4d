package marathon

import (
	"time"

	"github.com/pacer/pacer/reconcile"
)

// verdict says whether a task should get traffic, and if not, why.
type verdict struct {
	state  reconcile.TaskState
	reason string
}

var serving = verdict{state: reconcile.Serving}

// lifecycle judges a Mesos task state alone.
func lifecycle(state string) verdict {
	switch state {
	case "TASK_RUNNING":
		return serving
	case "TASK_STAGING", "TASK_STARTING":
		return verdict{reconcile.Pending, "it has not started yet"}
	case "TASK_KILLING":
		return verdict{reconcile.Ended, "it is being killed"}
	case "TASK_FINISHED", "TASK_FAILED", "TASK_KILLED", "TASK_ERROR", "TASK_DROPPED", "TASK_GONE", "TASK_GONE_BY_OPERATOR", "TASK_UNKNOWN":
		return verdict{reconcile.Ended, "it has ended"}
	case "TASK_UNREACHABLE", "TASK_LOST":
		return verdict{reconcile.Missing, "its agent is unreachable"}
	default:
		return verdict{reconcile.Missing, "its state is not one that pacer knows"}
	}
}

func (t *task) lifecycle() verdict {
	switch {
	case t.State != "":
		return lifecycle(t.State)
	case t.StartedAt.IsZero():
		return lifecycle("TASK_STAGING")
	default:
		return serving
	}
}

// health is what a task's checks say together. The values from healthy on are worth remembering.
type health uint8

const (
	unreported health = iota
	neverPassed
	healthy
	failing
)

func (t *task) health(checks int) health {
	if t.pod != nil {
		return t.pod.health()
	}
	passed, waiting := 0, false
	for _, result := range t.HealthCheckResults {
		switch {
		case result.Alive == nil:
		case *result.Alive:
			passed++
		case bool(result.LastFailure) || result.ConsecutiveFailures > 0:
			return failing
		default:
			waiting = true
		}
	}
	switch {
	case waiting:
		return neverPassed
	case passed >= checks:
		return healthy
	default:
		return unreported
	}
}

type readiness uint8

const (
	neverSeen readiness = iota
	awaitingResult
	notReady
	ready
)

func (w *workload) readinessOf(t *task, before readiness) readiness {
	isReady, reported := w.readiness[t.ID]
	switch {
	case w.readiness == nil, before == ready, isReady:
		return ready
	case reported:
		return notReady
	case before != neverSeen:
		return before
	case t.Version.Before(w.definition.version):
		return ready // A deployment checks only the tasks that it starts.
	default:
		return awaitingResult
	}
}

// history is what is remembered of a running task, since a new leader has no results to give.
type history struct {
	health    health
	readiness readiness
}

// observe adds what the workload says of a running task, which was started from d, to its history.
func (w *workload) observe(t *task, d *definition, before history) history {
	now := history{t.health(len(d.checks)), w.readinessOf(t, before.readiness)}
	if now.health < healthy && before.health >= healthy {
		now.health = before.health
	}
	return now
}

func (h history) verdict(age, grace time.Duration) verdict {
	switch {
	case h.health == failing:
		return verdict{reconcile.Failing, "its health check is failing"}
	case h.readiness == notReady:
		return verdict{reconcile.Pending, "it is not ready yet"}
	case h.health == neverPassed && age <= grace:
		return verdict{reconcile.Pending, "its health check has not passed yet"}
	case h.health == neverPassed:
		// Past the grace period a failure would be on record, so the check has only just begun.
		return verdict{reconcile.Unknown, "its health check has not passed yet"}
	case h.readiness == awaitingResult:
		return verdict{reconcile.Unknown, "its readiness check has no result yet"}
	case h.health == healthy:
		return serving
	case age > grace:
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
