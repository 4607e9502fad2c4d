package marathontest

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"
)

// task is a scheduler's task, from its launch to its end.
type task struct {
	Life
	app      *scheduledApp
	version  *version
	program  *program
	state    string
	stagedAt time.Time
	// killed is closed to stop the program.
	killed chan struct{}
	// unwanted is set if the task is not to be relaunched, and wiped if Marathon has forgotten it.
	unwanted, wiped bool

	// health is nil until a check reports. One result stands for all of the version's checks.
	health    *healthResult
	readiness Readiness
	// action is the part of a deployment that started the task, until its step ends. counted is set once
	// that has killed an old task in return.
	action  *action
	counted bool
	// awaitsReadiness is set until a task with a readiness check has passed it.
	awaitsReadiness bool
}

func (t *task) entry() *taskEntry {
	e := &taskEntry{
		Task:     Task{ID: t.ID, Host: t.program.agent.String(), State: t.state, Health: t.health.summary(), Readiness: t.readiness, StartedAt: t.Started},
		revision: t.version.revision, stagedAt: t.stagedAt, result: t.health,
	}
	for _, addr := range t.Addrs {
		e.Ports = append(e.Ports, int(addr.Port()))
	}
	return e
}

func (t *task) withdraw() { t.Withdrawn = cmp.Or(t.Withdrawn, time.Now()) }

// launch stages a new task. act is nil outside a deployment, and predecessor unless it is a relaunch.
func (s *Scheduler) launch(a *scheduledApp, v *version, act *action, predecessor *task) {
	select {
	case <-s.server.closing:
		return
	default:
	}
	t := &task{
		Life: Life{App: a.id, ID: s.server.newTaskID(&v.App), Version: stamp(v.revision.version)},
		app:  a, version: v, state: Staging, stagedAt: time.Now(), killed: make(chan struct{}), action: act,
		awaitsReadiness: act != nil && v.ReadinessCheck && !v.Pod && s.server.options.Version != Version0_7,
	}
	if predecessor != nil {
		if instance, number, keepsID := strings.Cut(predecessor.ID, "._app."); keepsID {
			n, _ := strconv.Atoi(number)
			t.ID = instance + "._app." + strconv.Itoa(n+1)
			// Marathon drops its own results only if a round of checks falls between the two tasks.
			if predecessor.health != nil && (v.HealthChecks[0].byMesos() || a.random.IntN(4) > 0) {
				t.health = predecessor.health
			}
		}
	}
	t.program = s.newProgram(t)
	t.Addrs = t.program.addrs
	a.tasks, s.history = append(a.tasks, t), append(s.history, t)
	s.publish(a)
	s.server.announceState(t.entry(), Staging)
	s.server.tasks.Go(func() { s.run(t) })
}

// run takes a task through its life, on a goroutine of its own.
func (s *Scheduler) run(t *task) {
	p := t.program
	state := s.runUntilKilled(t)
	var linger time.Duration
	s.change(func() {
		if t.wiped {
			linger = 4 * s.options.Pace
		} else if state == Killed {
			linger = p.exiting
		}
	})
	s.server.sleep(linger)
	s.change(func() { t.Closed = time.Now() })
	p.close(s.server.closing)
	s.change(func() { s.end(t, state) })
}

// runUntilKilled starts the program and checks it, and returns the state in which the task will end.
func (s *Scheduler) runUntilKilled(t *task) string {
	p := t.program
	staged := time.After(p.staging)
	var listen, health, readiness <-chan time.Time
	for {
		select {
		case <-t.killed:
			return Killed
		case <-s.server.closing:
			return Killed
		case <-staged:
			if p.opening > 0 {
				listen = time.After(p.opening)
			} else if p.listen() != nil {
				return Failed
			}
			if readiness = time.After(0); len(t.version.HealthChecks) > 0 {
				health = time.After(p.firstCheck)
			}
			s.change(func() { s.start(t) })
		case <-listen:
			if p.listen() != nil {
				return Failed
			}
		case <-health:
			health = time.After(t.version.HealthChecks[0].interval())
			s.change(func() { s.checkHealth(t) })
		case <-readiness:
			s.change(func() {
				if s.checkReadiness(t) {
					readiness = time.After(s.options.Pace / 4)
				}
			})
		}
	}
}

func (t *task) isKilled() bool {
	select {
	case <-t.killed:
		return true
	default:
		return false
	}
}

func (s *Scheduler) start(t *task) {
	if t.isKilled() {
		return
	}
	t.state, t.Started = Running, time.Now()
	s.publish(t.app)
	s.server.announceState(t.entry(), Running)
	s.noteProgress(t, true)
}

// noteProgress records whether a task has become fit, and lets its deployment go on.
func (s *Scheduler) noteProgress(t *task, announced bool) {
	passed := len(t.version.HealthChecks) == 0 || t.looksHealthy() && t.health.lastSuccess.After(t.stagedAt)
	if t.Fit.IsZero() && passed && !t.awaitsReadiness {
		t.Fit, t.Unannounced = time.Now(), !announced
	}
	if d := t.app.deployment; d != nil {
		d.advance()
	}
}

// decommission kills a task for good. From 1.8 on, that change of its goal has an event.
func (s *Scheduler) decommission(t *task) {
	if t.unwanted || !t.Ended.IsZero() {
		return
	}
	if t.unwanted = true; s.server.options.Version == Version1_11 {
		s.server.announceCondition(t.entry(), t.state)
	}
	s.kill(t)
}

func (s *Scheduler) kill(t *task) {
	if t.isKilled() {
		return
	}
	close(t.killed)
	if s.options.TaskKilling && t.state == Running && !t.wiped {
		t.state = Killing
		t.withdraw()
		s.publish(t.app)
		s.server.announceState(t.entry(), Killing)
	}
}

func (s *Scheduler) wipe(t *task) {
	replace := !t.unwanted
	t.wiped = true
	s.decommission(t)
	s.unlist(t)
	s.server.announceCondition(t.entry(), Killed)
	s.afterLoss(t, replace, nil)
}

func (s *Scheduler) unlist(t *task) {
	t.withdraw()
	t.app.tasks = slices.DeleteFunc(t.app.tasks, func(other *task) bool { return other == t })
	s.publish(t.app)
}

func (s *Scheduler) end(t *task, state string) {
	s.agents.release(t.program)
	if t.wiped {
		s.server.Emit("unknown_instance_terminated_event", object{"instanceId": t.entry().instanceID(), "runSpecId": t.App, "condition": "Killed"})
		t.Ended = time.Now()
		return
	}
	s.unlist(t)
	s.server.announceState(t.entry(), state)
	t.Ended = time.Now()
	s.afterLoss(t, !t.unwanted, t)
}

// afterLoss replaces a task that is gone, unless a deployment was going to kill it, and lets that
// deployment go on. predecessor is nil if the instance is gone too.
func (s *Scheduler) afterLoss(t *task, replace bool, predecessor *task) {
	a, act := t.app, t.app.currentAction()
	if replace && a.target != nil && (act == nil || !slices.Contains(act.old, t)) {
		v := t.version
		if predecessor == nil || s.server.options.Version != Version1_11 {
			v = a.target
		}
		s.launch(a, v, t.action, predecessor)
	}
	if a.deployment != nil {
		a.deployment.advance()
	}
}
