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
	recheckInterval = time.Second
	maxRechecks     = 50
	streamPatience  = 500 * time.Millisecond
	// minListGap keeps a storm of events that name no app from becoming a storm of full reads.
	minListGap = 200 * time.Millisecond
)

// feed keeps the catalog current while the reconciler runs. It implements [Watcher].
type feed struct {
	*Reconciler
	// ctx ends the reads that events start. Events come through callbacks, which have no context.
	ctx     context.Context //nolint:containedctx // See above.
	fetches sync.WaitGroup
	judge   signal

	mu       sync.Mutex
	pacing   *pacing
	timer    *time.Timer
	rechecks map[string]bool
	rejudges map[string]bool
	// listSince is when the oldest event that waits for a full list came.
	listSince time.Time
}

// signal wakes a goroutine. Any number of calls before it wakes count as one.
type signal chan struct{}

func newSignal() signal { return make(signal, 1) }

func (s signal) raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

func (r *Reconciler) runFeed(ctx context.Context) {
	f := &feed{Reconciler: r, ctx: ctx, judge: newSignal(), pacing: newPacing(), rechecks: map[string]bool{}, rejudges: map[string]bool{}}
	f.timer = time.AfterFunc(time.Hour, func() { f.locked(f.dispatch) })
	var owners sync.WaitGroup
	owners.Go(func() { r.config.Source.Watch(ctx, f) })
	owners.Go(func() { r.config.Liveness.Run(ctx, f.verdictChanged) })
	owners.Go(func() { f.keepListing(ctx) })

	ticker := time.NewTicker(recheckInterval)
	defer ticker.Stop()
	for f.judge.raise(); ctx.Err() == nil; {
		select {
		case <-ctx.Done():
		case <-f.judge:
			var ids []string
			f.locked(func() { ids = drain(f.rejudges) })
			r.catalog.rejudge(ids, time.Now())
		case now := <-ticker.C:
			f.locked(func() {
				for _, id := range drain(f.rechecks) {
					f.pacing.changed(id, now)
				}
				f.dispatch()
			})
		}
	}
	owners.Wait()
	// No read starts once the context has ended and the lock has been through our hands.
	f.locked(func() { f.timer.Stop() })
	f.fetches.Wait()
}

func drain(set map[string]bool) []string {
	defer clear(set)
	return slices.Sorted(maps.Keys(set))
}

func (f *feed) locked(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func (f *feed) verdictChanged(app string) {
	f.locked(func() { f.rejudges[app] = true })
	f.judge.raise()
}

// Changed implements [Watcher].
func (f *feed) Changed(app string) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if app != "" {
		f.pacing.changed(app, time.Now())
		f.dispatch()
		return
	}
	if f.listSince.IsZero() {
		f.listSince = time.Now()
	}
	f.relist.raise()
}

// Ended implements [Watcher].
func (f *feed) Ended(app, task string) {
	f.catalog.end(app, task)
	f.Changed(app)
}

// Streaming implements [Watcher].
func (f *feed) Streaming(err error) {
	if f.source.noteStream(err) || err == nil {
		f.relist.raise()
	}
}

// dispatch starts the reads that are due. The caller holds the lock.
func (f *feed) dispatch() {
	for f.ctx.Err() == nil {
		app, since, wait := f.pacing.take(time.Now())
		if app == "" {
			if wait > 0 {
				f.timer.Reset(wait)
			}
			return
		}
		isAlone := f.pacing.isAlone()
		f.fetches.Go(func() { f.fetch(app, since, isAlone) })
	}
}

func (f *feed) fetch(id string, since time.Time, isAlone bool) {
	if isAlone {
		services := f.catalog.servicesOf(id)
		f.post(func(m *mail) { m.expected = services })
	}
	read := f.catalog.now()
	app, err := f.config.Source.App(f.ctx, id)
	switch {
	case err == nil:
		f.catalog.putApp(id, &app, read, since)
	case errors.Is(err, ErrNoApp):
		f.catalog.putApp(id, nil, read, since)
	case f.ctx.Err() == nil:
		// The list is tried until it works, and then covers every read that failed.
		f.config.Log.Debug().Err(err).Str("app", id).Msg("reading one app failed, so all are read")
		f.Changed("")
	}
	f.locked(func() {
		if app.Recheck {
			f.rechecks[id] = true
		}
		f.pacing.done(id)
		f.dispatch()
	})
}

// recheck queues the apps that ask for it, unless there are so many that polling is kinder to the
// source, as when no name resolves.
func (f *feed) recheck(apps []App) bool {
	var ids []string
	for _, app := range apps {
		if app.Recheck {
			ids = append(ids, app.ID)
		}
	}
	if len(ids) > maxRechecks {
		return false
	}
	f.locked(func() {
		for _, id := range ids {
			f.rechecks[id] = true
		}
	})
	return true
}

// keepListing reads every app: at the start, on request, and on a timer whatever the events say.
// A full pass is such a list and then an audit, one after the other so that a core is left for events.
func (f *feed) keepListing(ctx context.Context) {
	// A list from before the stream began would only have to be read again.
	select {
	case <-ctx.Done():
	case <-f.relist:
	case <-time.After(streamPatience):
	}
	backoff, resyncAt := minListGap, time.Now().Add(f.config.Resync)
	for {
		var since time.Time
		f.locked(func() { since, f.listSince = f.listSince, time.Time{} })
		began := time.Now()
		isResync := f.wantsResync.Swap(false) || !began.Before(resyncAt)
		apps, err := f.list(ctx, since)
		if isResync {
			f.post(func(m *mail) { m.audit = true })
			resyncAt = time.Now().Add(f.config.Resync)
		}
		gap := max(minListGap, time.Since(began))
		canRecheck := f.recheck(apps)

		interval := time.Until(resyncAt)
		// Only a full list can confirm held removals, so they too make it poll.
		if !f.source.isStreaming() || f.isHolding() || !canRecheck {
			interval = min(interval, f.config.Poll)
		}
		if err != nil {
			interval, gap, backoff = min(interval, backoff), minListGap, min(2*backoff, f.config.Poll, f.config.Resync)
		} else {
			backoff = minListGap
		}
		due := time.After(interval)
		select {
		case <-ctx.Done():
			return
		case <-time.After(min(gap, interval)):
		}
		select {
		case <-ctx.Done():
			return
		case <-due:
		case <-f.relist:
		}
	}
}
