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
	health *healthResult
	// hasBeenChecked belongs to the task's own goroutine.
	hasBeenChecked bool
	readiness      Readiness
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
		Life: Life{App: a.id, ID: s.server.newTaskID(&v.App), Version: stamp(v.revision.version), Stop: v.Stop},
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
	switch {
	case s.server.options.Version != Version1_11:
		s.server.announceCondition(t.entry(), "Created")
	case predecessor == nil:
		s.server.announceCondition(t.entry(), "Scheduled")
		fallthrough
	default:
		s.server.announceCondition(t.entry(), "Provisioned")
	}
	s.server.tasks.Go(func() { s.run(t) })
}

// run takes a task through its life, on a goroutine of its own.
func (s *Scheduler) run(t *task) {
	health, state := s.runUntilKilled(t)
	s.server.sleep(s.options.SignalDelay)
	stopped := make(chan struct{})
	signalled := time.Now()
	go func() {
		defer close(stopped)
		t.program.stop(s.options.StopTime, s.server.closing)
	}()
	s.change(func() { t.Signalled = signalled })
	for {
		select {
		case <-health:
			health = s.runCheck(t)
		case <-stopped:
			s.change(func() { s.end(t, state) })
			return
		}
	}
}

// runUntilKilled starts the program and checks it. It returns when the next health check is due, and
// the state in which the task will end.
func (s *Scheduler) runUntilKilled(t *task) (health <-chan time.Time, state string) {
	p := t.program
	staged := time.After(p.staging)
	var listen, readiness <-chan time.Time
	for {
		select {
		case <-t.killed:
			return health, Killed
		case <-s.server.closing:
			return nil, Killed
		case <-staged:
			if p.opening > 0 {
				listen = time.After(p.opening)
			} else if p.listen() != nil {
				return nil, Failed
			}
			if readiness = time.After(0); len(t.version.HealthChecks) > 0 {
				health = time.After(t.untilNextCheck())
			}
			s.change(func() { s.start(t) })
		case <-listen:
			if p.listen() != nil {
				return nil, Failed
			}
		case <-health:
			health = s.runCheck(t)
		case <-readiness:
			s.change(func() {
				if s.checkReadiness(t) {
					readiness = time.After(s.options.Pace / 4)
				}
			})
		}
	}
}

// runCheck checks a task's health, and returns when to do so again.
func (s *Scheduler) runCheck(t *task) <-chan time.Time {
	s.change(func() { s.checkHealth(t) })
	t.hasBeenChecked = true
	return time.After(t.untilNextCheck())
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
	if s.server.options.Version == Version1_11 {
		s.server.announceState(t.entry(), Starting)
	}
	t.state, t.Started = Running, time.Now()
	s.publish(t.app)
	s.server.announceState(t.entry(), Running)
	s.noteProgress(t, true)
}

// noteProgress records whether a task has become fit, and lets its deployment go on.
func (s *Scheduler) noteProgress(t *task, announced bool) {
	passed := len(t.version.HealthChecks) == 0 || t.looksHealthy() && t.health.lastSuccess.After(t.stagedAt)
	if t.Fit.IsZero() && passed && !t.awaitsReadiness && !t.isKilled() {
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
		t.Noticed = t.Withdrawn.IsZero()
		t.withdraw()
		s.server.announceCondition(t.entry(), t.state)
	}
	s.kill(t)
}

func (s *Scheduler) kill(t *task) {
	if t.isKilled() {
		return
	}
	close(t.killed)
	if s.server.options.TaskKilling && t.state == Running && !t.wiped {
		t.state = Killing
		t.withdraw()
		s.publish(t.app)
		s.server.announceState(t.entry(), Killing)
		if t.version.Pod && t.health != nil {
			s.server.Emit("instance_health_changed_event", t.entry().instanceEvent("healthy", nil))
		}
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
	// A step that only kills tasks hears of their end before the stream does.
	if act := t.app.currentAction(); act != nil && act.verb != "Restart" && t.unwanted && s.server.options.Version == Version1_11 {
		t.app.deployment.advance()
	}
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
