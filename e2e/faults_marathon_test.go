package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// failoverFaults are what a Marathon without a working leader answers.
var failoverFaults = []struct {
	name  string
	fault marathontest.Fault
}{
	{"no leader", marathontest.NoLeader},
	{"a refused proxy connection", marathontest.BadGateway},
	{"a proxy error", marathontest.ProxyError},
	{"a lost route", marathontest.NotFoundPage},
	{"overload", marathontest.Overloaded},
	{"an empty body", marathontest.EmptyBody},
	{"a cut-off body", marathontest.CutOff},
	{"dropped connections", marathontest.Down},
	{"a hang", marathontest.Hang},
}

func checkedWebApp(id string, port int) marathontest.App {
	app := webApp(id, port)
	app.HealthChecks = []marathontest.HealthCheck{{Path: "/health", Grace: time.Hour}}
	return app
}

// The app is too small for the guard to hide a mistake.
func TestMarathonFailover(t *testing.T) {
	t.Parallel()
	for _, version := range []marathontest.Version{marathontest.Version0_7, marathontest.Version1_4, marathontest.Version1_11} {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			d := newDrill(t, setup{marathon: marathontest.Options{Version: version, Nodes: 2, Shuffle: true}})
			other := d.deploy(webApp("/other", 10001), 1)
			tasks := d.deploy(checkedWebApp("/web", 10000), 2)
			d.start("--group", "*", "--marathon-timeout", "500ms")
			d.awaitServers("web_10000", tasks...)
			defer d.flawlessTraffic("/web", 10000)()

			survive := func(name string, fail, mend func()) {
				t.Log(name)
				fail()
				// A node is asked twice at most for one list, so pacer has dealt with a whole one.
				d.awaitLists(5)
				d.awaitServers("web_10000", tasks...)
				tasks = append(tasks, d.grow("/web"))
				mend()
				d.awaitServers("web_10000", tasks...)
				d.expectKept(tasks...)
				d.marathon.KillTask("/web", tasks[0].ID)
				tasks = tasks[1:]
				d.awaitServers("web_10000", tasks...)
			}
			// This comes before any event: if the read that follows one finds no app, the app has been deleted.
			survive("no app may be seen", func() { d.marathon.Hide("/web", "/other"); d.awaitLog("returned no apps") }, func() { d.marathon.Hide() })
			for _, row := range failoverFaults {
				// Only the lack of a leader looks different in each version.
				if version == marathontest.Version1_11 || row.fault == marathontest.NoLeader ||
					version == marathontest.Version0_7 && (row.fault == marathontest.EmptyBody || row.fault == marathontest.CutOff) {
					survive(row.name, func() { d.marathon.SetFault(row.fault) }, func() { d.marathon.SetFault(marathontest.NoFault) })
				}
			}
			survive("the leader exits, and the next has no health results",
				func() { d.marathon.LoseHealth(true); d.marathon.Stop(0); d.marathon.Elect(1) },
				func() { d.marathon.LoseHealth(false) })
			d.expectKept(other...)
		})
	}
}

func TestReconcileChangesNothingDuringAFailover(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{})
	tasks := d.deploy(webApp("/web", 10000), 2)
	d.reconcile()
	for _, row := range failoverFaults {
		d.marathon.SetFault(row.fault)
		if r := d.once("reconcile", "--force", "--marathon-timeout", "300ms"); r.Status != 1 || len(r.Operations) > 0 {
			t.Errorf("%s: want exit status 1 and no operation, got %+v", row.name, r.Outcome)
		}
	}
	d.awaitServers("web_10000", tasks...)
}

func TestLostHealthResults(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{})
	tasks := d.deploy(checkedWebApp("/web", 10000), 3)
	d.start(cold)
	d.awaitServers("web_10000", tasks...)
	sick, healthy := tasks[0].Listing(), tasks[1:]
	sick.Health, sick.StartedAt = marathontest.Unhealthy, time.Now().Add(-2*time.Hour)
	d.marathon.PutTask("/web", sick)
	d.awaitServers("web_10000", healthy...)

	t.Log("a running pacer keeps its verdicts, and admits no newcomer")
	d.marathon.LoseHealth(true)
	d.marathon.Elect(0)
	newcomer := d.grow("/web")
	d.awaitLists(3)
	d.awaitServers("web_10000", healthy...)
	d.expectKept(healthy...)

	t.Log("a new pacer keeps what HAProxy serves and, where that is nothing, admits what has outlived its grace period")
	d.must(d.sidecar.Stop())
	idle, idlers := checkedWebApp("/idle", 10001), d.startTasks("/idle", 2)
	idle.Tasks = []marathontest.Task{idlers[0].Listing(), idlers[1].Listing()}
	idle.Tasks[0].StartedAt = sick.StartedAt
	d.marathon.Put(idle)
	d.start(cold)
	d.awaitServers("idle_10001", idlers[0])
	d.awaitServers("web_10000", healthy...)
	d.expectKept(healthy...)

	t.Log("what it kept is part of the last good state")
	d.must(d.haproxy.Restart())
	d.awaitServers("web_10000", healthy...)

	d.marathon.LoseHealth(false)
	d.awaitServers("web_10000", append(healthy, newcomer)...)
}

// With an hour between lists, only the event stream can bring news.
var eventsOnly = []string{"--resync", "1h", "--poll", "1h"}

func TestAHungNodeAndAStandby(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{marathon: marathontest.Options{Nodes: 3}})
	tasks := d.deploy(webApp("/web", 10000), 1)
	d.marathon.SetFault(marathontest.Hang, 0)
	d.marathon.Elect(2)
	// The leader is not named, so its stream can only be reached by the standby's redirect.
	d.start(append([]string{"--marathon", d.marathon.URLs[0] + "," + d.marathon.URLs[1], "--marathon-timeout", "1s"}, eventsOnly...)...)
	for range 3 {
		d.awaitServers("web_10000", tasks...)
		d.awaitStreams(1)
		tasks = append(tasks, d.grow("/web"))
	}
	d.awaitServers("web_10000", tasks...)

	d.marathon.SetFault(marathontest.NoFault, 0)
	d.marathon.Stop(1)
	d.marathon.Stop(2)
	d.marathon.Elect(0)
	tasks = append(tasks, d.grow("/web"))
	d.awaitServers("web_10000", tasks...)
	d.expectKept(tasks...)
}

func TestASilentStream(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{})
	tasks := d.deploy(webApp("/web", 10000), 1)
	d.start(eventsOnly...)
	d.awaitStreams(1)
	tasks = append(tasks, d.grow("/web"))
	d.awaitServers("web_10000", tasks...)

	d.marathon.SetFault(marathontest.SilentStream)
	tasks = append(tasks, d.grow("/web"))
	d.awaitLog("following the event stream failed")
	d.awaitServers("web_10000", tasks...)
	d.marathon.SetFault(marathontest.NoFault)
	d.expectKept(tasks...)
}

func TestAFetchInFlightRevivesNothing(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{})
	tasks := d.deploy(webApp("/web", 10000), 3)
	d.start(append([]string{"--marathon-timeout", "1m"}, eventsOnly...)...)
	d.awaitStreams(1)
	tasks = append(tasks, d.grow("/web"))
	d.awaitServers("web_10000", tasks...)

	for _, read := range []struct {
		app   string
		cause func()
	}{
		{"/web", func() { tasks = append(tasks, d.grow("/web")) }},
		{"", func() { d.must(d.sidecar.Process.Signal(syscall.SIGHUP)) }},
	} {
		hold := d.marathon.HoldNext(read.app)
		read.cause()
		d.awaitCaught(hold)
		var killed *rig.Task
		killed, tasks = tasks[0], tasks[1:]
		d.skipLog()
		d.marathon.KillTask("/web", killed.ID)
		d.awaitLog(killed.Addr.String())
		hold.Release()

		tasks = append(tasks, d.grow("/web"))
		d.awaitServers("web_10000", tasks...)
		if n := d.logged(killed, haproxy.OpAddServer, haproxy.OpEnableServer); n != 1 {
			t.Errorf("the killed task was put into service %d times, want once", n)
		}
	}
}
