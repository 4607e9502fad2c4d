package main

import (
	"context"
	"slices"
	"time"

	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/reconcile"
)

type drainFlags struct {
	DrainTimeout time.Duration `placeholder:"DURATION" help:"Cut a draining server's connections after this long. The default is never."`
}

type reconcileCmd struct {
	Force   bool              `help:"Apply removals that the guard would hold."`
	Wait    time.Duration     `placeholder:"DURATION" help:"Wait this long for draining servers to be deleted."`
	Warm    cluster.WarmFlags `embed:""`
	Drain   drainFlags        `embed:""`
	Output  outputFlags       `embed:""`
	Cluster cluster.Flags     `embed:""`
}

func (*reconcileCmd) Help() string {
	return `A server that is still busy is reported as draining. It takes no new traffic, and the next pass deletes it.

Examples:

  pacer reconcile --marathon http://marathon.mesos:8080 --haproxy /run/haproxy/admin.sock --wait 30s
  pacer reconcile --marathon apps.json --haproxy tcp://lb1:9999 --haproxy https://lb2:5555 --output json`
}

func (c *reconcileCmd) Run(ctx context.Context, term *console.Terminal) error {
	if err := c.Cluster.NeedHAProxy(); err != nil {
		return err
	}
	if c.Drain.DrainTimeout > 0 && c.Drain.DrainTimeout >= c.Wait {
		return console.Usagef("--drain-timeout counts from the start of this command, so it needs a longer --wait")
	}
	wiring, err := c.Cluster.Wire(term)
	if err != nil {
		return err
	}
	defer wiring.Close()
	wiring.DrainTimeout = c.Drain.DrainTimeout
	if err := c.Warm.Wire(wiring); err != nil {
		return err
	}
	reconciler, err := reconcile.New(wiring.Config)
	if err != nil {
		return console.UsageError{Err: err}
	}
	results, err := reconciler.Apply(ctx, reconcile.ApplyOptions{Force: c.Force, Wait: c.Wait})
	if err != nil {
		return err
	}
	for _, result := range results {
		warnOfFolder(term, result)
	}
	if err := c.Output.print(term, results, done); err != nil {
		return err
	}
	if slices.ContainsFunc(results, func(r reconcile.Result) bool { return len(r.Held) > 0 }) {
		return console.ExitNotConverged
	}
	return nil
}

// warnOfFolder fails nothing, since the running HAProxy is in step all the same.
func warnOfFolder(term *console.Terminal, result reconcile.Result) {
	folder, log := result.Folder, term.Log.With().Str("haproxy", result.Target).Logger()
	if folder == nil {
		return
	}
	if folder.Error != "" {
		log.Warn().Msg(folder.Error)
	}
	if len(folder.PendingReload) > 0 {
		log.Warn().Msg(folder.DescribePending())
	}
}
