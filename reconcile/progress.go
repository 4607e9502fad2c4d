package reconcile

import (
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/internal/plan"
	"github.com/pacer/pacer/reconcile/wake"
)

// progress is what the last pass over a service left to do or to report.
type progress struct {
	problems []app.Problem
	// unfinished holds the operations that failed or are draining.
	held, unfinished []haproxy.Operation
	retry            retry
	// draining says since when each retiring server or backend has been too busy to delete.
	draining map[plan.ServerKey]time.Time
	alias    string
}

// successorPoll is how often a service is read while it awaits the successors of its leaving tasks.
const successorPoll = 25 * time.Millisecond

// settle records what a pass has left of each service in its scope, and notes in the outcome what was there.
func (w *worker) settle(out *outcome, e desired.Evidence) {
	w.mu.Lock()
	defer w.mu.Unlock()
	last := map[string]progress{}
	if out.isFull {
		last, w.progress = w.progress, last
	}
	for _, name := range out.scope {
		if p, exists := w.progress[name]; exists {
			last[name] = p
			delete(w.progress, name)
		}
		delete(w.movedAt, name)
		delete(w.ejected, name)
	}
	maps.Copy(w.ejected, out.Ejections)
	maps.Copy(w.movedAt, out.Moves)
	edit := func(name string, change func(*progress)) {
		p := w.progress[name]
		change(&p)
		w.progress[name] = p
	}
	for name, problems := range out.Problems {
		edit(name, func(p *progress) { p.problems, p.alias = problems, out.Aliases[name] })
	}
	for _, c := range out.held {
		edit(c.Service, func(p *progress) { p.held = append(p.held, c.Operation) })
	}
	for _, c := range out.Changes {
		if c.Err != nil {
			edit(c.Service, func(p *progress) { p.noteUnfinished(c, last[c.Service]) })
		}
		if refusal, ok := errors.AsType[certs.Refusal](c.Err); ok { // The retry plans without it.
			w.desired.Certificates = w.desired.Certificates.Without(c.Certificate, refusal)
		}
	}
	for name := range out.waiting { // Its failure stands until the backlog has tried again.
		if before := last[name]; before.retry.failures > 0 && w.progress[name].retry.failures == 0 {
			edit(name, func(p *progress) { p.unfinished, p.retry.failures = before.unfinished, before.retry.failures })
		}
	}
	for name, since := range out.waitingSince {
		edit(name, func(p *progress) { p.retry.at = order.Earliest(p.retry.at, since.Add(lastTaskWait)) })
	}
	for name, at := range out.Expiries {
		edit(name, func(p *progress) { p.retry.at = order.Earliest(p.retry.at, at) })
	}
	for name := range out.Polled {
		w.polled[name] = true
		w.pollAt = order.Earliest(w.pollAt, time.Now().Add(successorPoll))
	}

	w.settleMemory(out)
	w.haproxy.retry = retry{}
	w.record.Filled = w.record.Filled || out.isFull
	w.record.HeldUntil = w.guard.NextRelease(e, w.memory)
	w.record.LastAttempt = time.Now()
	if !slices.ContainsFunc(out.Changes, (*plan.Change).HasFailed) {
		w.record.LastSuccess = w.record.LastAttempt
	}
	out.last = last
}

// settleMemory records what a pass keeps of the services in its scope, and forgets what it has dealt with.
func (w *worker) settleMemory(out *outcome) {
	removed := map[string]map[netip.AddrPort]bool{}
	for _, c := range out.Changes {
		removesTask := c.Op == haproxy.OpRemoveServer && c.Loss != plan.LossNone && c.Reason != plan.WhyReplaced
		if w.memory[c.Service].Lost != nil && removesTask && !c.HasFailed() {
			addrs := removed[c.Service]
			lazy.Set(&addrs, c.Spec.Addr, true)
			removed[c.Service] = addrs
		}
	}
	o := w.haproxy.observed
	for _, name := range out.scope {
		isWaiting := out.waiting[name] || !out.waitingSince[name].IsZero()
		w.memory.Settle(name, memory.Settlement{
			Held: out.holds[name], Kept: out.Kept[name], WaitingSince: out.waitingSince[name], Removed: removed[name],
			IsDone: w.progress[name].retry.failures == 0 && !isWaiting, HasBackend: out.holds[name] != nil && o.Bound(name) != "",
		})
		if o.Touched != nil {
			o.Touched.Services[name] = true
		}
	}
}

// noteUnfinished takes in a change that failed or is draining, and decides when to try it again.
func (p *progress) noteUnfinished(c *plan.Change, last progress) {
	p.unfinished = append(p.unfinished, c.Result())
	if c.HasFailed() {
		p.retry = last.retry.afterFailure(maxRetry)
		return
	}
	key := plan.ServerKey{Backend: c.BackendName, Server: c.Server}
	since := order.Earliest(last.draining[key], time.Now())
	lazy.Set(&p.draining, key, since)
	if p.retry.failures == 0 {
		p.retry.at = order.Earliest(p.retry.at, whileDraining(since).at)
	}
}

func (w *worker) hasFailures() bool {
	for _, p := range w.progress {
		if p.retry.failures > 0 {
			return true
		}
	}
	return false
}

// overdue names the servers that have been draining for longer than they may.
func (w *worker) overdue() (overdue map[plan.ServerKey]bool) {
	if w.config.DrainTimeout == 0 {
		return nil
	}
	for _, p := range w.progress {
		for key, since := range p.draining {
			lazy.Set(&overdue, key, time.Since(since) >= w.config.DrainTimeout)
		}
	}
	return overdue
}

// maxTries is how often an operation is tried before Apply gives up, or Run calls HAProxy filled without it.
const maxTries = 4

// retry says when to try something again. It is the one policy of both Apply and Run.
type retry struct {
	at       time.Time
	failures int
}

const (
	firstRetry = 100 * time.Millisecond
	maxRetry   = 30 * time.Second
	// maxDrainRetry is a little under a second, so that Run's next look at the clock does not just miss it.
	maxDrainRetry = 750 * time.Millisecond
)

func (r retry) afterFailure(limit time.Duration) retry {
	return retry{time.Now().Add(wake.Backoff{First: firstRetry, Limit: limit}.After(r.failures + 1)), r.failures + 1}
}

// whileDraining is the retry for what has had connections since some time. It counts as no failure.
func whileDraining(since time.Time) retry {
	return retry{at: time.Now().Add(min(max(time.Since(since), firstRetry), maxDrainRetry))}
}
