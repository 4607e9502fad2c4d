package main

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/pacer/pacer/cmd/pacer/internal/admin"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

type sidecarFlags struct {
	Sidecar string `placeholder:"URL" help:"The status page of the running pacer (default: http://127.0.0.1:8000)."`
}

func (f sidecarFlags) client() (admin.Client, error) {
	client, err := admin.NewClient(cmp.Or(f.Sidecar, "127.0.0.1:8000"))
	if err != nil {
		return client, console.Usagef("--sidecar: %w", err)
	}
	return client, nil
}

type statusCmd struct {
	Sidecar sidecarFlags `embed:""`
	Output  outputFlags  `embed:""`
}

func (*statusCmd) Help() string {
	return `Prints a summary, the state of Marathon, ZooKeeper and each HAProxy, and what needs attention.
Exits 3 unless all is well.

Examples:

  pacer status
  pacer status --sidecar http://lb2:8000 --output json`
}

// listedInStatus is how many items of each kind are printed.
const listedInStatus = 20

func (c *statusCmd) Run(ctx context.Context, term *console.Terminal) error {
	client, err := c.Sidecar.client()
	if err != nil {
		return err
	}
	status, err := client.Status(ctx, listedInStatus)
	if err != nil {
		return err
	}
	err = c.Output.write(term, status, func(w textWriter) { w.status(status) })
	if err != nil || status.Verdict.Level == admin.LevelOK {
		return err
	}
	return console.ExitNotConverged
}

func (w textWriter) status(o admin.Overview) {
	tint := map[admin.Level]color{admin.LevelOK: green, admin.LevelWarning: yellow}[o.Verdict.Level]
	w.line(cmp.Or(tint, red).paint(console.Printable(string(o.Verdict.Level)+": "+o.Verdict.Headline), w.colored))
	w.line(console.Printable(o.Verdict.Detail) + "\n")

	parts, attention := []row{marathonRow(o)}, []row{}
	if zk := o.ZooKeeper; zk != nil {
		if parts = append(parts, zooKeeperRow(*zk)); zk.DrainError != "" {
			attention = append(attention, row{"overrides", yellow, zk.DrainError, ""})
		}
	}
	attention = andMore(append(attention, overrideRows(o.Overrides)...), o.OverrideCount-len(o.Overrides), "overrides")
	for _, t := range o.Targets {
		parts = append(parts, haproxyRow(t))
		for _, r := range haproxyAttention(t) {
			if len(o.Targets) > 1 {
				r.subject += " on " + t.Name
			}
			attention = append(attention, r)
		}
	}
	if o.WarmDirError != "" {
		attention = append(attention, row{"stale", yellow, "the warm folder", o.WarmDirError})
	}
	for _, p := range o.Problems {
		attention = append(attention, row{"problem", yellow, appAndCode(p), p.Message})
	}
	if w.rows(parts); len(attention) > 0 {
		w.heading("Needs attention:")
		w.rows(andMore(attention, o.ProblemCount-len(o.Problems), "problems"))
	}
}

func overrideRows(overrides []reconcile.OverrideView) (rows []row) {
	words := map[app.OverrideKind]string{app.DrainOverride: "drained", app.LabelOverride: "labelled", app.BlockOverride: "blocked"}
	for _, o := range overrides {
		rows = append(rows, row{words[o.Kind], yellow, o.String() + " until " + untilText(o.Override), o.Reason})
	}
	return rows
}

func andMore(rows []row, more int, things string) []row {
	if more > 0 {
		return append(rows, row{"...", faint, fmt.Sprintf("and %d more %s", more, things), ""})
	}
	return rows
}

func marathonRow(o admin.Overview) row {
	switch m := o.Marathon; {
	case m.Error != "":
		return row{"failed", red, "Marathon", m.Error}
	case m.LastSuccess.IsZero():
		return row{"waiting", yellow, "Marathon", "not read yet"}
	case m.LeaderError != "":
		return row{"waiting", yellow, "Marathon", "its leader does not answer: " + m.LeaderError}
	case m.StreamLost:
		return row{"polling", yellow, "Marathon", "its events cannot be followed: " + m.StreamError}
	case !m.Streaming:
		return row{"ok", green, "Marathon", "polled, because there is no event stream"}
	default:
		return row{"ok", green, "Marathon", "its events are followed"}
	}
}

func zooKeeperRow(zk zkhealth.Status) row {
	states := []string{"quorum: " + string(zk.Quorum)}
	for _, member := range zk.Members {
		states = append(states, member.Host+" "+string(member.State))
	}
	if zk.Quorum != zkhealth.Yes {
		return row{"failed", red, "ZooKeeper", strings.Join(states, ", ")}
	}
	return row{"ok", green, "ZooKeeper", strings.Join(states, ", ")}
}

func haproxyRow(t admin.Target) row {
	switch subject := "HAProxy at " + t.Name; {
	case t.Error != "":
		return row{"failed", red, subject, t.Error}
	case !t.Converged || t.DownCount > 0:
		return row{"warning", yellow, subject, fmt.Sprintf("%s, %s: %d down, %d failing, %d held", t.Version, t.State, t.DownCount, t.FailedCount, t.HeldCount)}
	default:
		return row{"ok", green, subject, t.Version + ", " + t.State}
	}
}

func haproxyAttention(t admin.Target) (rows []row) {
	if t.TrafficError != "" {
		rows = append(rows, row{"unknown", yellow, "whether clients are served", t.TrafficError})
	}
	for _, s := range t.Down {
		rows = append(rows, row{"down", red, s.App + " (" + s.Service + ")", s.Down})
	}
	rows = andMore(rows, t.DownCount-len(t.Down), "services")
	for _, e := range t.Ejections {
		rows = append(rows, row{"ejected", yellow, e.Name() + " (" + e.Service + ")", e.Reason})
	}
	rows = andMore(rows, t.EjectionCount-len(t.Ejections), "ejections")
	for _, op := range t.Unfinished {
		if op.Error != "" {
			rows = append(rows, row{"failing", red, string(op.Op) + " " + op.Service + op.Certificate, op.Error})
		}
	}
	if len(t.Held) > 0 {
		subject := fmt.Sprintf("%d removals, first of %s", t.HeldCount, t.Held[0].Service+t.Held[0].Certificate)
		if !t.HeldUntil.IsZero() {
			subject += ", until " + t.HeldUntil.UTC().Format(time.RFC3339)
		}
		rows = append(rows, row{"held", yellow, subject, t.Held[0].Reason})
	}
	if t.NeedsReload() {
		rows = append(rows, row{"reload", yellow, "HAProxy", t.Folder.DescribePending()})
	}
	for _, shortage := range t.LowSpares {
		rows = append(rows, row{"spares", yellow, shortage, app.HowToUpdate("--spare-backends NUMBER")})
	}
	return rows
}
