package main

import (
	"encoding/json"
	"encoding/xml"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		main()
		return
	}
	m.Run()
}

func buildPacer(t *testing.T) rig.Binary {
	t.Helper()
	haproxytest.Require(t, haproxytest.Options{Line: haproxyLine, Plain: true})
	pacer, err := rig.Build(".", t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	return pacer
}

// TestEveryMeasure asserts nothing about speed. Each sample checks HAProxy's state for itself.
func TestEveryMeasure(t *testing.T) {
	pacer := buildPacer(t)
	wantSamples := map[string]map[title][]int{
		"change":    {changeRow: {3, 3, 1}, cpuRow: {3, 3, 1}, simulationRow: {3, 1}},
		"busy":      {busyRow: {3, 1, 1}},
		"newapp":    {newAppRow: {1, 1, 1}},
		"burst":     {narrowBurstRow: {1, 1, 1, 1}, wideBurstRow: {1, 1, 1, 1}},
		"pass":      {passRow: {1, 1, 1}},
		"fill":      {fillRow: {1, 1, 1, 1}},
		"memory":    {memoryRow: {1, 1}},
		"idle":      {idleRow: {1, 1, 1}},
		"churn":     {churnRow: {1, 1, 1, 1, 1, 1}},
		"dataplane": {dataPlaneFillRow: {1}, dataPlaneRow: {1}},
		"targets":   {targetsRow: {1}},
		"request":   {},
		"policies":  {},
		"rollouts":  {rolloutRow(quickSignal): {4, 4, 1, 1}, rolloutRow(slowSignal): {4, 4, 1, 1}},
		"leader":    {leaderRow: {1, 1, 1}},
	}
	for _, line := range requestLines {
		wantSamples["request"][requestRow(line)] = slices.Repeat([]int{1}, 11)
		wantSamples["policies"][policyRow(line)] = slices.Repeat([]int{1}, 2*len(policyFeatures))
	}
	// These probe for as long as their work takes, so their samples cannot be counted beforehand.
	wantRows := map[string]int{"largeapps": 4, "names": 1, "shares": 1, "limits": len(limits), "reads": 3}
	for _, m := range measures {
		t.Run(m.name, func(t *testing.T) {
			t.Parallel()
			out := t.TempDir()
			var table strings.Builder
			args := []string{"-only", m.name, "-sizes", "50", "-samples", "3", "-idle", "50ms", "-churn", "300ms", "-pacer", string(pacer), "-out", out}
			// At this size there are targets only for what is right or wrong.
			if err := run(args, &table, io.Discard); err != nil {
				t.Fatal(err, table.String())
			}
			var saved report
			decodeFile(t, filepath.Join(out, "results.json"), json.Unmarshal, &saved)
			samples := map[title][]int{}
			for _, r := range saved.Rows {
				for _, s := range r.Series {
					samples[r.Title] = append(samples[r.Title], len(s.Samples))
					if s.Unit == milliseconds && slices.Min(s.Samples) <= 0 {
						t.Errorf("%s: %s took no time: %v", r.Title, s.Name, s.Samples)
					}
				}
			}
			if want, isByRows := wantRows[m.name]; isByRows {
				if len(samples) != want {
					t.Errorf("%d rows have figures, want %d", len(samples), want)
				}
			} else if diff := cmp.Diff(wantSamples[m.name], samples); diff != "" {
				t.Errorf("sample counts (-want +got):\n%s", diff)
			}
			if m.name == "change" {
				var chart struct {
					Dots []struct{} `xml:"circle"`
				}
				if decodeFile(t, filepath.Join(out, "performance.svg"), xml.Unmarshal, &chart); len(chart.Dots) != 3 {
					t.Errorf("the chart has %d dots, want 3", len(chart.Dots))
				}
			}
		})
	}

	t.Run("only a ready server counts", func(t *testing.T) {
		t.Parallel()
		s := &scene{options: options{pacer: pacer}, size: shape{1, 1}, sink: rig.RunSink(t)}
		t.Cleanup(func() { _ = s.close() })
		c, err := s.startReference("floor")
		if err != nil {
			t.Fatal(err)
		}
		app, _ := c.cluster.Get(appID(0))
		p, server := c.proxies[0], serverOf(app.Tasks[0])
		if err := p.confirm(app.ID, 1, server); err != nil {
			t.Fatal(err)
		}
		if p.confirm(app.ID, 1, "127_0_0_1_1") == nil {
			t.Error("a missing server counts")
		}
		if _, err := p.Command("disable server " + serviceOf(app.ID) + "/" + server); err != nil || p.confirm(app.ID, 1, server) == nil {
			t.Errorf("a disabled server counts (%v)", err)
		}
	})
}

func TestAMissedTargetIsAnError(t *testing.T) {
	for resident, isMissed := range map[float64]bool{59: false, 61: true} {
		r := &row{Title: memoryRow, Size: standard}
		r.series(residentName, mebibytes).add(resident)
		rep := &report{Rows: []*row{r}}
		if rep.judge(); rep.print(io.Discard) != nil != isMissed {
			t.Errorf("at %v MiB, print returns %v", resident, rep.print(io.Discard))
		}
	}
}

func decodeFile[T any](t *testing.T, file string, decode func([]byte, any) error, into *T) {
	t.Helper()
	text, err := os.ReadFile(file)
	if err == nil {
		err = decode(text, into)
	}
	if err != nil {
		t.Fatal(err)
	}
}
