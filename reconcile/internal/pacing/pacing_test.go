package pacing

import (
	"testing"
	"time"
)

// busyShare has an app change every 5 ms for a minute, and returns the share of that time that its reads take.
func busyShare(cost time.Duration, announce func(q *Queue, now time.Time)) float64 {
	start := time.Unix(0, 0)
	q, busy := New(start), time.Duration(0)
	var endsAt time.Time
	for now := start; now.Sub(start) < time.Minute; now = now.Add(5 * time.Millisecond) {
		if now.Equal(endsAt) {
			q.Done("/a", now)
		}
		announce(q, now)
		if app, _, _ := q.Take(now); app != "" {
			endsAt, busy = now.Add(cost), busy+cost
		}
	}
	return float64(busy) / float64(time.Minute)
}

func TestASlowerLeaderIsReadLessOften(t *testing.T) {
	changed := func(q *Queue, now time.Time) { q.Changed("/a", now) }
	confirm := func(q *Queue, now time.Time) { q.Confirm("/a", now, 100*time.Millisecond) }
	for _, cost := range []time.Duration{5 * time.Millisecond, 20 * time.Millisecond, 100 * time.Millisecond} {
		if share := busyShare(cost, changed); share < 0.1 || share > 0.21 {
			t.Errorf("reads of %s that changes need take %.3f of the time", cost, share)
		}
		if share := busyShare(cost, confirm); share == 0 || share > 0.011 {
			t.Errorf("reads of %s that confirm take %.3f of the time", cost, share)
		}
	}
}

func TestPacersFallOutOfStep(t *testing.T) {
	rests := map[time.Duration]bool{}
	for n := range int64(10) {
		rests[New(time.Unix(0, n)).RestAfterList(time.Second).Round(time.Second)] = true
	}
	if len(rests) < 8 {
		t.Errorf("ten pacers rest for %v", rests)
	}
}
