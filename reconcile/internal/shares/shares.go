// Package shares finds the servers' weights that give each app of a canary group its share of the traffic.
package shares

import (
	"cmp"
	"math"
	"slices"
	"sort"

	"github.com/pacer/pacer/reconcile/internal/cli"
)

const (
	// Tolerance is one percentage point, with room for rounding.
	Tolerance = 0.01 + 1e-9
	// Free stands for the weight of a server that has none yet.
	Free = -1
	// If a share is missed, the total grows in maxSteps small steps, to about twice its size.
	growth   = 1.002
	maxSteps = 400
)

// Party is the servers of one app in a canary group. They are weighted evenly, to within 1, so the
// sum of their weights says all.
type Party struct {
	// Share counts in proportion to the others, and is never 0. [Solve] makes it a fraction of 1.
	Share float64
	// Weights has an entry for each server: what it has now, or [Free].
	Weights []int
}

// Solve rewrites the parties' weights, and reports whether they meet every share. If not, they come as
// near as it can find. The first weights that meet the shares are taken, and those that change least come first.
func Solve(parties []Party) bool {
	allShares := 0.0
	for _, p := range parties {
		allShares += p.Share
	}
	// Rounding loses least at the total where the servers that need the most have the highest weight.
	best, total := make([]int, len(parties)), math.Inf(1)
	for i := range parties {
		p := &parties[i]
		p.Share /= allShares
		best[i] = p.presentSum()
		total = min(total, float64(len(p.Weights)*cli.MaxWeight)/p.Share)
	}
	if slices.Contains(best, 0) {
		best = round(parties, total, 0)
	}
	try := func(sums []int) {
		if least := miss(parties, best); least > Tolerance && miss(parties, sums) < least-1e-9 {
			best = sums
		}
	}
	// The party with the most servers may be able to keep its weights.
	most := slices.MaxFunc(parties, func(a, b Party) int { return cmp.Compare(len(a.Weights), len(b.Weights)) })
	if sums := round(parties, float64(most.presentSum())/most.Share, 0); miss(parties, sums) <= Tolerance {
		try(sums)
	}
	try(round(parties, total, 0))
	// A party with many servers can be over its share even at a weight of 1. A larger total dilutes that.
	for step := 0; step < maxSteps && miss(parties, best) > Tolerance; step++ {
		try(divide(parties, total))
		total *= growth
	}
	for i, p := range parties {
		p.spread(best[i])
	}
	return miss(parties, best) <= Tolerance
}

// presentSum counts a server that has no weight yet like its heaviest fellow. It is zero for a new party.
func (p Party) presentSum() (sum int) {
	usual := max(slices.Max(p.Weights), 0)
	for _, weight := range p.Weights {
		sum += min(cmp.Or(max(weight, 0), usual), cli.MaxWeight)
	}
	return sum
}

// round gives each party its share of a total plus an offset, as far as weights allow.
func round(parties []Party, total, offset float64) []int {
	sums := make([]int, len(parties))
	for i, p := range parties {
		sum := int(math.Round(total*p.Share + offset))
		sums[i] = min(max(sum, len(p.Weights)), len(p.Weights)*cli.MaxWeight)
	}
	return sums
}

// divide is [round] with the offset at which the sums add up to the total. So what the limits of a weight
// force on one party, the others make up for in equal parts.
func divide(parties []Party, total float64) []int {
	whole := int(total)
	offset := sort.Search(2*whole, func(n int) bool { return sum(round(parties, total, float64(n-whole))) >= whole })
	return round(parties, total, float64(offset-whole))
}

func sum(sums []int) (total int) {
	for _, one := range sums {
		total += one
	}
	return total
}

// miss returns the greatest distance of a party from its share.
func miss(parties []Party, sums []int) (worst float64) {
	total := sum(sums)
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
