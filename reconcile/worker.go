package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/apply"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/faultlog"
	"github.com/pacer/pacer/reconcile/internal/feed"
	"github.com/pacer/pacer/reconcile/internal/guard"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// watchInterval is how soon a restarted or reloaded HAProxy is noticed. Watching is much of what an
// idle sidecar costs.
const watchInterval = 400 * time.Millisecond

// worker keeps one HAProxy in step. It shares nothing with other workers but immutable services,
// so a target that hangs delays no other.
type worker struct {
	config *Config
	feed   *feed.Feed
	target haproxy.Target
	inbox  *inbox
	log    zerolog.Logger
	faults *faultlog.Log
	// saver is nil unless the target has a mirror.
	saver *saver
	// meter is nil unless the target is a [haproxy.TrafficReader].
	meter *meter
	// isHolding is what the feed was last told.
	isHolding bool
	// manyEntries is zero unless the worker runs, as only then can anything wait behind a large app.
	manyEntries int
	// saidNoChecks is set once the log has said that the transport cannot start checks.
	saidNoChecks bool

	// mu lets other goroutines read what follows. Only the worker writes it, so it reads without the lock.
	mu      sync.RWMutex
	desired *desired.State
	haproxy process
	memory  memory.Memory
	// progress has an entry for each service that has anything left to do or to report.
	progress map[string]progress
	// ejected is as in a [plan.History].
	ejected map[string]app.Ejections
	// backlogs has the long lists of routes and members that are on their way.
	backlogs []*apply.Backlog
	// inheritedGrace is the end of the grace period that HAProxy had recorded. It is zero until HAProxy has been read.
	inheritedGrace time.Time
	// record has the parts of the status that tell of the past.
	record TargetStatus

	guard guard.Guard
	// dirty holds the services that are due for a pass, and drifted those that only an audit found.
	dirty, drifted map[string]bool
	// since is when the oldest event behind dirty came.
	since   time.Time
	watchAt time.Time
	// startedAt is when an HAProxy last began to read the folder, and lookAt when to look for that process.
	startedAt, lookAt time.Time
	// polled holds the services that get another pass at pollAt.
	polled map[string]bool
	pollAt time.Time
	// movedAt is as in a [plan.History].
	movedAt map[string]time.Time
	// doubted is when the liveness last had doubts.
	doubted feed.Sequence
	release *release
	// doubts are those of the last pass.
	doubts                 desired.Doubts
	wantsAudit, isAuditing bool
	// followAt is when all of HAProxy may be read again for [worker.mustFollowOthers].
	followAt time.Time
	// backlogsInARow counts those that have been sent since there was none.
	backlogsInARow int
	// wasUnread is the [desired.Doubts.IsUnread] of the last turn.
	wasUnread bool
}

func newWorker(config *Config, f *feed.Feed, i *inbox, target haproxy.Target) *worker {
	log := config.Log.With().Str("haproxy", target.String()).Logger()
	w := &worker{
		config: config, feed: f, target: target, inbox: i,
		log: log, faults: faultlog.New(log, zerolog.ErrorLevel, "reading HAProxy"),
		desired: desired.New(), memory: memory.Memory{}, progress: map[string]progress{}, ejected: map[string]app.Ejections{}, record: TargetStatus{Name: target.String()},
		guard: guard.Guard{Limits: config.Guard}, dirty: map[string]bool{}, drifted: map[string]bool{}, polled: map[string]bool{},
	}
	if mirror := config.Mirrors[target]; mirror != nil {
		w.saver = newSaver(mirror, log)
	}
	if reader, canRead := target.(haproxy.TrafficReader); canRead {
		w.meter = &meter{reader: reader, faults: faultlog.New(log, zerolog.WarnLevel, "reading HAProxy's statistics")}
	}
	return w
}

// isSidecar reports whether the worker runs, so that later passes will follow.
func (w *worker) isSidecar() bool { return w.manyEntries > 0 }

// run takes a turn whenever there is mail, and whenever it is time to look at HAProxy.
func (w *worker) run(ctx context.Context) {
	var owned sync.WaitGroup
	defer owned.Wait()
	defer w.startSaver(ctx, w.inbox.noteStart)()
	if w.meter != nil {
		owned.Go(func() { w.followTraffic(ctx) })
	}
	w.watchAt, w.manyEntries = time.Now().Add(watchInterval), cmp.Or(w.manyEntries, manyEntries)
	w.movedAt = map[string]time.Time{}
	timer := time.NewTimer(watchInterval)
	defer timer.Stop()
	graceful, cancel := withGrace(ctx, passGrace)
	defer cancel()
	for {
		select {
		case <-ctx.Done():
		case <-w.inbox.wake:
		case <-timer.C:
		}
		if ctx.Err() != nil {
			return
		}
		w.turn(graceful, &owned)
		timer.Reset(time.Until(order.Earliest(w.watchAt, order.Earliest(w.pollAt, w.lookAt))))
	}
}

// turn does all that is due. It does not depend on what woke the worker.
func (w *worker) turn(ctx context.Context, owned *sync.WaitGroup) {
	e, m := w.collect()
	if m.audited != nil {
		w.finishAudit(m.audited)
	}
	if m.hasReadEnded {
		w.endWaits()
	}
	w.lookForNewProcess(ctx, m.isStarting)
	if now := time.Now(); !now.Before(w.watchAt) {
		w.watchAt = now.Add(watchInterval)
		w.watch(ctx, e)
		w.markDirty(w.guard.Due(e, w.memory)...)
		for name, p := range w.progress {
			if !p.retry.at.IsZero() && !now.Before(p.retry.at) {
				w.markDirty(name)
			}
		}
	} else if w.guard.Released != nil {
		w.markDirty(w.guard.Due(e, w.memory)...)
	}
	if !w.pollAt.IsZero() && !time.Now().Before(w.pollAt) {
		w.pollAt = time.Time{}
		w.markDirty(takeAll(w.polled)...)
	}
	w.work(ctx, e)
	w.handOver(e)
	if w.wantsAudit && !w.isAuditing && w.haproxy.isKnown() && e.HasList {
		owned.Go(w.startAudit(ctx, e))
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.record.Heartbeat = time.Now()
}

// watch asks, on a fresh connection, which process serves now. It also keeps up with another pacer's work.
func (w *worker) watch(ctx context.Context, e desired.Evidence) {
	var query haproxy.Query
	if w.mustFollowOthers(e) {
		// With no list there is nothing to compare, and so no audit.
		w.wantsAudit, query.All = w.wantsAudit || e.HasList, !e.HasList
	}
	began := time.Now()
	err := w.readOnce(ctx, query)
	if query.All {
		w.noteFullRead(time.Since(began))
	}
	switch h := &w.haproxy; {
	case ctx.Err() != nil:
	case err != nil && !errors.Is(err, apply.ErrNewProcess):
		// No pass is tried until HAProxy answers again.
		w.fail(err, retry{at: time.Now().Add(maxRetry)})
	case h.retry.failures == 0:
		w.locked(func() { h.retry = retry{} })
	}
}

// work makes a pass, if one is due, and then sends a slice of any backlog.
func (w *worker) work(ctx context.Context, e desired.Evidence) {
	h := &w.haproxy
	// What keeps HAProxy from being called filled may have ended with no change to any service.
	mayBeFilled := h.state == filling && e.HasList && e.Doubts != w.doubts
	if !h.isKnown() || mayBeFilled {
		w.markDirty(app.GlobalScope)
	}
	// With no list, a pass can still give a new process what the last one had.
	canRestore := w.memory.HasLost() && (!h.isKnown() || w.dirty[app.GlobalScope] || w.hasFailures())
	var err error
	switch {
	case time.Now().Before(h.retry.at):
	case len(w.dirty) == 0:
		if w.guard.Released != nil && !w.hasFailures() && len(w.backlogs) == 0 {
			w.release = nil
		}
	case e.HasList || canRestore || len(w.backlogs) > 0:
		err = w.passDirty(ctx, e)
	case !h.isKnown():
		// There is nothing to compare with yet, but HAProxy may be ready, and may be restarted.
		if err = w.readOnce(ctx, haproxy.Query{All: true}); err == nil {
			w.faults.Note(nil)
		}
	default:
		err = w.sendBlocks(ctx)
	}
	if err == nil {
		err = w.advanceBacklogs(ctx)
	}
	switch {
	case errors.Is(err, apply.ErrNewProcess), errors.Is(err, errRelabelled):
		w.inbox.wake.Raise()
	case err != nil && ctx.Err() == nil:
		w.fail(err, h.retry.afterFailure(w.config.Poll))
	}
}

func (w *worker) passDirty(ctx context.Context, e desired.Evidence) error {
	began := time.Now()
	out, err := w.pass(ctx, takeAll(w.dirty), e, false)
	if err != nil || ctx.Err() != nil {
		return errors.Join(err, ctx.Err())
	}
	w.doubts = e.Doubts
	w.report(out, began)
	failsRelease := func(c *plan.Change) bool { return c.Loss == plan.LossForced && c.HasFailed() }
	if w.guard.Released != nil && len(w.backlogs) == 0 && !slices.ContainsFunc(out.Changes, failsRelease) {
		w.release = nil
	}
	mayFreeSpare := func(c *plan.Change) bool {
		return c.Err == nil && c.IsOnSpare() && (c.Op == haproxy.OpRemoveBackend || c.Op == haproxy.OpRemoveServer)
	}
	if slices.ContainsFunc(out.Changes, mayFreeSpare) {
		for name, p := range w.progress {
			if slices.ContainsFunc(p.problems, func(p app.Problem) bool { return p.Code == app.NoSpareBackend || p.Code == app.SpareBorrowed }) {
				w.markDirty(name)
				w.inbox.wake.Raise()
			}
		}
	}
	// No list can end the hold of another group's service, so that is no reason to poll.
	if _, isHolding := w.memory.HoldsAny(); isHolding != w.isHolding {
		w.isHolding = isHolding
		w.feed.NoteHolding(isHolding)
	}
	return nil
}

// fail notes that HAProxy cannot be read, and when to try again.
func (w *worker) fail(err error, next retry) {
	w.faults.Note(err)
	w.locked(func() {
		w.haproxy.state, w.haproxy.retry, w.record.LastAttempt = unreachable, next, time.Now()
		w.haproxy.hasOlderFormat = errors.Is(err, haproxy.ErrOlderFormat)
	})
}

func (w *worker) locked(write func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	write()
}
