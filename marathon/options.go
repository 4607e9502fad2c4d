// Package marathon reads apps and pods from Marathon 0.7.5 to 1.11, and describes each as an
// [app.App].
//
// A [Client] follows a live cluster, and [Saved] reads a reply from a file. Both take an app's
// services from marathon-lb's labels, which docs/labels.md lists. Each app is judged alone: what
// involves several, such as a contested route, is the planner's business.
package marathon

import (
	"context"
	"net"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/marathon/internal/labels"
	"github.com/pacer/pacer/marathon/internal/tasks"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
)

// Options say which apps are served, and how their tasks are reached.
type Options struct {
	// Groups are the values of HAPROXY_GROUP to serve, or "*" for all apps. The default is "external".
	Groups []string
	// Strict serves only the ports that have HAPROXY_{n}_ENABLED.
	Strict bool
	// ThroughAgent reaches a port on a container network by its host port, where it has one.
	ThroughAgent bool
	// AllowUpstream lists the addresses, other than its tasks', that an app's server line may lead to.
	AllowUpstream []netip.Prefix
	// Resolver looks up agents' names. The default is the system's.
	Resolver Resolver
	// Expose, if set, names each app's services in place of the labels, as package bamboo does. They
	// all lead to the port that [Outline] describes, and get their tasks and checks afterwards. Pods
	// are left out, Strict has no effect, and Groups defaults to all apps. Calls may be concurrent.
	Expose func(Outline) app.App
}

// Resolver is the part of [net.Resolver] that looks up a host.
type Resolver interface {
	LookupNetIP(ctx context.Context, network, host string) ([]netip.Addr, error)
}

func newTranslator(o Options) *tasks.Translator {
	if o.Resolver == nil {
		o.Resolver = net.DefaultResolver
	}
	t := tasks.NewTranslator(labels.NewReader(o.Groups, o.Strict, o.AllowUpstream), o.Resolver.LookupNetIP, o.ThroughAgent, o.AllowUpstream)
	if o.Expose != nil {
		t.ReadLabels = o.exposeOutline
	}
	return t
}

// CheckLabels returns the problems that some operators' labels would have, whatever their app's definition.
func CheckLabels(id string, overrides app.Overrides) []app.Problem {
	return labels.CheckAlone(id, overrides)
}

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
