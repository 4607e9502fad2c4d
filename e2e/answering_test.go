package e2e

import (
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

// These tests share one rule: Marathon's word alone does not empty a service that answers.

func (c *cluster) changeTasks(app string, change func(*marathontest.Task)) {
	c.marathon.Update(app, func(app *marathontest.App) {
		for i := range app.Tasks {
			change(&app.Tasks[i])
		}
	})
}

func TestAnUnreachableTaskServesWhileItAnswers(t *testing.T) {
	t.Parallel()
	for name, app := range map[string]marathontest.App{"checked": checkedApp("/web", 10000), "unchecked": webApp("/web", 10000)} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDrill(t, setup{})
			tasks := d.deploy(app, 2)
			d.start()
			end := d.flawlessTraffic("/web", 10000)
			d.changeTasks("/web", func(task *marathontest.Task) { task.State = marathontest.Unreachable })
			d.awaitLists(3)
			end()

			t.Log("beside a successor, and for a new pacer")
			tasks = append(tasks, d.awaitTold("/web", "web_10000"))
			d.must(d.sidecar.Stop())
			d.start()
			d.awaitLists(3)
			d.awaitServers("web_10000", tasks...)

			t.Log("HAProxy's check takes it out, with no request")
			tasks[0].Stop()
			d.awaitServers("web_10000", tasks[1:]...)

			t.Log("so does another app at its address")
			other := webApp("/other", 10001)
			other.Tasks = []marathontest.Task{{Host: tasks[1].Addr.Addr().String(), Ports: []int{int(tasks[1].Addr.Port())}}}
			d.marathon.Put(other)
			d.awaitServers("web_10000", tasks[2])
		})
	}
}

func TestTheLastServersStayWhileTheyPassTheAppsCheck(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{})
	app := checkedApp("/web", 10000, "HAPROXY_0_MODE", "http")
	app.HealthChecks[0].Interval = time.Hour
	tasks := d.deploy(app, 2)
	command := checkedApp("/command", 10001)
	command.HealthChecks[0].Protocol = "COMMAND"
	d.deploy(command, 1)
	sidecar := d.runWatched()
	d.sidecar = sidecar.Sidecar
	end := d.flawlessTraffic("/web", 10000)
	d.awaitApp("/command", d.url(10001, "/"))
	d.awaitStat("web_10000", tasks[0], "check_status", "L7OK")

	fail := func(task *marathontest.Task) { task.Health = marathontest.Unhealthy }
	d.changeTasks("/web", fail)
	sidecar.awaitMatch("/api/v1/status", `"level":\s*"warning"`, "last-servers-kept")
	end()

	t.Log("a failing check that HAProxy cannot repeat is believed")
	d.changeTasks("/command", fail)
	d.awaitServers("command_10001")

	t.Log("and so is one that it does repeat")
	tasks[0].Sick.Store(true)
	d.awaitServers("web_10000", tasks[1])
	d.awaitServers("web_10000", d.grow("/web"))
}

func TestANewLeaderListsLongDeadTasks(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{marathon: marathontest.Options{Version: marathontest.Version0_7}})
	dead := d.deploy(checkedApp("/web", 10000), 2)
	lead := d.marathon.StartStandby()
	live := []*rig.Task{d.grow("/web"), d.grow("/web")}
	for _, task := range dead {
		task.Stop()
		d.marathon.KillTask("/web", task.ID)
	}
	sidecar := d.runWatched(cold, "--group", "*", "--guard-percent", "100", "--poll", "200ms", "--resync", "250ms")
	d.sidecar = sidecar.Sidecar
	d.awaitServers("web_10000", live...)
	end := d.flawlessTraffic("/web", 10000)
	lead()
	d.awaitLog("last-servers-kept")
	d.awaitLists(5)
	end()
	sidecar.awaitMatch("/api/v1/app?id=/web", "Marathon lists no task at this address")

	t.Log("they keep their checks, and so their place, in a new HAProxy")
	d.must(d.haproxy.Restart())
	d.awaitStat("web_10000", live[0], "check_status", "L7OK")
	d.awaitLists(5)
	d.expectKept(live...)
}
