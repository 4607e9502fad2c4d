package e2e

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

var reloads = flag.Int("reloads", 0, "how often TestReloadsLoseNothing reloads each HAProxy")

// TestReloadsLoseNothing has default flags, and excuses no request. Three apps are deployed over and over,
// and others come and go, so that spares change hands. It runs alone, as its verdict depends on how soon pacer acts.
func TestReloadsLoseNothing(t *testing.T) {
	if *reloads == 0 {
		t.Skip("make soak runs this")
	}
	for _, line := range haproxytest.Lines() {
		t.Run(line, func(t *testing.T) {
			// A stopping HAProxy logs a line for each spare. Through Docker, that stalls it for longer than a notice lasts here.
			c := newCluster(t, setup{line: line, isPlain: true})
			// Without a reload, this much time from Marathon's notice to the signal loses no request.
			scheduler := marathontest.NewScheduler(c.marathon, marathontest.SchedulerOptions{
				Agents: []netip.Addr{haproxytest.Loopback()}, SignalDelay: 50 * time.Millisecond, Pace: 200 * time.Millisecond,
			})
			c.run()
			ctx, stop := context.WithCancel(t.Context())
			var changing sync.WaitGroup
			defer changing.Wait()
			defer stop()

			var deployments atomic.Int64
			traffic := map[string]*rig.Traffic{}
			for n, instances := range []int{1, 2, 4} {
				id, host := fmt.Sprint("/app", n), fmt.Sprintf("app%d.test", n)
				deploy := func(release int) {
					def := checkedApp(id, 10000+n, "HAPROXY_0_VHOST", host)
					def.Instances, def.Env = instances, map[string]string{"RELEASE": fmt.Sprint(release)}
					stops := marathontest.Stops()
					select {
					case <-scheduler.Deploy(marathontest.Definition{App: def, Stop: stops[(n+release)%len(stops)]}).Done():
						deployments.Add(1)
					case <-ctx.Done():
					}
				}
				deploy(0)
				c.awaitApp(id, c.url(httpPort, "/"), "Host", host)
				traffic[id] = rig.StartReloadTraffic(id, 10*time.Millisecond, c.url(httpPort, "/"), "Host", host)
				defer traffic[id].Stop()
				changing.Go(func() {
					for release := 1; ctx.Err() == nil; release++ {
						deploy(release)
					}
				})
			}
			passer := c.startTasks("/passer", 1)[0]
			changing.Go(func() {
				for n := 0; pause(ctx, 100*time.Millisecond); n++ {
					def := webApp(fmt.Sprint("/passer", n), 10050+n%20, "HAPROXY_0_VHOST", fmt.Sprintf("passer%d.test", n))
					def.Tasks = []marathontest.Task{passer.Listing()}
					c.marathon.Delete(fmt.Sprint("/passer", n-1))
					c.marathon.Put(def)
				}
			})

			random := rand.New(rand.NewPCG(1, 0))
			for range *reloads {
				pause(ctx, upTo(random, 400*time.Millisecond))
				c.must(c.haproxy.Reload())
			}
			requests := 0
			for id, client := range traffic {
				totals := client.Stop()
				requests += totals.Requests
				if totals.Failures+totals.Misrouted > 0 || totals.Requests == 0 {
					t.Errorf("%s: %+v", id, totals)
				}
			}
			t.Logf("%d reloads, %d deployments and %d requests", *reloads, deployments.Load(), requests)
		})
	}
}

// stallReload reloads HAProxy, and calls meanwhile once the new process has come to a file of some name. That file
// has it read a named pipe, and so wait.
func (d *drill) stallReload(file string, meanwhile func()) {
	d.t.Helper()
	pipe := filepath.Join(d.dir, "pipe")
	d.must(syscall.Mkfifo(pipe, 0o666))
	d.save(d.dir, file, []byte("backend slow from pacer-tcp-roundrobin\n    acl slow src -f pipe\n"))
	reloaded := make(chan error, 1)
	go func() { reloaded <- d.haproxy.Reload() }()
	var writer *os.File
	d.await(func() (err error) {
		writer, err = os.OpenFile(pipe, os.O_WRONLY|syscall.O_NONBLOCK, 0)
		return err
	})
	func() {
		defer writer.Close()
		meanwhile()
	}()
	d.must(<-reloaded)
	d.must(errors.Join(os.Remove(filepath.Join(d.dir, file)), os.Remove(pipe)))
}

func TestAStartDuringChanges(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		d := newDrill(t, setup{line: line, config: []string{"--spare-backends", "2"}, mutable: []string{"*-own.cfg"}})
		first := d.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 1)[0]
		old := d.deploy(webApp("/old", 10001, "HAPROXY_0_VHOST", "old.test"), 1)[0]
		d.start("--resync", "1h")
		d.awaitSaved(d.dir, old.Addr.String(), true)

		t.Log("the only task is replaced after the new process has read the save, and another app gets its address")
		var traffic []*rig.Traffic
		d.stallReload("92-own.cfg", func() {
			second := d.grow("/web")
			d.marathon.KillTask("/web", first.ID)
			d.awaitServers("web_10000", second)
			first.Stop()
			heir, err := rig.StartTask("/heir", first.Addr)
			d.must(err)
			t.Cleanup(heir.Stop)
			traffic = append(traffic, rig.StartReloadTraffic("/web", time.Millisecond, d.url(httpPort, "/"), "Host", "web.test"))
			traffic = append(traffic, rig.StartReloadTraffic("/web", time.Millisecond, d.url(10000, "/")))
		})
		d.awaitEmptyPlan()
		for _, client := range traffic {
			if totals := client.Stop(); totals.Requests == 0 || totals.Failures+totals.Misrouted > 0 {
				t.Errorf("across the reload: %+v", totals)
			}
		}

		d.awaitSaved(d.dir, first.Addr.String(), false)

		t.Log("a spare changes hands in the middle of a start, and pacer is not there to mend anything")
		d.stallReload("50-own.cfg", func() {
			d.marathon.Delete("/old")
			d.awaitSaved(d.dir, old.Addr.String(), false)
			task := d.deploy(webApp("/new", 10002, "HAPROXY_0_VHOST", "new.test", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "127.0.0.9"), 1)[0]
			d.awaitSaved(d.dir, task.Addr.String(), true)
			d.sidecar.Kill()
		})
		// Before 3.2, HAProxy reads the later save, and from then on the earlier one.
		oldApp := d.whoAnswers(d.url(httpPort, "/"), "Host", "old.test")
		newReply, err := rig.GetWith(warmClient("127.0.0.9", nil), d.url(httpPort, "/"), "Host", "new.test")
		d.must(err)
		if apps := oldApp + "," + newReply.Answer.App; apps != "/old," && apps != ",/new" {
			t.Errorf("old.test and new.test lead to %q, which is no whole save", apps)
		}
		d.expectApp("/web", d.url(httpPort, "/"), "Host", "web.test")
	})
}

func TestAStickySessionOutlastsAReload(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ line, release string }{"2.6": {"2.6", ""}, "3.0": {"3.0", ""}, "api": {"3.2", "3.2.15"}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			d := newDrill(t, setup{line: c.line, config: warmConfig})
			if c.release != "" {
				d.target = dataplaneapi.Run(t, dataplaneapi.Options{Release: c.release, Socket: d.haproxy.Socket()}).Address()
			}
			d.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test", "HAPROXY_0_STICKY", "true"), 3)
			d.reconcile()
			reply := d.expectApp("/web", d.url(10000, "/"))
			cookie, _, _ := strings.Cut(reply.Header.Get("Set-Cookie"), ";")
			d.must(d.haproxy.Reload())
			d.equal("the tasks of one session", map[string]int{reply.Answer.Task: 6}, d.spread(6, d.url(10000, "/"), "Cookie", cookie))
		})
	}
}

func TestEachHAProxyOfTheMachineIsKeptWarm(t *testing.T) {
	t.Parallel()
	first, second := newDrill(t, setup{}), newDrill(t, setup{line: "3.0", config: warmConfig})
	first.deploy(webApp("/web", 10000), 1)
	first.reconcile("--haproxy", second.target, "--warm-dir", "off")
	first.awaitSaved(first.dir, "web_10000", false)
	first.reconcile("--haproxy", second.target)
	for _, d := range []*drill{first, second} {
		d.must(d.haproxy.Restart())
		d.expectAtOnce(warmClient("127.0.0.1", nil), "/web", d.url(10000, "/"))
	}
}

func TestAPendingReloadIsReportedEverywhere(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	c.deploy(webApp("/shop", 10000, "HAPROXY_0_MODE", "http", "HAPROXY_0_STICKY", "true"), 1)
	s := c.runWatched()
	s.awaitMatch("/api/v1/status", `"level": ?"ok"`)

	c.save(c.dir, "shop.declared", []byte(shopBackend+"    default-server maxconn 5\n"))
	c.equal("the status of config --update", 0, c.pacer.Run("config", "--update", "--out", c.dir, "--request-log", "stdout").Status)
	const pending = "--request-log, shop.declared"
	s.awaitMatch("/api/v1/status", `"headline": ?"HAProxy needs a reload"`, pending, "backend-line-ignored")
	s.awaitMatch("/metrics", `^pacer_reload_pending\S+ 1$`)
	expectText(t, c.pacer.Run("status", "--sidecar", s.url).Stdout, "reload", pending)
	expectText(t, c.reconcile().Stderr, pending)
	c.expectDiagnosis(nil, "problems warning", "reload warning")
	c.browse(s.url).awaitText("#parts", "needs a reload", pending)

	c.must(c.haproxy.Reload())
	s.awaitMatch("/metrics", `^pacer_reload_pending\S+ 0$`)
	c.expectProblem(c.once("plan"), "/shop", app.BackendMismatch, "has no cookie")
}
