package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"path/filepath"
	"strings"
	"testing"

	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

func TestBadInput(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{line: "3.2", config: []string{"--spare-backends", "40", "--spare-profile", "http-leastconn-sticky=1,http-roundrobin-sticky=0,http-source-sticky=0"}, own: `
global
    stats socket ipv4@ADDR:9001 level user
    stats socket ipv4@ADDR:9002 level operator`})
	c.scenario("out of spares", outOfSpares)
	c.scenario("port out of range", portOutOfRange)
	c.scenario("clashes", clashesAreSettled)
	c.scenario("bad replies", badRepliesChangeNothing)
	c.scenario("unreadable app", unreadableAppKeepsServing)
	c.scenario("hostile labels", hostileLabels)
	c.scenario("large app", largeAppComesAndGoes)
	c.scenario("labels over the limit", labelsOverTheLimitOpenNothing)
	c.scenario("wrong socket", wrongSocket)
}

func outOfSpares(c *cluster) {
	rare := func(id string, port int) {
		c.deploy(webApp(id, port, "HAPROXY_0_MODE", "http", "HAPROXY_0_BALANCE", "leastconn", "HAPROXY_0_STICKY", "true"), 1)
	}
	rare("/zebra", 10000)
	c.reconcile()
	rare("/ant", 10001)
	c.expectProblem(c.reconcile(), "/ant", app.NoSpareBackend, "--spare-", "http-leastconn")
	c.expectApp("/zebra", c.url(10000, "/"))
	c.expectStatus(hungUp, c.url(10001, "/"))
	c.equal("the status of plan --check", 3, c.once("plan", "--check").Status)

	c.awaitLog(c.run("--resync", "1h"), string(app.NoSpareBackend))
	c.marathon.Delete("/zebra")
	c.awaitApp("/ant", c.url(10001, "/"))

	// One pass both frees the spare and finds that there is none.
	c.relabel("/ant", "HAPROXY_0_PORT", "10002")
	c.awaitApp("/ant", c.url(10002, "/"))
}

func portOutOfRange(c *cluster) {
	c.deploy(webApp("/far", 20000, "HAPROXY_0_VHOST", "far.test"), 1)
	c.expectProblem(c.reconcile(), "/far", app.PortOutOfRange, "20000", "--service-ports")
	c.expectApp("/far", c.url(httpPort, "/"), "Host", "far.test")
	c.expectApp("/far", c.url(appIDPort, "/"), "X-Marathon-App-Id", "/far")
}

func clashesAreSettled(c *cluster) {
	first := c.deploy(webApp("/a", 10000, "HAPROXY_0_VHOST", "same.test"), 1)[0]
	c.deploy(webApp("/b", 10001, "HAPROXY_0_VHOST", "same.test,b.test", "HAPROXY_0_PORT", "10000"), 1)
	c.equal("problems", []string{"/b port-clash", "/b route-clash"}, c.reconcile().codes())
	c.expectApp("/b", c.url(httpPort, "/"), "Host", "b.test")

	c.run("--resync", "1h")
	wins := func(app string) {
		c.t.Helper()
		c.awaitApp(app, c.url(httpPort, "/"), "Host", "same.test")
		c.awaitApp(app, c.url(10000, "/"))
	}
	wins("/a")
	c.marathon.KillTask("/a", first.ID)
	wins("/b")
	c.marathon.PutTask("/a", first.Listing())
	wins("/a")
	c.marathon.Delete("/a")
	wins("/b")
}

func badRepliesChangeNothing(c *cluster) {
	tasks := c.deploy(webApp("/web", 10000), 1)
	c.reconcile()
	relay := c.relay()
	for fault, cause := range map[marathontest.Fault]string{
		marathontest.NoLeader: "502", marathontest.ProxyError: "500", marathontest.NotFoundPage: "404",
		marathontest.Overloaded: "503", marathontest.EmptyBody: "200", marathontest.CutOff: "200",
		marathontest.Down: "", marathontest.Hang: "",
	} {
		c.marathon.SetFault(fault)
		timeout := patience.String()
		if fault == marathontest.Hang {
			timeout = "100ms"
		}
		c.fails(c.once("reconcile", "--force", "--marathon-timeout", timeout), c.marathon.URL, cause)
	}
	c.marathon.SetFault(marathontest.NoFault)

	for _, text := range []string{"", "<html>Sign in</html>", `{"message":"no"}`, `{"apps":null}`, `{"apps":[{"id":"/web"`} {
		file := c.save(c.t.TempDir(), "apps.json", []byte(text))
		c.fails(c.once("reconcile", "--force", "--marathon", file), file)
	}
	c.equal("commands", []string{}, relay.Changes())
	c.awaitServers("web_10000", tasks...)
}

func unreadableAppKeepsServing(c *cluster) {
	task := c.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 1)[0].Listing()
	c.reconcile()
	const head = `{"id":"/web","ports":[10000],"labels":{"HAPROXY_GROUP":"external"},`
	listed := fmt.Sprintf(`"tasks":[{"id":%q,"host":%q,"ports":[%d],"state":"TASK_RUNNING"`, task.ID, task.Host, task.Ports[0])
	for _, text := range []string{
		head + `"tasks":7}`,
		head + `"instances":"two",` + listed + `}]}`,
		head + `"healthChecks":[7],` + listed + `}]}`,
		head + listed + `,"startedAt":"soon"}]}`,
		`{"id":"/web","labels":[]}`,
	} {
		c.marathon.Corrupt("/web", text)
		r := c.once("reconcile")
		c.expectProblem(r, "/web", "unreadable-app")
		c.equal("operations for "+text, opCounts{}, r.kinds())
		c.expectApp("/web", c.url(10000, "/"))
		c.expectApp("/web", c.url(httpPort, "/"), "Host", "web.test")
	}
}

func hostileLabels(c *cluster) {
	relay := c.relay()
	const smuggled = "clear map pacer-state/hosts.map"
	var apps []string
	for _, text := range []string{";" + smuggled, "\n" + smuggled, " <<\n" + smuggled} {
		for label, start := range map[string]string{
			"HAPROXY_0_VHOST": "a.test", "HAPROXY_0_PATH": "/a", "HAPROXY_0_PORT": "10001", "HAPROXY_0_BALANCE": "source",
			"HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL": "127.0.0.1", "HAPROXY_DEPLOYMENT_GROUP": "group", "PACER_0_WEIGHT": "1",
			"HAPROXY_0_HTTP_BACKEND_REDIR": "/a", "HAPROXY_0_HTTP_BACKEND_PROXYPASS_PATH": "/a", "HAPROXY_0_HTTP_BACKEND_REVPROXY_PATH": "/a",
		} {
			name := fmt.Sprint("hostile", len(apps))
			c.deploy(webApp("/"+name, 10000+len(apps), "HAPROXY_0_VHOST", name+".test", label, start+text), 1)
			apps = append(apps, name)
		}
	}
	checked := checkedApp("/checked", 10050)
	checked.HealthChecks[0].Path = "/health;" + smuggled
	c.deploy(checked, 1)

	r := c.reconcile()
	for i, name := range apps {
		if !strings.Contains(strings.Join(r.codes(), "\n"), "/"+name+" ") {
			app, _ := c.marathon.Get("/" + name)
			c.t.Errorf("no problem is reported for %q", app.Labels)
		}
		if app, _ := c.marathon.Get("/" + name); app.Labels["HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL"] != "" {
			c.expectStatus(hungUp, c.url(uint16(10000+i), "/"))
		} else if app.Labels["HAPROXY_0_PATH"] != "" {
			c.expectStatus(http.StatusNotFound, c.url(httpPort, "/"), "Host", name+".test")
		}
	}
	for _, command := range relay.Commands() {
		if strings.Contains(command, smuggled) || strings.Contains(command, ";") || strings.Contains(command, "<<") {
			c.t.Errorf("HAProxy was sent %q", command)
		}
	}
	c.equal("operations of a second pass", opCounts{}, c.reconcile().kinds())
}

// largeAppComesAndGoes has more entries than a pass sends by itself. The test's own address sorts last.
func largeAppComesAndGoes(c *cluster) {
	const acl = "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL"
	var others, hosts []string
	for n := range 150 {
		others, hosts = append(others, fmt.Sprintf("10.0.%d.0/25", n)), append(hosts, fmt.Sprintf("site%03d.test", n))
	}
	c.deploy(webApp("/small", 10001), 1)
	c.run("--resync", "1h")
	c.deploy(webApp("/large", 10000, "HAPROXY_0_VHOST", strings.Join(hosts, ","), acl, strings.Join(others, " ")+" 127.0.0.0/8"), 1)
	c.awaitApp("/large", c.url(httpPort, "/"), "Host", "site149.test")
	c.relabel("/large", acl, strings.Join(others, " "))
	c.awaitStatus(http.StatusForbidden, c.url(httpPort, "/"), "Host", "site000.test")
	c.marathon.Delete("/large")
	c.awaitStatus(http.StatusNotFound, c.url(httpPort, "/"), "Host", "site149.test")
	c.expectApp("/small", c.url(10001, "/"))
}

func labelsOverTheLimitOpenNothing(c *cluster) {
	const acl = "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL"
	c.deploy(webApp("/site", 10000, "HAPROXY_0_VHOST", "site.test"), 1)
	c.deploy(webApp("/admin", 10001, "HAPROXY_0_VHOST", "site.test", "HAPROXY_0_PATH", "/admin", acl, "::1"), 1)
	c.reconcile()
	expect := func(status int, words string) {
		c.t.Helper()
		c.expectProblem(c.reconcile(), "/admin", "bad-label", words)
		c.expectStatus(status, c.url(httpPort, "/admin"), "Host", "site.test")
		c.expectApp("/site", c.url(httpPort, "/"), "Host", "site.test")
		c.equal("operations of a second pass", opCounts{}, c.reconcile().kinds())
	}
	c.relabel("/admin", "HAPROXY_0_PATH", strings.Repeat("/admin ", 10_001))
	expect(http.StatusForbidden, "from 1 to 10000")
	c.relabel("/admin", "HAPROXY_0_PATH", strings.Repeat("/admin ", 150_000))
	expect(http.StatusServiceUnavailable, "labels have")
	c.relabel("/admin", "HAPROXY_0_PATH", "/admin", acl, "127.0.0.0/8")
	c.reconcile()
	c.expectApp("/admin", c.url(httpPort, "/admin"), "Host", "site.test")
}

func wrongSocket(c *cluster) {
	c.deploy(webApp("/web", 10000), 1)
	missing := filepath.Join(c.dir, "missing.sock")
	overTCP := func(port uint16) string { return "tcp://" + netip.AddrPortFrom(c.addr, port).String() }
	for target, words := range map[string][]string{
		missing:            {missing, "stats socket"},
		overTCP(9001):      {"level admin"},
		overTCP(9002):      {"level admin"},
		overTCP(9003):      {"nothing listens"},
		overTCP(statsPort): {"stats socket"},
	} {
		c.target = target
		c.fails(c.once("reconcile"), words...)
	}
	c.expectStatus(hungUp, c.url(10000, "/"))
}
