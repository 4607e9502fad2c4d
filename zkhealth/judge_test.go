package zkhealth

import (
	"context"
	"errors"
	"io"
	"net/netip"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/pacer/pacer/reconcile/app"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func newMonitor(t *testing.T, hosts ...string) *Monitor {
	t.Helper()
	m, err := New(Config{Ensemble: Ensemble{Hosts: hosts}})
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func appWith(id string, service app.Service, state app.TaskState) app.App {
	service.Tasks = []app.Task{{Addr: netip.MustParseAddrPort("127.0.0.2:1"), State: state, Weight: 1}}
	return app.App{ID: id, Services: []app.Service{service}}
}

func taskOf(app app.App) app.Task { return app.Services[0].Tasks[0] }

func TestJudgeOnlyLowersStanding(t *testing.T) {
	registered := []Node{
		{Name: "a", Ephemeral: true, modified: 2, Data: []byte(`{"host":"127.0.0.2","port":1,"weight":7}`)},
		{Name: "b", Ephemeral: true, modified: 1, Data: []byte(`{"host":"127.0.0.2","port":1,"weight":9}`)},
	}
	for state := app.Pending; state <= app.Drained; state++ {
		m, a := newMonitor(t, "127.0.0.2:2"), appWith("/a", app.Service{Registry: "/r"}, state)
		record := func(nodes []Node, err error) { m.recordListing(m.registries.byKey["/r"], nodes, err, func(string) {}) }
		expect := func(when string, want app.TaskState, weight int) {
			switch state {
			case app.Serving, app.Presumed:
			case app.Unknown:
				if want == app.Presumed {
					want = state
				}
			case app.Suspect, app.Unreachable:
				if want == app.Unknown || want == app.Presumed {
					want = state
				}
			default:
				want, weight = state, 1
			}
			if got := taskOf(m.Judge(a)); got.State != want || got.Weight != weight {
				t.Errorf("a %s task, %s: got %+v, want %s with weight %d", state, when, got, want, weight)
			}
			if taskOf(a).State != state || taskOf(a).Weight != 1 {
				t.Fatal("Judge changed its argument")
			}
		}
		expect("before any read", app.Unknown, 1)
		record(nil, errors.New("down"))
		expect("after a failed first read", app.Unknown, 1)
		record(registered, nil)
		expect("registered twice", state, 7)
		record(nil, errors.New("down"))
		expect("after a later failed read", app.Presumed, 7)
		record(nil, nil)
		expect("unregistered", app.Missing, 1)
	}
}

func TestARegistryThatIsNotCurrentSaysSo(t *testing.T) {
	m, a := newMonitor(t, "127.0.0.2:2"), appWith("/a", app.Service{Registry: "/r"}, app.Serving)
	expect := func(when string, state app.TaskState, liveness app.LivenessState) {
		t.Helper()
		if got := taskOf(m.Judge(a)); got.State != state || got.Liveness != liveness {
			t.Errorf("%s, the task is %+v", when, got)
		}
	}
	record := func(err error) { m.recordListing(m.registries.byKey["/r"], nil, err, func(string) {}) }
	expect("before any read", app.Unknown, app.LivenessAwaited)
	record(nil)
	expect("in a registry that has always been empty", app.Missing, app.LivenessUnproven)
	other := Node{Name: "a", Ephemeral: true, Data: []byte(`{"host":"127.0.0.3","port":1}`)}
	m.recordListing(m.registries.byKey["/r"], []Node{other}, nil, func(string) {})
	record(nil)
	expect("in one that has been emptied", app.Missing, app.LivenessKnown)
	record(errors.New("down"))
	expect("once that list is old", app.Unknown, app.LivenessUnread)
}

func TestRegistrationsThatVanishBetweenTwoSessionsBeginTheGracePeriod(t *testing.T) {
	registered := []Node{{Name: "a", Ephemeral: true, Data: []byte(`{"host":"127.0.0.2","port":1}`)}}
	for name, test := range map[string]struct {
		// Each step is a listing with or without the task, or a new session.
		story     string
		wantGrace bool
	}{
		"within a session":       {"with without", false},
		"between two":            {"with session without", true},
		"after a harmless break": {"with session with without", false},
	} {
		m, ignore := newMonitor(t, "127.0.0.2:2"), func(string) {}
		m.Judge(appWith("/a", app.Service{Registry: "/r"}, app.Serving))
		m.recordSession(nil, ignore)
		for step := range strings.FieldsSeq(test.story) {
			switch step {
			case "with":
				m.recordListing(m.registries.byKey["/r"], registered, nil, ignore)
			case "without":
				m.recordListing(m.registries.byKey["/r"], nil, nil, ignore)
			default:
				m.recordSession(io.EOF, ignore)
				m.recordSession(nil, ignore)
			}
		}
		if hasGrace := m.GraceEnd().After(time.Now()); hasGrace != test.wantGrace {
			t.Errorf("%s: the grace period runs: %v", name, hasGrace)
		}
	}
}

func TestOnlySeveralMissesFailAServer(t *testing.T) {
	var h health
	var got []byte
	for _, probe := range round("xxLtFxxFxtNNF") {
		h.observe(probe)
		state, _ := h.verdict()
		got = append(got, state.String()[0])
	}
	if want := "uussssssssffs"; string(got) != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestFollowingEndsWithTheLastApp(t *testing.T) {
	m, service := newMonitor(t, "127.0.0.2:2"), app.Service{Registry: "/r", ProbeZooKeeper: true}
	m.Judge(appWith("/a", service, app.Serving))
	m.Judge(appWith("/b", service, app.Serving))
	registry, stop := context.WithCancel(t.Context())
	m.registries.byKey["/r"].stop = stop

	if m.Judge(app.App{ID: "/a"}); registry.Err() != nil {
		t.Error("the watch ended while another app needs it")
	}
	m.Judge(appWith("/b", app.Service{}, app.Serving))
	if registry.Err() == nil || len(m.registries.byKey)+len(m.registries.byApp)+len(m.probes.byKey)+len(m.probes.byApp) != 0 {
		t.Error("something is still followed")
	}
}

func TestWithoutAnEnsemble(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := newMonitor(t)
		go m.Run(t.Context(), func(app string) { t.Errorf("told of a change to %q", app) })
		a := m.Judge(appWith("/a", app.Service{Registry: "/r"}, app.Serving))
		m.Settle(t.Context())
		if taskOf(a).State != app.Unknown || len(a.Problems) != 1 || a.Problems[0].Code != NoEnsemble {
			t.Errorf("got %+v", a)
		}
		if m.Doubt() != "" || m.Apps() != nil {
			t.Errorf("doubt %q, apps %v", m.Doubt(), m.Apps())
		}
	})
	if _, err := New(Config{ServicePort: 2181}); err == nil {
		t.Error("a service port was accepted with no ensemble")
	}
}

func TestJudgeAllocatesNothingForPlainApps(t *testing.T) {
	m, app := newMonitor(t), appWith("/a", app.Service{}, app.Serving)
	if allocations := testing.AllocsPerRun(100, func() { m.Judge(app) }); allocations != 0 {
		t.Errorf("%v allocations", allocations)
	}
}
