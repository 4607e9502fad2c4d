package marathon

import (
	"slices"

	"github.com/pacer/pacer/reconcile"
)

// task is a task of an app as Marathon writes it, or an instance of a pod.
type task struct {
	ID          string        `json:"id"`
	Host        string        `json:"host"`
	Ports       []uint16      `json:"ports"`
	IPAddresses []addressJSON `json:"ipAddresses"`
	State       string        `json:"state"`
	StagedAt    moment        `json:"stagedAt"`
	StartedAt   timestamp     `json:"startedAt"`
	Version     timestamp     `json:"version"`
	// A null result decodes as one with no Alive.
	HealthCheckResults []resultJSON `json:"healthCheckResults"`

	pod *instanceJSON
}

type resultJSON struct {
	Alive               answer `json:"alive"`
	ConsecutiveFailures int    `json:"consecutiveFailures"`
	FirstSuccess        moment `json:"firstSuccess"`
	LastSuccess         moment `json:"lastSuccess"`
	LastFailure         moment `json:"lastFailure"`
}

type addressJSON struct {
	IPAddress string `json:"ipAddress"`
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
