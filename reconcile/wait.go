package reconcile

import (
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// A task that is being killed still answers. So a service's last tasks stay for a moment if a successor
// may be on its way: in a read of the source, or behind a large app's backlog.

// lastTaskWait bounds that moment, since another app may get the task's address.
const lastTaskWait = 2 * time.Second

// keep has a server stay for now, and reports whether its service may still wait.
func (w *worker) keep(out *outcome, c *plan.Change) bool {
	since := order.Earliest(w.memory[c.Service].WaitingSince, time.Now())
	if time.Since(since) >= lastTaskWait {
		return false
	}
	lazy.Set(&out.waitingSince, c.Service, since)
	out.Kept[c.Service] = append(out.Kept[c.Service], desired.KeptServer{Service: c.Service, ServerSpec: c.Spec})
	return true
}

// keepLastTasks takes out of a plan the removal of each service's last tasks, while a read may bring the next.
// A service whose app has gone stays whole, since another app of its deployment group may take it over.
func (w *worker) keepLastTasks(out *outcome) {
	last := w.lastRemovals(out.Changes)
	if len(last) == 0 {
		return
	}
	var servers []desired.KeptServer
	isAwaited := w.awaitedReads()
	for name, removals := range last {
		if !isAwaited(name) {
			delete(last, name)
			continue
		}
		for _, c := range removals {
			servers = append(servers, desired.KeptServer{Service: name, ServerSpec: c.Spec})
		}
	}
	for server := range desired.Reassigned(servers, w.desired.Services, w.desired.Apps) {
		delete(last, server.Service)
	}
	out.Changes = slices.DeleteFunc(out.Changes, func(c *plan.Change) bool { return last[c.Service] != nil && w.mayWait(c) && w.keep(out, c) })
	out.Changes = slices.DeleteFunc(out.Changes, func(c *plan.Change) bool {
		if out.waitingSince[c.Service].IsZero() {
			return false
		}
		freesTheirBackend := c.Op == haproxy.OpRemoveBackend && c.BackendName == w.haproxy.observed.Bound(c.Service)
		// The plan keeps a held service whole by itself, and may have to put a part of it back.
		return freesTheirBackend || w.desired.Services[c.Service] == nil && out.holds[c.Service] == nil
	})
}

// lastRemovals returns, by service, the removals that may wait and that leave it with no fit task.
func (w *worker) lastRemovals(changes []*plan.Change) (last map[string][]*plan.Change) {
	isEmptied := map[string]bool{}
	for _, c := range changes {
		if !w.mayWait(c) {
			continue
		}
		if _, isKnown := isEmptied[c.Service]; !isKnown {
			isEmptied[c.Service] = w.isEmptied(c.Service)
		}
		if isEmptied[c.Service] {
			lazy.Set(&last, c.Service, append(last[c.Service], c))
		}
	}
	return last
}

// isEmptied reports whether a service has no fit task but drained ones, or has gone with its app. One that
// its app has given up does not count.
func (w *worker) isEmptied(name string) bool {
	s, gone := w.desired.Services[name], w.memory[name].Last
	if s == nil {
		return gone != nil && w.desired.Apps[gone.App] == nil
	}
	drainsOf := w.overrides().DrainMatcher()
	for task := range s.AllTasks {
		if task.IsFit() && drainsOf(task) == nil {
			return false
		}
	}
	return true
}

// mayWait reports whether a change removes a serving server that does no harm for a moment longer.
func (w *worker) mayWait(c *plan.Change) bool {
	if c.Op != haproxy.OpRemoveServer || len(c.Steps) == 0 || c.Loss == plan.LossNone || c.Loss == plan.LossForced {
		return false
	}
	return (c.MayAnswer || !c.Urgent) && c.BackendName == w.haproxy.observed.Bound(c.Service)
}

// awaitedReads returns a test of whether a service waits for a read that was asked for before its wait
// began. A read that has ended counts until the worker has seen its result.
func (w *worker) awaitedReads() func(service string) bool {
	unread := w.feed.UnreadServices()
	return func(service string) bool {
		asked := order.Earliest(unread[service], unread[app.GlobalScope])
		since := order.Earliest(w.memory[service].WaitingSince, time.Now())
		return !asked.IsZero() && !asked.After(since) || w.inbox.hasNewsOf(service)
	}
}

// endWaits queues a pass for each service that has no more reads to wait for.
func (w *worker) endWaits() {
	isAwaited := w.awaitedReads()
	for name, d := range w.memory {
		if !d.WaitingSince.IsZero() && !isAwaited(name) {
			w.markDirty(name)
		}
	}
}
