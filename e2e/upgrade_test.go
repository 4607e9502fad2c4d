package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

// formatOneCommit is the release that wrote format 1.
const formatOneCommit = "6bdf2f0"

var errNoHistory = errors.New("this checkout lacks the commit " + formatOneCommit)

// buildFormatOne builds that release from the repository's own history.
var buildFormatOne = sync.OnceValues(func() (rig.Binary, error) {
	source, archive := filepath.Join(binaryDir, formatOneCommit), filepath.Join(binaryDir, formatOneCommit+".tar")
	if exec.Command("git", "-C", "..", "archive", "--prefix", formatOneCommit+"/", "-o", archive, formatOneCommit).Run() != nil {
		return "", errNoHistory
	}
	if out, err := exec.Command("tar", "-C", binaryDir, "-xf", archive).CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w: %s", err, out)
	}
	return rig.Build(source, slices.Concat([]string{"-C", source, "-buildvcs=false"}, buildFlags)...)
})

func formatOnePacer(t *testing.T) rig.Binary {
	t.Helper()
	binary, err := buildFormatOne()
	if errors.Is(err, errNoHistory) {
		machine.Require(t, err)
	} else if err != nil {
		t.Fatal(err)
	}
	return binary
}

// TestUpgradeFromFormatOne hands what the release wrote, and an HAProxy that it filled, to this pacer.
func TestUpgradeFromFormatOne(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		released := formatOnePacer(t)
		d := newDrill(t, setup{line: line, config: warmConfig, configuredBy: released, mutable: []string{"00-pacer.cfg", "pacer-layout.map"}})
		web := checkedWebApp("/web", 10000)
		web.Labels["HAPROXY_0_VHOST"], web.Labels["PACER_0_SLOWSTART"] = "web.example.com", "1s"
		tasks := d.deploy(web, 2)
		d.deploy(webApp("/admin", 10001, "HAPROXY_0_VHOST", "admin.example.com", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "127.0.0.8/30"), 1)
		expectServed := func() {
			t.Helper()
			d.expectAtOnce(warmClient("127.0.0.1", nil), "/web", d.url(httpPort, "/"), "Host", "web.example.com")
			d.expectAtOnce(warmClient("127.0.0.1", nil), "", d.url(httpPort, "/"), "Host", "admin.example.com")
			d.expectAtOnce(warmClient("127.0.0.9", nil), "/admin", d.url(httpPort, "/"), "Host", "admin.example.com")
			if r := d.once("plan", "--check"); r.Status != 0 {
				t.Errorf("the plan is not empty: %+v", r.Outcome)
			}
		}
		current := d.pacer
		d.pacer = released
		d.start("--warm-dir", d.dir)
		d.awaitEmptyPlan()
		d.awaitSaved(d.dir, tasks[1].Addr.String(), true)
		d.must(d.sidecar.Stop())

		t.Log("this pacer changes no server of the last one's, and goes on from there")
		d.pacer = current
		expectServed()
		d.start()
		tasks = append(tasks, d.grow("/web"))
		d.awaitServers("web_10000", tasks...)
		d.awaitSaved(d.dir, tasks[2].Addr.String(), true)
		if doctor := d.pacer.Run(append([]string{"doctor"}, d.args(nil)...)...); !strings.Contains(doctor.Stdout, "pacer config --update") {
			t.Errorf("doctor does not name the upgrade: %+v", doctor)
		}
		d.must(d.sidecar.Stop())
		d.must(d.haproxy.Restart())
		expectServed()

		t.Log("the new configuration keeps the warm state")
		if out := d.pacer.Run("config", "--update", "--out", d.dir); out.Status != 0 || !strings.Contains(out.Stdout, "Changed:\n  format  1 -> 2\n\n") {
			t.Fatalf("want the format to be all that changes, got %+v", out)
		}
		d.must(d.haproxy.Restart())
		expectServed()
		d.awaitStatus(http.StatusOK, d.url(statsPort, "/_pacer_ready"))
	})
}

func TestHAProxySaysItselfWhetherItIsFilled(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		d := newDrill(t, setup{line: line, config: warmConfig})
		d.deploy(webApp("/web", 10000), 1)
		expectReady := func(want int) {
			t.Helper()
			if reply, err := rig.Get(d.url(statsPort, "/_pacer_ready")); err != nil || reply.Status != want {
				t.Fatalf("got %+v and %v, want the status %d", reply, err, want)
			}
		}
		expectReady(http.StatusServiceUnavailable)
		d.reconcile(cold)
		expectReady(http.StatusOK)

		t.Log("a pacer that starts in a Marathon outage finds it ready, and can refill it")
		d.marathon.SetFault(marathontest.Down)
		sidecar := d.run(cold, "--listen", strings.TrimPrefix(d.url(adminPort, ""), "http://"))
		d.awaitStatus(http.StatusOK, d.url(adminPort, "/readyz"))
		d.must(d.haproxy.Restart())
		d.awaitStatus(http.StatusOK, d.url(statsPort, "/_pacer_ready"))
		d.expectAtOnce(warmClient("127.0.0.1", nil), "/web", d.url(10000, "/"))

		d.must(sidecar.Stop())
		d.must(d.haproxy.Restart())
		expectReady(http.StatusServiceUnavailable)
	})
}

func TestFormatOneOpensNoCoveredRoute(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{line: "2.6", config: warmConfig, configuredBy: formatOnePacer(t), mutable: []string{"00-pacer.cfg", "pacer-layout.map"}})
	d.deploy(webApp("/site", 10000, "HAPROXY_0_VHOST", "auth.test", "HAPROXY_0_AUTH", "staff:ops:hash"), 1)
	d.deploy(webApp("/api", 10001, "HAPROXY_0_VHOST", "auth.test,open.test", "HAPROXY_0_PATH", "/api"), 1)
	d.deploy(webApp("/tls", 10002, "HAPROXY_0_VHOST", "tls.test", "HAPROXY_0_REDIRECT_TO_HTTPS", "true"), 1)
	cart := d.deploy(webApp("/cart", 10003, "HAPROXY_0_VHOST", "tls.test", "HAPROXY_0_PATH", "/cart"), 1)
	d.deploy(webApp("/pay", 10004, "HAPROXY_0_VHOST", "tls.test,open.test", "HAPROXY_0_PATH", "/pay"), 1)
	expectCovered := func() {
		t.Helper()
		d.expectStatus(http.StatusServiceUnavailable, d.url(httpPort, "/api"), "Host", "auth.test")
		d.expectStatus(http.StatusMovedPermanently, d.url(httpPort, "/cart"), "Host", "tls.test")
		d.expectApp("/api", d.url(httpPort, "/api"), "Host", "open.test")
		d.expectApp("/api", d.url(10001, "/"))
		d.expectApp("/pay", d.url(httpPort, "/pay"), "Host", "open.test")
	}
	d.start("--warm-dir", d.dir)
	d.awaitEmptyPlan()
	d.awaitSaved(d.dir, cart[0].Addr.String(), true)
	expectCovered()
	d.expectStatus(http.StatusServiceUnavailable, d.url(httpPort, "/pay"), "Host", "tls.test")
	d.expectProblem(d.once("plan"), "/api", app.RouteCovered, "auth.test/api answers 503")
	d.expectProblem(d.once("plan"), "/pay", app.UpgradeNeeded, "tls.test/pay answers 503", "pacer config --update")
	d.must(d.sidecar.Stop())

	d.reconfigure("2.6")
	d.must(d.haproxy.Restart())
	expectCovered()
	d.reconcile()
	expectCovered()
	d.expectStatus(http.StatusMovedPermanently, d.url(httpPort, "/pay"), "Host", "tls.test")
}
