package reconcile

import (
	"maps"
	"math"
	"slices"
)

const (
	// shareTolerance is one percentage point, with room for rounding.
	shareTolerance = 0.01 + 1e-9
	// roomyWeight is aimed at when nothing else decides, as it leaves room to move either way.
	roomyWeight = 100
)

// party is the servers of one app in a canary group. They are weighted evenly, to within 1, so the
// sum of their weights says all.
type party struct {
	// share is a fraction of 1, and never 0.
	share float64
	// weights has an entry for each server: what it has now, or UnknownWeight if it is free to choose.
	weights []int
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

// solveShares rewrites the parties' weights, changing as few as it can, and reports whether every
// share is met. If not, the weights come as near as they can. The number of changes is the least
// possible for two parties, and the best of a local search for more.
func solveShares(parties []party) bool {
	for i := range parties {
		parties[i].have = map[int]int{}
		for _, weight := range parties[i].weights {
			if weight != UnknownWeight {
				parties[i].have[weight]++
			}
		}
	}
	// The present weights come first, so that a converged group is never touched.
	sums := make([]int, len(parties))
	for i, p := range parties {
		for _, weight := range p.weights {
			sums[i] += max(weight, 1)
		}
	}
	best := judgeSplit(parties, sums)
	if best.changes > 0 || best.miss > shareTolerance || slices.ContainsFunc(parties, party.hasFreeWeight) {
		best = searchSplits(parties)
	}
	for i, p := range parties {
		p.spread(best.sums[i])
	}
	return best.miss <= shareTolerance
}

func (p party) hasFreeWeight() bool { return slices.Contains(p.weights, UnknownWeight) }

// searchSplits holds one party at each promising sum in turn, and fits the others around it.
func searchSplits(parties []party) split {
	best := split{miss: math.Inf(1)}
	for anchor, p := range parties {
		for _, sum := range p.promisingSums() {
			sums := make([]int, len(parties))
			for i, other := range parties {
				sums[i] = other.clamp(int(math.Round(float64(sum) / p.share * other.share)))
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
	if s.miss > shareTolerance || other.miss > shareTolerance {
		return s.miss < other.miss-1e-9 || s.miss < other.miss+1e-9 && s.changes < other.changes
	}
	// Misses within a tenth of a point count as equal, so the earlier and roomier sum stands.
	return s.changes < other.changes || s.changes == other.changes && s.miss < other.miss-0.001
}

func judgeSplit(parties []party, sums []int) split {
	total := 0
	for _, sum := range sums {
		total += sum
	}
	s := split{sums: sums}
	for i, p := range parties {
		s.changes += p.changes(sums[i])
		s.miss = max(s.miss, math.Abs(float64(sums[i])/float64(total)-p.share))
	}
	return s
}

// promisingSums lists the sums that give all servers one weight, and those that spare some a change.
func (p party) promisingSums() []int {
	n := len(p.weights)
	sums := make([]int, 0, MaxWeight)
	for i := range MaxWeight {
		sums = append(sums, n*((roomyWeight-1+i)%MaxWeight+1))
	}
	for _, weight := range slices.Sorted(maps.Keys(p.have)) {
		for sum := p.clamp(n * (weight - 1)); sum <= p.clamp(n*(weight+1)); sum++ {
			sums = append(sums, sum)
		}
	}
	return sums
}

// cheapestSum returns the sum for one party that needs the fewest changes while every share is met.
func cheapestSum(parties []party, sums []int, which int) int {
	p, rest := parties[which], 0.0
	for i, sum := range sums {
		if i != which {
			rest += float64(sum)
		}
	}
	low, high := float64(len(p.weights)), float64(len(p.weights)*MaxWeight)
	for i, other := range parties {
		least, most := other.share-shareTolerance, other.share+shareTolerance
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
	n, best := len(p.weights), min(max(sums[which], first), last)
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

func (p party) clamp(sum int) int { return min(max(sum, len(p.weights)), len(p.weights)*MaxWeight) }

// changes counts the servers whose weight must be set to reach a sum.
func (p party) changes(sum int) int {
	n, fixed := len(p.weights), 0
	for _, count := range p.have {
		fixed += count
	}
	light, heavy := sum/n, sum%n
	return fixed - min(p.have[light+1], heavy) - min(p.have[light], n-heavy)
}

// spread shares a sum out, leaving each server its weight where that fits.
func (p party) spread(sum int) {
	light, heavy := sum/len(p.weights), sum%len(p.weights)
	room := map[int]int{light: len(p.weights) - heavy, light + 1: heavy}
	var unplaced []int
	for i, weight := range p.weights {
		if room[weight] > 0 {
			room[weight]--
		} else {
			unplaced = append(unplaced, i)
		}
	}
	for _, i := range unplaced {
		p.weights[i] = light
		if room[light+1] > 0 {
			p.weights[i]++
			room[light+1]--
		}
	}
}
