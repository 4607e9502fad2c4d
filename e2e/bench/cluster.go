package main

import (
	"fmt"
	"net/netip"
	"strconv"
	"strings"
	"time"

	"github.com/pacer/pacer/marathon/marathontest"
)

// shape is the size of a cluster.
type shape struct {
	Apps int `json:"apps"`
	Each int `json:"tasks_per_app"`
}

var (
	small    = shape{100, 10}
	standard = shape{1_000, 10}
	large    = shape{10_000, 10}

	oneLargeApp = shape{1, 5000}
)

// Each app takes a service port.
const maxApps, maxTasks = 50_000, 1_000_000

func parseShape(text string) (shape, error) {
	apps, each, hasEach := strings.Cut(text, "x")
	var s shape
	s.Apps, _ = strconv.Atoi(apps)
	s.Each, _ = strconv.Atoi(each)
	if !hasEach && s.Apps%10 == 0 {
		s = shape{s.Apps / 10, 10}
	}
	if s.Apps < 1 || s.Each < 1 || s.Apps > min(maxApps, maxTasks/s.Each) {
		return s, fmt.Errorf("%q is no size: give a multiple of 10, or APPSxTASKS, up to %d apps and %d tasks", text, maxApps, maxTasks)
	}
	return s, nil
}

func (s shape) tasks() int { return s.Apps * s.Each }

func (s shape) String() string {
	switch {
	case s.Each == 10:
		return grouped(s.tasks()) + " tasks"
	case s.Apps == 1:
		return "one app of " + grouped(s.Each) + " tasks"
	default:
		return grouped(s.Apps) + " apps of " + grouped(s.Each) + " tasks"
	}
}

// appID names the nth app after its service port. The names that follow from it are marathon-lb's,
// for all contenders.
func appID(n int) string { return "/app" + strconv.Itoa(10000+n) }

func portOf(app string) string { return strings.TrimPrefix(app, "/app") }

func hostOf(app string) string { return app[1:] + ".test" }

func serviceOf(app string) string { return app[1:] + "_" + portOf(app) }

func serverName(host string, port int) string {
	return strings.ReplaceAll(host, ".", "_") + "_" + strconv.Itoa(port)
}

func serverOf(task marathontest.Task) string { return serverName(task.Host, task.Ports[0]) }

// cluster is a simulated Marathon. Its apps are routed by host name, and have no health checks.
type cluster struct {
	*marathontest.Server
	size       shape
	made, turn int
	// port is every task's.
	port int
}

func newCluster(size shape, options marathontest.Options, port int) *cluster {
	c := &cluster{Server: marathontest.NewServer(options), size: size, port: port}
	for n := range size.Apps {
		tasks := make([]marathontest.Task, size.Each)
		for i := range tasks {
			tasks[i] = c.newTask(appID(n))
		}
		c.putApp(appID(n), tasks...)
	}
	return c
}

func newApp(id string, tasks ...marathontest.Task) marathontest.App {
	port, _ := strconv.Atoi(portOf(id))
	return marathontest.App{
		ID: id, Ports: []marathontest.Port{{Service: port}}, Tasks: tasks,
		Labels: map[string]string{"HAPROXY_GROUP": "external", "HAPROXY_0_VHOST": hostOf(id)},
	}
}

func (c *cluster) putApp(id string, tasks ...marathontest.Task) { c.Put(newApp(id, tasks...)) }

// newTask has an address of its own, which takes connections but no requests.
func (c *cluster) newTask(app string) marathontest.Task {
	c.made++
	return marathontest.Task{
		ID:    fmt.Sprintf("%s.instance-%08x-0000-11e9-8000-000000000000._app.1", app[1:], c.made),
		Host:  netip.AddrFrom4([4]byte{127, byte(1 + c.made/62_500), byte(c.made / 250 % 250), byte(c.made%250 + 1)}).String(),
		Ports: []int{c.port},
	}
}

// nextApp strides through the cluster, so that no place in it is favoured.
func (c *cluster) nextApp() string {
	const prime = 7919
	c.turn++
	return appID(c.turn * prime % c.size.Apps)
}

// announce emits the event of a running task, and returns the time just before it did.
func (c *cluster) announce(app string, task marathontest.Task) time.Time {
	fields := map[string]any{
		"appId": app, "taskId": task.ID, "taskStatus": marathontest.Running, "host": task.Host, "ports": task.Ports, "version": c.VersionOf(app),
	}
	now := time.Now()
	c.Emit("status_update_event", fields)
	return now
}
