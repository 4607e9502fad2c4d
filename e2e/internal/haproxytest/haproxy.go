// Package haproxytest runs real HAProxy processes for the tests, the demo and the benchmark.
//
// HAProxy runs in master-worker mode, as it does under systemd and in the official image: as a plain
// program, which starts sooner, or else in Docker on the host's network, unless PACER_E2E_DOCKER is "off".
// e2e/setup.sh provides what it can of both. HAPROXY_IMAGE names an image to use instead: see [Lines].
package haproxytest

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// patience bounds every wait. It is generous, since CI shares two cores.
const patience = time.Minute

// Options says which HAProxy to run, and on what.
type Options struct {
	// Line is a release line such as "3.4".
	Line string
	// Dir is the absolute path of the configuration folder. It must declare an admin socket at
	// [Socket] of Dir.
	Dir string
	// Args are further arguments, such as a second -f.
	Args []string
	// Mounts are further folders that HAProxy must see.
	Mounts []string
	// Mutable has patterns for the names of files in Dir that may change without a reload.
	Mutable []string
	// Plain rules Docker out.
	Plain bool
	// Docker takes an image, if there is one, before the plain program. A restart there gives the same process id.
	Docker bool
	// Shell is run first in the shell that becomes a plain HAProxy, as in "ulimit -n 500".
	Shell string
}

// Socket returns where the configuration in dir must put its admin socket.
func Socket(dir string) string { return filepath.Join(dir, "admin.sock") }

// Instance is one HAProxy, across its reloads and restarts. Methods that change it must not be
// called concurrently.
type Instance struct {
	options  Options
	engine   engine
	scratch  string // holds the master socket and the log
	run      *run   // nil after a crash
	frozen   bool
	baseline fingerprint
}

// Start runs haproxy -f Dir, and returns once the admin socket answers.
func Start(options Options) (*Instance, error) {
	engine, err := engineFor(options)
	if err != nil {
		return nil, err
	}
	scratch, err := os.MkdirTemp("", "haproxy")
	if err != nil {
		return nil, err
	}
	h := &Instance{options: options, engine: engine, scratch: scratch}
	if err := h.Restart(); err != nil {
		return nil, errors.Join(err, h.Stop())
	}
	return h, nil
}

// Check runs haproxy -c, and returns what it printed, warnings included.
func Check(options Options) (string, error) {
	engine, err := engineFor(options)
	if err != nil {
		return "", err
	}
	return runOnce(engine, options.folders(), options.arguments("-c"))
}

func (o Options) folders(more ...string) []string {
	return append(append(more, o.Dir), o.Mounts...)
}

func (o Options) arguments(first ...string) []string {
	return append(append(first, "-f", o.Dir), o.Args...)
}

// String says what runs and how, as in "HAProxy 3.4 in Docker (pacer-haproxy:3.4)".
func (h *Instance) String() string {
	return fmt.Sprintf("HAProxy %s %s", h.options.Line, h.engine)
}

// Socket returns the path of the admin socket.
func (h *Instance) Socket() string { return Socket(h.options.Dir) }

func (h *Instance) masterSocket() string { return filepath.Join(h.scratch, "master.sock") }

func (h *Instance) logFile() string { return filepath.Join(h.scratch, "log") }

// Log returns all that HAProxy has printed.
func (h *Instance) Log() string {
	text, err := os.ReadFile(h.logFile())
	if err != nil {
		return err.Error()
	}
	return string(text)
}

// Command sends one line to the admin socket, and returns the reply without its final newlines.
// HAProxy's refusal is a reply, not an error.
func (h *Instance) Command(line string) (string, error) { return Command(h.Socket(), line) }

// Command is [Instance.Command] for any unix socket of an HAProxy.
func Command(socket, line string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var dialer net.Dialer
	conn, err := dialer.DialContext(ctx, "unix", socket)
	if err != nil {
		return "", err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if _, err := io.WriteString(conn, line+"\n"); err != nil {
		return "", err
	}
	reply, err := io.ReadAll(conn)
	return strings.TrimRight(string(reply), "\n"), err
}

// Info returns the fields of "show info", from the worker that serves now.
func (h *Instance) Info() (map[string]string, error) {
	reply, err := h.Command("show info")
	if err != nil {
		return nil, err
	}
	fields := map[string]string{}
	for line := range strings.Lines(reply) {
		name, value, _ := strings.Cut(line, ":")
		fields[name] = strings.TrimSpace(value)
	}
	if fields["Pid"] == "" {
		return nil, fmt.Errorf("show info answered %q", reply)
	}
	return fields, nil
}

// await polls until ready returns nil, HAProxy exits, or patience runs out.
func (h *Instance) await(what string, ready func() error) error {
	deadline := time.After(patience)
	for {
		err := ready()
		if err == nil {
			return nil
		}
		select {
		case <-h.run.exited:
			return fmt.Errorf("%s exited while awaiting %s:\n%s", h, what, h.Log())
		case <-deadline:
			return fmt.Errorf("%s: gave up awaiting %s: %w\n%s", h, what, err, h.Log())
		case <-time.After(5 * time.Millisecond):
		}
	}
}

// output runs a program to its end.
func output(argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	text, err := exec.CommandContext(ctx, argv[0], argv[1:]...).CombinedOutput()
	if err != nil {
		err = fmt.Errorf("%s: %w\n%s", strings.Join(argv, " "), err, text)
	}
	return string(text), err
}
