package main

import (
	"encoding/json"
	"math"
	"slices"
	"strconv"
	"time"
)

type unit string

const (
	milliseconds unit = "ms"
	mebibytes    unit = "MiB"
	percent      unit = "%"
	count        unit = ""
)

// series is the samples of one figure. The statistics of an empty one are NaN.
type series struct {
	Name    string    `json:"name"`
	Unit    unit      `json:"unit"`
	Samples []float64 `json:"samples"`
}

func (s *series) add(value float64) { s.Samples = append(s.Samples, value) }

func (s *series) addTime(d time.Duration) { s.add(float64(d) / float64(time.Millisecond)) }

func (s *series) median() float64 {
	n := len(s.Samples)
	return (s.ranked((n+1)/2) + s.ranked(n/2+1)) / 2
}

// p99 is by nearest rank, so with fewer than 100 samples it is the worst.
func (s *series) p99() float64 { return s.ranked((99*len(s.Samples) + 99) / 100) }

func (s *series) worst() float64 { return s.ranked(len(s.Samples)) }

func (s *series) ranked(rank int) float64 {
	if len(s.Samples) == 0 {
		return math.NaN()
	}
	return slices.Sorted(slices.Values(s.Samples))[rank-1]
}

func (s *series) sum() (sum float64) {
	for _, value := range s.Samples {
		sum += value
	}
	return sum
}

func (s *series) mean() float64 { return s.sum() / float64(len(s.Samples)) }

// MarshalJSON puts the statistics before the samples.
func (s *series) MarshalJSON() ([]byte, error) {
	type plain series
	return json.Marshal(struct {
		Median float64 `json:"median"`
		P99    float64 `json:"p99"`
		Mean   float64 `json:"mean"`
		Count  int     `json:"count"`
		*plain
	}{s.median(), s.p99(), s.mean(), len(s.Samples), (*plain)(s)})
}

// format keeps three significant digits, and all of a whole part.
func (u unit) format(value float64) string {
	if u == milliseconds && value >= 1000 {
		return unit("s").format(value / 1000)
	}
	text := strconv.FormatFloat(value, 'g', 3, 64)
	if value >= 100 {
		text = grouped(int(math.Round(value)))
	}
	if u == count || u == percent {
		return text + string(u)
	}
	return text + " " + string(u)
}

func grouped(n int) string {
	text := strconv.Itoa(n)
	for i := len(text) - 3; i > 0; i -= 3 {
		text = text[:i] + "," + text[i:]
	}
	return text
}
