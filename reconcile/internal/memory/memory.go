// Package memory keeps what is leaving each service, from the moment that the source or a restart of HAProxy
// takes it away until a pass has dealt with that.
//
// It is pure, and decides nothing: the planner and the guard do.
package memory

import (
	"maps"
	"net/netip"
	"slices"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/order"
)

// Memory is all that a worker remembers of removals, by service. A service is in it from the moment that
// the source or a restart of HAProxy changes it, until a pass has dealt with that and has kept nothing.
// So it is empty while all is well.
type Memory map[string]Service

// Service is what is leaving one service.
type Service struct {
	// Last is set if all of it has left the source, and IsReported if the source has said so of its app.
	Last       *desired.Service
	IsReported bool
	// IsRedefined is set if more than its tasks has changed, and IsNew if the source did not have it before.
	IsRedefined, IsNew bool
	// HasNewShares is set if its apps, or their shares, have changed.
	HasNewShares bool
	// Lost is the service as an earlier HAProxy process had it, until this one has got it.
	Lost *observed.Service
	// Servers is by address. The zero address stands for the service itself, and in the [app.GlobalScope]
	// for the certificates.
	Servers map[netip.AddrPort]Server
	// WaitingSince is when the service's last tasks began to wait for a successor.
	WaitingSince time.Time
	// The [app.GlobalScope] has the certificates that the folder had, and the overrides that HAProxy may lack.
	Certificates []haproxy.Certificate
	Overrides    app.Overrides
}

// Server is a server whose task has changed, or that the source does not vouch for.
type Server struct {
	// Task is complete, if the source has ever listed one at the address. Word of a task's end may come
	// after the read that misses it, and a held server needs its options to be put back.
	Task app.Task
	// HasNews is set if the source has said something new of the address.
	HasNews bool
	// IsLeftover is set if a new HAProxy process began with it, and the last one did not have it: it is from an old save.
	IsLeftover bool
	// Hold is set if the guard keeps the server.
	Hold *Hold
	// Kept is set if it stays because it answers, or waits for a successor.
	Kept *haproxy.ServerSpec
}

// edit changes what is remembered of a service, and adds it if need be.
func (m Memory) edit(service string, change func(*Service)) {
	d := m[service]
	change(&d)
	m[service] = d
}

func (d *Service) editServer(addr netip.AddrPort, change func(*Server)) {
	server := d.Servers[addr]
	change(&server)
	lazy.Set(&d.Servers, addr, server)
}

// WithoutTasks returns the source's last word on a service that has left it, or else an empty service.
func (d Service) WithoutTasks() *desired.Service {
	if d.Last == nil {
		return &desired.Service{}
	}
	return &desired.Service{Service: d.Last.Service, App: d.Last.App}
}

// noteChange takes in how the source has changed a service. Either version may be nil.
func (d *Service) noteChange(last, next *desired.Service) {
	if next != nil {
		d.Last, d.IsReported = nil, false
	} else if last != nil {
		d.Last = last
	}
	d.IsNew = d.IsNew || last == nil
	d.IsRedefined = d.IsRedefined || last == nil || next == nil || !app.EqualButForTasks(last.Service, next.Service)
	d.HasNewShares = d.HasNewShares || last != nil && next != nil && !next.HasSharesOf(last)
	if last == nil {
		return
	}
	for member, task := range last.TasksUnlike(next) {
		_, stays := slices.BinarySearchFunc(next.TasksOf(member.App), *task, app.CompareTasks)
		d.editServer(task.Addr, func(server *Server) {
			server.HasNews = true
			if !stays {
				server.Task = member.Complete(*task)
			}
		})
	}
	for _, task := range next.TasksUnlike(last) {
		d.editServer(task.Addr, func(server *Server) { server.HasNews = true })
	}
}

// NoteUpdate takes in what an update is about to take away from a desired state. It returns the services
// in the memory that need a pass because of it.
func (m Memory) NoteUpdate(d *desired.State, u desired.Update) (affected []string) {
	for name, next := range u.Services {
		m.edit(name, func(s *Service) { s.noteChange(d.Services[name], next) })
	}
	for _, summary := range u.Apps {
		for i := 0; summary != nil && i < len(summary.ForeignRules); i++ {
			if name := summary.ForeignRules[i].Name; m[name].Servers != nil {
				affected = append(affected, name)
			}
		}
	}
	if u.Overrides != nil && !d.Overrides.Overrides.Equal(u.Overrides.Overrides) {
		m.edit(app.GlobalScope, func(s *Service) { s.noteOverrides(d.Overrides.Overrides, u.Overrides.Overrides) })
	}
	return append(affected, m.noteEnds(u)...)
}

// noteOverrides adds those that are new, and drops those that have been lifted.
func (d *Service) noteOverrides(last, next app.Overrides) {
	isNew := func(o app.Override) bool { return !o.Equal(last[o.OverrideKey]) }
	stays := func(o app.Override) bool { return last[o.OverrideKey].Kind == "" || next[o.OverrideKey].Kind != "" }
	d.Overrides = d.Overrides.Only(stays).With(next.Only(isNew))
}

// noteEnds takes in the apps and tasks whose end an update reports, and returns the services that they have left.
func (m Memory) noteEnds(u desired.Update) (affected []string) {
	if len(u.Ended)+len(u.Described) == 0 {
		return nil
	}
	for name, d := range m {
		if d.Last != nil && !d.IsReported && u.Described[d.Last.App] {
			m.edit(name, func(d *Service) { d.IsReported = true })
			affected = append(affected, name)
		}
		for addr, server := range d.Servers {
			if u.Ended[server.Task.ID] {
				d.editServer(addr, func(server *Server) { server.Task.State, server.HasNews = app.Ended, true })
				affected = append(affected, name)
			}
		}
	}
	return affected
}

// NoteCertificates takes in the set, which may be nil, that another has replaced. Of each file it keeps the last version.
func (m Memory) NoteCertificates(last *desired.CertificateSet, asking certs.HostAuthorities) {
	if last == nil {
		return
	}
	m.edit(app.GlobalScope, func(d *Service) {
		d.Certificates = order.Union(last.Lines(asking), d.Certificates, func(c haproxy.Certificate) string { return haproxy.CertificateFile(c.Name) })
	})
}

// NoteRestart takes in all that a process had, once another has replaced it.
func (m Memory) NoteRestart(o *observed.State) {
	m.edit(app.GlobalScope, func(d *Service) { d.Overrides = o.Overrides.With(d.Overrides) })
	for _, name := range o.Everything() {
		isFromUnfilled := o.LacksFill() && (m[name].Lost == nil || m[name].Lost.IsFromUnfilled)
		if s := m[name].lostWith(o.Service(name)); s != nil {
			s.IsFromUnfilled = isFromUnfilled
			m.edit(name, func(d *Service) { d.Lost = s })
		}
	}
}

// NoteLeftovers takes in the first read of a process whose predecessor was filled, and has been noted.
func (m Memory) NoteLeftovers(o *observed.State) {
	for _, name := range o.Everything() {
		had := map[netip.AddrPort]bool{}
		for i, lost := 0, m[name].Lost; lost != nil && i < len(lost.Servers); i++ {
			had[lost.Servers[i].Addr] = true
		}
		for _, backend := range o.BackendsOf(name) {
			for _, server := range o.Backends[backend].Servers {
				if server.IsServing() && !had[server.Addr] {
					m.edit(name, func(d *Service) { d.editServer(server.Addr, func(s *Server) { s.IsLeftover = true }) })
				}
			}
		}
	}
}

// lostWith returns what is to be restored of a service, given what the process that has ended had of it. If that
// process's own refill had not ended, its rules may be from an old save, so they can only add a policy that refuses clients.
func (d Service) lostWith(had *observed.Service) *observed.Service {
	if had == nil || d.Lost == nil || d.IsRedefined {
		return had.With(d.Lost)
	}
	if d.Lost.IsUnserved {
		return d.Lost
	}
	return d.Lost.With(had).WithRefusalsOf(had)
}

// Settlement is what a pass has left of one service.
type Settlement struct {
	Held map[netip.AddrPort]*Hold
	Kept []desired.KeptServer
	// WaitingSince is as in a [Service].
	WaitingSince time.Time
	// IsDone is unset if anything has failed or must wait. Removed then has the servers that are gone all the same.
	IsDone  bool
	Removed map[netip.AddrPort]bool
	// HasBackend is set if the service's routes lead to one.
	HasBackend bool
}

// Settle records what a pass keeps of a service, and forgets the rest if the pass is done with it.
func (m Memory) Settle(service string, s Settlement) {
	d := m[service]
	for addr, server := range d.Servers {
		isLeftover := server.IsLeftover && (!s.IsDone || s.Held[addr] != nil)
		d.Servers[addr] = Server{Task: server.Task, HasNews: server.HasNews && !s.IsDone, IsLeftover: isLeftover}
	}
	for addr, h := range s.Held {
		d.editServer(addr, func(server *Server) { server.Hold = h })
	}
	for _, kept := range s.Kept {
		d.editServer(kept.Addr, func(server *Server) { server.Kept = kept.ServerSpec })
	}
	d.WaitingSince = s.WaitingSince

	// A held service that had a backend, and has found none, must get one yet.
	lacksBackend := s.Held != nil && !s.HasBackend && d.Lost != nil && !d.Lost.IsUnserved
	if s.IsDone && !lacksBackend {
		d.Lost = nil
	} else if d.Lost != nil {
		d.Lost.Servers = slices.DeleteFunc(d.Lost.Servers, func(server haproxy.Server) bool { return s.Removed[server.Addr] })
	}
	if s.IsDone {
		d.IsRedefined, d.IsNew, d.HasNewShares, d.Overrides = false, false, false, nil
		maps.DeleteFunc(d.Servers, func(_ netip.AddrPort, server Server) bool { return server.Hold == nil && server.Kept == nil })
	}
	if s.IsDone && len(d.Servers) == 0 {
		delete(m, service)
	} else {
		m[service] = d
	}
}

// AllHolds yields each hold, with its service.
func (m Memory) AllHolds(yield func(string, *Hold) bool) {
	for name, d := range m {
		for _, server := range d.Servers {
			if server.Hold != nil && !yield(name, server.Hold) {
				return
			}
		}
	}
}

// HoldsAny reports whether any service is held as another group's, and whether any is for another reason.
func (m Memory) HoldsAny() (hasForeign, hasOwn bool) {
	for _, h := range m.AllHolds {
		hasForeign, hasOwn = hasForeign || h.IsForeign, hasOwn || !h.IsForeign
	}
	return hasForeign, hasOwn
}

// HasLost reports whether HAProxy has yet to get anything that an earlier process had.
func (m Memory) HasLost() bool {
	for _, d := range m {
		if d.Lost != nil {
			return true
		}
	}
	return false
}

// KeptServers returns all that stay though the source does not vouch for their tasks.
func (m Memory) KeptServers() (servers []desired.KeptServer) {
	for name, d := range m {
		for _, server := range d.Servers {
			if server.Kept != nil {
				servers = append(servers, desired.KeptServer{Service: name, ServerSpec: server.Kept})
			} else if server.Hold != nil && server.Hold.Server != nil {
				servers = append(servers, desired.KeptServer{Service: name, ServerSpec: server.Hold.Server})
			}
		}
	}
	return servers
}

// KeepsAny reports whether a server stays for another reason than the guard's.
func (d Service) KeepsAny() bool {
	for _, server := range d.Servers {
		if server.Kept != nil {
			return true
		}
	}
	return false
}

// Holds has each service's held removals by address, as [Service.Servers] has.
type Holds map[string]map[netip.AddrPort]*Hold

// Hold is the guard's reason to keep a server, a service or the certificates.
type Hold struct {
	Server *haproxy.ServerSpec
	Reason string
	// Since is when the sources began to ask for the removal. It is zero unless time can confirm that.
	Since time.Time
	// IsMass is set if it is held as a part of a mass removal.
	IsMass bool
	// IsForeign is set if the service is another group's.
	IsForeign bool
	// Doubts are those on which it was last judged.
	Doubts desired.Doubts
}

// Reason says why a server is held or, given the zero address, why anything of a service is.
func (h Holds) Reason(service string, addr netip.AddrPort) (reason string) {
	if own := h[service][addr]; own != nil {
		return own.Reason
	}
	if addr.IsValid() {
		return ""
	}
	for _, other := range h[service] {
		reason = max(reason, other.Reason)
	}
	return reason
}
