package outlier

import (
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile/app"
)

var taskHours = flag.Int("hours", 3000, "how many task-hours of uniform errors to simulate")

const period = 4 * time.Second

// site is a simulated app. Each request goes to a task at random, which spreads them less evenly than HAProxy does.
type site struct {
	random     *rand.Rand
	perSecond  float64
	candidates []Candidate
}

func newSite(seed uint64, tasks int, perSecond float64) *site {
	return &site{rand.New(rand.NewPCG(seed, 0)), perSecond, make([]Candidate, tasks)}
}

// draw returns how many events come at a mean rate.
func (s *site) draw(mean float64) (count int64) {
	for sum := s.random.ExpFloat64(); sum < mean; sum += s.random.ExpFloat64() {
		count++
	}
	return count
}

// step passes one period, in which each task fails some part of its requests.
func (s *site) step(ratioOf func(task int) float64) []Finding {
	mean := s.perSecond * period.Seconds() / float64(len(s.candidates))
	for i := range s.candidates {
		c, errors := &s.candidates[i], s.draw(mean*ratioOf(i))
		sample := app.Tally{Requests: errors + s.draw(mean*(1-ratioOf(i))), Errors: errors}
		c.Samples = append(c.Samples[max(len(c.Samples)+1-KeptSamples, 0):], sample)
	}
	return Find(s.candidates)
}

// The errors of a site are steady, or else come and go for all of its tasks together.
func TestUniformErrorsEjectNothing(t *testing.T) {
	hours, ejections := 0, 0
	for seed := uint64(0); hours < *taskHours; seed++ {
		random := rand.New(rand.NewPCG(seed, 1))
		tasks, ratio := []int{2, 3, 5, 10, 50}[seed%5], math.Pow(10, -3*random.Float64())
		s := newSite(seed, tasks, float64(tasks)*math.Pow(10, 2.5*random.Float64()-1))
		for range time.Hour / period {
			now := ratio
			if seed%2 == 0 && random.IntN(20) == 0 {
				now = random.Float64()
			}
			ejections += len(s.step(func(int) float64 { return now }))
		}
		hours += tasks
	}
	t.Logf("%d false ejections in %d task-hours", ejections, hours)
	if ejections*1000 >= hours {
		t.Error("that is not under one in 1,000")
	}
}

func TestATaskThatFailsHalfIsFoundWithin15SecondsAt50RequestsASecond(t *testing.T) {
	const runs, allowed = 200, int(15 * time.Second / period)
	for _, tasks := range []int{2, 3, 5, 10} {
		for _, usual := range []float64{0, 0.01} {
			late := 0
			for seed := range uint64(runs) {
				s := newSite(seed, tasks, 50)
				for range 10 {
					s.step(func(int) float64 { return usual })
				}
				var found []Finding
				for n := 0; n < allowed && found == nil; n++ {
					found = s.step(func(task int) float64 { return map[bool]float64{true: 0.5, false: usual}[task == 1] })
				}
				if found == nil {
					late++
				} else if len(found) > 1 || found[0].Candidate != 1 {
					t.Errorf("of %d tasks, %v are found", tasks, found)
				}
			}
			if late > 0 {
				t.Errorf("of %d tasks that fail %v, the bad one is not found in time in %d of %d runs", tasks, usual, late, runs)
			}
		}
	}
}

func repeated(periods int, errors, requests int64) Candidate {
	return Candidate{Samples: slices.Repeat([]app.Tally{{Requests: requests, Errors: errors}}, periods)}
}

func TestWhatIsClearlyWorse(t *testing.T) {
	good, onTrial, exempt := repeated(10, 0, 100), repeated(1, 1, 2), repeated(1, 100, 100)
	onTrial.IsOnTrial, exempt.IsExempt = true, true
	recovered := Candidate{Samples: []app.Tally{{Requests: 100, Errors: 100}, {Requests: 100}}}
	survivor := Candidate{Samples: []app.Tally{{Requests: 100, Errors: 100}, {Requests: 100, Errors: 1}}}
	for name, each := range map[string]struct {
		candidates []Candidate
		want       []int
	}{
		"a lone task":                     {[]Candidate{repeated(10, 100, 100)}, nil},
		"beside one with no requests":     {[]Candidate{repeated(10, 100, 100), repeated(10, 0, 0)}, nil},
		"too few requests":                {[]Candidate{repeated(1, 3, 3), repeated(1, 0, 3)}, nil},
		"few requests for long":           {[]Candidate{repeated(32, 1, 2), repeated(32, 0, 2), repeated(32, 0, 2)}, []int{0}},
		"surely but only a little worse":  {[]Candidate{repeated(10, 400, 10_000), repeated(10, 0, 10_000)}, nil},
		"all fail much":                   {[]Candidate{repeated(10, 6000, 10_000), repeated(10, 5000, 10_000)}, nil},
		"the worst comes first":           {[]Candidate{good, repeated(10, 60, 100), good, good, repeated(10, 100, 100), good}, []int{4, 1}},
		"only timeouts":                   {[]Candidate{good, repeated(1, 40, 0)}, []int{1}},
		"it is over":                      {[]Candidate{good, recovered}, nil},
		"an outage that others forgot":    {[]Candidate{survivor, repeated(1, 0, 100)}, nil},
		"a new task in an outage of all":  {[]Candidate{repeated(5, 100, 100), {Samples: slices.Concat(good.Samples, repeated(5, 100, 100).Samples)}}, nil},
		"one failure on trial":            {[]Candidate{good, onTrial}, []int{1}},
		"the same where all fail":         {[]Candidate{repeated(10, 10, 100), onTrial}, nil},
		"one that only counts for others": {[]Candidate{good, exempt}, nil},
	} {
		var got []int
		for _, finding := range Find(each.candidates) {
			got = append(got, finding.Candidate)
		}
		if !slices.Equal(got, each.want) {
			t.Errorf("%s: %v are found, want %v", name, got, each.want)
		}
	}
}

func TestLimits(t *testing.T) {
	if got := fmt.Sprint(MostEjected(1), MostEjected(2), MostEjected(5), MostEjected(6), MostEjected(100)); got != "0 1 1 2 33" {
		t.Errorf("of 1, 2, 5, 6 and 100 tasks, %s may go", got)
	}
	if got := fmt.Sprint(Wait(1), Wait(2), Wait(5), Wait(6), Wait(1000)); got != "10s 20s 2m40s 5m0s 5m0s" {
		t.Errorf("the waits are %s", got)
	}
}
