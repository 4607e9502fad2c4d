package reconcile

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// audit is a full comparison made beside the worker, so that events need not wait for it. It changes
// nothing: the services that it finds different get a pass of their own, from a fresh read.
type audit struct {
	reading
	// replaces is the worker's own view, which has been gathering what changed meanwhile.
	replaces *observed.State
	// differing names the services that need a change, and problems has those of each service.
	differing map[string]bool
	problems  map[string][]app.Problem
	took      time.Duration
	err       error
}

const (
	// followInterval is the shortest rest between the reads for [worker.mustFollowOthers], and followRest
	// is how many times as long as a read took it is at least.
	followInterval = 500 * time.Millisecond
	followRest     = 20
)

// mustFollowOthers reports whether a full read is due because another pacer may know better. What this one
// last saw is what it would give a restarted HAProxy, so that must not lack a new access rule.
func (w *worker) mustFollowOthers(e desired.Evidence) bool {
	hasForeign, _ := w.memory.HoldsAny()
	return (e.IsUnread || hasForeign) && w.haproxy.isKnown() && !w.isAuditing && !time.Now().Before(w.followAt)
}

func (w *worker) noteFullRead(took time.Duration) {
	w.followAt = time.Now().Add(min(max(followInterval, followRest*took), w.config.Resync))
}

// startAudit returns the work to be done on another goroutine.
func (w *worker) startAudit(ctx context.Context, e desired.Evidence) func() {
	a, desired := &audit{replaces: w.haproxy.observed, differing: map[string]bool{}}, w.desired.Clone()
	ejected := maps.Clone(w.ejected)
	w.wantsAudit, w.isAuditing = false, true
	a.replaces.Touched = observed.NewTouched()
	return func() {
		began := time.Now()
		defer func() {
			a.took = time.Since(began)
			w.inbox.post(func(m *mail) { m.audited = a })
		}()
		session, err := w.target.Connect(ctx)
		if err == nil {
			a.reading, err = read(ctx, session, haproxy.Query{All: true})
			_ = session.Close()
		}
		a.err = err
		// An HAProxy that is not filled gets a full pass, and must not be called ready while it is compared.
		if err != nil || a.whole.LacksFill() {
			return
		}
		p := plan.Diff(desired, a.whole, a.whole.Everything(maps.Keys(desired.Services)), plan.History{Now: time.Now(), Doubts: e.Doubts, Ejected: ejected})
		for _, c := range p.Changes {
			a.differing[c.Service] = true
		}
		for name := range p.Ejections { // Another pacer may have recorded one.
			a.differing[name] = true
		}
		a.problems = p.Problems
	}
}

// finishAudit adopts what an audit has read, and queues a pass for each service that needs one.
func (w *worker) finishAudit(a *audit) {
	touched := a.replaces.Touched
	w.isAuditing, a.replaces.Touched = false, nil
	w.noteFullRead(a.took)
	switch {
	case w.haproxy.observed != a.replaces || !w.haproxy.isKnown():
		// Another read has overtaken it, but may have been answered before a restart that the audit saw.
		if a.err == nil && a.whole.LacksFill() {
			w.watchAt = time.Now()
		}
		return
	case a.err != nil:
		w.fail(a.err, w.haproxy.retry.afterFailure(w.config.Poll))
		return
	}
	isNewProcess := false
	w.locked(func() {
		isNewProcess = w.adopt(a.reading)
		if !isNewProcess {
			a.whole.CatchUp(a.replaces, touched)
			w.record.LastAttempt, w.record.LastSuccess = time.Now(), time.Now()
		}
	})
	if isNewProcess {
		return
	}
	if w.haproxy.state != inStep {
		w.markDirty(app.GlobalScope)
	}
	for name := range a.differing {
		p := w.progress[name]
		isExpected := len(p.held)+len(p.unfinished) > 0 || w.memory[name].KeepsAny() || !w.movedAt[name].IsZero() || w.ejected[name] != nil
		w.dirty[name], w.drifted[name] = true, !isExpected && !touched.Services[name]
	}
	for _, name := range slices.Concat(slices.Collect(maps.Keys(a.problems)), slices.Collect(maps.Keys(w.progress))) {
		if p := w.progress[name]; !slices.Equal(a.problems[name], p.problems) || len(p.held) > 0 {
			w.markDirty(name)
		}
	}
	w.config.OnPass(Pass{Target: w.target.String(), Full: true, Duration: a.took})
}
