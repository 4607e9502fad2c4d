package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/internal/plan"
	"github.com/pacer/pacer/reconcile/wake"
)

// Result is what [Reconciler.Plan] would do, or [Reconciler.Apply] did, to one target. Its lists are
// never nil.
type Result struct {
	Target     string
	Operations []haproxy.Operation
	// Failed operations were tried, or had to be skipped, and have not taken effect.
	Failed []haproxy.Operation
	// Held operations were kept back by the guard.
	Held     []haproxy.Operation
	Problems []app.Problem
	// Folder is as in a [TargetStatus].
	Folder *haproxy.Folder
	// Notice is as in [app.SourceStatus].
	Notice string
	// Err says why the target could not be read or brought into step.
	Err error
}

// Plan reads the source and each target, and changes nothing. Its error is the source's.
func (r *Reconciler) Plan(ctx context.Context) ([]Result, error) {
	return r.once(ctx, func(w *worker, e desired.Evidence) Result {
		out, err := w.fullPass(ctx, &e, true)
		ops := make([]haproxy.Operation, len(out.Changes))
		for i, c := range out.Changes {
			ops[i] = c.Result()
		}
		if w.saver != nil && err == nil {
			w.saver.inspect(ctx, w.draftWhole(w.haproxy.observed))
		}
		return Result{Operations: ops, Err: err}
	})
}

// ApplyOptions adjust [Reconciler.Apply].
type ApplyOptions struct {
	// Force applies what the guard would hold.
	Force bool
	// Wait is how long to wait for draining servers to be deleted.
	Wait time.Duration
}

// Apply reads the source once, and brings each target into step by itself. Its error is the source's.
func (r *Reconciler) Apply(ctx context.Context, options ApplyOptions) ([]Result, error) {
	return r.once(ctx, func(w *worker, e desired.Evidence) Result {
		w.guard.Force = options.Force
		defer w.startSaver(ctx, nil)()
		return w.converge(ctx, e, time.Now().Add(options.Wait))
	})
}

// once reads the source, and calls each for all workers side by side.
func (r *Reconciler) once(ctx context.Context, each func(*worker, desired.Evidence) Result) ([]Result, error) {
	var liveness sync.WaitGroup
	defer liveness.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	liveness.Go(func() { r.config.Liveness.Run(ctx, func(string) {}) })

	if r.config.CertDir != "" {
		set, err := readCertificates(r.config.CertDir, r.config.DefaultCert)
		if err != nil {
			return nil, err
		}
		r.inboxes.post(func(m *mail) { m.certificates = set })
	}
	if r.config.CADir != "" {
		r.authorityReader(ctx)()
	} else if r.config.AssumesAuthorities {
		r.inboxes.post(func(m *mail) { m.authorities = certs.AssumedAuthorities() })
	}
	podsErr, err := r.feed.ReadOnce(ctx)
	if err != nil {
		return nil, err
	}

	results, ownProblems := make([]Result, len(r.workers)), r.feed.Catalog.Problems()
	var targets sync.WaitGroup
	for i, w := range r.workers {
		targets.Go(func() {
			e, _ := w.collect()
			result := each(w, e)
			status := w.status()
			result.Target, result.Notice, result.Failed = status.Name, e.NoServices, append([]haproxy.Operation{}, result.Failed...)
			result.Held, result.Problems = status.Held, app.SortProblems(slices.Concat(ownProblems, status.Problems))
			result.Folder, result.Err = status.Folder, cmp.Or(result.Err, podsErr)
			results[i] = result
		})
	}
	targets.Wait()
	return results, nil
}

var errInterrupted = errors.New("interrupted before HAProxy was found to be in step: run the command again")

// converge makes passes until one finds nothing left but servers that drain. That last pass, on a
// fresh connection, is the proof that the others took effect in the process that serves now. A second
// round is needed only when the first fails, frees a spare, meets another pacer, or has no effect.
func (w *worker) converge(ctx context.Context, e desired.Evidence, waitUntil time.Time) (result Result) {
	book := ledger{operations: []haproxy.Operation{}}
	for tries := 0; ; {
		out, err := w.passUnlessStopped(ctx, &e)
		isUnsettled := err == nil && book.enter(out.Changes, tries == maxTries-1)
		result.Err = err
		if err != nil {
			w.fail(err, w.haproxy.retry.afterFailure(maxRetry))
		}
		w.handOver(e)
		if isUnsettled || err != nil {
			tries++
		} else if len(out.Changes) == 0 || time.Now().After(waitUntil) {
			break
		}
		// An HAProxy that has never answered is not waited for.
		if tries == maxTries || err != nil && (w.haproxy.observed == nil || ctx.Err() != nil) {
			break
		}
		if !isUnsettled || w.hasFailures() {
			w.awaitRetry(ctx)
		}
	}

	result.Operations = slices.DeleteFunc(book.operations, func(op haproxy.Operation) bool {
		if op.Op != "" && op.Error != "" {
			result.Failed = append(result.Failed, op)
		}
		return op.Op == "" || op.Error != ""
	})
	if errors.Is(result.Err, context.Canceled) {
		result.Err = errInterrupted
	}
	if failed := result.Failed; result.Err == nil && len(failed) > 0 {
		result.Err = fmt.Errorf("%d operations failed, first %s on %s: %s", len(failed), failed[0].Op, failed[0].Service, failed[0].Error)
	}
	return result
}

// passUnlessStopped begins no pass after ctx has ended, but lets one that is under way finish.
func (w *worker) passUnlessStopped(ctx context.Context, e *desired.Evidence) (outcome, error) {
	if err := ctx.Err(); err != nil {
		return outcome{}, err
	}
	graceful, cancel := withGrace(ctx, passGrace)
	defer cancel()
	return w.fullPass(graceful, e, false)
}

// fullPass starts again, with new evidence, if what it finds in HAProxy changes the apps.
func (w *worker) fullPass(ctx context.Context, e *desired.Evidence, isDryRun bool) (outcome, error) {
	for {
		out, err := w.pass(ctx, []string{app.GlobalScope}, *e, isDryRun)
		if !errors.Is(err, errRelabelled) {
			return out, err
		}
		w.feed.ReadRelabelledOnce(ctx)
		*e, _ = w.collect()
	}
}

// awaitRetry waits until the first retry is due.
func (w *worker) awaitRetry(ctx context.Context) {
	at := w.haproxy.retry.at
	if at.IsZero() {
		for _, p := range w.progress {
			at = order.Earliest(at, p.retry.at)
		}
	}
	wake.Sleep(ctx, time.Until(at))
}

// ledger lists each operation once, however many passes tried it.
type ledger struct {
	operations []haproxy.Operation
	// identities is in step with operations, whose failures may have been struck out.
	identities []*plan.Change
}

// enter takes in a pass, and reports whether it did more than go on with draining.
func (l *ledger) enter(changes []*plan.Change, isLast bool) (unsettled bool) {
	wasDraining := make([]bool, len(l.operations))
	for i, op := range l.operations {
		wasDraining[i], l.operations[i].Draining = op.Draining, false
		if op.Error != "" {
			l.operations[i].Op = "" // A failure that is no longer planned is no failure.
		}
	}
	if len(changes) == 0 {
		return false
	}
	position := make(map[haproxy.Operation]int, len(l.identities))
	for i, c := range l.identities {
		position[c.Identity()] = i
	}
	l.operations = slices.Grow(l.operations, len(changes))
	for _, c := range changes {
		op := c.Result()
		at, isRepeat := position[c.Identity()]
		if isRepeat {
			op.Reason = l.operations[at].Reason
		} else {
			at = len(l.operations)
			l.operations, l.identities = append(l.operations, op), append(l.identities, c)
		}
		if !isRepeat || !wasDraining[at] || op.Error != "" {
			unsettled = true
			if isLast && c.Err == nil {
				op.Error = "HAProxy accepts the change, but does not keep it: check that nothing else is changing HAProxy"
			}
		}
		l.operations[at] = op
	}
	return unsettled
}
