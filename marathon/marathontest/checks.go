package marathontest

import (
	"cmp"
	"strings"
	"time"
)

// healthResult is what Marathon keeps of a health check. It never changes, so replies may share it.
type healthResult struct {
	firstSuccess, lastSuccess, lastFailure time.Time
	failures                               int
}

func (r *healthResult) summary() Health {
	switch {
	case r == nil:
		return Unreported
	case r.lastSuccess.After(r.lastFailure):
		return Healthy
	case r.lastFailure.IsZero():
		return NotYetPassed
	default:
		return Unhealthy
	}
}

func (c HealthCheck) byMesos() bool {
	return strings.HasPrefix(c.Protocol, "MESOS_") || c.Protocol == "COMMAND"
}

func (c HealthCheck) speaksHTTP() bool { return strings.Contains(cmp.Or(c.Protocol, "HTTP"), "HTTP") }

func (c HealthCheck) interval() time.Duration { return cmp.Or(c.Interval, time.Minute) }

// untilNextRound returns the time to the next round of the checks that Marathon runs itself. A round
// covers all tasks of a version, so those that start together become healthy together.
func (v *version) untilNextRound() time.Duration {
	interval := v.HealthChecks[0].interval()
	wait := min(interval, 5*time.Second) - time.Since(v.revision.version)
	if wait < 0 {
		wait = interval + wait%interval
	}
	return wait
}

// untilNextCheck returns the time to a task's next health check.
func (t *task) untilNextCheck() time.Duration {
	check := t.version.HealthChecks[0]
	switch {
	case !check.byMesos() && !t.version.Pod:
		return t.version.untilNextRound()
	case t.hasBeenChecked:
		return check.interval()
	default:
		return t.program.firstCheck
	}
}

// looksHealthy is Marathon's view, in which a predecessor's result counts.
func (t *task) looksHealthy() bool {
	return len(t.version.HealthChecks) == 0 || t.health.summary() == Healthy
}

// checkHealth runs one round of a task's health checks, with the timing of the first. It looks at the
// program's state rather than connect to it, so that a busy machine fails no check.
func (s *Scheduler) checkHealth(t *task) {
	if t.state != Running || t.wiped {
		return
	}
	check, now := t.version.HealthChecks[0], time.Now()
	byMesos := check.byMesos() || t.version.Pod
	var result healthResult
	if t.health != nil {
		result = *t.health
	}
	was := t.health.summary()
	wasAlive, passes := was == Healthy, t.program.isHealthy()
	inGrace := now.Sub(t.Started) < cmp.Or(check.Grace, 5*time.Minute)
	exhausted := false
	switch {
	case byMesos && passes && wasAlive && result.lastSuccess.After(t.stagedAt), byMesos && !passes && inGrace:
		return // Mesos reports only the first success, and no failure in the grace period.
	case passes:
		result.firstSuccess, result.lastSuccess, result.failures = cmp.Or(result.firstSuccess, now), now, 0
	case !inGrace || !result.firstSuccess.IsZero():
		exhausted = result.failures >= cmp.Or(check.MaxFailures, 3)
		result.lastFailure, result.failures = now, result.failures+1
	}
	t.health = &result
	s.publish(t.app)

	e := t.entry()
	if byMesos {
		s.server.announceStatus(e, Running)
	}
	s.server.announceHealth(e, was)
	if exhausted && !t.isKilled() {
		s.server.Emit("unhealthy_instance_kill_event", object{"appId": t.App, "taskId": t.ID, "instanceId": e.instanceID(), "host": e.Host})
		s.kill(t)
	}
	s.noteProgress(t, byMesos || !wasAlive)
}

// checkReadiness runs a task's readiness check if it is due one, and reports whether to run it again.
// No event tells of the result.
func (s *Scheduler) checkReadiness(t *task) (again bool) {
	if !t.awaitsReadiness || t.action == nil || t.isKilled() {
		return false
	}
	if t.readiness = NotReady; t.program.isReady() {
		t.readiness, t.awaitsReadiness = Ready, false
	}
	s.publish(t.app)
	s.noteProgress(t, false)
	return t.awaitsReadiness
}
