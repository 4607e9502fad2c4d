// Package shares finds the servers' weights that give each app of a canary group its share of the traffic.
package shares

import (
	"iter"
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
	// maxFits bounds the search for three or more parties, as the number of times that it fits one to
	// the others. That many take a few milliseconds.
	maxFits = 1 << 15
	// maxPairFits is the same for two parties, which reach it only with thousands of scattered weights.
	maxPairFits = 8 * maxFits
)

// Party is the servers of one app in a canary group. They are weighted evenly, to within 1, so the
// sum of their weights says all.
type Party struct {
	// Share is a fraction of 1, and never 0.
	Share float64
	// Weights has an entry for each server: what it has now, or [Free].
	Weights []int
	// have counts the servers by their weight, and fixed those that have one. Corners are the sums at
	// which the number of changes turns.
	have    *[cli.MaxWeight + 2]int
	fixed   int
	corners []int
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
// possible for two parties within maxPairFits, and otherwise the best of a local search.
func Solve(parties []Party) bool {
	// New weights give the search new sums to try. If it stopped early, the next pass would change them again.
	for {
		if isMet, hasChanged := improve(parties); isMet || !hasChanged {
			return isMet
		}
	}
}

// improve makes one search. Once the weights are even, it changes them only to come nearer to the shares.
func improve(parties []Party) (isMet, hasChanged bool) {
	for i := range parties {
		parties[i].count()
	}
	// The present weights come first, so that a converged group is never touched.
	sums := make([]int, len(parties))
	for i, p := range parties {
		for _, weight := range p.Weights {
			sums[i] += min(max(weight, 1), cli.MaxWeight)
		}
	}
	best, hasFree := judgeSplit(parties, sums), slices.ContainsFunc(parties, func(p Party) bool { return p.fixed < len(p.Weights) })
	if best.changes > 0 || hasFree {
		best = searchSplits(parties, split{miss: math.Inf(1)})
	} else if best.miss > Tolerance {
		best = searchSplits(parties, best)
	}
	for i, p := range parties {
		p.spread(best.sums[i])
	}
	return best.miss <= Tolerance, best.changes > 0 || hasFree
}

func (p *Party) count() {
	p.have, p.fixed, p.corners = new([cli.MaxWeight + 2]int), 0, nil
	for _, weight := range p.Weights {
		if weight != Free {
			p.have[min(weight, cli.MaxWeight)]++
			p.fixed++
		}
	}
	n := len(p.Weights)
	for weight, count := range p.have {
		if count > 0 {
			p.corners = append(p.corners, n*(weight-1)+count, n*weight, n*(weight+1)-count)
		}
	}
}

// searchSplits holds one party at each promising sum in turn, fits the others around it, and returns
// the result that beats all others.
func searchSplits(parties []Party, best split) split {
	sums, bounds := make([]int, len(parties)), make([]totals, len(parties)+1)
	for anchor, sum := range anchors(parties) {
		for i := range parties {
			sums[i] = parties[i].clamp(int(math.Round(float64(sum) / parties[anchor].Share * parties[i].Share)))
		}
		fitAround(anchor, parties, sums, bounds)
		if next := judgeSplit(parties, sums); next.beats(best) {
			best, best.sums = next, slices.Clone(sums)
		}
	}
	return best
}

// anchors yields parties with their promising sums. In a group too large for all of those, it yields
// only the party whose servers need the most weight, and only the sums that weigh them alike: those
// still span every scale at which the shares can be met.
func anchors(parties []Party) iter.Seq2[int, int] {
	return func(yield func(anchor, sum int) bool) {
		fits, heaviest := 0, 0
		for i, p := range parties {
			fits += len(parties) * (cli.MaxWeight + len(p.corners)*len(p.Weights)*2/3)
			if top := parties[heaviest]; p.Share*float64(len(top.Weights)) > top.Share*float64(len(p.Weights)) {
				heaviest = i
			}
		}
		isLarge := len(parties) > 2 && fits > maxFits || fits > maxPairFits
		for anchor, p := range parties {
			if isLarge && anchor != heaviest {
				continue
			}
			for _, sum := range p.promisingSums(!isLarge) {
				if !yield(anchor, sum) {
					return
				}
			}
		}
	}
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
	for i := range parties {
		p := &parties[i]
		s.changes += p.changes(sums[i])
		s.miss = max(s.miss, math.Abs(float64(sums[i])/float64(total)-p.Share))
	}
	return s
}

// promisingSums lists the sums that give all servers one weight, and if asked those that spare some a change.
func (p *Party) promisingSums(withUneven bool) []int {
	n := len(p.Weights)
	sums := make([]int, 0, cli.MaxWeight)
	for i := range cli.MaxWeight {
		sums = append(sums, n*((roomyWeight-1+i)%cli.MaxWeight+1))
	}
	for weight, count := range p.have {
		for sum := p.clamp(n * (weight - 1)); withUneven && count > 0 && sum <= p.clamp(n*(weight+1)); sum++ {
			sums = append(sums, sum)
		}
	}
	return sums
}

// totals is the range of the sum of all weights within which some parties have their shares.
type totals struct{ low, high float64 }

func (t totals) with(share float64, sum int) totals {
	t.low = max(t.low, float64(sum)/(share+Tolerance))
	if share > Tolerance {
		t.high = min(t.high, float64(sum)/(share-Tolerance))
	}
	return t
}

// fitAround gives each party but one, in turn, the sum that needs the fewest changes while every share
// is met. After is scratch space for what the parties from each one on allow.
func fitAround(anchor int, parties []Party, sums []int, after []totals) {
	before, total := totals{high: math.Inf(1)}, 0
	after[len(parties)] = before
	for i := len(parties) - 1; i >= 0; i-- {
		after[i], total = after[i+1].with(parties[i].Share, sums[i]), total+sums[i]
	}
	for i := range parties {
		if rest := total - sums[i]; i != anchor {
			sums[i] = parties[i].cheapestSum(sums[i], float64(rest), totals{max(before.low, after[i+1].low), min(before.high, after[i+1].high)})
			total = rest + sums[i]
		}
		before = before.with(parties[i].Share, sums[i])
	}
}

// cheapestSum returns the party's sum that needs the fewest changes, given the rest of the weight and
// the totals that the others allow. It keeps the present one if none meets every share.
func (p *Party) cheapestSum(present int, rest float64, allowed totals) int {
	n, least, most := len(p.Weights), p.Share-Tolerance, p.Share+Tolerance
	low, high := max(float64(n), allowed.low-rest, rest*least/(1-least)), min(float64(n*cli.MaxWeight), allowed.high-rest)
	if most < 1 {
		high = min(high, rest*most/(1-most))
	}
	first, last := int(math.Ceil(low)), int(math.Floor(high))
	if first > last {
		return present
	}
	// The number of changes is piecewise linear in the sum, so it is least at a corner or an end.
	best := min(max(present, first), last)
	fewest := p.changes(best)
	for i := 0; fewest > 0 && i < len(p.corners); i++ {
		sum := min(max(p.corners[i], first), last)
		if changes := p.changes(sum); changes < fewest {
			best, fewest = sum, changes
		}
	}
	return best
}

func (p *Party) clamp(sum int) int {
	return min(max(sum, len(p.Weights)), len(p.Weights)*cli.MaxWeight)
}

// changes counts the servers whose weight must be set to reach a sum.
func (p *Party) changes(sum int) int {
	n := len(p.Weights)
	light, heavy := sum/n, sum%n
	return p.fixed - min(p.have[light+1], heavy) - min(p.have[light], n-heavy)
}

// spread shares a sum out, leaving each server its weight where that fits.
func (p *Party) spread(sum int) {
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
