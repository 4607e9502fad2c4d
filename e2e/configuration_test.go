package e2e

import (
	"fmt"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// newBareCluster has no HAProxy yet.
func newBareCluster(t *testing.T) *cluster {
	t.Helper()
	c := &cluster{t: t, pacer: binariesFor(t, "3.4"), marathon: marathontest.NewServer(marathontest.Options{}), addr: haproxytest.Loopback(), dir: haproxytest.Dir(t)}
	t.Cleanup(c.marathon.Close)
	c.target = haproxytest.Socket(c.dir)
	return c
}

func TestHAProxyAcceptsEveryLayout(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		haproxytest.Require(t, haproxytest.Options{Line: line, Plain: true})
		for _, args := range []string{
			"--user nobody:daemon --dataplane --request-log stdout",
			"--request-log 127.0.0.1:514 --trusted-proxy 127.0.0.8",
			"--request-log stdout --trusted-proxy ::1 --proxy-protocol",
			"--no-tls-passthrough --trusted-proxy ::1 --proxy-protocol",
			"--http-port 0 --app-id-port 0 --bind 127.0.0.1 --bind ::1",
			"--https-port 0 --stats-port 0 --service-ports 10000,3306,6443-6444",
			"--https-port 0 --service-ports 0 --spare-backends 0",
			"--http-port 0 --https-port 0 --app-id-port 0 --stats-port 0 --user nobody",
		} {
			c := newBareCluster(t)
			config := []string{"config", "--haproxy-version", line, "--out", c.dir, "--socket", c.target, "--spare-backends", "2"}
			if out := c.pacer.Run(append(config, strings.Fields(args)...)...); out.Status != 0 {
				t.Fatalf("pacer config %s: %+v", args, out)
			}
			said, err := haproxytest.Check(haproxytest.Options{Line: line, Dir: c.dir, Plain: true})
			if err != nil || strings.Contains(said, "[WARNING]") {
				t.Errorf("with %s, HAProxy says: %v\n%s", args, err, said)
			}
		}
	})
}

func TestListenersOff(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{config: []string{"--http-port", "0", "--https-port", "0", "--service-ports", "0"}})
	c.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 1)
	c.expectProblem(c.reconcile(), "/web", app.ListenerOff)
	c.expectApp("/web", c.url(appIDPort, "/"), "X-Marathon-App-Id", "/web")
	c.equal("operations of a second pass", opCounts{}, c.reconcile().kinds())
}

// inheritedConfig is in the manner of marathon-lb: a frontend and a backend for each service, and no map.
// There the two have one name, which HAProxy refuses from 3.3 on.
const inheritedConfig = `global
    stats socket %[1]s level admin
defaults
    timeout connect 3s
    timeout client 30s
    timeout server 30s
frontend shop_web_10000_in
    bind %[2]s:10000
    mode http
    use_backend shop_web_10000
frontend db_10001_in
    bind %[2]s:10001
    mode tcp
    use_backend db_10001
backend shop_web_10000
    balance roundrobin
    mode http
    cookie mesosphere_server_id insert indirect nocache
    option httpchk GET /health
    server %[3]s id 16827 check cookie 0123456789 check inter 1s fall 2
    server %[4]s id 4242 check cookie abcdef0123 check inter 1s fall 2
backend db_10001
    balance roundrobin
    mode tcp
    server localhost_127_0_0_1_%[5]d 127.0.0.1:%[5]d id 77
`

func TestAdoptsWhatMarathonLBWrote(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newBareCluster(t)
		web := c.deploy(checkedApp("/shop/web", 10000, "HAPROXY_0_VHOST", "shop.test", "HAPROXY_0_STICKY", "true"), 2)
		local := *c
		local.addr = netip.MustParseAddr("127.0.0.1")
		named := local.startTasks("/db", 1)[0]
		db := webApp("/db", 10001)
		db.Tasks = []marathontest.Task{{Host: "localhost", Ports: named.Listing().Ports}}
		c.marathon.Put(db)
		c.save(c.dir, "haproxy.cfg", fmt.Appendf(nil, inheritedConfig, c.target, c.addr,
			serverNameOf(web[0])+" "+web[0].Addr.String(), serverNameOf(web[1])+" "+web[1].Addr.String(), named.Addr.Port()))
		c.haproxy = haproxytest.Run(t, haproxytest.Options{Line: line, Dir: c.dir})

		relay := c.relay()
		problems := []string{}
		if line == "2.6" {
			problems = []string{"/shop/web " + string(app.OptionUnsupported)}
		}
		c.equal("problems", problems, c.reconcile().codes())
		c.equal("commands", []string{}, relay.Changes())

		successor := c.startTasks("/shop/web", 1)[0]
		c.marathon.PutTask("/shop/web", successor.Listing())
		c.marathon.KillTask("/shop/web", web[0].ID)
		c.marathon.Delete("/db")
		c.deploy(webApp("/newcomer", 10002), 1)
		r := c.reconcile()
		c.equal("operations", opCounts{haproxy.OpAddServer: 1, haproxy.OpRemoveServer: 2}, r.kinds())
		c.expectProblem(r, "/newcomer", app.NoBackend, "newcomer_10002")
		c.equal("who serves", []string{web[1].ID, successor.ID}, slices.Sorted(maps.Keys(c.spread(6, c.url(10000, "/")))))
		c.equal("who serves an old cookie", map[string]int{web[1].ID: 4}, c.spread(4, c.url(10000, "/"), "Cookie", "mesosphere_server_id=abcdef0123"))
		c.awaitEqual("whether the successor sets a cookie", fmt.Sprint(successor.ID, " ", len(problems) == 0), func() string {
			reply := c.expectApp("/shop/web", c.url(10000, "/"))
			return fmt.Sprint(reply.Answer.Task, " ", strings.TrimPrefix(strings.Split(reply.Header.Get("Set-Cookie"), ";")[0], "mesosphere_server_id=") != "")
		})
		c.expectStatus(hungUp, c.url(10001, "/"))
	})
}

func TestAdoptedCheckSparesTasksWithAnotherPath(t *testing.T) {
	t.Parallel()
	c := newBareCluster(t)
	own := checkedApp("/shop/web", 10000)
	old := c.deploy(own, 2)
	c.save(c.dir, "haproxy.cfg", fmt.Appendf(nil, inheritedConfig, c.target, c.addr,
		serverNameOf(old[0])+" "+old[0].Addr.String(), serverNameOf(old[1])+" "+old[1].Addr.String(), old[0].Addr.Port()))
	c.haproxy = haproxytest.Run(t, haproxytest.Options{Line: "3.0", Dir: c.dir})
	start := func(path string) *rig.Task {
		task := c.startTasks(own.ID, 1)[0]
		task.Sick.Store(path != "/health")
		c.marathon.PutTask(own.ID, task.Listing())
		return task
	}
	define := func(path string) {
		c.marathon.Update(own.ID, func(a *marathontest.App) { a.HealthChecks[0].Path = path })
	}
	expect := func(problems []string, checked map[*rig.Task]bool) {
		t.Helper()
		c.equal("problems", problems, c.reconcile().codes())
		servers := c.servers("shop_web_10000")
		for task, want := range checked {
			c.equal("whether "+task.ID+" is checked", want, servers[task.Addr]["status"] != "no check")
		}
		c.equal("the tasks that serve", len(checked), len(c.spread(2*len(checked), c.url(10000, "/"))))
	}
	reported := []string{"/shop/web " + string(app.CheckUnsupported)}

	same := start("/health")
	expect([]string{}, map[*rig.Task]bool{old[0]: true, old[1]: true, same: true})
	define("/ready")
	first := start("/ready")
	expect(reported, map[*rig.Task]bool{old[0]: true, old[1]: true, same: true, first: false})
	for _, task := range append(old, same) {
		c.marathon.KillTask(own.ID, task.ID)
	}
	second := start("/ready")
	expect(reported, map[*rig.Task]bool{first: false, second: false})
	define("/alive")
	expect(reported, map[*rig.Task]bool{first: false, second: false, start("/alive"): false})
}
