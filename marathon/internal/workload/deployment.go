package workload

import (
	"slices"
)

// Deployment is an entry of /v2/deployments.
type Deployment struct {
	ID    string `json:"id"`
	Steps []Step `json:"steps"`
	// CurrentStep counts from 1.
	CurrentStep int `json:"currentStep"`
}

type Step struct {
	Actions []Action `json:"actions"`
}

type Action struct {
	Action string `json:"action"`
	App    string `json:"app"`
	Pod    string `json:"pod"`
}

// LastStep returns the number of the last step that acts on an app, or 0 if none does.
func (d *Deployment) LastStep(app string) (last int) {
	for i, step := range d.Steps {
		if slices.ContainsFunc(step.Actions, func(action Action) bool { return AbsoluteID(action.App) == app }) {
			last = i + 1
		}
	}
	return last
}

// Creates reports whether the deployment is an app's first.
func (d *Deployment) Creates(app string) bool {
	return slices.ContainsFunc(d.Steps, func(step Step) bool {
		return slices.ContainsFunc(step.Actions, func(action Action) bool {
			return AbsoluteID(action.App) == app && action.Action == "StartApplication"
		})
	})
}
