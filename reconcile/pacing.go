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
	// waiting says when each queued app's oldest event came.
	waiting  map[string]time.Time
	fetching map[string]bool
	// recent is a ring of the times of the last events.
	recent     [burstEvents]time.Time
	next       int
	burstUntil time.Time
}

func newPacing() *pacing {
	return &pacing{waiting: map[string]time.Time{}, fetching: map[string]bool{}}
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
		if p.fetching[app] {
			continue
		}
		since := p.waiting[app]
		if wait := min(p.burstUntil.Sub(now), maxWait-now.Sub(since)); wait > 0 && len(p.queue) <= maxWaiting {
			return "", time.Time{}, wait
		}
		copy(p.queue[1:], p.queue[:i])
		p.queue, p.fetching[app] = p.queue[1:], true
		delete(p.waiting, app)
		return app, since, 0
	}
	return "", time.Time{}, 0
}

func (p *pacing) done(app string) { delete(p.fetching, app) }

// isAlone reports whether the app just taken is the only one that waits or is being read.
func (p *pacing) isAlone() bool { return len(p.queue) == 0 && len(p.fetching) == 1 }
