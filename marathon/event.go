package marathon

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/marathon/internal/tasks"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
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

// How long the read may wait that confirms an event.
const (
	// eventPatience lets the events of one change arrive first.
	eventPatience = 100 * time.Millisecond
	endPatience   = time.Second
)

// dispatcher passes on the events of one stream.
type dispatcher struct {
	watcher    app.Watcher
	translator *tasks.Translator
	memory     *tasks.Memory
	// info says whether this Marathon gives notice of a kill, and whether it drops events.
	info Info
	// open holds the deployments that have not ended, by id, since old Marathons name no app at the end.
	open map[string]*plan
	// byApp has the newest open one of each app.
	byApp map[string]*plan
	// begun holds the last few, whose definitions may not be stored yet. It is nil until a plan or a
	// change of a group has been heard of.
	begun []*plan
	// lastStored is the newest version that is known to be stored.
	lastStored time.Time
	// instances holds those of which an event has told something that a later one needs.
	instances map[tasks.Instance]instanceState
	// hasHeardInstance is set once any has had an event.
	hasHeardInstance bool
}

func newDispatcher(w app.Watcher, t *tasks.Translator, info Info) *dispatcher {
	return &dispatcher{
		watcher: w, translator: t, memory: &t.Memory, info: info, instances: map[tasks.Instance]instanceState{},
		open: map[string]*plan{}, byApp: map[string]*plan{},
	}
}

// dispatch says what an event concerns. One that cannot be understood may concern anything.
func (d *dispatcher) dispatch(data []byte) {
	e, err := workload.DecodeEvent(data)
	id := workload.AbsoluteID(cmp.Or(e.AppID, e.RunSpecID, e.AppDefinition.ID))
	switch {
	case e.Type == "event_stream_attached", e.Type != "" && !slices.Contains(eventTypes, e.Type):
		// Marathon before 1.3.7 ignores the filter.
	case err != nil:
		d.watcher.Changed("")
	case strings.HasPrefix(e.Type, "deployment_"):
		d.deployed(e)
	case e.Type == "group_change_success":
		d.stored(e.Version.Time)
	case id == "":
		d.watcher.Changed("")
	case e.Type == "api_post_event":
		d.posted(id, e.AppDefinition.Version.Time)
	case e.Type == "app_terminated_event" && d.memory.Recall(id).Absent:
		d.confirm(id)
	case e.Type == "status_update_event" && e.TaskID != "":
		d.statusUpdated(id, e)
	case e.Type == "instance_changed_event", e.Type == "unknown_instance_terminated_event":
		d.instanceChanged(id, e)
	case e.Type == "health_status_changed_event", e.Type == "failed_health_check_event":
		d.checked(id, e)
	case e.Type == "instance_health_changed_event":
		d.healthChanged(id, e)
	default:
		d.watcher.Changed(id)
	}
}

// read asks for a read at once, unless Marathon would only answer that the app does not exist yet.
func (d *dispatcher) read(id string) {
	if p := d.byApp[id]; p != nil && !p.isStored && !d.memory.Recall(id).Exists() {
		d.readWithin(id, tasks.StorePatience)
		return
	}
	d.watcher.Changed(id)
}

// readWithin asks for a read that can wait for so long.
func (d *dispatcher) readWithin(id string, patience time.Duration) {
	d.watcher.Told(app.News{App: app.App{ID: id}, Patience: patience})
}

// confirm asks for a read that can wait as long as any that follows an event.
func (d *dispatcher) confirm(id string) { d.tell(app.News{App: app.App{ID: id}}) }

// tell passes on what an event has told in full.
func (d *dispatcher) tell(news app.News) {
	news.Patience = eventPatience
	if d.byApp[news.App.ID] != nil {
		news.Patience = d.patienceInDeployment()
	}
	d.watcher.Told(news)
}

// patienceInDeployment is short for a stream that drops events, as only a read makes up for those.
func (d *dispatcher) patienceInDeployment() time.Duration {
	if d.info.isLossless() {
		return tasks.DeploymentPatience
	}
	return eventPatience
}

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
