package reconcile

import (
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

// blind makes every read of the source fail, and lets the reconciler find that out.
func (s *sidecar) blind() {
	s.source.locked(func() { s.source.err = errors.New("no leader") })
	s.announce("")
	s.after(time.Second)
}

// anyClusters mixes the apps that compete for routes with those whose rules cover their neighbours.
func anyClusters() *rapid.Generator[[]app.App] {
	return rapid.OneOf(clusters(), rapid.SliceOfNDistinct(neighbours(), 0, 4, func(app app.App) string { return app.ID }))
}

func (h *fakeHAProxy) routesNow() (routes map[haproxy.Key]destination, values map[haproxy.Key]string) {
	h.locked(func() {
		routes, values = h.routes(), maps.Clone(h.entries)
		maps.DeleteFunc(values, func(key haproxy.Key, _ string) bool { return entry.MatchOf(key) == route.Match{} })
		// A set is the same whichever generation has it.
		for key := range h.entries {
			if parts := strings.SplitN(key.Name, "/", 4); key.Table == haproxy.Sets {
				values[haproxy.Sets.Key(path.Join(parts[0], parts[1], parts[3]))] = "1"
			}
		}
	})
	return routes, values
}

func TestAPacerThatCannotReadTheSourceUndoesNothing(t *testing.T) {
	rapid.Check(t, func(rt *rapid.T) {
		h, old, fresh := fakes().Draw(rt, "haproxy")(), anyClusters().Draw(rt, "old"), anyClusters().Draw(rt, "fresh")
		if rapid.Bool().Draw(rt, "alone") {
			fresh = old
		}
		var faults []string
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{Targets: []haproxy.Target{h}}, append(slices.Clone(old), appOf(9, 1))...)
			s.blind()
			forceApply(t, h, append(slices.Clone(fresh), appOf(9, 1))...)
			wantRoutes, wantValues := h.routesNow()
			expect := func(when string) {
				routes, values := h.routesNow()
				// A stricter rule of an old neighbour may close a route, but nothing else may differ.
				for key, value := range values {
					if was := wantValues[key]; !reflect.DeepEqual(old, fresh) && entry.ServiceOf(key, value) == entry.ServiceOf(key, was) && entry.ParseRoute(entry.MatchOf(key), value).IsStricterThan(entry.ParseRoute(entry.MatchOf(key), was)) {
						values[key], routes[key] = was, wantRoutes[key]
					}
				}
				if !reflect.DeepEqual(routes, wantRoutes) || !maps.Equal(values, wantValues) {
					faults = append(faults, when, fmt.Sprintf("\n%v %v, want\n%v %v", routes, values, wantRoutes, wantValues))
				}
			}
			s.after(time.Minute)
			expect("after two audits")
			h.restart()
			s.after(2 * time.Second)
			expect("after a restart of HAProxy")
		})
		if faults != nil {
			rt.Fatal(faults)
		}
	})
}

func TestAPacerThatCannotReadTheSourceStillAppliesItsNews(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app, liveness := onAgents("x", "y", "z"), &fakeLiveness{}
		s := startSidecar(t, Config{Liveness: liveness}, app)
		s.blind()
		restricted := onAgents("x", "y", "z", "w")
		restricted.Services[0].Policies = allowing("::1/128")
		forceApply(t, s.haproxy, restricted)
		expect := func(when, want string) {
			t.Helper()
			s.after(time.Second)
			if routes, _ := s.haproxy.routesNow(); whoServes(s.haproxy, restricted) != want || !routes[entry.RouteKey(hostRoute("app0.test").Match)].Restricted {
				t.Errorf("%s, routes lead to %+v", when, routes)
			}
		}
		s.source.watcher.Told(ended(app.ID, "t0"))
		expect("after a task's end", "-sss")
		liveness.set(func() { liveness.overrides = inOrder("y") })
		expect("after a drain", "--ss")
		liveness.set(func() { liveness.overrides = inOrder() })
		expect("after its end", "-sss")
	})
}

func TestARestartedHAProxyGetsTheRulesThatAnotherPacerHasJustAdded(t *testing.T) {
	inner := from(appOf(0, 1), false, "internal")
	for name, source := range map[string]*fakeSource{
		"the source has failed": {apps: []app.App{inner}},
		"it was never read":     {err: errors.New("no leader")},
		"the group is another":  {apps: []app.App{outside(inner), appOf(1, 1)}},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{Targets: []haproxy.Target{filledWith(t, inner)}, Source: source, Groups: []string{"external"}})
			if len(source.apps) == 1 {
				s.blind()
			}
			restricted := from(inner, false, "internal")
			withAllowList(&restricted.Services[0])
			forceApply(t, s.haproxy, restricted, appOf(1, 1))
			s.after(time.Second)
			s.haproxy.restart()
			s.after(time.Second)
			if routes, _ := s.haproxy.routesNow(); !routes[entry.RouteKey(hostRoute("app0.test").Match)].Restricted {
				t.Errorf("%s: routes lead to %+v", name, routes)
			}
		})
	}
}

func TestAnOldViewAcceptsABackendThatWasWrittenForNewerRules(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, a := newFake(true, 0, "app0_10000"), appOf(0, 1)
		declare := func(rules app.RuleSet) {
			h.locked(func() {
				h.declared["app0_10000"] = haproxy.Backend{Mode: app.HTTP, Balance: app.RoundRobin, ID: rules.BackendID("app0_10000")}
			})
			h.restart()
		}
		old := app.RuleSet{Digest: 1}
		a.Services[0].Exposure, a.Services[0].Rules = app.DeclaredOnly, app.AccessRules{Backend: old, All: old}
		declare(old)
		s := startSidecar(t, Config{Targets: []haproxy.Target{h}}, a)
		s.blind()
		declare(app.RuleSet{Digest: 2})
		s.after(2 * time.Second)
		s.wantServing(1, "with another id")
		declare(app.RuleSet{})
		s.after(2 * time.Second)
		s.wantServing(0, "with none")

		declare(app.RuleSet{Digest: 3})
		a.Services = slices.Clone(a.Services)
		a.Services[0].Rules = app.AccessRules{Backend: app.RuleSet{Digest: 3}, All: app.RuleSet{Digest: 3}}
		forceApply(t, h, a)
		s.after(2 * time.Second)
		s.wantServing(1, "once another pacer has opened it")
	})
}

func TestARuleThatWasReadJustBeforeAnOutageIsApplied(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, restricted := startSidecar(t, Config{}, appOf(0, 1)), appOf(0, 2)
		restricted.Services[0].Policies = allowing("::1/128")
		s.haproxy.locked(func() { s.haproxy.down = true })
		s.source.set(restricted)
		s.announce("/app0")
		s.blind()
		s.haproxy.locked(func() { s.haproxy.down = false })
		s.after(5 * time.Second)
		if routes, _ := s.haproxy.routesNow(); !routes[entry.RouteKey(hostRoute("app0.test").Match)].Restricted || s.haproxy.serving() != 2 {
			t.Errorf("routes lead to %+v", routes)
		}
	})
}

func TestALeaderThatDoesNotAnswerMakesTheViewOld(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appOf(0, 1))
		s.source.locked(func() { s.source.delay = 3 * time.Minute })
		s.source.watcher.Answering(errors.New("no answer"))
		forceApply(t, s.haproxy, appOf(0, 2))
		s.source.watcher.Told(ended("/app0", taskOf(0, 0).ID))
		s.after(time.Minute)
		if got := servingPorts(s.haproxy, "app0.test"); !slices.Equal(got, []int{1}) {
			t.Errorf("tasks %v serve", got)
		}
	})
}

func TestAnOldViewDoesNotDrainTheTaskThatHasADrainedOnesAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, liveness := appOf(0, 2), &fakeLiveness{}
		drained := old.Services[0].Tasks[0].ID
		liveness.overrides = inOrder(drained)
		s := startSidecar(t, Config{Liveness: liveness}, old)
		s.blind()
		s.source.watcher.Told(ended("/app0", drained))
		s.after(time.Second)

		fresh := appOf(0, 2)
		fresh.Services[0].Tasks[0].ID = "successor"
		forceApply(t, s.haproxy, fresh)
		s.after(time.Minute)
		s.wantServing(2, "after another pacer has added a task at that address")
	})
}

func TestAnOldViewLeavesOpenADeclaredBackendThatAnotherPacerHasOpened(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, closed := newFake(true, 0, "app0_10000"), appOf(0, 0)
		closed.Services[0].Exposure, closed.Services[0].Profile = app.Closed, app.Profile{}
		s := startSidecar(t, Config{Targets: []haproxy.Target{h}}, closed)
		s.blind()
		forceApply(t, h, appOf(0, 2))
		s.after(time.Minute)
		if got := whoServes(h, appOf(0, 2)); got != "ss" {
			t.Errorf("the tasks are %q, want both served", got)
		}
		h.restart()
		s.after(2 * time.Second)
		if got := whoServes(h, appOf(0, 2)); got != "ss" {
			t.Errorf("after a restart the tasks are %q, want both served", got)
		}
	})
}

func TestAClosedServiceThatIsHeldTakesItsRouteBackOnlyOnceAfterARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		closed, successor := appOf(0, 0), appOf(1, 1)
		closed.Services[0].Exposure = app.Closed
		successor.Services[0].Routes = closed.Services[0].Routes
		s := startSidecar(t, Config{}, closed)
		s.source.set()
		s.announce("")
		s.blind()
		s.haproxy.restart()
		s.after(time.Second)
		forceApply(t, s.haproxy, successor)
		s.after(time.Minute)
		if routes, _ := s.haproxy.routesNow(); routes[entry.RouteKey(hostRoute("app0.test").Match)].Service != "app1_10000" {
			t.Errorf("routes lead to %+v", routes)
		}
	})
}

func TestAnOldSaveLiftsNoAccessRuleOfAnOldView(t *testing.T) {
	for name, restrict := range map[string]func(*app.Service){
		"closed":     func(s *app.Service) { s.Exposure, s.Profile = app.Closed, app.Profile{} },
		"allow list": withAllowList,
		"redirect":   func(s *app.Service) { s.Policies = s.Policies.With(policy.HTTPSRedirect, policy.Setting{}) },
	} {
		t.Run(name, func(t *testing.T) {
			restricted := appOf(0, 2)
			restrict(&restricted.Services[0])
			for step := range 12 {
				checkRestartsFromAnOpenSave(t, newFake(true, 0), restricted, step)
				checkRestartsFromAnOpenSave(t, newFake(true, 0, "app0_10000"), restricted, step)
			}
		})
	}
}

func checkRestartsFromAnOpenSave(t *testing.T, h *fakeHAProxy, restricted app.App, step int) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Targets: []haproxy.Target{h}}, restricted)
		s.blind()
		wantRoutes, wantValues := h.routesNow()
		restartTwiceFrom(t, h, step, appOf(0, 2))
		s.after(time.Minute)
		if routes, values := h.routesNow(); !reflect.DeepEqual(routes, wantRoutes) || !maps.Equal(values, wantValues) {
			t.Errorf("with %d declared backends and a restart at step %d:\n%v %v, want\n%v %v", len(h.declared), step, routes, values, wantRoutes, wantValues)
		}
	})
}

// restartTwiceFrom starts HAProxy from a save of an app, and again at a step of the refill. Step 0 never comes.
func restartTwiceFrom(t *testing.T, h *fakeHAProxy, step int, saved app.App) {
	restart := func() {
		save := newFake(true, 0, slices.Collect(maps.Keys(h.declared))...)
		forceApply(t, save, saved)
		h.restart()
		h.locked(func() { h.entries, h.backends, h.specs = save.entries, save.backends, save.specs })
	}
	restart()
	h.locked(func() {
		h.before = func() error {
			if step--; step == 0 {
				restart()
			}
			return nil
		}
	})
}
