package reconcile

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/apply"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/observed"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// A scope of more than manyServices, and of more than a quarter of all, is cheaper to read whole.
const manyServices = 64

// connection is a session that keeps a worker's view of HAProxy current.
type connection struct {
	haproxy.Session
	w *worker
}

func (w *worker) connect(ctx context.Context) (connection, error) {
	session, err := w.target.Connect(ctx)
	return connection{session, w}, err
}

func (c connection) Observed() *observed.State { return c.w.haproxy.observed }

// Refresh asks HAProxy, and takes in the answer. It fails if a part was read from a new process.
func (c connection) Refresh(ctx context.Context, query haproxy.Query) error {
	_, err := c.ask(ctx, query)
	return err
}

// ask is Refresh that also returns the answer.
func (c connection) ask(ctx context.Context, query haproxy.Query) (haproxy.State, error) {
	r, err := read(ctx, c.Session, query)
	if err != nil {
		return haproxy.State{}, err
	}
	c.w.mu.Lock()
	defer c.w.mu.Unlock()
	isNewProcess := c.w.adopt(r)
	if isNewProcess && !query.All {
		return haproxy.State{}, apply.ErrNewProcess
	}
	return r.state, nil
}

func (c connection) Record(commands []haproxy.Command, results []error) {
	c.w.mu.Lock()
	defer c.w.mu.Unlock()
	for i, err := range results {
		if err == nil {
			c.Observed().Record(commands[i])
		}
	}
}

// setEntry writes one of pacer's own records into a map.
func (c connection) setEntry(ctx context.Context, key haproxy.Key, value string) error {
	commands := []haproxy.Command{{Verb: haproxy.AddEntry, Key: key, Value: value}}
	if _, exists := c.Observed().Entries[key]; exists {
		commands[0].Verb = haproxy.SetEntry
	}
	results := c.Send(ctx, commands)
	c.Record(commands, results)
	return results[0]
}

// adopt takes in a read, and starts afresh if it is of a new process. It needs the lock.
func (w *worker) adopt(r reading) (isNewProcess bool) {
	isNewProcess = w.haproxy.adopt(r, w.memory)
	if isNewProcess {
		for name, p := range w.progress {
			w.progress[name] = progress{problems: p.problems, held: p.held} // The failures were the last process's.
		}
		w.desired.Certificates, w.backlogs = w.desired.Certificates.ForNewProcess(), nil
		w.log.Info().Msg("HAProxy was restarted or reloaded: refilling it")
		w.markDirty(app.GlobalScope)
	}
	if r.whole != nil && w.inheritedGrace.IsZero() {
		w.inheritedGrace = r.whole.GraceEnd()
	}
	return isNewProcess
}

// readOnce reads on a connection of its own, which also serves to record any grace period.
func (w *worker) readOnce(ctx context.Context, query haproxy.Query) error {
	c, err := w.connect(ctx)
	if err != nil {
		return err
	}
	defer c.Close()
	if err := c.Refresh(ctx, query); err != nil {
		return err
	}
	w.recordGrace(ctx, c)
	return nil
}

// depth says how much of HAProxy a pass has read.
type depth uint8

const (
	// serversRead is enough for a plan that only moves servers.
	serversRead depth = iota
	// servicesRead covers all that the services in scope have or ask for.
	servicesRead
	allRead
)

// observe reads as little of HAProxy as may do for a pass over some services. It returns the scope of that pass.
func (w *worker) observe(ctx context.Context, c connection, services []string) (scope []string, _ depth, err error) {
	h := &w.haproxy
	if h.state == inStep && len(services) <= max(manyServices, len(w.desired.Services)/4) {
		scope = plan.Widen(w.desired, h.observed, services)
	}
	needsAll := func(name string) bool { return name == app.GlobalScope || w.memory[name].Lost != nil }
	lacksBackend := func(name string) bool { return h.observed.Bound(name) == "" }
	switch {
	case scope == nil || slices.ContainsFunc(scope, needsAll):
		if err := c.Refresh(ctx, haproxy.Query{All: true}); err != nil {
			return nil, allRead, err
		}
		delete(w.dirty, app.GlobalScope)
		w.readLastCopies(h.observed)
		return h.observed.Everything(maps.Keys(w.desired.Services), maps.Keys(w.memory)), allRead, nil
	// A large app costs more to plan twice than to read.
	case w.largeApps(scope) != nil || slices.ContainsFunc(scope, w.hasLargeSets) || slices.ContainsFunc(scope, lacksBackend):
		scope, err = w.readServices(ctx, c, scope)
		return scope, servicesRead, err
	default:
		return scope, serversRead, w.readServers(ctx, c, scope)
	}
}

// readServers reads all that a change of tasks depends on: the servers, and who owns the spares.
func (w *worker) readServers(ctx context.Context, c connection, scope []string) error {
	var query haproxy.Query
	asked := map[haproxy.Key]bool{}
	for _, name := range scope {
		query.Entries = appendUnseen(query.Entries, w.unknownOptions(name), asked)
		for _, backend := range w.haproxy.observed.BackendsOf(name) {
			query.Servers = append(query.Servers, backend)
			if haproxy.IsSpare(backend) {
				query.Entries = append(query.Entries, haproxy.Owners.Key(backend))
			}
		}
	}
	if err := c.Refresh(ctx, query); err != nil {
		return err
	}
	// Another pacer may have added a server with new options.
	var unknown []haproxy.Key
	for _, name := range scope {
		unknown = appendUnseen(unknown, w.unknownOptions(name), asked)
	}
	if unknown == nil {
		return nil
	}
	return c.Refresh(ctx, haproxy.Query{Entries: unknown})
}

// unknownOptions returns the keys of the options that a service's servers refer to, and that have not been read.
func (w *worker) unknownOptions(service string) (keys []haproxy.Key) {
	o := w.haproxy.observed
	var seen []haproxy.OptionsNumber
	for _, backend := range o.BackendsOf(service) {
		for _, server := range o.Backends[backend].Servers {
			number := server.OptionsNumber()
			if o.Facts == nil || !number.HasEntry() || slices.Contains(seen, number) {
				continue
			}
			seen = append(seen, number)
			if key := entry.OptionsKey(service, number); o.Entries[key] == "" {
				keys = append(keys, key)
			}
		}
	}
	return keys
}

// readServices reads everything that some services have or ask for, and returns their scope. What it
// reads may point to more, such as a backend that another pacer has made, so it follows such leads.
func (w *worker) readServices(ctx context.Context, c connection, services []string) ([]string, error) {
	seenBackends, seenKeys := map[string]bool{}, map[haproxy.Key]bool{}
	for {
		scope := plan.Widen(w.desired, w.haproxy.observed, services)
		var query haproxy.Query
		large := w.largeApps(scope)
		for _, name := range scope {
			backends, keys := w.footprint(name, large[app.Prefix(name)])
			query.Backends = appendUnseen(query.Backends, backends, seenBackends)
			query.Entries = appendUnseen(query.Entries, keys, seenKeys)
		}
		if len(query.Backends)+len(query.Entries) == 0 {
			return scope, nil
		}
		if err := c.Refresh(ctx, query); err != nil {
			return nil, err
		}
		services = scope
	}
}

// footprint lists the backends and entries that bear on a service. Long lists of routes and members are
// left to their backlogs.
func (w *worker) footprint(name string, isLarge bool) (backends []string, keys []haproxy.Key) {
	o := w.haproxy.observed
	backends = append(o.BackendsOf(name), name)
	if o.Facts == nil {
		return backends, nil
	}
	if bound := entry.Binding.Backend.Of(o.Entries[haproxy.Bindings.Key(name)]); o.IsManaged(bound) {
		backends = append(backends, bound)
	}
	keys = slices.AppendSeq(w.unknownOptions(name), o.KeysIn(name, haproxy.Checks, haproxy.Options, haproxy.Owners))
	keys = append(keys, haproxy.Bindings.Key(name))
	for _, backend := range backends {
		keys = append(keys, haproxy.Owners.Key(backend), haproxy.Checks.Key(backend))
	}
	keys = slices.Concat(keys, w.policyKeys(name), w.ejectionKeys(name))
	if isLarge {
		return backends, append(keys, entry.PartsKey)
	}
	keys = slices.AppendSeq(keys, o.KeysIn(name, haproxy.AppIDs, haproxy.Hosts, haproxy.Ports))
	if s := w.desired.Services[name]; s != nil {
		for _, route := range s.Routes {
			keys = append(keys, entry.RouteKey(route.Match))
			if route.IsByHostPart() {
				keys = append(keys, entry.PartsKey)
			}
		}
	}
	return backends, keys
}

// ejectionKeys lists the records that another pacer may have made for a service.
func (w *worker) ejectionKeys(service string) (keys []haproxy.Key) {
	o := w.haproxy.observed
	for _, server := range o.Backends[o.Bound(service)].Servers {
		if server.Maint && server.IsOurs() {
			keys = append(keys, entry.EjectionKey(app.Ejection{Service: service, Address: server.Addr}))
		}
	}
	for i, s := 0, w.desired.Services[service]; s != nil && i < len(s.Members); i++ {
		if s.Members[i].IsCanary {
			keys = append(keys, entry.EjectionKey(app.Ejection{Service: service, App: s.Members[i].App}))
		}
	}
	return keys
}

// policyKeys lists the entries that a service's policies have or need.
func (w *worker) policyKeys(service string) []haproxy.Key {
	o, isLarge := w.haproxy.observed, w.hasLargeSets(service)
	keys := slices.Collect(o.KeysIn(service, haproxy.Policies))
	if !isLarge {
		keys = slices.AppendSeq(keys, o.KeysIn(service, haproxy.Sets))
	}
	s := w.desired.Services[service]
	if s == nil {
		return keys
	}
	for _, name := range s.Policies.Names() {
		keys = append(keys, entry.ValueKey(service, name), entry.SetKey(service, name))
		members := s.Policies[name].Members
		if isLarge || len(members) == 0 {
			continue
		}
		next, _ := entry.GenerationsFor(service, name, members)
		for _, member := range members {
			keys = append(keys, next.Key(member), cmp.Or(o.GenerationOf(service, name), next).Key(member))
		}
	}
	return keys
}

func appendUnseen[T comparable](list, items []T, seen map[T]bool) []T {
	for _, item := range items {
		if !seen[item] {
			seen[item] = true
			list = append(list, item)
		}
	}
	return list
}

// graceLag is how far [entry.GraceKey] may fall behind, as during an outage the end moves with the clock.
const graceLag = 5 * time.Second

// recordGrace keeps the end of a grace period in HAProxy, where a restarted pacer finds it. If that fails,
// the next watch tries again.
func (w *worker) recordGrace(ctx context.Context, c connection) {
	end, o := w.config.Liveness.GraceEnd(), w.haproxy.observed
	if w.inheritedGrace.After(end) {
		end = w.inheritedGrace
	}
	canRecord := w.haproxy.isKnown() && o.Facts != nil
	if !canRecord || !time.Now().Before(end) || end.Sub(o.GraceEnd()) < graceLag {
		return
	}
	_ = c.setEntry(ctx, entry.GraceKey, strconv.FormatInt(end.Unix(), 10))
}
