package pacing

import "time"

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
