package procfs

import (
	"net"
	"os"
	"runtime"
	"slices"
	"syscall"
	"testing"
)

func TestItFindsThisProcess(t *testing.T) {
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
		own := Sockets(os.Getpid())
		if !slices.ContainsFunc(Listeners(), func(l Listener) bool { return l.Addr.String() == listener.Addr().String() && own[l.Inode] }) {
			t.Errorf("%s is not found", listener.Addr())
		}
	}
	var want syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &want); err != nil {
		t.Fatal(err)
	}
	if soft, hard := FileLimits(os.Getpid()); uint64(soft) != want.Cur || uint64(hard) != want.Max {
		t.Errorf("got %d and %d, want %+v", soft, hard, want)
	}
}

func FuzzListeners(f *testing.F) {
	f.Add("0: 0100007F:1F90 00000000:0000 0A 00000000:00000000 00:00000000 00000000 0 0 4242 1\n")
	f.Fuzz(func(t *testing.T, table string) {
		for _, listener := range parseListeners(table) {
			if !listener.Addr.IsValid() || listener.Inode == "" {
				t.Errorf("got %+v", listener)
			}
		}
	})
}
