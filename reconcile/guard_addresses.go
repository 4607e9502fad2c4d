package reconcile

import (
	"iter"
	"net/netip"
)

// heldServer is a server that stays though the source does not vouch for its task.
type heldServer struct {
	service string
	*ServerSpec
}

func (g *guard) heldServers() (servers []heldServer) {
	for service, held := range g.holds {
		for _, h := range held {
			if h.server != nil {
				servers = append(servers, heldServer{service, h.server})
			}
		}
	}
	return servers
}

// unservedPorts are the ports of an app that no service leads to.
type unservedPorts struct {
	// prefix is how the names of the app's services would begin.
	prefix string
	tasks  []Task
}

func unservedPortsOf(app App) *unservedPorts {
	if len(app.Unserved) == 0 {
		return nil
	}
	return &unservedPorts{app.prefix(), app.Unserved}
}

// liveTasks yields the tasks that are known to have their addresses, each with its app's prefix.
func liveTasks(services map[string]*service, unserved map[string]*unservedPorts) iter.Seq2[string, *Task] {
	return func(yield func(string, *Task) bool) {
		for name, s := range services {
			if s == nil {
				continue
			}
			for task := range s.tasks {
				if task.State.HoldsAddress() && !yield(appPrefix(name), task) {
					return
				}
			}
		}
		for _, ports := range unserved {
			for i := 0; ports != nil && i < len(ports.tasks); i++ {
				if !yield(ports.prefix, &ports.tasks[i]) {
					return
				}
			}
		}
	}
}

// addressBook finds servers by the address of a task. A task whose host was not looked up has only
// a port, so each server is under that too.
type addressBook map[netip.AddrPort][]heldServer

func newAddressBook(servers []heldServer) addressBook {
	book := addressBook{}
	for _, server := range servers {
		port := netip.AddrPortFrom(netip.Addr{}, server.Addr.Port())
		book[server.Addr], book[port] = append(book[server.Addr], server), append(book[port], server)
	}
	return book
}

// reassigned returns the held servers at whose address another app has a task. It reads every task
// that it is given, which only a held removal is worth.
func reassigned(held []heldServer, services map[string]*service, unserved map[string]*unservedPorts) map[heldServer]bool {
	if len(held) == 0 || len(services)+len(unserved) == 0 {
		return nil
	}
	book, found := newAddressBook(held), map[heldServer]bool{}
	for prefix, task := range liveTasks(services, unserved) {
		for _, server := range book[task.Addr] {
			// A host that was not looked up is known by the name that it gives a server.
			isThere := task.Addr.IsValid() || (Server{Name: server.Name, Addr: server.Addr}).isNamedAfter(task.Host)
			if isThere && prefix != appPrefix(server.service) {
				found[server] = true
			}
		}
	}
	return found
}

// releaseReassigned lets go of servers that would send one app's traffic to another's task.
func releaseReassigned(verdicts map[*change]hold, d *desired) {
	var held []heldServer
	for c := range verdicts {
		if c.server != nil {
			held = append(held, heldServer{c.Service, c.server})
		}
	}
	found := reassigned(held, d.services, d.unserved)
	for c := range verdicts {
		if found[heldServer{c.Service, c.server}] {
			c.Reason, c.loss, c.urgent = "its address now belongs to another app", lossCertain, true
			delete(verdicts, c)
		}
	}
}
