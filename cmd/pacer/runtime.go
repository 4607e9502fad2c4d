package main

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

// tuneRuntime suits the Go runtime to a sidecar, except where its own variables are set.
func tuneRuntime() {
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(30)
	}
	// With every processor busy on a full pass, Go notices an event only after 10 ms. The kernel,
	// given a spare thread to wake, does so at once.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 4))
	}
}

// keepSmall hands memory back after a full pass. A sidecar is idle for most of its life, and the Go
// runtime would keep the pass's garbage until the next one.
func keepSmall(ctx context.Context) {
	const (
		interval = time.Second
		// Less than quiet in one interval is no work, and more than worthwhile is worth a collection.
		quiet      = 256 << 10
		worthwhile = 8 << 20
	)
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	for last, trimmed := uint64(0), uint64(0); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
		}
		metrics.Read(sample)
		allocated := sample[0].Value.Uint64()
		if allocated-last < quiet && allocated-trimmed > worthwhile {
			debug.FreeOSMemory()
			trimmed = allocated
		}
		last = allocated
	}
}
