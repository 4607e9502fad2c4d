// Package feed decides when to read the source, and keeps the last good word on every app in a catalog.
// A sink hears which services have changed.
//
// It knows nothing of any HAProxy.
package feed

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/faultlog"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/internal/pacing"
	"github.com/pacer/pacer/reconcile/wake"
)

const (
	// RecheckInterval is how often the apps that ask for it are read again.
	RecheckInterval = time.Second
	// MaxRechecks is the most such apps. For more, as when no name resolves, polling is kinder to the source.
	MaxRechecks = 50
	// streamPatience is how long the first list waits for the stream, without which it would be read twice.
	streamPatience = 500 * time.Millisecond
	// livenessPatience is how long it waits for the liveness, without which a task that was drained meanwhile would serve.
	livenessPatience = time.Second
	// MinListGap keeps a storm of events that name no app from becoming a storm of full reads.
	MinListGap = 200 * time.Millisecond
)

// urgency says how soon a full list is wanted.
type urgency uint8

const (
	notWanted urgency = iota
	// wantedSoon respects the backoff from a source that fails, and wantedNow does not.
	wantedSoon
	wantedNow
)

// Settings say what a feed reads, and how often.
type Settings struct {
	Source   app.Source
	Liveness app.Liveness
	// Selection says which apps get services, for messages.
	Selection string
	// Poll is the time between lists while there is no stream, and Resync that between full passes.
	Poll, Resync time.Duration
	// SpacesLists lets a resync leave out its list, if the stream is lossless and the list is costly.
	SpacesLists bool
	Log         zerolog.Logger
}

// sink hears from a feed. Its methods are called under the feed's locks, and must not block.
type sink interface {
	// Update gets each change of the apps, in order. Since is when the oldest event behind it came, if any did.
	Update(u desired.Update, since time.Time)
	// ReadEnded follows a call of [Feed.UnreadServices] that found a read to wait for.
	ReadEnded()
	// Resync says that all of HAProxy is due to be compared.
	Resync()
}

// Feed keeps the catalog current. It implements [app.Watcher]. Each change of its state ends in advance,
// which starts the reads that are due.
type Feed struct {
	settings              Settings
	sink                  sink
	Catalog               *catalog
	lists, stream, leader *faultlog.Log
	reads                 sync.WaitGroup
	readingOnce           sync.Mutex
	// rejudges has a lock of its own, since the liveness may hold its lock while it adds to them.
	rejudges struct {
		sync.Mutex
		apps map[string]bool
		wake wake.Signal
	}

	mu sync.Mutex
	// ctx is nil until the feed runs. It ends the reads that events start, as callbacks have no context.
	ctx   context.Context //nolint:containedctx // See above.
	timer *time.Timer
	queue *pacing.Queue
	state app.SourceStatus

	wanted          urgency
	isListing       bool
	isLossless      bool
	hasManyRechecks bool
	listFailures    int
	// holders counts the HAProxies whose held removals only a list can confirm.
	holders int
	// isAwaited is set if a worker is to hear when a read has ended.
	isAwaited bool
	// wantedSince and listingSince are when the oldest event came that waits for the next list, and
	// for the one in flight.
	wantedSince, listingSince time.Time
	// No list begins before notBefore. One is due at pollAt if the source is polled, and at resyncAt
	// unless that is before restedAt and the stream is lossless.
	notBefore, pollAt, resyncAt, restedAt time.Time
	tickAt                                time.Time
}

// New does no I/O.
func New(settings Settings, sink sink) *Feed {
	f := &Feed{
		settings: settings, sink: sink, Catalog: newCatalog(settings, sink), queue: pacing.New(time.Now()),
		lists:  faultlog.New(settings.Log, zerolog.ErrorLevel, "reading the apps"),
		stream: faultlog.New(settings.Log, zerolog.WarnLevel, "following the event stream"),
		leader: faultlog.New(settings.Log, zerolog.WarnLevel, "reaching Marathon's leader"),
	}
	f.rejudges.apps, f.rejudges.wake = map[string]bool{}, wake.NewSignal()
	return f
}

// ReadOnce lists the apps, and has the liveness judge them, which must be running. If only the pods fail,
// it takes in the rest, and returns their error apart.
func (f *Feed) ReadOnce(ctx context.Context) (podsErr, err error) {
	podsErr, err = f.list(ctx, f.Catalog.Next(), time.Time{})
	if err != nil {
		return nil, err
	}
	f.settings.Liveness.Settle(ctx)
	var ids []string
	for _, a := range f.Catalog.Apps() {
		ids = append(ids, a.ID)
	}
	f.Catalog.rejudge(ids, time.Time{})
	f.ReadRelabelledOnce(ctx)
	return podsErr, nil
}

// Resync lists the apps at once, and then has HAProxy compared.
func (f *Feed) Resync() {
	f.change(func() { f.wanted, f.resyncAt = wantedNow, time.Now() })
}

// NoteHolding says that one more HAProxy, or one fewer, has held removals. The feed polls while any has.
func (f *Feed) NoteHolding(isHolding bool) {
	f.change(func() {
		if isHolding {
			f.holders++
			f.wantList(time.Time{})
		} else {
			f.holders--
		}
	})
}

// Run follows the source and the liveness until ctx ends. It tells onProblems of an app's problems before
// and after each change.
func (f *Feed) Run(ctx context.Context, onProblems func(last, now []app.Problem)) {
	f.Catalog.onProblems = onProblems
	var owners sync.WaitGroup
	owners.Go(func() { f.settings.Liveness.Run(ctx, f.verdictChanged) })
	settling, cancel := context.WithTimeout(ctx, livenessPatience)
	f.settings.Liveness.Settle(settling)
	cancel()
	f.Catalog.rejudge(nil, time.Time{})
	f.change(func() {
		now := time.Now()
		f.ctx, f.timer = ctx, time.NewTimer(0)
		f.pollAt, f.tickAt = now.Add(streamPatience), now.Add(RecheckInterval)
		f.resyncAt = order.Earliest(f.resyncAt, now.Add(f.settings.Resync))
	})
	owners.Go(func() { f.settings.Source.Watch(ctx, f) })
	for ctx.Err() == nil {
		select {
		case <-ctx.Done():
		case <-f.rejudges.wake:
			f.rejudges.Lock()
			ids := slices.Sorted(maps.Keys(f.rejudges.apps))
			clear(f.rejudges.apps)
			f.rejudges.Unlock()
			f.Catalog.rejudge(ids, time.Now())
			f.readRelabelled()
		case <-f.timer.C:
			f.tick()
		}
	}
	owners.Wait()
	// No read starts once the context has ended and the lock has been through our hands.
	f.change(func() { f.timer.Stop() })
	f.reads.Wait()
}

// tick does what has become due with time. Only run's goroutine writes tickAt.
func (f *Feed) tick() {
	now := time.Now()
	if now.Before(f.tickAt) {
		f.change(func() {})
		return
	}
	f.Catalog.expireOverrides(now)
	f.readRelabelled()
	rechecks, deploying := f.Catalog.tidy()
	f.change(func() {
		f.tickAt, f.hasManyRechecks = now.Add(RecheckInterval), len(rechecks) > MaxRechecks
		f.queue.Tidy(now)
		if f.hasManyRechecks {
			return
		}
		// With no events, a deployment would otherwise be seen only at each poll.
		if !f.state.Streaming {
			rechecks = append(rechecks, deploying[:min(len(deploying), MaxRechecks-len(rechecks))]...)
		}
		for _, id := range rechecks {
			f.queue.Changed(id, now)
		}
	})
}

// change alters the feed's state, and starts whatever that makes due.
func (f *Feed) change(alter func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	alter()
	if f.ctx != nil && f.ctx.Err() == nil {
		f.advance(time.Now())
	}
}

// finish is change for the end of a read. It also tells the workers, if one may be waiting for that.
func (f *Feed) finish(alter func()) {
	f.change(func() {
		alter()
		if f.isAwaited {
			f.isAwaited = false
			f.sink.ReadEnded()
		}
	})
}

// UnreadServices returns the services that a read is queued or under way for, as [catalog.servicesAwaiting]
// does. The workers hear when the next of those reads has ended.
func (f *Feed) UnreadServices() map[string]time.Time {
	f.mu.Lock()
	defer f.mu.Unlock()
	unread := f.queue.Unread()
	if since := order.Earliest(f.wantedSince, f.listingSince); !since.IsZero() {
		unread[""] = since
	}
	f.isAwaited = f.isAwaited || len(unread) > 0
	return f.Catalog.servicesAwaiting(unread)
}

// advance starts the reads that are due, and sets the timer for the next.
func (f *Feed) advance(now time.Time) {
	if !now.Before(f.resyncAt) && f.needsNoList(now) {
		f.resyncAt, f.state.Heartbeat = now.Add(f.settings.Resync), now
		f.sink.Resync()
	}
	next := f.tickAt
	if at := f.nextList(); !f.isListing && at.After(now) {
		next = order.Earliest(next, at)
	} else if !f.isListing {
		read, since, isResync := f.Catalog.Next(), f.wantedSince, !now.Before(f.resyncAt)
		if isResync {
			f.resyncAt = now.Add(f.settings.Resync)
		}
		f.isListing, f.wanted, f.listingSince, f.wantedSince = true, notWanted, since, time.Time{}
		f.reads.Go(func() { f.relist(read, since, isResync) })
	}
	// Single reads wait for the first list. Nothing is done without it, and it tells the source how to judge them.
	for !f.isListing || !f.state.LastAttempt.IsZero() {
		app, since, wait := f.queue.Take(now)
		if app == "" {
			if wait > 0 {
				next = order.Earliest(next, now.Add(wait))
			}
			break
		}
		read := f.Catalog.Next()
		f.reads.Go(func() { f.fetch(app, read, since) })
	}
	f.timer.Reset(next.Sub(now))
}

// needsNoList reports whether a resync can do without its list, as the stream has told of every change.
func (f *Feed) needsNoList(now time.Time) bool {
	isCurrent := f.state.Streaming && f.isLossless && f.wanted == notWanted && f.listFailures == 0 && !f.isListing
	return f.settings.SpacesLists && isCurrent && now.Before(f.restedAt)
}

// nextList returns when the next full list is due.
func (f *Feed) nextList() time.Time {
	at := f.resyncAt
	if !f.state.Streaming || f.listFailures > 0 || f.hasManyRechecks || f.holders > 0 {
		at = order.Earliest(at, f.pollAt)
	}
	if f.wanted == wantedNow || f.wanted == wantedSoon && f.listFailures == 0 {
		at = time.Time{}
	}
	if at.Before(f.notBefore) {
		return f.notBefore
	}
	return at
}

func (f *Feed) verdictChanged(app string) {
	f.rejudges.Lock()
	defer f.rejudges.Unlock()
	f.rejudges.apps[app] = true
	f.rejudges.wake.Raise()
}

// Changed implements [app.Watcher].
func (f *Feed) Changed(app string) {
	f.change(func() {
		if app == "" {
			f.wantList(time.Now())
		} else {
			f.queue.Changed(app, time.Now())
		}
	})
}

func (f *Feed) wantList(since time.Time) {
	f.wanted, f.wantedSince = max(f.wanted, wantedSoon), order.Earliest(f.wantedSince, since)
}

// Told implements [app.Watcher]. The lock is held throughout, so that the removal of a service's last task
// finds the read that it is to wait for.
func (f *Feed) Told(news app.News) {
	if news.App.ID == "" {
		f.Changed("")
		return
	}
	f.change(func() {
		now := time.Now()
		needsRead := f.Catalog.tell(news, now)
		if needsRead || news.Patience == 0 {
			f.queue.Changed(news.App.ID, now)
		} else {
			f.queue.Confirm(news.App.ID, now, news.Patience)
		}
	})
}

// Streaming implements [app.Watcher].
func (f *Feed) Streaming(isLossless bool, err error) {
	isNews := f.stream.Note(err) || err == nil
	f.change(func() {
		f.state.Streaming, f.state.StreamLost, f.isLossless = err == nil, err != nil && !errors.Is(err, app.ErrNoStream), isLossless
		if isNews {
			f.wanted = wantedNow
		}
	})
}

// Answering implements [app.Watcher].
func (f *Feed) Answering(err error) {
	f.Catalog.noteSilence(err != nil)
	isBack := f.leader.Note(err) && err == nil
	f.change(func() {
		if isBack && (!f.state.Streaming || f.listFailures > 0) {
			f.wanted = wantedNow
		}
	})
}

// fetch reads one app into the catalog.
func (f *Feed) fetch(id string, read Sequence, since time.Time) {
	release := sync.OnceFunc(func() { f.change(func() { f.queue.Release(id, time.Now()) }) })
	a, err := f.settings.Source.App(app.WithSlot(f.ctx, release), id)
	switch {
	case err == nil:
		f.Catalog.putApp(id, &a, read, since)
	case errors.Is(err, app.ErrNoApp):
		f.Catalog.putApp(id, nil, read, since)
	case f.ctx.Err() == nil:
		// The list is tried until it works, and then covers every read that failed.
		f.settings.Log.Debug().Err(err).Str("app", id).Msg("reading one app failed, so all are read")
		f.Catalog.noteAppFailure(id)
		f.change(func() { f.wantList(since) })
	}
	f.finish(func() { f.queue.Done(id, time.Now()) })
}

// relist reads every app, and decides when to do so next. A resync is such a list and then an audit,
// one after the other so that a core is left for events.
func (f *Feed) relist(read Sequence, since time.Time, isResync bool) {
	began := time.Now()
	podsErr, err := f.list(f.ctx, read, since)
	if isResync {
		f.sink.Resync()
	}
	notice := f.Catalog.doubts().NoServices
	f.finish(func() {
		now, longest := time.Now(), min(f.settings.Poll, f.settings.Resync)
		gap, poll := max(MinListGap, now.Sub(began)), f.settings.Poll
		if err == nil && podsErr == nil {
			f.listFailures, f.restedAt = 0, now.Add(f.queue.RestAfterList(now.Sub(began)))
		} else {
			f.listFailures++
			gap, poll = MinListGap, wake.Backoff{First: MinListGap, Limit: longest}.After(f.listFailures)
		}
		f.isListing, f.listingSince, f.notBefore, f.pollAt = false, time.Time{}, now.Add(min(gap, longest)), now.Add(poll)
		if notice != "" && f.state.Notice == "" {
			f.settings.Log.Warn().Msg(notice)
		}
		f.state.Notice = notice
	})
}

// list reads every app into the catalog. If only the pods fail, it takes in the rest, and returns their error apart.
func (f *Feed) list(ctx context.Context, read Sequence, since time.Time) (podsErr, err error) {
	began := time.Now()
	f.change(func() { f.state.Heartbeat = began })
	list, err := f.settings.Source.Apps(ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	failure := cmp.Or(err, list.PodsFailure())
	f.lists.Note(failure)
	f.change(func() {
		f.state.LastAttempt, f.state.Heartbeat = time.Now(), time.Now()
		if failure == nil {
			f.state.LastSuccess = f.state.LastAttempt
		}
	})
	if err != nil {
		f.Catalog.noteListFailure()
		return nil, err
	}
	f.Catalog.putList(list, read, began, since)
	return list.PodsFailure(), nil
}

// Status never waits for the network.
func (f *Feed) Status() app.SourceStatus {
	f.mu.Lock()
	status := f.state
	f.mu.Unlock()
	status.Error, status.StreamError, status.LeaderError = f.lists.Current(), f.stream.Current(), f.leader.Current()
	known := f.Catalog.doubts()
	status.Notice, status.MatchesNoGroup = known.NoServices, known.MatchesNoGroup
	return status
}
