package reconcile

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/internal/certs"
)

// outcome is what one pass found and did.
type outcome struct {
	plan
	// isFull is set if the scope is everything.
	isFull bool
	scope  []string
	// holds are the guard's, and held the changes that they keep back.
	holds holds
	held  []*change
	// waiting holds the services that have a backlog to wait for.
	waiting map[string]bool
	// waitingSince has the services whose last tasks wait for a successor, as in a [departure].
	waitingSince map[string]time.Time
	// last is what the pass has replaced in the worker's progress.
	last map[string]progress
}

// progress is what the last pass over a service left to do or to report.
type progress struct {
	problems []Problem
	// unfinished holds the operations that failed or are draining.
	held, unfinished []Operation
	retry            retry
	// draining says since when each retiring server or backend has been too busy to delete.
	draining map[serverKey]time.Time
	alias    string
}

// successorPoll is how often a service is read while it [service.awaitsSuccessor].
const successorPoll = 25 * time.Millisecond

// pass brings some services into step. With dry, it only plans.
func (w *worker) pass(ctx context.Context, services []string, e evidence, dry bool) (out outcome, err error) {
	session, err := w.target.Connect(ctx)
	if err != nil {
		return out, err
	}
	defer session.Close()
	past := history{now: time.Now(), grounds: e.grounds, memory: w.memory, overdue: w.overdue(), movedAt: w.movedAt}
	if out, err = w.readAndPlan(ctx, session, services, past); err != nil {
		return out, err
	}
	// The read may have found a grace period, and the liveness may have begun to doubt what it had just told.
	e.doubt = cmp.Or(e.doubt, w.doubt())
	out.plan, out.holds, out.held = w.guard.filter(situation{time.Now(), e, w.desired, w.haproxy.observed, w.config.Groups, out.scope, past}, out.plan)
	w.awaitReads(&out)
	done, refused := w.takeBacklogs(out)
	if !dry {
		w.recordGrace(ctx, session)
		a := &applier{worker: w, session: session, out: &out, refused: refused}
		// A new HAProxy gets all apps in one order, or a neighbour would get the requests that a large one refuses.
		if w.haproxy.isReady() {
			a.large = w.largeApps(out.scope)
		}
		a.apply(ctx, out.changes)
		if w.haproxy.observed == nil {
			return out, errNewProcess
		}
		out.changes = slices.DeleteFunc(out.changes, func(c *change) bool { return errors.Is(c.err, errPostponed) })
		w.guard.remember(time.Now(), out.changes, w.haproxy.state == filling)
	}
	w.locked(func() { out.last, w.record.HeldUntil = w.settle(out), w.guard.nextRelease(e, w.memory) })
	out.changes = slices.Insert(slices.DeleteFunc(out.changes, func(c *change) bool { return len(c.steps) == 0 && c.err == nil }), 0, done...)
	if !dry && w.isFilled(e, out) {
		err = w.markFilled(ctx, session)
	}
	return out, err
}

// settle records what a pass has left of each service in its scope, and returns what was there.
func (w *worker) settle(out outcome) map[string]progress {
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
	}
	maps.Copy(w.movedAt, out.moves)
	edit := func(name string, change func(*progress)) {
		p := w.progress[name]
		change(&p)
		w.progress[name] = p
	}
	for name, problems := range out.problems {
		edit(name, func(p *progress) { p.problems, p.alias = problems, out.aliases[name] })
	}
	for _, c := range out.held {
		edit(c.Service, func(p *progress) { p.held = append(p.held, c.Operation) })
	}
	for _, c := range out.changes {
		if c.err != nil {
			edit(c.Service, func(p *progress) { p.noteUnfinished(c, last[c.Service]) })
		}
		if refusal, ok := errors.AsType[certs.Refusal](c.err); ok { // The retry plans without it.
			w.desired.certificates = w.desired.certificates.without(c.Certificate, refusal)
		}
	}
	for name := range out.waiting { // Its failure stands until the backlog has tried again.
		if before := last[name]; before.retry.failures > 0 && w.progress[name].retry.failures == 0 {
			edit(name, func(p *progress) { p.unfinished, p.retry.failures = before.unfinished, before.retry.failures })
		}
	}
	for name, since := range out.waitingSince {
		edit(name, func(p *progress) { p.retry.at = earliest(p.retry.at, since.Add(lastTaskWait)) })
	}
	for name, at := range out.expiries {
		edit(name, func(p *progress) { p.retry.at = earliest(p.retry.at, at) })
	}
	for name := range out.polled {
		w.polled[name], w.pollAt = true, earliest(w.pollAt, time.Now().Add(successorPoll))
	}

	w.settleMemory(out)
	w.haproxy.retry = retry{}
	w.record.Filled, w.record.LastAttempt = w.record.Filled || out.isFull, time.Now()
	if !slices.ContainsFunc(out.changes, (*change).hasFailed) {
		w.record.LastSuccess = w.record.LastAttempt
	}
	return last
}

// settleMemory records what a pass keeps of the services in its scope, and forgets what it has dealt with.
func (w *worker) settleMemory(out outcome) {
	removed := map[string]map[netip.AddrPort]bool{}
	for _, c := range out.changes {
		if w.memory[c.Service].lost != nil && c.Op == OpRemoveServer && c.loss != lossNone && !c.hasFailed() {
			addrs := removed[c.Service]
			setIn(&addrs, c.server.Addr, true)
			removed[c.Service] = addrs
		}
	}
	o := w.haproxy.observed
	for _, name := range out.scope {
		isWaiting := out.waiting[name] || !out.waitingSince[name].IsZero()
		w.memory.settle(name, settlement{
			held: out.holds[name], kept: out.kept[name], waitingSince: out.waitingSince[name], removed: removed[name],
			isDone: w.progress[name].retry.failures == 0 && !isWaiting, hasBackend: out.holds[name] != nil && o.bound(name) != "",
		})
		if o.touched != nil {
			o.touched.services[name] = true
		}
	}
}

// noteUnfinished takes in a change that failed or is draining, and decides when to try it again.
func (p *progress) noteUnfinished(c *change, last progress) {
	p.unfinished = append(p.unfinished, c.operation())
	if c.hasFailed() {
		p.retry = last.retry.afterFailure(maxRetry)
		return
	}
	key := serverKey{c.backend, c.Server}
	since := earliest(last.draining[key], time.Now())
	if setIn(&p.draining, key, since); p.retry.failures == 0 {
		p.retry.at = earliest(p.retry.at, whileDraining(since).at)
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
func (w *worker) overdue() (overdue map[serverKey]bool) {
	if w.config.DrainTimeout == 0 {
		return nil
	}
	for _, p := range w.progress {
		for key, since := range p.draining {
			setIn(&overdue, key, time.Since(since) >= w.config.DrainTimeout)
		}
	}
	return overdue
}
