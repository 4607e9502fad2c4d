package marathon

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
	// isListed is set for TASK_KILLING, which reads show too, and which holds for as long as they do.
	isListed bool
}

// giveNotice remembers a notice, and returns the instance's tasks as they now are, if it knows them.
func (m *memory) giveNotice(id, instance string, isListed bool) reconcile.App {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.records[id]
	var grace time.Duration
	for _, d := range r.definitions {
		grace = max(grace, d.killGrace)
	}
	if m.notices[id] == nil {
		m.notices[id] = map[string]notice{}
	}
	ends := time.Now().Add(2*cmp.Or(grace, defaultKillGrace) + noticeMargin)
	m.notices[id][instance] = notice{time.Unix(ends.Unix(), 0), isListed}

	part := reconcile.App{ID: id, Version: r.version}
	for i := range r.services {
		var tasks []reconcile.Task
		for _, task := range r.services[i].Tasks {
			if instanceOf(id, task.ID) == instance {
				tasks = append(tasks, task)
			}
		}
		if len(tasks) > 0 {
			part.Services = append(part.Services, reconcile.Service{Name: r.services[i].Name, Tasks: tasks})
		}
	}
	m.markLeaving(part)
	return part
}

// markLeaving marks the tasks of an app that have been given notice. It needs the lock.
func (m *memory) markLeaving(app reconcile.App) {
	notices := m.notices[app.ID]
	for i := 0; len(notices) > 0 && i < len(app.Services); i++ {
		tasks := slices.Clone(app.Services[i].Tasks) // The last read may share the list.
		for j := range tasks {
			t := &tasks[j]
			switch n, exists := notices[instanceOf(app.ID, t.ID)]; {
			case !exists:
			case n.isListed:
				t.Leaving, t.NoticeEnds = true, time.Time{}
			case !t.Leaving || !t.NoticeEnds.IsZero():
				t.Leaving, t.NoticeEnds = true, n.ends
			}
		}
		app.Services[i].Tasks = tasks
	}
}

// dropNotice is for an instance whose task has ended. A resident one gets another under the same id.
func (m *memory) dropNotice(id, instance string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.notices[id], instance)
}

// pruneNotices needs the lock.
func (m *memory) pruneNotices() {
	now := time.Now()
	maps.DeleteFunc(m.notices, func(_ string, notices map[string]notice) bool {
		maps.DeleteFunc(notices, func(_ string, n notice) bool { return now.After(n.ends) })
		return len(notices) == 0
	})
}
