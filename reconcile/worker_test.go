package reconcile

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rs/zerolog"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
	"github.com/pacer/pacer/reconcile/internal/feed"
	"github.com/pacer/pacer/reconcile/internal/pacing"
)

// sidecar is a running reconciler on synctest's clock, where a sleep takes no time and ends only
// once everything else has come to rest.
type sidecar struct {
	*Reconciler
	t       *testing.T
	source  *fakeSource
	haproxy *fakeHAProxy
	stop    func()
}

func startSidecar(t *testing.T, config Config, apps ...app.App) *sidecar {
	t.Helper()
	if config.Source == nil {
		config.Source = &fakeSource{apps: apps}
	}
	if config.Targets == nil {
		config.Targets = []haproxy.Target{newFake(true, 0)}
	}
	r, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	s := &sidecar{Reconciler: r, t: t, source: config.Source.(*fakeSource), stop: func() {
		stop()
		running.Wait()
	}}
	t.Cleanup(s.stop)
	s.haproxy, _ = config.Targets[0].(*fakeHAProxy)
	s.after(time.Second)
	return s
}

// after passes through the fake's lock first, which shows the race detector that what the test has
// read of it comes before what a timer sets off.
func (s *sidecar) after(d time.Duration) {
	if s.haproxy != nil {
		s.haproxy.locked(func() {})
	}
	time.Sleep(d)
	synctest.Wait()
}

// announce spaces events too widely to be a burst.
func (s *sidecar) announce(app string) {
	s.after(5 * time.Millisecond)
	s.source.watcher.Changed(app)
	synctest.Wait()
}

func (s *sidecar) wantServing(want int, when string) {
	s.t.Helper()
	if got := s.haproxy.serving(); got != want {
		s.t.Fatalf("%s: %d servers serve, want %d", when, got, want)
	}
}

func TestAnEventReadsOnlyItsAppAndTakesNoTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		apps := appsOf(50, 2)
		s := startSidecar(t, Config{}, apps...)
		s.source.set(slices.Concat(apps[:7], []app.App{appOf(7, 3)}, apps[8:])...)
		lists := s.source.lists
		s.haproxy.locked(func() { s.haproxy.queries, s.haproxy.sent = nil, nil })

		s.announce("/app7")
		s.wantServing(101, "at the moment of the event")
		if s.source.lists != lists || !slices.Equal(s.source.fetches, []string{"/app7"}) {
			t.Errorf("read %v and %d lists", s.source.fetches, s.source.lists-lists)
		}
		if got := fmt.Sprint(s.haproxy.queries); got != fmt.Sprint([]haproxy.Query{{Servers: []string{"app7_10000"}}}) || len(s.haproxy.sent) != 3 {
			t.Errorf("asked HAProxy %s, and sent %v", got, s.haproxy.sent)
		}
	})
}

func TestABurstIsMerged(t *testing.T) {
	for _, apps := range []int{1, 100, 1000} {
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{}, appsOf(apps, 1)...)
			s.source.set(appsOf(apps, 2)...)
			for i := range 1000 {
				s.source.watcher.Changed(fmt.Sprintf("/app%d", i%apps))
				s.after(990 * time.Microsecond)
			}
			s.after(pacing.BurstQuiet)
			s.wantServing(2*apps, "just after the burst")
			if fetches := len(s.source.fetches); fetches > apps+pacing.BurstEvents {
				t.Errorf("%d fetches for %d apps", fetches, apps)
			}
		})
	}
}

func TestAReadInFlightCannotBringBackAnEndedTask(t *testing.T) {
	for _, app := range []string{"/app0", ""} {
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{}, appOf(0, 3))
			s.source.locked(func() { s.source.inFlight = func() { time.Sleep(time.Second) } })
			s.announce(app)
			s.source.set(appOf(0, 2))
			s.source.watcher.Told(ended("/app0", taskOf(0, 2).ID))
			synctest.Wait()
			s.wantServing(2, "at the moment of the event")
			s.haproxy.locked(func() { s.haproxy.sent = nil })
			if s.after(5 * time.Second); len(s.haproxy.sent) > 0 {
				t.Errorf("the stale reply caused %v", s.haproxy.sent)
			}
		})
	}
}

func TestATaskWithNoVerdictInheritsNoServer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appOf(0, 3))
		next := withState(appOf(0, 3), app.Unknown, 0)
		next.Services[0].Tasks[2].ID = "task-0-successor"
		s.source.set(next)
		s.announce("/app0")
		s.after(time.Minute)
		if got := servingPorts(s.haproxy, "app0.test"); !slices.Equal(got, []int{0, 1}) {
			t.Errorf("tasks %v serve, want only the two that were there before", got)
		}
	})
}

func TestAStaleListCannotUndoALaterRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, appOf(0, 1), appOf(1, 2))
		s.source.locked(func() { s.source.inFlight = func() { time.Sleep(time.Second) } })
		s.announce("")
		s.source.set(appOf(0, 1), appOf(2, 4))
		s.announce("/app1")
		s.announce("/app2")
		s.after(5 * time.Second)
		s.wantServing(5, "after the stale list")
	})
}

func TestASourceWithNoStreamIsPolled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Source: &fakeSource{apps: appsOf(1, 1), polled: true}})
		s.source.set(appOf(0, 2))
		s.after(5 * time.Second)
		s.wantServing(2, "one poll later")
	})
}

func TestRecheckReadsAgainWithNoEvent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		waiting := appOf(0, 1)
		waiting.Recheck = true
		s := startSidecar(t, Config{}, waiting)
		s.source.set(appOf(0, 2))
		s.after(feed.RecheckInterval)
		s.wantServing(2, "one interval later")
	})
}

func TestDriftIsRepairedAndCountedOnceTheSourceIsBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var drift atomic.Int64
		s := startSidecar(t, Config{OnPass: func(p Pass) { drift.Add(int64(p.Drift)) }}, appsOf(3, 2)...)
		s.source.locked(func() { s.source.err = errors.New("down") })
		s.haproxy.locked(func() {
			s.haproxy.backends["app1_10000"].Servers[0].Maint = true
			delete(s.haproxy.entries, entry.RouteKey(hostRoute("app2.test").Match))
		})
		s.after(30 * time.Second)
		s.wantServing(5, "while it may be another pacer's work")
		s.source.locked(func() { s.source.err = nil })
		s.after(6 * time.Second)
		s.wantServing(6, "after the next list")
		if got := planOnce(t, s.haproxy, appsOf(3, 2)...).Operations; len(got) > 0 || drift.Load() != 2 {
			t.Errorf("%d repairs, and still to do: %v", drift.Load(), got)
		}
	})
}

func TestARestartedHAProxyIsRefilledWithinHalfASecond(t *testing.T) {
	for _, outage := range []time.Duration{0, time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{}, appsOf(3, 2)...)
			s.source.locked(func() { s.source.err = errors.New("down") })
			s.haproxy.locked(func() { s.haproxy.down = true })
			s.after(outage)
			s.haproxy.restart()
			s.haproxy.locked(func() { s.haproxy.down = false })
			s.after(500 * time.Millisecond)
			s.wantServing(6, "after the restart")
		})
	}
}

func TestAHungTargetDelaysNoOther(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung, thaw := newFake(false, 4), make(chan struct{})
		hung.before = func() error { <-thaw; return nil }
		s := startSidecar(t, Config{Targets: []haproxy.Target{newFake(true, 0), hung}}, appOf(0, 1))
		s.source.set(appOf(0, 3))
		s.announce("/app0")
		s.wantServing(3, "while the other hangs")
		close(thaw)
		if s.after(time.Second); hung.serving() != 3 {
			t.Errorf("the other caught up with %d servers", hung.serving())
		}
	})
}

func TestABusyServerIsRetriedAndCutOnlyWhenOverdue(t *testing.T) {
	for timeout, want := range map[time.Duration]int{0: 2, time.Minute: 1} {
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{DrainTimeout: timeout}, appOf(0, 2))
			servers := func() (n int) {
				s.haproxy.locked(func() { n = len(s.haproxy.backends["app0_10000"].Servers) })
				return n
			}
			s.haproxy.locked(func() { s.haproxy.busy["127_1_0_0_31001"] = true })
			s.source.set(appOf(0, 1))
			s.announce("/app0")
			s.after(59 * time.Second)
			s.wantServing(1, "while it drains")
			if status := s.Status().Targets[0]; servers() != 2 || !status.Converged || !status.Unfinished[0].Draining {
				t.Fatalf("%d servers, status %+v", servers(), status)
			}
			if s.after(3 * time.Second); servers() != want {
				t.Fatalf("%d servers with the timeout %s, want %d", servers(), timeout, want)
			}
			s.haproxy.locked(func() { clear(s.haproxy.busy) })
			if s.after(time.Second); servers() != 1 {
				t.Errorf("the idle server is still there")
			}
		})
	}
}

func TestAServerOutlastsItsRetriesWhereHAProxyWouldNotWait(t *testing.T) {
	for name, each := range map[string]struct {
		version                    string
		hasRequests, canAsk, waits bool
	}{
		"a busy backend":          {"3.0.11", true, true, true},
		"an idle backend":         {"3.0.11", false, true, false},
		"over the Data Plane API": {"3.0.11", false, false, true},
		"a mended release":        {"3.2.22", true, false, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := newFake(false, 1)
			h.version, h.hasRequests, h.can.QuickTraffic = each.version, each.hasRequests, each.canAsk
			s := startSidecar(t, Config{Targets: []haproxy.Target{h}}, appOf(0, 2))
			s.source.set(appOf(0, 1))
			s.announce("/app0")
			s.wantServing(1, name)
			isDraining := func() bool { return len(s.Status().Targets[0].Unfinished) > 0 }
			s.after(haproxy.TryTime - time.Millisecond)
			if isDraining() != each.waits {
				t.Errorf("%s: the server drains: %t", name, isDraining())
			}
			s.after(2 * time.Second)
			if isDraining() {
				t.Errorf("%s: the server is never deleted", name)
			}
		})
	}
}

func TestAFreedSpareGoesToTheServiceThatWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Targets: []haproxy.Target{newFake(false, 1).keepOnlySpares(app.RoundRobin)}}, appOf(0, 1), appOf(1, 3))
		if got := codes(s.Status().Targets[0].Problems); !slices.Equal(got, []string{"/app1 no-spare-backend"}) {
			t.Fatalf("problems: %v", got)
		}
		s.source.set(appOf(1, 3))
		s.announce("/app0")
		s.wantServing(3, "once the spare is free")

		renamed := appOf(1, 2)
		renamed.Services[0].Name = "app1_10001"
		s.source.set(renamed)
		s.announce("/app1")
		s.wantServing(2, "after one pass both frees the spare and needs it")
	})
}

func TestLogsAreSilentWhenIdleAndFoldRepeats(t *testing.T) {
	var log bytes.Buffer
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Log: zerolog.New(zerolog.SyncWriter(&log))}, appOf(0, 1))
		log.Reset()
		if s.after(10 * time.Minute); log.Len() > 0 {
			t.Fatalf("logged while idle: %s", &log)
		}
		s.haproxy.locked(func() { s.haproxy.down = true })
		s.after(50 * time.Second)
		s.haproxy.locked(func() { s.haproxy.down = false })
		s.after(time.Second)
	})
	lines := strings.Split(strings.TrimSpace(log.String()), "\n")
	if len(lines) != 2 || !strings.Contains(lines[0], "HAProxy is down") || !strings.Contains(lines[1], "works again") {
		t.Errorf("want one line for the fault and one for the recovery:\n%s", &log)
	}
}

func TestARefillKeepsTheVerdictsThatOnlyHAProxyHad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h := newFake(true, 0)
		forceApply(t, h, appOf(0, 2))
		s := startSidecar(t, Config{Targets: []haproxy.Target{h}}, withState(appOf(0, 3), app.Unknown, 0))
		h.restart()
		s.after(time.Second)
		s.wantServing(2, "after the restart")
	})
}

func TestManyRechecksBecomeAPoll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		apps := appsOf(200, 1)
		for i := range apps {
			apps[i].Recheck = true
		}
		s := startSidecar(t, Config{}, apps...)
		s.source.set(appsOf(200, 2)...)
		s.after(5 * time.Second)
		if s.wantServing(400, "one poll later"); len(s.source.fetches) > 0 {
			t.Errorf("%d apps were fetched singly", len(s.source.fetches))
		}
	})
}
