package main

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// memoryFloor is what the runtime may always use. With less, one change of a large app would take
// several collections.
const memoryFloor = 25 << 20

// tuneRuntime suits the Go runtime to a sidecar, except where its own variables are set.
func tuneRuntime() {
	if os.Getenv("GOGC") == "" && os.Getenv("GOMEMLIMIT") == "" {
		debug.SetGCPercent(300)
		limitMemory(0)
	}
	// With every processor busy on a full pass, Go notices an event only after 10 ms. The kernel,
	// given a spare thread to wake, does so at once.
	if os.Getenv("GOMAXPROCS") == "" {
		runtime.GOMAXPROCS(max(runtime.GOMAXPROCS(0), 4))
	}
}

// limitMemory leaves room for garbage of a quarter of the live heap, and does so again after each
// collection. A full pass makes garbage many times the size of what is kept, so Go's default would
// double the heap. Unlike GOGC, a limit also makes the runtime return free pages at once.
func limitMemory(last uint64) {
	samples := []metrics.Sample{
		{Name: "/gc/heap/live:bytes"}, {Name: "/memory/classes/total:bytes"}, {Name: "/memory/classes/heap/released:bytes"},
		{Name: "/memory/classes/heap/free:bytes"}, {Name: "/memory/classes/heap/objects:bytes"},
	}
	metrics.Read(samples)
	live, overhead := samples[0].Value.Uint64(), samples[1].Value.Uint64()
	for _, heap := range samples[2:] {
		overhead -= heap.Value.Uint64()
	}
	limit := max(memoryFloor, overhead+live+live/4)
	if limit != last {
		debug.SetMemoryLimit(int64(limit))
	}
	// An object with a pointer never shares its memory with one that lives on.
	runtime.AddCleanup(new(*byte), limitMemory, limit)
}
