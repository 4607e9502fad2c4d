package tasks

import (
	"cmp"
	"math"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/marathon/internal/labels"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// fill gives a service its health check and its tasks, and notes in isServed the ports that it leads to.
func (d *draft) fill(spec labels.ServiceSpec, tasks []judged, isServed map[portOf]bool) app.Service {
	service := spec.Service
	wanted := binding{port: spec.Checks.Own, upstream: spec.Upstream, checkCopy: d.newest.copyCheck(spec.Checks, service.Profile.Mode)}
	service.CheckPath, service.Profile.HTTPCheck = wanted.path, wanted.path != ""
	service.RepeatsCheck = wanted.isWhole
	if wanted.pathErr != nil {
		d.problemf(app.CheckUnsupported, "HAProxy checks port %d by connecting only, because of the health check's path: %v", spec.Checks.Own, wanted.pathErr)
	}
	if d.workload.ScaledToZero && len(tasks) == 0 && d.workload.Err == nil {
		suspend(&service)
	}
	if service.Exposure == app.Closed {
		return service
	}
	bindings := map[*definition]binding{d.newest: wanted}
	for older, positions := range d.counterparts {
		bindings[older] = older.bind(positions[spec.Checks.Own], &service, spec.Checks)
	}
	for own, b := range bindings {
		isServed[portOf{own, b.port}] = true
	}
	service.Tasks = make([]app.Task, len(tasks))
	for i, j := range tasks {
		t := &service.Tasks[i]
		*t = app.Task{ID: j.ID, Host: j.Host, State: j.verdict.state, Reason: j.verdict.reason, Leaving: j.State == workload.Killing, Weight: spec.Weight}
		t.IsOutdated = service.Deployment != nil && j.definition != d.newest
		lacks := "it was started before the app had this port"
		own := bindings[j.definition]
		if own.port != workload.NoPort {
			lacks = "it has no address or port yet"
			t.Addr, t.Settings = j.definition.Endpoint(j.Task, own.port), own.settings
			own.upstream.Redirect(t)
			if own.upstream.Host != "" && !slices.Contains(d.fixedNames, fixedName{service.Name, t.Host}) {
				d.fixedNames = append(d.fixedNames, fixedName{service.Name, t.Host})
			}
			t.ID = j.IDAt(j.definition.Ports[own.port])
			// A check that the task was not started with could take it out.
			if !j.guessed && !j.definition.isGuess {
				t.Check = own.of(j.Task, j.definition)
			}
			if t.State == app.Failing && t.Check != nil && own.isWhole {
				t.State = app.Suspect
			}
		}
		switch {
		case t.Addr.Port() == 0 && j.Runs():
			t.State, t.Reason = app.Pending, lacks
		case j.guessed:
			doubt(t, "the definition that it was started from could not be read")
		case spec.Doubt != "":
			doubt(t, spec.Doubt)
		}
	}
	return service
}

// suspend lets go of the neighbours, as marathon-lb writes no rule for a suspended app. In a deployment group,
// its labels may be for the other's tasks.
func suspend(s *app.Service) {
	if s.Deployment == nil && !s.NoLabels {
		s.IsSuspended, s.GuardsHosts, s.Priority = true, false, math.MinInt32
	}
}

// fixedName is a name that a server line gives to the tasks of a service.
type fixedName struct{ service, name string }

// checkUpstreams takes out the tasks whose fixed name has resolved to an address that is not allowed.
func (d *draft) checkUpstreams(allowed []netip.Prefix) {
	for i := 0; len(d.fixedNames) > 0 && i < len(d.app.Services); i++ {
		s := &d.app.Services[i]
		for n := range s.Tasks {
			t := &s.Tasks[n]
			addr := t.Addr.Addr()
			if !addr.IsValid() || labels.IsAllowedUpstream(allowed, addr) || !slices.Contains(d.fixedNames, fixedName{s.Name, t.Host}) {
				continue
			}
			d.problemf(labels.UpstreamNotAllowed,
				"the server line of %s names %q, whose address %s is not inside any --allow-upstream: add its range there if apps may reach it", s.Name, t.Host, addr)
			t.Addr, t.State, t.Reason = netip.AddrPort{}, app.Pending, "its server line leads to an address that is not allowed"
		}
	}
}

// portOf is a position among the ports of a definition.
type portOf struct {
	definition *definition
	n          int
}

// noteUnserved lists the ports of live tasks that no service leads to. Their hosts are not looked up.
func (d *draft) noteUnserved(isServed map[portOf]bool) {
	for _, t := range d.workload.Tasks {
		own := d.definitionOf(t)
		if d.counterparts[own] == nil {
			own = d.newest
		}
		for n := range own.Ports {
			if isServed[portOf{own, n}] || !t.Lifecycle().HoldsAddress() {
				continue
			}
			if addr := own.Endpoint(t, n); addr.Port() != 0 {
				d.app.Unserved = append(d.app.Unserved, app.Task{Host: t.Host, Addr: addr})
			}
		}
	}
	slices.SortFunc(d.app.Unserved, func(a, b app.Task) int { return cmp.Or(a.Addr.Compare(b.Addr), cmp.Compare(a.Host, b.Host)) })
}
