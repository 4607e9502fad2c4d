package reconcile

import (
	"iter"
	"net/netip"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// keptServer is a server that stays though the source does not vouch for its task.
type keptServer struct {
	service string
	*haproxy.ServerSpec
}

// liveTasks yields the tasks that are known to have their addresses, each with its app's prefix.
func liveTasks(services map[string]*service, apps map[string]*appSummary) iter.Seq2[string, *app.Task] {
	return func(yield func(string, *app.Task) bool) {
		for name, s := range services {
			if s == nil {
				continue
			}
			for task := range s.tasks {
				if task.State.HoldsAddress() && !yield(app.Prefix(name), task) {
					return
				}
			}
		}
		for _, app := range apps {
			for i := 0; app != nil && i < len(app.unserved); i++ {
				if !yield(app.prefix, &app.unserved[i]) {
					return
				}
			}
		}
	}
}

// addressBook finds servers by the address of a task. A task whose host was not looked up has only
// a port, so each server is under that too.
type addressBook map[netip.AddrPort][]keptServer

func newAddressBook(servers []keptServer) addressBook {
	book := addressBook{}
	for _, server := range servers {
		port := netip.AddrPortFrom(netip.Addr{}, server.Addr.Port())
		book[server.Addr], book[port] = append(book[server.Addr], server), append(book[port], server)
	}
	return book
}

// reassigned returns the held servers at whose address another app has a task. It reads every task
// that it is given, which only a held removal is worth.
func reassigned(held []keptServer, services map[string]*service, apps map[string]*appSummary) map[keptServer]bool {
	if len(held) == 0 || len(services)+len(apps) == 0 {
		return nil
	}
	book, found := newAddressBook(held), map[keptServer]bool{}
	for prefix, task := range liveTasks(services, apps) {
		for _, server := range book[task.Addr] {
			// A host that was not looked up is known by the name that it gives a server.
			isThere := task.Addr.IsValid() || (haproxy.Server{Name: server.Name, Addr: server.Addr}).IsNamedAfter(task.Host)
			if isThere && prefix != app.Prefix(server.service) {
				found[server] = true
			}
		}
	}
	return found
}

// releaseReassigned lets go of servers that would send one app's traffic to another's task.
func releaseReassigned(verdicts map[*change]*hold, d *desired) {
	var held []keptServer
	for c := range verdicts {
		if c.server != nil {
			held = append(held, keptServer{c.Service, c.server})
		}
	}
	found := reassigned(held, d.services, d.apps)
	for c := range verdicts {
		if found[keptServer{c.Service, c.server}] {
			c.Reason, c.loss, c.urgent = "its address now belongs to another app", lossCertain, true
			delete(verdicts, c)
		}
	}
}
