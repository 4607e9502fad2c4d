package marathon

import (
	"slices"
)

// deploymentJSON is an entry of /v2/deployments.
type deploymentJSON struct {
	ID    string     `json:"id"`
	Steps []stepJSON `json:"steps"`
	// CurrentStep counts from 1.
	CurrentStep int `json:"currentStep"`
}

type stepJSON struct {
	Actions []actionJSON `json:"actions"`
}

type actionJSON struct {
	Action string `json:"action"`
	App    string `json:"app"`
	Pod    string `json:"pod"`
}

// lastStep returns the number of the last step that acts on an app, or 0 if none does.
func (d *deploymentJSON) lastStep(app string) (last int) {
	for i, step := range d.Steps {
		if slices.ContainsFunc(step.Actions, func(action actionJSON) bool { return absolute(action.App) == app }) {
			last = i + 1
		}
	}
	return last
}

// creates reports whether the deployment is an app's first.
func (d *deploymentJSON) creates(app string) bool {
	return slices.ContainsFunc(d.Steps, func(step stepJSON) bool {
		return slices.ContainsFunc(step.Actions, func(action actionJSON) bool {
			return absolute(action.App) == app && action.Action == "StartApplication"
		})
	})
}
