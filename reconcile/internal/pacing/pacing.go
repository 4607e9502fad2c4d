// Package pacing decides when each changed app is read: at once when idle, merged under a burst, and
// after a rest if the last read was costly.
package pacing

import (
	"maps"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// A read that only confirms begins while fewer than maxConfirms are under way.
	maxFetches, maxConfirms = 8, 2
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
	// asking says when each read began that takes one of the maxFetches slots.
	asking map[string]time.Time
	// unconfirmed says when each app is due for a read that can wait. None is due before nextConfirm,
	// apart from those in due.
	unconfirmed map[string]time.Time
	nextConfirm time.Time
	due         []string
	rests       map[string]rest
	// changes follows the events that need a read at once, and events follows all.
	changes, events burst
	random          *rand.Rand
}

// New returns an empty queue. The time seeds its jitter, which keeps several pacers out of step.
func New(now time.Time) *Queue {
	return &Queue{
		waiting: map[string]time.Time{}, fetching: map[string]time.Time{}, asking: map[string]time.Time{},
		unconfirmed: map[string]time.Time{}, rests: map[string]rest{}, random: rand.New(rand.NewPCG(uint64(now.UnixNano()), 0)),
	}
}

// Changed takes in an event that needs a read.
func (q *Queue) Changed(app string, now time.Time) {
	q.changes.add(now)
	q.events.add(now)
	if _, isWaiting := q.waiting[app]; !isWaiting {
		q.waiting[app], q.queue = now, append(q.queue, app)
	}
}

// Confirm takes in an event whose read can wait, for between half of patience and all of it.
func (q *Queue) Confirm(app string, now time.Time, patience time.Duration) {
	q.events.add(now)
	at := now.Add(q.stretch(patience/2, 2))
	if last, exists := q.unconfirmed[app]; !exists || at.Before(last) {
		q.unconfirmed[app] = at
		q.expect(at)
	}
}

// expect has the confirming reads looked at again by some time.
func (q *Queue) expect(at time.Time) {
	if at.Before(q.nextConfirm) {
		q.nextConfirm = at
	}
}

// Take returns an app to read now, and when its oldest event came unless the read only confirms. If there
// is no app, wait says when to ask again, or is zero if only an event or the end of a read can change that.
func (q *Queue) Take(now time.Time) (app string, since time.Time, wait time.Duration) {
	app, wait = q.takeChanged(now)
	if app == "" {
		var confirmWait time.Duration
		app, confirmWait = q.takeUnconfirmed(now)
		wait = shortest(wait, confirmWait)
	}
	if app == "" {
		return "", time.Time{}, wait
	}
	since = q.waiting[app]
	q.fetching[app], q.asking[app] = since, now
	delete(q.waiting, app)
	delete(q.unconfirmed, app)
	return app, since, 0
}

func (q *Queue) takeChanged(now time.Time) (app string, wait time.Duration) {
	if len(q.asking) >= maxFetches {
		return "", 0
	}
	for i, app := range q.queue {
		if _, isFetching := q.fetching[app]; isFetching {
			continue
		}
		if merging := q.changes.wait(q.waiting[app], now); merging > 0 && len(q.queue) <= maxWaiting {
			return "", shortest(wait, merging)
		}
		if resting := q.rests[app].beforeChange(now); resting > 0 {
			wait = shortest(wait, resting)
			continue
		}
		copy(q.queue[1:], q.queue[:i])
		q.queue = q.queue[1:]
		return app, 0
	}
	return "", wait
}

func (q *Queue) takeUnconfirmed(now time.Time) (app string, wait time.Duration) {
	if len(q.asking) >= maxConfirms {
		return "", 0
	}
	if len(q.due) == 0 && !now.Before(q.nextConfirm) {
		q.findDue(now)
	}
	for ; len(q.due) > 0; q.due = q.due[1:] {
		app = q.due[0]
		at, isPending := q.confirmAt(app)
		if !isPending || at.After(now) {
			continue
		}
		if merging := q.events.wait(at, now); merging > 0 {
			return "", merging
		}
		return app, 0
	}
	if len(q.unconfirmed) == 0 {
		return "", 0
	}
	return "", max(q.nextConfirm.Sub(now), time.Millisecond)
}

// findDue sets due and nextConfirm.
func (q *Queue) findDue(now time.Time) {
	q.nextConfirm = now.Add(maxConfirmRest)
	for app := range q.unconfirmed {
		switch at, isPending := q.confirmAt(app); {
		case !isPending:
		case !at.After(now):
			q.due = append(q.due, app)
		default:
			q.expect(at)
		}
	}
	slices.Sort(q.due)
}

// confirmAt returns when an app's confirming read may begin. It has none while another read is queued or under way.
func (q *Queue) confirmAt(app string) (at time.Time, isPending bool) {
	at, isPending = q.unconfirmed[app]
	_, isWaiting := q.waiting[app]
	_, isFetching := q.fetching[app]
	return latest(at, q.rests[app].confirmAt), isPending && !isWaiting && !isFetching
}

// Release frees the slot of an app whose read goes on, but no longer costs the source anything.
func (q *Queue) Release(app string, now time.Time) {
	if began, isAsking := q.asking[app]; isAsking {
		q.rests[app] = q.restAfter(q.rests[app], now.Sub(began), now)
		delete(q.asking, app)
	}
}

// Done says that the read of an app has ended.
func (q *Queue) Done(app string, now time.Time) {
	q.Release(app, now)
	delete(q.fetching, app)
	if at, isPending := q.confirmAt(app); isPending {
		q.expect(at)
	}
}

// Tidy forgets the rests that are over.
func (q *Queue) Tidy(now time.Time) {
	maps.DeleteFunc(q.rests, func(_ string, r rest) bool { return now.After(latest(r.paidAt, r.confirmAt)) })
}

// Unread returns the apps that are queued or being read, each with the time of its oldest event.
func (q *Queue) Unread() map[string]time.Time {
	unread := maps.Clone(q.waiting)
	for app, since := range q.fetching {
		if !since.IsZero() {
			unread[app] = since
		}
	}
	return unread
}

// shortest ignores a zero.
func shortest(a, b time.Duration) time.Duration {
	if a == 0 || b == 0 {
		return max(a, b)
	}
	return min(a, b)
}

func latest(times ...time.Time) time.Time { return slices.MaxFunc(times, time.Time.Compare) }

const (
	// BurstEvents within burstWindow make a burst.
	BurstEvents = 16
	burstWindow = 32 * time.Millisecond
	// BurstQuiet without an event ends it.
	BurstQuiet = 30 * time.Millisecond
)

// burst notices when events come thick and fast.
type burst struct {
	// recent is a ring of the times of the last events.
	recent [BurstEvents]time.Time
	next   int
	until  time.Time
}

func (b *burst) add(now time.Time) {
	if now.Sub(b.recent[b.next]) < burstWindow {
		b.until = now.Add(BurstQuiet)
	}
	b.recent[b.next], b.next = now, (b.next+1)%BurstEvents
}

// wait returns how much longer a read that was due at some time waits for the burst to end.
func (b *burst) wait(due, now time.Time) time.Duration {
	return min(b.until.Sub(now), maxWait-now.Sub(due))
}

// Marathon's leader does not scale out, so each read is followed by a rest in proportion to the time
// that it took. A leader that is slow is then read less often.
const (
	// A read that a change needs earns a rest of changeFactor times its cost. Rests are taken only once they
	// add up to more than credit, so that the first few reads are at once, and last no longer than maxWait.
	changeFactor = 5
	credit       = time.Second

	confirmFactor                  = 100
	minConfirmRest, maxConfirmRest = time.Second, 30 * time.Second

	// listFactor keeps the lists of an idle pacer under 0.2% of the leader's time, with room for its pings.
	listFactor  = 650
	maxListRest = 15 * time.Minute

	// jitter is the most that a rest is stretched by.
	jitter = 1.2
)

// rest says when an app may be read again.
type rest struct {
	// paidAt is when the rests that its reads have earned are over.
	paidAt    time.Time
	confirmAt time.Time
}

// beforeChange returns how long a read that a change needs must still wait.
func (r rest) beforeChange(now time.Time) time.Duration {
	if !r.paidAt.After(now) {
		return 0
	}
	return r.paidAt.Sub(now) - credit
}

func (q *Queue) restAfter(last rest, cost time.Duration, now time.Time) rest {
	owed := latest(last.paidAt, now).Sub(now) + q.stretch(changeFactor*cost, jitter)
	confirm := min(max(confirmFactor*cost, minConfirmRest), maxConfirmRest)
	return rest{paidAt: now.Add(min(owed, credit+maxWait)), confirmAt: now.Add(q.stretch(confirm, jitter))}
}

// RestAfterList returns how long a list that only confirms the events waits after one that took so long.
func (q *Queue) RestAfterList(cost time.Duration) time.Duration {
	return q.stretch(min(listFactor*cost, maxListRest), jitter)
}

// stretch multiplies a time by a random number from 1 to most.
func (q *Queue) stretch(d time.Duration, most float64) time.Duration {
	return time.Duration(float64(d) * (1 + (most-1)*q.random.Float64()))
}
