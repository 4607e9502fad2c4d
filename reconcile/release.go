package reconcile

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/pacer/pacer/reconcile/internal/feed"
	"github.com/pacer/pacer/reconcile/internal/guard"
)

// release asks for some held removals to be applied, once a list that began after the request is in.
type release struct {
	removals map[guard.Removal]bool
	asked    feed.Sequence
	at       time.Time
}

// releasePatience keeps a release from lying in wait through an outage.
const releasePatience = time.Minute

// ErrHeldChanged is the refusal to release other removals than those that were shown.
var ErrHeldChanged = errors.New("the held removals have changed since they were shown, so none is released: look at them again")

// Release has a running reconciler read everything again, and then apply the removals that are held now
// and still due then. Shown, unless it is empty, must be the present [Status.HeldDigest].
func (r *Reconciler) Release(shown string) error {
	targets := make([]TargetStatus, len(r.workers))
	for i, w := range r.workers {
		targets[i] = w.status()
	}
	if shown != "" && shown != heldDigest(targets) {
		return ErrHeldChanged
	}
	asked := r.feed.Catalog.Next()
	for i, w := range r.workers {
		request := &release{removals: map[guard.Removal]bool{}, asked: asked, at: time.Now()}
		for _, op := range targets[i].Held {
			request.removals[guard.RemovalOf(op)] = true
		}
		w.inbox.post(func(m *mail) { m.release = request })
	}
	r.Resync()
	return nil
}

// heldDigest is empty if nothing is held.
func heldDigest(targets []TargetStatus) string {
	hash, count := sha256.New(), 0
	for i, target := range targets {
		for _, op := range target.Held {
			_, _ = fmt.Fprintln(hash, i, guard.RemovalOf(op))
			count++
		}
	}
	if count == 0 {
		return ""
	}
	return fmt.Sprintf("%x", hash.Sum(nil)[:8])
}

// released takes in a new request, which may be nil, and returns the removals that may be applied now.
// Listed is the start of the last full list.
func (w *worker) released(request *release, listed feed.Sequence) map[guard.Removal]bool {
	if request != nil {
		w.release = request
	}
	if w.release != nil && time.Since(w.release.at) > releasePatience {
		w.log.Warn().Msg("the forced resync was not completed in time, and is dropped: ask again if it is still needed")
		w.release = nil
	}
	if w.release == nil || listed < w.release.asked {
		return nil
	}
	return w.release.removals
}
