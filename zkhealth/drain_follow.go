package zkhealth

import (
	"fmt"
	"maps"
	"slices"
	"time"
)

// followedDrains is what a [Monitor] knows of the drains.
type followedDrains struct {
	// inForce is nil until the first good read, and outlives a failed one.
	inForce Drains
	err     error
	// apps are those that have been judged, any of which a new drain may cover.
	apps map[string]bool
}

func (f *followedDrains) pending() bool { return f.inForce == nil && f.err == nil }

func (f *followedDrains) track(app string, hasServices bool) {
	if hasServices {
		f.apps[app] = true
	} else {
		delete(f.apps, app)
	}
}

func (m *Monitor) recordDrains(nodes []Node, err error, changed func(app string)) {
	m.update(changed, func() (apps []string) {
		f := &m.drains
		switch {
		case err == nil:
			var drains Drains
			drains, err = readDrains(nodes)
			drains.expire(time.Now())
			apps = m.replaceDrains(drains)
			m.wake.Raise()
		case f.inForce == nil:
			err = fmt.Errorf("the drains have never been read, so drained tasks may get traffic: %w", err)
		default:
			err = fmt.Errorf("the drains cannot be read, so the last known ones still apply: %w", err)
		}
		if f.err = err; err != nil {
			m.config.Log.Warn().Msg(err.Error())
		}
		return apps
	})
}

// expireDrains ends the drains whose time is up, also while ZooKeeper is away. It returns a channel
// that fires when the next one's is.
func (m *Monitor) expireDrains(changed func(app string)) (due <-chan time.Time) {
	m.update(changed, func() []string {
		drains := maps.Clone(m.drains.inForce)
		if next := drains.expire(time.Now()); !next.IsZero() {
			due = time.After(time.Until(next))
		}
		return m.replaceDrains(drains)
	})
	return due
}

// replaceDrains logs what differs, and returns the apps to judge again.
func (m *Monitor) replaceDrains(drains Drains) []string {
	last := m.drains.inForce
	if m.drains.inForce = drains; maps.EqualFunc(last, drains, sameDrain) {
		return nil
	}
	for _, d := range last.Sorted() {
		if _, stands := drains[d.Target]; !stands {
			m.config.Log.Info().Str("drain", d.Target).Msg("a drain has ended")
		}
	}
	for _, d := range drains.Sorted() {
		if !sameDrain(d, last[d.Target]) {
			m.config.Log.Info().Str("drain", d.Target).Str("reason", d.Reason).Msg("a drain is in force")
		}
	}
	return slices.Sorted(maps.Keys(m.drains.apps))
}

func sameDrain(a, b Drain) bool {
	return compareDrains(a, b) == 0 && a.Until.Equal(b.Until) && a.Reason == b.Reason && a.Force == b.Force
}
