package main

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/pacer/pacer/cmd/pacer/internal/procfs"
	"github.com/pacer/pacer/reconcile"
)

func TestDoctorJudgesOtherListeners(t *testing.T) {
	for _, c := range []struct {
		bind, other string
		want        grade
	}{
		{"127.0.0.1", "127.0.0.1:80", failed},
		{"127.0.0.1", "127.0.0.1:9090", failed},
		{"127.0.0.1", "127.0.0.1:3306", failed},
		{"0.0.0.0", "127.0.0.2:10100", failed},
		{"127.0.0.1", "0.0.0.0:80", warned},
		{"127.0.0.1", "0.0.0.0:9090", warned},
		{"127.0.0.1", "0.0.0.0:22", passed},
		{"127.0.0.1", "127.0.0.2:80", passed},
		{"0.0.0.0", "[::1]:80", passed},
	} {
		m := machine{isLocal: true, facts: map[reconcile.Key]string{}}
		for name, value := range map[string]string{"bind": c.bind, "http-port": "80", "https-port": "0", "stats-port": "9090", "service-ports": "10000-10100|3306-3306"} {
			m.facts[reconcile.Key{Table: reconcile.Layout, Name: name}] = value
		}
		var list checklist
		list.checkSharedPorts(m, []procfs.Listener{
			{Addr: netip.MustParseAddrPort(c.bind + ":80"), Inode: "own"}, {Addr: netip.MustParseAddrPort(c.other), Inode: "other"},
		}, map[string]bool{"own": true})
		if got := list.findings[0]; got.Status != c.want || strings.Contains(got.Detail, c.other) == (c.want == passed) {
			t.Errorf("%s beside HAProxy on %s: got %+v, want %s", c.other, c.bind, got, c.want)
		}
	}
}
