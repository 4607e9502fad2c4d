package reconcile

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/order"
)

// memory is all that a worker remembers of removals, by service. A service is in it from the moment that
// the source or a restart of HAProxy changes it, until a pass has dealt with that and has kept nothing.
// So it is empty while all is well.
type memory map[string]departure

// departure is what is leaving one service.
type departure struct {
	// service is set if all of it has left the source, and isReported if the source has said so of its app.
	service    *desired.Service
	isReported bool
	// isRedefined is set if more than its tasks has changed, and isNew if the source did not have it before.
	isRedefined, isNew bool
	// lost is the service as an earlier HAProxy process had it, until this one has got it.
	lost *observed.Service
	// servers is by address. The zero address stands for the service itself, and in the [app.GlobalScope]
	// for the certificates.
	servers map[netip.AddrPort]departingServer
	// waitingSince is when the service's last tasks began to wait for a successor.
	waitingSince time.Time
	// The [app.GlobalScope] has the certificates that the folder had, and the drains that HAProxy may lack.
	certificates []haproxy.Certificate
	drains       app.Drains
}

// departingServer is a server whose task has changed, or that the source does not vouch for.
type departingServer struct {
	// task is complete, if the source has ever listed one at the address. Word of a task's end may come
	// after the read that misses it, and a held server needs its options to be put back.
	task app.Task
	// hasNews is set if the source has said something new of the address.
	hasNews bool
	// hold is set if the guard keeps the server.
	hold *hold
	// kept is set if it stays because it answers, or waits for a successor.
	kept *haproxy.ServerSpec
}

// edit changes the departure of a service, and adds it if need be.
func (m memory) edit(service string, change func(*departure)) {
	d := m[service]
	change(&d)
	m[service] = d
}

func (d *departure) editServer(addr netip.AddrPort, change func(*departingServer)) {
	server := d.servers[addr]
	change(&server)
	lazy.Set(&d.servers, addr, server)
}

// withoutTasks returns the source's last word on a service that has left it, or else an empty service.
func (d departure) withoutTasks() *desired.Service {
	if d.service == nil {
		return &desired.Service{}
	}
	return &desired.Service{Service: d.service.Service, App: d.service.App}
}

// noteChange takes in how the source has changed a service. Either version may be nil.
func (d *departure) noteChange(last, next *desired.Service) {
	if next != nil {
		d.service, d.isReported = nil, false
	} else if last != nil {
		d.service = last
	}
	d.isNew = d.isNew || last == nil
	d.isRedefined = d.isRedefined || last == nil || next == nil || !app.EqualButForTasks(last.Service, next.Service)
	if last == nil {
		return
	}
	for member, task := range last.TasksUnlike(next) {
		_, stays := slices.BinarySearchFunc(next.TasksOf(member.App), *task, app.CompareTasks)
		d.editServer(task.Addr, func(server *departingServer) {
			server.hasNews = true
			if !stays {
				server.task = member.Complete(*task)
			}
		})
	}
	for _, task := range next.TasksUnlike(last) {
		d.editServer(task.Addr, func(server *departingServer) { server.hasNews = true })
	}
}

// noteUpdate takes in what an update is about to take away from a desired state. It returns the services
// in the memory that need a pass because of it.
func (m memory) noteUpdate(d *desired.State, u desired.Update) (affected []string) {
	for name, next := range u.Services {
		m.edit(name, func(s *departure) { s.noteChange(d.Services[name], next) })
	}
	for _, summary := range u.Apps {
		for i := 0; summary != nil && i < len(summary.ForeignRules); i++ {
			if name := summary.ForeignRules[i].Name; m[name].servers != nil {
				affected = append(affected, name)
			}
		}
	}
	if u.Drains != nil && !maps.EqualFunc(d.Drains.Drains, u.Drains.Drains, app.Drain.Equal) {
		m.edit(app.GlobalScope, func(s *departure) { s.drains = u.Drains.Drains })
	}
	return append(affected, m.noteEnds(u)...)
}

// noteEnds takes in the apps and tasks whose end an update reports, and returns the services that they have left.
func (m memory) noteEnds(u desired.Update) (affected []string) {
	if len(u.Ended)+len(u.Described) == 0 {
		return nil
	}
	for name, d := range m {
		if d.service != nil && !d.isReported && u.Described[d.service.App] {
			m.edit(name, func(d *departure) { d.isReported = true })
			affected = append(affected, name)
		}
		for addr, server := range d.servers {
			if u.Ended[server.task.ID] {
				d.editServer(addr, func(server *departingServer) { server.task.State, server.hasNews = app.Ended, true })
				affected = append(affected, name)
			}
		}
	}
	return affected
}

// noteCertificates takes in the set, which may be nil, that another has replaced. Of each file it keeps the last version.
func (m memory) noteCertificates(last *desired.CertificateSet) {
	if last == nil {
		return
	}
	m.edit(app.GlobalScope, func(d *departure) {
		d.certificates = order.Union(slices.Clone(last.Certificates), d.certificates, func(c haproxy.Certificate) string { return haproxy.CertificateFile(c.Name) })
	})
}

// noteRestart takes in all that a process had, once another has replaced it.
func (m memory) noteRestart(o *observed.State) {
	m.edit(app.GlobalScope, func(d *departure) { d.drains = o.Drains.With(d.drains) })
	for _, name := range o.Everything() {
		if s := o.Service(name).With(m[name].lost); s != nil {
			m.edit(name, func(d *departure) { d.lost = s })
		}
	}
}

// settlement is what a pass has left of one service.
type settlement struct {
	held map[netip.AddrPort]*hold
	kept []desired.KeptServer
	// waitingSince is as in a [departure].
	waitingSince time.Time
	// isDone is unset if anything has failed or must wait. Removed then has the servers that are gone all the same.
	isDone  bool
	removed map[netip.AddrPort]bool
	// hasBackend is set if the service's routes lead to one.
	hasBackend bool
}

// settle records what a pass keeps of a service, and forgets the rest if the pass is done with it.
func (m memory) settle(service string, s settlement) {
	d := m[service]
	for addr, server := range d.servers {
		d.servers[addr] = departingServer{task: server.task, hasNews: server.hasNews && !s.isDone}
	}
	for addr, h := range s.held {
		d.editServer(addr, func(server *departingServer) { server.hold = h })
	}
	for _, kept := range s.kept {
		d.editServer(kept.Addr, func(server *departingServer) { server.kept = kept.ServerSpec })
	}
	d.waitingSince = s.waitingSince

	// A held service that has found no backend must get one yet.
	if s.isDone && (s.held == nil || s.hasBackend) {
		d.lost = nil
	} else if d.lost != nil {
		d.lost.Servers = slices.DeleteFunc(d.lost.Servers, func(server haproxy.Server) bool { return s.removed[server.Addr] })
	}
	if s.isDone {
		d.isRedefined, d.isNew, d.drains = false, false, nil
		maps.DeleteFunc(d.servers, func(_ netip.AddrPort, server departingServer) bool { return server.hold == nil && server.kept == nil })
	}
	if s.isDone && len(d.servers) == 0 {
		delete(m, service)
	} else {
		m[service] = d
	}
}

// holds yields each hold, with its service.
func (m memory) holds(yield func(string, *hold) bool) {
	for name, d := range m {
		for _, server := range d.servers {
			if server.hold != nil && !yield(name, server.hold) {
				return
			}
		}
	}
}

// holdsAny reports whether any service is held as another group's, and whether any is on other grounds.
func (m memory) holdsAny() (hasForeign, hasOwn bool) {
	for _, h := range m.holds {
		hasForeign, hasOwn = hasForeign || h.isForeign, hasOwn || !h.isForeign
	}
	return hasForeign, hasOwn
}

// hasLost reports whether HAProxy has yet to get anything that an earlier process had.
func (m memory) hasLost() bool {
	for _, d := range m {
		if d.lost != nil {
			return true
		}
	}
	return false
}

// keptServers returns all that stay though the source does not vouch for their tasks.
func (m memory) keptServers() (servers []desired.KeptServer) {
	for name, d := range m {
		for _, server := range d.servers {
			if server.kept != nil {
				servers = append(servers, desired.KeptServer{Service: name, ServerSpec: server.kept})
			} else if server.hold != nil && server.hold.server != nil {
				servers = append(servers, desired.KeptServer{Service: name, ServerSpec: server.hold.server})
			}
		}
	}
	return servers
}

// keepsAny reports whether a server stays for another reason than the guard's.
func (d departure) keepsAny() bool {
	for _, server := range d.servers {
		if server.kept != nil {
			return true
		}
	}
	return false
}
