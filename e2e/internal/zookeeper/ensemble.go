// Package zookeeper runs real ZooKeeper servers on loopback, for tests and the demo. It needs Java
// and ZooKeeper's jars, which e2e/setup.sh finds or installs.
package zookeeper

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"github.com/pacer/pacer/e2e/internal/machine"
)

// Options say what kind of ensemble to start. The zero value is one standalone NIO server.
type Options struct {
	// Members is the number of voters.
	Members int
	Netty   bool
	// TLS gives each member a second port, which demands a client certificate. It implies Netty.
	TLS bool
	// ReadOnly lets a member without a quorum serve reads.
	ReadOnly bool
	// OnePort gives each member's clear-text port the same number, on an address of its own, so that one
	// name can stand for them all. It needs Linux.
	OnePort bool
	// Settings are further lines for zoo.cfg.
	Settings []string
}

// A silent member is given up after 4 s, and sessions last from 1 s to 10 s: short enough for quick
// tests, and long enough that busy cores alone cause no election.
const baseSettings = `tickTime=500
initLimit=40
syncLimit=8
forceSync=no
preAllocSize=1024
maxClientCnxns=0
admin.enableServer=false`

// Ensemble is a set of running servers.
type Ensemble struct {
	Members []*Member
	// With [Options.TLS], TLS is what a client needs, and the files hold the same in PEM form.
	TLS                       *tls.Config
	CAFile, CertFile, KeyFile string

	dir string
}

// Start starts an ensemble and waits until every member serves. The context bounds only that wait.
func Start(ctx context.Context, options Options) (*Ensemble, error) {
	found, err := find()
	if err != nil {
		return nil, err
	}
	dir, err := os.MkdirTemp("", "pacer-zookeeper-")
	if err != nil {
		return nil, err
	}
	e := &Ensemble{dir: dir}
	if err := e.start(ctx, found, options); err != nil {
		e.Close()
		return nil, err
	}
	return e, nil
}

func (e *Ensemble) start(ctx context.Context, found installation, options Options) error {
	// An address of its own keeps other programs off the ports of a member that is down.
	ip := net.IPv4(127, byte(100+rand.N(100)), byte(rand.N(256)), byte(1+rand.N(254)))
	if machine.CheckLinux() != nil {
		ip = net.IPv4(127, 0, 0, 1)
	}
	size := max(options.Members, 1)
	ports, err := freePorts(ip, 4*size)
	if err != nil {
		return err
	}
	shared := []string{baseSettings}
	if options.Netty || options.TLS {
		shared = append(shared, "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory")
	}
	if options.TLS {
		if err := e.issueCertificate(ip); err != nil {
			return err
		}
		shared = append(shared, "ssl.keyStore.location="+e.keyStore(), "ssl.trustStore.location="+e.CAFile)
	}
	if size > 1 {
		for i := range size {
			shared = append(shared, fmt.Sprintf("server.%d=%s:%d:%d", i+1, ip, ports[4*i+2], ports[4*i+3]))
		}
	}
	shared = append(shared, options.Settings...)

	for i := range size {
		id := strconv.Itoa(i + 1)
		clientIP, clientPort := ip, ports[4*i]
		if options.OnePort {
			clientIP, clientPort = slices.Clone(ip.To4()), ports[0]
			clientIP[3] = byte(1 + i)
		}
		m := &Member{installation: found, Addr: fmt.Sprintf("%s:%d", clientIP, clientPort), dir: filepath.Join(e.dir, id), readOnly: options.ReadOnly}
		own := fmt.Sprintf("dataDir=%s\nclientPortAddress=%s\nclientPort=%d\n", m.dir, clientIP, clientPort)
		if options.TLS {
			m.TLSAddr = fmt.Sprintf("%s:%d", ip, ports[4*i+1])
			own += fmt.Sprintf("secureClientPortAddress=%s\nsecureClientPort=%d\n", ip, ports[4*i+1])
		}
		e.Members = append(e.Members, m)
		if err := errors.Join(
			os.Mkdir(m.dir, 0o700),
			os.WriteFile(m.file("myid"), []byte(id), 0o600),
			os.WriteFile(m.file("hosts"), fmt.Appendf(nil, "127.0.0.1 localhost\n%s %s\n", ip, HostName), 0o600),
			os.WriteFile(m.file("zoo.cfg"), []byte(own+strings.Join(shared, "\n")+"\n"), 0o600),
		); err != nil {
			return err
		}
		if err := m.Restart(); err != nil {
			return err
		}
	}
	return e.WaitServing(ctx)
}

func freePorts(ip net.IP, count int) ([]int, error) {
	ports := make([]int, count)
	for i := range ports {
		listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: ip})
		if err != nil {
			return nil, err
		}
		defer listener.Close() // All stay open until the end, so that they differ.
		ports[i] = listener.Addr().(*net.TCPAddr).Port
	}
	return ports, nil
}

// Addrs returns each member's clear-text client address.
func (e *Ensemble) Addrs() []string {
	addrs := make([]string, len(e.Members))
	for i, m := range e.Members {
		addrs[i] = m.Addr
	}
	return addrs
}

// URL returns zk://host:port,... with no path.
func (e *Ensemble) URL() string {
	return "zk://" + strings.Join(e.Addrs(), ",")
}

// WaitServing waits until every member serves.
func (e *Ensemble) WaitServing(ctx context.Context) error {
	for _, m := range e.Members {
		if err := m.WaitServing(ctx); err != nil {
			return err
		}
	}
	return nil
}

// Roles waits until every member serves under one leader, and says who is who.
func (e *Ensemble) Roles(ctx context.Context) (leader *Member, followers []*Member, err error) {
	err = poll(ctx, func() bool {
		leader, followers = nil, nil
		for _, m := range e.Members {
			switch m.Mode(ctx) {
			case "leader":
				leader = m
			case "follower":
				followers = append(followers, m)
			}
		}
		return leader != nil && len(followers) == len(e.Members)-1
	})
	if err != nil {
		return nil, nil, fmt.Errorf("waiting for one leader that all others follow: %w", err)
	}
	return leader, followers, nil
}

// Close kills every member and removes their data.
func (e *Ensemble) Close() {
	for _, m := range e.Members {
		m.Kill()
	}
	_ = os.RemoveAll(e.dir)
}
