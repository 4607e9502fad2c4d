package haproxytest

import (
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/machine"
)

// Dir returns an empty folder that lasts as long as the test. Unlike t.TempDir, its path is short
// enough for a socket.
func Dir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "pacer")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// Require skips the test, as [machine.Require] does, unless the machine can run such an HAProxy.
func Require(t testing.TB, options Options) {
	t.Helper()
	machine.Require(t, machine.CheckLinux())
	if _, err := engineFor(options); errors.Is(err, errMissing) {
		machine.Require(t, err)
	}
}

// Run is [Require] and [Start] for a test. When the test ends it demands [Instance.NoReload], unless HAProxy was
// left crashed, and stops HAProxy.
func Run(t testing.TB, options Options) *Instance {
	t.Helper()
	Require(t, options)
	h, err := Start(options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if h.run != nil {
			if err := h.Thaw(); err != nil {
				t.Error(err)
			} else if err := h.NoReload(); err != nil {
				t.Error(err)
			}
		}
		if t.Failed() {
			lines := strings.Split(strings.TrimSpace(h.Log()), "\n")
			t.Logf("the last that %s printed:\n%s", h, strings.Join(lines[max(len(lines)-20, 0):], "\n"))
		}
		if err := h.Stop(); err != nil {
			t.Error(err)
		}
	})
	return h
}
