package tasks

import (
	"slices"
	"time"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// readiness is what is known of a task's readiness check. Marathon runs that only in the step of a
// deployment that starts the task, and forgets the results when the step ends.
type readiness uint8

const (
	neverSeen readiness = iota
	awaitingResult
	notReady
	// assumedReady rests only on the lack of a deployment, which a new leader shows for a moment. A result overrules it.
	assumedReady
	ready
)

// rollbackPatience is how long the tasks that a cancelled deployment left unready wait for the
// deployment that replaces it. With none, Marathon never checks them again, so they are served.
const rollbackPatience = 10 * time.Second

// rollout is what is remembered of an app's deployments.
type rollout struct {
	// current are the ids of those under way, and previous of those that came just before.
	current, previous []string
	// cancelledAt is when they were first found to have gone without succeeding.
	cancelledAt time.Time
}

// Outcome is how a deployment ended, if an event has said.
type Outcome uint8

// The outcomes, from best to worst.
const (
	unheard Outcome = iota
	Succeeded
	Cancelled
)

// followRollout notes how the app's deployments stand. d.rollout stays nil if none has a say.
func (d *draft) followRollout(outcomeOf func(deployments []string) Outcome) {
	w, last := d.workload, d.record.rollout
	if len(w.Deployments) == 0 && last == nil {
		return
	}
	for _, t := range w.Tasks {
		if !t.Version.IsZero() && (d.oldest.IsZero() || t.Version.Before(d.oldest)) && t.Runs() {
			d.oldest = t.Version.Time
		}
	}
	switch {
	case last == nil:
		d.rollout = &rollout{current: w.Deployments}
	case len(w.Deployments) > 0:
		d.rollout = &rollout{current: w.Deployments, previous: last.current}
		if slices.Equal(last.current, w.Deployments) {
			d.rollout = last
		}
		d.lastSucceeded = outcomeOf(d.rollout.previous) == Succeeded
	case len(last.current) > 0:
		if how := outcomeOf(last.current); how == Cancelled || how == unheard && d.hasTaskBefore(d.newest) {
			d.rollout = &rollout{previous: last.current, cancelledAt: time.Now()}
		}
	case time.Since(last.cancelledAt) < rollbackPatience && outcomeOf(last.previous) != Succeeded:
		d.rollout = last
	}
}

// hasTaskBefore reports whether a task runs a definition older than own. If so, the deployment of
// own has not succeeded.
func (d *draft) hasTaskBefore(own *definition) bool {
	return !d.oldest.IsZero() && d.oldest.Before(own.Since)
}

// readinessOf judges a running task, which was started from own.
func (d *draft) readinessOf(t *workload.Task, own *definition, before readiness) readiness {
	w := d.workload
	isReady, reported := w.Readiness[t.ID]
	// An earlier deployment started the task, and shows no sign of having been cut short.
	isSettled := t.Version.Before(d.newest.Version) && !d.hasTaskBefore(own)
	switch {
	case !own.HasReadiness, before == ready, isReady:
		return ready
	case reported:
		return notReady
	case d.rollout == nil, before == assumedReady:
		return assumedReady
	case d.stepEnded && own == d.newest, isSettled && (d.lastSucceeded || before == neverSeen):
		return ready
	case before != neverSeen:
		return before
	case len(w.Deployments) == 0:
		return assumedReady // Marathon checks no task that starts outside a deployment.
	default:
		return awaitingResult
	}
}

// needsStep reports whether a task's verdict hangs on how far its deployment has come. Any result
// shows that the app's step is still running.
func (d *draft) needsStep() bool {
	w := d.workload
	if len(w.Deployments) == 0 || len(w.Readiness) > 0 || !d.newest.HasReadiness || len(d.specs) == 0 || w.Err != nil {
		return false
	}
	return slices.ContainsFunc(w.Tasks, func(t *workload.Task) bool {
		return t.Runs() && d.definitionOf(t) == d.newest && d.readinessOf(t, d.newest, d.record.histories[t.ID].readiness) < assumedReady
	})
}

// noteStep sets stepEnded from the deployments under way, which were read after the app. If its own
// has gone in between, that counts unless there is a sign that it was cancelled.
func (d *draft) noteStep(running []workload.Deployment, how Outcome) {
	w := d.workload
	d.stepEnded = how != Cancelled && !d.hasTaskBefore(d.newest)
	for _, deployment := range running {
		if last := deployment.LastStep(w.ID); slices.Contains(w.Deployments, deployment.ID) {
			d.stepEnded = last > 0 && last < deployment.CurrentStep
		} else if last > 0 {
			d.stepEnded = false
			return
		}
	}
}

// startPatience is how long a new app may take over its first task before it is called down.
const startPatience = 10 * time.Minute

// updateSince says which change of a workload may have cost it tasks. lastRead is the version that
// pacer last saw, or zero.
func updateSince(w *workload.Workload, lastRead time.Time) app.Update {
	newest := w.Definition
	isOlder := func(t *workload.Task) bool { return !t.Version.IsZero() && t.Version.Before(newest.Version) }
	switch {
	case len(w.Deployments) > 0 && newest.Since.Equal(newest.Version):
		return app.Restarting
	case w.IsSuspended(), !lastRead.IsZero() && lastRead.Before(newest.Version), slices.ContainsFunc(w.Tasks, isOlder):
		return app.Rescaled
	default:
		return app.NoUpdate
	}
}

// noteNew works out whether the app has just been created or woken. Of the apps in the first list, only
// their deployments can tell that.
func (d *draft) noteNew(isFirstList bool) {
	w := d.workload
	if isFirstList {
		hasOldTask := slices.ContainsFunc(w.Tasks, func(t *workload.Task) bool { return t.Version.Before(w.Definition.Since) })
		d.mayBeNew = len(d.specs) > 0 && d.app.Update == app.Restarting && !hasOldTask
		return
	}
	d.isNew = d.record.Kind == workload.UnknownKind || d.record.Absent || d.record.isSuspended
}

// noteCreation settles mayBeNew from the deployments under way.
func (d *draft) noteCreation(running []workload.Deployment) {
	d.isNew = !slices.ContainsFunc(running, func(deployment workload.Deployment) bool {
		return slices.Contains(d.workload.Deployments, deployment.ID) && !deployment.Creates(d.app.ID)
	})
}

// noteStarting gives a new app its time to start, which ends with the first verdict on a task.
func (d *draft) noteStarting(next *Record) {
	for _, service := range d.app.Services {
		for _, t := range service.Tasks {
			if t.State != app.Pending && t.State != app.Unknown && t.State != app.Ended {
				return
			}
		}
	}
	next.startingUntil = d.record.startingUntil
	if d.isNew && !next.isSuspended {
		next.startingUntil = time.Now().Add(startPatience)
	}
	d.app.StartingUntil = next.startingUntil
}
