package e2e

import (
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// drill is a cluster that things go wrong in.
type drill struct {
	*cluster
	sidecar *rig.Sidecar
	// read is how much of the sidecar's log awaitLog has used up.
	read int
}

func newDrill(t *testing.T, s setup) *drill {
	t.Helper()
	return &drill{cluster: newCluster(t, s)}
}

// start runs a sidecar that reads Marathon often, unless args say otherwise.
func (d *drill) start(args ...string) {
	d.t.Helper()
	if !slices.Contains(args, "--resync") {
		args = append(args, "--resync", "250ms")
	}
	if !slices.Contains(args, "--poll") {
		args = append(args, "--poll", "200ms")
	}
	d.sidecar, d.read = d.run(args...), 0
}

// cold has pacer save nothing, for the tests of how it fills an HAProxy that starts empty.
const cold = "--warm-dir=off"

// awaitLog waits for the sidecar to log some words after those that were last awaited.
func (d *drill) awaitLog(words string) {
	d.t.Helper()
	d.await(func() error {
		i := strings.Index(d.sidecar.Log()[d.read:], words)
		if i < 0 {
			return fmt.Errorf("pacer has not logged %q", words)
		}
		d.read += i + len(words)
		return nil
	})
}

// skipLog makes awaitLog pass over all that has been logged so far.
func (d *drill) skipLog() { d.read = len(d.sidecar.Log()) }

// awaitLists waits until Marathon has been asked for all apps n more times.
func (d *drill) awaitLists(n int) {
	d.t.Helper()
	want := d.marathon.Stats().Lists + n
	d.await(func() error {
		if got := d.marathon.Stats().Lists; got < want {
			return fmt.Errorf("pacer has read the apps %d times, want %d", got, want)
		}
		return nil
	})
}

func (d *drill) awaitStreams(n int) {
	d.t.Helper()
	d.await(func() error {
		if got := d.marathon.Stats().Streams; got != n {
			return fmt.Errorf("%d event streams are open, want %d", got, n)
		}
		return nil
	})
}

func (d *drill) awaitCaught(hold *marathontest.Hold) {
	d.t.Helper()
	select {
	case <-hold.Caught:
	case <-time.After(patience):
		d.t.Fatal("pacer never made the read that was to be held")
	}
}

// grow adds a task to an app.
func (d *drill) grow(app string) *rig.Task {
	d.t.Helper()
	task := d.startTasks(app, 1)[0]
	d.marathon.PutTask(app, task.Listing())
	return task
}

// logged counts the times that the sidecar has done one of some operations to a task's server.
func (d *drill) logged(task *rig.Task, ops ...haproxy.Op) (n int) {
	for line := range strings.Lines(d.sidecar.Log()) {
		var entry struct {
			Message haproxy.Op
			Address netip.AddrPort
		}
		if json.Unmarshal([]byte(line), &entry) == nil && entry.Address == task.Addr && slices.Contains(ops, entry.Message) {
			n++
		}
	}
	return n
}

// expectKept fails if the sidecar has ever taken one of the tasks out of service.
func (d *drill) expectKept(tasks ...*rig.Task) {
	d.t.Helper()
	for _, task := range tasks {
		if d.logged(task, haproxy.OpRemoveServer, haproxy.OpDisableServer) > 0 {
			d.t.Fatalf("the live task %s of %s was taken out of service", task.Addr, task.App)
		}
	}
}

// flawlessTraffic fails the test for a single bad request. Defer its end, as clean-up would stop
// the newer tasks first.
func (d *drill) flawlessTraffic(app string, port uint16) (end func()) {
	d.t.Helper()
	d.awaitApp(app, d.url(port, "/"))
	traffic := rig.StartTraffic(app, 1, 20*time.Millisecond, d.url(port, "/"))
	return func() {
		if totals := traffic.Stop(); totals.Requests == 0 || totals.Failures+totals.Misrouted > 0 {
			d.t.Errorf("the traffic to %s: %+v", app, totals)
		}
	}
}

func (d *drill) awaitRefusal(port uint16) {
	d.t.Helper()
	d.await(func() error {
		if reply, err := rig.Get(d.url(port, "/")); err == nil {
			return fmt.Errorf("port %d still answers: %+v", port, reply)
		}
		return nil
	})
}

// expectBackends counts the backends that pacer has made or claimed. Pacers that race can both add
// the same key, of which HAProxy uses one.
func (d *drill) expectBackends(want int) {
	d.t.Helper()
	owners, backends := d.command("show map pacer-state/owners.map"), map[string]bool{}
	for entry := range strings.Lines(owners) {
		backends[strings.Fields(entry)[1]] = true
	}
	if len(backends) != want {
		d.t.Errorf("want one backend for each of %d apps, got:\n%s", want, owners)
	}
}
