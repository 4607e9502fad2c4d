package main

import "testing"

func TestTheHeapGrowsToItsFloorOrByAQuarter(t *testing.T) {
	for live, want := range map[uint64]int{0: 250, 4 << 20: 250, 7 << 20: 100, 12 << 20: 25, 1 << 30: 25} {
		if got := gcPercent(live); got != want {
			t.Errorf("with a live heap of %d bytes GOGC is %d, want %d", live, got, want)
		}
	}
}
