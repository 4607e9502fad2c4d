package marathon

import (
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/reconcile"
)

// origin describes the service of one of the workload's ports.
func (w *workload) origin(port int) reconcile.Origin {
	origin := reconcile.Origin{IsPod: w.pod}
	groups, hasOwn := w.labels["HAPROXY_"+strconv.Itoa(port)+"_GROUP"]
	if !hasOwn {
		groups = w.labels[labelGroup]
	}
	if groups == reconcile.DefaultGroup {
		return origin
	}
	for group := range strings.SplitSeq(string(groups), ",") {
		if group = strings.TrimSpace(group); group != "" {
			origin.Groups = append(origin.Groups, group)
		}
	}
	if len(origin.Groups) == 0 {
		origin.Groups = []string{reconcile.AnyGroup}
	}
	return origin
}

// membershipOf takes an app's labels, and whether they ask for this load balancer.
func membershipOf(labels []*label, isMember bool) reconcile.Membership {
	switch {
	case isMember:
		return reconcile.InOwnGroup
	case slices.ContainsFunc(labels, func(l *label) bool { return l.name == labelGroup || l.name == labelPortGroup }):
		return reconcile.InOtherGroup
	default:
		return reconcile.InNoGroup
	}
}
