package reconcile

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// view is both sides of the comparison for one HAProxy. Only its syncer writes to it, under mu, so
// the syncer itself reads without the lock.
type view struct {
	mu      sync.RWMutex
	desired *desired
	// observed is nil until a full read, and again whenever it cannot be relied on.
	observed *observed
	// lost is the last observed state while there is none, and until a full pass has replaced it. It
	// holds the verdicts on tasks that the source has none for.
	lost *observed
	// lastGood holds services as they were before removals from them were held.
	lastGood map[string]*service
}

// errNewProcess means that all that was known of HAProxy is void.
var errNewProcess = errors.New("HAProxy was restarted or reloaded during the pass")

func (v *view) setObserved(o *observed) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if o == nil && v.lost == nil {
		v.lost = v.observed
	}
	v.observed = o
}

func readAll(ctx context.Context, session Session) (*observed, error) {
	state, err := session.Read(ctx, Query{All: true})
	if err != nil {
		return nil, err
	}
	return observe(state)
}

// read refreshes a part of what is observed.
func (v *view) read(ctx context.Context, session Session, query Query) error {
	state, err := session.Read(ctx, query)
	if err != nil {
		return err
	}
	if state.Process.ID != v.observed.process.ID {
		return errNewProcess
	}
	v.mu.Lock()
	defer v.mu.Unlock()
	v.observed.update(query, state)
	return nil
}

// readServers reads all that a change of tasks depends on: the servers, and who owns the spares.
func (v *view) readServers(ctx context.Context, session Session, scope []string) error {
	var query Query
	for _, name := range scope {
		for _, backend := range v.observed.backendsOf(name) {
			query.Servers = append(query.Servers, backend)
			if _, isSpare := spareProfile(backend); isSpare {
				query.Entries = append(query.Entries, Key{Owners, backend})
			}
		}
	}
	return v.read(ctx, session, query)
}

// readServices reads everything that some services have or ask for, and returns their scope. What it
// reads may point to more, such as a backend that another pacer has made, so it follows such leads.
func (v *view) readServices(ctx context.Context, session Session, services []string) ([]string, error) {
	seenBackends, seenKeys := map[string]bool{}, map[Key]bool{}
	for {
		scope := widen(v.desired, v.observed, services)
		var query Query
		for _, name := range scope {
			backends, keys := v.footprint(name)
			query.Backends = appendUnseen(query.Backends, backends, seenBackends)
			query.Entries = appendUnseen(query.Entries, keys, seenKeys)
		}
		if len(query.Backends)+len(query.Entries) == 0 {
			return scope, nil
		}
		if err := v.read(ctx, session, query); err != nil {
			return nil, err
		}
		services = scope
	}
}

// footprint lists the backends and entries that bear on a service.
func (v *view) footprint(name string) (backends []string, keys []Key) {
	o := v.observed
	backends = append(o.backendsOf(name), name)
	if o.facts == nil {
		return backends, nil
	}
	if bound := firstField(o.entries[Key{Services, name}]); o.isManaged(bound) {
		backends = append(backends, bound)
	}
	keys = append(slices.Clone(o.keys[name]), Key{Services, name})
	for _, backend := range backends {
		keys = append(keys, Key{Owners, backend}, Key{Checks, backend})
	}
	if s := v.desired.services[name]; s != nil {
		keys = append(keys, allowKeys(name, s.Allow)...)
		for _, route := range s.Routes {
			keys = append(keys, route.key)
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
