// Package pacing decides when each changed app is read: at once when idle, and merged under a burst.
// It also makes full reads wait for changes.
package pacing

import (
	"maps"
	"time"
)

const (
	maxFetches = 8
	// BurstEvents within burstWindow make a burst.
	BurstEvents = 16
	burstWindow = 32 * time.Millisecond
	// BurstQuiet without an event ends it.
	BurstQuiet = 30 * time.Millisecond
	// During a burst, apps wait so that their events merge: but no longer than maxWait, and no more
	// than maxWaiting of them, so that little is left to do when it ends.
	maxWait    = time.Second
	maxWaiting = 256
)

// Queue holds the apps that are to be read. It has no clock, and is not safe for concurrent use.
type Queue struct {
	queue []string
	// waiting and fetching say when the oldest event came of each app that is queued, or being read.
	waiting, fetching map[string]time.Time
	// asking holds the apps being read that take one of the maxFetches slots.
	asking map[string]bool
	// recent is a ring of the times of the last events.
	recent     [BurstEvents]time.Time
	next       int
	burstUntil time.Time
}

// New returns an empty queue.
func New() *Queue {
	return &Queue{waiting: map[string]time.Time{}, fetching: map[string]time.Time{}, asking: map[string]bool{}}
}

// Changed takes in an event.
func (q *Queue) Changed(app string, now time.Time) {
	if now.Sub(q.recent[q.next]) < burstWindow {
		q.burstUntil = now.Add(BurstQuiet)
	}
	q.recent[q.next], q.next = now, (q.next+1)%BurstEvents
	if _, isWaiting := q.waiting[app]; !isWaiting {
		q.waiting[app], q.queue = now, append(q.queue, app)
	}
}

// Take returns an app to read now. If there is none, wait says when to ask again, or is zero if
// only an event or the end of a read can change the answer.
func (q *Queue) Take(now time.Time) (app string, since time.Time, wait time.Duration) {
	if len(q.asking) >= maxFetches {
		return "", time.Time{}, 0
	}
	for i, app := range q.queue {
		if _, isFetching := q.fetching[app]; isFetching {
			continue
		}
		since := q.waiting[app]
		if wait := min(q.burstUntil.Sub(now), maxWait-now.Sub(since)); wait > 0 && len(q.queue) <= maxWaiting {
			return "", time.Time{}, wait
		}
		copy(q.queue[1:], q.queue[:i])
		q.queue, q.fetching[app], q.asking[app] = q.queue[1:], since, true
		delete(q.waiting, app)
		return app, since, 0
	}
	return "", time.Time{}, 0
}

// Release frees the slot of an app whose read goes on.
func (q *Queue) Release(app string) { delete(q.asking, app) }

// Done says that the read of an app has ended.
func (q *Queue) Done(app string) {
	delete(q.asking, app)
	delete(q.fetching, app)
}

// IsAlone reports whether the app just taken is the only one that waits or has a slot.
func (q *Queue) IsAlone() bool { return len(q.queue) == 0 && len(q.asking) == 1 }

// Unread returns the apps that are queued or being read, each with the time of its oldest event.
func (q *Queue) Unread() map[string]time.Time {
	unread := maps.Clone(q.waiting)
	maps.Copy(unread, q.fetching)
	return unread
}
