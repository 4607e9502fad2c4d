package zkhealth

import (
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/reconcile"
)

// onAgents is an app with a serving task on each agent: t0 on the first, at 127.0.0.10, and so on.
func onAgents(agents ...string) reconcile.App {
	service := reconcile.Service{Name: "a_1"}
	for i, agent := range agents {
		addr := netip.AddrPortFrom(netip.AddrFrom4([4]byte{127, 0, 0, byte(10 + i)}), 1)
		service.Tasks = append(service.Tasks, reconcile.Task{ID: fmt.Sprint("t", i), Host: agent, Addr: addr, State: reconcile.Serving})
	}
	return reconcile.App{ID: "/a", Services: []reconcile.Service{service}}
}

// inOrder makes a drain of each target, a second apart. One that ends in "!" is forced.
func inOrder(targets ...string) Drains {
	drains := Drains{}
	for i, text := range targets {
		target, force := strings.CutSuffix(text, "!")
		drains[target] = Drain{Target: target, Force: force, Since: time.Unix(int64(i), 0)}
	}
	return drains
}

// outcome has the first letter of each task's state, and a "?" for each problem.
func outcome(app reconcile.App) (text string) {
	for _, task := range app.Services[0].Tasks {
		text += task.State.String()[:1]
	}
	return text + strings.Repeat("?", len(app.Problems))
}

func TestWhatADrainCovers(t *testing.T) {
	for targets, want := range map[string]string{
		"t1":                 "sds",
		"one.test":           "dds",
		"127.0.0.12":         "ssd",
		"one":                "sss",
		"t0 one.test":        "dds",
		"one.test t2":        "dds?",
		"t2 one.test":        "ssd?",
		"one.test t2!":       "ddd",
		"t2! one.test":       "ssd?",
		"one.test t2! t1 t0": "ddd",
	} {
		if got := outcome(inOrder(strings.Fields(targets)...).Apply(onAgents("ONE.test.", "one.test", "two.test"))); got != want {
			t.Errorf("draining %s gives %s, want %s", targets, got, want)
		}
	}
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
		if got := outcome(inOrder(instance).Apply(app)); got != "ds" {
			t.Errorf("draining %s gives %s", instance, got)
		}
	}
}

func TestATaskWithNoVerdictDoesNotTakeOverFromADrainedOne(t *testing.T) {
	for _, c := range []struct {
		drained, other reconcile.TaskState
		want           string
	}{
		{reconcile.Serving, reconcile.Unknown, "su?"},
		{reconcile.Presumed, reconcile.Unknown, "pu?"},
		{reconcile.Serving, reconcile.Presumed, "dp"},
		{reconcile.Unknown, reconcile.Unknown, "du"},
		{reconcile.Unknown, reconcile.Failing, "uf?"},
	} {
		app := onAgents("x", "y")
		app.Services[0].Tasks[0].State, app.Services[0].Tasks[1].State = c.drained, c.other
		if got := outcome(inOrder("t0").Apply(app)); got != c.want {
			t.Errorf("draining the first of %s gives %s, want %s", outcome(app), got, c.want)
		}
	}
}

func TestOnlyForceEmptiesAService(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		app := onAgents("x", "x", "y", "z")
		tasks := app.Services[0].Tasks
		for i := range tasks {
			tasks[i].State = reconcile.TaskState(random.IntN(int(reconcile.Ended) + 1))
		}
		targets := []string{"t0", "t1", "t2", "t3", "x", "y", "z"}
		random.Shuffle(len(targets), reflect.Swapper(targets))
		before, drains := slices.Clone(tasks), inOrder(targets[:random.IntN(len(targets))]...)
		got := drains.Apply(app)
		after := got.Services[0].Tasks
		if !slices.Equal(tasks, before) || slices.ContainsFunc(before, eligible) != slices.ContainsFunc(after, eligible) {
			t.Fatalf("%v turn %s into %s", drains, outcome(app), outcome(got))
		}
		for i, task := range before {
			isDue, isDrained := eligible(task) && len(drains.Covering(task)) > 0, after[i].State == reconcile.Drained
			if isDrained && !isDue || isDue && !isDrained && len(got.Problems) == 0 {
				t.Fatalf("%v turn %s into %s", drains, outcome(app), outcome(got))
			}
		}
	}
}

func TestDrainTargetsAsPeopleTypeThem(t *testing.T) {
	for text, want := range map[string]string{
		" Agent7.Example.COM.\r\n": "agent7.example.com", "\ufeffshop_web.0A-1": "shop_web.0a-1", "[0:0::1]": "::1", "::ffff:127.0.0.2": "127.0.0.2",
		"": "", "..": "", "/shop/web": "", "a/../b": "", "agent:5051": "", "two words": "", strings.Repeat("a", 513): "",
	} {
		if got, err := ParseDrainTarget(text); got != want || (err == nil) != (want != "") {
			t.Errorf("%.30q gives %q, %v", text, got, err)
		}
	}
}

// Every later version must read this node as this one does.
func TestDrainFormat1(t *testing.T) {
	const stored = `{"format":1,"target":"a","reason":"disk","since":"2026-01-02T03:04:05Z","until":"2026-01-02T04:04:05Z","force":true}`
	since := time.Date(2026, 1, 2, 3, 4, 5, 0, time.UTC)
	want := Drains{"a": {Target: "a", Reason: "disk", Since: since, Until: since.Add(time.Hour), Force: true}}
	for other, complaint := range map[string]string{`{"format":2,"target":["b"]}`: "upgrade", `{"target":"b"}`: "not a drain", "b": "not a drain", stored: "not a drain"} {
		got, err := readDrains([]Node{{Name: "a", Data: []byte(stored)}, {Name: "b", Data: []byte(other)}})
		if !reflect.DeepEqual(got, want) || !strings.Contains(fmt.Sprint(err), complaint) {
			t.Errorf("beside %s: got %v, %v", other, got, err)
		}
	}
}

func TestMonitorFollowsDrains(t *testing.T) {
	t.Parallel()
	ensemble := Ensemble{Hosts: []string{newFakeServer(t).host}}
	conn := ensemble.Connect()
	defer conn.Close()
	store := func(d Drain) {
		t.Helper()
		if err := conn.Drain(t.Context(), d); err != nil {
			t.Fatal(err)
		}
	}
	store(Drain{Target: "T0"})
	m, announced := run(t, Config{Ensemble: ensemble})
	m.Settle(t.Context())
	app := onAgents("x", "y", "z")
	if got := outcome(m.Judge(app)); got != "dss" {
		t.Errorf("once settled, the tasks are %s", got)
	}
	awaitAnnounced := func(want string) {
		t.Helper()
		var got string
		await(t, want, func() string {
			if announced(app.ID) {
				got = outcome(m.Judge(app))
			}
			return got
		})
	}
	store(Drain{Target: "y", Until: time.Now().Add(time.Hour)})
	awaitAnnounced("dds")
	store(Drain{Target: "y", Until: time.Now().Add(300 * time.Millisecond)})
	awaitAnnounced("dss")
	if err := conn.Undrain(t.Context(), "t0"); err != nil {
		t.Fatal(err)
	}
	awaitAnnounced("sss")

	store(Drain{Target: "z"})
	if err := conn.Undrain(t.Context(), "y"); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("the expired drain is still stored: %v", err)
	}
}

func TestDrainsOutlastAFailedRead(t *testing.T) {
	m, down := newMonitor(t, "127.0.0.2:2"), errors.New("down")
	expect := func(nodes []Node, err error, tasks, complaint string) {
		t.Helper()
		m.recordDrains(nodes, err, func(string) {})
		got, said := outcome(m.Judge(onAgents("x", "y"))), m.Status().DrainError
		if got != tasks || !strings.Contains(said, complaint) || complaint == "" && said != "" {
			t.Errorf("got %s and %q, want %s and %q", got, said, tasks, complaint)
		}
	}
	expect(nil, down, "ss", "never been read")
	expect([]Node{{Name: "x", Data: []byte(`{"format":1,"target":"x"}`)}}, nil, "ds", "")
	expect(nil, down, "ds", "last known")
	expect(nil, nil, "ss", "")
}
