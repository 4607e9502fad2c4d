package desired

import (
	"iter"
	"net/netip"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// KeptServer is a server that stays though the source does not vouch for its task.
type KeptServer struct {
	Service string
	*haproxy.ServerSpec
}

// liveTasks yields the tasks that are known to have their addresses, each with its app's prefix.
func liveTasks(services map[string]*Service, apps map[string]*Summary) iter.Seq2[string, *app.Task] {
	return func(yield func(string, *app.Task) bool) {
		for name, s := range services {
			if s == nil {
				continue
			}
			for task := range s.AllTasks {
				if task.State.HoldsAddress() && !yield(app.Prefix(name), task) {
					return
				}
			}
		}
		for _, app := range apps {
			for i := 0; app != nil && i < len(app.unserved); i++ {
				if !yield(app.Prefix, &app.unserved[i]) {
					return
				}
			}
		}
	}
}

// addressBook finds servers by the address of a task. A task whose host was not looked up has only
// a port, so each server is under that too.
type addressBook map[netip.AddrPort][]KeptServer

func newAddressBook(servers []KeptServer) addressBook {
	book := addressBook{}
	for _, server := range servers {
		port := netip.AddrPortFrom(netip.Addr{}, server.Addr.Port())
		book[server.Addr], book[port] = append(book[server.Addr], server), append(book[port], server)
	}
	return book
}

// Reassigned returns the held servers at whose address another app has a task. It reads every task
// that it is given, which only a held removal is worth.
func Reassigned(held []KeptServer, services map[string]*Service, apps map[string]*Summary) map[KeptServer]bool {
	if len(held) == 0 || len(services)+len(apps) == 0 {
		return nil
	}
	book, found := newAddressBook(held), map[KeptServer]bool{}
	for prefix, task := range liveTasks(services, apps) {
		for _, server := range book[task.Addr] {
			// A host that was not looked up is known by the name that it gives a server.
			isThere := task.Addr.IsValid() || (haproxy.Server{Name: server.Name, Addr: server.Addr}).IsNamedAfter(task.Host)
			if isThere && prefix != app.Prefix(server.Service) {
				found[server] = true
			}
		}
	}
	return found
}
