package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/machine"
)

// startPrometheus runs the example configuration against a sidecar, and returns where it answers.
func (s watchedSidecar) startPrometheus() watchedSidecar {
	c := s.c
	c.t.Helper()
	program, err := machine.Program(machine.Cache("prometheus/usr/bin/prometheus"), "prometheus")
	machine.Require(c.t, err)
	dir, address := c.t.TempDir(), netip.AddrPortFrom(haproxytest.Loopback(), statsPort).String()
	local := strings.NewReplacer("lb1:8000", strings.TrimPrefix(s.url, "http://"), "lb1:9090", netip.AddrPortFrom(c.addr, statsPort).String(), "scrape_interval: 15s", "scrape_interval: 2s\n  evaluation_interval: 2s")
	for _, name := range []string{"prometheus.yml", "alerts.yml"} {
		text, err := os.ReadFile("../docs/" + name)
		c.must(err)
		c.save(dir, name, []byte(local.Replace(string(text))))
	}
	process := exec.CommandContext(c.t.Context(), program, "--config.file", filepath.Join(dir, "prometheus.yml"), "--storage.tsdb.path", dir, "--web.listen-address", address, "--log.level", "warn")
	process.Stderr = c.t.Output()
	c.must(process.Start())
	c.t.Cleanup(func() { _ = process.Wait() }) // The test's context has killed it.
	prometheus := watchedSidecar{c: c, url: "http://" + address}
	c.awaitStatus(http.StatusOK, prometheus.url+"/-/ready")
	return prometheus
}

func TestTheDashboardOnPrometheus(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{line: "3.2", config: []string{"--spare-backends", "8"}})
	tasks := c.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 2)
	c.reconcile()
	const year2100 = "4102444800000"
	c.command("add map pacer-state/checks.map web_10000/ejected/%s 1,%s,0,0,1,30,60,0,60,%s", tasks[0].Addr, year2100, tasks[0].ID)
	c.command("add map pacer-state/blocks.map 192.0.2.0/24 1,%s,0,0", year2100)
	sidecar := c.runWatched()
	prometheus := sidecar.startPrometheus()
	expectSeries := func(query string, isWanted bool) {
		t.Helper()
		pattern := map[bool]string{true: `"result":\[\{`, false: `"result":\[\]`}[isWanted]
		prometheus.awaitMatch("/api/v1/query?query="+url.QueryEscape(query), pattern)
	}

	text, err := os.ReadFile("../docs/dashboard.json")
	c.must(err)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	if c.must(json.Unmarshal(text, &dashboard)); len(dashboard.Panels) == 0 {
		t.Fatal("the dashboard has no panel")
	}
	for _, panel := range dashboard.Panels {
		expectSeries(strings.NewReplacer("$instance", ".*", "$__rate_interval", "1m").Replace(panel.Targets[0].Expr), true)
	}
	prometheus.awaitMatch("/api/v1/rules", "PacerServiceDown")
	prometheus.awaitMatch("/api/v1/alerts", `of /web failed 50% of its requests on \S+ and is ejected until 2100-01-01`, "The block of 192.0.2.0/24 lasts until 2100-01-01")

	t.Log("the page shows the same decisions")
	page := c.browse(sidecar.url + "/#app=/web")
	page.awaitText("#verdict", "ejected 1 failing task", "an operator blocked 192.0.2.0/24")
	page.awaitText("#trouble", tasks[0].ID, "30 of 60", "192.0.2.0/24", "2100")
	page.awaitText("#apps", "ejected it failed 30 of 60 requests")
	page.look("ejected", "light", 1280, 1000)
	page.look("ejected-phone", "dark", 390, 1400)

	t.Log("the spares' own series are dropped, and their servers' can be joined to apps")
	expectSeries(fmt.Sprintf(`(haproxy_server_weight * on (proxy) group_left (app) pacer_service_info{app=%q})`, "/web"), true)
	expectSeries(`haproxy_backend_status{proxy!~"spare.*"}`, true)
	expectSeries(`{__name__=~"haproxy_backend_.*", proxy=~"spare.*"}`, false)
}
