package reconcile

import (
	"errors"
	"fmt"
	"net/netip"
	"reflect"
	"slices"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/policy"
	"github.com/pacer/pacer/reconcile/route"
)

func withState(a app.App, state app.TaskState, from int) app.App {
	s := a.Services[0]
	s.Tasks = slices.Clone(s.Tasks)
	for i := from; i < len(s.Tasks); i++ {
		s.Tasks[i].State = state
	}
	a.Services = []app.Service{s}
	return a
}

func TestGuardThresholds(t *testing.T) {
	redeployed := appOf(0, 40)
	redeployed.Services[0].Tasks = redeployed.Services[0].Tasks[20:]
	for name, test := range map[string]struct {
		from, to []app.App
		left     int
	}{
		"exactly half goes":                {appsOf(1, 20), appsOf(1, 10), 10},
		"more than half is held":           {appsOf(1, 20), appsOf(1, 9), 20},
		"nine go, whatever their part":     {appsOf(1, 10), appsOf(1, 1), 1},
		"ten are held":                     {appsOf(1, 11), appsOf(1, 1), 11},
		"apps count together":              {appsOf(20, 1), appsOf(5, 1), 20},
		"an empty list is held, if small":  {appsOf(1, 1), nil, 1},
		"failing tasks count":              {appsOf(1, 20), []app.App{withState(appOf(0, 20), app.Failing, 0)}, 20},
		"missing tasks count":              {appsOf(1, 20), []app.App{withState(appOf(0, 20), app.Missing, 0)}, 20},
		"ended tasks are exempt":           {appsOf(1, 20), []app.App{withState(appOf(0, 20), app.Ended, 0)}, 0},
		"replacing all is no shrinking":    {appsOf(1, 20), []app.App{redeployed}, 20},
		"another app makes up for nothing": {appsOf(1, 20), []app.App{appOf(1, 20)}, 40},
		"additions apply beside a holding": {appsOf(1, 40), []app.App{appOf(1, 2)}, 42},
	} {
		t.Run(name, func(t *testing.T) {
			h := newFake(true, 0)
			forceApply(t, h, test.from...)
			result := tryApply(t, h, false, test.to...)
			if h.serving() != test.left || result.Err != nil {
				t.Errorf("%d servers are left, want %d: %+v", h.serving(), test.left, result)
			}
		})
	}
}

func TestAHeldServiceKeepsItsRoutesUnlessALiveAppClaimsThem(t *testing.T) {
	for tasks, want := range map[int]string{0: "app0_10000", 1: "app1_10000"} {
		h, rival := newFake(false, 4), appOf(1, tasks)
		forceApply(t, h, appOf(0, 20))
		rival.Services[0].Routes, rival.Services[0].Priority = []route.Route{hostRoute("app0.test")}, 1-2*tasks
		held := kinds(tryApply(t, h, false, rival).Held)
		if got := h.routes()[entry.RouteKey(hostRoute("app0.test").Match)].Service; got != want || held[haproxy.OpSetRoute] != 1-tasks || held[haproxy.OpRemoveBackend] != 1 || h.serving() != 20+tasks {
			t.Errorf("beside a rival with %d tasks the route leads to %s, and held are %v", tasks, got, held)
		}
	}
}

func TestAClosedServiceLosesItsRoutesWhateverIsHeld(t *testing.T) {
	h, a := newFake(true, 0), appOf(0, 20)
	forceApply(t, h, a)
	a.Services[0].Exposure = app.DeclaredOnly
	if tryApply(t, h, false, a); len(h.routes()[entry.RouteKey(hostRoute("app0.test").Match)].Weights) > 0 || h.entries[haproxy.Bindings.Key("app0_10000")] != "" {
		t.Errorf("routes still lead to servers: %v", h.routes())
	}
}

func TestAHeldServerGoesWhenAnotherAppHasItsAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appOf(0, 20), appOf(1, 1))
		s.source.set(appOf(1, 1))
		s.announce("/app0")
		tenant := appOf(1, 1)
		tenant.Services[0].Tasks = append(tenant.Services[0].Tasks, taskOf(0, 5))
		s.source.set(tenant)
		s.announce("/app1")
		s.haproxy.locked(func() {
			weights := s.haproxy.routes()[entry.RouteKey(hostRoute("app0.test").Match)].Weights
			if _, isServed := weights[taskOf(0, 5).Addr]; isServed || len(weights) != 19 {
				t.Errorf("the absent app is served by %v", weights)
			}
		})
	})
}

func TestRemovalsCountAcrossPassesAndGoOnceConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appsOf(20, 2)...)
		for left := 19; left >= 2; left-- {
			s.source.set(appsOf(left, 2)...)
			s.announce(fmt.Sprintf("/app%d", left))
		}
		s.wantServing(20, "after the slide")
		s.after(29 * time.Second)
		s.wantServing(20, "before the confirmation")
		s.after(8 * time.Second)
		s.wantServing(4, "after the confirmation")
	})
}

func TestAnOutageConfirmsNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appsOf(10, 4)...)
		s.source.set(appOf(0, 4))
		s.announce("")
		s.source.locked(func() { s.source.err = errors.New("down") })
		s.after(5 * time.Minute)
		s.source.locked(func() { s.source.err = nil })
		s.after(29 * time.Second)
		s.wantServing(40, "just after the outage")
		s.after(15 * time.Second)
		s.wantServing(4, "once the source has been steady")
	})
}

func TestAnEmptyListWaitsForForceAndOutlastsARestart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appsOf(2, 2)...)
		s.source.set()
		s.after(time.Hour)
		s.wantServing(4, "after an hour")
		s.haproxy.restart()
		s.after(time.Minute)
		s.wantServing(4, "after a restart")
		if len(s.haproxy.routes()) != 2 || s.Status().Targets[0].Converged {
			t.Fatalf("routes %v, status %+v", s.haproxy.routes(), s.Status())
		}
		_ = s.Release("")
		s.after(time.Second)
		s.wantServing(0, "after force")
	})
}

func TestForceActsOnAFreshListAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appsOf(2, 2)...)
		s.source.set()
		s.announce("")
		s.source.set(appsOf(2, 2)...)
		s.haproxy.locked(func() { s.haproxy.sent = nil })
		_ = s.Release("")
		if s.after(time.Second); len(s.haproxy.sent) > 0 {
			t.Errorf("sent %v", s.haproxy.sent)
		}
	})
}

func TestEndedTasksAreExemptWhetherTheEventOrTheReadComesFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appOf(0, 30))
		s.source.set(appOf(0, 1))
		for n := 1; n < 30; n++ {
			s.source.watcher.Told(ended("/app0", taskOf(0, n).ID))
			synctest.Wait()
		}
		s.wantServing(1, "after the last event")
	})
}

type doubter struct {
	noLiveness
	doubts atomic.Bool
}

func (d *doubter) Doubt() string {
	if d.doubts.Load() {
		return "no quorum"
	}
	return ""
}

func TestDoubtHoldsOnlyAbsence(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		liveness := &doubter{}
		s := startSidecar(t, Config{Liveness: liveness}, appOf(0, 2), appOf(1, 2), appOf(2, 2))
		liveness.doubts.Store(true)
		s.source.set(appOf(0, 1), withState(appOf(1, 2), app.Ended, 1), appOf(2, 5))
		s.after(10 * time.Minute)
		s.wantServing(2+1+5, "in doubt")
		s.source.locked(func() { s.source.err = errors.New("down") })
		liveness.doubts.Store(false)
		s.after(10 * time.Minute)
		s.wantServing(2+1+5, "with no list since the doubt")
		s.source.locked(func() { s.source.err = nil })
		s.after(7 * time.Second)
		s.wantServing(1+1+5, "after the doubt")
	})
}

func TestAnUnreadableAppIsNotADeletedOne(t *testing.T) {
	noTasks := grouped(1, 0, app.Deployment{})
	noTasks.Group, noTasks.Unreadable = "/app0", true
	for _, unreadable := range []app.App{noTasks, {ID: "/app1", Unreadable: true}} {
		h := newFake(true, 0)
		forceApply(t, h, grouped(1, 2, app.Deployment{}), appOf(2, 4))
		if tryApply(t, h, false, unreadable, appOf(2, 3)); h.serving() != 2+3 || len(h.routes()) != 2 {
			t.Errorf("routes lead to %v", h.routes())
		}
	}
}

func TestAHeldServerGoesWhenAnUnservedAppHasItsAddress(t *testing.T) {
	named := appOf(0, 20)
	for i := range named.Services[0].Tasks {
		named.Services[0].Tasks[i].Host = "agent.test"
	}
	byName := app.Task{Host: "agent.test", Addr: netip.AddrPortFrom(netip.Addr{}, 31001)}
	for left, neighbor := range map[int]app.App{
		18: {ID: "/secret", Unserved: []app.Task{taskOf(0, 0), byName}},
		// An app that has only left the group is no other app.
		20: {ID: "/app0-blue", Group: "/app0", Unserved: named.Services[0].Tasks},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{}, named, app.App{ID: "/bystander"})
			s.source.set(neighbor, app.App{ID: "/bystander"})
			s.announce("/app0")
			s.announce(neighbor.ID)
			s.wantServing(left, "at the moment of the event")
		})
	}
}

func TestARestartDoesNotDoWhatABadListCouldNot(t *testing.T) {
	for _, dynamic := range []bool{true, false} {
		for _, list := range [][]app.App{nil, {appOf(0, 1)}} {
			for _, isFresh := range []bool{true, false} {
				synctest.Test(t, func(t *testing.T) {
					h, apps := newFake(dynamic, 16, "app3_10000"), appsOf(10, 3)
					apps[1].Services[0].Policies = allowing("127.0.0.0/8")
					forceApply(t, h, apps...)
					routes := h.routes()
					if isFresh {
						apps = list
					}
					s := startSidecar(t, Config{Targets: []haproxy.Target{h}}, apps...)
					h.locked(func() { h.down = true })
					s.after(time.Second)
					s.source.set(list...)
					s.announce("")
					s.after(time.Second)
					h.restart()
					h.locked(func() { h.down = false })
					s.after(5 * time.Second)
					h.locked(func() {
						if !reflect.DeepEqual(h.routes(), routes) {
							t.Errorf("dynamic %v, fresh %v, %d listed: routes lead to %v", dynamic, isFresh, len(list), h.routes())
						}
					})
					if s.Status().Targets[0].Converged {
						t.Error("it is said to be converged")
					}
				})
			}
		}
	}
}

func TestAProcessThatWasNeverFilledTakesNothingFromAWarmStart(t *testing.T) {
	for missing, refused := range map[haproxy.Key]haproxy.Verb{
		entry.RouteKey(hostRoute("app0.test").Match): haproxy.AddEntry,
		haproxy.Bindings.Key("app0_10000"):           haproxy.DeleteBackend,
	} {
		synctest.Test(t, func(t *testing.T) {
			h, warm := newFake(true, 0), newFake(true, 0)
			forceApply(t, h, appOf(0, 1))
			forceApply(t, warm, appOf(0, 1))
			routes := warm.routes()
			delete(h.entries, entry.FilledKey)
			delete(h.entries, missing)
			misread := withState(appOf(0, 1), app.Unknown, 0)
			misread.Unreadable, misread.Services[0].Routes = true, nil
			h.refuse = refused // So it is not marked as filled.
			s := startSidecar(t, Config{Targets: []haproxy.Target{h}}, misread)
			h.locked(func() { warm.id, h.refuse, h.fakeProcess = "warm", "", warm.fakeProcess })
			s.after(5 * time.Second)
			h.locked(func() {
				if !reflect.DeepEqual(h.routes(), routes) {
					t.Errorf("after a process without %v, the routes lead to %v", missing, h.routes())
				}
			})
		})
	}
}

func TestDrainingServersCountAsRemoved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appOf(0, 20))
		for n := range 20 {
			s.haproxy.locked(func() { s.haproxy.busy[haproxy.ServerName("", taskOf(0, n).Addr)] = true })
		}
		for left := 16; left > 0; left -= 4 {
			s.source.set(appOf(0, left))
			s.announce("/app0")
		}
		s.wantServing(12, "after the slide")
	})
}

func TestPartOfAMassRemovalComingBackReleasesNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Poll: time.Hour}, appsOf(5, 4)...)
		s.source.set(appsOf(2, 4)...)
		s.announce("")
		s.after(time.Second)
		s.source.set(appsOf(5, 4)...)
		s.announce("/app2")
		s.after(5 * time.Second)
		s.wantServing(20, "before the next list")
	})
}

func TestAListThatTheGroupLeavesEmptyIsAnEmptyList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newFake(true, 0)
		forceApply(t, h, appOf(0, 2), appOf(1, 0))
		want := h.routes()
		s := startSidecar(t, Config{Targets: []haproxy.Target{h}, Selection: "in group externl"}, app.App{ID: "/app0"}, app.App{ID: "/app1"})
		s.announce("/app0")
		h.locked(func() { h.queries = nil })
		s.after(10 * time.Minute)
		reads := len(slices.DeleteFunc(h.queries, func(q haproxy.Query) bool { return reflect.DeepEqual(q, haproxy.Query{}) }))
		if status := s.Status(); !reflect.DeepEqual(h.routes(), want) || status.Source.Notice != "2 apps read, none in group externl" || reads > 3*20 {
			t.Errorf("after %d reads, routes lead to %v, and the status is %+v", reads, h.routes(), status)
		}
	})
}

func TestTheLastAppGoesIfItsEndIsReported(t *testing.T) {
	for name, test := range map[string]struct {
		left   []app.App
		events []string
		routes int
	}{
		"it is only left out of a list":    {[]app.App{{ID: "/private"}}, []string{""}, 1},
		"an event names it":                {[]app.App{{ID: "/private"}}, []string{"/app0"}, 0},
		"an event names it after the list": {[]app.App{{ID: "/private"}}, []string{"", "/app0"}, 0},
		"it moves to another group":        {[]app.App{{ID: "/app0"}}, []string{""}, 0},
		"no app is left at all":            {nil, []string{"/app0"}, 1},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{}, append(test.left[:0:0], appOf(0, 1), app.App{ID: "/private"})...)
			if s.source.set(test.left...); test.left == nil {
				s.announce("/private")
			}
			for _, app := range test.events {
				s.announce(app)
			}
			if s.after(time.Minute); len(s.haproxy.routes()) != test.routes {
				t.Errorf("%s: routes lead to %v", name, s.haproxy.routes())
			}
			s.source.watcher.Told(ended("/app0", taskOf(0, 0).ID))
			s.after(time.Second)
			if s.wantServing(0, "once its task has ended"); len(s.haproxy.routes()) > 0 {
				t.Errorf("%s: once its task has ended, routes lead to %v", name, s.haproxy.routes())
			}
		})
	}
}

func TestAnotherAppsGrowthOffsetsNoLossAcrossPasses(t *testing.T) {
	for _, order := range [][]int{{0, 100}, {100, 0}} {
		synctest.Test(t, func(t *testing.T) {
			s, next := startSidecar(t, Config{}, appsOf(10, 2)...), appsOf(110, 2)[100:]
			s.source.set(next...)
			for n := range 10 {
				for _, base := range order {
					s.announce(fmt.Sprintf("/app%d", base+n))
				}
			}
			s.wantServing(20+10, "with half of the old servers held")
		})
	}
}

func TestARollingRestartDoesNotMakeASmallRemovalAMassOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, restarting := startSidecar(t, Config{}, appOf(0, 30), appOf(1, 10)), appOf(0, 60)
		s.source.set(restarting, appOf(1, 10))
		s.announce("/app0")
		restarted := withState(restarting, app.Ended, 30)
		s.source.set(restarted, appOf(1, 10))
		s.announce("/app0")
		s.source.set(restarted)
		s.announce("/app1")
		s.wantServing(30, "after a quarter of the servers have gone with their app")
	})
}

func TestForceOutlastsAFailedPassButNotALongOutage(t *testing.T) {
	for outage, want := range map[time.Duration]int{5 * time.Second: 0, 2 * releasePatience: 2} {
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{}, appOf(0, 2))
			s.source.set()
			s.announce("")
			s.haproxy.locked(func() { s.haproxy.down = true })
			_ = s.Release("")
			s.after(outage)
			s.haproxy.locked(func() { s.haproxy.down = false })
			s.after(time.Minute)
			s.wantServing(want, fmt.Sprint("after ", outage))
		})
	}
}

func TestAnUnreadableAppStaysAsHAProxyHasIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		good := checked(appOf(0, 3), "/up")
		good.Services[0].Policies = good.Services[0].Policies.With(policy.HSTS, policy.Setting{})
		s := startSidecar(t, Config{}, good)
		misread := withState(appOf(0, 1), app.Unknown, 0)
		misread.Unreadable, misread.Services[0].Routes, misread.Services[0].Tasks[0].Weight = true, nil, 7
		s.haproxy.locked(func() { s.haproxy.sent = nil })
		s.source.set(misread)
		s.announce("/app0")
		if s.after(10 * time.Minute); len(s.haproxy.sent) > 0 {
			t.Fatalf("sent %+v", s.haproxy.sent)
		}

		s.source.watcher.Told(ended("/app0", taskOf(0, 2).ID))
		narrowed := withState(misread, app.Unknown, 0)
		narrowed.Services[0].Policies = allowing("::1/128")
		s.source.set(narrowed)
		s.announce("/app0")
		if got := s.haproxy.routes()[entry.RouteKey(hostRoute("app0.test").Match)]; len(got.Weights) != 2 || !got.Restricted {
			t.Errorf("after a task's end and a new allow list, the route leads to %+v", got)
		}
	})
}
