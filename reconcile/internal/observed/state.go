// Package observed indexes what an HAProxy last reported, and says what that does with a request.
//
// It is pure, and does not know what the apps ask for.
package observed

import (
	"iter"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/lazy"
	"github.com/pacer/pacer/reconcile/internal/sorted"
	"github.com/pacer/pacer/reconcile/route"
)

// State is what HAProxy last reported, indexed by service. Between full reads it tells a pass
// what to read again, and never stands in for that read.
type State struct {
	Process haproxy.Process
	// LeastConnCrashes is set if adding a server to a leastconn backend could crash the process.
	LeastConnCrashes bool
	// hashesWholeID is as in a [haproxy.Version].
	hashesWholeID bool
	// Facts is nil if the configuration lacks pacer's maps.
	Facts *Facts
	// Backends holds each backend's servers in order of name.
	Backends     map[string]haproxy.Backend
	Entries      map[haproxy.Key]string
	Certificates []haproxy.Certificate
	Authorities  map[string]int
	// Keys lists each service's entries, in order.
	Keys map[string]sorted.Set[haproxy.Key]
	// HostRoutes has the services' routes by host.
	HostRoutes route.Index
	// Overrides and HostRecords are those that the entries have.
	Overrides   app.Overrides
	HostRecords entry.HostRecords
	// Spares lists each profile's spare backends, in order.
	Spares map[app.Profile][]string
	// Declared is the result of [State.indexDeclared].
	Declared map[string][]string
	// Touched, while not nil, gathers what changes, so that an older full read can be brought up to date.
	Touched *Touched
	// Unsaved, while not nil, gathers what changes for the next save.
	Unsaved *Touched
}

// New indexes a full read, and takes over its maps.
func New(state haproxy.State) (*State, error) {
	facts, err := readFacts(state)
	if err != nil {
		return nil, err
	}
	o := &State{
		Process: state.Process, Facts: facts, Backends: state.Backends, Entries: state.Entries,
		Certificates: state.Certificates, Authorities: state.Authorities, Keys: map[string]sorted.Set[haproxy.Key]{}, Spares: map[app.Profile][]string{},
	}
	version := haproxy.ParseVersion(state.Process.Version)
	o.LeastConnCrashes, o.hashesWholeID = version.CrashesWithLeastConn(), version.HashesWholeID()
	if o.Entries == nil {
		o.Entries = map[haproxy.Key]string{}
	}
	for name, backend := range o.Backends {
		slices.SortFunc(backend.Servers, haproxy.CompareServers)
		if profile, found := haproxy.SpareProfile(name); found {
			o.Spares[profile] = append(o.Spares[profile], name)
		}
	}
	o.Declared = o.indexDeclared()
	keys := map[string][]haproxy.Key{}
	for key, value := range o.Entries {
		if service := entry.ServiceOf(key, value); service != "" {
			keys[service] = append(keys[service], key)
			o.HostRoutes.Add(entry.MatchOf(key))
		} else {
			o.noteRecord(key, value, true)
		}
	}
	for _, names := range o.Spares {
		slices.Sort(names)
	}
	for service, own := range keys {
		o.Keys[service] = sorted.Of(own, haproxy.CompareKeys)
	}
	return o, nil
}

// KeysIn yields a service's entries in some tables, without a look at its others.
func (o *State) KeysIn(service string, tables ...haproxy.Table) iter.Seq[haproxy.Key] {
	return func(yield func(haproxy.Key) bool) {
		for _, table := range tables {
			for key := range o.Keys[service].From(haproxy.Key{Table: table}, haproxy.CompareKeys) {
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

// RoutesOf yields a service's routes, in the order of their keys.
func (o *State) RoutesOf(service string) iter.Seq[route.Route] {
	return func(yield func(route.Route) bool) {
		for key := range o.KeysIn(service, haproxy.AppIDs, haproxy.Hosts, haproxy.Ports) {
			if !yield(entry.ParseRoute(entry.MatchOf(key), o.Entries[key])) {
				return
			}
		}
	}
}

// RouteAt returns the route that HAProxy has for a match. It has no rule if there is none.
func (o *State) RouteAt(m route.Match) route.Route {
	return entry.ParseRoute(m, o.Entries[entry.RouteKey(m)])
}

// Holder returns the service that a match leads to. That is empty if it has no entry, or an operator's.
func (o *State) Holder(m route.Match) (service string, exists bool) {
	key := entry.RouteKey(m)
	value, exists := o.Entries[key]
	return entry.ServiceOf(key, value), exists
}

// LeadsTo reports whether a match leads to a service.
func (o *State) LeadsTo(m route.Match, service string) bool {
	holder, _ := o.Holder(m)
	return holder == service
}

// Owner returns the service that pacer made or claimed a backend for.
func (o *State) Owner(backend string) string {
	key := haproxy.Owners.Key(backend)
	return entry.ServiceOf(key, o.Entries[key])
}

// IsDeclared reports whether an operator's configuration has a backend of this name.
func (o *State) IsDeclared(backend string) bool {
	_, exists := o.Backends[backend]
	_, isMade := o.Entries[haproxy.Owners.Key(backend)]
	return exists && !isMade
}

// BackendsOf lists the backends whose servers are a service's, even those that are only claimed so
// far. A spare that nobody has claimed passes for a service of its own, so that it gets emptied.
func (o *State) BackendsOf(service string) []string {
	var names []string
	if o.IsDeclared(service) {
		names = append(names, service)
	}
	for key := range o.KeysIn(service, haproxy.Owners) {
		names = append(names, key.Name)
	}
	return names
}

// Bound returns the backend that a service's routes lead to, or "" if they lead nowhere.
func (o *State) Bound(service string) string {
	backend := entry.Binding.Backend.Of(o.Entries[haproxy.Bindings.Key(service)])
	if o.Facts == nil {
		backend = service
	}
	if _, exists := o.Backends[backend]; exists && slices.Contains(o.BackendsOf(service), backend) {
		return backend
	}
	return ""
}

// NeedsAddressHash reports whether the servers of a backend get [haproxy.ServerSpec.HashesAddress]. Only the
// socket can give them that.
func (o *State) NeedsAddressHash(balance app.Balance) bool {
	return balance.Hashes() && o.hashesWholeID && o.Process.Can.StartChecks
}

// IsManaged reports whether a backend's servers can be pacer's.
func (o *State) IsManaged(backend string) bool {
	return haproxy.IsSpare(backend) || app.IsServiceName(backend) || o.Owner(backend) != ""
}

// IsFreeSpare reports whether a spare has neither an owner nor a server.
func (o *State) IsFreeSpare(backend string) bool {
	return o.IsDeclared(backend) && len(o.Backends[backend].Servers) == 0
}

// IsFilled reports whether HAProxy has a record that it was filled.
func (o *State) IsFilled() bool { return o.Entries[entry.FilledKey] != "" }

// LacksFill reports whether HAProxy can keep that record, and does not have it.
func (o *State) LacksFill() bool { return o.Facts != nil && !o.IsFilled() }

// CountServing counts pacer's servers that take traffic.
func (o *State) CountServing() int {
	count := 0
	for name, backend := range o.Backends {
		if !o.IsManaged(name) {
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

// HasCertificate reports whether pacer's list has one of some name. The state may be nil.
func (o *State) HasCertificate(name string) bool {
	return o != nil && slices.ContainsFunc(o.Certificates, func(c haproxy.Certificate) bool { return c.Name == name })
}

// HasLineOf reports whether pacer's list has a certificate, for any of its hosts.
func (o *State) HasLineOf(use certs.Use) bool {
	return slices.ContainsFunc(o.Certificates, func(c haproxy.Certificate) bool { return use.Has(c.Name) })
}

// HostAuthorities returns those of the hosts' records. The state may be nil.
func (o *State) HostAuthorities() certs.HostAuthorities {
	if o == nil {
		return nil
	}
	return o.HostRecords.Authorities()
}

// HasDefault reports whether HAProxy's default certificate is some pair. Both may be nil.
func (o *State) HasDefault(pair *certs.Pair) bool {
	return o != nil && pair != nil && o.Entries[entry.DefaultCertificateKey] == pair.Digest
}

// Everything is the scope of a full pass: the services that HAProxy has, and all that are named.
func (o *State) Everything(names ...iter.Seq[string]) []string {
	scope := map[string]bool{app.GlobalScope: true}
	for _, some := range append(names, maps.Keys(o.Keys)) {
		for name := range some {
			scope[name] = true
		}
	}
	for name, backend := range o.Backends {
		if (len(backend.Servers) > 0 || app.IsServiceName(name)) && o.IsDeclared(name) && o.IsManaged(name) {
			scope[name] = true
		}
	}
	return slices.Sorted(maps.Keys(scope))
}

// IsRunning is false for the empty HAProxy that a plan is compared with when it is given none.
func (o *State) IsRunning() bool { return o.Process.ID != "" }

// noteRecord keeps the indexes of the overrides and of the hosts' records in step with an entry.
func (o *State) noteRecord(key haproxy.Key, value string, exists bool) {
	override, isOverride := entry.ParseOverride(key, value)
	host := entry.RecordedHost(key)
	switch {
	case isOverride && exists:
		lazy.Set(&o.Overrides, override.OverrideKey, override)
	case isOverride:
		delete(o.Overrides, override.OverrideKey)
	case host != "" && exists:
		lazy.Set(&o.HostRecords, host, entry.ParseHostRecord(value))
	case host != "":
		delete(o.HostRecords, host)
	}
}

// GraceEnd returns the time in [entry.GraceKey].
func (o *State) GraceEnd() time.Time {
	seconds, _ := strconv.ParseInt(o.Entries[entry.GraceKey], 10, 64)
	return time.Unix(seconds, 0)
}

// Touched is what has changed in a state, or has been read again, since some moment.
type Touched struct {
	Backends map[string]bool
	Entries  map[haproxy.Key]bool
	// Services have had a pass.
	Services map[string]bool
}

// NewTouched returns one that is empty.
func NewTouched() *Touched {
	return &Touched{Backends: map[string]bool{}, Entries: map[haproxy.Key]bool{}, Services: map[string]bool{}}
}

func (o *State) setBackend(name string, backend haproxy.Backend, exists bool) {
	if o.Touched != nil {
		o.Touched.Backends[name] = true
	}
	if o.Unsaved != nil {
		o.Unsaved.Backends[name] = true
	}
	if exists {
		o.Backends[name] = backend
	} else {
		delete(o.Backends, name)
	}
}

func (o *State) setEntry(key haproxy.Key, value string, exists bool) {
	if o.Touched != nil {
		o.Touched.Entries[key] = true
	}
	o.noteRecord(key, value, exists)
	last, existed := o.Entries[key]
	if existed == exists && (!exists || last == value) {
		return
	}
	if o.Unsaved != nil {
		o.Unsaved.Entries[key] = true
	}
	if service := entry.ServiceOf(key, last); existed && service != "" {
		o.HostRoutes.Remove(entry.MatchOf(key))
		o.Keys[service] = o.Keys[service].Without(key, haproxy.CompareKeys)
		if len(o.Keys[service]) == 0 {
			delete(o.Keys, service)
		}
	}
	if !exists {
		delete(o.Entries, key)
		return
	}
	o.Entries[key] = value
	if service := entry.ServiceOf(key, value); service != "" {
		o.Keys[service] = o.Keys[service].With(key, haproxy.CompareKeys)
		o.HostRoutes.Add(entry.MatchOf(key))
	}
}

// Update takes in the answer to a partial query.
func (o *State) Update(query haproxy.Query, state haproxy.State) {
	for i, name := range slices.Concat(query.Servers, query.Backends) {
		last := o.Backends[name]
		backend, exists := state.Backends[name]
		if i < len(query.Servers) || backend.Mode == "" {
			servers := backend.Servers
			backend = last
			backend.Servers = servers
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

// CatchUp copies in what has been touched in newer since o was read.
func (o *State) CatchUp(newer *State, touched *Touched) {
	for name := range touched.Backends {
		backend, exists := newer.Backends[name]
		o.setBackend(name, backend, exists)
	}
	for key := range touched.Entries {
		value, exists := newer.Entries[key]
		o.setEntry(key, value, exists)
	}
}

// Record takes in a command that succeeded.
func (o *State) Record(c haproxy.Command) {
	switch {
	case c.Verb == haproxy.AddAuthority:
		lazy.Set(&o.Authorities, c.Certificate.Name, 1)
	case c.Verb == haproxy.DeleteAuthority:
		delete(o.Authorities, c.Certificate.Name)
	case c.Certificate != nil:
		line := haproxy.Certificate{Name: c.Certificate.Name, Hosts: c.Certificate.Hosts, Authority: c.Certificate.Authority}
		o.Certificates = slices.DeleteFunc(o.Certificates, func(other haproxy.Certificate) bool { return other.Name == line.Name })
		if c.Verb == haproxy.AddCertificate && strings.HasPrefix(line.Name, certs.Prefix) {
			o.Certificates = append(o.Certificates, line)
		}
	case c.Key != haproxy.Key{}:
		o.setEntry(c.Key, c.Value, c.Verb != haproxy.DeleteEntry)
	case c.Server != nil:
		if backend, exists := o.Backends[c.Backend]; exists {
			o.setBackend(c.Backend, o.withServerChanged(backend, c), true)
		}
	case c.Verb == haproxy.AddBackend:
		o.setBackend(c.Backend, haproxy.Backend{Mode: c.Profile.Mode, Balance: c.Profile.Balance, Unpublished: true}, true)
	default:
		backend, exists := o.Backends[c.Backend]
		backend.Unpublished = c.Verb == haproxy.UnpublishBackend
		o.setBackend(c.Backend, backend, exists && c.Verb != haproxy.DeleteBackend)
	}
}

func (o *State) withServerChanged(backend haproxy.Backend, c haproxy.Command) haproxy.Backend {
	at, found := backend.Find(c.Server.Name)
	switch {
	case !found && c.Verb == haproxy.AddServer:
		server := haproxy.Server{Name: c.Server.Name, Addr: c.Server.Addr, ID: c.Server.ID, Weight: app.DefaultWeight, Maint: true}
		if o.Process.Can.AddOptions {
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
