package sorted

import (
	"cmp"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestASetHoldsWhatAMapDoesInShortRuns(t *testing.T) {
	const span = 8 * maxRun
	random := rand.New(rand.NewPCG(1, 2))
	items, model := random.Perm(span)[:span/4], map[int]bool{}
	for _, item := range items {
		model[item] = true
	}
	set := Of(items, cmp.Compare)
	// It grows, is emptied, and grows again.
	for _, addsInTen := range []int{9, 0, 5} {
		for step := range 12 * span {
			item := random.IntN(span)
			if random.IntN(10) < addsInTen {
				set, model[item] = set.With(item, cmp.Compare), true
			} else {
				set = set.Without(item, cmp.Compare)
				delete(model, item)
			}
			if step%500 != 0 {
				continue
			}
			want := slices.Sorted(maps.Keys(model))
			at, _ := slices.BinarySearch(want, item)
			if got := slices.Collect(set.All); !slices.Equal(got, want) || set.Len() != len(want) {
				t.Fatalf("it holds %d items, %v, want %v", set.Len(), got, want)
			}
			if got := slices.Collect(set.From(item, cmp.Compare)); !slices.Equal(got, want[at:]) {
				t.Fatalf("from %d it holds %v, want %v", item, got, want[at:])
			}
			if slices.ContainsFunc(set, func(run []int) bool { return len(run) == 0 || len(run) > maxRun }) {
				t.Fatalf("a run is empty or too long: %v", set)
			}
		}
	}
}
