package shares

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/internal/cli"
	"github.com/pacer/pacer/reconcile/internal/seeded"
)

func TestMain(m *testing.M) { seeded.Main(m) }

func TestTwoSharesAreMetIfAnyWeightsMeetThem(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		share := float64(rapid.IntRange(1, 999).Draw(t, "share")) / 1000
		first, second := rapid.IntRange(1, 20).Draw(t, "servers"), rapid.IntRange(1, 400).Draw(t, "other servers")
		isPossible := false
		for a := first; a <= cli.MaxWeight*first; a++ {
			nearest := min(max(int(math.Round(float64(a)/share))-a, second), cli.MaxWeight*second)
			isPossible = isPossible || math.Abs(float64(a)/float64(a+nearest)-share) <= Tolerance
		}
		parties := []Party{{share, slices.Repeat([]int{Free}, first)}, {1 - share, slices.Repeat([]int{Free}, second)}}
		if isMet := Solve(parties); isMet != isPossible {
			t.Fatalf("met: %v, possible: %v, with %v", isMet, isPossible, parties)
		}
	})
}

func TestTheOthersMakeUpForAPartyThatIsOverItsShare(t *testing.T) {
	// Plain rounding gives the first party 58.8%.
	parties := []Party{{0.6, []int{Free}}, {0.38, []int{Free}}, {0.01, slices.Repeat([]int{Free}, 8)}, {0.01, slices.Repeat([]int{Free}, 8)}}
	if !Solve(parties) {
		t.Errorf("the shares are not met by %v", parties)
	}
}

func TestScalingChangesFewWeights(t *testing.T) {
	parties := []Party{{90, slices.Repeat([]int{Free}, 100)}, {10, []int{Free, Free}}}
	Solve(parties)
	stable := slices.Clone(parties[0].Weights)
	for _, change := range []func(){
		func() { parties[1].Weights[0] = Free },
		func() { parties[1].Weights = append(parties[1].Weights, Free) },
		func() { parties[0].Weights = append(parties[0].Weights, Free) },
	} {
		change()
		if isMet := Solve(parties); !isMet || !slices.Equal(parties[0].Weights[:len(stable)], stable) {
			t.Fatalf("the stable app's weights %v became %v", stable, parties)
		}
	}
}

func TestAShareThatCannotBeMetGetsTheNearestWeights(t *testing.T) {
	parties := []Party{{1, slices.Repeat([]int{Free}, 400)}, {99, []int{Free}}}
	if Solve(parties) || slices.Max(parties[0].Weights) != 1 || parties[1].Weights[0] != cli.MaxWeight {
		t.Errorf("got %v", parties)
	}
}

func TestWeightsThatMeetTheSharesStay(t *testing.T) {
	parties := []Party{{0.9, []int{45, 45}}, {0.1, []int{10}}}
	if !Solve(parties) || fmt.Sprint(parties) != "[{0.9 [45 45]} {0.1 [10]}]" {
		t.Errorf("got %v", parties)
	}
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
