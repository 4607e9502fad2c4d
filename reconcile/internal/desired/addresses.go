package desired

import (
	"net/netip"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// KeptServer is a server that stays though the source does not vouch for its task.
type KeptServer struct {
	Service string
	*haproxy.ServerSpec
}

// Reassigned returns the held servers at whose address another app has a task. It reads every task
// that it is given, which only a held removal is worth.
func Reassigned(held []KeptServer, services map[string]*Service, apps map[string]*Summary) map[KeptServer]bool {
	if len(held) == 0 || len(services)+len(apps) == 0 {
		return nil
	}
	// A task whose host was not looked up has only a port, so each server is under that too.
	byAddress := map[netip.AddrPort][]KeptServer{}
	for _, server := range held {
		port := netip.AddrPortFrom(netip.Addr{}, server.Addr.Port())
		byAddress[server.Addr] = append(byAddress[server.Addr], server)
		byAddress[port] = append(byAddress[port], server)
	}
	found := map[KeptServer]bool{}
	check := func(prefix string, task *app.Task) {
		for _, server := range byAddress[task.Addr] {
			// A host that was not looked up is known by the name that it gives a server.
			isThere := task.Addr.IsValid() || (haproxy.Server{Name: server.Name, Addr: server.Addr}).IsNamedAfter(task.Host)
			if isThere && prefix != app.Prefix(server.Service) {
				found[server] = true
			}
		}
	}
	for name, s := range services {
		for task := range s.AllTasks {
			if task.State.HoldsAddress() {
				check(app.Prefix(name), task)
			}
		}
	}
	for _, summary := range apps {
		for i := 0; summary != nil && i < len(summary.unserved); i++ {
			check(summary.Prefix, &summary.unserved[i])
		}
	}
	return found
}
