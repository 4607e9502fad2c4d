package marathon

import (
	"cmp"
	"net/netip"
	"slices"

	"github.com/pacer/pacer/marathon/internal/template"
	"github.com/pacer/pacer/reconcile"
)

// exposure is what a workload asks of the load balancer, apart from its tasks.
type exposure struct {
	// app has only Problems, Labels, Membership, ForeignRules and Unreadable.
	app    reconcile.App
	offers []offer
	// meant is set if the workload is for this load balancer even if it has no offer.
	meant bool
}

// offer is a service that has yet to be given its tasks.
type offer struct {
	portOffer
	service reconcile.Service
	weight  int
	// doubt, if set, is why no task may be added.
	doubt string
}

// portOffer says where a service finds its tasks, and how its port can be told from others.
type portOffer struct {
	ports checkChoice
	// number is the service port, and hosts are the routes by host name.
	number   uint16
	hosts    []reconcile.Route
	upstream upstream
}

// checkChoice holds the positions of the ports that decide how a service is checked.
type checkChoice struct {
	// own is the service's port. If that has no check, it borrows lender's.
	own, lender int
	// target overrides the port that is checked.
	target int
	// firstWeb takes [definition.firstWebCheck] instead, whichever port that is on.
	firstWeb bool
	// unchecked and connectOnly are set by templates that leave out the check, or its request.
	unchecked, connectOnly bool
}

// checked returns the position of the port that HAProxy checks.
func (c checkChoice) checked() int {
	if c.target == noPort {
		return c.own
	}
	return c.target
}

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
