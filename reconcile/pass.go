package reconcile

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/apply"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/guard"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// outcome is what one pass found and did.
type outcome struct {
	plan.Plan
	// isFull is set if the scope is everything.
	isFull bool
	scope  []string
	// holds are the guard's, and held the changes that they keep back.
	holds memory.Holds
	held  []*plan.Change
	// waiting holds the services that have a backlog to wait for.
	waiting map[string]bool
	// waitingSince has the services whose last tasks wait for a successor, as in a [memory.Service].
	waitingSince map[string]time.Time
	// last is what the pass has replaced in the worker's progress.
	last map[string]progress
}

// pass brings some services into step: it observes, plans, guards, applies and records. A dry run sends nothing.
func (w *worker) pass(ctx context.Context, services []string, e desired.Evidence, isDryRun bool) (outcome, error) {
	c, err := w.connect(ctx)
	if err != nil {
		return outcome{}, err
	}
	defer c.Close()
	w.spareTheWait(ctx, c, services)
	past := plan.History{Now: time.Now(), Doubts: e.Doubts, Memory: w.memory, Ejected: w.ejected, Overdue: w.overdue(), MovedAt: w.movedAt}

	// Observe and plan. Most passes only move servers, so the map entries are read once a plan turns out to need them.
	scope, depth, err := w.observe(ctx, c, w.withBacklogs(services))
	if err != nil {
		return outcome{}, err
	}
	if depth == allRead && w.adoptLabels() {
		return outcome{}, errRelabelled
	}
	planned := plan.Diff(w.desired, c.Observed(), scope, past)
	if depth == serversRead && !plan.OnlyMovesServers(planned.Changes) {
		if scope, err = w.readServices(ctx, c, scope); err != nil {
			return outcome{}, err
		}
		planned = plan.Diff(w.desired, c.Observed(), scope, past)
	}

	// Hold the removals that may be a mistake. The read may have found a grace period, and the liveness
	// may have begun to doubt what it had just told.
	e.AbsenceDoubt = cmp.Or(e.AbsenceDoubt, w.doubt())
	out := outcome{scope: scope, isFull: depth == allRead, waiting: map[string]bool{}}
	out.Plan, out.holds, out.held = w.guard.Filter(planned, guard.Situation{
		Now: time.Now(), Evidence: e, Desired: w.desired, Observed: c.Observed(), Groups: w.config.Groups, Scope: scope, Past: past,
	})
	w.keepLastTasks(&out)
	if isDryRun {
		w.settle(&out, e)
		out.Changes = slices.DeleteFunc(out.Changes, (*plan.Change).IsVoid)
		return out, nil
	}

	// Apply. Long lists of routes and members go into backlogs, which replace those from an earlier plan.
	w.recordGrace(ctx, c)
	done, refused := w.takeBacklogs(out)
	backlogs := apply.Changes(ctx, c, out.Changes, w.applyOptions(&out, refused))
	if c.Observed() == nil {
		return out, apply.ErrNewProcess
	}
	w.locked(func() { w.backlogs = append(w.backlogs, backlogs...) })
	for _, b := range w.backlogs {
		maps.Copy(out.waiting, b.Services)
	}
	out.Changes = slices.DeleteFunc(out.Changes, func(c *plan.Change) bool { return errors.Is(c.Err, apply.ErrPostponed) })

	w.markCaughtUp(ctx, c, out.isFull)

	// Record what was done, and what is left.
	w.guard.Remember(time.Now(), out.Changes, w.haproxy.state == filling)
	w.settle(&out, e)
	out.Changes = slices.Insert(slices.DeleteFunc(out.Changes, (*plan.Change).IsVoid), 0, done...)
	if w.noteFill(e, out) {
		return out, w.markFilled(ctx, c)
	}
	return out, nil
}

func (w *worker) applyOptions(out *outcome, refused map[haproxy.Key]error) apply.Options {
	options := apply.Options{
		Refused:    refused,
		IsFilled:   w.haproxy.state == inStep,
		Keep:       func(c *plan.Change) bool { return w.keep(out, c) },
		MayBeInUse: w.mayBeInUse(),
		Progress:   func(done, total int) { w.config.Progress(w.target.String(), done, total) },
	}
	// A new HAProxy gets all apps in one order, or a neighbour would get the requests that a large one refuses.
	if w.haproxy.isReady() && w.isSidecar() {
		options.MayPostpone, options.LargeApps, options.Earlier = true, w.largeApps(out.scope), w.backlogs
	}
	return options
}
