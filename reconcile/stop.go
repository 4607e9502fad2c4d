package reconcile

import (
	"context"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/haproxy"
)

// This file keeps the last save true to HAProxy when pacer is stopped in the middle of a pass.

const (
	// passGrace is how long a pass may go on after pacer is told to stop. Most take a few milliseconds.
	passGrace = 200 * time.Millisecond
	// replyGrace is how long after that HAProxy may take over the commands that it has been sent.
	replyGrace = 2 * time.Second
)

// withGrace returns a context that ends some time after ctx, or when it is cancelled.
func withGrace(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	graceful, cancel := context.WithCancel(context.WithoutCancel(ctx))
	forget := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return graceful, func() {
		forget()
		cancel()
	}
}

// Send sends nothing once ctx has ended, but awaits the replies that are due. HAProxy runs those commands
// anyway, and the last save would lack them.
func (c connection) Send(ctx context.Context, commands []haproxy.Command) []error {
	if err := ctx.Err(); err != nil {
		return slices.Repeat([]error{err}, len(commands))
	}
	graceful, cancel := withGrace(ctx, replyGrace)
	defer cancel()
	return c.Session.Send(graceful, commands)
}
