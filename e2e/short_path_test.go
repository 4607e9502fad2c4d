package e2e

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/pacer/pacer/reconcile/haproxy"
)

const ownRule = `
backend declared_10002 from pacer-http-roundrobin
    http-request deny deny_status 401
`

// TestTheShortPath is of services with no setting, whose requests skip most rules.
func TestTheShortPath(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line, config: []string{"--dataplane", "--spare-backends", "4"}, own: ownRule})
		c.deploy(webApp("/declared", 10002, "HAPROXY_0_VHOST", "declared.edge.test"), 1)
		web := c.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.edge.test"), 1)[0]
		c.deploy(webApp("/api", 10001, "HAPROXY_0_VHOST", "web.edge.test", "HAPROXY_0_PATH", "/api"), 1)
		c.reconcile()
		backend := c.backend("web_10000")
		c.says(c.command("show map pacer-state/bindings.map")+"\n", "web_10000 "+backend+"\n")

		statusFor := func(host string) int { // Go's client would refuse some of these.
			response, err := http.ReadResponse(c.dial(way{port: httpPort}, visitor, "GET / HTTP/1.1\r\nHost: "+host+"\r\n\r\n").replies, nil)
			c.must(err)
			return response.StatusCode
		}
		for host, want := range map[string]int{
			"WEB.edge.test.:80": http.StatusOK, "declared.edge.test": http.StatusUnauthorized,
			"web.edge.test/api": http.StatusBadRequest, "web.edge.test/": http.StatusBadRequest,
		} {
			c.equal("the status for the host "+host, want, statusFor(host))
		}
		c.equal("whether a list of hosts is served", false, statusFor("web.edge.test,other") == http.StatusOK)

		t.Log("a spare that changes hands gets nothing more, even from a kept connection")
		for _, port := range []uint16{httpPort, appIDPort, 10000} {
			kept := c.dial(way{port, "web", false}, visitor, "")
			c.equal(fmt.Sprint("the statuses at port ", port), []int{200, 200}, []int{kept.status(), kept.status()})
			before := web.Requests.Load()
			c.command("set map pacer-state/owners.map %s web_100001|http-roundrobin", backend)
			kept.status()
			c.equal(fmt.Sprint("requests for the last owner at port ", port), before, web.Requests.Load())
			c.command("set map pacer-state/owners.map %s web_10000|http-roundrobin", backend)
		}

		t.Log("clients share connections to a task, which delay its server's deletion and do not prevent it")
		c.await(func() error {
			kept := c.dial(way{httpPort, "web", false}, visitor, "")
			defer kept.conn.Close()
			kept.status()
			kept.status()
			if idle := c.stat("web_10000", web, "idle_conn_cur") + c.stat("web_10000", web, "safe_conn_cur"); idle == "00" || idle == "" {
				return fmt.Errorf("the server has no pooled connection: %q", idle)
			}
			return nil
		})
		c.marathon.KillTask("/web", web.ID)
		c.equal("servers removed", 1, c.reconcile("--wait", patience.String()).kinds()[haproxy.OpRemoveServer])
		c.equal("the servers", map[string]string(nil), c.servers(backend)[web.Addr])
	})
}

func TestADeclaredBackendMayBeNamedLikeASpare(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line, config: fewSpares(line), own: "backend spare.parts_10000 from pacer-http-roundrobin\n"})
		c.deploy(webApp("/spare.parts", 10000, "HAPROXY_0_VHOST", "parts.test"), 1)
		c.reconcile()
		c.expectApp("/spare.parts", c.url(httpPort, "/"), "Host", "parts.test")
		c.expectApp("/spare.parts", c.url(10000, "/"))
	})
}

// A framework may add its Location to one that the app has set.
func TestTheLastLocationIsRewritten(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line, config: fewSpares(line)})
		app := webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test", "HAPROXY_0_HTTP_BACKEND_REVPROXY_PATH", "/front")
		app.Tasks = c.taskWith(func(w http.ResponseWriter, _ *http.Request) {
			w.Header()["Location"] = []string{"/first", "/last"}
			w.WriteHeader(http.StatusCreated)
		})
		c.marathon.Put(app)
		c.reconcile()
		reply := c.expectStatus(http.StatusCreated, c.url(httpPort, "/"), "Host", "web.test")
		c.equal("the locations", []string{"/front/last"}, reply.Header.Values("Location"))
	})
}
