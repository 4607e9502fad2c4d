package workload

import (
	"slices"
	"time"

	json "github.com/go-json-experiment/json/v1"
)

// Event has the fields of all the events that matter. Each type sets a few.
type Event struct {
	Type        string        `json:"eventType"`
	ID          string        `json:"id"`
	AppID       string        `json:"appId"`
	RunSpecID   string        `json:"runSpecId"`
	TaskID      string        `json:"taskId"`
	TaskStatus  string        `json:"taskStatus"`
	InstanceID  string        `json:"instanceId"`
	Condition   string        `json:"condition"`
	Host        string        `json:"host"`
	Ports       []uint16      `json:"ports"`
	IPAddresses []addressJSON `json:"ipAddresses"`
	Alive       answer        `json:"alive"`
	Version     timestamp     `json:"version"`

	AppDefinition struct {
		ID      string    `json:"id"`
		Version timestamp `json:"version"`
	} `json:"appDefinition"`
	CurrentStep *Step `json:"currentStep"`
	Plan        struct {
		ID      string    `json:"id"`
		Version timestamp `json:"version"`
		Steps   []Step    `json:"steps"`
	} `json:"plan"`
}

// DecodeEvent returns what it could read of an event, even with an error.
func DecodeEvent(data []byte) (*Event, error) {
	e := new(Event)
	return e, json.Unmarshal(data, e)
}

// RunningTask returns the task of a status update, as one that has just started.
func (e *Event) RunningTask() Task {
	now := time.Now()
	return Task{
		ID: e.TaskID, State: e.TaskStatus, Host: e.Host, Ports: e.Ports, IPAddresses: e.IPAddresses, Version: e.Version,
		StagedAt: Moment(now.UnixMilli()), StartedAt: timestamp{Time: now},
	}
}

// Deployment is an entry of /v2/deployments.
type Deployment struct {
	ID    string `json:"id"`
	Steps []Step `json:"steps"`
	// CurrentStep counts from 1.
	CurrentStep int `json:"currentStep"`
}

// Step is a part of a deployment, whose actions run together.
type Step struct {
	Actions []actionJSON `json:"actions"`
}

type actionJSON struct {
	Action string `json:"action"`
	App    string `json:"app"`
	Pod    string `json:"pod"`
}

// LastStep returns the number of the last step that acts on an app, or 0 if none does.
func (d *Deployment) LastStep(app string) (last int) {
	for i, step := range d.Steps {
		if slices.ContainsFunc(step.Actions, func(action actionJSON) bool { return AbsoluteID(action.App) == app }) {
			last = i + 1
		}
	}
	return last
}

// Creates reports whether the deployment is an app's first.
func (d *Deployment) Creates(app string) bool {
	isStart := func(action actionJSON) bool {
		return AbsoluteID(action.App) == app && action.Action == "StartApplication"
	}
	return slices.ContainsFunc(d.Steps, func(step Step) bool { return slices.ContainsFunc(step.Actions, isStart) })
}
