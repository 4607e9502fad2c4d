package reconcile

import (
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/feed"
	"github.com/pacer/pacer/reconcile/internal/lazy"
)

// This file checks the promises that hold once the faults have stopped.

// checkUnderLie is for a time in which Marathon goes on lying, and nothing else goes wrong.
func (s *simulation) checkUnderLie() {
	s.pass(maxRetry + 5*time.Second)
	routes := s.haproxy.routes()
	if broken := s.broken(routes); broken != "" && !s.isLieBelieved() {
		s.failf("once HAProxy's faults have stopped, %s", broken)
	}
	if a := s.apps[usurper]; a != nil && appNumber(routes[a.host()].Service) != usurper && len(s.pacers) == 1 {
		s.failf("%s is kept from a live app by %q", a.host().Name, routes[a.host()].Service)
	}
	if s.lie == failing && s.oneIn(4) {
		s.pass(feed.EndingMemory)
	}
	if s.lie == oneBlind || s.lie == oneCutOff && len(s.pacers) > 1 {
		s.mustRest = true
		s.pass(2 * DefaultResync)
		s.mustRest = false
	}
	if s.hasZooKeeper() && (s.lie == zkWiped || s.lie == emptyList) {
		s.checkDrainOfAHeldTask()
	}
	if s.lie != emptyList && s.lie != mistypedGroup {
		return
	}
	// What is held costs no more than the audits.
	s.reads = 0
	if s.pass(20 * time.Second); s.reads > 2*len(s.pacers)+2 {
		s.failf("HAProxy was read %d times in 20 s in which nothing happened", s.reads)
	}
	if s.oneIn(2) && len(s.pacers) == 1 {
		s.note("force during an outage")
		s.haproxy.down = true
		s.force(s.pacers[0])
		s.pass(time.Second)
		s.haproxy.down = false
		if s.pass(3 * time.Second); s.haproxy.serving() > len(operatorsOwn.Servers) {
			s.failf("force has left %d servers", s.haproxy.serving()-len(operatorsOwn.Servers))
		}
	}
}

// checkDrainOfAHeldTask drains the agent of a task that only the guard keeps.
func (s *simulation) checkDrainOfAHeldTask() {
	for _, a := range s.sortedApps() {
		at := slices.IndexFunc(a.tasks, func(task app.Task) bool { return s.promised[a.host()][task.Addr] })
		if at < 0 || !s.hasRegistry(a) {
			continue
		}
		task := a.tasks[at]
		s.note("held task drained", task.ID)
		s.forgetTask(task.Addr)
		lazy.Set(&s.zk.drains, task.Host, true)
		s.pass(2 * time.Second)
		if _, isServed := s.haproxy.routes()[a.host()].Weights[task.Addr]; isServed {
			s.failf("%s leads to %s, which is held and drained", a.host().Name, task.Addr)
		}
		return
	}
}

// converge lets the pacers settle, checks the result, and makes it the next episode's promise.
func (s *simulation) converge() {
	// Removals of failing tasks may have to be confirmed.
	want := map[haproxy.Key]destination{}
	var apps []app.App
	for _, a := range s.sortedApps() {
		if apps = append(apps, a.describe()); a.isBad {
			apps[len(apps)-1].Services[0].Exposure = app.Closed
		}
	}
	maps.Copy(want, expectedRoutes(s.haproxy, apps))
	drained := map[haproxy.Key]map[netip.AddrPort]bool{}
	for _, a := range s.apps {
		drained[a.host()] = map[netip.AddrPort]bool{}
		for _, task := range a.tasks {
			if s.isDrained(task) {
				drained[a.host()][task.Addr] = true
				delete(want[a.host()].Weights, task.Addr)
			}
		}
	}
	want[operatorsKey] = destination{Service: "legacy", Weights: map[netip.AddrPort]int{}}
	isConverged := func() bool {
		return reflect.DeepEqual(s.haproxy.routes(), want) && !slices.ContainsFunc(s.pacers, func(p *simulatedPacer) bool {
			status := p.status()
			return p.reconciler.workers[0].inheritedDoubt() != "" || time.Now().Before(p.reconciler.config.Liveness.GraceEnd()) || !status.Converged || !status.Ready || len(status.Unfinished) > 0
		})
	}
	s.pass(maxRetry + 2*time.Second)
	for deadline := time.Now().Add(simulatedGrace + simulatedConfirm + time.Minute); !isConverged(); s.pass(5 * time.Second) {
		if time.Now().After(deadline) {
			s.failf("no convergence: routes lead to\n%v, want\n%v\nstatus: %+v", s.haproxy.routes(), want, s.pacers[0].status())
		}
	}
	s.pass(maxRetry + 2*time.Second)
	s.commands = 0
	if s.pass(maxRetry + 2*time.Second); s.commands > 0 || !isConverged() {
		s.failf("a converged HAProxy got %d commands", s.commands)
	}
	s.checkChecks(true)
	s.hasUnseenChange = false
	s.checkWarmFolder()
	for _, p := range s.pacers {
		if w := p.reconciler.workers[0]; len(w.memory)+len(w.dirty)+len(w.backlogs) > 0 || w.release != nil {
			s.failf("pacer %d has converged, and still keeps %v and %v", p.index, w.memory, w.dirty)
		}
		p.knowsPromised = true
	}

	s.drained, s.weights = drained, map[netip.AddrPort]int{}
	s.promised, s.neverEmpty = map[haproxy.Key]map[netip.AddrPort]bool{}, map[haproxy.Key]time.Time{}
	for _, a := range s.apps {
		if d, isRouted := want[a.host()]; isRouted {
			s.promised[a.host()] = map[netip.AddrPort]bool{}
			for addr, weight := range d.Weights {
				s.weights[addr] = weight
				s.promised[a.host()][addr], s.neverEmpty[a.host()] = true, time.Time{}
			}
		}
	}
}
