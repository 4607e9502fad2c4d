package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// busyFake has 50 requests a second in each backend, which it spreads by weight over the servers that are up.
type busyFake struct {
	*fakeHAProxy
	// failing has the part of its requests that each bad task fails.
	failing map[netip.AddrPort]float64
	// hanging has the tasks that answer nothing, and held the requests that they have open, by the keys of counts.
	hanging map[netip.AddrPort]bool
	held    map[string]float64
	// counts has the requests and errors by backend, and by backend and server. They are up to date as of countedAt.
	counts    map[string][2]float64
	countedAt time.Time
	// failures counts those that clients have got, and serverReads the backends whose servers have been read.
	failures    float64
	serverReads int
}

func newBusy(h *fakeHAProxy) *busyFake {
	b := &busyFake{fakeHAProxy: h, failing: map[netip.AddrPort]float64{}, counts: map[string][2]float64{}, countedAt: time.Now()}
	b.hanging, b.held = map[netip.AddrPort]bool{}, map[string]float64{}
	h.before = func() error { h.locked(b.count); return nil }
	return b
}

func isTaking(s haproxy.Server) bool { return !s.Maint && !s.Down && s.Weight > 0 }

func (h *busyFake) count() {
	requests := 50 * time.Since(h.countedAt).Seconds()
	h.countedAt = time.Now()
	for name := range h.backends {
		if requests == 0 {
			break
		}
		takers, total := slices.DeleteFunc(slices.Clone(h.backends[name].Servers), func(s haproxy.Server) bool { return !isTaking(s) }), 0
		for _, server := range takers {
			total += server.Weight
		}
		for _, server := range takers {
			own := requests * float64(server.Weight) / float64(total)
			h.failures += own * h.failing[server.Addr]
			for _, key := range []string{name, name + "/" + server.Name} {
				h.counts[key] = [2]float64{h.counts[key][0] + own, h.counts[key][1] + own*h.failing[server.Addr]}
				if h.hanging[server.Addr] {
					h.held[key] += own
				}
			}
		}
	}
}

func (h *busyFake) ReadTraffic(_ context.Context, _ []string, withServers func(string, haproxy.BackendTraffic) bool) (map[string]haproxy.BackendTraffic, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.count()
	load := func(key string) haproxy.Load {
		return haproxy.Load{Requests: int64(h.counts[key][0]), Errors: int64(h.counts[key][1]), Connections: int64(h.held[key])}
	}
	traffic := map[string]haproxy.BackendTraffic{}
	for name, backend := range h.backends {
		t, servers := haproxy.BackendTraffic{Load: load(name)}, map[string]haproxy.ServerTraffic{}
		for _, server := range backend.Servers {
			state := haproxy.ServerUp
			switch {
			case server.Maint:
				state = haproxy.ServerMaint
			case server.Down:
				state = haproxy.ServerDown
			case server.Weight == 0:
				state = haproxy.ServerDraining
			default:
				t.Up++
			}
			key := name + "/" + server.Name
			servers[server.Name] = haproxy.ServerTraffic{State: state, Load: load(key), Replies: int64(math.Round(h.counts[key][0] - h.held[key]))}
		}
		if withServers(name, t) {
			t.Servers = servers
			h.serverReads++
		}
		traffic[name] = t
	}
	return traffic, nil
}

func (h *busyFake) fail(ratio float64, tasks ...app.Task) {
	h.locked(func() {
		h.count()
		for _, task := range tasks {
			h.failing[task.Addr] = ratio
		}
	})
}

func (h *busyFake) hang(task app.Task) {
	h.locked(func() {
		h.count()
		h.hanging[task.Addr] = true
	})
}

// setDown has HAProxy's check take out the servers of some tasks, or bring them back.
func (h *busyFake) setDown(isDown bool, tasks ...app.Task) {
	h.locked(func() {
		h.count()
		for _, backend := range h.backends {
			for i, server := range backend.Servers {
				if slices.ContainsFunc(tasks, func(t app.Task) bool { return t.Addr == server.Addr }) {
					backend.Servers[i].Down, backend.Servers[i].CheckRunning = isDown, true
				}
			}
		}
	})
}

// parts returns the part of the traffic that each app of [grouped] gets, in percent.
func (h *busyFake) parts() (text string) {
	h.locked(func() {
		weights, total := map[byte]float64{}, 0.0
		for _, server := range h.backends["app0_10000"].Servers {
			if isTaking(server) {
				weights[server.Addr.Addr().As4()[3]] += float64(server.Weight)
				total += float64(server.Weight)
			}
		}
		for _, n := range slices.Sorted(maps.Keys(weights)) {
			text += fmt.Sprintf("app%d=%.0f ", n, 5*math.Round(20*weights[n]/total))
		}
	})
	return strings.TrimSpace(text)
}

func startBusy(t *testing.T, h *busyFake, apps ...app.App) *sidecar {
	t.Helper()
	return startSidecar(t, Config{Targets: []haproxy.Target{h}}, apps...)
}

func tasksOf(a app.App) []app.Task { return a.Services[0].Tasks }

func expectText(t *testing.T, when, got, want string) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %s, want %s", when, got, want)
	}
}

func TestWhichTasksAreEjected(t *testing.T) {
	sticky := func(s *app.Service) { s.Profile.Sticky = true }
	for name, each := range map[string]struct {
		// failing has an "x" for each task that fails every request, an "h" for one that fails half, and a "z" for one that hangs.
		failing, want string
		edit          func(*app.Service)
	}{
		"one of five":       {failing: ".h...", want: "s-sss"},
		"one of two":        {failing: "h.", want: "-s"},
		"the only one":      {failing: "x", want: "s"},
		"all alike":         {failing: "hhh", want: "sss"},
		"at most a third":   {failing: "xx.h..", want: "--ssss"},
		"one that hangs":    {failing: "....z.....", want: "ssss-sssss"},
		"all are slow":      {failing: "zzz", want: "sss"},
		"sticky":            {failing: "x..", want: "sss", edit: sticky},
		"by a hash":         {failing: "x..", want: "sss", edit: func(s *app.Service) { s.Profile.Balance = app.BySource }},
		"sticky, but asked": {failing: "x..", want: "-ss", edit: func(s *app.Service) { sticky(s); s.Eject = new(true) }},
		"turned off":        {failing: "x..", want: "sss", edit: func(s *app.Service) { s.Eject = new(false) }},
	} {
		synctest.Test(t, func(t *testing.T) {
			a, h := appOf(0, len(each.failing)), newBusy(newFake(true, 0))
			if each.edit != nil {
				each.edit(&a.Services[0])
			}
			s := startBusy(t, h, a)
			for i, letter := range each.failing {
				h.fail(map[rune]float64{'x': 1, 'h': 0.5}[letter], tasksOf(a)[i])
				if letter == 'z' {
					h.hang(tasksOf(a)[i])
				}
			}
			s.after(12 * time.Second)
			expectText(t, name, whoServes(h.fakeHAProxy, a), each.want)
			if got := len(s.Status().Targets[0].Ejections); got != strings.Count(each.want, "-") {
				t.Errorf("%s: the status has %d ejections", name, got)
			}
		})
	}
}

func TestAnEjectedTaskIsTriedAgainWithAGrowingWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, h := appOf(0, 5), newBusy(newFake(true, 0))
		s := startBusy(t, h, a)
		h.fail(0.5, tasksOf(a)[0])
		s.after(8 * time.Second)
		var before float64
		h.locked(func() { before = h.failures })
		var waits []time.Duration
		for range 200 {
			for _, e := range s.Status().Targets[0].Ejections {
				waits = append(waits, e.Until.Sub(e.Since))
			}
			s.after(time.Second)
		}
		expectText(t, "the waits", fmt.Sprint(slices.Compact(waits)), "[10s 20s 40s 1m20s 2m40s]")
		h.locked(func() {
			if failed := h.failures - before; failed > 8 {
				t.Errorf("four trials have failed %.1f requests", failed)
			}
		})
		h.fail(0, tasksOf(a)[0])
		s.after(8 * time.Minute)
		expectText(t, "once it is well", whoServes(h.fakeHAProxy, a), "sssss")
		h.locked(func() {
			if slices.ContainsFunc(slices.Collect(maps.Keys(h.entries)), entry.IsEjectionKey) {
				t.Error("its record is still there")
			}
		})
	})
}

func TestAnEjectionOutlastsRestartsAndOtherPacers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, h := appOf(0, 3), newBusy(newFake(true, 0))
		quiet := startSidecar(t, Config{Targets: []haproxy.Target{h.fakeHAProxy}}, a)
		s := startBusy(t, h, a)
		h.fail(1, tasksOf(a)[0])
		s.after(4 * time.Second)
		quiet.source.set(withState(appOf(0, 4), app.Pending, 3))
		quiet.announce(a.ID)
		quiet.stop()
		expectText(t, "after another pacer's pass", whoServes(h.fakeHAProxy, a), "-ss")

		h.restart()
		s.after(time.Second)
		s.stop()
		expectText(t, "after a restart of HAProxy", whoServes(h.fakeHAProxy, a), "-ss")
		if ops := planOnce(t, h, a).Operations; len(ops) > 0 {
			t.Errorf("a plan would send %v", ops)
		}
		s = startBusy(t, h, a)
		expectText(t, "after a restart of pacer", whoServes(h.fakeHAProxy, a), "-ss")
		s.after(10 * time.Second)
		if e := s.Status().Targets[0].Ejections; len(e) != 1 || e[0].Count != 2 {
			t.Errorf("after its trial, the ejections are %+v", e)
		}
	})
}

func TestAnEjectedTaskServesWhenTheOthersCannot(t *testing.T) {
	for name, lose := range map[string]func(*sidecar, *busyFake, app.App){
		"it ends":         func(s *sidecar, _ *busyFake, a app.App) { s.source.set(withState(a, app.Ended, 1)); s.announce(a.ID) },
		"its check fails": func(_ *sidecar, h *busyFake, a app.App) { h.setDown(true, tasksOf(a)[1]) },
		"another task comes": func(s *sidecar, _ *busyFake, a app.App) {
			next := appOf(0, 2)
			tasksOf(next)[0].ID = "a new task at the same address"
			s.source.set(next)
			s.announce(a.ID)
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			a, h := appOf(0, 2), newBusy(newFake(true, 0))
			s := startBusy(t, h, a)
			h.fail(0.5, tasksOf(a)[0])
			s.after(4 * time.Second)
			expectText(t, name+", before", whoServes(h.fakeHAProxy, a), "-s")
			lose(s, h, a)
			s.after(900 * time.Millisecond)
			expectText(t, name, whoServes(h.fakeHAProxy, a)[:1], "s")
		})
	}
}

func TestEjectionNeedsNeitherMarathonNorMaps(t *testing.T) {
	for _, fake := range []func() *fakeHAProxy{func() *fakeHAProxy { return newFake(true, 0) }, func() *fakeHAProxy { return newFake(false, 0, "app0_10000") }} {
		synctest.Test(t, func(t *testing.T) {
			a, h := appOf(0, 3), newBusy(fake())
			a.Services[0].Eject = new(true)
			s := startBusy(t, h, a)
			s.source.locked(func() { s.source.err = errors.New("down") })
			s.Resync()
			h.fail(1, tasksOf(a)[0])
			s.after(8 * time.Second)
			h.fail(0, tasksOf(a)[0])
			during := h.serving()
			s.after(10 * time.Second)
			after := h.serving()
			expectText(t, "the servers during the ejection and after it", fmt.Sprint(during, after), "2 3")
		})
	}
}

func TestALargeHAProxyIsReadCloselyOnlyWhereThereAreErrors(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		apps, h := appsOf(fewServers/5+1, 5), newBusy(newFake(true, 0))
		s := startBusy(t, h, apps...)
		s.after(8 * time.Second)
		h.locked(func() { expectText(t, "reads of servers while all is well", fmt.Sprint(h.serverReads), "0") })
		h.fail(0.5, tasksOf(apps[7])[0])
		s.after(12 * time.Second)
		expectText(t, "after 12 s", whoServes(h.fakeHAProxy, apps[7]), "-ssss")
		h.locked(func() { expectText(t, "reads of servers", fmt.Sprint(h.serverReads), "3") })
		h.hang(tasksOf(apps[8])[0])
		s.after(12 * time.Second)
		expectText(t, "12 s after a task hangs", whoServes(h.fakeHAProxy, apps[8]), "-ssss")
	})
}

func canaryOf(n, share int) app.App {
	return grouped(n, 2, app.Deployment{Share: &share, DefinedAt: time.Unix(1000, 0)})
}

func TestAFailingCanaryLosesItsShareUntilItsDefinitionChanges(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stable, canary, h := grouped(1, 2, app.Deployment{}), canaryOf(2, 20), newBusy(newFake(true, 0))
		s := startBusy(t, h, stable, canary, canaryOf(3, 10))
		h.fail(0.5, tasksOf(canary)...)
		s.after(12 * time.Second)
		expectText(t, "once it is judged", h.parts(), "app1=90 app3=10")
		counted := s.Traffic(0)[0].ByApp
		if own := counted[canary.ID]; own.Errors == 0 || own.Requests > 3*own.Errors || counted[stable.ID].Errors > 0 || counted[stable.ID].Requests == 0 {
			t.Errorf("the apps are counted as %+v", counted)
		}

		s.stop()
		s = startBusy(t, h, stable, canary)
		s.after(time.Hour)
		expectText(t, "an hour after a restart", h.parts(), "app1=100")
		h.fail(0, tasksOf(canary)...)
		for _, apps := range [][]app.App{{canary}, {stable, canary}} {
			s.source.set(apps...)
			s.announce(stable.ID)
			s.after(time.Minute)
		}
		expectText(t, "after a time with no stable app", h.parts(), "app1=100")
		h.fail(0.5, tasksOf(canary)...)
		h.setDown(true, tasksOf(stable)...)
		s.after(5 * time.Second)
		expectText(t, "with nothing else to serve", h.parts(), "app2=100")
		h.setDown(false, tasksOf(stable)...)
		s.after(5 * time.Second)
		expectText(t, "once the stable app is back", h.parts(), "app1=100")

		next := grouped(2, 3, app.Deployment{Share: new(20), DefinedAt: time.Unix(2000, 0)})
		tasksOf(next)[0].IsOutdated, tasksOf(next)[1].IsOutdated = true, true
		s.source.set(stable, next)
		s.announce(next.ID)
		var before float64
		h.locked(func() { before = h.failures })
		s.after(time.Minute)
		expectText(t, "while the new definition is deployed", h.parts(), "app1=80 app2=20")
		h.locked(func() { expectText(t, "the failures meanwhile", fmt.Sprint(h.failures-before), "0") })
	})
}

func TestAnOperatorsShareEndsTheEjectionOfACanary(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stable, canary, h := grouped(1, 2, app.Deployment{}), canaryOf(2, 20), newBusy(newFake(true, 0))
		s := startBusy(t, h, stable, canary)
		h.fail(0.5, tasksOf(canary)...)
		s.after(12 * time.Second)
		h.fail(0, tasksOf(canary)...)
		shared := canaryOf(2, 20)
		shared.Services[0].Deployment.SharedAt = time.Now().Add(-time.Hour) // The operator's clock is slow.
		s.source.set(stable, shared)
		s.announce(shared.ID)
		s.after(time.Minute)
		expectText(t, "a minute later", h.parts(), "app1=80 app2=20")
	})
}

func TestAStableAppKeepsItsShare(t *testing.T) {
	for _, stable := range []app.App{grouped(1, 2, app.Deployment{}), canaryOf(1, 80)} {
		synctest.Test(t, func(t *testing.T) {
			h := newBusy(newFake(true, 0))
			s := startBusy(t, h, stable, canaryOf(2, 20))
			h.fail(0.5, tasksOf(stable)...)
			s.after(time.Minute)
			expectText(t, "though it fails", h.parts(), "app1=80 app2=20")
		})
	}
}

func TestACanaryWithNoLiveTaskGivesItsShareBack(t *testing.T) {
	for _, stable := range []app.App{grouped(1, 2, app.Deployment{}), canaryOf(1, 0)} {
		synctest.Test(t, func(t *testing.T) {
			canary, h := canaryOf(2, 100), newBusy(newFake(true, 0))
			s := startBusy(t, h, stable, canary)
			expectText(t, "at first", h.parts(), "app2=100")
			h.setDown(true, tasksOf(canary)...)
			s.after(5 * time.Second)
			expectText(t, "while its checks fail", h.parts(), "app1=100")
			h.setDown(false, tasksOf(canary)...)
			s.after(time.Second)
			expectText(t, "once they pass", h.parts(), "app2=100")
			s.source.set(stable, withState(canary, app.Ended, 0))
			s.announce(canary.ID)
			expectText(t, "once its tasks have ended", h.parts(), "app1=100")
		})
	}
	h := newBusy(newFake(true, 0))
	forceApply(t, h, withState(grouped(1, 2, app.Deployment{}), app.Pending, 0), canaryOf(2, 0))
	expectText(t, "a canary with no share, beside a stable app with no task", h.parts(), "")
}
