package reconcile

import (
	"slices"
	"time"
)

// lastTaskWait is how long the removal of a service's last tasks may wait for the reads in flight.
const lastTaskWait = 2 * time.Second

// postponedUpdate takes a service's last task. It waits for the reads that may bring a successor,
// since a task that is being killed still answers.
type postponedUpdate struct {
	update
	at, since time.Time
	// kept are the servers that stay meanwhile.
	kept []heldServer
}

func (c *catalog) postpone(u update, since time.Time) {
	p := postponedUpdate{update: u, at: time.Now(), since: since}
	for name := range u.services {
		for addr, task := range c.published[name].tasksByAddress() {
			p.kept = append(p.kept, heldServer{name, &ServerSpec{Name: serverName(task.Host, addr), Addr: addr}})
		}
	}
	c.postponed = append(c.postponed, p)
}

// takesLastTask reports whether an update leaves a service with no task to serve. It is false for
// one that also changes a service's settings, since a limit on access must not wait.
func (c *catalog) takesLastTask(u update) (takes bool) {
	for name, next := range u.services {
		takes = takes || !next.hasFitTask() && (c.published[name].hasFitTask() || losesUnknownTask(c.published[name], next))
	}
	for name, next := range u.services {
		last := c.published[name]
		takes = takes && last != nil && (next == nil && c.apps[last.app] == nil || next != nil && equalButForTasks(last.Service, next.Service))
	}
	return takes
}

// hasFitTask is false for a nil service.
func (s *service) hasFitTask() bool {
	return s != nil && slices.ContainsFunc(s.members, func(m member) bool {
		return slices.ContainsFunc(m.tasks, func(t Task) bool { return t.isFit() })
	})
}

// losesUnknownTask reports whether a task with no verdict, which may have traffic, is gone or has been
// found unfit. Either service may be nil.
func losesUnknownTask(last, next *service) bool {
	remaining := next.tasksByAddress()
	for addr, task := range last.tasksByAddress() {
		if task.State == Unknown && remaining[addr].State != Unknown {
			return true
		}
	}
	return false
}

func (c *catalog) hasPostponed() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.postponed) > 0
}

// release publishes the postponed updates that have nothing more to wait for. Unread has each app
// that is to be read, with the time of its oldest event. The empty id stands for all apps.
func (c *catalog) release(unread map[string]time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	// An app that is new may join any deployment group. Any other bears only on its own services.
	oldest := map[string]time.Time{}
	for id, since := range unread {
		r := c.apps[id]
		if r == nil {
			oldest[globalScope] = earliest(oldest[globalScope], since)
			continue
		}
		for _, s := range r.judged.Services {
			oldest[s.Name] = earliest(oldest[s.Name], since)
		}
	}
	c.releaseIf(func(p postponedUpdate) bool {
		since := oldest[globalScope]
		for name := range p.services {
			since = earliest(since, oldest[name])
		}
		return since.After(p.at) || time.Since(p.at) >= lastTaskWait
	})
}

// releaseReassigned publishes the postponed updates that keep an address which a later one gives
// to another app.
func (c *catalog) releaseReassigned(later update) {
	var kept []heldServer
	for _, p := range c.postponed {
		kept = append(kept, p.kept...)
	}
	if found := reassigned(kept, later.services, later.unserved); len(found) > 0 {
		c.releaseIf(func(p postponedUpdate) bool {
			return slices.ContainsFunc(p.kept, func(server heldServer) bool { return found[server] })
		})
	}
}

// releaseIf publishes some postponed updates, with their services as they are now.
func (c *catalog) releaseIf(isDue func(postponedUpdate) bool) {
	c.postponed = slices.DeleteFunc(c.postponed, func(p postponedUpdate) bool {
		if !isDue(p) {
			return false
		}
		c.merge(p.update)
		for id := range p.unserved {
			if p.unserved[id] = nil; c.apps[id] != nil {
				p.unserved[id] = unservedPortsOf(c.apps[id].judged)
			}
		}
		c.send(p.update, p.since)
		return true
	})
}
