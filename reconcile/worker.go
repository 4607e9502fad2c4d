package reconcile

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"
)

const (
	// watchInterval is how soon a restarted or reloaded HAProxy is noticed. Watching is much of what an
	// idle sidecar costs.
	watchInterval = 400 * time.Millisecond
	// retryInterval is for servers that drain and for removals that are held.
	retryInterval = time.Second
	maxBackoff    = 30 * time.Second
)

// worker keeps one HAProxy in step. It shares nothing with other workers but immutable services,
// so a target that hangs delays no other.
type worker struct {
	syncer
	reconciler *Reconciler
	inbox      inbox
	// mirror is nil unless this worker's HAProxy is the one that is mirrored.
	mirror *mirroring

	// dirty holds the services that are due for a pass, and drifted those that only an audit found.
	dirty, drifted map[string]bool
	// since is when the oldest event behind dirty came.
	since   time.Time
	retries map[string]retry
	// refillRetry paces the full pass that is due whenever observed is nil.
	refillRetry retry
	process     string
	// doubted is when the liveness last had doubts.
	doubted tick
	// audits is not nil while an audit runs.
	audits chan audit
}

type retry struct {
	at       time.Time
	failures int
}

func (r retry) afterFailure(limit time.Duration) retry {
	return retry{time.Now().Add(min(watchInterval<<min(r.failures, 10), limit)), r.failures + 1}
}

func (w *worker) run(ctx context.Context) {
	var owned sync.WaitGroup
	defer owned.Wait()
	defer w.dropHeadStart()
	if w.mirror != nil {
		owned.Go(func() { w.mirror.run(ctx, &w.view) })
	}
	watch := time.NewTicker(watchInterval)
	defer watch.Stop()

	for wantsAudit := false; ; {
		select {
		case <-ctx.Done():
			return
		case <-w.inbox.wake:
		case <-watch.C:
			w.watch(ctx)
		case a := <-w.audits:
			w.finishAudit(a)
		}
		e, m, hasList := w.collect()
		isAhead := len(m.expected) > 0 && len(w.dirty) == 0
		if hasList {
			w.work(ctx, e)
		}
		if isAhead && w.observed != nil {
			w.startAhead(ctx, m.expected)
		}
		if wantsAudit = wantsAudit || m.audit; wantsAudit && w.audits == nil && w.observed != nil {
			wantsAudit = false
			owned.Go(w.startAudit(ctx))
		}
		w.board.beat()
	}
}

// watch notices a new process, and queues the retries that are due.
func (w *worker) watch(ctx context.Context) {
	w.dropHeadStart() // An open connection would keep a replaced process alive.
	process, err := w.identify(ctx)
	switch {
	case ctx.Err() != nil:
	case err != nil:
		w.lose(err)
		w.process, w.refillRetry.at = "", time.Now().Add(maxBackoff)
	case process.ID != w.process:
		if w.observed != nil {
			w.board.log.Info().Msg("HAProxy was restarted or reloaded: refilling it")
		}
		w.setObserved(nil)
		w.process, w.refillRetry = process.ID, retry{}
	}
	for name, r := range w.retries {
		if time.Now().After(r.at) {
			w.dirty[name] = true
		}
	}
}

// lose forgets what was known of HAProxy, so that the next pass reads all of it.
func (w *worker) lose(err error) {
	w.setObserved(nil)
	w.board.noteFailure(err)
}

func (w *worker) work(ctx context.Context, e evidence) {
	if e.force {
		for name := range w.guard.holds {
			w.dirty[name] = true
		}
	}
	isRefill := w.observed == nil
	if isRefill && !e.force && time.Now().Before(w.refillRetry.at) || !isRefill && len(w.dirty) == 0 {
		return
	}
	switch err := w.passDirty(ctx, e); {
	case err == nil:
		w.process, w.refillRetry = w.observed.process.ID, retry{}
	case errors.Is(err, errNewProcess):
		w.setObserved(nil)
		w.inbox.wake.raise()
	case ctx.Err() == nil:
		w.lose(err)
		w.refillRetry = w.refillRetry.afterFailure(w.reconciler.config.Poll)
	}
}

func (w *worker) passDirty(ctx context.Context, e evidence) error {
	began, wasHolding := time.Now(), len(w.guard.holds) > 0
	var out outcome
	var err error
	if services := drain(w.dirty); w.observed == nil {
		out, err = w.refill(ctx, e)
	} else {
		out, err = w.pass(ctx, services, e, false)
	}
	if err != nil || ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	}
	w.lost = nil
	if audited := w.observed.touched; audited != nil {
		for _, name := range out.scope {
			audited.services[name] = true
		}
	}
	w.schedule(out)
	w.publish(out, began)
	if slices.ContainsFunc(out.changes, (*change).mayFreeSpare) {
		for _, name := range w.board.servicesWith(NoSpareBackend) {
			w.dirty[name] = true
			w.inbox.wake.raise()
		}
	}
	if !wasHolding && len(w.guard.holds) > 0 {
		w.reconciler.relist.raise()
	}
	return nil
}

// schedule decides which services need another pass, and when.
func (w *worker) schedule(out outcome) {
	next := map[string]retry{}
	for _, c := range slices.Concat(out.held, out.changes) {
		switch {
		case c.err != nil && !errors.Is(c.err, ErrBusy):
			next[c.Service] = w.retries[c.Service].afterFailure(maxBackoff)
		case next[c.Service].failures == 0 && (c.err != nil || w.guard.holds[c.Service] != nil):
			// A little early, so that the watch one interval on does not just miss it.
			next[c.Service] = retry{at: time.Now().Add(retryInterval - watchInterval/2)}
		}
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	takeScope(w.retries, out)
	maps.Copy(w.retries, next)
	for name, last := range takeScope(w.lastGood, out) {
		if w.guard.holds[name] != nil {
			w.lastGood[name] = last
		}
	}
	for name, addrs := range takeScope(w.desired.ended, out) {
		if next[name].failures > 0 {
			w.desired.ended[name] = addrs
		}
	}
}

// publish tells the board, the log, the mirror and the observer of a pass.
func (w *worker) publish(out outcome, began time.Time) {
	pass := Pass{Target: w.target.String(), Full: out.full, Duration: time.Since(began), Operations: w.board.note(out, w.observed)}
	if !w.since.IsZero() && len(pass.Operations) > 0 {
		pass.Latency = time.Since(w.since)
	}
	for _, op := range pass.Operations {
		if w.drifted[op.Service] && op.Error == "" {
			pass.Drift++
		}
	}
	w.since = time.Time{}
	clear(w.drifted)
	if w.mirror != nil && (out.full || len(out.changes) > 0) {
		w.mirror.noteChange(w.observed)
	}
	if observe := w.reconciler.config.OnPass; observe != nil {
		observe(pass)
	}
}
