// Package shares finds the servers' weights that give each app of a canary group its share of the traffic.
package shares

import (
	"math"
	"slices"

	"github.com/pacer/pacer/reconcile/internal/cli"
)

const (
	// Tolerance is one percentage point, with room for rounding.
	Tolerance = 0.01 + 1e-9
	// Free stands for the weight of a server that has none yet.
	Free = -1
	// If a share is missed, the total grows in maxTries small steps, to about twice its size.
	growth   = 1.002
	maxTries = 400
)

// Party is the servers of one app in a canary group. They are weighted evenly, to within 1, so the
// sum of their weights says all.
type Party struct {
	// Share counts in proportion to the others, and is never 0. [Solve] makes it a fraction of 1.
	Share float64
	// Weights has an entry for each server: what it has now, or [Free].
	Weights []int
}

// Solve rewrites the parties' weights, unless they meet every share already, and reports whether they
// do afterwards. New weights depend only on the shares and the numbers of servers, so all pacers agree.
func Solve(parties []Party) bool {
	total := 0.0
	for _, p := range parties {
		total += p.Share
	}
	for i := range parties {
		parties[i].Share /= total
	}
	if isSettled(parties) {
		return true
	}
	sums := bestSums(parties)
	for i, p := range parties {
		p.spread(sums[i])
	}
	return miss(parties, sums) <= Tolerance
}

// isSettled reports whether the present weights are even, and meet every share.
func isSettled(parties []Party) bool {
	sums := make([]int, len(parties))
	for i, p := range parties {
		lightest := slices.Min(p.Weights)
		if lightest < 1 || slices.Max(p.Weights) > lightest+1 {
			return false
		}
		for _, weight := range p.Weights {
			sums[i] += weight
		}
	}
	return miss(parties, sums) <= Tolerance
}

// bestSums returns a sum of weights for each party. It begins where the servers that need the most have
// the highest weight, since rounding loses least at a large scale.
func bestSums(parties []Party) []int {
	total := math.Inf(1)
	for _, p := range parties {
		total = min(total, float64(len(p.Weights)*cli.MaxWeight)/p.Share)
	}
	best := round(parties, total)
	// A party with many servers can be over its share even at a weight of 1. A larger total dilutes that.
	for try := 0; try < maxTries && miss(parties, best) > Tolerance; try++ {
		total *= growth
		if sums := round(parties, total); miss(parties, sums) < miss(parties, best) {
			best = sums
		}
	}
	return best
}

// round divides a total by the shares. What the limits of a weight force on one party, the others make up
// for in equal parts, and bisection finds that offset.
func round(parties []Party, total float64) []int {
	sums := make([]int, len(parties))
	for low, high := -total, total; high-low > 0.1; {
		offset, excess := (low+high)/2, -int(math.Round(total))
		for i, p := range parties {
			sum := int(math.Round(total*p.Share + offset))
			sums[i] = min(max(sum, len(p.Weights)), len(p.Weights)*cli.MaxWeight)
			excess += sums[i]
		}
		if excess >= 0 {
			high = offset
		}
		if excess <= 0 {
			low = offset
		}
	}
	return sums
}

// miss returns the greatest distance of a party from its share.
func miss(parties []Party, sums []int) (worst float64) {
	total := 0
	for _, sum := range sums {
		total += sum
	}
	for i, p := range parties {
		worst = max(worst, math.Abs(float64(sums[i])/float64(total)-p.Share))
	}
	return worst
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
