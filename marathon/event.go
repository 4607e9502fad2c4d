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
	AppID         string `json:"appId"`
	RunSpecID     string `json:"runSpecId"`
	TaskID        string `json:"taskId"`
	TaskStatus    string `json:"taskStatus"`
	AppDefinition struct {
		ID string `json:"id"`
	} `json:"appDefinition"`
	CurrentStep *stepJSON `json:"currentStep"`
	Plan        *struct {
		Steps []stepJSON `json:"steps"`
	} `json:"plan"`
}

type stepJSON struct {
	Actions []struct {
		App string `json:"app"`
		Pod string `json:"pod"`
	} `json:"actions"`
}

// dispatch tells w what an event concerns. One that cannot be understood may concern anything.
func (c *Client) dispatch(data []byte, w reconcile.Watcher) {
	var e eventJSON
	err := json.Unmarshal(data, &e)
	id := absolute(cmp.Or(e.AppID, e.RunSpecID, e.AppDefinition.ID))
	switch {
	case e.Type == "event_stream_attached", e.Type != "" && !slices.Contains(eventTypes, e.Type):
		// Marathon before 1.3.7 ignores the filter.
	case err != nil:
		w.Changed("")
	case strings.HasPrefix(e.Type, "deployment_"):
		for _, id := range c.deployed(&e) {
			w.Changed(id)
		}
	case e.Type == "instance_health_changed_event" && c.translator.memory.recall(id).kind == appKind:
		// An app has a health event of its own as well. A pod has only this one.
	case e.Type == "status_update_event" && id != "" && e.TaskID != "" && lifecycle(e.TaskStatus).state == reconcile.Ended:
		w.Ended(id, e.TaskID)
	default:
		w.Changed(id)
	}
}

// deployed returns the ids that a deployment event concerns, or one empty id if it does not say.
func (c *Client) deployed(e *eventJSON) []string {
	var steps []stepJSON
	switch {
	case e.Plan != nil && (e.CurrentStep == nil || e.Type == "deployment_info" && e.atFirstStep()):
		// All of a plan's definitions are in force from its first step, and all its gates go with its end.
		steps = e.Plan.Steps
	case e.CurrentStep != nil:
		steps = []stepJSON{*e.CurrentStep}
	}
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
				c.translator.memory.notePod(id)
			}
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (e *eventJSON) atFirstStep() bool {
	return len(e.Plan.Steps) > 0 && slices.Equal(e.Plan.Steps[0].Actions, e.CurrentStep.Actions)
}
