package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

// churn changes apps at random under a sidecar that has only events to go by. It must arrive where a
// full pass would, and never hand one app's request to another.
func churn(c *cluster) {
	const apps, rounds, changes = 4, 3, 40
	random := rand.New(rand.NewPCG(1, 2))
	choices := [][]string{
		{"HAPROXY_0_BALANCE", "", "source"},
		{"HAPROXY_0_STICKY", "", "true"},
		{"HAPROXY_0_MODE", "", "", "tcp"},
		{"HAPROXY_0_PORT", "", "", "10010", "10011"},
		{"HAPROXY_0_ENABLED", "", "", "false"},
		{"HAPROXY_0_AUTH", "", "", "", "realm:user:hash"},
		{"HAPROXY_0_PATH", "", "/ /a"},
		{"HAPROXY_0_BACKEND_WEIGHT", "", "5"},
		{"HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "", "127.0.0.0/30", "127.0.0.1 ::1"},
		{"PACER_0_WEIGHT", "", "3"},
	}
	before := c.inventory()
	id := func(n int) string { return fmt.Sprint("/churn", n) }
	host := func(n int) string { return fmt.Sprintf("churn%d.test", n) }
	var pools [apps][]*rig.Task
	for n := range apps {
		pools[n] = c.startTasks(id(n), 3)
		for _, url := range []string{c.url(httpPort, "/"), c.url(uint16(10000+n), "/")} {
			traffic := rig.StartTraffic(id(n), 1, 20*time.Millisecond, url, "Host", host(n), "Connection", "close")
			c.t.Cleanup(func() { c.equal("requests to "+url+" that another app answered", 0, traffic.Stop().Misrouted) })
		}
	}
	c.run("--resync", "1h", "--poll", "1h", "--guard-percent", "100")

	for range rounds {
		var streams []*rig.Stream
		for range changes {
			n := random.IntN(apps)
			app, exists := c.marathon.Get(id(n))
			task := pools[n][random.IntN(3)].Listing()
			listed := slices.ContainsFunc(app.Tasks, func(other marathontest.Task) bool { return other.ID == task.ID })
			switch action := random.IntN(12); {
			case !exists:
				app = checkedApp(id(n), 10000+n, "HAPROXY_0_VHOST", host(n)+",*.shared.test")
				app.HealthChecks, app.Tasks = app.HealthChecks[:n%2], []marathontest.Task{task}
				c.marathon.Put(app)
			case action == 0:
				c.marathon.Delete(app.ID)
			case action == 1:
				// A stream keeps its server and backend busy for the rest of the round.
				if stream, err := rig.OpenStream(netip.AddrPortFrom(c.addr, httpPort), host(n)); err == nil {
					streams = append(streams, stream)
				}
			case action < 4 && listed:
				c.marathon.KillTask(app.ID, task.ID)
			case action < 6:
				c.marathon.PutTask(app.ID, task)
			default:
				choice := choices[random.IntN(len(choices))]
				c.relabel(app.ID, choice[0], choice[1+random.IntN(len(choice)-1)])
			}
			// Changes then come before, during and after passes. No result depends on which.
			time.Sleep(time.Duration(random.IntN(20)) * time.Millisecond)
		}
		for _, stream := range streams {
			c.equal("the error of a stream", nil, stream.Ping())
			stream.Close()
		}
		c.awaitEmptyPlan()
	}
	for n := range apps {
		c.marathon.Delete(id(n))
	}
	c.awaitEqual("what HAProxy holds", strings.Join(before, "\n"), func() string { return strings.Join(c.inventory(), "\n") })
}

// oddTextComesAndGoes uses text that means something to HAProxy, or to an API in front of it.
func oddTextComesAndGoes(c *cluster) {
	before := c.inventory()
	id := "/odd.group/" + strings.Repeat("long-", 30) + "app"
	paths := []string{"/a%20b", "/~me", "/a+b", "/a:b@c", "/(a)!", "/it's", "/a//b", "/a/.b", "/ends/"}
	const redirect = "/a%20b?c=d,e&f=$1#g"
	app := checkedApp(id, 10000, "HAPROXY_0_VHOST", "*.odd.test,under_score.test", "HAPROXY_0_PATH", strings.Join(paths, " ")+" /a&b")
	app.HealthChecks[0].Path = "/a%20b/health?c=d,e&f"
	c.deploy(app, 1)
	c.deploy(webApp("/default", 10001, "HAPROXY_0_VHOST", "*", "HAPROXY_0_HTTP_BACKEND_REDIR", redirect), 1)

	c.expectProblem(c.reconcile(), id, "bad-label", `"/a&b" is not routed`)
	for _, path := range paths {
		c.expectApp(id, c.url(httpPort, path+"x"), "Host", "a.odd.test")
	}
	c.expectApp(id, c.url(httpPort, "/a%20b"), "Host", "under_score.test")
	c.expectApp(id, c.url(appIDPort, "/"), "X-Marathon-App-Id", id)
	c.equal("the redirect", redirect, c.expectStatus(http.StatusMovedPermanently, c.url(httpPort, "/")).Header.Get("Location"))
	c.equal("operations of a second pass", opCounts{}, c.reconcile().kinds())

	c.marathon.Delete(id)
	c.marathon.Delete("/default")
	c.reconcile("--wait", patience.String())
	c.equal("what HAProxy holds", before, c.inventory())
}
