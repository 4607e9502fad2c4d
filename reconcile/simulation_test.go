package reconcile

import (
	"cmp"
	"context"
	"errors"
	"flag"
	"fmt"
	"hash/fnv"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/feed"
)

// The simulation runs whole pacers, with the guard on, against a fake Marathon, ZooKeeper and HAProxy.
// Every call that a pacer makes to them stops at a gate, and only one is let through at a time. The
// seed thus decides the order of everything, and a failing seed replays exactly:
//
//	go test ./reconcile -run 'TestSimulation$' -simulation.seed 7 -v
//
// This file schedules. The files on the world, the lies and ZooKeeper make the faults, and those on
// the promises and on rest judge.

var (
	simulationSeed  = flag.Uint64("simulation.seed", 0, "run only this seed of the simulation, and print all its steps")
	simulationFirst = flag.Uint64("simulation.first", 1, "the first seed of the simulation, or 0 for a new one each time")
	simulationSteps = flag.Int("simulation.steps", 20_000, "how many steps the simulation makes in all")
)

const episodesPerSeed = 4

func TestSimulation(t *testing.T) {
	if *simulationSeed != 0 {
		t.Log(strings.Join(simulate(t, *simulationSeed).trace, "\n"))
		return
	}
	first := cmp.Or(*simulationFirst, 1+rand.Uint64N(1<<40))
	steps, seed, seen := 0, first, map[string]int{}
	for ; steps < *simulationSteps && !t.Failed(); seed++ {
		s := simulate(t, seed)
		steps += s.steps
		for what, count := range s.seen {
			seen[what] += count
		}
	}
	t.Logf("%d steps with faults, in seeds %d to %d: %v", steps, first, seed-1, seen)
}

func TestASimulationReplaysExactly(t *testing.T) {
	for seed := uint64(1); seed <= 6; seed++ {
		if first, second := simulate(t, seed), simulate(t, seed); first.digest != second.digest {
			at := 0
			for at < min(len(first.trace), len(second.trace))-1 && first.trace[at] == second.trace[at] {
				at++
			}
			t.Fatalf("seed %d differs at line %d:\n%s\n%s", seed, at, first.trace[at], second.trace[at])
		}
	}
}

type simulation struct {
	world
	promises
	t       *testing.T
	seed    uint64
	random  *rand.Rand
	haproxy *fakeHAProxy
	pacers  []*simulatedPacer
	started time.Time

	mu sync.Mutex
	// waiting holds the calls at a gate, and turns the workers that are about to take a turn.
	waiting, turns []*gate
	epoch          int

	// steps counts those in which faults could happen, and seen how often each kind did.
	steps  int
	seen   map[string]int
	trace  []string
	digest uint64
}

func simulate(t *testing.T, seed uint64) *simulation {
	s := &simulation{seed: seed, random: rand.New(rand.NewPCG(seed, 0)), seen: map[string]int{}}
	synctest.Test(t, func(t *testing.T) {
		s.t, s.started = t, time.Now()
		defer func() {
			for _, p := range s.pacers {
				p.kill()
			}
		}()
		s.begin()
		for range episodesPerSeed {
			s.episode()
		}
	})
	return s
}

func (s *simulation) logf(format string, args ...any) {
	line := fmt.Sprint(time.Since(s.started), " ") + fmt.Sprintf(format, args...)
	hash := fnv.New64a()
	_, _ = hash.Write([]byte(line))
	s.trace, s.digest = append(s.trace, line), s.digest*31+hash.Sum64()
}

func (s *simulation) note(what string, args ...any) {
	s.seen[what]++
	s.logf("%s %v", what, args)
}

func (s *simulation) failf(format string, args ...any) {
	s.t.Helper()
	shown := s.trace
	if *simulationSeed == 0 {
		shown = shown[max(0, len(shown)-30):]
	}
	s.t.Fatalf("%s\nseed %d breaks a promise: %s", strings.Join(shown, "\n"), s.seed, fmt.Sprintf(format, args...))
}

func (s *simulation) oneIn(n int) bool { return s.random.IntN(n) == 0 }

func pick[T any](s *simulation, from ...T) T { return from[s.random.IntN(len(from))] }

// gate is a call that waits for the simulation, which runs its effect.
type gate struct {
	pacer  *simulatedPacer
	epoch  int
	name   string
	effect func()
	open   chan struct{}
}

// await reports whether the effect was run, which it is not if the pacer is killed first.
func (p *simulatedPacer) await(queue *[]*gate, name string, effect func()) bool {
	g := &gate{pacer: p, name: name, effect: effect, open: make(chan struct{})}
	p.sim.mu.Lock()
	g.epoch, *queue = p.sim.epoch, append(*queue, g)
	p.sim.mu.Unlock()
	select {
	case <-g.open:
		return true
	case <-p.ctx.Done():
		return false
	}
}

// rest returns once every goroutine waits for time or at a gate. Workers take their turns one by one.
func (s *simulation) rest() {
	for {
		synctest.Wait()
		s.mu.Lock()
		s.epoch++
		for _, queue := range []*[]*gate{&s.waiting, &s.turns} {
			*queue = slices.DeleteFunc(*queue, func(g *gate) bool { return g.pacer.ctx.Err() != nil })
			slices.SortFunc(*queue, func(a, b *gate) int {
				return cmp.Or(cmp.Compare(a.epoch, b.epoch), cmp.Compare(a.pacer.index, b.pacer.index), cmp.Compare(a.name, b.name))
			})
		}
		turns := len(s.turns)
		s.mu.Unlock()
		if turns == 0 {
			return
		}
		s.release(&s.turns, 0)
	}
}

func (s *simulation) release(queue *[]*gate, at int) {
	g := (*queue)[at]
	*queue = slices.Delete(*queue, at, at+1)
	g.effect()
	close(g.open)
}

// sleep passes through the locks first, which shows the race detector that what the simulation has
// read comes before what a timer sets off.
func (s *simulation) sleep(d time.Duration) {
	s.mu.Lock()
	s.mu.Unlock() //nolint:staticcheck // See above.
	for _, p := range s.pacers {
		p.reconciler.feed.Status()
	}
	time.Sleep(d)
}

// step lets one call through, changes one thing in the world, or lets time pass.
func (s *simulation) step() {
	switch roll := s.random.IntN(100); {
	case roll < 80 && len(s.waiting) > 0:
		s.release(&s.waiting, s.random.IntN(len(s.waiting)))
	case roll%2 == 0:
		s.act()
	case len(s.waiting) > 0:
		s.sleep(pick(s, time.Millisecond, 20*time.Millisecond, 100*time.Millisecond))
	default:
		s.sleep(pick(s, 10*time.Millisecond, 100*time.Millisecond, watchInterval, time.Second))
	}
	s.steps++
	s.rest()
	s.checkStep()
}

// favour makes some steps in which only the calls of one kind get through.
func (s *simulation) favour(isFavoured func(*gate) bool, steps int) {
	for range steps {
		if at := slices.IndexFunc(s.waiting, isFavoured); at >= 0 {
			s.release(&s.waiting, at)
		} else {
			s.sleep(watchInterval / 2)
		}
		s.rest()
	}
}

// pass lets time go by, in which every call is answered at once and every event is delivered.
func (s *simulation) pass(d time.Duration) {
	for end := time.Now().Add(d); ; s.sleep(watchInterval) {
		s.rest()
		for calls := 0; s.deliverAll() || len(s.waiting) > 0; calls++ {
			if calls > 5000 {
				s.failf("a pacer never comes to rest")
			}
			// So many calls take time, in which a list can fall due.
			if calls%1000 == 999 {
				s.sleep(feed.MinListGap)
			}
			if s.rest(); len(s.waiting) > 0 {
				s.release(&s.waiting, 0)
			}
			s.rest()
		}
		if !time.Now().Before(end) {
			s.checkStep()
			return
		}
	}
}

// simulatedPacer is one run of pacer. It is its reconciler's source and target.
type simulatedPacer struct {
	sim        *simulation
	index      int
	reconciler *Reconciler
	ctx        context.Context //nolint:containedctx // It is the life of the process.
	kill       func()
	watcher    app.Watcher
	mirror     *fakeMirror
	hasTypo    bool
	// isInternal is set if it serves another group than the apps have.
	isInternal bool
	// link is nil if there is no ZooKeeper.
	link *SimulatedLink

	// lastLie is the one that its last list told.
	lastLie     lie
	isStreaming bool
	events      []func(app.Watcher)
	// read and changed are the processes that it last did that to.
	read, changed *fakeProcess
	// knowsPromised says that it has read all that is promised.
	knowsPromised bool
}

func (s *simulation) startPacer(index int) *simulatedPacer {
	p := &simulatedPacer{sim: s, index: index, hasTypo: s.lie == mistypedGroup, isInternal: s.lie == otherGroup && index == 1}
	var liveness app.Liveness = noLiveness{}
	var err error
	if s.hasZooKeeper() {
		p.link = &SimulatedLink{pacer: p, isCutOff: s.lie == oneCutOff && index == 0}
		if liveness, err = newSimulatedMonitor(p.link, simulatedGrace, s.zk.patience); err != nil {
			s.t.Fatal(err)
		}
	}
	config := Config{Source: p, Liveness: simulatedLiveness{liveness, p}, Targets: []haproxy.Target{p}, Guard: s.guard, Groups: []string{app.DefaultGroup}}
	if p.isInternal {
		config.Groups = []string{"internal"}
	}
	p.mirror = &fakeMirror{write: p.save}
	config.Mirrors = map[haproxy.Target]haproxy.Mirror{p: p.mirror}
	if p.reconciler, err = New(config); err != nil {
		s.t.Fatal(err)
	}
	// With some seeds every app counts as large, so that its routes and ranges go through a backlog.
	if s.seed%3 == 0 {
		p.reconciler.workers[0].manyEntries = 1
	}
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	p.ctx, p.kill = ctx, func() {
		cancel()
		running.Wait()
	}
	running.Go(func() { p.reconciler.Run(ctx) })
	s.rest()
	return p
}

func (p *simulatedPacer) status() TargetStatus { return p.reconciler.workers[0].status() }

type simulatedLiveness struct {
	app.Liveness
	pacer *simulatedPacer
}

// Doubt is the first call of a worker's turn, which makes it the place to keep turns apart.
func (l simulatedLiveness) Doubt() (doubt string) {
	l.pacer.await(&l.pacer.sim.turns, "turn", func() { doubt = l.pacer.sim.doubt })
	return cmp.Or(doubt, l.Liveness.Doubt())
}

// save stands for the disk, which may be slow or full.
func (p *simulatedPacer) save(state *savedState) (isSaved bool) {
	s := p.sim
	p.await(&s.waiting, "save", func() {
		isSaved = !s.isDiskFull && !s.happens(s.faults.failedSaves, 4, "failed save")
		s.savedAt = time.Now()
		if isSaved {
			s.warm, s.savedBy = state, p
		}
		s.logf("pacer %d saves: %v", p.index, isSaved)
	})
	return isSaved
}

func (*simulatedPacer) SetLabels(map[string]app.Overrides) {}

func (p *simulatedPacer) Watch(_ context.Context, w app.Watcher) { p.watcher = w }

// ask makes Marathon's reply at one step, and delivers it at a later one.
func (p *simulatedPacer) ask(id string) (list app.List, err error) {
	s := p.sim
	var told lie
	deliver := func() {
		if s.logf("pacer %d gets %q", p.index, id); id == "" {
			p.lastLie = told
		}
	}
	answer := func() {
		told = s.lie
		list, err = s.reply(p, id)
		s.logf("pacer %d reads %q: %d apps, %v", p.index, id, len(list.Apps), err)
	}
	if !p.await(&s.waiting, "ask "+id, answer) || !p.await(&s.waiting, "reply "+id, deliver) {
		return app.List{}, p.ctx.Err()
	}
	return list, err
}

func (p *simulatedPacer) Apps(context.Context) (app.List, error) { return p.ask("") }

func (p *simulatedPacer) App(_ context.Context, id string) (app.App, error) {
	list, err := p.ask(id)
	if len(list.Apps) == 0 {
		return app.App{}, cmp.Or(err, list.PodsError, app.ErrNoApp)
	}
	return list.Apps[0], nil
}

func (p *simulatedPacer) String() string { return "simulated" }

type simulatedSession struct {
	*simulatedPacer
	session   fakeSession
	isDropped bool
}

var errDropped = errors.New("the connection was dropped")

func (p *simulatedPacer) Connect(ctx context.Context) (haproxy.Session, error) {
	session := &simulatedSession{simulatedPacer: p}
	p.await(&p.sim.waiting, "connect", func() { session.session = fakeSession{p.sim.haproxy, p.sim.haproxy.fakeProcess} })
	return session, ctx.Err()
}

// follow moves a session with no affinity to the process that serves, which the worker must then
// notice by itself.
func (c *simulatedSession) follow() {
	if !c.sim.hasAffinity {
		c.session.process = c.sim.haproxy.fakeProcess
	}
}

func (c *simulatedSession) Close() error { return nil }

func (c *simulatedSession) Read(ctx context.Context, query haproxy.Query) (state haproxy.State, err error) {
	s := c.sim
	err = errDropped
	c.await(&s.waiting, "read", func() {
		if c.isDropped = c.isDropped || s.drops(); c.isDropped {
			return
		}
		c.follow()
		if state, err = c.session.Read(ctx, query); err == nil {
			s.noteRead(c.simulatedPacer, query)
		}
	})
	return state, err
}

func (c *simulatedSession) Send(ctx context.Context, commands []haproxy.Command) []error {
	s, results := c.sim, slices.Repeat([]error{errDropped}, len(commands))
	for i, command := range commands {
		c.await(&s.waiting, "send", func() {
			switch c.isDropped = c.isDropped || s.haproxy.down || s.drops(); {
			case c.isDropped:
				s.failures++
			case s.refuses():
				results[i] = errors.New("refused")
				s.failures++
			default:
				c.changed = c.session.process
				err := s.run(c.simulatedPacer, command, func() error { return c.session.Send(ctx, commands[i:i+1])[0] })
				// The reply may be lost after the command has taken effect.
				if c.isDropped = s.drops(); !c.isDropped {
					results[i] = err
				}
				s.failures += int(bit(results[i] != nil))
			}
		})
	}
	return results
}
