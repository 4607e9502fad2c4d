package marathon

import (
	"cmp"
	"fmt"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/reconcile"
)

// upstream is where a server line sends a task's traffic. The zero value is the task's own address and port.
type upstream struct {
	// host is a fixed address or name. With onAgent, it is the task's agent instead.
	host    string
	onAgent bool
	port    uint16
}

func isAllowed(allowed []netip.Prefix, addr netip.Addr) bool {
	return reachable(addr) && slices.ContainsFunc(allowed, func(prefix netip.Prefix) bool { return prefix.Contains(addr.Unmap()) })
}

// readUpstream takes a fixed address only from the ranges that the operator allows, since an app could
// otherwise point the load balancer anywhere. A name is judged by [draft.checkUpstreams] once it has an address.
func (p *portLabels) readUpstream(server template.Server) {
	addr, err := netip.ParseAddr(server.Host)
	if server.Host == "" || isAllowed(p.upstreams, addr) || err != nil && len(p.upstreams) > 0 {
		p.upstream = upstream{host: server.Host, onAgent: server.OnAgent, port: server.Port}
		return
	}
	l := p.labels[labelServerLine]
	p.problemf(UpstreamNotAllowed, "%s sends traffic to %.260q, which is not inside any --allow-upstream: add its range there if apps may reach it", l, server.Host)
	p.needsGuard(l, "has a server that is not a task, which ")
}

// redirect moves a task that has an endpoint to the upstream.
func (u upstream) redirect(t *reconcile.Task) {
	if u == (upstream{}) || t.Addr.Port() == 0 {
		return
	}
	addr := t.Addr.Addr()
	if u.host != "" || u.onAgent {
		t.Host = cmp.Or(u.host, t.Host)
		addr, _ = netip.ParseAddr(t.Host) // A name is looked up later.
	}
	if t.Addr = netip.AddrPortFrom(addr.Unmap(), cmp.Or(u.port, t.Addr.Port())); addr.IsValid() && !reachable(addr) {
		t.Addr = netip.AddrPort{}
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
			if addr := t.Addr.Addr(); !addr.IsValid() || isAllowed(allowed, addr) || !slices.Contains(d.fixedNames, fixedName{s.Name, t.Host}) {
				continue
			}
			problem := reconcile.Problem{App: d.app.ID, Code: UpstreamNotAllowed, Message: fmt.Sprintf(
				"the server line of %s names %q, whose address %s is not inside any --allow-upstream: add its range there if apps may reach it", s.Name, t.Host, t.Addr.Addr())}
			if !slices.Contains(d.app.Problems, problem) {
				d.app.Problems = append(d.app.Problems, problem)
			}
			t.Addr, t.State, t.Reason = netip.AddrPort{}, reconcile.Pending, "its server line leads to an address that is not allowed"
		}
	}
}
