package reconcile

import (
	"fmt"
	"maps"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/feed"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// promises is the simulation's oracle. It follows requests through the fake's maps, as HAProxy
// would, and uses none of the planner's code.
type promises struct {
	// promised holds, by host, the tasks that were served when the episode began and have not changed
	// since. Nothing but force may take those away: no lie, no fault and no restart.
	promised map[haproxy.Key]map[netip.AddrPort]bool
	// neverEmpty holds the hosts whose apps have had a good task throughout. If its value is set, a task
	// was replaced then, and a reply that comes too late after that may leave the host with none.
	neverEmpty map[haproxy.Key]time.Time
	// drained holds, by host, the tasks that were drained when the episode began, and weights those of the promised ones.
	drained map[haproxy.Key]map[netip.AddrPort]bool
	weights map[netip.AddrPort]int
	// mustRest is set while the first pacer knows nothing that the second does not.
	mustRest bool
	// owners lists the apps that have had each address, and wasOpen those that have ever had no allow list.
	owners  map[netip.AddrPort][]int
	wasOpen map[int]bool

	// failures counts the commands that have failed in this HAProxy process.
	failures int
	isWarm   bool
	// hasUnseenChange is set from a hand edit until the end of the episode.
	hasUnseenChange bool
	counts
	endings []time.Time
}

// counts are those of one episode.
type counts struct{ lists, fetches, events, reasonsToList, reads, commands int }

func (s *simulation) forgetPromises() { s.promised, s.neverEmpty = nil, nil }

func (s *simulation) forgetApp(a *simulatedApp) {
	delete(s.promised, a.host())
	delete(s.neverEmpty, a.host())
}

// noteChurn takes back the routes of an app that has no task to keep them: an event, and then a reply
// that the app does not exist, is how Marathon reports an app's end.
func (s *simulation) noteChurn(a *simulatedApp) {
	if a != nil && s.lie != honest && len(s.promised[a.host()]) == 0 {
		s.forgetApp(a)
	}
}

func (s *simulation) forgetLastTask(a *simulatedApp) { delete(s.neverEmpty, a.host()) }

func (s *simulation) forgetTask(addr netip.AddrPort) {
	for _, addrs := range s.drained {
		delete(addrs, addr)
	}
	for host, addrs := range s.promised {
		if addrs[addr] && len(addrs) == 1 {
			delete(s.promised, host)
		}
		delete(addrs, addr)
	}
}

func (s *simulation) forgetAddress(addr netip.AddrPort) {
	s.forgetTask(addr)
	s.neverEmpty = nil
}

// noteHandEdit takes back the promise for a server. If the servers of the missing apps are now too few
// for a mass removal, only a pacer that already holds them must keep them.
func (s *simulation) noteHandEdit(addr netip.AddrPort) {
	s.hasUnseenChange = true
	s.forgetAddress(addr)
	if s.lie != mostMissing || s.isMassMissing() {
		return
	}
	if slices.ContainsFunc(s.pacers, func(p *simulatedPacer) bool { return len(p.status().Held) == 0 }) {
		s.forgetPromises()
	}
}

func (s *simulation) noteReplacement(a *simulatedApp) {
	if at, isPromised := s.neverEmpty[a.host()]; isPromised && at.IsZero() && !s.hasRegistry(a) {
		s.neverEmpty[a.host()] = time.Now()
	} else {
		delete(s.neverEmpty, a.host())
	}
}

func (s *simulation) noteRedefined(a *simulatedApp) {
	// Two pacers that have read different definitions undo each other's work until both have read the last.
	if a.isBad || len(s.pacers) > 1 || s.lie == noVerdicts || s.lie == unreadable || s.lie == noTasks || s.hasRegistry(a) && s.zk.hasExpired {
		s.forgetApp(a)
	}
}

// noteForce takes back the promises for what is released, and no others.
func (s *simulation) noteForce(held []haproxy.Operation) {
	s.noteReasonToList()
	if len(held) > 0 && s.lie == mostMissing {
		s.forgetPromises() // The rest may be too few for a mass removal.
	}
	for _, op := range held {
		if addr, err := netip.ParseAddrPort(op.Address); err == nil {
			s.forgetAddress(addr)
		} else if a := s.apps[appNumber(op.Service)]; a != nil && len(s.promised[a.host()]) == 0 {
			s.forgetApp(a)
		}
	}
}

// limitPromises takes back those that a lie rightly breaks.
func (s *simulation) limitPromises() {
	s.counts = counts{}
	if s.lie != honest || len(s.pacers) > 1 {
		s.neverEmpty = nil
	}
	victim := (&simulatedApp{number: s.victim}).host()
	missing, spared := s.promisedTasks()-len(s.promised[victim]), len(s.promised[victim])
	switch {
	case s.lie == oneMissing:
		delete(s.promised, victim)
	case s.lie == mostMissing && (missing < s.guard.MinServers+2 || missing <= spared+6):
		s.forgetPromises()
	case s.lie == mostMissing:
		maps.DeleteFunc(s.promised, func(_ haproxy.Key, addrs map[netip.AddrPort]bool) bool { return len(addrs) == 0 })
	}
}

func (s *simulation) promisedTasks() (count int) {
	for _, addrs := range s.promised {
		count += len(addrs)
	}
	return count
}

// orphans names the backends that a pacer made, and that pass for an operator's. Two pacers that race
// for one can leave it so, but only if one of them also meets a fault or is filling HAProxy.
func (s *simulation) orphans() (names []string) {
	for name := range s.haproxy.backends {
		if _, isDeclared := s.haproxy.declared[name]; strings.HasPrefix(name, "app") && !isDeclared && s.haproxy.entries[haproxy.Owners.Key(name)] == "" {
			names = append(names, name)
		}
	}
	return names
}

func (s *simulation) noteNewProcess(isWarm bool) {
	// A pacer that has seen only a warm process, and no list, gives the next one no more than that had.
	copiesWarm := s.isWarm && s.hasIgnorantPacer()
	s.failures, s.isWarm = 0, isWarm || copiesWarm
	s.noteRestart()
}

func (s *simulation) hasIgnorantPacer() bool {
	return slices.ContainsFunc(s.pacers, func(p *simulatedPacer) bool { return !p.knowsPromised })
}

// noteRestart takes back the promises if a pacer can learn them neither from Marathon nor from HAProxy.
func (s *simulation) noteRestart() {
	isIgnorant := s.hasIgnorantPacer()
	if isIgnorant && (s.haproxy.entries[entry.FilledKey] == "" || s.isWarm) {
		s.drained = nil
	}
	if isIgnorant && s.lie == zkWiped && s.failures > 0 && s.faults.pacerRestarts {
		s.forgetPromises() // The record of the grace period may be what has failed.
	}
	if isIgnorant && s.lie != honest && (s.broken(s.haproxy.routes()) != "" || s.lie == mostMissing && !s.isMassMissing()) {
		s.forgetPromises()
	}
}

// isMassMissing reports whether the missing apps still have so many servers that a new pacer must hold
// them. An operator may have taken some out by hand.
func (s *simulation) isMassMissing() bool {
	missing, listed := s.promisedTasks(), 0
	for _, n := range []int{s.victim, usurper} {
		if a := s.apps[n]; a != nil {
			missing, listed = missing-len(s.promised[a.host()]), listed+len(a.tasks)
		}
	}
	return missing >= s.guard.MinServers && missing > listed
}

func (s *simulation) noteAsked(id string) {
	if id == "" {
		s.lists++
	} else {
		s.fetches++
	}
}

func (s *simulation) noteEvent()        { s.events++ }
func (s *simulation) noteReasonToList() { s.reasonsToList++ }
func (s *simulation) noteEnding()       { s.endings = append(s.endings, time.Now()) }

func (s *simulation) noteRead(p *simulatedPacer, query haproxy.Query) {
	p.read, s.haproxy.queries = s.haproxy.fakeProcess, nil
	if !reflect.DeepEqual(query, haproxy.Query{}) {
		s.reads++
		s.logf("pacer %d reads process %s: all %v, %v %v", p.index, p.read.id, query.All, query.Servers, query.Backends)
	}
	p.knowsPromised = p.knowsPromised || query.All && s.broken(s.haproxy.routes()) == ""
}

// broken describes a promised route or task that is not served, or is empty if there is none.
func (s *simulation) broken(routes map[haproxy.Key]destination) string {
	for _, host := range slices.SortedFunc(maps.Keys(s.promised), haproxy.CompareKeys) {
		d, exists := routes[host]
		if !exists {
			return host.Name + " has no route"
		}
		for _, addr := range slices.SortedFunc(maps.Keys(s.promised[host]), netip.AddrPort.Compare) {
			if _, isServed := d.Weights[addr]; !isServed {
				return fmt.Sprint(host.Name, " does not lead to ", addr)
			}
		}
	}
	return ""
}

// isLieBelieved reports whether the guard has had the time to believe the lie.
func (s *simulation) isLieBelieved() bool {
	return s.lie == otherCluster || (s.lie == mostMissing || s.lie == noTasks) && time.Since(s.lieAt) >= simulatedConfirm
}

func appNumber(service string) (n int) {
	_, _ = fmt.Sscanf(service, "app%d_", &n)
	return n
}

func (s *simulation) enabledAddresses() map[netip.AddrPort]bool {
	enabled := map[netip.AddrPort]bool{}
	for _, backend := range s.haproxy.backends {
		for _, server := range backend.Servers {
			enabled[server.Addr] = enabled[server.Addr] || !server.Maint
		}
	}
	return enabled
}

// run runs a command, and checks the promises that hold between any two.
func (s *simulation) run(p *simulatedPacer, c haproxy.Command, send func() error) error {
	before, enabled := s.haproxy.routes(), s.enabledAddresses()
	err := send()
	s.commands, s.haproxy.sent = s.commands+1, nil
	subject := fmt.Sprint(c.Key.Table, " ", c.Key.Name, " ", c.Value)
	if c.Server != nil {
		subject = c.Server.Name
	}
	s.logf("pacer %d: %s %s %s: %v", p.index, c.Verb, c.Backend, subject, err)

	after, stillEnabled := s.haproxy.routes(), s.enabledAddresses()
	for host, addrs := range s.promised {
		_, hadRoute := before[host]
		if _, hasRoute := after[host]; hadRoute && !hasRoute && !s.isLieBelieved() {
			s.failf("%s has lost its route", host.Name)
		}
		for addr := range addrs {
			lastWeight, was := before[host].Weights[addr]
			weight, is := after[host].Weights[addr]
			if was && !is && !s.isLieBelieved() {
				s.failf("%s no longer leads to %s", host.Name, addr)
			}
			// That holds before the backend is bound too, as another pacer that fills it counts on its servers.
			mayBeAnothers := len(s.pacers) > 1 && !haproxy.IsSpare(c.Backend)
			if c.Verb == haproxy.DisableServer && mayBeAnothers && enabled[addr] && !stillEnabled[addr] && !s.isLieBelieved() {
				s.failf("%s has lost its only server", addr)
			}
			if is && lastWeight == s.weights[addr] && weight != lastWeight {
				s.failf("%s has gone from its weight of %d to %d", addr, lastWeight, weight)
			}
		}
	}
	for host, addrs := range s.drained {
		for addr := range addrs {
			if _, isServed := after[host].Weights[addr]; isServed {
				s.failf("%s leads to %s, which is drained", host.Name, addr)
			}
		}
	}
	isFreed := c.Verb == haproxy.DeleteEntry && c.Key.Table == haproxy.Owners && err == nil && p.changed == s.haproxy.fakeProcess
	if isFreed && len(s.pacers) == 1 && len(s.haproxy.backends[c.Key.Name].Servers) > 0 {
		s.failf("%s is given up while it has servers", c.Key.Name)
	}
	if s.mustRest && p.index == 0 && !reflect.DeepEqual(before, after) {
		s.failf("a pacer with an old view has changed where requests go")
	}
	for host, replaced := range s.neverEmpty {
		isEmptied := len(before[host].Weights) > 0 && len(after[host].Weights) == 0 && !s.disablesDrainedTask(c)
		if isEmptied && s.failures == 0 && (replaced.IsZero() || time.Since(replaced) < lastTaskWait) {
			s.failf("%s has no server, though its app has had a good task throughout", host.Name)
		}
	}
	for host, d := range after {
		n := appNumber(d.Service)
		for addr := range d.Weights {
			if addr != strangersAddr && n < 100 && !slices.Contains(s.owners[addr], n) {
				s.failf("%s leads through %s to %s, which that app never had", host.Name, d.Service, addr)
			}
			if !d.Restricted && n < 100 && !s.wasOpen[n] {
				s.failf("%s is open to all, which %s never was", host.Name, d.Service)
			}
		}
	}
	if len(s.pacers) == 1 && s.lie == honest {
		s.checkChecks(false)
	}
	return err
}

// checkChecks fails if HAProxy checks a task by a path that the task does not know. Once pacer has
// converged, each server must also have all its task's options, and be checked if it can be.
func (s *simulation) checkChecks(isConverged bool) {
	h := s.haproxy
	for _, a := range s.apps {
		backend := firstField(h.entries[haproxy.Bindings.Key(app.ServiceName(a.id(), uint16(a.port)))])
		path := h.entries[haproxy.Checks.Key(backend)]
		// A backend whose checks only connect does not read an entry that an earlier one of its name has left.
		owner := h.entries[haproxy.Owners.Key(backend)]
		if !a.profile.HTTPCheck && isConverged || owner != "" && !strings.Contains(owner, "httpchk") {
			path = ""
		}
		for _, task := range a.tasks {
			for _, server := range h.backends[backend].Servers {
				if server.Addr != task.Addr || server.Maint || task.State != app.Serving || !isConverged && (len(s.owners[task.Addr]) > 1 || h.declared[backend].Mode != "") {
					continue
				}
				path := path
				if own := h.entries[entry.ServerCheckKey(backend, server.Name)]; own != "" && path != "" {
					path = firstField(own)
				}
				suits, spec := path == "" || path == task.Settings.CheckPath, h.specs[plan.ServerKey{Backend: backend, Server: server.Name}]
				if server.CheckRunning && !suits {
					s.failf("%s/%s is checked at %s, and its task knows only %q", backend, server.Name, path, task.Settings.CheckPath)
				}
				if isConverged && (spec.TLS != task.Settings.TLSToTasks || suits && (!server.CheckRunning || *spec.Check != *task.Check)) {
					s.failf("%s/%s is %+v with %+v, and its task needs %+v and %+v", backend, server.Name, server, spec, task.Check, task.Settings)
				}
			}
		}
	}
}

// checkStep checks the promises that hold whenever every goroutine rests.
func (s *simulation) checkStep() {
	h := s.haproxy
	if !reflect.DeepEqual(h.backends["legacy"], operatorsOwn) || h.entries[operatorsKey] != "legacy" {
		s.failf("the operator's backend or entry has changed")
	}
	isMarked := h.entries[entry.FilledKey] != ""
	if isMarked && !s.isWarm && s.failures < maxTries && !s.isLieBelieved() {
		if broken := s.broken(h.routes()); broken != "" {
			s.failf("HAProxy says that it is filled, but %s", broken)
		}
	}
	s.endings = slices.DeleteFunc(s.endings, func(at time.Time) bool { return time.Since(at) > feed.EndingMemory+2*feed.RecheckInterval })
	for _, p := range s.pacers {
		// A busy pacer may not have looked yet at what its audit has read.
		isBusy := slices.ContainsFunc(s.waiting, func(g *gate) bool { return g.pacer == p })
		if !isMarked && (p.read == h.fakeProcess && !isBusy || p.changed == h.fakeProcess) {
			if status := p.status(); status.Ready || status.Converged {
				s.failf("pacer %d calls an HAProxy ready that it has seen is not filled", p.index)
			}
		}
		if kept := countEndings(p.reconciler); kept > len(s.endings) {
			s.failf("pacer %d remembers %d endings, of which %d are recent", p.index, kept, len(s.endings))
		}
	}
	s.checkReads()
	s.checkWarmFolder()
	if s.lie == otherCluster && time.Since(s.lieAt) < s.guard.Window && len(s.pacers) == 1 {
		left, all := 0, s.promisedTasks()
		for host, d := range h.routes() {
			left += len(d.Weights) * int(bit(s.promised[host] != nil))
		}
		if lost := all - left; lost >= s.guard.MinServers && 2*lost > all {
			s.failf("another cluster's apps have replaced %d of %d servers, unasked", lost, all)
		}
	}
}

// checkReads bounds what the pacers ask of Marathon.
func (s *simulation) checkReads() {
	seconds, pacers := int(time.Since(s.lieAt).Seconds())+1, len(s.pacers)
	if limit := pacers*(7+seconds/5) + 7*s.reasonsToList; s.lie == failing && s.lists > limit {
		s.failf("a failing Marathon was asked for %d lists in %d s", s.lists, seconds)
	}
	if limit := s.events + pacers*feed.MaxRechecks*seconds; s.fetches > limit {
		s.failf("%d apps were read in %d s, on %d events", s.fetches, seconds, s.events)
	}
}

// checkWarmFolder fails if a reload would send a request elsewhere, though pacer is idle and says that all is saved.
func (s *simulation) checkWarmFolder() {
	h, p := s.haproxy, s.pacers[0]
	// Another pacer or an operator may have changed HAProxy unseen.
	knowsAll := len(s.pacers) == 1 && !s.hasUnseenChange && p.read == h.fakeProcess && s.savedBy == p
	if !knowsAll || len(s.waiting) > 0 || time.Since(s.savedAt) <= saveRest {
		return
	}
	if status := p.status(); !status.Converged || status.Folder.Error != "" {
		return
	}
	next := &fakeHAProxy{dynamic: h.dynamic, spares: h.spares, declared: h.declared}
	next.restart()
	next.load(s.warm)
	if now, then := h.routes(), next.routes(); !reflect.DeepEqual(now, then) {
		s.failf("requests go to\n%v, and after a reload would go to\n%v", now, then)
	}
	s.seen["save compared"]++
}
