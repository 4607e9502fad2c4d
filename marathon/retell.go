package marathon

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile"
)

// An event about one task of a known definition tells all that a read would. Such a task goes through
// the same draft as in a read, in a copy of the workload that has no other.

// lastRead is an app as the last read, and the events since, have described it.
type lastRead struct {
	workload workload
	offers   []offer
}

func newLastRead(w *workload, offers []offer) *lastRead {
	last := &lastRead{*w, offers}
	last.workload.env = nil
	return last
}

// find returns the task of an instance, or nil. Of a task and its relaunch, that is the relaunch.
func (l *lastRead) find(instance string) *task {
	for _, t := range slices.Backward(l.workload.tasks) {
		if instanceOf(l.workload.id, t.ID) == instance {
			return t
		}
	}
	return nil
}

// canRetell reports whether events can be applied to the app with no read.
func (r record) canRetell() bool { return r.last != nil && !r.hangsOnReads() }

// retell judges one task of an app, and returns it as [reconcile.News] has it. It fails if a read must
// decide. The agent's name must have been looked up since launched, for a task that gains traffic.
func (t *translator) retell(before record, changed *task, isNew bool, launched time.Time) (part reconcile.App, ok bool) {
	w := before.last.workload
	w.tasks = []*task{changed}
	d := &draft{app: reconcile.App{ID: w.id, Version: before.version}, record: before, workload: &w, offers: before.last.offers}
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
	return d.app, t.memory.amend(d, before.read, changed)
}

// amend puts the only task of a draft into its app's record, unless a read has replaced that meanwhile.
func (m *memory) amend(d *draft, read uint64, changed *task) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	r := m.records[d.app.ID]
	if r.read != read || r.last == nil {
		return false
	}
	m.markLeaving(d.app)

	last := *r.last
	last.workload.tasks = slices.DeleteFunc(slices.Clone(last.workload.tasks), func(t *task) bool { return t.ID == changed.ID })
	last.workload.tasks = append(last.workload.tasks, changed)
	r.last, r.startingUntil = &last, d.record.startingUntil
	if len(d.record.histories) > 0 {
		histories := make(map[string]history, len(r.histories)+1)
		maps.Copy(histories, r.histories)
		maps.Copy(histories, d.record.histories)
		r.histories = histories
	}
	services := make([]reconcile.Service, len(r.services))
	for i := range services {
		services[i] = reconcile.Service{Name: r.services[i].Name, Tasks: slices.Clone(r.services[i].Tasks)}
		for _, task := range d.app.Services[i].Tasks {
			services[i].Tasks = reconcile.PutTask(services[i].Tasks, task)
		}
	}
	r.services = services
	m.records[d.app.ID] = r
	return true
}
