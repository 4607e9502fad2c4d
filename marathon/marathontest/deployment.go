package marathontest

import (
	"fmt"
	"maps"
	"path"
	"slices"
	"time"
)

// Deployment is a plan that a [Scheduler] runs.
type Deployment struct {
	scheduler *Scheduler
	id        string
	version   time.Time
	// before holds the definitions that it replaces, with nil for a new app.
	before map[string]*Definition
	steps  [][]*action
	// step is the position of the step that is running.
	step int
	done chan struct{}
}

// Done is closed when the deployment has succeeded or been cancelled.
func (d *Deployment) Done() <-chan struct{} { return d.done }

// Rollback cancels the deployment, and starts one that returns to the definitions before it. As in
// Marathon, these get a new version, so the tasks that were never replaced are restarted too.
func (d *Deployment) Rollback() *Deployment { return d.scheduler.update(d.before, false) }

// update deploys definitions by id, where nil deletes. Marathon starts the plan first, and only then
// stores the definitions.
func (s *Scheduler) update(changes map[string]*Definition, posted bool) *Deployment {
	s.updating.Lock()
	defer s.updating.Unlock()
	var d *Deployment
	var apps []*scheduledApp
	var storing time.Duration
	s.change(func() {
		for _, id := range slices.Sorted(maps.Keys(changes)) {
			apps = append(apps, s.app(id))
			storing = s.app(id).upTo(s.options.Pace / 4)
		}
		d = s.plan(apps, changes)
		d.start()
	})
	s.server.sleep(storing)
	s.change(func() {
		for _, a := range apps {
			if a.stored = a.target; a.stored == nil {
				for _, t := range a.tasks {
					t.withdraw()
				}
			}
			s.publish(a)
		}
		group := "/"
		if posted {
			group = path.Dir(apps[0].id)
		}
		s.server.announceStored(group, d.version)
		if posted {
			s.server.announcePost(apps[0].stored.revision, d.before[apps[0].id] == nil)
		}
	})
	return d
}

// plan gives the changed apps a new version, and orders the steps: stop, start with no task, and then
// scale or restart, with each app after those that it depends on.
func (s *Scheduler) plan(apps []*scheduledApp, changes map[string]*Definition) *Deployment {
	s.server.lastPlanned = s.server.versionAfter(time.Time{})
	s.server.serial++
	d := &Deployment{
		scheduler: s, id: fmt.Sprintf("%08x-0000-4000-8000-000000000000", s.server.serial),
		version: s.server.lastPlanned, before: map[string]*Definition{}, done: make(chan struct{}),
	}
	var stops, starts, rest []*action
	for _, a := range apps {
		old, next := a.target, changes[a.id]
		if d.before[a.id] = nil; old != nil {
			d.before[a.id] = &old.Definition
		}
		if next == nil {
			if a.target = nil; old != nil {
				stops = append(stops, &action{verb: "Stop", app: a, version: old})
			}
			continue
		}
		v := newVersion(*next, d.version)
		verb := "Scale"
		switch {
		case old == nil:
			starts = append(starts, &action{verb: "Start", app: a, version: v})
		case !old.sameConfiguration(&v.App) || old.Broken != v.Broken || old.Stop != v.Stop || old.revision.upgrade != v.revision.upgrade ||
			!slices.Equal(old.Dependencies, v.Dependencies):
			if v.Instances > 0 {
				verb = "Restart"
			}
		case old.Instances == v.Instances:
			continue
		default:
			v.revision.configuredAt = old.revision.configuredAt
		}
		a.target, a.revisions = v, append(a.revisions, v.revision)
		rest = append(rest, &action{verb: verb, app: a, version: v})
	}
	byDepth := make([][]*action, len(s.apps))
	for _, act := range rest {
		depth := s.depth(act.app.id, len(s.apps))
		byDepth[depth] = append(byDepth[depth], act)
	}
	d.steps = slices.DeleteFunc(append([][]*action{stops, starts}, byDepth...), func(step []*action) bool { return len(step) == 0 })
	return d
}

func newVersion(d Definition, at time.Time) *version {
	if d.Network != Host && d.Network != Bridge {
		panic("marathontest: a scheduler's tasks need the network Host or Bridge")
	}
	d.App, d.Dependencies = d.clone(), slices.Clone(d.Dependencies)
	d.ID, d.Tasks, d.Deploying = absolute(d.ID), nil, false
	r := newRevision(d.App, at)
	if r.dependencies = d.Dependencies; d.Upgrade != nil {
		r.upgrade, d.Upgrade = *d.Upgrade, new(*d.Upgrade)
	}
	return &version{d, r}
}

// depth is the length of the longest chain of dependencies from an app. left bounds the search.
func (s *Scheduler) depth(id string, left int) (depth int) {
	if left == 0 {
		panic("marathontest: the dependencies of " + id + " form a cycle")
	}
	for _, other := range s.apps[id].target.Dependencies {
		if a := s.apps[absolute(other)]; a != nil && a.target != nil {
			depth = max(depth, 1+s.depth(a.id, left-1))
		}
	}
	return depth
}

func (d *Deployment) actions() []*action { return slices.Concat(d.steps...) }

func (d *Deployment) start() {
	var cancelled []*Deployment
	for _, act := range d.actions() {
		if other := act.app.deployment; other != nil && other != d && !slices.Contains(cancelled, other) {
			cancelled = append(cancelled, other)
		}
		act.app.deployment = d
	}
	for _, other := range cancelled {
		for _, act := range other.actions() {
			for _, t := range act.app.tasks {
				if t.action == act && (t.awaitsReadiness || t.readiness == Ready) {
					t.Abandoned = time.Now()
				}
			}
		}
		other.end("deployment_failed")
	}
	d.beginStep()
}

// beginStep starts the current step, or ends the deployment if none is left.
func (d *Deployment) beginStep() {
	if d.step == len(d.steps) {
		d.end("deployment_success")
		return
	}
	d.dropReadiness()
	d.scheduler.server.setDeployment(d.id, d.status())
	d.announce("deployment_info")
	for _, act := range d.steps[d.step] {
		d.scheduler.begin(act)
	}
	d.advance()
}

// advance does whatever the tasks' states now allow.
func (d *Deployment) advance() {
	finished := true
	for _, act := range d.steps[d.step] {
		act.finished = act.finished || d.scheduler.advance(act)
		finished = finished && act.finished
	}
	if !finished {
		d.scheduler.server.setDeployment(d.id, d.status())
		return
	}
	d.announce("deployment_step_success")
	d.step++
	d.beginStep()
}

// dropReadiness stops all readiness checks and forgets their results, which last for one step.
func (d *Deployment) dropReadiness() {
	for _, act := range d.actions() {
		for _, t := range act.app.tasks {
			t.action, t.readiness = nil, Unchecked
		}
		d.scheduler.publish(act.app)
	}
}

func (d *Deployment) end(eventType string) {
	for _, act := range d.actions() {
		if act.app.deployment == d {
			act.app.deployment = nil
		}
	}
	d.scheduler.server.setDeployment(d.id, nil)
	d.dropReadiness()
	d.scheduler.server.Emit(eventType, object{"id": d.id, "plan": d.planJSON()})
	close(d.done)
}

func (d *Deployment) announce(eventType string) {
	d.scheduler.server.Emit(eventType, object{"plan": d.planJSON(), "currentStep": stepJSON(d.steps[d.step])})
}

func (d *Deployment) planJSON() object {
	steps := []object{}
	for _, step := range d.steps {
		steps = append(steps, stepJSON(step))
	}
	return d.scheduler.server.planJSON(d.id, d.version, steps)
}

func stepJSON(step []*action) object {
	var actions []object
	for _, act := range step {
		actions = append(actions, actionJSON(act.verb, &act.version.App))
	}
	return object{"actions": actions}
}

// status returns the deployment's item of /v2/deployments.
func (d *Deployment) status() []byte {
	affected := map[bool][]string{false: {}, true: {}}
	for _, act := range d.actions() {
		if pod := act.version.Pod; !slices.Contains(affected[pod], act.app.id) {
			affected[pod] = append(affected[pod], act.app.id)
		}
	}
	var current []object
	for _, act := range d.steps[d.step] {
		item, results := actionJSON(act.verb, &act.version.App), []object{}
		for _, t := range act.app.tasks {
			if t.readiness != Unchecked {
				results = append(results, readinessJSON(t.ID, t.readiness))
			}
		}
		item["readinessCheckResults"] = results
		current = append(current, item)
	}
	status := d.planJSON()
	status["affectedApps"], status["affectedPods"] = affected[false], affected[true]
	status["currentActions"], status["currentStep"], status["totalSteps"] = current, d.step+1, len(d.steps)
	return encode(status)
}
