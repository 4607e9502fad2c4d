package workload

import (
	"github.com/pacer/pacer/reconcile/app"
)

// Task is a task of an app as Marathon writes it, or an instance of a pod.
type Task struct {
	ID          string        `json:"id"`
	Host        string        `json:"host"`
	Ports       []uint16      `json:"ports"`
	IPAddresses []addressJSON `json:"ipAddresses"`
	State       string        `json:"state"`
	StagedAt    Moment        `json:"stagedAt"`
	StartedAt   timestamp     `json:"startedAt"`
	Version     timestamp     `json:"version"`
	// A null result decodes as one with no Alive.
	HealthCheckResults []HealthResult `json:"healthCheckResults"`

	pod *instanceJSON
}

// HealthResult is what one check has found of a task.
type HealthResult struct {
	Alive               answer `json:"alive"`
	ConsecutiveFailures int    `json:"consecutiveFailures"`
	FirstSuccess        Moment `json:"firstSuccess"`
	LastSuccess         Moment `json:"lastSuccess"`
	LastFailure         Moment `json:"lastFailure"`
}

type addressJSON struct {
	IPAddress string `json:"ipAddress"`
}

// Killing is the state of a task that has had its signal, if Marathon has the feature task_killing.
const Killing = "TASK_KILLING"

// StateOf translates a Mesos task state. A task that is being killed still runs.
func StateOf(state string) app.TaskState {
	switch state {
	case "TASK_RUNNING", Killing:
		return app.Serving
	case "TASK_STAGING", "TASK_STARTING":
		return app.Pending
	case "TASK_FINISHED", "TASK_FAILED", "TASK_KILLED", "TASK_ERROR", "TASK_DROPPED", "TASK_GONE", "TASK_GONE_BY_OPERATOR", "TASK_UNKNOWN":
		return app.Ended
	case "TASK_UNREACHABLE", "TASK_LOST":
		return app.Unreachable
	default:
		return app.Missing
	}
}

// Lifecycle returns the task's state, without regard to its health or readiness.
func (t *Task) Lifecycle() app.TaskState {
	switch {
	case t.State == Killing && t.StartedAt.IsZero():
		return app.Ended
	case t.State != "":
		return StateOf(t.State)
	case t.StartedAt.IsZero():
		return app.Pending
	default:
		return app.Serving
	}
}

// Runs reports whether the task has started, and its agent is reachable.
func (t *Task) Runs() bool { return t.Lifecycle() == app.Serving }

// MayAnswer reports whether a task has started, and is not known to have ended.
func (t *Task) MayAnswer() bool { return t.Runs() || t.Lifecycle() == app.Unreachable }

// IDAt returns the id by which events name whatever listens on a port: the task, or a container of a pod.
// Unlike the id of a pod's instance, that changes with each relaunch.
func (t *Task) IDAt(p Port) string {
	if t.pod != nil {
		for _, container := range t.pod.Containers {
			if container.Name == p.container && container.ContainerID != "" {
				return container.ContainerID
			}
		}
	}
	return t.ID
}

// Health is what a task's checks say together. The values from Healthy on are worth remembering.
type Health uint8

// What the checks can say. Unreported has no result, as in a new task or after a failover.
const (
	Unreported Health = iota
	// Unchecked has no result either, but is known not to have lost one.
	Unchecked
	NeverPassed
	// Inherited is the result of the task that this one replaced, since both have one instance id.
	Inherited
	Healthy
	Failing
)

// Health needs the number of the task's checks, and whether that is sure. A resident task has further
// results, of its earlier versions, which say nothing once each check has passed.
func (t *Task) Health(checks int, isSure bool) Health {
	if t.pod != nil {
		return t.pod.health()
	}
	passed, waiting, short := 0, false, Unreported
	for _, result := range t.HealthCheckResults {
		switch last := max(result.LastSuccess, result.LastFailure); {
		case result.Alive == noAnswer:
		case last != 0 && last < t.StagedAt && t.StagedAt != Sometime:
			short = Inherited
		case result.Alive == Yes:
			passed++
		case result.LastFailure != 0 || result.ConsecutiveFailures > 0:
			return Failing
		default:
			waiting = true
		}
	}
	if passed >= checks && (isSure || !waiting) {
		return Healthy
	}
	if waiting {
		return max(short, NeverPassed)
	}
	return short
}
