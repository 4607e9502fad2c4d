package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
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
