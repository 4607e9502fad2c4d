package main

import (
	"context"
	"fmt"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/cmd/pacer/internal/doctor"
)

type doctorCmd struct {
	Output  outputFlags       `embed:""`
	Warm    cluster.WarmFlags `embed:""`
	Cluster cluster.Flags     `embed:""`
}

func (*doctorCmd) Help() string {
	return `Checks Marathon, its event stream, ZooKeeper, and each HAProxy's version, access level, layout, ports,
spare backends, certificates, folder, descriptor limit and metrics. Give it the flags that "pacer run"
gets. It changes nothing, and exits 1 if a check fails. A warning does not fail it.

Examples:

  pacer doctor --marathon http://marathon.mesos:8080 --haproxy /run/haproxy/admin.sock
  pacer doctor --marathon zk://zk1,zk2,zk3/marathon --zk zk://zk1,zk2,zk3 --haproxy /run/haproxy/admin.sock --output json`
}

func (c *doctorCmd) Run(ctx context.Context, term *console.Terminal) error {
	findings, err := doctor.Examine(ctx, term, &c.Cluster, c.Warm)
	if err != nil {
		return err
	}
	counts := map[doctor.Grade]int{}
	for _, f := range findings {
		counts[f.Status]++
	}
	err = c.Output.write(term, diagnosis{counts[doctor.Failed] == 0, findings}, func(w textWriter) {
		w.findings(findings)
		w.heading(fmt.Sprintf("%d ok, %d with a warning, %d failed.", counts[doctor.Passed], counts[doctor.Warned], counts[doctor.Failed]))
	})
	if err != nil || counts[doctor.Failed] == 0 {
		return err
	}
	return console.ExitFailed
}

// diagnosis is the JSON output of doctor.
type diagnosis struct {
	OK     bool             `json:"ok"`
	Checks []doctor.Finding `json:"checks"`
}

func (w textWriter) findings(findings []doctor.Finding) {
	tints := map[doctor.Grade]color{doctor.Passed: green, doctor.Skipped: faint, doctor.Warned: yellow, doctor.Failed: red}
	for i, f := range findings {
		if i == 0 || f.Subject != findings[i-1].Subject {
			w.heading(f.Subject)
		}
		w.line(fmt.Sprintf("  %s  %-14s  %s", tints[f.Status].paint(fmt.Sprintf("%-7s", f.Status), w.colored), f.Check, console.Printable(f.Detail)))
		if f.Fix != "" {
			w.line(fmt.Sprintf("%27s%s %s", "", bold.paint("fix:", w.colored), console.Printable(f.Fix)))
		}
	}
	w.line("")
}
