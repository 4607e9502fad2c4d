package tasks

import (
	"slices"
	"sync/atomic"

	"github.com/pacer/pacer/marathon/internal/labels"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// Overrides are the operators' labels that reads apply. The zero value has none.
type Overrides struct {
	byApp atomic.Pointer[map[string]app.Overrides]
}

// SetLabels is that of an [app.Source].
func (o *Overrides) SetLabels(byApp map[string]app.Overrides) { o.byApp.Store(&byApp) }

// read returns what a workload asks for under the labels that it has now, with a way to give it others.
func (o *Overrides) read(reader *labels.Reader, w *workload.Workload) labels.Result {
	var own app.Overrides
	if byApp := o.byApp.Load(); byApp != nil {
		own = (*byApp)[w.ID]
	}
	result := reader.ReadWith(w, own)
	result.App.Labeller = &labeller{reader, w.WithoutTasks()}
	return result
}

// labeller is an [app.Labeller].
type labeller struct {
	reader   *labels.Reader
	workload *workload.Workload
}

func (l *labeller) Relabel(a app.App, overrides app.Overrides) app.App {
	last, next := l.reader.ReadWith(l.workload, a.Overrides), l.reader.ReadWith(l.workload, overrides)
	problems := slices.DeleteFunc(slices.Clone(a.Problems), func(p app.Problem) bool { return slices.Contains(last.App.Problems, p) })
	services := make([]app.Service, len(next.Specs))
	for i, spec := range next.Specs {
		var isExact bool
		services[i], isExact = carryTasks(spec, last.Specs, a.Services)
		a.Unreadable = a.Unreadable || !isExact
		if l.workload.ScaledToZero && len(services[i].Tasks) == 0 {
			suspend(&services[i])
		}
	}
	a.Services, a.Problems, a.Labels, a.Overrides = services, slices.Concat(problems, next.App.Problems), next.App.Labels, overrides
	a.Group, a.Membership, a.ForeignRules = next.App.Group, next.App.Membership, next.App.ForeignRules
	a.Unreadable = a.Unreadable || next.App.Unreadable
	return a
}

// carryTasks gives a service the tasks that its port has in some others, which were made from the last specs.
// It reports whether a read would give it the same.
func carryTasks(spec labels.ServiceSpec, last []labels.ServiceSpec, services []app.Service) (s app.Service, isExact bool) {
	s = spec.Service
	n := slices.IndexFunc(last, func(other labels.ServiceSpec) bool { return other.Checks.Own == spec.Checks.Own })
	at := slices.IndexFunc(services, func(other app.Service) bool { return n >= 0 && other.Name == last[n].Service.Name })
	if at < 0 {
		return s, false
	}
	was, had := last[n], services[at]
	s.CheckPath, s.RepeatsCheck = had.CheckPath, had.RepeatsCheck
	s.Profile.HTTPCheck = had.Profile.HTTPCheck && s.Profile.Mode == app.HTTP
	isExact = was.Checks == spec.Checks && had.Profile.Mode == s.Profile.Mode
	if s.Exposure == app.Closed {
		return s, isExact
	}
	isExact = isExact && had.Exposure != app.Closed && was.Upstream == spec.Upstream && was.Doubt == spec.Doubt
	s.Tasks = slices.Clone(had.Tasks)
	for i := range s.Tasks {
		t := &s.Tasks[i]
		t.Weight = spec.Weight
		if !isExact {
			doubt(t, "Marathon has not been read since its labels changed")
		}
	}
	return s, isExact
}
