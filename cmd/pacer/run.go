package main

import (
	"context"
	"os"
	"os/signal"
	"sync"
	"syscall"
	"time"

	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/layout"
)

type runCmd struct {
	Listen  string        `default:"127.0.0.1:8000" help:"Address of the status page, metrics and health checks."`
	Poll    time.Duration `default:"5s" help:"Time between reads of a Marathon that has no event stream."`
	Resync  time.Duration `default:"30s" help:"Time between full passes, which repair drift."`
	WarmDir string        `placeholder:"DIR" help:"Keep this folder from \"pacer config\" current, so that an HAProxy started from it serves at once."`
	Drain   drainFlags    `embed:""`
	Cluster clusterFlags  `embed:""`
}

func (*runCmd) Help() string {
	return `SIGHUP forces a full pass. SIGTERM exits, and leaves HAProxy serving.

Examples:

  pacer run --marathon http://marathon.mesos:8080 --haproxy /run/haproxy/admin.sock
  pacer run --marathon zk://zk1,zk2,zk3/marathon --zk zk://zk1,zk2,zk3 --haproxy /run/haproxy/admin.sock --warm-dir /etc/haproxy/pacer`
}

func (c *runCmd) Run(ctx context.Context, term *terminal) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	if err := c.Cluster.needHAProxy(); err != nil {
		return err
	}
	if c.Cluster.Marathon.isSaved() {
		return usagef("run follows a live Marathon: give --marathon a URL that begins with http://, https:// or zk://")
	}
	if c.Poll <= 0 || c.Resync <= 0 {
		return usagef("--poll and --resync must be longer than 0")
	}
	wiring, err := c.Cluster.wire(term)
	if err != nil {
		return err
	}
	defer wiring.close()
	wiring.Poll, wiring.Resync, wiring.DrainTimeout, wiring.Log = c.Poll, c.Resync, c.Drain.DrainTimeout, term.log
	if c.WarmDir != "" {
		if wiring.Mirror, err = layout.NewWarm(c.WarmDir); err != nil {
			return usagef("--warm-dir: %w", err)
		}
	}
	reconciler, err := reconcile.New(wiring.Config)
	if err != nil {
		return usageError{err}
	}

	term.log.Info().Str("version", buildVersion()).Msg("pacer is running")
	var running sync.WaitGroup
	defer running.Wait()
	running.Go(func() { reconciler.Run(ctx) })
	for {
		select {
		case <-hangups:
			term.log.Info().Msg("SIGHUP: making a full pass")
			reconciler.Resync(false)
		case <-ctx.Done():
			term.log.Info().Msg("stopping, and leaving HAProxy as it is")
			return nil
		}
	}
}
