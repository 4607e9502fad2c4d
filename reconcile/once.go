package reconcile

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"
)

const (
	// maxRounds bounds the passes of one Apply that change something. A second is needed only when the
	// first frees a spare, meets another pacer, or did not take effect.
	maxRounds = 4
	// drainPoll is how often Apply tries again to delete a busy server.
	drainPoll = 250 * time.Millisecond
)

// Result is what [Reconciler.Plan] would do, or [Reconciler.Apply] did, to one target. Its lists are
// never nil.
type Result struct {
	Target     string
	Operations []Operation
	// Failed operations were tried, or had to be skipped, and have not taken effect.
	Failed []Operation
	// Held operations were kept back by the guard.
	Held     []Operation
	Problems []Problem
	// Err says why the target could not be read or brought into step.
	Err error
}

// Plan reads the source and each target, and changes nothing. Its error is the source's.
func (r *Reconciler) Plan(ctx context.Context) ([]Result, error) {
	return r.once(ctx, func(w *worker, e evidence) Result {
		out, err := w.pass(ctx, nil, e, true)
		if err == nil {
			w.board.note(out, w.observed)
		}
		return Result{Operations: operations(out.changes), Held: operations(out.held), Problems: flatten(out.problems), Err: err}
	})
}

// ApplyOptions adjust [Reconciler.Apply].
type ApplyOptions struct {
	// Force applies what the guard would hold.
	Force bool
	// Wait is how long to wait for retiring servers to become idle.
	Wait time.Duration
}

// Apply reads the source once, and brings each target into step by itself. Its error is the source's.
func (r *Reconciler) Apply(ctx context.Context, options ApplyOptions) ([]Result, error) {
	return r.once(ctx, func(w *worker, e evidence) Result {
		e.force = options.Force
		return w.converge(ctx, e, time.Now().Add(options.Wait))
	})
}

func (r *Reconciler) once(ctx context.Context, each func(*worker, evidence) Result) ([]Result, error) {
	var liveness sync.WaitGroup
	defer liveness.Wait()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	liveness.Go(func() { r.config.Liveness.Run(ctx, func(string) {}) })

	if r.config.CertDir != "" {
		set, err := ReadCertificates(r.config.CertDir)
		if err != nil {
			return nil, err
		}
		r.post(func(m *mail) { m.certificates = &set })
	}
	apps, err := r.list(ctx, time.Time{})
	if err != nil {
		return nil, err
	}
	r.config.Liveness.Settle(ctx)
	ids := make([]string, len(apps))
	for i, app := range apps {
		ids[i] = app.ID
	}
	r.catalog.rejudge(ids, time.Time{})

	results, ownProblems := make([]Result, len(r.workers)), r.catalog.problems()
	var targets sync.WaitGroup
	for i, w := range r.workers {
		targets.Go(func() {
			e, _, _ := w.collect()
			result := each(w, e)
			result.Target, result.Problems = w.target.String(), sortProblems(slices.Concat(ownProblems, result.Problems))
			for _, list := range []*[]Operation{&result.Operations, &result.Failed, &result.Held} {
				if *list == nil {
					*list = []Operation{}
				}
			}
			results[i] = result
		})
	}
	targets.Wait()
	return results, nil
}

// converge makes passes until one finds nothing left but servers that drain. That last pass, on a
// fresh connection, is the proof that the others took effect in the process that serves now.
func (w *worker) converge(ctx context.Context, e evidence, waitUntil time.Time) (result Result) {
	var book ledger
	for round := 0; round < maxRounds; {
		out, err := w.pass(ctx, nil, e, false)
		if err != nil {
			result.Err = err
			break
		}
		result.Held, result.Problems = operations(out.held), flatten(out.problems)
		if book.enter(out.changes, round == maxRounds-1) {
			round++
			continue
		}
		if len(out.changes) == 0 || time.Now().After(waitUntil) {
			break
		}
		select {
		case <-ctx.Done():
		case <-time.After(drainPoll):
		}
	}

	result.Operations = slices.DeleteFunc(book.operations, func(op Operation) bool {
		if op.Op != "" && op.Error != "" {
			result.Failed = append(result.Failed, op)
		}
		return op.Op == "" || op.Error != ""
	})
	if failed := result.Failed; result.Err == nil && len(failed) > 0 {
		result.Err = fmt.Errorf("%d operations failed, first %s on %s: %s", len(failed), failed[0].Op, failed[0].Service, failed[0].Error)
	}
	return result
}

// ledger lists each operation once, however many passes tried it.
type ledger struct {
	operations []Operation
	// identities is in step with operations, whose failures may have been struck out.
	identities []*change
}

// enter takes in a pass, and reports whether it did more than go on with draining.
func (l *ledger) enter(changes []*change, isLast bool) (unsettled bool) {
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
	position := make(map[Operation]int, len(l.identities))
	for i, c := range l.identities {
		position[c.identity()] = i
	}
	l.operations = slices.Grow(l.operations, len(changes))
	for _, c := range changes {
		op := c.operation()
		at, isRepeat := position[c.identity()]
		if isRepeat {
			op.Reason = l.operations[at].Reason
		} else {
			at = len(l.operations)
			l.operations, l.identities = append(l.operations, op), append(l.identities, c)
		}
		if !isRepeat || !wasDraining[at] || op.Error != "" {
			unsettled = true
			if isLast && c.err == nil {
				op.Error = "HAProxy accepts it, but keeps differing: check that nothing else is changing HAProxy"
			}
		}
		l.operations[at] = op
	}
	return unsettled
}
