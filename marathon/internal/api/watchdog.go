package api

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"
)

// watchdog cancels a request that makes no progress. Reading the body through it counts as progress.
type watchdog struct {
	body     io.Reader
	patience time.Duration
	// deadline, if set, is when progress stops counting.
	deadline time.Time
	timer    *time.Timer
	ctx      context.Context
	cancel   context.CancelCauseFunc
}

var errStalled = errors.New("stalled")

func newWatchdog(ctx context.Context, patience time.Duration) (context.Context, *watchdog) {
	w := &watchdog{patience: patience, deadline: time.Now().Add(slowestReply * patience)}
	w.ctx, w.cancel = context.WithCancelCause(ctx)
	w.timer = time.AfterFunc(patience, func() { w.cancel(errStalled) })
	return w.ctx, w
}

func (w *watchdog) feed() {
	if w.deadline.IsZero() || time.Now().Before(w.deadline) {
		w.timer.Reset(w.patience)
	}
}

func (w *watchdog) Read(p []byte) (int, error) {
	n, err := w.body.Read(p)
	w.feed()
	return n, err
}

func (w *watchdog) stop() {
	w.timer.Stop()
	w.cancel(nil)
}

// explain replaces the error that the watchdog's own cancellation caused.
func (w *watchdog) explain(err error) error {
	switch cause := context.Cause(w.ctx); {
	case errors.Is(cause, errStalled):
		return fmt.Errorf("timed out after waiting %s for the node to send more", w.patience)
	case errors.Is(cause, ErrNewLeader):
		return cause
	default:
		return err
	}
}
