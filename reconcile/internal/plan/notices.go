package plan

import (
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/order"
)

// Marathon gives notice of a kill only once, and goes on listing the task as running. So each notice is
// kept in HAProxy's checks map, where a pacer that starts later finds it. The key is SERVICE/notice/TASK,
// and the value is the Unix time at which the notice runs out.

// WhyLeaving is the reason for the removal of a task on notice.
const WhyLeaving = "Marathon is killing it"

// planNotices records the service's new notices, and removes those that have run out or whose tasks have ended.
func (p *planner) planNotices(s *desired.Service) {
	recorded, inForce := p.observed.NoticesOf(s.Name), observed.Notices{}
	for task := range s.AllTasks {
		if task.State == app.Ended || len(recorded) == 0 && task.NoticeEnds.IsZero() {
			continue
		}
		word := app.PlainWord(task.ID)
		ends := slices.MaxFunc([]time.Time{task.NoticeEnds, recorded[word]}, time.Time.Compare)
		if p.Now.Before(ends) {
			inForce[word] = ends
			p.Expiries[s.Name] = order.Earliest(p.Expiries[s.Name], ends)
		}
	}
	if p.observed.Facts == nil {
		return
	}
	add := func(op haproxy.Op, task, reason string, steps []Step) {
		p.add(&Change{Operation: haproxy.Operation{Op: op, Service: s.Name, Task: task, Reason: reason}, BackendName: s.Name, Steps: steps, isNote: true})
	}
	for _, task := range slices.Sorted(maps.Keys(inForce)) {
		// Another pacer's notice may run out a second sooner or later, which is no difference.
		if !p.Now.Before(recorded[task]) {
			ends := strconv.FormatInt(inForce[task].Unix(), 10)
			add(haproxy.OpAddNotice, task, WhyLeaving, p.setStep(PhaseRetire, haproxy.Checks.Key(s.Name+entry.NoticeInfix+task), ends))
		}
	}
	for _, task := range slices.Sorted(maps.Keys(recorded)) {
		if inForce[task].IsZero() && (!s.Unreadable || !p.Now.Before(recorded[task])) {
			add(haproxy.OpRemoveNotice, task, "the task has ended, or has long outlived its notice", p.deleteStep(PhaseRetire, haproxy.Checks.Key(s.Name+entry.NoticeInfix+task)))
		}
	}
}
