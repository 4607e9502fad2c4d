package tasks

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/wake"
)

// A new leader lists no deployment for up to 0.6 s. A task that is waiting to be ready then looks like
// one that has long been so.
const coldTime = time.Second

var errColdLeader = errors.New("the leader may not have resumed its deployments yet")

// PastColdLeader calls read, and if the reply may be a cold leader's, calls it again once that is over.
func PastColdLeader[T any](ctx context.Context, read func(mayBeCold bool) (T, error)) (T, error) {
	result, err := read(true)
	if !errors.Is(err, errColdLeader) {
		return result, err
	}
	wake.Sleep(ctx, coldTime)
	return read(false)
}

// looksCold reports whether a reading would serve a task only because it shows no deployment, though one
// may be under way: Marathon has just been away, or pacer has just started and finds an update half done.
func (r *Reading) looksCold() bool {
	if slices.ContainsFunc(r.drafts, func(d *draft) bool { return d.app.Deploying }) {
		return false
	}
	wasAway, isFirstList := r.Memory.wasAway(), r.IsList && !r.hasListed.Load()
	return slices.ContainsFunc(r.drafts, func(d *draft) bool {
		return d.assumesReadiness && (wasAway || isFirstList && len(d.record.definitions) > 1)
	})
}

// NoteOutage records that Marathon has failed to answer, or has ended its stream.
func (m *Memory) NoteOutage() { m.outage.Store(m.reads.Add(1)) }

// wasAway reports whether there has been an outage since the last read that found the leader warm.
func (m *Memory) wasAway() bool { return m.outage.Load() > m.warm.Load() }
