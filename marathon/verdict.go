package marathon

import (
	"slices"
	"time"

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

// killing is the state of a task that has had its signal, if Marathon has the feature task_killing.
const killing = "TASK_KILLING"

// lifecycle translates a Mesos task state. A task that is being killed still runs.
func lifecycle(state string) reconcile.TaskState {
	switch state {
	case "TASK_RUNNING", killing:
		return reconcile.Serving
	case "TASK_STAGING", "TASK_STARTING":
		return reconcile.Pending
	case "TASK_FINISHED", "TASK_FAILED", "TASK_KILLED", "TASK_ERROR", "TASK_DROPPED", "TASK_GONE", "TASK_GONE_BY_OPERATOR", "TASK_UNKNOWN":
		return reconcile.Ended
	case "TASK_UNREACHABLE", "TASK_LOST":
		return reconcile.Unreachable
	default:
		return reconcile.Missing
	}
}

// lifecycle returns the task's state, without regard to its health or readiness.
func (t *task) lifecycle() reconcile.TaskState {
	switch {
	case t.State == killing && t.StartedAt.IsZero():
		return reconcile.Ended
	case t.State != "":
		return lifecycle(t.State)
	case t.StartedAt.IsZero():
		return reconcile.Pending
	default:
		return reconcile.Serving
	}
}

// runs reports whether the task has started, and its agent is reachable.
func (t *task) runs() bool { return t.lifecycle() == reconcile.Serving }

// mayAnswer reports whether a task has started, and is not known to have ended.
func (t *task) mayAnswer() bool { return t.runs() || t.lifecycle() == reconcile.Unreachable }

// idAt returns the id by which events name whatever listens on a port: the task, or a container of a pod.
// Unlike the id of a pod's instance, that changes with each relaunch.
func (t *task) idAt(p port) string {
	if t.pod != nil {
		for _, container := range t.pod.Containers {
			if container.Name == p.container && container.ContainerID != "" {
				return container.ContainerID
			}
		}
	}
	return t.ID
}

// health is what a task's checks say together. The values from healthy on are worth remembering.
type health uint8

const (
	unreported health = iota
	// unchecked has no result either, but is known not to have lost one.
	unchecked
	neverPassed
	// inherited is the result of the task that this one replaced, since both have one instance id.
	inherited
	healthy
	failing
)

func (t *task) hasBadResult() bool {
	return slices.ContainsFunc(t.HealthCheckResults, func(result resultJSON) bool { return result.Alive == badAnswer })
}

// health needs the number of the task's checks, and whether that is sure. A resident task has further
// results, of its earlier versions, which say nothing once each check has passed.
func (t *task) health(checks int, isSure bool) health {
	if t.pod != nil {
		return t.pod.health()
	}
	passed, waiting, short := 0, false, unreported
	for _, result := range t.HealthCheckResults {
		switch last := max(result.LastSuccess, result.LastFailure); {
		case result.Alive == noAnswer:
		case last != 0 && last < t.StagedAt && t.StagedAt != sometime:
			short = inherited
		case result.Alive == yes:
			passed++
		case result.LastFailure != 0 || result.ConsecutiveFailures > 0:
			return failing
		default:
			waiting = true
		}
	}
	if passed >= checks && (isSure || !waiting) {
		return healthy
	}
	if waiting {
		return max(short, neverPassed)
	}
	return short
}

// history is what is remembered of a task, since a new leader has no results to give.
type history struct {
	health    health
	readiness readiness
	// isNew is set if the task is known never to have passed its checks before pacer first saw it.
	isNew bool
}

// observe adds what Marathon says of a running task's health to its history.
func (h *history) observe(now health) {
	if now >= healthy || h.health < healthy && (h.health != unchecked || now != unreported) {
		h.health = now
	}
	h.isNew = h.isNew || now == neverPassed || now == inherited
}

// isSilent reports whether the verdict may change with no event to announce it.
func (h history) isSilent() bool { return h.readiness < assumedReady || h.health == inherited }

func (h history) verdict(age time.Duration, d *taskDefinition) verdict {
	grace, withResult := d.grace()
	switch {
	case h.health == failing:
		return verdict{reconcile.Failing, "its health check is failing"}
	case h.readiness == notReady:
		return verdict{reconcile.Pending, "it is not ready yet"}
	case h.health == inherited, h.health == unchecked, h.health == neverPassed && age <= grace:
		return notPassedYet
	case h.health == neverPassed:
		// Past the grace period a failure would be on record, so the check has only just begun.
		return verdict{reconcile.Unknown, "its health check has not passed yet"}
	case h.readiness == awaitingResult:
		return verdict{reconcile.Unknown, "its readiness check has no result yet"}
	case h.health == healthy:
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
