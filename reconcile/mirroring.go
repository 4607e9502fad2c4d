package reconcile

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync/atomic"
	"time"
)

const mirrorInterval = time.Second

// mirroring feeds a [Mirror] from its own goroutine, so that a slow disk delays no pass.
type mirroring struct {
	mirror Mirror
	faults *faultLog
	// changed points to a view that a pass has completed, and that is not yet saved.
	changed atomic.Pointer[observed]
}

func (m *mirroring) noteChange(o *observed) { m.changed.Store(o) }

func (m *mirroring) run(ctx context.Context, v *view) {
	ticker := time.NewTicker(mirrorInterval)
	defer ticker.Stop()
	var snapshot *Snapshot
	for ctx.Err() == nil {
		select {
		case <-ctx.Done(): // One last save.
		case <-ticker.C:
		}
		if o := m.changed.Swap(nil); o != nil && o.facts != nil {
			snapshot = v.snapshot(o)
		}
		if snapshot != nil {
			m.faults.note(m.mirror.Save(snapshot))
		}
	}
}

// snapshot takes no view but a completed one, since that of a restarted HAProxy is empty at first.
func (v *view) snapshot(o *observed) *Snapshot {
	type copied struct {
		backend Backend
		service *service
	}
	backends := map[string]copied{}
	v.mu.RLock()
	snapshot := &Snapshot{Entries: maps.Clone(o.entries)}
	for name, backend := range o.backends {
		if owner := o.owner(name); owner != "" {
			backend.Servers = slices.Clone(backend.Servers)
			backends[name] = copied{backend, cmp.Or(v.desired.services[owner], v.lastGood[owner])}
		}
	}
	names, set := slices.Sorted(slices.Values(o.certificates)), v.desired.certificates
	v.mu.RUnlock()

	for _, name := range slices.Sorted(maps.Keys(backends)) {
		if profile := ownedProfile(snapshot.Entries[Key{Owners, name}]); profile != (Profile{}) {
			b := backends[name]
			snapshot.Backends = append(snapshot.Backends, SavedBackend{name, profile, savedServers(b.backend, profile, b.service)})
		}
	}
	for _, name := range slices.Compact(names) {
		snapshot.Certificates = append(snapshot.Certificates, set.named(name))
	}
	return snapshot
}

// savedServers takes from the service, if it still exists, the options that HAProxy does not report.
func savedServers(backend Backend, profile Profile, s *service) []ServerSpec {
	if s == nil {
		s = &service{Service: Service{Profile: profile}}
	}
	tasks := s.tasksByAddress()
	var specs []ServerSpec
	for _, server := range backend.Servers {
		if server.Maint || !server.isOurs() {
			continue
		}
		task := tasks[server.Addr]
		if task == nil {
			task = &Task{Weight: DefaultWeight}
		}
		spec := specOf(s, profile, task, server.Name, server.Addr)
		if spec.ID, spec.Weight = server.ID, server.Weight; spec.Weight == UnknownWeight {
			spec.Weight = task.Weight
		}
		specs = append(specs, *spec)
	}
	return specs
}
