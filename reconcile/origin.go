package reconcile

import (
	"slices"
	"strings"
)

// Origin says where in the source a service comes from. HAProxy's checks map records it under
// SERVICE/origin, so that any pacer can tell why its own list lacks the service.
type Origin struct {
	IsPod bool
	// Groups are those that the service's labels put it in. If it is empty, that is [DefaultGroup].
	Groups []string
}

const (
	// DefaultGroup is the group that a load balancer serves unless it is told otherwise.
	DefaultGroup = "external"
	// AnyGroup stands for all groups. A service that is in it is served only by a load balancer that serves all.
	AnyGroup = "*"
)

// maxGroups keeps the entry of an origin well within what HAProxy takes.
const maxGroups = 16

// originKey names the entry that records a service's origin.
func originKey(service string) Key { return Key{Checks, service + "/origin"} }

// originValue is the kind and the groups, as in "pod,external,internal". It is empty for an app of the
// default group, so that most services need no entry.
func originValue(o Origin) string {
	groups := o.groupWords()
	if !o.IsPod && slices.Equal(groups, []string{DefaultGroup}) {
		return ""
	}
	kind := "app"
	if o.IsPod {
		kind = "pod"
	}
	return kind + "," + strings.Join(groups[:min(len(groups), maxGroups)], ",")
}

// parseOrigin is the inverse of [originValue].
func parseOrigin(value string) Origin {
	words := strings.Split(value, ",")
	return Origin{IsPod: words[0] == "pod", Groups: words[1:]}
}

// groupWords returns the groups as an entry spells them, in order.
func (o Origin) groupWords() []string {
	if len(o.Groups) == 0 {
		return []string{DefaultGroup}
	}
	words := slices.Clone(o.Groups)
	for i, group := range words {
		if group != AnyGroup {
			words[i] = plainWord(group)
		}
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// isIn reports whether a load balancer of some groups would serve the service. No groups stands for all.
func (o Origin) isIn(groups []string) bool {
	if len(groups) == 0 || slices.Contains(groups, AnyGroup) {
		return true
	}
	own := o.groupWords()
	return slices.ContainsFunc(groups, func(group string) bool { return slices.Contains(own, plainWord(group)) })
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
	if at := slices.IndexFunc(planned, func(c *change) bool { return c.Op == OpAddBackend }); at >= 0 {
		planned[at].steps = slices.Concat(steps, planned[at].steps)
		return
	}
	p.add(&change{Operation: Operation{Op: OpSetRules, Service: s.Name, Reason: "HAProxy's record of its origin differs"}, backend: s.Name, steps: steps})
}
