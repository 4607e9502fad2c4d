package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

const (
	// heapFloor is what a heap of baseHeap or more may always grow to. With less, one change of a
	// large app would take several collections.
	heapFloor = 14 << 20
	// minGCPercent is the room for garbage, as in GOGC. A full pass makes garbage many times the
	// size of what is kept, so Go's default of 100 would double the heap.
	minGCPercent = 25
	// baseHeap is the heap at which Go first collects when GOGC is 100. Go scales it with GOGC.
	baseHeap = 4 << 20
)

// tuneRuntime suits Go's collector to a sidecar, unless one of its own variables is set.
func tuneRuntime() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		paceCollector(0)
	}
}

// paceCollector lets the heap grow to heapFloor or by minGCPercent, whichever is more, and does so
// again after each collection.
func paceCollector(last int) {
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	percent := gcPercent(live[0].Value.Uint64())
	if percent != last {
		debug.SetGCPercent(percent)
	}
	// An object with a pointer never shares its memory with one that lives on.
	runtime.AddCleanup(new(*byte), paceCollector, percent)
}

func gcPercent(liveHeap uint64) int {
	return max(minGCPercent, int(100*heapFloor/max(liveHeap, baseHeap))-100)
}
