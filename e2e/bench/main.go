// Command bench measures the pacer binary against real HAProxy, beside two references:
//
//   - reload fetches every app, renders a configuration, checks it and reloads HAProxy;
//   - floor does only the I/O that no tool can avoid: it reads the event, fetches that app, and
//     sends the commands.
//
// Each of the three is a process of its own, with its own HAProxy and simulated Marathon. A change is
// timed from the moment that its event is emitted until HAProxy logs that it is in force, and counts
// only if HAProxy then lists the server as ready. Nothing polls while the clock runs.
package main

import (
	"cmp"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
)

const (
	haproxyLine = "3.4"
	// patience bounds every wait, and is only ever used up by a failure.
	patience = 2 * time.Minute
)

// roles are what this program does when the benchmark runs it as a child.
var roles = map[string]func(args []string) error{"reload": runReload, "floor": runFloor, "timed": runTimed, "capped": runCapped, "resolving": runResolving}

func main() {
	var err error
	if len(os.Args) > 1 && roles[os.Args[1]] != nil {
		err = roles[os.Args[1]](os.Args[2:])
	} else {
		err = run(os.Args[1:], os.Stdout, os.Stderr)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

// measure is one experiment. Unless it is for every size, it runs at one.
type measure struct {
	name      string
	everySize bool
	run       func(*scene) error
}

var measures = []measure{
	{"change", true, measureChange},
	{"busy", false, measureBusy},
	{"newapp", false, measureNewApp},
	{"burst", false, measureBurst},
	{"pass", true, measurePass},
	{"fill", true, measureFill},
	{"memory", true, measureMemory},
	{"idle", false, measureIdle},
	{"churn", false, measureChurn},
	{"rollouts", false, measureRollouts},
	{"reads", false, measureReads},
	{"leader", false, measureLeader},
	{"dataplane", false, measureDataPlane},
	{"targets", false, measureTargets},
	{"largeapps", false, measureLargeApps},
	{"names", false, measureNames},
	{"shares", false, measureShares},
	{"limits", false, measureLimits},
	{"request", false, measureRequest},
	{"policies", false, measurePolicies},
}

type options struct {
	only        []string
	sizes       []shape
	samples     int
	idle, churn time.Duration
	pacer       rig.Binary
	out, chart  string
}

func parseOptions(args []string) (options, error) {
	var names []string
	for _, m := range measures {
		names = append(names, m.name)
	}
	var o options
	flags := flag.NewFlagSet("bench", flag.ExitOnError)
	only := flags.String("only", strings.Join(names, ","), "the measures to take")
	sizes := flags.String("sizes", "1000,10000,100000,1x5000", "clusters, as tasks in apps of 10 or as APPSxTASKS; some measures take only 10000, or else the first")
	flags.IntVar(&o.samples, "samples", 200, "samples of a quick measure; slow ones take a share of this")
	flags.DurationVar(&o.idle, "idle", 30*time.Second, "how long to watch an idle pacer; it makes a full pass every 30s")
	flags.DurationVar(&o.churn, "churn", 10*time.Second, "how long to keep up 100 changes a second")
	pacer := flags.String("pacer", "bin/pacer", "the binary to measure")
	flags.StringVar(&o.out, "out", "dist/bench", "the folder for results.json and performance.svg")
	flags.StringVar(&o.chart, "chart", "", "write the chart to this file instead, such as docs/performance.svg")
	_ = flags.Parse(args) // It exits on an error.
	if flags.NArg() > 0 || o.samples < 1 || o.idle <= 0 || o.churn <= 0 {
		return o, errors.New("give only flags, with -samples, -idle and -churn above 0: see -help")
	}

	o.only = splitList(*only)
	for _, name := range o.only {
		if !slices.Contains(names, name) {
			return o, fmt.Errorf("-only: %q is none of %s", name, strings.Join(names, ", "))
		}
	}
	for _, text := range splitList(*sizes) {
		size, err := parseShape(text)
		if err != nil {
			return o, fmt.Errorf("-sizes: %w", err)
		}
		o.sizes = append(o.sizes, size)
	}
	if len(o.only) == 0 || len(o.sizes) == 0 {
		return o, errors.New("-only and -sizes each need at least one value")
	}
	path, err := filepath.Abs(*pacer)
	o.pacer, o.chart = rig.Binary(path), cmp.Or(o.chart, filepath.Join(o.out, "performance.svg"))
	return o, err
}

func splitList(text string) []string {
	return strings.Fields(strings.ToLower(strings.ReplaceAll(text, ",", " ")))
}

func (o options) sizesFor(m measure) []shape {
	switch {
	case m.everySize:
		return o.sizes
	case slices.Contains(o.sizes, standard):
		return []shape{standard}
	default:
		return o.sizes[:1]
	}
}

// run fails if a measure could not be taken, or a target was missed.
func run(args []string, stdout, progress io.Writer) error {
	o, err := parseOptions(args)
	if err != nil {
		return err
	}
	// The simulated Marathons live in this process, whose collector would compete with the contenders.
	defer debug.SetGCPercent(debug.SetGCPercent(400))
	r := &report{Arguments: args, Began: time.Now().UTC()}
	if r.Machine, err = describeMachine(o.pacer); err != nil {
		return err
	}
	sink, err := rig.StartSink()
	if err != nil {
		return err
	}
	defer sink.Close()
	var failures []error
	for _, m := range measures {
		if !slices.Contains(o.only, m.name) {
			continue
		}
		for _, size := range o.sizesFor(m) {
			began := time.Now()
			s := &scene{options: o, size: size, sink: sink}
			if err := errors.Join(m.run(s), s.close()); err != nil {
				failures = append(failures, fmt.Errorf("%s at %s: %w", m.name, size, err))
				r.Failures = append(r.Failures, failures[len(failures)-1].Error())
			} else {
				r.Rows = append(r.Rows, s.rows...)
			}
			fmt.Fprintf(progress, "%s at %s took %.1f s\n", m.name, size, time.Since(began).Seconds())
		}
	}
	r.Seconds = time.Since(r.Began).Seconds()
	r.judge()
	return errors.Join(append(failures, r.print(stdout), r.save(o.out, o.chart))...)
}
