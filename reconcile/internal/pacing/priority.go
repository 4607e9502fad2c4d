package pacing

import (
	"sync/atomic"
	"time"
)

const (
	// maxRest is how long a change has priority. Most take a millisecond or two, and some events lead to none.
	maxRest  = 8 * time.Millisecond
	restStep = time.Millisecond
	// maxRun is how long a full read keeps its thread. Go polls the network when a thread has
	// nothing to run, and otherwise only every 10 ms, so an event could lie unseen for that long.
	maxRun = 200 * time.Microsecond
)

// Priority lets a change go before a full read, which keeps one core busy with its work and the other
// with its garbage. The zero value is ready, and is safe for concurrent use.
type Priority struct {
	until atomic.Pointer[time.Time]
}

// Begin says that a change is on its way.
func (p *Priority) Begin() { p.until.Store(new(time.Now().Add(maxRest))) }

// End says that a change has reached HAProxy.
func (p *Priority) End() { p.until.Store(nil) }

func (p *Priority) isTaken() bool {
	until := p.until.Load()
	return until != nil && time.Now().Before(*until)
}

// Yielder returns the function that one full read calls between its steps, from one goroutine at a time.
// It rests while a change is on its way, but in all for only maxRest longer than the read has worked,
// so that a storm of events cannot stop the read.
func (p *Priority) Yielder() func() {
	began, resumed := time.Now(), time.Now()
	var rested time.Duration
	return func() {
		if time.Since(resumed) > maxRun {
			time.Sleep(time.Microsecond)
			resumed = time.Now()
		}
		for p.isTaken() && rested < maxRest+(time.Since(began)-rested) {
			stopped := time.Now()
			time.Sleep(restStep)
			resumed = time.Now()
			rested += resumed.Sub(stopped)
		}
	}
}
