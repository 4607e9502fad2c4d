// Package wake has the two ways in which pacer's goroutines wait: for a time, and for a signal.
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
