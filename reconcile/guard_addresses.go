package reconcile

import (
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// releaseReassigned lets go of servers that would send one app's traffic to another's task.
func releaseReassigned(verdicts map[*plan.Change]*memory.Hold, d *desired.State) {
	var held []desired.KeptServer
	for c := range verdicts {
		if c.Spec != nil {
			held = append(held, desired.KeptServer{Service: c.Service, ServerSpec: c.Spec})
		}
	}
	found := desired.Reassigned(held, d.Services, d.Apps)
	for c := range verdicts {
		if found[desired.KeptServer{Service: c.Service, ServerSpec: c.Spec}] {
			c.Reason, c.Loss, c.Urgent = "its address now belongs to another app", plan.LossCertain, true
			delete(verdicts, c)
		}
	}
}
