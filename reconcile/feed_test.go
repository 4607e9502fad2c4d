package reconcile

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/feed"
)

// slowly makes the next read take a while.
func (s *sidecar) slowly(d time.Duration) {
	s.source.locked(func() { s.source.inFlight = func() { time.Sleep(d) } })
}

func withTasks(a app.App, numbers ...int) app.App {
	s := a.Services[0]
	s.Tasks = nil
	for _, n := range numbers {
		s.Tasks = append(s.Tasks, taskOf(0, n))
	}
	a.Services = []app.Service{s}
	return a
}

func TestTheLastTaskWaitsForTheReadInFlightButNotForLong(t *testing.T) {
	for latency, want := range map[time.Duration][]int{time.Second: {1}, time.Minute: nil} {
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{}, appOf(0, 1))
			s.source.set(withTasks(appOf(0, 0), 1))
			s.slowly(latency)
			s.announce("/app0")
			s.source.watcher.Told(ended("/app0", taskOf(0, 0).ID))
			s.after(900 * time.Millisecond)
			s.wantServing(1, "during the read")
			if s.after(lastTaskWait + feed.RecheckInterval); !slices.Equal(servingPorts(s.haproxy, "app0.test"), want) {
				t.Errorf("with a read of %s, tasks %v serve", latency, servingPorts(s.haproxy, "app0.test"))
			}
			s.after(latency)
		})
	}
}

func TestASpareIsNotFreedWhileItsLastTaskWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, moved := startSidecar(t, Config{Targets: []haproxy.Target{newFake(false, 2)}}, appOf(0, 1)), withState(appOf(0, 1), app.Ended, 0)
		moved.Services[0].Profile.Balance = app.LeastConn
		s.source.set(moved)
		s.slowly(time.Second)
		s.announce("/new")
		s.announce("/app0")
		s.after(3 * time.Second)
		s.wantServing(0, "after the wait")
	})
}

func TestTheLastTaskOfAGroupWaitsForTheReadOfAnotherApp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, grouped(1, 1, app.Deployment{}), appOf(9, 0))
		s.source.set(grouped(2, 2, app.Deployment{}), appOf(9, 0))
		s.slowly(time.Second)
		s.announce("/app2")
		s.announce("/app1")
		s.wantServing(1, "once the old app has gone")
		s.after(time.Second)
		s.wantServing(2, "once the new app is read")
	})
}

func TestTheLastTaskWaitsForNoUnrelatedApp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appsOf(2, 1)...)
		s.source.set(appOf(0, 0), appOf(1, 1))
		s.slowly(time.Second)
		s.announce("/app1")
		s.announce("/app0")
		s.wantServing(1, "during the other app's read")
		s.after(time.Second)
	})
}

func TestTheLastTaskGoesAtOnceIfAnotherAppHasItsAddress(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, heir := startSidecar(t, Config{}, appsOf(2, 1)...), appOf(1, 1)
		heir.Services[0].Tasks[0].Addr = taskOf(0, 0).Addr
		s.source.set(appOf(0, 0), heir)
		s.slowly(time.Second)
		s.source.watcher.Told(ended("/app0", taskOf(0, 0).ID))
		if s.announce("/app1"); len(servingPorts(s.haproxy, "app0.test")) > 0 {
			t.Error("one app's clients reach the other's task")
		}
		s.after(time.Second)
	})
}

func TestANewAllowListWaitsForNoRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, app := startSidecar(t, Config{}, appsOf(2, 1)...), appOf(0, 0)
		app.Services[0].Policies = allowing("::1/128")
		s.source.set(app, appOf(1, 1))
		s.slowly(time.Second)
		s.announce("/app1")
		if s.announce("/app0"); !s.haproxy.routes()[entry.RouteKey(hostRoute("app0.test").Match)].Restricted {
			t.Error("the service is still open")
		}
		s.after(time.Second)
	})
}

func TestEventsDoNotDefeatTheBackoff(t *testing.T) {
	lists := func(withEvents bool) int {
		var s *sidecar
		synctest.Test(t, func(t *testing.T) {
			s = startSidecar(t, Config{}, appOf(0, 1))
			s.source.locked(func() { s.source.err = errors.New("down") })
			s.announce("")
			for n := range 3000 {
				if withEvents {
					s.source.watcher.Told(ended("/app0", fmt.Sprint("task", n)))
					s.source.watcher.Changed("")
				}
				s.after(100 * time.Millisecond)
			}
			if kept, recent := countEndings(s.Reconciler), int(feed.EndingMemory/(100*time.Millisecond)); kept > recent+20 {
				t.Errorf("%d endings are kept, of which %d are recent", kept, recent)
			}
		})
		return s.source.lists
	}
	if quiet, busy := lists(false), lists(true); busy != quiet {
		t.Errorf("%d lists with events, and %d without", busy, quiet)
	}
}

func TestManyRechecksBecomeAPollHoweverTheyWereRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		apps := appsOf(2*feed.MaxRechecks, 1)
		s := startSidecar(t, Config{}, slices.Clone(apps)...)
		for i := range apps {
			apps[i].Recheck = true
		}
		s.source.set(apps...)
		for _, app := range apps {
			s.announce(app.ID)
		}
		s.source.locked(func() { s.source.fetches, s.source.lists = nil, 0 })
		if s.after(time.Minute); len(s.source.fetches) > 0 || s.source.lists < 12 {
			t.Errorf("%d single reads and %d lists in a minute", len(s.source.fetches), s.source.lists)
		}
	})
}

func TestSingleReadsWaitForTheFirstList(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Source: &fakeSource{apps: appsOf(1, 1), inFlight: func() { time.Sleep(5 * time.Second) }}})
		s.announce("/app0")
		for _, want := range []int{0, 1} {
			s.source.locked(func() {
				if got := len(s.source.fetches); got != want {
					t.Errorf("%d single reads, want %d", got, want)
				}
			})
			s.after(10 * time.Second)
		}
	})
}

func TestTheLastTaskOutlastsAFirstListThatItsEndOvertook(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newFake(true, 0)
		forceApply(t, h, appOf(0, 1))
		source := &fakeSource{apps: appsOf(1, 1), inFlight: func() { time.Sleep(2 * time.Second) }}
		s := startSidecar(t, Config{Source: source, Targets: []haproxy.Target{h}})
		source.set(withTasks(appOf(0, 0), 1))
		s.slowly(time.Second)
		source.watcher.Told(ended("/app0", taskOf(0, 0).ID))
		s.after(1500 * time.Millisecond)
		s.wantServing(1, "between the list and the read of the app")
		if s.after(time.Second); !slices.Equal(servingPorts(h, "app0.test"), []int{1}) {
			t.Errorf("tasks %v serve, want the successor", servingPorts(h, "app0.test"))
		}
	})
}

func TestADrainedTaskDoesNotKeepTheLastOneFromWaitingForARead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Liveness: draining(taskOf(0, 1).ID + "!")}, appOf(0, 2))
		s.source.set(withTasks(appOf(0, 0), 1, 2))
		s.slowly(time.Second)
		s.announce("/app0")
		s.source.watcher.Told(ended("/app0", taskOf(0, 0).ID))
		s.after(900 * time.Millisecond)
		s.wantServing(1, "during the read")
		s.after(time.Second)
	})
}
