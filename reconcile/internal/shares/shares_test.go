package shares

import (
	"errors"
	"flag"
	"math"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/internal/cli"
)

// TestMain seeds the property test. -rapid.seed=0 draws a new seed.
func TestMain(m *testing.M) {
	if err := errors.Join(flag.Set("rapid.seed", "20"), flag.Set("rapid.nofailfile", "true")); err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

func TestTwoSharesTakeTheFewestChanges(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		share := float64(rapid.IntRange(5, 95).Draw(t, "share")) / 100
		parties := []Party{{Share: share}, {Share: 1 - share}}
		var before [][]int
		for i := range parties {
			base := rapid.IntRange(1, 255).Draw(t, "weight")
			parties[i].Weights = rapid.SliceOfN(rapid.SampledFrom([]int{base, base + 1, Free}), 1, 2).Draw(t, "weights")
			before = append(before, slices.Clone(parties[i].Weights))
		}
		Solve(parties)
		changes := 0
		for i, p := range parties {
			for j, weight := range p.Weights {
				if before[i][j] != Free && before[i][j] != weight {
					changes++
				}
			}
		}
		for a := len(before[0]); a <= cli.MaxWeight*len(before[0]); a++ {
			for b := len(before[1]); b <= cli.MaxWeight*len(before[1]); b++ {
				if math.Abs(float64(a)/float64(a+b)-share) <= 0.01 && parties[0].changes(a)+parties[1].changes(b) < changes {
					t.Fatalf("%d changes made %v of %v, but the sums %d and %d take fewer", changes, parties, before, a, b)
				}
			}
		}
	})
}
