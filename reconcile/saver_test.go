package reconcile

import (
	"context"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/plan"
)

// savedState is what a fakeHAProxy can start from.
type savedState struct {
	backends map[string]haproxy.SavedBackend
	entries  map[haproxy.Key]string
}

// fakeMirror keeps its saves in memory.
type fakeMirror struct {
	mu sync.Mutex
	// taken is what the snapshots add up to, and saved the last of that which was written.
	taken, saved *savedState
	isDue        bool
	// sizes has the number of backends and entries in each snapshot.
	sizes  []int
	notify func()
	// write, if set, stands for the disk, and reports whether that has taken a state.
	write func(*savedState) bool
}

func (m *fakeMirror) Take(snapshot *haproxy.Snapshot) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.sizes = append(m.sizes, len(snapshot.Backends)+len(snapshot.Entries))
	if snapshot.IsWhole {
		m.taken = &savedState{map[string]haproxy.SavedBackend{}, map[haproxy.Key]string{}}
	} else if m.taken == nil {
		return
	}
	for _, backend := range snapshot.Backends {
		m.taken.backends[backend.Name] = backend
	}
	maps.Copy(m.taken.entries, snapshot.Entries)
	maps.DeleteFunc(m.taken.backends, func(_ string, backend haproxy.SavedBackend) bool { return backend.IsGone })
	maps.DeleteFunc(m.taken.entries, func(key haproxy.Key, value string) bool { return value == "" || key.Table == haproxy.Layout })
	m.isDue = true
}

func (m *fakeMirror) Save(context.Context) haproxy.Folder {
	if !m.isDue {
		return haproxy.Folder{Dir: "fake"}
	}
	state := &savedState{maps.Clone(m.taken.backends), maps.Clone(m.taken.entries)}
	if m.write != nil && !m.write(state) {
		return haproxy.Folder{Dir: "fake", Error: "the disk is full"}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.saved, m.isDue = state, false
	return haproxy.Folder{Dir: "fake"}
}

func (m *fakeMirror) ReadCertificate(*haproxy.Snapshot, string) []byte { return nil }

func (m *fakeMirror) Inspect(context.Context) haproxy.Folder { return haproxy.Folder{Dir: "fake"} }

func (m *fakeMirror) Watch(_ context.Context, _ string, notify, _ func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.notify = notify
}

func (m *fakeMirror) last() *savedState {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.saved
}

// firstServer returns that of the first app.
func (m *fakeMirror) firstServer() haproxy.ServerSpec {
	return m.last().backends["app0_10000"].Servers[0]
}

// load gives a process that has just started the content of a save.
func (h *fakeHAProxy) load(saved *savedState) {
	maps.Copy(h.entries, saved.entries)
	for name, b := range saved.backends {
		backend := h.declared[name]
		if b.Profile != (app.Profile{}) {
			backend = haproxy.Backend{Mode: b.Profile.Mode, Balance: b.Profile.Balance}
		}
		for _, spec := range b.Servers {
			server := haproxy.Server{Name: spec.Name, Addr: spec.Addr, ID: spec.ID, Weight: spec.Weight, CheckRunning: spec.Check != nil}
			if spec.Check != nil {
				server.CheckPort = spec.Check.Port
			}
			backend.Servers, h.specs[plan.ServerKey{Backend: name, Server: spec.Name}] = append(backend.Servers, server), spec
		}
		h.backends[name] = backend
	}
}

func (h *fakeHAProxy) reloadFrom(saved *savedState) {
	h.reload()
	h.locked(func() { h.load(saved) })
}

// mirrored returns a configuration for an HAProxy with a mirror.
func mirrored(h *fakeHAProxy) (Config, *fakeMirror) {
	mirror := &fakeMirror{}
	return Config{Targets: []haproxy.Target{h}, Mirrors: map[haproxy.Target]haproxy.Mirror{h: mirror}, Guard: DefaultGuard()}, mirror
}

func TestThePassBeforeAStopIsSaved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, stop := context.WithCancel(t.Context())
		config, mirror := mirrored(newFake(true, 0))
		config.Source, config.OnPass = &fakeSource{apps: appsOf(1, 1)}, func(Pass) {
			stop()
			time.Sleep(time.Millisecond)
		}
		r, _ := New(config)
		r.Run(ctx)
		if saved := mirror.last(); saved == nil || len(saved.backends) != 1 {
			t.Errorf("the last save is %+v", saved)
		}
	})
}

func TestApplySavesAndPlanDoesNot(t *testing.T) {
	config, mirror := mirrored(newFake(true, 0))
	config.Source = &fakeSource{apps: appsOf(2, 1)}
	r, _ := New(config)
	if results, err := r.Plan(t.Context()); err != nil || results[0].Folder == nil || mirror.last() != nil {
		t.Errorf("a plan gives %+v and %v, and saves %+v", results, err, mirror.last())
	}
	r, _ = New(config)
	if _, err := r.Apply(t.Context(), ApplyOptions{}); err != nil || len(mirror.last().backends) != 2 || mirror.last().entries[entry.FilledKey] == "" {
		t.Errorf("got %v, and the save %+v", err, mirror.last())
	}
}

func TestEachChangeIsSavedAtOnceAndAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, mirror := mirrored(newFake(true, 0))
		apps := appsOf(50, 1)
		s := startSidecar(t, config, apps...)
		apps[0] = appOf(0, 2)
		apps[0].Services[0].Policies = allowing("::1/128")
		s.source.set(apps...)
		s.announce("/app0")
		saved := mirror.last()
		if !strings.Contains(saved.entries[haproxy.Bindings.Key("app0_10000")], "|allow|") || len(saved.backends["app0_10000"].Servers) != 2 {
			t.Errorf("saved are %v and %v", saved.entries, saved.backends["app0_10000"])
		}
		if size := mirror.sizes[len(mirror.sizes)-1]; size > 5 {
			t.Errorf("the change of one app came as %d backends and entries", size)
		}
	})
}

func TestARuleFromARefillIsSavedAsSoonAsHAProxyIsFilled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, restricted := newFake(true, 0), appOf(0, 1)
		config, mirror := mirrored(h)
		withAllowList(&restricted.Services[0])
		s := startSidecar(t, config, appOf(0, 1))
		s.after(saveInterval / 10)
		h.restart()
		forceApply(t, h, restricted) // So the pass that ends the refill has nothing left to change.
		s.source.set(restricted)
		s.announce("/app0")
		s.wantState("in step", true)
		if saved := mirror.last().entries[haproxy.Bindings.Key("app0_10000")]; !strings.Contains(saved, "|allow|") {
			t.Errorf("the saved entry is %q", saved)
		}
	})
}

func TestASaveHasOnlyTheChecksThatHAProxyCanStartWith(t *testing.T) {
	const few = 1024
	for _, c := range []struct {
		descriptors, tasks int
		hasOwn, want       bool
	}{
		{0, maxPassivelySaved, false, true}, {0, maxPassivelySaved + 1, false, false}, {0, maxPassivelySaved + 1, true, true},
		{few, MaxSavedChecks(few), false, true}, {few, MaxSavedChecks(few) + 1, false, false},
		{few, MaxSavedChecks(few), true, true}, {few, MaxSavedChecks(few) + 1, true, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := newFake(true, 0)
			h.descriptors = c.descriptors
			config, mirror := mirrored(h)
			// The last task comes by itself, so that the limit is passed by a change.
			first, last := appOf(0, c.tasks-1), appOf(1, 1)
			if c.hasOwn {
				first, last = checked(first, "/"), checked(last, "/")
			}
			s := startSidecar(t, config, first)
			s.source.set(first, last)
			s.announce("/app1")
			s.after(saveInterval)
			if server := mirror.firstServer(); server.Check != nil != c.want {
				t.Errorf("with %+v, a server is saved as %+v", c, server)
			}
		})
	}
}

func TestAnOldSaveBringsNothingBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newFake(true, 0)
		config, mirror := mirrored(h)
		s := startSidecar(t, config, appOf(0, 30), appOf(1, 30))
		old := mirror.last()
		s.source.set(appOf(0, 2))
		s.after(3 * DefaultResync)
		s.wantServing(2, "once the removals are confirmed")

		h.reloadFrom(old)
		mirror.notify()
		s.after(firstLook)
		s.wantServing(2, "a moment after a reload from the old save")
		if held := s.Status().Targets[0].Held; len(held) > 0 || len(mirror.last().backends) != 1 {
			t.Errorf("held are %v, and saved %v", held, slices.Collect(maps.Keys(mirror.last().backends)))
		}
	})
}

func TestAnOldSaveChangesNoRuleOfAHeldService(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, restricted := newFake(true, 0), appOf(0, 1)
		withAllowList(&restricted.Services[0])
		config, mirror := mirrored(h)
		forceApply(t, h, appOf(0, 1))
		s := startSidecar(t, config, app.App{ID: "/unserved"})
		old := mirror.last()
		forceApply(t, h, restricted) // Another pacer has added the rule, and this one only reads that.
		s.after(2 * DefaultResync)

		h.reloadFrom(old)
		s.after(2 * watchInterval)
		h.locked(func() {
			if settings := h.entries[haproxy.Bindings.Key("app0_10000")]; !strings.Contains(settings, "|allow|") {
				t.Errorf("the held service is back as %q", settings)
			}
		})
	})
}

func TestRequestsAreSparedTheWaitOnlyIfTheFolderMatchesTheProcess(t *testing.T) {
	for name, folder := range map[string]haproxy.Folder{
		"matches": {}, "failing": {Error: "disk full"}, "partial": {LacksServers: true}, "edited": {PendingReload: []string{"--bind"}},
	} {
		s := &saver{}
		folder.Dir = "fake"
		s.setFolder(folder)
		if s.isSettled() != (name == "matches") {
			t.Errorf("with a folder that is %+v, settled is %t", folder, s.isSettled())
		}
	}
}

func TestAServerAndItsReplacementAreSavedWithIDsOfTheirOwn(t *testing.T) {
	// The two share a slot, and the options behind their numbers are not known.
	const slot = haproxy.SlotMask
	addr := netip.MustParseAddrPort("127.0.0.1:80")
	old := haproxy.Server{Name: haproxy.ServerName("old", addr), Addr: addr, ID: haproxy.OptionsNumber(2).In(slot), Weight: 1}
	replacement := old
	replacement.Name, replacement.ID = haproxy.ServerName("new", addr), haproxy.OptionsNumber(3).In(slot)
	d := draft{backends: []draftBackend{{servers: []haproxy.Server{old, replacement}}}}
	saved := d.finish().Backends[0].Servers
	if saved[0].ID == saved[1].ID {
		t.Errorf("both have the id %d", saved[0].ID)
	}
	for _, spec := range saved {
		if !(haproxy.Server{ID: spec.ID}).HasRecord() {
			t.Errorf("%s has the id %d, so it would never get its options", spec.Name, spec.ID)
		}
	}
}
