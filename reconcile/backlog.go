package reconcile

import (
	"context"
	"maps"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/apply"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

const (
	// manyEntries is how many routes make an app large, and how many members a service's sets.
	manyEntries = 128
	// maxBacklogs is far more than a change needs in a row, as each ends a phase.
	maxBacklogs = 4 * int(plan.Phases)
)

// largeApps returns the prefixes of the apps in scope that have, or ask for, many routes.
func (w *worker) largeApps(scope []string) (large map[string]bool) {
	entries := map[string]int{}
	for _, name := range scope {
		count := w.countKeys(name, haproxy.AppIDs, haproxy.Hosts, haproxy.Ports)
		if s := w.desired.Services[name]; s != nil {
			count = max(count, len(s.Routes))
		}
		prefix := app.Prefix(name)
		entries[prefix] += count
		if w.isSidecar() && entries[prefix] > w.manyEntries {
			lazy.Set(&large, prefix, true)
		}
	}
	return large
}

// hasLargeSets reports whether a service has, or asks for, many members.
func (w *worker) hasLargeSets(name string) bool {
	count := 0
	if s := w.desired.Services[name]; s != nil {
		for _, setting := range s.Policies {
			count += len(setting.Members)
		}
	}
	return w.isSidecar() && max(count, w.countKeys(name, haproxy.Sets)) > manyEntries
}

// countKeys counts a service's entries in some tables, but stops once they are many.
func (w *worker) countKeys(service string, tables ...haproxy.Table) (count int) {
	for range w.haproxy.observed.KeysIn(service, tables...) {
		count++
		if count > manyEntries {
			break
		}
	}
	return count
}

// withBacklogs adds to some services those that wait for the same backlog, as a new plan replaces that for all.
func (w *worker) withBacklogs(services []string) []string {
	for _, b := range w.backlogs {
		if slices.ContainsFunc(services, func(name string) bool { return b.Services[name] }) {
			services = slices.AppendSeq(services, maps.Keys(b.Services))
		}
	}
	return services
}

// takeBacklogs drops the backlogs that a new plan replaces, and returns what came of them.
func (w *worker) takeBacklogs(out outcome) (done []*plan.Change, refused map[haproxy.Key]error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	refused = map[haproxy.Key]error{}
	w.backlogs = slices.DeleteFunc(w.backlogs, func(b *apply.Backlog) bool {
		if !out.isFull && !slices.ContainsFunc(out.scope, func(name string) bool { return b.Services[name] }) {
			return false
		}
		for name := range b.Services {
			if _, isPlanned := slices.BinarySearch(out.scope, name); !isPlanned && !out.isFull {
				w.markDirty(name)
				w.inbox.wake.Raise()
			}
		}
		maps.Copy(refused, b.Refused)
		done = append(done, b.Done...)
		return true
	})
	return done, refused
}

// advanceBacklogs sends a slice of the backlog whose turn it is. After the last, it queues the pass that has waited.
func (w *worker) advanceBacklogs(ctx context.Context) error {
	if len(w.backlogs) == 0 {
		w.backlogsInARow = 0
	}
	at := slices.IndexFunc(w.backlogs, func(b *apply.Backlog) bool { return !b.IsSent() })
	if at < 0 || !w.haproxy.isKnown() {
		return nil
	}
	b := w.backlogs[at]
	w.locked(func() { w.backlogs = append(slices.Delete(w.backlogs, at, at+1), b) })
	c, err := w.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := b.SendSlice(ctx, c); err != nil {
		return err
	}
	if touched := c.Observed().Touched; touched != nil {
		maps.Copy(touched.Services, b.Services)
	}
	w.inbox.wake.Raise()
	if !b.IsSent() {
		return nil
	}
	maps.Copy(w.dirty, b.Services)
	// If one backlog follows another without end, a pacer with another view is undoing them. Only a new list can settle that.
	w.backlogsInARow++
	if w.backlogsInARow%maxBacklogs == 0 {
		w.feed.Changed("")
	}
	return nil
}
