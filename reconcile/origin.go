package reconcile

import (
	"slices"

	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// planOrigin keeps a service's entry current. A new service gets it before anything that another pacer could remove.
// The service may be nil, and planned holds the changes of its backend.
func (p *planner) planOrigin(s *desired.Service, planned []*change) {
	if s == nil || p.observed.Facts == nil {
		return
	}
	key := entry.OriginKey(s.Name)
	steps := p.deleteStep(phaseClaim, key)
	if value := entry.OriginValue(s.Origin); value != "" {
		steps = p.setStep(phaseClaim, key, value)
	}
	if len(steps) == 0 {
		return
	}
	if at := slices.IndexFunc(planned, func(c *change) bool { return c.Op == haproxy.OpAddBackend }); at >= 0 {
		planned[at].steps = slices.Concat(steps, planned[at].steps)
		return
	}
	p.add(&change{Operation: haproxy.Operation{Op: haproxy.OpSetRules, Service: s.Name, Reason: "HAProxy's record of its origin differs"}, backend: s.Name, steps: steps})
}
