package marathon

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/pacer/pacer/marathon/internal/workload"
	mt "github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

func TestNetworkModes(t *testing.T) {
	mixed := []mt.Port{{Service: 80, Container: 8}, {Service: 81, Container: 9, OnHost: true}, {Service: 82, OnHost: true}}
	for _, c := range []struct {
		name         string
		network      mt.Network
		ip           string
		ports        []int
		throughAgent bool
		want         []string
	}{
		{"host", mt.Host, "127.9.0.1", []int{1, 2, 3}, false, []string{"a_80 127.1.2.3:1", "a_81 127.1.2.3:2", "a_82 127.1.2.3:3"}},
		{"bridge with too few ports", mt.Bridge, "127.9.0.1", []int{1, 2}, false, []string{"a_80 127.1.2.3:1", "a_81 127.1.2.3:2"}},
		{"direct", mt.Container, "::1", []int{1, 2}, false, []string{"a_80 [::1]:8", "a_81 [::1]:9", "a_82 [::1]:2"}},
		{"through the agent", mt.Container, "127.9.0.1", []int{1, 2}, true, []string{"a_80 127.9.0.1:8", "a_81 127.1.2.3:1", "a_82 127.1.2.3:2"}},
		{"no address yet", mt.Container, "", []int{1, 2}, false, nil},
		{"no real address", mt.Container, "0.0.0.0", []int{1, 2}, false, nil},
	} {
		for _, version := range versions[1:] {
			for _, isPod := range []bool{false, true} {
				s := simulate(t, mt.Options{Version: version})
				app := web("/a")
				app.Pod, app.Network, app.Ports, app.Tasks = isPod, c.network, mixed, []mt.Task{{Host: "agent1", IP: c.ip, Ports: c.ports}}
				for n := 0; isPod && n < len(mixed); n++ {
					app.Labels[fmt.Sprintf("HAPROXY_%d_PORT", n)] = fmt.Sprint(80 + n)
				}
				s.Put(app)
				client := connect(t, Config{URLs: s.URLs, Options: Options{ThroughAgent: c.throughAgent}})
				equal(t, fmt.Sprint(c.name, " on ", version, ", pod ", isPod), servers(readAll(t, client)...), c.want)
			}
		}
	}
}

func TestIPPerTaskGetsMarathonLBsPort(t *testing.T) {
	app := labelled(t, Options{}, `"ipAddress":{"discovery":{"ports":[{"number":123},{"number":234}]}}`, "HAPROXY_1_PORT=9000")
	equal(t, "servers", servers(app), []string{"a_10056 127.9.0.1:123", "a_9000 127.9.0.1:234"})
}

func TestPodNeedsAnExplicitPort(t *testing.T) {
	s := simulate(t, mt.Options{})
	app := web("/p", "t")
	app.Pod = true
	s.Put(app)
	equal(t, "pod", outline(readApp(t, connect(t, Config{URLs: s.URLs}), "/p")), "bad-label")
}

func TestTaskStates(t *testing.T) {
	s := simulate(t, mt.Options{})
	c := connect(t, Config{URLs: s.URLs})
	for state, want := range map[string]string{
		"STAGING": "pending", "STARTING": "pending", "RUNNING": "serving", "KILLING": "leaving", "UNREACHABLE": "unreachable", "LOST": "unreachable",
		"FINISHED": "ended", "FAILED": "ended", "KILLED": "ended", "ERROR": "ended", "DROPPED": "ended", "GONE": "ended",
		"GONE_BY_OPERATOR": "ended", "UNKNOWN": "ended", "NOVEL": "missing",
	} {
		app := web("/a", "t")
		app.Tasks[0].State = "TASK_" + state
		s.Put(app)
		equal(t, state, states(t, readApp(t, c, "/a")), "t="+want)
	}
	app := pod("/p", "a", "b", "c", "d", "e", "f")
	app.HealthChecks = []mt.HealthCheck{{Protocol: "MESOS_HTTP"}}
	app.Tasks[1].State, app.Tasks[2].State, app.Tasks[3].State = mt.Staging, mt.Killing, mt.Unreachable
	app.Tasks[4].Health, app.Tasks[5].Health = mt.Unhealthy, mt.Unreported
	s.Put(app)
	equal(t, "pod", states(t, readApp(t, c, "/p")), "a=serving b=pending c=leaving d=unreachable e=failing f=unknown")
}

func TestHealthAcrossFailover(t *testing.T) {
	for _, version := range versions {
		s := simulate(t, mt.Options{Version: version})
		app := web("/a", "good", "new", "old", "sick", "young")
		app.HealthChecks = []mt.HealthCheck{{}, {Protocol: "TCP"}}
		app.Tasks[1].Health, app.Tasks[2].Health, app.Tasks[3].Health, app.Tasks[4].Health = mt.NotYetPassed, mt.Unreported, mt.Unhealthy, mt.Unreported
		// Had "young" been staged after the first result of "good", that would prove it unchecked.
		app.Tasks[2].StartedAt, app.Tasks[4].StartedAt = time.Now().Add(-time.Hour), time.Now().Add(-time.Second)
		s.Put(app)
		c := connect(t, Config{URLs: s.URLs})
		equal(t, "before", states(t, readAll(t, c)[0]), "good=serving new=pending old=presumed sick=failing young=unknown")

		s.LoseHealth(true)
		for range 2 {
			equal(t, "remembered", states(t, readAll(t, c)[0]), "good=serving new=unknown old=presumed sick=failing young=unknown")
		}
		equal(t, "no memory", states(t, readAll(t, connect(t, Config{URLs: s.URLs}))[0]), "good=unknown new=unknown old=presumed sick=unknown young=unknown")

		s.Delete("/a")
		readAll(t, c)
		equal(t, "its record", c.translator.Memory.Recall("/a").Kind, workload.UnknownKind)
	}
}

func TestLateReplyLeavesMemoryAlone(t *testing.T) {
	s := simulate(t, mt.Options{})
	app := web("/a", "t")
	app.HealthChecks = []mt.HealthCheck{{}}
	s.Put(app)
	c := connect(t, Config{URLs: s.URLs, Timeout: patience})

	hold, done := s.HoldNext(""), make(chan error)
	go func() { _, err := c.Apps(t.Context()); done <- err }()
	<-hold.Caught
	s.Update("/a", func(a *mt.App) { a.Tasks[0].Health = mt.Unhealthy })
	app.ID = "/b"
	s.Put(app)
	readApp(t, c, "/a")
	readApp(t, c, "/b")
	hold.Release()
	if err := <-done; err != nil {
		t.Fatal(err)
	}
	s.LoseHealth(true)
	equal(t, "changed meanwhile", states(t, readApp(t, c, "/a")), "t=failing")
	equal(t, "created meanwhile", states(t, readApp(t, c, "/b")), "t=serving")
}

func TestReadiness(t *testing.T) {
	s := simulate(t, mt.Options{})
	c := connect(t, Config{URLs: s.URLs})
	app := web("/a", "old")
	app.ReadinessCheck = true
	s.Put(app)
	step := func(want string, recheck bool, change func(*mt.App)) {
		t.Helper()
		s.Update("/a", change)
		got := readApp(t, c, "/a")
		equal(t, "states", states(t, got), want)
		equal(t, "recheck", got.Recheck, recheck)
	}
	step("new=unknown old=serving", true, func(a *mt.App) {
		a.Deploying, a.Tasks = true, append(a.Tasks, mt.Task{ID: "new", Host: "127.0.0.3", Ports: []int{1}})
	})
	step("new=pending old=serving", true, func(a *mt.App) { a.Tasks[1].Readiness = mt.NotReady })
	step("new=pending old=serving", true, func(a *mt.App) { a.Instances, a.Tasks[1].Readiness = 5, mt.Unchecked })
	step("new=serving old=serving", false, func(a *mt.App) { a.Tasks[1].Readiness = mt.Ready })
	step("new=serving old=serving", false, func(a *mt.App) { a.Tasks[1].Readiness = mt.Unchecked })
}

func TestOlderTasksKeepTheirOwnDefinition(t *testing.T) {
	for _, version := range versions {
		s := simulate(t, mt.Options{Version: version})
		listed := web("/a")
		listed.Ports, listed.HealthChecks = []mt.Port{{Service: 80}, {Service: 81}}, []mt.HealthCheck{{Path: "/old"}, {PortIndex: 1, Interval: time.Second}}
		listed.Tasks = []mt.Task{{ID: "old", Host: "127.0.0.2", Ports: []int{180, 181}}}
		s.Put(listed)
		witness := connect(t, Config{URLs: s.URLs})
		readApp(t, witness, "/a")
		s.Update("/a", func(a *mt.App) {
			a.Ports = []mt.Port{{Service: 81}, {Service: 80}, {Service: 82}}
			a.HealthChecks = []mt.HealthCheck{{}, {PortIndex: 1, Path: "/new"}, {Protocol: "COMMAND"}}
			a.Tasks = append(a.Tasks, mt.Task{ID: "new", Host: "127.0.0.2", Ports: []int{281, 280, 282}})
		})
		latecomer := connect(t, Config{URLs: s.URLs})
		for i, c := range []*Client{witness, latecomer, latecomer} {
			got := readApp(t, c, "/a")
			equal(t, "servers", servers(got), []string{"a_80 127.0.0.2:180", "a_80 127.0.0.2:280", "a_81 127.0.0.2:181", "a_81 127.0.0.2:281", "a_82 127.0.0.2:282"})
			equal(t, "the same path", got.Services[0].Tasks[1].Check, &app.Check{Interval: time.Second, Fall: 4})
			equal(t, "another path", got.Services[1].Tasks[1].Check, &app.Check{Interval: time.Minute, Fall: 4})
			equal(t, "its settings", got.Services[1].Tasks[1].Settings, &app.TaskSettings{CheckPath: "/old"})
			equal(t, "fetches", s.Stats().Versions, min(i, 1))
		}
	}
}

func TestMalformedAppIsUnreadable(t *testing.T) {
	const head = `{"id":"/a","ports":[10000],"labels":{"HAPROXY_GROUP":"external"},`
	const task = `{"id":"t","host":"127.0.0.2","ports":[31000],"state":"TASK_RUNNING"`
	for text, readable := range map[string]bool{
		head + `"instances":"two","tasks":[` + task + `}]}`:  true,
		head + `"version":5,"tasks":[` + task + `}]}`:        true,
		head + `"tasks":[` + task + `,"startedAt":"soon"}]}`: true,
		head + `"healthChecks":[7],"tasks":[` + task + `}]}`: true,
		head + `"tasks":"none"}`:                             false,
		head + `"tasksRunning":1}`:                           false,
		`{"id":"/a","labels":[]}`:                            false,
		`{"id":7}`:                                           false,
		`null`:                                               false,
	} {
		s := simulate(t, mt.Options{})
		s.Put(web("/a", "t"))
		s.Put(web("/b", "u"))
		clients := []*Client{connect(t, Config{URLs: s.URLs})}
		readAll(t, clients[0])
		s.Corrupt("/a", text)
		if readable {
			clients = append(clients, connect(t, Config{URLs: s.URLs}))
		}
		for _, c := range append(clients, clients...) {
			apps := readAll(t, c)
			equal(t, text, fmt.Sprint(apps[0].ID, " ", apps[0].Unreadable, " ", codes(apps[0].Problems)), "/a true unreadable-app")
			equal(t, text, servers(apps...), []string{"b_10000 127.0.0.2:31000"})
			if readable {
				equal(t, text, states(t, apps[0])+" "+apps[0].Services[0].Tasks[0].Addr.String(), "t=unknown 127.0.0.2:31000")
			}
			if _, err := c.App(t.Context(), "/a"); errors.Is(err, app.ErrNoApp) {
				t.Errorf("%s looks like a deletion", text)
			}
		}
	}
}
