package e2e

import (
	"fmt"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pacer/pacer/e2e/internal/haproxy"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile"
)

// newFragileCluster runs an HAProxy whose freed memory is overwritten, so that any use of it shows.
// Its folder is written for writtenFor.
func newFragileCluster(t *testing.T, line, writtenFor string) *cluster {
	t.Helper()
	c := newBareCluster(t)
	options := c.configure(writtenFor, c.dir)
	options.Line, options.Shell = line, options.Shell+"; export MALLOC_PERTURB_=165"
	c.haproxy = haproxy.Run(t, options)
	return c
}

func (c *cluster) release() reconcile.Version {
	c.t.Helper()
	info, err := c.haproxy.Info()
	c.must(err)
	return reconcile.ParseVersion(info["Version"])
}

// scaleTo gives the app /big the tasks from first up to last. They do not answer.
func (c *cluster) scaleTo(first, last int) {
	app := webApp("/big", 10000)
	for n := first; n <= last; n++ {
		app.Tasks = append(app.Tasks, marathontest.Task{ID: fmt.Sprint("big.", n), Host: c.addr.String(), Ports: []int{20000 + n}})
	}
	c.marathon.Put(app)
}

// awaitServing waits until so many of /big's servers are in service. It asks for no list of servers,
// as the test's own list could crash HAProxy too.
func (c *cluster) awaitServing(want int) {
	c.t.Helper()
	c.awaitEqual("the servers in service", fmt.Sprint(want), func() string {
		header, row, _ := strings.Cut(c.command("show stat %s 2 -1", c.backend("big_10000")), "\n")
		column, fields := slices.Index(strings.Split(header, ","), "act"), strings.Split(row, ",")
		if column < 0 || column >= len(fields) {
			return header
		}
		return fields[column]
	})
}

// hasServer reports whether HAProxy has a server for a task of /big.
func (c *cluster) hasServer(task int) bool {
	c.t.Helper()
	name := fmt.Sprint(strings.ReplaceAll(c.addr.String(), ".", "_"), "_", 20000+task)
	return strings.Contains(c.command("get weight %s/%s", c.backend("big_10000"), name), "initial")
}

// TestNoServerIsDeletedDuringADump has each reader stall in a process of its own, and at another
// address than the sidecar's. The first reads more than the sockets can hold, so HAProxy pauses.
func TestNoServerIsDeletedDuringADump(t *testing.T) {
	t.Parallel()
	c := newFragileCluster(t, "2.6", "2.6")
	link, err := rig.StartSlowLink(c.haproxy.Socket())
	c.must(err)
	t.Cleanup(link.Close)
	slow := []string{"--haproxy", link.Address, "--marathon", c.marathon.URLs[0]}
	c.scaleTo(1, 1)
	c.run("--guard-percent", "100")

	// scaleDownDuring calls start, and scales down while the reply with the words is stalled.
	scaleDownDuring := func(words string, tasks int, start func()) *rig.Stall {
		t.Helper()
		c.scaleTo(1, tasks)
		c.awaitServing(tasks)
		stall := link.StallAt(words)
		start()
		c.awaitEqual("the stall", "true", func() string { return fmt.Sprint(stall.HasBegun()) })
		c.scaleTo(1, 1)
		c.awaitServing(1)
		// A later change goes through, and shows that the sidecar has had its turn to delete.
		c.scaleTo(0, 1)
		c.awaitServing(2)
		if !c.hasServer(2) || !c.hasServer(tasks) {
			t.Error("servers were deleted during the dump")
		}
		return stall
	}
	// Only the servers' rows in the statistics spell an address with its port.
	stateDump, statistics := "srv_op_state", fmt.Sprint(c.addr, ":20002")

	for _, reader := range []struct {
		command, words string
		tasks          int
	}{{"plan", stateDump, 3000}, {"doctor", stateDump, 3}, {"doctor", statistics, 3}, {"reconcile", stateDump, 3}} {
		t.Log(reader.command, "stalls at", reader.words)
		var running sync.WaitGroup
		stall := scaleDownDuring(reader.words, reader.tasks, func() {
			running.Go(func() { c.pacer.Run(append([]string{reader.command}, slow...)...) })
		})
		stall.Resume()
		running.Wait()
		c.awaitEmptyPlan()
	}

	t.Log("a second pacer is killed in its dump, which leaves no lock behind")
	var second *rig.Sidecar
	scaleDownDuring(stateDump, 3, func() {
		second, err = c.pacer.Start(nil, append(slow, "--listen", fmt.Sprint(c.addr, ":", adminPort))...)
		c.must(err)
		t.Cleanup(second.Kill)
	})
	second.Kill()
	c.awaitEmptyPlan()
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
		c := newFragileCluster(t, line, writtenFor)
		c.scaleTo(1, 2)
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

func TestAnUpdateMendsAnExporterThatDoctorWarnsOf(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{line: "2.6", config: []string{"--spare-backends", "8"}, configuredBy: formatOnePacer(t)})
	c.deploy(webApp("/web", 10000), 1)
	c.reconcile()
	c.equal("the series", []string{"server"}, c.exports("?scope=server"))
	c.expectDiagnosis(nil, "layout warning", "metrics warning", "stats page warning")

	c.equal("the status of the update", 0, c.pacer.Run("config", "--update", "--out", c.dir).Status)
	c.expectDiagnosis(nil, "layout warning", "metrics warning", "stats page warning")
	c.must(c.haproxy.Reload())
	c.reconcile()
	c.equal("the series", []string{"process", "frontend", "backend"}, c.exports(""))
	c.expectDiagnosis(nil, "stats page warning")
}
