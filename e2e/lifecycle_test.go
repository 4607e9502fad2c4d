package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

func TestLifeCycle(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		playLifeCycle(newCluster(t, setup{line: line, marathon: marathontest.Options{Shuffle: true}}), true)
	})
}

// playLifeCycle leaves the sidecar nothing but events to go by.
func playLifeCycle(c *cluster, canSetWeights bool) {
	c.deploy(webApp("/bystander", 10050), 1)
	// Its backend's name begins as the prompt of HAProxy's master socket does.
	c.deploy(webApp("/masterdata", 10051), 1)
	c.run("--resync", "1h", "--poll", "1h")
	c.awaitApp("/bystander", c.url(10050, "/"))

	app := webApp("/shop/web", 10000, "HAPROXY_0_VHOST", "shop.example.com")
	app.HealthChecks = []marathontest.HealthCheck{{Path: "/health", Interval: time.Second}}
	tasks := c.deploy(app, 2)
	c.awaitApp(app.ID, c.url(httpPort, "/"), "Host", "shop.example.com")
	c.awaitApp(app.ID, c.url(10000, "/"))
	c.awaitApp(app.ID, c.url(appIDPort, "/"), "X-Marathon-App-Id", app.ID)

	extra := c.startTasks(app.ID, 1)[0]
	c.marathon.PutTask(app.ID, extra.Listing())
	c.awaitServers("shop_web_10000", tasks[0], tasks[1], extra)
	c.marathon.KillTask(app.ID, tasks[0].ID)
	c.awaitServers("shop_web_10000", tasks[1], extra)

	c.marathon.Update(app.ID, func(app *marathontest.App) {
		app.Labels["HAPROXY_0_VHOST"], app.Labels["HAPROXY_0_PATH"] = "store.example.com", "/cart"
	})
	c.awaitApp(app.ID, c.url(httpPort, "/cart/1"), "Host", "store.example.com")
	c.awaitStatus(http.StatusNotFound, c.url(httpPort, "/"), "Host", "shop.example.com")

	if canSetWeights {
		c.marathon.Update(app.ID, func(app *marathontest.App) { app.Labels["PACER_0_WEIGHT"] = "7" })
		c.await(func() error {
			if weight := c.servers(c.backend("shop_web_10000"))[extra.Addr]["uweight"]; weight != "7" {
				return fmt.Errorf("the weight is %q", weight)
			}
			return nil
		})
		c.marathon.Update(app.ID, func(app *marathontest.App) { delete(app.Labels, "PACER_0_WEIGHT") })
	}

	c.marathon.Update(app.ID, func(app *marathontest.App) { app.Labels["HAPROXY_0_PORT"] = "10007" })
	c.awaitApp(app.ID, c.url(10007, "/"))
	c.await(func() error {
		if reply, err := rig.Get(c.url(10000, "/")); err == nil {
			return fmt.Errorf("the old port still answers: %+v", reply)
		}
		return nil
	})

	c.marathon.Delete(app.ID)
	c.awaitStatus(http.StatusNotFound, c.url(httpPort, "/cart"), "Host", "store.example.com")
	c.awaitEmptyPlan()
	if owners := c.command("show map pacer-state/owners.map"); strings.Contains(owners, "shop_web") || c.backend("shop_web_10007") != "" {
		c.t.Errorf("only the bystander should have a backend, but the owners are:\n%s", owners)
	}
	c.awaitApp("/bystander", c.url(10050, "/"))
}
