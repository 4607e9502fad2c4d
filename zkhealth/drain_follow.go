package zkhealth

import (
	"fmt"

	"github.com/pacer/pacer/reconcile"
)

// followedDrains is what a [Monitor] knows of the drains.
type followedDrains struct {
	reconcile.KnownDrains
	err error
}

func (f *followedDrains) pending() bool { return f.Drains == nil && f.err == nil }

// Drains implements [reconcile.Liveness].
func (m *Monitor) Drains() reconcile.KnownDrains {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.drains.KnownDrains
}

func (m *Monitor) recordDrains(nodes []Node, err error, changed func(app string)) {
	m.update(changed, func() []string {
		f := &m.drains
		f.IsStale = err != nil
		if f.IsStale {
			f.err = fmt.Errorf("the drains cannot be read, so the last known ones still apply: %w", err)
		} else {
			f.Drains, f.err = readDrains(nodes)
		}
		if f.err != nil {
			m.config.Log.Warn().Msg(f.err.Error())
		}
		return []string{""}
	})
}
