package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/certs"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/plan"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// fakeHAProxy keeps the contract of Target in memory, so that properties can be tried on thousands of
// states. The contract suite under e2e holds the real transports to the same behaviour.
type fakeHAProxy struct {
	mu       sync.Mutex
	dynamic  bool
	spares   int
	declared map[string]haproxy.Backend
	can      haproxy.Abilities

	version     string
	descriptors int

	*fakeProcess
	starts  int
	down    bool
	sent    []haproxy.Command
	queries []haproxy.Query

	refuse haproxy.Verb
	// refuseCertificate is part of the name of one that cannot be added.
	refuseCertificate string
	// before runs ahead of each command and read, with no lock held, and may fail it.
	before func() error
	// after runs under the lock once a command has taken effect.
	after func(haproxy.Command)
}

// fakeProcess is one start of a fakeHAProxy.
type fakeProcess struct {
	id           string
	backends     map[string]haproxy.Backend
	entries      map[haproxy.Key]string
	certificates []string
	// busy names the servers that have connections, and specs has the options that each was made with.
	busy  map[string]bool
	specs map[plan.ServerKey]haproxy.ServerSpec
	// hasRequests is set if every backend has one, and every server has just had one.
	hasRequests bool
	// lingers is set for a process that a reload has replaced. It still takes commands on old sessions.
	lingers bool
}

func newFake(dynamic bool, spares int, declared ...string) *fakeHAProxy {
	h := &fakeHAProxy{dynamic: dynamic, spares: spares, declared: map[string]haproxy.Backend{}, can: haproxy.Abilities{
		AddBackends: dynamic, AddOptions: true, SetWeights: true, StartChecks: true, StopChecks: true, Cookies: true, SetCookies: true, CutSessions: true,
		QuickTraffic: true, Certificates: true,
	}}
	for _, name := range declared {
		h.declared[name] = haproxy.Backend{Mode: app.HTTP, Balance: app.RoundRobin}
	}
	h.restart()
	return h
}

func (h *fakeHAProxy) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *fakeHAProxy) reload() {
	h.locked(func() { h.lingers = true })
	h.restart()
}

func (h *fakeHAProxy) restart() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.starts++
	h.fakeProcess = &fakeProcess{
		id: strconv.Itoa(h.starts), backends: maps.Clone(h.declared), entries: map[haproxy.Key]string{}, busy: map[string]bool{}, specs: map[plan.ServerKey]haproxy.ServerSpec{},
	}
	for name, value := range map[string]string{
		"format": haproxy.LayoutFormat, "dynamic": strconv.FormatBool(h.dynamic), "bind": "0.0.0.0", "service-ports": "10000-10100",
		"http-port": "80", "https-port": "443", "app-id-port": "9091",
	} {
		h.entries[haproxy.Layout.Key(name)] = value
	}
	for _, p := range policy.All() {
		h.entries[haproxy.Layout.Key("capability."+string(p.Name))] = "true"
	}
	for _, profile := range app.Profiles() {
		for n := 1; n <= h.spares; n++ {
			h.backends[haproxy.SpareName(profile, n)] = haproxy.Backend{Mode: profile.Mode, Balance: profile.Balance}
		}
	}
}

// keepOnlySpares leaves none to borrow.
func (h *fakeHAProxy) keepOnlySpares(balance app.Balance) *fakeHAProxy {
	maps.DeleteFunc(h.backends, func(name string, b haproxy.Backend) bool { return haproxy.IsSpare(name) && b.Balance != balance })
	return h
}

func (h *fakeHAProxy) String() string { return "fake" }

// fakeSession stays with the process that it was opened on.
type fakeSession struct {
	*fakeHAProxy
	process *fakeProcess
}

func (h *fakeHAProxy) Connect(context.Context) (haproxy.Session, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return fakeSession{h, h.fakeProcess}, nil
}

func (s fakeSession) Read(_ context.Context, query haproxy.Query) (haproxy.State, error) {
	return s.read(s.process, query)
}
func (s fakeSession) Send(_ context.Context, commands []haproxy.Command) []error {
	return s.send(s.process, commands)
}

// The fake is also a session itself, which reaches whichever process serves, as the Data Plane API does.
func (h *fakeHAProxy) Read(_ context.Context, query haproxy.Query) (haproxy.State, error) {
	return h.read(nil, query)
}
func (h *fakeHAProxy) Send(_ context.Context, commands []haproxy.Command) []error {
	return h.send(nil, commands)
}
func (h *fakeHAProxy) Close() error { return nil }

func (h *fakeHAProxy) hook() error {
	if h.before == nil {
		return nil
	}
	return h.before()
}

var errGone = errors.New("the process has gone")

func (h *fakeHAProxy) read(from *fakeProcess, query haproxy.Query) (haproxy.State, error) {
	if err := h.hook(); err != nil {
		return haproxy.State{}, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	switch {
	case h.down:
		return haproxy.State{}, errors.New("HAProxy is down")
	case from != nil && from != h.fakeProcess:
		return haproxy.State{}, errGone
	}
	h.queries = append(h.queries, query)
	state := haproxy.State{Process: haproxy.Process{ID: h.id, Version: h.version, Descriptors: h.descriptors, Can: h.can}, Backends: map[string]haproxy.Backend{}, Entries: map[haproxy.Key]string{}}
	for name, backend := range h.backends {
		backend.Servers = slices.Clone(backend.Servers)
		if query.All || slices.Contains(query.Backends, name) {
			state.Backends[name] = backend
		} else if slices.Contains(query.Servers, name) {
			state.Backends[name] = haproxy.Backend{Servers: backend.Servers}
		}
	}
	for _, key := range query.Entries {
		if value, exists := h.entries[key]; exists {
			state.Entries[key] = value
		}
	}
	state.Traffic = map[string]haproxy.BackendTraffic{}
	for _, name := range query.Traffic {
		if h.hasRequests {
			state.Traffic[name] = haproxy.BackendTraffic{Load: haproxy.Load{Connections: 1}}
		}
	}
	if query.All {
		state.Entries = maps.Clone(h.entries)
		for _, name := range h.certificates {
			state.Certificates = append(state.Certificates, haproxy.Certificate{Name: name})
		}
	}
	return state, nil
}

func (h *fakeHAProxy) send(to *fakeProcess, commands []haproxy.Command) []error {
	results := make([]error, len(commands))
	for i, c := range commands {
		if results[i] = h.hook(); results[i] != nil {
			continue
		}
		h.locked(func() {
			process := cmp.Or(to, h.fakeProcess)
			if h.sent = append(h.sent, c); process != h.fakeProcess && !process.lingers {
				results[i] = errGone
			} else if c.Verb == haproxy.AddCertificate && h.refuseCertificate != "" && strings.Contains(c.Certificate.Name, h.refuseCertificate) {
				results[i] = certs.Refusal("key too small")
			} else if results[i] = (fakeCommands{h.can, h.refuse, process}).do(c); results[i] == nil && h.after != nil {
				h.after(c)
			}
		})
	}
	return results
}

// fakeCommands runs commands in one process.
type fakeCommands struct {
	can    haproxy.Abilities
	refuse haproxy.Verb
	*fakeProcess
}

func (h fakeCommands) do(c haproxy.Command) error {
	backend, hasBackend := h.backends[c.Backend]
	_, hasEntry := h.entries[c.Key]
	switch {
	case c.Verb == h.refuse:
		return errors.New("refused")
	case c.Server != nil:
		return h.doServer(c)
	case c.Verb == haproxy.AddCertificate:
		if !slices.Contains(h.certificates, c.Certificate.Name) {
			h.certificates = append(h.certificates, c.Certificate.Name)
		}
	case c.Verb == haproxy.DeleteCertificate:
		h.certificates = slices.DeleteFunc(h.certificates, func(name string) bool { return name == c.Certificate.Name })
	case c.Verb == haproxy.AddEntry && !hasEntry, c.Verb == haproxy.SetEntry && hasEntry:
		h.entries[c.Key] = c.Value
	case c.Verb == haproxy.DeleteEntry:
		delete(h.entries, c.Key)
	case c.Verb == haproxy.AddBackend && !hasBackend && h.can.AddBackends:
		h.backends[c.Backend] = haproxy.Backend{Mode: c.Profile.Mode, Balance: c.Profile.Balance, Unpublished: true}
	case hasBackend && (c.Verb == haproxy.PublishBackend || c.Verb == haproxy.UnpublishBackend):
		backend.Unpublished = c.Verb == haproxy.UnpublishBackend
		h.backends[c.Backend] = backend
	case c.Verb == haproxy.DeleteBackend && (!hasBackend || backend.Unpublished && len(backend.Servers) == 0):
		delete(h.backends, c.Backend)
	case c.Verb == haproxy.AddEntry, c.Verb == haproxy.AddBackend && hasBackend, c.Verb == haproxy.UnpublishBackend:
	default:
		return fmt.Errorf("refused: %s", c.Verb)
	}
	return nil
}

func (h fakeCommands) doServer(c haproxy.Command) error {
	backend, hasBackend := h.backends[c.Backend]
	at := slices.IndexFunc(backend.Servers, func(s haproxy.Server) bool { return s.Name == c.Server.Name })
	switch {
	case c.Verb == haproxy.AddServer && hasBackend:
		if at < 0 {
			server := haproxy.Server{Name: c.Server.Name, Addr: c.Server.Addr, ID: c.Server.ID, Weight: 1, Maint: true, CheckStopped: c.Server.Check != nil}
			if h.can.AddOptions {
				server.Weight = c.Server.Weight
			}
			if c.Server.Check != nil {
				server.CheckPort = c.Server.Check.Port
			}
			backend.Servers, h.specs[plan.ServerKey{Backend: c.Backend, Server: server.Name}] = append(backend.Servers, server), *c.Server
		}
	case at < 0 && (c.Verb == haproxy.DisableServer || c.Verb == haproxy.DeleteServer || c.Verb == haproxy.CutSessions):
		return nil
	case at < 0:
		return errors.New("no such server")
	case c.Verb == haproxy.EnableServer || c.Verb == haproxy.DisableServer:
		backend.Servers[at].Maint = c.Verb == haproxy.DisableServer
	case (c.Verb == haproxy.StartCheck && h.can.StartChecks || c.Verb == haproxy.StopCheck && h.can.StopChecks) && (backend.Servers[at].CheckStopped || backend.Servers[at].CheckRunning):
		backend.Servers[at].CheckRunning, backend.Servers[at].CheckStopped, backend.Servers[at].Down = c.Verb == haproxy.StartCheck, c.Verb == haproxy.StopCheck, false
	case c.Verb == haproxy.SetWeight && h.can.SetWeights:
		backend.Servers[at].Weight = c.Server.Weight
	case c.Verb == haproxy.CutSessions:
		delete(h.busy, c.Server.Name)
	case c.Verb == haproxy.DeleteServer && backend.Servers[at].Maint && h.busy[c.Server.Name]:
		return haproxy.ErrBusy
	case c.Verb == haproxy.DeleteServer && backend.Servers[at].Maint:
		backend.Servers = slices.Delete(backend.Servers, at, at+1)
	default:
		return fmt.Errorf("refused: %s", c.Verb)
	}
	h.backends[c.Backend] = backend
	return nil
}

// destination is where a request ends up.
type destination struct {
	Service    string
	Restricted bool
	Weights    map[netip.AddrPort]int
}

func firstField(value string) string {
	field, _, _ := strings.Cut(value, "|")
	return field
}

// routes follows every route as the configuration's rules do. The caller holds the lock.
func (h *fakeHAProxy) routes() map[haproxy.Key]destination {
	routes := map[haproxy.Key]destination{}
	for key, value := range h.entries {
		if entry.MatchOf(key) == (route.Match{}) {
			continue
		}
		d := destination{Service: firstField(value), Weights: map[netip.AddrPort]int{}}
		binding := h.entries[haproxy.Bindings.Key(d.Service)]
		d.Restricted = strings.Contains(binding, "|allow|")
		backend := h.backends[firstField(binding)]
		isLost := strings.HasPrefix(binding, haproxy.SparePrefix) && firstField(h.entries[haproxy.Owners.Key(firstField(binding))]) != d.Service
		for _, server := range backend.Servers {
			if !server.Maint && !backend.Unpublished && !isLost && !strings.Contains(value, "|closed|") {
				d.Weights[server.Addr] = server.Weight
			}
		}
		routes[key] = d
	}
	return routes
}

// admits follows the allow list's rules for a client. The caller holds the lock.
func (h *fakeHAProxy) admits(service string, client netip.Addr) bool {
	binding := h.entries[haproxy.Bindings.Key(service)]
	if !strings.Contains(binding, "|allow|") {
		return binding != ""
	}
	generation := h.entries[haproxy.Policies.Key(service+"/allow/set")]
	for key := generation + fmt.Sprintf("%X", client.As16()); generation != "" && key != ""; key = key[:len(key)-1] {
		if h.entries[haproxy.Sets.Key(key)] != "" {
			return true
		}
	}
	return false
}

func (h *fakeHAProxy) serving() (count int) {
	h.locked(func() {
		for _, backend := range h.backends {
			for _, server := range backend.Servers {
				if !server.Maint {
					count++
				}
			}
		}
	})
	return count
}
