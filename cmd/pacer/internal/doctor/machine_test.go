package doctor

import (
	"net"
	"net/netip"
	"os"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/pacer/pacer/reconcile/haproxy"
)

func TestDoctorJudgesOtherListeners(t *testing.T) {
	for _, c := range []struct {
		bind, other string
		want        Grade
	}{
		{"127.0.0.1", "127.0.0.1:80", Failed},
		{"127.0.0.1", "127.0.0.1:9090", Failed},
		{"127.0.0.1", "127.0.0.1:3306", Failed},
		{"0.0.0.0", "127.0.0.2:10100", Failed},
		{"127.0.0.1", "0.0.0.0:80", Warned},
		{"127.0.0.1", "0.0.0.0:9090", Warned},
		{"127.0.0.1", "0.0.0.0:22", Passed},
		{"127.0.0.1", "127.0.0.2:80", Passed},
		{"0.0.0.0", "[::1]:80", Passed},
	} {
		m := machine{isLocal: true, facts: map[haproxy.Key]string{}}
		for name, value := range map[string]string{"bind": c.bind, "http-port": "80", "https-port": "0", "stats-port": "9090", "service-ports": "10000-10100|3306-3306"} {
			m.facts[haproxy.Key{Table: haproxy.Layout, Name: name}] = value
		}
		var list checklist
		list.checkSharedPorts(m, []listeningSocket{{netip.MustParseAddrPort(c.bind + ":80"), true}, {netip.MustParseAddrPort(c.other), false}})
		if got := list.findings[0]; got.Status != c.want || strings.Contains(got.Detail, c.other) == (c.want == Passed) {
			t.Errorf("%s beside HAProxy on %s: got %+v, want %s", c.other, c.bind, got, c.want)
		}
	}
}

func TestDoctorFindsTheSocketsAndLimitsOfAProcess(t *testing.T) {
	if runtime.GOOS != "linux" {
		t.Skip("only Linux has these files")
	}
	for _, addr := range []string{"127.0.3.4:0", "[::1]:0"} {
		listener, err := net.Listen("tcp", addr)
		if err != nil {
			t.Logf("%s is not tried: %v", addr, err)
			continue
		}
		defer listener.Close()
		for pid, isOwn := range map[int]bool{os.Getpid(): true, os.Getppid(): false} {
			if want := (listeningSocket{netip.MustParseAddrPort(listener.Addr().String()), isOwn}); !slices.Contains(listeningSockets(pid), want) {
				t.Errorf("%+v is not found", want)
			}
		}
	}
	var want syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &want); err != nil {
		t.Fatal(err)
	}
	if soft, hard := fileLimits(os.Getpid()); uint64(soft) != want.Cur || uint64(hard) != want.Max {
		t.Errorf("got %d and %d, want %+v", soft, hard, want)
	}
}
