package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strconv"
	"time"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
)

// scene is one measure at one size. It owns all that is started for it.
type scene struct {
	options
	size shape
	// line is the HAProxy of new proxies, if it is not haproxyLine.
	line string
	// marathon shapes new clusters, and sink is the port of their tasks.
	marathon marathontest.Options
	sink     *rig.Sink
	rows     []*row
	cleanups []func() error
}

func (s *scene) onClose(cleanup func()) {
	s.cleanups = append(s.cleanups, func() error { cleanup(); return nil })
}

// close leaves the scene ready for use again.
func (s *scene) close() (err error) {
	for _, cleanup := range slices.Backward(s.cleanups) {
		err = errors.Join(err, cleanup())
	}
	s.cleanups = nil
	debug.FreeOSMemory()
	return err
}

// share is the number of samples for something slow: a part of -samples, and less in a large cluster.
func (s *scene) share(divisor int) int {
	if s.size.tasks() > standard.tasks() {
		divisor *= 3
	}
	return (s.samples + divisor - 1) / divisor
}

func (s *scene) newCluster() *cluster {
	c := newCluster(s.size, s.marathon, s.sink.Port)
	s.onClose(c.Close)
	return c
}

func (s *scene) newProxy() (*proxy, error) {
	dir, err := os.MkdirTemp("", "bench")
	if err != nil {
		return nil, err
	}
	p := &proxy{line: cmp.Or(s.line, haproxyLine), dir: dir, web: netip.AddrPortFrom(haproxytest.Loopback(), 8080)}
	s.cleanups = append(s.cleanups, func() error { return errors.Join(p.close(), os.RemoveAll(dir)) })
	return p, nil
}

// emptyProxy runs what "pacer config" writes. Service ports are off, as the references have none.
func (s *scene) emptyProxy(flags ...string) (*proxy, error) {
	p, err := s.newProxy()
	if err != nil {
		return nil, err
	}
	err = s.runPacer(append([]string{
		"config", "--haproxy-version", p.line, "--out", p.dir, "--socket", haproxytest.Socket(p.dir),
		"--bind", p.web.Addr().String(), "--http-port", strconv.Itoa(int(p.web.Port())), "--https-port", "8443", "--service-ports", "0",
	}, flags...)...)
	if err != nil {
		return nil, err
	}
	return p, p.start()
}

// spareFlags make "pacer config" write spare backends, enough for the cluster and for new apps.
func (s *scene) spareFlags() []string {
	return []string{"--dataplane", "--spare-profile", "http-roundrobin=" + strconv.Itoa(s.size.Apps+s.samples)}
}

func (s *scene) runPacer(args ...string) error {
	if out := s.pacer.Run(args...); out.Status != 0 {
		return fmt.Errorf("pacer %s exited with %d: %s", args[0], out.Status, out.Stderr)
	}
	return nil
}

func reconcileArgs(c *cluster, socket string) []string {
	return []string{"reconcile", "--marathon", c.URL, "--haproxy", socket}
}

// contender is a process that keeps some HAProxies in step with a Marathon of its own.
type contender struct {
	name    string
	cluster *cluster
	proxies []*proxy
	process *os.Process
	// isStopped is set once it has been told to exit.
	isStopped bool
}

func (c *contender) reloads() bool { return c.name == "reload" }

// startPacer runs pacer with its default flags, on one HAProxy.
func (s *scene) startPacer(name string, configFlags ...string) (*contender, error) {
	p, err := s.emptyProxy(configFlags...)
	if err != nil {
		return nil, err
	}
	c := &contender{name: name, cluster: s.newCluster(), proxies: []*proxy{p}}
	return c, s.launchPacer(c, "--haproxy", p.Socket())
}

func (s *scene) launchPacer(c *contender, flags ...string) error {
	listen := netip.AddrPortFrom(haproxytest.Loopback(), 8000).String()
	return s.launch(c, s.pacer, append([]string{"run", "--marathon", c.cluster.URL, "--listen", listen}, flags...)...)
}

// startReference runs reload or floor, on an HAProxy that starts with the whole cluster.
func (s *scene) startReference(role string) (*contender, error) {
	p, err := s.newProxy()
	if err != nil {
		return nil, err
	}
	c := &contender{name: role, cluster: s.newCluster(), proxies: []*proxy{p}}
	if err := renderPlain(c.cluster.URL, p.dir, p.web.String()); err != nil {
		return nil, err
	}
	if err := p.start("-S", masterSocket(p.dir)); err != nil {
		return nil, err
	}
	return c, s.launch(c, self, role, c.cluster.URL, p.dir, p.web.String())
}

const self rig.Binary = "/proc/self/exe"

const contenderLog = "contender.log"

// launch returns once the contender follows the events, HAProxy has every task, and both are at rest.
func (s *scene) launch(c *contender, program rig.Binary, args ...string) error {
	log, err := os.Create(filepath.Join(c.proxies[0].dir, contenderLog))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd := program.Command(context.Background(), args...)
	cmd.Stderr = log
	if err := cmd.Start(); err != nil {
		return err
	}
	c.process = cmd.Process
	s.cleanups = append(s.cleanups, func() error {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); cmd.ProcessState.Exited() && !c.isStopped {
			text, _ := os.ReadFile(log.Name())
			return fmt.Errorf("%s exited by itself: %s", c.name, text[max(0, len(text)-2000):])
		}
		return nil
	})
	return rig.Await(patience, func() error {
		if err := c.awaitRest(); err != nil {
			return err
		}
		if c.cluster.Stats().Streams == 0 {
			return fmt.Errorf("%s does not follow the events", c.name)
		}
		for _, p := range c.proxies {
			if err := errors.Join(p.confirmTotal(s.size.tasks()), p.confirmChecked()); err != nil {
				return err
			}
		}
		return nil
	})
}

// cpu is the time that the contender, its HAProxies and all their finished children have used.
func (c *contender) cpu() (time.Duration, error) {
	pids := []int{c.process.Pid}
	for _, p := range c.proxies {
		pids = append(pids, p.master, p.worker)
	}
	return cpuTime(pids...)
}

// awaitRest waits for a stretch with next to no work, which is longer than pacer's pause between lists.
func (c *contender) awaitRest() error {
	const stretch = 300 * time.Millisecond
	return rig.Await(patience, func() error {
		before, errBefore := cpuTime(c.process.Pid)
		time.Sleep(stretch)
		after, errAfter := cpuTime(c.process.Pid)
		if after-before > stretch/10 {
			return fmt.Errorf("%s is still busy", c.name)
		}
		return errors.Join(errBefore, errAfter)
	})
}
