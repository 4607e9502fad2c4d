package apply

import (
	"context"
	"fmt"
	"slices"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// queueDeletions deletes the servers that may be in use, if the statistics show that they are not. It asks
// once they are in maintenance, as no new request can choose them then. The others go on draining.
func (a *applier) queueDeletions(ctx context.Context) {
	if len(a.deletions) == 0 {
		return
	}
	a.flush(ctx)
	deletions := a.deletions
	a.deletions = nil

	var backends []string
	for _, c := range deletions {
		backends = append(backends, c.BackendName)
	}
	slices.Sort(backends)
	traffic, err := a.conn.Traffic(ctx, slices.Compact(backends))
	for _, c := range deletions {
		switch {
		case err != nil:
			a.fail(c, fmt.Errorf("reading the traffic of %s: %w", c.BackendName, err))
		case traffic == nil, traffic[c.BackendName].MayAwaitRetry(c.Server):
			a.fail(c, haproxy.ErrBusy)
		default:
			a.next.add(c.Command(plan.Step{Verb: haproxy.DeleteServer}), c)
			a.launchIfFull(ctx)
		}
	}
}
