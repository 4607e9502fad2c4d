package desired

import (
	"cmp"
	"math"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/order"
	"github.com/pacer/pacer/reconcile/policy"
)

// Definition is a service as one app defines it.
type Definition struct {
	App string
	*app.Service
	Unreadable bool
	Instances  int
	Update     app.Update
}

// Merge makes one service of the definitions that share a name. It returns nil if there are none.
func Merge(definitions []Definition, drains app.Overrides) *Service {
	if len(definitions) == 0 {
		return nil
	}
	slices.SortFunc(definitions, compareDefinitions)
	preferStricter(definitions)
	lead := definitions[0]
	merged := &Service{}
	var group []Definition
	for _, def := range definitions {
		switch {
		case def == lead:
			group = append(group, def)
		case def.Exposure == app.Closed:
		case lead.Deployment == nil:
			merged.Problems = append(merged.Problems, app.Problemf(def.App, app.ServiceClash,
				"%s is already the name of a service of %s, so this app is not served: choose another deployment group or port", def.Name, lead.App))
		case !lead.Enforces(def.Service) || def.Profile.Mode != lead.Profile.Mode:
			for _, task := range def.Tasks {
				lazy.Set(&merged.Refused, task.Addr, true)
			}
			merged.Problems = append(merged.Problems, app.Problemf(def.App, app.ServiceClash,
				"its mode or access rules differ from those of %s, whose labels are used for %s, so this app is not served: give both apps the same labels", lead.App, def.Name))
		default:
			group = append(group, def)
		}
	}

	for _, def := range group {
		merged.Members = append(merged.Members, Member{
			App: def.App, Tasks: def.Tasks, Settings: def.OwnSettings(), Unreadable: def.Unreadable,
			Deployment: def.Deployment, Eject: def.Eject, instances: def.Instances, update: def.Update, repeatsCheck: def.RepeatsCheck,
		})
		merged.Canary = merged.Canary || len(group) > 1 && def.Deployment.Share != nil
	}
	switch {
	case merged.Canary:
		assignShares(merged.Members)
		assignRoles(merged.Members)
	case len(group) > 1:
		lead = drainOldest(merged.Members, group, drains)
	}
	merged.IsAbsenceExplained = explainAbsence(merged.Members)
	merged.Service, merged.App, merged.Unreadable = *lead.Service, lead.App, lead.Unreadable
	merged.addCanaryChoices(group)
	if speaksHTTP2(merged) {
		merged.Policies = merged.Policies.With(policy.GRPC, policy.Setting{})
	}
	return merged
}

// speaksHTTP2 reports whether any live task does. One from before a deployment can, though the labels no longer say so.
func speaksHTTP2(s *Service) bool {
	for settings := range s.LiveSettings {
		if settings.Options.HTTP2 {
			return true
		}
	}
	return false
}

// preferStricter puts a stricter app of a deployment group before the oldest, if that has no task to lose by it.
func preferStricter(definitions []Definition) {
	lead := definitions[0]
	if lead.Deployment == nil || lead.Instances > 0 || app.CountLive(lead.Tasks) > 0 {
		return
	}
	at := slices.IndexFunc(definitions, func(def Definition) bool { return def.Instances > 0 || app.CountLive(def.Tasks) > 0 })
	if at > 0 && definitions[at].Exposure != app.Closed && definitions[at].Enforces(lead.Service) && !lead.Enforces(definitions[at].Service) {
		definitions[0], definitions[at] = definitions[at], lead
	}
}

// compareDefinitions puts first the definition whose labels govern the service: an app that has the name by
// its own id, or else the most senior of the deployment group.
func compareDefinitions(a, b Definition) int {
	order := cmp.Or(
		order.Bools(a.Exposure == app.Closed, b.Exposure == app.Closed),
		order.Bools(a.Deployment != nil, b.Deployment != nil),
	)
	if order == 0 && a.Deployment != nil {
		order = compareSeniority(a.Deployment, b.Deployment)
	}
	return cmp.Or(order, cmp.Compare(a.App, b.App))
}

// compareSeniority puts first the app that started first, or else the one that names no share or the larger one. What the
// definitions say counts before any override, so that an operator's label puts no other app in charge.
func compareSeniority(a, b *app.Deployment) int {
	size := func(share *int) int { return *cmp.Or(share, new(math.MaxInt)) }
	return cmp.Or(
		order.Bools(a.IsByOverride, b.IsByOverride),
		a.StartedAt.Compare(b.StartedAt),
		cmp.Compare(size(b.DefinedShare), size(a.DefinedShare)),
		cmp.Compare(size(b.Share), size(a.Share)),
	)
}

// grewAt returns when an app was last scaled up. full is the size at which a deployment leaves it.
func (def Definition) grewAt(full int) time.Time {
	d := def.Deployment
	if d.Instances >= full && app.CountLive(def.Tasks) <= d.Instances {
		return d.ScaledAt
	}
	return d.LaunchedAt
}

// drainOldest drains as many of the old app's tasks as marathon-lb would, and returns that app.
func drainOldest(members []Member, group []Definition, drains app.Overrides) Definition {
	old, young, target := 0, len(group)-1, 1
	if group[young].Deployment.Stepwise {
		// The deployment script rolls back by scaling the old app up. Scaling it down is how it goes forward.
		full := group[young].Deployment.TargetInstances
		if group[old].grewAt(full).After(group[young].grewAt(full)) {
			old, young = young, old
		}
		target = group[young].Deployment.TargetInstances
	}
	healthy, unknown, drainsOf := 0, 0, drains.DrainMatcher()
	for _, task := range members[young].Tasks {
		switch {
		case task.Leaving, drainsOf(&task) != nil:
		case task.IsFit():
			healthy++
		case task.State == app.Unknown:
			unknown++
		}
	}
	tasks := slices.Clone(members[old].Tasks)
	// A task that is being killed no longer counts among the instances, and must stay drained.
	size := max(group[old].Deployment.Instances, app.CountLive(tasks))
	toDrain := func(healthy int) int { return min(healthy, max(0, healthy+size-target)) }
	place := 0
	for i := range tasks {
		t := &tasks[i]
		if t.State == app.Ended {
			continue
		}
		place++
		switch {
		case place > toDrain(healthy+unknown) || !t.Addr.IsValid():
		case place <= toDrain(healthy):
			t.State, t.Reason = app.Drained, "its deployment group is moving to "+group[young].App
		case t.State == app.Serving:
			// Whether it should be drained is not known, so it stays as it is.
			t.State, t.Reason = app.Presumed, "its deployment group is waiting for the health checks of "+group[young].App
		}
	}
	members[old].Tasks = tasks
	// A rollback must not put the laxer of two apps in charge.
	if !group[old].Enforces(group[0].Service) {
		return group[0]
	}
	return group[old]
}
