package marathontest

import (
	"cmp"
	"hash/fnv"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sync"
	"time"
)

// Definition is an app or pod for a [Scheduler] to run. Its network must be Host or Bridge, and its
// Tasks and Deploying are ignored.
type Definition struct {
	App
	// Dependencies are the ids of the apps that a deployment handles before this one.
	Dependencies []string
	// Upgrade defaults to 1 and 1, as in Marathon.
	Upgrade *UpgradeStrategy
	// Broken tasks never pass their readiness check or, if they have none, their health check.
	Broken bool
	Stop   Stop
}

// Stop is what a task does on the signal that kills it.
type Stop uint8

// The ways to stop.
const (
	// StopGracefully closes the ports, finishes the open requests and streams, and ends.
	StopGracefully Stop = iota
	// StopAtOnce ends, and cuts every connection.
	StopAtOnce
	// StopAfterClosing is like StopGracefully, but ends only after [SchedulerOptions.StopTime].
	StopAfterClosing
	// StopAfter503 answers 503 for that time, and then ends.
	StopAfter503
)

// Stops lists every way to stop.
func Stops() []Stop { return []Stop{StopGracefully, StopAtOnce, StopAfterClosing, StopAfter503} }

// UpgradeStrategy bounds the tasks during a restart, as parts of the app's instances.
type UpgradeStrategy struct{ MinimumHealthCapacity, MaximumOverCapacity float64 }

// SchedulerOptions shape a [Scheduler].
type SchedulerOptions struct {
	// Agents are the loopback addresses that tasks listen on, at ports from 20000 to 31999. The
	// default is 127.0.0.1.
	Agents []netip.Addr
	// Pace is the longest that a task takes over each of: staging, opening its ports, becoming healthy
	// and becoming ready. The default is 500 ms.
	Pace time.Duration
	// SignalDelay is the time from Marathon's decision to kill a task to the task's signal. The default is 5 ms.
	SignalDelay time.Duration
	// StopTime is how long a task that is slow to stop takes over that. The default is 1.5 s.
	StopTime time.Duration
}

// Scheduler deploys definitions as Marathon does, and runs their tasks as small HTTP servers.
//
// A task answers "/" with JSON that has its App, Task, Version and the name of the Port that was
// asked, with the status 500 until it is ready. It knows the health checks of its own version, and
// answers 404 to any other path. A request to upgrade to "echo" becomes a stream that sends back
// what it gets. Marathon goes on listing and checking a task that it has killed until the task ends.
//
// The methods may be called concurrently. Do not change a scheduler's apps through the [Server].
type Scheduler struct {
	server  *Server
	options SchedulerOptions
	// updating lets one change of definitions through at a time.
	updating sync.Mutex

	// server.changing guards the rest.
	apps    map[string]*scheduledApp
	history []*task
	agents  agents
}

// scheduledApp is all that the scheduler knows of one app.
type scheduledApp struct {
	id     string
	random *rand.Rand
	// target is the version that is being run, and stored the one that replies show, which lags
	// behind. Each is nil if there is no such app.
	target, stored *version
	revisions      []*revision
	tasks          []*task
	deployment     *Deployment
}

// version is a definition as it was deployed.
type version struct {
	Definition
	revision *revision
}

// NewScheduler returns a scheduler whose tasks end when the server is closed. Its random times come
// from the server's seed.
func NewScheduler(server *Server, options SchedulerOptions) *Scheduler {
	options.Pace = cmp.Or(options.Pace, 500*time.Millisecond)
	options.SignalDelay = cmp.Or(options.SignalDelay, 5*time.Millisecond)
	options.StopTime = cmp.Or(options.StopTime, 1500*time.Millisecond)
	if len(options.Agents) == 0 {
		options.Agents = []netip.Addr{netip.AddrFrom4([4]byte{127, 0, 0, 1})}
	}
	if slices.ContainsFunc(options.Agents, func(agent netip.Addr) bool { return !agent.IsLoopback() }) {
		panic("marathontest: an agent is not on loopback")
	}
	return &Scheduler{server: server, options: options, apps: map[string]*scheduledApp{}, agents: agents{addrs: slices.Clone(options.Agents)}}
}

// Deploy creates or changes one app or pod, like a PUT with force=true: it cancels any deployment
// that holds the app. It returns once the definition is stored.
func (s *Scheduler) Deploy(definition Definition) *Deployment {
	return s.update(map[string]*Definition{absolute(definition.ID): &definition}, true)
}

// DeployGroup is [Scheduler.Deploy] for a change of a group, which sends no api_post_event.
func (s *Scheduler) DeployGroup(definitions ...Definition) *Deployment {
	changes := map[string]*Definition{}
	for _, definition := range definitions {
		changes[absolute(definition.ID)] = &definition
	}
	return s.update(changes, false)
}

// Remove deletes an app or pod. It is gone from replies while its tasks are still being killed.
func (s *Scheduler) Remove(id string) *Deployment {
	return s.update(map[string]*Definition{absolute(id): nil}, false)
}

// Kill kills a task, which is then relaunched. From 1.8 on, the new task keeps the instance id, and
// often shows the old one's health.
func (s *Scheduler) Kill(taskID string) { s.withTask(taskID, s.kill) }

// Wipe kills a task as wipe=true does: it is forgotten at once, with no status update, and replaced.
func (s *Scheduler) Wipe(taskID string) { s.withTask(taskID, s.wipe) }

// Spoil has a task answer every second request with 500. It goes on passing its checks.
func (s *Scheduler) Spoil(taskID string) {
	s.withTask(taskID, func(t *task) { t.program.isSpoilt.Store(true) })
}

// withTask applies a change to a task, if that is still listed.
func (s *Scheduler) withTask(id string, change func(*task)) {
	s.change(func() {
		for _, a := range s.apps {
			if i := slices.IndexFunc(a.tasks, func(t *task) bool { return t.ID == id }); i >= 0 {
				change(a.tasks[i])
			}
		}
	})
}

// Life is what has happened to one task. A time is zero until it has come.
type Life struct {
	App, ID, Version string
	// Addrs has an address for each of the definition's ports.
	Addrs []netip.AddrPort
	// Started is when it was reported running.
	Started time.Time
	// Fit is when it had passed its own health check and any readiness check.
	Fit time.Time
	// Unannounced is set if no event told of that: it was a readiness result, or the task already showed
	// its predecessor's health.
	Unannounced bool
	// Abandoned is when its deployment was cancelled, if that ended its readiness check or erased the result.
	Abandoned time.Time
	// Withdrawn is when Marathon gave notice of its kill, showed it as being killed, or no longer showed it.
	Withdrawn time.Time
	// Noticed is set if that was the notice, which only an event tells of.
	Noticed bool
	// Signalled is when it began to stop, in the way that Stop says, and Ended when it was gone and Marathon said so.
	Signalled, Ended time.Time
	Stop             Stop
}

// History returns the life of every task so far, in the order of their launch.
func (s *Scheduler) History() []Life {
	s.server.changing.Lock()
	defer s.server.changing.Unlock()
	lives := make([]Life, len(s.history))
	for i, t := range s.history {
		lives[i] = t.Life
		lives[i].Addrs = slices.Clone(t.Addrs)
	}
	return lives
}

func (s *Scheduler) change(apply func()) {
	s.server.changing.Lock()
	defer s.server.changing.Unlock()
	apply()
}

// app gives each app its own random numbers, so that they do not depend on how apps interleave.
func (s *Scheduler) app(id string) *scheduledApp {
	if s.apps[id] == nil {
		hash := fnv.New64a()
		hash.Write([]byte(id))
		s.apps[id] = &scheduledApp{id: id, random: rand.New(rand.NewPCG(s.server.options.Seed, hash.Sum64()))}
	}
	return s.apps[id]
}

// upTo returns a random time from a tenth of longest to all of it.
func (a *scheduledApp) upTo(longest time.Duration) time.Duration {
	return longest/10 + time.Duration(a.random.Int64N(int64(longest-longest/10)+1))
}

// publish makes replies show the app as it is now. It comes before the events that tell of a change.
func (s *Scheduler) publish(a *scheduledApp) {
	if a.stored == nil {
		s.server.remove(a.id)
		return
	}
	e := &entry{app: a.stored.App, revisions: []*revision{a.stored.revision}, scheduled: true}
	if a.deployment != nil {
		e.app.Deploying, e.deployment = true, a.deployment.id
	}
	for _, t := range a.tasks {
		listed := t.entry()
		listed.json = s.server.renderTask(listed)
		e.app.Tasks, e.tasks = append(e.app.Tasks, listed.Task), append(e.tasks, listed)
	}
	e.head = s.server.renderHead(e)
	// A version can be read as soon as its deployment starts.
	e.revisions = slices.Clone(a.revisions)
	s.server.store(e)
}
