package reconcile

import (
	"context"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// lastRetry is how long a request can need a server after that has gone into maintenance: 3 s to fail to
// connect, and 1 s until its next try.
const lastRetry = 4 * time.Second

// mayBeInUse returns the [apply.Options.MayBeInUse] of a pass.
func (w *worker) mayBeInUse() func(*plan.Change) bool {
	if !haproxy.ParseVersion(w.haproxy.observed.Process.Version).DeletesServersInUse() {
		return func(*plan.Change) bool { return false }
	}
	return func(c *plan.Change) bool {
		since, isDraining := w.progress[c.Service].draining[plan.ServerKey{Backend: c.BackendName, Server: c.Server}]
		if isDraining {
			return time.Since(since) < lastRetry
		}
		// One shot deletes what an earlier one has left draining, as under traffic none would otherwise.
		isInService := slices.ContainsFunc(c.Steps, func(s plan.Step) bool { return s.Verb == haproxy.DisableServer })
		return isInService || w.isSidecar
	}
}

// Busy returns those of some backends that may have a request. Where asking would delay other apps, that is all.
func (c connection) Busy(ctx context.Context, backends []string) ([]string, error) {
	if c.w.isSidecar && !c.Observed().Process.Can.ReadBusy {
		return backends, nil
	}
	state, err := c.ask(ctx, haproxy.Query{Busy: backends})
	return state.Busy, err
}
