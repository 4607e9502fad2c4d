package reconcile

import "time"

const (
	maxFetches = 8
	// A burst is burstEvents within burstWindow. It is over after burstQuiet without an event.
	burstEvents = 16
	burstWindow = 32 * time.Millisecond
	burstQuiet  = 30 * time.Millisecond
	// During a burst, apps wait so that their events merge: but no longer than maxWait, and no more
	// than maxWaiting of them, so that little is left to do when it ends.
	maxWait    = time.Second
	maxWaiting = 256
)

// pacing decides when each changed app is read: at once when idle, and merged under a burst. It has
// no clock, and is not safe for concurrent use.
type pacing struct {
	queue []string
	// waiting and fetching say when the oldest event came of each app that is queued, or being read.
	waiting, fetching map[string]time.Time
	// recent is a ring of the times of the last events.
	recent     [burstEvents]time.Time
	next       int
	burstUntil time.Time
}

func newPacing() *pacing {
	return &pacing{waiting: map[string]time.Time{}, fetching: map[string]time.Time{}}
}

func (p *pacing) changed(app string, now time.Time) {
	if now.Sub(p.recent[p.next]) < burstWindow {
		p.burstUntil = now.Add(burstQuiet)
	}
	p.recent[p.next], p.next = now, (p.next+1)%burstEvents
	if _, isWaiting := p.waiting[app]; !isWaiting {
		p.waiting[app], p.queue = now, append(p.queue, app)
	}
}

// take returns an app to read now. If there is none, wait says when to ask again, or is zero if
// only an event or the end of a read can change the answer.
func (p *pacing) take(now time.Time) (app string, since time.Time, wait time.Duration) {
	if len(p.fetching) >= maxFetches {
		return "", time.Time{}, 0
	}
	for i, app := range p.queue {
		if _, isFetching := p.fetching[app]; isFetching {
			continue
		}
		since := p.waiting[app]
		if wait := min(p.burstUntil.Sub(now), maxWait-now.Sub(since)); wait > 0 && len(p.queue) <= maxWaiting {
			return "", time.Time{}, wait
		}
		copy(p.queue[1:], p.queue[:i])
		p.queue, p.fetching[app] = p.queue[1:], since
		delete(p.waiting, app)
		return app, since, 0
	}
	return "", time.Time{}, 0
}

func (p *pacing) done(app string) { delete(p.fetching, app) }

// isAlone reports whether the app just taken is the only one that waits or is being read.
func (p *pacing) isAlone() bool { return len(p.queue) == 0 && len(p.fetching) == 1 }

// oldest returns when the oldest event came whose app is queued or being read, or limit if that is earlier.
func (p *pacing) oldest(limit time.Time) time.Time {
	if len(p.queue) > 0 {
		limit = earliest(limit, p.waiting[p.queue[0]])
	}
	for _, since := range p.fetching {
		limit = earliest(limit, since)
	}
	return limit
}

// earliest ignores a zero time.
func earliest(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}
