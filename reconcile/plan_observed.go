package reconcile

import (
	"iter"
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/sorted"
	"github.com/pacer/pacer/reconcile/route"
)

// observed is what HAProxy last reported, indexed by service. Between full reads it tells a pass
// what to read again, and never stands in for that read.
type observed struct {
	process haproxy.Process
	// leastConnCrashes is set if adding a server to a leastconn backend could crash the process.
	leastConnCrashes bool
	// facts is nil if the configuration lacks pacer's maps.
	facts *facts
	// backends holds each backend's servers in order of name.
	backends     map[string]haproxy.Backend
	entries      map[haproxy.Key]string
	certificates []string
	// keys lists each service's entries, in order.
	keys map[string]sorted.Set[haproxy.Key]
	// hostRoutes has the services' routes by host.
	hostRoutes route.Index
	// drains are those that the entries record.
	drains app.Drains
	// spares lists each profile's spare backends, in order.
	spares map[app.Profile][]string
	// declared is the result of [observed.indexDeclared].
	declared map[string][]string
	// touched, while not nil, gathers what changes, so that an older full read can be brought up to date.
	touched *touched
}

type touched struct {
	backends map[string]bool
	entries  map[haproxy.Key]bool
	// services have had a pass.
	services map[string]bool
}

// observe indexes a full read, and takes over its maps.
func observe(state haproxy.State) (*observed, error) {
	facts, err := readFacts(state)
	if err != nil {
		return nil, err
	}
	o := &observed{
		process: state.Process, facts: facts, backends: state.Backends, entries: state.Entries,
		certificates: state.Certificates, keys: map[string]sorted.Set[haproxy.Key]{}, spares: map[app.Profile][]string{},
	}
	o.leastConnCrashes = haproxy.ParseVersion(state.Process.Version).CrashesWithLeastConn()
	if o.entries == nil {
		o.entries = map[haproxy.Key]string{}
	}
	for name, backend := range o.backends {
		slices.SortFunc(backend.Servers, haproxy.CompareServers)
		if profile, found := haproxy.SpareProfile(name); found {
			o.spares[profile] = append(o.spares[profile], name)
		}
	}
	o.declared = o.indexDeclared()
	keys := map[string][]haproxy.Key{}
	for key, value := range o.entries {
		if service := entry.ServiceOf(key, value); service != "" {
			keys[service] = append(keys[service], key)
			o.hostRoutes.Add(entry.MatchOf(key))
		} else {
			o.noteDrain(key, value, true)
		}
	}
	for _, names := range o.spares {
		slices.Sort(names)
	}
	for service, own := range keys {
		o.keys[service] = sorted.Of(own, haproxy.CompareKeys)
	}
	return o, nil
}

func (o *observed) setBackend(name string, backend haproxy.Backend, exists bool) {
	if o.touched != nil {
		o.touched.backends[name] = true
	}
	if exists {
		o.backends[name] = backend
	} else {
		delete(o.backends, name)
	}
}

func (o *observed) setEntry(key haproxy.Key, value string, exists bool) {
	if o.touched != nil {
		o.touched.entries[key] = true
	}
	o.noteDrain(key, value, exists)
	last, existed := o.entries[key]
	if existed == exists && (!exists || last == value) {
		return
	}
	if service := entry.ServiceOf(key, last); existed && service != "" {
		o.hostRoutes.Remove(entry.MatchOf(key))
		o.keys[service] = o.keys[service].Without(key, haproxy.CompareKeys)
		if len(o.keys[service]) == 0 {
			delete(o.keys, service)
		}
	}
	if !exists {
		delete(o.entries, key)
		return
	}
	o.entries[key] = value
	if service := entry.ServiceOf(key, value); service != "" {
		o.keys[service] = o.keys[service].With(key, haproxy.CompareKeys)
		o.hostRoutes.Add(entry.MatchOf(key))
	}
}

// keysIn yields a service's entries in some tables, without a look at its others.
func (o *observed) keysIn(service string, tables ...haproxy.Table) iter.Seq[haproxy.Key] {
	return func(yield func(haproxy.Key) bool) {
		for _, table := range tables {
			for key := range o.keys[service].From(haproxy.Key{Table: table}, haproxy.CompareKeys) {
				if key.Table != table {
					break
				}
				if !yield(key) {
					return
				}
			}
		}
	}
}

// routesOf yields a service's routes, in the order of their keys.
func (o *observed) routesOf(service string) iter.Seq[route.Route] {
	return func(yield func(route.Route) bool) {
		for key := range o.keysIn(service, haproxy.AppIDs, haproxy.Hosts, haproxy.Ports) {
			if !yield(entry.ParseRoute(entry.MatchOf(key), o.entries[key])) {
				return
			}
		}
	}
}

// routeAt returns the route that HAProxy has for a match. It has no rule if there is none.
func (o *observed) routeAt(m route.Match) route.Route {
	return entry.ParseRoute(m, o.entries[entry.RouteKey(m)])
}

// holder returns the service that a match leads to. That is empty if it has no entry, or an operator's.
func (o *observed) holder(m route.Match) (service string, exists bool) {
	key := entry.RouteKey(m)
	value, exists := o.entries[key]
	return entry.ServiceOf(key, value), exists
}

// leadsTo reports whether a match leads to a service.
func (o *observed) leadsTo(m route.Match, service string) bool {
	holder, _ := o.holder(m)
	return holder == service
}

// update takes in the answer to a partial query.
func (o *observed) update(query haproxy.Query, state haproxy.State) {
	for i, name := range slices.Concat(query.Servers, query.Backends) {
		last := o.backends[name]
		backend, exists := state.Backends[name]
		if i < len(query.Servers) || backend.Mode == "" {
			backend.ID, backend.Mode, backend.Balance, backend.Unpublished = last.ID, last.Mode, last.Balance, last.Unpublished
		}
		slices.SortFunc(backend.Servers, haproxy.CompareServers)
		for j, server := range backend.Servers {
			if server.Weight != haproxy.UnknownWeight {
				continue
			}
			if at, found := last.Find(server.Name); found {
				backend.Servers[j].Weight = last.Servers[at].Weight
			}
		}
		o.setBackend(name, backend, exists)
	}
	for _, key := range query.Entries {
		value, exists := state.Entries[key]
		o.setEntry(key, value, exists)
	}
}

// catchUp copies in what has been touched in newer since o was read.
func (o *observed) catchUp(newer *observed, touched *touched) {
	for name := range touched.backends {
		backend, exists := newer.backends[name]
		o.setBackend(name, backend, exists)
	}
	for key := range touched.entries {
		value, exists := newer.entries[key]
		o.setEntry(key, value, exists)
	}
}

// record takes in a command that succeeded.
func (o *observed) record(c haproxy.Command) {
	switch {
	case c.Certificate != nil:
		o.certificates = slices.DeleteFunc(o.certificates, func(name string) bool { return name == c.Certificate.Name })
		if c.Verb == haproxy.AddCertificate && strings.HasPrefix(c.Certificate.Name, certs.Prefix) {
			o.certificates = append(o.certificates, c.Certificate.Name)
		}
	case c.Key != haproxy.Key{}:
		o.setEntry(c.Key, c.Value, c.Verb != haproxy.DeleteEntry)
	case c.Server != nil:
		if backend, exists := o.backends[c.Backend]; exists {
			o.setBackend(c.Backend, o.withServerChanged(backend, c), true)
		}
	case c.Verb == haproxy.AddBackend:
		o.setBackend(c.Backend, haproxy.Backend{Mode: c.Profile.Mode, Balance: c.Profile.Balance, Unpublished: true}, true)
	default:
		backend, exists := o.backends[c.Backend]
		backend.Unpublished = c.Verb == haproxy.UnpublishBackend
		o.setBackend(c.Backend, backend, exists && c.Verb != haproxy.DeleteBackend)
	}
}

func (o *observed) withServerChanged(backend haproxy.Backend, c haproxy.Command) haproxy.Backend {
	at, found := backend.Find(c.Server.Name)
	switch {
	case !found && c.Verb == haproxy.AddServer:
		server := haproxy.Server{Name: c.Server.Name, Addr: c.Server.Addr, ID: c.Server.ID, Weight: app.DefaultWeight, Maint: true}
		if o.process.Can.AddOptions {
			server.Weight, server.CheckStopped = c.Server.Weight, c.Server.Check != nil
		} else {
			server.ID = 0
		}
		backend.Servers = slices.Insert(backend.Servers, at, server)
	case !found:
	case c.Verb == haproxy.DeleteServer:
		backend.Servers = slices.Delete(backend.Servers, at, at+1)
	case c.Verb == haproxy.EnableServer || c.Verb == haproxy.DisableServer:
		backend.Servers[at].Maint = c.Verb == haproxy.DisableServer
	case c.Verb == haproxy.StartCheck || c.Verb == haproxy.StopCheck:
		backend.Servers[at].CheckRunning, backend.Servers[at].CheckStopped = c.Verb == haproxy.StartCheck, c.Verb == haproxy.StopCheck
	case c.Verb == haproxy.SetWeight:
		backend.Servers[at].Weight = c.Server.Weight
	}
	return backend
}

// owner returns the service that pacer made or claimed a backend for.
func (o *observed) owner(backend string) string {
	key := haproxy.Owners.Key(backend)
	return entry.ServiceOf(key, o.entries[key])
}

// isDeclared reports whether an operator's configuration has a backend of this name.
func (o *observed) isDeclared(backend string) bool {
	_, exists := o.backends[backend]
	_, isMade := o.entries[haproxy.Owners.Key(backend)]
	return exists && !isMade
}

// backendsOf lists the backends whose servers are a service's, even those that are only claimed so
// far. A spare that nobody has claimed passes for a service of its own, so that it gets emptied.
func (o *observed) backendsOf(service string) []string {
	var names []string
	if o.isDeclared(service) {
		names = append(names, service)
	}
	for key := range o.keysIn(service, haproxy.Owners) {
		names = append(names, key.Name)
	}
	return names
}

// bound returns the backend that a service's routes lead to, or "" if they lead nowhere.
func (o *observed) bound(service string) string {
	backend := entry.Settings.Backend.Of(o.entries[haproxy.Services.Key(service)])
	if o.facts == nil {
		backend = service
	}
	if _, exists := o.backends[backend]; exists && slices.Contains(o.backendsOf(service), backend) {
		return backend
	}
	return ""
}

// isManaged reports whether a backend's servers can be pacer's.
func (o *observed) isManaged(backend string) bool {
	return haproxy.IsSpare(backend) || app.IsServiceName(backend) || o.owner(backend) != ""
}

func (o *observed) isFreeSpare(backend string) bool {
	return o.isDeclared(backend) && len(o.backends[backend].Servers) == 0
}

// isFilled reports whether HAProxy has a record that it was filled.
func (o *observed) isFilled() bool { return o.entries[entry.FilledKey] != "" }

// lacksFill reports whether HAProxy can keep that record, and does not have it.
func (o *observed) lacksFill() bool { return o.facts != nil && !o.isFilled() }

// serving counts pacer's servers that take traffic.
func (o *observed) serving() int {
	count := 0
	for name, backend := range o.backends {
		if !o.isManaged(name) {
			continue
		}
		for _, server := range backend.Servers {
			if server.IsServing() {
				count++
			}
		}
	}
	return count
}
