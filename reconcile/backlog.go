package reconcile

import (
	"context"
	"maps"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/apply"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

const (
	// manyEntries is how many map entries make an app large.
	manyEntries = 128
	// maxBacklogs is far more than a change needs in a row, as each ends a phase.
	maxBacklogs = 4 * int(plan.Phases)
)

// largeApps returns the prefixes of the apps in scope that have, or ask for, many entries.
func (w *worker) largeApps(scope []string) (large map[string]bool) {
	entries := map[string]int{}
	for _, name := range scope {
		count := w.haproxy.observed.Keys[name].Len()
		if s := w.desired.Services[name]; s != nil {
			count = max(count, len(s.Routes)+entry.CountAllowKeys(s.Allow))
		}
		prefix := app.Prefix(name)
		entries[prefix] += count
		if w.manyEntries > 0 && entries[prefix] > w.manyEntries {
			lazy.Set(&large, prefix, true)
		}
	}
	return large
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
