package main

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pacer/pacer/cmd/pacer/internal/admin"
	"github.com/pacer/pacer/cmd/pacer/internal/cluster"
	"github.com/pacer/pacer/cmd/pacer/internal/console"
	"github.com/pacer/pacer/cmd/pacer/internal/statsd"
	"github.com/pacer/pacer/reconcile"
)

// stuckAfter is well above the longest single wait for the network, which is the minute that a call
// to the Data Plane API may take.
const stuckAfter = 5 * time.Minute

type runCmd struct {
	Poll    time.Duration     `default:"5s" help:"Time between reads of a Marathon that has no event stream."`
	Resync  *time.Duration    `placeholder:"30s" help:"Time between full passes, which undo changes that something else made in HAProxy. Unless this is given, a costly list of the apps is read less often from Marathon 1.8 or later."`
	Warm    cluster.WarmFlags `embed:""`
	Admin   adminFlags        `embed:"" group:"Status page, metrics and health checks"`
	Drain   drainFlags        `embed:""`
	Cluster cluster.Flags     `embed:""`
}

func (*runCmd) Help() string {
	return `SIGHUP forces a full pass. SIGTERM exits, and leaves HAProxy serving.

Examples:

  pacer run --marathon http://marathon.mesos:8080 --haproxy /run/haproxy/admin.sock
  pacer run --marathon zk://zk1,zk2,zk3/marathon --zk zk://zk1,zk2,zk3 --haproxy /run/haproxy/admin.sock`
}

func (c *runCmd) Run(ctx context.Context, term *console.Terminal) error {
	hangups := make(chan os.Signal, 1)
	signal.Notify(hangups, syscall.SIGHUP)
	defer signal.Stop(hangups)

	if err := c.Cluster.NeedHAProxy(); err != nil {
		return err
	}
	if c.Cluster.Marathon.IsSaved() {
		return console.Usagef("run follows a live Marathon: give --marathon a URL that begins with http://, https:// or zk://")
	}
	if c.Poll <= 0 || c.Resync != nil && *c.Resync <= 0 {
		return console.Usagef("--poll and --resync must be longer than 0")
	}
	wiring, err := c.Cluster.Wire(term)
	if err != nil {
		return err
	}
	defer wiring.Close()
	wiring.Poll, wiring.DrainTimeout, wiring.Log = c.Poll, c.Drain.DrainTimeout, term.Log
	if c.Resync != nil {
		wiring.Resync = *c.Resync
	}
	if err := c.Warm.Wire(wiring); err != nil {
		return err
	}
	stats, err := c.Admin.statsd(wiring)
	if err != nil {
		return err
	}
	recorder := admin.Record(&wiring.Config, stats)
	reconciler, err := reconcile.New(wiring.Config)
	if err != nil {
		return console.UsageError{Err: err}
	}
	server := admin.Config{
		Reconciler: reconciler, Recorder: recorder, ZooKeeper: wiring.Monitor.Status, Bamboo: wiring.BambooAPI, Selection: wiring.Selection,
		StuckAfter: max(stuckAfter, 10*c.Cluster.Marathon.MarathonTimeout), Resync: cmp.Or(wiring.Resync, reconcile.DefaultResync), Version: buildVersion(), Log: term.Log,
	}
	server.Host, _ = os.Hostname() // The page can do without.
	if server.Token, err = c.Admin.token(); err != nil {
		return err
	}
	listener, err := c.Admin.listen(ctx)
	if err != nil {
		return err
	}

	term.Log.Info().Str("version", buildVersion()).Msg("pacer is running")
	running, ctx := errgroup.WithContext(ctx)
	running.Go(func() error { reconciler.Run(ctx); return nil })
	if stats != nil {
		running.Go(func() error { stats.Run(ctx, term.Log); return nil })
	}
	if listener != nil {
		term.Log.Info().Str("url", "http://"+listener.Addr().String()+"/").Msg("the status page is up")
		running.Go(func() error { return admin.Serve(ctx, listener, server) })
	}
	for {
		select {
		case <-hangups:
			term.Log.Info().Msg("SIGHUP: making a full pass")
			reconciler.Resync()
		case <-ctx.Done():
			term.Log.Info().Msg("stopping, and leaving HAProxy as it is")
			return running.Wait()
		}
	}
}

type adminFlags struct {
	Listen         string `default:"127.0.0.1:8000" help:"Address of the status page, metrics and health checks. Empty turns them off."`
	AdminToken     string `help:"Token that writes need. Without one, they work only if --listen is on loopback. Prefer the variable, or the file."`
	AdminTokenFile string `placeholder:"FILE" help:"File with the token."`
	Statsd         string `placeholder:"HOST:PORT" help:"Send the main counters to this StatsD server, over UDP."`
	StatsdPrefix   string `placeholder:"NAME" help:"Prefix of the StatsD names (default: Bamboo's, or else pacer)."`
}

func (f *adminFlags) token() (string, error) {
	token, err := cluster.Secret(strings.TrimSpace(f.AdminToken), f.AdminTokenFile)
	switch {
	case err != nil:
		return "", err
	case token == "" && f.AdminTokenFile != "":
		return "", console.Usagef("--admin-token-file %s is empty: put a long random text in it", f.AdminTokenFile)
	case strings.ContainsFunc(token, func(char rune) bool { return char < ' ' || char > '~' }):
		return "", console.Usagef("the admin token travels in an HTTP header: make it one line of ASCII")
	}
	return token, nil
}

// listen returns nil if the server is off.
func (f *adminFlags) listen(ctx context.Context) (net.Listener, error) {
	address := strings.TrimSpace(f.Listen)
	if address == "" {
		return nil, nil
	}
	if _, port, err := net.SplitHostPort(address); err != nil || port == "" || strings.Contains(address, "/") {
		return nil, console.Usagef("--listen must be host:port, such as 127.0.0.1:8000, or :8000 for every address")
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", address)
	if err != nil {
		return nil, fmt.Errorf("%w: give --listen a free address of this machine, or an empty one to turn the status page off", err)
	}
	return listener, nil
}

// statsd returns nil if none is named.
func (f *adminFlags) statsd(w *cluster.Wiring) (*statsd.Client, error) {
	address := cmp.Or(f.Statsd, w.Statsd)
	if address == "" {
		return nil, nil
	}
	client, err := statsd.New(address, cmp.Or(f.StatsdPrefix, w.StatsdPrefix, "pacer"))
	if err != nil {
		return nil, console.UsageError{Err: err}
	}
	return client, nil
}
