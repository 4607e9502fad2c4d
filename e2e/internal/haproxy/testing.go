package haproxy

import (
	"os"
	"testing"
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

// Run is [Start] for a test. When the test ends it demands [Instance.NoReload], unless HAProxy was
// left crashed, and stops HAProxy.
func Run(t testing.TB, options Options) *Instance {
	t.Helper()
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
			t.Logf("%s printed:\n%s", h, h.Log())
		}
		if err := h.Stop(); err != nil {
			t.Error(err)
		}
	})
	return h
}
