package e2e

import (
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/go-zookeeper/zk"

	"github.com/pacer/pacer/e2e/internal/zookeeper"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// These tests are about what a pacer can know that has just started, or that shares its HAProxy.

func (d *drill) restart(args ...string) {
	d.t.Helper()
	d.must(d.sidecar.Stop())
	d.start(args...)
}

func TestANewPacerIsAsCarefulOfZooKeeperAsTheLast(t *testing.T) {
	t.Parallel()
	ensemble, err := zookeeper.StartFor(t, zookeeper.Options{Members: 1})
	zkMust(t, err)
	t.Cleanup(ensemble.Close)
	server, flags := ensemble.Members[0], []string{"--zk", ensemble.URL(), "--guard-percent", "100"}
	z := &zkDrill{drill: newDrill(t, setup{}), ensemble: ensemble, registry: "/web"}
	tasks, plain := z.deployRegistered(2), z.deploy(webApp("/plain", 10001), 2)
	client := z.frailClient(server.Addr)
	for _, task := range tasks {
		zkCreate(t, client, z.registry+"/"+task.ID, nerveRegistration(task, `,"weight":40`), zk.FlagEphemeral)
	}
	if got := z.pacer.Run("drain", plain[0].ID, "--zk", ensemble.URL()); got.Status != 0 {
		t.Fatalf("%+v", got)
	}
	z.start(flags...)
	z.awaitServers("web_10000", tasks...)
	defer z.flawlessTraffic("/web", 10000)()

	t.Log("a restart in an outage changes neither weights nor drains")
	server.Kill()
	z.restart(flags...)
	z.awaitLists(3)
	if changed := z.logged(plain[0], haproxy.OpEnableServer) + z.logged(tasks[0], haproxy.OpSetWeight); changed > 0 {
		t.Errorf("the new pacer made %d changes", changed)
	}
	if server := z.servers(z.backend("plain_10001"))[plain[0].Addr]; server["status"] != "MAINT" {
		t.Errorf("the drained task's server is %v", server)
	}

	t.Log("the ensemble comes back empty, and the grace period outlasts another restart")
	z.must(server.Wipe())
	z.must(server.Restart())
	z.awaitLog(logHolding)
	z.restart(flags...)
	z.awaitLog("an outage that an earlier pacer saw")
	if r := z.once("reconcile", flags...); r.Status != 3 || r.kinds()[haproxy.OpRemoveServer] > 0 {
		t.Errorf("want reconcile to hold the tasks, got %+v", r.Outcome)
	}
	z.expectKept(tasks...)
}

// refusing returns the URL of a proxy that answers a status for the paths that have a word, while there is one.
func (c *cluster) refusing(word *atomic.Value, status int) string {
	target, err := url.Parse(c.marathon.URLs[0])
	c.must(err)
	proxy := httputil.NewSingleHostReverseProxy(target)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if word, _ := word.Load().(string); word != "" && strings.Contains(r.URL.Path, word) {
			http.Error(w, "no", status)
			return
		}
		proxy.ServeHTTP(w, r)
	}))
	c.t.Cleanup(server.Close)
	return server.URL
}

func TestPodsThatCannotBeListedStayAndHoldUpNoApp(t *testing.T) {
	t.Parallel()
	d, pod := newDrill(t, setup{}), webApp("/pod", 0, "HAPROXY_0_PORT", "10001")
	pod.Pod = true
	d.deploy(pod, 1)
	web := d.deploy(webApp("/web", 10000), 1)
	d.reconcile()
	var word atomic.Value
	word.Store("/pods")
	for status, exit := range map[int]int{http.StatusForbidden: 3, http.StatusInternalServerError: 1} {
		web = append(web, d.grow("/web"))
		r := d.once("reconcile", "--marathon", d.refusing(&word, status))
		if r.Status != exit || len(r.Held) == 0 || !strings.Contains(r.Held[0].Reason, "the pods cannot be read") {
			t.Errorf("with status %d: %+v", status, r.Outcome)
		}
		d.awaitServers("web_10000", web...)
		d.awaitApp("/pod", d.url(10001, "/"))
	}
}

func TestAnOldViewUndoesNothing(t *testing.T) {
	t.Parallel()
	d := newDrill(t, setup{})
	app := webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test")
	d.deploy(app, 1)
	var word atomic.Value
	d.start(cold, "--marathon", d.refusing(&word, http.StatusServiceUnavailable))
	d.awaitApp("/web", d.url(httpPort, "/"), "Host", "web.test")
	word.Store("/v2/apps")
	d.awaitLog("503")

	app.Labels["HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL"] = "127.9.9.9"
	d.marathon.Delete("/web")
	tasks, other := d.deploy(app, 1), d.deploy(webApp("/other", 10001), 1)
	d.reconcile(cold)
	d.awaitLog("what another pacer has added stays")
	d.must(d.haproxy.Restart())
	d.awaitServers("other_10001", other...)
	d.awaitServers("web_10000", tasks...)
	d.awaitStatus(http.StatusForbidden, d.url(httpPort, "/"), "Host", "web.test")
}

func TestAnotherGroupIsHeldAndAMistypedOneIsNotReady(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	c.deploy(webApp("/outer", 10000), 1)
	c.deploy(webApp("/inner", 10001, "HAPROXY_GROUP", "internal"), 1)
	s := c.runWatched("--group", "externl")
	s.awaitMatch("/readyz", "not ready: 2 apps read, none in group externl")
	c.must(s.Stop())

	c.reconcile("--group", "internal")
	for _, group := range []string{"external", "internal"} {
		if r := c.once("reconcile", "--group", group); r.Status != 3 || len(r.Held) == 0 {
			t.Errorf("with the group %s: %+v", group, r.Outcome)
		}
		c.awaitApp("/outer", c.url(10000, "/"))
		c.awaitApp("/inner", c.url(10001, "/"))
	}
	c.reconcile("--group", "internal", "--force", "--wait", "30s")
	c.awaitServers("outer_10000")
}
