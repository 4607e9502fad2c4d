package reconcile

import (
	"cmp"
	"context"
	"maps"
	"net/netip"
	"slices"
	"sync/atomic"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/desired"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/faultlog"
	"github.com/pacer/pacer/reconcile/internal/memory"
	"github.com/pacer/pacer/reconcile/wake"
)

const mirrorInterval = time.Second

// MaxPassivelySaved is the most servers that a [haproxy.Snapshot] may have and still check the tasks that have no
// check of their own. HAProxy reserves a file descriptor for each check in a file, and cannot start without.
const MaxPassivelySaved = 2000

// mirroring is the state of the goroutine that feeds the [haproxy.Mirror], so that a slow disk delays no pass.
type mirroring struct {
	faults  *faultlog.Log
	wake    wake.Signal
	isStale atomic.Bool
}

// noteChange has the next save take a new snapshot. With atOnce, that save does not wait for its
// time, or a reload would bring back access that has just been taken away.
func (m *mirroring) noteChange(atOnce bool) {
	m.isStale.Store(true)
	if atOnce {
		m.wake.Raise()
	}
}

func (w *worker) keepMirror(ctx context.Context) {
	ticker := time.NewTicker(mirrorInterval)
	defer ticker.Stop()
	var snapshot *haproxy.Snapshot
	for ctx.Err() == nil {
		select {
		case <-ctx.Done(): // One last save.
		case <-ticker.C:
		case <-w.mirror.wake:
		}
		if w.mirror.isStale.Swap(false) {
			snapshot = cmp.Or(w.snapshot(), snapshot)
		}
		if snapshot != nil {
			w.mirror.faults.Note(w.config.Mirror.Save(snapshot))
		}
	}
}

// snapshot is nil unless HAProxy is filled, since a restarted one is empty at first.
func (w *worker) snapshot() *haproxy.Snapshot {
	type copied struct {
		servers []haproxy.Server
		service *desired.Service
		removed map[netip.AddrPort]memory.Server
	}
	w.mu.RLock()
	o := w.haproxy.observed
	if o == nil || !o.IsFilled() {
		w.mu.RUnlock()
		return nil
	}
	snapshot, backends, names := &haproxy.Snapshot{Entries: maps.Clone(o.Entries), RulesIDs: o.RulesIDs()}, map[string]copied{}, map[string]string{}
	for name, p := range w.progress {
		names[p.alias] = name
	}
	servers := 0
	for name, backend := range o.Backends {
		servers += len(backend.Servers)
		owner := o.Owner(name)
		if owner == "" && app.IsServiceName(name) {
			owner = name // It is declared.
		}
		if owner != "" {
			service := w.desired.Services[cmp.Or(names[owner], owner)]
			backends[name] = copied{slices.Clone(backend.Servers), service, maps.Clone(w.memory[owner].Servers)}
		}
	}
	canCheck, known := o.Process.Can.StartChecks && servers <= MaxPassivelySaved, w.memory[app.GlobalScope].Certificates
	if set := w.desired.Certificates; set != nil {
		known = slices.Concat(known, set.Certificates)
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(o.Certificates))) {
		snapshot.Certificates = append(snapshot.Certificates, haproxy.FindCertificate(known, name))
	}
	if set := w.desired.Certificates; set != nil && o.HasDefault(set.Fallback) {
		snapshot.Certificates = append(snapshot.Certificates, set.DefaultCertificate())
	}
	w.mu.RUnlock()

	for _, name := range slices.Sorted(maps.Keys(backends)) {
		b, list := backends[name], &snapshot.Backends
		saved := haproxy.SavedBackend{Name: name, Profile: entry.OwnedProfile(snapshot.Entries[haproxy.Owners.Key(name)])}
		isSticky := saved.Profile.Sticky
		if saved.Profile == (app.Profile{}) {
			list, isSticky = &snapshot.Declared, b.service != nil && b.service.Profile.Sticky
		}
		tasks := b.service.TasksByAddress()
		isPassive := canCheck && saved.Profile != (app.Profile{}) && !saved.Profile.HTTPCheck && b.service.Instances() != 1
		for _, server := range b.servers {
			task, isListed := tasks[server.Addr]
			if !isListed {
				task = b.removed[server.Addr].Task
			}
			if !server.IsServing() {
				continue
			}
			spec := savedServer(server, task, isSticky)
			if isListed && task.Check == nil && isPassive {
				spec.Check = new(haproxy.PassiveCheck)
			}
			spec.Recovery = b.service.RecoveryWith(spec.Check)
			saved.Servers = append(saved.Servers, spec)
		}
		*list = append(*list, saved)
	}
	return snapshot
}

// savedServer takes from the task, which may be the zero one, the options that HAProxy does not report.
func savedServer(server haproxy.Server, task app.Task, isSticky bool) haproxy.ServerSpec {
	spec := haproxy.NewServerSpec(server.Name, server.Addr, task.Check, cmp.Or(task.Settings, haproxy.SettingsIn(server.ID)), isSticky)
	spec.Weight = server.Weight
	if spec.Weight == haproxy.UnknownWeight {
		spec.Weight = cmp.Or(task.Weight, app.DefaultWeight)
	}
	// A check in a file runs from the start, so one that is stopped must be left out.
	if !server.CheckRunning {
		spec.Check = nil
	}
	if server.ID != 0 {
		spec.ID = spec.IDLike(server)
	}
	return spec
}
