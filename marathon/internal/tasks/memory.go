package tasks

import (
	"maps"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// Record is what one read has told of an app or pod. It never changes once it is stored.
type Record struct {
	// read numbers the read, in the order in which reads began.
	read uint64
	// Digest is the [workload.Workload.Digest] of that read, if its node may have been stale.
	Digest uint64
	Kind   workload.Kind
	// Version is the app's, and isSuspended is set if it asked for no task.
	Version     time.Time
	isSuspended bool
	// startingUntil is as in [app.App].
	startingUntil time.Time
	// Absent is set if no read has found the app, and Recheck as in [app.App].
	Absent, Recheck bool
	rollout         *rollout
	// histories is empty for an app whose tasks are all simply running.
	histories map[string]history
	// definitions are those that tasks may still be running, so that a deployment costs no request.
	definitions []*definition
	// Services are those of the last read that had no error, or of the first if none was so.
	Services []app.Service
	// last is nil unless events can be applied to the app. It has only that read's workload, definition and specs.
	last *draft
}

// NeedsReads reports whether the verdicts on an app's tasks can change with no event that tells how.
func (r Record) NeedsReads() bool {
	return r.Recheck || slices.ContainsFunc(r.definitions, func(d *definition) bool { return d.HasReadiness })
}

// Exists reports whether the last read has found the app.
func (r Record) Exists() bool { return r.Kind != workload.UnknownKind && !r.Absent }

// HasNoService reports whether the app is known well enough to say that its events change no service.
func (r Record) HasNoService() bool { return r.Exists() && len(r.Services) == 0 && r.last != nil }

// MostChecks returns the largest number of health checks that a task of the app may have.
func (r Record) MostChecks() (most int) {
	for _, d := range r.definitions {
		most = max(most, len(d.Checks))
	}
	return most
}

// Memory holds the newest record of each app and pod.
type Memory struct {
	// reads numbers the reads and the outages. warm is the number of the last list, or read that has waited
	// for a cold leader, and outage of the last outage.
	reads, warm, outage atomic.Uint64
	// oldestResult is the [Reading.oldestResult] of the last list.
	oldestResult atomic.Int64
	mu           sync.Mutex
	records      map[string]Record
	// absent limits the records of apps that are not there, which only a full read would prune.
	absent recent[string]
	// unlisted are the tasks that reads have stopped listing, and outcomes the deployments that have ended.
	unlisted recent[appTask]
	outcomes recent[deploymentEnd]
	// notices holds the instances that are to be killed, by app and then by [instanceID].
	notices map[string]map[string]notice
	awaited map[string]*awaited
	// amendments are by app and then by [instanceID].
	amendments map[string]map[string]amendment
}

type appTask struct{ app, task string }

type deploymentEnd struct {
	id  string
	how Outcome
}

// maxRecent is how many values a [recent] holds.
const maxRecent = 4096

// recent holds the last values added, oldest first.
type recent[T any] []T

// add returns the value that has made room, if one had to.
func (r *recent[T]) add(value T) (dropped T) {
	if len(*r) == maxRecent {
		dropped, *r = (*r)[0], (*r)[1:]
	}
	*r = append(*r, value)
	return dropped
}

// Recall returns an app's record, or the zero value if there is none.
func (m *Memory) Recall(id string) Record {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.records[id]
}

// store keeps an app's record, unless a read that began later has been quicker. It marks the app's tasks
// that have been given notice under the same lock, so that a notice finds either the app or its record.
func (m *Memory) store(app app.App, r Record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.markLeaving(app)
	if r.read >= m.records[app.ID].read {
		m.replace(app.ID, r)
	}
}

// NoteAbsent records that a read found no app. The kind outlives it, since its tasks' last events
// are still to come.
func (m *Memory) NoteAbsent(id string, read uint64, was workload.Kind) {
	m.store(app.App{ID: id}, Record{read: read, Kind: was, Absent: true})
}

// replace needs the lock.
func (m *Memory) replace(id string, r Record) {
	last := m.amended(id)
	m.records[id] = r
	m.dropAmendments(id)
	if r.Absent && !last.Absent {
		if dropped := m.absent.add(id); dropped != id && m.records[dropped].Absent {
			delete(m.records, dropped)
			delete(m.awaited, dropped)
		}
	}
	for i, s := range last.Services {
		var remaining []app.Task
		if i < len(r.Services) {
			remaining = r.Services[i].Tasks
		}
		for _, task := range s.Tasks {
			if task.State != app.Ended && findTask(remaining, task.ID) == nil {
				m.unlisted.add(appTask{id, task.ID})
			}
		}
	}
}

// findTask searches tasks that are in order of id.
func findTask(tasks []app.Task, id string) *app.Task {
	if i := sort.Search(len(tasks), func(i int) bool { return tasks[i].ID >= id }); i < len(tasks) && tasks[i].ID == id {
		return &tasks[i]
	}
	return nil
}

// TasksOf returns the ids of an instance's tasks, even if a read has just missed them.
func (m *Memory) TasksOf(key Instance) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var ids []string
	for _, s := range m.narrow(key).Services {
		for i := range s.Tasks {
			ids = append(ids, s.Tasks[i].ID)
		}
	}
	for _, gone := range m.unlisted {
		if InstanceOf(gone.app, gone.task) == key {
			ids = append(ids, gone.task)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

// NoteOutcome records how a deployment has ended.
func (m *Memory) NoteOutcome(deployment string, how Outcome) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outcomes.add(deploymentEnd{deployment, how})
}

// outcomeOf returns the worst that has been heard of some deployments.
func (m *Memory) outcomeOf(deployments []string) (worst Outcome) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, end := range m.outcomes {
		if slices.Contains(deployments, end.id) {
			worst = max(worst, end.how)
		}
	}
	return worst
}

// NoteKind records whether an id belongs to an app or a pod, ahead of any read of it.
func (m *Memory) NoteKind(id string, kind workload.Kind) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if known := m.records[id].Kind; known != kind && (kind == workload.PodKind || known == workload.UnknownKind) {
		m.replace(id, Record{read: m.records[id].read, Kind: kind, Absent: true})
	}
}

// prune forgets the apps that neither a full read nor any later one has seen, and such pods too
// unless that read lacks all pods.
func (m *Memory) prune(fullRead uint64, lacksPods bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.records, func(_ string, r Record) bool { return r.read < fullRead && (r.Kind != workload.PodKind || !lacksPods) })
	m.warm.Store(fullRead)
	for id := range m.amendments {
		m.dropAmendments(id)
	}
	maps.DeleteFunc(m.notices, func(_ string, notices map[string]notice) bool {
		maps.DeleteFunc(notices, func(_ string, n notice) bool { return time.Now().After(n.ends) })
		return len(notices) == 0
	})
	maps.DeleteFunc(m.awaited, func(_ string, a *awaited) bool { return time.Since(a.since) > DeploymentPatience })
}

// Served returns the ids and kinds of all that had services when last read.
func (m *Memory) Served() map[string]workload.Kind {
	m.mu.Lock()
	defer m.mu.Unlock()
	kinds := map[string]workload.Kind{}
	for id, r := range m.records {
		if len(r.Services) > 0 {
			kinds[id] = r.Kind
		}
	}
	return kinds
}

// shareTasks reuses the lists of tasks that have not changed. The reconciler keeps its first copy of
// an unchanged app, so every task would otherwise be in memory twice.
func shareTasks(fresh, last []app.Service) {
	for i := range min(len(fresh), len(last)) {
		if slices.EqualFunc(fresh[i].Tasks, last[i].Tasks, app.Task.Equal) {
			fresh[i].Tasks = last[i].Tasks
		}
	}
}

// IsRunning reports whether a task was running when it was last heard of.
func (r Record) IsRunning(task string) bool {
	if len(r.Services) == 0 {
		return false
	}
	known := findTask(r.Services[0].Tasks, task)
	return known != nil && known.Reason != lifecycleReasons[app.Pending] && known.State != app.Unreachable
}

// CanApplyEvents reports whether events can be applied to the app with no read.
func (r Record) CanApplyEvents() bool { return r.last != nil && !r.NeedsReads() }
