package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

const operatorsBackends = `
backend legacy
    server old ADDR:1

backend declared_10010
    http-response set-header X-Declared yes
    server standby ADDR:2 backup
`

func TestOverTheSocket(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line, config: fewSpares(line), own: operatorsBackends})
		c.scenario("order never matters", orderNeverMatters)
		c.scenario("one replaced task", oneReplacedTask)
		c.scenario("rolling deploy", playRollingDeploy)
		c.scenario("tasks die unannounced", tasksDieUnannounced)
		c.scenario("odd text", oddTextComesAndGoes)
		c.scenario("churn", churn)
		c.scenario("draining", drainingInOneShot)
		c.scenario("drain timeout in the sidecar", drainTimeoutInSidecar)
		c.scenario("declared backend", declaredBackend)
		c.scenario("drift", driftIsRepaired)
		c.scenario("mirrored checks", checksAreMirrored)
		c.scenario("hands off", foreignThingsSurvive)
	})
}

func checkedApp(id string, port int, labels ...string) marathontest.App {
	app := webApp(id, port, labels...)
	app.HealthChecks = []marathontest.HealthCheck{{Path: "/health", Interval: time.Second, MaxFailures: 1}}
	return app
}

func orderNeverMatters(c *cluster) {
	relay := c.relay()
	for i := range 6 {
		// Pairs of apps claim one host, so that there are ties to break.
		c.deploy(checkedApp(fmt.Sprint("/app", i), 10000+i, "HAPROXY_0_VHOST", fmt.Sprintf("host%d.test", i/2)), 3)
	}
	first := c.once("plan")
	c.equal("servers to add", 18, first.kinds()[haproxy.OpAddServer])
	for range 2 {
		c.equal("the plan", first.Stdout, c.once("plan").Stdout)
	}
	c.equal("what plans changed", []string{}, relay.Changes())
	c.equal("what was done", first.Operations, c.reconcile().Operations)

	relay.Reset()
	for range 2 {
		c.equal("operations", opCounts{}, c.reconcile().kinds())
	}
	c.equal("commands to a converged HAProxy", []string{}, relay.Changes())
}

func oneReplacedTask(c *cluster) {
	relay := c.relay()
	tasks := c.deploy(checkedApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 3)
	c.reconcile()
	served := c.spread(30, c.url(10000, "/"))

	successor := c.startTasks("/web", 1)[0]
	c.marathon.PutTask("/web", successor.Listing())
	c.marathon.KillTask("/web", tasks[0].ID)
	relay.Reset()
	c.equal("operations", opCounts{haproxy.OpAddServer: 1, haproxy.OpRemoveServer: 1}, c.reconcile().kinds())
	for _, command := range relay.Changes() {
		if !strings.Contains(command, serverNameOf(successor)) && !strings.Contains(command, serverNameOf(tasks[0])) {
			c.t.Errorf("%q concerns neither of the two servers", command)
		}
	}
	for _, task := range tasks[1:] {
		c.equal("requests counted", fmt.Sprint(served[task.ID]), c.stat("web_10000", task, "stot"))
	}
}

// playRollingDeploy replaces every task twice, and stops each once HAProxy has let go of it.
func playRollingDeploy(c *cluster) {
	tasks := c.deploy(checkedApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 3)
	c.run("--resync", "1h")
	c.awaitServers("web_10000", tasks...)
	c.awaitApp("/web", c.url(httpPort, "/"), "Host", "web.test")
	stream := c.stream(httpPort, "web.test")

	c.underLoad("/web", "web.test", func() {
		for range 2 {
			old := tasks
			tasks = c.startTasks("/web", len(old))
			for i, task := range tasks {
				listing := task.Listing()
				listing.Health = marathontest.NotYetPassed
				c.marathon.PutTask("/web", listing)
				c.marathon.PutTask("/web", task.Listing())
				c.marathon.KillTask("/web", old[i].ID)
				c.awaitStat("web_10000", task, "type", "2")
				c.must(stream.Ping())
			}
			for _, task := range old {
				if task.ID == stream.Task {
					c.awaitStat("web_10000", task, "status", "MAINT")
					continue
				}
				c.awaitStat("web_10000", task, "status", "")
				task.Stop()
			}
		}
	})
	c.must(stream.Ping())
	c.must(stream.Close())
	c.awaitServers("web_10000", tasks...)
}

// tasksDieUnannounced is what Marathon really does: it kills a task, and tells of it afterwards.
func tasksDieUnannounced(c *cluster) {
	tasks := c.deploy(checkedApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 3)
	c.reconcile()
	for _, task := range tasks[1:] {
		c.underLoad("/web", "web.test", task.Stop)
		c.spread(4, c.url(10000, "/"))
		c.marathon.KillTask("/web", task.ID)
		c.reconcile()
	}
}

// retireBusyTask leaves /web with one task, and a stream to another that Marathon has killed.
func (c *cluster) retireBusyTask() (stream *rig.Stream, busy, other *rig.Task) {
	c.t.Helper()
	busy, other = c.deploy(webApp("/web", 10000), 1)[0], c.startTasks("/web", 1)[0]
	c.reconcile()
	stream = c.stream(10000, "web.test")
	c.marathon.PutTask("/web", other.Listing())
	c.marathon.KillTask("/web", busy.ID)
	return stream, busy, other
}

func drainingInOneShot(c *cluster) {
	stream, busy, other := c.retireBusyTask()
	for _, wait := range []string{"0s", "100ms"} {
		isDraining := func(op haproxy.Operation) bool { return op.Draining && op.Server == serverNameOf(busy) }
		if r := c.reconcile("--wait", wait); !slices.ContainsFunc(r.Operations, isDraining) {
			c.t.Errorf("with --wait %s, the busy server is not reported as draining:\n%s", wait, r.Stdout)
		}
		c.must(stream.Ping())
	}
	c.equal("who serves", map[string]int{other.ID: 4}, c.spread(4, c.url(10000, "/")))

	c.marathon.PutTask("/web", busy.Listing())
	c.equal("operations for a task that is back", opCounts{haproxy.OpEnableServer: 1}, c.reconcile().kinds())

	c.marathon.KillTask("/web", busy.ID)
	waiting := make(chan report, 1)
	go func() { waiting <- c.once("reconcile", "--wait", patience.String()) }()
	c.awaitStat("web_10000", busy, "status", "MAINT")
	c.must(stream.Close())
	c.equal("the status", 0, (<-waiting).Status)
	c.equal("the retired server, after --wait", "", c.stat("web_10000", busy, "status"))

	stream = c.stream(10000, "web.test")
	c.marathon.KillTask("/web", other.ID)
	c.reconcile("--wait", patience.String(), "--drain-timeout", "100ms")
	c.equal("the retired server, after --drain-timeout", "", c.stat("web_10000", other, "status"))
	if stream.Ping() == nil {
		c.t.Error("the stream outlived --drain-timeout")
	}
}

func drainTimeoutInSidecar(c *cluster) {
	stream, _, other := c.retireBusyTask()
	c.run("--drain-timeout", "100ms")
	c.awaitServers("web_10000", other)
	if stream.Ping() == nil {
		c.t.Error("the stream outlived --drain-timeout")
	}
}

func declaredBackend(c *cluster) {
	c.deploy(webApp("/declared", 10010, "HAPROXY_0_VHOST", "declared.test"), 2)
	c.equal("problems", []string{}, c.reconcile().codes())
	reply := c.expectApp("/declared", c.url(httpPort, "/"), "Host", "declared.test")
	c.equal("the operator's header", "yes", reply.Header.Get("X-Declared"))

	c.relabel("/declared", "HAPROXY_0_BALANCE", "leastconn")
	c.expectProblem(c.reconcile(), "/declared", app.BackendMismatch, "leastconn")
	c.expectApp("/declared", c.url(10010, "/"))

	c.marathon.Delete("/declared")
	c.reconcile("--wait", patience.String())
	c.expectStatus(http.StatusNotFound, c.url(httpPort, "/"), "Host", "declared.test")
	c.equal("servers left, which is the operator's own", 1, len(c.servers("declared_10010")))
}

func driftIsRepaired(c *cluster) {
	tasks := c.deploy(checkedApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 4)
	c.reconcile()
	backend := c.backend("web_10000")
	server := func(i int) string { return backend + "/" + serverNameOf(tasks[i]) }
	meddle := strings.Join([]string{
		"disable server " + server(0),
		"set weight " + server(1) + " 9",
		"disable server " + server(2), "del server " + server(2),
		"disable health " + server(3),
		"add server " + backend + "/127_0_0_1_1 127.0.0.1:1",
		"del map pacer-state/hosts.map web.test/",
		"add map pacer-state/hosts.map stale.test/ web_10000|plain",
		"set map pacer-state/ports.map 10000 bystander_10099|plain",
		"set map pacer-state/checks.map " + backend + " /elsewhere",
	}, ";")
	for i, resync := range []string{"1h", "200ms"} {
		// A new app shows when the sidecar's first pass is over.
		marker := fmt.Sprint("/marker", i)
		c.deploy(webApp(marker, 10001+i), 1)
		sidecar := c.run("--resync", resync)
		c.awaitApp(marker, c.url(uint16(10001+i), "/"))

		c.command("%s", meddle)
		if resync == "1h" {
			c.expectStatus(http.StatusNotFound, c.url(httpPort, "/"), "Host", "web.test")
			c.must(sidecar.Process.Signal(syscall.SIGHUP))
		}
		c.awaitServers("web_10000", tasks...)
		c.awaitStat("web_10000", tasks[1], "uweight", "1")
		c.awaitStat("web_10000", tasks[3], "status", "UP")
		c.awaitApp("/web", c.url(httpPort, "/"), "Host", "web.test")
		c.awaitApp("/web", c.url(10000, "/"))
		c.awaitStatus(http.StatusNotFound, c.url(httpPort, "/"), "Host", "stale.test")
		c.awaitEmptyPlan()
		c.must(sidecar.Stop())
	}
}

func checksAreMirrored(c *cluster) {
	web := c.deploy(checkedApp("/web", 10000), 2)
	connecting := webApp("/connecting", 10001, "HAPROXY_0_VHOST", "connecting.test")
	connecting.HealthChecks = []marathontest.HealthCheck{{Protocol: "TCP", Interval: time.Second, MaxFailures: 1}}
	tcp := c.deploy(connecting, 2)
	unchecked := c.deploy(webApp("/unchecked", 10002, "HAPROXY_0_VHOST", "unchecked.test"), 1)[0]
	web[0].Sick.Store(true)
	tcp[1].Stop()
	c.reconcile()

	c.awaitStat("web_10000", web[0], "status", "DOWN")
	c.equal("who serves", map[string]int{web[1].ID: 6}, c.spread(6, c.url(10000, "/")))
	c.equal("operations for a server that HAProxy took out", opCounts{}, c.reconcile().kinds())
	web[0].Sick.Store(false)

	c.awaitStat("connecting_10001", tcp[1], "status", "DOWN")
	c.awaitStat("connecting_10001", tcp[0], "check_status", "L4OK")
	c.equal("HTTP requests from a TCP check", int64(0), tcp[0].Requests.Load()+tcp[0].Checks.Load())
	c.equal("the lone server of an app with no check", "no check", c.stat("unchecked_10002", unchecked, "status"))
	c.awaitStat("web_10000", web[0], "status", "UP")
}

func foreignThingsSurvive(c *cluster) {
	tasks := c.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 2)
	c.reconcile()
	backend := c.backend("web_10000")
	guest, legacy := c.startTasks("guest", 1)[0], c.startTasks("legacy", 1)[0]
	c.command("add server %s/guest %s; enable server %[1]s/guest", backend, guest.Addr)
	// This one has a name like pacer's, in a backend that is not.
	c.command("disable server legacy/old; add server legacy/%s %s; enable server legacy/%[1]s", serverNameOf(legacy), legacy.Addr)
	c.command("add map pacer-state/hosts.map legacy.test/ legacy; add map pacer-state/ports.map 10020 legacy")
	c.command("set server %s/%s state drain", backend, serverNameOf(tasks[0]))

	c.equal("operations", opCounts{}, c.reconcile().kinds())
	c.relabel("/web", "PACER_0_WEIGHT", "5")
	c.equal("operations", opCounts{haproxy.OpSetWeight: 2}, c.reconcile().kinds())
	c.equal("the drained server", "DRAIN", c.stat("web_10000", tasks[0], "status"))

	c.deploy(webApp("/usurper", 10020, "HAPROXY_0_VHOST", "legacy.test"), 1)
	r := c.reconcile()
	c.expectProblem(r, "/usurper", app.RouteClash, "legacy.test")
	c.expectProblem(r, "/usurper", app.PortClash, "10020")

	c.marathon.Delete("/usurper")
	c.marathon.Delete("/web")
	c.reconcile()
	c.equal("operations once the app is gone", opCounts{}, c.reconcile().kinds())
	c.equal("the foreign server", "no check", c.servers(backend)[guest.Addr]["status"])
	c.expectApp("legacy", c.url(httpPort, "/"), "Host", "legacy.test")
	c.expectApp("legacy", c.url(10020, "/"))

	heir := c.deploy(webApp("/heir", 10001, "HAPROXY_0_VHOST", "heir.test"), 1)[0]
	c.reconcile()
	c.equal("who serves the next app", map[string]int{heir.ID: 4}, c.spread(4, c.url(10001, "/")))
}
