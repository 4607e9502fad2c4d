package e2e

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/rs/zerolog"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/marathon"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
	"github.com/pacer/pacer/reconcile/runtimeapi"
	"github.com/pacer/pacer/zkhealth"
)

var (
	chaosSeed     = flag.Uint64("chaos.seed", 1, "seed of the chaos run, or 0 for a new one")
	chaosDuration = flag.Duration("chaos.duration", 0, "time for which the chaos run begins further rounds")
)

const (
	chaosNodes = 3
	// chaosBeat is the time that pacer gets between two blows.
	chaosBeat = 120 * time.Millisecond
)

// chaos plays rounds. Each has every fault once, overlapping in a random order amid churn, and must
// end converged. The seed fixes the HAProxy line and all that is done, though not its timing.
type chaos struct {
	*drill
	random   *rand.Rand
	ensemble *zookeeper.Ensemble
	// relays lead to the members, and cuts silence the sessions that pass through them.
	relays []string
	cuts   []func()
	log    *os.File
	// disk is HAProxy's folder, if that can be filled.
	disk    string
	current *chaosPacer
	// rival is nil unless a second pacer runs.
	rival *chaosPacer

	apps      []*chaosApp
	launched  int
	registrar *zk.Conn
	// settled holds the tasks that were in service when the round began, and have done nothing to deserve removal.
	settled sync.Map
	// newest names the server that was last added for a settled task, and replacements counts the removals of others.
	newest       sync.Map
	replacements atomic.Int64
}

func TestChaos(t *testing.T) {
	seed := cmp.Or(*chaosSeed, rand.Uint64N(1e9)+1)
	line := haproxytest.Lines()[seed%uint64(len(haproxytest.Lines()))]
	t.Logf("seed %d, on HAProxy %s: repeat it with make soak SEED=%[1]d", seed, line)
	// This comes first, so that its search for leaked goroutines comes last. Pacer runs in this process for it.
	c := &chaos{ensemble: zkStart(t, zookeeper.Options{Members: 3}), random: rand.New(rand.NewPCG(seed, 0))}
	c.disk = smallDisk(t)
	c.drill = newDrill(t, setup{
		dir: c.disk, mutable: []string{"ballast"},
		line: line, config: []string{"--spare-backends", fmt.Sprint(chaosApps)},
		marathon: marathontest.Options{Nodes: chaosNodes, Shuffle: true, KeepAlive: 200 * time.Millisecond},
	})
	for _, member := range c.ensemble.Members {
		relay, cut := zkSessionCutter(t, member.Addr)
		c.relays, c.cuts = append(c.relays, relay), append(c.cuts, cut)
	}
	c.openLog()
	c.createApps()
	c.current = c.startPacer("main")
	c.converge()

	rounds, sum := 0, rig.Totals{}
	for began := time.Now(); !t.Failed() && (rounds == 0 || time.Since(began) < *chaosDuration); rounds++ {
		var traffic []*rig.Traffic
		for _, app := range c.apps {
			client := rig.StartTraffic(app.id, 1, 25*time.Millisecond, c.url(httpPort, "/"), "Host", app.host)
			defer client.Stop()
			traffic = append(traffic, client)
		}
		c.playRound()
		c.converge()
		for i, client := range traffic {
			totals := client.Stop()
			if totals.Misrouted > 0 {
				t.Errorf("%d requests for %s reached another app", totals.Misrouted, c.apps[i].id)
			}
			sum.Requests, sum.Failures, sum.Misrouted = sum.Requests+totals.Requests, sum.Failures+totals.Failures, sum.Misrouted+totals.Misrouted
		}
		c.restartAlone()
	}
	t.Logf("%d rounds, %d tasks, %d requests: %d misrouted, %d failed, as some must while apps are deleted and HAProxy crashes", rounds, c.launched, sum.Requests, sum.Misrouted, sum.Failures)
	t.Logf("%d removals were of a server that another had replaced", c.replacements.Load())
	if sum.Requests == sum.Failures {
		t.Error("no request was answered, so none could have been misrouted")
	}
}

func (c *chaos) playRound() {
	faults := c.faults()
	c.random.Shuffle(len(faults), func(i, j int) { faults[i], faults[j] = faults[j], faults[i] })
	due := map[int][]func(){}
	for beat := 0; len(faults)+len(due) > 0; beat++ {
		for _, mend := range due[beat] {
			mend()
		}
		delete(due, beat)
		if beat%2 == 0 && len(faults) > 0 {
			fault := faults[0]
			faults = faults[1:]
			c.note("fault: %s", fault.name)
			mend, end := fault.strike(), beat+1+c.random.IntN(fault.beats)
			due[end] = append(due[end], func() { c.note("mend: %s", fault.name); mend() })
		}
		c.churn()
		time.Sleep(chaosBeat)
	}
}

// restartAlone demands that an HAProxy which starts while pacer is down serves each app at once, from its own tasks.
func (c *chaos) restartAlone() {
	c.note("HAProxy restarts while pacer is down")
	c.current.stop()
	c.must(c.haproxy.Restart())
	for _, app := range c.apps {
		for range 2 * len(app.tasks) {
			reply := c.expectApp(app.id, c.url(httpPort, "/"), "Host", app.host)
			if !slices.ContainsFunc(app.tasks, func(task *rig.Task) bool { return task.ID == reply.Answer.Task }) {
				c.t.Errorf("the folder leads %s to %q, which has ended", app.host, reply.Answer.Task)
			}
		}
	}
	c.current = c.startPacer("main")
	c.converge()
}

// converge demands that HAProxy come to have exactly what is there.
func (c *chaos) converge() {
	c.t.Helper()
	c.note("converge")
	c.must(c.ensemble.WaitServing(c.t.Context()))
	began := time.Now()
	c.await(func() error {
		status := c.current.Status()
		if status.Doubt != "" || !status.Source.Streaming || !status.Source.LastSuccess.After(began) || !status.Targets[0].Converged {
			return fmt.Errorf("pacer's status is %+v", status)
		}
		return nil
	})
	c.renewRegistrations()
	backends := 0
	for _, app := range c.apps {
		c.awaitServers(app.service, app.tasks...)
		if len(app.tasks) > 0 {
			backends++
			c.awaitApp(app.id, c.url(httpPort, "/"), "Host", app.host)
		}
	}
	c.awaitEmptyPlan("--zk", c.ensemble.URL())
	c.expectBackends(backends)
	c.settle()
}

// chaosPacer is what "pacer run" plugs together.
type chaosPacer struct {
	*reconcile.Reconciler
	monitor *zkhealth.Monitor
	stop    func()
}

func (c *chaos) startPacer(name string) *chaosPacer {
	log := c.logger().With().Str("pacer", name).Logger()
	source, err := marathon.New(marathon.Config{
		Options: marathon.Options{Groups: []string{"external"}}, URLs: c.marathon.URLs,
		Timeout: 500 * time.Millisecond, Silence: time.Second, Log: log,
	})
	c.must(err)
	monitor, err := zkhealth.New(zkhealth.Config{Ensemble: zkAt(c.relays...), Grace: time.Second, Log: log})
	c.must(err)
	target, err := runtimeapi.New(c.target)
	c.must(err)
	config := reconcile.Config{
		Source: source, Liveness: monitor, Targets: []haproxy.Target{target}, Log: log, OnPass: c.inspect,
		Guard: reconcile.Guard{MinServers: 10, Fraction: 0.5, Window: 2 * time.Second, Confirm: time.Second},
		Poll:  300 * time.Millisecond, Resync: 2 * time.Second,
	}
	config.Mirrors = map[haproxy.Target]haproxy.Mirror{target: new(layout.Folders).Found(false)}
	reconciler, err := reconcile.New(config)
	c.must(err)

	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { defer source.Close(); reconciler.Run(ctx) })
	p := &chaosPacer{reconciler, monitor, func() { cancel(); running.Wait() }}
	c.t.Cleanup(p.stop)
	return p
}

// inspect fails if a settled task loses its server. One from the warm folder can lack its task's
// check, so a server may go once another has been added at its address.
func (c *chaos) inspect(pass reconcile.Pass) {
	for _, op := range pass.Operations {
		addr, _ := netip.ParseAddrPort(op.Address)
		_, isSettled := c.settled.Load(addr)
		newest, wasAdded := c.newest.Load(addr)
		switch {
		case !isSettled:
		case op.Op == haproxy.OpAddServer && op.Error == "":
			c.newest.Store(addr, op.Server)
		case op.Op == haproxy.OpRemoveServer && wasAdded && newest != op.Server:
			c.replacements.Add(1)
		case op.Op == haproxy.OpRemoveServer, op.Op == haproxy.OpDisableServer:
			c.note("a live server was removed")
			c.t.Errorf("a live server was removed: %+v", op)
		}
	}
}

// openLog starts the one log of blows and of what the pacers do, which a failure leaves behind.
func (c *chaos) openLog() {
	var err error
	c.log, err = os.CreateTemp("", "pacer-chaos-*.log")
	c.must(err)
	c.t.Cleanup(func() {
		_ = c.log.Close()
		if text, _ := os.ReadFile(c.log.Name()); c.t.Failed() {
			lines := slices.Collect(strings.Lines(string(text)))
			c.t.Logf("%s ends:\n%s", c.log.Name(), strings.Join(lines[max(0, len(lines)-60):], ""))
		} else {
			_ = os.Remove(c.log.Name())
		}
	})
}

func (c *chaos) logger() zerolog.Logger {
	stamp := zerolog.HookFunc(func(e *zerolog.Event, _ zerolog.Level, _ string) { e.Str("at", time.Now().Format("04:05.000")) })
	return zerolog.New(c.log).Level(zerolog.InfoLevel).Hook(stamp)
}

func (c *chaos) note(format string, args ...any) {
	log := c.logger()
	log.Log().Msgf(format, args...)
}
