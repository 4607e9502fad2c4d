package main

import (
	"os"
	"runtime"
	"runtime/debug"
)

// tuneRuntime suits the Go runtime to a sidecar, except where its own variables are set.
func tuneRuntime() {
	// A full pass makes garbage many times the size of what is kept, and by default would double it.
	if os.Getenv("GOGC") == "" {
		debug.SetGCPercent(30)
	}
	// With every processor busy on a full pass, Go notices an event only after 10 ms. The kernel,
	// given a spare thread to wake, does so at once.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 4))
	}
}
