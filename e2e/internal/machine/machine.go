// Package machine knows what differs between the machines that run the tests and the demo.
package machine

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"sync"
	"testing"
)

// Cache returns a path in the folder that e2e/setup.sh fills.
func Cache(path ...string) string {
	base := cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(os.Getenv("HOME"), ".cache"))
	return filepath.Join(append([]string{base, "pacer"}, path...)...)
}

// Program returns the first of some names or paths that is a program.
func Program(names ...string) (string, error) {
	for _, name := range names {
		if path, err := exec.LookPath(name); err == nil {
			return path, nil
		}
	}
	return "", fmt.Errorf("%s is missing: run e2e/setup.sh", filepath.Base(names[0]))
}

// IsCI reports whether a missing part is a failure.
func IsCI() bool { return os.Getenv("CI") == "true" }

// Require does nothing if missing is nil. Otherwise it skips the test or, under CI, fails it.
func Require(t testing.TB, missing error) {
	t.Helper()
	if missing != nil && IsCI() {
		t.Fatal(missing)
	} else if missing != nil {
		t.Skip(missing)
	}
}

// CheckLinux fails unless the machine has /proc, and all of 127.0.0.0/8, as the tests need. The demo
// needs neither.
var CheckLinux = sync.OnceValue(func() error {
	if listener, err := net.Listen("tcp", "127.49.0.1:0"); err == nil && listener.Close() == nil && runtime.GOOS == "linux" {
		return nil
	}
	return errors.New("the end-to-end tests need Linux, with all of 127.0.0.0/8 on its loopback interface")
})
