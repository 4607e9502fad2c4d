package e2e

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/netip"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

func zkWantState(t *testing.T, members []zkhealth.Member, want zkhealth.State) {
	t.Helper()
	if got := members[0]; got.State != want || (got.Detail == "") != want.Serving() {
		t.Fatalf("got %+v, want %s, with a detail unless it serves", got, want)
	}
}

func TestZooKeeperProbeOnNIO(t *testing.T) {
	server := zkStart(t, zookeeper.Options{}).Members[0]
	ensemble := zkAt(server.Addr)
	for range 1000 {
		zkWantState(t, zkProbe(t, ensemble), zkhealth.Standalone)
	}

	f := zkFollow(t, zkhealth.Config{}, zkApp(app.Service{ProbeZooKeeper: true}, server.Addr))
	zkAwait(t, "serving", f.app)

	zkMust(t, server.Freeze())
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	zkWantState(t, ensemble.Probe(ctx), zkhealth.TimedOut)

	server.Kill()
	zkWantState(t, zkProbe(t, ensemble), zkhealth.Refused)
	zkAwait(t, "failing", f.app)

	zkMust(t, server.Restart())
	zkAwait(t, "serving", f.app)
}

func TestZooKeeperProbeAtTheConnectionLimit(t *testing.T) {
	server := zkStart(t, zookeeper.Options{Settings: []string{"maxClientCnxns=1"}}).Members[0]
	zkClient(t, server.Addr)
	zkWantState(t, zkProbe(t, zkAt(server.Addr)), zkhealth.Empty)
}

func TestZooKeeperProbeOfAnotherProgram(t *testing.T) {
	addr := zkServe(t, func(conn net.Conn) {
		_, _ = io.ReadFull(conn, make([]byte, 4))
		_, _ = io.WriteString(conn, "HTTP/1.1 400 Bad Request\r\nMode: leader\r\n\r\n")
	})
	zkWantState(t, zkProbe(t, zkAt(addr)), zkhealth.Unrecognized)
}

func TestZooKeeperOnNettyAndTLS(t *testing.T) {
	servers := zkStart(t, zookeeper.Options{TLS: true})
	server := servers.Members[0]
	secure := zkhealth.Ensemble{Hosts: []string{server.TLSAddr}, TLS: servers.TLS}

	for name, ensemble := range map[string]zkhealth.Ensemble{"Netty": zkAt(server.Addr), "TLS": secure} {
		t.Run("1000 probes on "+name, func(t *testing.T) {
			for range 1000 {
				zkWantState(t, zkProbe(t, ensemble), zkhealth.Standalone)
			}
		})
	}

	for name, ensemble := range map[string]zkhealth.Ensemble{
		"no client certificate": {Hosts: secure.Hosts, TLS: &tls.Config{RootCAs: servers.TLS.RootCAs}},
		"an unknown authority":  {Hosts: secure.Hosts, TLS: &tls.Config{RootCAs: x509.NewCertPool(), Certificates: servers.TLS.Certificates}},
		"a clear-text port":     {Hosts: []string{server.Addr}, TLS: servers.TLS},
	} {
		t.Run(name, func(t *testing.T) { zkWantState(t, zkProbe(t, ensemble), zkhealth.TLSFailed) })
	}

	t.Run("a session verifies the name, despite another that does not resolve", func(t *testing.T) {
		ip, port, _ := net.SplitHostPort(server.TLSAddr)
		named := zkhealth.Ensemble{
			Hosts:    []string{"gone.test:" + port, zookeeper.HostName + ":" + port},
			TLS:      servers.TLS,
			Resolver: zkResolver(func() netip.Addr { return netip.MustParseAddr(ip) }),
		}
		members := zkProbe(t, named)
		zkWantState(t, members, zkhealth.Unreachable)
		zkWantState(t, members[1:], zkhealth.Standalone)

		conn := named.Connect()
		defer conn.Close()
		zkAwait(t, "<nil>", func() error { return conn.Create(t.Context(), "/secure", nil) })
	})

	t.Run("tasks are probed with TLS and without", func(t *testing.T) {
		app := zkApp(app.Service{ProbeZooKeeper: true}, server.TLSAddr, server.Addr)
		zkAwait(t, "serving serving", zkFollow(t, zkhealth.Config{Ensemble: secure}, app).app)
	})
}
