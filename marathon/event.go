package marathon

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile"
)

// eventTypes are the events that matter. Those of groups and pods are left out because they name no
// id, and the deployment that each starts does. instance_changed_event repeats a status update.
var eventTypes = []string{
	"event_stream_attached",
	"status_update_event",
	"health_status_changed_event",
	"failed_health_check_event",
	"instance_health_changed_event",
	"api_post_event",
	"app_terminated_event",
	"deployment_info",
	"deployment_step_success",
	"deployment_step_failure",
	"deployment_success",
	"deployment_failed",
}

var eventsQuery = "plan-format=light&event_type=" + strings.Join(eventTypes, "&event_type=")

type eventJSON struct {
	Type          string `json:"eventType"`
	ID            string `json:"id"`
	AppID         string `json:"appId"`
	RunSpecID     string `json:"runSpecId"`
	TaskID        string `json:"taskId"`
	TaskStatus    string `json:"taskStatus"`
	AppDefinition struct {
		ID string `json:"id"`
	} `json:"appDefinition"`
	CurrentStep *stepJSON `json:"currentStep"`
	Plan        *struct {
		ID    string     `json:"id"`
		Steps []stepJSON `json:"steps"`
	} `json:"plan"`
}

type stepJSON struct {
	Actions []struct {
		App string `json:"app"`
		Pod string `json:"pod"`
	} `json:"actions"`
}

// maxOpenPlans bounds what is kept of deployments whose end is never heard of.
const maxOpenPlans = 10_000

// dispatcher passes on the events of one stream.
type dispatcher struct {
	watcher reconcile.Watcher
	memory  *memory
	// openPlans holds the ids that each deployment concerns, since old Marathons name none at its end.
	openPlans map[string][]string
}

func newDispatcher(w reconcile.Watcher, m *memory) *dispatcher {
	return &dispatcher{watcher: w, memory: m, openPlans: map[string][]string{}}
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
	case e.Type == "instance_health_changed_event" && d.memory.recall(id).kind == appKind:
		// An app has a health event of its own as well. A pod has only this one.
	case e.Type == "status_update_event" && id != "" && e.TaskID != "" && lifecycle(e.TaskStatus).state == reconcile.Ended:
		w.Ended(id, e.TaskID)
	default:
		w.Changed(id)
	}
}

// deployed returns the ids that a deployment event concerns. All of a plan's definitions are in
// force from its start, and all its readiness gates go with its end. In between, only a step counts.
func (d *dispatcher) deployed(e *eventJSON) []string {
	var planID string
	var steps []stepJSON
	if e.Plan != nil {
		planID, steps = e.Plan.ID, e.Plan.Steps
	}
	planID = cmp.Or(e.ID, planID)
	ids, open := d.openPlans[planID]
	switch {
	case e.Type == "deployment_success" || e.Type == "deployment_failed":
		delete(d.openPlans, planID)
		if open {
			return ids
		}
	case e.CurrentStep != nil && (open || steps == nil || e.Type != "deployment_info"):
		steps = []stepJSON{*e.CurrentStep}
	case planID != "" && len(d.openPlans) < maxOpenPlans:
		d.openPlans[planID] = d.concerned(steps)
		return d.openPlans[planID]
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
