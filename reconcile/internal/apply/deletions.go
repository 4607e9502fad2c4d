package apply

import (
	"context"
	"fmt"
	"slices"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// queueDeletions deletes the servers that may be in use, if their backend has no request at all. It asks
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
	busy, err := a.conn.Busy(ctx, slices.Compact(backends))
	for _, c := range deletions {
		switch {
		case err != nil:
			a.fail(c, fmt.Errorf("asking whether %s has requests: %w", c.BackendName, err))
		case slices.Contains(busy, c.BackendName):
			a.fail(c, haproxy.ErrBusy)
		default:
			a.next.add(c.Command(plan.Step{Verb: haproxy.DeleteServer}), c)
			a.launchIfFull(ctx)
		}
	}
}
