package e2e

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/netip"
	"testing"

	"github.com/pacer/pacer/e2e/internal/machine"
	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

// zkAddresses is a resolver that gives every name the same addresses.
type zkAddresses []netip.Addr

func (a zkAddresses) LookupNetIP(context.Context, string, string) ([]netip.Addr, error) {
	return a, nil
}

// zkNamed is an ensemble of one name, for addresses that have the same port.
func zkNamed(addrs ...string) zkhealth.Ensemble {
	var ips zkAddresses
	for _, addr := range addrs {
		ips = append(ips, netip.MustParseAddrPort(addr).Addr())
	}
	return zkhealth.Ensemble{Hosts: []string{fmt.Sprint("zk.test:", netip.MustParseAddrPort(addrs[0]).Port())}, Resolver: ips}
}

func zkNeedManyAddresses(t *testing.T) {
	t.Helper()
	if err := machine.CheckLinux(); err != nil {
		t.Skip(err)
	}
}

func TestZooKeeperNameOfAnEnsemble(t *testing.T) {
	zkNeedManyAddresses(t)
	servers := zkStart(t, zookeeper.Options{Members: 3, OnePort: true})
	named := zkNamed(servers.Addrs()...)
	f := zkFollow(t, zkhealth.Config{Ensemble: named, ServicePort: 2181}, zkApp(app.Service{}))
	zkAwait(t, "serving serving serving", f.members)

	servers.Members[0].Kill()
	zkAwait(t, "missing serving serving", f.members)
	zkAwait(t, "yes", func() zkhealth.Verdict { return f.Status().Quorum })
	conn := zkConnect(t, named)
	zkAwait(t, "<nil>", func() error { return conn.Create(t.Context(), "/named", nil) })
}

func TestZooKeeperNameOfOneMachine(t *testing.T) {
	zkNeedManyAddresses(t)
	server := zkStart(t, zookeeper.Options{}).Members[0]
	own := netip.MustParseAddrPort(server.Addr)
	second, err := net.Listen("tcp", netip.AddrPortFrom(own.Addr().Next(), own.Port()).String())
	zkMust(t, err)
	defer second.Close()
	go func() {
		for client, err := second.Accept(); err == nil; client, err = second.Accept() {
			if upstream, err := net.Dial("tcp", server.Addr); err == nil {
				_, _ = io.CopyN(upstream, client, 4)
				_, _ = io.Copy(client, upstream)
				_ = upstream.Close()
			}
			_ = client.Close()
		}
	}()

	members := zkProbe(t, zkNamed(server.Addr, second.Addr().String()))
	if len(members) != 1 || zkhealth.Quorum(members) != zkhealth.Yes {
		t.Errorf("got %+v", members)
	}
}
