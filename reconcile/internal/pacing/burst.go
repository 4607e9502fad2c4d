package pacing

import "time"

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
