package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"text/tabwriter"
	"time"
)

type report struct {
	Began     time.Time `json:"began"`
	Seconds   float64   `json:"seconds"`
	Arguments []string  `json:"arguments"`
	Machine   machine   `json:"machine"`
	Rows      []*row    `json:"rows"`
	// Failures are the measures that could not be taken.
	Failures []string `json:"failures,omitempty"`
}

// row is one measure at one size.
type row struct {
	Title    title     `json:"measure"`
	Size     shape     `json:"size"`
	Series   []*series `json:"figures"`
	Verdicts []verdict `json:"targets,omitempty"`
}

func (s *scene) row(t title) *row {
	r := &row{Title: t, Size: s.size}
	s.rows = append(s.rows, r)
	return r
}

// series returns the row's series of a name, which it adds if need be.
func (r *row) series(name string, u unit) *series {
	s := r.find(name)
	if s.Name == "" {
		s.Name, s.Unit, r.Series = name, u, append(r.Series, s)
	}
	return s
}

// find returns an empty series if there is none.
func (r *row) find(name string) *series {
	if i := slices.IndexFunc(r.Series, func(s *series) bool { return s.Name == name }); i >= 0 {
		return r.Series[i]
	}
	return &series{}
}

// find returns an empty row if there is none.
func (rep *report) find(t title, size shape) *row {
	if i := slices.IndexFunc(rep.Rows, func(r *row) bool { return r.Title == t && r.Size == size }); i >= 0 {
		return rep.Rows[i]
	}
	return &row{}
}

// print returns an error if a target was missed.
func (rep *report) print(out io.Writer) error {
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	fmt.Fprintf(table, "\n%s\n\nMEASURE\tMEDIAN\tP99\tSAMPLES\tTARGET\n", rep.Machine)
	var targets, missed int
	for _, r := range rep.Rows {
		fmt.Fprintf(table, "\t\t\t\t\n%s (%s)\t\t\t\t\n", r.Title, r.Size)
		for _, s := range r.Series {
			p99 := ""
			if len(s.Samples) > 1 {
				p99 = s.Unit.format(s.p99())
			}
			fmt.Fprintf(table, "  %s\t%s\t%s\t%d\t\n", s.Name, s.Unit.format(s.median()), p99, len(s.Samples))
		}
		for _, v := range r.Verdicts {
			result := "met"
			if targets++; !v.Met {
				result, missed = "MISSED", missed+1
			}
			fmt.Fprintf(table, "  = %s: %s\t\t\t\t%s: %s\n", v.Measure, v.Unit.format(v.Value), result, v.Target)
		}
	}
	fmt.Fprintf(table, "\n%d of %d targets missed, and %d measures failed, in %.0f s.\n", missed, targets, len(rep.Failures), rep.Seconds)
	if targets == 0 {
		fmt.Fprintf(table, "Nothing was judged. Most targets are set for %s: see docs/performance.md.\n", standard)
	}
	if missed > 0 {
		return errors.Join(table.Flush(), fmt.Errorf("%d of %d targets were missed: see the table", missed, targets))
	}
	return table.Flush()
}

// save leaves an earlier chart alone if this run has nothing to draw.
func (rep *report) save(dir, chartFile string) error {
	write := func(file string, content []byte) error {
		return errors.Join(os.MkdirAll(filepath.Dir(file), 0o755), os.WriteFile(file, content, 0o644))
	}
	text, err := json.MarshalIndent(rep, "", "  ")
	if err != nil {
		return err
	}
	err = write(filepath.Join(dir, "results.json"), append(text, '\n'))
	if chart := rep.chart(); chart != nil {
		err = errors.Join(err, write(chartFile, chart))
	}
	return err
}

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
