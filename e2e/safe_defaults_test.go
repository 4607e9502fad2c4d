package e2e

import (
	"fmt"
	"net/http"
	"net/netip"
	"testing"

	"github.com/pacer/pacer/e2e/internal/haproxytest"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/reconcile/route"
)

func TestSafeDefaults(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		second, certDir := haproxytest.Loopback(), t.TempDir()
		c := newCluster(t, setup{
			line: line, isPlain: true, own: "backend declared_10002 from pacer-yours\n    option forwardfor\nbackend bare_10004 from pacer-yours\n",
			config: append(fewSpares(line), "--bind", second.String(), "--internal-network", staff),
		})
		c.save(certDir, "site.pem", c.newCertificate("*.edge.test"))
		c.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.edge.test"), 1)
		c.deploy(webApp("/secure", 10001, "HAPROXY_0_VHOST", "secure.edge.test", "HAPROXY_0_SSL_CERT", "site.pem", "HAPROXY_0_USE_HSTS", "true"), 1)
		c.deploy(webApp("/declared", 10002, "HAPROXY_0_VHOST", "declared.edge.test"), 1)
		c.deploy(webApp("/bound", 10003, "HAPROXY_0_MODE", "http", "HAPROXY_0_BIND_ADDR", second.String()), 1)
		c.deploy(webApp("/bare", 10004, "HAPROXY_0_VHOST", "bare.edge.test"), 1)
		c.reconcile("--cert-dir", certDir)
		c.command("add map pacer-state/ports.map 10009 %s", c.backend("web_10000"))

		c.expectNoClaimBelieved()
		c.expectInternalListeners(second)

		t.Log("a second HAProxy from the folder is stopped before it takes the first one's sockets, even if a port has changed")
		c.equal("the status of the update", 0, c.pacer.Run("config", "--update", "--out", c.dir, "--http-port", "8099").Status)
		if rival, err := haproxytest.Start(haproxytest.Options{Line: line, Dir: c.dir, Plain: true}); err == nil {
			c.must(rival.Stop())
			t.Fatal("it has started")
		} else {
			c.says(err.Error(), "is running already")
		}
		c.equal("the status of the update back", 0, c.pacer.Run("config", "--update", "--out", c.dir, "--http-port", fmt.Sprint(httpPort)).Status)
		c.equal("the status behind TLS", http.StatusOK, c.dial(way{10001, "secure", true}, visitor, "").status())
		c.equal("the plan", opCounts{}, c.once("plan", "--cert-dir", certDir).kinds())
	})
}

func (c *cluster) expectNoClaimBelieved() {
	claims := []string{
		"X-Forwarded-For: 127.9.9.9", "x-forwarded-for: 127.9.9.8", "X-Forwarded-Proto: wss", "X-Forwarded-Port: 1",
		"Forwarded: for=127.9.9.9;proto=https", "X-Forwarded-Ssl: on", "X-Forwarded-Host: bank.test",
	}
	for _, w := range []way{
		{httpPort, "web", false}, {httpsPort, "web", true}, {appIDPort, "web", false}, {10000, "web", false}, {10009, "web", false},
		{httpPort, "secure", false}, {10001, "secure", true}, {httpPort, "declared", false}, {10002, "declared", false},
		{httpPort, "bare", false}, {appIDPort, "bare", false},
	} {
		scheme, kept := map[bool]string{false: "http", true: "https"}[w.isTLS], c.dial(w, staff, "")
		for n := range 2 {
			_, answer := kept.get("/", claims...)
			c.equal(fmt.Sprintf("the headers of request %d at %+v", n, w), fmt.Sprintf("map[X-Forwarded-For:[%s] X-Forwarded-Port:[%d] X-Forwarded-Proto:[%s] X-Marathon-App-Id:[/%s]]",
				staff, w.port, scheme, w.host), fmt.Sprint(answer.Header))
		}
	}
}

func (c *cluster) expectInternalListeners(second netip.Addr) {
	status := func(from string, to netip.Addr, port uint16, path string, headers ...string) int {
		reply, _ := rig.GetWith(clientAt(netip.MustParseAddr(from), ""), "http://"+netip.AddrPortFrom(to, port).String()+path, headers...)
		return reply.Status
	}
	for path, forOthers := range map[string]int{"/_haproxy_health_check": 200, "/_pacer_ready": 200, "/haproxy?stats": 403, "/metrics": 403, "/_haproxy_getpids": 403} {
		c.equal("the statuses of "+path, []int{200, forOthers}, []int{status(staff, c.addr, statsPort, path), status(visitor, c.addr, statsPort, path)})
	}
	byID := func(from string, to netip.Addr, id string) int {
		return status(from, to, appIDPort, "/", "X-Marathon-App-Id", id)
	}
	c.equal("the statuses by app id", []int{200, 403}, []int{byID(staff, c.addr, "/web"), byID(visitor, c.addr, "/web")})
	c.equal("those of an app for one address", []int{200, 404, 404},
		[]int{byID(staff, second, "/bound"), byID(staff, c.addr, "/bound"), byID(staff, c.addr, second.String()+"/bound")})
}

func TestOneAppAnswersTheChallengesOfAllHosts(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line, config: fewSpares(line)})
		c.deploy(webApp("/fallback", 10004, "HAPROXY_0_VHOST", "*", "HAPROXY_0_PATH", "/.well-known"), 1)
		c.deploy(webApp("/plain", 10001, "HAPROXY_0_VHOST", "plain.test,own.test"), 1)
		c.deploy(webApp("/secure", 10002, "HAPROXY_0_VHOST", "secure.test", "HAPROXY_0_REDIRECT_TO_HTTPS", "true", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "::1"), 1)
		c.deploy(webApp("/own", 10003, "HAPROXY_0_VHOST", "own.test", "HAPROXY_0_PATH", "/.well-known"), 1)
		c.reconcile()
		token := route.ChallengePath + "token"
		c.equal("the app for a challenge, with none that asks for all", "/plain", c.whoAnswers(c.url(httpPort, token), "Host", "plain.test"))

		c.deploy(webApp("/acme", 10000, "HAPROXY_0_VHOST", "*", "HAPROXY_0_PATH", "/.well-known/acme-challenge"), 1)
		c.reconcile()
		for _, want := range [][3]string{
			{"plain.test", token, "/acme"}, {"plain.test:8080", token, "/acme"}, {"secure.test", token, "/acme"}, {"other.test", token, "/acme"},
			{"own.test", token, "/own"}, {"plain.test", "/.well-known/other", "/plain"}, {"plain.test", route.ChallengePath + "../../admin", "/plain"},
		} {
			c.equal("the app for "+want[0]+want[1], want[2], c.whoAnswers(c.url(httpPort, want[1]), "Host", want[0]))
		}
	})
}

func TestClientsKeepTheirTasksWhenAServerOptionChanges(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line, config: fewSpares(line)})
		tasks := c.deploy(webApp("/web", 10000, "HAPROXY_0_MODE", "http", "HAPROXY_0_BALANCE", "source", "PACER_0_MAXCONN", "168"), 4)
		c.reconcile()
		where := func() (tasks []string) {
			for n := range byte(40) {
				reply, err := rig.GetWith(clientAt(netip.AddrFrom4([4]byte{127, 0, 61, n + 1}), ""), c.url(10000, "/"))
				c.must(err)
				tasks = append(tasks, reply.Answer.Task)
			}
			return tasks
		}
		before := where()
		limited, _ := c.marathon.Get("/web")
		limited.Labels["PACER_0_MAXCONN"], limited.Tasks = "1", nil
		for _, task := range tasks {
			restarted := task.Listing()
			restarted.ID += "-again"
			limited.Tasks = append(limited.Tasks, restarted)
		}
		c.marathon.Put(limited)
		c.reconcile("--wait", patience.String())
		c.equal("the limit", "1", c.stat("web_10000", tasks[0], "slim"))
		c.equal("the clients' tasks", before, where())
		c.must(c.haproxy.Restart())
		c.equal("the clients' tasks after a warm start", before, where())
		c.equal("the plan", opCounts{}, c.once("plan").kinds())
	})
}
