package reconcile

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/lazy"
)

// With every other seed, each pacer runs the real ZooKeeper monitor. Only the ensemble and the link to it
// are simulated. The apps with even numbers then have registries, and operators drain tasks.

const (
	simulatedGrace = 3 * time.Minute
	drainsPath     = "/pacer/drains"
)

// The states of the ensemble, as a probe names them.
const (
	zkServing  = "standalone"
	zkNoQuorum = "not-serving"
	zkDown     = "refused"
)

type zooKeeper struct {
	// state is empty if there is no ZooKeeper.
	state    string
	patience time.Duration
	// starts counts the outages, each of which ends every session.
	starts int
	// hasExpired is set while only the first survivors of each app's tasks are registered.
	hasExpired bool
	survivors  int
	// drains has the targets, all of which are forced.
	drains map[string]bool
}

func (s *simulation) hasZooKeeper() bool { return s.zk.state != "" }

func (s *simulation) hasRegistry(a *simulatedApp) bool { return s.hasZooKeeper() && a.number%2 == 0 }

func (s *simulation) isDrained(task app.Task) bool {
	return s.zk.drains[task.ID] || s.zk.drains[task.Host]
}

// children returns the data of a path's children, by name.
func (s *simulation) children(path string) map[string]string {
	nodes := map[string]string{}
	for target := range s.zk.drains {
		if path == drainsPath {
			nodes[target] = fmt.Sprintf(`{"format":1,"target":%q,"since":"2000-01-01T00:00:00Z","force":true}`, target)
		}
	}
	for _, a := range s.apps {
		for i := 0; a.id() == path && (!s.zk.hasExpired || i < s.zk.survivors) && i < len(a.tasks); i++ {
			task := a.tasks[i]
			nodes[task.ID] = fmt.Sprintf(`{"host":%q,"port":%d,"weight":%d}`, task.Addr.Addr(), task.Addr.Port(), task.Weight)
		}
	}
	return nodes
}

// stopZooKeeper begins an outage in which all or most registrations expire.
func (s *simulation) stopZooKeeper() {
	s.zk.state, s.zk.hasExpired = pick(s, zkDown, zkDown, zkNoQuorum), true
	s.zk.starts, s.zk.survivors = s.zk.starts+1, s.random.IntN(2)
}

// SimulatedLink is one pacer's way to the ensemble. The simulation decides when it tells what.
type SimulatedLink struct {
	pacer   *simulatedPacer
	observe func(error)
	watches map[string]*simulatedWatch
	// session is the start of the ensemble in which pacer has one, or zero.
	session int
	// isCutOff is set if this pacer alone cannot reach the ensemble.
	isCutOff bool
}

type simulatedWatch struct {
	update func(map[string]string, error)
	// told describes its last update.
	told string
}

func (l *SimulatedLink) state() string {
	if l.isCutOff {
		return zkDown
	}
	return l.pacer.sim.zk.state
}

func (l *SimulatedLink) Probe() (state string) {
	l.pacer.await(&l.pacer.sim.turns, "probe", func() { state = l.state() })
	return state
}

func (l *SimulatedLink) Connect(observe func(error)) { l.observe = observe }

func (l *SimulatedLink) Watch(ctx context.Context, path string, update func(map[string]string, error)) {
	mu, watch := &l.pacer.sim.mu, &simulatedWatch{update: update}
	mu.Lock()
	lazy.Set(&l.watches, path, watch)
	mu.Unlock()
	<-ctx.Done()
	mu.Lock()
	defer mu.Unlock()
	if l.watches[path] == watch {
		delete(l.watches, path)
	}
}

// deliver tells the monitor of one change to its session or to a watch, if there is any. The link may be nil.
func (l *SimulatedLink) deliver() bool {
	if l == nil {
		return false
	}
	s, isServing := l.pacer.sim, l.state() == zkServing
	switch {
	case l.session != 0 && (!isServing || l.session != s.zk.starts):
		s.logf("pacer %d loses its session", l.pacer.index)
		l.session = 0
		l.observe(io.EOF)
		return true
	case l.session == 0 && isServing:
		s.logf("pacer %d gets a session", l.pacer.index)
		l.session = s.zk.starts
		for _, watch := range l.watches {
			watch.told = ""
		}
		l.observe(nil)
		return true
	}
	for _, path := range slices.Sorted(maps.Keys(l.watches)) {
		children, err := s.children(path), error(nil)
		if !isServing {
			children, err = nil, errors.New("no session")
		}
		if watch, news := l.watches[path], fmt.Sprint(children, err); watch.told != news {
			s.logf("pacer %d lists %s: %d nodes, %v", l.pacer.index, path, len(children), err)
			watch.told = news
			watch.update(children, err)
			return true
		}
	}
	return false
}

// changeDrains ends the drains, and drains some tasks or their agents.
func (s *simulation) changeDrains() {
	clear(s.zk.drains)
	for _, a := range s.sortedApps() {
		if s.hasZooKeeper() && len(a.tasks) > 1 && s.oneIn(3) {
			task := pick(s, a.tasks...)
			lazy.Set(&s.zk.drains, pick(s, task.ID, task.Host), true)
			s.note("task drained", task.ID)
		}
	}
}

// disablesDrainedTask reports whether a command carries out a drain. Being forced, that may take a last server.
func (s *simulation) disablesDrainedTask(c haproxy.Command) bool {
	for _, a := range s.apps {
		isItsTask := func(task app.Task) bool { return task.Addr == c.Server.Addr && s.isDrained(task) }
		if a != nil && c.Verb == haproxy.DisableServer && slices.ContainsFunc(a.tasks, isItsTask) {
			return true
		}
	}
	return false
}
