package marathon

import (
	"cmp"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile"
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

func (d *dispatcher) remember(key appInstance, state instanceState) {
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
func (d *dispatcher) noteLaunch(key appInstance, agent string) {
	state := d.instances[key]
	if agent == "" || len(d.memory.recall(key.app).services) == 0 {
		return
	}
	state.launched = cmp.Or(state.launched, time.Now())
	d.translator.hosts.prefetch(agent, state.launched)
	d.remember(key, state)
}

func (d *dispatcher) statusUpdated(id string, e *eventJSON) {
	key, now := appInstance{id, instanceOf(id, e.TaskID)}, lifecycle(e.TaskStatus)
	d.hasHeardInstance = true
	if now == reconcile.Ended {
		d.remember(key, instanceState{hasEnded: e.TaskStatus == "TASK_KILLED"})
		d.memory.noteEnd(key, e.TaskID)
		d.tell(reconcile.News{App: reconcile.App{ID: id}, Ended: []string{e.TaskID}})
		return
	}
	state, r := d.instances[key], d.memory.recallInstance(key)
	state.updated, state.hasEnded = time.Now(), false
	state.isRepeat = now == reconcile.Serving && (state.condition == "Running" || r.isRunning(e.TaskID) || !r.exists())
	d.remember(key, state)
	switch {
	case e.TaskStatus == killing:
		d.leave(key, e.TaskID)
	case now == reconcile.Pending && !r.hangsOnReads():
		d.noteLaunch(key, e.Host)
		d.confirm(id)
	case now == reconcile.Serving:
		d.started(key, r, e)
	default:
		d.read(id)
	}
}

// runningTask returns the task of a status update, as one that has just started.
func (e *eventJSON) runningTask() task {
	now := time.Now()
	return task{
		ID: e.TaskID, State: e.TaskStatus, Host: e.Host, Ports: e.Ports, IPAddresses: e.IPAddresses, Version: e.Version,
		StagedAt: moment(now.UnixMilli()), StartedAt: timestamp{Time: now},
	}
}

// started applies the news that a task runs.
func (d *dispatcher) started(key appInstance, r instanceRecord, e *eventJSON) {
	t, known := e.runningTask(), r.task
	if !isRelaunch(key.app, t.ID) && d.memory.noteEarly(key.app, t) {
		d.noteLaunch(key, e.Host)
		d.confirm(key.app)
		return
	}
	if !r.canRetell() {
		d.read(key.app)
		return
	}
	isNew := known == nil || known.ID != e.TaskID || !known.mayAnswer()
	if !isNew {
		t.StagedAt, t.StartedAt, t.HealthCheckResults = known.StagedAt, known.StartedAt, known.HealthCheckResults
	}
	if isNew && r.mostChecks() > 0 && isRelaunch(key.app, e.TaskID) {
		d.read(key.app) // It may have inherited a result, and then no event tells of its first success.
		return
	}
	if isNew {
		d.noteLaunch(key, e.Host)
	}
	d.retell(key, r.record, &t, isNew)
}

// checked applies the result of a health check. A success tells all only of a task that has one check.
func (d *dispatcher) checked(id string, e *eventJSON) {
	key := appInstance{id, instanceOf(id, cmp.Or(e.InstanceID, e.TaskID))}
	r := d.memory.recallInstance(key)
	if r.hasNoService() {
		d.confirm(id)
		return
	}
	known, result := r.task, resultJSON{Alive: e.Alive}
	if e.Type == "failed_health_check_event" || e.Alive == no {
		result = resultJSON{Alive: no, ConsecutiveFailures: 1}
	}
	switch {
	case !r.canRetell(), known == nil, !known.runs(), !e.Version.IsZero() && !e.Version.Equal(known.Version.Time):
		d.read(id)
	case result.Alive == no, result.Alive == yes && r.mostChecks() <= 1:
		t := *known
		t.HealthCheckResults = []resultJSON{result}
		d.retell(key, r.record, &t, false)
	default:
		d.read(id)
	}
}

func (d *dispatcher) retell(key appInstance, r record, t *task, isNew bool) {
	part, ok := d.translator.retell(key, r, t, isNew, cmp.Or(d.instances[key].launched, time.Now()))
	if ok {
		d.tell(reconcile.News{App: part})
	} else {
		d.read(key.app)
	}
}

// healthChanged reads a pod, which has no other health event. An app has one of its own as well, unless
// a relaunch hides the change.
func (d *dispatcher) healthChanged(id string, e *eventJSON) {
	key := appInstance{id, instanceOf(id, e.InstanceID)}
	// A status update that carried this result has no other event to follow it.
	state := d.instances[key]
	state.updated, state.isRepeat = time.Time{}, false
	d.remember(key, state)
	if r := d.memory.recall(id); r.kind != appKind || r.recheck {
		d.read(id)
	}
}

// instanceChanged passes on what no status update tells. From Marathon 1.8, a condition that is repeated
// without one is the notice of a kill. A kill with wipe=true sends only these events.
func (d *dispatcher) instanceChanged(id string, e *eventJSON) {
	key := appInstance{id, instanceOf(id, e.InstanceID)}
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
	case d.memory.recall(id).recheck:
		d.read(id)
	}
}

// noteCondition keeps what later events need. A notice ends with the instance's task.
func (d *dispatcher) noteCondition(key appInstance, e *eventJSON) {
	switch e.Condition {
	case "Staging", "Starting", "Running", "Unreachable", "UnreachableInactive", "Killing":
		d.remember(key, instanceState{launched: d.instances[key].launched, condition: e.Condition})
	case "Provisioned", "Created":
		d.memory.dropNotice(key.app, key.instance)
		d.remember(key, instanceState{condition: e.Condition})
		d.noteLaunch(key, e.Host)
	default:
		d.memory.dropNotice(key.app, key.instance)
		delete(d.instances, key)
	}
}

// isNotice reports whether an instance's event repeats its condition, as opposed to following a change.
func (d *dispatcher) isNotice(key appInstance, condition string) bool {
	switch state := d.instances[key]; {
	case !d.info.GivesNotice(), !slices.Contains([]string{"Staging", "Starting", "Running", "Unreachable"}, condition):
		return false
	case state.condition != "" && state.condition != condition:
		return false
	case !state.updated.IsZero():
		return state.isRepeat && time.Since(state.updated) > pairTime
	default:
		// The stream may have begun between a status update and its event.
		return d.hasHeardInstance || d.memory.recall(key.app).exists()
	}
}

// leave passes on that an instance is to be killed. killing is as in a [notice].
func (d *dispatcher) leave(key appInstance, killing string) {
	part := d.memory.giveNotice(key, killing)
	switch r := d.memory.recall(key.app); {
	case r.recheck:
		// Marathon kills an old task when a new one has become ready, which only a read shows.
		d.watcher.Told(reconcile.News{App: part})
	case len(part.Services) == 0 && len(r.services) > 0:
		d.read(key.app)
	default:
		d.tell(reconcile.News{App: part})
	}
}

// wiped passes on the end of an instance that no status update has told of.
func (d *dispatcher) wiped(key appInstance) {
	if tasks := d.memory.tasksOf(key.app, key.instance); len(tasks) > 0 {
		d.tell(reconcile.News{App: reconcile.App{ID: key.app}, Ended: tasks})
	} else {
		d.read(key.app) // A read in flight may be the first to list it.
	}
}
