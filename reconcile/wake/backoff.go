package wake

import "time"

// Backoff is a wait that doubles with each failure in a row, from First up to Limit.
type Backoff struct{ First, Limit time.Duration }

// After returns the wait that follows so many failures.
func (b Backoff) After(failures int) time.Duration {
	wait := b.First
	for ; failures > 1 && wait < b.Limit; failures-- {
		wait *= 2
	}
	return min(wait, b.Limit)
}
