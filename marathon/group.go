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

// rulesOf returns the access rules that an app of another group has, for each service that has any.
func (r labelRules) rulesOf(w *workload) (restricted []reconcile.Service) {
	r.groups = []string{reconcile.AnyGroup}
	for _, o := range r.expose(w).offers {
		if s := o.service; s.Exposure != reconcile.Open || len(s.Allow) > 0 {
			restricted = append(restricted, reconcile.Service{
				Name: s.Name, Exposure: s.Exposure, Allow: s.Allow, Rules: s.Rules, GuardsHosts: s.GuardsHosts, GuardDigest: s.GuardDigest,
			})
		}
	}
	return restricted
}
