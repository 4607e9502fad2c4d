package e2e

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"net/http"
	"net/netip"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/pacer/pacer/e2e/internal/dataplaneapi"
	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/haproxy"
)

// awaitCommand waits until a command that asks the sidecar exits with a status, and prints some phrases.
func (s watchedSidecar) awaitCommand(line string, status int, phrases ...string) {
	s.c.t.Helper()
	s.c.await(func() error {
		got := s.c.pacer.Run(append(strings.Fields(line), "--sidecar", s.url)...)
		for _, phrase := range append(phrases, "") {
			if got.Status != status || !strings.Contains(got.Stdout+got.Stderr, phrase) {
				return fmt.Errorf("pacer %s: want status %d and %q, got %+v", line, status, phrase, got)
			}
		}
		return nil
	})
}

func TestAnAppThatOnlyHAProxyFindsDown(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		c := newCluster(t, setup{line: line})
		app := webApp("/shop/pay", 10000, "HAPROXY_0_VHOST", "pay.test")
		app.HealthChecks = []marathontest.HealthCheck{{Path: "/health", Interval: time.Second, MaxFailures: 1}}
		tasks := c.deploy(app, 2)
		c.deploy(webApp("/asleep", 10001), 0)
		c.deploy(webApp("/other", 10002), 1)
		s := c.runWatched()
		c.awaitServers("shop_pay_10000", tasks...)
		s.awaitMatch("/metrics", `^pacer_service_servers\{service="shop_pay_10000",state="up",.* 2$`, `^pacer_services_down.* 0$`,
			`^pacer_service_info\{app="/shop/pay",proxy="`+c.backend("shop_pay_10000")+`",service="shop_pay_10000"`)
		s.awaitCommand("status", 0, "ok: HAProxy matches Marathon")

		for _, task := range tasks {
			task.Sick.Store(true)
		}
		s.awaitCommand("status", 3, "1 service cannot serve clients", "/shop/pay", "500")
		c.awaitStatus(http.StatusServiceUnavailable, c.url(httpPort, "/"), "Host", "pay.test")
		s.awaitMatch("/metrics", `^pacer_services_down.* 1$`, `^pacer_service_servers\{service="shop_pay_10000",state="down",.* 2$`,
			`^pacer_service_errors_total\{service="shop_pay_10000".* 1$`, `^pacer_service_requests_total\{service="shop_pay_10000".* 1$`)
		s.awaitMatch("/api/v1/apps", `"apps":\[\{"id":"/shop/pay"`)
		s.expect(http.MethodGet, "/readyz", "", http.StatusOK)
		expectText(t, s.Log(), "a service is down")
		s.awaitCommand("explain http://PAY.test/any", 0, "host pay.test/", "503", "/shop/pay", "down", "Layer7 wrong status: 500")
		s.awaitCommand("explain shop_pay_10000", 0, tasks[0].ID)
		if got := c.pacer.Run(append([]string{"doctor"}, c.args(nil)...)...); got.Status != 1 || !strings.Contains(got.Stdout, "services that cannot serve: 1") {
			t.Errorf("doctor: %+v", got)
		}

		tasks[0].Sick.Store(false)
		s.awaitCommand("status", 0)
		s.awaitMatch("/api/v1/apps?q=pay", `"tasks":2,"served":2,"problems":0,"up":1`)
	})
}

func TestADrainedAppIsDownOverTheDataPlaneAPI(t *testing.T) {
	t.Parallel()
	for _, release := range dataplaneapi.Releases() {
		t.Run(release, func(t *testing.T) {
			t.Parallel()
			c, _ := newAPICluster(t, release)
			task := c.deploy(webApp("/web", 10000), 1)[0]
			s := c.runWatched()
			s.awaitMatch("/metrics", `^pacer_service_servers\{service="web_10000",state="up",.* 1$`)
			c.awaitApp("/web", c.url(10000, "/"))
			backend := c.backend("web_10000")
			c.command("set server %s/%s state drain", backend, c.servers(backend)[task.Addr]["svname"])
			s.awaitCommand("status", 3, "/web: its servers are draining")
			s.awaitMatch("/metrics", `^pacer_service_requests_total\{service="web_10000".* 1$`)
		})
	}
}

func TestTheSidecarExplainsWhileMarathonIsDown(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	c.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "web.test", "HAPROXY_0_PATH", "/shop"), 1)
	c.deploy(marathontest.App{ID: "/stray", Ports: []marathontest.Port{{Service: 10001}}, Labels: map[string]string{"HAPROXY_0_VHOST": "stray.test"}}, 1)
	s := c.runWatched("--poll", "200ms")
	s.awaitCommand("explain http://stray.test/", 0, "404", "almost", "/stray", "HAPROXY_0_VHOST=stray.test")
	s.awaitCommand("explain http://www.web.test/shop", 0, "404", "it asks for host web.test/shop")
	s.awaitCommand("explain /shop/we", 1, "did you mean /web?")
	s.awaitCommand("explain web.test/cart", 1, "begins with http://")
	s.awaitCommand("explain tcp://web.test:10000", 2, "http://lb:10000")
	s.awaitCommand("explain http://", 2, "not an HTTP URL")
	c.marathon.Stop(0)
	s.awaitCommand("status", 3, "Marathon cannot be read")
	s.awaitCommand("explain WEB/", 0, "as pacer last read them", "served  host web.test/shop")
	c.must(s.Stop())
	c.runWatched().awaitCommand("explain http://web.test/shop", 0, "not known whether a task is up")
}

func TestADeploymentGroupIsKnownByTheAppsThatHaveTasks(t *testing.T) {
	t.Parallel()
	c := newCluster(t, setup{})
	deploy := func(id string, tasks int) []*rig.Task {
		return c.deploy(webApp(id, 10000, "HAPROXY_0_VHOST", "shop.test", "HAPROXY_DEPLOYMENT_GROUP", "shop"), tasks)
	}
	deploy("/blue", 0)
	green := deploy("/green", 1)[0]
	deploy("/red", 1)
	s := c.runWatched()
	s.awaitCommand("explain http://shop.test", 0, "/green on ", green.ID, "also   /red")
	s.awaitMatch("/metrics", `^pacer_service_info\{app="/green",`)
}

func TestExplainFindsAFailedHandshake(t *testing.T) {
	t.Parallel()
	c, dir := newCluster(t, setup{}), t.TempDir()
	c.save(dir, "a.pem", c.newCertificate("a.test"))
	c.deploy(webApp("/web", 10000, "HAPROXY_0_VHOST", "a.test,b.test"), 1)
	s := c.runWatched("--cert-dir", dir)
	c.awaitEmptyPlan("--cert-dir", dir)
	for host, want := range map[string]string{"a.test": "passes the request", "b.test": "handshake fails", "c.test": "handshake fails"} {
		s.awaitCommand("explain https://"+host, 0, want)
		if _, err := rig.GetWith(clientAt(c.addr, host), c.secureURL(httpsPort, "/"), "Host", host); (err != nil) != (want == "handshake fails") {
			t.Errorf("%s: pacer says %q, and the client gets %v", host, want, err)
		}
	}
	s.awaitCommand("explain http://b.test", 0, "passes the request")
}

// Random apps and random URLs: what pacer says of a URL is what HAProxy does with it.
func TestPacerFollowsAURLAsHAProxyDoes(t *testing.T) {
	eachLine(t, func(t *testing.T, line string) {
		dir := t.TempDir()
		c := newCluster(t, setup{line: line})
		random := rand.New(rand.NewPCG(7, uint64(line[0])+uint64(line[2])<<8))
		pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
		c.save(dir, "all.pem", c.newCertificate("a.test", "b.test", "*.a.test"))
		for i := range 16 {
			app := webApp(fmt.Sprint("/app", i), 10000+i, "HAPROXY_0_VHOST", pick("a.test", "b.test", "x.a.test", "y.a.test", "*.a.test", "z.a.test:8080"))
			if path := pick("", "/p", "/p/q", "/r", "/s"); path != "" {
				app.Labels["HAPROXY_0_PATH"] = path
			}
			label, value, _ := strings.Cut(pick("", "", "", "REDIRECT_TO_HTTPS=true", "HTTP_BACKEND_REDIR=/home", "AUTH=realm:user:hash"), "=")
			if label != "" {
				app.Labels["HAPROXY_0_"+label] = value
			}
			c.deploy(app, min(random.IntN(6), 1))
		}
		s := c.runWatched("--cert-dir", dir)
		c.awaitEmptyPlan("--cert-dir", dir)
		s.awaitMatch("/metrics", "^pacer_service_info")

		statuses := map[int]int{}
		for range 300 {
			u := url.URL{Scheme: pick("http", "https"), Path: pick("", "/", "/p", "/P/Q/x", "/px", "/r/", "/t", "/.well-known/acme-challenge/x")}
			host, port := pick("a.test", "B.test", "x.a.test", "y.a.test", "z.a.test", "w.a.test"), uint16(httpsPort)
			if u.Scheme == "http" {
				host, port = pick(host, host, host+".", "v.x.a.test", "other.test"), httpPort
				if random.IntN(8) == 0 {
					port = uint16(10000 + random.IntN(18))
				}
			}
			u.Host = fmt.Sprint(host, ":", port)
			var said struct{ Request haproxy.Request }
			_, body := s.call(http.MethodGet, "/api/v1/apps?q="+url.QueryEscape(u.String()), "")
			c.must(json.Unmarshal([]byte(body), &said))

			reply, err := rig.GetWith(clientAt(c.addr, host), u.Scheme+"://"+netip.AddrPortFrom(c.addr, port).String()+u.Path, "Host", u.Host)
			wantStatus, wantApp := said.Request.Status, ""
			if said.Request.Passed {
				wantStatus, wantApp = http.StatusOK, said.Request.App
			}
			if reply.Status != wantStatus || reply.Answer.App != wantApp {
				t.Errorf("%s: pacer says %+v, and HAProxy answers %d from %q (%v)", &u, said.Request, reply.Status, reply.Answer.App, err)
			}
			statuses[reply.Status]++
		}
		if len(statuses) < 4 {
			t.Errorf("the URLs met too few cases: %v", statuses)
		}
	})
}
