package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// guardedFleet is five apps of four tasks, so that the loss of three apps is a mass removal and that
// of two is not. App i is /app{i}, on port 10000+i.
type guardedFleet struct {
	*drill
	tasks [5][]*rig.Task
}

func newGuardedFleet(t *testing.T, s setup) *guardedFleet {
	t.Helper()
	t.Parallel()
	f := &guardedFleet{drill: newDrill(t, s)}
	for i := range f.tasks {
		f.tasks[i] = f.deploy(webApp(f.id(i), 10000+i, "HAPROXY_0_VHOST", f.host(i)), 4)
	}
	f.reconcile(cold)
	return f
}

func (*guardedFleet) id(i int) string      { return fmt.Sprint("/app", i) }
func (*guardedFleet) host(i int) string    { return fmt.Sprintf("app%d.example.com", i) }
func (*guardedFleet) service(i int) string { return fmt.Sprintf("app%d_%d", i, 10000+i) }

func (f *guardedFleet) hide(apps ...int) {
	var ids []string
	for _, i := range apps {
		ids = append(ids, f.id(i))
	}
	f.marathon.Hide(ids...)
}

func (f *guardedFleet) awaitWhole(apps ...int) {
	f.t.Helper()
	for _, i := range apps {
		f.awaitServers(f.service(i), f.tasks[i]...)
		f.awaitApp(f.id(i), f.url(httpPort, "/"), "Host", f.host(i))
	}
}

func (f *guardedFleet) awaitGone(apps ...int) {
	f.t.Helper()
	for _, i := range apps {
		f.awaitStatus(http.StatusNotFound, f.url(httpPort, "/"), "Host", f.host(i))
		f.awaitServers(f.service(i))
	}
}

func TestGuardHoldsReconcile(t *testing.T) {
	f := newGuardedFleet(t, setup{})
	expectHeld := func(servers int, args ...string) {
		t.Helper()
		r := f.once("reconcile", args...)
		if held := (report{Operations: r.Held}).kinds(); r.Status != 3 || len(r.Operations) > 0 || held[haproxy.OpRemoveServer] != servers {
			t.Fatalf("want exit status 3, nothing done and %d servers held, got %+v", servers, r.Outcome)
		}
		f.awaitWhole(0, 1, 2, 3, 4)
	}
	f.hide(0, 1, 2)
	expectHeld(12)
	f.hide(0)
	expectHeld(4, "--guard-servers", "4", "--guard-percent", "10")
	f.hide(0, 1, 2, 3, 4)
	expectHeld(20, "--guard-percent", "100")

	f.hide(0, 1, 2)
	f.reconcile("--force", "--wait", "30s")
	f.awaitGone(0, 1, 2)
	f.awaitWhole(3, 4)
	f.hide(0, 1, 2, 3, 4)
	f.reconcile("--force", "--wait", "30s")
	f.awaitGone(3, 4)
}

func TestGuardHoldsAReplyThatOmitsManyApps(t *testing.T) {
	f := newGuardedFleet(t, setup{line: "2.6"})
	f.start("--guard-confirm", "1h", "--guard-window", "1h", cold)
	f.awaitStreams(1)
	f.hide(0, 1, 2)
	f.awaitLog("removals are held")

	t.Log("additions and deaths still apply")
	f.marathon.KillTask(f.id(4), f.tasks[4][0].ID)
	f.tasks[4] = append(f.tasks[4][1:], f.grow(f.id(4)))
	f.awaitWhole(4, 3, 2, 1, 0)

	t.Log("held servers outlive a crash of HAProxy")
	f.must(f.haproxy.Restart())
	f.awaitWhole(0, 1, 2, 3, 4)
	f.expectKept(slices.Concat(f.tasks[:]...)...)

	t.Log("a held server whose address another app gets goes at once")
	reassigned := f.tasks[0][0]
	reassigned.Stop()
	tenant, err := rig.StartTask(f.id(3), reassigned.Addr)
	f.must(err)
	t.Cleanup(tenant.Stop)
	f.marathon.PutTask(f.id(3), tenant.Listing())
	f.tasks[0], f.tasks[3] = f.tasks[0][1:], append(f.tasks[3], tenant)
	f.awaitWhole(3, 0, 1, 2)

	f.marathon.KillTask(f.id(0), reassigned.ID)
	f.skipLog()
	f.hide()
	f.awaitLog("no removals are held any more")
	f.expectKept(slices.Concat(f.tasks[0], f.tasks[1], f.tasks[2])...)
}

func TestGuardCountsAcrossPasses(t *testing.T) {
	f := newGuardedFleet(t, setup{})
	f.start("--guard-confirm", "1h", "--guard-window", "1h")
	f.hide(0)
	f.awaitGone(0)
	f.hide(0, 1)
	f.awaitGone(1)
	f.hide(0, 1, 2)
	f.awaitLog("removals are held")
	f.awaitWhole(2, 3, 4)

	t.Log("unreachable tasks count too, and killed ones do not")
	f.marathon.Update(f.id(3), func(app *marathontest.App) { app.Tasks[0].State = marathontest.Unreachable })
	f.marathon.Delete(f.id(4))
	f.awaitGone(4)
	f.awaitWhole(2, 3)
}

func TestGuardReleasesWhatIsConfirmed(t *testing.T) {
	f := newGuardedFleet(t, setup{})
	f.start("--guard-confirm", "1s")
	f.hide(0, 1, 2)
	f.awaitLog("removals are held")
	f.awaitGone(0, 1, 2)
	f.awaitLog("no removals are held any more")

	t.Log("no number of empty lists confirms one")
	f.hide(0, 1, 2, 3, 4)
	f.awaitLog("returned no apps")
	f.awaitLists(15)
	f.awaitWhole(3, 4)
	f.hide()
	f.awaitWhole(0, 1, 2, 3, 4)
	f.expectKept(slices.Concat(f.tasks[3], f.tasks[4])...)
}

func TestGuardHoldsAnEmptyListUntilTheNext(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{})
	web, other := d.deploy(webApp("/web", 10000), 1), d.deploy(webApp("/other", 10001), 1)
	d.reconcile()
	d.start("--marathon-timeout", "1m")
	d.awaitStreams(1)
	d.marathon.Hide("/web", "/other")
	d.awaitLog("returned no apps")

	t.Log("one app is read again while the next list is still on its way")
	hold := d.marathon.HoldNext("")
	defer hold.Release()
	d.awaitCaught(hold)
	d.marathon.Hide()
	// Held removals are tried again every second, which no condition shows.
	for end := time.Now().Add(2 * time.Second); time.Now().Before(end); time.Sleep(200 * time.Millisecond) {
		web = append(web, d.grow("/web"))
		d.awaitServers("web_10000", web...)
	}
	d.expectKept(other...)
}
