package e2e

import (
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"
	"github.com/rs/zerolog"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/marathon/marathontest"
)

const (
	logTrust   = "ZooKeeper has a quorum"
	logHolding = `"message":"removals are held"`
)

// The scenarios share an ensemble, and each leaves it whole.
func TestSidecarWithZooKeeper(t *testing.T) {
	t.Parallel()
	ensemble, err := zookeeper.StartFor(t, zookeeper.Options{Members: 3})
	zkMust(t, err)
	t.Cleanup(ensemble.Close)
	for _, scenario := range []struct {
		name string
		play func(*zkDrill)
	}{
		{"presence", (*zkDrill).presence},
		{"draining", (*zkDrill).draining},
		{"finding Marathon", (*zkDrill).findMarathon},
		{"an expired session", (*zkDrill).expiredSession},
		{"a frozen leader", (*zkDrill).frozenLeader},
		{"quorum loss", (*zkDrill).quorumLoss},
		{"ZooKeeper as a service", (*zkDrill).asAService},
	} {
		t.Run(scenario.name, func(t *testing.T) {
			z := &zkDrill{drill: newDrill(t, setup{marathon: marathontest.Options{Nodes: 2}}), ensemble: ensemble}
			z.leader, z.followers, err = ensemble.Roles(t.Context())
			z.must(err)
			z.registry = "/services/" + z.addr.String()
			t.Cleanup(z.mend)
			scenario.play(z)
		})
	}
}

type zkDrill struct {
	*drill
	ensemble  *zookeeper.Ensemble
	leader    *zookeeper.Member
	followers []*zookeeper.Member
	registry  string
	killed    []*zookeeper.Member
}

func (z *zkDrill) kill(members ...*zookeeper.Member) {
	for _, member := range members {
		member.Kill()
	}
	z.killed = append(z.killed, members...)
}

func (z *zkDrill) mend() {
	z.leader.Thaw()
	for _, member := range z.killed {
		z.must(member.Restart())
	}
	z.killed = nil
}

func nerveRegistration(task *rig.Task, more string) string {
	return fmt.Sprintf(`{"host":%q,"port":%d%s}`, task.Addr.Addr(), task.Addr.Port(), more)
}

// register enters tasks in the registry, for as long as the client's session lasts.
func (z *zkDrill) register(client *zk.Conn, tasks ...*rig.Task) *zk.Conn {
	z.t.Helper()
	for _, task := range tasks {
		zkCreate(z.t, client, z.registry+"/"+task.ID+"-", nerveRegistration(task, ""), zk.FlagEphemeralSequential)
	}
	return client
}

// frailClient cannot reconnect, so its session expires after the first break.
func (z *zkDrill) frailClient(server string) *zk.Conn {
	z.t.Helper()
	hasDialled := false
	dial := func(network, address string, timeout time.Duration) (net.Conn, error) {
		if hasDialled {
			return nil, net.ErrClosed
		}
		hasDialled = true
		return net.DialTimeout(network, address, timeout)
	}
	client, _, err := zk.Connect([]string{server}, 4*time.Second, zk.WithDialer(dial), zk.WithLogger(&zerolog.Logger{}))
	z.must(err)
	z.t.Cleanup(client.Close)
	zkAwait(z.t, zk.StateHasSession.String(), client.State)
	return client
}

func (z *zkDrill) deployRegistered(n int) []*rig.Task {
	return z.deploy(webApp("/web", 10000, "PACER_0_ZK_PATH", z.registry), n)
}

// expectResumed has a task leave the registry, which only takes it out once the doubt is over.
func (z *zkDrill) expectResumed(server string, tasks []*rig.Task) {
	z.t.Helper()
	passing := z.grow("/web")
	client := z.register(zkClient(z.t, server), passing)
	z.awaitServers("web_10000", append(tasks, passing)...)
	client.Close()
	z.awaitServers("web_10000", tasks...)
	z.expectKept(tasks...)
}

func (z *zkDrill) presence() {
	tasks := z.deployRegistered(3)
	client := z.register(zkClient(z.t, z.leader.Addr), tasks[0])
	z.reconcile("--zk", z.ensemble.URL())
	z.awaitServers("web_10000", tasks[0])

	z.start(append([]string{"--zk", z.ensemble.URL(), "--zk-grace", "1s"}, eventsOnly...)...)
	z.awaitLog(logTrust)
	node := z.registry + "/weighted"
	awaitWeight := func(want string) {
		z.t.Helper()
		zkAwait(z.t, want, func() string { return z.servers(z.backend("web_10000"))[tasks[1].Addr]["uweight"] })
	}
	zkCreate(z.t, client, node, nerveRegistration(tasks[1], `,"weight":40`), zk.FlagEphemeral)
	z.awaitServers("web_10000", tasks[:2]...)
	awaitWeight("40")
	_, err := client.Set(node, []byte(nerveRegistration(tasks[1], `,"weight":3`)), -1)
	z.must(err)
	awaitWeight("3")
	z.must(client.Delete(node, -1))
	z.awaitServers("web_10000", tasks[0])
	z.expectKept(tasks[0])
}

func (z *zkDrill) findMarathon() {
	client := zkClient(z.t, z.leader.Addr)
	stand := func(node int) string {
		name := fmt.Sprintf("%s/leader-curator/_c_%d-latch-%010d", z.registry, node, node)
		zkCreate(z.t, client, name, strings.TrimPrefix(z.marathon.URLs[node], "http://"), zk.FlagEphemeral)
		return name
	}
	first := stand(0)
	tasks := z.deploy(webApp("/web", 10000), 1)
	z.reconcile("--marathon", z.ensemble.URL()+z.registry)
	z.awaitServers("web_10000", tasks...)
	z.start(append([]string{"--marathon", z.ensemble.URL() + z.registry}, eventsOnly...)...)
	z.awaitStreams(1)

	z.t.Log("the next leader is one that pacer has never heard of")
	z.marathon.Stop(0)
	z.must(client.Delete(first, -1))
	z.marathon.Elect(1)
	stand(1)
	tasks = append(tasks, z.grow("/web"))
	z.awaitServers("web_10000", tasks...)
	z.expectKept(tasks...)
}

// One break in the network silences pacer's session and the tasks', while the ensemble is well.
func (z *zkDrill) expiredSession() {
	relay, cut := zkSessionCutter(z.t, z.leader.Addr)
	tasks := z.deployRegistered(2)
	z.register(z.frailClient(relay), tasks...)
	z.start("--zk", "zk://"+relay, "--zk-grace", "5s")
	z.awaitLog(logTrust)
	defer z.flawlessTraffic("/web", 10000)()
	z.awaitServers("web_10000", tasks...)

	cut()
	z.awaitLog(logHolding)
	z.register(zkClient(z.t, z.leader.Addr), tasks...)
	z.expectResumed(z.leader.Addr, tasks)
}

// The tasks' session is with the leader, so it expires once another has been elected.
func (z *zkDrill) frozenLeader() {
	tasks := z.deployRegistered(2)
	z.register(z.frailClient(z.leader.Addr), tasks...)
	z.start("--zk", z.ensemble.URL(), "--zk-grace", "10s")
	z.awaitLog(logTrust)
	defer z.flawlessTraffic("/web", 10000)()
	z.awaitServers("web_10000", tasks...)

	z.must(z.leader.Freeze())
	z.awaitLog(logHolding)
	z.register(zkClient(z.t, z.followers[0].Addr), tasks...)
	z.leader.Thaw()
	z.expectResumed(z.followers[0].Addr, tasks)
}

func (z *zkDrill) quorumLoss() {
	web, other := z.deploy(webApp("/web", 10000), 2), z.deploy(webApp("/other", 10001), 1)
	z.deploy(webApp("/ended", 10002), 1)
	z.start("--zk", z.ensemble.URL(), "--zk-grace", "1s")
	z.awaitLog(logTrust)
	defer z.flawlessTraffic("/web", 10000)()
	z.awaitApp("/ended", z.url(10002, "/"))

	z.kill(z.leader, z.followers[0])
	z.awaitLog("ZooKeeper has no quorum")
	z.marathon.Hide("/web", "/ended")
	z.awaitLog(logHolding)
	if r := z.once("reconcile", "--zk", z.ensemble.URL()); r.Status != 3 || len(r.Operations) > 0 {
		z.t.Errorf("want reconcile to hold everything, got %+v", r.Outcome)
	}

	z.t.Log("additions and deaths still apply")
	newcomer := z.grow("/other")
	z.awaitServers("other_10001", other[0], newcomer)
	z.marathon.KillTask("/other", other[0].ID)
	z.awaitServers("other_10001", newcomer)

	z.t.Log("Marathon takes longer than the grace period to come back, so its last word was given in doubt")
	z.marathon.SetFault(marathontest.NoLeader)
	z.awaitLists(3)
	z.skipLog()
	z.mend()
	z.awaitLog(logTrust)
	z.awaitLists(10)
	z.expectKept(web...)

	z.marathon.Hide("/ended")
	z.marathon.SetFault(marathontest.NoFault)
	z.awaitRefusal(10002)
	z.awaitServers("web_10000", web...)
	z.expectKept(web...)
}

func (z *zkDrill) asAService() {
	app := webApp("/keeper", 10000, "PACER_0_PROBE", "zookeeper", "HAPROXY_0_MODE", "tcp")
	var members []*rig.Task
	for i, member := range append(slices.Clone(z.followers), z.leader) {
		members = append(members, &rig.Task{ID: fmt.Sprint("keeper.", i), Addr: netip.MustParseAddrPort(member.Addr)})
		app.Tasks = append(app.Tasks, members[i].Listing())
	}
	z.deploy(app, 1) // This one listens, and is no ZooKeeper.
	z.start("--zk", z.ensemble.URL(), "--zk-grace", "1s", "--zk-service-port", "10081")
	awaitMembers := func(members ...*rig.Task) {
		z.t.Helper()
		z.awaitServers("keeper_10000", members...)
		z.awaitServers("zookeeper_10081", members...)
	}
	awaitMembers(members...)
	for _, port := range []uint16{10000, 10081} {
		if out := z.pacer.Run("zk", "probe", "--timeout", "30s", netip.AddrPortFrom(z.addr, port).String()); out.Status != 0 {
			z.t.Errorf("probing through port %d: %+v", port, out)
		}
	}

	z.kill(z.followers[0])
	awaitMembers(members[1:]...)
	z.mend()
	awaitMembers(members...)
	z.expectKept(members[1:]...)
}
