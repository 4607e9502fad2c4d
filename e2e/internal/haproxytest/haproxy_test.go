package haproxytest

import (
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/machine"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func configure(t *testing.T, dir, more string) {
	t.Helper()
	text := fmt.Sprintf("global\n maxconn 50\n stats socket %s level admin\n stats timeout 5m\n%s\n", Socket(dir), more)
	must(t, os.WriteFile(filepath.Join(dir, "haproxy.cfg"), []byte(text), 0o600))
}

// converse opens a connection that stays open, and asks for a prompt.
func converse(t *testing.T, h *Instance) net.Conn {
	t.Helper()
	conn, err := net.Dial("unix", h.Socket())
	must(t, err)
	t.Cleanup(func() { conn.Close() })
	_, err = io.WriteString(conn, "prompt\n")
	must(t, err)
	return conn
}

func answers(conn net.Conn, within time.Duration) error {
	if err := conn.SetReadDeadline(time.Now().Add(within)); err != nil {
		return err
	}
	_, err := conn.Read(make([]byte, 16))
	return err
}

func TestLifeCycle(t *testing.T) {
	for _, line := range Lines() {
		for _, plain := range []bool{false, true} {
			if plain && os.Getenv("HAPROXY_IMAGE") != "" {
				continue
			}
			t.Run(fmt.Sprintf("%s/plain=%t", line, plain), func(t *testing.T) {
				t.Parallel()
				dir := Dir(t)
				configure(t, dir, "")
				h := Run(t, Options{Line: line, Dir: dir, Plain: plain, Docker: !plain})
				info, err := h.Info()
				must(t, err)
				if !strings.HasPrefix(info["Version"], line) || info["Start_time_sec"] == "" {
					t.Fatalf("%s is version %q, started at %q", h, info["Version"], info["Start_time_sec"])
				}

				must(t, h.Freeze())
				held := converse(t, h)
				if answers(held, 50*time.Millisecond) == nil {
					t.Error("a frozen HAProxy answered")
				}
				must(t, h.Thaw())
				must(t, answers(held, patience))

				before, err := h.PIDs()
				must(t, err)
				unaware := *h
				must(t, h.Reload())
				if after, err := h.PIDs(); err != nil || len(after) != 2 || after[1] != before[0] {
					t.Errorf("the workers were %v, and after a reload are %v (%v)", before, after, err)
				}
				if unaware.NoReload() == nil {
					t.Error("a reload went unnoticed")
				}

				must(t, h.Crash())
				if _, err := h.Info(); err == nil {
					t.Error("a crashed HAProxy answered")
				}
				must(t, h.Restart())
				configure(t, dir, "# edited")
				if h.NoReload() == nil {
					t.Error("a changed file went unnoticed")
				}
				configure(t, dir, "")
			})
		}
	}
}

func TestBadConfigurationIsExplained(t *testing.T) {
	t.Parallel()
	options := Options{Line: Lines()[0], Dir: Dir(t)}
	Require(t, options)
	configure(t, options.Dir, "")
	_, err := Check(options)
	must(t, err)

	configure(t, options.Dir, "nonsense")
	_, checkErr := Check(options)
	_, startErr := Start(options)
	for _, err := range []error{checkErr, startErr} {
		if err == nil || !strings.Contains(err.Error(), "unknown keyword 'nonsense'") {
			t.Errorf("got %v, want HAProxy's complaint", err)
		}
	}
}

func TestLoopbackNeverRepeats(t *testing.T) {
	machine.Require(t, machine.CheckLinux())
	seen := map[netip.Addr]bool{}
	for range 70_000 { // more than one block
		addr := Loopback()
		if seen[addr] || !addr.IsLoopback() {
			t.Fatalf("%s is a repeat, or not loopback", addr)
		}
		seen[addr] = true
	}
}
