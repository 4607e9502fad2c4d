package reconcile

import (
	"context"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// mayBeInUse returns the [apply.Options.MayBeInUse] of a pass. A server that has drained for a whole try is not in use.
func (w *worker) mayBeInUse() func(*plan.Change) bool {
	isUnsafe := haproxy.ParseVersion(w.haproxy.observed.Process.Version).DeletesServersInUse()
	return func(c *plan.Change) bool {
		since, isDraining := w.progress[c.Service].draining[plan.ServerKey{Backend: c.BackendName, Server: c.Server}]
		return isUnsafe && (!isDraining || time.Since(since) < haproxy.TryTime)
	}
}

// Traffic reads that of some backends. A sidecar does without a slow read, which would delay other apps.
func (c connection) Traffic(ctx context.Context, backends []string) (map[string]haproxy.BackendTraffic, error) {
	if c.w.isSidecar() && !c.Observed().Process.Can.QuickTraffic {
		return nil, nil
	}
	state, err := c.ask(ctx, haproxy.Query{Traffic: backends})
	return state.Traffic, err
}
