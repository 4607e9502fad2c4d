package reconcile

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// fakeLiveness has drains and doubts, and announces each change.
type fakeLiveness struct {
	noLiveness
	mu sync.Mutex
	// overrides are unknown if isBlind is set.
	overrides app.Overrides
	isBlind   bool
	doubt     string
	graceEnd  time.Time
	changed   func(string)
}

func (l *fakeLiveness) set(change func()) {
	l.mu.Lock()
	change()
	l.mu.Unlock()
	l.changed("")
}

func locked[T any](l *fakeLiveness, field *T) T {
	l.mu.Lock()
	defer l.mu.Unlock()
	return *field
}

func (l *fakeLiveness) Doubt() string       { return locked(l, &l.doubt) }
func (l *fakeLiveness) GraceEnd() time.Time { return locked(l, &l.graceEnd) }

func (l *fakeLiveness) Overrides() app.KnownOverrides {
	known := app.KnownOverrides{Overrides: maps.Clone(locked(l, &l.overrides)), Lists: map[app.OverrideKind]app.ListState{}}
	for _, kind := range app.OverrideKinds() {
		switch {
		case !locked(l, &l.isBlind):
			known.Lists[kind] = app.ListCurrent
		case known.Overrides == nil:
			known.Lists[kind] = app.ListAwaited
		default:
			known.Lists[kind] = app.ListFailing
		}
	}
	return known
}

func (l *fakeLiveness) Run(_ context.Context, changed func(string)) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.changed = changed
}

// onAgents is an app with a serving task on each agent: t0 on the first, at 127.0.0.10, and so on.
func onAgents(agents ...string) app.App {
	a := appOf(0, 0)
	for i, agent := range agents {
		addr := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, byte(10 + i)}), 1)
		a.Services[0].Tasks = append(a.Services[0].Tasks, app.Task{ID: fmt.Sprint("t", i), Host: agent, Addr: addr, State: app.Serving, Weight: 1})
	}
	return a
}

// inOrder makes a drain of each target, a second apart. One that ends in "!" is forced, and one with "~" keeps sessions.
func inOrder(targets ...string) app.Overrides {
	drains := app.Overrides{}
	for i, text := range targets {
		target, force := strings.CutSuffix(text, "!")
		target, keeps := strings.CutSuffix(target, "~")
		key := app.DrainOverride.Key(target)
		drains[key] = app.Override{OverrideKey: key, Force: force, KeepSessions: keeps, Since: time.Unix(int64(i), 0)}
	}
	return drains
}

// whoServes has an "s" for each of an app's tasks that gets requests, and a "-" for each other.
func whoServes(h *fakeHAProxy, app app.App) (text string) {
	h.locked(func() {
		served := h.routes()[entry.RouteKey(app.Services[0].Routes[0].Match)].Weights
		for _, task := range app.Services[0].Tasks {
			if _, isServed := served[task.Addr]; isServed {
				text += "s"
			} else {
				text += "-"
			}
		}
	})
	return text
}

// applyWith makes one pass with a liveness, and returns the [whoServes] and a "?" for each problem.
func applyWith(t *testing.T, h *fakeHAProxy, liveness app.Liveness, a app.App) string {
	t.Helper()
	r, _ := New(Config{Source: &fakeSource{apps: []app.App{a}}, Liveness: liveness, Targets: []haproxy.Target{h}})
	results, err := r.Apply(t.Context(), ApplyOptions{})
	if err != nil || results[0].Err != nil {
		t.Fatal(err, results)
	}
	return whoServes(h, a) + strings.Repeat("?", len(results[0].Problems))
}

func draining(targets ...string) *fakeLiveness {
	return &fakeLiveness{overrides: inOrder(targets...)}
}

func blindToDrains() *fakeLiveness { return &fakeLiveness{isBlind: true} }

func TestWhatADrainCovers(t *testing.T) {
	for targets, want := range map[string]string{
		"t1":                 "s-s",
		"one.test":           "--s",
		"127.0.0.12":         "ss-",
		"one":                "sss",
		"t0 one.test":        "--s",
		"one.test t2":        "--s?",
		"t2 one.test":        "ss-?",
		"one.test t2!":       "---",
		"t2! one.test":       "ss-?",
		"one.test t2! t1 t0": "---",
	} {
		h, app, liveness := newFake(true, 0), onAgents("ONE.test.", "one.test", "two.test"), draining(strings.Fields(targets)...)
		if got := applyWith(t, h, liveness, app); got != want {
			t.Errorf("draining %s gives %s, want %s", targets, got, want)
		}
		if got := RefusedDrains(liveness.overrides, app); got != strings.Count(want, "?") {
			t.Errorf("draining %s is expected to meet %d refusals", targets, got)
		}
		if h.sent = nil; applyWith(t, h, blindToDrains(), app) != want || len(h.sent) > 0 {
			t.Errorf("after draining %s, a pacer that cannot read the drains sends %+v", targets, h.sent)
		}
		if got := applyWith(t, h, draining(), app); got != "sss" || len(h.entries) != len(filledWith(t, app).entries) {
			t.Errorf("the end of draining %s gives %s, and leaves %v", targets, got, h.entries)
		}
	}
}

func filledWith(t *testing.T, apps ...app.App) *fakeHAProxy {
	h := newFake(true, 0)
	forceApply(t, h, apps...)
	return h
}

func TestADrainOfAnInstanceCoversItsTasks(t *testing.T) {
	const uuid = "98950996-0560-11f2-a2bd-02fc00000001"
	for task, instance := range map[string]string{
		"p.instance-" + uuid + ".web":    "p.instance-" + uuid,
		"p.instance-" + uuid + ".web.2":  "p.instance-" + uuid,
		"a.b.instance-" + uuid + "._app": "a.b.instance-" + uuid,
		"a." + uuid:                      "a.marathon-" + uuid,
	} {
		app := onAgents("one.test", "two.test")
		app.Services[0].Tasks[0].ID = task
		if got := applyWith(t, newFake(true, 0), draining(instance), app); got != "-s" {
			t.Errorf("draining %s gives %s", instance, got)
		}
	}
}

func TestOnlyATaskWithTrafficTakesOverFromADrainedOne(t *testing.T) {
	for _, c := range []struct {
		drained, other app.TaskState
		isOtherServed  bool
		want           string
	}{
		{app.Serving, app.Unknown, false, "s-?"},
		{app.Presumed, app.Unknown, false, "s-?"},
		{app.Serving, app.Unknown, true, "-s"},
		{app.Serving, app.Presumed, false, "-s"},
		{app.Unknown, app.Unknown, true, "-s"},
		{app.Unknown, app.Failing, true, "s-?"},
	} {
		app := onAgents("x", "y")
		h := filledWith(t, onAgents([]string{"x", "y"}[:1+bit(c.isOtherServed)]...))
		app.Services[0].Tasks[0].State, app.Services[0].Tasks[1].State = c.drained, c.other
		if got := applyWith(t, h, draining("t0"), app); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
}

func TestOnlyForceEmptiesAService(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		whole, a := onAgents("x", "x", "y", "z"), onAgents("x", "x", "y", "z")
		tasks := a.Services[0].Tasks
		for i := range tasks {
			tasks[i].State = app.TaskState(random.IntN(int(app.Ended) + 1))
		}
		targets := []string{"t0", "t1", "t2", "t3", "x", "y", "z"}
		random.Shuffle(len(targets), reflect.Swapper(targets))
		plain, liveness := &fakeLiveness{}, draining(targets[:random.IntN(len(targets))]...)
		if random.IntN(2) == 0 {
			plain.doubt, liveness.doubt = "no quorum", "no quorum"
		}
		without, with := applyWith(t, filledWith(t, whole), plain, a), applyWith(t, filledWith(t, whole), liveness, a)
		if strings.Contains(without, "s") != strings.Contains(with, "s") {
			t.Fatalf("%v turn %s into %s", liveness.overrides, without, with)
		}
		for i := range tasks {
			isCovered := liveness.overrides.DrainMatcher()(&tasks[i]) != nil
			if !isCovered && with[i] != without[i] || isCovered && with[i] == 's' && !strings.Contains(with, "?") {
				t.Fatalf("%v turn %s into %s", liveness.overrides, without, with)
			}
		}
	}
}

func TestDrainsCombineWithHeldServers(t *testing.T) {
	whole := onAgents("x", "Y", "z")
	for name, test := range map[string]struct {
		app          app.App
		target, want string
	}{
		"a held task is drained":                  {withState(whole, app.Missing, 0), "t1", "s-s"},
		"so is one that is not listed":            {onAgents("x"), "127.0.0.11", "s-s"},
		"also by the name of its agent":           {onAgents("x"), "y", "s-s"},
		"held tasks take over from a drained one": {withState(whole, app.Missing, 1), "t0", "-ss"},
	} {
		h, liveness := filledWith(t, whole), draining(test.target)
		liveness.doubt = "no quorum"
		if got := applyWith(t, h, liveness, test.app); whoServes(h, whole) != test.want || strings.Contains(got, "?") {
			t.Errorf("%s: got %s and %s", name, whoServes(h, whole), got)
		}
	}
}

func TestAHeldTaskIsDrainedByItsOwnAgentThoughAnotherHadItsAddress(t *testing.T) {
	before, after := onAgents("x", "old"), onAgents("x", "new")
	after.Services[0].Tasks[1].ID = "successor"
	for target, want := range map[string]string{"new": "s-", "old": "ss"} {
		h, liveness := filledWith(t, before), draining(target)
		h.after = func(c haproxy.Command) {
			if len(h.routes()[entry.RouteKey(hostRoute("app0.test").Match)].Weights) < 2 {
				t.Errorf("after %+v a task has no server", c)
			}
		}
		tryApply(t, h, false, after)

		h.after, liveness.doubt = nil, "no quorum"
		applyWith(t, h, liveness, onAgents("x"))
		if got := whoServes(h, after); got != want {
			t.Errorf("with %s drained, the tasks are %q, want %q", target, got, want)
		}
	}
}

func TestAHeldServerThatIsDownTakesOverFromNoDrainedOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		whole, liveness := onAgents("x", "y"), draining("x")
		s := startSidecar(t, Config{Liveness: liveness}, whole)
		liveness.set(func() { liveness.doubt = "no quorum" })
		s.source.set(onAgents("x"))
		s.haproxy.locked(func() { s.haproxy.backends["app0_10000"].Servers[1].Down = true })
		if s.announce(whole.ID); whoServes(s.haproxy, whole) != "ss" {
			t.Errorf("got %s", whoServes(s.haproxy, whole))
		}
	})
}

func TestDrainsOutlastRestartsWhileTheyCannotBeRead(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, a, liveness := newFake(true, 0), onAgents("x", "y", "z"), draining("x")
		liveness.overrides = liveness.overrides.With(app.OverridesOf(app.Override{OverrideKey: app.DrainOverride.Key("y"), Until: time.Now().Add(time.Minute)}))
		applyWith(t, h, liveness, a)

		// Another task has started on the drained agent meanwhile.
		a = onAgents("x", "y", "z", "x")
		s := startSidecar(t, Config{Targets: []haproxy.Target{h}, Liveness: blindToDrains()}, a)
		expect := func(when, want string) {
			t.Helper()
			if got := whoServes(h, a); got != want {
				t.Errorf("%s: got %s, want %s", when, got, want)
			}
		}
		expect("after pacer's restart", "--s-")
		if task := s.Apps(0)[0].Services[0].Tasks[0]; task.State != "drained" || task.Reason != "an operator drained x" {
			t.Errorf("the task is described as %+v", task)
		}
		h.restart()
		s.after(time.Second)
		expect("after HAProxy's", "--s-")
		s.after(time.Minute)
		expect("once a drain has run out", "-ss-")
	})
}

func TestADrainOutlastsARestartWithoutTheMaps(t *testing.T) {
	h, a := newFake(false, 0, "app0_10000"), onAgents("x", "y")
	clear(h.entries)
	for _, liveness := range []app.Liveness{draining("x"), blindToDrains()} {
		if applyWith(t, h, liveness, a); h.serving() != 1 {
			t.Errorf("the servers are %+v", h.backends)
		}
	}
}

func TestAServerThatIsDrainedWhenAddedIsCheckedOnlyOnceItServes(t *testing.T) {
	h, a := newFake(true, 0), checked(onAgents("x", "y"), "/up")
	for _, liveness := range []app.Liveness{draining("x"), draining("x"), draining()} {
		applyWith(t, h, liveness, a)
		if servers := h.backends["app0_10000"].Servers; len(servers) != 2 || slices.ContainsFunc(servers, func(s haproxy.Server) bool { return s.Maint == s.CheckRunning }) {
			t.Errorf("the servers are %+v", servers)
		}
	}
}

func TestADrainedTaskReplacesNoOldOneOfItsGroup(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		old, young := grouped(1, 2, app.Deployment{Instances: 2}), grouped(2, 2, app.Deployment{Instances: 2, StartedAt: time.Unix(1, 0)})
		liveness := &fakeLiveness{}
		s := startSidecar(t, Config{Liveness: liveness}, old, young)
		s.wantServing(2, "with no drain")
		liveness.set(func() { liveness.overrides = inOrder(young.Services[0].Tasks[0].ID) })
		s.after(time.Second)
		if got := whoServes(s.haproxy, old) + whoServes(s.haproxy, young); got != "-s-s" {
			t.Errorf("got %s", got)
		}
	})
}
