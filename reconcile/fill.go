package reconcile

import (
	"context"
	"fmt"
	"slices"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// isFilled reports whether a pass has given a new process all that it should serve. A few services,
// or a certificate, that keep failing must not keep all the others from their clients.
func (w *worker) isFilled(e desired.Evidence, out outcome) bool {
	h := &w.haproxy
	if h.state != filling || len(w.backlogs) > 0 || !w.knowsApps(e) || !w.knowsCertificates() {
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
