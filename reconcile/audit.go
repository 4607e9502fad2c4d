package reconcile

import (
	"context"
	"time"
)

// audit is a full comparison made beside the worker, so that events need not wait for it. It changes
// nothing: the services that it finds astray get a pass of their own, from a fresh read.
type audit struct {
	observed *observed
	// replaces is the worker's own view, which has been gathering what changed meanwhile.
	replaces *observed
	astray   []string
	problems map[string][]Problem
	took     time.Duration
	err      error
}

// startAudit returns the work to be done on another goroutine.
func (w *worker) startAudit(ctx context.Context) func() {
	results, desired := make(chan audit, 1), w.desired.clone()
	a := audit{replaces: w.observed}
	w.audits = results
	w.observed.touched = &touched{backends: map[string]bool{}, entries: map[Key]bool{}, services: map[string]bool{}}
	return func() {
		began := time.Now()
		defer func() {
			a.took = time.Since(began)
			results <- a
		}()
		var session Session
		if session, a.err = w.target.Connect(ctx); a.err != nil {
			return
		}
		a.observed, a.err = readAll(ctx, session)
		_ = session.Close()
		if a.err != nil {
			return
		}
		p := diff(desired, a.observed, everything(desired, a.observed), history{})
		a.problems = p.problems
		for _, c := range p.changes {
			a.astray = append(a.astray, c.Service)
		}
	}
}

func (w *worker) finishAudit(a audit) {
	w.audits = nil
	switch {
	case w.observed != a.replaces:
		return // A full pass has overtaken it.
	case a.err != nil:
		w.lose(a.err)
		return
	case a.observed.process.ID != w.process:
		w.setObserved(nil)
		return
	}
	passed := w.observed.touched.services
	a.observed.catchUp(w.observed)
	w.setObserved(a.observed)
	for _, name := range a.astray {
		_, isRetried := w.retries[name]
		w.dirty[name], w.drifted[name] = true, !isRetried && !passed[name]
	}
	for _, name := range w.board.noteAudit(a.problems, a.observed) {
		w.dirty[name] = true
	}
	if w.mirror != nil {
		w.mirror.noteChange(a.observed)
	}
	if observe := w.reconciler.config.OnPass; observe != nil {
		observe(Pass{Target: w.target.String(), Full: true, Duration: a.took})
	}
}
