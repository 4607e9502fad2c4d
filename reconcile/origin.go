package reconcile

import (
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// maxGroups keeps the entry of an origin well within what HAProxy takes.
const maxGroups = 16

// originKey names the entry that records a service's origin.
func originKey(service string) haproxy.Key { return haproxy.Checks.Key(service + "/origin") }

// originValue is the kind and the groups, as in "pod,external,internal". It is empty for an app of the
// default group, so that most services need no entry.
func originValue(o app.Origin) string {
	groups := o.GroupWords()
	if !o.IsPod && slices.Equal(groups, []string{app.DefaultGroup}) {
		return ""
	}
	kind := "app"
	if o.IsPod {
		kind = "pod"
	}
	return kind + "," + strings.Join(groups[:min(len(groups), maxGroups)], ",")
}

// parseOrigin is the inverse of [originValue].
func parseOrigin(value string) app.Origin {
	words := strings.Split(value, ",")
	return app.Origin{IsPod: words[0] == "pod", Groups: words[1:]}
}

// planOrigin keeps a service's entry current. A new service gets it before anything that another pacer could remove.
// The service may be nil, and planned holds the changes of its backend.
func (p *planner) planOrigin(s *service, planned []*change) {
	if s == nil || p.observed.facts == nil {
		return
	}
	key := originKey(s.Name)
	steps := p.deleteStep(phaseClaim, key)
	if value := originValue(s.Origin); value != "" {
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
