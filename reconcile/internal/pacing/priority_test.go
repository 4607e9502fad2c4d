package pacing

import (
	"testing"
	"testing/synctest"
	"time"
)

func timed(f func()) time.Duration {
	began := time.Now()
	f()
	return time.Since(began)
}

func TestAFullReadRestsOnlyWhileAChangeIsOnItsWay(t *testing.T) {
	for name, c := range map[string]struct {
		before func(*Priority)
		want   time.Duration
	}{
		"no change":               {func(*Priority) {}, 0},
		"a change that is done":   {func(p *Priority) { p.Begin(); p.End() }, 0},
		"a change that goes on":   {func(p *Priority) { p.Begin(); time.AfterFunc(5*restStep/2, p.End) }, 3 * restStep},
		"an event with no change": {(*Priority).Begin, maxRest},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var p Priority
				yield := p.Yielder()
				c.before(&p)
				if rested := timed(yield); rested != c.want {
					t.Errorf("the read rested for %v, want %v", rested, c.want)
				}
			})
		})
	}
}

func TestAStormOfEventsAtMostDoublesAFullRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const steps, step = 1000, 100 * time.Microsecond
		var p Priority
		yield := p.Yielder()
		took := timed(func() {
			for range steps {
				time.Sleep(step)
				p.Begin()
				yield()
			}
		})
		if work := steps * step; took < 2*work || took > 2*work+maxRest+2*restStep {
			t.Errorf("%v of work took %v", work, took)
		}
	})
}
