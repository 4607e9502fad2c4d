package tasks

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// What events tell of an instance is kept beside its app's record. So an event copies nothing of the
// other tasks, and a read that was in flight does not undo it.

// amendment is one instance, as the events since a read have described it.
type amendment struct {
	// lastRead is the number of the last read that had begun by then. Any later one replaces the amendment.
	lastRead uint64
	// version is the app's.
	version time.Time
	// task is nil if it has ended. services and histories are as in a [Record], for this instance alone.
	task      *workload.Task
	services  []app.Service
	histories map[string]history
}

// InstanceRecord is an app's record, narrowed to one instance.
type InstanceRecord struct {
	Record
	// Task is nil if it is not known, or has ended. Of a task and its relaunch, it is the relaunch.
	Task *workload.Task
}

// RecallInstance returns what reads and events have told of one instance.
func (m *Memory) RecallInstance(key Instance) InstanceRecord {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.narrow(key)
}

// narrow needs the lock.
func (m *Memory) narrow(key Instance) InstanceRecord {
	whole := m.records[key.App]
	r := InstanceRecord{Record: whole}
	if a, exists := m.amendments[key.App][key.ID]; exists {
		r.Task, r.Services, r.histories = a.task, a.services, a.histories
		return r
	}
	r.Services = make([]app.Service, len(whole.Services))
	for i, s := range whole.Services {
		r.Services[i].Name = s.Name
		for j := range s.Tasks {
			if InstanceOf(key.App, s.Tasks[j].ID) == key {
				r.Services[i].Tasks = append(r.Services[i].Tasks, s.Tasks[j])
			}
		}
	}
	for i := 0; whole.last != nil && i < len(whole.last.workload.Tasks); i++ {
		if t := whole.last.workload.Tasks[i]; InstanceOf(key.App, t.ID) == key {
			r.Task = t
		}
	}
	return r
}

// recallAmended returns an app's record, with its tasks as the events since have described them.
func (m *Memory) recallAmended(id string) Record {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.amended(id)
}

// amended needs the lock.
func (m *Memory) amended(id string) Record {
	r := m.records[id]
	if len(m.amendments[id]) == 0 {
		return r
	}
	histories := make(map[string]history, len(r.histories))
	maps.Copy(histories, r.histories)
	r.Services, r.histories = slices.Clone(r.Services), histories
	for i := range r.Services {
		r.Services[i].Tasks = slices.Clone(r.Services[i].Tasks)
	}
	for _, a := range m.amendments[id] {
		if a.task == nil {
			continue
		}
		maps.Copy(r.histories, a.histories)
		for i := range min(len(r.Services), len(a.services)) {
			for _, task := range a.services[i].Tasks {
				r.Services[i].Tasks = app.PutTask(r.Services[i].Tasks, task)
			}
		}
	}
	return r
}

// amend keeps the only task of a draft, unless a read has brought another definition meanwhile.
func (m *Memory) amend(key Instance, d *draft, changed *workload.Task) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.records[key.App]
	if !r.Version.Equal(d.app.Version) {
		return false
	}
	m.markLeaving(d.app)
	m.putAmendment(key, amendment{task: changed, services: slices.Clone(d.app.Services), histories: d.record.histories})
	r.startingUntil = d.record.startingUntil
	m.records[key.App] = r
	return true
}

// NoteEnd keeps later events of an instance from being applied to a task that has ended.
func (m *Memory) NoteEnd(key Instance, task string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.narrow(key); r.Task != nil && r.Task.ID == task {
		m.putAmendment(key, amendment{services: r.Services})
	}
}

// putAmendment needs the lock.
func (m *Memory) putAmendment(key Instance, a amendment) {
	if m.amendments[key.App] == nil {
		m.amendments[key.App] = map[string]amendment{}
	}
	a.lastRead, a.version = m.reads.Load(), m.records[key.App].Version
	m.amendments[key.App][key.ID] = a
}

// dropAmendments forgets those that an app's record has caught up with, or does not fit. It needs the lock.
func (m *Memory) dropAmendments(id string) {
	r := m.records[id]
	maps.DeleteFunc(m.amendments[id], func(_ string, a amendment) bool { return a.lastRead < r.read || !a.version.Equal(r.Version) })
	if len(m.amendments[id]) == 0 {
		delete(m.amendments, id)
	}
}

// An event about one task of a known definition tells all that a read would. Such a task goes through
// the same draft as in a read, in a copy of the workload that has no other.

// ApplyEvent judges one task of an app, and returns it as [app.News] has it. It fails if a read must
// decide. The agent's name must have been looked up since launched, for a task that gains traffic.
func (t *Translator) ApplyEvent(key Instance, before Record, changed *workload.Task, isNew bool, launched time.Time) (part app.App, ok bool) {
	d, w := new(*before.last), *before.last.workload
	w.Tasks = []*workload.Task{changed}
	d.app, d.record, d.workload = app.App{ID: w.ID, Version: before.Version}, before, &w
	if changed.Version.IsZero() || d.definitionOf(changed) == nil {
		return part, false
	}
	d.complete()
	if isNew {
		d.markUnchecked(changed.StagedAt-1, 0)
	}
	// The stream must not wait for a name.
	impatient, cancel := context.WithCancel(context.Background())
	cancel()
	t.Hosts.locate(impatient, &d.app, before.Services, launched)
	d.checkUpstreams(t.upstreams)
	if d.app.Recheck || len(d.app.Problems) > 0 {
		return part, false
	}
	return d.app, t.Memory.amend(key, d, changed)
}

// Instance identifies an instance of an app or pod. Its ID is an [instanceID].
type Instance struct{ App, ID string }

// InstanceOf takes the id of an instance, or of one of its tasks.
func InstanceOf(appID, id string) Instance { return Instance{appID, instanceID(appID, id)} }

// instanceID returns the UUID that the id of an instance shares with those of its tasks. Such ids
// are the app's own, a dot, "marathon-" or "instance-" or nothing, the UUID, and perhaps more dots.
func instanceID(app, id string) string {
	if n := len(app); len(id) > n && id[n-1] == '.' {
		id = id[n:]
	}
	id, _, _ = strings.Cut(id, ".")
	return strings.TrimPrefix(strings.TrimPrefix(id, "marathon-"), "instance-")
}

// launchOf returns the number that ends a task's id, and counts the launches of its instance. It is 1 if there is none.
func launchOf(app, id string) int {
	_, suffix, _ := strings.Cut(id, instanceID(app, id))
	launch, _ := strconv.Atoi(suffix[strings.LastIndex(suffix, ".")+1:])
	return max(launch, 1)
}

// IsRelaunch reports whether a task has had a predecessor in its instance, whose health results it may show.
func IsRelaunch(app, id string) bool { return launchOf(app, id) > 1 }

// A deployment's first tasks can start while its definition is still being stored or read. That read is
// then given the tasks that it has missed, so that they cost no further one.

const (
	// DeploymentPatience leaves a deployment's events to be confirmed together, after its end.
	DeploymentPatience = time.Minute
	// StorePatience is for a definition that is being stored, in case the event that follows that is lost.
	StorePatience = 4 * time.Second
)

// awaited is a definition that is sure to be read soon.
type awaited struct {
	version, since time.Time
	// isRead is set once a read has brought it.
	isRead bool
	starts []earlyStart
}

type earlyStart struct {
	task workload.Task
	// lastRead is the number of the last read that had begun by then.
	lastRead uint64
}

// Await notes that an app is about to be read for a new version.
func (m *Memory) Await(id string, version time.Time) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.records[id]; r.Kind == workload.AppKind && r.Version.Before(version) {
		m.awaited[id] = &awaited{version: version, since: time.Now()}
	}
}

// NoteEarly keeps a task that has started, and reports false if no read is left to give it to.
func (m *Memory) NoteEarly(id string, t workload.Task) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.awaited[id]
	if a == nil || a.isRead || !a.version.Equal(t.Version.Time) || time.Since(a.since) > StorePatience {
		return false
	}
	a.starts = append(a.starts, earlyStart{t, m.reads.Load()})
	return true
}

// addEarly gives a workload the tasks that have started since its read began.
func (m *Memory) addEarly(w *workload.Workload, read uint64) {
	m.mu.Lock()
	defer m.mu.Unlock()
	a := m.awaited[w.ID]
	if a == nil || w.Definition.Version.Before(a.version) {
		return
	}
	a.isRead = true
	for _, start := range a.starts {
		at := slices.IndexFunc(w.Tasks, func(t *workload.Task) bool { return t.ID == start.task.ID })
		switch {
		case read > start.lastRead:
		case at < 0:
			w.Tasks = append(w.Tasks, &start.task)
		case w.Tasks[at].Lifecycle() == app.Pending:
			w.Tasks[at] = &start.task
		}
	}
}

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
func (m *Memory) GiveNotice(key Instance, killing string) app.App {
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

	part := app.App{ID: key.App, Version: r.Version}
	for _, s := range r.Services {
		if len(s.Tasks) > 0 {
			part.Services = append(part.Services, app.Service{Name: s.Name, Tasks: s.Tasks})
		}
	}
	m.markLeaving(part)
	return part
}

// markLeaving marks the tasks of an app that have been given notice. It needs the lock.
func (m *Memory) markLeaving(app app.App) {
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
func (m *Memory) DropNotice(key Instance) {
	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.notices[key.App], key.ID)
}
