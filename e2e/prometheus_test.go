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
	local := strings.NewReplacer("lb1:8000", strings.TrimPrefix(s.url, "http://"), "lb1:9090", netip.AddrPortFrom(c.addr, statsPort).String(), "interval: 15s", "interval: 2s")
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
	c.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 1)
	prometheus := c.runWatched().startPrometheus()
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

	t.Log("the spares' own series are dropped, and their servers' can be joined to apps")
	expectSeries(fmt.Sprintf(`(haproxy_server_weight * on (proxy) group_left (app) pacer_service_info{app=%q})`, "/web"), true)
	expectSeries(`haproxy_backend_status{proxy!~"spare.*"}`, true)
	expectSeries(`{__name__=~"haproxy_backend_.*", proxy=~"spare.*"}`, false)
}
