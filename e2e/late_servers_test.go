package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"syscall"
	"testing"

	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/e2e/internal/rig"
)

// loseServers stops some tasks, and has HAProxy find that out as two failed connections would.
func (c *cluster) loseServers(service string, tasks ...*rig.Task) {
	c.t.Helper()
	for _, task := range tasks {
		task.Stop()
		c.command("set server %s/%s health down", c.backend(service), serverNameOf(task))
	}
}

// askAll sends a request on each connection. It returns once HAProxy holds them all or has answered one,
// with a function that awaits their statuses.
func (c *cluster) askAll(calls map[string]call) (statuses func() map[string]int) {
	c.t.Helper()
	type result struct {
		name   string
		status int
	}
	results := make(chan result, len(calls))
	for name, each := range calls {
		go func() { results <- result{name, each.status()} }()
	}
	c.await(func() error {
		if held := strings.Count(c.command("show sess"), " fe=pacer-"); held < len(calls) && len(results) == 0 {
			return fmt.Errorf("HAProxy holds %d of %d requests", held, len(calls))
		}
		return nil
	})
	return func() map[string]int {
		byName := map[string]int{}
		for range calls {
			r := <-results
			byName[r.name] = r.status
		}
		return byName
	}
}

// Marathon kills all old tasks as soon as the new ones are healthy. Here pacer gets no CPU just then.
func TestARequestWaitsForALateServer(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		d := newDrill(t, setup{line: line, config: fewSpares(line)})
		old := map[string][]*rig.Task{
			"web_10000":  d.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.edge.test"), 2),
			"hsts_10001": d.deploy(webApp("/hsts", 10001, "HAPROXY_0_VHOST", "hsts.edge.test", "HAPROXY_0_USE_HSTS", "true"), 2),
			"db_10002":   d.deploy(webApp("/db", 10002), 2),
		}
		d.start(eventsOnly...)
		d.awaitStreams(1)
		d.awaitEmptyPlan()
		kept := d.dial(way{10000, "web", false}, visitor, "")
		d.equal("the first status on the kept connection", http.StatusOK, kept.status())

		d.must(d.sidecar.Process.Signal(syscall.SIGSTOP))
		d.must(machine.AwaitStop(d.sidecar.Process.Pid))
		for service, tasks := range old {
			d.grow(tasks[0].App)
			d.loseServers(service, tasks...)
		}
		calls := map[string]call{
			"by host":                    d.dial(way{httpPort, "web", false}, visitor, ""),
			"by app id":                  d.dial(way{appIDPort, "web", false}, visitor, ""),
			"by port":                    d.dial(way{10000, "web", false}, visitor, ""),
			"by port, on the connection": kept,
			"with a policy":              d.dial(way{httpPort, "hsts", false}, visitor, ""),
			"in TCP mode":                d.dial(way{10002, "db", false}, visitor, ""),
		}
		statuses := d.askAll(calls)
		d.must(d.sidecar.Process.Signal(syscall.SIGCONT))
		for name, status := range statuses() {
			d.equal("the status "+name, http.StatusOK, status)
		}
	})
}

func TestAWaitingRequestReachesNoOtherApp(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line, config: []string{"--dataplane", "--spare-backends", "4"}})
		tasks := c.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.edge.test"), 1)
		c.reconcile()
		backend := c.backend("web_10000")
		server := backend + "/" + serverNameOf(tasks[0])
		// HAProxy lists a new connection to a port before it has a request, and a kept one only with it.
		kept := c.dial(way{10000, "web", false}, visitor, "")
		c.equal("the first status on the kept connection", http.StatusOK, kept.status())
		c.command("disable server %s", server)
		statuses := c.askAll(map[string]call{"by host": c.dial(way{httpPort, "web", false}, visitor, ""), "by port": kept})

		c.command("set map pacer-state/bindings.map web_10000 spare.http-roundrobin.9999")
		c.command("set map pacer-state/owners.map %s other_10001|http-roundrobin", backend)
		c.command("enable server %s", server)
		c.equal("the statuses", map[string]int{"by host": http.StatusServiceUnavailable, "by port": http.StatusServiceUnavailable}, statuses())
		c.equal("requests that the task got, with the first", int64(1), tasks[0].Requests.Load())
	})
}

// Before 2.8, a process that is stopping counts no server in any backend.
func TestAStoppingProcessKeepsItsServers(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		defaults := (&cluster{t: t}).save(t.TempDir(), "defaults", []byte(`http-error status 503 content-type text/plain string "the site's"`))
		c := newCluster(t, setup{line: line, config: append(fewSpares(line), "--defaults", defaults)})
		c.deploy(webApp("/paged", 10000, "HAPROXY_0_MODE", "http", "PACER_0_ERROR_PAGE", "its own"), 1)
		c.reconcile()
		early := c.dial(way{10000, "paged", false}, visitor, "")
		c.await(func() error {
			if !strings.Contains(c.command("show sess"), " fe=pacer-ports") {
				return errors.New("HAProxy has not accepted the connection")
			}
			return nil
		})
		c.must(c.haproxy.Reload())
		c.equal("the status from the old process", http.StatusOK, early.status())
	})
}
