package marathon

import (
	"cmp"
	"slices"
	"strings"
	"time"

	json "github.com/go-json-experiment/json/v1"

	"github.com/pacer/pacer/reconcile"
)

// eventTypes are the events that matter. Those of pods are left out because they name no id, and the
// deployment that each starts does.
var eventTypes = []string{
	"event_stream_attached",
	"status_update_event",
	"health_status_changed_event",
	"failed_health_check_event",
	"instance_health_changed_event",
	"instance_changed_event",
	"unknown_instance_terminated_event",
	"api_post_event",
	"group_change_success",
	"app_terminated_event",
	"deployment_info",
	"deployment_step_success",
	"deployment_step_failure",
	"deployment_success",
	"deployment_failed",
}

var eventsQuery = "plan-format=light&event_type=" + strings.Join(eventTypes, "&event_type=")

type eventJSON struct {
	Type          string    `json:"eventType"`
	ID            string    `json:"id"`
	AppID         string    `json:"appId"`
	RunSpecID     string    `json:"runSpecId"`
	TaskID        string    `json:"taskId"`
	TaskStatus    string    `json:"taskStatus"`
	InstanceID    string    `json:"instanceId"`
	Condition     string    `json:"condition"`
	Version       timestamp `json:"version"`
	AppDefinition struct {
		ID string `json:"id"`
	} `json:"appDefinition"`
	CurrentStep *stepJSON `json:"currentStep"`
	Plan        *struct {
		ID      string     `json:"id"`
		Version timestamp  `json:"version"`
		Steps   []stepJSON `json:"steps"`
	} `json:"plan"`
}

type stepJSON struct {
	Actions []actionJSON `json:"actions"`
}

type actionJSON struct {
	App string `json:"app"`
	Pod string `json:"pod"`
}

// maxOpenPlans bounds what is kept of deployments whose end is never heard of.
const maxOpenPlans = 10_000

// dispatcher passes on the events of one stream.
type dispatcher struct {
	watcher reconcile.Watcher
	memory  *memory
	// openPlans holds the ids that each deployment concerns, since old Marathons name none at its end.
	openPlans map[string][]string
	// begun holds the last few plans, whose definitions may not be stored yet. It is nil until a plan
	// or a change of a group has been heard of.
	begun []begunPlan
	// killed holds the instances whose end a status update has told, until their own event repeats it.
	killed map[string]bool
}

type begunPlan struct {
	version time.Time
	ids     []string
}

// maxBegun is ample, since Marathon stores one change before it plans the next.
const maxBegun = 16

func newDispatcher(w reconcile.Watcher, m *memory) *dispatcher {
	return &dispatcher{watcher: w, memory: m, openPlans: map[string][]string{}, killed: map[string]bool{}}
}

// dispatch says what an event concerns. One that cannot be understood may concern anything.
func (d *dispatcher) dispatch(data []byte) {
	w := d.watcher
	var e eventJSON
	err := json.Unmarshal(data, &e)
	id := absolute(cmp.Or(e.AppID, e.RunSpecID, e.AppDefinition.ID))
	switch {
	case e.Type == "event_stream_attached", e.Type != "" && !slices.Contains(eventTypes, e.Type):
		// Marathon before 1.3.7 ignores the filter.
	case err != nil:
		w.Changed("")
	case strings.HasPrefix(e.Type, "deployment_"):
		for _, id := range d.deployed(&e) {
			w.Changed(id)
		}
	case e.Type == "group_change_success":
		d.stored(e.Version.Time)
	case id != "" && (e.Type == "instance_changed_event" || e.Type == "unknown_instance_terminated_event"):
		d.instanceChanged(id, &e)
	case e.Type == "instance_health_changed_event":
		// An app has a health event of its own as well, unless a relaunch hides the change. A pod has only this one.
		if r := d.memory.recall(id); r.kind != appKind || r.recheck {
			w.Changed(id)
		}
	case e.Type == "status_update_event" && id != "" && e.TaskID != "" && lifecycle(e.TaskStatus).state == reconcile.Ended:
		w.Ended(id, e.TaskID)
		if e.TaskStatus == "TASK_KILLED" {
			if len(d.killed) >= maxRecent {
				clear(d.killed) // Marathon before 1.4 never repeats it.
			}
			d.killed[instanceOf(id, e.TaskID)] = true
		}
	default:
		w.Changed(id)
	}
}

// instanceChanged passes on what no status update tells. A kill with wipe=true sends only these
// events. So does the decision to kill an old task, which means that a new one has become ready.
func (d *dispatcher) instanceChanged(app string, e *eventJSON) {
	instance := instanceOf(app, e.InstanceID)
	isRepeat := d.killed[instance]
	delete(d.killed, instance)
	switch {
	case isRepeat:
	case e.Condition == "Killed" || e.Type == "unknown_instance_terminated_event":
		tasks := d.memory.tasksOf(app, instance)
		for _, task := range tasks {
			d.watcher.Ended(app, task)
		}
		if len(tasks) == 0 {
			d.watcher.Changed(app) // A read in flight may be the first to list it.
		}
	case d.memory.recall(app).recheck:
		d.watcher.Changed(app)
	}
}

// instanceOf returns the UUID that the id of an instance shares with those of its tasks. Such ids
// are the app's own, a dot, "marathon-" or "instance-" or nothing, the UUID, and perhaps more dots.
func instanceOf(app, id string) string {
	if n := len(app); len(id) > n && id[n-1] == '.' {
		id = id[n:]
	}
	id, _, _ = strings.Cut(id, ".")
	return strings.TrimPrefix(strings.TrimPrefix(id, "marathon-"), "instance-")
}

// stored asks again for the apps of the plan with this version. Marathon starts a plan before it
// stores the definitions, so the reads that the start caused may have found the old ones.
func (d *dispatcher) stored(version time.Time) {
	if d.begun == nil {
		d.begun = []begunPlan{}
		d.watcher.Changed("") // The plan may have begun before this stream did.
	}
	for _, plan := range d.begun {
		if !plan.version.Equal(version) {
			continue
		}
		for _, id := range plan.ids {
			if known := d.memory.recall(id).definitions; len(known) == 0 || known[0].version.Before(version) {
				d.watcher.Changed(id)
			}
		}
	}
}

// deployed returns the ids that a deployment event concerns. All of a plan's definitions are in
// force from its start, and all its readiness gates go with its end. In between, only a step counts.
func (d *dispatcher) deployed(e *eventJSON) []string {
	var planID string
	var steps []stepJSON
	var version time.Time
	if e.Plan != nil {
		planID, steps, version = e.Plan.ID, e.Plan.Steps, e.Plan.Version.Time
	}
	planID = cmp.Or(e.ID, planID)
	ids, open := d.openPlans[planID]
	switch {
	case e.Type == "deployment_success" || e.Type == "deployment_failed":
		delete(d.openPlans, planID)
		if e.Type == "deployment_failed" {
			d.memory.noteOutcome(planID, cancelled)
		} else {
			d.memory.noteOutcome(planID, succeeded)
		}
		if open {
			return ids
		}
	case e.CurrentStep != nil && (open || steps == nil || e.Type != "deployment_info"):
		steps = []stepJSON{*e.CurrentStep}
	case planID != "" && len(d.openPlans) < maxOpenPlans:
		ids = d.concerned(steps)
		d.openPlans[planID] = ids
		d.begun = append(d.begun[max(len(d.begun)-maxBegun+1, 0):], begunPlan{version, ids})
		return ids
	}
	return d.concerned(steps)
}

// concerned returns the ids that steps act on, or one empty id if they do not say.
func (d *dispatcher) concerned(steps []stepJSON) []string {
	if steps == nil {
		return []string{""}
	}
	var ids []string
	for _, step := range steps {
		if step.Actions == nil {
			return []string{""}
		}
		for _, action := range step.Actions {
			id := absolute(cmp.Or(action.App, action.Pod))
			if action.Pod != "" {
				d.memory.notePod(id)
			}
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
