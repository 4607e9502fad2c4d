package reconcile

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// from gives an app's service an origin.
func from(a app.App, isPod bool, groups ...string) app.App {
	a.Services = slices.Clone(a.Services)
	a.IsPod, a.Membership, a.Services[0].Origin = isPod, app.InOwnGroup, app.Origin{IsPod: isPod, Groups: groups}
	return a
}

// outside is an app as a load balancer of another group sees it.
func outside(a app.App) app.App { return app.App{ID: a.ID, Membership: app.InOtherGroup} }

func TestAnotherGroupsAppsAreHeldUntilTheyAreReleased(t *testing.T) {
	for _, groups := range [][2]string{{"external", "internal"}, {"internal", "external"}, {"a b;", "c"}} {
		synctest.Test(t, func(t *testing.T) {
			first, second := from(appOf(0, 2), false, groups[0]), from(appOf(1, 2), false, groups[1])
			h := filledWith(t, first, outside(second))
			s := startSidecar(t, Config{Targets: []haproxy.Target{h}, Groups: groups[1:]}, outside(first), second)
			h.restart()
			s.after(time.Hour)
			s.wantServing(4, "after an hour")
			if held := s.Status().Targets[0].Held; len(held) == 0 || !strings.Contains(held[0].Reason, "for the group "+app.PlainWord(groups[0])) {
				t.Fatalf("held are %+v", held)
			}
			_ = s.Release("")
			s.after(time.Second)
			s.wantServing(2, "after the release")
		})
	}
}

func TestAnotherGroupsAppStillGetsItsNewRules(t *testing.T) {
	for want, rule := range map[string]func(*app.Service){"restricted": withAllowList, "closed": withPassword} {
		synctest.Test(t, func(t *testing.T) {
			inner := from(appOf(0, 2), false, "internal")
			s := startSidecar(t, Config{Targets: []haproxy.Target{filledWith(t, inner)}, Groups: []string{"external"}}, outside(inner), appOf(1, 1))
			ruled := outside(inner)
			ruled.ForeignRules = []app.Service{{Name: "app0_10000"}}
			rule(&ruled.ForeignRules[0])
			s.source.set(ruled, appOf(1, 1))
			s.announce(inner.ID)
			routes, _ := s.haproxy.routesNow()
			if d := routes[entry.RouteKey(hostRoute("app0.test").Match)]; d.Restricted != (want == "restricted") || d.Restricted != (len(d.Weights) == 2) {
				t.Errorf("the route should be %s, and leads to %+v", want, d)
			}
		})
	}
}

func TestANewPacerRemovesWhatIsItsOwnOrNobodys(t *testing.T) {
	internal, both := from(appOf(0, 2), false, "internal"), from(appOf(0, 2), false, "internal", "external")
	for name, test := range map[string]struct {
		had    app.App
		groups []string
		listed []app.App
	}{
		"the app has left its group":      {internal, []string{"internal"}, []app.App{outside(internal)}},
		"it has left one of two":          {both, []string{"external"}, []app.App{outside(both)}},
		"another group's app was deleted": {internal, []string{"external"}, nil},
		"it serves all groups":            {internal, []string{app.AnyGroup}, []app.App{{ID: internal.ID}}},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{Targets: []haproxy.Target{filledWith(t, test.had)}, Groups: test.groups}, append(test.listed, appOf(1, 1))...)
			s.wantServing(1, name)
			if _, isLeft := s.haproxy.entries[entry.OriginKey("app0_10000")]; isLeft {
				t.Errorf("%s: its entry is left", name)
			}
		})
	}
}

func TestPodsStayWhileTheyCannotBeListedAndAppsGoOn(t *testing.T) {
	for _, mayHaveNoPods := range []bool{true, false} {
		for _, isFresh := range []bool{true, false} {
			synctest.Test(t, func(t *testing.T) {
				before := []app.App{from(appOf(0, 2), true), appOf(1, 1), appOf(2, 1)}
				source := &fakeSource{apps: before}
				fail := func() {
					source.apps, source.podsErr, source.mayHaveNoPods = []app.App{appOf(2, 1), appOf(3, 4)}, errors.New("403"), mayHaveNoPods
				}
				if isFresh {
					fail()
				}
				s := startSidecar(t, Config{Targets: []haproxy.Target{filledWith(t, before...)}, Source: source})
				source.locked(fail)
				s.announce("")
				s.after(time.Hour)
				// A new pacer cannot rely on the record of which are pods, as the one before it may have kept none.
				want := 2 + 1 + 4 + int(bit(isFresh && !mayHaveNoPods))
				s.wantServing(want, fmt.Sprint("refused ", mayHaveNoPods, ", fresh ", isFresh))
				s.haproxy.restart()
				s.after(5 * time.Second)
				s.wantServing(want, "after a restart")
				if hasError := s.Status().Source.Error != ""; hasError == mayHaveNoPods {
					t.Errorf("the status is %+v", s.Status().Source)
				}
				source.locked(func() { source.podsErr = nil })
				s.after(time.Minute)
				s.wantServing(1+4, "once the pods are listed")
			})
		}
	}
}

func asking(instances int, apps ...app.App) []app.App {
	for i := range apps {
		apps[i].Instances = instances
	}
	return apps
}

func TestAListWithNoTaskAtAllIsHeldHoweverSmall(t *testing.T) {
	starting := withState(appOf(0, 4), app.Pending, 0)
	starting.Services[0].Tasks = starting.Services[0].Tasks[3:]
	for name, test := range map[string]struct {
		guard Guard
		to    []app.App
		left  int
	}{
		"the apps ask for tasks":  {DefaultGuard(), asking(3, appsOf(3, 0)...), 9},
		"some are left out too":   {DefaultGuard(), asking(3, appOf(0, 0)), 9},
		"they are scaled to zero": {DefaultGuard(), appsOf(3, 0), 0},
		"one of them is":          {DefaultGuard(), append(asking(3, appsOf(2, 0)...), appOf(2, 0)), 6},
		"a task is listed":        {DefaultGuard(), asking(3, starting, appOf(1, 0), appOf(2, 0)), 0},
		"the guard is off":        {Guard{MinServers: 10, Fraction: 1}, asking(3, appsOf(3, 0)...), 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{Targets: []haproxy.Target{filledWith(t, appsOf(3, 3)...)}, Guard: test.guard}, test.to...)
			s.after(25 * time.Second)
			s.wantServing(test.left, name)
			s.after(15 * time.Second)
			s.wantServing(0, name+", once it is confirmed")
		})
	}
}

func TestARegistryThatANewPacerFindsEmptyMustBeConfirmed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		unregistered := withState(unjudged(appOf(0, 2), app.LivenessUnproven), app.Missing, 0)
		s := startSidecar(t, Config{Targets: []haproxy.Target{filledWith(t, appsOf(2, 2)...)}}, unregistered, appOf(1, 2))
		s.after(25 * time.Second)
		s.wantServing(4, "at first")
		s.after(15 * time.Second)
		s.wantServing(2, "once it is confirmed")
	})
}

func TestASuccessorOrAnEventEndsTheHoldOfTheLastTasks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, asking(2, appOf(0, 2))...)
		s.source.set(asking(2, appOf(0, 0))...)
		s.announce("/app0")
		s.source.watcher.Told(ended("/app0", taskOf(0, 0).ID))
		s.after(time.Second)
		s.wantServing(1, "after one task's end")
		s.source.set(asking(2, withTasks(appOf(0, 0), 5))...)
		if s.announce("/app0"); !slices.Equal(servingPorts(s.haproxy, "app0.test"), []int{5}) {
			t.Errorf("beside the successor, tasks %v serve", servingPorts(s.haproxy, "app0.test"))
		}
	})
}

func TestOneAppsTaskVouchesForNoOtherAppOfAListWithNoTask(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{}, asking(2, appsOf(2, 2)...)...)
		s.source.set(asking(2, appsOf(2, 0)...)...)
		s.announce("")
		s.after(time.Second)
		s.source.set(asking(2, appsOf(2, 2)...)...)
		s.announce("/app0")
		s.after(time.Second)
		s.wantServing(4, "before the next list")
	})
}

func TestAReleaseCoversOnlyWhatWasHeldAndShown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := startSidecar(t, Config{Guard: Guard{MinServers: 10, Fraction: 0.5, Window: time.Minute, Confirm: time.Hour}}, appsOf(7, 5)...)
		s.source.set(appsOf(3, 5)...)
		s.announce("")
		s.after(time.Second)
		shown := s.Status().HeldDigest
		s.source.set(appsOf(2, 5)...)
		s.announce("")
		s.after(time.Second)
		if err := s.Release(shown); !errors.Is(err, ErrHeldChanged) {
			t.Fatalf("releasing what is no longer shown gives %v", err)
		}
		s.blind()
		s.wantServing(35, "after the refusal")
		if err := s.Release(s.Status().HeldDigest); err != nil {
			t.Fatal(err)
		}
		s.after(time.Second)
		s.source.locked(func() { s.source.apps, s.source.err = nil, nil })
		s.after(10 * time.Minute)
		s.wantServing(10, "after an empty list")
	})
}

func TestAMassRemovalOfCertificatesIsHeld(t *testing.T) {
	for name, test := range map[string]struct {
		removed, renamed, want int
	}{
		"most are removed": {removed: 4, want: 6},
		"half are":         {removed: 3, want: 3},
		"all are renamed":  {renamed: 6, want: 6},
	} {
		dir := t.TempDir()
		write := func(n int) {
			chain, key := keyPair(t)
			writeFiles(t, dir, map[string]string{fmt.Sprint(n, ".pem"): chain + key})
		}
		for n := range 6 {
			write(n)
		}
		synctest.Test(t, func(t *testing.T) {
			s := startSidecar(t, Config{CertDir: dir}, appOf(0, 1))
			loaded := func() (names []string) {
				s.after(3 * time.Second)
				s.haproxy.locked(func() { names = slices.Sorted(slices.Values(s.haproxy.certificates)) })
				return names
			}
			for n := range test.removed {
				_ = os.Remove(filepath.Join(dir, fmt.Sprint(n, ".pem")))
			}
			for n := range test.renamed {
				_ = os.Rename(filepath.Join(dir, fmt.Sprint(n, ".pem")), filepath.Join(dir, fmt.Sprint(n, "b.pem")))
			}
			before := loaded()
			if isHeld := len(s.Status().Targets[0].Held) > 0; len(before) != test.want || isHeld != (test.removed > 3) {
				t.Fatalf("%s: HAProxy has %v, and held are %v", name, before, s.Status().Targets[0].Held)
			}
			if s.haproxy.restart(); !slices.Equal(loaded(), before) {
				t.Errorf("%s: after a restart HAProxy has %v", name, loaded())
			}
			if test.removed == 0 {
				return
			}
			if write(5); len(loaded()) != test.want || slices.Equal(loaded(), before) {
				t.Errorf("%s: a renewal turns %v into %v", name, before, loaded())
			}
			if _ = s.Release(""); len(loaded()) != 6-test.removed {
				t.Errorf("%s: after a release HAProxy has %v", name, loaded())
			}
		})
	}
}

func TestTheGracePeriodOutlastsRestarts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, unregistered := filledWith(t, appOf(0, 3)), withState(appOf(0, 3), app.Missing, 0)
		first := startSidecar(t, Config{Targets: []haproxy.Target{h}, Liveness: &fakeLiveness{doubt: "recovering", graceEnd: time.Now().Add(time.Minute)}}, unregistered)
		first.stop()
		if held := tryApply(t, h, false, unregistered).Held; len(held) != 3 {
			t.Errorf("one pass holds %+v", held)
		}
		second := startSidecar(t, Config{Targets: []haproxy.Target{h}}, unregistered)
		h.restart()
		second.after(time.Second)
		second.stop()
		s := startSidecar(t, Config{Targets: []haproxy.Target{h}}, unregistered)
		s.after(50 * time.Second)
		if s.wantServing(3, "in the grace period"); s.Status().Doubt == "" {
			t.Error("the status shows no doubt")
		}
		s.after(15 * time.Second)
		s.wantServing(0, "after it")
	})
}

func TestANewPacerLeavesTheServersThatAnotherIsAdding(t *testing.T) {
	h := newFake(true, 0)
	var result Result
	h.before = func() error {
		// The other pacer has enabled the servers, and has yet to bind their backend.
		if h.serving() == 2 && h.before != nil {
			h.before = nil
			result = tryApply(t, h, false)
		}
		return nil
	}
	if forceApply(t, h, appOf(0, 2)); len(result.Operations) > 0 || len(result.Held) != 3 {
		t.Errorf("with an empty list, a new pacer did %+v", result)
	}
}

func TestANewPacerLeavesTheBackendThatAnotherHasClaimed(t *testing.T) {
	h, claim := newFake(true, 0), haproxy.Owners.Key("app0_10000")
	var result *Result
	h.before = func() error {
		if h.entries[claim] != "" && h.before != nil {
			h.before = nil
			result = new(tryApply(t, h, false))
		}
		return nil
	}
	if forceApply(t, h, appOf(0, 2)); len(result.Operations) > 0 || h.entries[claim] == "" {
		t.Errorf("with an empty list, a new pacer did %+v", result.Operations)
	}
}

func TestAServerThatAnotherPacerIsAddingIsReplacedBeforeItGoes(t *testing.T) {
	h, a := newFake(true, 0), appOf(0, 1)
	forceApply(t, h, a)
	// The other pacer has put the server back with no check, and has yet to bind its backend.
	delete(h.entries, haproxy.Bindings.Key("app0_10000"))
	a.Services[0].Tasks[0].Check = &app.Check{Interval: time.Second, Fall: 2}
	h.after = func(c haproxy.Command) {
		servers := h.backends["app0_10000"].Servers
		enabled := slices.DeleteFunc(slices.Clone(servers), func(s haproxy.Server) bool { return s.Maint })
		if len(enabled) == 0 || c.Key.Table == haproxy.Bindings && len(servers) != 1 {
			t.Errorf("after %s, the servers are %+v", c.Verb, servers)
		}
	}
	if done := kinds(forceApply(t, h, a).Operations); done[haproxy.OpRemoveServer] != 1 {
		t.Errorf("did %v", done)
	}
}

func BenchmarkUnreadableApps(b *testing.B) {
	for _, count := range []int{800, 8000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			h, apps := newFake(true, 0), appsOf(count, 1)
			forceApply(b, h, apps...)
			for i := range apps {
				apps[i] = app.App{ID: apps[i].ID, Unreadable: true}
			}
			for b.Loop() {
				planOnce(b, h, apps...)
			}
		})
	}
}
