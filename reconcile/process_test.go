package reconcile

import (
	"errors"
	"maps"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// These tests are about a restart of HAProxy, and about when it counts as filled.

func (s *sidecar) wantState(state string, isReady bool) {
	s.t.Helper()
	var isMarked bool
	s.haproxy.locked(func() { isMarked = s.haproxy.entries[entry.FilledKey] != "" })
	if got := s.Status().Targets[0]; got.State != state || got.Ready != isReady || isMarked != isReady && state != "unreachable" {
		s.t.Fatalf("HAProxy is %s, ready %v and marked %v; want %s and %v", got.State, got.Ready, isMarked, state, isReady)
	}
}

func TestARefillOutlastsAFaultAtAnyCommand(t *testing.T) {
	for name, fault := range map[string]func(*fakeHAProxy) error{
		"refusal": func(*fakeHAProxy) error { return errors.New("refused") },
		"restart": func(h *fakeHAProxy) error { h.restart(); return nil },
		"reload":  func(h *fakeHAProxy) error { h.reload(); return nil },
	} {
		for _, dynamic := range []bool{false, true} {
			for at, hasHappened := int64(1), true; hasHappened; at++ {
				synctest.Test(t, func(t *testing.T) {
					var countdown atomic.Int64
					h := newFake(dynamic, 4)
					h.before = func() error {
						if countdown.Add(-1) == 0 {
							return fault(h)
						}
						return nil
					}
					s := startSidecar(t, Config{Targets: []haproxy.Target{h}}, checked(appOf(0, 2), "/up"), appOf(1, 0), appOf(2, 1))
					want, checks := h.routes(), checkedPaths(h)[1]
					s.source.set()
					s.announce("")
					s.after(time.Second)
					h.restart()
					countdown.Store(at)
					s.after(watchInterval)
					hasHappened = countdown.Swap(0) <= 0
					if s.after(2 * time.Second); !reflect.DeepEqual(h.routes(), want) || checkedPaths(h)[1] != checks || s.Status().Targets[0].Converged {
						t.Fatalf("after a %s at call %d, routes lead to %v, and checks to %v", name, at, h.routes(), checkedPaths(h))
					}
					s.wantState("in step", true)
				})
			}
		}
	}
}

func TestAFullReadNoticesANewProcess(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appsOf(2*manyServices, 1)...)
		s.haproxy.restart()
		s.source.set()
		s.announce("")
		s.wantServing(2*manyServices, "before the next watch")
	})
}

func TestARestartPutsBackNoRuleLaxerThanTheLastOneRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, restricted, closed := startSidecar(t, Config{}, appsOf(2, 1)...), appOf(0, 1), appOf(1, 1)
		restricted.Services[0].Policies, closed.Services[0].Exposure = allowing("::1/128"), app.Closed
		s.haproxy.locked(func() { s.haproxy.down = true })
		for _, apps := range [][]app.App{{restricted, closed}, nil} {
			s.source.set(apps...)
			s.announce("")
			s.after(time.Second)
		}
		s.haproxy.restart()
		s.haproxy.locked(func() { s.haproxy.down = false })
		s.after(time.Second)
		if routes := s.haproxy.routes(); len(routes[entry.RouteKey(hostRoute("app1.test").Match)].Weights) > 0 || !routes[entry.RouteKey(hostRoute("app0.test").Match)].Restricted {
			t.Errorf("routes lead to %v", routes)
		}
	})
}

func TestAPacerThatHasNeverReadMarathonStillKnowsItsHAProxy(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newFake(false, 2)
		forceApply(t, h, appsOf(2, 2)...)
		want := h.routes()
		s := startSidecar(t, Config{Targets: []haproxy.Target{h}, Source: &fakeSource{err: errors.New("down")}})
		s.wantState("filling", true)
		h.restart()
		if s.after(time.Second); !reflect.DeepEqual(h.routes(), want) {
			t.Errorf("after a restart, routes lead to %v", h.routes())
		}
		s.wantState("in step", true)
	})
}

func TestHAProxyIsReadyOnlyOnceItIsFilled(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "certificates")
	chain, key := keyPair(t)
	synctest.Test(t, func(t *testing.T) {
		writeFiles(t, filepath.Dir(dir), map[string]string{"certificates": "no folder, so it cannot be read"})
		config, mirror := mirrored(newFake(true, 0))
		config.CertDir = dir
		s := startSidecar(t, config, appsOf(2, 1)...)
		s.wantState("filling", false)
		if saved := mirror.last(); len(saved.backends) != 2 || saved.entries[entry.FilledKey] != "" {
			t.Errorf("want the apps saved, but not as filled, got %+v", saved)
		}
		if err := errors.Join(os.Remove(dir), os.Mkdir(dir, 0o700)); err != nil {
			t.Fatal(err)
		}
		writeFiles(t, dir, map[string]string{"a.pem": chain + key})
		s.after(folderInterval)
		s.wantState("in step", true)

		s.haproxy.locked(func() { s.haproxy.down = true })
		s.after(watchInterval)
		s.wantState("unreachable", false)
		s.haproxy.restart()
		s.haproxy.locked(func() { s.haproxy.down, s.haproxy.refuse = false, haproxy.AddServer })
		s.after(time.Minute)
		s.wantState("filling", false)

		// One certificate that HAProxy will never take must not keep all apps from their clients.
		s.haproxy.restart()
		s.haproxy.locked(func() { s.haproxy.refuse = haproxy.AddCertificate })
		s.after(time.Minute + 30*time.Second)
		s.wantState("in step", true)
	})
}

func TestAnEmptyCertificateFolderIsHeldLikeAnEmptyList(t *testing.T) {
	dir := t.TempDir()
	chain, key := keyPair(t)
	writeFiles(t, dir, map[string]string{"a.pem": chain + key})
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{CertDir: dir}, appOf(0, 1))
		if err := os.Remove(filepath.Join(dir, "a.pem")); err != nil {
			t.Fatal(err)
		}
		s.after(time.Minute)
		s.haproxy.restart()
		s.after(time.Second)
		if held := s.Status().Targets[0].Held; len(s.haproxy.certificates) != 1 || kinds(held)[haproxy.OpRemoveCertificate] != 1 {
			t.Fatalf("HAProxy has %v, and held are %v", s.haproxy.certificates, held)
		}
		_ = s.Release("")
		if s.after(time.Second); len(s.haproxy.certificates) > 0 {
			t.Errorf("force has left %v", s.haproxy.certificates)
		}
	})
}

func TestARefusedCertificateKeepsOnlyItsOwnLastCopy(t *testing.T) {
	dir, h := t.TempDir(), newFake(true, 0)
	write := func() {
		for _, name := range []string{"good.pem", "weak.pem"} {
			chain, key := keyPair(t)
			writeFiles(t, dir, map[string]string{name: chain + key})
		}
	}
	write()
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Targets: []haproxy.Target{h}, CertDir: dir}, appOf(0, 1))
		before := slices.Clone(h.certificates)
		h.locked(func() { h.refuseCertificate = "weak" })
		write()
		s.after(5 * time.Second)
		stale := slices.DeleteFunc(slices.Clone(h.certificates), func(name string) bool { return !slices.Contains(before, name) })
		if len(h.certificates) != 2 || len(stale) != 1 || !strings.Contains(stale[0], "weak") {
			t.Errorf("HAProxy had %v, and has %v", before, h.certificates)
		}
	})
}

func TestAWarmServerThatLostItsStoppedCheckGetsItBackWhenItSuits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		config, mirror := mirrored(newFake(true, 0))
		rolling := checked(appOf(0, 1), "/new")
		rolling.Services[0].Tasks[0].Settings = onlyConnects
		s := startSidecar(t, config, rolling)
		spec := mirror.firstServer()
		if spec.Check != nil {
			t.Fatalf("a warm start would run the check of %+v", spec)
		}
		s.haproxy.locked(func() {
			server := &s.haproxy.backends["app0_10000"].Servers[0]
			server.ID, server.CheckStopped = spec.ID, false
		})
		if got := planOnce(t, s.haproxy, rolling).Operations; len(got) > 0 {
			t.Errorf("while the check does not suit, the plan is %v", got)
		}
		s.source.set(checked(appOf(0, 1), "/old"))
		if s.announce("/app0"); checkedPaths(s.haproxy)[0] != "/old" {
			t.Errorf("the checks ask for %v", checkedPaths(s.haproxy))
		}
	})
}

func TestAHeldServiceGetsItsRouteBackWhileAnEndedTaskWaitsForARead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appOf(0, 2))
		h := s.haproxy
		s.source.set()
		s.announce("")
		h.restart()
		h.locked(func() {
			h.after = func(c haproxy.Command) {
				if c.Key.Table == haproxy.Bindings {
					h.refuse = haproxy.AddEntry
				}
			}
		})
		s.after(watchInterval)
		s.wantState("filling", false)

		s.slowly(time.Second)
		s.announce("/app0")
		h.locked(func() { h.after, h.refuse = nil, "" })
		s.source.watcher.Told(ended("/app0", taskOf(0, 0).ID))
		s.after(2 * watchInterval)
		s.wantState("in step", true)
		if routes, _ := h.routesNow(); len(routes) != 1 {
			t.Errorf("HAProxy is filled, and routes lead to %v", routes)
		}
		s.after(time.Minute)
	})
}

func TestAServerThatARefillHasReplacedIsStillPutBackAfterTheNextRestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, outdated := newFake(false, 2), appOf(0, 1)
		s := startSidecar(t, Config{Targets: []haproxy.Target{h}}, appOf(0, 1))

		// Another pacer has begun the refill, with other options for the server.
		outdated.Services[0].Options.MaxConn = 10
		h.restart()
		forceApply(t, h, outdated)
		h.locked(func() {
			maps.DeleteFunc(h.entries, func(key haproxy.Key, _ string) bool { return key.Table == haproxy.Bindings || key == entry.FilledKey })
			h.refuse = haproxy.AddEntry
		})
		s.after(watchInterval)
		s.wantState("filling", false)

		h.restart()
		h.locked(func() { h.refuse = "" })
		s.source.set()
		s.announce("")
		s.after(2 * time.Second)
		s.wantServing(1, "after a second restart, with an empty list")
	})
}
