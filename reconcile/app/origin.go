package app

import (
	"slices"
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

// GroupWords returns the groups as an entry spells them, in order.
func (o Origin) GroupWords() []string {
	if len(o.Groups) == 0 {
		return []string{DefaultGroup}
	}
	words := slices.Clone(o.Groups)
	for i, group := range words {
		if group != AnyGroup {
			words[i] = PlainWord(group)
		}
	}
	slices.Sort(words)
	return slices.Compact(words)
}

// IsIn reports whether a load balancer of some groups would serve the service. No groups stands for all.
func (o Origin) IsIn(groups []string) bool {
	if len(groups) == 0 || slices.Contains(groups, AnyGroup) {
		return true
	}
	own := o.GroupWords()
	return slices.ContainsFunc(groups, func(group string) bool { return slices.Contains(own, PlainWord(group)) })
}
