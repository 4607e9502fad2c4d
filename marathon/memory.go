package marathon

import (
	"maps"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"time"

	"github.com/pacer/pacer/reconcile"
)

// record is what one read has told of an app or pod. It never changes once it is stored.
type record struct {
	// read numbers the read, in the order in which reads began.
	read uint64
	// digest is the [workload.digest] of that read, if its node may have been stale.
	digest uint64
	kind   kind
	// version is the app's, and isSuspended is set if it asked for no task.
	version     time.Time
	isSuspended bool
	// startingUntil is as in [reconcile.App].
	startingUntil time.Time
	// absent is set if no read has found the app, and recheck as in [reconcile.App].
	absent, recheck bool
	rollout         *rollout
	// histories is empty for an app whose tasks are all simply running.
	histories map[string]history
	// definitions are those that tasks may still be running, so that a deployment costs no request.
	definitions []*taskDefinition
	// services are those of the last read that had no flaw, or of the first if none was so.
	services []reconcile.Service
	// last is nil unless events can be applied to the app.
	last *lastRead
}

// hangsOnReads reports whether the verdicts on an app's tasks can change with no event that tells how.
func (r record) hangsOnReads() bool {
	return r.recheck || slices.ContainsFunc(r.definitions, func(d *taskDefinition) bool { return d.hasReadiness })
}

// exists reports whether the last read has found the app.
func (r record) exists() bool { return r.kind != unknownKind && !r.absent }

// hasNoService reports whether the app is known well enough to say that its events change no service.
func (r record) hasNoService() bool { return r.exists() && len(r.services) == 0 && r.last != nil }

// mostChecks returns the largest number of health checks that a task of the app may have.
func (r record) mostChecks() (most int) {
	for _, d := range r.definitions {
		most = max(most, len(d.checks))
	}
	return most
}

// memory holds the newest record of each app and pod.
type memory struct {
	// reads numbers the reads and the outages. warm is the number of the last list, or read that has waited
	// for a cold leader, and outage of the last outage.
	reads, warm, outage atomic.Uint64
	// oldestResult is the [reading.oldestResult] of the last list.
	oldestResult atomic.Int64
	mu           sync.Mutex
	records      map[string]record
	// absent limits the records of apps that are not there, which only a full read would prune.
	absent recent[string]
	// departed are the tasks that reads have stopped listing, and outcomes the deployments that have ended.
	departed recent[appTask]
	outcomes recent[deploymentEnd]
	// notices holds the instances that are to be killed, by app and then by [instanceOf].
	notices map[string]map[string]notice
	awaited map[string]*awaited
	// amendments are by app and then by [instanceOf].
	amendments map[string]map[string]amendment
}

func newMemory() memory {
	return memory{
		records: map[string]record{}, notices: map[string]map[string]notice{}, awaited: map[string]*awaited{},
		amendments: map[string]map[string]amendment{},
	}
}

type appTask struct{ app, task string }

type deploymentEnd struct {
	id  string
	how outcome
}

// maxRecent is how many values a [recent] holds.
const maxRecent = 4096

// recent holds the last values added, in no order.
type recent[T any] struct {
	values []T
	oldest int
}

// add returns the value that has made room, if one had to.
func (r *recent[T]) add(value T) (dropped T) {
	if len(r.values) < maxRecent {
		r.values = append(r.values, value)
		return dropped
	}
	dropped, r.values[r.oldest] = r.values[r.oldest], value
	r.oldest = (r.oldest + 1) % maxRecent
	return dropped
}

func (m *memory) recall(id string) record {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.records[id]
}

// store keeps an app's record, unless a read that began later has been quicker. It marks the app's tasks
// that have been given notice under the same lock, so that a notice finds either the app or its record.
func (m *memory) store(app reconcile.App, r record) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.markLeaving(app)
	if r.read >= m.records[app.ID].read {
		m.replace(app.ID, r)
	}
}

// noteAbsent records that a read found no app. The kind outlives it, since its tasks' last events
// are still to come.
func (m *memory) noteAbsent(id string, read uint64, was kind) {
	m.store(reconcile.App{ID: id}, record{read: read, kind: was, absent: true})
}

// replace needs the lock.
func (m *memory) replace(id string, r record) {
	last := m.amended(id)
	m.records[id] = r
	m.dropAmendments(id)
	if r.absent && !last.absent {
		if dropped := m.absent.add(id); dropped != id && m.records[dropped].absent {
			delete(m.records, dropped)
			delete(m.awaited, dropped)
		}
	}
	for i, s := range last.services {
		var remaining []reconcile.Task
		if i < len(r.services) {
			remaining = r.services[i].Tasks
		}
		if len(s.Tasks) > 0 && len(remaining) == len(s.Tasks) && &remaining[0] == &s.Tasks[0] {
			continue // See shareTasks.
		}
		for _, task := range s.Tasks {
			if task.State != reconcile.Ended && findTask(remaining, task.ID) == nil {
				m.departed.add(appTask{id, task.ID})
			}
		}
	}
}

// findTask searches tasks that are in order of id.
func findTask(tasks []reconcile.Task, id string) *reconcile.Task {
	if i := sort.Search(len(tasks), func(i int) bool { return tasks[i].ID >= id }); i < len(tasks) && tasks[i].ID == id {
		return &tasks[i]
	}
	return nil
}

// tasksOf returns the ids of an instance's tasks, even if a read has just missed them.
func (m *memory) tasksOf(app, instance string) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	var ids []string
	for _, s := range m.narrow(appInstance{app, instance}).services {
		for i := range s.Tasks {
			ids = append(ids, s.Tasks[i].ID)
		}
	}
	for _, gone := range m.departed.values {
		if gone.app == app && instanceOf(app, gone.task) == instance {
			ids = append(ids, gone.task)
		}
	}
	slices.Sort(ids)
	return slices.Compact(ids)
}

func (m *memory) noteOutcome(deployment string, how outcome) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.outcomes.add(deploymentEnd{deployment, how})
}

// outcomeOf returns the worst that has been heard of some deployments.
func (m *memory) outcomeOf(deployments []string) (worst outcome) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, end := range m.outcomes.values {
		if slices.Contains(deployments, end.id) {
			worst = max(worst, end.how)
		}
	}
	return worst
}

// noteKind records whether an id belongs to an app or a pod, ahead of any read of it.
func (m *memory) noteKind(id string, kind kind) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if known := m.records[id].kind; known != kind && (kind == podKind || known == unknownKind) {
		m.replace(id, record{read: m.records[id].read, kind: kind, absent: true})
	}
}

// prune forgets the apps that neither a full read nor any later one has seen, and such pods too
// unless that read lacks all pods.
func (m *memory) prune(fullRead uint64, lacksPods bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	maps.DeleteFunc(m.records, func(_ string, r record) bool { return r.read < fullRead && (r.kind != podKind || !lacksPods) })
	m.warm.Store(fullRead)
	for id := range m.amendments {
		m.dropAmendments(id)
	}
	m.pruneNotices()
	m.pruneAwaited()
}

// served returns the ids and kinds of all that had services when last read.
func (m *memory) served() map[string]kind {
	m.mu.Lock()
	defer m.mu.Unlock()
	kinds := map[string]kind{}
	for id, r := range m.records {
		if len(r.services) > 0 {
			kinds[id] = r.kind
		}
	}
	return kinds
}

// shareTasks reuses the lists of tasks that have not changed. The reconciler keeps its first copy of
// an unchanged app, so every task would otherwise be in memory twice.
func shareTasks(fresh, last []reconcile.Service) {
	for i := range min(len(fresh), len(last)) {
		if slices.EqualFunc(fresh[i].Tasks, last[i].Tasks, reconcile.Task.Equal) {
			fresh[i].Tasks = last[i].Tasks
		}
	}
}

// isRunning reports whether a task was running when it was last heard of.
func (r record) isRunning(task string) bool {
	if len(r.services) == 0 {
		return false
	}
	known := findTask(r.services[0].Tasks, task)
	return known != nil && known.Reason != lifecycleReasons[reconcile.Pending] && known.State != reconcile.Unreachable
}

// canRetell reports whether events can be applied to the app with no read.
func (r record) canRetell() bool { return r.last != nil && !r.hangsOnReads() }
