package plan

import (
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/order"
)

// A request that has met a closed port can only try again in the backend that it was sent to. So when
// traffic moves to another backend, for a new profile or a new service port, the old one keeps its servers for a moment.

// RetryWait is well above the second that HAProxy can wait before it tries a request again.
const RetryWait = 1500 * time.Millisecond

// awaitsRetries reports whether a service keeps the servers of a backend that it has left for now.
func (p *planner) awaitsRetries(service string) bool {
	if p.MovedAt == nil {
		return false
	}
	movedAt := order.Earliest(p.MovedAt[service], p.Now)
	until := movedAt.Add(RetryWait)
	if !p.Now.Before(until) {
		return false
	}
	p.Moves[service] = movedAt
	p.Expiries[service] = order.Earliest(p.Expiries[service], until)
	return true
}

// isServedByAnotherPort reports whether the app of a service that has gone has a task at an address in
// a service with a backend. It looks only if a later pass will come.
func (p *planner) isServedByAnotherPort(gone string, addr netip.AddrPort) bool {
	if p.MovedAt == nil {
		return false
	}
	if p.siblings == nil {
		p.siblingTasks = map[*desired.Service]map[netip.AddrPort]app.Task{}
		p.siblings = make(map[string][]*desired.Service, len(p.desired.Services))
		for name, s := range p.desired.Services {
			p.siblings[app.Prefix(name)] = append(p.siblings[app.Prefix(name)], s)
		}
	}
	for _, s := range p.siblings[app.Prefix(gone)] {
		b, isInScope := p.placements[s.Name]
		if hasBackend := b.name != "" || !isInScope && p.observed.Bound(s.Name) != ""; !hasBackend {
			continue
		}
		if p.siblingTasks[s] == nil {
			p.siblingTasks[s] = s.TasksByAddress()
		}
		if task := p.siblingTasks[s][addr]; task.MayServe() {
			return true
		}
	}
	return false
}

// keepMovedServers leaves a held service the servers whose tasks have moved to another port, as it may
// still have routes. It returns the endpoints with any that it has added.
func (p *planner) keepMovedServers(s *desired.Service, all []*endpoint) []*endpoint {
	if p.desired.Services[s.Name] != nil || p.Held[s.Name] == nil {
		return all
	}
	for server := range p.knownServers(s.Name) {
		if !server.Maint && p.endpoints[server.Addr] == nil && p.isServedByAnotherPort(s.Name, server.Addr) {
			e := p.keepUnlisted(s, server)
			p.keep(s, e)
			all = append(all, e)
		}
	}
	return all
}

// formerNames returns the services in scope that the app of a service no longer has. Their servers tell
// which of its tasks with no verdict were serving before the service port changed.
func (p *planner) formerNames(service string) (names []string) {
	prefix := app.Prefix(service)
	first, _ := slices.BinarySearch(p.scope, prefix)
	for _, name := range p.scope[first:] {
		if !strings.HasPrefix(name, prefix) {
			break
		}
		if app.Prefix(name) == prefix && name != service && p.desired.Services[name] == nil {
			names = append(names, name)
		}
	}
	return names
}
