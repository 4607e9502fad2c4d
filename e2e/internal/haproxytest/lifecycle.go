package haproxytest

import (
	"bufio"
	"errors"
	"fmt"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/pacer/pacer/e2e/internal/machine"
)

// run is the life of one master process.
type run struct {
	name    string
	process *os.Process
	exited  chan struct{}
}

// Restart starts HAProxy anew, after a crash if it still runs. In Docker the new worker is apt to
// get the process id of the old one.
func (h *Instance) Restart() error {
	if err := h.Crash(); err != nil {
		return err
	}
	log, err := os.OpenFile(h.logFile(), os.O_CREATE|os.O_APPEND|os.O_WRONLY, 0o600)
	if err != nil {
		return err
	}
	defer log.Close()

	r := &run{name: newName(), exited: make(chan struct{})}
	argv := h.engine.argv(r.name, h.options.folders(h.scratch), h.options.arguments("-W", "-db", "-S", h.masterSocket()))
	if h.options.Shell != "" {
		argv = append([]string{"sh", "-c", h.options.Shell + `; exec "$@"`, "sh"}, argv...)
	}
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir, cmd.Stdout, cmd.Stderr = "/", log, log
	// Docker passes the signal on, so HAProxy does not outlive a test that is killed.
	cmd.SysProcAttr = machine.Child(syscall.SIGTERM)
	cmd.SysProcAttr.Setpgid = true
	if err := cmd.Start(); err != nil {
		return err
	}
	r.process, h.run = cmd.Process, r
	go func() {
		defer close(r.exited)
		_ = cmd.Wait() // The log says more than the status.
	}()
	return h.await("the admin socket "+h.Socket(), h.rebase)
}

// Reload does what an operator's reload does, and returns once only the new worker accepts
// connections. The old one stays for as long as it has any.
func (h *Instance) Reload() error {
	if h.run == nil {
		return errors.New("HAProxy is not running")
	}
	before, err := h.processes()
	if err != nil {
		return err
	}
	// The master could relay a question to the old worker, but hangs if that is about to exit.
	old, err := h.openDialogue()
	if err != nil {
		return err
	}
	defer old.Close()
	// Before 2.7 the master hangs up without a word, so the outcome is read from its processes.
	_, _ = h.master("reload")
	var after processes
	if err := h.await("the reload", func() error {
		if after, err = h.processes(); err == nil && after.reloads == before.reloads {
			return errors.New("the master has not reloaded")
		}
		return err
	}); err != nil {
		return err
	}
	if after.workers[0] == before.workers[0] {
		return fmt.Errorf("%s refused to reload:\n%s", h, h.Log())
	}
	return h.await("the old worker to stop listening", func() error {
		if info, err := old.ask("show info"); err == nil && strings.Contains(info, "Stopping: 0") {
			return errors.New("it is not stopping")
		}
		return h.rebase()
	})
}

// dialogue is a connection that stays with the worker that accepted it.
type dialogue struct {
	net.Conn
	replies *bufio.Reader
}

func (h *Instance) openDialogue() (*dialogue, error) {
	conn, err := net.DialTimeout("unix", h.Socket(), patience)
	if err != nil {
		return nil, err
	}
	d := &dialogue{conn, bufio.NewReader(conn)}
	if _, err := d.ask("prompt"); err != nil {
		return nil, errors.Join(err, conn.Close())
	}
	return d, nil
}

// ask reads up to the next prompt.
func (d *dialogue) ask(line string) (string, error) {
	_ = d.SetDeadline(time.Now().Add(patience))
	if _, err := fmt.Fprintln(d, line); err != nil {
		return "", err
	}
	return d.replies.ReadString('>')
}

// Crash kills every process at once, leaving the socket files behind.
func (h *Instance) Crash() error {
	if h.run == nil {
		return nil
	}
	if err := h.Thaw(); err != nil {
		return err
	}
	select {
	case <-h.run.exited: // If it failed to start, the socket may be another's.
		h.run = nil
		return nil
	default:
	}
	err := h.engine.signal(h.run, syscall.SIGKILL)
	select {
	case <-h.run.exited:
	case <-time.After(patience):
		return errors.Join(fmt.Errorf("%s (%s) does not die", h, h.run.name), err)
	}
	h.run = nil
	// A plain master can be reaped before its workers have let go of their sockets.
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(time.Millisecond) {
		conn, err := net.DialTimeout("unix", h.Socket(), patience)
		if err != nil {
			return nil
		}
		conn.Close()
	}
	return fmt.Errorf("%s still listens after it was killed", h)
}

// Freeze suspends HAProxy: the kernel still accepts connections, and nothing answers them.
func (h *Instance) Freeze() error { return h.setFrozen(true, syscall.SIGSTOP) }

// Thaw undoes Freeze.
func (h *Instance) Thaw() error { return h.setFrozen(false, syscall.SIGCONT) }

func (h *Instance) setFrozen(frozen bool, signal syscall.Signal) error {
	if h.run == nil {
		return errors.New("HAProxy is not running")
	}
	if h.frozen == frozen {
		return nil
	}
	if err := h.engine.signal(h.run, signal); err != nil {
		return err
	}
	h.frozen = frozen
	return nil
}

// Stop ends HAProxy for good, and removes its container. It leaves the configuration folder.
func (h *Instance) Stop() error {
	return errors.Join(h.Crash(), os.RemoveAll(h.scratch))
}

// PIDs returns this machine's ids of the workers: the serving one, then those that reloads left.
func (h *Instance) PIDs() ([]int, error) {
	now, err := h.processes()
	if err != nil {
		return nil, err
	}
	for i, pid := range now.workers {
		if now.workers[i], err = h.engine.hostPID(h.run, pid); err != nil {
			return nil, err
		}
	}
	return now.workers, nil
}

// master sends a command to the master, which hangs up only when told to.
func (h *Instance) master(line string) (string, error) {
	return Command(h.masterSocket(), line+"; quit")
}

// processes is the master's view, with ids as HAProxy sees them.
type processes struct {
	reloads string
	workers []int
}

func (h *Instance) processes() (processes, error) {
	listing, err := h.master("show proc")
	if err != nil {
		return processes{}, err
	}
	var found processes
	for line := range strings.Lines(listing) {
		fields := strings.Fields(line)
		if len(fields) < 3 {
			continue
		}
		if fields[1] == "master" {
			found.reloads = fields[2]
		} else if pid, err := strconv.Atoi(fields[0]); err == nil {
			found.workers = append(found.workers, pid)
		}
	}
	if len(found.workers) == 0 {
		return processes{}, fmt.Errorf("the master lists no worker: %q", listing)
	}
	return found, nil
}
