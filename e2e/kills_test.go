package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

// awaitTold waits until the sidecar has dealt with all of an app's events so far.
func (d *drill) awaitTold(app, service string) *rig.Task {
	d.t.Helper()
	task := d.grow(app)
	d.awaitStat(service, task, "status", "UP")
	return task
}

func (c *cluster) notices() int {
	c.t.Helper()
	return strings.Count(c.command("show map pacer-state/checks.map"), "/notice/")
}

func TestATaskLeavesOnNotice(t *testing.T) {
	t.Parallel()
	for _, isPod := range []bool{false, true} {
		t.Run(fmt.Sprint("pod=", isPod), func(t *testing.T) {
			t.Parallel()
			d := newDrill(t, setup{})
			app := webApp("/web", 10000, "HAPROXY_0_PORT", "10000")
			app.Pod = isPod
			tasks := d.deploy(app, 3)
			d.start()
			d.awaitStreams(1)
			d.awaitServers("web_10000", tasks...)

			t.Log("a start and a return are no notice")
			returning := tasks[0].Listing()
			returning.State = marathontest.Unreachable
			d.marathon.PutTask("/web", returning)
			d.marathon.PutTask("/web", tasks[0].Listing())
			tasks = append(tasks, d.awaitTold("/web", "web_10000"))
			d.awaitServers("web_10000", tasks...)

			t.Log("a notice outlasts later reads, and pacer itself")
			d.marathon.GiveNotice("/web", tasks[0].ID)
			d.awaitServers("web_10000", tasks[1:]...)
			d.awaitLists(3)
			d.awaitServers("web_10000", tasks[1:]...)
			d.sidecar.Kill()
			d.awaitEmptyPlan()
			d.start()
			tasks = append(tasks, d.awaitTold("/web", "web_10000"))
			d.awaitServers("web_10000", tasks[1:]...)

			t.Log("and goes with its task")
			d.equal("notices", 1, d.notices())
			d.marathon.KillTask("/web", tasks[0].ID)
			d.awaitEqual("notices", "0", func() string { return fmt.Sprint(d.notices()) })
		})
	}
}

func TestTheLastTasksServeUntilOthersCan(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{})
	old := d.deploy(checkedApp("/web", 10000), 2)
	d.start()
	d.awaitStreams(1)
	defer d.flawlessTraffic("/web", 10000)()

	d.marathon.GiveNotice("/web", old[0].ID)
	d.awaitServers("web_10000", old[1])
	d.marathon.GiveNotice("/web", old[1].ID)
	d.awaitEqual("notices", "2", func() string { return fmt.Sprint(d.notices()) })
	d.awaitLists(3)
	d.expectKept(old[1])
	d.awaitServers("web_10000", d.grow("/web"))
}

// Marathon says nothing here, as before 1.8, or when tasks crash.
func TestClosedPortsCostNoRequest(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line})
		tasks := map[int][]*rig.Task{}
		for _, balance := range []string{"roundrobin", "leastconn", "source"} {
			for _, checks := range [][]marathontest.HealthCheck{nil, {{Path: "/health"}}} {
				port := 10000 + len(tasks)
				app := webApp(fmt.Sprint("/", balance, len(checks)), port, "HAPROXY_0_MODE", "http", "HAPROXY_0_BALANCE", balance)
				app.HealthChecks = checks
				tasks[port] = c.deploy(app, 5)
			}
		}
		c.reconcile()
		for port, tasks := range tasks {
			// With a connection open, the task that answers is leastconn's last choice.
			survivor := c.stream(uint16(port), "any.test").Task
			closed := slices.DeleteFunc(slices.Clone(tasks), func(task *rig.Task) bool { return task.ID == survivor })
			for _, task := range closed {
				task.Stop()
			}
			c.equal(tasks[0].App+": who answers", map[string]int{survivor: 20}, c.spread(20, c.url(uint16(port), "/")))
		}
	})
}

func TestAPortThatOpensAgainIsServedAgain(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line})
		tasks := c.deploy(webApp("/web", 10000, "HAPROXY_0_MODE", "http"), 2)
		c.reconcile()
		c.awaitStat("web_10000", tasks[0], "check_status", "L4OK")
		tasks[0].Stop()
		c.spread(6, c.url(10000, "/"))
		c.awaitStat("web_10000", tasks[0], "status", "DOWN")

		again, err := rig.StartTask("/web", tasks[0].Addr)
		c.must(err)
		defer again.Stop()
		c.awaitStat("web_10000", again, "status", "UP")
	})
}

func TestALoneServerIsWaitedFor(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	app := webApp("/web", 10000, "HAPROXY_0_MODE", "http")
	task := c.deploy(app, 1)[0]
	c.reconcile()
	task.Stop()
	replies := make(chan rig.Reply)
	go func() {
		reply, _ := rig.Get(c.url(10000, "/"))
		replies <- reply
	}()
	c.awaitStat("web_10000", task, "wretr", "2")
	again, err := rig.StartTask("/web", task.Addr)
	c.must(err)
	defer again.Stop()
	c.equal("the status", http.StatusOK, (<-replies).Status)
}

// With no health check, Marathon kills the old tasks as soon as the new ones run.
func TestOldTasksServeUntilTheNewOnesListen(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{})
	app := webApp("/web", 10000, "HAPROXY_0_MODE", "http")
	app.Instances = 2
	old := d.deploy(app, 2)
	d.start(eventsOnly...)
	d.awaitStreams(1)
	d.awaitServers("web_10000", old...)

	booting := d.startTasks("/web", 2)
	for i, task := range booting {
		task.Stop()
		d.marathon.PutTask("/web", task.Listing())
		d.marathon.GiveNotice("/web", old[i].ID)
	}
	for _, task := range booting {
		d.awaitStat("web_10000", task, "status", "DOWN")
	}
	d.awaitApp("/web", d.url(10000, "/"))

	listening, err := rig.StartTask("/web", booting[0].Addr)
	d.must(err)
	defer listening.Stop()
	d.awaitServers("web_10000", booting...)
}

func TestClosedPortsCostNoRequestAfterAWarmStart(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{})
	tasks := d.deploy(webApp("/web", 10000, "HAPROXY_0_MODE", "http"), 3)
	d.start()
	d.awaitServers("web_10000", tasks...)
	d.awaitApp("/web", d.url(10000, "/"))
	d.awaitSaved(d.dir, tasks[0].Addr.String(), true)
	d.must(d.sidecar.Stop())
	d.must(d.haproxy.Restart())
	tasks[0].Stop()
	d.spread(9, d.url(10000, "/"))
	d.awaitStat("web_10000", tasks[0], "status", "DOWN")
	d.awaitEmptyPlan()
}

// This follows marathon-lb's zdd.py, which kills each drained task with ?scale=true.
func TestZeroDowntimeScript(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		const service = "shop_10000"
		d := newDrill(t, setup{line: line, config: []string{"--stats-port", fmt.Sprint(statsPort)}})
		colour := func(name, startedAt, path string) marathontest.App {
			app := checkedApp("/shop-"+name, 11000+len(name), "HAPROXY_0_MODE", "http", "HAPROXY_0_PORT", "10000", "HAPROXY_DEPLOYMENT_GROUP", "shop",
				"HAPROXY_DEPLOYMENT_STARTED_AT", startedAt, "HAPROXY_DEPLOYMENT_TARGET_INSTANCES", "2", "HAPROXY_DEPLOYMENT_NEW_INSTANCES", "0")
			app.HealthChecks[0].Path, app.Instances = path, 2
			return app
		}
		blue, green := colour("blue", "2024-05-01T10:00:00.000001", "/health"), colour("green", "2024-05-02T10:00:00.000001", "/v2/health")
		old := d.deploy(blue, 2)
		d.start()
		d.awaitServers(service, old...)

		green.Instances = 1
		next := d.deploy(green, 1)[0]
		d.awaitStat(service, old[0], "status", "MAINT")
		t.Log("the new colour shows as UP, by a check of its own")
		d.awaitStat(service, next, "check_status", "L7OK")
		d.equal("its status", "UP", d.stat(service, next, "status"))
		d.equal("requests that were no check", int64(0), next.Requests.Load())
		next.Sick.Store(true)
		d.awaitStat(service, next, "status", "DOWN")
		next.Sick.Store(false)
		d.awaitStat(service, next, "status", "UP")

		t.Log("a drained task gets no traffic while it is killed")
		d.marathon.Update(blue.ID, func(app *marathontest.App) { app.Instances = 1 })
		d.awaitLists(3)
		d.equal("requests to it", 0, d.spread(10, d.url(10000, "/"))[old[0].ID])
		d.equal("times that it was put into service", 1, d.logged(old[0], "add-server", "enable-server"))
		d.marathon.KillTask(blue.ID, old[0].ID)
		d.awaitServers(service, old[1], next)

		t.Log("scaling the old colour up rolls back")
		d.marathon.Update(blue.ID, func(app *marathontest.App) { app.Instances = 2 })
		d.grow(blue.ID)
		d.awaitStat(service, next, "status", "MAINT")
		d.expectStatus(http.StatusOK, d.url(10000, "/"))
	})
}
