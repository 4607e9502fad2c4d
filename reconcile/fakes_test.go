package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strconv"
	"strings"
	"sync"
)

// fakeHAProxy keeps the contract of Target in memory, so that properties can be tried on thousands of
// states. The contract suite under e2e holds the real transports to the same behaviour.
type fakeHAProxy struct {
	mu       sync.Mutex
	dynamic  bool
	spares   int
	declared map[string]Backend
	can      Abilities

	starts       int
	down         bool
	backends     map[string]Backend
	entries      map[Key]string
	certificates []string
	busy         map[string]bool
	sent         []Command
	queries      []Query

	refuse Verb
	// before runs ahead of each command and read, with no lock held, and may fail it.
	before func() error
	// after runs under the lock once a command has taken effect.
	after func(Command)
}

func newFake(dynamic bool, spares int, declared ...string) *fakeHAProxy {
	h := &fakeHAProxy{dynamic: dynamic, spares: spares, declared: map[string]Backend{}, can: Abilities{
		AddBackends: dynamic, AddOptions: true, SetWeights: true, StartChecks: true, Cookies: true, CutSessions: true, Certificates: true,
	}}
	for _, name := range declared {
		h.declared[name] = Backend{Mode: HTTP, Balance: RoundRobin}
	}
	h.restart()
	return h
}

func (h *fakeHAProxy) locked(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *fakeHAProxy) restart() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.starts++
	h.backends, h.busy, h.certificates = maps.Clone(h.declared), map[string]bool{}, nil
	h.entries = map[Key]string{}
	for name, value := range map[string]string{
		"format": LayoutFormat, "dynamic": strconv.FormatBool(h.dynamic), "bind": "0.0.0.0", "service-ports": "10000-10100",
	} {
		h.entries[Key{Layout, name}] = value
	}
	for _, profile := range Profiles() {
		for n := 1; n <= h.spares; n++ {
			h.backends[profile.Spare(n)] = Backend{Mode: profile.Mode, Balance: profile.Balance}
		}
	}
}

func (h *fakeHAProxy) String() string                           { return "fake" }
func (h *fakeHAProxy) Connect(context.Context) (Session, error) { return h, nil }
func (h *fakeHAProxy) Close() error                             { return nil }

func (h *fakeHAProxy) hook() error {
	if h.before == nil {
		return nil
	}
	return h.before()
}

func (h *fakeHAProxy) Read(_ context.Context, query Query) (State, error) {
	if err := h.hook(); err != nil {
		return State{}, err
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.down {
		return State{}, errors.New("HAProxy is down")
	}
	h.queries = append(h.queries, query)
	state := State{Process: Process{ID: strconv.Itoa(h.starts), Can: h.can}, Backends: map[string]Backend{}, Entries: map[Key]string{}}
	for name, backend := range h.backends {
		backend.Servers = slices.Clone(backend.Servers)
		if query.All || slices.Contains(query.Backends, name) {
			state.Backends[name] = backend
		} else if slices.Contains(query.Servers, name) {
			state.Backends[name] = Backend{Servers: backend.Servers}
		}
	}
	for key, value := range h.entries {
		if query.All || slices.Contains(query.Entries, key) {
			state.Entries[key] = value
		}
	}
	if query.All {
		state.Certificates = slices.Clone(h.certificates)
	}
	return state, nil
}

func (h *fakeHAProxy) Send(_ context.Context, commands []Command) []error {
	results := make([]error, len(commands))
	for i, c := range commands {
		if results[i] = h.hook(); results[i] != nil {
			continue
		}
		h.locked(func() {
			h.sent = append(h.sent, c)
			if results[i] = h.do(c); results[i] == nil && h.after != nil {
				h.after(c)
			}
		})
	}
	return results
}

func (h *fakeHAProxy) do(c Command) error {
	backend, hasBackend := h.backends[c.Backend]
	_, hasEntry := h.entries[c.Key]
	switch {
	case c.Verb == h.refuse:
		return errors.New("refused")
	case c.Server != nil:
		return h.doServer(c)
	case c.Verb == AddCertificate:
		h.certificates = append(h.certificates, c.Certificate.Name)
	case c.Verb == DeleteCertificate:
		h.certificates = slices.DeleteFunc(h.certificates, func(name string) bool { return name == c.Certificate.Name })
	case c.Verb == AddEntry && !hasEntry, c.Verb == SetEntry && hasEntry:
		h.entries[c.Key] = c.Value
	case c.Verb == DeleteEntry:
		delete(h.entries, c.Key)
	case c.Verb == AddBackend && !hasBackend && h.can.AddBackends:
		h.backends[c.Backend] = Backend{Mode: c.Profile.Mode, Balance: c.Profile.Balance, Unpublished: true}
	case hasBackend && (c.Verb == PublishBackend || c.Verb == UnpublishBackend):
		backend.Unpublished = c.Verb == UnpublishBackend
		h.backends[c.Backend] = backend
	case c.Verb == DeleteBackend && (!hasBackend || backend.Unpublished && len(backend.Servers) == 0):
		delete(h.backends, c.Backend)
	case c.Verb == AddEntry, c.Verb == AddBackend && hasBackend, c.Verb == UnpublishBackend:
	default:
		return fmt.Errorf("refused: %s", c.Verb)
	}
	return nil
}

func (h *fakeHAProxy) doServer(c Command) error {
	backend, hasBackend := h.backends[c.Backend]
	at := slices.IndexFunc(backend.Servers, func(s Server) bool { return s.Name == c.Server.Name })
	switch {
	case c.Verb == AddServer && hasBackend:
		if at < 0 {
			server := Server{Name: c.Server.Name, Addr: c.Server.Addr, ID: c.Server.ID, Weight: 1, Maint: true, CheckStopped: c.Server.Check != nil}
			if h.can.AddOptions {
				server.Weight = c.Server.Weight
			}
			backend.Servers = append(backend.Servers, server)
		}
	case at < 0 && (c.Verb == DisableServer || c.Verb == DeleteServer || c.Verb == CutSessions):
		return nil
	case at < 0:
		return errors.New("no such server")
	case c.Verb == EnableServer || c.Verb == DisableServer:
		backend.Servers[at].Maint = c.Verb == DisableServer
	case c.Verb == StartCheck && h.can.StartChecks:
		backend.Servers[at].CheckStopped = false
	case c.Verb == SetWeight && h.can.SetWeights:
		backend.Servers[at].Weight = c.Server.Weight
	case c.Verb == CutSessions:
		delete(h.busy, c.Server.Name)
	case c.Verb == DeleteServer && backend.Servers[at].Maint && h.busy[c.Server.Name]:
		return ErrBusy
	case c.Verb == DeleteServer && backend.Servers[at].Maint:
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

// routes follows every route as the configuration's rules do. The caller holds the lock.
func (h *fakeHAProxy) routes() map[Key]destination {
	routes := map[Key]destination{}
	for key, value := range h.entries {
		if !isRouteTable(key.Table) {
			continue
		}
		d := destination{Service: firstField(value), Weights: map[netip.AddrPort]int{}}
		settings := strings.Split(h.entries[Key{Services, d.Service}]+"|open", "|")
		d.Restricted = settings[1] != "open"
		backend := h.backends[settings[0]]
		isLost := strings.HasPrefix(settings[0], SparePrefix) && firstField(h.entries[Key{Owners, settings[0]}]) != d.Service
		for _, server := range backend.Servers {
			if !server.Maint && !backend.Unpublished && !isLost {
				d.Weights[server.Addr] = server.Weight
			}
		}
		routes[key] = d
	}
	return routes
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

// fakeSource is a list of apps that announces changes only when told to.
type fakeSource struct {
	mu      sync.Mutex
	apps    []App
	err     error
	watcher Watcher
	polled  bool
	lists   int
	fetches []string
	// inFlight, if set, runs between the making of a reply and its arrival.
	inFlight func()
}

func (s *fakeSource) locked(do func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *fakeSource) set(apps ...App) { s.locked(func() { s.apps = apps }) }

func (s *fakeSource) reply(count func()) (apps []App, err error) {
	var inFlight func()
	s.locked(func() {
		count()
		apps, err, inFlight, s.inFlight = s.apps, s.err, s.inFlight, nil
	})
	if inFlight != nil {
		inFlight()
	}
	return apps, err
}

func (s *fakeSource) Apps(context.Context) ([]App, error) { return s.reply(func() { s.lists++ }) }

func (s *fakeSource) App(_ context.Context, id string) (App, error) {
	apps, err := s.reply(func() { s.fetches = append(s.fetches, id) })
	if at := slices.IndexFunc(apps, func(app App) bool { return app.ID == id }); at >= 0 || err != nil {
		return append(apps, App{})[max(at, 0)], err
	}
	return App{}, ErrNoApp
}

func (s *fakeSource) Watch(_ context.Context, w Watcher) {
	s.locked(func() { s.watcher = w })
	if !s.polled {
		w.Streaming(nil)
	}
}

var plainHTTP = Profile{Mode: HTTP, Balance: RoundRobin}

func hostRoute(host string) Route {
	route, err := HostRoute(host, "")
	if err != nil {
		panic(err)
	}
	return route
}

// taskOf gives each numbered app addresses of its own.
func taskOf(app, n int) Task {
	addr := netip.AddrFrom4([4]byte{127, 1, byte(app >> 8), byte(app)})
	return Task{ID: fmt.Sprintf("task-%d-%04d", app, n), Host: addr.String(), Addr: netip.AddrPortFrom(addr, uint16(31000+n)), State: Serving, Weight: 1}
}

func appOf(n, tasks int) App {
	id := fmt.Sprintf("/app%d", n)
	s := Service{Name: ServiceName(id, 10000), Profile: plainHTTP, Routes: []Route{hostRoute(id[1:] + ".test")}}
	for i := range tasks {
		s.Tasks = append(s.Tasks, taskOf(n, i))
	}
	return App{ID: id, Services: []Service{s}}
}

func appsOf(apps, tasks int) []App {
	list := make([]App, apps)
	for i := range list {
		list[i] = appOf(i, tasks)
	}
	return list
}

type failer interface {
	Helper()
	Fatalf(format string, args ...any)
}

func runOnce(t failer, h Target, apps []App, do func(*Reconciler) ([]Result, error)) Result {
	t.Helper()
	r, err := New(Config{Source: &fakeSource{apps: apps}, Targets: []Target{h}})
	if err != nil {
		t.Fatalf("%v", err)
	}
	results, err := do(r)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return results[0]
}

func planOnce(t failer, h Target, apps ...App) Result {
	t.Helper()
	return runOnce(t, h, apps, func(r *Reconciler) ([]Result, error) { return r.Plan(context.Background()) })
}

func tryApply(t failer, h Target, force bool, apps ...App) Result {
	t.Helper()
	return runOnce(t, h, apps, func(r *Reconciler) ([]Result, error) {
		return r.Apply(context.Background(), ApplyOptions{Force: force})
	})
}

func forceApply(t failer, h Target, apps ...App) Result {
	t.Helper()
	result := tryApply(t, h, true, apps...)
	if result.Err != nil {
		t.Fatalf("%v", result.Err)
	}
	return result
}

func kinds(ops []Operation) map[Op]int {
	counts := map[Op]int{}
	for _, op := range ops {
		counts[op.Op]++
	}
	return counts
}

func codes(problems []Problem) (list []string) {
	for _, problem := range problems {
		list = append(list, problem.App+" "+string(problem.Code))
	}
	return list
}
