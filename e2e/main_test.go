package e2e

import (
	"fmt"
	"os"
	"sync"
	"testing"

	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/e2e/internal/rig"
)

var (
	binaryDir  string
	buildFlags []string
	buildPacer = sync.OnceValues(func() (rig.Binary, error) { return rig.Build(binaryDir, buildFlags...) })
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
