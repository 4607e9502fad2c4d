package e2e

import (
	"fmt"
	"net/http"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/rig"
)

// TestCutOffAfterEachCommand plays an app's life again and again, and each time ends every pass one
// command later.
func TestCutOffAfterEachCommand(t *testing.T) {
	t.Parallel()
	for kind, line := range map[string]string{"spare": "2.6", "dynamic": "3.4"} {
		t.Run(kind, func(t *testing.T) {
			t.Parallel()
			newCluster(t, setup{line: line, config: fewSpares(line)}).scenario(line, cutOffAfterEachCommand)
		})
	}
}

func cutOffAfterEachCommand(c *cluster) {
	relay := c.relay()
	app := checkedApp("/web", 10000, "HAPROXY_0_VHOST", "web.test", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "127.0.0.1")
	app.Tasks = append(app.Tasks, c.startTasks(app.ID, 1)[0].Listing())
	stranger := c.stranger()
	passes := []struct {
		name     string
		change   func()
		commands int
		state    []string
	}{
		{name: "a new app", change: func() { c.marathon.Put(app) }},
		{name: "a new profile", change: func() { c.relabel(app.ID, "HAPROXY_0_BALANCE", "leastconn") }},
		{name: "a removal", change: func() { c.marathon.Delete(app.ID) }},
	}
	longest := 0
	for i := range passes {
		passes[i].change()
		relay.Reset()
		c.reconcile()
		passes[i].commands, passes[i].state = len(relay.Changes()), c.inventory()
		longest = max(longest, passes[i].commands)
	}

	for n := 1; n < longest && !c.t.Failed(); n++ {
		for _, pass := range passes {
			pass.change()
			when := pass.name
			if n < pass.commands {
				relay.CutAfter(n)
				c.once("reconcile")
				c.equal("commands that got through", n, len(relay.Changes()))
				when = fmt.Sprintf("%s, cut off after %q", pass.name, relay.Changes())
				if reply, _ := rig.GetWith(stranger, c.url(10000, "/")); reply.Status == http.StatusOK {
					c.t.Errorf("%s: a stranger got past the allow list", when)
				}
				if pass.name == "a new profile" {
					c.expectApp(app.ID, c.url(httpPort, "/"), "Host", "web.test")
				}
			}
			relay.Reset()
			c.reconcile("--wait", patience.String())
			c.equal(when, pass.state, c.inventory())
			if pass.name != "a removal" {
				c.expectApp(app.ID, c.url(httpPort, "/"), "Host", "web.test")
			}
		}
	}
}

var spareNumber = regexp.MustCompile(`(spare\.[a-z-]+)\.\d+`)

// inventory lists the backends, servers and map entries in HAProxy's own words, whichever spares they use.
func (c *cluster) inventory() []string {
	c.t.Helper()
	var items []string
	for line := range strings.Lines(c.command("show backend")) {
		if !strings.HasPrefix(line, "spare.") {
			items = append(items, strings.TrimSpace(line))
		}
	}
	for line := range strings.Lines(c.command("show servers state")) {
		if f := strings.Fields(line); len(f) > 13 && f[0] != "#" {
			const checkEnabled = 4
			var checkState int
			_, err := fmt.Sscan(f[13], &checkState)
			c.must(err)
			items = append(items, fmt.Sprintf("%s/%s admin %s weight %s check %d", f[1], f[3], f[6], f[7], checkState&checkEnabled))
		}
	}
	for _, table := range []string{"hosts", "ports", "appids", "services", "owners", "allow", "checks"} {
		for line := range strings.Lines(c.command("show map pacer-state/%s.map", table)) {
			_, entry, _ := strings.Cut(strings.TrimSpace(line), " ")
			items = append(items, table+": "+entry)
		}
	}
	for i := range items {
		items[i] = spareNumber.ReplaceAllString(items[i], "$1")
	}
	slices.Sort(items)
	return items
}
