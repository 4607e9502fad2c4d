package main

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"slices"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/reconcile/haproxy"
	"github.com/pacer/pacer/reconcile/layout"
)

// proxy is one HAProxy under test.
type proxy struct {
	*haproxytest.Instance
	line, dir      string
	web            netip.AddrPort
	master, worker int
	log            *tail
}

func (p *proxy) start(args ...string) (err error) {
	p.Instance, err = haproxytest.Start(haproxytest.Options{Line: p.line, Dir: p.dir, Plain: true, Args: args, Mutable: []string{contenderLog}})
	if err != nil {
		return err
	}
	if err := p.findProcesses(); err != nil {
		return err
	}
	p.log, err = openTail(fmt.Sprintf("/proc/%d/fd/2", p.master))
	return err
}

func (p *proxy) close() error {
	if p.log != nil {
		p.log.close()
	}
	if p.Instance == nil {
		return nil
	}
	return p.Stop()
}

// findProcesses waits until any worker that a reload replaced has gone.
func (p *proxy) findProcesses() error {
	return rig.Await(patience, func() error {
		workers, err := p.PIDs()
		if err != nil {
			return err
		}
		if len(workers) > 1 {
			return fmt.Errorf("HAProxy has %d workers", len(workers))
		}
		p.worker = workers[0]
		p.master, err = unix.Getpgid(p.worker)
		return err
	})
}

// backendOf follows pacer's map if there is one, since a service may be on a spare backend.
func (p *proxy) backendOf(app string) (string, error) {
	reply, err := p.Command("get map " + layout.Map(haproxy.Bindings) + " " + serviceOf(app))
	if _, value, isMapped := strings.Cut(reply, `value="`); isMapped {
		value, _, _ = strings.Cut(value, `"`)
		backend, _, _ := strings.Cut(value, "|")
		return backend, err
	}
	return serviceOf(app), err
}

// readyServers returns the servers that can take traffic, in one backend or with "" in all. Each is
// named after the address that HAProxy reports.
func (p *proxy) readyServers(backend string) (map[string]bool, error) {
	const address, operation, admin, weight, port = 4, 5, 6, 7, 18
	reply, err := p.Command("show servers state " + backend)
	ready := map[string]bool{}
	for line := range strings.Lines(reply) {
		f := strings.Fields(line)
		if len(f) > port && f[operation] == "2" && f[admin] == "0" && f[weight] != "0" && strings.HasPrefix(f[address], "127.") {
			ready[strings.ReplaceAll(f[address], ".", "_")+"_"+f[port]] = true
		}
	}
	return ready, err
}

// confirm fails unless an app has n ready servers, and these among them.
func (p *proxy) confirm(app string, n int, servers ...string) error {
	backend, err := p.backendOf(app)
	if err != nil {
		return err
	}
	ready, err := p.readyServers(backend)
	for _, server := range servers {
		if !ready[server] {
			return errors.Join(err, fmt.Errorf("%s has no ready server %s", backend, server))
		}
	}
	if len(ready) != n {
		return errors.Join(err, fmt.Errorf("%s has %d ready servers, want %d", backend, len(ready), n))
	}
	return err
}

// confirmChecked fails while a server's first check is still to come, which is the last work of a fill.
// It is due within 2 s, and is skipped if the check has not been started by then.
func (p *proxy) confirmChecked() error {
	const age, result, state = 9, 11, 13
	const unknown, enabled = "0", "6"
	reply, err := p.Command("show servers state")
	for line := range strings.Lines(reply) {
		if f := strings.Fields(line); len(f) > state && f[state] == enabled && f[result] == unknown && slices.Contains([]string{"0", "1", "2"}, f[age]) {
			return fmt.Errorf("%s has not been checked yet", f[3])
		}
	}
	return err
}

// confirmTotal fails unless HAProxy has n ready servers in all.
func (p *proxy) confirmTotal(n int) error {
	ready, err := p.readyServers("")
	if err == nil && len(ready) != n {
		err = fmt.Errorf("HAProxy has %d ready servers, want %d", len(ready), n)
	}
	return err
}

// What HAProxy logs, as it does each thing.
const (
	loggedReady   = " is UP/READY"
	loggedDeleted = "Server deleted."
	loggedReload  = "Loading success."
)

// tail follows a growing file. It sleeps until the kernel tells of a write, and costs the writer
// nothing while nobody awaits.
type tail struct {
	file, writes *os.File
	notifier     int
}

func openTail(path string) (*tail, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	notifier, err := newNotifier()
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &tail{file, os.NewFile(uintptr(notifier), "inotify"), notifier}, nil
}

func (t *tail) close() { _, _ = t.file.Close(), t.writes.Close() }

// skip passes over all that has been written so far.
func (t *tail) skip() { _, _ = t.file.Seek(0, io.SeekEnd) }

// await returns the time at which it saw the nth line with some text, since the last skip.
func (t *tail) await(text string, n int) (time.Time, error) {
	unwatch, err := watchWrites(t.notifier, t.file)
	if err != nil {
		return time.Time{}, err
	}
	defer unwatch()
	_ = t.writes.SetReadDeadline(time.Now().Add(patience))
	var unread bytes.Buffer
	for notices := make([]byte, 256); ; {
		if _, err := unread.ReadFrom(t.file); err != nil {
			return time.Time{}, err
		}
		lines := unread.Next(bytes.LastIndexByte(unread.Bytes(), '\n') + 1)
		if n -= bytes.Count(lines, []byte(text)); n <= 0 {
			return time.Now(), nil
		}
		if _, err := t.writes.Read(notices); err != nil {
			return time.Time{}, fmt.Errorf("awaiting %q in HAProxy's log: %w", text, err)
		}
	}
}
