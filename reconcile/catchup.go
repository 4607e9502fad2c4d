package reconcile

import (
	"context"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// A new HAProxy process lacks what has changed since the save that it read, and starting takes it a while.
// So its requests wait for as long as it has [entry.BehindKey], and the worker hurries to catch up with it.

// firstLook is the shortest time between two looks for a process that is starting.
const firstLook = 2 * time.Millisecond

// lookForNewProcess asks often which process serves, once an HAProxy has begun to read the folder. That one
// lacks whatever changes while it starts, so it must not wait for the next watch. The looks thin out with time.
func (w *worker) lookForNewProcess(ctx context.Context, isStarting bool) {
	now := time.Now()
	if isStarting {
		w.startedAt, w.lookAt = now, now
	}
	if w.lookAt.IsZero() || now.Before(w.lookAt) {
		return
	}
	// A failure is to be expected while one process makes way for the next.
	_ = w.readOnce(ctx, haproxy.Query{})
	wait := max(now.Sub(w.startedAt)/32, firstLook)
	w.lookAt = time.Now().Add(wait)
	if wait >= watchInterval {
		w.lookAt = time.Time{}
	}
}

var stopWaiting = []haproxy.Command{{Verb: haproxy.DeleteEntry, Key: entry.BehindKey}}

// markCaughtUp lets the waiting requests through after a pass. If that fails, HAProxy soon does so by itself.
func (w *worker) markCaughtUp(ctx context.Context, c connection, isFull bool) {
	if c.Observed().Entries[entry.BehindKey] == "" {
		return
	}
	// A full pass takes a while too, so the requests also wait for the news that has come during it.
	if news := w.inbox.servicesWithNews(); isFull && len(news) > 0 {
		w.markDirty(news...)
		return
	}
	c.Record(stopWaiting, c.Send(ctx, stopWaiting))
}

// spareTheWait lets them through before the first pass over a new process, if the cluster is at rest.
func (w *worker) spareTheWait(ctx context.Context, c connection, services []string) {
	isOnlyNew := w.haproxy.state == unknown && w.haproxy.wasFilled && len(services) == 1
	if !isOnlyNew || w.hasFailures() || !w.saver.isSettled() || w.feed.Catalog.HasDeployment() {
		return
	}
	if _, err := c.Read(ctx, haproxy.Query{}); err == nil {
		c.Send(ctx, stopWaiting)
	}
}
