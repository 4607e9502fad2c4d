package reconcile

import (
	"net/netip"
	"slices"
)

// releaseReassigned lets go of servers that would send one app's traffic to another's task.
func releaseReassigned(held map[*change]verdict, d *desired) {
	addrs := map[netip.AddrPort][]string{}
	for c := range held {
		addrs[c.server.Addr] = []string{c.Service}
	}
	tenants := d.tenants(addrs)
	for c := range held {
		if isReassigned(d.services[c.Service], tenants[c.server.Addr]) {
			c.Reason, c.loss, c.urgent = "its address now belongs to another service", lossCertain, true
			delete(held, c)
		}
	}
}

// withHeld returns the desired state with held servers wanted again, as their services last had them.
func (d *desired) withHeld(holds map[string]map[serverKey]hold, lastGood map[string]*service) *desired {
	revived, tenants := d.clone(), d.tenants(holdersByAddress(holds))
	for name, held := range holds {
		last, now := lastGood[name], d.services[name]
		if last == nil {
			continue
		}
		isHeld := map[netip.AddrPort]bool{}
		for _, h := range held {
			isHeld[h.addr] = !slices.Contains(d.ended[name], h.addr) && !isReassigned(now, tenants[h.addr])
		}
		s := *last
		if s.members = nil; now != nil {
			s = *now
		}
		ghost := member{app: s.app}
		for task := range last.tasks {
			if isHeld[task.Addr] {
				ghost.tasks = append(ghost.tasks, *task)
				ghost.tasks[len(ghost.tasks)-1].State = Serving
			}
		}
		s.members = append(slices.Clip(s.members), ghost)
		revived.put(name, &s)
	}
	return revived
}

// holdersByAddress lists the services that have a held server at each address.
func holdersByAddress(holds map[string]map[serverKey]hold) map[netip.AddrPort][]string {
	holders := map[netip.AddrPort][]string{}
	for name, held := range holds {
		for _, h := range held {
			holders[h.addr] = append(holders[h.addr], name)
		}
	}
	return holders
}

func isReassigned(own *service, tenants []*service) bool {
	return slices.ContainsFunc(tenants, func(s *service) bool { return own == nil || s.app != own.app })
}
