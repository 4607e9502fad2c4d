package reconcile

import (
	"context"
	"strconv"
	"time"

	"github.com/pacer/pacer/reconcile/internal/entry"
)

// The grace period after an outage must outlast a restart of pacer. So HAProxy's checks map has the Unix
// time at which it ends, and a worker takes that over when it first reads HAProxy.

// graceLag is how far the entry may fall behind, as during an outage the end moves with the clock.
const graceLag = 5 * time.Second

// doubt says why a task's mere absence cannot be believed now, or is empty if it can.
func (w *worker) doubt() string {
	if doubt := w.config.Liveness.Doubt(); doubt != "" {
		return doubt
	}
	return w.inheritedDoubt()
}

func (w *worker) inheritedDoubt() string {
	if time.Now().Before(w.inheritedGrace) {
		return "ZooKeeper is recovering from an outage that an earlier pacer saw"
	}
	return ""
}

// recordGrace brings HAProxy's entry up to date, if a grace period runs or is sure to. If that fails, the next watch tries again.
func (w *worker) recordGrace(ctx context.Context, c connection) {
	end, o := w.config.Liveness.GraceEnd(), w.haproxy.observed
	if w.inheritedGrace.After(end) {
		end = w.inheritedGrace
	}
	canRecord := w.haproxy.isKnown() && o.Facts != nil
	if !canRecord || !time.Now().Before(end) || end.Sub(o.GraceEnd()) < graceLag {
		return
	}
	err := c.setEntry(ctx, entry.GraceKey, strconv.FormatInt(end.Unix(), 10))
	if err == nil && w.mirror != nil {
		w.mirror.noteChange(false)
	}
}
