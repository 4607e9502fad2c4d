package reconcile

// heldServer is a server whose removal is held.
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

// reassigned returns the held servers at whose address another app has a task. It reads every task
// that it is given, which only a held removal is worth.
func reassigned(held []heldServer, services map[string]*service, unserved map[string]*unservedPorts) map[heldServer]bool {
	if len(held) == 0 || len(services)+len(unserved) == 0 {
		return nil
	}
	byPort, found := map[uint16][]heldServer{}, map[heldServer]bool{}
	for _, server := range held {
		byPort[server.Addr.Port()] = append(byPort[server.Addr.Port()], server)
	}
	visit := func(prefix string, task *Task) {
		for _, server := range byPort[task.Addr.Port()] {
			// A host that was not looked up is known by the name that it gives a server.
			isThere := task.Addr == server.Addr || !task.Addr.IsValid() && (Server{Name: server.Name, Addr: server.Addr}).isNamedAfter(task.Host)
			if isThere && prefix != appPrefix(server.service) {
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
				visit(appPrefix(name), task)
			}
		}
	}
	for _, ports := range unserved {
		for i := 0; ports != nil && i < len(ports.tasks); i++ {
			visit(ports.prefix, &ports.tasks[i])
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
