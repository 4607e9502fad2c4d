package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// releases builds, by format, the release that wrote it.
var releases = map[string]func() (rig.Binary, error){"1": buildOnce("6bdf2f0"), "2": buildOnce("28208f1")}

var errNoHistory = errors.New("this checkout lacks the commit of a release")

// buildOnce builds a commit from the repository's own history.
func buildOnce(commit string) func() (rig.Binary, error) {
	return sync.OnceValues(func() (rig.Binary, error) {
		source, archive := filepath.Join(binaryDir, commit), filepath.Join(binaryDir, commit+".tar")
		if exec.Command("git", "-C", "..", "archive", "--prefix", commit+"/", "-o", archive, commit).Run() != nil {
			return "", fmt.Errorf("%w: %s", errNoHistory, commit)
		}
		if out, err := exec.Command("tar", "-C", binaryDir, "-xf", archive).CombinedOutput(); err != nil {
			return "", fmt.Errorf("%w: %s", err, out)
		}
		return rig.Build(source, source)
	})
}

func releasedPacer(t *testing.T, format string) rig.Binary {
	t.Helper()
	binary, err := releases[format]()
	if errors.Is(err, errNoHistory) {
		machine.Require(t, err)
	} else if err != nil {
		t.Fatal(err)
	}
	return binary
}

// upgrade is a folder that a release has written, and an HAProxy that it has filled.
type upgrade struct {
	*drill
	format, certDir string
	// released is the release's sidecar, which is left running.
	released *rig.Sidecar
}

const guestBackend = "backend guest_10005 from pacer-http-roundrobin\n    http-response set-header X-Declared yes\n"

func newUpgrade(t *testing.T, line, format string, isWarm bool) upgrade {
	released := releasedPacer(t, format)
	u := upgrade{format: format, certDir: t.TempDir()}
	u.drill = newDrill(t, setup{line: line, config: warmConfig, configuredBy: released, own: guestBackend, mutable: []string{"*"}, isPlain: true})
	certificate := u.newCertificate("*.example.com")
	u.save(u.certDir, "site.pem", certificate)
	web := checkedWebApp("/web", 10000)
	web.Labels["HAPROXY_0_VHOST"], web.Labels["PACER_0_SLOWSTART"], web.Labels["HAPROXY_0_STICKY"] = "web.example.com", "1s", "true"
	tasks := u.deploy(web, 2)
	u.deploy(webApp("/admin", 10001, "HAPROXY_0_VHOST", "admin.example.com", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "127.0.0.8/30"), 1)
	u.deploy(webApp("/shop", 10002, "HAPROXY_0_VHOST", "shop.example.com", "HAPROXY_0_REDIRECT_TO_HTTPS", "true", "HAPROXY_0_USE_HSTS", "true",
		"HAPROXY_0_HTTP_BACKEND_PROXYPASS_PATH", "/a", "HAPROXY_0_HTTP_BACKEND_REVPROXY_PATH", "/a", "HAPROXY_0_HTTP_BACKEND_REDIR", "/start",
		"PACER_0_SERVER_TIMEOUT", "500ms", "PACER_0_TUNNEL_TIMEOUT", "2h"), 1)
	u.deploy(webApp("/cart", 10003, "HAPROXY_0_VHOST", "shop.example.com", "HAPROXY_0_PATH", "/cart"), 1)
	through := webApp("/through", 10004, "HAPROXY_0_VHOST", "through.example.com", "PACER_0_TLS", "passthrough")
	through.Tasks = []marathontest.Task{u.startSecureTask(through.ID, certificate).Listing()}
	u.marathon.Put(through)
	u.deploy(webApp("/guest", 10005, "HAPROXY_0_VHOST", "guest.example.com"), 1)
	u.command("add map pacer-state/hosts.map own.example.com/ guest_10005")

	current, args := u.pacer, []string{"--cert-dir", u.certDir}
	if isWarm {
		args = append(args, "--warm-dir", u.dir)
	}
	u.pacer = only(released)
	u.released = u.run(append(args, "--resync", "250ms")...)
	u.awaitEmptyPlan("--cert-dir", u.certDir)
	if isWarm {
		u.awaitSaved(u.dir, tasks[1].Addr.String(), true)
	}
	u.pacer = current
	return u
}

func (u upgrade) expectServed() {
	u.t.Helper()
	stranger, staff := warmClient("127.0.0.1", nil), warmClient("127.0.0.9", nil)
	u.expectAtOnce(stranger, "/web", u.url(httpPort, "/"), "Host", "web.example.com")
	u.expectAtOnce(stranger, "", u.url(httpPort, "/"), "Host", "admin.example.com")
	u.expectAtOnce(stranger, "", u.url(10001, "/"))
	u.expectAtOnce(staff, "/admin", u.url(httpPort, "/"), "Host", "admin.example.com")
	u.expectAtOnce(stranger, "/guest", u.url(httpPort, "/"), "Host", "own.example.com")
	u.equal("the declared backend's header", "yes", u.expectApp("/guest", u.url(10005, "/")).Header.Get("X-Declared"))
	u.expectStatus(http.StatusMovedPermanently, u.url(httpPort, "/x"), "Host", "shop.example.com")
	if u.format != "1" {
		u.expectStatus(http.StatusMovedPermanently, u.url(httpPort, "/cart"), "Host", "shop.example.com")
		u.expectStatus(http.StatusMovedPermanently, u.url(10002, "/"), "Host", "shop.example.com")
	}
	get := func(host, path string) rig.Reply {
		reply, err := u.getSecurely(httpsPort, host+".example.com", path)
		u.must(err)
		return reply
	}
	shop := get("shop", "/a/x?location=/y")
	u.equal("what the policies do", []any{"/x?location=/y", "/a/y", "max-age=15768000", "/start", http.StatusGatewayTimeout, "/through"}, []any{
		shop.Answer.URI, shop.Header.Get("Location"), shop.Header.Get("Strict-Transport-Security"),
		get("shop", "/").Header.Get("Location"), get("shop", "/x?delay=20s").Status, get("through", "/").Answer.App,
	})
}

func (u upgrade) update(args ...string) rig.Outcome {
	return u.pacer.Run(append([]string{"config", "--update", "--out", u.dir}, args...)...)
}

func TestUpgradeFromARelease(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		for i, format := range []string{"1", "2"} {
			// Each release is tried with a warm folder on two lines, and with none on the others.
			isWarm := (slices.Index(haproxytest.Lines(), line)+i)%2 == 0
			t.Run(fmt.Sprintf("format %s, warm %t", format, isWarm), func(t *testing.T) { playUpgrade(newUpgrade(t, line, format, isWarm), isWarm) })
		}
	})
}

func playUpgrade(u upgrade, isWarm bool) {
	u.expectServed()
	traffic := []*rig.Traffic{
		rig.StartReloadTraffic("/web", 10*time.Millisecond, u.url(httpPort, "/"), "Host", "web.example.com"),
		rig.StartReloadTraffic("/guest", 10*time.Millisecond, u.url(10005, "/")),
	}
	defer func() {
		for _, clients := range traffic {
			if totals := clients.Stop(); totals.Requests == 0 || totals.Failures+totals.Misrouted > 0 {
				u.t.Errorf("the traffic: %+v", totals)
			}
		}
	}()

	u.t.Log("this pacer says what to do, and changes nothing")
	plan := u.once("plan", "--check-closing")
	u.equal("the status of the check that the package makes", 3, plan.Status)
	u.expectProblem(plan, "", app.UpgradeNeeded, "format "+u.format, app.HowToUpgrade)
	u.start("--listen", strings.TrimPrefix(u.url(adminPort, ""), "http://"))
	u.awaitLog("older format")
	status := u.pacer.Run("status", "--sidecar", u.url(adminPort, ""))
	u.says(status.Stdout, "needs an upgrade", "pacer config --update")
	u.must(u.sidecar.Stop())

	u.t.Log("the update refuses to lose a backend's servers, or a certificate")
	u.says(u.update().Stderr, "nothing was changed", "guest_10005", "*.declared")
	u.must(os.Rename(filepath.Join(u.dir, "50-own.cfg"), filepath.Join(u.dir, "own.declared")))
	if u.format == "1" || !isWarm {
		u.must(u.released.Stop()) // A release that does not know the file would save its backend.
	}
	if !isWarm {
		u.says(u.update().Stderr, "nothing was changed", "--cert-dir")
	}
	out := u.update("--cert-dir", u.certDir)
	u.says(out.Stdout+out.Stderr, u.format+" -> "+haproxy.LayoutFormat, "reload HAProxy")
	u.must(u.haproxy.Reload())
	u.expectServed()

	u.t.Log("this pacer goes on from there")
	u.start("--cert-dir", u.certDir)
	u.awaitEmptyPlan("--cert-dir", u.certDir)
	u.expectServed()
	if isWarm && strings.Contains(u.sidecar.Log(), string(haproxy.OpRemoveServer)) {
		u.t.Errorf("a server from the warm folder was replaced:\n%s", u.sidecar.Log())
	}
}

func TestAReleaseThatIsLeftRunningCannotSpoilTheFolder(t *testing.T) {
	t.Parallel()
	for format := range releases {
		t.Run(format, func(t *testing.T) {
			u := newUpgrade(t, "3.4", format, true)
			u.must(os.Rename(filepath.Join(u.dir, "50-own.cfg"), filepath.Join(u.dir, "own.declared")))
			u.equal("the status of the update", 0, u.update().Status)
			u.sidecar = u.released
			u.grow("/web")
			u.awaitLog("pacer-layout.map") // It has tried to save.
			u.must(u.haproxy.Restart())
			u.expectServed()
		})
	}
}

func TestAFolderIsUpgradedWhileHAProxyIsStopped(t *testing.T) {
	t.Parallel()
	u := newUpgrade(t, "2.6", "2", true)
	u.must(os.Rename(filepath.Join(u.dir, "50-own.cfg"), filepath.Join(u.dir, "own.declared")))
	u.awaitSaved(u.dir, "guest_10005", true)
	u.must(u.released.Stop())
	u.must(u.haproxy.Crash())
	u.says(u.update().Stderr, "no HAProxy answers")
	u.must(u.haproxy.Restart())
	u.expectServed()
	u.equal("the plan", opCounts{}, u.once("plan", "--cert-dir", u.certDir).kinds())
}

func TestAForcedUpgradeKeepsTheServersThatAreUp(t *testing.T) {
	t.Parallel()
	released := releasedPacer(t, "2")
	d := newDrill(t, setup{line: "3.2", config: warmConfig, configuredBy: released, isPlain: true})
	web := checkedWebApp("/web", 10000)
	web.HealthChecks[0].Interval = time.Second
	tasks := d.deploy(web, 2)
	d.equal("the status of the release", 0, released.Run(append([]string{"reconcile"}, d.args(nil)...)...).Status)
	tasks[0].Sick.Store(true)
	d.awaitLogged("is DOWN")
	d.save(d.dir, "00-pacer.cfg", nil) // So the earlier flags are lost.
	d.reconfigure("3.2")
	d.must(d.haproxy.Reload())
	d.equal("the requests of each task", map[string]int{tasks[1].ID: 6}, d.spread(6, d.url(10000, "/")))
}
