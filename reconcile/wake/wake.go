// Package wake has the ways in which pacer's goroutines wait: for a time, after failures, and for a signal.
package wake

import (
	"context"
	"time"
)

// Sleep waits for d, and reports false if ctx has ended.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
	case <-ctx.Done():
	}
	return ctx.Err() == nil
}

// Signal wakes the goroutine that receives from it. Any number of raises before it wakes count as one.
type Signal chan struct{}

// NewSignal returns one that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Clear takes back a raise that nobody has received.
func (s Signal) Clear() {
	select {
	case <-s:
	default:
	}
}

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
