package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/e2e/internal/rig"
)

var (
	binaryDir  string
	buildFlags []string
	buildPacer = sync.OnceValues(func() (rig.Binary, error) { return rig.Build(binaryDir, buildFlags...) })
	buildPlain = sync.OnceValues(func() (rig.Binary, error) { return rig.Build(filepath.Join(binaryDir, "plain")) })
)

func TestMain(m *testing.M) {
	err := machine.CheckLinux()
	if err != nil && !machine.IsCI() {
		fmt.Println("Skipped:", err)
		return
	}
	if binaryDir, err = os.MkdirTemp("", "pacer-bin-"); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer os.RemoveAll(binaryDir)
	m.Run()
}

// pacerBinary builds pacer once, with the race detector if the tests have it.
func pacerBinary(t testing.TB) rig.Binary {
	t.Helper()
	binary, err := buildPacer()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

// pacerFor keeps the race detector to the oldest line and the newest, which between them take both ways to
// a backend. It makes each command four times as costly, and the lines between repeat the same tests.
func pacerFor(t testing.TB, line string) rig.Binary {
	t.Helper()
	if buildFlags == nil || line != "3.0" && line != "3.2" {
		return pacerBinary(t)
	}
	binary, err := buildPlain()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}
