package reconcile

import (
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/memory"
)

// releaseReassigned lets go of servers that would send one app's traffic to another's task.
func releaseReassigned(verdicts map[*change]*memory.Hold, d *desired.State) {
	var held []desired.KeptServer
	for c := range verdicts {
		if c.server != nil {
			held = append(held, desired.KeptServer{Service: c.Service, ServerSpec: c.server})
		}
	}
	found := desired.Reassigned(held, d.Services, d.Apps)
	for c := range verdicts {
		if found[desired.KeptServer{Service: c.Service, ServerSpec: c.server}] {
			c.Reason, c.loss, c.urgent = "its address now belongs to another app", lossCertain, true
			delete(verdicts, c)
		}
	}
}
