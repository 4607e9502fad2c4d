// Package rig has the moving parts that the tests, the demo and the benchmark share: the pacer
// binary, tasks that really listen, and traffic.
package rig

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/pacer/pacer/e2e/internal/machine"
)

const commandTimeout = 2 * time.Minute

// Binary is the path of a built pacer.
type Binary string

// Build compiles the pacer of the module that holds source into dir, as a release is compiled. So it shares
// Go's cache with "make build".
func Build(source, dir string) (Binary, error) {
	return build(source, dir, "CGO_ENABLED=0", "-trimpath")
}

// BuildWithRace is [Build] with the race detector.
func BuildWithRace(source, dir string) (Binary, error) {
	return build(source, dir, "CGO_ENABLED=1", "-race")
}

func build(source, dir, variable, flag string) (Binary, error) {
	path := filepath.Join(dir, "pacer")
	cmd := exec.CommandContext(context.Background(), "go", "build", flag, "-buildvcs=false", "-o", path, "github.com/pacer/pacer/cmd/pacer")
	cmd.Dir, cmd.Env = source, append(os.Environ(), variable)
	if out, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("building pacer: %w\n%s", err, out)
	}
	return Binary(path), nil
}

// Command leaves out any PACER_ variables of the caller's, and ends with its parent.
func (b Binary) Command(ctx context.Context, args ...string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, string(b), args...)
	for _, variable := range os.Environ() {
		if !strings.HasPrefix(variable, "PACER_") {
			cmd.Env = append(cmd.Env, variable)
		}
	}
	// A binary built with the race detector otherwise idles for a second as it exits.
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0")
	cmd.SysProcAttr = machine.Child(syscall.SIGKILL)
	return cmd
}

// Outcome is how a command ended.
type Outcome struct {
	Stdout, Stderr string
	Status         int
}

// Run waits for a one-shot command. One that could not be run has the status -1.
func (b Binary) Run(args ...string) Outcome {
	ctx, cancel := context.WithTimeout(context.Background(), commandTimeout)
	defer cancel()
	var stdout, stderr bytes.Buffer
	cmd := b.Command(ctx, args...)
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		stderr.WriteString(err.Error())
	}
	return Outcome{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Sidecar is a running "pacer run".
type Sidecar struct {
	Process *os.Process
	wait    func() error

	mu  sync.Mutex
	log bytes.Buffer
}

// Start runs "pacer run" with args, and copies its log to echo if that is not nil.
func (b Binary) Start(echo io.Writer, args ...string) (*Sidecar, error) {
	s := &Sidecar{}
	cmd := b.Command(context.Background(), append([]string{"run"}, args...)...)
	if cmd.Stderr = s; echo != nil {
		cmd.Stderr = io.MultiWriter(s, echo)
	}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	s.Process, s.wait = cmd.Process, sync.OnceValue(cmd.Wait)
	return s, nil
}

// Write takes the log.
func (s *Sidecar) Write(text []byte) (int, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.Write(text)
}

// Log returns all that pacer has logged.
func (s *Sidecar) Log() string {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.log.String()
}

// Stop sends SIGTERM, and fails unless pacer exits with 0 in time. It may be called again.
func (s *Sidecar) Stop() error {
	_ = s.Process.Signal(syscall.SIGTERM)
	// SIGQUIT makes it print its goroutines as it goes.
	defer time.AfterFunc(15*time.Second, func() { _ = s.Process.Signal(syscall.SIGQUIT) }).Stop()
	return s.wait()
}

// Kill ends pacer with no warning. A later Stop reports nothing.
func (s *Sidecar) Kill() {
	_ = s.Process.Kill()
	_ = s.wait()
	s.wait = func() error { return nil }
}

// Await polls until check passes, and otherwise returns its last complaint.
func Await(timeout time.Duration, check func() error) error {
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 50*time.Millisecond) {
		err := check()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return errors.Join(fmt.Errorf("still not so after %s", timeout), err)
		}
		time.Sleep(pause)
	}
}
