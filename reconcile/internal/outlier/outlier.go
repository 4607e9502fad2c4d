// Package outlier tells which of some tasks, or of some apps, is clearly worse than the others. Start at [Find].
//
// It is pure, and knows neither HAProxy nor what is done about an outlier.
package outlier

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

const (
	// An outlier fails minExcess more of its requests than the others do, and at minOdds times their odds.
	minExcess = 0.05
	minOdds   = 3
	// minEvidence is the logarithm of how much likelier its errors must be with a rate of its own than with one rate for
	// all. Chance gets that far less than once in 10^8 tries. A candidate on trial is known to have been bad, so less will do.
	minEvidence      = 17
	minTrialEvidence = 5

	// KeptSamples is how many are worth keeping of each candidate.
	KeptSamples = 64
)

// windows are how many of the newest samples are looked at together. The short ones find a bad task
// quickly, and the long ones find it where requests are few.
var windows = []int{1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, KeptSamples}

// Candidate is a task, or an app.
type Candidate struct {
	// Samples has what it did in each period, oldest first. The newest of all candidates are of the same period.
	Samples []app.Tally
	// IsOnTrial is set if it has just come back from an ejection. Its samples are all since then, and are compared
	// with all that the others have done.
	IsOnTrial bool
	// IsExempt is set if it only counts among the others.
	IsExempt bool
}

// Finding is a candidate that is clearly worse than the others, by its index.
type Finding struct {
	Candidate   int
	Own, Others app.Tally
	evidence    float64
}

// Find returns the outliers, the clearest first. Only a candidate that has failed in its newest sample can be one.
func Find(candidates []Candidate) (found []Finding) {
	sums := make([][]app.Tally, len(candidates))
	totals, everything := make([]app.Tally, len(windows)), app.Tally{}
	for i, c := range candidates {
		sums[i], everything = sumWindows(c.Samples), everything.Plus(sumAll(c.Samples))
		for w, sum := range sums[i] {
			totals[w] = totals[w].Plus(sum)
		}
	}
	for i, c := range candidates {
		if c.IsExempt || len(c.Samples) == 0 || c.Samples[len(c.Samples)-1].Errors == 0 {
			continue
		}
		best := Finding{Candidate: i}
		for w, own := range sums[i] {
			best.weigh(own, totals[w].Minus(own), minEvidence)
		}
		if own := sumAll(c.Samples); c.IsOnTrial {
			best.weigh(own, everything.Minus(own), minTrialEvidence)
		}
		if best.evidence > 0 {
			found = append(found, best)
		}
	}
	slices.SortStableFunc(found, func(a, b Finding) int { return cmp.Compare(b.evidence, a.evidence) })
	return found
}

// weigh takes one comparison into the finding, if it is enough and is the clearest so far.
func (f *Finding) weigh(own, others app.Tally, needed float64) {
	if evidence := evidenceAgainst(own, others); evidence >= needed && evidence > f.evidence {
		f.Own, f.Others, f.evidence = own, others, evidence
	}
}

// sumWindows has only the windows that the samples fill. So an outage of all is never held against those who alone remember it.
func sumWindows(samples []app.Tally) []app.Tally {
	sums := make([]app.Tally, 0, len(windows))
	var sum app.Tally
	for age := 1; age <= min(len(samples), KeptSamples); age++ {
		sum = sum.Plus(samples[len(samples)-age])
		if age == windows[len(sums)] {
			sums = append(sums, withLateErrors(sum))
		}
	}
	return sums
}

func sumAll(samples []app.Tally) (sum app.Tally) {
	for _, sample := range samples {
		sum = sum.Plus(sample)
	}
	return withLateErrors(sum)
}

// withLateErrors counts the requests that began in an earlier period than they failed in, as one that times out does.
func withLateErrors(t app.Tally) app.Tally {
	return app.Tally{Requests: max(t.Requests, t.Errors), Errors: t.Errors}
}

// evidenceAgainst is the log-likelihood ratio of two rates of errors against one. It is 0 unless own is far the worse.
func evidenceAgainst(own, others app.Tally) float64 {
	ownRate, otherRate := own.Ratio(), others.Ratio()
	if others.Requests == 0 || ownRate < otherRate+minExcess || ownRate*(1-otherRate) < minOdds*otherRate*(1-ownRate) {
		return 0
	}
	return logLikelihood(own) + logLikelihood(others) - logLikelihood(own.Plus(others))
}

func logLikelihood(t app.Tally) (sum float64) {
	for _, count := range []int64{t.Errors, t.Requests - t.Errors} {
		if count > 0 {
			sum += float64(count) * math.Log(float64(count)/float64(t.Requests))
		}
	}
	return sum
}

// MayHide reports whether a backend with some servers has enough errors for one of those to be an outlier.
func MayHide(backend app.Tally, servers int) bool {
	// A server may get less than an even part of the requests.
	const slack = 4
	return servers > 1 && backend.Errors > 0 && backend.Ratio()*float64(servers)*slack >= minExcess
}

// A task hangs if it has begun no response for minSilence, while it holds minHeld requests unanswered, and minHeldRatio
// times as many as the others have open. An app whose requests are all slow, such as long polls, has them open on all its tasks.
const (
	minSilence            = 2 * time.Second
	minHeld, minHeldRatio = 10, 4
)

// Hangs takes how many requests a task holds, and how many the others have open on average.
func Hangs(silence time.Duration, held, heldByOthers int64) bool {
	return silence >= minSilence && held >= minHeld && held >= minHeldRatio*heldByOthers
}

// MayHideHang takes how many requests a backend had open at the last read, and has now.
func MayHideHang(before, now int64, servers int) bool { return servers > 1 && now-before >= minHeld }

// MostEjected returns how many of an app's tasks may be out at once: a third, or one of two.
func MostEjected(tasks int) int {
	if tasks < 2 {
		return 0
	}
	return max(tasks/3, 1)
}

const (
	firstWait, longestWait = 10 * time.Second, 5 * time.Minute
	// TrialTime is how long a task that has come back is on trial.
	TrialTime = 15 * time.Second
	// Memory is how long after its end an ejection still makes the next one longer.
	Memory = 5 * time.Minute
)

// Wait returns how long a task is out when it is ejected for the nth time in a row.
func Wait(n int) time.Duration {
	const doublings = 8
	return min(firstWait<<min(max(n-1, 0), doublings), longestWait)
}
