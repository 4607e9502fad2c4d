package e2e

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/pacer/pacer/e2e/internal/rig"
	"github.com/pacer/pacer/marathon/marathontest"
	"github.com/pacer/pacer/reconcile/app"
)

const (
	serverLabel = "HAPROXY_0_BACKEND_SERVER_OPTIONS"
	stockServer = "  server {serverName} {host_ipv4}:{port}{cookieOptions}{healthCheckOptions}{otherOptions}"
	acmePath    = "/.well-known/acme-challenge/"
)

var onEveryHost = []string{
	"HAPROXY_0_HTTP_FRONTEND_ACL_WITH_PATH", "  acl path_{backend} path_beg {path}\n  use_backend {backend} if path_{backend}\n",
	"HAPROXY_0_HTTPS_FRONTEND_ACL_WITH_PATH", "  use_backend {backend} if path_{backend}\n",
}

func (s site) neighbours() {
	root := s.launch("street", 1)
	on := func(path string) []string { return []string{"HAPROXY_0_VHOST", root.host, "HAPROXY_0_PATH", path} }
	api, known := s.launch("street-api", 1, on("/api")...), s.launch("street-known", 1, on("/.well-known")...)
	shared := s.launch("street-shared", 1, append(on("/shared"), onEveryHost...)...)
	expect := func(statuses map[string]int) {
		s.t.Helper()
		for path, status := range statuses {
			s.awaitStatus(status, s.url(httpPort, path), "Host", root.host)
		}
	}
	s.awaitApp(shared.id, s.url(httpPort, "/shared"), "Host", root.host)
	s.relabel(shared.id, "HAPROXY_0_VHOST", "unused.test")

	s.relabel(root.id, "HAPROXY_0_REDIRECT_TO_HTTPS", "true")
	expect(map[string]int{"/api/x": 301, "/shared": 301, "/.well-known/x": 301, acmePath + "../x": 301})
	s.expectApp(known.id, s.url(httpPort, acmePath+"token"), "Host", root.host)
	reply, err := s.getSecurely(httpsPort, root.host, "/api/x")
	s.must(err)
	s.equal("who serves over TLS", api.id, reply.Answer.App)
	s.expectProblem(s.once("plan"), api.id, app.RouteCovered, root.service)

	s.relabel(root.id, "HAPROXY_0_REDIRECT_TO_HTTPS", "", "HAPROXY_0_AUTH", "staff:ops:hash")
	expect(map[string]int{"/": 503, "/api/x": 503, "/shared": 503, acmePath + "token": 503})
	reply, _ = s.getSecurely(httpsPort, root.host, "/api/x")
	s.equal("the status over TLS", 503, reply.Status)
	s.expectApp(api.id, s.url(api.port, "/")) // marathon-lb guards only the hosts.

	// With a higher priority, marathon-lb gives the restricted app its neighbours' requests.
	s.relabel(root.id, "HAPROXY_0_AUTH", "", "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "127.9.9.9")
	expect(map[string]int{"/": 403, "/api/x": 200})
	s.relabel(root.id, "HAPROXY_0_BACKEND_WEIGHT", "2")
	expect(map[string]int{"/api/x": 503})

	s.relabel(root.id, "HAPROXY_0_BACKEND_NETWORK_ALLOWED_ACL", "")
	s.relabel(api.id, "HAPROXY_0_AUTH", "staff:ops:hash")
	expect(map[string]int{"/": 200, "/.well-known/x": 200})
	expect(map[string]int{"/api/x": 503})
}

func (s site) wideGuards() {
	root := s.launch("lane", 1)
	on := func(path string) []string { return []string{"HAPROXY_0_VHOST", root.host, "HAPROXY_0_PATH", path} }
	admin, api := s.launch("lane-admin", 1, on("/admin")...), s.launch("lane-api", 1, on("/api")...)
	expect := func(path string, status int) {
		s.t.Helper()
		s.awaitStatus(status, s.url(httpPort, path), "Host", root.host)
	}
	deny := func(condition string) {
		s.relabel(admin.id, "HAPROXY_0_HTTP_FRONTEND_ACL_WITH_PATH", "acl h hdr(host) -i {hostname}\nacl p path_beg {path}\n"+
			"http-request deny if "+condition+" !{{ src 127.9.9.9 }}\nuse_backend {backend} if h p")
	}
	deny("h")
	expect("/", 503)
	expect("/api", 503)
	s.expectProblem(s.once("plan"), api.id, app.RouteCovered, admin.service)
	deny("h {{ path_beg /metrics }}")
	expect("/", 200)
	expect("/api", 200)
	expect("/metrics/x", 503)

	s.relabel(admin.id, "HAPROXY_0_HTTP_FRONTEND_ACL_WITH_PATH", "", "HAPROXY_0_BIND_OPTIONS", "ssl crt /a.pem verify required")
	expect("/api", 503)
	reply, _ := s.getSecurely(httpsPort, root.host, "/api")
	s.equal("the status with no client certificate", 503, reply.Status)

	s.relabel(admin.id, "HAPROXY_0_BIND_OPTIONS", "", "HAPROXY_0_AUTH", "staff:ops:hash", "HAPROXY_0_PATH", "/admin=1")
	expect("/metrics/x", 200)
	expect("/admin=1", 503)
	s.relabel(admin.id, "HAPROXY_0_PATH", "-m reg ^/adm.n")
	expect("/admen", 503)

	s.relabel(admin.id, "HAPROXY_0_AUTH", "", "HAPROXY_0_PATH", "", "HAPROXY_0_VHOST", "lane.", "HAPROXY_0_HTTP_FRONTEND_ACL",
		"acl h hdr_beg(host) -i {hostname}\nredirect scheme https code 301 if !{{ ssl_fc }} h", "HAPROXY_0_HTTPS_FRONTEND_ACL", " ")
	expect("/", 301)
	expect("/api", 301)
	s.awaitAppSecurely(root.id, httpsPort, root.host)
}

func (s site) sharedPathByRank() {
	own := s.launch("rank-a", 1, "HAPROXY_0_PATH", "/ranked")
	shared := s.launch("rank-b", 1, append([]string{"HAPROXY_0_PATH", "/ranked"}, onEveryHost...)...)
	s.awaitApp(shared.id, s.url(httpPort, "/ranked"), "Host", "unknown.test")
	s.awaitApp(own.id, s.url(httpPort, "/ranked"), "Host", own.host)
	s.relabel(shared.id, "HAPROXY_0_BACKEND_WEIGHT", "2")
	s.awaitApp(shared.id, s.url(httpPort, "/ranked"), "Host", own.host)
	s.expectProblem(s.once("plan"), own.id, app.RouteClash, shared.service)
}

func (s site) routingTemplates() {
	bySuffix := func(suffix string) []string {
		return []string{
			"HAPROXY_0_VHOST", suffix,
			"HAPROXY_0_HTTP_FRONTEND_ACL", "  acl host_{cleanedUpHostname} hdr_end(host) -i {hostname}\r\n  use_backend {backend} if host_{cleanedUpHostname}\r\n",
			"HAPROXY_0_HTTPS_FRONTEND_ACL", "  use_backend {backend} if {{ ssl_fc_sni -m end .{hostname} }}\n",
		}
	}
	// The shorter suffix comes first, which is the one that HAProxy's own suffix match would choose.
	wide, narrow, exact := s.launch("wide", 1, bySuffix("example.test")...), s.launch("narrow", 1, bySuffix("eu.example.test")...), s.launch("exact", 1)
	prefixed := s.launch("prefixed", 1, "HAPROXY_0_HTTP_FRONTEND_ACL", "acl www hdr_beg(host) -i www\nuse_backend {backend} if www")
	for host, app := range map[string]liveApp{
		"a.b.c.d.Example.test:8080": wide, "myexample.test": wide, "a.b.eu.example.test": narrow, exact.host: exact, "www2.other.test": prefixed,
		strings.Repeat("long.", 40) + "eu.example.test": narrow,
	} {
		s.awaitApp(app.id, s.url(httpPort, "/x"), "Host", host)
	}
	s.expectStatus(http.StatusNotFound, s.url(httpPort, "/"), "Host", "example.test.other.test")
	s.awaitAppSecurely(wide.id, httpsPort, "a.example.test")

	acme := s.launch("acme", 1, append([]string{"HAPROXY_0_PATH", acmePath}, onEveryHost...)...)
	s.relabel(exact.id, "HAPROXY_0_REDIRECT_TO_HTTPS", "true")
	s.awaitStatus(http.StatusMovedPermanently, s.url(httpPort, "/"), "Host", exact.host)
	for _, host := range []string{exact.host, "unknown.test", "a.example.test"} {
		s.awaitApp(acme.id, s.url(httpPort, acmePath+"token"), "Host", host)
	}
}

func (s site) emptyTemplates() {
	app := s.launch("hidden", 1)
	empty := func(names ...string) {
		s.marathon.Update(app.id, func(app *marathontest.App) {
			for _, name := range names {
				app.Labels["HAPROXY_0_"+name] = ""
			}
		})
	}
	empty("FRONTEND_HEAD", "FRONTEND_BACKEND_GLUE", "HTTP_FRONTEND_APPID_ACL", "HTTP_FRONTEND_ACL")
	s.awaitStatus(http.StatusServiceUnavailable, s.url(httpPort, "/"), "Host", app.host)
	s.awaitStatus(http.StatusNotFound, s.url(appIDPort, "/"), "X-Marathon-App-Id", app.id)
	s.awaitEqual("the app on the service port", "", func() string { return s.whoAnswers(s.url(app.port, "/")) })
	s.awaitAppSecurely(app.id, httpsPort, app.host)

	s.relabel(app.id, "HAPROXY_0_HTTP_FRONTEND_ACL", "")
	empty("HTTPS_FRONTEND_ACL")
	s.awaitApp(app.id, s.url(httpPort, "/"), "Host", app.host)
	s.awaitEqual("the status over TLS", "503", func() string {
		reply, _ := s.getSecurely(httpsPort, app.host, "/")
		return fmt.Sprint(reply.Status)
	})
}

func (s site) backendTemplates() {
	app := s.launch("tuned", 1)
	s.relabel(app.id, "HAPROXY_0_BACKEND_HEAD", "backend {backend}\r\n  balance {balance}\r\n  mode {mode}\r\n  timeout server 100\r\n  timeout client 5m\r\n",
		"HAPROXY_0_HTTP_BACKEND_PROXYPASS_PATH", "/cart", "HAPROXY_0_HTTP_BACKEND_PROXYPASS_GLUE", `  reqirep  "^([^ :]*)\ {proxypath}/?(.*)" "\1\ /\2"`)
	s.awaitEqual("the path", "/x", func() string { return s.get(app, "/cart/x").Answer.URI })
	s.expectStatus(http.StatusGatewayTimeout, s.url(httpPort, "/?delay=10s"), "Host", app.host)

	// HAProxy tells how long a TCP stream may stay idle, so the test need not wait an hour.
	db := s.launch("idle", 1, "HAPROXY_0_VHOST", "", "HAPROXY_0_BACKEND_HEAD", "backend {backend}\n  mode {mode}\n  timeout tunnel 3h\n")
	stream := s.stream(db.port, "")
	s.must(stream.Ping())
	for line := range strings.Lines(s.command("show sess")) {
		if strings.Contains(line, " be="+s.backend(db.service)+" ") && (strings.Contains(line, "=23h") || strings.Contains(line, "=1d")) {
			return
		}
	}
	s.t.Errorf("no stream of %s may be idle for a day:\n%s", db.service, s.command("show sess"))
}

// redeploy is relabel for the options that a task keeps from its start: new tasks take over the ports.
func (s site) redeploy(id string, labels ...string) {
	app, _ := s.marathon.Get(id)
	for pair := range slices.Chunk(labels, 2) {
		app.Labels[pair[0]] = pair[1]
	}
	for i, task := range app.Tasks {
		app.Tasks[i] = marathontest.Task{ID: task.ID + "0", Host: task.Host, Ports: task.Ports}
	}
	s.marathon.Put(app)
}

func (s site) serverLines() {
	app := s.launch("fixed", 2)
	other := s.startTasks("/other-port", 1)[0]
	outside, err := rig.StartTask("/outside", netip.AddrPortFrom(s.second, 0))
	s.must(err)
	defer outside.Stop()

	s.redeploy(app.id, serverLabel, fmt.Sprintf("  server {serverName} {host_ipv4}:%d{cookieOptions} maxconn 7\n", other.Addr.Port()))
	s.awaitServers(app.service, other)
	s.expectApp(other.App, s.url(httpPort, "/"), "Host", app.host)
	s.awaitStat(app.service, other, "slim", "7")
	s.redeploy(app.id, "PACER_0_MAXCONN", "9")
	s.awaitStat(app.service, other, "slim", "9")

	s.redeploy(app.id, serverLabel, "server elsewhere "+outside.Addr.String())
	s.awaitApp(outside.App, s.url(httpPort, "/"), "Host", app.host)
	s.expectProblem(s.once("plan"), app.id, "upstream-not-allowed", "--allow-upstream")
	s.relabel(app.id, serverLabel, "server elsewhere "+other.Addr.String())
	s.awaitClosed(app, http.StatusServiceUnavailable)
}

// serve puts an app whose one task is a listener of the test's own.
func (s site) serve(app marathontest.App, listener net.Listener) {
	addr := netip.MustParseAddrPort(listener.Addr().String())
	app.Tasks = []marathontest.Task{{ID: app.ID[1:] + ".1", Host: addr.Addr().String(), Ports: []int{int(addr.Port())}}}
	s.marathon.Put(app)
}

func (s site) listen() net.Listener {
	listener, err := new(net.ListenConfig).Listen(s.t.Context(), "tcp", netip.AddrPortFrom(s.addr, 0).String())
	s.must(err)
	s.t.Cleanup(func() { listener.Close() })
	return listener
}

// http2 follows a call as gRPC makes it, over HTTP/2 on both sides and with a trailer.
func (s site) http2() {
	for _, c := range []struct{ name, label, value, hostLabel, hostValue string }{
		{"grpc", "PACER_0_PROTOCOL", "h2", "PACER_0_CHECK_HOST", "www"},
		{"grpcs", serverLabel, stockServer + " ssl verify none proto h2",
			"HAPROXY_0_BACKEND_HTTP_HEALTHCHECK_OPTIONS", `  option  httpchk GET {healthCheckPath} HTTP/1.1\r\nHost:\ www`},
	} {
		var lastCheck atomic.Value
		task := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			if r.Method == http.MethodGet {
				lastCheck.Store(r.Proto + " " + r.Host + r.URL.Path)
			}
			w.Header().Set("Trailer", "Grpc-Status")
			fmt.Fprint(w, r.Proto)
			w.Header().Set("Grpc-Status", "0")
		}))
		task.Listener.Close()
		task.Listener, task.Config.Protocols = s.listen(), new(http.Protocols)
		task.Config.Protocols.SetHTTP1(true)
		task.Config.Protocols.SetHTTP2(true)
		task.Config.Protocols.SetUnencryptedHTTP2(true)
		if c.label == serverLabel {
			task.EnableHTTP2, task.TLS = true, &tls.Config{NextProtos: []string{"h2", "http/1.1"}}
			task.StartTLS()
		} else {
			task.Start()
		}
		defer task.Close()
		app, live := s.define(c.name, c.label, c.value, c.hostLabel, c.hostValue)
		app.HealthChecks = checkedApp("", 0).HealthChecks
		if task.TLS != nil {
			app.HealthChecks[0].Protocol = "MESOS_HTTPS"
		}
		s.serve(app, task.Listener)

		s.awaitEqual("the protocols and the trailer", "HTTP/2.0 HTTP/2.0 0", func() string {
			request, err := http.NewRequestWithContext(s.t.Context(), http.MethodPost, s.secureURL(httpsPort, "/pkg.Service/Call"), strings.NewReader("x"))
			s.must(err)
			request.Host = live.host
			request.Header.Set("TE", "trailers")
			reply, err := clientAt(s.addr, live.host).Do(request)
			if err != nil {
				return err.Error()
			}
			defer reply.Body.Close()
			body, _ := io.ReadAll(reply.Body)
			return reply.Proto + " " + string(body) + " " + reply.Trailer.Get("Grpc-Status")
		})
		s.awaitEqual("the health check", "HTTP/1.1 www/health", func() string { return fmt.Sprint(lastCheck.Load()) })
	}

	// A gRPC server that speaks nothing else has a check that only connects.
	app, live := s.define("grpc-only", "PACER_0_PROTOCOL", "h2")
	app.HealthChecks = []marathontest.HealthCheck{{Protocol: "TCP", Interval: time.Second}}
	s.awaitStat(live.service, s.deploy(app, 1)[0], "check_status", "L4OK")
}

func (s site) proxyHeader() {
	listener := s.listen()
	go func() { // The task sends back how its connection began.
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			_ = conn.SetDeadline(time.Now().Add(time.Second))
			start, _ := bufio.NewReader(conn).Peek(12)
			_, _ = conn.Write(start)
			conn.Close()
		}
	}()
	app, live := s.define("proxied", "HAPROXY_0_VHOST", "", serverLabel, stockServer+" send-proxy")
	s.serve(app, listener)
	begins := func() string {
		conn, err := new(net.Dialer).DialContext(s.t.Context(), "tcp", netip.AddrPortFrom(s.addr, live.port).String())
		s.must(err)
		defer conn.Close()
		s.must(conn.SetDeadline(time.Now().Add(patience)))
		start, _ := io.ReadAll(conn)
		return string(start)
	}
	s.awaitEqual("the header", "PROXY TCP4 1", begins)
	s.redeploy(app.ID, "PACER_0_SEND_PROXY", "v2")
	s.awaitEqual("the header", "\r\n\r\n\x00\r\nQUIT\n", begins)
}
