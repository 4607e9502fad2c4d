package reconcile

import (
	"context"
	"fmt"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/internal/observed"
)

// processState is how far a worker knows its HAProxy, and has brought it.
type processState uint8

const (
	// unknown: the process that answers has not been read in full.
	unknown processState = iota
	// filling: it has been read, but has yet to get all that it should serve. Every pass is a full one.
	filling
	// inStep: it has been filled, and a pass reads only the services that it is about.
	inStep
	// unreachable: the last read failed, so the next must be a full one.
	unreachable
)

func (s processState) String() string {
	return [...]string{"unknown", "filling", "in step", "unreachable"}[s]
}

// process owns all that is known of one HAProxy: which process serves, and what that has.
type process struct {
	state processState
	// observed is the last that is known of the process. It is nil while the state is unknown, and is
	// kept while HAProxy is unreachable, since that may end in a restart.
	observed *observed.State
	// wasFilled is set if an earlier process had been filled, so that all is there once nothing is lost.
	wasFilled bool
	// isWorthSaving is set once a pass has brought the process's apps up to date. Until then it may be empty,
	// or have an older state than the folder.
	isWorthSaving bool
	// retry paces the passes while it is unreachable, and hasOlderFormat says whether that is why it is.
	retry          retry
	hasOlderFormat bool
}

// reading is HAProxy's answer to a query.
type reading struct {
	query haproxy.Query
	state haproxy.State
	// whole is the indexed answer, if the query was for everything.
	whole *observed.State
}

func read(ctx context.Context, session haproxy.Session, query haproxy.Query) (r reading, err error) {
	r.query = query
	r.state, err = session.Read(ctx, query)
	if err == nil && query.All {
		r.whole, err = observed.New(r.state)
	}
	return r, err
}

// adopt takes in every read, full or partial. It is the only place that compares processes, and notes
// in m what one that has been replaced had.
func (h *process) adopt(r reading, m memory.Memory) (isNewProcess bool) {
	isNewProcess = h.observed != nil && h.observed.Process.ID != r.state.Process.ID
	if isNewProcess {
		m.NoteRestart(h.observed)
		*h = process{state: unknown, wasFilled: h.wasFilled || h.observed.IsFilled()}
	}
	switch {
	case r.whole != nil:
		if h.observed == nil && h.wasFilled {
			m.NoteLeftovers(r.whole)
		}
		h.observed = r.whole
		h.isWorthSaving = h.isWorthSaving && !r.whole.LacksFill()
		if h.state != inStep || r.whole.LacksFill() {
			h.state = filling
		}
	case h.observed != nil:
		h.observed.Update(r.query, r.state)
	}
	return isNewProcess
}

func (h *process) isKnown() bool { return h.state == filling || h.state == inStep }

// isReady reports whether clients can be sent to the process. Without pacer's maps it cannot keep
// that record itself.
func (h *process) isReady() bool {
	return h.state == inStep || h.state == filling && h.observed.IsFilled()
}

// noteFill takes in a pass, and reports whether it has given a new process all that it should serve.
func (w *worker) noteFill(e desired.Evidence, out outcome) (isFilled bool) {
	h := &w.haproxy
	hasApps := h.state == filling && w.hasSentApps(e, out)
	h.isWorthSaving = h.isWorthSaving || hasApps || h.observed.IsFilled()
	return hasApps && w.knowsCertificates()
}

// hasSentApps reports whether a full pass has given HAProxy all the apps. A few services, or a certificate,
// that keep failing must not keep all the others from their clients.
func (w *worker) hasSentApps(e desired.Evidence, out outcome) bool {
	if len(w.backlogs) > 0 || !w.knowsApps(e) {
		return false
	}
	failing, isAwaited := w.countUnjudged()
	if isAwaited {
		return false
	}
	for name, p := range w.progress {
		if p.retry.failures > 0 && p.retry.failures < maxTries {
			return false
		}
		if p.retry.failures > 0 && name != app.GlobalScope {
			failing++
		}
	}
	return 2*failing < len(out.scope)
}

// countUnjudged counts the services that a new HAProxy lacks the tasks of, because the liveness cannot be
// read. It also reports whether any verdict is still on its way.
func (w *worker) countUnjudged() (count int, isAwaited bool) {
	o := w.haproxy.observed
	if o.IsFilled() {
		return 0, false
	}
	for name, s := range w.desired.Services {
		isUnread := false
		for task := range s.AllTasks {
			isUnread = isUnread || task.Liveness == app.LivenessUnread && task.State == app.Unknown
			isAwaited = isAwaited || task.Liveness == app.LivenessAwaited
		}
		if isUnread && !slices.ContainsFunc(o.Backends[o.Bound(name)].Servers, haproxy.Server.IsServing) {
			count++
		}
	}
	return count, isAwaited
}

// knowsApps reports whether enough is known of the apps to send clients to HAProxy.
func (w *worker) knowsApps(e desired.Evidence) bool {
	h := &w.haproxy
	switch {
	case !e.HasList:
		return h.wasFilled
	case h.observed.IsFilled():
		return true
	case e.MatchesNoGroup:
		return h.observed.CountServing() > 0
	default:
		return h.wasFilled || e.Pods != desired.PodsFailing
	}
}

func (w *worker) knowsCertificates() bool {
	certificates := w.desired.Certificates
	return w.config.CertDir == "" || certificates != nil && (!certificates.Unread || w.haproxy.wasFilled)
}

// markFilled records in HAProxy itself that it is filled, so that it can say so without pacer.
func (w *worker) markFilled(ctx context.Context, c connection) error {
	if c.Observed().LacksFill() {
		if err := c.setEntry(ctx, entry.FilledKey, "1"); err != nil {
			return fmt.Errorf("recording that HAProxy is filled: %w", err)
		}
	}
	w.locked(func() { w.haproxy.state, w.haproxy.wasFilled = inStep, false })
	return nil
}
