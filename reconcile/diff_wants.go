package reconcile

import (
	"cmp"
	"net/netip"
	"slices"
)

// want is the task that speaks for one address of a service.
type want struct {
	*Task
	addr   netip.AddrPort
	member int
	weight int
	// serve and park say that the address should have a server: in service, or in maintenance.
	serve, park bool
	// served is set if any of the service's backends sends the address traffic now.
	served bool
	// server is the one in the service's home that stands for the address, if there is one.
	server *Server
}

// precedence settles which of two tasks at one address speaks for it.
var precedence = [...]int{Serving: 7, Presumed: 6, Unknown: 5, Drained: 4, Failing: 3, Missing: 2, Pending: 1, Ended: 0}

// gatherWants fills p.wants, and returns those that should have a server, in order of address.
func (p *planner) gatherWants(s *service, h home) []*want {
	count := 0
	for _, member := range s.members {
		count += len(member.tasks)
	}
	all := make([]want, 0, count)
	for m, member := range s.members {
		for i := range member.tasks {
			task := &member.tasks[i]
			w := want{Task: task, addr: p.addressOf(s.Name, task), member: m, weight: task.Weight}
			switch rival := p.wants[w.addr]; {
			case !w.addr.IsValid():
			case rival == nil:
				all = append(all, w)
				p.wants[w.addr] = &all[len(all)-1]
			case precedence[w.State] > precedence[rival.State]:
				*rival = w
			}
		}
	}

	p.matchServers(p.observed, s.Name, h.name)
	if p.lost != nil {
		p.matchServers(p.lost, s.Name, "")
	}
	hasVerdicts := slices.ContainsFunc(all, func(w want) bool { return w.served && (w.State == Unknown || w.State == Presumed) })

	wants := make([]*want, 0, len(all))
	for i := range all {
		w := &all[i]
		w.serve = w.State == Serving || w.served && (w.State == Unknown || w.State == Presumed) || w.State == Presumed && !hasVerdicts
		w.park = w.State == Drained
		if w.serve || w.park {
			wants = append(wants, w)
		}
	}
	slices.SortFunc(wants, func(a, b *want) int { return a.addr.Compare(b.addr) })
	return wants
}

// matchServers notes which wants are served, and which have a server in the home.
func (p *planner) matchServers(o *observed, service, home string) {
	for _, backend := range o.backendsOf(service) {
		servers := o.backends[backend].Servers
		for i, server := range servers {
			w := p.wants[server.Addr]
			if w == nil || !server.isOurs() {
				continue
			}
			w.served = w.served || !server.Maint
			if backend == home && (w.server == nil || w.server.Maint && !server.Maint) {
				w.server = &servers[i]
			}
		}
	}
}

// addressOf lets a task whose host did not resolve keep the address that its server has.
func (p *planner) addressOf(service string, task *Task) netip.AddrPort {
	addr, port := task.Addr.Addr().Unmap().WithZone(""), task.Addr.Port()
	if port == 0 {
		return netip.AddrPort{}
	}
	if addr.IsValid() {
		return netip.AddrPortFrom(addr, port)
	}
	o := cmp.Or(p.lost, p.observed)
	for _, backend := range o.backendsOf(service) {
		for _, server := range o.backends[backend].Servers {
			if server.Addr.Port() == port && task.Host != "" && server.Name == serverName(task.Host, server.Addr) {
				return server.Addr
			}
		}
	}
	return netip.AddrPort{}
}

// weigh sets the weights of a canary group.
func (p *planner) weigh(s *service, wants []*want) {
	if !s.canary {
		return
	}
	byMember := make([][]*want, len(s.members))
	total := 0.0
	for _, w := range wants {
		if w.weight = 0; s.members[w.member].share > 0 {
			if byMember[w.member] = append(byMember[w.member], w); len(byMember[w.member]) == 1 {
				total += s.members[w.member].share
			}
		}
	}
	var parties []party
	for m, group := range byMember {
		weights := make([]int, len(group))
		for i, w := range group {
			if weights[i] = UnknownWeight; w.server != nil {
				weights[i] = w.server.Weight
			}
		}
		if len(group) > 0 {
			parties = append(parties, party{share: s.members[m].share / total, weights: weights})
		}
	}
	if len(parties) > 0 && !solveShares(parties) {
		p.report(s.Name, problemf(s.app, ShareInexpressible,
			"weights of 1 to %d cannot give the apps of %s their shares to within a point, so they are only as near as can be: bring the numbers of tasks closer to the shares", MaxWeight, s.Name))
	}
	for i, group := range slices.DeleteFunc(byMember, func(group []*want) bool { return len(group) == 0 }) {
		for j, w := range group {
			w.weight = parties[i].weights[j]
		}
	}
}
