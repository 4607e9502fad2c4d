package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/go-zookeeper/zk"

	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/zkhealth"
)

const zkRecovering = "ZooKeeper is recovering from an outage"

// zkWitness follows two tasks, of which the first is registered with a member that stays up.
type zkWitness struct {
	*zkFollower
	registry string
}

func zkNewWitness(t *testing.T, hosts []string, home *zookeeper.Member) zkWitness {
	t.Helper()
	w := zkWitness{registry: "/" + t.Name()}
	w.register(t, home, 1)
	// Beside a frozen member a round of probes takes 3 s, and two stale ones would hide a shorter grace.
	config := zkhealth.Config{Ensemble: zkAt(hosts...), Grace: 8 * time.Second, ServicePort: 2181}
	w.zkFollower = zkFollow(t, config, zkApp(app.Service{Registry: w.registry}, "127.0.0.2:1", "127.0.0.2:2"))
	zkAwait(t, "serving missing", w.app)
	zkAwait(t, "", w.doubt)
	zkAwait(t, strings.TrimSpace(strings.Repeat("serving ", len(hosts))), w.members)
	return w
}

func (w zkWitness) register(t *testing.T, home *zookeeper.Member, port int) {
	t.Helper()
	data := fmt.Sprintf(`{"host":"127.0.0.2","port":%d}`, port)
	zkCreate(t, zkClient(t, home.Addr), w.registry+"/task_", data, zk.FlagEphemeralSequential)
}

// recovers checks that there is a grace period, that it ends, and that the watch works again.
func (w zkWitness) recovers(t *testing.T, home *zookeeper.Member) {
	t.Helper()
	zkAwait(t, "true", func() bool { return slices.Contains(w.seen().doubts, zkRecovering) })
	zkAwait(t, "", w.doubt)
	// The first task's own session may have expired too, and then it would register anew.
	w.register(t, home, 1)
	w.register(t, home, 2)
	zkAwait(t, "serving serving", w.app)
}

func TestZooKeeperOutages(t *testing.T) {
	servers := zkStart(t, zookeeper.Options{Members: 3})
	roles := func(t *testing.T) (*zookeeper.Member, []*zookeeper.Member) {
		t.Helper()
		leader, followers, err := servers.Roles(t.Context())
		zkMust(t, err)
		zkWantState(t, zkProbe(t, zkAt(leader.Addr)), zkhealth.Leader)
		zkWantState(t, zkProbe(t, zkAt(followers[0].Addr)), zkhealth.Follower)
		return leader, followers
	}

	t.Run("quorum loss", func(t *testing.T) {
		leader, followers := roles(t)
		w := zkNewWitness(t, []string{leader.Addr, followers[0].Addr, followers[1].Addr}, leader)
		followers[0].Kill()
		zkAwait(t, "serving missing serving", w.members)
		if status := w.Status(); status.Quorum != zkhealth.Yes {
			t.Errorf("with one member down: %+v", status)
		}

		followers[1].Kill()
		zkAwait(t, "ZooKeeper has no quorum among the members that answer", w.doubt)
		zkAwait(t, "presumed unknown zk-registry-unreadable", w.app)
		zkAwait(t, "failing missing missing", w.members)
		for range 1000 {
			members := zkProbe(t, zkAt(leader.Addr, followers[0].Addr, followers[1].Addr))
			zkWantState(t, members, zkhealth.NotServing)
			if zkhealth.Quorum(members) == zkhealth.Yes || zkhealth.Quorum(members[:1]) != zkhealth.No {
				t.Fatalf("a false verdict on %+v", members)
			}
		}
		zkMust(t, followers[0].Restart())
		zkMust(t, followers[1].Restart())
		zkMust(t, servers.WaitServing(t.Context()))
		w.recovers(t, leader)
		zkAwait(t, "serving serving serving", w.members)
	})

	t.Run("frozen leader", func(t *testing.T) {
		leader, followers := roles(t)
		w := zkNewWitness(t, servers.Addrs(), followers[0])
		zkMust(t, leader.Freeze())
		defer leader.Thaw()
		w.recovers(t, followers[0])
	})

	t.Run("a session that is cut off and left to expire", func(t *testing.T) {
		zkAwait(t, "", func() string { return zkUnsettled(t, servers) })
		_, followers := roles(t)
		relay, cut := zkSessionCutter(t, followers[0].Addr)
		w := zkNewWitness(t, []string{relay}, followers[0])
		cut()
		w.recovers(t, followers[0])
	})
}

// zkUnsettled names a member that cannot take a write, which shows up a stale leader where no mode would.
func zkUnsettled(t *testing.T, servers *zookeeper.Ensemble) string {
	for _, member := range servers.Members {
		conn := zkAt(member.Addr).Connect()
		err := conn.Set(t.Context(), "/", nil)
		conn.Close()
		if err != nil {
			return err.Error()
		}
	}
	return ""
}

func TestZooKeeperReadOnlyIsNoQuorum(t *testing.T) {
	servers := zkStart(t, zookeeper.Options{Members: 2, ReadOnly: true})
	servers.Members[1].Kill()
	ensemble := zkAt(servers.Addrs()...)
	zkAwait(t, "read-only", func() zkhealth.State { return zkProbe(t, ensemble)[0].State })

	f := zkFollow(t, zkhealth.Config{Ensemble: ensemble}, zkApp(app.Service{}))
	f.Settle(t.Context())
	zkAwait(t, "no", func() zkhealth.Verdict { return f.Status().Quorum })
	zkAwait(t, "ZooKeeper has no quorum", f.doubt)
}
