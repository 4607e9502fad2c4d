package e2e

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/e2e/internal/rig"
)

var (
	binaryDir       string
	hasRaceDetector bool
	buildPacer      = sync.OnceValues(func() (rig.Binary, error) { return rig.Build(".", binaryDir) })
	buildWithRace   = sync.OnceValues(func() (rig.Binary, error) { return rig.BuildWithRace(".", filepath.Join(binaryDir, "race")) })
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

// pacerBinary builds pacer once, as a release is built.
func pacerBinary(t testing.TB) rig.Binary {
	t.Helper()
	binary, err := buildPacer()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

// raceBinary builds pacer once, with the race detector if the tests have it.
func raceBinary(t testing.TB) rig.Binary {
	t.Helper()
	if !hasRaceDetector {
		return pacerBinary(t)
	}
	binary, err := buildWithRace()
	if err != nil {
		t.Fatal(err)
	}
	return binary
}

// binaries runs one-shot commands with one build of pacer, and sidecars with another.
type binaries struct {
	rig.Binary
	sidecar rig.Binary
}

func (b binaries) Start(echo io.Writer, args ...string) (*rig.Sidecar, error) {
	return b.sidecar.Start(echo, args...)
}

func only(binary rig.Binary) binaries { return binaries{binary, binary} }

// binariesFor keeps the race detector, which makes each command four times as costly, to sidecars on the oldest
// line and the newest. Between them they take both ways to a backend, and the other lines repeat the same tests.
func binariesFor(t testing.TB, line string) binaries {
	t.Helper()
	if line == "3.0" || line == "3.2" {
		return only(pacerBinary(t))
	}
	return binaries{pacerBinary(t), raceBinary(t)}
}
