package zkhealth

import (
	"cmp"
	"fmt"

	"github.com/pacer/pacer/reconcile/app"
)

// followedOverrides is what a [Monitor] knows of each kind. It is empty if there is no ensemble.
type followedOverrides map[app.OverrideKind]*followedList

type followedList struct {
	overrideList
	state app.ListState
}

func awaitOverrides() followedOverrides {
	followed := followedOverrides{}
	for _, kind := range app.OverrideKinds() {
		followed[kind] = &followedList{state: app.ListAwaited}
	}
	return followed
}

func (f followedOverrides) pending() bool {
	for _, list := range f {
		if list.state == app.ListAwaited && list.err == nil {
			return true
		}
	}
	return false
}

// err says why there may be other overrides than those that are known.
func (f followedOverrides) err() (err error) {
	for _, kind := range app.OverrideKinds() {
		if list := f[kind]; list != nil {
			err = cmp.Or(err, list.err)
		}
	}
	return err
}

func (f followedOverrides) known() app.KnownOverrides {
	known := app.KnownOverrides{Lists: map[app.OverrideKind]app.ListState{}, Garbled: map[app.OverrideKey]bool{}}
	for kind, list := range f {
		known.Overrides, known.Lists[kind] = known.Overrides.With(list.overrides), list.state
		for _, target := range list.garbled {
			known.Garbled[kind.Key(target)] = true
		}
	}
	return known
}

// take takes in one read of a kind's path. That path outlasts its last child, so it is missing only if none
// was ever stored there, or if ZooKeeper has lost its data.
func (l *followedList) take(kind app.OverrideKind, nodes []Node, err error) {
	switch {
	case err != nil:
		l.err = fmt.Errorf("the %ss cannot be read, so the last known ones still apply: %w", kind, err)
		if l.state != app.ListAwaited {
			l.state = app.ListFailing
		}
	case nodes == nil:
		*l = followedList{state: app.NoList}
	default:
		*l = followedList{readOverrides(kind, nodes), app.ListCurrent}
	}
}

// Overrides implements [app.Liveness].
func (m *Monitor) Overrides() app.KnownOverrides {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.known
}

func (m *Monitor) recordOverrides(kind app.OverrideKind, nodes []Node, err error, changed func(app string)) {
	m.update(changed, func() []string {
		list, wasFailing := m.overrides[kind], m.overrides.err() != nil
		list.take(kind, nodes, err)
		m.known = m.overrides.known()
		// An outage fails every kind, and is worth one line.
		if list.err != nil && (err == nil || !wasFailing) {
			m.config.Log.Warn().Msg(list.err.Error())
		}
		return []string{""}
	})
}
