package tasks

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile"
)

// A notice runs out after twice the task's kill grace period and noticeMargin. The margin covers the
// kills that Marathon has to repeat, which it does every 10 s, and the agents' own grace periods.
const (
	defaultKillGrace = 3 * time.Second
	noticeMargin     = 30 * time.Second
)

// notice is Marathon's word that an instance is to be killed.
type notice struct {
	ends time.Time
	// killing is set if the word was TASK_KILLING. Reads show that too, for as long as it holds.
	killing string
}

// GiveNotice remembers a notice, and returns the instance's tasks as they now are, if it knows them.
// killing is the id of the task if the notice was TASK_KILLING, and otherwise empty.
func (m *Memory) GiveNotice(key Instance, killing string) reconcile.App {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.narrow(key)
	var grace time.Duration
	for _, d := range r.definitions {
		grace = max(grace, d.KillGrace)
	}
	if m.notices[key.App] == nil {
		m.notices[key.App] = map[string]notice{}
	}
	ends := time.Now().Add(2*cmp.Or(grace, defaultKillGrace) + noticeMargin)
	m.notices[key.App][key.ID] = notice{time.Unix(ends.Unix(), 0), killing}

	part := reconcile.App{ID: key.App, Version: r.Version}
	for _, s := range r.Services {
		if len(s.Tasks) > 0 {
			part.Services = append(part.Services, reconcile.Service{Name: s.Name, Tasks: s.Tasks})
		}
	}
	m.markLeaving(part)
	return part
}

// markLeaving marks the tasks of an app that have been given notice. It needs the lock.
func (m *Memory) markLeaving(app reconcile.App) {
	notices, now := m.notices[app.ID], time.Now()
	for i := 0; len(notices) > 0 && i < len(app.Services); i++ {
		tasks := slices.Clone(app.Services[i].Tasks) // The last read may share the list.
		for j := range tasks {
			t := &tasks[j]
			n := notices[instanceID(app.ID, t.ID)]
			isListedAsKilling := t.Leaving && t.NoticeEnds.IsZero()
			switch {
			case now.After(n.ends), isListedAsKilling:
			case n.killing == "":
				t.Leaving, t.NoticeEnds = true, n.ends
			case launchOf(app.ID, n.killing) == launchOf(app.ID, t.ID):
				t.Leaving, t.NoticeEnds = true, time.Time{}
			}
		}
		app.Services[i].Tasks = tasks
	}
}

// DropNotice is for an instance whose task has ended. A resident one gets another under the same id.
func (m *Memory) DropNotice(id, instance string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.notices[id], instance)
}

// pruneNotices needs the lock.
func (m *Memory) pruneNotices() {
	now := time.Now()
	maps.DeleteFunc(m.notices, func(_ string, notices map[string]notice) bool {
		maps.DeleteFunc(notices, func(_ string, n notice) bool { return now.After(n.ends) })
		return len(notices) == 0
	})
}
