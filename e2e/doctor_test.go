package e2e

import (
	"encoding/json"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/marathon/marathontest"
)

// expectDiagnosis runs doctor, and demands that just these checks, as "check status", have not passed.
func (c *cluster) expectDiagnosis(args []string, want ...string) {
	c.t.Helper()
	out := c.pacer.Run(append([]string{"doctor", "--output", "json"}, c.args(args)...)...)
	var diagnosis struct {
		OK     bool
		Checks []struct{ Check, Status, Fix string }
	}
	if err := json.Unmarshal([]byte(out.Stdout), &diagnosis); err != nil {
		c.t.Fatalf("%v: %+v", err, out)
	}
	var got []string
	status := 0
	for _, check := range diagnosis.Checks {
		if check.Status == "failed" {
			status = 1
		}
		if check.Status == "failed" || check.Status == "warning" {
			if got = append(got, check.Check+" "+check.Status); check.Fix == "" {
				c.t.Errorf("%+v has no fix", check)
			}
		}
	}
	if !slices.Equal(got, want) || out.Status != status || diagnosis.OK != (status == 0) {
		c.t.Errorf("doctor found %q and exited with %d, want %q:\n%s", got, out.Status, want, out.Stdout)
	}
}

func TestDoctorOnHAProxy(t *testing.T) {
	t.Parallel()
	lowSocket := netip.AddrPortFrom(haproxytest.Loopback(), 9999).String()
	c := newCluster(t, setup{line: "3.0", config: []string{"--spare-backends", "1", "--spare-profile", "tcp-leastconn=0,tcp-source=0"}, own: "global\n    stats socket ipv4@" + lowSocket + " level operator"})
	c.expectDiagnosis(nil, "apps warning")
	c.deploy(webApp("/first", 10000), 1)
	c.expectDiagnosis(nil, "in step warning")
	if c.backend("first_10000") != "" {
		t.Error("doctor changed HAProxy")
	}
	c.reconcile()
	c.expectDiagnosis(nil, "spare backends warning")
	c.deploy(webApp("/second", 10001), 1)
	c.deploy(webApp("/third", 20000, "HAPROXY_0_MODE", "http", "HAPROXY_0_STICKY", "maybe"), 1)
	c.reconcile()
	c.expectDiagnosis(nil, "port range failed", "spare backends failed", "problems warning")
	text := c.pacer.Run(append([]string{"doctor"}, c.args(nil)...)...).Stdout
	expectText(t, text, "there is none for /second", "fix: port 20000 is outside", "2 failed.")

	c.target = "tcp://" + lowSocket
	c.expectDiagnosis(nil, "access failed")
	c.target = filepath.Join(c.dir, "absent.sock")
	c.expectDiagnosis(nil, "version failed")

	dir := haproxytest.Dir(t)
	c.target = haproxytest.Socket(dir)
	own := "global\n    stats socket " + c.target + " mode 666 level admin\ndefaults\n    timeout connect 1s\n    timeout client 1s\n    timeout server 1s\n" +
		"frontend own\n    bind " + netip.AddrPortFrom(haproxytest.Loopback(), httpPort).String() + "\n"
	c.must(os.WriteFile(filepath.Join(dir, "own.cfg"), []byte(own), 0o644))
	haproxytest.Run(t, haproxytest.Options{Line: "3.0", Dir: dir})
	c.expectDiagnosis(nil, "layout failed", "problems warning")
	expectText(t, c.explain("/first", "--haproxy", c.target).Declare, "backend first_10000\n    mode tcp\n")
}

func TestDoctorOnMarathonAndZooKeeper(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	c.deploy(webApp("/web", 10000), 1)
	c.reconcile()
	ensemble, err := zookeeper.StartFor(t, zookeeper.Options{Members: 1})
	c.must(err)
	t.Cleanup(ensemble.Close)
	zk := []string{"--zk", ensemble.URL()}
	c.must(ensemble.WaitServing(t.Context()))
	c.expectDiagnosis(zk)
	ensemble.Members[0].Kill()
	c.expectDiagnosis(zk, "quorum failed", "member warning")
	c.expectDiagnosis([]string{"--bamboo", ensemble.URL() + "/bamboo"}, "rules failed")
	if got := c.pacer.Run("doctor", "--marathon", c.marathon.URLs[0]); got.Status != 0 || !strings.Contains(got.Stdout, "--haproxy is not given") {
		t.Errorf("without --haproxy: %+v", got)
	}

	c.marathon.SetFault(marathontest.ClosedStream)
	c.expectDiagnosis(nil, "event stream failed")
	c.marathon.SetFault(marathontest.Down)
	c.expectDiagnosis(nil, "apps failed", "version failed")

	old := marathontest.NewServer(marathontest.Options{Version: marathontest.Version0_7})
	t.Cleanup(old.Close)
	c.expectDiagnosis([]string{"--marathon", old.URL}, "apps warning", "kills warning", "in step warning")
	for _, options := range []marathontest.Options{{Version: marathontest.Version1_4}, {Version: marathontest.Version1_4, TaskKilling: true}} {
		server := marathontest.NewServer(options)
		t.Cleanup(server.Close)
		want := []string{"apps warning", "kills warning", "in step warning"}
		if options.TaskKilling {
			want = slices.Delete(want, 1, 2)
		}
		c.expectDiagnosis([]string{"--marathon", server.URL}, want...)
	}
}
