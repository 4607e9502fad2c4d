package reconcile

import (
	"context"
	"maps"
	"slices"

	"github.com/pacer/pacer/reconcile/internal/entry"
)

// A scope of more than manyServices, and of more than a quarter of all, is cheaper to read whole.
const manyServices = 64

// read asks HAProxy, and adopts the answer. It fails if a part was read from a new process.
func (w *worker) read(ctx context.Context, session Session, query Query) error {
	r, err := read(ctx, session, query)
	if err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.adopt(r) && !query.All {
		return errNewProcess
	}
	return nil
}

// adopt must be called under the lock.
func (w *worker) adopt(r reading) (isNewProcess bool) {
	if isNewProcess = w.haproxy.adopt(r, w.memory); isNewProcess {
		for name, p := range w.progress {
			w.progress[name] = progress{problems: p.problems, held: p.held} // The failures were the last process's.
		}
		w.desired.certificates, w.backlogs = w.desired.certificates.forNewProcess(), nil
		w.log.Info().Msg("HAProxy was restarted or reloaded: refilling it")
		w.markDirty(globalScope)
	}
	if r.whole != nil && w.inheritedGrace.IsZero() {
		w.inheritedGrace = r.whole.graceEnd()
	}
	return isNewProcess
}

// readOnce is read on a connection of its own, which also serves to record any grace period.
func (w *worker) readOnce(ctx context.Context, query Query) error {
	session, err := w.target.Connect(ctx)
	if err != nil {
		return err
	}
	defer session.Close()
	err = w.read(ctx, session, query)
	if err == nil {
		w.recordGrace(ctx, session)
	}
	return err
}

// readAndPlan reads as little of HAProxy as will do, and plans.
func (w *worker) readAndPlan(ctx context.Context, session Session, services []string, past history) (outcome, error) {
	h := &w.haproxy
	planned := func(scope []string, isFull bool) outcome {
		return outcome{plan: diff(w.desired, h.observed, scope, past), scope: scope, isFull: isFull}
	}
	needsAll := func(name string) bool { return name == globalScope || w.memory[name].lost != nil }
	var scope []string
	if h.state == inStep && len(services) <= max(manyServices, len(w.desired.services)/4) {
		scope = widen(w.desired, h.observed, services)
	}
	if scope == nil || slices.ContainsFunc(scope, needsAll) {
		if err := w.read(ctx, session, Query{All: true}); err != nil {
			return outcome{}, err
		}
		delete(w.dirty, globalScope)
		scope = everything(h.observed, maps.Keys(w.desired.services), maps.Keys(w.memory))
		return planned(scope, true), nil
	}

	// A large app costs more to plan twice than to read.
	if w.largeApps(scope) == nil && !slices.ContainsFunc(scope, func(name string) bool { return h.observed.bound(name) == "" }) {
		if err := w.readServers(ctx, session, scope); err != nil {
			return outcome{}, err
		}
		if out := planned(scope, false); onlyMovesServers(out.changes) {
			return out, nil
		}
	}
	scope, err := w.readServices(ctx, session, scope)
	if err != nil {
		return outcome{}, err
	}
	return planned(scope, false), nil
}

// readServers reads all that a change of tasks depends on: the servers, and who owns the spares.
func (w *worker) readServers(ctx context.Context, session Session, scope []string) error {
	var query Query
	for _, name := range scope {
		for _, backend := range w.haproxy.observed.backendsOf(name) {
			query.Servers = append(query.Servers, backend)
			if isSpare(backend) {
				query.Entries = append(query.Entries, Key{Owners, backend})
			}
		}
	}
	return w.read(ctx, session, query)
}

// readServices reads everything that some services have or ask for, and returns their scope. What it
// reads may point to more, such as a backend that another pacer has made, so it follows such leads.
func (w *worker) readServices(ctx context.Context, session Session, services []string) ([]string, error) {
	seenBackends, seenKeys := map[string]bool{}, map[Key]bool{}
	for {
		scope := widen(w.desired, w.haproxy.observed, services)
		var query Query
		large := w.largeApps(scope)
		for _, name := range scope {
			backends, keys := w.footprint(name, large[appPrefix(name)])
			query.Backends = appendUnseen(query.Backends, backends, seenBackends)
			query.Entries = appendUnseen(query.Entries, keys, seenKeys)
		}
		if len(query.Backends)+len(query.Entries) == 0 {
			return scope, nil
		}
		if err := w.read(ctx, session, query); err != nil {
			return nil, err
		}
		services = scope
	}
}

// footprint lists the backends and entries that bear on a service. A large app's routes and ranges are
// left to its backlog.
func (w *worker) footprint(name string, isLarge bool) (backends []string, keys []Key) {
	o := w.haproxy.observed
	backends = append(o.backendsOf(name), name)
	if o.facts == nil {
		return backends, nil
	}
	if bound := entry.Settings.Backend.Of(o.entries[Key{Services, name}]); o.isManaged(bound) {
		backends = append(backends, bound)
	}
	keys = append(slices.Collect(o.keysIn(name, Checks, Owners)), Key{Services, name})
	for _, backend := range backends {
		keys = append(keys, Key{Owners, backend}, Key{Checks, backend})
	}
	if isLarge {
		return backends, append(keys, partsKey)
	}
	keys = slices.AppendSeq(keys, o.keys[name].All)
	if s := w.desired.services[name]; s != nil {
		keys = append(keys, allowKeys(name, s.Allow)...)
		for _, route := range s.Routes {
			if keys = append(keys, route.key); route.matchesHostPart() {
				keys = append(keys, partsKey)
			}
		}
	}
	return backends, keys
}

func appendUnseen[T comparable](list, items []T, seen map[T]bool) []T {
	for _, item := range items {
		if !seen[item] {
			seen[item], list = true, append(list, item)
		}
	}
	return list
}
