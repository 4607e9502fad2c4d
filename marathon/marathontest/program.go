package marathontest

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

const (
	never = 1000 * time.Hour
	// killGrace is how long a program that has closed its ports waits for its connections.
	killGrace = time.Minute
)

// program is the process behind a task. It gets one call of listen at most, and then one of stop.
type program struct {
	app, task string
	version   *version
	agent     netip.Addr
	addrs     []netip.AddrPort
	// fixedPorts are those that its checks name by number, on top of the allocated ones.
	fixedPorts []int

	// staging, opening, warming and preparing follow each other: then it runs, listens, is healthy and
	// is ready. firstCheck is for a check that Mesos runs, and counts from when it runs.
	staging, opening, warming, preparing, firstCheck time.Duration
	isStopping, isSpoilt                             atomic.Bool
	// requests counts those since it was spoilt.
	requests atomic.Int64

	listeningSince time.Time
	listeners      []net.Listener
	servers        []*http.Server
	cutStreams     context.CancelFunc
	// accepting counts the goroutines that accept, and busy the connections and streams.
	accepting, busy sync.WaitGroup
}

// newProgram draws a program's times. It is slow only in ways that its checks can see, since otherwise
// Marathon itself would call it fit too early.
func (s *Scheduler) newProgram(t *task) *program {
	a, checks, pace := t.app, t.version.HealthChecks, s.options.Pace
	p := &program{app: a.id, task: t.ID, version: t.version, staging: a.upTo(pace)}
	if len(checks) > 0 || t.awaitsReadiness {
		p.opening = a.upTo(pace)
	}
	if len(checks) > 0 {
		p.firstCheck = a.upTo(min(checks[0].interval(), 5*time.Second))
	}
	if slices.ContainsFunc(checks, func(c HealthCheck) bool { return !strings.HasSuffix(c.Protocol, "TCP") }) {
		p.warming = a.upTo(pace)
	}
	if t.awaitsReadiness {
		p.preparing = a.upTo(pace)
	}
	switch {
	case !t.version.Broken:
	case p.preparing > 0:
		p.preparing = never
	case p.warming > 0:
		p.warming = never
	default:
		p.opening = never
	}
	for _, c := range checks {
		if c.Port != 0 && p.mapped(c) < 0 && !slices.Contains(p.fixedPorts, c.Port) {
			p.fixedPorts = append(p.fixedPorts, c.Port)
		}
	}
	s.agents.place(p, len(t.version.Ports), a.random)
	return p
}

// mapped returns the position of the declared port that a check goes to, or -1 if it is none of them.
func (p *program) mapped(c HealthCheck) int {
	switch {
	case c.Port == 0:
		return c.PortIndex
	case c.byMesos() && p.version.Network == Bridge:
		return slices.IndexFunc(p.version.Ports, func(port Port) bool { return port.Container == c.Port })
	default:
		return -1
	}
}

func (p *program) hasListenedFor(d time.Duration) bool {
	return !p.listeningSince.IsZero() && time.Since(p.listeningSince) >= d
}

func (p *program) isHealthy() bool { return p.hasListenedFor(p.warming) && !p.isStopping.Load() }
func (p *program) isReady() bool   { return p.hasListenedFor(p.warming + p.preparing) }

// certificates borrows httptest's, for ports with an HTTPS check.
var certificates = sync.OnceValue(func() []tls.Certificate {
	server := httptest.NewTLSServer(nil)
	defer server.Close()
	return server.TLS.Certificates
})

// listen opens all ports. One that an HTTPS check goes to speaks only TLS.
func (p *program) listen() error {
	ctx, cancel := context.WithCancel(context.Background())
	p.listeningSince, p.cutStreams = time.Now(), cancel
	addrs := slices.Clone(p.addrs)
	for _, port := range p.fixedPorts {
		addrs = append(addrs, netip.AddrPortFrom(p.agent, uint16(port)))
	}
	for i, addr := range addrs {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", addr.String())
		if err != nil {
			return err
		}
		var paths []string
		secure := false
		for _, c := range p.version.HealthChecks {
			if at := p.mapped(c); c.speaksHTTP() && (at == i || at < 0 && c.Port == int(addr.Port())) {
				paths, secure = append(paths, cmp.Or(c.Path, "/")), secure || strings.HasSuffix(c.Protocol, "HTTPS")
			}
		}
		if secure {
			listener = tls.NewListener(listener, &tls.Config{Certificates: certificates(), MinVersion: tls.VersionTLS12})
		}
		server := &http.Server{
			Handler:     http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { p.serve(w, r, i, paths) }),
			BaseContext: func(net.Listener) context.Context { return ctx },
			ConnState:   p.countConnection, ReadHeaderTimeout: killGrace, ErrorLog: log.New(io.Discard, "", 0),
		}
		p.listeners, p.servers = append(p.listeners, listener), append(p.servers, server)
		p.accepting.Go(func() { _ = server.Serve(listener) })
	}
	return nil
}

func (p *program) countConnection(_ net.Conn, state http.ConnState) {
	switch state {
	case http.StateNew:
		p.busy.Add(1)
	case http.StateClosed, http.StateHijacked:
		p.busy.Done()
	default:
	}
}

// stop does what the program does on its signal, and returns when it has ended. abort cuts that short.
func (p *program) stop(stopTime time.Duration, abort <-chan struct{}) {
	p.isStopping.Store(true)
	late := time.After(stopTime)
	linger := func() {
		select {
		case <-late:
		case <-abort:
		}
	}
	switch p.version.Stop {
	case StopGracefully:
		p.close(killGrace, abort)
	case StopAtOnce:
		p.close(0, abort)
	case StopAfterClosing:
		p.close(killGrace, abort)
		linger()
	case StopAfter503:
		linger()
		p.close(0, abort)
	}
}

// close stops listening, and waits for requests and streams to finish, for at most grace. Unlike
// [http.Server.Shutdown], it answers a request that arrives late on a connection that it has accepted.
func (p *program) close(grace time.Duration, abort <-chan struct{}) {
	if p.cutStreams == nil {
		return
	}
	for i, listener := range p.listeners {
		_ = listener.Close()
		p.servers[i].SetKeepAlivesEnabled(false)
	}
	p.accepting.Wait()
	idle := make(chan struct{})
	go func() { p.busy.Wait(); close(idle) }()
	select {
	case <-idle:
	case <-abort:
	case <-time.After(grace):
	}
	p.cutStreams()
	for _, server := range p.servers {
		_ = server.Close()
	}
	<-idle
}

func (p *program) serve(w http.ResponseWriter, r *http.Request, port int, checkPaths []string) {
	status, passes := http.StatusOK, p.isReady()
	switch {
	case p.isStopping.Load() && p.version.Stop == StopAfter503:
		status, passes = http.StatusServiceUnavailable, true
	case slices.Contains(checkPaths, r.URL.Path):
		passes = p.isHealthy()
	case r.URL.Path != "/" && (r.URL.Path != readinessPath || !p.version.ReadinessCheck):
		status = http.StatusNotFound
	case r.URL.Path == "/" && p.isSpoilt.Load():
		passes = passes && p.requests.Add(1)%2 == 0
	case passes && r.Header.Get("Upgrade") == "echo":
		p.echo(w, r)
		return
	}
	if !passes {
		status = http.StatusInternalServerError
	}
	reply(w, status, encode(object{"App": p.app, "Task": p.task, "Version": stamp(p.version.revision.version), "Port": p.version.portName(port)}))
}

func (p *program) echo(w http.ResponseWriter, r *http.Request) {
	p.busy.Add(1)
	defer p.busy.Done()
	conn, buffered, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	defer context.AfterFunc(r.Context(), func() { _ = conn.Close() })()
	_, _ = fmt.Fprintf(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\nTask: %s\r\n\r\n", p.task)
	_, _ = io.Copy(conn, buffered)
}
