package main

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestStatistics(t *testing.T) {
	// The samples are 1 to n, shuffled.
	for _, want := range []struct {
		n           int
		median, p99 float64
	}{{1, 1, 1}, {2, 1.5, 2}, {5, 3, 5}, {99, 50, 99}, {100, 50.5, 99}, {101, 51, 100}, {300, 150.5, 297}} {
		var s series
		for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(want.n) {
			s.add(float64(i + 1))
		}
		if s.median() != want.median || s.p99() != want.p99 || s.mean() != want.median || s.worst() != float64(want.n) {
			t.Errorf("median %v, p99 %v, mean %v and worst %v, want %+v", s.median(), s.p99(), s.mean(), s.worst(), want)
		}
	}
	if skewed := (series{Samples: []float64{1, 10, 1}}); skewed.median() != 1 || skewed.mean() != 4 {
		t.Errorf("median %v and mean %v of %v", skewed.median(), skewed.mean(), skewed.Samples)
	}
	if empty := new(series); !math.IsNaN(empty.median()) || !math.IsNaN(empty.p99()) || !math.IsNaN(empty.mean()) {
		t.Error("an empty series has statistics")
	}
}

func TestFormat(t *testing.T) {
	for value, want := range map[float64]string{0: "0 ms", 0.12345: "0.123 ms", 45.67: "45.7 ms", 999.4: "999 ms", 1234: "1.23 s", 1234567: "1,235 s"} {
		if got := milliseconds.format(value); got != want {
			t.Errorf("%v is %q, want %q", value, got, want)
		}
	}
}

func TestParseShape(t *testing.T) {
	for text, want := range map[string]shape{"10000": standard, "1x5000": {1, 5000}} {
		if got, err := parseShape(text); got != want || err != nil {
			t.Errorf("%q is %v (%v), want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "0", "15", "-10", "many", "3x", "1000x1001"} {
		if got, err := parseShape(text); err == nil {
			t.Errorf("%q is taken for %v", text, got)
		}
	}
}

func TestInterleaveSpreadsSamples(t *testing.T) {
	var order string
	enter := func(name string, samples int) entrant {
		return entrant{samples, func() error { order += name; return nil }}
	}
	if err := interleave(enter("a", 4), enter("b", 4), enter("R", 2)); err != nil || order != "abbRaababR" {
		t.Errorf("the order is %s (%v)", order, err)
	}
}

func TestAMissedTargetIsPrinted(t *testing.T) {
	change := func(size shape, pacer, floor, reload float64) *row {
		r := &row{Title: changeRow, Size: size}
		r.series("pacer", milliseconds).add(pacer)
		r.series("floor", milliseconds).add(floor)
		r.series("reload", milliseconds).add(reload)
		return r
	}
	r := report{Rows: []*row{change(small, 1, 1, 10), change(standard, 3, 1, 597), change(large, 1.6, 1, 9000)}}
	r.judge()
	var out strings.Builder
	if err := r.print(&out); err == nil {
		t.Error("a miss is no error, so the benchmark would exit with 0")
	}
	for _, want := range []string{
		"reload / 300 + 1 ms: 3 ms MISSED: at most 2.99 ms",
		"2 floors + 1 ms: 3 ms met: at most 3 ms",
		"pacer / pacer at 1,000 tasks: 1.6 times MISSED: at most 1.5 times",
		"2 of 3 targets missed",
	} {
		if !strings.Contains(strings.Join(strings.Fields(out.String()), " "), want) {
			t.Errorf("no %q in:\n%s", want, &out)
		}
	}
}
