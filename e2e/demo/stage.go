package main

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/marathon/marathontest"
)

const (
	httpPort   = 8080
	appIDPort  = 9091
	statusPort = 8000
	patience   = time.Minute
)

// stage is everything that runs, on one loopback address.
type stage struct {
	*narrator
	pacer rig.Binary
	pause time.Duration
	// startZooKeeper is [zookeeper.Start], except in a test.
	startZooKeeper func(context.Context, zookeeper.Options) (*zookeeper.Ensemble, error)

	addr      netip.Addr
	marathon  *marathontest.Server
	scheduler *marathontest.Scheduler
	zookeeper *zookeeper.Ensemble
	haproxy   *haproxytest.Instance
	sidecar   *rig.Sidecar
	cleanups  []func() error

	// definitions holds what was last deployed, and rollout is the rolling deploy, which waits for the stream.
	definitions map[app]marathontest.Definition
	rollout     *marathontest.Deployment
	traffic     map[app]*rig.Traffic
	stream      *rig.Stream
}

func (s *stage) build(ctx context.Context) error {
	s.heading("Setting the stage")
	s.addr, s.definitions, s.traffic = haproxytest.Loopback(), map[app]marathontest.Definition{}, map[app]*rig.Traffic{}
	line, err := haproxytest.Newest()
	if err != nil {
		return err
	}
	dir, err := os.MkdirTemp("", "pacer-demo")
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, func() error { return os.RemoveAll(dir) })

	if out := s.pacer.Run("config", "--haproxy-version", line, "--out", dir, "--socket", haproxytest.Socket(dir),
		"--bind", s.addr.String(), "--http-port", fmt.Sprint(httpPort), "--https-port", "0"); out.Status != 0 {
		return fmt.Errorf("pacer config: %s", out.Stderr)
	}
	if s.haproxy, err = haproxytest.Start(haproxytest.Options{Line: line, Dir: dir}); err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, s.haproxy.Stop)
	s.say("  %s, with a configuration that names no app", s.haproxy)

	var zkFlags []string
	switch s.zookeeper, err = s.startZooKeeper(ctx, zookeeper.Options{Members: 3}); {
	case errors.Is(err, zookeeper.ErrMissing):
		s.say("  No ZooKeeper, as it or Java is missing: its scenes are left out")
	case err != nil:
		return err
	default:
		s.onStrike(s.zookeeper.Close)
		s.say("  ZooKeeper, with %d members", len(s.zookeeper.Members))
		zkFlags = []string{"--zk", s.zookeeper.URL(), "--zk-grace", "2s"}
	}

	s.marathon = marathontest.NewServer(marathontest.Options{Shuffle: true})
	s.onStrike(s.marathon.Close)
	s.scheduler = marathontest.NewScheduler(s.marathon, marathontest.SchedulerOptions{Agents: []netip.Addr{s.addr}})
	s.say("  A simulated Marathon, which runs deployments, and whose tasks really listen")

	s.sidecar, err = s.pacer.Start(s.narrator, append(zkFlags,
		"--marathon", s.marathon.URL, "--haproxy", s.haproxy.Socket(), "--listen", s.at(statusPort).String(), "--log-format", "json")...)
	if err != nil {
		return err
	}
	s.cleanups = append(s.cleanups, s.sidecar.Stop)
	s.say("  pacer run, whose log follows")
	if s.zookeeper == nil {
		return nil
	}
	return s.awaitTrust(ctx)
}

func (s *stage) onStrike(stop func()) {
	s.cleanups = append(s.cleanups, func() error { stop(); return nil })
}

// strike stops everything, the last first.
func (s *stage) strike() (err error) {
	for _, cleanup := range slices.Backward(s.cleanups) {
		err = errors.Join(err, cleanup())
	}
	return err
}

func (s *stage) at(port uint16) netip.AddrPort { return netip.AddrPortFrom(s.addr, port) }

func (s *stage) url(port uint16) string { return "http://" + s.at(port).String() + "/" }

// change deploys a change of an app's definition.
func (s *stage) change(a app, edit func(*marathontest.Definition)) *marathontest.Deployment {
	definition := s.definitions[a]
	edit(&definition)
	s.definitions[a] = definition
	return s.scheduler.Deploy(definition)
}

func finish(ctx context.Context, deployment *marathontest.Deployment) error {
	return await(ctx, func() error {
		select {
		case <-deployment.Done():
			return nil
		default:
			return errors.New("the deployment has not ended")
		}
	})
}

// fitTasks returns the sorted addresses of the tasks that should have traffic.
func (s *stage) fitTasks() (addrs []string) {
	for _, task := range s.scheduler.History() {
		if !task.Fit.IsZero() && task.Withdrawn.IsZero() {
			addrs = append(addrs, task.Addrs[0].String())
		}
	}
	slices.Sort(addrs)
	return addrs
}

// settle waits until the fit tasks, and no others, are in service, and the log has told of it.
// Only the stream may keep a retired server.
func (s *stage) settle(ctx context.Context) error {
	return await(ctx, func() error {
		want := s.fitTasks()
		serving, retiring, err := s.servers()
		switch {
		case err != nil:
			return err
		case !slices.Equal(serving, want):
			return fmt.Errorf("HAProxy serves %v, not %v", serving, want)
		case len(retiring) > 1 || len(retiring) > 0 && s.stream == nil:
			return fmt.Errorf("HAProxy still has the retired %v", retiring)
		case s.heard().servers != len(serving)+len(retiring):
			return errors.New("pacer's log does not account for HAProxy's servers")
		}
		return nil
	})
}

// servers asks HAProxy itself for the addresses in service, and for those that are retiring.
func (s *stage) servers() (serving, retiring []string, err error) {
	reply, err := s.haproxy.Command("show servers state")
	const address, adminState, port = 4, 6, 18
	for row := range strings.Lines(reply) {
		fields := strings.Fields(row)
		if len(fields) <= port || fields[0] == "#" || fields[address] == "-" {
			continue
		}
		if addr := fields[address] + ":" + fields[port]; fields[adminState] == "0" {
			serving = append(serving, addr)
		} else {
			retiring = append(retiring, addr)
		}
	}
	slices.Sort(serving)
	return serving, retiring, err
}

func (s *stage) awaitTrust(ctx context.Context) error {
	return s.awaitNews(ctx, "that ZooKeeper has a quorum", func(heard news) bool { return heard.trusting })
}

func (s *stage) awaitNews(ctx context.Context, what string, isSo func(news) bool) error {
	return await(ctx, func() error {
		if !isSo(s.heard()) {
			return fmt.Errorf("pacer has not said %s; its log:\n%s", what, s.sidecar.Log())
		}
		return nil
	})
}

// await is [rig.Await] that Ctrl-C can end.
func await(ctx context.Context, check func() error) error {
	return errors.Join(rig.Await(patience, func() error {
		if ctx.Err() != nil {
			return nil
		}
		return check()
	}), ctx.Err())
}

func linger(ctx context.Context, pause time.Duration) error {
	select {
	case <-ctx.Done():
	case <-time.After(pause):
	}
	return ctx.Err()
}
