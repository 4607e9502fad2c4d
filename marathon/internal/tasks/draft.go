package tasks

import (
	"cmp"
	"slices"
	"time"

	"github.com/pacer/pacer/marathon/internal/labels"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// draft is one workload on its way to becoming an app and a record.
type draft struct {
	app app.App
	// record is the previous one until the draft is complete.
	record Record
	// workload, its definition and what its labels ask for are nil once the draft is complete.
	workload *workload.Workload
	newest   *definition
	specs    []labels.ServiceSpec
	// counterparts holds [definition.counterparts] for each older definition that has a task.
	counterparts map[*definition][]int
	isMeant      bool
	digest       uint64
	fetchErr     error
	fixedNames   []fixedName
	resultless   []resultless

	// rollout is nil unless a deployment has a say in readiness. oldest is then the oldest version
	// that a task runs.
	rollout *rollout
	oldest  time.Time
	// stepEnded is set if the deployment has moved on from this app, and lastSucceeded if the one
	// before it is known to have succeeded.
	stepEnded, lastSucceeded bool
	// assumesReadiness is set if a task has just been found ready only because no deployment is listed.
	assumesReadiness bool
	// isNew is set if the app has had no task that clients could miss. mayBeNew is set if only its
	// deployment can tell.
	isNew, mayBeNew bool
	// keepsWorkload has the record keep what it takes to apply events.
	keepsWorkload bool
}

func (t *Translator) newDraft(w *workload.Workload, e labels.Result, before Record) *draft {
	d := &draft{app: e.App, record: before, workload: w, newest: t.newDefinition(w, e.Specs), specs: e.Specs, isMeant: e.IsMeant}
	d.app.ID, d.app.IsPod = w.ID, w.Kind == workload.PodKind
	d.app.Version, d.app.Instances = w.Definition.Version, w.Instances
	d.app.Update, d.app.Deploying = updateSince(w, before.Version), len(w.Deployments) > 0
	return d
}

// definitionOf returns the definition that a task was started from, or nil if it is not known.
func (d *draft) definitionOf(t *workload.Task) *definition {
	// A task can be newer than its app, since a deployment starts before its definitions are stored.
	if t.Version.IsZero() || d.newest.Version.IsZero() || d.newest.Covers(t.Version.Time) {
		return d.newest
	}
	for _, older := range d.record.definitions {
		if older.Covers(t.Version.Time) {
			return older
		}
	}
	return nil
}

// missingVersion returns the newest version whose definition is needed but not known, if any. The
// newest comes first because its definition may cover older ones too.
func (d *draft) missingVersion() time.Time {
	var newest time.Time
	if len(d.specs) == 0 || d.workload.Err != nil {
		return newest
	}
	for _, t := range d.workload.Tasks {
		if d.definitionOf(t) == nil && t.Version.After(newest) && t.MayAnswer() {
			newest = t.Version.Time
		}
	}
	return newest
}

// learn notes the definition of a version.
func (d *draft) learn(learnt definition, version time.Time) {
	if !learnt.Covers(version) {
		learnt.Since, learnt.Version = version, version
	}
	d.record.definitions = append(slices.Clip(d.record.definitions), &learnt)
}

// judged is a task with what all its services share.
type judged struct {
	*workload.Task
	definition *definition
	verdict    verdict
	// guessed is set if the task's own definition could not be read.
	guessed bool
}

func (d *draft) complete() {
	w, isServed := d.workload, map[portOf]bool{}
	next := Record{Kind: w.Kind, Version: d.newest.Version, isSuspended: w.IsSuspended(), rollout: d.rollout}
	if len(d.specs) > 0 {
		tasks := d.judge(&next)
		d.counterparts = map[*definition][]int{}
		for _, older := range next.definitions[1:] {
			d.counterparts[older] = older.counterparts(d.newest)
		}
		d.app.Services = make([]app.Service, len(d.specs))
		for i, spec := range d.specs {
			d.app.Services[i] = d.fill(spec, tasks, isServed)
		}
	}
	d.noteUnserved(isServed)
	d.noteStarting(&next)
	if d.fetchErr != nil {
		d.app.Recheck = true
		// Among several ports, the newest definition may pick another than the one that has a server.
		hasSeveralPorts := len(d.newest.Ports) > 1 || slices.ContainsFunc(w.Tasks, func(t *workload.Task) bool { return len(t.Ports) > 1 })
		d.app.Unreadable = d.app.Unreadable || hasSeveralPorts
		d.problemf(labels.UnreadableApp, "the definition that its older tasks run could not be read, so none of those is added: %v", d.fetchErr)
	}
	if w.Err != nil {
		d.reportUnreadable()
		next = d.record // Nothing is learnt from it.
		next.Kind, next.Absent, next.last = w.Kind, false, nil
	} else if d.keepsWorkload && w.Kind == workload.AppKind && !d.app.Unreadable {
		next.last = &draft{workload: new(*w), newest: d.newest, specs: d.specs}
		next.last.workload.Env = nil
	}
	d.record, d.workload, d.newest, d.specs, d.counterparts = next, nil, nil, nil, nil
}

// judge gives each task its verdict, and notes in next what the following read will need.
func (d *draft) judge(next *Record) []judged {
	w, now := d.workload, time.Now()
	next.definitions = []*definition{d.newest}
	tasks := make([]judged, len(w.Tasks))
	for i, t := range w.Tasks {
		own, state := d.definitionOf(t), t.Lifecycle()
		j := judged{Task: t, definition: cmp.Or(own, d.newest), verdict: verdict{state, lifecycleReasons[state]}, guessed: own == nil && d.fetchErr != nil}
		if !slices.Contains(next.definitions, j.definition) {
			next.definitions = append(next.definitions, own)
		}
		key := t.ID
		if len(j.definition.Ports) > 0 {
			key = t.IDAt(j.definition.Ports[0])
		}
		past, isKnown := d.record.histories[key]
		past.isNew = past.isNew || !isKnown && d.record.definitions != nil || state == app.Pending
		if state == app.Serving {
			past.observe(t.Health(len(j.definition.Checks), own != nil && !own.isGuess))
			before := past.readiness
			past.readiness = d.readinessOf(t, j.definition, before)
			isAssumed := past.readiness == assumedReady
			d.assumesReadiness = d.assumesReadiness || isAssumed && before != assumedReady
			j.verdict = past.verdict(now.Sub(cmp.Or(t.StartedAt.Time, now)), j.definition)
			mayGetResult := isAssumed && len(w.Deployments) > 0 && !t.Version.Before(d.newest.Version)
			d.app.Recheck = d.app.Recheck || past.isSilent() || mayGetResult
			lacksResult := past.health == workload.Unreported && len(j.definition.Checks) > 0
			if lacksResult && j.verdict.state == app.Unknown && !j.guessed {
				d.resultless = append(d.resultless, resultless{key, instanceID(w.ID, t.ID), t.StagedAt})
			}
		} else if state == app.Pending && len(w.Deployments) > 0 && !t.Version.Before(d.newest.Version) {
			// Its deployment may be cancelled before it runs, and it must not pass for an old task then.
			past.readiness = max(past.readiness, awaitingResult)
		}
		if len(j.definition.Checks) > 0 || j.definition.HasReadiness {
			if next.histories == nil {
				next.histories = make(map[string]history, len(w.Tasks))
			}
			next.histories[key] = past
		}
		tasks[i] = j
	}
	slices.SortFunc(tasks, func(a, b judged) int { return cmp.Compare(a.ID, b.ID) })
	return tasks
}

// reportUnreadable marks the app as unreadable, so that the planner keeps it as HAProxy has it. No task
// gains or loses traffic unless it has ended, since any other verdict may come from a misread field.
func (d *draft) reportUnreadable() {
	if !d.isMeant && len(d.app.Services) == 0 && len(d.record.Services) == 0 && d.workload.Labels != nil {
		return // It is plainly not meant for this load balancer.
	}
	d.app.Unreadable = true
	d.problemf(labels.UnreadableApp, "%s: until Marathon describes it properly, no task is added", workload.ExplainError(d.workload.Err))
	for _, service := range d.app.Services {
		for i := range service.Tasks {
			if t := &service.Tasks[i]; t.State != app.Ended {
				t.State, t.Reason = app.Unknown, "its app cannot be read"
			}
		}
	}
}

// problemf reports a problem, unless the app has it already.
func (d *draft) problemf(code app.Code, format string, args ...any) {
	problem := app.Problemf(d.app.ID, code, format, args...)
	if !slices.Contains(d.app.Problems, problem) {
		d.app.Problems = append(d.app.Problems, problem)
	}
}
