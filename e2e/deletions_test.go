package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/haproxy"
)

func (c *cluster) release() haproxy.Version {
	c.t.Helper()
	info, err := c.haproxy.Info()
	c.must(err)
	return haproxy.ParseVersion(info["Version"])
}

// setBigTasks gives the app /big the tasks from first up to last. They do not answer.
func (c *cluster) setBigTasks(first, last int) {
	app := webApp("/big", 10000)
	for n := first; n <= last; n++ {
		app.Tasks = append(app.Tasks, marathontest.Task{ID: fmt.Sprint("big.", n), Host: c.addr.String(), Ports: []int{20000 + n}})
	}
	c.marathon.Put(app)
}

// awaitServerCount waits until so many of /big's servers are enabled, and so many in maintenance.
func (c *cluster) awaitServerCount(enabled, maint int) {
	c.t.Helper()
	const format = "%d enabled, %d in maintenance"
	c.awaitEqual("the servers", fmt.Sprintf(format, enabled, maint), func() string {
		counts := map[bool]int{}
		for _, columns := range c.servers(c.backend("big_10000")) {
			counts[columns["status"] == "MAINT"]++
		}
		return fmt.Sprintf(format, counts[false], counts[true])
	})
}

// TestNoServerIsDeletedDuringADump has each reader stall in a process of its own, and at another
// address than the sidecar's. On 2.6 the statistics are unsafe too.
func TestNoServerIsDeletedDuringADump(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{line: "2.6", config: []string{"--spare-backends", "8"}})
	link, err := rig.StartSlowLink(c.haproxy.Socket())
	c.must(err)
	t.Cleanup(link.Close)
	slow := []string{"--haproxy", link.Address, "--marathon", c.marathon.URLs[0]}
	c.run()

	// scaleDownDuring calls start, and scales down while the reply with the words is stalled.
	scaleDownDuring := func(words string, start func()) *rig.Stall {
		t.Helper()
		c.setBigTasks(1, 3)
		c.awaitServerCount(3, 0)
		stall := link.StallAt(words)
		start()
		c.awaitEqual("the stall", "true", func() string { return fmt.Sprint(stall.HasBegun()) })
		c.setBigTasks(1, 1)
		c.awaitServerCount(1, 2)
		// A later change goes through, and shows that the sidecar has had its turn to delete.
		c.setBigTasks(0, 1)
		c.awaitServerCount(2, 2)
		return stall
	}
	// Only the servers' rows in the statistics spell an address with its port.
	stateDump, statistics := "srv_op_state", fmt.Sprint(c.addr, ":20002")

	for _, reader := range []struct{ command, words string }{{"plan", stateDump}, {"doctor", stateDump}, {"doctor", statistics}, {"reconcile", stateDump}} {
		t.Log(reader.command, "stalls at", reader.words)
		var running sync.WaitGroup
		stall := scaleDownDuring(reader.words, func() {
			running.Go(func() { c.pacer.Run(append([]string{reader.command}, slow...)...) })
		})
		stall.Resume()
		running.Wait()
		c.awaitServerCount(2, 0)
	}

	t.Log("a second pacer is killed in its dump, which leaves no lock behind")
	var second *rig.Sidecar
	scaleDownDuring(stateDump, func() {
		second, err = c.pacer.Start(nil, append(slow, "--listen", fmt.Sprint(c.addr, ":", adminPort))...)
		c.must(err)
		t.Cleanup(second.Kill)
	})
	second.Kill()
	c.awaitServerCount(2, 0)
}

// A request that has failed to connect waits a second for its next try, and then looks at the server again.
func TestNoServerIsDeletedUnderARequestThatWaits(t *testing.T) {
	t.Parallel()
	for _, each := range []struct{ line, api string }{{"2.6", ""}, {"3.0", ""}, {"2.6", "2.9.27"}} {
		t.Run(strings.TrimSpace(each.line+" "+each.api), func(t *testing.T) {
			t.Parallel()
			c := newCluster(t, setup{line: each.line, config: []string{"--dataplane", "--spare-backends", "4"}})
			if !c.release().DeletesServersInUse() {
				t.Skip("this release keeps such a server by itself")
			}
			if each.api != "" {
				c.target = dataplaneapi.Run(t, dataplaneapi.Options{Release: each.api, Socket: c.haproxy.Socket()}).Address()
			}
			app := webApp("/web", 10000, "HAPROXY_0_MODE", "http")
			old := c.deploy(app, 1)[0]
			c.reconcile()
			old.Stop()
			asked := time.Now()
			statuses := c.askAll(map[string]call{"web": c.dial(way{10000, "web", false}, visitor, "")})

			// The next task does not listen yet, so the request goes on waiting.
			next := c.deploy(app, 1)[0]
			next.Stop()
			for _, run := range []string{"first", "second"} {
				c.reconcile("--force")
				if status := c.stat("web_10000", old, "status"); status != "MAINT" && time.Since(asked) < haproxy.TryTime {
					t.Errorf("after the %s run, the old server's status is %q", run, status)
				}
			}

			listening, err := rig.StartTask("/web", next.Addr)
			c.must(err)
			defer listening.Stop()
			c.equal("the statuses", map[string]int{"web": http.StatusOK}, statuses())
			c.reconcile()
			c.awaitServers("web_10000", next)
		})
	}
}

// exports returns the kinds of series that HAProxy exports for a query.
func (c *cluster) exports(query string) []string {
	c.t.Helper()
	page := c.statsPage("/metrics" + query)
	return slices.DeleteFunc([]string{"process", "frontend", "backend", "server"}, func(kind string) bool {
		return !strings.Contains(page, "\nhaproxy_"+kind+"_")
	})
}

// TestServersAreExportedOnlyWhereThatIsSafe starts each folder with another release than it was written for.
func TestServersAreExportedOnlyWhereThatIsSafe(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		writtenFor := "2.6"
		if line == writtenFor {
			writtenFor = "3.2"
		}
		c := newBareCluster(t)
		options := c.configure(writtenFor, c.dir)
		options.Line = line
		c.haproxy = haproxytest.Run(t, options)
		c.setBigTasks(1, 2)
		c.reconcile()
		c.equal("the backends alone", []string{"backend"}, c.exports("?scope=backend"))
		all := []string{"process", "frontend", "backend", "server"}
		if !c.release().HasUnsafeExporter() {
			c.equal("the series", all, c.exports(""))
			return
		}
		for _, query := range []string{"", "?", "?no-maint", "?scope=server", "?scope=*", "?scope=backend&scope=server", "?scope=backend&%73cope=%73erver"} {
			c.equal("the series of /metrics"+query, all[:3], c.exports(query))
		}
	})
}
