package labels

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/marathon/internal/workload"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/route"
)

// Result is what a workload asks of the load balancer, apart from its tasks.
type Result struct {
	// App has only Problems, Labels, Membership, ForeignRules and Unreadable.
	App   app.App
	Specs []ServiceSpec
	// IsMeant is set if the workload is for this load balancer even if it has no service.
	IsMeant bool
}

// ServiceSpec is a service that has yet to be given its tasks.
type ServiceSpec struct {
	Service app.Service
	// Number is the service port, and Hosts are the routes by host name. They identify the port in another definition.
	Number   uint16
	Hosts    []route.Route
	Checks   CheckChoice
	Upstream Upstream
	Weight   int
	// Doubt, if set, is why no task may be added.
	Doubt string
}

// CheckChoice holds the positions of the ports that decide how a service is checked.
type CheckChoice struct {
	// Own is the service's port. If that has no check, it uses Fallback's.
	Own, Fallback int
	// Target overrides the port that is checked.
	Target int
	// FirstWeb takes [workload.Definition.FirstWebCheck] instead, whichever port that is on.
	FirstWeb bool
	// Unchecked and ConnectOnly are set by templates that leave out the check, or its request.
	Unchecked, ConnectOnly bool
}

// Upstream is where a server line sends a task's traffic. The zero value is the task's own address and port.
type Upstream template.Server

// IsAllowedUpstream reports whether a server line may lead to an address.
func IsAllowedUpstream(allowed []netip.Prefix, addr netip.Addr) bool {
	return workload.IsReachable(addr) && slices.ContainsFunc(allowed, func(prefix netip.Prefix) bool { return prefix.Contains(addr.Unmap()) })
}

// readUpstream takes a fixed address only from the ranges that the operator allows, since an app could
// otherwise point the load balancer anywhere. A name is judged by package tasks once it has an address.
func (p *portLabels) readUpstream(server template.Server) {
	addr, err := netip.ParseAddr(server.Host)
	mayResolveInside := err != nil && len(p.upstreams) > 0
	if server.Host == "" || IsAllowedUpstream(p.upstreams, addr) || mayResolveInside {
		p.Upstream = Upstream(server)
		return
	}
	l := p.labels[labelServerLine]
	p.problemf(UpstreamNotAllowed, "%s sends traffic to %.260q, which is not inside any --allow-upstream: add its range there if apps may reach it", l, server.Host)
	p.needsEnforcing(l, "has a server that is not a task, which ")
}

// Redirect moves a task that has an endpoint to the upstream.
func (u Upstream) Redirect(t *app.Task) {
	if t.Addr.Port() == 0 {
		return
	}
	addr := t.Addr.Addr()
	if u.Host != "" || u.OnAgent {
		t.Host = cmp.Or(u.Host, t.Host)
		addr, _ = netip.ParseAddr(t.Host) // A name is looked up later.
	}
	t.Addr = netip.AddrPortFrom(addr.Unmap(), cmp.Or(u.Port, t.Addr.Port()))
	if addr.IsValid() && !workload.IsReachable(addr) {
		t.Addr = netip.AddrPort{}
	}
}
