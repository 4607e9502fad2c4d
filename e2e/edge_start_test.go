package e2e

import (
	"fmt"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/marathon/marathontest"
)

// configure writes a small configuration for the cluster's address.
func (c *cluster) configure(line, dir string) haproxytest.Options {
	c.t.Helper()
	out := c.pacer.Run("config", "--haproxy-version", line, "--out", dir, "--socket", haproxytest.Socket(dir), "--bind", c.addr.String(),
		"--http-port", fmt.Sprint(httpPort), "--https-port", "0", "--service-ports", "10000-10001", "--spare-backends", "2")
	if out.Status != 0 {
		c.t.Fatalf("pacer config: %+v", out)
	}
	return haproxytest.Options{Line: line, Dir: dir, Plain: true, Shell: "unset NOTIFY_SOCKET"}
}

func TestStartingSafely(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newBareCluster(t)
		first, second := c.configure(line, c.dir), c.configure(line, haproxytest.Dir(t))
		// No socket has this name: HAProxy only needs to see that systemd has started it.
		const bySystemd = "export NOTIFY_SOCKET=/nonexistent"
		first.Shell = bySystemd + "; ulimit -n 700"
		c.haproxy = haproxytest.Run(t, first)
		c.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 1)
		sidecar := c.run()
		c.awaitApp("/web", c.url(httpPort, "/"), "Host", "web.test")
		c.awaitLog(sidecar, "set-route") // The route works a moment before the pass is over, and can be saved.
		c.must(sidecar.Stop())
		var ofRelease []string
		if c.release().HasUnsafeStatistics() {
			ofRelease = []string{"stats page warning"}
		}
		c.expectDiagnosis(nil, ofRelease...)

		second.Shell = bySystemd
		if rival, err := haproxytest.Start(second); err == nil {
			c.must(rival.Stop())
			t.Fatal("a second HAProxy has started on the same ports")
		} else {
			c.says(err.Error(), "Address already in use")
		}
		c.underLoad("/web", "web.test", func() { c.must(c.haproxy.Reload()) })

		many := checkedApp("/many", 10001)
		many.HealthChecks[0].Interval = time.Hour
		for n := range 600 {
			many.Tasks = append(many.Tasks, marathontest.Task{Host: c.addr.String(), Ports: []int{20000 + n}})
		}
		c.deploy(many, 1) // One task answers, so the app is not down once the others have been checked.
		sidecar = c.run()
		c.awaitEmptyPlan()
		c.must(sidecar.Stop())
		c.expectDiagnosis(nil, append([]string{"descriptors warning"}, ofRelease...)...)
		c.must(c.haproxy.NoReload())
		c.must(c.haproxy.Restart()) // With all those checks, it would not start.
		c.expectApp("/web", c.url(httpPort, "/"), "Host", "web.test")
	})
}

func TestDoctorFindsAnHAProxyThatSharesThePorts(t *testing.T) {
	t.Parallel()
	c := newBareCluster(t)
	c.haproxy = haproxytest.Run(t, c.configure("3.0", c.dir))
	haproxytest.Run(t, c.configure("3.0", haproxytest.Dir(t)))
	c.expectDiagnosis(nil, "apps warning", "shared ports failed")
}
