package marathontest

import (
	"cmp"
	"math"
	"slices"
)

// action is what one step of a deployment does to one app.
type action struct {
	// verb is Start, Stop, Scale or Restart.
	verb     string
	app      *scheduledApp
	version  *version
	finished bool

	// old are the tasks that must end, and queue those of them that a restart has yet to kill.
	old, queue []*task
	// wanted is how many tasks it must start, and capacity how many old and new there may be at once.
	wanted, capacity int
}

// begin chooses the tasks that an action kills and starts, and makes the kills that need not wait.
func (s *Scheduler) begin(act *action) {
	living := slices.DeleteFunc(slices.Clone(act.app.tasks), func(t *task) bool { return t.unwanted })
	instances, killNow := act.version.Instances, 0
	switch act.verb {
	case "Stop":
		act.old = slices.Clone(act.app.tasks)
		killNow = len(act.old)
	case "Scale":
		// Tasks that have not started go first, and then the youngest.
		slices.SortStableFunc(living, func(a, b *task) int {
			return cmp.Or(trueFirst(a.Started.IsZero(), b.Started.IsZero()), b.Started.Compare(a.Started))
		})
		killNow = max(len(living)-instances, 0)
		act.old, act.wanted, act.capacity = living[:killNow], max(instances-len(living), 0), instances
	case "Restart":
		// Unhealthy tasks go first. Readiness plays no part.
		slices.SortStableFunc(living, func(a, b *task) int { return trueFirst(!a.looksHealthy(), !b.looksHealthy()) })
		act.old, act.wanted = living, instances
		killNow, act.capacity = act.version.revision.upgrade.limits(instances, count(living, (*task).looksHealthy), len(act.app.tasks))
	}
	act.queue = act.old
	for range killNow {
		s.killNext(act)
	}
}

// limits returns how many tasks a restart kills at once, and how many may then exist together.
func (u UpgradeStrategy) limits(instances, healthy, existing int) (killNow, capacity int) {
	keep := int(math.Ceil(float64(instances) * u.MinimumHealthCapacity))
	capacity = int(float64(instances) * (1 + u.MaximumOverCapacity))
	if keep == capacity && capacity <= healthy {
		capacity++ // Otherwise nothing could be killed, and nothing started.
	}
	return max(0, healthy-keep, existing-instances), capacity
}

func (s *Scheduler) killNext(act *action) {
	if len(act.queue) > 0 {
		s.decommission(act.queue[0])
		act.queue = act.queue[1:]
	}
}

// advance kills an old task for each new one that has become fit, starts as many as there is room
// for, and reports whether the action is finished.
func (s *Scheduler) advance(act *action) bool {
	started, fit := 0, 0
	for _, t := range act.app.tasks {
		if t.action != act {
			continue
		}
		if started++; t.Fit.IsZero() {
			continue
		}
		if fit++; !t.counted {
			t.counted = true
			s.killNext(act)
		}
	}
	old := count(act.old, func(t *task) bool { return slices.Contains(act.app.tasks, t) })
	for range min(act.wanted, act.capacity-old) - started {
		s.launch(act.app, act.version, act, nil)
	}
	if old > 0 || fit < act.wanted {
		return false
	}
	if act.verb == "Stop" {
		s.server.Emit("app_terminated_event", object{"appId": act.app.id})
	}
	return true
}

// currentAction returns what a deployment is doing to the app now, or nil.
func (a *scheduledApp) currentAction() *action {
	if d := a.deployment; d != nil {
		for _, act := range d.steps[d.step] {
			if act.app == a && !act.finished {
				return act
			}
		}
	}
	return nil
}

func count(tasks []*task, matches func(*task) bool) (n int) {
	for _, t := range tasks {
		if matches(t) {
			n++
		}
	}
	return n
}

func trueFirst(a, b bool) int {
	switch {
	case a == b:
		return 0
	case a:
		return -1
	default:
		return 1
	}
}
