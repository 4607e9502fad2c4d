package reconcile

import (
	"cmp"
	"net/netip"
)

// heldServer is a server whose removal is held.
type heldServer struct {
	service, name string
	addr          netip.AddrPort
}

func (g *guard) heldServers() []heldServer {
	var servers []heldServer
	for service, holds := range g.holds {
		for key, h := range holds {
			servers = append(servers, heldServer{service, key.server, h.addr})
		}
	}
	return servers
}

// neighbor is an app as far as it has ports that are not served.
type neighbor struct {
	// stem is how the names of the app's services would begin.
	stem  string
	tasks []Task
}

func newNeighbor(app App) *neighbor {
	if len(app.Unserved) == 0 {
		return nil
	}
	return &neighbor{appStem(cmp.Or(app.Group, app.ID)), app.Unserved}
}

// reassigned returns the held servers at whose address another app has a task. It reads every task
// that it is given, which only a held removal is worth.
func reassigned(held []heldServer, services map[string]*service, neighbors map[string]*neighbor) map[heldServer]bool {
	if len(held) == 0 {
		return nil
	}
	byPort, found := map[uint16][]heldServer{}, map[heldServer]bool{}
	for _, server := range held {
		byPort[server.addr.Port()] = append(byPort[server.addr.Port()], server)
	}
	visit := func(stem string, task *Task) {
		for _, server := range byPort[task.Addr.Port()] {
			// A host that was not looked up is known by the name that it gives a server.
			isThere := task.Addr == server.addr || !task.Addr.IsValid() && server.name == serverName(task.Host, server.addr)
			if isThere && stem != stemOf(server.service) {
				found[server] = true
			}
		}
	}
	for name, s := range services {
		if s == nil {
			continue
		}
		for task := range s.tasks {
			if task.State != Ended && task.State != Missing {
				visit(stemOf(name), task)
			}
		}
	}
	for _, n := range neighbors {
		for i := 0; n != nil && i < len(n.tasks); i++ {
			visit(n.stem, &n.tasks[i])
		}
	}
	return found
}

// releaseReassigned lets go of servers that would send one app's traffic to another's task.
func releaseReassigned(verdicts map[*change]verdict, d *desired) {
	var held []heldServer
	for c := range verdicts {
		held = append(held, c.heldServer())
	}
	found := reassigned(held, d.services, d.neighbors)
	for c := range verdicts {
		if found[c.heldServer()] {
			c.Reason, c.loss, c.urgent = "its address now belongs to another app", lossCertain, true
			delete(verdicts, c)
		}
	}
}

func (c *change) heldServer() heldServer { return heldServer{c.Service, c.server.Name, c.server.Addr} }
