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

// group has shares from 1 to 5, and servers that have no weight yet.
func group(size, servers int) []Party {
	parties, total := make([]Party, size), 0.0
	for i := range parties {
		parties[i] = Party{Share: float64(1 + i%5), Weights: slices.Repeat([]int{Free}, servers+i%3)}
		total += parties[i].Share
	}
	for i := range parties {
		parties[i].Share /= total
	}
	return parties
}

func TestALargeGroupIsSearchedInProportionToItsSize(t *testing.T) {
	scattered := group(2, 2000)
	for _, parties := range [][]Party{group(20, 2), group(200, 2), group(2000, 2), group(3, 5000), scattered} {
		Solve(parties)
		for i := range scattered[0].Weights {
			scattered[0].Weights[i] = 1 + i%cli.MaxWeight
		}
		tries := 0
		for i := range parties {
			parties[i].count()
		}
		for range anchors(parties) {
			tries++
		}
		if tries != cli.MaxWeight {
			t.Errorf("%d parties are fitted %d times each, want %d", len(parties), tries, cli.MaxWeight)
		}
	}
}

func TestAnyGroupGetsItsSharesAndThenStays(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		parties := group(rapid.IntRange(3, 200).Draw(t, "parties"), rapid.IntRange(1, 20).Draw(t, "servers"))
		Solve(parties)
		grown := &parties[rapid.IntRange(0, len(parties)-1).Draw(t, "grown")]
		grown.Weights = append(grown.Weights, Free, Free)
		if !Solve(parties) {
			t.Fatal("the shares are not met")
		}
		var before [][]int
		sums, total := make([]float64, len(parties)), 0.0
		for i, p := range parties {
			before = append(before, slices.Clone(p.Weights))
			for _, weight := range p.Weights {
				sums[i], total = sums[i]+float64(weight), total+float64(weight)
			}
		}
		Solve(parties)
		for i, p := range parties {
			if math.Abs(sums[i]/total-p.Share) > Tolerance || !slices.Equal(before[i], p.Weights) {
				t.Fatalf("a share of %.3f got %.3f with the weights %v, which then became %v", p.Share, sums[i]/total, before[i], p.Weights)
			}
		}
	})
}

func TestSharesThatCannotBeMetAreSettledAtOnce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		// The first party has too many servers for so small a share.
		parties := []Party{{Share: 0.001, Weights: slices.Repeat([]int{Free}, rapid.IntRange(40, 200).Draw(t, "servers"))}}
		for _, p := range group(rapid.IntRange(1, 4).Draw(t, "others"), rapid.IntRange(1, 3).Draw(t, "their servers")) {
			parties = append(parties, Party{Share: p.Share * 0.999, Weights: p.Weights})
		}
		if Solve(parties) {
			t.Fatal("the shares are met")
		}
		var before [][]int
		for _, p := range parties {
			before = append(before, slices.Clone(p.Weights))
		}
		Solve(parties)
		for i, p := range parties {
			if !slices.Equal(before[i], p.Weights) {
				t.Fatalf("the weights %v then became %v", before[i], p.Weights)
			}
		}
	})
}

func BenchmarkSolveForTwoHundred(b *testing.B) {
	for b.Loop() {
		parties := group(200, 2)
		Solve(parties)
		parties[7].Weights = append(parties[7].Weights, Free)
		Solve(parties)
	}
}
