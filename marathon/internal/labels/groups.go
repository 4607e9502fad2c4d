package labels

import (
	"cmp"
	"slices"
	"strings"

	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// groupLabel returns the label that names a port's groups, or nil.
func (a *appLabels) groupLabel(port int) *label {
	return cmp.Or(a.byPort[port][labelPortGroup], a.byPort[wholeApp][labelGroup])
}

// origin describes the service of one of the workload's ports.
func (a *appLabels) origin(port int) app.Origin {
	origin := app.Origin{IsPod: a.Kind == workload.PodKind}
	var groups string
	if l := a.groupLabel(port); l != nil {
		groups = string(a.Labels[l.key]) // The label's own value may have been dropped for its size.
	}
	if groups == app.DefaultGroup {
		return origin
	}
	for group := range strings.SplitSeq(groups, ",") {
		group = strings.TrimSpace(group)
		if group != "" {
			origin.Groups = append(origin.Groups, group)
		}
	}
	if len(origin.Groups) == 0 {
		origin.Groups = []string{app.AnyGroup}
	}
	return origin
}

// membershipOf takes whether the app asks for this load balancer.
func (a *appLabels) membershipOf(isMember bool) app.Membership {
	switch {
	case isMember:
		return app.InOwnGroup
	case slices.ContainsFunc(a.all, func(l *label) bool { return l.name == labelGroup || l.name == labelPortGroup }):
		return app.InOtherGroup
	default:
		return app.InNoGroup
	}
}

// foreignRules returns the access rules that an app of another group has, for each service that has any.
func (r Reader) foreignRules(w *workload.Workload) (restricted []app.Service) {
	r.groups = []string{app.AnyGroup}
	for _, spec := range r.Read(w).Specs {
		if s := spec.Service; s.Restricts() {
			restricted = append(restricted, app.Service{
				Name: s.Name, Exposure: s.Exposure, Policies: s.Policies.Refusing(), Rules: s.Rules, GuardsHosts: s.GuardsHosts, GuardDigest: s.GuardDigest,
			})
		}
	}
	return restricted
}

// ReadGroupOnly is for a workload whose services do not come from its labels, and all lead to one port.
// With no groups, every workload is a member.
func ReadGroupOnly(w *workload.Workload, port int, groups []string) (e Result, origin app.Origin) {
	a, _ := Reader{groups: groups}.parse(w)
	for _, l := range a.all {
		l.effect = "none: routes do not come from labels here"
	}
	group := a.groupLabel(port)
	e.IsMeant = len(groups) == 0 || a.membership(group) == inside
	switch {
	case !e.IsMeant && group != nil:
		group.effect = inNoGroup
	case len(groups) > 0 && group != nil:
		group.effect = "lets this load balancer serve the app"
	}
	e.App.Membership, e.App.Labels, e.App.Group = a.membershipOf(e.IsMeant), a.explained(), deploymentGroup(w)
	return e, a.origin(port)
}

// CheckUnposted returns what only a definition that Marathon has not seen can have wrong. The values of
// the labels in unquoted are not strings.
func (r Reader) CheckUnposted(w *workload.Workload, unquoted []string) []app.Problem {
	a := appLabels{Reader: r, Workload: w, all: parseLabels(w.Labels)}
	if len(a.all) > 0 && !a.addressed() {
		a.problemf(BadLabel, "it is not in the group %s, so it is not served and its labels are not checked: set %s, or name its group with --group",
			strings.Join(a.groups, " or "), labelGroup)
	}
	for _, key := range unquoted {
		a.problemf(BadLabel, "the value of %.100q is not a string, so Marathon will refuse the definition: put it in quotes", key)
	}
	return a.problems
}

type membership uint8

const (
	outside membership = iota
	// misspelt would be inside but for spaces or letter case, which marathon-lb does not forgive.
	misspelt
	inside
)

func (r Reader) membership(l *label) membership {
	switch {
	case slices.Contains(r.groups, "*"):
		return inside
	case l == nil:
		return outside
	case l.value == workload.NotText:
		return misspelt
	}
	found := outside
	for item := range strings.SplitSeq(l.value, ",") {
		for _, group := range r.groups {
			if item == group {
				return inside
			}
			if strings.EqualFold(strings.TrimSpace(item), group) {
				found = misspelt
			}
		}
	}
	return found
}

// addressed reports whether the app means this load balancer, however badly it says so. Other
// apps' mistakes are for their own load balancers to report.
func (a *appLabels) addressed() bool {
	return a.membership(nil) == inside || slices.ContainsFunc(a.all, func(l *label) bool {
		name, _ := splitKey(tidyKey(l.key))
		return (name == labelGroup || name == labelPortGroup) && a.membership(l) != outside
	})
}
