package marathon

import (
	"slices"

	"github.com/pacer/pacer/marathon/internal/labels"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// Outline is what [Options.Expose] is told of an app. Its services will lead to the port that its
// tasks list first, or else to the first of ipAddress.discovery.
type Outline struct {
	ID string
	// Earlier marks a definition that has been replaced, though tasks still run it. It lists no tasks,
	// and only what [app.TaskSettings] holds is taken from its services.
	Earlier bool
	// Servable is false if there is no such TCP port, or the app is outside [Options.Groups].
	Servable bool
	// ServicePort is that port's, and ServicePorts are those of all.
	ServicePort  uint16
	ServicePorts []uint16
	// CheckProtocol and CheckPath describe the first health check that is "HTTP" or "HTTPS", which is
	// the only one that HAProxy will copy. They are empty if there is none.
	CheckProtocol, CheckPath string
	// TaskPorts has the host ports of each task, by its id.
	TaskPorts map[string][]uint16
	// Env may hold secrets. A value that is not text is a NUL.
	Env map[string]string
}

func outlineOf(w *workload.Workload) Outline {
	outline := Outline{ID: w.ID, Earlier: w.Earlier, TaskPorts: map[string][]uint16{}, Env: map[string]string{}}
	for _, p := range w.Definition.Ports {
		outline.ServicePorts = append(outline.ServicePorts, p.Service)
	}
	if c, _ := w.Definition.FirstWebCheck(); c != nil {
		outline.CheckProtocol, outline.CheckPath = c.ProtocolName(), c.Path
	}
	for _, t := range w.Tasks {
		outline.TaskPorts[t.ID] = t.Ports
	}
	for key, value := range w.Environment() {
		outline.Env[key] = string(value)
	}
	return outline
}

func (o Options) exposeOutline(w *workload.Workload) labels.Result {
	if w.Kind == workload.PodKind {
		return labels.Result{}
	}
	ports, outline := w.Definition.Ports, outlineOf(w)
	n := slices.IndexFunc(ports, func(p workload.Port) bool { return p.Slot == 0 || p.IsDiscovered })
	e, origin := labels.ReadGroupOnly(w, n, o.Groups)
	outline.Servable = e.IsMeant && n >= 0 && !ports[n].IsUDP
	if outline.Servable {
		outline.ServicePort = ports[n].Service
	}
	exposed := o.Expose(outline)
	e.App.Problems, e.App.Labels = exposed.Problems, append(exposed.Labels, e.App.Labels...)
	if !outline.Servable {
		return e
	}
	checks := labels.CheckChoice{Own: n, Fallback: workload.NoPort, Target: workload.NoPort, FirstWeb: true}
	for _, service := range exposed.Services {
		service.Origin = origin
		e.Specs = append(e.Specs, labels.ServiceSpec{Service: service, Number: outline.ServicePort, Checks: checks, Weight: app.DefaultWeight})
	}
	return e
}
