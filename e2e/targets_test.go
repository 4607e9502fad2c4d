package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/reconcile/app"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// newAPICluster is driven through the stand-in for a release, on the HAProxy line that it came with.
func newAPICluster(t *testing.T, release string) (*cluster, *dataplaneapi.Server) {
	t.Helper()
	line := strings.Replace(release[:3], "2.9", "2.6", 1)
	c := newCluster(t, setup{line: line, config: []string{"--dataplane", "--spare-backends", "8"}})
	api := dataplaneapi.Run(t, dataplaneapi.Options{Release: release, Socket: c.haproxy.Socket()})
	c.target = api.Address()
	return c, api
}

func TestOverTheDataPlaneAPI(t *testing.T) {
	t.Parallel()
	for _, release := range dataplaneapi.Releases() {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			c, api := newAPICluster(t, release)
			canSetWeights := release >= "3.4"
			c.part("life cycle", func(c *cluster) { playLifeCycle(c, canSetWeights) })
			c.scenario("rolling deploy", playRollingDeploy)
			c.scenario("lost replies", func(c *cluster) { lostRepliesLeaveNoDuplicate(c, api) })
			c.scenario("the socket agrees", socketAgreesWithAPI)
			c.scenario("shortfalls", func(c *cluster) { shortfallsAreReportedOnce(c, api, canSetWeights) })
			c.scenario("odd text", oddTextComesAndGoes)
			c.scenario("churn", churn)
			c.scenario("bad input", func(c *cluster) { apiFailuresAreNamed(c, api) })
		})
	}
}

func lostRepliesLeaveNoDuplicate(c *cluster, api *dataplaneapi.Server) {
	before := c.inventory()
	// The first try of each change is lost.
	lost, total := map[string]bool{}, 0
	api.LoseReplies(func(method, path string) bool {
		if method == http.MethodGet {
			return false
		}
		total++
		lost[method+path] = !lost[method+path]
		return lost[method+path]
	})
	defer api.LoseReplies(nil)
	tasks := c.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test"), 1)
	c.reconcile()
	c.awaitServers("web_10000", tasks...)
	c.expectApp("/web", c.url(httpPort, "/"), "Host", "web.test")
	after := c.inventory()
	c.equal("HAProxy's state, less any duplicates", after, slices.Compact(slices.Clone(after)))

	c.marathon.Delete("/web")
	c.reconcile("--wait", patience.String())
	c.equal("HAProxy's state", before, c.inventory())
	if api.LoseReplies(nil); total == 0 {
		c.t.Error("no reply was lost")
	}
}

func socketAgreesWithAPI(c *cluster) {
	c.deploy(checkedApp("/web", 10000, "HAPROXY_0_VHOST", "web.test,*.web.test", "HAPROXY_0_PATH", "/a /b/c", "HAPROXY_0_USE_HSTS", "true",
		"HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "127.0.0.0/9 ::1", "HAPROXY_0_HTTP_BACKEND_REDIR", "/a?b=c&d"), 2)
	c.deploy(webApp("/db", 10001, "HAPROXY_0_BALANCE", "leastconn"), 2)
	c.deploy(webApp("/acme", 10002, append([]string{"HAPROXY_0_VHOST", "acme.test", "HAPROXY_0_PATH", acmePath}, onEveryHost...)...), 1)
	c.deploy(webApp("/deep", 10003, "HAPROXY_0_VHOST", "deep.test", "HAPROXY_0_HTTP_FRONTEND_ACL", "use_backend {backend} if { hdr_end(host) {hostname} }"), 1)
	c.reconcile()
	c.equal("operations over the API", opCounts{}, c.once("plan").kinds())
	c.expectApp("/deep", c.url(httpPort, "/"), "Host", "a.b.deep.test")
	c.expectApp("/acme", c.url(httpPort, acmePath), "Host", "a.b.deep.test")
	c.expectApp("/web", c.url(httpPort, "/b/c"), "Host", "x.web.test")

	overAPI := *c
	c.target = c.haproxy.Socket()
	kinds := c.reconcile().kinds()
	delete(kinds, haproxy.OpStartCheck)
	c.equal("operations over the socket", opCounts{}, kinds)
	c.equal("operations over the API again", opCounts{}, overAPI.once("plan").kinds())
	c.marathon.Delete("/web")
	c.reconcile()
}

func shortfallsAreReportedOnce(c *cluster, api *dataplaneapi.Server, canSetWeights bool) {
	task := c.deploy(checkedApp("/web", 10000), 1)[0]
	c.reconcile()
	c.relabel("/web", "PACER_0_WEIGHT", "5")
	r := c.reconcile()
	c.expectProblem(r, "", app.CheckUnsupported, "socket")
	shortfalls := []app.Code{app.CheckUnsupported}
	if canSetWeights {
		c.equal("operations", opCounts{haproxy.OpSetWeight: 1}, r.kinds())
		c.equal("the weight", "5", c.stat("web_10000", task, "uweight"))
	} else {
		c.equal("operations", opCounts{}, r.kinds())
		c.expectProblem(r, "/web", app.WeightUnsupported, "3.3.1")
		shortfalls = append(shortfalls, app.WeightUnsupported)
	}

	c.deploy(checkedApp("/other", 10001), 1)
	c.reconcile()
	start := len(api.Requests())
	since := func(matches func(string) bool) []string {
		return slices.DeleteFunc(api.Requests()[start:], func(request string) bool { return !matches(request) })
	}
	sidecar := c.run("--resync", "100ms")
	c.awaitEqual("whether there were four full passes", "true", func() string {
		return fmt.Sprint(len(since(func(request string) bool { return strings.Contains(request, "/stats/native") })) > 4)
	})
	c.must(sidecar.Stop())
	for _, code := range shortfalls {
		c.equal("reports of "+string(code), 1, strings.Count(sidecar.Log(), string(code)))
	}
	c.equal("changing requests", []string{}, since(func(request string) bool { return !strings.HasPrefix(request, "GET ") }))
	c.keepsSecret(rig.Outcome{Stderr: sidecar.Log()}, dataplaneapi.Password)
}

func apiFailuresAreNamed(c *cluster, api *dataplaneapi.Server) {
	const wrong = "wr0ng-word"
	c.deploy(webApp("/web", 10000), 1)
	failure := func(target, cause string) {
		c.t.Helper()
		c.target = target
		r := c.once("reconcile", "--log-level", "debug")
		c.fails(r, cause)
		c.keepsSecret(r.Outcome, wrong, dataplaneapi.Password)
	}
	failure(strings.Replace(api.Address(), dataplaneapi.Password, wrong, 1), "password")
	sidecar := c.run("--log-level", "debug")
	c.awaitLog(sidecar, "password")
	c.must(sidecar.Stop())
	c.keepsSecret(rig.Outcome{Stderr: sidecar.Log()}, wrong)

	api.ServeErrorPage(http.StatusForbidden)
	failure(api.Address(), "403")
	api.ServeErrorPage(0)
	failure(dataplaneapi.Run(c.t, dataplaneapi.Options{Release: "3.2.15", Socket: haproxytest.Socket(haproxytest.Dir(c.t))}).Address(), "HAProxy")
	secure := dataplaneapi.Run(c.t, dataplaneapi.Options{Release: "3.2.15", Socket: c.haproxy.Socket(), ClientCertificates: true})
	failure(secure.URL, "certificate")
	c.expectStatus(hungUp, c.url(10000, "/"))

	c.target = secure.URL
	c.reconcile("--haproxy-ca", secure.File, "--haproxy-cert", secure.File)
	c.expectApp("/web", c.url(10000, "/"))
	c.target = api.URL
	c.reconcile("--haproxy-user", dataplaneapi.User, "--haproxy-password-file", c.save(c.t.TempDir(), "password", []byte(dataplaneapi.Password+"\n")))
}

func TestSeveralTargets(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	c.pacer = only(raceBinary(t)) // Here even one shot does its work side by side.
	overAPI, api := newAPICluster(t, "3.2.15")
	hung := newCluster(t, setup{line: "3.0", config: fewSpares("3.0")})
	dead := newCluster(t, setup{line: "2.6", config: fewSpares("2.6")})
	c.must(hung.haproxy.Freeze())
	c.must(dead.haproxy.Crash())
	others := []string{"--haproxy", hung.target, "--haproxy", dead.target, "--haproxy", overAPI.target}

	tasks := c.deploy(webApp("/web", 10000), 2)
	ended := make(chan report, 1)
	go func() { ended <- c.once("reconcile", others...) }()
	c.awaitApp("/web", c.url(10000, "/"))
	c.awaitApp("/web", overAPI.url(10000, "/"))
	if len(ended) > 0 {
		t.Error("the sound targets were not done until the hung one was given up")
	}
	r := <-ended
	c.fails(r, hung.target, dead.target)
	c.keepsSecret(r.Outcome, dataplaneapi.Password)
	c.equal("reads of Marathon", 1, c.marathon.Stats().Lists)
	var output struct {
		Targets    []struct{ Target, Status string }
		Operations []struct{ Target, Op string }
	}
	c.must(json.Unmarshal([]byte(r.Stdout), &output))
	var statuses, filled []string
	for _, target := range output.Targets {
		statuses = append(statuses, target.Status)
	}
	for _, op := range output.Operations {
		filled = append(filled, op.Target)
	}
	c.equal("statuses", []string{"ok", "failed", "failed", "ok"}, statuses)
	c.equal("targets with operations", []string{"unix://" + c.target, api.URL}, slices.Compact(filled))

	c.run(append(others, "--resync", "1h")...)
	c.marathon.KillTask("/web", tasks[0].ID)
	c.awaitServers("web_10000", tasks[1])
	overAPI.awaitServers("web_10000", tasks[1])

	c.must(hung.haproxy.Thaw())
	c.must(dead.haproxy.Restart())
	c.must(overAPI.haproxy.Restart())
	for _, each := range []*cluster{hung, dead, overAPI} {
		c.awaitApp("/web", each.url(10000, "/"))
		each.awaitServers("web_10000", tasks[1])
	}
}
