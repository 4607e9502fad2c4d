package marathon

import (
	"cmp"
	"slices"
	"time"

	"github.com/pacer/pacer/marathon/internal/tasks"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// instanceState is what the events of an instance have told so far.
type instanceState struct {
	// launched is when it was first heard of on its agent, whose name was then looked up.
	launched time.Time
	// updated is when a status update came that the instance's own event has yet to follow.
	// isRepeat is set if the task may have been in that state already, so that none need follow.
	updated  time.Time
	isRepeat bool
	// condition is that of its own last event.
	condition string
	// hasEnded is set once a status update has told of its task's end.
	hasEnded bool
}

const (
	// maxInstances bounds what is kept of instances whose last event never comes, as before Marathon 1.4.
	maxInstances = 100_000
	// pairTime is ample for two events that Marathon sends together.
	pairTime = 250 * time.Millisecond
)

func (d *dispatcher) remember(key tasks.Instance, state instanceState) {
	if len(d.instances) >= maxInstances {
		clear(d.instances)
	}
	if state == (instanceState{}) {
		delete(d.instances, key)
	} else {
		d.instances[key] = state
	}
}

// noteLaunch looks up the agent of a task that is starting, so that its address is there when the task is fit.
func (d *dispatcher) noteLaunch(key tasks.Instance, agent string) {
	state := d.instances[key]
	if agent == "" || len(d.memory.Recall(key.App).Services) == 0 {
		return
	}
	state.launched = cmp.Or(state.launched, time.Now())
	d.translator.Hosts.Prefetch(agent, state.launched)
	d.remember(key, state)
}

func (d *dispatcher) statusUpdated(id string, e *workload.Event) {
	key, now := tasks.InstanceOf(id, e.TaskID), workload.StateOf(e.TaskStatus)
	d.hasHeardInstance = true
	if now == app.Ended {
		d.remember(key, instanceState{hasEnded: e.TaskStatus == "TASK_KILLED"})
		d.memory.NoteEnd(key, e.TaskID)
		d.tell(app.News{App: app.App{ID: id}, Ended: []string{e.TaskID}})
		return
	}
	state, r := d.instances[key], d.memory.RecallInstance(key)
	state.updated, state.hasEnded = time.Now(), false
	state.isRepeat = now == app.Serving && (state.condition == "Running" || r.IsRunning(e.TaskID) || !r.Exists())
	d.remember(key, state)
	switch {
	case e.TaskStatus == workload.Killing:
		d.leave(key, e.TaskID)
	case now == app.Pending && !r.NeedsReads():
		d.noteLaunch(key, e.Host)
		d.confirm(id)
	case now == app.Serving:
		d.started(key, r, e)
	default:
		d.read(id)
	}
}

// started applies the news that a task runs.
func (d *dispatcher) started(key tasks.Instance, r tasks.InstanceRecord, e *workload.Event) {
	t, known := e.RunningTask(), r.Task
	if !tasks.IsRelaunch(key.App, t.ID) && d.memory.NoteEarly(key.App, t) {
		d.noteLaunch(key, e.Host)
		d.confirm(key.App)
		return
	}
	if !r.CanApplyEvents() {
		d.read(key.App)
		return
	}
	isNew := known == nil || known.ID != e.TaskID || !known.MayAnswer()
	switch {
	case !isNew:
		t.StagedAt, t.StartedAt, t.HealthCheckResults = known.StagedAt, known.StartedAt, known.HealthCheckResults
	case r.MostChecks() > 0 && tasks.IsRelaunch(key.App, e.TaskID):
		d.read(key.App) // It may have inherited a result, and then no event tells of its first success.
		return
	default:
		d.noteLaunch(key, e.Host)
	}
	d.apply(key, r.Record, &t, isNew)
}

// checked applies the result of a health check. A success tells all only of a task that has one check.
func (d *dispatcher) checked(id string, e *workload.Event) {
	key := tasks.InstanceOf(id, cmp.Or(e.InstanceID, e.TaskID))
	r := d.memory.RecallInstance(key)
	if r.HasNoService() {
		d.confirm(id)
		return
	}
	known, result := r.Task, workload.HealthResult{Alive: e.Alive}
	if e.Type == "failed_health_check_event" || e.Alive == workload.No {
		result = workload.HealthResult{Alive: workload.No, ConsecutiveFailures: 1}
	}
	isOfKnownTask := known != nil && known.Runs() && (e.Version.IsZero() || e.Version.Equal(known.Version.Time))
	tellsAll := result.Alive == workload.No || result.Alive == workload.Yes && r.MostChecks() <= 1
	if !r.CanApplyEvents() || !isOfKnownTask || !tellsAll {
		d.read(id)
		return
	}
	t := *known
	t.HealthCheckResults = []workload.HealthResult{result}
	d.apply(key, r.Record, &t, false)
}

func (d *dispatcher) apply(key tasks.Instance, r tasks.Record, t *workload.Task, isNew bool) {
	part, ok := d.translator.ApplyEvent(key, r, t, isNew, cmp.Or(d.instances[key].launched, time.Now()))
	if ok {
		d.tell(app.News{App: part})
	} else {
		d.read(key.App)
	}
}

// healthChanged reads a pod, which has no other health event. An app has one of its own as well, unless
// a relaunch hides the change.
func (d *dispatcher) healthChanged(id string, e *workload.Event) {
	key := tasks.InstanceOf(id, e.InstanceID)
	// A status update that carried this result has no other event to follow it.
	state := d.instances[key]
	state.updated, state.isRepeat = time.Time{}, false
	d.remember(key, state)
	if r := d.memory.Recall(id); r.Kind != workload.AppKind || r.Recheck {
		d.read(id)
	}
}

// instanceChanged passes on what no status update tells. From Marathon 1.8, a condition that is repeated
// without one is the notice of a kill. A kill with wipe=true sends only these events.
func (d *dispatcher) instanceChanged(id string, e *workload.Event) {
	key := tasks.InstanceOf(id, e.InstanceID)
	state, isNotice := d.instances[key], d.isNotice(key, e.Condition)
	d.hasHeardInstance = true
	d.noteCondition(key, e)
	switch {
	case state.hasEnded && e.Condition == "Killed":
		// The status update has told of it.
	case e.Condition == "Killed" || e.Type == "unknown_instance_terminated_event":
		d.wiped(key)
	case isNotice:
		d.leave(key, "")
	case d.memory.Recall(id).Recheck:
		d.read(id)
	}
}

// noteCondition keeps what later events need. A notice ends with the instance's task.
func (d *dispatcher) noteCondition(key tasks.Instance, e *workload.Event) {
	switch e.Condition {
	case "Staging", "Starting", "Running", "Unreachable", "UnreachableInactive", "Killing":
		d.remember(key, instanceState{launched: d.instances[key].launched, condition: e.Condition})
	case "Provisioned", "Created":
		d.memory.DropNotice(key)
		d.remember(key, instanceState{condition: e.Condition})
		d.noteLaunch(key, e.Host)
	default:
		d.memory.DropNotice(key)
		delete(d.instances, key)
	}
}

// isNotice reports whether an instance's event repeats its condition, as opposed to following a change.
func (d *dispatcher) isNotice(key tasks.Instance, condition string) bool {
	switch state := d.instances[key]; {
	case !d.info.GivesNotice(), !slices.Contains([]string{"Staging", "Starting", "Running", "Unreachable"}, condition):
		return false
	case state.condition != "" && state.condition != condition:
		return false
	case !state.updated.IsZero():
		return state.isRepeat && time.Since(state.updated) > pairTime
	default:
		// The stream may have begun between a status update and its event.
		return d.hasHeardInstance || d.memory.Recall(key.App).Exists()
	}
}

// leave passes on that an instance is to be killed. killing is as for [tasks.Memory.GiveNotice].
func (d *dispatcher) leave(key tasks.Instance, killing string) {
	part := d.memory.GiveNotice(key, killing)
	switch r := d.memory.Recall(key.App); {
	case r.Recheck:
		// Marathon kills an old task when a new one has become ready, which only a read shows.
		d.watcher.Told(app.News{App: part})
	case len(part.Services) == 0 && len(r.Services) > 0:
		d.read(key.App)
	default:
		d.tell(app.News{App: part})
	}
}

// wiped passes on the end of an instance that no status update has told of.
func (d *dispatcher) wiped(key tasks.Instance) {
	if ended := d.memory.TasksOf(key); len(ended) > 0 {
		d.tell(app.News{App: app.App{ID: key.App}, Ended: ended})
	} else {
		d.read(key.App) // A read in flight may be the first to list it.
	}
}
