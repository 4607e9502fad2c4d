package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/pacer/pacer/e2e/internal/machine"
)

// Member is one server. Its methods may be called concurrently.
type Member struct {
	// Addr is the clear-text client address, and TLSAddr the encrypted one. Both outlast restarts.
	Addr, TLSAddr string

	installation
	dir      string
	readOnly bool

	mu      sync.Mutex
	process *os.Process
	exited  chan struct{}
}

func (m *Member) file(name string) string { return filepath.Join(m.dir, name) }

// Restart kills the server if it runs, and starts it on the same data. It does not wait for it to serve.
func (m *Member) Restart() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kill()
	log, err := os.Create(m.file("log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := exec.Command(m.java, "-Xmx128m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData",
		"-Djdk.net.hosts.file="+m.file("hosts"), // Keeps the JVM from asking any name server.
		"-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
		"-Dreadonlymode.enabled="+strconv.FormatBool(m.readOnly),
		"-cp", m.classPath,
		"org.apache.zookeeper.server.quorum.QuorumPeerMain", m.file("zoo.cfg"))
	cmd.Stdout, cmd.Stderr = log, log
	cmd.SysProcAttr = machine.Child(syscall.SIGKILL)

	started, exited := make(chan error), make(chan struct{})
	go func() {
		// The death signal follows the thread that forked, which must therefore outlive the server.
		runtime.LockOSThread()
		// Go would end a thread that stayed locked, and with it whatever else that thread has forked.
		defer runtime.UnlockOSThread()
		defer close(exited)
		err := cmd.Start()
		started <- err
		if err == nil {
			_ = cmd.Wait()
		}
	}()
	if err := <-started; err != nil {
		return fmt.Errorf("starting ZooKeeper, which needs a Java runtime: %w", err)
	}
	m.process, m.exited = cmd.Process, exited
	return nil
}

// Kill ends the server as a crash would, even a frozen one, and waits until it is gone.
func (m *Member) Kill() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.kill()
}

func (m *Member) kill() {
	if m.process != nil {
		_ = m.process.Kill()
		<-m.exited
		m.process = nil
	}
}

// Wipe kills the server and erases its data.
func (m *Member) Wipe() error {
	m.Kill()
	return os.RemoveAll(m.file("version-2"))
}

// Freeze stops the server with its sockets open, as a long pause or a silent partition would.
func (m *Member) Freeze() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process == nil {
		return nil
	}
	return errors.Join(m.process.Signal(syscall.SIGSTOP), machine.AwaitStop(m.process.Pid))
}

// Thaw lets a frozen server go on.
func (m *Member) Thaw() {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.process != nil {
		_ = m.process.Signal(syscall.SIGCONT)
	}
}

var modeLine = regexp.MustCompile(`(?m)^Mode: (.*)$`)

// Mode returns the mode that the server reports, such as "leader", or nothing if it reports none.
// It shares no code with the probe, so that tests can hold one against the other.
func (m *Member) Mode(ctx context.Context) string {
	dialer := net.Dialer{Deadline: time.Now().Add(2 * time.Second)}
	conn, err := dialer.DialContext(ctx, "tcp", m.Addr)
	if err != nil {
		return ""
	}
	defer conn.Close()
	_ = conn.SetDeadline(dialer.Deadline)
	_, _ = io.WriteString(conn, "srvr")
	reply, _ := io.ReadAll(conn)
	if match := modeLine.FindSubmatch(reply); match != nil {
		return string(match[1])
	}
	return ""
}

// WaitServing waits until the server serves reads and writes.
func (m *Member) WaitServing(ctx context.Context) error {
	err := poll(ctx, func() bool {
		mode := m.Mode(ctx)
		return mode != "" && mode != "read-only"
	})
	if err != nil {
		log, _ := os.ReadFile(m.file("log"))
		return fmt.Errorf("waiting for ZooKeeper on %s: %w; its log ends:\n%s", m.Addr, err, log[max(0, len(log)-2000):])
	}
	return nil
}

func poll(ctx context.Context, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	for !done() {
		select {
		case <-ctx.Done():
			return ctx.Err()
		case <-time.After(50 * time.Millisecond):
		}
	}
	return nil
}
