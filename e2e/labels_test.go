package e2e

import (
	"fmt"
	"maps"
	"net/http"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

// site is a cluster with a sidecar that has only events to go by, and a certificate for *.example.test.
type site struct {
	*cluster
	sidecar *rig.Sidecar
	certDir string
	// second is another address that HAProxy listens on.
	second   netip.Addr
	lastPort *uint16
}

// liveApp is an app of a site, with one port.
type liveApp struct {
	id, host, service string
	port              uint16
	tasks             []*rig.Task
}

// labelledBackends are declared for a deployment script, which goes by name, and for a password.
const labelledBackends = `
backend colours_10092 from pacer-http-roundrobin-httpchk

userlist staff
    user ops insecure-password sesame

backend guarded_10090 from pacer-yours
    id 1586468070
    http-request auth realm staff unless { http_auth(staff) }
`

func TestLabels(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		s := site{certDir: t.TempDir(), second: haproxytest.Loopback(), lastPort: new(uint16)}
		s.cluster = newCluster(t, setup{line: line, config: append(fewSpares(line), "--bind", s.second.String(), withPassthrough), own: labelledBackends})
		s.save(s.certDir, "wildcard.pem", s.newCertificate("*.example.test"))
		s.deploy(webApp("/bystander", bystanderPort), 1)
		s.sidecar = s.run("--resync", "1h", "--poll", "1h", "--cert-dir", s.certDir, "--guard-percent", "100", "--allow-upstream", s.second.String())
		s.awaitApp("/bystander", s.url(bystanderPort, "/"))

		s.try("routes", site.routePrecedence)
		s.try("BACKEND_WEIGHT", site.priority)
		s.try("GROUP and ENABLED", site.choosingPorts)
		s.try("PORT", site.servicePort)
		s.try("MODE and forwarded headers", site.mode)
		s.try("a task that speaks first", site.taskSpeaksFirst)
		s.try("kept connections", site.keptConnections)
		s.try("early connections", site.earlyConnections)
		s.try("BALANCE", site.balance)
		s.try("STICKY", site.sticky)
		s.try("BIND_ADDR", site.bindAddress)
		s.try("HEALTHCHECK_PORT_INDEX", site.checkPort)
		s.try("REDIRECT_TO_HTTPS and USE_HSTS", site.towardsHTTPS)
		s.try("PROXYPASS_PATH", site.strippedPrefix)
		s.try("REVPROXY_PATH", site.rewrittenLocation)
		s.try("REDIR", site.rootRedirect)
		s.try("timeouts", site.timeouts)
		s.try("AUTH", site.declaredOnly)
		s.try("neighbours", site.neighbours)
		s.try("guards beyond a path", site.wideGuards)
		s.try("a path on every host", site.sharedPathByRank)
		s.try("routing templates", site.routingTemplates)
		s.try("empty templates", site.emptyTemplates)
		s.try("backend templates", site.backendTemplates)
		s.try("server lines and MAXCONN", site.serverLines)
		s.try("PROTOCOL and CHECK_HOST", site.http2)
		s.try("SEND_PROXY", site.proxyHeader)
		s.try("SSL_CERT", site.tlsPort)
		s.try("TLS passthrough", site.passthrough)
		s.try("HTTPS checks", site.httpsChecks)
		s.try("certificates", site.certificateFolder)
		s.try("blue and green", site.blueGreen)
		s.try("SHARE", site.canary)
		s.try("WEIGHT and SLOWSTART", site.slowStart)
		s.try("pods", site.pods)
		s.expectApp("/bystander", s.url(bystanderPort, "/"))
	})
}

func (s site) try(name string, test func(site)) {
	s.part(name, func(c *cluster) {
		s.cluster = c
		test(s)
	})
}

// define returns an app with a service port of its own, which goes when the subtest ends.
func (s site) define(name string, labels ...string) (marathontest.App, liveApp) {
	*s.lastPort++
	port := 10000 + *s.lastPort
	live := liveApp{id: "/" + name, host: name + ".example.test", service: fmt.Sprint(name, "_", port), port: port}
	s.t.Cleanup(func() { s.marathon.Delete(live.id) })
	return webApp(live.id, int(port), append([]string{"HAPROXY_0_VHOST", live.host}, labels...)...), live
}

// launch deploys an app, and waits until all of its tasks are in service.
func (s site) launch(name string, tasks int, labels ...string) liveApp {
	s.t.Helper()
	app, live := s.define(name, labels...)
	live.tasks = s.deploy(app, tasks)
	s.awaitServers(live.service, live.tasks...)
	s.awaitApp(live.id, s.url(live.port, "/"))
	if app.Labels["HAPROXY_0_VHOST"] == live.host {
		s.awaitEqual("whether the host is routed", "true", func() string {
			return fmt.Sprint(strings.Contains(s.command("show map pacer-state/hosts.map"), live.host))
		})
	}
	return live
}

func (s site) routePrecedence() {
	for name, route := range map[string][2]string{
		"exact": {"shop.order.test", ""}, "short": {"shop.order.test", "/api"}, "long": {"Shop.Order.Test, also.test", "-i /API/v2 /v3"},
		"ported": {"shop.order.test:81", ""}, "wild": {"*.order.test", ""}, "wildpath": {"*.order.test", "/docs"},
		"anypath": {"*", "/docs/all"}, "default": {"*", ""},
	} {
		labels := []string{"HAPROXY_0_VHOST", route[0]}
		if route[1] != "" {
			labels = append(labels, "HAPROXY_0_PATH", route[1])
		}
		s.launch(name, 1, labels...)
	}
	s.awaitEmptyPlan()
	for request, app := range map[string]string{
		"shop.order.test/": "/exact", "SHOP.order.test:8080/x": "/exact", "shop.order.test./": "/exact", "shop.order.test/docs": "/exact",
		"shop.order.test/api": "/short", "shop.order.test/apiary": "/short", "shop.order.test/?/api": "/exact",
		"shop.order.test/Api/V2/x": "/long", "also.test/v3": "/long", "shop.order.test:81/api": "/ported",
		"other.order.test/": "/wild", "other.order.test/docs/all": "/wildpath", "order.test/": "/default",
		"shop.order.test.evil.test/": "/default", "also.test/docs/all/x": "/anypath", "also.test/docs": "/default", "[::1]:80/": "/default",
	} {
		host, path, _ := strings.Cut(request, "/")
		s.expectApp(app, s.url(httpPort, "/"+path), "Host", host)
	}
	s.marathon.Delete("/default")
	s.awaitStatus(http.StatusNotFound, s.url(httpPort, "/"), "Host", "order.test")
	s.marathon.Delete("/long")
	s.awaitApp("/short", s.url(httpPort, "/api/v2"), "Host", "shop.order.test")
}

func (s site) priority() {
	first := s.launch("first", 1)
	second := s.launch("second", 1, "HAPROXY_0_VHOST", first.host, "HAPROXY_0_BACKEND_WEIGHT", "2")
	s.awaitApp(second.id, s.url(httpPort, "/"), "Host", first.host)
	s.equal("who serves", map[string]int{second.tasks[0].ID: 5}, s.spread(5, s.url(httpPort, "/"), "Host", first.host))
	s.relabel(second.id, "HAPROXY_0_BACKEND_WEIGHT", "-1")
	s.awaitApp(first.id, s.url(httpPort, "/"), "Host", first.host)
}

// awaitClosed waits until an app has no way in. The status is 404 if it has no route either.
func (s site) awaitClosed(app liveApp, status int) {
	s.t.Helper()
	s.awaitStatus(status, s.url(httpPort, "/"), "Host", app.host)
	s.awaitStatus(status, s.url(appIDPort, "/"), "X-Marathon-App-Id", app.id)
	s.awaitEqual("the app on the service port", "", func() string { return s.whoAnswers(s.url(app.port, "/")) })
}

func (s site) choosingPorts() {
	app := s.launch("chosen", 1)
	for label, status := range map[[2]string]int{
		{"HAPROXY_0_ENABLED", "false"}: http.StatusNotFound, {"HAPROXY_0_GROUP", "internal"}: http.StatusNotFound,
		{"HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "office"}: http.StatusServiceUnavailable,
	} {
		s.relabel(app.id, label[:]...)
		s.awaitClosed(app, status)
		s.relabel(app.id, label[0], "")
		s.awaitApp(app.id, s.url(httpPort, "/"), "Host", app.host)
	}
}

// servicePort renames the service, so its host passes from one backend to another.
func (s site) servicePort() {
	app := s.launch("moving", 2)
	s.underLoad(app.id, app.host, func() {
		for _, port := range []uint16{10095, 10096, app.port} {
			s.relabel(app.id, "HAPROXY_0_PORT", fmt.Sprint(port))
			s.awaitApp(app.id, s.url(port, "/"))
		}
		s.awaitEmptyPlan()
	})
	s.expectStatus(hungUp, s.url(10095, "/"))
}

func (s site) mode() {
	app := s.launch("mode", 1)
	forwarded := func(reply rig.Reply) string {
		header := reply.Answer.Header
		return header.Get("X-Forwarded-For") + " " + header.Get("X-Forwarded-Port") + " " + header.Get("X-Forwarded-Proto")
	}
	s.equal("headers by host", "127.0.0.1 8080 http", forwarded(s.expectApp(app.id, s.url(httpPort, "/"), "Host", app.host, "X-Forwarded-Port", "1")))
	s.equal("headers over TLS", s.addr.String()+" 8443 https", forwarded(s.awaitAppSecurely(app.id, httpsPort, app.host)))
	byPort := func() string { return forwarded(s.expectApp(app.id, s.url(app.port, "/"))) }
	s.equal("headers by port", fmt.Sprintf("127.0.0.1 %d http", app.port), byPort())

	s.relabel(app.id, "HAPROXY_0_MODE", "TCP")
	s.awaitEmptyPlan()
	s.equal("headers in TCP mode", "  ", byPort())
	s.awaitStatus(http.StatusNotFound, s.url(httpPort, "/"), "Host", app.host)
}

func (s site) balance() {
	app := s.launch("balance", 3)
	served := func(n int) []int {
		return slices.Sorted(maps.Values(s.spread(n, s.url(httpPort, "/"), "Host", app.host)))
	}
	s.equal("round robin", []int{3, 3, 3}, served(9))
	change := func(balance string) {
		s.underLoad(app.id, app.host, func() {
			before := s.backend(app.service)
			s.relabel(app.id, "HAPROXY_0_BALANCE", balance)
			s.awaitEqual("whether it has moved", "true", func() string { return fmt.Sprint(s.backend(app.service) != before) })
			s.awaitEmptyPlan()
		})
	}
	change("source")
	s.equal("by source", []int{9}, served(9))

	change("LeastConn")
	// Two tasks are kept far busier than a request that has just ended can make the third.
	var streams []*rig.Stream
	for range 9 {
		streams = append(streams, s.stream(httpPort, app.host))
	}
	for _, stream := range streams {
		if stream.Task == app.tasks[0].ID {
			s.must(stream.Close())
		}
	}
	s.awaitStat(app.service, app.tasks[0], "scur", "0")
	s.equal("by least connections", map[string]int{app.tasks[0].ID: 6}, s.spread(6, s.url(httpPort, "/"), "Host", app.host))

	s.relabel(app.id, "HAPROXY_0_BALANCE", "uri depth 2")
	s.expectProblem(s.once("plan"), app.id, "needs-declared-backend", app.service)
	s.expectApp(app.id, s.url(httpPort, "/"), "Host", app.host)
}

func (s site) sticky() {
	app := s.launch("sticky", 3)
	s.relabel(app.id, "HAPROXY_0_STICKY", "yes")
	// cookieOf waits for a client to be sent to a task, and returns the cookie that it gets.
	cookieOf := func(task *rig.Task) (cookie string) {
		s.awaitEqual("the task and the cookie", task.ID+" mesosphere_server_id", func() string {
			reply := s.expectApp(app.id, s.url(httpPort, "/"), "Host", app.host)
			cookie, _, _ = strings.Cut(reply.Header.Get("Set-Cookie"), ";")
			name, _, _ := strings.Cut(cookie, "=")
			return reply.Answer.Task + " " + name
		})
		return cookie
	}
	cookies := map[*rig.Task]string{app.tasks[0]: cookieOf(app.tasks[0])}
	late := s.startTasks(app.id, 1)[0]
	s.marathon.PutTask(app.id, late.Listing())
	cookies[late] = cookieOf(late)
	for task, cookie := range cookies {
		s.equal("who serves "+cookie, map[string]int{task.ID: 8}, s.spread(8, s.url(httpPort, "/"), "Host", app.host, "Cookie", cookie))
	}
	s.marathon.KillTask(app.id, late.ID)
	s.awaitServers(app.service, app.tasks...)
	s.expectApp(app.id, s.url(httpPort, "/"), "Host", app.host, "Cookie", cookies[late])
}

func (s site) bindAddress() {
	a := s.launch("bound", 1)
	onSecond := "http://" + netip.AddrPortFrom(s.second, a.port).String()
	s.expectApp(a.id, onSecond)
	s.relabel(a.id, "HAPROXY_0_BIND_ADDR", s.second.String())
	s.awaitEqual("the app on the first address", "", func() string { return s.whoAnswers(s.url(a.port, "/")) })
	s.expectApp(a.id, onSecond)

	neighbour, _ := s.define("neighbour", "HAPROXY_0_PORT", fmt.Sprint(a.port), "HAPROXY_0_BIND_ADDR", s.addr.String())
	s.deploy(neighbour, 1)
	s.awaitApp(neighbour.ID, s.url(a.port, "/"))
	s.expectApp(a.id, onSecond)

	s.relabel(a.id, "HAPROXY_0_BIND_ADDR", "127.0.0.1")
	s.awaitEqual("the app on the second address", "", func() string { return s.whoAnswers(onSecond) })
	s.expectProblem(s.once("plan"), a.id, app.AddressNotBound, "127.0.0.1")
}

func (s site) checkPort() {
	app, live := s.define("twoports", "HAPROXY_0_BACKEND_HEALTHCHECK_PORT_INDEX", "1", "HAPROXY_1_ENABLED", "false")
	app.Ports = append(app.Ports, marathontest.Port{Service: 10091})
	app.HealthChecks = checkedApp("", 0).HealthChecks
	app.HealthChecks[0].PortIndex = 1
	ports := s.startTasks(app.ID, 2)
	web, admin := ports[0], ports[1]
	admin.Sick.Store(true)
	app.Tasks = []marathontest.Task{web.Listing()}
	app.Tasks[0].Ports = append(app.Tasks[0].Ports, int(admin.Addr.Port()))
	s.marathon.Put(app)

	s.awaitStat(live.service, web, "check_code", "500")
	admin.Sick.Store(false)
	s.awaitApp(app.ID, s.url(httpPort, "/"), "Host", live.host)
	s.equal("checks on the served port", int64(0), web.Checks.Load())
	s.expectStatus(hungUp, s.url(10091, "/"))
}

func (s site) declaredOnly() {
	const auth = "staff:ops:$6$salt$hashed-secret"
	app := s.launch("open", 1)
	s.relabel(app.id, "HAPROXY_0_AUTH", auth)
	s.awaitClosed(app, http.StatusServiceUnavailable)
	r := s.once("plan")
	s.expectProblem(r, app.id, "needs-declared-backend", "HAPROXY_0_AUTH", app.service)
	s.keepsSecret(r.Outcome, "hashed-secret")

	guarded, live := s.define("guarded", "HAPROXY_0_AUTH", auth, "HAPROXY_0_PORT", "10090")
	s.deploy(guarded, 1)
	for url, header := range map[string][]string{
		s.url(httpPort, "/"): {"Host", live.host}, s.url(appIDPort, "/"): {"X-Marathon-App-Id", live.id}, s.url(10090, "/"): nil,
	} {
		s.awaitStatus(http.StatusUnauthorized, url, header...)
		s.expectApp(live.id, strings.Replace(url, "//", "//ops:sesame@", 1), header...)
	}
	s.keepsSecret(rig.Outcome{Stderr: s.sidecar.Log()}, "hashed-secret")
}

func (s site) pods() {
	pod, live := s.define("pod")
	pod.Pod, pod.Ports, pod.Labels["HAPROXY_0_PORT"] = true, []marathontest.Port{{}}, fmt.Sprint(live.port)
	tasks := s.deploy(pod, 2)
	s.awaitApp(pod.ID, s.url(httpPort, "/"), "Host", live.host)
	s.awaitApp(pod.ID, s.url(live.port, "/"))
	s.marathon.KillTask(pod.ID, tasks[0].ID)
	s.awaitServers(live.service, tasks[1])
	s.marathon.Delete(pod.ID)
	s.awaitClosed(live, http.StatusNotFound)
}
