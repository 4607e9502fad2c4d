package zookeeper

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/machine"
)

// The manifest of zookeeper.jar omits the other two. Without them Netty answers nothing, silently.
var debianJars = []string{
	"/usr/share/java/zookeeper.jar",
	"/usr/share/java/netty-codec.jar",
	"/usr/share/java/slf4j-simple.jar",
}

// ErrMissing is the error of [Start] on a machine that cannot run ZooKeeper.
var ErrMissing = errors.New(`ZooKeeper or Java is missing: run "e2e/setup.sh zookeeper"`)

// installation is what e2e/setup.sh has found or installed.
type installation struct{ java, classPath string }

var find = sync.OnceValues(func() (found installation, err error) {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	// macOS has a "java" that only says where to get Java.
	if found.java, err = machine.Program(machine.Cache("java/bin/java"), "java"); err != nil || exec.CommandContext(ctx, found.java, "-version").Run() != nil {
		return found, ErrMissing
	}
	if _, err := os.Stat(machine.Cache("zookeeper")); err == nil {
		found.classPath = machine.Cache("zookeeper", "*")
		return found, nil
	}
	for _, jar := range debianJars {
		if _, err := os.Stat(jar); err != nil {
			return found, ErrMissing
		}
	}
	found.classPath = strings.Join(debianJars, ":")
	return found, nil
})

// StartFor is [Start] for a test, which it skips if the machine lacks ZooKeeper.
func StartFor(t testing.TB, options Options) (*Ensemble, error) {
	t.Helper()
	_, err := find()
	machine.Require(t, err)
	return Start(t.Context(), options)
}
