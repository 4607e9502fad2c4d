package e2e

import (
	"encoding/json"
	"os/exec"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/zkhealth"
)

func TestZooKeeperProbeCommand(t *testing.T) {
	program := string(pacerBinary(t))
	expect := func(status int, want string, args ...string) []byte {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), program, append([]string{"zk", "probe", "--timeout=30s"}, args...)...)
		out, _ := cmd.CombinedOutput()
		if got := cmd.ProcessState.ExitCode(); got != status || !strings.Contains(string(out), want) || strings.Contains(string(out), "secret") {
			t.Errorf("%v: status %d, want %d and %q in:\n%s", args, got, status, want, out)
		}
		return out
	}
	servers := zkStart(t, zookeeper.Options{Members: 2, TLS: true})
	a, b := servers.Members[0], servers.Members[1]

	expect(0, " leader\n", a.Addr, b.Addr)
	expect(0, "quorum: yes\n", "--require=quorum", "zk://me:secret@"+a.Addr+","+b.Addr+"/marathon")
	expect(0, a.TLSAddr, a.TLSAddr, "--zk-ca", servers.CAFile, "--zk-cert", servers.CertFile, "--zk-key", servers.KeyFile)
	expect(1, "tls-failed", a.TLSAddr, "--zk-tls")
	for name, status := range map[string]int{zookeeper.HostName: 0, "other.test": 1} {
		expect(status, a.TLSAddr, a.TLSAddr, "--zk-ca", servers.CAFile, "--zk-cert", servers.CertFile, "--zk-key", servers.KeyFile, "--zk-server-name", name)
	}
	expect(2, "not an address", "zk://me:secret")

	b.Kill()
	zkAwait(t, "not-serving", func() zkhealth.State { return zkProbe(t, zkAt(a.Addr))[0].State })
	expect(1, a.Addr+" not-serving", a.Addr)
	expect(0, a.Addr+" not-serving", a.Addr, "--require=alive")
	expect(1, b.Addr+" refused", a.Addr, b.Addr, "--require=alive")

	var result struct {
		OK      bool
		Quorum  string
		Members []struct{ Host, State string }
	}
	zkMust(t, json.Unmarshal(expect(1, "", a.Addr, b.Addr, "--require=quorum", "--output=json"), &result))
	if result.OK || result.Quorum != "no" || len(result.Members) != 2 || result.Members[1].State != "refused" {
		t.Errorf("got %+v", result)
	}
}
