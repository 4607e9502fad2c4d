package reconcile

import (
	"errors"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/internal/entry"
)

// weightsOf has the weight of each of an app's tasks, or "-" if its server is out.
func weightsOf(h *fakeHAProxy, a app.App) (text string) {
	h.locked(func() {
		for _, server := range h.backends[a.Services[0].Name].Servers {
			if server.Maint {
				text += "-"
			} else {
				text += string(rune('0' + server.Weight))
			}
		}
	})
	return text
}

func TestADrainThatKeepsSessionsTakesOnlyTheWeight(t *testing.T) {
	for targets, want := range map[string]string{
		"t0~": "011", "x~": "001", "x~ t0": "-01", "t0 x~": "-01", "x~ y~": "001?", "x~ y": "001?", "x y~": "--1?", "x~ y~!": "000",
	} {
		h, a := newFake(true, 0), onAgents("x", "x", "y")
		problems := strings.Trim(applyWith(t, h, draining(strings.Fields(targets)...), a), "s-")
		expectText(t, targets, weightsOf(h, a)+problems, want)
		applyWith(t, h, blindToDrains(), a)
		expectText(t, targets+", for a blind pacer", weightsOf(h, a)+problems, want)
		applyWith(t, h, draining(), a)
		expectText(t, targets+", once it is over", weightsOf(h, a), "111")
	}
}

func TestADrainedTaskTakesNoPartOfItsCanarysShare(t *testing.T) {
	for _, suffix := range []string{"", "~"} {
		h, canary := newBusy(newFake(true, 0)), canaryOf(2, 50)
		source := &fakeSource{apps: []app.App{grouped(1, 2, app.Deployment{}), canary}}
		r, _ := New(Config{Source: source, Liveness: draining(tasksOf(canary)[0].ID + suffix), Targets: []haproxy.Target{h}})
		if _, err := r.Apply(t.Context(), ApplyOptions{}); err != nil {
			t.Fatal(err)
		}
		expectText(t, "with the drain "+suffix, h.parts(), "app1=50 app2=50")
	}
}

func TestSessionsAreKeptAndLetGoWhileMarathonIsDown(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, liveness := onAgents("x", "y"), draining()
		s := startSidecar(t, Config{Liveness: liveness}, a)
		s.source.locked(func() { s.source.err = errors.New("down") })
		s.Resync()
		for _, step := range []struct{ drain, want string }{{"x~", "01"}, {"", "11"}, {"x~", "01"}, {"x", "-1"}, {"", "11"}} {
			s.after(time.Second)
			liveness.set(func() { liveness.overrides = inOrder(strings.Fields(step.drain)...) })
			s.after(time.Second)
			expectText(t, "with the drain "+step.drain, weightsOf(s.haproxy, a), step.want)
		}
	})
}

func TestWhatDoubtLeavesInForce(t *testing.T) {
	block := func(target string) app.Override { return app.Override{OverrideKey: app.BlockOverride.Key(target)} }
	stored, garbled, lifted, expired := block("stored"), block("garbled"), block("lifted"), block("expired")
	expired.Until = time.Unix(1, 0)
	for state, want := range map[app.ListState]string{
		app.ListCurrent: "garbled stored", app.ListFailing: "garbled lifted", app.ListAwaited: "garbled lifted", app.NoList: "garbled lifted",
	} {
		known := app.KnownOverrides{
			Overrides: app.OverridesOf(stored), Lists: map[app.OverrideKind]app.ListState{app.BlockOverride: state, app.DrainOverride: app.ListCurrent},
			Garbled: map[app.OverrideKey]bool{garbled.OverrideKey: true},
		}
		var got []string
		for _, o := range known.InForce(app.OverridesOf(garbled, lifted, expired), time.Now()).Sorted() {
			got = append(got, o.Target)
		}
		expectText(t, "in force", strings.Join(got, " "), want)
	}
}

func TestRecordsAreReadBack(t *testing.T) {
	at := time.UnixMilli(1_700_000_000_123).UTC()
	for _, o := range []app.Override{
		{OverrideKey: app.DrainOverride.Key("::1"), Since: at, Force: true, KeepSessions: true},
		{OverrideKey: app.BlockOverride.Key("192.0.2.0/24"), Since: at, Until: at.Add(time.Hour)},
		{OverrideKey: app.OverrideKey{Kind: app.LabelOverride, Target: "/a/b", Label: "PACER_0_ERROR_PAGE"}, Since: at, Value: "<p>a, b | c;\n"},
	} {
		key, value := entry.OverrideKey(o.OverrideKey), entry.OverrideValue(o)
		if got, _ := entry.ParseOverride(key, value); got != o || entry.ServiceOf(key, value) != "" {
			t.Errorf("%+v is read back as %+v", o, got)
		}
	}
	if _, isOverride := entry.ParseOverride(haproxy.Blocks.Key("192.0.2.1"), "by-hand"); isOverride {
		t.Error("an operator's own entry passes for a record")
	}
}
