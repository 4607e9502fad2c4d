package marathon

import (
	"slices"

	"github.com/pacer/pacer/reconcile"
)

// Outline is what [Options.Expose] is told of an app. Its services will lead to the port that its
// tasks list first, or else to the first of ipAddress.discovery.
type Outline struct {
	ID string
	// Earlier marks a definition that has been replaced, though tasks still run it. It lists no tasks,
	// and only what [reconcile.TaskSettings] holds is taken from its services.
	Earlier bool
	// Servable is false if there is no such TCP port, or the app is outside [Options.Groups].
	Servable bool
	// ServicePort is that port's, and ServicePorts are those of all.
	ServicePort  uint16
	ServicePorts []uint16
	// CheckProtocol and CheckPath describe the first health check that is "HTTP" or "HTTPS", which is
	// the only one that HAProxy will mirror. They are empty if there is none.
	CheckProtocol, CheckPath string
	// TaskPorts has the host ports of each task, by its id.
	TaskPorts map[string][]uint16
	// Env may hold secrets. A value that is not text is a NUL.
	Env map[string]string
}

func outlineOf(w *workload) Outline {
	outline := Outline{ID: w.id, Earlier: w.earlier, TaskPorts: map[string][]uint16{}, Env: map[string]string{}}
	for _, p := range w.definition.ports {
		outline.ServicePorts = append(outline.ServicePorts, p.service)
	}
	if c, _ := w.definition.firstWebCheck(); c != nil {
		outline.CheckProtocol, outline.CheckPath = c.protocolName(), c.Path
	}
	for _, t := range w.tasks {
		outline.TaskPorts[t.ID] = t.Ports
	}
	for key, value := range w.environment() {
		outline.Env[key] = string(value)
	}
	return outline
}

func (o Options) exposeOutline(w *workload) exposure {
	if w.pod {
		return exposure{}
	}
	ports, outline := w.definition.ports, outlineOf(w)
	n := slices.IndexFunc(ports, func(p port) bool { return p.slot == 0 || p.discovered })
	e, origin := readGroupOnly(w, n, o.Groups)
	outline.Servable = e.meant && n >= 0 && !ports[n].udp
	if outline.Servable {
		outline.ServicePort = ports[n].service
	}
	exposed := o.Expose(outline)
	e.app.Problems, e.app.Labels = exposed.Problems, append(exposed.Labels, e.app.Labels...)
	if !outline.Servable {
		return e
	}
	first := portOffer{ports: checkChoice{own: n, lender: noPort, target: noPort, firstWeb: true}, number: outline.ServicePort}
	for _, service := range exposed.Services {
		service.Origin = origin
		e.offers = append(e.offers, offer{portOffer: first, service: service, weight: reconcile.DefaultWeight})
	}
	return e
}
