package observed

import (
	"slices"
	"strings"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// Touched is what has changed in a state while another was being read.
type Touched struct {
	Backends map[string]bool
	Entries  map[haproxy.Key]bool
	// Services have had a pass.
	Services map[string]bool
}

func (o *State) setBackend(name string, backend haproxy.Backend, exists bool) {
	if o.Touched != nil {
		o.Touched.Backends[name] = true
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
	o.noteDrain(key, value, exists)
	last, existed := o.Entries[key]
	if existed == exists && (!exists || last == value) {
		return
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
	case c.Certificate != nil:
		o.Certificates = slices.DeleteFunc(o.Certificates, func(name string) bool { return name == c.Certificate.Name })
		if c.Verb == haproxy.AddCertificate && strings.HasPrefix(c.Certificate.Name, certs.Prefix) {
			o.Certificates = append(o.Certificates, c.Certificate.Name)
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
