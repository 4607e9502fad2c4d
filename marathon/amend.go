package marathon

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile"
)

// What events tell of an instance is kept beside its app's record. So an event copies nothing of the
// other tasks, and a read that was in flight does not undo it.

// amendment is one instance, as the events since a read have described it.
type amendment struct {
	// lastRead is the number of the last read that had begun by then. Any later one replaces the amendment.
	lastRead uint64
	// version is the app's.
	version time.Time
	// task is nil if it has ended. services and histories are as in a [record], for this instance alone.
	task      *task
	services  []reconcile.Service
	histories map[string]history
}

// isOf reports whether a task belongs to an instance. The search for the text is only there for speed.
func isOf(key appInstance, task string) bool {
	return strings.Contains(task, key.instance) && instanceOf(key.app, task) == key.instance
}

// instanceRecord is an app's record, narrowed to one instance.
type instanceRecord struct {
	record
	// task is nil if it is not known, or has ended. Of a task and its relaunch, it is the relaunch.
	task *task
}

func (m *memory) recallInstance(key appInstance) instanceRecord {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.narrow(key)
}

// narrow needs the lock.
func (m *memory) narrow(key appInstance) instanceRecord {
	whole := m.records[key.app]
	r := instanceRecord{record: whole}
	if a, exists := m.amendments[key.app][key.instance]; exists {
		r.task, r.services, r.histories = a.task, a.services, a.histories
		return r
	}
	r.services = make([]reconcile.Service, len(whole.services))
	for i := range whole.services {
		r.services[i].Name = whole.services[i].Name
		for j := range whole.services[i].Tasks {
			if t := &whole.services[i].Tasks[j]; isOf(key, t.ID) {
				r.services[i].Tasks = append(r.services[i].Tasks, *t)
			}
		}
	}
	for i := 0; whole.last != nil && i < len(whole.last.workload.tasks); i++ {
		if t := whole.last.workload.tasks[i]; isOf(key, t.ID) {
			r.task = t
		}
	}
	return r
}

// recallAmended returns an app's record, with its tasks as the events since have described them.
func (m *memory) recallAmended(id string) record {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.amended(id)
}

// amended needs the lock.
func (m *memory) amended(id string) record {
	r := m.records[id]
	if len(m.amendments[id]) == 0 {
		return r
	}
	histories := make(map[string]history, len(r.histories))
	maps.Copy(histories, r.histories)
	r.services, r.histories = slices.Clone(r.services), histories
	for i := range r.services {
		r.services[i].Tasks = slices.Clone(r.services[i].Tasks)
	}
	for _, a := range m.amendments[id] {
		if a.task == nil {
			continue
		}
		maps.Copy(r.histories, a.histories)
		for i := range min(len(r.services), len(a.services)) {
			for _, task := range a.services[i].Tasks {
				r.services[i].Tasks = reconcile.PutTask(r.services[i].Tasks, task)
			}
		}
	}
	return r
}

// amend keeps the only task of a draft, unless a read has brought another definition meanwhile.
func (m *memory) amend(key appInstance, d *draft, changed *task) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.records[key.app]
	if !r.version.Equal(d.app.Version) {
		return false
	}
	m.markLeaving(d.app)
	m.putAmendment(key, amendment{task: changed, services: slices.Clone(d.app.Services), histories: d.record.histories})
	r.startingUntil = d.record.startingUntil
	m.records[key.app] = r
	return true
}

// noteEnd keeps later events of an instance from being applied to a task that has ended.
func (m *memory) noteEnd(key appInstance, task string) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if r := m.narrow(key); r.task != nil && r.task.ID == task {
		m.putAmendment(key, amendment{services: r.services})
	}
}

// putAmendment needs the lock.
func (m *memory) putAmendment(key appInstance, a amendment) {
	if m.amendments[key.app] == nil {
		m.amendments[key.app] = map[string]amendment{}
	}
	a.lastRead, a.version = m.reads.Load(), m.records[key.app].version
	m.amendments[key.app][key.instance] = a
}

// dropAmendments forgets those that an app's record has caught up with, or does not fit. It needs the lock.
func (m *memory) dropAmendments(id string) {
	r := m.records[id]
	maps.DeleteFunc(m.amendments[id], func(_ string, a amendment) bool { return a.lastRead < r.read || !a.version.Equal(r.version) })
	if len(m.amendments[id]) == 0 {
		delete(m.amendments, id)
	}
}

// An event about one task of a known definition tells all that a read would. Such a task goes through
// the same draft as in a read, in a copy of the workload that has no other.

// lastRead is an app as the last read has described it.
type lastRead struct {
	workload workload
	newest   *taskDefinition
	offers   []offer
}

// retell judges one task of an app, and returns it as [reconcile.News] has it. It fails if a read must
// decide. The agent's name must have been looked up since launched, for a task that gains traffic.
func (t *translator) retell(key appInstance, before record, changed *task, isNew bool, launched time.Time) (part reconcile.App, ok bool) {
	w := before.last.workload
	w.tasks = []*task{changed}
	d := &draft{app: reconcile.App{ID: w.id, Version: before.version}, record: before, workload: &w, newest: before.last.newest, offers: before.last.offers}
	if changed.Version.IsZero() || d.definitionOf(changed) == nil {
		return part, false
	}
	d.complete(t.throughAgent)
	if isNew {
		d.markUnchecked(changed.StagedAt-1, 0)
	}
	// The stream must not wait for a name.
	impatient, cancel := context.WithCancel(context.Background())
	cancel()
	t.hosts.locate(impatient, &d.app, before.services, launched)
	d.checkUpstreams(t.upstreams)
	if d.app.Recheck || len(d.app.Problems) > 0 {
		return part, false
	}
	return d.app, t.memory.amend(key, d, changed)
}

type appInstance struct{ app, instance string }

// instanceOf returns the UUID that the id of an instance shares with those of its tasks. Such ids
// are the app's own, a dot, "marathon-" or "instance-" or nothing, the UUID, and perhaps more dots.
func instanceOf(app, id string) string {
	if n := len(app); len(id) > n && id[n-1] == '.' {
		id = id[n:]
	}
	id, _, _ = strings.Cut(id, ".")
	return strings.TrimPrefix(strings.TrimPrefix(id, "marathon-"), "instance-")
}

// launchOf returns the number that ends a task's id, and counts the launches of its instance. It is 1 if there is none.
func launchOf(app, id string) int {
	_, suffix, _ := strings.Cut(id, instanceOf(app, id))
	launch, _ := strconv.Atoi(suffix[strings.LastIndex(suffix, ".")+1:])
	return max(launch, 1)
}

// isRelaunch reports whether a task has had a predecessor in its instance, whose health results it may show.
func isRelaunch(app, id string) bool { return launchOf(app, id) > 1 }
