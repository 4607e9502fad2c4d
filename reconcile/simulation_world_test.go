package reconcile

import (
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/route"
)

// The guard confirms slowly, so that there is time to test a hold.
const simulatedConfirm = 3 * time.Minute

// faults are those that may happen in one episode.
type faults struct {
	churn, badEvents, refusals, drops, haproxyRestarts, pacerRestarts, force, meddling, failedSaves bool
}

// simulatedApp is the truth about an app.
type simulatedApp struct {
	number, port, priority int
	profile                app.Profile
	path                   string
	isRestricted, isBad    bool
	// isShared makes it claim a host that other apps claim too.
	isShared bool
	tasks    []app.Task
}

type world struct {
	apps  map[int]*simulatedApp
	lie   lie
	lieAt time.Time
	// victim is the one app that the lie is about, or that it spares.
	victim int
	faults faults
	guard  Guard
	zk     zooKeeper
	doubt  string
	// warm is the last save.
	warm       *savedState
	savedAt    time.Time
	savedBy    *simulatedPacer
	isDiskFull bool
	tasks      int
	// hasAffinity keeps a session with its process. Without it, each read reaches the one that serves.
	hasAffinity bool
	// freed holds the addresses of dead tasks, which new ones may take.
	freed []netip.AddrPort
}

const (
	simulatedApps = 6
	// usurper is the number of an app that claims the host of app 0 while that is missing.
	usurper = 50
)

var (
	sharedHost    = hostRoute("shared.test")
	operatorsKey  = entry.RouteKey(hostRoute("legacy.test").Match)
	strangersAddr = netip.MustParseAddrPort("127.9.9.9:9")
	operatorsOwn  = haproxy.Backend{Mode: app.HTTP, Servers: []haproxy.Server{{Name: "legacy", Addr: strangersAddr, Weight: 1}}}
)

func (a *simulatedApp) id() string { return fmt.Sprintf("/app%d", a.number) }

func (a *simulatedApp) host() haproxy.Key {
	return entry.RouteKey(hostRoute(fmt.Sprintf("app%d.test", a.number%usurper)).Match)
}

func (a *simulatedApp) describe() app.App {
	s := app.Service{
		Name: app.ServiceName(a.id(), uint16(a.port)), Profile: a.profile, CheckPath: a.path, Priority: a.priority,
		Routes: []route.Route{{Match: entry.MatchOf(a.host())}}, Tasks: slices.Clone(a.tasks),
	}
	if a.isShared {
		s.Routes = append(s.Routes, sharedHost)
	}
	if a.isRestricted {
		s.Policies = allowing("127.0.0.0/8")
	}
	if a.isRestricted && a.number == 2 { // Its list goes through a backlog, and is another for each path.
		s.Policies = largeApp(10*len(a.path), 9, 0).Services[0].Policies
	}
	if a.isBad {
		s.CheckPath = "/;shutdown"
	}
	s.Origin.IsPod = a.isPod()
	return app.App{ID: a.id(), Services: []app.Service{s}, IsPod: a.isPod(), Membership: app.InOwnGroup}
}

func (a *simulatedApp) isPod() bool { return a.number == simulatedApps-1 }

// listed is the app as Marathon has it, which knows nothing of a registry's weights.
func (s *simulation) listed(a *simulatedApp) app.App {
	own := a.describe()
	if service := &own.Services[0]; s.hasRegistry(a) {
		service.Registry = a.id()
		for i := range service.Tasks {
			service.Tasks[i].Weight = app.DefaultWeight
		}
	}
	return own
}

func (s *simulation) sortedApps() (apps []*simulatedApp) {
	for _, n := range slices.Sorted(maps.Keys(s.apps)) {
		apps = append(apps, s.apps[n])
	}
	return apps
}

func (s *simulation) begin() {
	s.haproxy, s.apps, s.lie = newFake(s.oneIn(2), 4*simulatedApps, pick(s, []string{"app1_10000", "app1_10001"}, nil)...), map[int]*simulatedApp{}, honest
	s.haproxy.version = map[bool]string{false: "3.0.11", true: "3.4.7"}[s.haproxy.dynamic]
	s.hasAffinity = !s.oneIn(4)
	s.owners, s.wasOpen = map[netip.AddrPort][]int{}, map[int]bool{}
	// The threshold mostly suits the small cluster, but at times the cluster is too small for it.
	s.guard = Guard{MinServers: pick(s, 4, 4, 4, 100), Fraction: 0.5, Window: 30 * time.Second, Confirm: simulatedConfirm}
	if s.seed%2 == 0 {
		s.zk = zooKeeper{state: zkServing, starts: 1, patience: pick(s, 3*time.Second, time.Hour)}
	}
	s.startHAProxy(false)
	for n := range simulatedApps {
		s.create(n)
	}
	for i := range pick(s, 1, 1, 2) {
		s.pacers = append(s.pacers, s.startPacer(i))
	}
	s.converge()
}

// emit queues an event for each pacer whose stream is up. It may be lost, and is delivered late.
func (s *simulation) emit(event func(app.Watcher)) {
	for _, p := range s.pacers {
		if s.faults.badEvents && s.oneIn(5) {
			s.note("lost event")
		} else if p.isStreaming {
			p.events = append(p.events, event)
		}
	}
}

func (s *simulation) announce(id string) { s.emit(func(w app.Watcher) { w.Changed(id) }) }

func (s *simulation) deliver(p *simulatedPacer) bool {
	// Marathon's news may overtake ZooKeeper's, and the other way round.
	if (p.watcher == nil || len(p.events) == 0 || s.oneIn(2)) && p.link.deliver() {
		return true
	}
	switch {
	case p.watcher == nil:
		return false
	case !p.isStreaming:
		p.isStreaming = true
		s.noteReasonToList()
		p.watcher.Streaming(false, nil)
	case len(p.events) > 0:
		s.logf("pacer %d hears an event", p.index)
		s.noteEvent()
		p.events[0](p.watcher)
		p.events = p.events[1:]
	default:
		return false
	}
	return true
}

func (s *simulation) deliverAll() bool {
	return len(s.waiting) == 0 && slices.ContainsFunc(s.pacers, s.deliver)
}

func (s *simulation) drops() bool   { return s.happens(s.faults.drops, 40, "dropped connection") }
func (s *simulation) refuses() bool { return s.happens(s.faults.refusals, 12, "refused command") }

func (s *simulation) happens(isPossible bool, oneIn int, what string) bool {
	if isPossible = isPossible && s.oneIn(oneIn); isPossible {
		s.note(what)
	}
	return isPossible
}

// act changes one thing in the world.
func (s *simulation) act() {
	p := pick(s, s.pacers...)
	switch f := s.faults; {
	case !s.oneIn(3) && s.deliver(p):
	case s.haproxy.down:
		s.haproxy.down = s.oneIn(2)
	case s.happens(f.haproxyRestarts, 8, "HAProxy restart"):
		s.startHAProxy(s.oneIn(2))
	case s.happens(f.failedSaves && !s.isDiskFull, 10, "full disk"):
		s.isDiskFull = true
	case s.happens(f.drops, 20, "HAProxy outage"):
		s.haproxy.down = true
	case s.happens(f.pacerRestarts, 12, "pacer restart"):
		s.restartPacer(p.index)
	case s.happens(f.force, 10, "forced resync"):
		s.force(p)
	case p.isStreaming && s.happens(f.badEvents, 15, "lost stream"):
		p.isStreaming, p.events = false, nil
		s.noteReasonToList()
		p.watcher.Streaming(false, errors.New("closed"))
	case f.meddling && s.oneIn(5):
		s.meddle()
	case f.churn:
		s.churn(s.random.IntN(simulatedApps))
	case s.lie == failing:
		s.announce("/app0")
	}
}

// restartTogether restarts the last pacer and HAProxy. That pacer may read the old process and begin to
// fill the new one with no list yet, and the first pacer may then find it half done.
func (s *simulation) restartTogether() {
	s.note("restart of pacer and HAProxy")
	last := len(s.pacers) - 1
	withNoList := func(g *gate) bool { return g.pacer.index == last && !strings.HasPrefix(g.name, "ask") }
	s.restartPacer(last)
	s.favour(withNoList, pick(s, 0, 8))
	s.startHAProxy(false)
	s.favour(withNoList, s.random.IntN(60))
	s.favour(func(g *gate) bool { return g.pacer.index == 0 }, s.random.IntN(20))
}

// force releases what a pacer shows as held.
func (s *simulation) force(p *simulatedPacer) {
	s.noteForce(p.status().Held)
	if err := p.reconciler.Release(""); err != nil {
		s.failf("%v", err)
	}
}

func (s *simulation) restartPacer(index int) {
	s.pacers[index].kill()
	s.pacers[index] = s.startPacer(index)
	s.noteReasonToList()
	s.noteRestart()
}

// startHAProxy restarts or reloads HAProxy, empty or from the warm folder.
func (s *simulation) startHAProxy(isWarm bool) {
	h := s.haproxy
	if len(s.pacers) > 1 && len(s.orphans()) > 0 {
		s.forgetPromises()
	}
	pick(s, h.restart, h.reload)()
	s.logf("HAProxy is now process %s; warm: %v", h.id, isWarm)
	if isWarm && s.warm != nil {
		h.load(s.warm)
	}
	h.backends["legacy"], h.entries[operatorsKey] = haproxy.Backend{Mode: app.HTTP, Servers: slices.Clone(operatorsOwn.Servers)}, "legacy"
	s.noteNewProcess(isWarm)
	// Only a pacer on Linux hears of the start.
	for _, p := range s.pacers {
		if isWarm && p.mirror.notify != nil && s.oneIn(4) {
			p.mirror.notify()
		}
	}
}

// reloadFromAnOldSave kills all tasks but one of each app while the disk is full, and then reloads HAProxy.
func (s *simulation) reloadFromAnOldSave() {
	s.note("reload from an old save")
	others := s.faults
	s.faults, s.isDiskFull = faults{}, true
	for _, a := range s.sortedApps() {
		s.forgetLastTask(a)
		for len(a.tasks) > 1 {
			s.killTask(a, 0)
		}
	}
	s.pass(lastTaskWait + time.Second)
	before := s.haproxy.routes()
	s.startHAProxy(true)
	s.pass(time.Second)
	for host, d := range s.haproxy.routes() {
		if !maps.Equal(d.Weights, before[host].Weights) {
			s.failf("a second after a reload, %s leads to %v, and before it to %v", host.Name, d.Weights, before[host].Weights)
		}
	}
	s.faults, s.isDiskFull = others, false
}

// meddle does to one of pacer's servers what an operator or a client might.
func (s *simulation) meddle() {
	var servers []*haproxy.Server
	for _, name := range slices.Sorted(maps.Keys(s.haproxy.backends)) {
		for i := 0; name != "legacy" && i < len(s.haproxy.backends[name].Servers); i++ {
			servers = append(servers, &s.haproxy.backends[name].Servers[i])
		}
	}
	if len(servers) == 0 {
		return
	}
	switch server := pick(s, servers...); s.random.IntN(4) {
	case 0:
		s.note("server readdressed", server.Name)
		s.noteHandEdit(server.Addr)
		server.Addr = strangersAddr
	case 1:
		s.note("server disabled by hand", server.Name)
		s.noteHandEdit(server.Addr)
		server.Maint = true
	default:
		s.note("long connection", server.Name)
		s.haproxy.busy[server.Name] = true
	}
}

var simulatedProfiles = []app.Profile{
	plainHTTP, {Mode: app.HTTP, Balance: app.RoundRobin, HTTPCheck: true}, {Mode: app.HTTP, Balance: app.RoundRobin, HTTPCheck: true}, {Mode: app.HTTP, Balance: app.LeastConn, HTTPCheck: true},
}

func (s *simulation) create(n int) {
	a := &simulatedApp{number: n, port: 10000, profile: pick(s, simulatedProfiles...), path: "/a", isRestricted: n%2 == 1, isShared: n < 4 && s.oneIn(2), priority: s.random.IntN(2)}
	s.apps[n], s.wasOpen[n] = a, s.wasOpen[n] || !a.isRestricted
	for range s.random.IntN(4) + int(bit(n == usurper)) {
		s.launch(a)
	}
	s.announce(a.id())
}

// launch starts a task from the app's present definition, at times at the address of a dead one.
func (s *simulation) launch(a *simulatedApp) {
	s.tasks++
	task := taskOf(0, s.tasks)
	task.Host = fmt.Sprint("agent", s.tasks)
	if s.hasRegistry(a) {
		task.Weight = 1 + s.tasks%3
	}
	if len(s.freed) > 0 && s.oneIn(3) {
		task.Addr, s.freed = s.freed[0], s.freed[1:]
	}
	task.Check, task.Settings = &app.Check{Interval: time.Second, Fall: 2, Port: pick[uint16](s, 0, 0, 9000)}, &app.TaskSettings{TLSToTasks: s.oneIn(4)}
	if a.profile.HTTPCheck {
		task.Settings.CheckPath = a.path
	}
	a.tasks, s.owners[task.Addr] = append(a.tasks, task), append(s.owners[task.Addr], a.number)
	s.logf("%s starts %s at %s", a.id(), task.ID, task.Addr)
	s.announce(a.id())
}

func (s *simulation) killTask(a *simulatedApp, at int) {
	task := a.tasks[at]
	a.tasks, s.freed = slices.Delete(a.tasks, at, at+1), append(s.freed, task.Addr)
	s.logf("%s kills %s at %s", a.id(), task.ID, task.Addr)
	s.forgetTask(task.Addr)
	s.emit(func(w app.Watcher) {
		s.noteEnding()
		w.Told(ended(a.id(), task.ID))
	})
}

// churn changes one app, as its owner or Marathon would.
func (s *simulation) churn(n int) {
	a := s.apps[n]
	s.noteChurn(a)
	switch roll := s.random.IntN(14); {
	case s.lie == mostMissing:
		// Whether the missing apps are most of the cluster must stay as it was.
	case a == nil:
		s.note("app created", n)
		s.create(n)
	case roll < 2 && len(a.tasks) < 5:
		s.note("scaled up")
		s.launch(a)
	case roll < 7 && len(a.tasks) > 0:
		s.note("task replaced")
		s.launch(a)
		s.killTask(a, 0)
		s.noteReplacement(a)
	case roll == 7 && len(a.tasks) > 0:
		s.note("scaled down")
		s.forgetLastTask(a)
		s.killTask(a, s.random.IntN(len(a.tasks)))
	case roll == 8 && len(a.tasks) > 0:
		task := &a.tasks[s.random.IntN(len(a.tasks))]
		task.State = pick(s, app.Serving, app.Failing, app.Missing)
		s.note("new verdict", task.ID, task.State)
		s.forgetLastTask(a)
		s.forgetTask(task.Addr)
		s.announce(a.id())
	case roll == 9 && s.oneIn(3):
		s.note("app deleted", n)
		s.forgetApp(a)
		for len(a.tasks) > 0 {
			s.killTask(a, 0)
		}
		delete(s.apps, n)
		s.announce(a.id())
	default:
		s.redefine(a)
	}
}

func (s *simulation) redefine(a *simulatedApp) {
	switch s.random.IntN(7) {
	case 0:
		a.profile = pick(s, simulatedProfiles...)
	case 1, 2:
		a.path = pick(s, "/a", "/b", "/c")
	case 3:
		a.port = pick(s, 10000, 10001)
	case 4:
		a.isRestricted = a.number%2 == 1 || !a.isRestricted
	case 5:
		a.isShared, a.priority = !a.isShared, s.random.IntN(2)
	default:
		a.isBad = !a.isBad && s.oneIn(3)
	}
	s.note("app redefined", a.number, a.port, a.profile, a.path, a.isRestricted, a.isShared, a.isBad)
	s.noteRedefined(a)
	s.announce(a.id())
}
