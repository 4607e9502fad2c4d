package reconcile

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"
)

const (
	// manyEntries is how many map entries make an app large.
	manyEntries = 128
	// sliceTime is about how long HAProxy may take over one slice of a backlog. On 2.6 a deletion can
	// take milliseconds, so slices begin short.
	sliceTime          = 8 * time.Millisecond
	minSlice, maxSlice = 8, 512
	// maxBacklogs is far more than a change needs in a row, as each ends a phase.
	maxBacklogs = 4 * int(phases)
)

var errPostponed = errors.New("waiting until a large app's routes and allow list are sent")

// backlog holds commands for a large app's routes and ranges, which the worker sends a slice at a time
// between passes. What must come after them is left out, and gets another pass once they are sent.
// Dropping a backlog is as safe as killing pacer.
type backlog struct {
	// services are those that wait for it, which may include other apps'.
	services map[string]bool
	// pending holds the steps to send, and slice says how many of them go next.
	pending []pendingStep
	slice   int
	// began is the phase of its first step.
	began phase
	// done holds the changes that it has completed, and refused the error of each entry that failed.
	done    []*change
	refused map[Key]error
}

type pendingStep struct {
	change *change
	at     int
}

// isListed reports whether an entry is a route or a range, of which an app may have thousands.
func isListed(key Key) bool { return key.Table == Allow || isRouteTable(key.Table) }

// largeApps returns the prefixes of the apps in scope that have, or ask for, many entries.
func (w *worker) largeApps(scope []string) (large map[string]bool) {
	entries := map[string]int{}
	for _, name := range scope {
		count := w.haproxy.observed.keys[name].Len()
		if s := w.desired.services[name]; s != nil {
			count = max(count, len(s.Routes)+countAllowKeys(s.Allow))
		}
		if entries[appPrefix(name)] += count; w.manyEntries > 0 && entries[appPrefix(name)] > w.manyEntries {
			setIn(&large, appPrefix(name), true)
		}
	}
	return large
}

// takeBacklogs drops the backlogs that a new plan replaces, and returns what came of them.
func (w *worker) takeBacklogs(out outcome) (done []*change, refused map[Key]error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	refused = map[Key]error{}
	w.backlogs = slices.DeleteFunc(w.backlogs, func(b *backlog) bool {
		if !out.isFull && !slices.ContainsFunc(out.scope, func(name string) bool { return b.services[name] }) {
			return false
		}
		for name := range b.services {
			if _, isPlanned := slices.BinarySearch(out.scope, name); !isPlanned && !out.isFull {
				w.markDirty(name)
				w.inbox.wake.Raise()
			}
		}
		maps.Copy(refused, b.refused)
		done = append(done, b.done...)
		return true
	})
	return done, refused
}

// advanceBacklogs sends a slice of the backlog whose turn it is.
func (w *worker) advanceBacklogs(ctx context.Context) error {
	at := slices.IndexFunc(w.backlogs, func(b *backlog) bool { return len(b.pending) > 0 })
	if len(w.backlogs) == 0 {
		w.backlogsInARow = 0
	}
	if at < 0 || !w.haproxy.isKnown() {
		return nil
	}
	b := w.backlogs[at]
	w.locked(func() { w.backlogs = append(slices.Delete(w.backlogs, at, at+1), b) })
	if err := w.sendSlice(ctx, b); err != nil {
		return err
	}
	if w.inbox.wake.Raise(); len(b.pending) == 0 {
		w.finishBacklog(b)
	}
	return nil
}

// finishBacklog queues the pass that has waited for a backlog. If one follows another without end, a pacer
// with another view is undoing them, and only a new list can settle that.
func (w *worker) finishBacklog(b *backlog) {
	w.markDirty(slices.Collect(maps.Keys(b.services))...)
	w.backlogsInARow++
	if w.backlogsInARow%maxBacklogs == 0 {
		w.feed.Changed("")
	}
}

// sendSlice reads the entries first, as no pass has. One that is not as the plan took it to be is left
// to the next plan.
func (w *worker) sendSlice(ctx context.Context, b *backlog) error {
	session, err := w.target.Connect(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	steps, began := b.pending[:min(b.slice, len(b.pending))], time.Now()
	var query Query
	for _, s := range steps {
		query.Entries = append(query.Entries, s.change.steps[s.at].key)
	}
	if err := w.read(ctx, session, query); err != nil {
		return err
	}
	o, read := w.haproxy.observed, time.Now()
	b.pending, steps = b.pending[len(steps):], slices.DeleteFunc(steps, func(s pendingStep) bool { return !s.change.stillNeeds(s.at, o) })
	commands := make([]Command, len(steps))
	for i, s := range steps {
		commands[i] = s.change.command(s.change.steps[s.at])
	}
	results := session.Send(ctx, commands)
	// Where the read is slow, as when a transport reads whole tables, shorter slices would gain little.
	if time.Since(read) < max(sliceTime, read.Sub(began)/2) {
		b.slice = min(b.slice+b.slice/2, maxSlice)
	} else {
		b.slice = max(b.slice/2, minSlice)
	}

	w.mu.Lock()
	defer w.mu.Unlock()
	for i, s := range steps {
		if c := s.change; results[i] != nil {
			setIn(&b.refused, commands[i].Key, results[i])
			c.err = results[i]
		} else if o.record(commands[i]); s.at == len(c.steps)-1 && errors.Is(c.err, errPostponed) {
			c.err, b.done = nil, append(b.done, c)
		}
	}
	if o.touched != nil {
		maps.Copy(o.touched.services, b.services)
	}
	return nil
}
