package marathon

import (
	"cmp"
	"slices"
	"time"

	"github.com/pacer/pacer/marathon/internal/tasks"
	"github.com/pacer/pacer/marathon/internal/workload"
)

// Marathon starts a deployment before it stores the definitions. So each app of a plan is read once
// they are stored, and once more after the end.

// plan is a deployment that a stream has told of.
type plan struct {
	version time.Time
	ids     []string
	// isStored may rest on a later version's being stored. hasStoredEvent is set once its own event has come.
	isStored, hasStoredEvent bool
	// posted is the app, if any, that has been read for its api_post_event.
	posted string
}

const (
	// maxOpenPlans bounds what is kept of deployments whose end is never heard of.
	maxOpenPlans = 10_000
	// maxBegun is ample, since Marathon stores one change before it plans the next.
	maxBegun = 16
)

// deployed passes on a deployment's event. All of a plan's definitions are in force from its start, and
// all its readiness gates go with its end. In between, only a step counts.
func (d *dispatcher) deployed(e *workload.Event) {
	planID, steps := cmp.Or(e.ID, e.Plan.ID), e.Plan.Steps
	known := d.open[planID]
	switch {
	case e.Type == "deployment_success":
		d.ended(planID, steps, tasks.Succeeded)
	case e.Type == "deployment_failed":
		d.ended(planID, steps, tasks.Cancelled)
	case known == nil && steps != nil && e.Type == "deployment_info":
		d.began(planID, &plan{version: e.Plan.Version.Time, ids: d.concerned(steps)})
	case e.CurrentStep != nil:
		for _, id := range d.concerned([]workload.Step{*e.CurrentStep}) {
			d.readIfGated(id, known != nil, d.patienceInDeployment())
		}
	default:
		d.watcher.Changed("")
	}
}

func (d *dispatcher) began(planID string, p *plan) {
	isFollowed := planID != "" && len(d.open) < maxOpenPlans
	p.isStored = !isFollowed || !p.version.After(d.lastStored)
	if isFollowed {
		d.open[planID] = p
		d.begun = append(d.begun[max(len(d.begun)-maxBegun+1, 0):], p)
	}
	for _, id := range p.ids {
		if isFollowed {
			d.byApp[id] = p
			d.memory.Await(id, p.version)
		}
		// A plan that a new leader resumes has been stored long ago.
		if p.isStored || id == "" || !d.memory.Recall(id).Version.Before(p.version) {
			d.watcher.Changed(id)
		} else {
			d.readWithin(id, tasks.StorePatience)
		}
	}
}

func (d *dispatcher) ended(planID string, steps []workload.Step, how tasks.Outcome) {
	d.memory.NoteOutcome(planID, how)
	p, isKnown := d.open[planID]
	if !isKnown {
		p = &plan{ids: d.concerned(steps)}
	}
	delete(d.open, planID)
	for _, id := range p.ids {
		if d.byApp[id] == p {
			delete(d.byApp, id)
		}
		d.readIfGated(id, isKnown, endPatience)
	}
}

// readIfGated reads an app at once if a deployment's progress may have made its tasks ready, or if the
// deployment began unheard. Otherwise the read can wait.
func (d *dispatcher) readIfGated(id string, isKnown bool, patience time.Duration) {
	if id == "" || !isKnown || d.memory.Recall(id).NeedsReads() {
		d.read(id)
	} else {
		d.readWithin(id, patience)
	}
}

// stored reads the apps of the plan with this version.
func (d *dispatcher) stored(version time.Time) {
	if d.begun == nil {
		d.begun = []*plan{}
		d.watcher.Changed("") // The plan may have begun before this stream did.
	}
	if version.After(d.lastStored) {
		d.lastStored = version
	}
	for _, p := range d.begun {
		if p.hasStoredEvent || !p.version.Equal(version) {
			continue
		}
		p.isStored, p.hasStoredEvent = true, true
		for _, id := range p.ids {
			if id != p.posted && d.memory.Recall(id).Version.Before(version) {
				d.watcher.Changed(id)
			}
		}
	}
}

// posted reads an app that has been changed alone, unless the storing of its plan has seen to that.
func (d *dispatcher) posted(id string, version time.Time) {
	at := slices.IndexFunc(d.begun, func(p *plan) bool { return p.version.Equal(version) && slices.Contains(p.ids, id) })
	switch {
	case at < 0 || version.IsZero():
		d.watcher.Changed(id)
	case !d.begun[at].isStored:
		d.begun[at].posted = id
		d.watcher.Changed(id)
	}
}

// concerned returns the ids that steps act on, or one empty id if they do not say.
func (d *dispatcher) concerned(steps []workload.Step) []string {
	if steps == nil {
		return []string{""}
	}
	var ids []string
	for _, step := range steps {
		if step.Actions == nil {
			return []string{""}
		}
		for _, action := range step.Actions {
			id := workload.AbsoluteID(cmp.Or(action.App, action.Pod))
			if action.Pod != "" {
				d.memory.NoteKind(id, workload.PodKind)
			} else if action.Action == "StartApplication" {
				d.memory.NoteKind(id, workload.AppKind)
			}
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}
