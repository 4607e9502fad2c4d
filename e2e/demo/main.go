// Demo plays a day in the life of a load balancer: the real pacer between a simulated Marathon, a real
// ZooKeeper ensemble and a real HAProxy, under traffic. "make demo" finds what it needs and runs it.
// Any line of HAProxy will do, and without ZooKeeper it leaves out those scenes.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/e2e/internal/zookeeper"
)

func main() {
	pacer := flag.String("pacer", "bin/pacer", "path of the pacer program")
	pause := flag.Duration("pause", 2*time.Second, "time to read each scene")
	keep := flag.Bool("keep", false, "stay up afterwards, until Ctrl-C")
	flag.Parse()

	// A closed pipe, as in "make demo | head", must clean up too.
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := run(ctx, &stage{pacer: rig.Binary(*pacer), pause: *pause, startZooKeeper: zookeeper.Start, narrator: newNarrator(os.Stdout)}, *keep)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, s *stage, keep bool) (err error) {
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = errors.New("interrupted")
		}
		s.mute()
		if failure := s.strike(); failure != nil {
			err = errors.Join(err, fmt.Errorf("cleaning up: %w", failure))
			return
		}
		s.say("\nEverything is stopped and cleaned up.")
	}()
	if err := s.build(ctx); err != nil {
		return err
	}
	totals, err := s.play(ctx)
	if err != nil {
		return err
	}
	if err := totals.report(s.narrator); err != nil {
		return err
	}
	if keep {
		s.invite()
		<-ctx.Done()
	}
	return nil
}

func (s *stage) invite() {
	s.heading("Still running, until Ctrl-C. Try these in another terminal:")
	s.say("  curl -H 'Host: %s' %s", shop.host, s.url(httpPort))
	s.say("  curl -H 'X-Marathon-App-Id: %s' %s", shop.id, s.url(appIDPort))
	s.say("  curl %s", s.url(shop.port))
	s.say("  %s plan --marathon %s --haproxy %s", s.pacer, s.marathon.URL, s.haproxy.Socket())
	s.say("\n  pacer's status page: %s", s.url(statusPort))
}
