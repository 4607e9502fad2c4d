package tasks

import (
	"slices"
	"time"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile"
)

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
		case w.Tasks[at].Lifecycle() == reconcile.Pending:
			w.Tasks[at] = &start.task
		}
	}
}
