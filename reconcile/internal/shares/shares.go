// Package shares finds the servers' weights that give each app of a canary group its share of the traffic.
package shares

import (
	"maps"
	"math"
	"slices"

	"github.com/pacer/pacer/reconcile/internal/cli"
)

const (
	// Tolerance is one percentage point, with room for rounding.
	Tolerance = 0.01 + 1e-9
	// Free stands for the weight of a server that has none yet.
	Free = -1
	// roomyWeight is aimed at when nothing else decides, as it leaves room to move either way.
	roomyWeight = 100
)

// Party is the servers of one app in a canary group. They are weighted evenly, to within 1, so the
// sum of their weights says all.
type Party struct {
	// Share is a fraction of 1, and never 0.
	Share float64
	// Weights has an entry for each server: what it has now, or [Free].
	Weights []int
	// have counts the servers by their weight.
	have map[int]int
}

// split is a sum for each party, with what speaks against it.
type split struct {
	sums    []int
	changes int
	// miss is the greatest distance of a party from its share.
	miss float64
}

// Solve rewrites the parties' weights, changing as few as it can, and reports whether every
// share is met. If not, the weights come as near as they can. The number of changes is the least
// possible for two parties, and the best of a local search for more.
func Solve(parties []Party) bool {
	for i := range parties {
		parties[i].have = map[int]int{}
		for _, weight := range parties[i].Weights {
			if weight != Free {
				parties[i].have[weight]++
			}
		}
	}
	// The present weights come first, so that a converged group is never touched.
	sums := make([]int, len(parties))
	for i, p := range parties {
		for _, weight := range p.Weights {
			sums[i] += max(weight, 1)
		}
	}
	best := judgeSplit(parties, sums)
	if best.changes > 0 || best.miss > Tolerance || slices.ContainsFunc(parties, Party.hasFreeWeight) {
		best = searchSplits(parties)
	}
	for i, p := range parties {
		p.spread(best.sums[i])
	}
	return best.miss <= Tolerance
}

func (p Party) hasFreeWeight() bool { return slices.Contains(p.Weights, Free) }

// searchSplits holds one party at each promising sum in turn, and fits the others around it.
func searchSplits(parties []Party) split {
	best := split{miss: math.Inf(1)}
	for anchor, p := range parties {
		for _, sum := range p.promisingSums() {
			sums := make([]int, len(parties))
			for i, other := range parties {
				sums[i] = other.clamp(int(math.Round(float64(sum) / p.Share * other.Share)))
			}
			for i := range parties {
				if i != anchor {
					sums[i] = cheapestSum(parties, sums, i)
				}
			}
			if next := judgeSplit(parties, sums); next.beats(best) {
				best = next
			}
		}
	}
	return best
}

func (s split) beats(other split) bool {
	if s.miss > Tolerance || other.miss > Tolerance {
		return s.miss < other.miss-1e-9 || s.miss < other.miss+1e-9 && s.changes < other.changes
	}
	// Misses within a tenth of a point count as equal, so the earlier and roomier sum stands.
	return s.changes < other.changes || s.changes == other.changes && s.miss < other.miss-0.001
}

func judgeSplit(parties []Party, sums []int) split {
	total := 0
	for _, sum := range sums {
		total += sum
	}
	s := split{sums: sums}
	for i, p := range parties {
		s.changes += p.changes(sums[i])
		s.miss = max(s.miss, math.Abs(float64(sums[i])/float64(total)-p.Share))
	}
	return s
}

// promisingSums lists the sums that give all servers one weight, and those that spare some a change.
func (p Party) promisingSums() []int {
	n := len(p.Weights)
	sums := make([]int, 0, cli.MaxWeight)
	for i := range cli.MaxWeight {
		sums = append(sums, n*((roomyWeight-1+i)%cli.MaxWeight+1))
	}
	for _, weight := range slices.Sorted(maps.Keys(p.have)) {
		for sum := p.clamp(n * (weight - 1)); sum <= p.clamp(n*(weight+1)); sum++ {
			sums = append(sums, sum)
		}
	}
	return sums
}

// cheapestSum returns the sum for one party that needs the fewest changes while every share is met.
func cheapestSum(parties []Party, sums []int, which int) int {
	p, rest := parties[which], 0.0
	for i, sum := range sums {
		if i != which {
			rest += float64(sum)
		}
	}
	low, high := float64(len(p.Weights)), float64(len(p.Weights)*cli.MaxWeight)
	for i, other := range parties {
		least, most := other.Share-Tolerance, other.Share+Tolerance
		if i == which {
			low = max(low, rest*least/(1-least))
			if most < 1 {
				high = min(high, rest*most/(1-most))
			}
			continue
		}
		low = max(low, float64(sums[i])/most-rest)
		if least > 0 {
			high = min(high, float64(sums[i])/least-rest)
		}
	}
	first, last := int(math.Ceil(low)), int(math.Floor(high))
	if first > last {
		return sums[which]
	}
	// The number of changes is piecewise linear in the sum, so it is least at a corner or an end.
	n, best := len(p.Weights), min(max(sums[which], first), last)
	for _, weight := range slices.Sorted(maps.Keys(p.have)) {
		count := p.have[weight]
		for _, corner := range []int{n*(weight-1) + count, n * weight, n*(weight+1) - count} {
			if sum := min(max(corner, first), last); p.changes(sum) < p.changes(best) {
				best = sum
			}
		}
	}
	return best
}

func (p Party) clamp(sum int) int { return min(max(sum, len(p.Weights)), len(p.Weights)*cli.MaxWeight) }

// changes counts the servers whose weight must be set to reach a sum.
func (p Party) changes(sum int) int {
	n, fixed := len(p.Weights), 0
	for _, count := range p.have {
		fixed += count
	}
	light, heavy := sum/n, sum%n
	return fixed - min(p.have[light+1], heavy) - min(p.have[light], n-heavy)
}

// spread shares a sum out, leaving each server its weight where that fits.
func (p Party) spread(sum int) {
	light, heavy := sum/len(p.Weights), sum%len(p.Weights)
	room := map[int]int{light: len(p.Weights) - heavy, light + 1: heavy}
	var unplaced []int
	for i, weight := range p.Weights {
		if room[weight] > 0 {
			room[weight]--
		} else {
			unplaced = append(unplaced, i)
		}
	}
	for _, i := range unplaced {
		p.Weights[i] = light
		if room[light+1] > 0 {
			p.Weights[i]++
			room[light+1]--
		}
	}
}
