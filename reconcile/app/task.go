package app

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/internal/cli"
)

// Task is one instance of a service.
type Task struct {
	ID string
	// Host is the agent, as a name or an address.
	Host string
	// Addr has a port but no valid address if Host could not be resolved, and is zero if the task
	// has no endpoint yet.
	Addr  netip.AddrPort
	State TaskState
	// Leaving is set if the source has decided to kill the task. It then gets requests only while no
	// other task can take them.
	Leaving bool
	// NoticeEnds is set if only a passing notice has said so. A task that still runs then is not leaving after all.
	NoticeEnds time.Time
	Weight     int
	Liveness   LivenessState
	// Reason says why the task is not [Serving], as a phrase such as "its health check is failing".
	Reason string
	// IsOutdated is set, in a deployment group, for a task of an older definition than its app's.
	IsOutdated bool
	// Check is nil if HAProxy is not to check the task.
	Check *Check
	// Settings is nil if the service's own apply, and set for a task of an older definition.
	Settings *TaskSettings
}

// LivenessState says whether the [Liveness] has had its say on a task. Until it has, the task's server keeps its weight.
type LivenessState uint8

const (
	// LivenessKnown is also for a task that needs no second opinion.
	LivenessKnown LivenessState = iota
	// LivenessAwaited is for a task whose first verdict is on its way.
	LivenessAwaited
	// LivenessUnread is for a task whose verdict cannot be read now.
	LivenessUnread
	// LivenessUnproven is for a task that is missing from a registry in which pacer has never seen any. That
	// may be for an outage which ended just before pacer started.
	LivenessUnproven
)

// Equal compares the checks and the settings by value.
func (t Task) Equal(other Task) bool {
	if t.Check != nil && other.Check != nil && *t.Check == *other.Check {
		t.Check = other.Check
	}
	if t.Settings != nil && other.Settings != nil && *t.Settings == *other.Settings {
		t.Settings = other.Settings
	}
	return t == other
}

// precedence settles which of two tasks at one address speaks for it.
var precedence = [...]int{Serving: 9, Presumed: 8, Unknown: 7, Drained: 6, Failing: 5, Pending: 4, Suspect: 3, Missing: 2, Unreachable: 1, Ended: 0}

// Outranks reports whether a task, and not its rival, speaks for the address that both have.
func (t *Task) Outranks(rival *Task) bool {
	return precedence[t.State] > precedence[rival.State] || t.State == rival.State && rival.Leaving && !t.Leaving
}

// IsFit reports whether the task is known or presumed to be healthy and ready.
func (t *Task) IsFit() bool { return t.State == Serving || t.State == Presumed }

// MayServe reports whether a task can have traffic, for all that the source says.
func (t *Task) MayServe() bool {
	return t.IsFit() || t.State == Unknown || t.State == Suspect || t.State == Unreachable
}

// CompareTasks orders tasks by id, and then by address.
func CompareTasks(a, b Task) int {
	if order := cmp.Compare(a.ID, b.ID); order != 0 {
		return order
	}
	return a.Addr.Compare(b.Addr)
}

// CountLive counts the tasks that have not ended.
func CountLive(tasks []Task) (count int) {
	for i := range tasks {
		if tasks[i].State != Ended {
			count++
		}
	}
	return count
}

// PutTask adds a task to a list that is in order of id, or replaces the one that has its id.
func PutTask(tasks []Task, task Task) []Task {
	at, exists := slices.BinarySearchFunc(tasks, task.ID, func(t Task, id string) int { return cmp.Compare(t.ID, id) })
	if exists {
		tasks[at] = task
		return tasks
	}
	return slices.Insert(tasks, at, task)
}

// TaskSettings are the fields of a [Service] that describe the running program, and so stay as they
// were when the task started.
type TaskSettings struct {
	// CheckPath is what the task's check requests. It is empty for a check that only connects.
	CheckPath  string
	CheckHost  string
	Options    ServerOptions
	SlowStart  time.Duration
	TLSToTasks bool
}

// NeedsServerOptions reports whether a task is unsafe behind a server that has no options. It would get
// clear text, or believe whatever address a client wrote.
func (t *TaskSettings) NeedsServerOptions() bool { return t.TLSToTasks || t.Options.SendProxy != 0 }

// Check is how HAProxy checks a server. The task's settings say what the check requests.
type Check struct {
	Interval time.Duration
	// Fall is the number of failures in a row that takes the server out.
	Fall int
	// Rise is the number of passes in a row that brings it back. Zero stands for one, which is what Marathon believes.
	Rise int
	// Port is zero for the server's own.
	Port uint16
	TLS  bool
}

// TaskState says whether a task should get traffic, and how sure the source is.
type TaskState uint8

const (
	// Pending tasks are staging, starting or not ready yet.
	Pending TaskState = iota
	// Serving tasks should get traffic.
	Serving
	// Unknown tasks have no verdict. They keep the traffic they have, and get none otherwise.
	Unknown
	// Presumed tasks have no verdict either, but are old enough to have earned one. They are like
	// Unknown ones, unless HAProxy serves none of their kind and so has no verdict of its own.
	Presumed
	// Failing tasks are known to fail a health check or a probe.
	Failing
	// Suspect tasks fail a check that HAProxy repeats, so HAProxy may know better.
	Suspect
	// Unreachable tasks are on an agent that the source has lost, and may still answer.
	Unreachable
	// Missing tasks are unregistered or in an unknown state, which may be the observer's fault.
	Missing
	// Ended tasks are reported as terminal.
	Ended
	// Drained tasks are alive, but their deployment group has moved on.
	Drained
)

// HoldsAddress reports whether a task in this state is known to have its address to itself.
func (s TaskState) HoldsAddress() bool { return s != Ended && s != Missing && s != Unreachable }

// String returns the state's name in lower case.
func (s TaskState) String() string {
	return [...]string{"pending", "serving", "unknown", "presumed", "failing", "failing", "unreachable", "missing", "ended", "drained"}[s]
}

// The weight of a task that names none, and the highest that HAProxy accepts.
const (
	DefaultWeight = 1
	MaxWeight     = cli.MaxWeight
)
