package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"maps"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

var warmConfig = []string{"--spare-backends", "8"}

// awaitSaved waits until the warm folder's backends have, or lack, some words.
func (d *drill) awaitSaved(dir, words string, want bool) {
	d.t.Helper()
	d.await(func() error {
		text, err := os.ReadFile(filepath.Join(dir, "90-pacer-backends.cfg"))
		if err == nil && strings.Contains(string(text), words) != want {
			err = fmt.Errorf("want %q to be saved: %t, got:\n%s", words, want, text)
		}
		return err
	})
}

// reconfigure writes the configuration again, with fewer spares.
func (d *drill) reconfigure(line string) {
	d.t.Helper()
	if out := d.pacer.Run("config", "--force", "--haproxy-version", line, "--out", d.dir, "--socket", d.target, "--bind", d.addr.String(),
		"--http-port", fmt.Sprint(httpPort), "--https-port", fmt.Sprint(httpsPort), "--spare-backends", "2"); out.Status != 0 {
		d.t.Fatalf("pacer config: %+v", out)
	}
}

// expectAtOnce gives HAProxy no second chance. An empty app stands for a refusal with 403.
func (d *drill) expectAtOnce(client *http.Client, app, url string, headers ...string) {
	d.t.Helper()
	want := http.StatusOK
	if app == "" {
		want = http.StatusForbidden
	}
	if reply, err := rig.GetWith(client, url, headers...); err != nil || reply.Status != want || reply.Answer.App != app {
		d.t.Errorf("%s %v: want status %d from %q, got %d from %q, error %v", url, headers, want, app, reply.Status, reply.Answer.App, err)
	}
}

func warmClient(from string, config *tls.Config) *http.Client {
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: net.ParseIP(from)}}
	return rig.NewClient(&http.Transport{DialContext: dialer.DialContext, TLSClientConfig: config, DisableKeepAlives: true})
}

func TestWarmStart(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		d := newDrill(t, setup{line: line, config: warmConfig, isInDocker: true})
		certificate, err := haproxytest.Certificate("web.example.com")
		d.must(err)
		certDir, roots := t.TempDir(), x509.NewCertPool()
		d.must(os.WriteFile(filepath.Join(certDir, "web.pem"), certificate, 0o600))
		roots.AppendCertsFromPEM(certificate)
		anyone, insider := warmClient("127.0.0.1", &tls.Config{RootCAs: roots, ServerName: "web.example.com"}), warmClient("127.0.0.9", nil)

		web := checkedWebApp("/web", 10000)
		maps.Copy(web.Labels, map[string]string{"HAPROXY_0_VHOST": "web.example.com", "PACER_0_WEIGHT": "7"})
		d.deploy(web, 2)
		d.deploy(webApp("/api", 10001, "HAPROXY_0_VHOST", "web.example.com", "HAPROXY_0_PATH", "/api", "HAPROXY_0_STICKY", "true"), 1)
		d.deploy(webApp("/admin", 10002, "HAPROXY_0_VHOST", "admin.example.com", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "127.0.0.8/30"), 1)
		d.deploy(webApp("/raw", 10003, "HAPROXY_0_MODE", "tcp"), 1)
		gone := d.deploy(webApp("/gone", 10004), 1)
		d.start("--cert-dir", certDir)
		d.awaitSaved(d.dir, gone[0].Addr.String(), true)
		d.marathon.Delete("/gone")
		d.awaitEmptyPlan("--cert-dir", certDir)
		d.awaitSaved(d.dir, "gone_10004", false)
		d.must(d.sidecar.Stop())
		d.must(d.haproxy.NoReload())

		startCold := func() {
			t.Helper()
			d.marathon.SetFault(marathontest.Down)
			d.must(d.haproxy.Restart())
			d.expectAtOnce(anyone, "/web", d.url(httpPort, "/"), "Host", "web.example.com")
			d.expectAtOnce(anyone, "/web", "https://"+netip.AddrPortFrom(d.addr, httpsPort).String(), "Host", "web.example.com")
			d.expectAtOnce(anyone, "/web", d.url(appIDPort, "/"), "X-Marathon-App-Id", "/web")
			d.expectAtOnce(anyone, "/api", d.url(httpPort, "/api/1"), "Host", "web.example.com")
			d.expectAtOnce(anyone, "/raw", d.url(10003, "/"))
			d.expectAtOnce(anyone, "", d.url(httpPort, "/"), "Host", "admin.example.com")
			d.expectAtOnce(insider, "/admin", d.url(httpPort, "/"), "Host", "admin.example.com")
			d.awaitRefusal(10004)
			d.marathon.SetFault(marathontest.NoFault)
			if r := d.once("plan", "--check", "--cert-dir", certDir); r.Status != 0 {
				t.Errorf("the plan against a warm start is not empty: %+v", r.Outcome)
			}
		}
		startCold()

		t.Log("a new configuration keeps the state")
		d.reconfigure(line)
		startCold()

		t.Log("what came from the files can be changed like anything else")
		d.marathon.Delete("/api")
		d.marathon.Delete("/admin")
		d.deploy(webApp("/new", 10005, "HAPROXY_0_VHOST", "admin.example.com"), 1)
		d.reconcile("--wait", "30s", "--cert-dir", certDir)
		d.awaitEmptyPlan("--cert-dir", certDir)
		d.expectAtOnce(anyone, "/web", d.url(httpPort, "/api/1"), "Host", "web.example.com")
		d.expectAtOnce(anyone, "/new", d.url(httpPort, "/"), "Host", "admin.example.com")
	})
}

const declaredWeb = `backend web_10000
  mode http
  balance roundrobin
  timeout connect 5s
  timeout server 30s
  http-response set-header X-Declared yes
`

func TestAnOperatorDeclaresAWarmBackend(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		d := newDrill(t, setup{line: line, config: warmConfig})
		tasks := d.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.example.com"), 2)
		d.start()
		d.awaitSaved(d.dir, tasks[0].Addr.String(), true)

		d.must(os.WriteFile(filepath.Join(d.dir, "50-own.cfg"), []byte(declaredWeb), 0o644))
		d.awaitSaved(d.dir, "\nbackend web_10000", false)
		awaitDeclared := func() {
			t.Helper()
			d.await(func() error {
				reply, err := rig.Get(d.url(httpPort, "/"), "Host", "web.example.com")
				if err == nil && (reply.Answer.App != "/web" || reply.Header.Get("X-Declared") == "") {
					err = fmt.Errorf("the declared backend did not answer: %+v", reply)
				}
				return err
			})
			d.awaitServers("web_10000", tasks...)
			d.awaitEmptyPlan()
		}
		d.must(d.haproxy.Reload())
		awaitDeclared()

		t.Log("the operator's backend is never saved as pacer's")
		other := d.deploy(webApp("/other", 10001), 1)
		d.awaitSaved(d.dir, other[0].Addr.String(), true)
		d.must(d.haproxy.Restart())
		awaitDeclared()
	})
}

func TestConfigMakesWayForABackendDeclaredWhilePacerIsDown(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{})
	tasks := d.deploy(webApp("/web", 10000), 1)
	d.start()
	d.awaitSaved(d.dir, tasks[0].Addr.String(), true)
	d.must(d.sidecar.Stop())

	d.must(os.WriteFile(filepath.Join(d.dir, "50-own.cfg"), []byte(declaredWeb), 0o644))
	d.reconfigure("3.4")
	d.must(d.haproxy.Restart())
	d.reconcile()
	if reply := d.awaitApp("/web", d.url(10000, "/")); reply.Header.Get("X-Declared") == "" {
		t.Errorf("the declared backend did not answer: %+v", reply)
	}
}

// "pacer config --force" may run beside a sidecar, and so may a second sidecar.
func TestWritersShareAWarmFolder(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	config := layout.Config{Socket: haproxytest.Socket("/run"), HTTPPort: httpPort, Dynamic: true, Overwrite: true}
	write := func() error {
		_, err := layout.Write(t.Context(), dir, config)
		return err
	}
	zkMust(t, write())
	warm, err := new(layout.Folders).Named(dir, true)
	zkMust(t, err)
	for i := range 30 {
		entry := haproxy.Key{Table: haproxy.Owners, Name: fmt.Sprint("web_", i)}
		warm.Take(&haproxy.Snapshot{IsWhole: true, Entries: map[haproxy.Key]string{entry: "x"}})
		var writers errgroup.Group
		writers.Go(write)
		if report := warm.Save(t.Context()); report.Error != "" {
			t.Fatal(report.Error)
		}
		zkMust(t, writers.Wait())
		if text, err := os.ReadFile(filepath.Join(dir, layout.Map(entry.Table))); !strings.Contains(string(text), entry.Name) {
			t.Fatalf("the last save is lost: the map has %q, error %v", text, err)
		}
	}
}

// smallDisk returns an empty folder that can be filled, or "" where none can be mounted.
func smallDisk(t *testing.T) string {
	t.Helper()
	disk := haproxytest.Dir(t)
	if _, err := (terminal{t: t}).try("mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk); err != nil {
		t.Logf("a full disk takes a small tmpfs, which cannot be mounted: %v", err)
		return ""
	}
	t.Cleanup(func() { _, _ = terminal{t: t}.try("umount", "--lazy", disk) })
	return disk
}

// fillDisk takes all the room on a [smallDisk], and goes on taking whatever pacer frees.
func fillDisk(disk string) (free func()) {
	ballast, isFull := filepath.Join(disk, "ballast"), make(chan struct{})
	ctx, stop := context.WithCancel(context.Background())
	var filler sync.WaitGroup
	filler.Go(func() {
		file, _ := os.Create(ballast)
		defer file.Close()
		for signal := sync.OnceFunc(func() { close(isFull) }); ctx.Err() == nil; {
			if _, err := file.Write(make([]byte, 64<<10)); err != nil {
				signal()
				pause(ctx, time.Millisecond)
			}
		}
	})
	<-isFull
	return sync.OnceFunc(func() {
		stop()
		filler.Wait()
		_ = os.Remove(ballast)
	})
}

func TestAFullDiskLeavesTheLastGoodCopy(t *testing.T) {
	t.Parallel()
	disk := smallDisk(t)
	if disk == "" {
		t.SkipNow()
	}
	d := newDrill(t, setup{dir: disk, isPlain: true, mutable: []string{"ballast"}})
	first := d.deploy(webApp("/first", 10000), 1)
	s := d.runWatched()
	d.awaitSaved(disk, first[0].Addr.String(), true)

	free := fillDisk(disk)
	defer free()
	// This app needs more room than the old saves give back.
	second := webApp("/second", 10001)
	for n := range 1500 {
		second.Tasks = append(second.Tasks, marathontest.Task{Host: d.addr.String(), Ports: []int{20000 + n}})
	}
	d.marathon.Put(second)
	s.awaitMatch("/api/v1/status", `"warmDirError": ?"[^"]*no space left on device: make room`)
	d.must(s.Stop())
	d.must(d.haproxy.Restart())
	d.expectAtOnce(warmClient("127.0.0.1", nil), "/first", d.url(10000, "/"))

	d.start()
	d.awaitLog("no space left on device")
	free()
	d.awaitSaved(disk, "second_10001", true)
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
