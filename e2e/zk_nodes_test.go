package e2e

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/netip"
	"slices"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

func TestZooKeeperNodes(t *testing.T) {
	servers := zkStart(t, zookeeper.Options{})
	t.Run("watching and writing", func(t *testing.T) { zkTestWatch(t, servers) })
	t.Run("registrations", func(t *testing.T) { zkTestRegistrations(t, servers) })
	t.Run("digest", func(t *testing.T) { zkTestDigest(t, servers) })
	t.Run("election", func(t *testing.T) { zkTestElection(t, servers) })
	t.Run("wiped data and a new address", func(t *testing.T) { zkTestWipe(t, servers) })
}

func zkConnect(t *testing.T, e zkhealth.Ensemble) *zkhealth.Conn {
	conn := e.Connect()
	t.Cleanup(conn.Close)
	return conn
}

func zkParse(t *testing.T, url string) zkhealth.Ensemble {
	t.Helper()
	ensemble, err := zkhealth.ParseURL(url)
	zkMust(t, err)
	return ensemble
}

// zkWatch returns a function that prints what a watch last delivered.
func zkWatch(t *testing.T, conn *zkhealth.Conn, path string) func() any {
	var last atomic.Value
	var watching sync.WaitGroup
	t.Cleanup(watching.Wait)
	watching.Go(func() {
		conn.Watch(t.Context(), path, func(nodes []zkhealth.Node, err error) {
			var pairs []string
			for _, node := range nodes {
				pairs = append(pairs, node.Name+"="+string(node.Data))
			}
			if err != nil {
				pairs = []string{"error"}
			}
			last.Store(fmt.Sprint(pairs))
		})
	})
	return last.Load
}

func zkTestWatch(t *testing.T, servers *zookeeper.Ensemble) {
	ctx, conn := t.Context(), zkConnect(t, zkParse(t, servers.URL()+"/deep/root"))
	seen := zkWatch(t, conn, "/rules")
	zkAwait(t, "[]", seen)

	zkMust(t, conn.Create(ctx, "/rules/b", []byte("1")))
	zkMust(t, conn.Create(ctx, "/rules/a", []byte("2")))
	zkAwait(t, "[a=2 b=1]", seen)
	if data, _, err := zkClient(t, servers.Addrs()...).Get("/deep/root/rules/a"); string(data) != "2" {
		t.Errorf("below the chroot, another client reads %q, %v", data, err)
	}
	for i := range 100 {
		zkMust(t, conn.Set(ctx, "/rules/b", fmt.Append(nil, i)))
	}
	zkAwait(t, "[a=2 b=99]", seen)

	for _, path := range []string{"/rules/a", "/rules/b", "/rules"} {
		zkMust(t, conn.Delete(ctx, path))
	}
	zkAwait(t, "[]", seen)
	zkMust(t, conn.Create(ctx, "/rules/a", []byte("again")))
	zkAwait(t, "[a=again]", seen)

	if err := conn.Create(ctx, "/rules/a", nil); !errors.Is(err, fs.ErrExist) {
		t.Errorf("creating twice: %v", err)
	}
	if err := conn.Set(ctx, "/rules/b", nil); !errors.Is(err, fs.ErrNotExist) {
		t.Errorf("setting a missing node: %v", err)
	}
	if err := conn.Create(ctx, "/../outside", nil); err == nil {
		t.Error("a path left the chroot")
	}
	conn.Close()
	if _, err := conn.List(ctx, "/rules"); !errors.Is(err, net.ErrClosed) {
		t.Errorf("listing after Close: %v", err)
	}
}

func zkTestRegistrations(t *testing.T, servers *zookeeper.Ensemble) {
	app := zkApp(app.Service{Registry: "/cart"}, "127.0.0.2:1", "127.0.0.2:2", "127.0.0.2:3", "127.0.0.2:4")
	app.Services[0].Tasks[2].Host = "agent.test"
	f := zkFollow(t, zkhealth.Config{Ensemble: zkParse(t, servers.URL()+"/services")}, app)
	f.Settle(t.Context())
	if got := zkStates(f.Judge(app)); got != "missing missing missing missing" {
		t.Fatalf("once settled: %s", got)
	}

	owner := zkClient(t, servers.Addrs()...)
	zkCreate(t, owner, "/services/cart/member_", `{"serviceEndpoint":{"host":"127.0.0.2","port":1},"status":"ALIVE"}`, zk.FlagEphemeralSequential)
	zkCreate(t, owner, "/services/cart/nerve", `{"host":"127.0.0.2","port":"2","weight":20}`, zk.FlagEphemeral)
	zkCreate(t, owner, "/services/cart/curator", `{"address":"Agent.test","port":3,"sslPort":null,"payload":null}`, zk.FlagEphemeral)
	zkAwait(t, "serving serving*20 serving missing", f.app)

	_, err := owner.Set("/services/cart/nerve", []byte(`{"host":"127.0.0.2","port":2,"weight":5}`), -1)
	zkMust(t, err)
	zkCreate(t, owner, "/services/cart/static", `{"address":"127.0.0.2","port":4}`, zk.FlagPersistent)
	zkAwait(t, "serving serving*5 serving missing zk-bad-registration", f.app)

	owner.Close()
	zkAwait(t, "missing missing missing missing zk-bad-registration", f.app)
}

func zkTestDigest(t *testing.T, servers *zookeeper.Ensemble) {
	owner := zkClient(t, servers.Addrs()...)
	zkMust(t, owner.AddAuth("digest", []byte("pacer:p@ss/word")))
	zkCreate(t, owner, "/private/one", `{"host":"127.0.0.2","port":1}`, zk.FlagEphemeral)
	_, err := owner.SetACL("/private", zk.AuthACL(zk.PermAll), -1)
	zkMust(t, err)

	app := zkApp(app.Service{Registry: "/private"}, "127.0.0.2:1")
	right := zkParse(t, "zk://pacer:p%40ss%2Fword@"+servers.Members[0].Addr)
	wrong := zkParse(t, "zk://pacer:other@"+servers.Members[0].Addr)
	zkAwait(t, "serving", zkFollow(t, zkhealth.Config{Ensemble: right}, app).app)
	denied := zkFollow(t, zkhealth.Config{Ensemble: wrong}, app)
	zkAwait(t, "unknown zk-registry-unreadable", denied.app)
	_, err = owner.SetACL("/private", zk.WorldACL(zk.PermAll), -1)
	zkMust(t, err)
	zkAwait(t, "serving", denied.app)

	// Marathon decodes nothing in its URL, and lets only its own user read its nodes.
	for i, password := range []string{"50%off", "p%40ss", "a b,c/d:e#"} {
		marathon, root := zkClient(t, servers.Addrs()...), fmt.Sprint("/marathon", i)
		zkMust(t, marathon.AddAuth("digest", []byte("marathon:"+password)))
		zkCreate(t, marathon, root+"/leader-curator/_c_0-latch-", "a.test:8080", zk.FlagEphemeralSequential)
		_, err = marathon.SetACL(root+"/leader-curator", zk.AuthACL(zk.PermAll), -1)
		zkMust(t, err)
		_, err = zkParse(t, "zk://marathon:"+password+"@"+servers.Members[0].Addr+root).FindMarathon(t.Context())
		zkMust(t, err)
	}

	zkMust(t, zkConnect(t, right).Create(t.Context(), "/owned/rule", []byte("x")))
	stranger := zkConnect(t, wrong)
	zkAwait(t, "[rule=x]", zkWatch(t, stranger, "/owned"))
	if err := stranger.Delete(t.Context(), "/owned/rule"); !errors.Is(err, fs.ErrPermission) {
		t.Errorf("deleting another user's node: %v", err)
	}
}

func zkTestElection(t *testing.T, servers *zookeeper.Ensemble) {
	marathon, ensemble := zkClient(t, servers.Addrs()...), zkParse(t, servers.URL()+"/marathon")
	if hosts, err := ensemble.FindMarathon(t.Context()); err == nil {
		t.Errorf("found %v before any election", hosts)
	}
	expect := func(want ...string) {
		t.Helper()
		if got, err := ensemble.FindMarathon(t.Context()); !slices.Equal(got, want) {
			t.Errorf("got %v, %v; want %v", got, err, want)
		}
	}
	zkCreate(t, marathon, "/marathon/leader/member_", "old-b.test:8080", zk.FlagEphemeralSequential)
	zkCreate(t, marathon, "/marathon/leader/member_", "old-a.test:8080", zk.FlagEphemeralSequential)
	zkCreate(t, marathon, "/marathon/leader/member_-00000000", "marker.test:8080", zk.FlagEphemeral)
	expect("old-b.test:8080", "old-a.test:8080")

	zkCreate(t, marathon, "/marathon/leader-curator/_c_ffff-latch-", "b.test:8080", zk.FlagEphemeralSequential)
	zkCreate(t, marathon, "/marathon/leader-curator/_c_8888-latch-", "c.test/path:8080", zk.FlagEphemeralSequential)
	zkCreate(t, marathon, "/marathon/leader-curator/_c_0000-latch-", "a.test:8443", zk.FlagEphemeralSequential)
	expect("b.test:8080", "a.test:8443")
}

func zkTestWipe(t *testing.T, servers *zookeeper.Ensemble) {
	server := servers.Members[0]
	actual := netip.MustParseAddrPort(server.Addr)
	var moved atomic.Bool
	conn := zkConnect(t, zkhealth.Ensemble{
		Hosts: []string{fmt.Sprint(zookeeper.HostName, ":", actual.Port())},
		Resolver: zkResolver(func() netip.Addr {
			if moved.Load() {
				return actual.Addr()
			}
			return actual.Addr().Next()
		}),
	})
	seen := zkWatch(t, conn, "/data")
	zkAwait(t, "[error]", seen)
	moved.Store(true)
	zkAwait(t, "[]", seen)
	zkMust(t, conn.Create(t.Context(), "/data/before", nil))
	zkAwait(t, "[before=]", seen)

	zkMust(t, server.Wipe())
	zkAwait(t, "[error]", seen)
	zkMust(t, server.Restart())
	zkAwait(t, "[]", seen)
	zkMust(t, conn.Create(t.Context(), "/data/after", nil))
	zkAwait(t, "[after=]", seen)
}
