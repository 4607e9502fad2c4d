package reconcile

import (
	"context"
	"time"
)

// stopGrace is how long a pass may go on after pacer is told to stop. Most take a few milliseconds.
const stopGrace = 200 * time.Millisecond

// withStopGrace returns a context that ends stopGrace after ctx, or when it is cancelled. A pass that is
// cut off never learns which of its commands HAProxy has run, so the last save would lack them.
func withStopGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	graceful, cancel := context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })
	return graceful, func() {
		forget()
		cancel()
	}
}
